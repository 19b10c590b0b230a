//! Flags of kOps's program that mean nothing here, accepted so that no command line has to change.

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

const WITH_VALUE: [&str; 8] = [
    "config",
    "stderrthreshold",
    "alsologtostderrthreshold",
    "vmodule",
    "log_dir",
    "log_file",
    "log_file_max_size",
    "log_backtrace_at",
];
const SWITCHES: [&str; 7] = [
    "logtostderr",
    "alsologtostderr",
    "add_dir_header",
    "skip_headers",
    "skip_log_headers",
    "one_output",
    "legacy_stderr_threshold_behavior",
];

pub struct Klog;

impl Args for Klog {
    fn augment_args(command: Command) -> Command {
        let hidden = |name: &'static str| Arg::new(name).long(name).global(true).hide(true);
        let switches = SWITCHES.map(|name| hidden(name).num_args(0..=1).require_equals(true));
        command.args(WITH_VALUE.map(hidden)).args(switches)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Klog {
    fn from_arg_matches(_: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self)
    }

    fn update_from_arg_matches(&mut self, _: &ArgMatches) -> Result<(), clap::Error> {
        Ok(())
    }
}
