//! The recorder's side of the maps that it shares with the probes.

use anyhow::Result;
use aya::maps::{Array, HashMap, MapData};
use witness_common::tables::lane::CANARY;
use witness_common::tables::{CgroupName, FileKey, Watched};

use super::Hooks;

pub struct Tables {
    state: Array<MapData, u64>,
    processes: HashMap<MapData, u32, [u8; size_of::<Watched>()]>,
    /// From a cgroup's id to its lane.
    pub cgroups: HashMap<MapData, u64, u32>,
    /// From the name of a cgroup to the lane that it will have.
    pub awaited: HashMap<MapData, CgroupName, u32>,
    /// The lanes that a recorder has accepted, with the names of their units.
    pub lanes: HashMap<MapData, u32, CgroupName>,
    pub listed: HashMap<MapData, FileKey, u32>,
}

impl Tables {
    pub fn of(hooks: &Hooks) -> Result<Self> {
        Ok(Self {
            state: hooks.map("STATE")?,
            processes: hooks.map("PROCESSES")?,
            cgroups: hooks.map("SCOPES")?,
            awaited: hooks.map("AWAITED")?,
            lanes: hooks.map("LANES")?,
            listed: hooks.map("LISTED")?,
        })
    }

    /// A word of [`witness_common::tables::state`].
    pub fn get(&self, index: u32) -> Result<u64> {
        Ok(self.state.get(&index, 0)?)
    }

    pub fn set(&mut self, index: u32, value: u64) -> Result<()> {
        Ok(self.state.set(index, &value, 0)?)
    }

    /// The recorder's own children apart.
    pub fn lane_of_each_process(&self) -> Result<Vec<u32>> {
        let lanes = self.processes.iter().map(|entry| entry.map(|(_, entry)| lane(entry)));
        Ok(lanes.filter(|lane| !matches!(lane, Ok(CANARY))).collect::<Result<_, _>>()?)
    }

    /// Of the watched process that has this pid now.
    pub fn start_of(&self, pid: u32) -> Option<u64> {
        self.processes.get(&pid, 0).ok().map(|entry| bytemuck::cast::<_, Watched>(entry).start)
    }

    /// Stops watching a process, unless it has entered another lane since.
    pub fn release(&mut self, pid: u32, refused: u32) {
        if self.processes.get(&pid, 0).is_ok_and(|entry| lane(entry) == refused) {
            let _has_exited = self.processes.remove(&pid);
        }
    }
}

fn lane(entry: [u8; size_of::<Watched>()]) -> u32 {
    bytemuck::cast::<_, Watched>(entry).lane
}
