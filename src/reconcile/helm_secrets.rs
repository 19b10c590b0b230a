//! Keeps what a chart has generated for a Helm release, such as a password or a CA, from being
//! replaced by the values of another render. No message here quotes a value.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use x509_parser::parse_x509_certificate;

use crate::addon::helm::Release;
use crate::addon::hooks::HOOK_ANNOTATION;
use crate::addon::overrides::ignore::with_live_values;
use crate::cluster::Cluster;
use crate::k8s::api_error::ApiError;
use crate::k8s::certificates::{Certificate, certificates_in, certificates_of};
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::Metadata;
use crate::k8s::object::{Object, ObjectId};
use crate::plan::desired::{DesiredAddon, DesiredState};
use crate::plan::error::{Error, Problem, Step, TakeoverError};
use crate::plan::live::LiveState;
use crate::plan::object::DesiredObject;
use crate::plan::{AddonPlan, ApplyOp, Plan, existing};

/// A shorter text may well be in another object by chance.
const SHORTEST_COPY: usize = 8;

/// For each addon, why it must not be applied.
pub async fn check(
    cluster: &Cluster,
    plan: &Plan,
    desired: &DesiredState,
    secrets: &[Vec<ObjectId>],
) -> Vec<Vec<Error>> {
    let addons = plan.addons.iter().zip(&desired.addons).zip(secrets);
    let check = async |((addon, desired), ids): ((&AddonPlan, &DesiredAddon), &Vec<ObjectId>)| {
        let (mut errors, mut reported) = (Vec::new(), Vec::new());
        let declared = desired.objects().iter().chain(desired.hooks());
        for secret in
            declared.filter(|it| addon.action.applies_revision() && ids.contains(&it.object.id))
        {
            let unread = |error| {
                let problem = Box::new(Problem::Request(Step::Read, error));
                vec![(secret.object.clone(), Problem::NotCompared(problem))]
            };
            let problems = check_secret(cluster, addon, secret).await;
            for (object, problem) in problems.unwrap_or_else(unread) {
                if !reported.contains(&object.id) {
                    errors.push(addon.error_at(&object, problem));
                    reported.push(object.id);
                }
            }
        }
        errors
    };
    cluster.each(addons, check).await
}

/// For each addon, the Secrets of its new revision that have values from Helm.
pub fn find(desired: &DesiredState, live: &LiveState) -> Vec<Vec<ObjectId>> {
    let has_helms_values = |secret: &&DesiredObject| {
        let id = &secret.object.id;
        live.get(id).filter(|_| id.is_secret()).is_some_and(|live| {
            is_from_helm(live) && !(existing::is_from_a_channel(live) && secret.ignored.is_empty())
        })
    };
    let of_addon = |addon: &DesiredAddon| {
        let is_new = addon.applies_revision() && !addon.takes_from_history();
        let declared = addon.objects().iter().chain(addon.hooks());
        let secrets = declared.filter(|_| is_new).filter(has_helms_values);
        secrets.map(|it| it.object.id.clone()).collect()
    };
    desired.addons.iter().map(of_addon).collect()
}

/// Helm does not name the release on a hook. The marks outlast `helm uninstall`.
fn is_from_helm(live: &Metadata) -> bool {
    Release::of(live).is_some() || live.annotations.contains_key(HOOK_ANNOTATION)
}

async fn check_secret(
    cluster: &Cluster,
    addon: &AddonPlan,
    secret: &DesiredObject,
) -> Result<Vec<(Object, Problem)>, ApiError> {
    let id = &secret.object.id;
    let Some(live) = cluster.get(&ApiResource::core("Secret"), id).await? else {
        return Ok(Vec::new());
    };
    // A hook may have the name of an ordinary Secret.
    let ops = addon.applies.iter().filter(|op| op.object.id == *id);
    let sent: Vec<Value> = ops.map(|op| as_sent(op, &live)).collect();
    let is_takeover = !existing::is_from_a_channel(&Metadata::of(&live));
    let (declared, mut replaced, mut kept) = (secret.object.value(), Vec::new(), Vec::new());
    for (key, value) in declared["data"].as_object().into_iter().flatten() {
        let (Some(ours), Some(helms)) = (value.as_str(), live["data"][key].as_str()) else {
            continue;
        };
        if ours == helms || helms.is_empty() {
            continue;
        } else if sent.iter().all(|it| it["data"][key] != *value) {
            kept.push(KeptValue::new(key, ours, helms));
        } else if is_takeover {
            replaced.push(key.as_str());
        }
    }
    if !replaced.is_empty() {
        let error = TakeoverError::Replaces {
            keys: replaced.join(", "),
            addon: addon.key.name.clone(),
            secret: Box::new(id.clone()),
        };
        return Ok(vec![(secret.object.clone(), error.into())]);
    }
    let mut problems = Vec::new();
    for op in &addon.applies {
        if kept.is_empty() || op.object.id == *id {
            continue;
        }
        if let Some(key) = mismatch(cluster, op, &kept).await? {
            let error = TakeoverError::Mismatch(key.to_owned(), Box::new(id.clone()));
            problems.push((op.object.clone(), error.into()));
        }
    }
    Ok(problems)
}

fn as_sent(op: &ApplyOp, live: &Value) -> Value {
    with_live_values(&op.object, &op.ignored, live).value()
}

/// A key that keeps Helm's value, since it is ignored or its hook does not run.
struct KeptValue<'a> {
    key: &'a str,
    /// Each in base64 and as text, the manifest's with Helm's.
    spellings: [(String, String); 2],
    our_certificates: Vec<Certificate>,
    helms_certificates: Vec<Certificate>,
}

impl<'a> KeptValue<'a> {
    fn new(key: &'a str, ours: &str, helms: &str) -> Self {
        let text = |encoded| {
            let bytes = BASE64_STANDARD.decode(encoded).unwrap_or_default();
            String::from_utf8_lossy(&bytes).into_owned()
        };
        Self {
            key,
            spellings: [(ours.into(), helms.into()), (text(ours), text(helms))],
            our_certificates: certificates_of(ours),
            helms_certificates: certificates_of(helms),
        }
    }

    /// Whether the object has a certificate of the manifest's chain, and none of the chain that stays.
    fn breaks_chain(&self, object: &Value) -> bool {
        let held = certificates_in(object);
        let is_linked = |it: &Certificate| {
            let mut others = held.iter();
            others.any(|other| other == it || has_signed(other, it) || has_signed(it, other))
        };
        self.our_certificates.iter().any(is_linked)
            && !self.helms_certificates.iter().any(is_linked)
    }

    /// Whether the manifest's value would take the place of a copy of Helm's. With no `live` object,
    /// whether it may.
    fn replaces_copy(&self, sent: &Value, live: Option<&Value>) -> bool {
        self.spellings.iter().any(|(ours, helms)| {
            ours.len() >= SHORTEST_COPY
                && holds(sent, ours)
                && !holds(sent, helms)
                && live.is_none_or(|live| holds(live, helms))
        })
    }
}

fn holds(value: &Value, text: &str) -> bool {
    match value {
        Value::String(field) => field.contains(text),
        Value::Array(items) => items.iter().any(|it| holds(it, text)),
        Value::Object(fields) => fields.values().any(|it| holds(it, text)),
        _ => false,
    }
}

fn has_signed(authority: &Certificate, certificate: &Certificate) -> bool {
    let parsed = [authority, certificate].map(|it| parse_x509_certificate(&it.der));
    let [Ok((_, authority)), Ok((_, certificate))] = parsed else {
        return false;
    };
    let key = authority.public_key();
    certificate.verify_signature(Some(key)).is_ok()
}

/// The key of the Secret that this apply would no longer fit.
async fn mismatch<'a>(
    cluster: &Cluster,
    op: &ApplyOp,
    kept: &[KeptValue<'a>],
) -> Result<Option<&'a str>, ApiError> {
    let find = |sent: &Value, live: Option<&Value>| {
        let mut values = kept.iter();
        let found = values.find(|it| it.breaks_chain(sent) || it.replaces_copy(sent, live));
        found.map(|it| it.key)
    };
    let declared = op.object.value();
    if find(&declared, None).is_none() {
        return Ok(None);
    }
    let live = match op.live {
        Some(_) => cluster.get(&op.resource, &op.object.id).await?,
        None => None,
    };
    Ok(match live {
        Some(live) => find(&as_sent(op, &live), Some(&live)),
        None => find(&declared, Some(&Value::Null)),
    })
}
