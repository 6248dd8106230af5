//! Building the programs and the tests, and finding where cargo put them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

/// By the name of the target, with `test:` before that of a test.
pub struct Binaries(BTreeMap<String, PathBuf>);

impl Binaries {
    pub fn build(shell: &Shell) -> Result<Self> {
        Self::with(shell, &["--test", "*"])
    }

    pub fn programs_only(shell: &Shell) -> Result<Self> {
        Self::with(shell, &[])
    }

    pub fn for_bench(shell: &Shell) -> Result<Self> {
        Self::with(shell, &["--release", "--bench", "bench"])
    }

    /// In one call, so that cargo builds each crate with one set of features.
    fn with(shell: &Shell, options: &[&str]) -> Result<Self> {
        let targets = [&["--workspace", "--exclude", "xtask", "--bins"], options].concat();
        let messages =
            cmd!(shell, "cargo build --locked {targets...} --message-format json-render-diagnostics").read()?;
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
