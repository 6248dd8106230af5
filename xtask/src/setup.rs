//! Installing what the tasks need: Debian packages, and tools that are kept in a cache.

use std::env;
use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;
use xshell::{Cmd, Shell, cmd};

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

pub fn target() -> PathBuf {
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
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
    let missing = Vec::from_iter(names.iter().copied().filter(|name| installed_version(shell, name).is_none()));
    if missing.is_empty() { Ok(()) } else { apt_install(shell, &[], &[], &missing) }
}

/// Installs `name` in version `least` or later, which on Debian 12 may take its backports.
pub fn package_since(shell: &Shell, name: &str, least: &str) -> Result<()> {
    const SOURCES: &str = "deb http://deb.debian.org/debian bookworm main\n\
                           deb http://deb.debian.org/debian bookworm-backports main\n";
    packages(shell, &[name])?;
    let version = installed_version(shell, name).unwrap_or_default();
    if cmd!(shell, "dpkg --compare-versions {version} ge {least}").quiet().run().is_ok() {
        return Ok(());
    }
    ensure!(shell.read_file("/etc/os-release")?.contains("bookworm"), "install {name} {least} or later");
    // A list for this one call leaves the machine's own sources as they are.
    let scratch = shell.create_temp_dir()?;
    let list = scratch.path().join("backports.list");
    shell.write_file(&list, SOURCES)?;
    let list = format!("-oDir::Etc::SourceList={}", list.display());
    let sources = [&list, "-oDir::Etc::SourceParts=/dev/null", "-oAPT::Get::List-Cleanup=false"];
    apt_install(shell, &sources, &["--target-release=bookworm-backports"], &[name])
}

fn installed_version(shell: &Shell, name: &str) -> Option<String> {
    let format = "${db:Status-Status} ${Version}";
    let state = cmd!(shell, "dpkg-query --show --showformat {format} {name}").ignore_stderr().read().ok()?;
    state.strip_prefix("installed ").map(str::to_owned)
}

fn apt_install(shell: &Shell, sources: &[&str], options: &[&str], names: &[&str]) -> Result<()> {
    let apt = || as_root(shell, "env").args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qy"]).args(sources);
    (apt().arg("update").run())
        .and_then(|()| apt().args(["install", "--no-install-recommends"]).args(options).args(names).run())
        .with_context(|| format!("cannot install the Debian packages {}", names.join(", ")))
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
