//! What the operations of every addon are planned from.

use super::desired::DesiredAddon;
use super::facts::PassFacts;
use super::live::LiveState;
use super::owners::Owners;

pub struct Planner<'a> {
    pub pass: &'a PassFacts,
    pub addons: &'a [DesiredAddon],
    pub live: &'a LiveState,
    pub owners: &'a Owners<'a>,
}
