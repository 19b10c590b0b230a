//! A second runner that takes over from a dead one.

use serde_json::Value;
use testkit::{Api, Request};

use super::{BRIEFLY, FIRST, HISTORY, LATE, SECOND, THIRD, checked, waiting};
use crate::faults::is_state;
use crate::faults::resettable::Resettable;
use crate::faults::sweep::sweep;
use crate::faults::traffic::Fault;

fn deliver(api: &Api, write: &Request) {
    let body: Value = serde_json::from_slice(&write.body).unwrap();
    let content_type = write.headers["content-type"].to_str().unwrap();
    let path = format!("{}?{}", write.path, write.query);
    api.send(write.method.clone(), &path, Some((content_type, &body)));
}

/// The second runner has a newer channel. A write in flight cannot be recalled, so the dead runner's
/// last one may land after that runner's. If it is to the state, it must then change nothing. The
/// neighbour's state may not have been written since, and the next pass puts that right.
#[test]
fn a_second_runner_ends_at_its_own_revision_and_a_late_write_of_the_state_undoes_nothing() {
    let scenario = &Resettable::new();
    let upgrade = |revision| waiting(scenario.apply(revision)).args([LATE, BRIEFLY]);
    let begin = || {
        scenario.reset_to(FIRST);
        upgrade(SECOND)
    };
    begin().run().succeeds();
    upgrade(THIRD).run().succeeds();
    let after = checked(scenario);

    sweep(scenario, &[Fault::Kill], 9, begin, |spoilt| {
        upgrade(THIRD).run().succeeds();
        let end = checked(scenario);
        end.assert_same(&after, &[HISTORY], "");
        if is_state(&spoilt.write) {
            deliver(scenario.cluster.api(), &spoilt.write);
            if spoilt.write.path.contains("channels-steady") {
                upgrade(THIRD).run().succeeds();
            }
            checked(scenario).assert_same(&end, &[], "The dead runner's write landed late.");
        }
    });
}
