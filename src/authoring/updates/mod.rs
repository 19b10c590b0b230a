//! Which versions of its charts a channel could move to.

mod catalog;
mod index;
mod newer;
mod report;
mod survey;
mod upgrade;

pub use catalog::refresh_helms_index;
pub use newer::Policy;
pub use report::{Report, Row, State, Step};
pub use survey::Survey;
