//! From ring records to events.

mod actors;
mod address;
mod call;
mod clock;
pub(super) mod hosts;
pub(super) mod invocation;
mod lineage;
mod path;
mod raw;

use std::sync::Arc;

use foldhash::HashMap;
use witness_common::record::{self, FileIdentity, Header, MAX_PATH_BYTES, kind, phase, rank};
use witness_common::tables::NAMED_BY_PATH;

pub use actors::Origin;
pub use clock::since_boot;

use super::mounts::Mounts;
use crate::event::{
    Actor, Arguments, Call, Detail, Event, Exec, Exit, Flag, Flags, Gap, GapCause, Observation, Operation, Text,
};
use actors::{Actors, Introduction};
use lineage::Program;
use raw::{RawCall, Reader};

/// An attempt that has had no result for this long is recorded without one.
const PATIENCE_NANOSECONDS: u64 = 10_000_000_000;
const MOST_ATTEMPTS: usize = 4096;

pub enum Decoded {
    Observation(Observation),
    /// Its program has yet to be hashed.
    Exec(Observation, Box<FileIdentity>),
    /// What a service manager or a bus read from the actor.
    Received(Box<Received>),
}

pub struct Received {
    pub actor: Arc<Actor>,
    pub header: Header,
    pub stream: u64,
    /// The name of the receiver's socket.
    pub socket: Vec<u8>,
    pub bytes: Vec<u8>,
    /// How many more were read, and are not known.
    pub unseen: usize,
}

pub struct Decoder {
    pub clock: clock::Clock,
    pub actors: Actors,
    mounts: Mounts,
    hosts: hosts::Hosts,
    /// Chunks of arguments whose exec is still to come, by pid.
    arguments: HashMap<u32, Vec<u8>>,
    /// Their standard input and output, likewise.
    streams: HashMap<u32, [Option<Text>; 2]>,
    /// The arguments of processes that were found running, by their pid in `/proc`.
    pub found_arguments: HashMap<u32, Vec<u8>>,
    /// Calls whose result is still to come, by key.
    attempts: HashMap<u64, (Arc<Actor>, RawCall)>,
}

impl Decoder {
    /// `home` is a process in the mount namespace for which paths are given.
    pub fn new(home: u32) -> Self {
        let (clock, actors, hosts, arguments, streams, found_arguments, attempts) = Default::default();
        Self { clock, actors, mounts: Mounts::of_process(home), hosts, arguments, streams, found_arguments, attempts }
    }

    /// `None` if the record is malformed.
    pub fn decode(&mut self, record: &[u8], origin: &Origin, output: &mut Vec<Decoded>) -> Option<()> {
        let header: Header = Reader::new(record).fixed()?;
        let (reader, time) = (&mut Reader::new(record), self.clock.wall(header.time));
        let with_parent = |parent| Introduction { header: &header, origin, parent, time };
        let detail = match header.kind {
            kind::FOUND | kind::EXIT if self.actors.has_exited(&header) => return Some(()),
            kind::FOUND => {
                let found: record::Found = reader.fixed()?;
                let program = reader.object(&mut self.mounts)?.place().into_text();
                self.actors.found(&with_parent(found.parent), program);
                return Some(());
            }
            kind::ARGUMENTS => return self.chunk(reader),
            kind::STREAMS => return self.streams(reader),
            kind::EXEC => return self.exec(reader, origin, output),
            kind::FORK => {
                self.actors.forked(&with_parent(reader.fixed::<record::Fork>()?.parent));
                Detail::Fork
            }
            kind::EXIT => Detail::Exit(exit(reader.fixed::<record::Exit>()?.status)),
            kind::MOVE => Detail::Call(moved(record.get(size_of::<Header>()..)?)?),
            _ => return self.call(reader, origin, output),
        };
        let event = Event::new(time, Some(self.actors.of(&header, origin)), detail);
        if header.kind == kind::EXIT {
            self.give_up(|attempt| attempt.pid == header.pid, output);
            self.actors.exited(&header);
            self.arguments.remove(&header.pid);
            self.streams.remove(&header.pid);
        }
        output.push(Decoded::Observation(event.into()));
        Some(())
    }

    pub fn awaits_results(&self) -> bool {
        !self.attempts.is_empty()
    }

    /// Records the attempts that have waited too long, or all of them.
    pub fn expire(&mut self, all: bool, output: &mut Vec<Decoded>) {
        let now = since_boot();
        self.give_up(|attempt| all || now.saturating_sub(attempt.time) > PATIENCE_NANOSECONDS, output);
    }

    fn give_up(&mut self, which: impl Fn(&Header) -> bool, output: &mut Vec<Decoded>) {
        let mut given_up: Vec<_> =
            self.attempts.extract_if(|_, (_, raw)| which(&raw.header)).map(|(_, it)| it).collect();
        given_up.sort_by_key(|(_, raw)| raw.header.time);
        given_up.into_iter().for_each(|(actor, raw)| self.conclude(actor, raw, output));
    }

    fn call(&mut self, reader: &mut Reader, origin: &Origin, output: &mut Vec<Decoded>) -> Option<()> {
        let raw = RawCall::read(reader, &mut self.mounts)?;
        match raw.header.phase {
            _ if raw.header.kind == kind::RECEIVED => self.received(raw, reader.rest(), origin, output)?,
            phase::ATTEMPT => {
                if self.attempts.len() >= MOST_ATTEMPTS {
                    self.expire(true, output);
                }
                let actor = self.actors.of(&raw.header, origin);
                if let Some((actor, earlier)) = self.attempts.insert(raw.key, (actor, raw)) {
                    self.conclude(actor, earlier, output);
                }
            }
            // If the attempt is not here, it has been counted as lost, or recorded as unconfirmed.
            phase::RESOLVED | phase::RESULT => {
                if let Some((actor, mut attempt)) = self.attempts.remove(&raw.key) {
                    attempt.improve(raw);
                    if attempt.header.phase == phase::RESULT {
                        self.conclude(actor, attempt, output);
                    } else {
                        self.attempts.insert(attempt.key, (actor, attempt));
                    }
                }
            }
            _ => {
                let actor = self.actors.of(&raw.header, origin);
                self.conclude(actor, raw, output);
            }
        }
        Some(())
    }

    fn conclude(&self, actor: Arc<Actor>, raw: RawCall, output: &mut Vec<Decoded>) {
        let (time, ordinary) = (self.clock.wall(raw.header.time), raw.header.rank == rank::ORDINARY);
        if let Some(call) = call::describe(raw, &self.hosts) {
            let event = Event::new(time, Some(actor), Detail::Call(call));
            output.push(Decoded::Observation(Observation { ordinary, ..event.into() }));
        }
    }

    fn received(&mut self, raw: RawCall, bytes: &[u8], origin: &Origin, output: &mut Vec<Decoded>) -> Option<()> {
        let RawCall { header, numbers: [stream, len], socket, .. } = raw;
        let socket = socket?;
        if i32::from(socket.family) == libc::AF_UNIX {
            let (actor, unseen) = (self.actors.of(&header, origin), (len as usize).checked_sub(bytes.len())?);
            let (socket, bytes) = (address::bound_name(&socket.bound), bytes.to_vec());
            output.push(Decoded::Received(Box::new(Received { actor, header, stream, socket, bytes, unseen })));
        } else {
            self.hosts.learn(header.lane, bytes, i32::from(socket.style) == libc::SOCK_STREAM);
        }
        Some(())
    }

    fn chunk(&mut self, reader: &mut Reader) -> Option<()> {
        let chunk: record::Arguments = reader.fixed()?;
        let arguments = self.arguments.entry(chunk.header.pid).or_default();
        // The first chunk replaces those of an exec that was lost. Any other may follow one that a recorder which
        // crashed took with it.
        arguments.truncate(chunk.offset as usize);
        if arguments.len() == chunk.offset as usize {
            arguments.extend(reader.rest());
        }
        Some(())
    }

    fn streams(&mut self, reader: &mut Reader) -> Option<()> {
        let header: Header = reader.fixed()?;
        let mut object = || reader.object(&mut self.mounts);
        let streams = [object()?, object()?].map(|it| Some(it.start.into_text()).filter(|text| !text.is_empty()));
        self.streams.insert(header.pid, streams);
        Some(())
    }

    fn exec(&mut self, reader: &mut Reader, origin: &Origin, output: &mut Vec<Decoded>) -> Option<()> {
        let mut record: record::Exec = reader.fixed()?;
        let mut object = || reader.object(&mut self.mounts);
        let (program, cwd, root) = (object()?.place(), object()?.place(), object()?);
        let absolute =
            |name: &[u8]| if name.starts_with(b"/") { &root.start } else { &cwd }.clone().join(name).into_text();
        let path = root.name.as_deref().map_or_else(|| program.clone().into_text(), absolute);
        let mut arguments = self.arguments.remove(&record.header.pid).unwrap_or_default();
        arguments.truncate(record.sent_bytes as usize);
        if let Some(found) = self.found_arguments.remove(&record.found_as) {
            (record.argument_bytes, arguments) = (found.len() as u32, found);
            arguments.truncate(record::MAX_ARGUMENT_BYTES);
        }
        let (truncated, interpreted) = (arguments.len() < record.argument_bytes as usize, record.interpreted != 0);
        let flags = (Flags::default())
            .with(Flag::Fileless, program.flags.has(Flag::Deleted))
            .with(Flag::Private, program.flags.has(Flag::Private))
            .with(Flag::Truncated, truncated)
            .with(Flag::FoundRunning, record.found_as != 0)
            .with(Flag::SetUid, record.setuid != 0)
            .with(Flag::Blocked, record.blocked != 0);
        let arguments = Arguments::new(arguments);

        let (file, found_running) = (program.into_text(), record.found_as != 0);
        let invocation = invocation::of(file.file_name(), &arguments, interpreted);
        // What is too long for a path is no script, and would have no limit.
        let fits = |name: &&[u8]| (1..MAX_PATH_BYTES).contains(&name.len());
        let script = if interpreted { Some(path.clone()) } else { invocation.script.filter(fits).map(absolute) };
        let (form, module) = (invocation.form, invocation.module.filter(fits).map(Text::from));
        let time = self.clock.wall(record.header.time);
        let actor = self.actors.executed(
            &Introduction { header: &record.header, origin, parent: record.parent, time },
            &Program { file: &file, script: script.as_ref().or(module.as_ref()), form, found_running },
            path.file_name().into(),
        );
        let [input, standard_output] = self.streams.remove(&record.header.pid).unwrap_or_default();
        let exec = Exec {
            path,
            script,
            cwd: cwd.clone().into_text(),
            input,
            output: standard_output,
            form,
            flags: flags.with(Flag::CodeOnInput, invocation.code_on_input && !found_running),
            argument_bytes: record.argument_bytes,
            sha256: None,
        };
        let event = Event::new(time, Some(actor), Detail::Exec(Box::new(exec)));
        output
            .push(Decoded::Exec(Observation { arguments: Some(arguments), ..event.into() }, Box::new(record.program)));
        if truncated {
            let gap = Gap::new(GapCause::Arguments, Some(origin.scope.clone()), time, Some(0));
            output.push(Decoded::Observation(Event::gap(time, gap).into()));
        }
        Some(())
    }
}

/// The names in a [`witness_common::tables::CgroupName`], from the cgroup up.
pub fn cgroup_names(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    name.get(1..).unwrap_or_default().split(|byte| *byte == 0).take_while(|name| !name.is_empty())
}

fn moved(name: &[u8]) -> Option<Call> {
    let is_whole = *name.first()? == NAMED_BY_PATH;
    let mut names: Vec<_> = cgroup_names(name).collect();
    names.reverse();
    let cgroup = [if is_whole { &b"/"[..] } else { b".../" }, &names.join(&b'/')].concat().into();
    Some(Call {
        operation: Operation::Move { cgroup },
        flags: Flags::default().with(Flag::Partial, !is_whole),
        error: None,
    })
}

fn exit(status: u64) -> Exit {
    let status = status as i32;
    if libc::WIFSIGNALED(status) {
        Exit::Signal(libc::WTERMSIG(status) as u8)
    } else {
        Exit::Code(libc::WEXITSTATUS(status) as u8)
    }
}

#[cfg(test)]
mod tests;
