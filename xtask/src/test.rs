//! `cargo xtask test`

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use xshell::{Cmd, Shell, cmd};

use crate::binaries::Binaries;
use crate::fuzz::Fuzz;
use crate::guest::Guest;
use crate::setup::{self, assignment};
use crate::{clean_root, conda, installs, lint, shared};

/// The tests of `peers` that read the public test data, and those that need OpenSearch.
const READS_SHARED: &str = "shared::";
const SHIPPING: &str = "shipping::";
const TOOLS: &str =
    "strace bsdutils util-linux iproute2 tmux sudo curl git procps chromium openssl faketime time man-db";

#[derive(Args)]
pub struct Test {
    /// Only these parts
    parts: Vec<Part>,
    /// Also what is too slow for CI
    #[arg(long)]
    all: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, ValueEnum)]
enum Part {
    Lint,
    Unit,
    Kernel,
    Cli,
    Peers,
    /// The last that CI runs. With --all it has both kernels, and every test
    Guest,
    Stress,
    Shipping,
    Openclaw,
    Fuzz,
    Arm64,
    Installs,
    CleanRoot,
}

impl Test {
    pub fn run(&self, shell: &Shell) -> Result<()> {
        let shared = shared::data()?;
        let is_usual =
            |part: &Part| (self.all || *part <= Part::Guest) && (shared.is_some() || *part != Part::Openclaw);
        let parts = match &self.parts[..] {
            [] => Part::value_variants().iter().copied().filter(is_usual).collect(),
            named => named.to_vec(),
        };
        setup::packages(shell, &Vec::from_iter(TOOLS.split(' ').chain(["build-essential"])))?;
        for part in &parts {
            let began = Instant::now();
            self.run_part(shell, *part, shared.as_deref())?;
            println!("{part:?} passed, in {} s", began.elapsed().as_secs());
        }
        if shared.is_none() && parts.contains(&Part::Peers) {
            println!("Left out, because WITNESS_SHARED is not set and there is no ../shared:");
            let binaries = Binaries::build(shell)?;
            for (test, filter) in [("peers", READS_SHARED), ("openclaw", "")] {
                shell.cmd(binaries.test(test)?).args(["--list", "--format", "terse", filter]).quiet().run()?;
            }
        }
        Ok(())
    }

    fn run_part(&self, shell: &Shell, part: Part, shared: Option<&Path>) -> Result<()> {
        let command = match part {
            Part::Lint => return lint::run(shell),
            Part::Guest => return Guest::for_tests(self.all).run(shell),
            Part::Arm64 => return Guest::for_arm64().run(shell),
            Part::Fuzz => return Fuzz::default().run(shell),
            Part::Installs => return installs::check(shell),
            Part::CleanRoot => return clean_root::check(shell),
            Part::Unit => cmd!(shell, "cargo test --locked --workspace"),
            Part::Kernel => as_root(shell, "kernel", Vec::new())?,
            Part::Cli => as_root(shell, "cli", Vec::new())?,
            Part::Stress => {
                as_root(shell, "cli", Vec::new())?.args(["--ignored", "limits::"]).run()?;
                as_root(shell, "stress", Vec::new())?.arg("--test-threads=1")
            }
            Part::Peers => {
                let mut variables = vec![
                    assignment("WITNESS_PYTHON", setup::python(shell)?.join("python")),
                    assignment("WITNESS_CREWAI", setup::python_with_crewai(shell)?.join("python")),
                    assignment("WITNESS_WEED", conda::SEAWEEDFS.install(shell)?.join("bin/weed")),
                    assignment("WITNESS_TOOLS", everyday_tools(shell)?),
                ];
                variables.extend(shared.map(|shared| assignment("WITNESS_SHARED", shared)));
                let left_out = [SHIPPING].into_iter().chain(shared.is_none().then_some(READS_SHARED));
                as_root(shell, "peers", variables)?.args(left_out.flat_map(|filter| ["--skip", filter]))
            }
            Part::Shipping => {
                let variables = vec![
                    assignment("WITNESS_PYTHON", setup::python(shell)?.join("python")),
                    assignment("WITNESS_OPENSEARCH", conda::OPENSEARCH.install(shell)?),
                    assignment("WITNESS_JAVA", conda::JAVA.install(shell)?.join("lib/jvm")),
                ];
                as_root(shell, "peers", variables)?.arg(SHIPPING)
            }
            // The runs share one installation.
            Part::Openclaw => {
                as_root(shell, "openclaw", shared::install_openclaw(shell, shared.context(shared::NO_RIG)?)?)?
                    .arg("--test-threads=1")
            }
        };
        Ok(command.run()?)
    }
}

fn as_root<'a>(
    shell: &'a Shell,
    test: &str,
    variables: impl IntoIterator<Item = std::ffi::OsString>,
) -> Result<Cmd<'a>> {
    Ok(setup::as_root(shell, "env").args(variables).arg(Binaries::build(shell)?.test(test)?))
}

/// A PATH with cargo and npm in it.
fn everyday_tools(shell: &Shell) -> Result<String> {
    let npm = || cmd!(shell, "which npm").read();
    if npm().is_err() {
        setup::packages(shell, &["npm"])?;
    }
    Ok(format!("{}/bin:{}", cmd!(shell, "rustc --print sysroot").read()?, npm()?.trim_end_matches("/npm")))
}
