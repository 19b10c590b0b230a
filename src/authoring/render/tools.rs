//! Runs the user's own programs, with no shell.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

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
    #[error("`{0}` failed:\n{1}")]
    Failed(String, String),
    #[error("cannot run the renderer: {0}")]
    Io(#[from] io::Error),
    #[error("{}", .0.located("the rendered manifest"))]
    Invalid(Diagnostic),
    /// It says why one manifest cannot stand for the chart.
    #[error("{0}")]
    Refused(String),
}

/// What the program prints, or `None` if it is not installed.
pub fn run(command: &mut Command) -> Result<Option<Vec<u8>>, RenderError> {
    match command.stdin(Stdio::null()).output() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error.into()),
        Ok(output) if output.status.success() => Ok(Some(output.stdout)),
        Ok(output) => {
            let said = String::from_utf8_lossy(&output.stderr);
            let verb = command.get_args().next().unwrap_or_default();
            Err(RenderError::Failed(
                format!("{} {}", command.get_program().display(), verb.display()),
                shortened(said.trim(), 2000).into_owned(),
            ))
        }
    }
}

/// `source` is relative to `folder`.
pub fn kustomize(folder: &Path, source: &str) -> Result<Vec<u8>, RenderError> {
    let build = |program, verb| {
        run(Command::new(program)
            .args([verb, "--", source])
            .current_dir(folder))
    };
    match build("kustomize", "build")? {
        Some(output) => Ok(output),
        None => build("kubectl", "kustomize")?.ok_or(RenderError::NoKustomize),
    }
}
