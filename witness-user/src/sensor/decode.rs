//! From ring records to events.

use std::collections::VecDeque;
use std::sync::Arc;

use bytemuck::Pod;
use foldhash::HashMap;
use witness_common::record::{self, Header, MAX_PATH_BYTES, Parent, Walk, kind};

use super::clock::Clock;
use super::invocation;
use super::path::Place;
use crate::event::{
    Access, Actor, Arguments, Detail, Event, Exec, Exit, Gap, GapCause, Label, Observation, Open, OpenFlag, OpenFlags,
    ProcessId, Text,
};

/// Bits of `f_mode`, from `linux/fs.h`.
const FMODE_PATH: u32 = 1 << 14;
const FMODE_CREATED: u32 = 1 << 20;
const FMODE_READ: u32 = 1;
const FMODE_WRITE: u32 = 2;
const RECENT_EXITS: usize = 256;

pub struct Decoder {
    pub clock: Clock,
    scopes: Vec<Label>,
    /// The running processes, by pid. The probes introduce each before its first event.
    actors: HashMap<u32, Arc<Actor>>,
    /// Chunks of arguments whose exec is still to come, by pid.
    arguments: HashMap<u32, Vec<u8>>,
    /// A process's last two threads can both report its exit. The second finds it afresh.
    recent_exits: VecDeque<ProcessId>,
}

/// What is left of a record.
struct Rest<'a>(&'a [u8]);

impl<'a> Rest<'a> {
    fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    fn fixed<T: Pod>(&mut self) -> Option<T> {
        self.bytes(size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    fn place(&mut self, walk: &Walk) -> Option<Place> {
        Some(Place::of_walk(walk, self.bytes(walk.len as usize)?))
    }

    /// Without its NUL.
    fn name(&mut self, len: u32) -> Option<&'a [u8]> {
        self.bytes(len as usize).map(|name| name.strip_suffix(b"\0").unwrap_or(name))
    }
}

impl Decoder {
    pub fn new(scopes: Vec<Label>) -> Self {
        let (actors, arguments) = Default::default();
        Self { clock: Clock::default(), scopes, actors, arguments, recent_exits: VecDeque::new() }
    }

    /// How many have been seen and have not exited.
    pub fn processes(&self) -> usize {
        self.actors.len()
    }

    /// `None` if the record is malformed.
    pub fn decode(&mut self, record: &[u8], output: &mut Vec<Observation>) -> Option<()> {
        let header: Header = Rest(record).fixed()?;
        let rest = &mut Rest(record);
        let detail = match header.kind {
            kind::FOUND => return self.found(rest),
            kind::ARGUMENTS => return self.chunk(rest),
            kind::EXEC => return self.exec(rest, output),
            kind::FORK => self.fork(rest)?,
            kind::OPEN => Detail::Open(open(rest)?),
            kind::EXIT => Detail::Exit(exit(rest.fixed::<record::Exit>()?.status)),
            _ => return None,
        };
        let process = process(&header);
        let actor = match self.actors.get_mut(&header.pid).filter(|actor| actor.process == process) {
            Some(actor) => {
                if (actor.uid, actor.gid) != (header.uid, header.gid) {
                    *actor = Arc::new(Actor { uid: header.uid, gid: header.gid, ..Actor::clone(actor) });
                }
                actor.clone()
            }
            None if self.recent_exits.contains(&process) => return Some(()),
            // The probes promise otherwise. Should they be wrong, the event is still worth more than its actor.
            None => self.introduce(&header, Parent { start: 0, pid: 0 }, Text::default(), Text::default())?,
        };
        if let Detail::Exit(_) = detail {
            self.actors.remove(&header.pid);
            self.arguments.remove(&header.pid);
            self.recent_exits.truncate(RECENT_EXITS - 1);
            self.recent_exits.push_front(process);
        }
        output.push(Event { time: self.clock.wall(header.time), actor: Some(actor), repeats: None, detail }.into());
        Some(())
    }

    fn introduce(&mut self, header: &Header, parent: Parent, program: Text, alias: Text) -> Option<Arc<Actor>> {
        let actor = Arc::new(Actor {
            scope: self.scopes.get(usize::from(header.scope))?.clone(),
            process: process(header),
            parent: ProcessId { pid: parent.pid as u32, start: parent.start },
            uid: header.uid,
            gid: header.gid,
            program,
            alias,
        });
        self.actors.insert(header.pid, actor.clone());
        Some(actor)
    }

    fn found(&mut self, rest: &mut Rest) -> Option<()> {
        let found: record::Found = rest.fixed()?;
        if !self.recent_exits.contains(&process(&found.header)) {
            self.introduce(&found.header, found.parent, rest.place(&found.program)?.into_text(), Text::default())?;
        }
        Some(())
    }

    fn fork(&mut self, rest: &mut Rest) -> Option<Detail> {
        let fork: record::Fork = rest.fixed()?;
        let parent = self.actors.get(&(fork.parent.pid as u32));
        let (program, alias) = parent.map(|parent| (parent.program.clone(), parent.alias.clone())).unwrap_or_default();
        self.introduce(&fork.header, fork.parent, program, alias)?;
        Some(Detail::Fork)
    }

    fn chunk(&mut self, rest: &mut Rest) -> Option<()> {
        let chunk: record::Arguments = rest.fixed()?;
        let arguments = self.arguments.entry(chunk.header.pid).or_default();
        // The first chunk replaces those of an exec that was lost.
        arguments.truncate(chunk.offset as usize);
        arguments.extend(rest.0);
        Some(())
    }

    fn exec(&mut self, rest: &mut Rest, output: &mut Vec<Observation>) -> Option<()> {
        let record: record::Exec = rest.fixed()?;
        let (program, cwd, root) = (rest.place(&record.program)?, rest.place(&record.cwd)?, rest.place(&record.root)?);
        let absolute = |name: &[u8]| if name.starts_with(b"/") { &root } else { &cwd }.join(name).into_text();
        let path = absolute(rest.name(record.name_len)?);
        let mut arguments = self.arguments.remove(&record.header.pid).unwrap_or_default();
        arguments.truncate(record.sent_bytes as usize);
        let truncated = arguments.len() < record.argument_bytes as usize;
        let arguments = Arguments::new(arguments);

        let (fileless, interpreted) = (program.fileless, record.interpreted != 0);
        let actor = self.introduce(&record.header, record.parent, program.into_text(), path.file_name().into())?;
        let invocation = invocation::of(actor.program.file_name(), &arguments, interpreted);
        // What is too long for a path is no script, and would have no limit.
        let named_script = invocation.script.filter(|script| script.len() < MAX_PATH_BYTES).map(absolute);
        let exec = Exec {
            script: if interpreted { Some(path.clone()) } else { named_script },
            path,
            cwd: cwd.clone().into_text(),
            form: invocation.form,
            fileless,
            argument_bytes: record.argument_bytes,
            truncated,
        };
        let (time, scope) = (self.clock.wall(record.header.time), Some(actor.scope.clone()));
        let event = Event { time, actor: Some(actor), repeats: None, detail: Detail::Exec(Box::new(exec)) };
        output.push(Observation { event, arguments: Some(arguments) });
        if truncated {
            output.push(Event::gap(time, Gap { cause: GapCause::Arguments, scope, from: time, lost: Some(0) }).into());
        }
        Some(())
    }
}

fn process(header: &Header) -> ProcessId {
    ProcessId { pid: header.pid, start: header.start }
}

fn exit(status: u64) -> Exit {
    let status = status as i32;
    if libc::WIFSIGNALED(status) {
        Exit::Signal(libc::WTERMSIG(status) as u8)
    } else {
        Exit::Code(libc::WEXITSTATUS(status) as u8)
    }
}

fn open(rest: &mut Rest) -> Option<Open> {
    let record: record::Open = rest.fixed()?;
    let walked = rest.place(&record.walk)?;
    let name = rest.name(record.name_len)?;
    let asked = |flag: i32| record.flags as i32 & flag == flag;
    // Where there is a file, it has the last word: `openat2` takes its flags from memory that the caller can change.
    let opened = record.file_type != 0;
    let has_mode = |mode: u32| record.file_mode & mode != 0;
    let (path_only, directory, reads, writes) = if opened {
        let is_directory = u32::from(record.file_type) & libc::S_IFMT == libc::S_IFDIR;
        (has_mode(FMODE_PATH), is_directory, has_mode(FMODE_READ), has_mode(FMODE_WRITE))
    } else {
        let access = record.flags as i32 & libc::O_ACCMODE;
        let is_directory = asked(libc::O_DIRECTORY) && !asked(libc::O_TMPFILE);
        (asked(libc::O_PATH), is_directory, access != libc::O_WRONLY, access != libc::O_RDONLY)
    };
    let place = if opened { walked } else { walked.join(name) };
    let flags = (OpenFlags::default())
        .with(OpenFlag::Created, has_mode(FMODE_CREATED) || opened && !path_only && asked(libc::O_TMPFILE))
        .with(OpenFlag::Truncate, asked(libc::O_TRUNC) && !path_only)
        .with(OpenFlag::Append, asked(libc::O_APPEND) && !path_only)
        .with(OpenFlag::Directory, directory)
        .with(OpenFlag::PathOnly, path_only)
        .with(OpenFlag::Deleted, place.fileless)
        .with(OpenFlag::AsNamed, !opened)
        .with(OpenFlag::Partial, place.partial || name.len() >= MAX_PATH_BYTES);
    let access = match (reads, writes && !path_only) {
        (_, false) => Access::Read,
        (false, true) => Access::Write,
        (true, true) => Access::ReadWrite,
    };
    let error = (record.errno != 0).then(|| errno_name(record.errno));
    Some(Open { path: place.into_text(), access, flags, error })
}

fn errno_name(number: u16) -> Label {
    match nix::errno::Errno::from_raw(number.into()) {
        nix::errno::Errno::UnknownErrno => Label::new(format_args!("E{number}")),
        known => Label::new(format_args!("{known:?}")),
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::{Zeroable, bytes_of};
    use proptest::collection::vec;
    use proptest::prelude::{any, prop_assert, proptest};
    use witness_common::record::{self, Header, kind};

    use super::Decoder;
    use crate::event::{Detail, Kind, Label, Observation};

    fn header(kind: u16) -> Header {
        Header { kind, pid: 7, start: 1, ..Header::zeroed() }
    }

    fn decode_all(records: &[&[u8]]) -> Vec<Observation> {
        let (mut decoder, mut output) = (Decoder::new(vec![Label::new("scope")]), Vec::new());
        records.iter().for_each(|record| decoder.decode(record, &mut output).unwrap());
        output
    }

    #[test]
    fn two_last_threads_make_one_exit() {
        let found = record::Found { header: header(kind::FOUND), ..Zeroable::zeroed() };
        let exit = record::Exit { header: header(kind::EXIT), status: 0 };
        assert_eq!(decode_all(&[bytes_of(&found), bytes_of(&exit), bytes_of(&found), bytes_of(&exit)]).len(), 1);
    }

    #[test]
    fn arguments_that_were_cut_have_a_flag_their_true_length_and_a_gap() {
        let chunk = |bytes: &[u8]| {
            [bytes_of(&record::Arguments { header: header(kind::ARGUMENTS), offset: 0 }), bytes].concat()
        };
        let exec = record::Exec { header: header(kind::EXEC), argument_bytes: 90, sent_bytes: 4, ..Zeroable::zeroed() };
        let output = decode_all(&[&chunk(b"of an exec that was lost"), &chunk(b"ab\0c"), bytes_of(&exec)]);
        assert_eq!(output[0].arguments.as_ref().unwrap().bytes(), b"ab\0c");
        assert!(matches!(&output[0].event.detail, Detail::Exec(exec) if exec.truncated && exec.argument_bytes == 90));
        assert_eq!(output[1].event.detail.kind(), Kind::Gap);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_record_is_decoded_or_refused(kind in 0..8u16, tail in vec(0..4u8, 0..200), noise in any::<u8>()) {
            let (mut decoder, mut output) = (Decoder::new(vec![Label::new("scope")]), Vec::new());
            let record = [bytes_of(&header(kind)), &tail, &[noise]].concat();
            let refused = decoder.decode(&record, &mut output).is_none();
            prop_assert!(!refused || output.is_empty());
        }
    }
}
