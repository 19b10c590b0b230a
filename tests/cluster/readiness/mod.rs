//! Live health and all that rests on it: the loop's probes, `status`, `--wait` and validation.

mod causes;
mod dependencies;
mod drift;
pub mod fixtures;
mod idle;
mod probes;
mod runners;
mod status;
mod story;
mod telemetry;
mod validate;
mod wait;
mod workloads;
