//! When a pass has to plan or run again.

use jiff::Timestamp;

use super::decide::Action;
use super::desired::DesiredAddon;
use super::error::Error;
use super::facts::Tried;
use super::outcome::{AddonOutcome, Event, Outcome, Wait};
use crate::addon::lifecycle::{Failure, Lifecycle};
use crate::addon::record::AddonKey;

/// What a pass has left to wait for.
#[derive(Clone, Default)]
pub struct Next {
    /// A time that has passed asks for another try, after a pause.
    pub deadline: Option<Timestamp>,
    pub wake_on: Vec<(AddonKey, Wait)>,
}

impl AddonOutcome {
    /// Works out what the addon waits for, and notes in `tried` what the next plan has to know.
    pub fn conclude(&mut self, addon: &DesiredAddon, tried: &mut Tried, now: Timestamp) {
        if let Some(Wait::Deletes(blocking)) =
            self.wait.take_if(|it| matches!(it, Wait::Deletes(_)))
            && !std::mem::replace(&mut tried.was_planned_again, true)
        {
            tried.blocking = blocking;
            self.errors.clear();
            self.wait = Some(Wait::NewPlan);
        }
        let is_overdue = self.lifecycle.deadline().is_some_and(|it| it <= now);
        let late_hook = self.hook().filter(|_| is_overdue).map(|hook| Failure {
            message: hook.message.clone(),
            is_final: false,
        });
        let (action, target) = (&addon.intent.action, addon.intent.lifecycle.target());
        match Error::failure(&self.errors).or(late_hook) {
            Some(_) if *action == Action::RollBack => tried.rollback = true,
            Some(failure) if tried.apply.is_none() && !addon.is_off_limits() => {
                let gives_up =
                    self.lifecycle.deadline().is_some() && (failure.is_final || is_overdue);
                if gives_up || matches!(self.lifecycle, Lifecycle::RollingBack { .. }) {
                    self.wait = Some(Wait::NewPlan);
                }
                let offered = addon.offer.as_ref().map(|it| it.revision());
                let revision = offered.or(target.map(|it| it.revision.clone()));
                tried.apply = Some((revision.unwrap_or_default(), failure));
                tried.was_planned_again = false;
            }
            Some(_) => {}
            // The channel's offer has had to wait for this step.
            None if matches!(action, Action::RollBack | Action::Store)
                && addon.usable_offer().is_some()
                && addon.is_due() =>
            {
                self.wait = Some(Wait::NewPlan);
            }
            // What waits has to be noted afresh, as a note is about the revision that ran.
            None if *action == Action::RollBack && addon.gate().is_some() => {
                self.wait = Some(Wait::NewPlan);
            }
            None => {}
        }
        tried.has_failed |=
            tried.apply.is_some() || !self.errors.is_empty() || !self.failed_corrections.is_empty();
        for error in std::mem::take(&mut self.errors) {
            if tried
                .errors
                .iter()
                .all(|it| it.to_string() != error.to_string())
            {
                tried.errors.push(error);
            }
        }
        self.errors = tried.errors.clone();
        if addon.is_off_limits() {
            return;
        }
        if addon.is_waiting() && self.errors.is_empty() {
            self.wait = Some(Wait::Dependencies(addon.waits_for.clone()));
        } else if let (
            None,
            Lifecycle::Verifying {
                running,
                protection,
                ..
            },
        ) = (&self.wait, &self.lifecycle)
        {
            self.wait = Some(match &protection.steady {
                Some(steady) => Wait::Lapse(steady.restarts.clone()),
                None => Wait::Ready(running.revision.clone()),
            });
        }
        let may_pass = self
            .errors
            .last()
            .is_some_and(|it| it.problem.is_transient());
        let is_applying = matches!(self.lifecycle, Lifecycle::Applying(_));
        let steady_until = self.lifecycle.protection().and_then(|it| it.steady_until());
        let deadline = steady_until.or(self.lifecycle.deadline());
        self.deadline = deadline.filter(|_| !tried.rollback || may_pass);
        self.is_retried = match tried.rollback {
            true => may_pass,
            false => is_applying && self.deadline.is_some() && tried.apply.is_some(),
        };
    }
}

impl Outcome {
    /// Whether a new plan could do more at once.
    pub fn needs_new_plan(&self) -> bool {
        let waits = || self.addons.values().filter_map(|addon| addon.wait.as_ref());
        let has_progressed = self.count(|it| it.ends_a_change() || *it == Event::Adopted) > 0;
        waits().any(|it| matches!(it, Wait::NewPlan))
            || (has_progressed && waits().any(|it| matches!(it, Wait::Dependencies(_))))
    }

    pub fn next(&self, now: Timestamp) -> Next {
        // An old revision that is Ready counts for nothing while the new one waits or fails.
        let errors = self.errors();
        let failed = errors.iter().filter_map(|error| error.addon.as_ref());
        let waiting = self
            .addons
            .iter()
            .filter(|(_, it)| matches!(it.wait, Some(Wait::Dependencies(_))));
        let unsettled: Vec<&String> = failed
            .chain(waiting.map(|it| it.0))
            .map(|it| &it.name)
            .collect();
        let (mut times, mut wake_on) = (Vec::new(), Vec::new());
        for (key, addon) in &self.addons {
            times.extend(addon.deadline);
            times.extend(addon.gate.as_ref().and_then(|it| it.look_again));
            match &addon.wait {
                _ if addon.is_retried => times.push(now),
                // The pass failed before it could make that plan.
                Some(Wait::NewPlan | Wait::Deletes(_)) => times.push(now),
                Some(Wait::Hook(hook)) if hook.retry_at.is_some() => times.extend(hook.retry_at),
                Some(Wait::Dependencies(names))
                    if names.iter().any(|it| unsettled.contains(&it)) => {}
                Some(wait) => wake_on.push((key.clone(), wait.clone())),
                None => {}
            }
        }
        Next {
            deadline: times.into_iter().min(),
            wake_on,
        }
    }
}
