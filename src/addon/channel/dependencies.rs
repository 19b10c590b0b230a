//! Finds each `dependsOn` that can never be met.

use std::collections::HashMap;

use super::fields::quoted;
use super::{Diagnostic, Entry};

/// The most names that a message gives of a cycle.
const LONGEST_CHAIN: usize = 12;

/// Cycles, and names that no entry has, each with the index of the entry that it fails.
///
/// A name may belong to a channel that failed to load, so it is unknown only if all did load.
pub fn dependency_problems(
    entries: &[&Entry],
    all_channels_loaded: bool,
) -> Vec<(usize, Diagnostic)> {
    let mut by_name: HashMap<&str, Vec<usize>> = HashMap::new();
    for (index, entry) in entries.iter().enumerate() {
        by_name.entry(&entry.name).or_default().push(index);
    }
    let mut problems = Vec::new();
    let mut report = |index: usize, message: String| {
        let Entry { line, name, .. } = entries[index];
        problems.push((index, Diagnostic::at(*line, message).of_addon(name)));
    };

    let mut needs = vec![Vec::new(); entries.len()];
    for (index, entry) in entries.iter().enumerate() {
        for name in &entry.depends_on {
            match by_name.get(name.as_str()) {
                Some(found) => needs[index].extend(found),
                None if all_channels_loaded => report(
                    index,
                    format!(
                        "`dependsOn` names {}, but no channel has such an addon for this Kubernetes version",
                        quoted(name)
                    ),
                ),
                None => {}
            }
        }
    }

    let stuck = stuck(&needs);
    let blocker: Vec<_> = needs
        .iter()
        .map(|needs| needs.iter().copied().find(|&need| stuck[need]))
        .collect();
    for index in (0..entries.len()).filter(|&index| stuck[index]) {
        let mut chain = Vec::new();
        for link in std::iter::successors(Some(index), |&link| blocker[link]).take(LONGEST_CHAIN) {
            let closes = chain.contains(&link);
            chain.push(link);
            if closes {
                break;
            }
        }
        let names: Vec<_> = chain
            .iter()
            .map(|&link| entries[link].name.as_str())
            .collect();
        report(
            index,
            format!("`dependsOn` leads to a cycle: {}", names.join(" -> ")),
        );
    }
    problems
}

/// Which entries remain once all whose needs can be met, in any order, are taken away.
fn stuck(needs: &[Vec<usize>]) -> Vec<bool> {
    let mut needed_by = vec![Vec::new(); needs.len()];
    for (index, needs) in needs.iter().enumerate() {
        for &need in needs {
            needed_by[need].push(index);
        }
    }
    let mut unmet: Vec<_> = needs.iter().map(Vec::len).collect();
    let mut free: Vec<_> = (0..needs.len())
        .filter(|&index| unmet[index] == 0)
        .collect();
    while let Some(met) = free.pop() {
        for &index in &needed_by[met] {
            unmet[index] -= 1;
            if unmet[index] == 0 {
                free.push(index);
            }
        }
    }
    unmet.into_iter().map(|count| count > 0).collect()
}
