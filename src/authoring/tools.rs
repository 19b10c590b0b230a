//! Runs the user's own `helm` and `kustomize`, with no shell.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::addon::recipe::{HelmRecipe, Recipe};
use crate::k8s::text::shortened;
use crate::yaml;

#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error(
        "`helm` is not on the PATH; install it, as https://helm.sh/docs/intro/install/ describes"
    )]
    NoHelm,
    #[error(
        "neither `kustomize` nor `kubectl` is on the PATH; install one, as https://kubectl.docs.kubernetes.io/installation/ describes"
    )]
    NoKustomize,
    #[error("`{0}` failed:\n{1}")]
    Failed(String, String),
    #[error("cannot run the renderer: {0}")]
    Io(#[from] io::Error),
}

/// The output of two runs of a recipe, which differ if it makes up values.
pub struct Renders {
    pub outputs: [Vec<u8>; 2],
    /// The chart's. Empty for a kustomization.
    pub version: String,
}

/// `None` if the program is not installed.
fn run(folder: &Path, program: &str, arguments: &[OsString]) -> Result<Option<Vec<u8>>, ToolError> {
    match Command::new(program)
        .args(arguments)
        .current_dir(folder)
        .stdin(Stdio::null())
        .output()
    {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error.into()),
        Ok(output) if output.status.success() => Ok(Some(output.stdout)),
        Ok(output) => {
            let said = String::from_utf8_lossy(&output.stderr);
            Err(ToolError::Failed(
                format!("{program} {}", arguments[0].display()),
                shortened(said.trim(), 2000).into_owned(),
            ))
        }
    }
}

/// Paths are relative to `folder`, the channel's.
pub fn render(
    recipe: &Recipe,
    folder: &Path,
    name: &str,
    namespace: &str,
) -> Result<Renders, ToolError> {
    match recipe {
        Recipe::Helm(helm) => render_chart(helm, folder, name, namespace),
        Recipe::Kustomize(source) => {
            let build = |program, verb: &str| {
                run(folder, program, &[verb.into(), "--".into(), source.into()])
            };
            let once = || match build("kustomize", "build")? {
                Some(output) => Ok(output),
                None => build("kubectl", "kustomize")?.ok_or(ToolError::NoKustomize),
            };
            Ok(Renders {
                outputs: [once()?, once()?],
                version: String::new(),
            })
        }
    }
}

fn render_chart(
    recipe: &HelmRecipe,
    folder: &Path,
    name: &str,
    namespace: &str,
) -> Result<Renders, ToolError> {
    // A value follows its flag after `=`, and the rest follows `--`, so none can pass for a flag.
    let helm = |verb: &[&str], flags: &[(&str, &str)], rest: &[&OsString]| {
        let flags = flags
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(flag, value)| format!("--{flag}={value}").into());
        let arguments: Vec<OsString> = verb
            .iter()
            .map(Into::into)
            .chain(flags)
            .chain(["--".into()])
            .chain(rest.iter().copied().cloned())
            .collect();
        run(folder, "helm", &arguments)?.ok_or(ToolError::NoHelm)
    };
    // It is fetched once, so that both renders are of one chart and Helm prints nothing else with them.
    let downloads = tempfile::tempdir()?;
    let mut chart = OsString::from(&recipe.chart);
    if !recipe.is_local() {
        let flags = [
            ("repo", &*recipe.repo),
            ("version", &recipe.version),
            ("destination", &downloads.path().to_string_lossy()),
            ("plain-http", if recipe.plain_http { "true" } else { "" }),
        ];
        helm(&["pull"], &flags, &[&chart])?;
        chart = downloads
            .path()
            .read_dir()?
            .next()
            .ok_or_else(|| io::Error::other("Helm fetched nothing"))??
            .path()
            .into();
    }
    let about = helm(&["show", "chart"], &[], &[&chart])?;
    let version =
        yaml::documents(&about).find_map(|it| Some(it.ok()?.value["version"].as_str()?.to_owned()));
    let mut flags = vec![
        ("namespace", namespace),
        ("kube-version", &recipe.kube_version),
        ("include-crds", "true"),
    ];
    flags.extend(recipe.values.iter().map(|file| ("values", file.as_str())));
    flags.extend(recipe.set.iter().map(|pair| ("set", pair.as_str())));
    let release = OsString::from(if recipe.release.is_empty() {
        name
    } else {
        &recipe.release
    });
    let once = || helm(&["template"], &flags, &[&release, &chart]);
    Ok(Renders {
        outputs: [once()?, once()?],
        version: version.unwrap_or_default(),
    })
}
