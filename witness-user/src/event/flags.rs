//! What is unusual about an event, or about how it was seen.

use serde::{Deserialize, Serialize};

use super::words;

words! {
    Flag {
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
        /// It is what the caller passed, and not the kernel's own object. A path has been made absolute.
        AsNamed = "as-named",
        /// The path is not the whole absolute path.
        Partial = "partial",
        /// The path holds only in the process's own mount namespace.
        Private = "private",
        /// The call was made, and its result was not seen.
        Unconfirmed = "unconfirmed",
        /// The connection was still being made when the call returned.
        InProgress = "in-progress",
        /// Data was sent to the address without a connection.
        Send = "send",
        /// The two names changed places.
        Exchange = "exchange",
        Symbolic = "symbolic",
        /// The cgroup is not in the scope.
        Outside = "outside",
        /// The program has no file on disk: a memfd, or deleted.
        Fileless = "fileless",
        /// Only the first bytes of the arguments were recorded.
        Truncated = "truncated",
        /// The process was running before the recorder.
        FoundRunning = "found-running",
        /// The exec changed the effective uid.
        SetUid = "setuid",
        /// The program's file could not be read, or is no longer the one that ran.
        Unreadable = "unreadable",
        /// The program's file was too large or too slow to hash in time.
        Unhashed = "unhashed",
        /// The shell or interpreter takes its code from standard input.
        CodeOnInput = "code-on-input",
        /// The kernel killed the process for it, before any of the program had run.
        Blocked = "blocked",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Flags(u32);

impl Flags {
    pub fn with(self, flag: Flag, present: bool) -> Self {
        Self(self.0 | u32::from(present) << flag as u32)
    }

    pub fn and(self, others: Self) -> Self {
        Self(self.0 | others.0)
    }

    pub fn has(self, flag: Flag) -> bool {
        self.0 >> flag as u32 & 1 != 0
    }

    pub fn iter(self) -> impl Iterator<Item = Flag> {
        Flag::ALL.iter().copied().filter(move |flag| self.has(*flag))
    }
}

impl From<Flag> for Flags {
    fn from(flag: Flag) -> Self {
        Self::default().with(flag, true)
    }
}
