//! What happens next to an addon, and why. It is a pure function of the facts.

use self::protect::{Unprotected, protect};
use self::verify::{Finding, verify};
use super::error::{Problem, RollbackError, Step};
use super::facts::{AddonFacts, Offer, PassFacts, SkipReason};
use super::policy::Goal;
use crate::addon::arrival::Arrival;
use crate::addon::history::{History, HistoryEntry, Mark};
use crate::addon::hooks::HookProgress;
use crate::addon::lifecycle::{Attempt, Hold, Lifecycle, Versioned};
use crate::addon::overrides::advice;
use crate::k8s::text::shortened;

mod protect;
#[cfg(test)]
mod tests;
mod verify;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Action {
    Install,
    Upgrade,
    /// Do the prune and the node marks that an upgrade put off.
    Finish,
    RollBack,
    /// Start keeping state for what kOps applied.
    Adopt,
    /// The revision stays. There may still be drift to correct, PKI to make or a setting to store.
    #[default]
    Maintain,
    /// Change the lifecycle, and touch no object.
    Store,
    Remove,
    Skip(SkipReason),
    /// Nothing is written; the errors say why.
    Refuse,
}

impl Action {
    /// Whether it sends every object of a revision that is not known to be in place.
    pub fn applies_revision(&self) -> bool {
        matches!(
            self,
            Self::Install | Self::Upgrade | Self::Finish | Self::RollBack
        )
    }

    pub fn is_idle(&self) -> bool {
        matches!(self, Self::Skip(_) | Self::Refuse)
    }
}

pub struct Intent {
    pub action: Action,
    /// What is stored before the first object is touched. `Lifecycle::succeeded` gives what follows.
    pub lifecycle: Lifecycle,
    pub error: Option<Problem>,
    pub warning: Option<Warning>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Warning {
    #[error("the upgrade is not protected by an automatic rollback, as {0}")]
    Unprotected(Unprotected),
    #[error("it is not Ready by its deadline, and is not rolled back for so loose a sign: {0}. Its prune and node marks go on waiting; say what counts with {how}", how = advice(.1, "health: […]"))]
    LooseSign(String, String),
    #[error(
        "its deadline has passed, and it is not rolled back while its objects or its history cannot be read"
    )]
    Undecided,
    #[error("its state was lost, and its history shows that it is held")]
    HoldRecovered,
    #[error("revision {0} is for Kubernetes {1:?}, and the server is {2}")]
    OtherKubernetes(u64, String, semver::Version),
}

impl Intent {
    fn new(action: Action, lifecycle: Lifecycle) -> Self {
        Self {
            action,
            lifecycle,
            error: None,
            warning: None,
        }
    }

    fn warning(self, warning: Option<Warning>) -> Self {
        Self { warning, ..self }
    }
}

pub fn decide(addon: &AddonFacts, pass: &PassFacts) -> Intent {
    let decision = Decision {
        addon,
        pass,
        lifecycle: &addon.installed.lifecycle,
    };
    let intent = match (addon.installed.check_format(), &pass.policy.goal) {
        _ if addon.skip == Some(SkipReason::NotSelected) => Ok(decision.leave_alone()),
        (Err(newer), _) => Err(newer.into()),
        (_, Goal::Apply) => decision.apply(),
        (_, _) if addon.usable_for_a_command() => match pass.policy.goal {
            Goal::Rollback { to, .. } => decision.roll_back_by_hand(to),
            Goal::Retry(_) => decision.retry(),
            _ => Ok(decision.remove()),
        },
        _ => Ok(decision.leave_alone()),
    };
    intent.unwrap_or_else(|problem| Intent {
        error: Some(problem),
        ..decision.keep(Action::Refuse)
    })
}

impl AddonFacts {
    /// A command that names an addon acts on it even if it is paused.
    fn usable_for_a_command(&self) -> bool {
        self.errors.is_empty() && self.skip != Some(SkipReason::NextPass)
    }
}

struct Decision<'a> {
    addon: &'a AddonFacts,
    pass: &'a PassFacts,
    lifecycle: &'a Lifecycle,
}

type Decided = Result<Intent, Problem>;

impl Decision<'_> {
    fn apply(&self) -> Decided {
        let addon = self.addon;
        if addon.is_off_limits() {
            return Ok(self.leave_alone());
        }
        if addon.to_remove.is_some() {
            return Ok(self.remove());
        }
        // A fix in the channel comes first. If it fails, the pass asks again without it.
        let offer = addon.usable_offer();
        let has_fix = offer.is_some_and(|offer| {
            let is_resumed = match self.lifecycle {
                Lifecycle::Applying(it) => it.to.revision == offer.revision(),
                Lifecycle::Verifying { running, .. } => {
                    running.revision == offer.revision() && !offer.differs_from_cluster
                }
                _ => false,
            };
            addon.is_due() && addon.waits_for.is_empty() && !is_resumed
        });
        let mut warning = None;
        if !has_fix && !addon.tried.rollback {
            match self.protect_or_finish() {
                Ok(Some(intent)) => return Ok(intent),
                Ok(None) => {}
                Err(undecided) => warning = Some(undecided),
            }
        }
        let intent = match offer {
            Some(offer) => self.take_offer(offer)?,
            // While its upgrade waits, the revision that runs is looked after.
            None if addon.gate().is_some()
                && addon.errors.is_empty()
                && addon.installed.trusted_state().is_some()
                && !self.lifecycle.is_unfinished() =>
            {
                self.keep(Action::Maintain)
            }
            None => self.leave_alone(),
        };
        Ok(match warning {
            Some(_) => intent.warning(warning),
            None => intent,
        })
    }

    /// The steps of a protected upgrade and of a rollback that need no channel.
    fn protect_or_finish(&self) -> Result<Option<Intent>, Warning> {
        let is_overdue = self
            .lifecycle
            .deadline()
            .is_some_and(|it| it <= self.pass.now);
        let cause = match self.lifecycle {
            Lifecycle::RollingBack { .. } => return Ok(Some(self.keep(Action::RollBack))),
            Lifecycle::Applying(attempt) if self.lifecycle.deadline().is_some() => {
                self.cause_to_give_up(attempt, is_overdue)
            }
            Lifecycle::Verifying {
                running,
                protection,
                nodes,
            } => {
                let (running, nodes) = (running.clone(), *nodes);
                match verify(self.addon, protection, self.pass.now) {
                    Finding::Proven => {
                        return Ok(Some(
                            self.step(Action::Finish, Lifecycle::Finishing { running, nodes }),
                        ));
                    }
                    Finding::Open(next) if next == *protection => None,
                    Finding::Open(protection) => {
                        let next = Lifecycle::Verifying {
                            running,
                            protection,
                            nodes,
                        };
                        return Ok(Some(self.step(Action::Maintain, next)));
                    }
                    Finding::Failed(cause) => Some(cause),
                    Finding::Doubtful(why) => {
                        let warning = Warning::LooseSign(why, self.addon.key.name.clone());
                        let lapsed = self.lifecycle.clone().without_deadline();
                        return Ok(Some(
                            self.step(Action::Maintain, lapsed).warning(Some(warning)),
                        ));
                    }
                    Finding::Unknown => return Err(Warning::Undecided),
                }
            }
            _ => None,
        };
        cause.map(|cause| self.roll_back_for(cause)).transpose()
    }

    /// A revision that is refused goes back at once. Any other failure is tried again until the
    /// deadline, and once more after it.
    fn cause_to_give_up(&self, attempt: &Attempt, is_overdue: bool) -> Option<String> {
        let addon = self.addon;
        let tried = addon.tried.apply.as_ref();
        let tried = tried.filter(|(revision, _)| *revision == attempt.to.revision);
        let failure = tried
            .map(|(_, failure)| failure)
            .or(attempt.failure.as_ref());
        let offer = addon.usable_offer().filter(|_| addon.waits_for.is_empty());
        match failure {
            Some(failure) if failure.is_final => Some(failure.message.clone()),
            _ if !is_overdue || offer.is_some() => None,
            Some(failure) => Some(format!("not done in time: {}", failure.message)),
            None => Some("not done in time, and its channel cannot be used to go on".to_owned()),
        }
    }

    fn roll_back_for(&self, cause: String) -> Result<Intent, Warning> {
        let history = self.addon.history().ok_or(Warning::Undecided)?;
        let number = self.lifecycle.protection().map_or(0, |it| it.fallback);
        let server = &self.pass.server;
        let error = match (history.numbered(number), self.lifecycle.target()) {
            (Some(fallback), Some(rejected)) if fallback.fits(server) => {
                let hold = Hold {
                    rejected: rejected.clone(),
                    cause: Some(shortened(&cause, 600).into_owned()),
                    ..Hold::default()
                };
                let left = history.last_of(&rejected.revision);
                return Ok(roll_back(hold, left, fallback, false));
            }
            (Some(_), _) => RollbackError::OtherKubernetes(number, server.clone(), cause),
            (None, _) => RollbackError::NoFallback(number, cause),
        };
        Ok(Intent {
            error: Some(error.into()),
            ..Intent::new(Action::Store, self.lifecycle.clone().without_deadline())
        })
    }

    /// What the channel's offer means for the addon.
    fn take_offer(&self, offer: &Offer) -> Decided {
        let (addon, running) = (self.addon, offer.versioned());
        let last = addon.history().and_then(|it| it.last_of(&running.revision));
        // Without its state, only the history can tell that the record names a rejected revision.
        let lost_hold = last.filter(|entry| {
            let record = addon.installed.record.as_ref();
            entry.is(Mark::RolledBack)
                && addon.installed.state().is_none()
                && record.is_some_and(|record| record.names(&entry.revision))
        });
        if let Some(intent) = lost_hold.and_then(|rejected| self.recover_hold(rejected)) {
            return Ok(intent);
        }
        Ok(match self.lifecycle.clone() {
            _ if addon.is_due() || lost_hold.is_some() => return self.begin(offer),
            Lifecycle::Held(hold) if addon.installed.is_stale => {
                let again = Lifecycle::RollingBack {
                    hold,
                    left: None,
                    marks_nodes: false,
                    failure: None,
                };
                Intent::new(Action::RollBack, again)
            }
            Lifecycle::Recorded { .. } => {
                let restored = false;
                Intent::new(Action::Adopt, Lifecycle::Current { running, restored })
            }
            // The entry's version can change while its revision does not.
            Lifecycle::Current {
                running: stored,
                restored,
            } => {
                let running = Versioned {
                    arrival: stored.arrival,
                    ..running
                };
                Intent::new(Action::Maintain, Lifecycle::Current { running, restored })
            }
            Lifecycle::Finishing { .. } => self.keep(Action::Finish),
            Lifecycle::RollingBack { .. } => self.keep(Action::Skip(SkipReason::NextPass)),
            _ => self.keep(Action::Maintain),
        })
    }

    fn recover_hold(&self, rejected: &HistoryEntry) -> Option<Intent> {
        let (number, is_automatic) = rejected.held_at()?;
        let hold = Hold {
            rejected: rejected.versioned(),
            cause: is_automatic.then(|| {
                rejected
                    .marks
                    .get(&Mark::Cause)
                    .cloned()
                    .unwrap_or_default()
            }),
            ..Hold::default()
        };
        let intent = roll_back(hold, None, self.addon.history()?.numbered(number)?, false);
        Some(intent.warning(Some(Warning::HoldRecovered)))
    }

    /// Begins to apply the offered revision, or goes on with that.
    fn begin(&self, offer: &Offer) -> Decided {
        let (installed, to) = (&self.addon.installed, offer.versioned());
        let mut attempt = match self.lifecycle {
            Lifecycle::Applying(it) if it.to.revision == to.revision => {
                Attempt { to, ..it.clone() }
            }
            _ => Attempt {
                from: self.lifecycle.running().cloned(),
                to,
                ..Attempt::default()
            },
        };
        let is_install = attempt.from.is_none();
        // Applying the same objects again runs no hook and rolls no node.
        let is_change = match (self.lifecycle, &installed.record, &attempt.from) {
            (Lifecycle::Recorded { .. }, Some(record), _) => {
                !record.satisfies(&attempt.to.revision)
            }
            (.., Some(from)) => !from.revision.has_the_objects_of(&attempt.to.revision),
            (.., None) => false,
        };
        // What an earlier upgrade put off is still to be done.
        let has_put_off = self.lifecycle.protection().is_some()
            || matches!(self.lifecycle, Lifecycle::Finishing { .. });
        attempt.nodes = (attempt.nodes)
            .or(offer.entry.needs_rolling_update.filter(|_| is_change))
            .or(self.lifecycle.nodes().filter(|_| has_put_off));
        if offer.manifest.as_ref().is_none_or(|it| it.hooks.is_empty()) {
            attempt.hooks = None;
        } else if attempt.hooks.is_none() && (is_install || is_change) {
            attempt.hooks = Some(HookProgress {
                run: format!("{:x}", self.pass.now.as_microsecond()),
                is_install: is_install && self.addon.arrival() == Arrival::Install,
                ..HookProgress::default()
            });
        }
        let mut warning = None;
        if attempt.protection.is_none() && (is_change || self.lifecycle.protection().is_some()) {
            let unprotected = protect(self.addon, self.pass, self.history(), offer, &mut attempt)?;
            warning = unprotected.map(Warning::Unprotected);
        }
        let action = if is_install {
            Action::Install
        } else {
            Action::Upgrade
        };
        Ok(Intent::new(action, Lifecycle::Applying(attempt)).warning(warning))
    }

    fn roll_back_by_hand(&self, to: Option<u64>) -> Decided {
        let (history, name) = (self.history()?, self.addon.key.name.clone());
        let latest = self
            .lifecycle
            .target()
            .filter(|_| self.lifecycle.running().is_some());
        let latest: &Versioned = latest.ok_or(RollbackError::NotRecorded)?;
        let (hold, left) = match self.lifecycle {
            // Running the command again finishes a rollback that was cut short.
            Lifecycle::RollingBack { hold, .. } if to.is_none_or(|it| it == hold.number) => {
                return Ok(self.keep(Action::RollBack));
            }
            Lifecycle::RollingBack { hold, left, .. } => {
                (hold.clone(), left.and_then(|it| history.numbered(it)))
            }
            Lifecycle::Held(hold) => (
                Hold {
                    cause: None,
                    ..hold.clone()
                },
                history.held_at(hold),
            ),
            _ => {
                let hold = Hold {
                    rejected: latest.clone(),
                    known_by_record: matches!(self.lifecycle, Lifecycle::Recorded { .. }),
                    ..Hold::default()
                };
                (hold, history.last_of(&latest.revision))
            }
        };
        let rejected = [&hold.rejected.revision, &latest.revision];
        let target = match to {
            Some(number) => history
                .numbered(number)
                .ok_or(RollbackError::NoSuch(number, name.clone())),
            None => history
                .rollback_target(left.map_or(u64::MAX, |it| it.number), &rejected)
                .ok_or(RollbackError::NoEarlier(name.clone())),
        }?;
        if target.revision == latest.revision {
            return Err(RollbackError::Current(target.number).into());
        } else if target.revision == hold.rejected.revision {
            return Err(RollbackError::Rejected(target.number, name).into());
        }
        let marks_nodes = match self.lifecycle {
            Lifecycle::RollingBack { marks_nodes, .. } => *marks_nodes,
            // No node has been marked for a revision that put that off, or was never applied whole.
            Lifecycle::Verifying { .. } | Lifecycle::Finishing { .. } => false,
            _ => self
                .lifecycle
                .running()
                .is_some_and(|it| it.revision != target.revision),
        };
        let (range, server) = (target.kubernetes_version.clone(), self.pass.server.clone());
        let misfit = !target.fits(&server);
        let warning = misfit.then_some(Warning::OtherKubernetes(target.number, range, server));
        Ok(roll_back(hold, left, target, marks_nodes).warning(warning))
    }

    /// Ends a hold. The rejected revision is then due for every runner, kOps's too.
    fn retry(&self) -> Decided {
        let lifecycle = match self.lifecycle.clone() {
            Lifecycle::Held(hold) => Lifecycle::Current {
                running: hold.to,
                restored: true,
            },
            Lifecycle::RollingBack { hold, .. } => Lifecycle::Applying(Attempt {
                from: Some(hold.to),
                to: hold.rejected,
                ..Attempt::default()
            }),
            _ => return Err(RollbackError::NotHeld.into()),
        };
        Ok(Intent::new(Action::Store, lifecycle))
    }

    fn remove(&self) -> Intent {
        let running = self.lifecycle.running().cloned();
        Intent::new(Action::Remove, Lifecycle::Removing { running })
    }

    fn leave_alone(&self) -> Intent {
        self.keep(match &self.addon.skip {
            _ if !self.addon.errors.is_empty() => Action::Refuse,
            Some(reason) => Action::Skip(reason.clone()),
            None => Action::Skip(SkipReason::NotOffered),
        })
    }

    fn keep(&self, action: Action) -> Intent {
        Intent::new(action, self.lifecycle.clone())
    }

    /// The action if the channel still offers the revision that runs. Otherwise the step is stored,
    /// and the rest waits for the channel.
    fn step(&self, action: Action, lifecycle: Lifecycle) -> Intent {
        let is_offered = self.addon.usable_offer().is_some() && !self.addon.is_due();
        Intent::new(if is_offered { action } else { Action::Store }, lifecycle)
    }

    fn history(&self) -> Result<&History, Problem> {
        match &self.addon.history {
            Some(Ok(history)) => Ok(history),
            Some(Err(error)) => Err(Problem::Request(Step::ReadHistory, error.clone())),
            None => Err(RollbackError::NoEarlier(self.addon.key.name.clone()).into()),
        }
    }
}

fn roll_back(
    hold: Hold,
    left: Option<&HistoryEntry>,
    target: &HistoryEntry,
    marks_nodes: bool,
) -> Intent {
    let lifecycle = Lifecycle::RollingBack {
        hold: Hold {
            to: target.versioned(),
            number: target.number,
            ..hold
        },
        left: left.map(|entry| entry.number),
        marks_nodes,
        failure: None,
    };
    Intent::new(Action::RollBack, lifecycle)
}
