//! `cargo xtask test`

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Args;
use xshell::{Shell, cmd};

use crate::binaries::Binaries;
use crate::guest::Guest;
use crate::setup::{self, assignment};
use crate::{probes, seaweed, shared};

/// The tests of `peers` that read the public test data.
const READS_SHARED: &str = "shared::";

#[derive(Args)]
pub struct Test {
    /// Also what is too slow for CI
    #[arg(long)]
    all: bool,
    /// Only the recording of a real OpenClaw
    #[arg(long, conflicts_with = "all")]
    openclaw: bool,
}

impl Test {
    pub fn run(&self, shell: &Shell) -> Result<()> {
        let shared = shared::data()?;
        setup::packages(shell, &["build-essential"])?;
        if self.openclaw {
            let shared = shared.context(shared::NO_RIG)?;
            return openclaw(shell, &Binaries::build(shell)?, &shared);
        }
        setup::packages(
            shell,
            &[
                "strace",
                "bsdutils",
                "util-linux",
                "iproute2",
                "tmux",
                "sudo",
                "curl",
                "git",
                "procps",
                "chromium",
                "openssl",
                "faketime",
            ],
        )?;
        let python = setup::python(shell)?;
        lint(shell, &python)?;
        check_auditors_build(shell)?;
        cmd!(shell, "cargo test --locked --workspace").run()?;

        let binaries = Binaries::build(shell)?;
        for test in ["kernel", "cli"] {
            setup::as_root(shell, binaries.test(test)?).run()?;
        }
        if self.all {
            setup::as_root(shell, binaries.test("stress")?).arg("--test-threads=1").run()?;
        }
        let peers = setup::as_root(shell, "env")
            .arg(assignment("WITNESS_PYTHON", python.join("python")))
            .arg(assignment("WITNESS_CREWAI", setup::python_with_crewai(shell)?.join("python")))
            .arg(assignment("WITNESS_WEED", seaweed::install(shell)?))
            .arg(assignment("WITNESS_TOOLS", everyday_tools(shell)?));
        match &shared {
            Some(shared) => peers.arg(assignment("WITNESS_SHARED", shared)).arg(binaries.test("peers")?).run()?,
            None => peers.arg(binaries.test("peers")?).args(["--skip", READS_SHARED]).run()?,
        }
        Guest::for_tests(self.all).run(shell, &binaries)?;

        match &shared {
            Some(shared) if self.all => openclaw(shell, &binaries, shared),
            Some(_) => Ok(()),
            None => {
                println!("Left out, because WITNESS_SHARED is not set and there is no ../shared:");
                for (test, filter) in [("peers", READS_SHARED), ("openclaw", "")] {
                    shell.cmd(binaries.test(test)?).args(["--list", "--format", "terse", filter]).quiet().run()?;
                }
                Ok(())
            }
        }
    }
}

/// A PATH with cargo and npm in it.
fn everyday_tools(shell: &Shell) -> Result<String> {
    let npm = || cmd!(shell, "which npm").read();
    if npm().is_err() {
        setup::packages(shell, &["npm"])?;
    }
    Ok(format!("{}/bin:{}", cmd!(shell, "rustc --print sysroot").read()?, npm()?.trim_end_matches("/npm")))
}

fn lint(shell: &Shell, python: &Path) -> Result<()> {
    cmd!(shell, "cargo fmt --all --check").run()?;
    let deny = ["--", "-D", "warnings"];
    cmd!(shell, "cargo clippy --locked --workspace --all-targets {deny...}").run()?;
    cmd!(shell, "cargo clippy --locked --workspace --test '*' --bench '*' {deny...}").run()?;
    cmd!(shell, "cargo clippy --locked --package witness --no-default-features --all-targets {deny...}").run()?;
    cmd!(shell, "{python}/ruff check --no-cache").run()?;
    cmd!(shell, "{python}/ruff format --no-cache --check").run()?;
    cmd!(shell, "{python}/mypy --strict --ignore-missing-imports --cache-dir target/mypy tests/bench examples")
        .run()?;
    let toolchain = probes::Toolchain::install(shell)?;
    toolchain.clippy()?;
    toolchain.check_object()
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

fn openclaw(shell: &Shell, binaries: &Binaries, shared: &Path) -> Result<()> {
    let variables = shared::install_openclaw(shell, shared)?;
    // The runs share one installation.
    Ok(setup::as_root(shell, "env").args(variables).arg(binaries.test("openclaw")?).arg("--test-threads=1").run()?)
}
