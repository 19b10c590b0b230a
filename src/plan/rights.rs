//! The rights that a role or a binding gives after a change, and did not give before.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::k8s::object::{ObjectId, items_at, text_at};

/// A rule that takes more comparisons than this is shown whole.
const MOST_COMPARISONS: usize = 1_000_000;

pub fn is_rbac(id: &ObjectId) -> bool {
    id.group == "rbac.authorization.k8s.io"
}

/// `before` is `Null` for a creation. With `is_masked` the values say nothing.
pub fn gained(before: &Value, after: &Value, is_masked: bool) -> Vec<String> {
    if is_masked {
        let parts = ["/rules", "/subjects", "/roleRef", "/aggregationRule"];
        let differs = |part: &&str| before.pointer(part) != after.pointer(part);
        return match parts.iter().chain(&["/metadata/labels"]).any(differs) {
            true => vec!["rights that are not shown, as it holds an encrypted value".to_owned()],
            false => Vec::new(),
        };
    }
    let mut rights = Vec::new();
    let old_rules = items_at(before, "/rules");
    for rule in items_at(after, "/rules") {
        if !old_rules.contains(rule) {
            rights.extend(uncovered(rule, old_rules));
        }
    }
    rights.extend(aggregations(before, after));
    rights.extend(new_subjects(before, after));
    rights
}

fn texts<'a>(rule: &'a Value, key: &str) -> Vec<&'a str> {
    let items = rule[key].as_array().into_iter().flatten();
    items.filter_map(Value::as_str).collect()
}

fn has(rule: &Value, key: &str, matches: impl Fn(&str) -> bool) -> bool {
    let mut items = rule[key].as_array().into_iter().flatten();
    items.any(|it| it.as_str().is_some_and(|it| it == "*" || matches(it)))
}

enum Target<'a> {
    Resource(&'a str, &'a str),
    Url(&'a str),
}

impl Target<'_> {
    /// As the API server's authorizer matches. `name` is `None` for every object.
    fn is_allowed(&self, rule: &Value, verb: &str, name: Option<&str>) -> bool {
        has(rule, "verbs", |it| it == verb)
            && match *self {
                Self::Url(url) => has(rule, "nonResourceURLs", |it| {
                    it == url || (it.ends_with('*') && url.starts_with(it.trim_end_matches('*')))
                }),
                Self::Resource(group, resource) => {
                    let names = texts(rule, "resourceNames");
                    let subresource = resource.split_once('/').map(|it| it.1);
                    has(rule, "apiGroups", |it| it == group)
                        && has(rule, "resources", |it| {
                            it == resource
                                || (subresource.is_some() && it.strip_prefix("*/") == subresource)
                        })
                        && (names.is_empty() || name.is_some_and(|it| names.contains(&it)))
                }
            }
    }

    /// As kubectl writes it, with wildcards spelt out.
    fn describe(&self) -> String {
        match *self {
            Self::Url(url) => format!("the URL {url}"),
            Self::Resource("*", "*") => "every resource (*) of every group (*)".to_owned(),
            Self::Resource("", "*") => "every resource (*) of the core group".to_owned(),
            Self::Resource(group, "*") => format!("every resource (*) of {group}"),
            Self::Resource("*", resource) => format!("{resource} of every group (*)"),
            Self::Resource("", resource) => resource.to_owned(),
            Self::Resource(group, resource) => match resource.split_once('/') {
                Some((resource, part)) => format!("{resource}.{group}/{part}"),
                None => format!("{resource}.{group}"),
            },
        }
    }
}

/// What `rule` allows and none of `old` does.
fn uncovered(rule: &Value, old: &[Value]) -> Vec<String> {
    let [groups, resources, names, verbs, urls] = [
        "apiGroups",
        "resources",
        "resourceNames",
        "verbs",
        "nonResourceURLs",
    ]
    .map(|key| texts(rule, key));
    let sizes = [&groups, &resources, &names, &verbs, &urls].map(Vec::len);
    let work =
        (sizes.iter().chain([&old.len()])).fold(1, |all: usize, it| all.saturating_mul(it + 1));
    if work > MOST_COMPARISONS {
        return vec![format!("the rule {rule}")];
    }
    let pairs = groups
        .iter()
        .flat_map(|group| resources.iter().map(|it| Target::Resource(group, it)));
    let mut by_verbs: BTreeMap<Vec<&str>, Vec<String>> = BTreeMap::new();
    for target in pairs.chain(urls.iter().map(|url| Target::Url(url))) {
        let is_new = |verb: &&str| {
            let was_allowed = |name| old.iter().any(|it| target.is_allowed(it, verb, name));
            match names.is_empty() {
                true => !was_allowed(None),
                false => !names.iter().all(|name| was_allowed(Some(name))),
            }
        };
        let new = Vec::from_iter(verbs.iter().copied().filter(is_new));
        if !new.is_empty() {
            by_verbs.entry(new).or_default().push(target.describe());
        }
    }
    let named = match names.is_empty() {
        true => String::new(),
        false => format!(" named {}", names.join(", ")),
    };
    let describe = |(verbs, targets): (Vec<&str>, Vec<String>)| {
        let verbs = match verbs.contains(&"*") {
            true => "every verb (*)".to_owned(),
            false => verbs.join(", "),
        };
        format!("{verbs} on {}{named}", targets.join(", "))
    };
    by_verbs.into_iter().map(describe).collect()
}

fn aggregations(before: &Value, after: &Value) -> Vec<String> {
    let mut rights = Vec::new();
    if after["kind"] != "ClusterRole" {
        return rights;
    }
    // New rules reach whoever has the roles that take them in.
    let old_rules = items_at(before, "/rules");
    let mut rules = items_at(after, "/rules").iter();
    let has_new_rules =
        rules.any(|it| !old_rules.contains(it) && !uncovered(it, old_rules).is_empty());
    let mut takers = Vec::new();
    for (key, value) in after["metadata"]["labels"]
        .as_object()
        .into_iter()
        .flatten()
    {
        if !key.contains("aggregate")
            || value == "false"
            || (before["metadata"]["labels"][key] == *value && !has_new_rules)
        {
            continue;
        }
        takers.push(
            match key.strip_prefix("rbac.authorization.k8s.io/aggregate-to-") {
                Some(role) => format!("the ClusterRole {role}"),
                None => format!("the roles that select {key}"),
            },
        );
    }
    if !takers.is_empty() {
        rights.push(format!("its rules, to {}", takers.join(", ")));
    }
    const SELECTORS: &str = "/aggregationRule/clusterRoleSelectors";
    for selector in items_at(after, SELECTORS) {
        if !items_at(before, SELECTORS).contains(selector) {
            rights.push(format!(
                "the rules of each ClusterRole that matches {selector}"
            ));
        }
    }
    rights
}

fn new_subjects(before: &Value, after: &Value) -> Option<String> {
    let role = |it| {
        format!(
            "{} {}",
            text_at(it, "/roleRef/kind"),
            text_at(it, "/roleRef/name")
        )
    };
    let subjects = |binding: &Value| -> BTreeSet<String> {
        let describe = |subject: &Value| {
            let [kind, namespace, name] =
                ["/kind", "/namespace", "/name"].map(|it| text_at(subject, it));
            let namespace = match namespace {
                _ if kind != "ServiceAccount" => "",
                "" => text_at(binding, "/metadata/namespace"),
                given => given,
            };
            ObjectId::new("", kind, namespace, name).to_string()
        };
        items_at(binding, "/subjects")
            .iter()
            .map(describe)
            .collect()
    };
    let mut new = subjects(after);
    if role(before) == role(after) {
        new = &new - &subjects(before);
    }
    (!new.is_empty()).then(|| format!("the {} to {}", role(after), Vec::from_iter(new).join(", ")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_no_old_rule_allows_is_new() {
        let role = |rules: &[&str]| {
            let rule = |text: &&str| {
                let parts = Vec::from_iter(text.split(' ').map(|it| Vec::from_iter(it.split(','))));
                json!({"verbs": parts[0], "apiGroups": parts[1], "resources": parts[2], "resourceNames": parts.get(3)})
            };
            json!({"rules": Vec::from_iter(rules.iter().map(rule))})
        };
        let table: [(&[&str], &[&str], &str); 8] = [
            (&["get,list  pods"], &["list  pods", "get  pods"], ""),
            (&["* * *"], &["delete apps deployments"], ""),
            (&["get  */log"], &["get  pods/log"], ""),
            (&["get  secrets"], &["get  secrets a"], ""),
            (&["get  secrets a"], &["get  secrets"], "get on secrets"),
            (
                &["get  pods"],
                &["get,list  pods,secrets"],
                "get, list on secrets; list on pods",
            ),
            (
                &["get apps a"],
                &["get apps a/b x"],
                "get on a.apps/b named x",
            ),
            (
                &["get  pods"],
                &["* * *"],
                "every verb (*) on every resource (*) of every group (*)",
            ),
        ];
        for (before, after, expected) in table {
            let rights = gained(&role(before), &role(after), false);
            assert_eq!(rights.join("; "), expected);
        }
    }

    #[test]
    fn subjects_roles_and_aggregation_count() {
        let binding = |role: &str, subjects: Value| json!({"metadata": {"namespace": "n"}, "roleRef": {"kind": "ClusterRole", "name": role}, "subjects": subjects});
        let account = json!({"kind": "ServiceAccount", "name": "a"});
        let spelt_out = json!({"kind": "ServiceAccount", "name": "a", "namespace": "n"});
        let old = binding("view", json!([account]));
        let labels = json!({"rbac.authorization.k8s.io/aggregate-to-view": "true"});
        for (after, expected) in [
            (binding("view", json!([spelt_out])), ""),
            (
                binding("view", json!([account, {"kind": "Group", "name": "g"}])),
                "the ClusterRole view to Group g",
            ),
            (
                binding("cluster-admin", json!([account])),
                "the ClusterRole cluster-admin to ServiceAccount n/a",
            ),
            (
                json!({"kind": "ClusterRole", "metadata": {"labels": labels}}),
                "its rules, to the ClusterRole view",
            ),
            (
                json!({"kind": "ClusterRole", "aggregationRule": {"clusterRoleSelectors": [{}]}}),
                "the rules of each ClusterRole that matches {}",
            ),
        ] {
            assert_eq!(gained(&old, &after, false).join("; "), expected);
        }
    }
}
