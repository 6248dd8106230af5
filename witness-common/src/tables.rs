//! The maps that both the probes and the recorder can see.

use bytemuck::{Pod, Zeroable};

pub const MAX_SCOPES: usize = 16;
/// How far below the root a scope's cgroup may lie. Its own children may go deeper.
pub const MAX_SCOPE_DEPTH: usize = 24;
pub const MAX_PROCESSES: u32 = 65_536;
/// Units that are followed because work was handed to them.
pub const MAX_FOLLOWED: usize = 1024;

/// Says why a process is watched. A scope's index is a lane. Any higher one is a cgroup that systemd made, perhaps
/// at the request of the scope in its low bits: the recorder decides, and drops the events of those that it refuses.
pub mod lane {
    use super::MAX_SCOPES;

    /// The recorder's own children.
    pub const CANARY: u32 = u32::MAX - 1;
    pub const NONE: u32 = u32::MAX;
    /// Added to a scope's index in `AWAITED`, it asks for a new lane.
    pub const NEW: u32 = MAX_SCOPES as u32;

    pub const fn is_scope(lane: u32) -> bool {
        lane < MAX_SCOPES as u32
    }

    pub const fn scope(lane: u32) -> u32 {
        lane % MAX_SCOPES as u32
    }
}

/// Indices of the array `STATE`. Times are nanoseconds of the boot clock.
pub mod state {
    use super::MAX_SCOPES;

    /// The recorder's tgid, or zero while there is none.
    pub const RECORDER: u32 = 0;
    /// When one recorder's part of the ring ends and the next one's begins.
    pub const BOUNDARY: u32 = 1;
    /// The mount namespace in which paths need no translation.
    pub const HOME_NAMESPACE: u32 = 2;
    /// When a service manager last read from a scope, which scope, and how far the recorder has dealt with that.
    pub const ASKED: u32 = 3;
    pub const ASKER: u32 = 4;
    pub const ANSWERED: u32 = 5;
    pub const LANES_MADE: u32 = 6;
    /// When a watched process last turned to a name server.
    pub const RESOLVING: u32 = 7;
    /// The segment that the last recorder closed at the boundary, or zero if it did not.
    pub const HANDED_OVER: u32 = 8;
    /// A bit for each scope in which programs are stopped, and whether any that is not allowed is.
    pub const BLOCKING: u32 = 9;
    pub const ALLOWING: u32 = 10;
    /// Two words: the answer to [`super::census::NAME_FILE`].
    pub const FILE_KEY: u32 = 11;
    /// Each of the rest is the first of one counter for each scope: events lost and nanoseconds of braking,
    /// how much of each is on the record, and nanoseconds of braking that are still due.
    pub const LOST: u32 = 16;
    pub const BRAKED: u32 = LOST + MAX_SCOPES as u32;
    pub const LOST_DECLARED: u32 = BRAKED + MAX_SCOPES as u32;
    pub const BRAKED_DECLARED: u32 = LOST_DECLARED + MAX_SCOPES as u32;
    pub const DEFERRED: u32 = BRAKED_DECLARED + MAX_SCOPES as u32;
    pub const LEN: u32 = DEFERRED + MAX_SCOPES as u32;
}

/// What the recorder can ask of the `census` program.
pub mod census {
    /// The caller is the recorder, and the process is init.
    pub const ENLIST: u64 = 0;
    /// Watch the process, and report it unless its start was seen.
    pub const ADMIT: u64 = 1;
    /// Only say what its tgid is.
    pub const IDENTIFY: u64 = 2;
    /// The descriptor is that of any file, whose key is wanted.
    pub const NAME_FILE: u64 = 3;
}

/// An inode's number, and its device above its generation.
pub type FileKey = [u64; 2];

pub const MAX_LISTED: u32 = 8192;
/// A program is known by itself and by the directories above it, to this many in all.
pub const MAX_LISTED_DEPTH: usize = 24;

/// What the charter says of a file or a directory, as bits.
pub mod listed {
    pub const ALLOWED: u32 = 1;
    pub const FORBIDDEN: u32 = 2;
    /// It is forbidden, and an interpreter would run it.
    pub const SCRIPT: u32 = 4;
    pub const LOADER: u32 = 8;
}

/// A watched process, keyed by tgid.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Watched {
    /// Tells the process from an earlier one with the same tgid.
    pub start: u64,
    pub parent_start: u64,
    /// The kernel's `self_exec_id` at the last fork or exec that a probe handled.
    pub handled_exec: u64,
    /// The `self_exec_id` whose program a recorder was told, and when. Otherwise a `Found` record is due.
    pub announced_exec: u64,
    pub announced_at: u64,
    /// The real uid with the effective one above it, as last seen.
    pub uids: u64,
    pub parent_pid: u32,
    pub lane: u32,
    /// Waits that the brake has yet to make.
    pub owed: u64,
    /// The [`listed`] bits of the files that its program would run if it opened them.
    pub runs: u64,
}

pub const CGROUP_NAME_BYTES: usize = 512;

/// Names a cgroup that may not exist yet: one of the two marks below, then the names from the cgroup up to the
/// root, each ending in NUL, then zeros.
pub type CgroupName = [u8; CGROUP_NAME_BYTES];

pub const NAMED_BY_PATH: u8 = b'p';
/// Ancestors that end in `.slice` are left out: a unit keeps its name and its manager, whatever its slice.
pub const NAMED_BY_UNIT: u8 = b'u';
/// In place of the mark, where the names stop short of the root.
pub const NAMED_IN_PART: u8 = b'?';
