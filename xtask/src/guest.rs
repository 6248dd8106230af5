//! An emulated Debian machine with a stock kernel and a real systemd. It has no network.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Args;
use xshell::{Shell, cmd};

use crate::binaries::Binaries;
use crate::setup;

pub const KERNELS: [&str; 2] = ["6.1", "6.12"];
const MAKE_IMAGE: &str = include_str!("guest-image.sh");
/// The last line of a run that passed.
const PASSED: &str = "guest: passed";

#[derive(Args)]
pub struct Guest {
    /// Debian's build of this kernel; by default each in turn
    #[arg(long, value_parser = KERNELS)]
    kernel: Option<String>,
    /// Only the tests whose names contain this
    #[arg(default_value = "")]
    filter: String,
}

impl Guest {
    pub fn with_kernel(kernel: Option<&str>) -> Self {
        Self { kernel: kernel.map(str::to_owned), filter: String::new() }
    }

    pub fn run(&self, shell: &Shell, binaries: &Binaries) -> Result<()> {
        let filter = &self.filter;
        ensure!(filter.chars().all(|c| c.is_alphanumeric() || "_:".contains(c)), "no test's name contains `{filter}`");
        // The guest's own tests set its clock, so they take turns.
        let script = format!("deps/kernel {filter} && deps/guest --test-threads=1 {filter}");
        let machine = Machine::prepare(shell, binaries, &script)?;
        let mut kernels = KERNELS.iter().filter(|kernel| self.kernel.as_ref().is_none_or(|wanted| wanted == *kernel));
        kernels.try_for_each(|kernel| machine.boot(kernel).with_context(|| format!("in the {kernel} guest")))
    }
}

struct Machine {
    image: PathBuf,
    /// Holds the disk with the binaries and the script.
    scratch: xshell::TempDir,
}

impl Machine {
    fn prepare(shell: &Shell, binaries: &Binaries, script: &str) -> Result<Self> {
        setup::packages(shell, &["qemu-system-x86", "mmdebstrap", "debian-archive-keyring", "e2fsprogs", "fdisk"])?;
        let image = setup::cached(shell, &setup::versioned("guest", MAKE_IMAGE), |directory| {
            Ok(setup::as_root(shell, "sh").args(["-ec", MAKE_IMAGE, "sh"]).arg(directory).quiet().run()?)
        })?;
        let scratch = shell.create_temp_dir()?;
        let payload = scratch.path().join("payload");
        shell.write_file(payload.join("run"), format!("{script} && echo '{PASSED}'\n"))?;
        shell.create_dir(payload.join("deps"))?;
        binaries.programs().try_for_each(|program| shell.copy_file(program, &payload))?;
        for test in ["kernel", "guest"] {
            shell.copy_file(binaries.test(test)?, payload.join("deps").join(test))?;
        }
        cmd!(shell, "/sbin/mke2fs -q -t ext4 -d {payload} {payload}.img 1G").quiet().ignore_stdout().run()?;
        Ok(Self { image, scratch })
    }

    fn boot(&self, kernel: &str) -> Result<()> {
        let disk = |name: &str, file: &Path| {
            let file = file.display().to_string().replace(',', ",,");
            let drive = format!("file={file},format=raw,if=none,id={name},snapshot=on");
            ["-drive".into(), drive, "-device".into(), format!("nvme,drive={name},serial={name}")]
        };
        eprintln!("Booting Linux {kernel}");
        let mut qemu = Command::new("timeout")
            .args([
                "--foreground",
                "40m",
                "qemu-system-x86_64",
                "-accel",
                "tcg",
                "-cpu",
                "max",
                "-smp",
                "2",
                "-m",
                "3072",
            ])
            .args(["-display", "none", "-serial", "stdio", "-nic", "none", "-no-reboot", "-kernel"])
            .arg(self.image.join(format!("vmlinuz-{kernel}")))
            .args(disk("root", &self.image.join("root.img")))
            .args(disk("payload", &self.scratch.path().join("payload.img")))
            // Disks are numbered as they answer, so the root is named by its partition.
            .args(["-append", "root=PARTUUID=77746e73-01 rw rootwait console=ttyS0 quiet panic=-1"])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut passed = false;
        for line in BufReader::new(qemu.stdout.take().context("qemu has no output")?).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
            passed |= line == PASSED;
            println!("{line}");
        }
        ensure!(qemu.wait()?.success() && passed, "the tests failed");
        Ok(())
    }
}
