//! What one receipt will be about, and the summary of it that other tools can read.

use super::block::{self, Numbered};
use super::credential::{Dropped, Outcome, Peer, System, Target};
use super::{KeyRotation, Pruned, SegmentNumber, Start, Statement, Stop};
use crate::event::{Actor, Arguments, Detail, Event, Flag, Label, Observation, Period, Status, Tally, Text, Time};
use crate::rules::{Class, Rules};

pub enum Draft {
    Start {
        time: Time,
        start: Box<Start>,
    },
    /// At least one event, all of one class and status, and with the same findings.
    Events {
        class: Class,
        findings: Vec<Label>,
        events: Vec<Numbered>,
        arguments: Option<Arguments>,
    },
    Stop {
        time: Time,
        stop: Stop,
        upkeep: Option<Upkeep>,
    },
}

/// What an operator did to the ledger. It is the terminal receipt of a segment of its own.
pub struct Upkeep {
    pub uid: u32,
    pub act: Act,
}

pub enum Act {
    Rotate(Box<KeyRotation>),
    Forget(Vec<SegmentNumber>),
    Prune(Pruned),
}

/// The contents of a receipt that do not depend on its place in the chain.
pub(super) struct Contents<'a> {
    pub class: Class,
    pub time: Time,
    pub period: Period,
    pub tally: Tally,
    pub target: Option<Target>,
    pub peer: Option<Peer>,
    /// The uid, if the events have only one.
    pub uid: Option<u32>,
    pub dropped: Option<Dropped>,
    pub key_rotation: Option<Box<KeyRotation>>,
    pub outcome: Outcome,
    pub statement: Statement,
    pub body: Vec<u8>,
    pub arguments: Option<&'a Arguments>,
}

impl Draft {
    /// Takes a batch apart again, in the order in which its events came.
    pub fn observations(batch: Vec<Self>) -> impl Iterator<Item = Observation> {
        let mut numbered = Vec::new();
        for draft in batch {
            if let Self::Events { findings, events, mut arguments, .. } = draft {
                numbered.extend(events.into_iter().map(|Numbered { ordinal, event }| {
                    (ordinal, Observation { arguments: arguments.take(), findings: findings.clone(), ..event.into() })
                }));
            }
        }
        numbered.sort_by_key(|(ordinal, _)| *ordinal);
        numbered.into_iter().map(|(_, observation)| observation)
    }

    pub(super) fn contents(&self, rules: &Rules) -> Contents<'_> {
        match self {
            Self::Start { time, start } => {
                let scopes = start.scopes.iter().map(Label::as_str).collect::<Vec<_>>().join(", ");
                Contents {
                    target: target(System::Witness, Label::new(scopes)),
                    statement: Statement { start: Some(start.clone()), ..Statement::default() },
                    body: rules.text().into(),
                    ..Contents::bare(Class::Start, *time)
                }
            }
            Self::Stop { time, stop, upkeep } => {
                let mut contents =
                    upkeep.as_ref().map_or(Contents::bare(Class::Stop, *time), |it| Contents::of_upkeep(it, *time));
                contents.statement.stop = Some(stop.clone());
                contents
            }
            Self::Events { class, findings, events, arguments } => {
                let mut contents = Contents { arguments: arguments.as_ref(), ..Contents::of_events(*class, events) };
                contents.statement.findings.clone_from(findings);
                contents
            }
        }
    }
}

impl Contents<'_> {
    fn bare(class: Class, time: Time) -> Self {
        Self {
            class,
            time,
            period: Period::at(time),
            tally: Tally::default(),
            target: None,
            peer: None,
            uid: None,
            dropped: None,
            key_rotation: None,
            outcome: Outcome { error: None, status: Status::Success },
            statement: Statement::default(),
            body: Vec::new(),
            arguments: None,
        }
    }

    fn of_upkeep(Upkeep { uid, act }: &Upkeep, time: Time) -> Self {
        let mut contents = Self { uid: Some(*uid), ..Self::bare(Class::Stop, time) };
        match act {
            Act::Rotate(rotation) => (contents.class, contents.key_rotation) = (Class::Rotate, Some(rotation.clone())),
            Act::Forget(segments) => (contents.class, contents.statement.forget) = (Class::Forget, segments.clone()),
            Act::Prune(pruned) => (contents.class, contents.statement.prune) = (Class::Prune, Some(pruned.clone())),
        }
        contents
    }

    fn of_events<'a>(class: Class, numbered: &'a [Numbered]) -> Self {
        let events = || numbered.iter().map(|numbered| &numbered.event);
        let actors = || events().map(|event| event.actor.as_deref());
        let first = &numbered[0].event;
        let (error, lost) = match &first.detail {
            Detail::Gap(gap) => (Some(Label::new(gap.explanation())), gap.lost),
            Detail::Breach(breach) => (Some(Label::new(breach)), None),
            Detail::Exec(exec) if exec.flags.has(Flag::Blocked) => (Some(Label::new(Flag::Blocked)), None),
            _ => (shared(events().map(|event| event.detail.error())).cloned(), None),
        };
        Self {
            period: events().map(Event::period).fold(first.period(), Period::joined),
            tally: Tally::of(events()),
            target: match (&first.detail, &first.actor) {
                (Detail::Gap(gap), _) => gap.scope.clone().and_then(|scope| target(System::Witness, scope)),
                (Detail::Claim(claim), _) => {
                    claim.mention().and_then(|mention| target(System::Claim, Label::new(mention.name())))
                }
                (Detail::Hold(hold), _) => target(System::Witness, hold.scope.clone()),
                (Detail::Query(tool), _) => target(System::Witness, tool.clone()),
                (Detail::Exec(exec), Some(actor)) => {
                    target(System::Process, Label::new(exec.script.as_ref().unwrap_or(&actor.program)))
                }
                (Detail::Call(call), _) if call.operation.endpoint().is_some() => {
                    let address = |event: &'a Event| Some(&event.detail.call()?.operation.endpoint()?.address);
                    shared(events().map(address)).and_then(|address| target(System::Network, Label::new(address)))
                }
                (Detail::Call(call), _) if call.operation.path().is_some() => {
                    let paths = events().filter_map(|event| event.detail.path());
                    target(System::Filesystem, Label::new(Text::common_place(paths)))
                }
                _ => shared(actors().map(|actor| Some(&actor?.program)))
                    .and_then(|program| target(System::Process, Label::new(program))),
            },
            peer: shared(actors()).map(peer),
            uid: shared(actors().map(|actor| Some(actor?.uid))),
            dropped: lost.filter(|lost| *lost != 0).map(|drop_count| Dropped { drop_count }),
            outcome: Outcome { error, status: first.detail.status() },
            statement: Statement { events: Some(events().map(Event::count).sum()), ..Statement::default() },
            body: block::encode(numbered),
            // Repeats come late, and a bundle relies on no event being earlier than its receipt says.
            ..Self::bare(class, events().map(|event| event.time).fold(first.time, Time::min))
        }
    }
}

/// The value, if all have it.
fn shared<T: PartialEq>(mut values: impl Iterator<Item = Option<T>>) -> Option<T> {
    let first = values.next()??;
    values.all(|value| value.as_ref() == Some(&first)).then_some(first)
}

fn target(system: System, resource: Label) -> Option<Target> {
    (!resource.as_str().is_empty()).then_some(Target { resource, system })
}

fn peer(actor: &Actor) -> Peer {
    Peer {
        exe_path: (!actor.program.is_empty()).then(|| Label::new(&actor.program)),
        gid: actor.gid,
        pid: actor.process.pid,
        platform: Default::default(),
        uid: actor.uid,
    }
}
