//! Shows a pass as it goes, and keeps the report that `-o` prints at its end.

use super::exit::Finished;
use super::flags::{Confirmation, Output};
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
    /// What `--yes` would do, if it was not given.
    unconfirmed: Option<&'static str>,
}

impl Printer {
    pub fn new(output: &Output, confirmation: &Confirmation, verb: &'static str) -> Self {
        Self {
            changes: Changes::default(),
            style: output.is_text().then(|| output.style()),
            unconfirmed: (!confirmation.yes).then_some(verb),
        }
    }

    /// Runs the pass, or only previews it if it is not confirmed.
    pub async fn run(&mut self, pass: &mut Pass<'_>) -> Outcome {
        let outcome = match self.unconfirmed {
            None => {
                pass.run(|plan, novelty| self.show_plan(plan, novelty))
                    .await
            }
            Some(_) => match pass.preview().await {
                Ok((plan, outcome)) => {
                    self.show_plan(&plan, Novelty::First);
                    outcome
                }
                Err(error) => error.into(),
            },
        };
        if self.style.is_some() {
            screen::print(&render_outcome(&outcome));
        }
        self.changes.conclude(&outcome);
        outcome
    }

    /// Runs the pass again after a wait.
    pub async fn run_again(&mut self, pass: &mut Pass<'_>) -> Outcome {
        let outcome = pass
            .run(|plan, novelty| self.show_plan(plan, novelty))
            .await;
        self.say(&render_outcome(&outcome));
        let known = self.changes.warnings.len();
        self.changes.conclude(&outcome);
        for warning in &self.changes.warnings[known..] {
            tracing::warn!("{warning}");
        }
        outcome
    }

    pub fn log_remarks(&self, with_drift: bool) {
        for remark in self.changes.remarks(with_drift) {
            tracing::warn!("{remark}");
        }
    }

    pub fn finish(self, output: &Output) -> Finished {
        Finished {
            stdout: output.render(&self.changes, |_| String::new()),
            code: 0,
        }
        .unless(&self.changes.errors, 1)
    }

    fn show_plan(&mut self, plan: &Plan, novelty: Novelty) {
        let changes = Changes::new(plan);
        let render = |style| changes.render_plan(style, self.unconfirmed);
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
