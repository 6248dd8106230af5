//! What a machine must have before it can record.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::btf;
use super::cgroup::Cgroup;
use crate::event::Label;

pub struct Host {
    pub kernel: Label,
    pub boot: Label,
    /// The root of the cgroup v2 hierarchy.
    pub cgroups: Cgroup,
}

impl Host {
    /// Changes nothing.
    pub fn inspect() -> Result<Self> {
        ensure!(nix::unistd::geteuid().is_root(), "recording needs root, to load probes into the kernel: use sudo");
        ensure!(
            fs::metadata(btf::PATH).is_ok(),
            "this kernel does not describe itself ({} is missing): boot one built with CONFIG_DEBUG_INFO_BTF=y, \
             as those of Debian, Ubuntu and Fedora are",
            btf::PATH
        );
        let line = |path| {
            let text = fs::read_to_string(path).with_context(|| format!("cannot read {path}: mount /proc"))?;
            anyhow::Ok(Label::new(text.trim()))
        };
        Ok(Self {
            kernel: line("/proc/sys/kernel/osrelease")?,
            boot: line("/proc/sys/kernel/random/boot_id")?,
            cgroups: Cgroup::root()?,
        })
    }
}
