//! The program's manners: as a kubectl plugin, in a pipe, and its generated pages.

use testkit::{Run, Scratch, binary, channels, kubernetes_tool};

#[test]
fn it_is_a_kubectl_plugin() {
    let directory = Scratch::create();
    std::os::unix::fs::symlink(binary(), directory.path().join("kubectl-channels")).unwrap();
    let run = Run::of(
        kubernetes_tool("kubectl"),
        &["channels", "apply", "channel", "--help"],
    );
    run.env("PATH", directory.path())
        .run()
        .succeeds()
        .prints("Usage: kubectl channels apply channel");
}

#[test]
fn a_closed_pipe_is_no_error_and_a_full_disk_is() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let run = |stdout: std::process::Stdio| {
        std::process::Command::new(binary())
            .arg("schema")
            .stdout(stdout)
            .output()
            .unwrap()
    };
    let closed = run(writer.into());
    assert_eq!(
        (closed.status.code(), &closed.stderr[..]),
        (Some(0), &b""[..])
    );
    if cfg!(target_os = "linux") {
        assert_eq!(
            run(std::fs::File::create("/dev/full").unwrap().into())
                .status
                .code(),
            Some(1)
        );
    }
}

#[test]
fn completions_and_man_pages_are_generated() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        channels(&["completion", shell])
            .run()
            .succeeds()
            .prints("max-deletes");
    }
    channels(&["man"]).run().succeeds().prints(".TH channels 1");
    let directory = Scratch::create();
    channels(&["man"]).args([directory.path()]).run().succeeds();
    assert!(
        directory
            .read("channels-apply-channel.1")
            .contains("interval")
    );
}
