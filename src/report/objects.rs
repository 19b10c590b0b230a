//! The verdicts for a set of objects, as `status -f` reports them.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use serde_json::Value;

use super::table::Table;
use crate::health::{self, Context, Health, PodState};
use crate::k8s::object::{ObjectId, split_api_version, text_at};
use crate::k8s::pod::Controller;
use crate::k8s::selector::LabelSelector;
use crate::k8s::text::counted;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ObjectRow {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub health: &'static str,
    pub reason: String,
    pub message: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub advisory: bool,
    /// The rule that decided.
    pub rule: &'static str,
}

impl ObjectRow {
    pub fn new(id: &ObjectId, health: &Health, rules: &[health::Rule]) -> Self {
        let cause = health.cause();
        Self {
            kind: id.kind.clone(),
            namespace: id.namespace.clone(),
            name: id.name.clone(),
            health: health.name(),
            reason: cause.map(|it| it.reason.clone()).unwrap_or_default(),
            message: cause.map(|it| it.message.clone()).unwrap_or_default(),
            advisory: cause.is_some_and(|it| it.advisory),
            rule: health.rule(id, rules),
        }
    }

    fn is_ready(&self) -> bool {
        self.health == Health::Ready(None).name()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ObjectsReport {
    pub ready: bool,
    /// In the order of the input.
    pub objects: Vec<ObjectRow>,
}

impl ObjectsReport {
    /// Judges each object, and each item of a List, with the help of the pods and CRDs among them.
    pub fn judge(objects: &[Value]) -> Self {
        let objects = flattened(objects);
        let neighbours = Neighbours::among(&objects);
        let objects: Vec<_> = objects
            .iter()
            .map(|object| ObjectRow::new(&ObjectId::of(object), &neighbours.judge(object), &[]))
            .collect();
        Self {
            ready: objects.iter().all(ObjectRow::is_ready),
            objects,
        }
    }

    pub fn render(&self, wide: bool, width: Option<usize>) -> String {
        if self.objects.is_empty() {
            return "No objects found\n".to_owned();
        }
        let mut header = vec!["KIND", "NAMESPACE", "NAME", "HEALTH"];
        if wide {
            header.extend(["REASON", "RULE"]);
        }
        header.push("MESSAGE");
        let mut table = Table::new(&header);
        for row in self.objects.iter().cloned() {
            let mut cells = vec![row.kind, row.namespace, row.name, row.health.to_owned()];
            if wide {
                cells.extend([row.reason, row.rule.to_owned()]);
            }
            let mark = if row.advisory { "(advisory) " } else { "" };
            cells.push(format!("{mark}{}", row.message));
            table.row(cells);
        }
        let ready = self.objects.iter().filter(|row| row.is_ready()).count();
        let all = counted(self.objects.len(), "object");
        format!("{}\n{ready} of {all} Ready\n", table.render(width))
    }
}

/// The objects with each List replaced by its items.
fn flattened(objects: &[Value]) -> Vec<Cow<'_, Value>> {
    let mut flat = Vec::new();
    let mut pending: Vec<_> = objects.iter().rev().map(|it| (it, None)).collect();
    while let Some((object, list)) = pending.pop() {
        // A custom kind may end in `List` too, but it has a name and a List does not.
        let is_list = text_at(object, "/kind").ends_with("List")
            && (text_at(object, "/metadata/name").is_empty() || object["kind"] == "List");
        if is_list {
            let items = object["items"].as_array().into_iter().flatten();
            pending.extend(items.rev().map(|item| (item, Some(object))));
        } else if !object.is_null() {
            flat.push(typed(object, list));
        }
    }
    flat
}

/// The server leaves the kind out of the items of a `PodList`.
fn typed<'a>(item: &'a Value, list: Option<&Value>) -> Cow<'a, Value> {
    let Some(list) = list.filter(|_| item.is_object() && item["kind"].is_null()) else {
        return Cow::Borrowed(item);
    };
    let mut item = item.clone();
    item["kind"] = text_at(list, "/kind").strip_suffix("List").into();
    item["apiVersion"] = list["apiVersion"].clone();
    Cow::Owned(item)
}

type Labels = BTreeMap<String, String>;

/// What other objects of the input add to a verdict.
#[derive(Default)]
struct Neighbours<'a> {
    pods_by_namespace: HashMap<String, Vec<(Controller, Labels, PodState)>>,
    late_classes: Vec<String>,
    crds_by_group_kind: HashMap<(&'a str, &'a str), &'a Value>,
}

impl<'a> Neighbours<'a> {
    fn among(objects: &'a [Cow<'_, Value>]) -> Self {
        let mut found = Self::default();
        for object in objects {
            let id = ObjectId::of(object);
            if id.kind == "StorageClass" && health::binds_late(object) {
                found.late_classes.push(id.name);
            } else if id.is_crd() {
                let group = text_at(object, "/spec/group");
                let kind = text_at(object, "/spec/names/kind");
                found.crds_by_group_kind.insert((group, kind), object);
            } else if id.group_kind() == ("", "Pod")
                && let Some(state) = health::pod_state(object)
            {
                let states = found.pods_by_namespace.entry(id.namespace).or_default();
                let labels = serde_json::from_value(object["metadata"]["labels"].clone());
                states.push((Controller::of(object), labels.unwrap_or_default(), state));
            }
        }
        found
    }

    fn judge(&self, object: &Value) -> Health {
        let id = ObjectId::of(object);
        let (_, version) = split_api_version(text_at(object, "/apiVersion"));
        let crd = self.crds_by_group_kind.get(&id.group_kind());
        let context = Context {
            rules: &[],
            is_decrypted: false,
            binds_late: health::awaited_class(object)
                .is_some_and(|name| self.late_classes.iter().any(|it| it == name)),
            declares_conditions: crd.is_some_and(|crd| health::declares_conditions(crd, version)),
        };
        let verdict = health::judge(object, &context);
        let Some(selector) = health::pod_selector(object).and_then(LabelSelector::from_object)
        else {
            return verdict;
        };
        let nearby = self.pods_by_namespace.get(&id.namespace);
        let own = nearby.into_iter().flatten();
        // A file that someone has trimmed may not say whose a pod is.
        let own = own.filter(|(controller, labels, _)| {
            controller.is(&id) || (controller.is_none() && selector.matches(labels))
        });
        let own = own.map(|(.., state)| state);
        health::with_deadline(
            health::with_pods(verdict, own.clone()),
            &id.kind,
            own,
            jiff::Timestamp::now(),
        )
        .0
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn reasons(objects: &[Value]) -> Vec<String> {
        let rows = ObjectsReport::judge(objects).objects;
        let said = |row: &ObjectRow| format!("{} {} {}", row.kind, row.health, row.reason);
        rows.iter().map(said).collect()
    }

    #[test]
    fn a_workload_gets_the_cause_of_its_own_pods() {
        let daemon_set = |namespace, app| {
            json!({"apiVersion": "apps/v1", "kind": "DaemonSet",
                "metadata": {"name": app, "namespace": namespace},
                "spec": {"selector": {"matchLabels": {"app": app}}},
                "status": {"desiredNumberScheduled": 1, "updatedNumberScheduled": 1}})
        };
        let pods = json!({"apiVersion": "v1", "kind": "PodList", "items": [{
            "metadata": {"name": "p", "namespace": "n", "labels": {"app": "a"}},
            "status": {"containerStatuses": [
                {"name": "c", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}}]});
        let list = json!({"kind": "List",
            "items": [daemon_set("n", "a"), daemon_set("n", "b"), daemon_set("m", "a"), pods]});
        assert_eq!(
            reasons(&[list]),
            [
                "DaemonSet Unhealthy CrashLoopBackOff",
                "DaemonSet Progressing AwaitingPods",
                "DaemonSet Progressing AwaitingPods",
                "Pod Unhealthy CrashLoopBackOff",
            ]
        );
    }

    #[test]
    fn a_crd_in_the_input_says_whether_to_expect_a_status() {
        let resource = |version: &str| {
            json!({"apiVersion": format!("example.com/{version}"), "kind": "AllowList",
                "metadata": {"name": "a"}, "items": [1]})
        };
        let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "spec": {"group": "example.com", "names": {"kind": "AllowList"}, "versions": [
                {"name": "v1"},
                {"name": "v2", "schema": {"openAPIV3Schema":
                    {"properties": {"status": {"properties": {"conditions": {}}}}}}}]}});
        assert_eq!(reasons(&[resource("v2")]), ["AllowList Ready "]);
        assert_eq!(
            reasons(&[resource("v1"), resource("v2"), crd])[..2],
            ["AllowList Ready ", "AllowList Progressing NoStatus"]
        );
    }

    #[test]
    fn an_advisory_cause_is_marked() {
        let report = ObjectsReport::judge(&[
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a", "namespace": "n"}}),
            json!({"apiVersion": "example.com/v1", "kind": "Db", "metadata": {"name": "b"},
                "status": {"phase": "Failed"}}),
        ]);
        assert_eq!(
            json!(report),
            json!({"ready": false, "objects": [
                {"kind": "Secret", "namespace": "n", "name": "a", "health": "Ready",
                    "reason": "", "message": "", "rule": "existence"},
                {"kind": "Db", "namespace": "", "name": "b", "health": "Unhealthy",
                    "reason": "FailurePhase", "message": "status.phase is Failed", "advisory": true,
                    "rule": "advisory: phase"},
            ]})
        );
        assert_eq!(
            report.render(true, None),
            "KIND    NAMESPACE  NAME  HEALTH     REASON        RULE             MESSAGE\n\
             Secret  n          a     Ready      -             existence        -\n\
             Db      -          b     Unhealthy  FailurePhase  advisory: phase  (advisory) status.phase is Failed\n\
             \n1 of 2 objects Ready\n"
        );
    }
}
