//! SIGKILL at every write, and a refusal of every write. The invariants hold after each, and the
//! next runs end where an undisturbed run does.

mod by_hand;
mod changes;
mod notices;
mod protected;
mod takeover;

use testkit::Run;

use super::invariants::check;
use super::resettable::Resettable;
use super::snapshot::Snapshot;
use super::subject::{Kind, Revision};
use super::sweep::Spoilt;
use super::traffic::Fault;

const BOTH: &[Fault] = &[Fault::Kill, Fault::Refuse];
const FIRST: Revision = Revision::App(1, Kind::Plain);
const SECOND: Revision = Revision::App(2, Kind::Plain);
const THIRD: Revision = Revision::App(3, Kind::Plain);
/// Protection with a deadline that no test reaches.
const LATE: &str = "--rollback-on-failure=1h";
const BRIEFLY: &str = "--min-ready=100ms";
const HISTORY: &str = "history/";

fn waiting(run: Run) -> Run {
    run.args(["--wait", "--timeout=1m"])
}

/// Checks the invariants, and takes a snapshot.
fn checked(scenario: &Resettable) -> Snapshot {
    Snapshot::with_status(scenario, check(scenario))
}

/// History that cannot be written is only a warning, and what became of a revision is then lost.
fn excused(spoilt: &Spoilt) -> Vec<&'static str> {
    match spoilt.is_refusal_of("/kube-system/secrets") {
        true => vec![HISTORY],
        false => Vec::new(),
    }
}
