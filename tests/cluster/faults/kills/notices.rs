//! A notice is never lost, and is repeated only by a runner that dies between sending and noting it.

use testkit::{Receiver, Run};

use super::{FIRST, SECOND};
use crate::faults::resettable::Resettable;
use crate::faults::sweep::sweep;
use crate::faults::traffic::Fault;

#[test]
fn an_upgrade_is_told() {
    let (scenario, receiver) = (
        &Resettable::new(),
        std::cell::RefCell::new(Receiver::start()),
    );
    let notifying = |run: Run| run.args(["--notify", &receiver.borrow().webhook()]);
    let upgrade = || notifying(scenario.apply(SECOND));
    let begin = || {
        receiver.replace(Receiver::start());
        scenario.reset_to(FIRST);
        notifying(scenario.apply(FIRST)).run().succeeds();
        upgrade()
    };
    sweep(scenario, &[Fault::Kill], 9, begin, |_| {
        let sent = receiver.borrow().notices().len();
        let repeats = sent.min(scenario.settle_outbox());
        upgrade().run().succeeds();
        assert_eq!(
            receiver.borrow().headlines(),
            vec!["Updated subject 2.0.0"; 1 + repeats]
        );
    });
}
