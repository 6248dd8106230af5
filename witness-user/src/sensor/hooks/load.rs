//! Loading the probes and attaching one set of them.

use std::fs;
use std::os::fd::AsFd;

use anyhow::{Context, Result, anyhow, bail};
use aya::maps::Map;
use aya::programs::{Program, ProgramError};
use aya::{Btf, Ebpf, EbpfLoader, Endianness, VerifierLogLevel};
use aya_log::EbpfLogger;
use bytemuck::{Zeroable, bytes_of};
use witness_common::functions::FUNCTIONS;
use witness_common::layout::{Layout, MISSING};
use witness_common::settings::{Settings, Slot};

use super::btf::{self, Types};
use super::{CENSUS, Descriptors, HookSet, MAPS, bpf, convention};
use crate::event::Label;
use crate::sensor::{Host, Scope};

/// What both sets have. They are attached in this order, so that no process enters the table while its exit or
/// exec could go unseen.
const PROCESS_HOOKS: &[(&str, &[&str])] = &[
    ("cgroup_rmdir", &["cgroup_removed"]),
    ("cgroup_mkdir", &["cgroup_made"]),
    ("sched_process_exit", &["exit", "spare_exit"]),
    ("sched_process_exec", &["exec", "spare_exec"]),
    ("sched_process_fork", &["fork", "spare_fork"]),
    ("cgroup_attach_task", &["task_moved"]),
    ("signal_generate", &["signal_made"]),
];

pub type Logger = EbpfLogger<ProbeLog>;

pub fn load(host: &Host, set: HookSet, scopes: &[Scope]) -> Result<(Descriptors, Logger)> {
    let bytes = fs::read(btf::PATH).with_context(|| format!("cannot read {}", btf::PATH))?;
    let words: Vec<u32> = bytemuck::pod_collect_to_vec(&bytes);
    let types = Types::parse(&words).with_context(|| format!("cannot parse {}", btf::PATH))?;
    let layout = Layout::resolve(|structure, member| types.offset_of(structure, member))?;
    let mut settings =
        Settings { root_cgroup: host.cgroups.id()?, preemptible: host.preemptible.into(), ..Zeroable::zeroed() };
    for (user, scope) in settings.users.iter_mut().zip(scopes) {
        *user = scope.user().unwrap_or(0);
    }
    settings.has_users = settings.users.iter().any(|user| *user != 0).into();

    let mut targets: Vec<_> = PROCESS_HOOKS.iter().map(|(at, programs)| (*at, programs.to_vec())).collect();
    let mut slots = Slot::Function as u32 + 1;
    match set {
        HookSet::Syscalls => targets.extend(syscall_targets(&types, &layout)),
        HookSet::Functions => {
            for (function, arity) in FUNCTIONS.iter().zip(&mut settings.arities) {
                let found = function.names.iter().find_map(|name| Some((*name, types.arity(name)?)));
                let Some((name, words)) = found else { bail!("it has no function {}", function.names.join(" or ")) };
                *arity = words;
                targets.push((name, vec![function.program]));
            }
            slots += if host.preemptible { FUNCTIONS.len() as u32 } else { 0 };
        }
    }

    let kernel = Btf::parse(&bytes, Endianness::default()).with_context(|| format!("cannot parse {}", btf::PATH))?;
    let mut ebpf = EbpfLoader::new()
        .verifier_log_level(VerifierLogLevel::STATS)
        .override_global("LAYOUT", bytes_of(&layout), true)
        .override_global("SETTINGS", bytes_of(&settings), true)
        .override_global("ABI", bytes_of(&convention::abi(&types)?), true)
        .map_max_entries("BUFFERS", slots)
        .load(witness_ebpf::OBJECT)?;
    let mut descriptors = Descriptors::default();
    let programs = targets.iter().flat_map(|(at, names)| names.iter().map(move |name| (*at, *name)));
    // All are verified before any is attached, and the likeliest to be refused comes first.
    for (target, name) in programs.clone().rev().chain([("", CENSUS)]) {
        let program = ebpf.program_mut(name).with_context(|| format!("the probes have no program {name}"))?;
        load_program(program, target, &kernel).map_err(|error| brief(name, error))?;
        descriptors.insert(Descriptors::PROGRAM, name, program.fd()?.as_fd().try_clone_to_owned()?);
    }
    for (target, name) in programs {
        let link = bpf::attach(descriptors.get(Descriptors::PROGRAM, name)?);
        descriptors.insert(Descriptors::LINK, name, link.with_context(|| format!("cannot attach to {target}"))?);
    }
    for name in MAPS {
        descriptors.insert(Descriptors::MAP, name, map_descriptor(&ebpf, name)?);
    }
    Ok((descriptors, EbpfLogger::init_with_logger(&mut ebpf, ProbeLog)?))
}

/// io_uring's requests took their present form in 6.0.
fn syscall_targets(types: &Types, layout: &Layout) -> Vec<(&'static str, Vec<&'static str>)> {
    let needed = [layout.request_result, layout.request_descriptor, layout.uring_open_name, layout.uring_link_new_name];
    let submission = ["io_uring_submit_req", "io_uring_submit_sqe"].into_iter().find(|name| types.has_tracepoint(name));
    let io_uring = submission.filter(|_| !needed.contains(&MISSING)).map(|submission| {
        [("io_uring_complete", vec!["complete", "spare_complete"]), (submission, vec!["submit", "spare_submit"])]
    });
    io_uring.into_iter().flatten().chain([("sys_exit", vec!["syscall"])]).collect()
}

fn load_program(program: &mut Program, target: &str, kernel: &Btf) -> Result<(), ProgramError> {
    match program {
        Program::BtfTracePoint(program) => program.load(target, kernel),
        Program::FEntry(program) => program.load(target, kernel),
        Program::FExit(program) => program.load(target, kernel),
        Program::RawTracePoint(program) => program.load(),
        _ => Err(ProgramError::UnexpectedProgramType),
    }
}

fn map_descriptor(ebpf: &Ebpf, name: &str) -> Result<std::os::fd::OwnedFd> {
    match ebpf.map(name) {
        Some(Map::Array(map) | Map::HashMap(map) | Map::RingBuf(map)) => Ok(map.fd().as_fd().try_clone_to_owned()?),
        _ => bail!("the probes have no map {name}"),
    }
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
pub struct ProbeLog;

impl log::Log for ProbeLog {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        log::warn!("{}", Label::new(record.args()));
    }

    fn flush(&self) {}
}
