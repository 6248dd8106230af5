//! An emulated Debian machine with a stock kernel and a real systemd. It has no network.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Args;
use xshell::{Shell, cmd};

use crate::binaries::Binaries;
use crate::setup;

const KERNELS: [&str; 2] = ["6.1", "6.12"];
/// Under 7.2, a CPU can run code that another has since patched, and the guest dies on a stale `int3`.
const QEMU: &str = "1:8.1";
const MAKE_IMAGE: &str = include_str!("guest-image.sh");
/// The last line of a run that passed.
const PASSED: &str = "guest: passed";

#[derive(Args)]
pub struct Guest {
    /// Debian's build of this kernel; by default both
    #[arg(long, value_parser = KERNELS)]
    kernel: Option<String>,
    /// Leave out what is too slow for CI
    #[arg(long)]
    quick: bool,
    /// Only the tests whose names contain this
    #[arg(default_value = "")]
    filter: String,
}

/// One boot.
struct Stage {
    /// For the kernel's command line.
    options: &'static str,
    /// Each `@` stands for the filter, and `%` for [`LEFT_TO_THE_HOST`] in a quick run.
    script: &'static str,
    /// If it runs tests of its own choice, what their names start with.
    only: Option<&'static str>,
}

/// The floods, and tests that are mostly of what both sets of hooks share. Any host runs them on `syscalls`.
const LEFT_TO_THE_HOST: &str =
    "--skip arguments:: --skip hand_offs:: --skip loss:: --skip processes:: --skip programs:: --skip scopes::";

/// CI has time for the first alone.
const STAGES: [Stage; 5] = [
    Stage {
        options: "",
        // Attaching function hooks disturbs those of another recorder, so these tests take turns, which leaves a CPU
        // for the other set. The guest's own tests set its clock, so they take turns too.
        script: "WITNESS_HOOKS=functions deps/kernel --test-threads=1 % @ > functions.log 2>&1 & \
                 WITNESS_HOOKS=syscalls deps/kernel % @; syscalls=$?; wait $!; functions=$?; cat functions.log; \
                 WITNESS_HOOKS=syscalls deps/guest --test-threads=1 @ && [ $syscalls$functions = 00 ]",
        only: None,
    },
    Stage { options: "", script: "deps/guest --test-threads=1 @", only: None },
    Stage { options: "preempt=full", script: "deps/kernel loss::", only: Some("loss::") },
    // It ends with the power cut. The next stage fails unless it got that far.
    Stage { options: "", script: "echo 'guest: passed'; deps/guest --ignored power::cut", only: Some("power::") },
    Stage { options: "", script: "deps/guest --ignored power::the_ledger", only: Some("power::") },
];

impl Guest {
    pub fn for_tests(all: bool) -> Self {
        Self { kernel: (!all).then(|| KERNELS[0].to_owned()), quick: !all, filter: String::new() }
    }

    pub fn run(&self, shell: &Shell, binaries: &Binaries) -> Result<()> {
        let filter = &self.filter;
        ensure!(filter.chars().all(|c| c.is_alphanumeric() || "_:".contains(c)), "no test's name contains `{filter}`");
        let kernels = KERNELS.into_iter().filter(|kernel| self.kernel.as_ref().is_none_or(|wanted| wanted == kernel));
        let skips = if self.quick { LEFT_TO_THE_HOST } else { "" };
        let prepare = |kernel| Ok((kernel, Machine::prepare(shell, binaries, filter, skips)?));
        let machines = kernels.map(prepare).collect::<Result<Vec<_>>>()?;
        // Side by side, since a guest spends most of its time on one CPU, attaching hooks.
        std::thread::scope(|threads| {
            let runs = machines.iter().map(|(kernel, machine)| threads.spawn(|| self.run_stages(kernel, machine)));
            Vec::from_iter(runs).into_iter().try_for_each(|run| run.join().expect("no run panics"))
        })
    }

    fn run_stages(&self, kernel: &str, machine: &Machine) -> Result<()> {
        let stages = STAGES.iter().enumerate().take(if self.quick { 1 } else { STAGES.len() });
        for (index, stage) in stages.filter(|(_, stage)| stage.only.is_none_or(|only| only.contains(&self.filter))) {
            let options = format!("{} stage={index}", stage.options);
            machine.boot(kernel, &options).with_context(|| format!("in the {kernel} guest"))?;
        }
        Ok(())
    }
}

struct Machine {
    image: PathBuf,
    /// Holds the disk with the binaries and the scripts, which alone keeps what one boot wrote for the next.
    scratch: xshell::TempDir,
}

impl Machine {
    fn prepare(shell: &Shell, binaries: &Binaries, filter: &str, skips: &str) -> Result<Self> {
        setup::packages(shell, &["mmdebstrap", "debian-archive-keyring", "e2fsprogs", "fdisk"])?;
        setup::package_since(shell, "qemu-system-x86", QEMU)?;
        let image = setup::cached(shell, &setup::versioned("guest", MAKE_IMAGE), |directory| {
            Ok(setup::as_root(shell, "sh").args(["-ec", MAKE_IMAGE, "sh"]).arg(directory).quiet().run()?)
        })?;
        let scratch = shell.create_temp_dir()?;
        let payload = scratch.path().join("payload");
        shell.write_file(payload.join("run"), format!("sh $(grep -o 'stage=.' /proc/cmdline) && echo '{PASSED}'\n"))?;
        for (index, stage) in STAGES.iter().enumerate() {
            shell.write_file(
                payload.join(format!("stage={index}")),
                stage.script.replace('@', filter).replace('%', skips),
            )?;
        }
        shell.create_dir(payload.join("deps"))?;
        binaries.programs().try_for_each(|program| shell.copy_file(program, &payload))?;
        for test in ["kernel", "guest"] {
            shell.copy_file(binaries.test(test)?, payload.join("deps").join(test))?;
        }
        cmd!(shell, "/sbin/mke2fs -q -t ext4 -d {payload} {payload}.img 1G").quiet().ignore_stdout().run()?;
        Ok(Self { image, scratch })
    }

    fn boot(&self, kernel: &str, options: &str) -> Result<()> {
        const MACHINE: &str = "-accel tcg -cpu max -smp 2 -m 3072 -display none -serial stdio -nic none -no-reboot";
        let disk = |name: &str, file: &Path, snapshot: &str| {
            let file = file.display().to_string().replace(',', ",,");
            let drive = format!("file={file},format=raw,if=none,id={name},snapshot={snapshot}");
            ["-drive".into(), drive, "-device".into(), format!("nvme,drive={name},serial={name}")]
        };
        eprintln!("Booting Linux {kernel} {options}");
        let mut qemu = Command::new("timeout")
            .args(["--foreground", "70m", "qemu-system-x86_64"])
            .args(MACHINE.split(' '))
            .arg("-kernel")
            .arg(self.image.join(format!("vmlinuz-{kernel}")))
            .args(disk("root", &self.image.join("root.img"), "on"))
            .args(disk("payload", &self.scratch.path().join("payload.img"), "off"))
            // Disks are numbered as they answer, so the root is named by its partition.
            .args(["-append", &format!("root=PARTUUID=77746e73-01 rw rootwait console=ttyS0 quiet panic=-1 {options}")])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut passed = false;
        for line in BufReader::new(qemu.stdout.take().context("qemu has no output")?).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
            passed |= line == PASSED;
            println!("[{kernel}] {line}");
        }
        ensure!(qemu.wait()?.success() && passed, "the tests failed");
        Ok(())
    }
}
