//! What a machine must have before it can record, and what else the sensor must know of it.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::cgroup::Cgroup;
use super::hooks::btf;
use crate::event::Label;

#[derive(Clone)]
pub struct Host {
    pub kernel: Label,
    pub boot: Label,
    /// The root of the cgroup v2 hierarchy.
    pub cgroups: Cgroup,
    /// The kernel can be preempted anywhere, or it cannot be shown that it cannot.
    pub preemptible: bool,
    /// A process that sees the mounts that the operator sees.
    pub home: u32,
}

impl Host {
    /// Changes nothing.
    pub fn inspect() -> Result<Self> {
        Self::check_root()?;
        Self::check_btf()?;
        let line = |path| {
            let text = fs::read_to_string(path).with_context(|| format!("cannot read {path}: mount /proc"))?;
            anyhow::Ok(Label::new(text.trim()))
        };
        let kernel = line("/proc/sys/kernel/osrelease")?;
        let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
        let sources = [
            "/proc/sys/kernel/version",
            "/sys/kernel/debug/sched/preempt",
            "/proc/cmdline",
            &format!("/boot/config-{kernel}"),
        ];
        Ok(Self {
            preemptible: is_preemptible(sources.map(read).each_ref().map(String::as_str)),
            kernel,
            boot: line("/proc/sys/kernel/random/boot_id")?,
            cgroups: Cgroup::root()?,
            // A service may have been given mounts of its own.
            home: if std::env::var_os("INVOCATION_ID").is_some() { 1 } else { std::process::id() },
        })
    }

    pub fn check_root() -> Result<()> {
        ensure!(nix::unistd::geteuid().is_root(), "recording needs root, to load probes into the kernel: use sudo");
        Ok(())
    }

    pub fn check_btf() -> Result<()> {
        ensure!(
            fs::metadata(btf::PATH).is_ok(),
            "this kernel does not describe itself ({} is missing): boot one built with CONFIG_DEBUG_INFO_BTF=y, \
             as those of Debian, Ubuntu and Fedora are",
            btf::PATH
        );
        Ok(())
    }

    /// Before 6.0 the kernel may want CAP_BPF even for maps that a process holds already.
    pub fn needs_privilege_for_maps(&self) -> bool {
        self.kernel.as_str().starts_with("5.")
    }
}

/// A kernel that chooses at boot tells its choice only in debugfs, which lockdown closes.
fn is_preemptible([version, choice, command_line, config]: [&str; 4]) -> bool {
    if !version.contains("PREEMPT_DYNAMIC") {
        return version.contains("PREEMPT");
    }
    let chosen = choice.split_whitespace().find_map(|mode| mode.strip_prefix('(')?.strip_suffix(')'));
    let asked = command_line.split_whitespace().rev().find_map(|word| word.strip_prefix("preempt="));
    match chosen.or(asked) {
        Some(mode) => !matches!(mode, "none" | "voluntary"),
        None => !config.lines().any(|line| matches!(line, "CONFIG_PREEMPT_NONE=y" | "CONFIG_PREEMPT_VOLUNTARY=y")),
    }
}

#[cfg(test)]
mod tests {
    use super::is_preemptible;

    #[test]
    fn a_kernel_is_taken_for_preemptible_unless_it_shows_otherwise() {
        const DYNAMIC: &str = "#1 SMP PREEMPT_DYNAMIC";
        const VOLUNTARY: &str = "CONFIG_PREEMPT_VOLUNTARY=y";
        assert!(!is_preemptible(["#1 SMP", "", "", ""]));
        assert!(is_preemptible(["#1 SMP PREEMPT_RT", "", "", ""]));
        assert!(is_preemptible([DYNAMIC, "", "", ""]));
        assert!(!is_preemptible([DYNAMIC, "", "quiet", VOLUNTARY]));
        assert!(is_preemptible([DYNAMIC, "", "quiet preempt=full", VOLUNTARY]));
        assert!(!is_preemptible([DYNAMIC, "none (voluntary) full", "preempt=full", ""]));
    }
}
