//! What a recorder keeps of root's powers once its hooks are attached.

use anyhow::{Context, Result};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::sensor::Host;

/// Above the threads that flood the ring, which the brake makes spin.
const NICE: i32 = -10;

/// Priority and capabilities belong to a thread, so this comes before any other is started.
/// `changes_cgroups` is for a recorder that must freeze or remove a cgroup which a user may own.
pub(super) fn settle(host: &Host, changes_cgroups: bool, kills: bool) -> Result<()> {
    if let Err(error) = rustix::process::setpriority_process(None, NICE) {
        log::warn!("cannot raise the recorder's priority ({error}), so a flood of events may overflow the ring");
    }
    // Both are for hashing a program, by its path or through its process.
    let mut needed = CapabilitySet::DAC_READ_SEARCH | CapabilitySet::SYS_PTRACE;
    needed.set(CapabilitySet::BPF, host.needs_privilege_for_maps());
    needed.set(CapabilitySet::DAC_OVERRIDE, changes_cgroups);
    needed.set(CapabilitySet::KILL, kills);
    keep_only(needed)
}

/// For the process that starts the readers of transcripts.
pub fn settle_as_broker() -> Result<()> {
    keep_only(CapabilitySet::SETUID | CapabilitySet::SETGID)
}

pub(super) fn keep_only(needed: CapabilitySet) -> Result<()> {
    let drop_others = || {
        let held = thread::capabilities(None)?.permitted;
        if held.contains(CapabilitySet::SETPCAP) {
            // One that this kernel does not know is refused, and is not there to remove.
            let bounding = CapabilitySet::all().iter_names().map(|(_, one)| one);
            let known = bounding.filter(|one| thread::capability_is_in_bounding_set(*one).is_ok());
            known.filter(|one| !needed.contains(*one)).try_for_each(thread::remove_capability_from_bounding_set)?;
        }
        thread::set_no_new_privs(true)?;
        let kept = held & needed;
        thread::set_capabilities(
            None,
            CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
        )
    };
    drop_others().context("cannot drop root's capabilities")
}
