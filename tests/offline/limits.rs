//! A file past a limit is refused before it costs much.

use testkit::{Action, Outcome, Run, Scratch, Server, binary};

const OBJECT: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";

/// Lints under the kernel's caps on memory and processor time, which a busy machine does not
/// affect. Going over either kills the process.
fn lint_within(mebibytes: usize, seconds: usize, url: &str) -> Outcome {
    let script = format!(
        "ulimit -d {} && ulimit -t {seconds} && exec \"$@\"",
        mebibytes << 10
    );
    Run::of("/bin/sh", &["-c", &script, "sh"])
        .args([binary()])
        .args(["lint", "channel", url])
        .run()
}

fn lint_text_within(mebibytes: usize, seconds: usize, text: &str) -> Outcome {
    let files = Scratch::create();
    lint_within(
        mebibytes,
        seconds,
        &files.write("file.yaml", text).to_string_lossy(),
    )
}

#[test]
fn aliases_cannot_multiply_a_file() {
    let wide = format!(
        "a: &a {}\nb: [{}]\n",
        "x".repeat(100_000),
        "*a, ".repeat(20_000)
    );
    let doubling = |item: fn(usize) -> String| {
        let levels = (1..60).map(|level| format!("l{level}: &l{level} {}\n", item(level - 1)));
        format!("l0: &l0 {{a: b}}\n{}", levels.collect::<String>())
    };
    let deep = doubling(|below| format!("[*l{below}, *l{below}]"));
    let merged = doubling(|below| format!("{{<<: [*l{below}, *l{below}]}}"));
    for bomb in [wide, deep, merged] {
        for head in [OBJECT, "kind: Addons\n"] {
            lint_text_within(64, 3, &format!("{head}{bomb}"))
                .exits(1)
                .prints("aliases expand");
        }
    }
}

#[test]
fn nesting_stops_at_128_levels() {
    let nested = |levels| format!("{OBJECT}a: {}{}\n", "[".repeat(levels), "]".repeat(levels));
    lint_text_within(64, 3, &nested(127)).succeeds();
    for text in [nested(128), nested(1_000_000), "{\"a\":".repeat(1_000_000)] {
        lint_text_within(64, 3, &text).exits(1).prints("128 levels");
    }
}

#[test]
fn a_file_stops_at_64_mib() {
    let files = Scratch::create();
    let path = files.write("huge.yaml", "");
    let file = std::fs::File::options().write(true).open(&path).unwrap();
    file.set_len(1 << 30).unwrap();
    lint_within(256, 5, &path.to_string_lossy())
        .exits(1)
        .prints("64 MiB");

    let server = Server::files(files.path());
    server.on_request(|_| Action::Endless);
    lint_within(256, 10, &server.url("/endless.yaml"))
        .exits(1)
        .prints("64 MiB");
}

#[test]
fn a_manifest_stops_at_50000_objects() {
    let object = |index| {
        format!(
            "---\n{}",
            OBJECT.replace("name: a", &format!("name: a{index}"))
        )
    };
    let text: String = (0..50_001).map(object).collect();
    lint_text_within(128, 60, &text)
        .exits(1)
        .prints(":200002: error")
        .prints("more than 50000 objects");
}

#[test]
fn one_document_cannot_fill_memory_with_tiny_values() {
    let text = format!("{OBJECT}a: [{}]\n", "1,".repeat(10_000_000));
    lint_text_within(256, 60, &text)
        .exits(1)
        .prints("more than 2000000 keys and values");
}
