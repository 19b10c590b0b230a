//! When the certificates in an addon's own objects expire. Nothing in the cluster renews those.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::overrides::ignore::{WHOLE_OBJECT, blanked};
use crate::k8s::certificates::{RENEW_BEFORE, certificates_in};
use crate::k8s::object::{Object, ObjectId};

/// A field with more is a list of public roots, of which some are always about to expire.
const LONGEST_CHAIN: usize = 10;

/// The first certificate to expire, of an object or of an addon.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Expiry {
    pub not_after: Timestamp,
    pub object: ObjectId,
}

impl Expiry {
    /// What is `ignored` does not count, since the cluster may have another certificate there.
    pub fn of(object: &Object, ignored: &[String]) -> Option<Self> {
        let may_have_one = object.mentions("LS0tLS1CRUdJTi") || object.mentions("-----BEGIN ");
        if !may_have_one || ignored.iter().any(|path| path == WHOLE_OBJECT) {
            return None;
        }
        let value = blanked(&object.value(), ignored);
        // An injector replaces the `caBundle` of such an object.
        let annotations = value["metadata"]["annotations"].as_object();
        if annotations.is_some_and(|it| it.keys().any(|key| key.contains("/inject-ca"))) {
            return None;
        }
        Some(Self {
            not_after: earliest(&value)?,
            object: object.id.clone(),
        })
    }

    pub fn is_due(&self, now: Timestamp) -> bool {
        self.not_after.duration_since(now) < RENEW_BEFORE
    }

    /// `None` while there is time.
    pub fn warning(&self, now: Timestamp) -> Option<String> {
        let verb = if self.not_after < now {
            "expired"
        } else {
            "expires"
        };
        self.is_due(now).then(|| {
            format!(
                "{}: a certificate in it {verb} on {}; `channels render channel` renews one that a chart generated, and any other has to be replaced in the manifest",
                self.object,
                self.not_after.strftime("%Y-%m-%d")
            )
        })
    }
}

fn earliest(value: &Value) -> Option<Timestamp> {
    match value {
        Value::Array(items) => items.iter().filter_map(earliest).min(),
        Value::Object(fields) => fields.values().filter_map(earliest).min(),
        field => {
            let certificates = certificates_in(field);
            let earliest = certificates.iter().map(|it| it.not_after).min();
            earliest.filter(|_| certificates.len() <= LONGEST_CHAIN)
        }
    }
}
