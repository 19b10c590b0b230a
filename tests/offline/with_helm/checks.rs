//! What `render channel` changes, and what its check depends on.

use super::site::{Site, object};

#[test]
fn a_check_depends_on_neither_the_clock_nor_helm_nor_line_ends() {
    let mut site = Site::new();
    let data = "data:\n  at: '{{ now }}'\n  seconds: '{{ now | unixEpoch }}'\n  helm: '{{ .Capabilities.HelmVersion.Version }}'";
    site.template("map", &object("ConfigMap", "a", data));
    site.files.write("values.yaml", "a: 1\n");
    site.add("-f values.yaml").succeeds();
    site.files.write(
        "crd.json",
        testkit::widgets_crd("other.test", &["v1"]).to_string(),
    );
    site.run("add addon crds --to channel.yaml --manifest crd.json")
        .succeeds()
        .never_says("differently");
    site.has_helm_3 = true;
    site.check().succeeds();
    for file in [
        "values.yaml",
        "web-1.0.0.yaml",
        "channel.yaml",
        "chart/templates/map.yaml",
    ] {
        site.files
            .write(file, site.files.read(file).replace('\n', "\r\n"));
    }
    site.check().succeeds();

    // A change that has no effect is rendered, and the times stay.
    site.has_helm_3 = false;
    let before = site.files.read("web-1.0.0.yaml");
    site.files.write("values.yaml", "a: 2\n");
    site.check().succeeds();
    site.render().prints("up to date");
    assert_eq!(site.files.read("web-1.0.0.yaml"), before);
    site.has_helm_3 = true;
    site.check().succeeds();
}

#[test]
fn an_edited_file_is_stale_and_a_damaged_one_loses_no_password() {
    let site = Site::new();
    site.template(
        "a",
        &object("Secret", "a", "stringData:\n  a: b\n  p: {{ randAlpha 9 }}"),
    );
    site.add("").succeeds();
    let written = site.files.read("web-1.0.0.yaml");
    site.files
        .write("web-1.0.0.yaml", written.replace("a: b", "a: c"));
    site.run("pin channel channel.yaml").succeeds();
    site.check().exits(1).prints("Would change");
    site.files
        .write("web-1.0.0.yaml", written + "<<<<<<< HEAD\n[\n");
    site.run("render channel channel.yaml")
        .exits(1)
        .logs("Restore the file");
    std::fs::remove_file(site.files.path().join("web-1.0.0.yaml")).unwrap();
    site.version("2.0.0");
    site.add("").exits(1).logs("web-1.0.0.yaml is missing");
}

#[test]
fn an_entry_that_no_cluster_would_choose_stays_as_it_ran() {
    let site = Site::new();
    site.template(
        "map",
        &object("ConfigMap", "a", "data: {a: '{{ .Values.a }}'}"),
    );
    site.files.write("values.yaml", "a: first\n");
    for (version, range) in [("1", "<1.33.0"), ("2", ">=1.33.0"), ("3", ">=1.33.0")] {
        site.upgrade(
            &format!("{version}.0.0"),
            &format!("-f values.yaml --kubernetes-version {range}"),
        );
    }
    site.files.write("values.yaml", "a: second\n");
    site.render();
    let is_new = |version| {
        site.files
            .read(&format!("web-{version}.0.0.yaml"))
            .contains("second")
    };
    assert_eq!([1, 2, 3].map(is_new), [true, false, true]);
}
