//! What happened, as plain types.
//!
//! These types are also the stored form of an event (docs/format.md). Variants and fields are told apart by
//! position, so a change to their order is a change of format.

mod arguments;
mod text;
mod time;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use arguments::{Arguments, CommandLine};
pub use text::{Label, Text, is_unsafe_to_print};
pub use time::{Period, Time};

/// One fact from the kernel, or a gap in them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub time: Time,
    /// Only a gap has none.
    pub actor: Option<Arc<Actor>>,
    pub repeats: Option<Repeats>,
    pub detail: Detail,
}

impl Event {
    pub fn gap(until: Time, gap: Gap) -> Self {
        Self { time: until, actor: None, repeats: None, detail: Detail::Gap(gap) }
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

    pub fn scope(&self) -> Option<&Label> {
        match &self.detail {
            Detail::Gap(gap) => gap.scope.as_ref(),
            _ => self.actor.as_ref().map(|actor| &actor.scope),
        }
    }
}

/// An event on its way to the ledger, with the part that must be sealed.
pub struct Observation {
    pub event: Event,
    pub arguments: Option<Arguments>,
}

impl From<Event> for Observation {
    fn from(event: Event) -> Self {
        Self { event, arguments: None }
    }
}

/// The same process did the same thing `count` times in all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repeats {
    pub count: u64,
    pub last: Time,
}

/// Names one process within one boot: pids are used again, but never with the same start time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: u32,
    /// Nanoseconds from boot.
    pub start: u64,
}

/// A process, as it was when it acted.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Actor {
    pub scope: Label,
    pub process: ProcessId,
    /// The process that forked it, whoever has adopted it since.
    pub parent: ProcessId,
    /// Effective ids.
    pub uid: u32,
    pub gid: u32,
    /// The resolved executable. Empty if the process was first seen as it exited.
    pub program: Text,
    /// The last part of the name by which the program was run, such as `sh` for `/usr/bin/dash`.
    pub alias: Text,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Detail {
    /// The actor is the child.
    Fork,
    Exec(Box<Exec>),
    Exit(Exit),
    Open(Open),
    Gap(Gap),
}

impl Detail {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Fork => Kind::Fork,
            Self::Exec(_) => Kind::Exec,
            Self::Exit(_) => Kind::Exit,
            Self::Open(_) => Kind::Open,
            Self::Gap(_) => Kind::Gap,
        }
    }

    pub fn status(&self) -> Status {
        match self {
            Self::Fork | Self::Exec(_) | Self::Exit(Exit::Code(0)) | Self::Open(Open { error: None, .. }) => {
                Status::Success
            }
            Self::Exit(_) | Self::Open(_) | Self::Gap(_) => Status::Failure,
        }
    }

    /// The errno's name.
    pub fn error(&self) -> Option<&Label> {
        match self {
            Self::Open(open) => open.error.as_ref(),
            _ => None,
        }
    }

    pub fn path(&self) -> Option<&Text> {
        match self {
            Self::Exec(exec) => Some(&exec.path),
            Self::Open(open) => Some(&open.path),
            _ => None,
        }
    }
}

/// Defines an enum of plain words, each spelt once for output, JSON and the command line.
macro_rules! words {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn word(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                formatter.pad(self.word())
            }
        }
    };
}
pub(crate) use words;

words! {
    Kind {
        Fork = "fork",
        Exec = "exec",
        Exit = "exit",
        Open = "open",
        Gap = "gap",
    }
}

words! {
    Status {
        Success = "success",
        Failure = "failure",
    }
}

words! {
    Access {
        Read = "read",
        Write = "write",
        ReadWrite = "read-write",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Exec {
    /// The name used, made absolute but not resolved.
    pub path: Text,
    /// What an interpreter or the dynamic loader was given to run.
    pub script: Option<Text>,
    pub cwd: Text,
    pub form: Form,
    /// The program has no file on disk: a memfd, or deleted.
    pub fileless: bool,
    /// The true length of the arguments, with a NUL after each.
    pub argument_bytes: u32,
    /// Only the first of those bytes were recorded.
    pub truncated: bool,
}

impl Exec {
    /// The words for what is unusual about it.
    pub fn flags(&self) -> impl Iterator<Item = &'static str> + use<> {
        [self.fileless.then_some("fileless"), self.truncated.then_some("truncated")].into_iter().flatten()
    }
}

/// How a program was told what to do. It is worked out from the arguments and recorded in clear, so that
/// rules need nothing sealed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Form {
    /// A shell with commands in an argument or on its input.
    Command,
    ShellScript,
    /// Any other interpreter with a file to run.
    Script,
    /// An interpreter with code in an argument or on its input.
    Inline,
    Program,
}

impl Form {
    pub fn word(self) -> &'static str {
        match self {
            Self::Command => "command",
            Self::ShellScript | Self::Script => "script",
            Self::Inline => "inline",
            Self::Program => "program",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Exit {
    Code(u8),
    Signal(u8),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Open {
    pub path: Text,
    pub access: Access,
    pub flags: OpenFlags,
    /// The errno's name, if the open failed.
    pub error: Option<Label>,
}

words! {
    OpenFlag {
        /// The open made the file.
        Created = "created",
        /// The caller asked for the file to be emptied.
        Truncate = "truncate",
        Append = "append",
        Directory = "directory",
        /// `O_PATH`: the descriptor names the file and gives no access to it.
        PathOnly = "path-only",
        /// The file is in no directory any more.
        Deleted = "deleted",
        /// The path is the name that the caller passed, made absolute, and not the kernel's own object.
        AsNamed = "as-named",
        /// The path is not the whole absolute path.
        Partial = "partial",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OpenFlags(u32);

impl OpenFlags {
    pub fn with(self, flag: OpenFlag, present: bool) -> Self {
        Self(self.0 | u32::from(present) << flag as u32)
    }

    pub fn has(self, flag: OpenFlag) -> bool {
        self.0 >> flag as u32 & 1 != 0
    }

    pub fn iter(self) -> impl Iterator<Item = OpenFlag> {
        OpenFlag::ALL.iter().copied().filter(move |flag| self.has(*flag))
    }
}

/// Something may be missing between `from` and the event's time.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gap {
    pub cause: GapCause,
    /// `None` if any scope of the segment may be affected.
    pub scope: Option<Label>,
    pub from: Time,
    /// `None` if the number of events lost is unknown.
    pub lost: Option<u64>,
}

words! {
    GapCause {
        Overflow = "overflow",
        Skipped = "skipped",
        Arguments = "arguments",
        Crash = "crash",
        Unwatched = "unwatched",
    }
}

impl Gap {
    pub fn explanation(&self) -> String {
        let cause = match self.cause {
            GapCause::Overflow => "the kernel had no room for events",
            GapCause::Skipped => "the kernel skipped a busy probe",
            GapCause::Arguments => "part of an exec's arguments could not be recorded",
            GapCause::Crash => "a recorder ended without closing its segment",
            GapCause::Unwatched => "no recorder was watching, and the scope may have been active",
        };
        self.lost.map_or_else(|| cause.to_owned(), |lost| format!("{cause}: {lost} lost"))
    }
}
