//! Runs the examples in a Markdown page.

use std::path::Path;

use crate::wait::poll;
use crate::{Run, binary};

/// The contents of each fenced block in this language.
pub fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// Output less what differs from run to run: the hashes of encrypted files, keys, times and the
/// names of pods.
fn essence(output: &str) -> String {
    let varying = r"\b[0-9a-f]{64}\b|\bage1\w+|\d{4}-\d\d-\d\dT[\d:.]+Z|\bpod \S+,";
    let varying = regex::Regex::new(varying).expect("a pattern");
    varying.replace_all(output.trim_end(), "*").into_owned()
}

/// Runs each `$ ` line of the page's `console` blocks in `directory`, and checks that it prints,
/// on either stream, what the page shows. `channels status` may take a while to.
#[track_caller]
pub fn replay(page: &str, directory: &Path, kubeconfig: Option<&Path>) {
    let mut path = format!(
        "{}:/usr/bin:/bin",
        binary().parent().expect("a directory").display()
    );
    if kubeconfig.is_some() {
        path = format!(
            "{}:{path}",
            crate::kubernetes_tool("kubectl")
                .parent()
                .expect("a directory")
                .display()
        );
    }
    if page.contains("--helm ./") {
        path = format!("{}:{path}", crate::helm_directory().display());
    }
    if page.contains("$ ssh-keygen") {
        path = format!("{}:{path}", crate::openssh_directory().display());
    }
    if page.contains("$ age-keygen") {
        for package in ["go-sops=3.13", "age"] {
            path = format!("{}:{path}", crate::conda_package(package).display());
        }
    }
    let transcript = format!("\n{}", blocks(page, "console").collect::<String>());
    let steps = Vec::from_iter(transcript.split("\n$ ").skip(1));
    assert!(!steps.is_empty(), "the page has no commands");
    let mut faults = String::new();
    for step in steps {
        let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
        let mut printed = String::new();
        poll(|| {
            let run =
                Run::of("/bin/sh", &["-c", &format!("exec 2>&1; {command}")]).env("PATH", &path);
            let outcome = run
                .env("KUBECONFIG", kubeconfig.unwrap_or(Path::new("")))
                .env("SOPS_DISABLE_VERSION_CHECK", "1")
                .in_directory(directory)
                .run();
            printed = outcome
                .stdout
                .replace(&format!("{}/", directory.display()), "");
            (essence(&printed) == essence(shown) || !command.starts_with("channels status"))
                .then_some(())
        });
        if essence(&printed) != essence(shown) {
            faults += &format!("$ {command}\nprints\n{printed}\nand the page shows\n{shown}\n");
        }
    }
    assert!(faults.is_empty(), "{faults}");
}
