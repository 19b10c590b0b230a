//! The time and peak memory of a command.
//!
//! The kernel counts a parent's memory in its child's peak. So the benchmark, which is large,
//! starts a small copy of itself to be that parent.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use testkit::Scratch;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Cost {
    pub seconds: f64,
    pub megabytes: f64,
    pub cpu_seconds: f64,
    pub failed: bool,
}

impl Cost {
    /// The cost of one command and then the other.
    pub fn then(self, next: Self) -> Self {
        Self {
            seconds: self.seconds + next.seconds,
            megabytes: self.megabytes.max(next.megabytes),
            cpu_seconds: self.cpu_seconds + next.cpu_seconds,
            failed: self.failed || next.failed,
        }
    }
}

pub fn this_program() -> PathBuf {
    std::env::current_exe().expect("this program's path")
}

/// Runs a command against a cluster. If it fails, the end of its log is shown.
pub fn cost_of(
    program: &Path,
    arguments: &[impl AsRef<OsStr>],
    kubeconfig: &Path,
    home: &Scratch,
) -> Cost {
    let mut parent = Command::new(this_program());
    parent.args(["measure", "--"]).arg(program).args(arguments);
    parent.env_clear().env("HOME", home.path());
    // `kubectl diff` runs `diff`.
    parent.env("PATH", "/usr/bin:/bin");
    let output = parent.env("KUBECONFIG", kubeconfig).output();
    let output = output.expect("the benchmark to start itself");
    let log = String::from_utf8_lossy(&output.stderr);
    let cost: Cost = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{log}"));
    if cost.failed {
        let lines: Vec<_> = log.lines().collect();
        let end = lines[lines.len().saturating_sub(5)..].join("\n");
        eprintln!("{} failed:\n{end}", program.display());
    }
    cost
}

pub fn main(command: &[OsString]) -> ExitCode {
    let mut child = Command::new(&command[0]);
    child.args(&command[1..]).stdout(Stdio::null());
    let start = Instant::now();
    match child.status() {
        Ok(status) => {
            let (peak_bytes, cpu_seconds) = usage_of_children();
            let cost = Cost {
                seconds: start.elapsed().as_secs_f64(),
                megabytes: peak_bytes / 1e6,
                cpu_seconds,
                // Both kinds of `diff` exit 1 for a difference.
                failed: !(status.success()
                    || (status.code() == Some(1)
                        && command.get(1).is_some_and(|verb| verb == "diff"))),
            };
            println!("{}", serde_json::to_string(&cost).expect("JSON"));
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("cannot run {}: {error}", command[0].display());
            ExitCode::FAILURE
        }
    }
}

/// The peak memory in bytes, and the CPU time in seconds.
#[allow(unsafe_code)]
fn usage_of_children() -> (f64, f64) {
    // SAFETY: all zeroes is a valid `rusage`, and `getrusage` writes only within it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        usage
    };
    let unit = if cfg!(target_os = "macos") { 1 } else { 1024 };
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    (
        (usage.ru_maxrss * unit) as f64,
        seconds(usage.ru_utime) + seconds(usage.ru_stime),
    )
}

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}
