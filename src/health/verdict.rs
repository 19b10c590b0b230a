//! The three verdicts, and the codes that say why.

use crate::k8s::text::shortened;

/// Controllers write messages of many kilobytes, and ours go into probes and Events.
const MAX_MESSAGE_CHARS: usize = 600;

/// Reason codes. Scripts and alerts match on them, so they never change.
pub mod reason {
    pub const MISSING: &str = "Missing";
    pub const REMOVED: &str = "Removed";
    pub const TERMINATING: &str = "Terminating";
    pub const PAUSED: &str = "Paused";
    pub const NO_STATUS: &str = "NoStatus";
    pub const STALE_STATUS: &str = "StaleStatus";
    pub const RULE_UNHEALTHY: &str = "RuleUnhealthy";
    pub const RULE_NOT_READY: &str = "RuleNotReady";
    pub const CONDITION_FALSE: &str = "ConditionFalse";
    pub const CONDITION_UNKNOWN: &str = "ConditionUnknown";
    pub const FAILURE_CONDITION: &str = "FailureCondition";
    pub const FAILURE_PHASE: &str = "FailurePhase";
    pub const IN_PROGRESS: &str = "InProgress";
    pub const NOT_READY: &str = "NotReady";
    pub const RECONCILING: &str = "Reconciling";
    pub const PART_NOT_READY: &str = "PartNotReady";
    pub const PART_PHASE: &str = "PartPhase";
    pub const AWAITING_REPLICAS: &str = "AwaitingReplicas";
    pub const AWAITING_CONSUMER: &str = "WaitForFirstConsumer";
    pub const STALLED: &str = "Stalled";
    pub const FAILED_CREATE: &str = "FailedCreate";
    pub const NOT_READ: &str = "NotRead";
    pub const ROLLING_OUT: &str = "RollingOut";
    pub const AWAITING_PODS: &str = "AwaitingPods";
    pub const AWAITING_NODE_ROLL: &str = "AwaitingNodeRoll";
    pub const BELOW_MINIMUM: &str = "BelowMinimum";
    pub const UNAVAILABLE: &str = "Unavailable";
    pub const REPLICA_FAILURE: &str = "ReplicaFailure";
    pub const DEADLINE_EXCEEDED: &str = "ProgressDeadlineExceeded";
    pub const JOB_FAILED: &str = "JobFailed";
    pub const VOLUME_LOST: &str = "VolumeLost";
    pub const NODE_NOT_READY: &str = "NodeNotReady";
    pub const AWAITING_ADDRESS: &str = "AwaitingAddress";
    pub const LOAD_BALANCER: &str = "LoadBalancer";
    pub const CRASH_LOOP: &str = "CrashLoopBackOff";
    pub const UNSCHEDULABLE: &str = "Unschedulable";
    pub const POD_STARTING: &str = "PodStarting";
    pub const POD_NOT_READY: &str = "PodNotReady";
    pub const POD_FAILED: &str = "PodFailed";
}

/// Why an object has its verdict.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cause {
    /// A stable code.
    pub reason: String,
    /// May hold text from the cluster.
    pub message: String,
    /// Shown, but fails no pass, probe or validation.
    pub advisory: bool,
}

impl Cause {
    pub(crate) fn new(reason: &str, message: impl Into<String>) -> Self {
        Self {
            reason: reason.to_owned(),
            message: shortened(&message.into(), MAX_MESSAGE_CHARS).into_owned(),
            advisory: false,
        }
    }
}

/// The verdict on a live object.
///
/// ```
/// use channels::Health;
/// use serde_json::json;
///
/// let widget = |condition: &str| json!({
///     "apiVersion": "example.com/v1",
///     "kind": "Widget",
///     "status": {"conditions": [{"type": condition, "status": "False"}]},
/// });
/// assert!(Health::of(&widget("Ready")).fails_probe());
/// assert!(Health::of(&widget("Paused")).is_ready());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Health {
    /// It works. There is a note where there is something to know.
    Ready(Option<Cause>),
    /// It is on its way.
    Progressing(Cause),
    /// It has failed.
    Unhealthy(Cause),
}

impl Health {
    pub(super) fn noted(reason: &str, message: impl Into<String>) -> Self {
        Self::Ready(Some(Cause::new(reason, message)))
    }

    pub(super) fn progressing(reason: &str, message: impl Into<String>) -> Self {
        Self::Progressing(Cause::new(reason, message))
    }

    pub(super) fn unhealthy(reason: &str, message: impl Into<String>) -> Self {
        Self::Unhealthy(Cause::new(reason, message))
    }

    pub(super) fn advisory(reason: &str, message: impl Into<String>) -> Self {
        Self::Unhealthy(Cause {
            advisory: true,
            ..Cause::new(reason, message)
        })
    }

    pub(super) fn no_status() -> Self {
        Self::progressing(reason::NO_STATUS, "its controller has not reported yet")
    }

    /// The first of the most severe.
    pub(super) fn worst(verdicts: impl IntoIterator<Item = Self>) -> Option<Self> {
        verdicts
            .into_iter()
            .min_by_key(|verdict| std::cmp::Reverse(verdict.severity()))
    }

    /// `Ready`, `Progressing` or `Unhealthy`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Ready(_) => "Ready",
            Self::Progressing(_) => "Progressing",
            Self::Unhealthy(_) => "Unhealthy",
        }
    }

    /// Orders verdicts from best to worst.
    pub(crate) fn severity(&self) -> u8 {
        match self {
            Self::Ready(_) => 0,
            Self::Progressing(_) => 1,
            Self::Unhealthy(cause) if cause.advisory => 2,
            Self::Unhealthy(_) => 3,
        }
    }

    /// The cause, or the note on an object that is Ready.
    pub fn cause(&self) -> Option<&Cause> {
        match self {
            Self::Ready(note) => note.as_ref(),
            Self::Progressing(cause) | Self::Unhealthy(cause) => Some(cause),
        }
    }

    /// Whether it is Ready.
    pub fn is_ready(&self) -> bool {
        matches!(self, Self::Ready(_))
    }

    /// Whether it is Unhealthy by a rule that is not advisory.
    pub fn fails_probe(&self) -> bool {
        matches!(self, Self::Unhealthy(cause) if !cause.advisory)
    }
}

/// The verdict for an object that cannot be read: neither Ready nor a failure.
pub fn unknown(why: &str) -> Health {
    Health::progressing(reason::NOT_READ, format!("its health is unknown: {why}"))
}

/// The verdict for an object with a `deletionTimestamp`.
pub fn terminating() -> Health {
    Health::unhealthy(reason::TERMINATING, "it is being deleted")
}
