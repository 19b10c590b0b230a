//! Shows a pass as it goes, and keeps the report that `-o` prints at its end.

use super::exit::Finished;
use super::flags::Output;
use super::screen;
use crate::plan::Plan;
use crate::plan::outcome::Outcome;
use crate::reconcile::{Novelty, Pass};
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
    pub fn new(style: Option<Style>, confirmed: bool) -> Self {
        Self {
            changes: Changes::default(),
            style,
            confirmed,
        }
    }

    /// Runs the pass, or only previews it if it is not confirmed.
    pub async fn run(&mut self, pass: &mut Pass<'_>) -> Outcome {
        let outcome = match self.confirmed {
            true => {
                pass.run(|plan, novelty| self.show_plan(plan, novelty))
                    .await
            }
            false => match pass.preview().await {
                Ok(plan) => {
                    self.show_plan(&plan, Novelty::First);
                    Outcome::of_preview(&plan)
                }
                Err(error) => error.into(),
            },
        };
        self.show_outcome(&outcome);
        outcome
    }

    /// Runs the pass again after a wait. Its earlier errors stand, as it does not try those addons again.
    pub async fn run_again(&mut self, pass: &mut Pass<'_>) -> Outcome {
        let mut outcome = pass
            .run(|plan, novelty| self.show_plan(plan, novelty))
            .await;
        self.say(&render_outcome(&outcome));
        let mut errors = std::mem::take(&mut self.changes.errors);
        errors.retain(|error| !outcome.errors.contains(error));
        outcome.errors.splice(..0, errors);
        let known = self.changes.warnings.len();
        self.changes.conclude(&outcome);
        self.changes.warnings[known..]
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        outcome
    }

    pub fn finish(self, output: &Output) -> Finished {
        Finished {
            stdout: output.render(&self.changes, |_| String::new()),
            code: 0,
        }
        .unless(&self.changes.errors, 1)
    }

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
