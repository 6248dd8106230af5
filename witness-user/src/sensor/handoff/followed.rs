//! The units that are watched because a scope asked for them or wrote them, and the lanes of their cgroups.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use witness_common::tables::state::LANES_MADE;
use witness_common::tables::{CgroupName, MAX_FOLLOWED, lane};

use crate::event::Label;
use crate::sensor::cgroup::Cgroup;
use crate::sensor::hooks::Tables;
use crate::sensor::unit::{Unit, UnitCgroups, UnitDirectories};

/// A unit that has no file and no cgroup this long after it was asked for is not coming.
const GRACE: Duration = Duration::from_secs(60);
/// Above the serial numbers that the probes give out.
const OWN_SERIALS: u32 = (1 << 27) + 1;

pub struct Entry {
    pub scope: u32,
    /// The scope has changed what it runs.
    pub written: bool,
    pub has_run: bool,
    since: Instant,
}

pub struct Followed {
    root: Cgroup,
    pub units: BTreeMap<Unit, Entry>,
    /// Each accepted lane's unit.
    lanes: BTreeMap<u32, Label>,
    pub changed: bool,
}

impl Followed {
    /// With the lanes that an earlier recorder accepted.
    pub fn new(root: Cgroup, tables: &Tables) -> Result<Self> {
        let accepted = tables.lanes.iter().collect::<Result<Vec<_>, _>>()?;
        let lanes = accepted
            .into_iter()
            .filter_map(|(lane, name)| Some((lane, Label::new(Unit::of_cgroup_name(&name)?))))
            .collect();
        Ok(Self { root, units: BTreeMap::new(), lanes, changed: false })
    }

    pub fn unit_of(&self, lane: u32) -> Option<&Label> {
        self.lanes.get(&lane)
    }

    /// False if there is no room for it.
    pub fn follow(&mut self, unit: &Unit, scope: u32, written: bool, tables: &mut Tables) -> Result<bool> {
        if let Some(entry) = self.units.get_mut(unit) {
            (entry.written, entry.since) = (entry.written || written, Instant::now());
            return Ok(true);
        }
        if self.units.len() >= MAX_FOLLOWED {
            return Ok(false);
        }
        unit.cgroup_names()?.iter().try_for_each(|name| tables.awaited.insert(name, &(lane::NEW + scope), 0))?;
        self.units.insert(unit.clone(), Entry { scope, written, has_run: false, since: Instant::now() });
        self.changed = true;
        Ok(true)
    }

    /// Decides on a cgroup that the probes have given a new lane.
    pub fn decide(&mut self, lane: u32, cgroup: u64, name: &CgroupName, tables: &mut Tables) -> Result<()> {
        let unit = Unit::of_cgroup_name(name);
        match unit.as_ref().and_then(|unit| self.units.get_mut(unit)).zip(unit) {
            Some((entry, unit)) => {
                entry.has_run = true;
                tables.lanes.insert(&lane, name, 0)?;
                self.lanes.insert(lane, Label::new(unit));
            }
            None => drop(tables.cgroups.remove(&cgroup)),
        }
        Ok(())
    }

    /// Gives a lane to each cgroup that a followed unit has had since before the hooks, and lists them all.
    pub fn adopt_running(&mut self, tables: &mut Tables) -> Result<Vec<(Cgroup, u32)>> {
        let root = self.root.clone();
        let cgroups = LazyCell::new(|| UnitCgroups::all(&root));
        let running = self.units.iter().flat_map(|(unit, entry)| {
            cgroups.of(unit).iter().map(|cgroup| (unit.clone(), entry.scope, cgroup.clone()))
        });
        let mut adopted = Vec::new();
        for (serial, (unit, scope, cgroup)) in (OWN_SERIALS..).zip(running.collect::<Vec<_>>()) {
            let Some(id) = cgroup.id().ok().filter(|id| tables.cgroups.get(id, 0).is_err()) else { continue };
            let lane = serial * lane::NEW + scope;
            tables.cgroups.insert(&id, &lane, 0)?;
            tables.set(LANES_MADE, tables.get(LANES_MADE)?.max(1))?;
            self.decide(lane, id, &unit.cgroup_names()?[0], tables)?;
            adopted.push((cgroup, lane));
        }
        Ok(adopted)
    }

    pub fn may_run_unwatched(&self, unit: &Unit, tables: &Tables) -> bool {
        let is_unwatched = |cgroup: &Cgroup| cgroup.id().is_ok_and(|id| tables.cgroups.get(&id, 0).is_err());
        UnitCgroups::if_few(&self.root).is_none_or(|cgroups| cgroups.of(unit).iter().any(is_unwatched))
    }

    /// Forgets the units that no longer exist, so that their names are the operator's to use again, and the lanes
    /// that are empty. Call it only when the ring has been drained.
    pub fn prune(&mut self, at_once: bool, tables: &mut Tables) -> Result<()> {
        let (directories, running) =
            (LazyCell::new(UnitDirectories::standard), LazyCell::new(|| UnitCgroups::if_few(&self.root)));
        let is_gone = |unit: &Unit, entry: &mut Entry| {
            let is_old = at_once || entry.since.elapsed() > GRACE;
            let has_ended = || running.as_ref().is_some_and(|running| running.of(unit).is_empty());
            is_old && has_ended() && directories.files_of(unit).is_some_and(|files| files.is_empty())
        };
        for (unit, _) in self.units.extract_if(.., is_gone) {
            unit.cgroup_names()?.iter().try_for_each(|name| tables.awaited.remove(name))?;
            self.changed = true;
        }
        // Its last records may still be in the ring, so a lane outlasts its unit's entry or is kept among the latest.
        let Some(surplus @ 1..) = self.lanes.len().checked_sub(MAX_FOLLOWED) else { return Ok(()) };
        let cgroups = tables.cgroups.iter().flatten().map(|(_, lane)| lane);
        let in_use: BTreeSet<u32> = cgroups.chain(tables.lane_of_each_process()?).collect();
        let unused: Vec<_> = self.lanes.keys().copied().filter(|lane| !in_use.contains(lane)).take(surplus).collect();
        for lane in unused {
            self.lanes.remove(&lane);
            tables.lanes.remove(&lane)?;
        }
        Ok(())
    }
}
