//! What the charter made of events, and what was done about it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Kind, Label, ProcessId, Text, Time, words};

words! {
    /// As the charter's own keys spell them.
    Limit {
        Programs = "programs",
        Writes = "writes",
        Reads = "reads",
        Addresses = "addresses",
        Ports = "ports",
        Deleted = "deleted",
        Started = "started",
        Contacted = "contacted",
        Failures = "failures",
    }
}

words! {
    #[derive(Default)]
    Response {
        #[default]
        Record = "record",
        Block = "block",
        Pause = "pause",
    }
}

/// It has the time and the actor of the event that made it, and is stored just after that.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Breach {
    pub limit: Limit,
    pub arithmetic: Label,
    pub response: Response,
    /// The kernel killed the program before its first instruction.
    pub prevented: bool,
    /// The latest of the events that were counted.
    pub behind: Vec<Evidence>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Evidence {
    pub time: Time,
    pub pid: u32,
    /// The path, the address or the program.
    pub object: Text,
}

impl Breach {
    pub const MAX_BEHIND: usize = 256;
    /// Of an object, in the evidence or in the arithmetic.
    pub const MAX_OBJECT_BYTES: usize = 512;

    /// Roughly the bytes that it takes.
    pub fn weight(&self) -> usize {
        let evidence = self.behind.iter().map(|it| size_of::<Evidence>() + it.object.bytes().len());
        self.arithmetic.as_str().len() + evidence.sum::<usize>()
    }
}

impl fmt::Display for Breach {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let outcome = match (self.response, self.prevented) {
            (_, true) => "blocked before it ran",
            (Response::Block, false) => "not prevented: caught after it began",
            (Response::Pause, _) => "not prevented: the response is a pause",
            (Response::Record, _) => "recorded",
        };
        write!(formatter, "{} ({outcome})", self.arithmetic)
    }
}

/// A change in whether a scope is held still.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Hold {
    pub scope: Label,
    /// The limit that was breached, and by which process.
    pub limit: Limit,
    pub process: ProcessId,
    pub change: HoldChange,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum HoldChange {
    Paused {
        /// From the breach until the kernel was seen to have frozen the scope, or until we stopped waiting for that.
        delay_microseconds: u64,
        /// What the scope did in that time.
        during: Vec<(Kind, u64)>,
        /// Why some of it may be running still.
        fault: Option<Label>,
    },
    Resumed {
        /// The kernel's word on who logged in, or else sudo's.
        user: Option<u32>,
        pid: u32,
    },
    /// Something else thawed it, and it was frozen again.
    Thawed,
}

impl Hold {
    pub fn kind(&self) -> Kind {
        match self.change {
            HoldChange::Paused { .. } => Kind::Pause,
            HoldChange::Resumed { .. } => Kind::Resume,
            HoldChange::Thawed => Kind::Thaw,
        }
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.change {
            HoldChange::Paused { delay_microseconds, during, fault } => {
                let (limit, delay) = (self.limit, *delay_microseconds as f64 / 1000.0);
                let during = Vec::from_iter(during.iter().map(|(kind, count)| format!("{count} {kind}")));
                let during = if during.is_empty() { "nothing".into() } else { during.join(", ") };
                write!(formatter, "paused {delay:.1} ms after the breach of `{limit}`; meanwhile: {during}")?;
                fault.iter().try_for_each(|fault| write!(formatter, "; but {fault}"))
            }
            HoldChange::Resumed { user: Some(user), pid } => write!(formatter, "resumed by uid {user}, as pid {pid}"),
            HoldChange::Resumed { user: None, pid } => write!(formatter, "resumed by root, as pid {pid}"),
            HoldChange::Thawed => formatter.write_str("thawed by something else, and frozen again"),
        }
    }
}
