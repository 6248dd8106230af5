//! Installing what the tasks need: Debian packages, and tools that are kept in a cache.

use std::env;
use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::geteuid;
use xshell::{Cmd, Shell, cmd};

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// Outside `target`, so that `cargo clean` and a second checkout do not cost the downloads again.
pub fn cache() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(base.context("there is no home directory for the tool cache: set XDG_CACHE_HOME")?.join("witness-xtask"))
}

/// A command that runs as root, through sudo if need be.
pub fn as_root<'a>(shell: &'a Shell, program: impl AsRef<OsStr>) -> Cmd<'a> {
    let program = program.as_ref();
    if geteuid().is_root() { cmd!(shell, "{program}") } else { cmd!(shell, "sudo {program}") }
}

/// Installs those of the Debian packages that are missing.
pub fn packages(shell: &Shell, names: &[&str]) -> Result<()> {
    let format = "${db:Status-Status}";
    let missing: Vec<&str> = (names.iter().copied())
        .filter(|name| {
            let status = cmd!(shell, "dpkg-query --show --showformat {format} {name}").ignore_stderr().read();
            !status.is_ok_and(|status| status == "installed")
        })
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    let install = ["DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-qy", "--no-install-recommends"];
    as_root(shell, "apt-get")
        .args(["update", "-q"])
        .run()
        .and_then(|()| as_root(shell, "env").args(install).args(&missing).run())
        .with_context(|| format!("cannot install the Debian packages {}", missing.join(", ")))
}

/// The cache directory `name`, which `build` fills unless an earlier run finished doing so.
pub fn cached(shell: &Shell, name: &str, build: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let directory = cache()?.join(name);
    let finished = directory.join(".finished");
    if !finished.exists() {
        shell.remove_path(&directory)?;
        shell.create_dir(&directory)?;
        build(&directory)?;
        shell.write_file(finished, "")?;
    }
    Ok(directory)
}

/// A name for [`cached`] that changes with the recipe.
pub fn versioned(name: &str, recipe: &str) -> String {
    format!("{name}-{:016x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(recipe))
}

/// The `bin` directory of a Python environment with the peers and the linters.
pub fn python(shell: &Shell) -> Result<PathBuf> {
    python_with(shell, "tests/peers/requirements.txt")
}

/// CrewAI holds its dependencies at versions of its own.
pub fn python_with_crewai(shell: &Shell) -> Result<PathBuf> {
    python_with(shell, "tests/peers/requirements-crewai.txt")
}

fn python_with(shell: &Shell, requirements: &str) -> Result<PathBuf> {
    packages(shell, &["python3", "python3-venv"])?;
    let environment = cached(shell, &versioned("python", &shell.read_file(requirements)?), |directory| {
        cmd!(shell, "/usr/bin/python3 -m venv {directory}").run()?;
        Ok(cmd!(shell, "{directory}/bin/pip install --quiet --requirement {requirements}").run()?)
    })?;
    Ok(environment.join("bin"))
}

/// For `env`, since sudo does not pass the environment on.
pub fn assignment(variable: &str, value: impl AsRef<OsStr>) -> OsString {
    [variable.as_ref(), value.as_ref()].join("=".as_ref())
}
