//! The checks that run no test.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{conda, probes, setup};

pub fn run(shell: &Shell) -> Result<()> {
    cmd!(shell, "cargo fmt --all --check").run()?;
    let deny = ["--", "-D", "warnings"];
    cmd!(shell, "cargo clippy --locked --workspace --features witness-fuzz/run --all-targets {deny...}").run()?;
    cmd!(shell, "cargo clippy --locked --workspace --features witness-fuzz/run --test '*' --bench '*' {deny...}")
        .run()?;
    cmd!(shell, "cargo clippy --locked --package witness --no-default-features --all-targets {deny...}").run()?;
    let python = setup::python(shell)?;
    cmd!(shell, "{python}/ruff check --no-cache").run()?;
    cmd!(shell, "{python}/ruff format --no-cache --check").run()?;
    cmd!(shell, "{python}/mypy --strict --ignore-missing-imports --cache-dir target/mypy tests/bench examples")
        .run()?;
    let tools = conda::CARGO_DENY.install(shell)?;
    cmd!(shell, "{tools}/bin/cargo-deny --locked --workspace check licenses").run()?;
    let toolchain = probes::Toolchain::install(shell)?;
    toolchain.clippy()?;
    toolchain.check_object()?;
    check_auditors_build(shell)
}

fn check_auditors_build(shell: &Shell) -> Result<()> {
    const UNWANTED: [&str; 7] = ["aya", "tokio", "mio", "socket2", "hyper", "reqwest", "object_store"];
    const LINUX_OR_NETWORK: [&str; 2] = ["inotify", "socket"];
    let format = "{lib} {f}";
    let tree = cmd!(shell, "cargo tree --locked -p witness --no-default-features -e normal --prefix none -f {format}")
        .read()?;
    for (name, features) in tree.lines().filter_map(|line| line.split_once(' ')) {
        let is_particular = name == "nix" && LINUX_OR_NETWORK.iter().any(|feature| features.contains(feature));
        ensure!(!UNWANTED.contains(&name) && !is_particular, "the auditor's build has {name} ({features})");
    }
    Ok(())
}
