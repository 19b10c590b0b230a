use super::*;

const CRD: &str = "apiextensions.k8s.io/v1 CustomResourceDefinition";
const API_SERVICE: &str = "apiregistration.k8s.io/v1 APIService";
const GATEWAY: &str = "gateway.networking.k8s.io/v1 Gateway";
const CLASS: &str = "gateway.networking.k8s.io/v1 GatewayClass";

#[test]
fn built_in_kinds_have_their_own_rules() {
    #[rustfmt::skip]
    let table = [
        ("v1 Node", "Ready=True MemoryPressure=False DiskPressure=False", "Ready"),
        ("v1 Node", "Ready=Unknown", "Unhealthy NodeNotReady"),
        ("v1 Node", "Ready=True NetworkUnavailable=True", "Unhealthy NodeNotReady"),
        ("v1 Node", "", "Progressing NoStatus"),
        ("batch/v1 Job", "", "Progressing InProgress"),
        ("batch/v1 Job", "Complete=True", "Ready"),
        ("batch/v1 Job", "Failed=True", "Unhealthy JobFailed"),
        ("batch/v1 Job", "Suspended=True", "Ready Paused"),
        ("policy/v1 PodDisruptionBudget", "DisruptionAllowed=False", "Ready"),
        (CRD, "", "Progressing NoStatus"),
        (CRD, "NamesAccepted=True Established=False/Installing", "Progressing InProgress"),
        (CRD, "NamesAccepted=False/KindConflict", "Unhealthy ConditionFalse"),
        (CRD, "NamesAccepted=True Established=True", "Ready"),
        (API_SERVICE, "Available=True", "Ready"),
        (API_SERVICE, "Available=False/MissingEndpoints", "Progressing InProgress"),
        (API_SERVICE, "Available=False/FailedDiscoveryCheck", "Advisory ConditionFalse"),
        (API_SERVICE, "Available=False/ServiceNotFound", "Unhealthy ConditionFalse"),
        (GATEWAY, "Accepted=True", "Progressing NoStatus"),
        (GATEWAY, "Accepted=True Programmed=False/AddressNotAssigned", "Progressing InProgress"),
        (GATEWAY, "Accepted=True Programmed=False/Invalid", "Unhealthy ConditionFalse"),
        (GATEWAY, "Accepted=True Programmed=True", "Ready"),
        (CLASS, "Accepted=Unknown/Pending", "Progressing ConditionUnknown"),
        (CLASS, "Accepted=False/InvalidParameters", "Unhealthy ConditionFalse"),
    ];
    for (type_name, text, expected) in table {
        let object = object(
            type_name,
            json!({}),
            json!({"conditions": conditions(text)}),
        );
        assert_eq!(verdict(&object), expected, "{type_name} {text}");
    }
}

#[test]
fn phases_of_built_in_kinds() {
    for (type_name, phase, expected) in [
        (
            "v1 PersistentVolumeClaim",
            "Pending",
            "Progressing InProgress",
        ),
        ("v1 PersistentVolumeClaim", "Bound", "Ready"),
        ("v1 PersistentVolumeClaim", "Lost", "Unhealthy VolumeLost"),
        ("v1 Namespace", "Active", "Ready"),
        ("v1 Namespace", "Terminating", "Unhealthy Terminating"),
    ] {
        let object = object(type_name, json!({}), json!({"phase": phase}));
        assert_eq!(verdict(&object), expected);
    }
}

#[test]
fn a_route_is_judged_by_its_parents() {
    for (text, expected) in [
        ("", "Progressing NoStatus"),
        ("Accepted=Unknown", "Progressing ConditionUnknown"),
        ("Accepted=True ResolvedRefs=True", "Ready"),
        (
            "Accepted=True ResolvedRefs=False",
            "Advisory ConditionFalse",
        ),
        ("Accepted=False", "Advisory ConditionFalse"),
    ] {
        let status = json!({"parents": [{"conditions": conditions(text)}]});
        let route = object("gateway.networking.k8s.io/v1 HTTPRoute", json!({}), status);
        assert_eq!(verdict(&route), expected, "{text}");
    }
}

#[test]
fn a_load_balancer_waits_for_its_address_and_shows_it() {
    let service = |kind, ingress| {
        let status = json!({"loadBalancer": {"ingress": ingress}});
        object("v1 Service", json!({"type": kind}), status)
    };
    assert_eq!(verdict(&service("ClusterIP", json!(null))), "Ready");
    assert_eq!(
        verdict(&service("LoadBalancer", json!(null))),
        "Progressing AwaitingAddress"
    );
    let ingress = json!([{"ip": "192.0.2.1", "ipMode": "Proxy"}, {"hostname": "lb.example"}]);
    assert_eq!(
        judge(&service("LoadBalancer", ingress), &Context::default()),
        Health::noted("LoadBalancer", "192.0.2.1 (ipMode Proxy), lb.example")
    );
}

#[test]
fn a_failed_job_fails_no_apply() {
    let status = json!({"conditions": conditions("Failed=True")});
    let job = object("batch/v1 Job", json!({}), status);
    assert_eq!(fails_apply(&job, &Context::default()), None);
}
