//! Running the `channels` binary, or any other, as a user would.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::File;
use std::path::PathBuf;

use reqwest::blocking::Client;
use serde_json::Value;

use crate::{IS_TEST, Port, Process, Scratch, Signal, Signaller, wait};

/// The `channels` binary that was built with the running test, example or benchmark.
pub fn binary() -> PathBuf {
    std::env::var_os("CARGO_BIN_EXE_channels").map_or_else(
        || {
            let this = std::env::current_exe().expect("this program's path");
            let profile = this.ancestors().nth(2).expect("a target directory");
            profile.join("channels")
        },
        PathBuf::from,
    )
}

/// A run of the binary with no cluster configured.
pub fn channels(arguments: &[&str]) -> Run {
    Run::of(binary(), arguments)
}

/// A command line, to be run in a clean environment with an empty `HOME`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Run {
    program: PathBuf,
    arguments: Vec<OsString>,
    environment: Vec<(OsString, OsString)>,
    directory: Option<PathBuf>,
    input: Vec<u8>,
}

impl Run {
    /// A run of any program.
    pub fn of(program: impl Into<PathBuf>, arguments: &[&str]) -> Self {
        Self {
            program: program.into(),
            arguments: arguments.iter().map(OsString::from).collect(),
            environment: Vec::new(),
            directory: None,
            input: Vec::new(),
        }
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        let arguments = arguments.into_iter().map(|word| word.as_ref().into());
        self.arguments.extend(arguments);
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment.push((name.into(), value.as_ref().into()));
        self
    }

    /// Sets the working directory, which is otherwise ours.
    pub fn in_directory(mut self, directory: impl Into<PathBuf>) -> Self {
        self.directory = Some(directory.into());
        self
    }

    /// Sets the standard input, which is otherwise empty.
    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = input.into();
        self
    }

    /// Runs it to its end.
    #[track_caller]
    pub fn run(self) -> Outcome {
        self.spawn().wait()
    }

    /// Starts it in the background with `--listen` on a free port, and waits until that answers.
    #[track_caller]
    pub fn serve(self) -> Running {
        let port = Port::reserve();
        let address = port.address();
        let mut running = self.args([format!("--listen={address}")]).spawn();
        running.listener = Some((port, crate::http_client(None)));
        let listens = wait::poll(|| match running.process.status() {
            Some(_) => Some(false),
            None => std::net::TcpStream::connect(address).ok().map(|_| true),
        });
        assert!(listens == Some(true), "it did not listen on {address}");
        running
    }

    /// Starts it in the background.
    pub fn spawn(self) -> Running {
        let files = Scratch::create();
        let input = files.write("stdin", &self.input);
        let output = |name| File::create(files.path().join(name)).expect("an output file");
        let process = Process::reading(&input, &self.program, |command| {
            command.args(&self.arguments).env_clear();
            command.env("HOME", files.path());
            command.env("PATH", "/usr/bin:/bin");
            // No test may ask the machine that it runs on for cloud credentials.
            command.env("AWS_EC2_METADATA_DISABLED", "true");
            // Helm, kubectl and sops then take less time.
            if IS_TEST {
                command.env("GOGC", "400");
            }
            command.envs(self.environment.iter().cloned());
            command.stdout(output("stdout")).stderr(output("stderr"));
            if let Some(directory) = &self.directory {
                command.current_dir(directory);
            }
        });
        Running {
            command: format!("{} {:?}", self.program.display(), self.arguments),
            process,
            files,
            listener: None,
        }
    }
}

/// A program in the background. It is killed on drop, and its output is shown if the test failed.
pub struct Running {
    command: String,
    process: Process,
    files: Scratch,
    listener: Option<(Port, Client)>,
}

impl Running {
    /// The process id.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        self.files.read("stdout")
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        self.files.read("stderr")
    }

    /// Waits until its standard error holds `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        crate::wait_for(&format!("{text:?} in the log"), || {
            self.log().contains(text)
        });
    }

    /// The URL of a path on its `--listen` address. It needs [`Run::serve`].
    #[track_caller]
    pub fn url(&self, path: &str) -> String {
        let (port, _) = self.listener.as_ref().expect("a run started with serve()");
        format!("http://{}{path}", port.address())
    }

    /// The status and body of a `GET` on its `--listen` address. It needs [`Run::serve`].
    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, String) {
        let (port, client) = self.listener.as_ref().expect("a run started with serve()");
        let reply = client.get(format!("http://{}{path}", port.address()));
        let reply = reply.send().expect("an answer from the loop");
        (reply.status().as_u16(), reply.text().expect("a body"))
    }

    /// Waits until `path` answers with `status` and a body that holds `text`. Returns the body.
    #[track_caller]
    pub fn wait_for_probe(&self, path: &str, status: u16, text: &str) -> String {
        let mut last = Default::default();
        let seen = wait::poll(|| {
            last = self.get(path);
            (last.0 == status && last.1.contains(text)).then_some(())
        });
        assert!(
            seen.is_some(),
            "{path} never gave {status} with {text:?}; its last answer was {last:?}"
        );
        last.1
    }

    /// The sum of the samples in `/metrics` that have this name, or this name and these labels.
    /// With no such sample it is NaN, which equals nothing, so a missing series never passes for 0.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        let (_, metrics) = self.get("/metrics");
        metrics
            .lines()
            .filter_map(|line| line.strip_prefix(series))
            .filter(|rest| rest.starts_with([' ', '{']))
            .filter_map(|rest| rest.rsplit(' ').next()?.parse::<f64>().ok())
            .reduce(|sum, sample| sum + sample)
            .unwrap_or(f64::NAN)
    }

    /// A handle with which another thread, such as a proxy's rule, can signal it.
    pub fn signaller(&self) -> Signaller {
        self.process.signaller()
    }

    /// Whether it has yet to end.
    pub fn is_running(&mut self) -> bool {
        self.process.status().is_none()
    }

    /// Sends SIGTERM and waits for the end.
    #[track_caller]
    pub fn terminate(self) -> Outcome {
        self.signaller().send(Signal::Terminate);
        self.wait()
    }

    /// Sends SIGKILL and waits for the end.
    #[track_caller]
    pub fn kill(self) -> Outcome {
        self.signaller().send(Signal::Kill);
        self.wait()
    }

    /// Waits for the end.
    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        let status = crate::wait_for_value("the program to end", || self.process.status());
        Outcome {
            command: self.command.clone(),
            code: status.code(),
            stdout: self.stdout(),
            stderr: self.log(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let (stdout, stderr) = (self.stdout(), self.log());
            eprintln!("{}\n--- stdout\n{stdout}--- stderr\n{stderr}", self.command);
        }
    }
}

/// How a run ended. Each assertion shows all of it on failure, and returns it for the next.
#[derive(Clone, Debug)]
pub struct Outcome {
    command: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Outcome {
    /// Asserts exit code 0.
    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    /// Asserts the exit code.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == Some(code), "expected exit {code}: {self}");
        self
    }

    /// Asserts that standard output holds `text`.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} in stdout: {self}");
        self
    }

    /// Asserts that standard error holds `text`.
    #[track_caller]
    pub fn logs(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in stderr: {self}");
        self
    }

    /// Asserts that either stream holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let said = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(said, "no {text:?}: {self}");
        self
    }

    /// Asserts that neither stream holds `text`.
    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        let said = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(!said, "unwanted {text:?}: {self}");
        self
    }

    /// Standard output as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("stdout is not JSON ({error}): {self}"),
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} ended with {:?}", self.command, self.code)?;
        write!(f, "--- stdout\n{}--- stderr\n{}", self.stdout, self.stderr)
    }
}
