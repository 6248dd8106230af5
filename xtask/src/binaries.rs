//! Building the programs and the tests, and finding where cargo put them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

use crate::architecture::Architecture;
use crate::setup;

/// In one call, so that cargo builds each crate with one set of features.
const ALL: [&str; 4] = ["--workspace", "--exclude", "xtask", "--bins"];

/// By the name of the target, with `test:` before that of a test.
pub struct Binaries(BTreeMap<String, PathBuf>);

impl Binaries {
    pub fn build(shell: &Shell) -> Result<Self> {
        Self::for_tests(shell, Architecture::OWN)
    }

    pub fn for_tests(shell: &Shell, architecture: Architecture) -> Result<Self> {
        let tests: &[_] =
            if architecture == Architecture::OWN { &["--test=*"] } else { &["--test=kernel", "--test=guest"] };
        Self::of(cargo_build(shell, architecture)?.args(ALL).args(tests))
    }

    pub fn programs_only(shell: &Shell) -> Result<Self> {
        Self::of(cargo_build(shell, Architecture::OWN)?.args(ALL))
    }

    pub fn for_bench(shell: &Shell) -> Result<Self> {
        Self::of(cargo_build(shell, Architecture::OWN)?.args(ALL).args(["--release", "--bench", "bench"]))
    }

    pub fn for_release(shell: &Shell, architecture: Architecture) -> Result<Self> {
        Self::of(cargo_build(shell, architecture)?.args(["--release", "--package", "witness"]))
    }

    fn of(build: Cmd) -> Result<Self> {
        let messages = build.args(["--message-format", "json-render-diagnostics"]).read()?;
        let executable = |line| {
            let message: Value = serde_json::from_str(line).ok()?;
            let prefix = if message["target"]["kind"][0] != "bin" { "test:" } else { "" };
            Some((format!("{prefix}{}", message["target"]["name"].as_str()?), message["executable"].as_str()?.into()))
        };
        Ok(Self(messages.lines().filter_map(executable).collect()))
    }

    pub fn test(&self, name: &str) -> Result<&Path> {
        self.0.get(&format!("test:{name}")).map(PathBuf::as_path).with_context(|| format!("there is no test {name}"))
    }

    pub fn program(&self, name: &str) -> Result<&Path> {
        self.0.get(name).map(PathBuf::as_path).with_context(|| format!("there is no program {name}"))
    }

    pub fn programs(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.iter().filter_map(|(name, path)| (!name.starts_with("test:")).then_some(path))
    }
}

fn cargo_build(shell: &Shell, architecture: Architecture) -> Result<Cmd<'_>> {
    setup::packages(shell, &["build-essential"])?;
    let (build, target) = (cmd!(shell, "cargo build --locked"), architecture.rust());
    if architecture == Architecture::OWN {
        return Ok(build);
    }
    setup::packages(shell, &[&format!("crossbuild-essential-{}", architecture.debian())])?;
    let linker = format!("--config=target.{target}.linker='{}'", architecture.tool("gcc"));
    let (build, library) =
        (build.args(["--target", &target, &linker]), cmd!(shell, "rustc --print target-libdir --target {target}"));
    if Path::new(&library.read()?).exists() || cmd!(shell, "rustup target add {target}").ignore_stderr().run().is_ok() {
        return Ok(build);
    }
    // With no standard library to be had for that machine, it is built from source.
    Ok(build.arg("-Zbuild-std").env("RUSTC_BOOTSTRAP", "1"))
}
