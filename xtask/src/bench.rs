//! `cargo xtask bench`

use anyhow::{Context, Result};
use clap::Args;
use xshell::{Shell, cmd};

use crate::binaries::Binaries;
use crate::setup::{self, assignment};
use crate::shared;

const CHART: &str = "target/performance.svg";

#[derive(Args)]
pub struct Bench {
    /// By default all but `idle`, which needs OpenClaw and half an hour
    #[arg(value_parser = ["overhead", "outside", "latency", "receipts", "reading", "claims", "sizes", "pause", "idle"])]
    parts: Vec<String>,
    /// Of `overhead`, only the workloads whose names contain one of these
    #[arg(long)]
    workload: Vec<String>,
}

impl Bench {
    pub fn run(&self, shell: &Shell) -> Result<()> {
        setup::packages(shell, &["auditd", "build-essential", "git", "time"])?;
        let sources =
            setup::cached(shell, &setup::versioned("sources", &shell.read_file("Cargo.lock")?), |directory| {
                Ok(cmd!(shell, "cargo vendor --locked --quiet --respect-source-config {directory}/crates")
                    .ignore_stdout()
                    .run()?)
            })?;
        let mut variables = vec![
            assignment("WITNESS_PYTHON", setup::python(shell)?.join("python")),
            assignment("WITNESS_SOURCES", sources.join("crates")),
            assignment("WITNESS_SYSROOT", cmd!(shell, "rustc --print sysroot").read()?),
            assignment("WITNESS_CHART", setup::workspace().join(CHART)),
            assignment("WITNESS_WORKLOAD", self.workload.join(",")),
        ];
        if self.parts.iter().any(|part| part == "idle") {
            let data = shared::data()?.context(shared::NO_RIG)?;
            variables.extend(shared::install_openclaw(shell, &data)?);
        }
        let binaries = Binaries::for_bench(shell)?;
        Ok(setup::as_root(shell, "env").args(variables).arg(binaries.test("bench")?).args(&self.parts).quiet().run()?)
    }
}
