//! Under systemd the hooks and the ring wait in the unit's file descriptor store, so that they outlive a recorder.
//! Anywhere else, all of this does nothing.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};

use anyhow::Result;
use sd_notify::NotifyState;

use crate::receipt::Digest;
use crate::sensor::Descriptors;

/// What systemd kept for us. Each is named `TAG.COUNT.NAME`.
pub struct Store {
    tag: String,
    kept: Vec<(String, OwnedFd)>,
}

impl Store {
    /// `identity` is all that must be the same for one recorder to carry on from another.
    pub fn open(identity: &[u8]) -> Result<Self> {
        // SAFETY: systemd passed these descriptors, and nothing else has taken them.
        let own = |(descriptor, name)| (name, unsafe { OwnedFd::from_raw_fd(descriptor) });
        let tag = Digest::of_parts(&[witness_ebpf::OBJECT, identity]).hex()[..16].to_owned();
        Ok(Self { tag, kept: sd_notify::listen_fds_with_names()?.map(own).collect() })
    }

    /// Those of an earlier recorder like this one, if none is missing. A store that is too small keeps only some.
    pub fn take(&mut self) -> Option<Descriptors> {
        let is_ours = |(name, _): &(String, _)| name.starts_with(&self.tag);
        let prefix = format!("{}.{}.", self.tag, self.kept.iter().filter(|kept| is_ours(kept)).count());
        let whole = self.kept.extract_if(.., |(name, _)| name.starts_with(&prefix));
        let named = whole.map(|(name, descriptor)| (name[prefix.len()..].to_owned(), descriptor));
        Some(Descriptors(named.collect())).filter(|descriptors| !descriptors.0.is_empty())
    }

    /// Gives up what was not taken, and has systemd keep these. It ignores those that it has already.
    pub fn keep(self, descriptors: &Descriptors) -> Result<()> {
        let stale: BTreeSet<_> = self.kept.iter().map(|(name, _)| name).collect();
        stale
            .into_iter()
            .try_for_each(|name| sd_notify::notify(&[NotifyState::FdStoreRemove, NotifyState::FdName(name)]))?;
        for (name, descriptor) in &descriptors.0 {
            let name = format!("{}.{}.{name}", self.tag, descriptors.0.len());
            // Polling a map that is no ring reports an error, at which systemd would close it.
            let state = [NotifyState::FdStore, NotifyState::FdName(&name), NotifyState::Custom("FDPOLL=0")];
            sd_notify::notify_with_fds(&state, &[descriptor.as_fd()])?;
        }
        Ok(())
    }
}

pub fn ready() -> Result<()> {
    Ok(sd_notify::notify(&[NotifyState::Ready])?)
}
