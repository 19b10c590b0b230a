use serde_json::json;

use super::*;

const CONFIG_MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n";
const SECRET: &str = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\n";

fn values(text: &str) -> Vec<Value> {
    parse(text.as_bytes())
        .map(|manifest| manifest.objects)
        .expect(text)
        .iter()
        .map(Object::value)
        .collect()
}

#[test]
fn lists_repeats_and_exports_give_the_plain_object() {
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}});
    let list = json!({"apiVersion": "v1", "kind": "List", "metadata": {}, "items": [object]});
    for text in [
        list.to_string(),
        json!({"kind": "List", "items": [list, {"kind": "List", "items": null}]}).to_string(),
        "apiVersion: v1\nkind: ConfigMapList\nitems:\n- metadata: {name: a}\n".to_owned(),
        format!("{CONFIG_MAP}---\n{object}"),
        format!(
            "{CONFIG_MAP}  namespace:\n  uid: u\n  resourceVersion: '1'\n  creationTimestamp: null\n"
        ),
    ] {
        assert_eq!(values(&text), std::slice::from_ref(&object), "{text}");
    }
}

#[test]
fn a_custom_kind_that_ends_in_list_is_an_object() {
    let text = "apiVersion: a.test/v1\nkind: AllowList\nmetadata: {name: 'a:b c'}\nitems: [1]\n";
    assert_eq!(values(text)[0]["items"], json!([1]));
}

#[test]
fn string_data_is_folded_into_data() {
    let secret = &values(&format!(
        "{SECRET}data:\n  a: YQ==\n  b: |\n    Y\n    g==\nstringData: {{a: c, d: null}}\n"
    ))[0];
    assert_eq!(secret["data"], json!({"a": "Yw==", "b": "Yg==", "d": ""}));
    assert_eq!(secret.get("stringData"), None);
}

#[test]
fn a_problem_has_its_line_and_cause_and_no_value() {
    for (text, line, cause) in [
        ("<html>\n90210</html>".to_owned(), 1, "web page"),
        (
            "apiVersion: v1\nkind: List\nitems:\n".to_owned(),
            1,
            "no `items`",
        ),
        (
            "apiVersion: v1\nkind: List\nitems:\n- 90210\n".to_owned(),
            4,
            "not a Kubernetes object",
        ),
        ("kind: Addons\nspec: {}\n".to_owned(), 1, "is a channel"),
        (format!("{CONFIG_MAP}---\napiVersion: v1\n"), 6, "`kind`"),
        (CONFIG_MAP.replace("v1", "../90210"), 1, "`apiVersion`"),
        (
            CONFIG_MAP.replace("name: a", "name: ../90210"),
            4,
            "does not allow",
        ),
        (CONFIG_MAP.replace("name: a", "name: 90210"), 4, "in quotes"),
        (
            CONFIG_MAP.replace("name", "generateName"),
            4,
            "only a `generateName`",
        ),
        (
            format!("{CONFIG_MAP}  namespace: a?90210\n"),
            5,
            "namespace",
        ),
        (
            format!("{CONFIG_MAP}  annotations:\n    {ONLY_ON_ANNOTATION}: '90210'\n"),
            6,
            "`install` or `upgrade`",
        ),
        (format!("{CONFIG_MAP}{SECRET}"), 5, "no `---`"),
        (
            format!("{CONFIG_MAP}---\n{CONFIG_MAP}data: {{a: '90210'}}\n"),
            6,
            "first on line 1",
        ),
        (
            format!("{SECRET}stringData:\n  a: b\n  pin: 90210\n"),
            6,
            "`stringData.pin` is not text",
        ),
        (
            format!("{SECRET}stringData: {{pin:90210}}\n"),
            4,
            "a key of",
        ),
        (format!("{SECRET}stringData: 90210\n"), 4, "mapping"),
        (format!("{SECRET}data:\n  pin: '90210'\n"), 5, "not base64"),
    ] {
        let problems = parse(text.as_bytes()).expect_err(&text);
        let [
            Diagnostic {
                line: found,
                message,
                ..
            },
        ] = &problems[..]
        else {
            panic!("{problems:?}")
        };
        assert!(
            *found == Some(line) && message.contains(cause),
            "{problems:?}"
        );
        assert!(!message.contains("90210"), "{message}");
    }
}

#[test]
fn every_bad_object_is_reported_up_to_a_limit() {
    assert_eq!(
        parse("---\na: b\n".repeat(3).as_bytes()).unwrap_err().len(),
        3
    );
    assert_eq!(
        parse("{}".repeat(1000).as_bytes()).unwrap_err().len(),
        MAX_PROBLEMS + 1
    );
}

#[test]
fn two_objects_may_have_one_name_if_they_are_never_sent_together() {
    let map = |value: u8, words: &str| {
        let (only_on, events) = words.split_once('/').unwrap();
        let mut object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": value}});
        for (key, text) in [(ONLY_ON_ANNOTATION, only_on), ("helm.sh/hook", events)] {
            if !text.is_empty() {
                object["metadata"]["annotations"][key] = text.into();
            }
        }
        object
    };
    // The result is whether it needs `hooks: true`.
    for (first, second, expected) in [
        ("install/", "upgrade/", Some(false)),
        (
            "install/pre-install,pre-upgrade",
            "upgrade/pre-install,pre-upgrade",
            Some(false),
        ),
        ("install/", "install/", None),
        ("install/", "/", None),
        ("/", "upgrade/", None),
        ("/", "/pre-install", Some(true)),
        ("upgrade/", "/pre-install", Some(true)),
        ("/pre-install", "/post-upgrade", Some(true)),
        ("/pre-install", "/pre-upgrade,pre-install", None),
        (
            "upgrade/pre-install,pre-upgrade",
            "/pre-install",
            Some(true),
        ),
    ] {
        let text = format!("{}\n{}", map(1, first), map(2, second));
        let found = parse(text.as_bytes()).ok().map(|parsed| {
            assert_eq!(parsed.objects.len(), 2);
            !parsed.problems_without_hooks.is_empty()
        });
        assert_eq!(found, expected, "{first} and {second}");
    }
}
