//! The processes that are running now, as `/proc` lists them.

use std::fs;
use std::io::Read;

use foldhash::HashMap;
use witness_common::record::MAX_ARGUMENT_BYTES;

use super::cgroup::Cgroup;

pub struct Running {
    pub pid: u32,
    parent: u32,
    /// The real uid.
    pub uid: u32,
    pub groups: Vec<u32>,
    pub cgroup: Cgroup,
}

impl Running {
    /// In the order of their pids.
    pub fn all(root: &Cgroup) -> Vec<Self> {
        let pids = fs::read_dir("/proc").into_iter().flatten().flatten();
        pids.filter_map(|entry| Self::read(entry.file_name().to_str()?.parse().ok()?, root)).collect()
    }

    fn read(pid: u32, root: &Cgroup) -> Option<Self> {
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let numbers = |name: &str| {
            let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
            line.split_whitespace().filter_map(|number| number.parse().ok())
        };
        let (parent, uid, groups) = (numbers("PPid:").next()?, numbers("Uid:").next()?, numbers("Groups:").collect());
        Some(Self { pid, parent, uid, groups, cgroup: root.of_process(&pid.to_string()).ok()? })
    }

    /// A process can make them any length. One byte past the limit shows that there are more.
    pub fn arguments(&self) -> Vec<u8> {
        let (file, mut bytes) = (fs::File::open(format!("/proc/{}/cmdline", self.pid)), Vec::new());
        let _has_exited = file.and_then(|file| file.take(MAX_ARGUMENT_BYTES as u64 + 1).read_to_end(&mut bytes));
        bytes
    }
}

/// Those that have a lane of their own or an ancestor with one, since a descendant is watched wherever it has moved.
/// Parents come before their children.
pub fn with_lanes(all: &[Running], own_lane: impl Fn(&Running) -> Option<u32>) -> Vec<(&Running, u32)> {
    let by_pid: HashMap<_, _> = all.iter().map(|process| (process.pid, (process.parent, own_lane(process)))).collect();
    // The list is no snapshot, so its parents could form a loop.
    let line = |pid| std::iter::successors(by_pid.get(&pid), |(parent, _)| by_pid.get(parent)).take(all.len());
    let lane = |pid| line(pid).find_map(|(_, lane)| *lane);
    let mut watched: Vec<_> = all.iter().filter_map(|process| Some((process, lane(process.pid)?))).collect();
    watched.sort_by_cached_key(|(process, _)| line(process.pid).count());
    watched
}
