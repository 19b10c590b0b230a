//! Reads an object's status. Whatever is malformed is taken to be absent.

use std::fmt;

use serde_json::Value;

use super::allowlists::PHASE_FIELDS;
use crate::k8s::object::{items_at, text_at};

#[derive(Clone, Copy, Debug)]
pub struct Condition<'a> {
    pub kind: &'a str,
    pub status: &'a str,
    pub reason: &'a str,
    pub message: &'a str,
    pub changed_at: &'a str,
    pub observed_generation: Option<i64>,
}

impl<'a> Condition<'a> {
    /// The conditions of a status, or of one of its parts.
    pub fn within(holder: &'a Value) -> impl Iterator<Item = Self> {
        items_at(holder, "/conditions").iter().map(|item| Self {
            kind: text_at(item, "/type"),
            status: text_at(item, "/status"),
            reason: text_at(item, "/reason"),
            message: text_at(item, "/message"),
            changed_at: text_at(item, "/lastTransitionTime"),
            // Controllers that do not track it may still write a zero.
            observed_generation: item["observedGeneration"].as_i64().filter(|n| *n > 0),
        })
    }

    pub fn all(object: &'a Value) -> impl Iterator<Item = Self> {
        Self::within(&object["status"])
    }

    pub fn find(object: &'a Value, kind: &str) -> Option<Self> {
        Self::all(object).find(|condition| condition.kind == kind)
    }

    pub fn is_true(&self) -> bool {
        self.status == "True"
    }

    pub fn is_false(&self) -> bool {
        self.status == "False"
    }
}

impl fmt::Display for Condition<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.kind, self.status)?;
        if !self.reason.is_empty() {
            write!(f, " ({})", self.reason)?;
        }
        if !self.message.is_empty() {
            write!(f, ": {}", self.message.trim_end())?;
        }
        Ok(())
    }
}

/// Each summary that the status gives, with its field's name.
pub fn phases(object: &Value) -> impl Iterator<Item = (&'static str, &str)> {
    PHASE_FIELDS
        .iter()
        .filter_map(|field| Some((*field, object["status"][field].as_str()?)))
}

/// A counter of the status. The server leaves out those that are zero.
pub fn count(object: &Value, field: &str) -> u64 {
    object["status"][field].as_u64().unwrap_or(0)
}

pub fn generation(object: &Value) -> Option<i64> {
    object["metadata"]["generation"].as_i64()
}

pub fn is_being_deleted(object: &Value) -> bool {
    !text_at(object, "/metadata/deletionTimestamp").is_empty()
}

/// Says so, if `observed` is an older generation than the object's.
pub fn staleness(object: &Value, observed: Option<i64>) -> Option<String> {
    let observed = observed?;
    let current = generation(object)?;
    (observed < current)
        .then(|| format!("its status describes generation {observed}, not yet {current}"))
}
