//! A node of a command's tree: one exec, with all that its process and that process's forks did until they ran
//! another program.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashSet;

use super::{Recorded, Sealed, ToolCall};
use crate::event::{Actor, Call, Exec, Exit, Flag, Form, Label, Operation, Text, Time};
use crate::receipt::ReceiptId;
use crate::rules::Class;

pub struct Program {
    pub time: Time,
    pub actor: Arc<Actor>,
    /// `None` if the process was already running when the reading begins.
    pub started: Option<Arc<Started>>,
    /// The place in its command of the program that ran it.
    pub parent: Option<usize>,
    pub end: Option<(Time, Ending)>,
    /// The call in which the agent says that it ran this, where the text bears that out.
    pub cause: Option<Arc<ToolCall>>,
    /// The rest covers only the events that were wanted.
    pub wanted: bool,
    pub forks: u64,
    /// The calls that say no more than a path.
    pub touched: BTreeMap<Touch, HashSet<Text>>,
    pub other_calls: BTreeMap<(Class, Call), Seen>,
}

pub struct Started {
    pub receipt: ReceiptId,
    pub actor: Arc<Actor>,
    pub findings: Vec<Label>,
    pub exec: Exec,
    pub arguments: Option<Sealed>,
}

#[derive(Clone, Copy)]
pub enum Ending {
    Exit(Exit),
    /// The process ran another program.
    Replaced,
}

/// A way of using files. Findings sort first, then successes, and changes before reads.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Touch {
    pub findings: Reverse<Vec<Label>>,
    pub error: Option<Label>,
    pub class: Class,
}

/// When a call was first made, or first had a finding, and how often it was made.
pub struct Seen {
    pub time: Time,
    pub count: u64,
    pub findings: BTreeSet<Label>,
}

impl Started {
    pub(super) fn of(recorded: Recorded, actor: &Arc<Actor>, exec: &Exec) -> Arc<Self> {
        Arc::new(Self {
            receipt: recorded.receipt.id,
            actor: actor.clone(),
            findings: recorded.findings().to_vec(),
            exec: exec.clone(),
            arguments: recorded.arguments(),
        })
    }
}

impl Program {
    pub(super) fn is_shell(&self) -> bool {
        self.started.as_ref().is_some_and(|it| it.exec.form == Form::Command)
    }

    /// Its exec is not on the record that was read.
    pub(super) fn was_found_running(&self) -> bool {
        self.started.as_ref().is_none_or(|it| it.exec.flags.has(Flag::FoundRunning))
    }

    pub(super) fn new(time: Time, actor: Arc<Actor>, started: Option<Arc<Started>>, parent: Option<usize>) -> Self {
        let (touched, other_calls) = Default::default();
        Self { time, actor, started, parent, end: None, cause: None, wanted: false, forks: 0, touched, other_calls }
    }

    pub(super) fn add_call(&mut self, recorded: Recorded, call: &Call) {
        let (class, findings) = (Class::of_call(call), recorded.findings());
        match &call.operation {
            Operation::Open { path, .. }
            | Operation::FailedExec { path }
            | Operation::Delete { path }
            | Operation::Mkdir { path } => {
                let touch = Touch { findings: Reverse(findings.to_vec()), error: call.error.clone(), class };
                let paths = self.touched.entry(touch).or_default();
                if !paths.contains(path) {
                    paths.insert(path.clone());
                }
            }
            _ => {
                let first = Seen { time: recorded.event.time, count: 0, findings: BTreeSet::new() };
                let seen = self.other_calls.entry((class, call.clone())).or_insert(first);
                seen.count = seen.count.saturating_add(recorded.event.count());
                if seen.findings.is_empty() && !findings.is_empty() {
                    seen.time = recorded.event.time;
                }
                seen.findings.extend(findings.iter().cloned());
            }
        }
    }

    /// The files that it wrote, deleted or gave a name.
    pub(super) fn changed(&self) -> impl Iterator<Item = &Text> {
        let touched = self.touched.iter().filter(|(touch, _)| touch.class.changes_files()).flat_map(|(_, paths)| paths);
        touched.chain(self.other_calls.keys().filter_map(|(_, call)| call.operation.to()))
    }

    pub fn has_findings(&self) -> bool {
        self.started.as_ref().is_some_and(|started| !started.findings.is_empty())
            || self.touched.keys().any(|touch| !touch.findings.0.is_empty())
            || self.other_calls.values().any(|seen| !seen.findings.is_empty())
    }
}
