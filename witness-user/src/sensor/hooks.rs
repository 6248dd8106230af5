//! Loading and attaching the probes, and the tables that they share with us.

use std::fs;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result, anyhow};
use aya::maps::{HashMap, Map, MapData, MapError};
use aya::programs::tp_btf::BtfTracePointLink;
use aya::programs::{BtfTracePoint, ProgramError};
use aya::{Btf, Ebpf, EbpfLoader, Endianness, VerifierLogLevel};
use aya_log::EbpfLogger;
use bytemuck::bytes_of;
use witness_common::settings::{CgroupName, Watched};

use super::{Host, Scope, btf};
use crate::event::Label;

pub const HOOKS: &str = "syscalls";

/// What these hooks cannot see. docs/recording.md explains each.
pub const BLIND_SPOTS: &[&str] = &[
    "changes-other-than-open",
    "descriptor-swap",
    "failed-exec",
    "hand-off",
    "idle-at-start",
    "io-uring",
    "name-swap",
    "network",
    "privileges-and-signals",
];

/// Each tracepoint and its programs: an event is missed only if the kernel skips them all. They are attached in
/// this order, so that no process enters the table while its exit or exec could go unseen.
const PROGRAMS: &[(&str, &[&str])] = &[
    ("cgroup_rmdir", &["cgroup_removed"]),
    ("cgroup_mkdir", &["cgroup_made"]),
    ("sched_process_exit", &["exit", "spare_exit"]),
    ("sched_process_exec", &["exec", "spare_exec"]),
    ("sched_process_fork", &["fork", "spare_fork"]),
    ("sys_exit", &["syscall"]),
];

pub struct Hooks {
    ebpf: Ebpf,
    /// Dropping a link detaches its program, and so does our death.
    links: Vec<BtfTracePointLink>,
    processes: HashMap<MapData, u32, [u8; size_of::<Watched>()]>,
    log: EbpfLogger<ProbeLog>,
}

impl Hooks {
    pub fn attach(host: &Host) -> Result<Self> {
        let bytes = fs::read(btf::PATH).with_context(|| format!("cannot read {}", btf::PATH))?;
        let (layout, abi) = btf::settings(&bytes)?;
        let kernel =
            Btf::parse(&bytes, Endianness::default()).with_context(|| format!("cannot parse {}", btf::PATH))?;
        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .verifier_log_level(VerifierLogLevel::STATS)
            .override_global("LAYOUT", bytes_of(&layout), true)
            .override_global("ABI", bytes_of(&abi), true)
            .override_global("ROOT_CGROUP", &host.cgroups.id()?, true)
            .load(witness_ebpf::OBJECT)
            .map_err(|error| refused(host, error.into()))?;
        let mut links = Vec::new();
        for (tracepoint, name) in PROGRAMS.iter().flat_map(|(at, names)| names.iter().map(move |name| (at, name))) {
            let program: &mut BtfTracePoint = ebpf.program_mut(name).context("a probe is missing")?.try_into()?;
            let link = program.load(tracepoint, &kernel).and_then(|()| program.attach());
            links.push(
                link.and_then(|link| program.take_link(link)).map_err(|error| refused(host, brief(name, error)))?,
            );
        }
        let log = EbpfLogger::init_with_logger(&mut ebpf, ProbeLog)?;
        let processes = take_map(&mut ebpf, "PROCESSES")?;
        Ok(Self { ebpf, links, processes, log })
    }

    pub fn take_map<M: TryFrom<Map, Error = MapError>>(&mut self, name: &str) -> Result<M> {
        take_map(&mut self.ebpf, name)
    }

    /// Names first, then ids, so that a cgroup which is made in between is not missed.
    pub fn watch(&mut self, scope: &Scope, index: u32) -> Result<()> {
        let mut awaited: HashMap<_, CgroupName, u32> = self.map_mut("AWAITED")?.try_into()?;
        scope.names().iter().try_for_each(|name| awaited.insert(name, index, 0))?;
        let mut scopes: HashMap<_, u64, u32> = self.map_mut("SCOPES")?.try_into()?;
        // One that has gone since it was listed has no id.
        scope.cgroups().iter().filter_map(|cgroup| cgroup.id().ok()).try_for_each(|id| scopes.insert(id, index, 0))?;
        Ok(())
    }

    pub fn scope_of_each_process(&self) -> Result<Vec<u32>> {
        let scope = |(_, entry): (u32, [u8; _])| bytemuck::cast::<_, Watched>(entry).scope;
        Ok(self.processes.iter().map(|entry| entry.map(scope)).collect::<Result<_, _>>()?)
    }

    /// For each tracepoint, how often the kernel has skipped each of its programs, machine-wide.
    pub fn misses(&self) -> Result<Vec<Vec<u64>>> {
        let misses = |name: &&str| {
            let descriptor = self.ebpf.program(name).context("a probe is missing")?.fd()?.as_fd().as_raw_fd();
            let facts = fs::read_to_string(format!("/proc/self/fdinfo/{descriptor}"))?;
            let count = facts.lines().find_map(|line| line.strip_prefix("recursion_misses:")?.trim().parse().ok());
            count.context("this kernel does not count skipped probes: Witness needs 5.15 or later")
        };
        PROGRAMS.iter().map(|(_, names)| names.iter().map(misses).collect()).collect()
    }

    pub fn flush_log(&mut self) {
        self.log.flush();
    }

    /// In the reverse of the order in which they were attached.
    pub fn detach(&mut self) {
        while self.links.pop().is_some() {}
    }

    fn map_mut(&mut self, name: &str) -> Result<&mut Map> {
        self.ebpf.map_mut(name).with_context(|| format!("the probes have no map {name}"))
    }
}

fn take_map<M: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<M> {
    Ok(ebpf.take_map(name).with_context(|| format!("the probes have no map {name}"))?.try_into()?)
}

fn refused(host: &Host, error: anyhow::Error) -> anyhow::Error {
    anyhow!(
        "Linux {} refused the probes ({error:#}): Witness needs 5.15 or later, and root with CAP_BPF and CAP_PERFMON, \
         which containers often lack",
        host.kernel
    )
}

/// The verifier's reason, without the statistics that follow it.
fn brief(program: &str, error: ProgramError) -> anyhow::Error {
    match error {
        ProgramError::LoadError { io_error, verifier_log } => {
            let log = verifier_log.to_string();
            let reason = log.lines().take_while(|line| !line.starts_with("verification time")).last();
            anyhow!("{program}: {io_error}{}", reason.map_or_else(String::new, |reason| format!(": {reason}")))
        }
        error => anyhow::Error::from(error).context(program.to_owned()),
    }
}

/// The probes log only to explain a loss.
struct ProbeLog;

impl log::Log for ProbeLog {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        log::warn!("{}", Label::new(record.args()));
    }

    fn flush(&self) {}
}
