//! What happened, as plain types.
//!
//! These types are also the stored form of an event (docs/format.md). Variants and fields are told apart by
//! position, so a change to their order is a change of format.

mod actor;
mod arguments;
mod call;
mod charter;
mod claim;
mod exec;
mod flags;
mod gap;
pub mod json;
mod parameters;
mod tally;
mod text;
mod time;
mod words;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use actor::{Actor, CommandId, ProcessId, Role};
pub use arguments::{Arguments, CommandLine, cut};
pub use call::{Access, Attribute, Call, Endpoint, Operation, Protocol, Target};
pub use charter::{Breach, Evidence, Hold, HoldChange, Limit, Response};
pub use claim::{Claim, Decision, Entry, Mention, Says, Source, Stage, ToolResult, Transcript};
pub use exec::{Exec, Exit, Form};
pub use flags::{Flag, Flags};
pub use gap::{Gap, GapCause};
pub use parameters::Parameters;
pub use tally::Tally;
pub use text::{Label, Text, is_unsafe_to_print, last_name};
pub use time::{Period, Time};
pub(crate) use words::words;

/// One fact from the kernel, a gap in them, or something that the agent said.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub time: Time,
    /// None for what the recorder says of itself.
    pub actor: Option<Arc<Actor>>,
    pub repeats: Option<Repeats>,
    pub detail: Detail,
}

impl Event {
    pub fn gap(until: Time, gap: Gap) -> Self {
        Self::new(until, None, Detail::Gap(Box::new(gap)))
    }

    pub fn new(time: Time, actor: Option<Arc<Actor>>, detail: Detail) -> Self {
        Self { time, actor, repeats: None, detail }
    }

    /// How many times it happened.
    pub fn count(&self) -> u64 {
        self.repeats.map_or(1, |repeats| repeats.count)
    }

    /// All the time that the event speaks of.
    pub fn period(&self) -> Period {
        let other = match (&self.detail, self.repeats) {
            (Detail::Gap(gap), _) => gap.from,
            (_, Some(repeats)) => repeats.last,
            _ => self.time,
        };
        Period::between(self.time, other)
    }

    /// Whether it is the exec with which its command begins.
    pub fn begins_command(&self) -> bool {
        let is_first = |actor: &Arc<Actor>| actor.command == CommandId { pid: actor.process.pid, began: self.time };
        matches!(self.detail, Detail::Exec(_)) && self.actor.as_ref().is_some_and(is_first)
    }

    pub fn scope(&self) -> Option<&Label> {
        match &self.detail {
            Detail::Gap(gap) => gap.scope.as_ref(),
            Detail::Brake { scope, .. } => Some(scope),
            Detail::Claim(claim) => Some(&claim.scope),
            Detail::Hold(hold) => Some(&hold.scope),
            _ => self.actor.as_ref().map(|actor| &actor.scope),
        }
    }
}

/// An event on its way to the ledger, with the part that must be sealed.
pub struct Observation {
    pub event: Event,
    pub arguments: Option<Arguments>,
    /// A read of the kind that is given up first when there is no room, or a claim.
    pub ordinary: bool,
    /// The names of the rules by which a person should look at it.
    pub findings: Vec<Label>,
}

impl Observation {
    /// Roughly the memory that it holds.
    pub fn weight(&self) -> usize {
        let arguments = self.arguments.as_ref().map_or(0, |arguments| arguments.bytes().len());
        let arguments = arguments + self.event.detail.breach().map_or(0, Breach::weight);
        2 * size_of::<Self>() + arguments + self.event.detail.path().map_or(0, |path| 2 * path.bytes().len())
    }
}

impl From<Event> for Observation {
    fn from(event: Event) -> Self {
        Self { event, arguments: None, ordinary: false, findings: Vec::new() }
    }
}

/// The same process did the same thing `count` times in all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repeats {
    pub count: u64,
    pub last: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Detail {
    /// The actor is the child.
    Fork,
    Exec(Box<Exec>),
    Exit(Exit),
    Call(Call),
    Gap(Box<Gap>),
    /// The scope's threads were slowed for this long in all, since the last such event.
    Brake {
        scope: Label,
        microseconds: u64,
    },
    /// The wall clock was stepped by this much.
    Clock {
        microseconds: i64,
    },
    /// The actor sent it, or is the agent's process that keeps the transcript. It may have exited since.
    Claim(Box<Claim>),
    /// The actor asked for its scope's record, with this tool of `witness mcp`.
    Query(Label),
    Breach(Box<Breach>),
    Hold(Box<Hold>),
}

impl Detail {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Fork => Kind::Fork,
            Self::Exec(_) => Kind::Exec,
            Self::Exit(_) => Kind::Exit,
            Self::Call(call) => call.operation.kind(),
            Self::Gap(_) => Kind::Gap,
            Self::Brake { .. } => Kind::Brake,
            Self::Clock { .. } => Kind::Clock,
            Self::Claim(_) => Kind::Claim,
            Self::Query(_) => Kind::Query,
            Self::Breach(_) => Kind::Breach,
            Self::Hold(hold) => hold.kind(),
        }
    }

    pub fn status(&self) -> Status {
        match self {
            Self::Exit(Exit::Code(1..) | Exit::Signal(_)) | Self::Call(Call { error: Some(_), .. }) | Self::Gap(_) => {
                Status::Failure
            }
            Self::Claim(claim) => claim.status(),
            Self::Breach(_) => Status::Failure,
            Self::Exec(exec) if exec.flags.has(Flag::Blocked) => Status::Failure,
            _ => Status::Success,
        }
    }

    pub fn call(&self) -> Option<&Call> {
        if let Self::Call(call) = self { Some(call) } else { None }
    }

    pub fn breach(&self) -> Option<&Breach> {
        if let Self::Breach(breach) = self { Some(breach) } else { None }
    }

    /// The errno's name.
    pub fn error(&self) -> Option<&Label> {
        self.call()?.error.as_ref()
    }

    pub fn flags(&self) -> Flags {
        match self {
            Self::Exec(exec) => exec.flags,
            Self::Call(call) => call.flags,
            _ => Flags::default(),
        }
    }

    pub fn path(&self) -> Option<&Text> {
        match self {
            Self::Exec(exec) => Some(&exec.path),
            Self::Call(call) => call.operation.path(),
            _ => None,
        }
    }
}

words! {
    Kind {
        Fork = "fork",
        Exec = "exec",
        Exit = "exit",
        Open = "open",
        Delete = "delete",
        Rename = "rename",
        Mkdir = "mkdir",
        Link = "link",
        Attribute = "attribute",
        Connect = "connect",
        Listen = "listen",
        SetUid = "setuid",
        Trace = "trace",
        Signal = "signal",
        Mount = "mount",
        Unmount = "unmount",
        Bpf = "bpf",
        Move = "move",
        HandOff = "hand-off",
        Gap = "gap",
        Brake = "brake",
        Clock = "clock",
        Claim = "claim",
        Query = "query",
        Breach = "breach",
        Pause = "pause",
        Resume = "resume",
        Thaw = "thaw",
    }
}

words! {
    Status {
        Success = "success",
        Failure = "failure",
    }
}
