//! Finding an object's images, and moving them to another registry.

use schemars::JsonSchema;
use serde_json::Value;

use crate::k8s::object::Object;

/// Images to pull from elsewhere. The longest `from` that matches wins, and tags and digests stay.
#[derive(Clone, Debug, Default, PartialEq, Eq, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct ImageRule {
    /// A registry, a path in one, or an image. `nginx` is `docker.io/library/nginx`.
    pub from: String,
    /// What takes the place of `from`.
    pub to: String,
    #[schemars(skip)]
    pub is_decrypted: bool,
}

const DOCKER_HUB: &str = "docker.io";

/// Whether the first component of a name is a registry, by Docker's rule.
fn is_registry(component: &str) -> bool {
    component.contains(['.', ':']) || component == "localhost"
}

/// An image's name, and its tag and digest with their separators.
pub fn split(image: &str) -> (&str, &str) {
    let name = image.split('@').next().unwrap_or_default();
    let last = name.rfind('/').map_or(0, |slash| slash + 1);
    image.split_at(
        name[last..]
            .find(':')
            .map_or(name.len(), |colon| last + colon),
    )
}

/// The name with its registry, and the same as an official image if it can be one.
fn spellings(name: &str) -> Vec<String> {
    let path = match name.split_once('/') {
        Some((DOCKER_HUB | "index.docker.io", path)) => path,
        Some((first, _)) if is_registry(first) => return vec![name.to_owned()],
        _ => name,
    };
    let official = (!path.contains('/')).then(|| format!("{DOCKER_HUB}/library/{path}"));
    official
        .into_iter()
        .chain([format!("{DOCKER_HUB}/{path}")])
        .collect()
}

/// Whether the text can be a rule's `from` or `to`: a name with no scheme, tag or digest.
pub fn is_prefix(text: &str) -> bool {
    let (first, path) = text.split_once('/').unwrap_or((text, ""));
    let has_port = first
        .split_once(':')
        .is_none_or(|(_, port)| port.parse::<u16>().is_ok());
    is_reference(text) && has_port && !path.contains(':') && !text.contains('@')
}

fn is_reference(text: &str) -> bool {
    text.split('/')
        .all(|component| component.starts_with(char::is_alphanumeric))
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c))
}

/// The image by the rule that wins, with that rule and what it came with.
pub fn moved<'a, T>(
    image: &str,
    rules: &'a [(T, ImageRule)],
) -> Option<(&'a T, &'a ImageRule, String)> {
    let (name, tag) = split(image);
    let name = spellings(name).swap_remove(0);
    let matches = rules.iter().flat_map(|(origin, rule)| {
        let prefixes = match rule.from.as_str() {
            "index.docker.io" => vec![DOCKER_HUB.to_owned()],
            from if !from.contains('/') && is_registry(from) => vec![from.to_owned()],
            from => spellings(from),
        };
        let rests = prefixes
            .into_iter()
            .filter_map(|prefix| name.strip_prefix(&prefix));
        rests
            .filter(|rest| rest.is_empty() || rest.starts_with('/'))
            .map(move |rest| (origin, rule, rest))
    });
    // Of equals, the last.
    let (origin, rule, rest) = matches.max_by_key(|(_, _, rest)| std::cmp::Reverse(rest.len()))?;
    Some((origin, rule, format!("{}{rest}{tag}", rule.to)))
}

/// False for most objects, which then need no parsing.
pub fn may_have(object: &Object) -> bool {
    !object.id.is_crd() && !object.id.is_secret() && object.mentions("ontainers\":[")
}

/// Shows `replace` each image of each pod template, wherever that stands, and whether it certainly
/// is one. An argument or a variable counts only if it names a registry, or `app:80` would.
pub fn visit(value: &mut Value, replace: &mut dyn FnMut(&str, bool) -> Option<String>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| visit(item, replace)),
        Value::Object(fields) => {
            for (key, inner) in fields {
                match (key.as_str(), inner) {
                    (
                        "containers" | "initContainers" | "ephemeralContainers",
                        Value::Array(containers),
                    ) => containers
                        .iter_mut()
                        .for_each(|it| visit_container(it, replace)),
                    ("volumes", Value::Array(volumes)) => volumes
                        .iter_mut()
                        .for_each(|it| visit_image(it.pointer_mut("/image/reference"), replace)),
                    (_, inner) => visit(inner, replace),
                }
            }
        }
        _ => {}
    }
}

/// A policy has patterns here, and a template for an injected container has `auto` or a placeholder.
fn visit_image(image: Option<&mut Value>, replace: &mut dyn FnMut(&str, bool) -> Option<String>) {
    if let Some(Value::String(image)) = image
        && is_reference(image)
        && image != "auto"
        && let Some(new) = replace(image, true)
    {
        *image = new;
    }
}

fn visit_container(container: &mut Value, replace: &mut dyn FnMut(&str, bool) -> Option<String>) {
    visit_image(container.get_mut("image"), replace);
    for list in ["command", "args", "env"] {
        for item in container
            .get_mut(list)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            let Some(Value::String(text)) = (if list == "env" {
                item.get_mut("value")
            } else {
                Some(item)
            }) else {
                continue;
            };
            let start = text
                .find('=')
                .filter(|_| list != "env")
                .map_or(0, |equals| equals + 1);
            let word = &text[start..];
            let names_registry = word
                .split_once('/')
                .is_some_and(|(first, _)| is_registry(first));
            if names_registry
                && is_reference(word)
                && let Some(new) = replace(word, !split(word).1.is_empty())
            {
                text.replace_range(start.., &new);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_an_image_is_shown() {
        for (image, is_one) in [
            ("nginx", true),
            ("r.io/a_b:1@sha256:ab", true),
            ("!*:latest", false),
            ("r.io/*", false),
            ("auto", false),
            ("{{ .Image }}", false),
            ("", false),
        ] {
            let mut seen = false;
            visit(
                &mut serde_json::json!({"containers": [{"image": image}]}),
                &mut |_, _| {
                    seen = true;
                    None
                },
            );
            assert_eq!(seen, is_one, "{image}");
        }
    }

    #[test]
    fn the_longest_whole_prefix_of_the_normalised_name_wins() {
        let rules = [
            ("docker.io", "hub"),
            ("nginx", "web"),
            ("bitnami", "b"),
            ("r.io", "early"),
            ("r.io", "m"),
            ("r.io/a", "ma"),
            ("localhost:5000", "l"),
        ];
        let rules = rules.map(|(from, to)| {
            (
                (),
                ImageRule {
                    is_decrypted: false,
                    from: from.into(),
                    to: to.into(),
                },
            )
        });
        for (image, expected) in [
            ("nginx", "web"),
            ("docker.io/library/nginx:1", "web:1"),
            ("index.docker.io/nginx@sha256:ab", "web@sha256:ab"),
            ("nginx-extra:1", "hub/library/nginx-extra:1"),
            ("bitnami/redis", "b/redis"),
            ("r.io/a/b:1@sha256:ab", "ma/b:1@sha256:ab"),
            ("r.io/ab:1", "m/ab:1"),
            ("r.io.example/a", ""),
            ("r.io:443/a", ""),
            ("localhost:5000/a:1", "l/a:1"),
        ] {
            assert_eq!(
                moved(image, &rules).map(|it| it.2).unwrap_or_default(),
                expected,
                "{image}"
            );
        }
    }
}
