//! Runs the examples in a Markdown page.

use std::path::Path;

use crate::wait::poll;
use crate::{Run, binary};

/// The contents of each fenced block in this language.
pub fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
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
                .in_directory(directory)
                .run();
            printed = outcome
                .stdout
                .replace(&format!("{}/", directory.display()), "");
            (printed.trim_end() == shown.trim_end() || !command.starts_with("channels status"))
                .then_some(())
        });
        if printed.trim_end() != shown.trim_end() {
            faults += &format!("$ {command}\nprints\n{printed}\nand the page shows\n{shown}\n");
        }
    }
    assert!(faults.is_empty(), "{faults}");
}
