//! `cargo xtask`: everything that building and testing Witness needs beyond `cargo build`.

mod architecture;
mod bench;
mod binaries;
mod clean_root;
mod conda;
mod fuzz;
mod guest;
mod installs;
mod lint;
mod machine;
mod package;
mod probes;
mod setup;
mod shared;
mod test;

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
    /// Install what the tests need, then run the lints and the tests
    Test(test::Test),
    /// Run the kernel and systemd tests in emulated Debian machines
    Guest(guest::Guest),
    /// Build a .deb and a tarball in target/dist
    Package(package::Package),
    /// Fuzz the parsers that we wrote, and the ring's decoder
    Fuzz(fuzz::Fuzz),
    /// Time the release build beside auditd and the receipt tools
    Bench(bench::Bench),
    /// Record a run, forge two copies of its record, and see both caught
    Demo,
}

fn main() -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(setup::workspace());
    match Task::parse() {
        Task::Probes { check: false } => probes::Toolchain::install(&shell)?.update_object(),
        Task::Probes { check: true } => probes::Toolchain::install(&shell)?.check_object(),
        Task::Bench(bench) => bench.run(&shell),
        Task::Package(package) => package.run(&shell),
        Task::Fuzz(fuzz) => fuzz.run(&shell),
        Task::Demo => {
            Ok(setup::as_root(&shell, binaries::Binaries::programs_only(&shell)?.program("demo")?).quiet().run()?)
        }
        Task::Test(test) => test.run(&shell),
        Task::Guest(guest) => guest.run(&shell),
    }
}
