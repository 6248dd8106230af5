//! `cargo xtask test`

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use xshell::{Shell, cmd};

use crate::binaries::Binaries;
use crate::guest::Guest;
use crate::{probes, setup};

/// The tests of `peers` that read the public test data.
const READS_SHARED: &str = "shared::";
/// Where the rig installs OpenClaw. Its throwaway user must be able to reach it.
const OPENCLAW_WORK: &str = "/var/tmp/witness-openclaw";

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
        let shared = shared_data()?;
        setup::packages(shell, &["build-essential"])?;
        if self.openclaw {
            let shared = shared.context("the OpenClaw rig is part of the shared test data: set WITNESS_SHARED")?;
            return openclaw(shell, &Binaries::build(shell)?, &shared);
        }
        setup::packages(shell, &["strace", "bsdutils", "util-linux", "iproute2", "tmux", "sudo"])?;
        let python = setup::python(shell)?;
        lint(shell, &python)?;
        cmd!(shell, "cargo test --locked --workspace").run()?;

        let binaries = Binaries::build(shell)?;
        for test in ["kernel", "cli"] {
            setup::as_root(shell, binaries.test(test)?).run()?;
        }
        if self.all {
            setup::as_root(shell, binaries.test("stress")?).arg("--test-threads=1").run()?;
        }
        let peers = setup::as_root(shell, "env").arg(assignment("WITNESS_PYTHON", &python.join("python")));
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

/// The public test data, which is no part of the project.
fn shared_data() -> Result<Option<PathBuf>> {
    let named = env::var_os("WITNESS_SHARED");
    let path = setup::workspace().join(named.as_deref().unwrap_or("../shared".as_ref()));
    let found = path.join("vectors").is_dir();
    ensure!(found || named.is_none(), "WITNESS_SHARED names {}, which has no test data", path.display());
    Ok(found.then(|| path.canonicalize()).transpose()?)
}

fn lint(shell: &Shell, python: &Path) -> Result<()> {
    cmd!(shell, "cargo fmt --all --check").run()?;
    let deny = ["--", "-D", "warnings"];
    cmd!(shell, "cargo clippy --locked --workspace --all-targets {deny...}").run()?;
    cmd!(shell, "cargo clippy --locked --workspace --test '*' {deny...}").run()?;
    cmd!(shell, "cargo clippy --locked --package witness --no-default-features --all-targets {deny...}").run()?;
    cmd!(shell, "{python}/ruff check --no-cache").run()?;
    cmd!(shell, "{python}/ruff format --no-cache --check").run()?;
    let toolchain = probes::Toolchain::install(shell)?;
    toolchain.clippy()?;
    toolchain.check_object()
}

fn openclaw(shell: &Shell, binaries: &Binaries, shared: &Path) -> Result<()> {
    setup::packages(shell, &["curl", "git", "iproute2", "procps", "python3"])?;
    cmd!(shell, "{shared}/openclaw/rig/setup.sh {OPENCLAW_WORK}").run()?;
    let variables = [assignment("WITNESS_SHARED", shared), assignment("WITNESS_OPENCLAW", OPENCLAW_WORK.as_ref())];
    // The runs share one installation.
    Ok(setup::as_root(shell, "env").args(variables).arg(binaries.test("openclaw")?).arg("--test-threads=1").run()?)
}

/// For `env`, since sudo does not pass the environment on.
fn assignment(variable: &str, value: &Path) -> OsString {
    [variable.as_ref(), value.as_os_str()].join("=".as_ref())
}
