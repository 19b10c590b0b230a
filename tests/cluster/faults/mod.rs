//! What `docs/guarantees.md` promises under faults, rivals and bad files.

mod absence;
mod books;
mod files;
mod kills;
mod network;
mod outages;
mod runners;
mod secrets;
mod stalls;
mod world;

use serde_json::{Value, json};
use testkit::{
    Action, Addon, Api, ChannelDir, ControlPlane, Proxy, Reply, Request, Run, config_map, unique,
};

const LEASE: &str = "kops-channels";

/// The seed of a test's random choices. It is printed, so a failure shows it.
fn seed() -> u64 {
    let seed = std::env::var("CHANNELS_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("CHANNELS_TEST_SEED={seed}");
    seed
}

fn is_lease(request: &Request) -> bool {
    request.path.contains("/namespaces/kube-system/leases")
}

fn is_state(request: &Request) -> bool {
    request.path.contains("/kube-system/configmaps")
}

fn refusal(code: u16) -> Action {
    Action::Reply(Reply::status(code, "injected"))
}

/// Sets a proxy's rule and withholds the Lease, so that a run which hangs or dies holds up no other
/// test on the shared control plane.
fn inject(proxy: &Proxy, mut rule: impl FnMut(&Request) -> Action + Send + 'static) {
    proxy.on_request(move |request| match is_lease(request) {
        true => refusal(403),
        false => rule(request),
    });
}

fn lease_holder(api: &Api) -> String {
    let lease = api.get("Lease", "kube-system", LEASE).unwrap_or_default();
    let holder = lease["spec"]["holderIdentity"].as_str();
    holder.unwrap_or_default().to_owned()
}

fn node(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})
}

fn crd(group: &str) -> Value {
    crate::scene::widgets_crd(group, &["v1"])
}

fn widget(group: &str, namespace: &str, name: &str) -> Value {
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": metadata, "spec": {"size": 1}})
}

/// One addon of ConfigMaps. It shares its name with the Namespace that holds them and its record.
struct Site {
    cluster: ControlPlane,
    files: ChannelDir,
    name: String,
}

impl Site {
    fn shared() -> Self {
        Self::on(ControlPlane::shared())
    }

    fn on(cluster: ControlPlane) -> Self {
        let name = unique("faults");
        cluster.api().apply(&testkit::namespace(&name));
        let files = ChannelDir::new();
        Self {
            cluster,
            files,
            name,
        }
    }

    fn api(&self) -> &Api {
        self.cluster.api()
    }

    fn maps(&self, names: &[impl AsRef<str>], value: &str) -> Vec<Value> {
        let labelled = |name: &str| {
            let mut map = config_map(&self.name, name, value);
            map["metadata"]["labels"] = json!({"addon": self.name});
            map
        };
        names.iter().map(|name| labelled(name.as_ref())).collect()
    }

    /// Records the addon in its Namespace, and has it prune both by selector and by inventory.
    fn pruning(&self, addon: Addon) -> Addon {
        let kind = json!({"kind": "ConfigMap", "labelSelector": format!("addon={}", self.name)});
        let prune = json!({"inventory": true, "kinds": [kind]});
        addon.with("namespace", &*self.name).with("prune", prune)
    }

    fn addon(&self, objects: &[Value]) -> Addon {
        self.pruning(Addon::of(&self.name, objects))
    }

    fn publish(&self, names: &[impl AsRef<str>], value: &str) {
        self.files.publish(&[self.addon(&self.maps(names, value))]);
    }

    fn install(&self, names: &[impl AsRef<str>], value: &str) {
        self.publish(names, value);
        self.apply().run().succeeds();
    }

    fn channel(&self) -> String {
        self.files.path().join("channel.yaml").display().to_string()
    }

    fn apply(&self) -> Run {
        self.apply_from(&self.channel())
    }

    fn apply_from(&self, url: &str) -> Run {
        self.cluster.channels(&["apply", "channel", url, "--yes"])
    }

    fn apply_through(&self, proxy: &Proxy) -> Run {
        proxy.channels(&["apply", "channel", &self.channel(), "--yes"])
    }

    /// The live ConfigMaps, as `a=1 b=2`.
    fn live(&self) -> String {
        let maps = self.api().list("ConfigMap", &self.name);
        let shown = maps.iter().filter_map(|map| {
            let name = map["metadata"]["name"].as_str()?;
            Some(format!("{name}={}", map["data"]["value"].as_str()?))
        });
        shown.collect::<Vec<_>>().join(" ")
    }

    /// The record, and any attempt.
    fn notes(&self) -> Value {
        self.api().get("Namespace", "", &self.name).unwrap()["metadata"]["annotations"].clone()
    }

    fn record(&self) -> Value {
        self.notes()[format!("addons.k8s.io/{}", self.name)].clone()
    }

    /// The state's ConfigMaps, head first.
    fn states(&self) -> Vec<Value> {
        let label = "channels.addons.k8s.io/state";
        let mut maps = self.api().list_labelled("ConfigMap", "kube-system", label);
        maps.retain(|map| map["metadata"]["name"].to_string().contains(&self.name));
        maps
    }
}
