//! `cargo xtask guest`: which tests each emulated machine runs, in which boots.

use anyhow::{Result, ensure};
use clap::Args;
use xshell::Shell;

use crate::architecture::Architecture;
use crate::binaries::Binaries;
use crate::machine::{Machine, PASSED};
use crate::package;

const KERNELS: [&str; 2] = ["6.1", "6.12"];

#[derive(Args)]
pub struct Guest {
    /// Debian's build of this kernel; by default both
    #[arg(long, value_parser = KERNELS)]
    kernel: Option<String>,
    /// The machine to emulate. Any but this one's has one boot, with no floods
    #[arg(long, value_enum, default_value_t = Architecture::OWN)]
    arch: Architecture,
    /// Leave out what is too slow for CI
    #[arg(long)]
    quick: bool,
    /// Only the boots of these stages, as it numbers them. Those of `power::` and of `install::` need each other
    #[arg(long, value_delimiter = ',')]
    stage: Vec<usize>,
    /// Only the tests whose names contain this
    #[arg(default_value = "")]
    filter: String,
}

/// One boot.
#[derive(Clone, Copy)]
struct Stage {
    /// For the kernel's command line.
    options: &'static str,
    /// Its variables are those of [`Guest::variables`].
    script: &'static str,
    /// If it runs tests of its own choice, what their names start with.
    only: Option<&'static str>,
    keeps_root: bool,
}

/// The floods, and tests that are mostly of what both sets of hooks share. Any host runs them on `syscalls`.
const LEFT_TO_THE_HOST: &str =
    "--skip arguments:: --skip hand_offs:: --skip loss:: --skip processes:: --skip programs:: --skip scopes::";

/// Emulated, these hooks take half a minute to attach for each test. So a quick run has one of each family.
const FEW_ON_FUNCTIONS: &str =
    "block::with_an_allow changes::each opens:: network::every_kind powers::uids uring::done_by_a_worker";

const fn stage(script: &'static str, only: Option<&'static str>) -> Stage {
    Stage { options: "", script, only, keeps_root: false }
}

/// Each of these tests ends by asking for a reboot.
const fn of_install(script: &'static str) -> Stage {
    Stage { keeps_root: true, ..stage(script, Some("install::")) }
}

/// These set its clock, so they take turns.
const SYSTEMD_ON_SYSCALLS: Stage = stage("WITNESS_HOOKS=syscalls deps/guest --test-threads=1 $FILTER", None);

/// Each on a machine of its own. Beside other tests, function hooks may not attach in time.
const QUICK_STAGES: [Stage; 2] = [
    stage(
        "WITNESS_HOOKS=syscalls deps/kernel $ON_SYSCALLS \
         && WITNESS_HOOKS=functions deps/kernel --test-threads=1 $ON_FUNCTIONS",
        None,
    ),
    SYSTEMD_ON_SYSCALLS,
];

const STAGES: [Stage; 11] = [
    stage("WITNESS_HOOKS=syscalls deps/kernel $ON_SYSCALLS", None),
    // Attaching function hooks disturbs those of another recorder, so these tests take turns too.
    stage("WITNESS_HOOKS=functions deps/kernel --test-threads=1 $ON_FUNCTIONS", None),
    SYSTEMD_ON_SYSCALLS,
    stage("deps/guest --test-threads=1 $FILTER", None),
    Stage { options: "preempt=full", ..stage("deps/kernel loss::", Some("loss::")) },
    // It ends with the power cut. The next stage fails unless it got that far.
    stage("echo $PASSED; deps/guest --ignored power::cut", Some("power::")),
    stage("deps/guest --ignored power::the_ledger", Some("power::")),
    of_install("deps/guest --ignored --nocapture install::first"),
    of_install("deps/guest --ignored --nocapture install::second"),
    of_install("deps/guest --ignored --nocapture install::third"),
    of_install("deps/guest --ignored --nocapture install::fourth"),
];

/// Its image has no users' sessions, and no host of its kind has run the rest.
const FOREIGN_STAGE: Stage = stage(
    "WITNESS_HOOKS=syscalls deps/kernel --skip loss:: $FILTER \
     && WITNESS_HOOKS=functions deps/kernel --test-threads=1 $ON_SYSCALLS && deps/guest --test-threads=1 setup::",
    None,
);

impl Guest {
    pub fn for_tests(all: bool) -> Self {
        let (kernel, filter) = ((!all).then(|| KERNELS[0].to_owned()), String::new());
        Self { kernel, arch: Architecture::OWN, quick: !all, stage: Vec::new(), filter }
    }

    /// Function hooks came to arm64 in 6.4.
    pub fn for_arm64() -> Self {
        Self { kernel: Some(KERNELS[1].to_owned()), arch: Architecture::Arm64, ..Self::for_tests(false) }
    }

    fn stages(&self) -> Vec<(usize, Stage)> {
        let all: &[Stage] = match () {
            () if self.arch != Architecture::OWN => &[FOREIGN_STAGE],
            () if self.quick => &QUICK_STAGES,
            () => &STAGES,
        };
        let is_chosen = |stage: &Stage| match stage.only {
            Some(only) => only.contains(&self.filter),
            None => !["power::", "install::"].contains(&self.filter.as_str()),
        };
        let is_named = |index: &usize| self.stage.is_empty() || self.stage.contains(index);
        all.iter().copied().enumerate().filter(|(index, stage)| is_named(index) && is_chosen(stage)).collect()
    }

    pub fn run(&self, shell: &Shell) -> Result<()> {
        let filter = &self.filter;
        ensure!(filter.chars().all(|c| c.is_alphanumeric() || "_:".contains(c)), "no test's name contains `{filter}`");
        ensure!(!self.stages().is_empty(), "there is no such stage");
        let payload = self.payload(shell)?;
        let kernels = KERNELS.into_iter().filter(|kernel| self.kernel.as_ref().is_none_or(|wanted| wanted == kernel));
        let stages = self.stages();
        let shares = stages.chunks(if self.quick { 1 } else { STAGES.len() });
        let machines = kernels.flat_map(|kernel| shares.clone().map(move |share| (kernel, share)));
        let machines =
            machines.map(|(kernel, share)| Ok((Machine::new(shell, self.arch, kernel, payload.path())?, share)));
        let machines = machines.collect::<Result<Vec<_>>>()?;
        let run = |(machine, stages): &(Machine, &[(usize, Stage)])| {
            let boot = |(index, stage): &(usize, Stage)| {
                machine.boot(&format!("{} stage={index}", stage.options), stage.keeps_root)
            };
            stages.iter().try_for_each(boot)
        };
        // Side by side, since a guest spends most of its time on one CPU, attaching hooks.
        std::thread::scope(|threads| {
            let runs = Vec::from_iter(machines.iter().map(|machine| threads.spawn(|| run(machine))));
            runs.into_iter().try_for_each(|run| run.join().expect("no run panics"))
        })
    }

    /// Mostly the arguments that choose tests.
    fn variables(&self) -> String {
        let (filter, skips) = (&self.filter, if self.quick { LEFT_TO_THE_HOST } else { "" });
        let on_functions = if self.quick && filter.is_empty() { FEW_ON_FUNCTIONS } else { filter };
        format!("FILTER={filter} ON_SYSCALLS='{skips} {filter}' ON_FUNCTIONS='{on_functions}' PASSED='{PASSED}'")
    }

    fn payload(&self, shell: &Shell) -> Result<xshell::TempDir> {
        let (binaries, scratch) = (Binaries::for_tests(shell, self.arch)?, shell.create_temp_dir()?);
        let (payload, variables) = (scratch.path(), self.variables());
        // A test that wants a clean reboot leaves a file, and systemd must then not cut the power as this script ends.
        let run = format!(
            "{variables} sh $(grep -o 'stage=[0-9]*' /proc/cmdline) && echo '{PASSED}'\n\
             if [ -e /run/reboot-wanted ]; then systemctl reboot; sleep infinity; fi\n"
        );
        shell.write_file(payload.join("run"), run)?;
        for (index, stage) in self.stages() {
            shell.write_file(payload.join(format!("stage={index}")), stage.script)?;
        }
        binaries.programs().try_for_each(|program| shell.copy_file(program, payload))?;
        let tests = shell.create_dir(payload.join("deps"))?;
        ["kernel", "guest"]
            .iter()
            .try_for_each(|test| anyhow::Ok(shell.copy_file(binaries.test(test)?, tests.join(test))?))?;
        if self.stages().iter().any(|(_, stage)| stage.keeps_root) {
            package::pack_for_guest(shell, &binaries, payload)?;
        }
        Ok(scratch)
    }
}
