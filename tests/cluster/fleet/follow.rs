//! A follower, and the status of a leader that is another namespace of the same control plane.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use testkit::{Action, Addon, Reply, Scenario, Server, wait_for};

use super::{closed, overrides, row, status};
use crate::readiness::fixtures::{HOURLY, start_loop};
use crate::rollback::{maps, roll_back};

struct Pair {
    leader: Scenario,
    follower: Scenario,
}

impl Pair {
    /// Both run version 1.
    fn new() -> Self {
        let (leader, follower) = (Scenario::new(), Scenario::new());
        let pair = Self { leader, follower };
        pair.lead(1);
        pair.follower.apply(&[pair.following(1, "0s")]).succeeds();
        pair
    }

    fn lead(&self, number: u8) {
        self.leader
            .apply(&[maps(&self.leader, number, &[])])
            .succeeds();
        self.report(|_| {});
    }

    /// What the leader's `status` prints, as if it were of another cluster with the same addon.
    fn status(&self) -> Value {
        let mut status = status(&self.leader, &["-ojson"]).json();
        status["cluster"] = json!("another");
        status["addons"][0]["name"] = json!(self.follower.name("a"));
        status
    }

    fn report(&self, edit: impl Fn(&mut Value)) {
        let mut status = self.status();
        edit(&mut status);
        self.follower.files.write("leader.json", status.to_string());
    }

    fn following(&self, number: u8, ready_for: &str) -> Addon {
        let follow = json!({"status": "leader.json", "readyFor": ready_for});
        maps(&self.follower, number, &[]).with("follow", follow)
    }

    #[track_caller]
    fn assert_waits(&self, offered: &[Addon], why: &str) {
        let before = self.follower.live();
        self.follower.apply(offered).succeeds().prints(why);
        assert_eq!(self.follower.live(), before);
        assert_eq!(row(&self.follower)["pending"]["reason"], "Follow");
    }

    #[track_caller]
    fn assert_takes(&self, offered: &[Addon], number: &str) {
        self.follower.apply(offered).succeeds().prints("Updated");
        assert_eq!(self.follower.value("changed"), number);
    }
}

fn minutes_ago(minutes: i64) -> Value {
    json!(Timestamp::now() - SignedDuration::from_mins(minutes))
}

#[test]
fn an_upgrade_waits_until_the_leader_has_had_it_ready() {
    let pair = Pair::new();
    let second = [pair.following(2, "1h")];
    pair.assert_waits(&second, "leader.json, which runs 1.0.0");
    pair.lead(2);
    pair.assert_waits(&second, "to be Ready for 1h at");
    let time = |text: &Value| text.as_str().unwrap().parse::<Timestamp>().unwrap();
    let since = time(&row(&pair.leader)["readySince"]);
    let until = time(&row(&pair.follower)["pending"]["until"]);
    assert_eq!(until.duration_since(since), SignedDuration::from_hours(1));

    let long_ready = |age| {
        pair.report(|status| {
            status["time"] = minutes_ago(age);
            status["addons"][0]["readySince"] = minutes_ago(65);
        })
    };
    long_ready(16);
    pair.assert_waits(&second, "over 15 minutes ago");
    // Nothing is known of the last ten minutes.
    long_ready(10);
    pair.assert_waits(&second, "to be Ready for 1h at");
    long_ready(0);
    pair.assert_waits(&[pair.following(3, "1h")], "which runs 2.0.0");
    let shut = pair.follower.apply(&[closed(second[0].clone())]);
    shut.succeeds().prints("waits for a window");
    pair.assert_takes(&second, "2");
}

#[test]
fn a_version_that_was_rolled_back_there_never_goes_on() {
    let pair = Pair::new();
    pair.lead(2);
    roll_back(&pair.leader).succeeds();
    pair.report(|_| {});
    let offered = |number| [pair.following(number, "0s")];
    pair.assert_waits(&offered(2), "was rolled back or failed");

    let refused = maps(&pair.leader, 3, &[pair.leader.invalid("bad")]);
    pair.leader.apply(&[refused]).exits(1);
    pair.report(|_| {});
    pair.assert_waits(&offered(3), "was rolled back or failed");
    pair.lead(5);
    pair.assert_waits(&offered(2), "was rolled back or failed");
    pair.assert_waits(&offered(3), "was rolled back or failed");
    // The leader never had this one, and is past it.
    pair.assert_takes(&offered(4), "4");
}

#[test]
fn a_follower_takes_the_highest_version_that_has_passed() {
    let pair = Pair::new();
    (2..=4).for_each(|number| pair.lead(number));
    let channel = [1, 2, 3, 4].map(|number| pair.following(number, "1h"));
    pair.assert_waits(&channel, "to be Ready for 1h");
    pair.report(|status| status["addons"][0]["earlier"][1]["readySeconds"] = json!(3600));
    pair.assert_takes(&channel, "2");
    pair.assert_waits(&channel, "to be Ready for 1h");
    assert_eq!(row(&pair.follower)["pending"]["version"], "4.0.0");
}

#[test]
fn all_leaders_agree_and_one_that_cannot_be_read_holds_only_upgrades() {
    let pair = Pair::new();
    let (follower, server) = (&pair.follower, Server::files(pair.follower.files.path()));
    pair.lead(2);
    let url = server.url("other.json?token=hunter2");
    let file = overrides(
        follower,
        json!({"follow": {"status": ["leader.json", url]}}),
    );
    let new = follower.addon("new", &[follower.map("new", "1")]);
    let apply = || {
        let addons = [maps(follower, 2, &[]), new.clone()];
        follower
            .run("apply", &addons, &["--yes", "-v9", &file])
            .succeeds()
            .never_says("hunter2")
    };
    server.on_request(|_| Action::Hang);
    apply().prints("gave none within");
    assert_eq!(follower.live(), "changed=1 new=1 only1=1 same=0");
    server.heal();
    apply().prints("404");
    follower.files.write("other.json", "<html>hunter2</html>");
    apply().prints("is not what `channels status -o json`");
    status(follower, &["-ojson"])
        .succeeds()
        .never_says("hunter2");

    let empty = json!({"time": Timestamp::now(), "cluster": "third", "addons": []});
    follower.files.write("other.json", empty.to_string());
    apply().logs("has no such addon");
    assert_eq!(follower.value("changed"), "2");
}

#[test]
fn a_cluster_does_not_wait_for_itself() {
    let pair = Pair::new();
    let own = status(&pair.follower, &["-ojson"]).stdout;
    pair.follower.files.write("leader.json", own);
    pair.assert_takes(&[pair.following(2, "1h")], "2");
}

#[test]
fn the_loop_wakes_when_the_time_comes() {
    let pair = Pair::new();
    pair.lead(2);
    let (server, mut status, mut since) =
        (Server::files(pair.leader.files.path()), pair.status(), None);
    server.on_request(move |_| {
        status["time"] = json!(Timestamp::now());
        status["addons"][0]["readySince"] = json!(since.get_or_insert_with(Timestamp::now));
        Action::Reply(Reply::new(200, status.to_string()))
    });
    let follow = json!({"status": server.url("status"), "readyFor": "2s"});
    let channel =
        (pair.follower.files).publish(&[maps(&pair.follower, 2, &[]).with("follow", follow)]);
    let runner = start_loop(&pair.follower.cluster, &channel, &[HOURLY]);
    wait_for("the upgrade", || pair.follower.value("changed") == "2");
    runner.terminate().prints("waits to be Ready for 2s");
}
