//! The attached probes. They are held only by descriptors, so they can pass from one recorder to the next.

mod bpf;
pub mod btf;
mod convention;
mod load;
mod tables;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use aya::maps::{Map, MapData, MapError};

pub use tables::Tables;

use super::{Host, Scope};
use crate::event::words;

words! {
    HookSet {
        Functions = "functions",
        Syscalls = "syscalls",
    }
}

const MAPS: [&str; 7] = ["LISTED", "EVENTS", "STATE", "PROCESSES", "SCOPES", "AWAITED", "LANES"];
const CENSUS: &str = "census";
const SPARE: &str = "spare_";

/// Programs, links and maps, by name.
#[derive(Default)]
pub struct Descriptors(pub BTreeMap<String, OwnedFd>);

impl Descriptors {
    const PROGRAM: &str = "program-";
    const LINK: &str = "link-";
    const MAP: &str = "map-";

    fn insert(&mut self, kind: &str, name: &str, descriptor: OwnedFd) {
        self.0.insert([kind, name].concat(), descriptor);
    }

    fn get(&self, kind: &str, name: &str) -> Result<BorrowedFd<'_>> {
        self.0.get(&[kind, name].concat()).map(AsFd::as_fd).with_context(|| format!("the probes have no {kind}{name}"))
    }
}

/// They are detached once no process holds their descriptors.
pub struct Hooks {
    descriptors: Descriptors,
    log: Option<load::Logger>,
}

impl Hooks {
    pub fn attach(host: &Host, set: HookSet, scopes: &[Scope]) -> Result<Self> {
        let (descriptors, log) = load::load(host, set, scopes)?;
        Ok(Self { descriptors, log: Some(log) })
    }

    /// Those of an earlier recorder with the same probes and scopes.
    pub fn inherit(descriptors: Descriptors) -> Self {
        Self { descriptors, log: None }
    }

    pub fn descriptors(&self) -> &Descriptors {
        &self.descriptors
    }

    fn has(&self, program: &str) -> bool {
        self.descriptors.get(Descriptors::LINK, program).is_ok()
    }

    pub fn set(&self) -> HookSet {
        if self.has("syscall") { HookSet::Syscalls } else { HookSet::Functions }
    }

    /// What these hooks cannot see. docs/hooks.md explains each.
    pub fn blind_spots(&self) -> Vec<&'static str> {
        let mut blind_spots = vec!["left-before-start", "unknown-receiver"];
        if self.set() == HookSet::Syscalls {
            blind_spots.extend(["descriptor-swap", "name-swap", "unresolved-name"]);
            blind_spots.extend((!self.has("submit")).then_some("io-uring"));
        } else {
            // To change what is attached to a function, the kernel drops the exit hooks of the calls that are in it.
            blind_spots.push("call-in-flight");
        }
        blind_spots
    }

    pub fn map<M: TryFrom<Map, Error = MapError>>(&self, name: &str) -> Result<M> {
        let descriptor = self.descriptors.get(Descriptors::MAP, name)?.try_clone_to_owned()?;
        Ok(Map::from_map_data(MapData::from_fd(descriptor)?)?.try_into()?)
    }

    /// Runs a [`witness_common::tables::census`] request on a process of `/proc`. Gives its tgid, unless it has gone.
    pub fn census(&self, request: u64, pid: u32, lane: u32) -> Result<Option<u32>> {
        let Ok(directory) = File::open(format!("/proc/{pid}")) else { return Ok(None) };
        self.census_of(request, &directory, pid, lane)
    }

    pub fn census_of(&self, request: u64, file: &File, pid: u32, lane: u32) -> Result<Option<u32>> {
        let arguments = [request, file.as_raw_fd() as u64, pid.into(), lane.into()];
        let answer = bpf::run(self.descriptors.get(Descriptors::PROGRAM, CENSUS)?, &arguments);
        Ok(Some(answer.context("cannot run the probe that looks at running processes")?).filter(|tgid| *tgid != 0))
    }

    /// For each hook, how often the kernel has skipped its program and any spare, machine-wide.
    pub fn misses(&self) -> Result<Vec<Vec<u64>>> {
        let misses = |program: BorrowedFd| {
            let facts = fs::read_to_string(format!("/proc/self/fdinfo/{}", program.as_raw_fd()))?;
            let count = facts.lines().find_map(|line| line.strip_prefix("recursion_misses:")?.trim().parse().ok());
            count.context("this kernel does not count skipped probes: Witness needs 5.15 or later")
        };
        let attached = self.descriptors.0.keys().filter_map(|name| name.strip_prefix(Descriptors::LINK));
        let with_spare =
            |name: &str| [name, &[SPARE, name].concat()].map(|name| self.descriptors.get(Descriptors::PROGRAM, name));
        (attached.filter(|name| !name.starts_with(SPARE)))
            .map(|name| with_spare(name).into_iter().flatten().map(misses).collect())
            .collect()
    }

    pub fn flush_log(&mut self) {
        self.log.iter_mut().for_each(load::Logger::flush);
    }
}

impl Drop for Hooks {
    /// The kernel waits out a grace period, some 50 ms, for each program that is detached before its spare.
    fn drop(&mut self) {
        let spare = [Descriptors::LINK, SPARE].concat();
        self.descriptors.0.retain(|name, _| !name.starts_with(&spare));
    }
}
