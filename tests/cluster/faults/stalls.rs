//! Hangs, and SIGTERM in the middle of them.

use std::io::Write;
use std::sync::mpsc;

use testkit::{Action, ControlPlane, Reply, Request, Run, Scenario, Server, binary, wait_for};

use super::{LEASE, is_lease, lease_holder};

#[test]
fn a_hung_source_or_api_server_fails_readyz_but_not_livez() {
    let scenario = Scenario::new();
    scenario.install(&["a"], "1");
    let (proxy, source) = (
        scenario.cluster.proxy(),
        Server::files(scenario.files.path()),
    );
    let run = proxy.channels(&["apply", "channel", &source.url("channel.yaml"), "--yes"]);
    let run = run
        .args(["--interval=200ms", "--request-timeout=2s"])
        .serve();
    for server in [&source, &*proxy] {
        server.heal();
        source.heal();
        run.wait_for_probe("/readyz", 200, "");
        server.on_request(|_| Action::Hang);
        run.wait_for_probe("/readyz", 503, "--request-timeout");
        assert_eq!(run.get("/livez").0, 200);
    }
    proxy.heal();
    run.wait_for_probe("/readyz", 200, "");
    // This pass goes on for minutes, so the probe cannot wait for it to fail.
    let later = Reply::status(503, "later").header("retry-after", "30");
    proxy.on_request(move |_| Action::Reply(later.clone()));
    run.wait_for_probe("/readyz", 503, "stalled");
    run.terminate().succeeds();
}

#[test]
fn a_loop_wedged_on_a_full_pipe_fails_livez_and_still_heeds_sigterm() {
    let scenario = Scenario::new();
    scenario.install(&["a"], "1");
    let pipe = scenario.files.path().join("pipe");
    Run::of("mkfifo", &[]).args([&pipe]).run().succeeds();
    let run = Run::of("/bin/sh", &["-c", r#"exec "$@" 1<>"$PIPE""#, "sh"])
        .env("PIPE", &pipe)
        .env("KUBECONFIG", scenario.cluster.kubeconfig())
        .args([binary()])
        .args(["apply", "channel", &scenario.channel(), "--yes", "-o=json"])
        .args(["--interval=200ms", "--request-timeout=2s"])
        .serve();
    run.wait_for_probe("/readyz", 200, "");
    let mut pipe = std::fs::File::options().write(true).open(pipe).unwrap();
    let filler = std::thread::spawn(move || while pipe.write_all(b"x").is_ok() {});
    run.wait_for_probe("/livez", 503, "wedged");
    assert_eq!(run.get("/readyz").0, 503);
    run.terminate().succeeds();
    filler.join().unwrap();
}

/// Nothing here would end by itself within the hour, so an exit is SIGTERM's doing.
#[test]
fn sigterm_ends_a_run_in_any_state_and_hands_back_the_lease() {
    let scenario = Scenario::on(ControlPlane::fresh());
    scenario.install(&["a", "b"], "0");
    let source = Server::files(scenario.files.path());
    type State = fn(&Request) -> bool;
    let states: [(&str, State); 8] = [
        ("fetching", |request| request.path == "/channel.yaml"),
        ("reading", |request| request.path == "/version"),
        ("taking the Lease", is_lease),
        ("dry running", |request| request.query.contains("dryRun")),
        ("applying", |request| {
            request.is_write() && request.path.ends_with("/a")
        }),
        ("pruning", |request| request.method == "DELETE"),
        ("recording", |request| {
            String::from_utf8_lossy(&request.body).contains("systemGeneration")
        }),
        ("watching", Request::is_watch),
    ];
    for (state, is_reached) in states {
        for (interval, code) in [("0", 1), ("1h", 0)] {
            if state == "watching" && interval == "0" {
                continue;
            }
            scenario.publish(&["a"], &format!("{state} {interval}"));
            let (proxy, (reach, reached)) = (scenario.cluster.proxy(), mpsc::channel());
            for server in [&source, &*proxy] {
                let reach = reach.clone();
                server.on_request(move |request| {
                    match is_reached(request) && reach.send(()).is_ok() {
                        true => Action::Hang,
                        false => Action::Pass,
                    }
                });
            }
            let run = proxy.channels(&["apply", "channel", &source.url("channel.yaml"), "--yes"]);
            let run = run.args([
                "--request-timeout=1h",
                "--listen=127.0.0.1:0",
                "--interval",
                interval,
            ]);
            let run = run.spawn();
            wait_for(state, || reached.try_recv().is_ok());
            let outcome = run.terminate().exits(code);
            // On a busy machine it may run out of time for that, and then says so.
            match outcome.stderr.contains("could not hand back") {
                true => scenario.api().delete("Lease", "kube-system", LEASE),
                false => assert_eq!(lease_holder(scenario.api()), "", "{state}"),
            }
        }
    }

    scenario.publish(&["a"], "last");
    let proxy = scenario.cluster.proxy();
    let mut is_dead = false;
    proxy.on_request(move |request| {
        is_dead |= request.is_write() && !is_lease(request);
        if is_dead { Action::Hang } else { Action::Pass }
    });
    let holder = scenario
        .command_through(&proxy)
        .args(["--request-timeout=1h"])
        .spawn();
    wait_for("a write", || {
        proxy
            .requests()
            .iter()
            .any(|request| request.is_write() && !is_lease(request))
    });
    holder.terminate().exits(1);
    let waiter = scenario.command().spawn();
    waiter.wait_for_log("waiting for Lease");
    waiter.terminate().exits(1).logs("interrupted");
}
