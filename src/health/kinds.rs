//! Rules for Kubernetes's own kinds, workloads aside.

use serde_json::Value;

use super::conditions::{self, softened};
use super::status::Condition;
use super::verdict::{Health, reason};
use crate::k8s::object::{ObjectId, items_at, text_at};

pub fn volume_claim(object: &Value, binds_late: bool) -> Health {
    // The scheduler sets this once a pod needs the volume.
    let is_used =
        object["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].is_string();
    match text_at(object, "/status/phase") {
        "Bound" => Health::Ready(None),
        _ if binds_late && !is_used => {
            Health::noted(reason::AWAITING_CONSUMER, "it is bound once a pod uses it")
        }
        "Lost" => Health::unhealthy(reason::VOLUME_LOST, "its volume no longer exists"),
        _ => Health::progressing(reason::IN_PROGRESS, "it is not bound to a volume yet"),
    }
}

pub fn node(object: &Value) -> Health {
    let Some(ready) = Condition::find(object, "Ready") else {
        return Health::no_status();
    };
    let cut_off = Condition::find(object, "NetworkUnavailable").filter(Condition::is_true);
    match Some(ready).filter(|ready| !ready.is_true()).or(cut_off) {
        Some(fault) => Health::unhealthy(reason::NODE_NOT_READY, fault.to_string()),
        None => Health::Ready(None),
    }
}

pub fn service(object: &Value) -> Health {
    if text_at(object, "/spec/type") != "LoadBalancer" {
        return Health::Ready(None);
    }
    let ingress = items_at(object, "/status/loadBalancer/ingress");
    let addresses: Vec<_> = ingress.iter().filter_map(address).collect();
    if addresses.is_empty() {
        let message = "the cloud controller has not given it a load balancer yet";
        Health::progressing(reason::AWAITING_ADDRESS, message)
    } else {
        Health::noted(reason::LOAD_BALANCER, addresses.join(", "))
    }
}

fn address(ingress: &Value) -> Option<String> {
    let field = |name: &str| ingress[name].as_str().filter(|text| !text.is_empty());
    let address = field("ip").or_else(|| field("hostname"))?;
    Some(match field("ipMode") {
        Some(mode) => format!("{address} (ipMode {mode})"),
        None => address.to_owned(),
    })
}

pub fn api_service(object: &Value, id: &ObjectId) -> Health {
    let health = requiring(&["Available"], object, id);
    // One probe that reaches a pod as it starts or stops is enough to give this reason.
    match Condition::find(object, "Available") {
        Some(available) if available.reason == "FailedDiscoveryCheck" => softened(health),
        _ => health,
    }
}

/// A Gateway API route, which is Progressing until some parent has answered.
pub fn route(object: &Value, id: &ObjectId) -> Health {
    let accepted: Vec<_> = items_at(object, "/status/parents")
        .iter()
        .flat_map(Condition::within)
        .filter(|condition| condition.kind == "Accepted")
        .collect();
    if accepted.is_empty() {
        return Health::no_status();
    }
    let by_parents = accepted
        .iter()
        .filter_map(|condition| conditions::binding_signal(object, condition))
        .map(softened);
    Health::worst(by_parents.chain([conditions::judge(object, id)])).unwrap_or(Health::Ready(None))
}

/// The general verdict, for a kind whose controller always reports these types.
pub fn requiring(types: &[&str], object: &Value, id: &ObjectId) -> Health {
    let health = conditions::judge(object, id);
    let absent = types
        .iter()
        .find(|kind| Condition::find(object, kind).is_none());
    match absent {
        Some(kind) if health.is_ready() => {
            let message = format!("its controller has not reported {kind} yet");
            Health::progressing(reason::NO_STATUS, message)
        }
        _ => health,
    }
}
