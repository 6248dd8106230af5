//! The start and the end of a program.

use serde::{Deserialize, Serialize};

use super::{Flags, Text};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Exec {
    /// The name used, made absolute but not resolved.
    pub path: Text,
    /// What an interpreter or the dynamic loader was given to run.
    pub script: Option<Text>,
    pub cwd: Text,
    /// What its standard input and output were open on. `None` if closed or not known.
    pub input: Option<Text>,
    pub output: Option<Text>,
    pub form: Form,
    pub flags: Flags,
    /// The true length of the arguments, with a NUL after each.
    pub argument_bytes: u32,
    /// Of the program's file. Without it, a flag says why.
    pub sha256: Option<[u8; 32]>,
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

impl std::fmt::Display for Exit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(formatter, "exit {code}"),
            Self::Signal(signal) => write!(formatter, "signal {signal}"),
        }
    }
}
