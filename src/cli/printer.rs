//! Shows a pass as it goes, and keeps the report that `-o` prints at its end.

use super::screen;
use crate::plan::Plan;
use crate::plan::outcome::Outcome;
use crate::reconcile::Novelty;
use crate::report::changes::Changes;
use crate::report::plan::render_outcome;
use crate::report::style::Style;

pub struct Printer {
    pub changes: Changes,
    /// `None` if structured output has standard output to itself.
    pub style: Option<Style>,
    pub confirmed: bool,
}

impl Printer {
    pub fn show_plan(&mut self, plan: &Plan, novelty: Novelty) {
        let changes = Changes::new(plan);
        let render = |style| changes.render_plan(style, (!self.confirmed).then_some("update"));
        match novelty {
            Novelty::First => {
                screen::print(&self.style.map(render).unwrap_or_default());
                self.changes = changes;
                return;
            }
            Novelty::AsShown => {}
            Novelty::Changed => {
                let text = render(self.style.unwrap_or_default());
                self.say(&format!(
                    "\nThe cluster has changed, and the rest of the plan is now:\n{text}"
                ));
            }
        }
        self.changes.update(changes);
    }

    pub fn show_outcome(&mut self, outcome: &Outcome) {
        if self.style.is_some() {
            screen::print(&render_outcome(outcome));
        }
        self.changes.conclude(outcome);
    }

    /// Prints text, or logs it where the output is structured.
    pub fn say(&self, text: &str) {
        match self.style {
            Some(_) => screen::print(text),
            None => text
                .lines()
                .filter(|line| !line.is_empty())
                .for_each(|line| tracing::info!("{line}")),
        }
    }
}
