//! `cargo xtask fuzz`

use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};
use clap::Args;
use xshell::{Shell, cmd};

use crate::setup;

/// A directory for each target. The unit tests run all that is in it.
const INPUTS: &str = "tests/fuzz/inputs";
/// Only our own crates are instrumented, so the libraries need not be built again.
const INSTRUMENT: &str = r#"#!/bin/sh
case "$CARGO_PKG_NAME" in witness | witness-fuzz) ;; *) exec "$@" ;; esac
exec "$@" -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares
"#;
const CAPS: [&str; 4] = ["-timeout=10", "-rss_limit_mb=1024", "-max_len=16384", "-verbosity=0"];

#[derive(Args)]
pub struct Fuzz {
    /// By default all
    targets: Vec<String>,
    /// For each target
    #[arg(long, default_value_t = Self::default().seconds)]
    seconds: u32,
}

impl Default for Fuzz {
    fn default() -> Self {
        Self { targets: Vec::new(), seconds: 20 }
    }
}

impl Fuzz {
    pub fn run(&self, shell: &Shell) -> Result<()> {
        setup::packages(shell, &["build-essential"])?;
        let wrapper = setup::cached(shell, &setup::versioned("instrument", INSTRUMENT), |directory| {
            shell.write_file(directory.join("rustc"), INSTRUMENT)?;
            Ok(std::fs::set_permissions(directory.join("rustc"), PermissionsExt::from_mode(0o755))?)
        })?;
        let build =
            cmd!(shell, "cargo build --locked --workspace --exclude xtask --features witness-fuzz/run --bin fuzz");
        build.env("RUSTC_WORKSPACE_WRAPPER", wrapper.join("rustc")).run()?;

        let all = shell.read_dir(INPUTS)?.into_iter().filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()));
        let (targets, seconds) =
            (if self.targets.is_empty() { all.collect() } else { self.targets.clone() }, self.seconds.to_string());
        let (fuzzer, corpora) = (setup::target().join("debug/fuzz"), setup::target().join("fuzz"));
        targets.iter().try_for_each(|target| {
            let corpus = shell.create_dir(corpora.join(target))?;
            let found = format!("-artifact_prefix={INPUTS}/{target}/");
            cmd!(
                shell,
                "{fuzzer} {CAPS...} -print_final_stats=1 -max_total_time={seconds} {found} {corpus} {INPUTS}/{target}"
            )
            .env("WITNESS_FUZZ", target)
            .run()
            .with_context(|| {
                format!("the input that broke it is now in {INPUTS}/{target}: name it, and commit it with the fix")
            })
        })
    }
}
