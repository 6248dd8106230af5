//! A recorder's dealings with systemd. The hooks and the ring wait in the unit's file descriptor store, so that they
//! outlive a recorder. Outside a unit, all of this does nothing.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::time::Duration;

use anyhow::Result;
use sd_notify::NotifyState;

use super::Settings;
use crate::receipt::Digest;
use crate::sensor::{Descriptors, Scope};

/// Stands for all that must be the same for one recorder to carry on with the hooks of another.
pub fn tag(scopes: &[Scope], settings: &Settings) -> Result<String> {
    let labels = Vec::from_iter(scopes.iter().map(Scope::label));
    let identity = serde_json::to_vec(&(labels, settings.hooks, settings.ledger.as_os_str()))?;
    Ok(Digest::of_parts(&[witness_ebpf::OBJECT, &identity]).hex()[..16].to_owned())
}

/// What systemd kept for us. Each is named `TAG.COUNT.NAME`.
pub struct Store {
    tag: String,
    kept: Vec<(String, OwnedFd)>,
}

impl Store {
    pub fn open(tag: String) -> Result<Self> {
        // SAFETY: systemd passed these descriptors, and nothing else has taken them.
        let own = |(descriptor, name)| (name, unsafe { OwnedFd::from_raw_fd(descriptor) });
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

/// The unit's status text ends with the tag, for whoever restarts it.
pub fn ready(tag: &str) -> Result<()> {
    Ok(sd_notify::notify(&[NotifyState::Ready, NotifyState::Status(&format!("Recording, with the hooks {tag}"))])?)
}

/// How often the watchdog must hear from us. `None` if there is none.
pub fn heartbeat() -> Option<Duration> {
    sd_notify::watchdog_enabled().map(|patience| patience / 2)
}

pub fn report_alive() {
    let _it_will_end_us = sd_notify::notify(&[NotifyState::Watchdog]);
}
