//! Spoils writes of a command in turn: a sample of them, each with `CHANNELS_TEST_WRITES=all`, as in
//! CI, or those named, as with `CHANNELS_TEST_WRITES=3,7`.

use std::panic::{AssertUnwindSafe, catch_unwind};

use testkit::{Outcome, Request, Run};

use super::invariants::check;
use super::resettable::Resettable;
use super::status::Status;
use super::traffic::Fault;

const MOST_WRITES: usize = 60;
/// The sample has one write in this many.
const STRIDE: usize = 6;

/// A run that has met its fault.
pub struct Spoilt {
    pub fault: Fault,
    pub write: Request,
    pub outcome: Outcome,
    /// What `status` said after it.
    pub status: Status,
}

impl Spoilt {
    pub fn is_refusal_of(&self, path: &str) -> bool {
        self.fault == Fault::Refuse && self.write.path.contains(path)
    }
}

/// The sample is the same in every run. Where it starts depends on the test and the fault, so that
/// sweeps of like commands meet different writes, and it is never empty.
fn chosen_writes(fault: Fault, least_writes: usize) -> Vec<usize> {
    match std::env::var("CHANNELS_TEST_WRITES").as_deref() {
        Ok("all") => (0..=MOST_WRITES).collect(),
        Ok(list) => list.split(',').map(|at| at.parse().unwrap()).collect(),
        Err(_) => {
            let stride = least_writes.clamp(1, STRIDE);
            let test = std::thread::current().name().map_or(0, str::len);
            let first = (test + fault as usize * (stride / 2)) % stride;
            (first..MOST_WRITES + stride).step_by(stride).collect()
        }
    }
}

/// For each fault and each chosen write: `begin` resets the cluster and gives the command, the command
/// meets the fault, the invariants are checked, and `go_on` does the rest. One case that fails stops
/// no other, since which of them fail says much about why.
pub fn sweep(
    scenario: &Resettable,
    faults: &[Fault],
    least_writes: usize,
    begin: impl Fn() -> Run,
    go_on: impl Fn(&Spoilt),
) {
    let mut failed = Vec::new();
    for &fault in faults {
        for at in chosen_writes(fault, least_writes) {
            assert!(at < MOST_WRITES, "the writes do not end");
            let (outcome, write) = scenario.traffic.spoil(begin(), fault, at);
            let Some(write) = write else {
                assert!(at >= least_writes, "only {at} writes: {outcome}");
                break;
            };
            let case = format!("{fault:?} at write {at}: {} {}", write.method, write.path);
            let rest = || {
                go_on(&Spoilt {
                    fault,
                    write,
                    outcome: outcome.clone(),
                    status: check(scenario),
                })
            };
            if catch_unwind(AssertUnwindSafe(rest)).is_err() {
                println!("The run that met the fault: {outcome}");
                failed.push(case);
            }
        }
    }
    assert!(failed.is_empty(), "these cases failed: {failed:#?}");
}
