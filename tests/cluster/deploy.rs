//! The manifests in `deploy/`, as the API server judges them.

use testkit::ControlPlane;

#[test]
fn the_api_server_accepts_the_manifests_and_the_deployment_is_restricted() {
    let cluster = ControlPlane::fresh();
    let kubectl = |arguments: &str| {
        cluster
            .kubectl(&[])
            .args(arguments.split(' '))
            .run()
            .succeeds()
    };
    let create = "create --validate=strict --warnings-as-errors --filename";

    // No controller runs here to make it, and a pod that is not static needs it.
    kubectl("create serviceaccount default --namespace=kube-system");
    kubectl(&format!("{create} deploy/static-pod.yaml"));

    kubectl("label namespace kube-system pod-security.kubernetes.io/warn=restricted");
    kubectl(&format!("{create} deploy/deployment.yaml"));
    kubectl(
        "auth can-i escalate clusterroles --all-namespaces --as=system:serviceaccount:kube-system:channels",
    );
}
