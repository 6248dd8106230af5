//! The running processes, by pid. The probes introduce each before its first event.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use witness_common::record::{Header, Parent};

use super::invocation;
use super::lineage::{Before, Program, Standing};
use crate::event::{Actor, CommandId, Form, Label, ProcessId, Role, Text, Time};

const RECENT_EXITS: usize = 256;

/// Why a lane's processes are watched.
#[derive(Clone)]
pub struct Origin {
    pub scope: Label,
    pub handed_off: Option<Label>,
}

#[derive(Default)]
pub struct Actors {
    running: HashMap<u32, Running>,
    /// A process's last two threads can both report its exit. The second finds it afresh.
    recent_exits: VecDeque<ProcessId>,
}

struct Running {
    actor: Arc<Actor>,
    standing: Standing,
    /// It entered from outside, and has not exec'd since.
    is_newcomer: bool,
}

/// A process that the probes introduce.
pub struct Introduction<'a> {
    pub header: &'a Header,
    pub origin: &'a Origin,
    pub parent: Parent,
    pub time: Time,
}

fn process(header: &Header) -> ProcessId {
    ProcessId { pid: header.pid, start: header.start }
}

impl Actors {
    pub fn count(&self) -> usize {
        self.running.len()
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Actor>> {
        self.running.values().map(|running| &running.actor)
    }

    pub fn with_pid(&self, pid: u32) -> Option<&Arc<Actor>> {
        self.running.get(&pid).map(|running| &running.actor)
    }

    fn get(&self, process: ProcessId) -> Option<&Running> {
        self.running.get(&process.pid).filter(|running| running.actor.process == process)
    }

    pub fn has_exited(&self, header: &Header) -> bool {
        self.get(process(header)).is_none() && self.recent_exits.contains(&process(header))
    }

    /// The process as the header has it. One that was introduced to a recorder which crashed has no known program
    /// or command, and the event is worth more than its actor.
    pub fn of(&mut self, header: &Header, origin: &Origin) -> Arc<Actor> {
        match self.running.get_mut(&header.pid).filter(|running| running.actor.process == process(header)) {
            Some(Running { actor, .. }) => {
                if (actor.uid, actor.gid) != (header.uid, header.gid) {
                    *actor = Arc::new(Actor { uid: header.uid, gid: header.gid, ..Actor::clone(actor) });
                }
                actor.clone()
            }
            None => {
                let unknown =
                    Introduction { header, origin, parent: Parent { start: 0, pid: 0 }, time: CommandId::UNKNOWN_TIME };
                Arc::new(self.inherit(&unknown).0)
            }
        }
    }

    /// It runs its parent's program.
    pub fn forked(&mut self, introduction: &Introduction) {
        let (actor, earlier) = self.inherit(introduction);
        let standing = earlier.map_or(Standing::Outer, |earlier| earlier.standing);
        self.admit(actor, standing, false);
    }

    /// It was seen without a fork or an exec, so only its program's file is known.
    pub fn found(&mut self, introduction: &Introduction, file: Text) {
        let (mut actor, earlier) = self.inherit(introduction);
        let form = if invocation::is_shell(file.file_name()) { Form::ShellScript } else { Form::Inline };
        let entering = Program { file: &file, script: None, form, found_running: true };
        let standing =
            earlier.map_or_else(|| entering.place(None, actor.handed_off.is_some()).standing, |it| it.standing);
        let is_newcomer = earlier.is_none();
        if actor.program != file {
            (actor.program, actor.alias, actor.script) = (file, Text::default(), None);
        }
        self.admit(actor, standing, is_newcomer);
    }

    pub fn executed(&mut self, introduction: &Introduction, program: &Program, alias: Text) -> Arc<Actor> {
        let (mut actor, earlier) = self.inherit(introduction);
        let is_itself = |earlier: &Running| earlier.actor.process == actor.process;
        let before = earlier.filter(|earlier| !(earlier.is_newcomer && is_itself(earlier))).map(|earlier| Before {
            standing: earlier.standing,
            file: &earlier.actor.program,
            leads: is_itself(earlier) && actor.command.pid == actor.process.pid,
        });
        let placed = program.place(before, actor.handed_off.is_some());
        if placed.begins_command {
            actor.command = CommandId { began: introduction.time, pid: actor.process.pid };
        }
        (actor.program, actor.alias, actor.script) = (program.file.clone(), alias, program.script.cloned());
        self.admit(actor, placed.standing, false)
    }

    /// The actor with all that it has from its earlier self, or else from its parent, and which of those that was.
    fn inherit(&self, &Introduction { header, origin, parent, time }: &Introduction) -> (Actor, Option<&Running>) {
        let (process, parent) = (process(header), ProcessId { pid: parent.pid as u32, start: parent.start });
        let earlier = self.get(process).or_else(|| self.get(parent));
        let from = earlier.map(|earlier| &*earlier.actor);
        let actor = Actor {
            scope: origin.scope.clone(),
            process,
            parent,
            command: from.map_or(CommandId { began: time, pid: process.pid }, |actor| actor.command),
            role: Role::Command,
            uid: header.uid,
            gid: header.gid,
            program: from.map(|actor| actor.program.clone()).unwrap_or_default(),
            alias: from.map(|actor| actor.alias.clone()).unwrap_or_default(),
            script: from.and_then(|actor| actor.script.clone()),
            handed_off: from.and_then(|actor| actor.handed_off.clone()).or_else(|| origin.handed_off.clone()),
        };
        (actor, earlier)
    }

    fn admit(&mut self, actor: Actor, standing: Standing, is_newcomer: bool) -> Arc<Actor> {
        let actor = Arc::new(Actor { role: standing.role(), ..actor });
        self.running.insert(actor.process.pid, Running { actor: actor.clone(), standing, is_newcomer });
        actor
    }

    /// For a process that has moved into a unit which its scope asked for.
    pub fn hand_off(&mut self, pid: u32, unit: Label) {
        if let Some(Running { actor, .. }) = self.running.get_mut(&pid) {
            *actor = Arc::new(Actor { handed_off: Some(unit), ..Actor::clone(actor) });
        }
    }

    pub fn exited(&mut self, header: &Header) {
        self.running.remove(&header.pid);
        self.recent_exits.truncate(RECENT_EXITS - 1);
        self.recent_exits.push_front(process(header));
    }
}
