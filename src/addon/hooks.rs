//! Helm's install and upgrade hooks, for entries with `hooks: true`.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::k8s::metadata::Metadata;
use crate::k8s::object::{Object, ObjectId, text_at};

pub const HOOK_ANNOTATION: &str = "helm.sh/hook";
/// Says which run of its hooks an object belongs to.
pub const RUN_ANNOTATION: &str = "channels.addons.k8s.io/hook-run";
const HOOK_POINTER: &str = "/metadata/annotations/helm.sh~1hook";
pub const BEFORE_CREATION: &str = "before-hook-creation";
pub const ON_SUCCESS: &str = "hook-succeeded";
pub const ON_FAILURE: &str = "hook-failed";
const EVENTS: [&str; 4] = ["pre-install", "post-install", "pre-upgrade", "post-upgrade"];
const FIRST_RETRY: SignedDuration = SignedDuration::from_secs(5);
const LONGEST_RETRY: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Debug)]
pub struct Hook {
    pub object: Object,
    events: Vec<String>,
    pub weight: i64,
    policies: Vec<String>,
}

fn words(text: &str) -> Vec<String> {
    text.split(',')
        .map(|word| word.trim().to_ascii_lowercase())
        .filter(|word| !word.is_empty())
        .collect()
}

impl Hook {
    /// `None` for an ordinary object.
    pub fn of(object: &Object) -> Option<Self> {
        let value = object
            .mentions("\"helm.sh/hook\"")
            .then(|| object.value())?;
        let annotation = |suffix: &str| text_at(&value, &format!("{HOOK_POINTER}{suffix}"));
        let (events, mut policies) = (words(annotation("")), words(annotation("-delete-policy")));
        if policies.is_empty() {
            policies.push(BEFORE_CREATION.to_owned());
        }
        let is_run = events.iter().any(|event| {
            event.ends_with("-install") && event != "crd-install" || event.ends_with("-upgrade")
        });
        is_run.then(|| Self {
            object: object.clone(),
            weight: annotation("-weight").trim().parse().unwrap_or(0),
            events,
            policies,
        })
    }

    /// Those of its events that an install or an upgrade has, in one order.
    pub fn events(&self) -> Vec<&'static str> {
        let has = |event: &&str| self.events.iter().any(|it| it == event);
        EVENTS.into_iter().filter(has).collect()
    }

    /// Takes a delete policy, such as `hook-succeeded`.
    pub fn is_deleted(&self, policy: &str) -> bool {
        self.policies.iter().any(|it| it == policy)
    }

    /// Whether the next step waits for a hook of this kind to complete.
    pub fn runs(id: &ObjectId) -> bool {
        matches!(id.group_kind(), ("batch", "Job") | ("", "Pod"))
    }

    pub fn policies(&self) -> String {
        self.policies.join(", ")
    }
}

/// Whether a hook was the last of ours to write the object.
pub fn has_written(live: &Metadata) -> bool {
    live.annotations.contains_key(RUN_ANNOTATION)
}

/// The run whose `post-` hook was.
pub fn post_run(live: &Metadata) -> Option<&str> {
    let mut token = live.annotations.get(RUN_ANNOTATION)?.split('.');
    let run = token.next()?;
    (token.next()? == HookPhase::Post.name()).then_some(run)
}

/// The hooks for an event such as `pre-install`, in Helm's order: by weight, then by name. Of those
/// with one name, what runs comes last.
pub fn for_event<'a>(hooks: impl Iterator<Item = &'a Hook>, event: &str) -> Vec<&'a Hook> {
    let mut found: Vec<&Hook> = hooks
        .filter(|hook| hook.events.iter().any(|it| it == event))
        .collect();
    found.sort_by_key(|hook| {
        (
            hook.weight,
            hook.object.id.name.clone(),
            Hook::runs(&hook.object.id),
            hook.object.id.kind.ends_with("Binding"),
        )
    });
    found
}

/// Where an addon's hooks stand to its other objects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HookPhase {
    #[default]
    Pre,
    Post,
    Done,
}

impl HookPhase {
    pub fn next(self) -> Self {
        match self {
            Self::Pre => Self::Post,
            Self::Post | Self::Done => Self::Done,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Pre => "pre",
            Self::Post => "post",
            Self::Done => "done",
        }
    }
}

/// How far an attempt's hooks have got. It is stored, so that none runs twice.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HookProgress {
    /// Tells this run's hook objects from those of another.
    pub run: String,
    pub is_install: bool,
    pub phase: HookPhase,
    /// How many hooks of the phase have succeeded.
    pub done: usize,
    /// Whether the next hook has been created.
    pub started: bool,
    /// How often the next hook has failed, why it last did, and when it may run again.
    pub failures: u32,
    pub failure: String,
    pub retry_at: Option<Timestamp>,
    /// What is being waited for.
    pub waiting: String,
}

impl HookProgress {
    pub fn event(&self, phase: HookPhase) -> String {
        let action = if self.is_install {
            "install"
        } else {
            "upgrade"
        };
        format!("{}-{action}", phase.name())
    }

    /// What the object of the hook at this position is annotated with. A hook that has failed gets
    /// a new one, so that the old object's result is not taken for the new one's.
    pub fn token(&self, phase: HookPhase, position: usize) -> String {
        let is_next = phase == self.phase && position == self.done;
        let failures = if is_next { self.failures } else { 0 };
        format!("{}.{}.{failures}", self.run, phase.name())
    }

    pub fn note_success(&mut self) {
        *self = Self {
            run: self.run.clone(),
            is_install: self.is_install,
            phase: self.phase,
            done: self.done + 1,
            ..Self::default()
        };
    }

    pub fn note_failure(&mut self, why: String, now: Timestamp) {
        let pause = (FIRST_RETRY * (1 << self.failures.min(10))).min(LONGEST_RETRY);
        self.failures = self.failures.saturating_add(1);
        self.failure = why;
        self.retry_at = now.checked_add(pause).ok();
        self.started = false;
        self.waiting.clear();
    }
}
