//! Says each of the API server's warnings once, however many objects it is about.

use std::collections::BTreeSet;

use super::error::about;
use super::ops::OpIndex;
use super::whole::Plan;

const NAMED_OBJECTS: usize = 3;

impl Plan {
    /// Takes in what the server has said of dry runs, which it will say again of the applies.
    pub fn add_server_warnings(&mut self, warnings: Vec<(OpIndex, String)>) {
        self.warnings.extend(self.new_server_warnings(&warnings));
        for (at, text) in warnings {
            self.warned.insert((self.apply(at).object.id.clone(), text));
        }
    }

    /// A line for each text, less what the plan has shown.
    pub fn new_server_warnings(&self, warnings: &[(OpIndex, String)]) -> Vec<String> {
        let mut texts: Vec<(&str, BTreeSet<OpIndex>)> = Vec::new();
        for (at, text) in warnings {
            let id = self.apply(*at).object.id.clone();
            if self.warned.contains(&(id, text.clone())) {
                continue;
            }
            match texts.iter_mut().find(|it| it.0 == text) {
                Some((_, applies)) => drop(applies.insert(*at)),
                None => texts.push((text, [*at].into())),
            }
        }
        let lines = texts.iter().map(|(text, applies)| self.line(applies, text));
        lines.collect()
    }

    fn line(&self, applies: &BTreeSet<OpIndex>, text: &str) -> String {
        let ids = applies
            .iter()
            .map(|at| self.apply(*at).object.id.to_string());
        let mut objects = Vec::from_iter(ids.take(NAMED_OBJECTS)).join(", ");
        if applies.len() > NAMED_OBJECTS {
            objects += &format!(" and {} more", applies.len() - NAMED_OBJECTS);
        }
        let addons = BTreeSet::from_iter(applies.iter().map(|at| &self.addons[at.0].key));
        match Vec::from_iter(addons)[..] {
            [addon] => about(addon, format!("{objects}: {text}")),
            ref addons => {
                let names = Vec::from_iter(addons.iter().map(|it| format!("{:?}", it.name)));
                format!("addons {}: {objects}: {text}", names.join(", "))
            }
        }
    }
}
