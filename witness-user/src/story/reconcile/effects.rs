//! What a second reading finds once the calls are known: the files that they name, and what went on after them.

use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;

use crate::event::{Detail, Event, Kind, Label, Period, ProcessId, Text, Time};
use crate::receipt::ReceiptId;
use crate::rules::Class;
use crate::story::commands::GRACE_MICROSECONDS;
use crate::story::tools::Pairing;
use crate::story::{Commands, Reading, Recorded, ToolCall, Visit, is_worth_telling};

/// Past this many, a call's late effects are only counted.
const MOST_LISTED: usize = 50;

/// What a call's command did after it had ended, or after the agent said that it had.
pub struct Outlived {
    pub call: Arc<ToolCall>,
    pub ended: Time,
    pub period: Period,
    pub events: Vec<(Event, ReceiptId)>,
    pub count: u64,
}

pub struct Touched {
    pub scope: Label,
    pub period: Period,
    pub path: Text,
    pub changes: bool,
    pub failed: bool,
    pub receipt: ReceiptId,
}

#[derive(Default)]
pub struct Effects {
    /// By the last part of each path that a call names, from the earliest.
    pub files: HashMap<Vec<u8>, Vec<Touched>>,
    pub outlived: Vec<Outlived>,
}

/// The path that a call to a known file tool names, and whether it changes the file.
pub fn named_file(call: &ToolCall) -> Option<(Text, bool)> {
    let changes = match &call.first.tool.bytes().to_ascii_lowercase()[..] {
        b"read" | b"read_file" | b"read_text_file" => false,
        b"write" | b"write_file" | b"edit" | b"edit_file" | b"multiedit" => true,
        _ => return None,
    };
    Some((call.parameters.as_ref()?.path()?.as_str().into(), changes))
}

struct Gatherer<'a> {
    pairing: &'a Pairing,
    files: HashMap<Vec<u8>, Vec<Touched>>,
    /// By its shell's receipt, each call that may have been outlived, and when it ended.
    shells: HashMap<uuid::Uuid, (usize, Time)>,
    processes: HashMap<ProcessId, (usize, Time)>,
    outlived: HashMap<usize, Outlived>,
}

pub fn gather(reading: &Reading, commands: &Commands, pairing: &Pairing) -> Result<Effects> {
    let names = pairing.calls.iter().filter_map(|call| Some((named_file(call)?.0.file_name().to_vec(), Vec::new())));
    let shells = pairing.shells.iter().filter_map(|(&index, (shell, _))| {
        let (call, program, command) = (&pairing.calls[index], commands.at(shell.place), commands.get(shell.place.0)?);
        let said = call.result.filter(|(time, result)| !result.running && *time > shell.time).map(|(time, _)| time);
        let ended = said.into_iter().chain(shell.end.map(|(time, _)| time)).min()?;
        let goes_on = command.is_running() || command.last_exit_well_after(ended).is_some();
        let is_cause = program.cause.as_ref().is_some_and(|cause| Arc::ptr_eq(cause, call));
        (goes_on && is_cause).then_some((program.started.as_ref()?.receipt.0, (index, ended)))
    });
    let (processes, outlived) = Default::default();
    let mut gatherer = Gatherer { pairing, files: names.collect(), shells: shells.collect(), processes, outlived };
    if !gatherer.files.is_empty() || !gatherer.shells.is_empty() {
        let _damage_has_been_told = reading.visit(|visit| {
            if let Visit::Page(page) = visit {
                page.events().into_iter().for_each(|recorded| gatherer.take(recorded));
            }
            Ok(())
        })?;
    }
    let Gatherer { mut files, outlived, .. } = gatherer;
    files.values_mut().for_each(|touches| touches.sort_by_key(|touched| touched.period.from));
    let mut outlived = Vec::from_iter(outlived.into_values());
    outlived.sort_by_key(|outlived| outlived.call.time);
    Ok(Effects { files, outlived })
}

impl Gatherer<'_> {
    fn take(&mut self, recorded: Recorded) {
        let (event @ Event { actor: Some(actor), detail, .. }, receipt) = (recorded.event, recorded.receipt.id) else {
            return;
        };
        if let Some(call) = detail.call().filter(|it| matches!(it.operation.kind(), Kind::Open | Kind::Rename))
            && let Some(path) = call.operation.to().or(call.operation.path())
            && let Some(touches) = self.files.get_mut(path.file_name())
        {
            let (changes, failed) = (Class::of_call(call).changes_files(), call.error.is_some());
            let (scope, path) = (actor.scope.clone(), path.clone());
            touches.push(Touched { scope, period: event.period(), path, changes, failed, receipt });
        }
        let (inherited, is_effect) = match detail {
            Detail::Fork => (self.processes.get(&actor.parent).copied(), false),
            Detail::Exec(_) => (self.shells.get(&receipt.0).copied(), true),
            Detail::Exit(_) => {
                self.processes.remove(&actor.process);
                return;
            }
            Detail::Call(call) => {
                let is_deed = !Class::of_call(call).only_reads() && is_worth_telling(call, actor.role);
                (None, is_deed || !recorded.findings().is_empty())
            }
            _ => return,
        };
        self.processes.extend(inherited.map(|call| (actor.process, call)));
        if let Some(&(call, ended)) = self.processes.get(&actor.process).filter(|_| is_effect)
            && event.time > ended.plus(GRACE_MICROSECONDS)
        {
            let outlived = self.outlived.entry(call).or_insert_with(|| {
                let call = self.pairing.calls[call].clone();
                Outlived { call, ended, period: event.period(), events: Vec::new(), count: 0 }
            });
            (outlived.period, outlived.count) = (outlived.period.joined(event.period()), outlived.count + 1);
            outlived.events.extend((outlived.events.len() < MOST_LISTED).then(|| (event.clone(), receipt)));
        }
    }
}
