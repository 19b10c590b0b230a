//! For a [`Scenario`] whose channel has one addon of ConfigMaps, named after the namespace.

use serde_json::{Value, json};

use crate::{Addon, Proxy, Run, Scenario};

impl Scenario {
    /// ConfigMaps that the selector of [`pruning`](Self::pruning) matches.
    pub fn maps(&self, names: &[impl AsRef<str>], value: &str) -> Vec<Value> {
        let labelled = |name: &str| {
            let mut map = self.map(name, value);
            map["metadata"]["labels"] = json!({"addon": self.ns});
            map
        };
        names.iter().map(|name| labelled(name.as_ref())).collect()
    }

    /// Records the addon in the namespace, and has it prune both by selector and by inventory.
    pub fn pruning(&self, addon: Addon) -> Addon {
        let kind = json!({"kind": "ConfigMap", "labelSelector": format!("addon={}", self.ns)});
        let prune = json!({"inventory": true, "kinds": [kind]});
        addon.with("namespace", &*self.ns).with("prune", prune)
    }

    /// The addon, with these objects.
    pub fn sole_addon(&self, objects: &[Value]) -> Addon {
        self.pruning(Addon::of(&self.ns, objects))
    }

    /// Publishes the addon, with these ConfigMaps.
    pub fn publish(&self, names: &[impl AsRef<str>], value: &str) {
        self.files
            .publish(&[self.sole_addon(&self.maps(names, value))]);
    }

    /// Publishes it and applies it.
    pub fn install(&self, names: &[impl AsRef<str>], value: &str) {
        self.publish(names, value);
        self.command().run().succeeds();
    }

    /// The channel's path.
    pub fn channel(&self) -> String {
        self.files.path().join("channel.yaml").display().to_string()
    }

    /// The command that applies the channel.
    pub fn command(&self) -> Run {
        self.command_for(&self.channel())
    }

    /// The command that applies another one.
    pub fn command_for(&self, url: &str) -> Run {
        self.cluster.channels(&["apply", "channel", url, "--yes"])
    }

    /// The command that applies the channel through a proxy.
    pub fn command_through(&self, proxy: &Proxy) -> Run {
        proxy.channels(&["apply", "channel", &self.channel(), "--yes"])
    }

    /// The live ConfigMaps, as `a=1 b=2`.
    pub fn live(&self) -> String {
        let maps = self.api().list("ConfigMap", &self.ns);
        let shown = maps.iter().filter_map(|map| {
            let name = map["metadata"]["name"].as_str()?;
            Some(format!("{name}={}", map["data"]["value"].as_str()?))
        });
        shown.collect::<Vec<_>>().join(" ")
    }

    /// The namespace's annotations: the record, and any attempt.
    pub fn annotations(&self) -> Value {
        self.at("Namespace", &self.ns, "/metadata/annotations")
    }

    /// The text of the addon's record.
    pub fn sole_record(&self) -> Value {
        self.annotations()[format!("addons.k8s.io/{}", self.ns)].clone()
    }

    /// The state ConfigMaps of the addons that are named after the namespace, each head first.
    pub fn states(&self) -> Vec<Value> {
        let label = "channels.addons.k8s.io/state";
        let mut maps = self.api().list_labelled("ConfigMap", "kube-system", label);
        maps.retain(|map| map["metadata"]["name"].to_string().contains(&self.ns));
        maps
    }
}
