//! Runs the user's own programs, with no shell.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Output, Stdio};

use crate::addon::diagnostic::Diagnostic;
use crate::k8s::text::shortened;

#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    #[error(
        "`helm` is not on the PATH; install it, as https://helm.sh/docs/intro/install/ describes"
    )]
    NoHelm,
    #[error("Helm {0} cannot render against a stand-in for the cluster; install 3.13 or later")]
    OldHelm(String),
    #[error(
        "neither `kustomize` nor `kubectl` is on the PATH; install one, as https://kubectl.docs.kubernetes.io/installation/ describes"
    )]
    NoKustomize,
    #[error("`sops` is not on the PATH; install it, as https://getsops.io/docs/ describes")]
    NoSops,
    /// A file, and what `sops` has said of it.
    #[error(
        "{0} is needed to render, and cannot be decrypted; set SOPS_AGE_KEY_FILE to a key for it. {1}"
    )]
    Locked(String, String),
    #[error("`{0}` failed:\n{said}", said = shortened(.1, 2000))]
    Failed(String, String),
    #[error("cannot run the renderer: {0}")]
    Io(#[from] io::Error),
    #[error("{}", .0.located("the rendered manifest"))]
    Invalid(Diagnostic),
    /// It says why one manifest cannot stand for the chart.
    #[error("{0}")]
    Refused(String),
}

impl RenderError {
    pub fn of_decrypting(self, file: &str) -> Self {
        Self::Locked(file.to_owned(), self.to_string())
    }
}

fn output(command: &mut Command, input: &[u8]) -> io::Result<Output> {
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.stderr(Stdio::piped()).spawn()?;
    let pipe = child.stdin.take();
    std::thread::scope(|scope| {
        // A program that stops reading says why itself.
        scope.spawn(move || pipe.map(|mut pipe| pipe.write_all(input)));
        child.wait_with_output()
    })
}

/// What the program prints, or `None` if it is not installed.
pub fn run(command: &mut Command, input: &[u8]) -> Result<Option<Vec<u8>>, RenderError> {
    match output(command, input) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error.into()),
        Ok(output) if output.status.success() => Ok(Some(output.stdout)),
        Ok(output) => {
            let said = String::from_utf8_lossy(&output.stderr);
            let verb = command.get_args().next().unwrap_or_default();
            Err(RenderError::Failed(
                format!("{} {}", command.get_program().display(), verb.display()),
                said.trim().trim_start_matches("Error: ").to_owned(),
            ))
        }
    }
}

/// `source` is relative to `folder`.
pub fn kustomize(folder: &Path, source: &str) -> Result<Vec<u8>, RenderError> {
    let build = |program, verb| {
        run(
            Command::new(program)
                .args([verb, "--", source])
                .current_dir(folder),
            &[],
        )
    };
    match build("kustomize", "build")? {
        Some(output) => Ok(output),
        None => build("kubectl", "kustomize")?.ok_or(RenderError::NoKustomize),
    }
}
