//! Events gathered under the commands that caused them. A command is one exec, with all that its process and
//! that process's forks did until they ran another program.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{Recorded, Sealed};
use crate::event::{Actor, Call, Detail, Exec, Exit, Label, Operation, ProcessId, Text, Time};
use crate::receipt::ShortId;
use crate::rules::{Class, Risk};

pub struct Command {
    pub time: Time,
    pub actor: Arc<Actor>,
    /// `None` if the process was already running when the reading begins.
    pub started: Option<Started>,
    /// The index of the command that ran it.
    pub parent: Option<usize>,
    pub end: Option<(Time, Ending)>,
    /// The rest covers only the events that were wanted.
    pub wanted: bool,
    pub forks: u64,
    /// The calls that say no more than a path.
    pub touched: BTreeMap<Touch, HashSet<Text>>,
    pub other_calls: BTreeSet<(Class, Call)>,
}

impl Command {
    fn add_call(&mut self, call: &Call) {
        let class = Class::of_call(call);
        match &call.operation {
            Operation::Open { path, .. }
            | Operation::FailedExec { path }
            | Operation::Delete { path }
            | Operation::Mkdir { path } => {
                let paths = self.touched.entry(Touch { error: call.error.clone(), class }).or_default();
                if !paths.contains(path) {
                    paths.insert(path.clone());
                }
            }
            _ => drop(self.other_calls.insert((class, call.clone()))),
        }
    }
}

pub struct Started {
    pub short_id: ShortId,
    pub risk: Risk,
    pub exec: Exec,
    pub arguments: Option<Sealed>,
}

#[derive(Clone, Copy)]
pub enum Ending {
    Exit(Exit),
    /// The process ran another program.
    Replaced,
}

/// A way of using files. Successes sort first, and changes before reads.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Touch {
    pub error: Option<Label>,
    pub class: Class,
}

#[derive(Default)]
pub struct Commands {
    list: Vec<Command>,
    /// The command of each running process. Several scopes and boots can share a ledger.
    running: HashMap<(Label, ProcessId), usize>,
}

impl Commands {
    /// Takes every event, in order, so that those which are `wanted` are credited to the right command.
    pub fn add(&mut self, recorded: Recorded, wanted: bool) {
        let event = recorded.event;
        let Some(actor) = &event.actor else { return };
        if !wanted && matches!(event.detail, Detail::Call(_) | Detail::Gap(_)) {
            return;
        }
        let index = match &event.detail {
            Detail::Exec(exec) => self.start(recorded, actor, exec),
            _ => self.command_for(actor, event.time, event.detail == Detail::Fork),
        };
        let command = &mut self.list[index];
        command.wanted |= wanted;
        match &event.detail {
            Detail::Fork => command.forks += u64::from(wanted),
            Detail::Call(call) => command.add_call(call),
            Detail::Exit(exit) => {
                if command.actor.process == actor.process {
                    command.end = Some((event.time, Ending::Exit(*exit)));
                }
                self.running.remove(&(actor.scope.clone(), actor.process));
            }
            _ => {}
        }
    }

    /// The command that an event's process belongs to so far.
    pub fn of(&self, actor: &Actor) -> Option<usize> {
        self.running.get(&(actor.scope.clone(), actor.process)).copied()
    }

    /// In the order in which they were first seen.
    pub fn into_list(self) -> Vec<Command> {
        self.list
    }

    fn start(&mut self, recorded: Recorded, actor: &Arc<Actor>, exec: &Exec) -> usize {
        let (time, receipt, parent) = (recorded.event.time, recorded.receipt, self.of(actor));
        if let Some(replaced) = parent.map(|index| &mut self.list[index]).filter(|it| it.actor.process == actor.process)
        {
            replaced.end = Some((time, Ending::Replaced));
        }
        let started = Started {
            short_id: receipt.short_id(),
            risk: receipt.action().risk,
            exec: exec.clone(),
            arguments: recorded.arguments(),
        };
        self.push(time, actor.clone(), Some(started), parent)
    }

    fn command_for(&mut self, actor: &Arc<Actor>, time: Time, is_fork: bool) -> usize {
        // Another program means that an exec was lost, or lies outside the reading.
        let runs_its_program = |index: &usize| self.list[*index].actor.program == actor.program;
        if !is_fork {
            return self
                .of(actor)
                .filter(runs_its_program)
                .unwrap_or_else(|| self.push(time, actor.clone(), None, None));
        }
        let parent = Actor { process: actor.parent, parent: ProcessId { pid: 0, start: 0 }, ..Actor::clone(actor) };
        let index =
            self.of(&parent).filter(runs_its_program).unwrap_or_else(|| self.push(time, Arc::new(parent), None, None));
        self.running.insert((actor.scope.clone(), actor.process), index);
        index
    }

    fn push(&mut self, time: Time, actor: Arc<Actor>, started: Option<Started>, parent: Option<usize>) -> usize {
        self.running.insert((actor.scope.clone(), actor.process), self.list.len());
        let (touched, other_calls) = Default::default();
        self.list.push(Command {
            time,
            actor,
            started,
            parent,
            end: None,
            wanted: false,
            forks: 0,
            touched,
            other_calls,
        });
        self.list.len() - 1
    }
}
