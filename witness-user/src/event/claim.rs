//! What an agent says of itself. Witness vouches only for when it was said, and in which scope.

use serde::{Deserialize, Serialize};

use super::{Label, Status, Text, Time, words};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Claim {
    pub scope: Label,
    pub source: Source,
    pub session: Text,
    /// When the agent says that it happened.
    pub dated: Option<Time>,
    pub says: Says,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Source {
    Socket {
        channel: Text,
    },
    /// Without an entry, the recorder speaks of the file as a whole.
    Transcript {
        file: Transcript,
        entry: Option<Entry>,
    },
}

/// A file, and the ids with which it is read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Transcript {
    pub path: Text,
    pub uid: u32,
    pub gid: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    /// The start of the hash of its id, which an edit leaves as it is. The id itself salts the next.
    pub place: [u8; 16],
    pub sha256: [u8; 32],
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Says {
    /// Nothing that the kernel could bear out.
    Nothing,
    /// Someone asked the agent for something.
    Request,
    Tool(Mention),
    /// Claims are missing, from the time at which this is dated. `None` if their number is not known.
    Missed {
        why: Label,
        count: Option<u64>,
    },
}

/// One step of a call to a tool. With neither a decision nor a result, it is the intent.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Mention {
    /// The same in every step of one call.
    pub id: Option<Text>,
    /// The MCP server.
    pub server: Option<Text>,
    pub tool: Text,
    pub decision: Option<Decision>,
    pub result: Option<ToolResult>,
}

words! {
    Decision {
        Allowed = "allowed",
        Denied = "denied",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ToolResult {
    pub failed: bool,
    /// The work goes on in the background, or waits for approval.
    pub running: bool,
    pub code: Option<i32>,
}

words! {
    Stage {
        Entry = "entry",
        Request = "request",
        Intent = "intent",
        Allowed = "allowed",
        Denied = "denied",
        Result = "result",
        Missed = "missed",
    }
}

impl Claim {
    /// Of a session, a channel, a server, a tool, an id, or a reason.
    pub const MAX_NAME_BYTES: usize = 256;

    pub fn stage(&self) -> Stage {
        match &self.says {
            Says::Nothing => Stage::Entry,
            Says::Request => Stage::Request,
            Says::Tool(Mention { decision: Some(Decision::Denied), .. }) => Stage::Denied,
            Says::Tool(Mention { result: Some(_), .. }) => Stage::Result,
            Says::Tool(Mention { decision: Some(_), .. }) => Stage::Allowed,
            Says::Tool(_) => Stage::Intent,
            Says::Missed { .. } => Stage::Missed,
        }
    }

    pub fn status(&self) -> Status {
        let has_failed = self.mention().and_then(|it| it.result).is_some_and(|result| result.failed);
        if has_failed || matches!(self.stage(), Stage::Denied | Stage::Missed) {
            Status::Failure
        } else {
            Status::Success
        }
    }

    pub fn mention(&self) -> Option<&Mention> {
        if let Says::Tool(mention) = &self.says { Some(mention) } else { None }
    }

    pub fn transcript(&self) -> Option<&Transcript> {
        if let Source::Transcript { file, .. } = &self.source { Some(file) } else { None }
    }

    pub fn entry(&self) -> Option<Entry> {
        if let Source::Transcript { entry, .. } = self.source { entry } else { None }
    }
}

impl Mention {
    /// With its server, if it has one.
    pub fn name(&self) -> Text {
        match &self.server {
            Some(server) => [server.bytes(), b"/", self.tool.bytes()].concat().into(),
            None => self.tool.clone(),
        }
    }
}
