//! What a file says where a chart tells an install from an upgrade.

use super::site::{Site, object};

#[test]
fn an_object_that_is_rendered_only_while_it_is_missing_is_for_every_cluster() {
    let site = Site::new();
    let secret = object("Secret", "once", "stringData:\n  p: {{ randAlpha 20 }}");
    let condition = r#"not (lookup "v1" "Secret" .Release.Namespace "once")"#;
    site.template(
        "secret",
        &format!("{{{{ if {condition} }}}}{secret}{{{{ end }}}}"),
    );
    let crd = testkit::widgets_crd("own.test", &["v1"]);
    site.template("crd", &format!("{{{{ if not (.Capabilities.APIVersions.Has \"own.test/v1\") }}}}\n{crd:#}\n{{{{ end }}}}"));
    site.add("").succeeds();
    let password = site.objects().secret("once", "p");
    site.upgrade("2.0.0", "");
    assert_eq!(site.objects().secret("once", "p"), password);
    let written = site.files.read("web-2.0.0.yaml");
    assert!(
        written.contains("own.test") && !written.contains("only-on"),
        "{written}"
    );
}

#[test]
fn a_chart_that_cannot_be_upgraded_is_refused_with_its_reason() {
    let site = Site::new();
    site.template(
        "a",
        &object(
            "ConfigMap",
            "a",
            "{{ if .Release.IsUpgrade }}{{ fail \"give the old password\" }}{{ end }}",
        ),
    );
    site.add("")
        .exits(1)
        .logs("cannot be rendered as an upgrade")
        .logs("give the old password");
    assert!(!site.files.path().join("channel.yaml").exists());
}
