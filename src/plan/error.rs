//! What can go wrong in a pass, and which addon and object it concerns.

use std::fmt;

use semver::Version;
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::prune::Guard;
use crate::addon::installed::{NameError, NewerFormat};
use crate::addon::lifecycle::{Failure, Hold};
use crate::addon::manifest::MAX_OBJECTS;
use crate::addon::record::{AddonKey, RECORD_PREFIX};
use crate::addon::state::storage::Corruption;
use crate::health::Cause;
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::discovery::GroupUnavailable;
use crate::k8s::object::ObjectId;
use crate::k8s::text::{counted, shortened};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Problem {
    /// The kubeconfig cannot be used.
    #[error("{0}")]
    Connect(String),
    #[error("{0}: {1}")]
    Request(Step, ApiError),
    /// A channel, a manifest or an overrides file cannot be read, or is wrong at a line.
    #[error("{0}")]
    File(String),
    #[error(
        "{file} is for the cluster {wanted}, and this one is {actual}; check the kubeconfig, or correct `spec.cluster`"
    )]
    OtherCluster {
        file: String,
        wanted: String,
        actual: String,
    },
    #[error(
        "it was applied with overrides from {0}, which is not given or cannot be loaded, so it is left alone; give that file too, or pass --forget-overrides to do without it"
    )]
    OverridesMissing(String),
    #[error(
        "its drift cannot be put back while its upgrade waits, as neither its history nor its channel has the revision that runs"
    )]
    RunningUnknown,
    #[error(
        "the manifests hold more than {MAX_OBJECTS} objects, the limit for one pass; apply the channel in parts"
    )]
    TooManyObjects,
    #[error("{0} declares it twice with different content, at lines {1} and {2}; remove one")]
    DeclaredTwice(String, usize, usize),
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("--only names {0:?}, and these channels have no such addon for Kubernetes {1}{2}")]
    NotListed(String, Version, String),

    #[error(transparent)]
    NewerFormat(#[from] NewerFormat),
    #[error(
        "its state was changed while this pass ran, so the pass leaves it alone; the next pass plans again"
    )]
    Overtaken,
    #[error("{}", .1.describe(.0))]
    Held(AddonKey, Box<Hold>),
    #[error(transparent)]
    Rollback(#[from] RollbackError),
    #[error("the upgrade is not begun, since it could not be rolled back: {0}")]
    CannotProtect(Box<Problem>),
    #[error("{0}, so its objects are not known; apply it once more, and then remove it")]
    Corrupt(Box<Corruption>),
    #[error("its objects cannot be found: its channel ({1}) does not give the recorded manifest, and nothing has kOps's labels for it. To drop just the record: kubectl annotate namespace {namespace} {RECORD_PREFIX}{name}-", namespace = .0.namespace, name = .0.name)]
    ObjectsUnknown(AddonKey, String),
    #[error("{0}")]
    NotReady(String),
    #[error("it is neither Ready nor rolled back; the loop or another apply goes on from there")]
    Undecided,
    #[error("timed out after {0:?} waiting for {1}")]
    TimedOut(std::time::Duration, String),

    /// The server refused an object, or did not answer. The text has the cause and the way out.
    #[error("{1}")]
    Refused(ApiError, String),
    #[error(transparent)]
    Unsendable(#[from] Unsendable),
    #[error("nothing of the addon is applied, as a dry run failed: {0}")]
    NotBegun(Box<Problem>),
    #[error("a dry run failed: {0}")]
    DryRun(Box<Problem>),
    #[error("nothing of the addon is applied, because of --strict: {0}")]
    Strict(String),
    /// This and the next take where the setting can be given.
    #[error(
        "nothing of the addon is applied: {0}. Move those values first, or accept their loss with --allow-field-loss, {1}"
    )]
    FieldLoss(String, String),
    #[error(
        "nothing of the addon is applied: its new schema may lack a field that objects have, and {0}. To apply it unchecked, use --allow-field-loss, {1}"
    )]
    FieldLossUnknown(Box<Problem>, String),
    #[error("it serves no version at which they can be read")]
    ServesNoVersion,
    #[error("nothing of the addon is applied: {0}")]
    Takeover(#[from] TakeoverError),
    #[error("nothing of the addon is applied, as its values cannot be compared with Helm's: {0}")]
    NotCompared(Box<Problem>),
    #[error("applied, but unhealthy: {}: {}", .0.reason, .0.message)]
    Unhealthy(Cause),
    /// Takes what the object is for.
    #[error("{0}: {1}")]
    Prerequisite(&'static str, Box<Problem>),
    /// Takes the fields that are immutable.
    #[error("{0}, and `recreate` does not replace the object: {1}")]
    NotRecreated(String, RecreateError),
    #[error("it was deleted to be made again, and a finalizer still holds it")]
    HeldByFinalizer,

    /// Takes the hook's event.
    #[error("the {0} hook cannot be run: {1}")]
    Hook(String, Box<Problem>),
    #[error("the {0} hooks have succeeded, and their objects cannot be deleted: {1}")]
    HooksNotDeleted(String, Box<Problem>),
    #[error("an object of this name exists, and is no hook; delete or rename that one")]
    NotAHook,
    #[error("the one from an earlier run cannot be deleted: {0}")]
    HookKept(Guard),
    #[error("it has changed since it was planned")]
    Changed,
    #[error("{0}; it may run again from {1:.0}")]
    HookFailed(String, jiff::Timestamp),

    #[error("not deleted: {0}")]
    NotDeleted(Guard),
    #[error(
        "nothing is deleted: {0} could not be loaded, and may declare what would be pruned; fix that first"
    )]
    MayBeDeclared(String),
    #[error("nothing is deleted: this pass would delete {}, and the limit is {limit}; if that is meant, pass --max-deletes {count}", counted(*.count, "object"))]
    TooManyDeletes { count: usize, limit: usize },
    #[error(
        "it is deleted, but a finalizer still holds it, so what it may need is not deleted yet; try again once it has gone"
    )]
    NotGone,
}

/// What a request was for.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Step {
    #[error("cannot take the Lease")]
    TakeLease,
    #[error("cannot label Node {0}")]
    LabelNode(String),
    #[error("cannot read the cluster's version")]
    ReadVersion,
    #[error("cannot read the addons' records")]
    ReadRecords,
    #[error("cannot read which kinds the cluster serves")]
    Discover,
    #[error("its history cannot be read")]
    ReadHistory,
    #[error("revision {0} cannot be read")]
    ReadRevision(u64),
    #[error("cannot be read")]
    Read,
    #[error("not checked for drift")]
    ReadForDrift,
    #[error("cannot be read, so nothing is deleted")]
    ReadForPrune,
    #[error("nothing is pruned: cannot list objects of kind {0}")]
    ListForPrune(String),
    #[error("they cannot be listed")]
    ListObjects,
    #[error("cannot list its pods, so one that is stuck may outlast the rollback")]
    ListPods,
    #[error("cannot read the Secrets of revision {0}")]
    ReadSecrets(u64),
    #[error("cannot look for its objects")]
    FindObjects,
    #[error("cannot tell whether Helm has installed it")]
    FindRelease,
    #[error("cannot list the nodes to mark for rolling")]
    ListNodes,
    #[error("cannot write its state ConfigMap")]
    WriteState,
    #[error("cannot delete its state ConfigMap")]
    DeleteState,
    #[error("cannot write its record on Namespace {0}")]
    WriteRecord(String),
    #[error("its history cannot be written, so a rollback may not be possible")]
    WriteHistory,
    #[error("cannot mark Node {0} for rolling")]
    MarkNode(String),
    #[error("cannot write its pause")]
    WritePause,
    #[error("{0}")]
    Rewrite(Box<ObjectId>),
    #[error("cannot be deleted")]
    Delete,
    #[error("cannot be released")]
    Disown,
    #[error("cannot take ownership")]
    Claim,
    #[error("cannot retire the Helm release {0}")]
    Retire(String),
    #[error("its webhook cannot be put back to its failurePolicy")]
    CloseWebhook,
}

/// Why an object cannot be sent.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unsendable {
    #[error(transparent)]
    GroupUnavailable(GroupUnavailable),
    #[error("cannot be read: {0}")]
    Unreadable(ApiError),
    #[error("was not read before planning")]
    NotRead,
    #[error("the API server does not serve this kind at {wanted}; use {served}")]
    VersionNotServed { wanted: String, served: String },
    #[error(
        "the API server does not serve this kind in {0:?}, and no addon that is being applied has its CRD; unless an operator is about to make that, add the CRD, or check apiVersion and kind{1}"
    )]
    KindNotServed(String, String),
    #[error("its {0} cannot be read: {1}")]
    CrdUnreadable(ObjectId, ApiError),
    #[error("its {0} was not applied")]
    CrdNotApplied(ObjectId),
    #[error("the cluster has no {0}; add the addon that has it to the channel")]
    CrdMissing(ObjectId),
    #[error("its {0} is not Established: {1}")]
    CrdNotEstablished(ObjectId, String),
    #[error("its {0} does not serve {1} yet")]
    CrdLacksVersion(ObjectId, String),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum RecreateError {
    #[error(transparent)]
    Unreadable(#[from] ApiError),
    #[error("it has just been deleted")]
    Gone,
    #[error("{0}")]
    Kept(Guard),
    #[error("its persistentVolumeClaimRetentionPolicy would delete its claims with it")]
    DeletesClaims,
    #[error("the replacement would be rejected too: {0}")]
    Rejected(ApiError),
    #[error("the addon's state could not be written")]
    Untracked,
}

/// Why the Secrets of a Helm release are not taken over.
#[derive(Clone, Debug, thiserror::Error)]
pub enum TakeoverError {
    #[error(
        "Helm made it with other values for {keys}, which would be lost. Give the chart the existing values or an existing Secret; or keep them with `overrides: [{{addon: {addon}, ignore: [{{target: {{kind: Secret, name: {name}}}}}]}}]` in an overrides file; or accept the new ones with `kubectl delete secret -n {namespace} {name}`",
        name = .secret.name,
        namespace = .secret.namespace
    )]
    Replaces {
        keys: String,
        addon: String,
        secret: Box<ObjectId>,
    },
    /// Takes the key and its Secret.
    #[error(
        "it goes with the manifest's {0} of {1}, and that Secret keeps the value which Helm gave it. Give the chart the existing values; or `ignore` this object's field too, such as `.webhooks[*].clientConfig.caBundle`; or replace the Secret too"
    )]
    Mismatch(String, Box<ObjectId>),
}

/// Those that name a command take the addon's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RollbackError {
    #[error(
        "its history has no earlier revision; `channels history addon {0}` shows what was saved"
    )]
    NoEarlier(String),
    #[error("its history has no revision {0}; `channels history addon {1}` shows what was saved")]
    NoSuch(u64, String),
    #[error(
        "revision {0} is the one that was rolled back; `channels retry addon {1}` lets the channel apply it again"
    )]
    Rejected(u64, String),
    #[error("the revision that runs is not in its history, so there is nothing to compare with")]
    NotSaved,
    #[error(
        "it is missing, the revision was saved without its values, and the pods of {0} need it; make it again by hand, or apply a channel that has that revision"
    )]
    SecretMissing(ObjectId),
    #[error(
        "the API server no longer serves its version {0}, and a rollback changes no CRD; apply a channel that has that revision"
    )]
    VersionNotServed(String),
    #[error("revision {0}, which it was rolled back to, is not Ready either: {1}")]
    NotReadyEither(u64, String),
    #[error("it runs revision {0} already")]
    Current(u64),
    #[error("it has no record, so there is nothing to roll back")]
    NotRecorded,
    #[error("no rollback holds it, so there is nothing to retry")]
    NotHeld,
    #[error(
        "it is held at revision {0}, which is no longer in its history; `channels retry addon {1}` ends the hold"
    )]
    Lost(u64, String),
    #[error("revision {0} cannot be read: {1} is missing or damaged")]
    Damaged(u64, ObjectId),
    /// Takes the cause of the rollback too.
    #[error("it is not rolled back, as revision {0} cannot be found in its history: {1}")]
    NoFallback(u64, String),
    #[error("it is not rolled back, as revision {0} is not for Kubernetes {1}: {2}")]
    OtherKubernetes(u64, Version, String),
}

impl From<ApiError> for Problem {
    fn from(error: ApiError) -> Self {
        let text = error.to_string();
        Self::Refused(error, text)
    }
}

impl Problem {
    /// The server's answer, where that is the cause.
    pub fn refusal(&self) -> Option<&ApiError> {
        match self {
            Self::Refused(error, _)
            | Self::Request(_, error)
            | Self::NotRecreated(
                _,
                RecreateError::Unreadable(error) | RecreateError::Rejected(error),
            )
            | Self::Unsendable(
                Unsendable::Unreadable(error) | Unsendable::CrdUnreadable(_, error),
            ) => Some(error),
            Self::NotBegun(inner)
            | Self::DryRun(inner)
            | Self::Hook(_, inner)
            | Self::FieldLossUnknown(inner, _)
            | Self::NotCompared(inner)
            | Self::CannotProtect(inner) => inner.refusal(),
            _ => None,
        }
    }

    pub fn is(&self, rejection: Rejection) -> bool {
        matches!(self, Self::Refused(error, _) if error.rejection() == rejection)
    }

    /// Whether the object cannot be changed to this, and is not made again either.
    pub fn is_unchangeable(&self) -> bool {
        let is_kept = matches!(self, Self::NotRecreated(..)) && !self.is_transient();
        // A rollback leaves a CRD as it is, which may have dropped a field of the older object.
        let has_dropped_field = self.is(Rejection::Invalid)
            && self.refusal().is_some_and(ApiError::is_about_unknown_field);
        is_kept || has_dropped_field || self.is(Rejection::Immutable)
    }

    /// Whether another runner has taken over, and knows better how the addon stands.
    pub fn is_overtaken(&self) -> bool {
        matches!(self, Self::Overtaken) || matches!(self.refusal(), Some(ApiError::LeaseLost))
    }

    /// Whether the same request may succeed in a moment.
    pub fn is_transient(&self) -> bool {
        let may_pass = |error: &ApiError| {
            use Rejection::{Conflict, Transient, WebhookDown};
            matches!(error.rejection(), Transient | WebhookDown | Conflict)
                || error.status().is_some_and(|status| status.code == 401)
        };
        matches!(self, Self::Overtaken) || self.refusal().is_some_and(may_pass)
    }

    /// Whether the revision itself is at fault, so that no wait can help.
    fn is_final(&self) -> bool {
        match self {
            _ if self.is_transient() => false,
            Self::NotBegun(inner) | Self::DryRun(inner) | Self::Hook(_, inner) => inner.is_final(),
            Self::Refused(..)
            | Self::NotRecreated(..)
            | Self::FieldLoss(..)
            | Self::Takeover(_)
            | Self::HookFailed(..)
            | Self::NotAHook
            | Self::HookKept(_) => true,
            _ => false,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Error {
    pub addon: Option<AddonKey>,
    object: Option<Box<ObjectId>>,
    pub problem: Box<Problem>,
    /// What else to say of the object, such as where its manifest has it.
    place: Option<String>,
}

impl Error {
    pub fn of_pass(problem: impl Into<Problem>) -> Self {
        Self {
            addon: None,
            object: None,
            problem: Box::new(problem.into()),
            place: None,
        }
    }

    pub fn of_addon(addon: &AddonKey, problem: impl Into<Problem>) -> Self {
        Self {
            addon: Some(addon.clone()),
            ..Self::of_pass(problem)
        }
    }

    pub fn of_object(addon: &AddonKey, object: &ObjectId, problem: impl Into<Problem>) -> Self {
        Self {
            object: Some(Box::new(object.clone())),
            ..Self::of_addon(addon, problem)
        }
    }

    /// A delete that is only put off fails its addon.
    pub fn of_guard(addon: &AddonKey, object: &ObjectId, guard: &Guard) -> Option<Self> {
        matches!(guard, Guard::Deferred(_))
            .then(|| Self::of_object(addon, object, Problem::NotDeleted(guard.clone())))
    }

    pub fn object(&self) -> Option<&ObjectId> {
        self.object.as_deref()
    }

    pub fn at(self, place: String) -> Self {
        let place = Some(place);
        Self { place, ..self }
    }

    /// Why a change has not ended. An error that is final is the one that decides what comes next.
    pub fn failure(errors: &[Self]) -> Option<Failure> {
        let final_one = errors.iter().find(|error| error.problem.is_final());
        Some(Failure {
            message: shortened(&final_one.or(errors.first())?.detail(), 600).into_owned(),
            is_final: final_one.is_some(),
        })
    }

    /// A line for each error, but only so many for one addon, so that every addon is seen.
    pub fn summarised(errors: &[Self]) -> Vec<String> {
        const SHOWN: usize = 10;
        let mut lines = Vec::new();
        for group in errors.chunk_by(|a, b| a.addon == b.addon) {
            lines.extend(group.iter().take(SHOWN).map(Self::to_string));
            if let Some(next) = group.get(SHOWN) {
                lines.push(format!("{}and {} more", next.lead(), group.len() - SHOWN));
            }
        }
        lines
    }

    fn lead(&self) -> String {
        let lead = self
            .addon
            .as_ref()
            .map(|it| format!("addon {:?}: ", it.name));
        lead.unwrap_or_default()
    }

    pub fn message(&self) -> String {
        match &self.place {
            Some(place) => format!("{} ({place})", self.problem),
            None => self.problem.to_string(),
        }
    }

    /// The error without its addon's name.
    pub fn detail(&self) -> String {
        match &self.object {
            Some(object) => format!("{object}: {}", self.message()),
            None => self.message(),
        }
    }
}

impl Step {
    /// For `map_err`, where the whole pass cannot go on.
    pub fn failed(self) -> impl FnOnce(ApiError) -> Error {
        |error| Error::of_pass(Problem::Request(self, error))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.lead(), self.detail())
    }
}

impl std::error::Error for Error {}

impl Serialize for Error {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut map = out.serialize_map(None)?;
        if let Some(addon) = &self.addon {
            map.serialize_entry("addon", &addon.name)?;
            map.serialize_entry("addonNamespace", &addon.namespace)?;
        }
        if let Some(object) = &self.object {
            map.serialize_entry("object", object)?;
        }
        map.serialize_entry("message", &self.message())?;
        map.end()
    }
}

/// A warning about an addon, in the form of an error.
pub fn about(addon: &AddonKey, text: impl fmt::Display) -> String {
    format!("addon {:?}: {text}", addon.name)
}
