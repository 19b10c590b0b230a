//! Generated certificates from one render to the next.

use testkit::assert_chains;

use super::site::{Objects, Site, decoded, object};

const NEW_CA: &str = r#"{{ $ca := genCA "ca" 3650 }}"#;
const LOOKED_UP_CA: &str = r#"{{ $ca := "" }}{{ with lookup "v1" "Secret" .Release.Namespace "ca" }}{{ $ca = buildCustomCert (index .data "ca.crt") (index .data "ca.key") }}{{ else }}{{ $ca = genCA "ca" 3650 }}{{ end }}"#;

/// A Secret and a webhook for each server.
fn chart(site: &Site, ca: &str, servers: &[&str], webhooks: &[&str]) {
    let mut text = ca.to_owned();
    if ca == LOOKED_UP_CA {
        text += &object(
            "Secret",
            "ca",
            "data:\n  ca.crt: {{ $ca.Cert | b64enc }}\n  ca.key: {{ $ca.Key | b64enc }}",
        );
    }
    for name in servers {
        text += &format!(
            r#"{{{{ ${name} := genSignedCert "{name}" nil (list .Values.host) (int .Values.days) $ca }}}}"#
        );
        let data = format!(
            "data:\n  ca.crt: {{{{ $ca.Cert | b64enc }}}}\n  tls.crt: {{{{ ${name}.Cert | b64enc }}}}\n  tls.key: {{{{ ${name}.Key | b64enc }}}}\nstringData:\n  password: {{{{ randAlpha 12 }}}}"
        );
        text += &object("Secret", name, &data);
    }
    let webhook = |name| {
        format!("- name: {name}\n  clientConfig:\n    caBundle: {{{{ $ca.Cert | b64enc }}}}\n")
    };
    let webhooks = format!(
        "webhooks:\n{}",
        String::from_iter(webhooks.iter().map(webhook))
    );
    text += &object("ValidatingWebhookConfiguration", "hooks", &webhooks);
    site.template("certificates", &text);
    site.files
        .write("chart/values.yaml", "host: a.test\ndays: 365\n");
}

/// Checks that everything is of one CA, and returns that.
fn the_ca(objects: &Objects, servers: &[&str]) -> String {
    let ca = objects.secret(servers[0], "ca.crt");
    for name in servers {
        assert_eq!(objects.secret(name, "ca.crt"), ca);
        assert_chains(
            &ca,
            &objects.secret(name, "tls.crt"),
            &objects.secret(name, "tls.key"),
        );
    }
    let configuration = objects
        .find("ValidatingWebhookConfiguration", "hooks")
        .unwrap();
    for webhook in configuration["webhooks"].as_array().unwrap() {
        assert_eq!(
            decoded(webhook["clientConfig"]["caBundle"].as_str().unwrap()),
            ca
        );
    }
    ca
}

#[test]
fn a_ca_that_the_chart_looks_up_signs_what_an_upgrade_adds() {
    let site = Site::new();
    chart(&site, LOOKED_UP_CA, &["one"], &["a"]);
    site.add("").succeeds();
    let before = site.objects();
    chart(&site, LOOKED_UP_CA, &["one", "two"], &["b", "a"]);
    site.upgrade("2.0.0", "").never_says("anew");
    let after = site.objects();
    assert_eq!(the_ca(&after, &["one", "two"]), the_ca(&before, &["one"]));
    assert_eq!(
        after.secret("one", "tls.crt"),
        before.secret("one", "tls.crt")
    );

    site.upgrade("3.0.0", "--set host=b.test")
        .logs("Secret one changes in .data.tls.crt, .data.tls.key");
    let renamed = site.objects();
    assert_eq!(the_ca(&renamed, &["one", "two"]), the_ca(&before, &["one"]));
    assert_ne!(
        renamed.secret("one", "tls.crt"),
        before.secret("one", "tls.crt")
    );
}

#[test]
fn a_ca_that_is_thrown_away_stays_for_a_new_webhook_and_is_replaced_for_a_new_certificate() {
    let site = Site::new();
    chart(&site, NEW_CA, &["one"], &["a"]);
    site.add("").succeeds();
    let before = site.objects();
    chart(&site, NEW_CA, &["one"], &["b", "a"]);
    site.upgrade("2.0.0", "").never_says("anew");
    assert_eq!(the_ca(&site.objects(), &["one"]), the_ca(&before, &["one"]));

    chart(&site, NEW_CA, &["one", "two"], &["b", "a"]);
    site.upgrade("3.0.0", "")
        .logs("Secret one changes in .data.ca.crt, .data.tls.crt, .data.tls.key")
        .logs("ValidatingWebhookConfiguration hooks changes in");
    let after = site.objects();
    assert_ne!(the_ca(&after, &["one", "two"]), the_ca(&before, &["one"]));
    assert_eq!(
        after.secret("one", "password"),
        before.secret("one", "password")
    );
    assert!(!site.files.read("web-3.0.0.yaml").contains("only-on"));
}

#[test]
fn a_render_renews_what_is_about_to_expire_and_a_check_does_not_mind() {
    for (ca, keeps_ca) in [(LOOKED_UP_CA, true), (NEW_CA, false)] {
        let site = Site::new();
        chart(&site, ca, &["one"], &["a"]);
        site.add("--set days=20").succeeds();
        let before = site.objects();
        site.check().succeeds();
        site.render().logs("is about to expire");
        let after = site.objects();
        assert_ne!(
            after.secret("one", "tls.crt"),
            before.secret("one", "tls.crt")
        );
        assert_eq!(
            the_ca(&after, &["one"]) == the_ca(&before, &["one"]),
            keeps_ca
        );
    }
}
