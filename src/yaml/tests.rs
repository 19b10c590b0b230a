use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::*;

fn values(bytes: impl AsRef<[u8]>) -> Result<Vec<Value>, YamlError> {
    documents(bytes.as_ref())
        .map(|document| Ok(document?.value))
        .collect()
}

#[test]
fn scalars_mean_what_they_mean_to_kubectl() {
    for (text, value) in [
        ("Off", json!(false)),
        ("0755", json!(493)),
        ("09", json!(9)),
        ("-0b11", json!(-3)),
        ("0x+1", json!("0x+1")),
        ("3.0", json!(3)),
        ("2_5.5", json!(25.5)),
        ("-infinity", json!("-infinity")),
        ("500Mi", json!("500Mi")),
        ("'on'", json!("on")),
        ("!!str", json!("")),
        ("!!str 7", json!("7")),
        ("", json!(null)),
        ("{!!merge <<: {a: 1}, b: 2}", json!({"a": 1, "b": 2})),
        (
            "{<<: [{a: 1}, {a: 2, b: 2}], b: 3}",
            json!({"a": 1, "b": 3}),
        ),
    ] {
        assert_eq!(
            values(format!("key: {text}\n")),
            Ok(vec![json!({"key": value})]),
            "{text}"
        );
    }
}

#[test]
fn every_way_to_separate_documents_gives_them_all() {
    for text in [
        "a: 1\n---\nb: 2",
        "a: 1\n--- \nb: 2\n---\n",
        "# only a note\n---\na: 1\n--- # note\n\n---\nb: 2\n",
        "a: 1\n...\nb: 2\n...\n",
        "%YAML 1.1\n---\na: 1\n...\n---\nb: 2\n",
        "a: 1\r\n---\r\nb: 2\r\n",
        "a: 1\r---\rb: 2\r",
        "\u{feff}a: 1\n---\n\u{feff}b: 2\n",
        r#"{"a":1}{"b":2}"#,
        "{\n\t\"a\":\t1\n}\n{\n\t\"b\": 2\n}\n",
        "{\"a\": 1}\n---\n{b: 2}\n",
    ] {
        assert_eq!(
            values(text),
            Ok(vec![json!({"a": 1}), json!({"b": 2})]),
            "{text:?}"
        );
    }
}

#[test]
fn a_byte_order_mark_names_the_encoding() {
    let text = "\u{feff}a: |\r\n  é𝄞\r\n";
    let utf16 = [u16::to_le_bytes, u16::to_be_bytes]
        .map(|order| text.encode_utf16().flat_map(order).collect());
    for bytes in utf16.into_iter().chain([text.as_bytes().to_vec()]) {
        assert_eq!(values(bytes), Ok(vec![json!({"a": "é𝄞\n"})]));
    }
}

#[test]
fn errors_give_the_line_and_never_the_value() {
    for (text, line) in [
        (&b"a: 1\nb: hunter2: x\n"[..], 2),
        (b"a: 1\nb: @hunter2\n", 2),
        (b"a: 1\nb: *hunter2\n", 2),
        (b"a: 1\nb: !!int hunter2\n", 2),
        (b"a: 1\nb: !hunter2!x y\n", 2),
        (b"a: 1\nb: {{ hunter2 }}\n", 2),
        (b"a: 1\nb: hunter2\xe9\n", 2),
        (b"a: hunter2\n\n\0---\nb: 2\n", 3),
        (b"{\"a\": 1}\n{\"b\": 2}\n{\"c\": \"hunter2", 3),
    ] {
        let error = values(text).unwrap_err();
        assert_eq!(error.line, line, "{error}");
        assert!(!error.message.contains("hunter2") && !error.message.contains('@'));
    }
}

#[test]
fn what_pasting_from_a_page_leaves_is_named() {
    for (text, cause) in [
        ("```yaml\na: 1\n```", "code fence"),
        ("a:\u{a0}1\nb: 2", "no-break space"),
    ] {
        assert!(values(text).unwrap_err().message.contains(cause), "{text}");
    }
}

#[test]
fn nesting_is_limited_through_aliases_too() {
    let nested = |levels, inner| format!("{}{inner}{}", "[".repeat(levels), "]".repeat(levels));
    assert!(values(nested(128, "")).is_ok());
    for text in [
        nested(129, ""),
        nested(100_000, ""),
        "- ".repeat(100_000),
        format!("- &a {}\n- {}", nested(100, ""), nested(100, "*a")),
    ] {
        assert!(values(text).unwrap_err().message.contains("128 levels"));
    }
}

#[test]
fn the_allowance_for_aliases_is_for_the_whole_file() {
    let document = format!("---\n- &a {}\n{}", "x".repeat(10_000), "- *a\n".repeat(500));
    assert!(values(&document).is_ok());
    assert!(
        values(document.repeat(2))
            .unwrap_err()
            .message
            .contains("aliases")
    );
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<String>().prop_map(Value::from),
        "[\\x00-\\xff\u{2028}\u{feff}\u{ffff}]{0,6}".prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((".{0,5}", inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn json_reads_as_itself(value in any_json()) {
        let object = json!({"key": value});
        prop_assert_eq!(values(format!("{object}{object:#}")), Ok(vec![object.clone(), object]));
    }

    #[test]
    fn an_error_is_on_a_line_of_the_file(text in "([-:?,&*!|>'\"#%{}\\[\\] \n\t]|a|é|<<|---|\u{feff}){0,30}") {
        if let Err(error) = values(&text) {
            prop_assert!((1..=text.lines().count() + 1).contains(&error.line));
        }
    }
}
