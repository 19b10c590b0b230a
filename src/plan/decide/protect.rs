//! Which revision an upgrade that asks for an automatic rollback would go back to.

use crate::addon::history::{History, HistoryEntry};
use crate::addon::lifecycle::{Attempt, Lifecycle, Protection};
use crate::k8s::object::ObjectId;
use crate::plan::error::Problem;
use crate::plan::facts::{AddonFacts, Offer, PassFacts, Verdict};

/// Why there is nothing safe to go back to, or nothing by which to tell that we should.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unprotected {
    #[error("the revision that runs is not Ready")]
    NotReady,
    #[error("the revision that runs is not in its history")]
    NotSaved,
    #[error("revision {0} ({1}) is not for Kubernetes {2}")]
    OtherKubernetes(u64, String, semver::Version),
    #[error("{0} is updated OnDelete, and proves nothing until a node rolls")]
    OnDelete(ObjectId),
    #[error("its CRD stops serving the version of {0} that runs, and a rollback changes no CRD")]
    Unserved(ObjectId),
}

/// Gives the attempt its protection, if that is asked for, or says why it can have none. An
/// upgrade does not begin just because we cannot tell.
pub fn protect(
    addon: &AddonFacts,
    pass: &PassFacts,
    history: Result<&History, Problem>,
    offer: &Offer,
    attempt: &mut Attempt,
) -> Result<Option<Unprotected>, Problem> {
    let lifecycle = &addon.installed.lifecycle;
    let (policy, earlier) = (&pass.policy, lifecycle.protection());
    let asked = policy
        .rollback_after_for(&offer.entry)
        .map(|it| it.as_secs().max(1));
    let seconds = asked.or(earlier.map(|it| it.seconds));
    let Some(seconds) = seconds.filter(|_| addon.waits_for.is_empty()) else {
        return Ok(None);
    };
    let history = match history {
        Ok(history) => history,
        Err(_) if policy.history == 0 && earlier.is_none() => {
            return Ok(Some(Unprotected::NotSaved));
        }
        // The history is in Secrets.
        Err(problem)
            if policy.may_only_read && problem.refusal().is_some_and(|it| it.is_unauthorised()) =>
        {
            return Ok(None);
        }
        Err(problem) => return Err(Problem::CannotProtect(Box::new(problem))),
    };
    // A fix for a revision that has not proved itself falls back to the same one.
    let inherited = match lifecycle.hold() {
        Some(hold) => history.held_at(hold).filter(|it| it.is_good()),
        None => earlier.and_then(|it| history.numbered(it.fallback)),
    };
    if inherited.is_some_and(|it| it.revision == attempt.to.revision) && earlier.is_some() {
        // No node has rolled away from it.
        attempt.nodes = None;
        return Ok(None);
    }
    let fallback = match (history.running(lifecycle), inherited) {
        (Some(running), _) if addon.has_proved_itself(pass.now) => running,
        (_, Some(inherited)) => inherited,
        (Some(running), None) if may_have_worked(addon, running) => running,
        (Some(_), None) => return Ok(Some(Unprotected::NotReady)),
        (None, None) => return Ok(Some(Unprotected::NotSaved)),
    };
    let server = &pass.server;
    if !fallback.fits(server) {
        let label = fallback.versioned().label();
        return Ok(Some(Unprotected::OtherKubernetes(
            fallback.number,
            label,
            server.clone(),
        )));
    }
    if let Some(id) = offer
        .manifest
        .as_ref()
        .and_then(|it| it.updated_on_delete())
    {
        return Ok(Some(Unprotected::OnDelete(id.clone())));
    }
    let unserved = offer
        .manifest
        .as_ref()
        .and_then(|it| it.stops_serving(addon.installed.inventory()));
    attempt.unserved = attempt.unserved.take().or(unserved.cloned());
    if let Some(id) = &attempt.unserved {
        return Ok(Some(Unprotected::Unserved(id.clone())));
    }
    let min_ready = policy
        .min_ready_for(&offer.entry)
        .or(earlier.map(Protection::min_ready));
    let began = earlier
        .filter(|it| it.fallback == fallback.number)
        .and_then(|it| it.began);
    let protection = Protection {
        fallback: fallback.number,
        seconds,
        min_ready_millis: min_ready
            .unwrap_or_default()
            .as_millis()
            .try_into()
            .unwrap_or(u64::MAX),
        began: began.or(Some(pass.now)),
        ..Protection::default()
    };
    attempt.protection = Some(protection.starting(pass.now));
    Ok(None)
}

/// Whether a revision that is not seen Ready now is still worth going back to.
fn may_have_worked(addon: &AddonFacts, running: &HistoryEntry) -> bool {
    match addon.installed.lifecycle {
        Lifecycle::Current {
            restored: false, ..
        }
        | Lifecycle::Finishing { .. } => {
            addon.verdict == Verdict::Unknown
                || (running.is_good() && addon.verdict.transit().is_some_and(|it| it.is_rolled_out))
        }
        // Its objects are being replaced, or have only just been put back.
        _ => running.is_good(),
    }
}
