//! An emulated Debian machine with a stock kernel and a real systemd. It has no network.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::architecture::Architecture;
use crate::setup;

/// Under 7.2, a CPU can run code that another has since patched, and the guest dies on a stale `int3`.
const QEMU: &str = "1:8.1";
const MAKE_IMAGE: &str = include_str!("guest-image.sh");
/// An emulated CPU does not speculate, and is slow at the defences against that.
const KERNEL_OPTIONS: &str = "quiet panic=-1 mitigations=off";
/// Only against a guest that hangs. The longest boot takes over an hour where two guests share two cores.
const LONGEST_BOOT: &str = "3h";
/// A boot passes if it prints this line.
pub const PASSED: &str = "guest: passed";

pub struct Machine {
    architecture: Architecture,
    kernel: PathBuf,
    name: String,
    /// Holds its two disks. Each keeps what one boot wrote for the next.
    scratch: xshell::TempDir,
    image: PathBuf,
}

impl Machine {
    /// The directory `payload` becomes /mnt, and each boot runs the script `run` in it.
    pub fn new(shell: &Shell, architecture: Architecture, kernel: &str, payload: &Path) -> Result<Self> {
        let (debian, emulator) = (architecture.debian(), ["qemu-system-x86", "qemu-system-arm"][architecture as usize]);
        setup::packages(shell, &["mmdebstrap", "debian-archive-keyring", "e2fsprogs", "fdisk", "kmod", "systemd"])?;
        setup::package_since(shell, emulator, QEMU)?;
        let image = setup::cached(shell, &setup::versioned(&format!("guest-{debian}"), MAKE_IMAGE), |directory| {
            Ok(setup::as_root(shell, "sh").args(["-ec", MAKE_IMAGE, "sh"]).arg(directory).arg(debian).quiet().run()?)
        })?;
        let scratch = shell.create_temp_dir()?;
        let disk = scratch.path().join("payload.img");
        cmd!(shell, "/sbin/mke2fs -q -t ext4 -d {payload} {disk} 1G").quiet().ignore_stdout().run()?;
        let (kernel, name) = (image.join(format!("vmlinuz-{kernel}")), format!("{kernel} {debian}"));
        Ok(Self { architecture, kernel, name, scratch, image })
    }

    /// Unless `keeps_root`, the root disk is as new for this boot.
    pub fn boot(&self, options: &str, keeps_root: bool) -> Result<()> {
        const COMMON: &str = "-accel tcg -smp 2 -m 3072 -display none -serial stdio -nic none -no-reboot";
        let (model, console) = match self.architecture {
            Architecture::Amd64 => ("-cpu max,-la57", "ttyS0"),
            Architecture::Arm64 => ("-machine virt -cpu neoverse-n1", "ttyAMA0"),
        };
        let disk = |name: &str, file: &Path, is_kept: bool| {
            let (file, snapshot) = (file.display().to_string().replace(',', ",,"), if is_kept { "off" } else { "on" });
            let drive = format!("file={file},format=raw,if=none,id={name},snapshot={snapshot}");
            ["-drive".into(), drive, "-device".into(), format!("nvme,drive={name},serial={name}")]
        };
        let (new, kept) = (self.image.join("root.img"), self.scratch.path().join("root.img"));
        if keeps_root && !kept.exists() {
            ensure!(Command::new("cp").args([&new, &kept]).status()?.success(), "cannot copy the guest's disk");
        }
        eprintln!("Booting Linux {} {options}", self.name);
        let mut qemu = Command::new("timeout")
            .args(["--foreground", LONGEST_BOOT, &format!("qemu-system-{}", self.architecture.machine())])
            .args(COMMON.split(' ').chain(model.split(' ')))
            .arg("-kernel")
            .arg(&self.kernel)
            .args(disk("root", if keeps_root { &kept } else { &new }, keeps_root))
            .args(disk("payload", &self.scratch.path().join("payload.img"), true))
            // Disks are numbered as they answer, so the root is named by its partition.
            .args([
                "-append",
                &format!("root=PARTUUID=77746e73-01 rw rootwait console={console} {KERNEL_OPTIONS} {options}"),
            ])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut passed = false;
        for line in BufReader::new(qemu.stdout.take().context("qemu has no output")?).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
            passed |= line == PASSED;
            println!("[{}] {line}", self.name);
        }
        ensure!(qemu.wait()?.success() && passed, "the tests failed in the {} guest", self.name);
        Ok(())
    }
}
