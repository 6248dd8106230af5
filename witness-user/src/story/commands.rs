//! Events gathered under the commands that caused them. A command has all that descends from it, however late.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{Ending, Program, Recorded, Started, ToolCall};
use crate::event::{Actor, Call, CommandId, Detail, Event, Exit, Flag, Operation, ProcessId, Role, Text, Time};

/// What happens this soon after a command's end is a part of it.
pub(super) const GRACE_MICROSECONDS: i64 = 200_000;

/// One thing that an agent ran, or the agent's own processes.
pub struct Command {
    pub id: CommandId,
    pub time: Time,
    /// Its first exec, unless that was not found.
    pub opening: Option<Arc<Started>>,
    /// The program that started it, if that was watched.
    pub run_by: Option<Arc<Actor>>,
    /// A parent comes before its children.
    pub programs: Vec<Program>,
    /// Of its first process.
    pub end: Option<(Time, Exit)>,
    /// When the last of its processes ended, so far.
    pub last_exit: Option<Time>,
    pub wanted: bool,
    /// None of its events was skipped for speed.
    pub is_whole: bool,
    /// The program of each of its running processes.
    running: HashMap<ProcessId, usize>,
    place: usize,
}

impl Command {
    /// The agent's own first program, if this is the agent. A launcher such as `env` may come before it.
    pub fn agent(&self) -> Option<&Program> {
        let leads = |program: &&Program| program.actor.process.pid == self.id.pid;
        let leader = self.programs.iter().rfind(leads).or(self.programs.first());
        leader.filter(|leader| leader.actor.role == Role::Agent)
    }

    pub fn is_agent(&self) -> bool {
        self.agent().is_some() || self.opening.as_ref().is_some_and(|opening| opening.actor.role == Role::Agent)
    }

    pub fn last_exit_well_after(&self, ended: Time) -> Option<Time> {
        self.last_exit.filter(|last| *last > ended.plus(GRACE_MICROSECONDS))
    }

    /// Of its programs, each once, without the shells that only carried them.
    pub fn names(&self) -> Vec<Text> {
        let is_carrier = |it: &&Program| it.is_shell();
        let (mut seen, first) = (HashSet::default(), self.programs.iter().take_while(is_carrier).count());
        let names =
            self.programs.iter().skip(first.min(self.programs.len().saturating_sub(1))).map(|it| it.actor.name());
        names.filter(|name| !name.is_empty() && seen.insert(name.clone())).collect()
    }

    /// The call that caused the whole of it.
    pub fn cause(&self) -> Option<&Arc<ToolCall>> {
        self.programs.first()?.cause.as_ref()
    }

    /// Whether the last program of its first process was.
    pub fn was_blocked(&self) -> bool {
        let last = self.programs.iter().rfind(|program| program.actor.process.pid == self.id.pid);
        last.and_then(|it| it.started.as_ref()).is_some_and(|started| started.exec.flags.has(Flag::Blocked))
    }

    pub fn has_failed(&self) -> bool {
        self.end.is_some_and(|(_, exit)| exit != Exit::Code(0))
    }

    pub fn is_running(&self) -> bool {
        !self.running.is_empty()
    }

    /// Whether it was seen from its first exec to its last exit.
    pub fn is_over(&self) -> bool {
        self.opening.is_some() && self.end.is_some() && !self.is_running()
    }

    fn add(&mut self, recorded: Recorded, actor: &Arc<Actor>, wanted: bool) {
        let Event { time, detail, .. } = recorded.event;
        let index = match detail {
            Detail::Exec(exec) => self.start(recorded, Started::of(recorded, actor, exec)),
            Detail::Fork => {
                let parent =
                    Actor { process: actor.parent, parent: ProcessId { pid: 0, start: 0 }, ..Actor::clone(actor) };
                let index = self.program_of(&Arc::new(parent), *time);
                self.running.insert(actor.process, index);
                index
            }
            _ => self.program_of(actor, *time),
        };
        let program = &mut self.programs[index];
        program.wanted |= wanted;
        self.wanted |= wanted;
        match detail {
            Detail::Fork => program.forks += u64::from(wanted),
            Detail::Call(call) => program.add_call(recorded, call),
            Detail::Exit(exit) => {
                if program.actor.process == actor.process {
                    program.end = Some((*time, Ending::Exit(*exit)));
                }
                self.end = self.end.or((actor.process.pid == self.id.pid).then_some((*time, *exit)));
                self.last_exit = Some(*time);
                self.running.remove(&actor.process);
            }
            _ => {}
        }
    }

    fn start(&mut self, recorded: Recorded, started: Arc<Started>) -> usize {
        let (time, actor) = (recorded.event.time, started.actor.clone());
        // A process that was found running has no fork.
        let parent = self.running.get(&actor.process).or(self.running.get(&actor.parent)).copied();
        if let Some(replaced) = parent.map(|it| &mut self.programs[it]).filter(|it| it.actor.process == actor.process) {
            replaced.end = Some((time, Ending::Replaced));
        }
        if recorded.event.begins_command() {
            self.opening = Some(started.clone());
        }
        self.push(Program::new(time, actor, Some(started), parent))
    }

    fn program_of(&mut self, actor: &Arc<Actor>, time: Time) -> usize {
        // Another program means that an exec was lost, or lies outside the reading.
        let known =
            self.running.get(&actor.process).filter(|index| self.programs[**index].actor.program == actor.program);
        known.copied().unwrap_or_else(|| self.push(Program::new(time, actor.clone(), None, None)))
    }

    fn push(&mut self, program: Program) -> usize {
        self.running.insert(program.actor.process, self.programs.len());
        self.programs.push(program);
        self.programs.len() - 1
    }
}

#[derive(Default)]
pub struct Commands {
    by_id: HashMap<CommandId, Command>,
    /// The command for which each running process last forked or exec'd.
    working_for: HashMap<ProcessId, CommandId>,
    seen: usize,
}

impl Commands {
    /// Takes every event, in order, so that those which are `wanted` are credited to the right program.
    pub fn add(&mut self, recorded: Recorded, wanted: bool) {
        let Event { actor: Some(actor), detail, time, .. } = recorded.event else { return };
        let former = match detail {
            Detail::Fork | Detail::Exec(_) => self.working_for.insert(actor.process, actor.command),
            Detail::Exit(_) => self.working_for.remove(&actor.process),
            Detail::Call(Call { operation: Operation::FailedExec { .. } | Operation::SetUid { .. }, .. }) if wanted => {
                self.working_for.insert(actor.process, actor.command)
            }
            // Its actor may have exited already.
            Detail::Claim(_) | Detail::Query(_) | Detail::Breach(_) => return,
            _ if wanted => None,
            _ => return,
        };
        let former = former.filter(|former| *former != actor.command).and_then(|former| self.by_id.get_mut(&former));
        let run_by =
            former.and_then(|former| Some(former.programs[former.running.remove(&actor.process)?].actor.clone()));
        let command = self.entry(actor.command, *time);
        command.run_by = command.run_by.take().or(run_by);
        command.add(recorded, actor, wanted);
        if !command.wanted && command.is_over() {
            self.by_id.remove(&actor.command);
        }
    }

    pub(super) fn entry(&mut self, id: CommandId, now: Time) -> &mut Command {
        self.by_id.entry(id).or_insert_with(|| {
            self.seen += 1;
            Command {
                id,
                time: if id.began == CommandId::UNKNOWN_TIME { now } else { id.began },
                opening: None,
                run_by: None,
                programs: Vec::new(),
                end: None,
                last_exit: None,
                wanted: false,
                is_whole: true,
                running: HashMap::default(),
                place: self.seen,
            }
        })
    }

    pub fn get(&self, id: CommandId) -> Option<&Command> {
        self.by_id.get(&id)
    }

    pub(super) fn get_mut(&mut self, id: CommandId) -> Option<&mut Command> {
        self.by_id.get_mut(&id)
    }

    pub fn remove(&mut self, id: CommandId) -> Option<Command> {
        self.by_id.remove(&id)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Command> {
        self.by_id.values()
    }

    pub(super) fn all_mut(&mut self) -> impl Iterator<Item = &mut Command> {
        self.by_id.values_mut()
    }

    /// In the order in which they were first seen.
    pub(super) fn wanted(&self) -> Vec<&Command> {
        let mut wanted: Vec<_> = self.by_id.values().filter(|command| command.wanted).collect();
        wanted.sort_by_key(|command| command.place);
        wanted
    }
}
