//! The three verdicts, and the codes that say why.

use crate::text::shortened;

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    /// A stable code.
    pub reason: String,
    /// May hold text from the cluster.
    pub message: String,
    /// Shown, but fails no pass, probe or validation.
    pub advisory: bool,
}

impl Cause {
    pub fn new(reason: &str, message: impl Into<String>) -> Self {
        Self {
            reason: reason.to_owned(),
            message: shortened(&message.into(), MAX_MESSAGE_CHARS).into_owned(),
            advisory: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    /// With a note, where there is something to know.
    Ready(Option<Cause>),
    Progressing(Cause),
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

    pub fn name(&self) -> &'static str {
        match self {
            Self::Ready(_) => "Ready",
            Self::Progressing(_) => "Progressing",
            Self::Unhealthy(_) => "Unhealthy",
        }
    }

    /// Orders verdicts from best to worst.
    pub fn severity(&self) -> u8 {
        match self {
            Self::Ready(_) => 0,
            Self::Progressing(_) => 1,
            Self::Unhealthy(cause) if cause.advisory => 2,
            Self::Unhealthy(_) => 3,
        }
    }

    pub fn cause(&self) -> Option<&Cause> {
        match self {
            Self::Ready(note) => note.as_ref(),
            Self::Progressing(cause) | Self::Unhealthy(cause) => Some(cause),
        }
    }

    pub fn is_ready(&self) -> bool {
        matches!(self, Self::Ready(_))
    }

    pub fn fails_probe(&self) -> bool {
        matches!(self, Self::Unhealthy(cause) if !cause.advisory)
    }
}
