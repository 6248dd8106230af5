//! Which cgroups hold a scope still when they are frozen.

use std::cell::LazyCell;
use std::os::unix::fs::MetadataExt;

use anyhow::Result;

use super::census::Running;
use super::cgroup::Cgroup;
use super::unit::UnitCgroups;
use super::{Scope, Sensor};
use crate::event::Label;

/// Below this, a cgroup is taken to hold no login session.
const DEEPEST: usize = 8;

fn is_session(cgroup: &Cgroup) -> bool {
    let name = cgroup.path().file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b"session-") && name.ends_with(b".scope")
}

/// logind makes its sessions, and an agent that owns a cgroup could otherwise shield itself with one of that name.
fn holds_session(cgroup: &Cgroup, depth: usize) -> bool {
    let is_roots = || cgroup.path().metadata().is_ok_and(|it| it.uid() == 0);
    is_session(cgroup) && is_roots()
        || depth > 0 && cgroup.children().any(|(_, child)| holds_session(&child, depth - 1))
}

/// The cgroup itself or, if a login session or the recorder is in it, the parts of it in which neither is.
fn freezable(cgroup: Cgroup, own: &Cgroup) -> Vec<Cgroup> {
    if holds_session(&cgroup, 0) {
        Vec::new()
    } else if cgroup.holds(own) || holds_session(&cgroup, DEEPEST) {
        cgroup.children().flat_map(|(_, child)| freezable(child, own)).collect()
    } else {
        vec![cgroup]
    }
}

impl Scope {
    /// For a user, those in which only that user's processes are.
    fn held_by(&self, root: &Cgroup) -> Vec<Cgroup> {
        let Some(uid) = self.user() else { return self.cgroups() };
        let (own, others): (Vec<_>, Vec<_>) = Running::all(root).into_iter().partition(|process| process.uid == uid);
        let is_own = |cgroup: &Cgroup| !others.iter().any(|other| cgroup.holds(&other.cgroup));
        let mut cgroups = Vec::from_iter(own.into_iter().map(|process| process.cgroup));
        cgroups.sort_by(|one, other| one.path().cmp(other.path()));
        cgroups.dedup();
        cgroups.retain(is_own);
        cgroups
    }

    /// Why its own processes could undo a pause, if they could.
    pub fn way_to_thaw(&self, running: &[Running]) -> Option<&'static str> {
        let cgroups = self.cgroups();
        let is_inside = |process: &&Running| cgroups.iter().any(|it| it.holds(&process.cgroup));
        let is_given_away =
            |cgroup: &Cgroup| cgroup.freeze_file().metadata().is_ok_and(|it| it.uid() != 0 || it.mode() & 0o022 != 0);
        if self.owner().is_some() || cgroups.iter().any(is_given_away) {
            Some("its user owns its cgroup")
        } else {
            running.iter().filter(is_inside).any(|process| process.uid == 0).then_some("it runs as root")
        }
    }
}

impl Sensor {
    /// Its own, and those of the units that it has had systemd start.
    pub fn cgroups_to_freeze(&self, label: &Label, root: &Cgroup) -> Result<Vec<Cgroup>> {
        let own = root.of_process("self")?;
        let (scopes, followed) = ((0..).zip(&self.scopes), &self.hand_offs.followed.units);
        let running = LazyCell::new(|| UnitCgroups::all(root));
        let all = scopes.filter(|(_, scope)| scope.label() == label).flat_map(|(index, scope)| {
            let units = followed.iter().filter(move |(_, entry)| entry.scope == index);
            scope.held_by(root).into_iter().chain(units.flat_map(|(unit, _)| running.of(unit).to_vec()))
        });
        Ok(all.flat_map(|cgroup| freezable(cgroup, &own)).collect())
    }

    /// How many of a scope's processes are in none of these cgroups, as far as can be told.
    pub fn processes_outside(&self, label: &Label, cgroups: &[Cgroup], root: &Cgroup) -> Result<usize> {
        let pids = self.decoder.actors.all().filter(|actor| actor.scope == *label).map(|actor| actor.process.pid);
        let places = pids.filter_map(|pid| root.of_process(&pid.to_string()).ok());
        let outside = places.filter(|place| !cgroups.iter().any(|cgroup| cgroup.holds(place)));
        Ok(if self.shares_pids()? { outside.count() } else { 0 })
    }
}
