//! What the work is doing or waiting for. The work says so here, and the terminal looks when it likes.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::k8s::text::counted;

#[derive(Clone, Default)]
pub struct Activities(Rc<RefCell<BTreeMap<u64, Entry>>>);

struct Entry {
    /// Empty if it is no one addon's.
    addon: String,
    text: String,
    /// How many objects are done, and of how many.
    count: Option<(usize, usize)>,
    since: Instant,
}

/// It ends when it is dropped.
#[must_use]
pub struct Activity(Activities, u64);

/// A count of objects for each addon, which ends when its last object is done.
pub struct Counts<'a>(RefCell<HashMap<&'a str, Activity>>);

impl Activities {
    pub fn begin(&self, addon: &str, text: String) -> Activity {
        self.add(addon, text, None)
    }

    fn add(&self, addon: &str, text: String, count: Option<(usize, usize)>) -> Activity {
        let mut entries = self.0.borrow_mut();
        let number = entries.last_key_value().map_or(0, |(last, _)| last + 1);
        entries.insert(
            number,
            Entry {
                addon: addon.to_owned(),
                text,
                count,
                since: Instant::now(),
            },
        );
        Activity(self.clone(), number)
    }

    /// `addons` has a name for each object.
    pub fn counts<'a>(&self, doing: &str, addons: impl Iterator<Item = &'a str>) -> Counts<'a> {
        let mut totals = HashMap::new();
        addons.for_each(|addon| *totals.entry(addon).or_default() += 1);
        let begin = |(addon, total)| (addon, self.add(addon, doing.to_owned(), Some((0, total))));
        Counts(RefCell::new(totals.into_iter().map(begin).collect()))
    }

    /// A line for each addon, with the two oldest of its activities that have lasted this long.
    pub fn lines(&self, lasted: Duration) -> Vec<String> {
        let entries = self.0.borrow();
        let mut addons: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for entry in entries
            .values()
            .filter(|entry| entry.since.elapsed() >= lasted)
        {
            addons
                .entry(&entry.addon)
                .or_default()
                .push(match entry.count {
                    Some((done, total)) => format!(
                        "{}, {done} of {} done",
                        entry.text,
                        counted(total, "object")
                    ),
                    None => entry.text.clone(),
                });
        }
        let line = |(addon, texts): (&str, Vec<String>)| match (
            addon,
            texts[..texts.len().min(2)].join("; "),
        ) {
            ("", text) => text,
            (addon, text) => format!("addon {addon:?}: {text}"),
        };
        addons.into_iter().map(line).collect()
    }
}

impl Activity {
    pub fn set(&self, text: String) {
        self.0
            .0
            .borrow_mut()
            .entry(self.1)
            .and_modify(|entry| entry.text = text);
    }

    /// Counts one more object, and says whether that was the last.
    fn advance(&self) -> bool {
        let mut entries = self.0.0.borrow_mut();
        let count = entries
            .get_mut(&self.1)
            .and_then(|entry| entry.count.as_mut());
        count.is_none_or(|(done, total)| {
            *done += 1;
            done >= total
        })
    }
}

impl Drop for Activity {
    fn drop(&mut self) {
        self.0.0.borrow_mut().remove(&self.1);
    }
}

impl Counts<'_> {
    pub fn advance(&self, addon: &str) {
        let mut counts = self.0.borrow_mut();
        if counts.get(addon).is_some_and(Activity::advance) {
            counts.remove(addon);
        }
    }
}
