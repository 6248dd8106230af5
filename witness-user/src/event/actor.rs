//! Who acted: a process, and the command that it works for.

use serde::{Deserialize, Serialize};

use super::{Label, Text, Time, words};

/// Names one process within one boot: pids are used again, but never with the same start time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: u32,
    /// Nanoseconds from boot.
    pub start: u64,
}

/// Names a command by its first exec, or by the moment at which its first process was found running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CommandId {
    pub began: Time,
    pub pid: u32,
}

impl CommandId {
    /// For a process whose past was lost with a recorder that crashed.
    pub const UNKNOWN_TIME: Time = Time(0);
}

words! {
    Role {
        /// The agent's own process, or a helper from its installation.
        Agent = "agent",
        Command = "command",
    }
}

/// A process, as it was when it acted.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Actor {
    pub scope: Label,
    pub process: ProcessId,
    /// The process that forked it, whoever has adopted it since.
    pub parent: ProcessId,
    pub command: CommandId,
    pub role: Role,
    /// Effective ids.
    pub uid: u32,
    pub gid: u32,
    /// The resolved executable. Empty if the process was first seen as it exited.
    pub program: Text,
    /// The last part of the name by which the program was run, such as `sh` for `/usr/bin/dash`.
    pub alias: Text,
    /// The script that the program is running, or the name of its Python module.
    pub script: Option<Text>,
    /// The unit in which it runs, if the scope handed its work to systemd.
    pub handed_off: Option<Label>,
}

impl Actor {
    /// What a person would call it.
    pub fn name(&self) -> Text {
        match &self.script {
            Some(script) => script.file_name().into(),
            None if self.alias.is_empty() => self.program.file_name().into(),
            None => self.alias.clone(),
        }
    }
}
