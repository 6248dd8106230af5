//! The README's first commands, in a Debian 12 that has only Rust and git.

use anyhow::{Context, Result};
use xshell::Shell;

use crate::probes::Toolchain;
use crate::setup;

/// Its arguments are the checkout, Rust's sysroot and the commands.
const SCRIPT: &str = include_str!("clean-root.sh");

/// It takes what is committed.
pub fn check(shell: &Shell) -> Result<()> {
    setup::packages(shell, &["mmdebstrap", "debian-archive-keyring"])?;
    let readme = shell.read_file("README.md")?;
    let mut blocks = readme.split("```sh\n").filter_map(|rest| Some(rest.split_once("```")?.0));
    let commands = blocks.find(|block| block.contains("cargo xtask test")).context("the README has no test command")?;
    // The root has no rustup, so its Rust must be the pinned one, with the source of `core`.
    let sysroot = Toolchain::install(shell)?.sysroot;
    let script = setup::as_root(shell, "sh").args(["-ec", SCRIPT, "sh"]).arg(setup::workspace());
    Ok(script.arg(sysroot).arg(commands).quiet().run()?)
}
