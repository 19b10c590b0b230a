//! Child processes and directories that cannot outlive this process, even if it is killed.
//!
//! Each has a watchdog that reads a pipe from us, which the kernel closes however we end.

use std::ffi::OsStr;
use std::fs::File;
use std::io::PipeWriter;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

/// Forks the watchdog, which ends the process group, then becomes the program.
const WATCHED: &str = r#"exec 3<&0 <"$0"
(trap '' INT TERM; read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 &
exec "$@" 3<&-"#;

/// The pause lets the processes that write to the directory die first.
const REMOVE_AT_EXIT: &str = r#"read -r _; sleep 1; rm -rf "$0""#;

/// A running program, killed on drop.
pub struct Process {
    child: Child,
    _lifeline: PipeWriter,
}

impl Process {
    /// Starts `program` with no input, appending all its output to `log`. `configure` adds its
    /// arguments and environment.
    pub fn start(
        program: impl AsRef<OsStr>,
        log: &Path,
        configure: impl FnOnce(&mut Command),
    ) -> Self {
        let log = File::options().create(true).append(true).open(log);
        let log = log.expect("a log file");
        Self::reading(Path::new("/dev/null"), program, |command| {
            command.stdout(log.try_clone().expect("a log file"));
            command.stderr(log);
            configure(command);
        })
    }

    /// Starts `program` with the file `input` as its standard input.
    pub fn reading(
        input: &Path,
        program: impl AsRef<OsStr>,
        configure: impl FnOnce(&mut Command),
    ) -> Self {
        let (watched, lifeline) = std::io::pipe().expect("a pipe");
        let mut command = Command::new("/bin/sh");
        command.args(["-c", WATCHED]).arg(input).arg(program);
        configure(&mut command);
        let child = command.stdin(watched).process_group(0).spawn();
        Self {
            child: child.expect("/bin/sh to start"),
            _lifeline: lifeline,
        }
    }

    /// The program's process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// How it ended, or `None` while it runs.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the child's status")
    }

    /// A handle with which another thread can signal it, for as long as `self` lives.
    pub fn signaller(&self) -> Signaller {
        Signaller { group: self.id() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// What can be sent to a [`Process`].
#[derive(Clone, Copy, Debug)]
#[repr(i32)]
pub enum Signal {
    /// SIGINT, as from Ctrl-C.
    Interrupt = libc::SIGINT,
    /// SIGTERM.
    Terminate = libc::SIGTERM,
    /// SIGKILL.
    Kill = libc::SIGKILL,
    /// SIGSTOP.
    Freeze = libc::SIGSTOP,
    /// SIGCONT.
    Thaw = libc::SIGCONT,
}

/// Sends signals to one [`Process`].
#[derive(Clone, Copy, Debug)]
pub struct Signaller {
    /// The watchdog keeps the group's id from being reused once the program has ended.
    group: u32,
}

impl Signaller {
    /// Sends the signal, without waiting for its effect.
    #[allow(unsafe_code)]
    pub fn send(self, signal: Signal) {
        let id = self.group.cast_signed();
        // The watchdog must stay awake, and ignores the polite signals.
        let target = match signal {
            Signal::Freeze | Signal::Thaw => id,
            Signal::Interrupt | Signal::Terminate | Signal::Kill => -id,
        };
        // SAFETY: `kill` takes no pointers.
        unsafe { libc::kill(target, signal as i32) };
    }
}

/// A temporary directory that is removed even if it is never dropped.
pub struct Scratch {
    path: PathBuf,
    watchdog: Child,
}

impl Scratch {
    /// Makes an empty directory that only its owner can read.
    pub fn create() -> Self {
        let directory = tempfile::Builder::new()
            .prefix("channels-")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir();
        let path = directory.expect("a temporary directory").keep();
        let watchdog = Command::new("/bin/sh")
            .args(["-c", REMOVE_AT_EXIT])
            .arg(&path)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .expect("/bin/sh to start");
        Self { path, watchdog }
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes a file, making its folders. A concurrent reader sees the old content or the new.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path.join(name);
        std::fs::create_dir_all(path.parent().unwrap_or(&self.path)).expect("a folder");
        let draft = self.path.join(crate::unique(".draft"));
        std::fs::write(&draft, content).expect("a file to be written");
        std::fs::rename(&draft, &path).expect("a file to be renamed");
        path
    }

    /// A file's text, which is empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path.join(name)).unwrap_or_default()).into()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.path);
        let _ = self.watchdog.kill();
        let _ = self.watchdog.wait();
    }
}
