//! `cargo xtask`: everything that building and testing Witness needs beyond `cargo build`.

mod probes;
mod setup;

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install the probe toolchain and rebuild the committed probe object
    Probes {
        /// Change nothing, and fail if the object does not match its source
        #[arg(long)]
        check: bool,
    },
}

fn main() -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(setup::workspace());
    match Task::parse() {
        Task::Probes { check: false } => probes::Toolchain::install(&shell)?.update_object(),
        Task::Probes { check: true } => probes::Toolchain::install(&shell)?.check_object(),
    }
}
