//! What the recorder tells the probes, and the tables that both can see.

use bytemuck::{Pod, Zeroable};

pub const MAX_SCOPES: usize = 16;
/// How far below the root a scope's cgroup may lie. Its own children may go deeper.
pub const MAX_SCOPE_DEPTH: usize = 24;
pub const MAX_PROCESSES: u32 = 65_536;
pub const RING_BYTES: u32 = 32 << 20;
/// System call numbers are below this on every supported architecture.
pub const SYSCALLS: usize = 1024;

/// One for each program that writes records. The kernel never enters a program twice on one CPU, so
/// per-CPU memory indexed by slot has a single user even where programs can be preempted.
#[repr(u32)]
#[derive(Clone, Copy)]
pub enum Slot {
    Syscall,
    Fork,
    SpareFork,
    Exec,
    SpareExec,
    Exit,
    SpareExit,
    Cgroup,
}

impl Slot {
    pub const fn is_spare(self) -> bool {
        matches!(self, Self::SpareFork | Self::SpareExec | Self::SpareExit)
    }
}

pub const SLOTS: usize = Slot::Cgroup as usize + 1;

/// Events that one CPU could not send, by slot and scope.
pub type Losses = [[u64; MAX_SCOPES]; SLOTS];

/// The system calls that the probes decode. Zero stands for any other.
pub mod call {
    pub const OPEN: u8 = 1;
    pub const CREAT: u8 = 2;
    pub const OPENAT: u8 = 3;
    pub const OPENAT2: u8 = 4;
    pub const OPEN_BY_HANDLE: u8 = 5;
}

/// How this architecture passes system calls. With it, one object serves them all.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Abi {
    /// Offset in `pt_regs` of the call's number.
    pub number: u32,
    /// Offsets in `pt_regs` of the first arguments, as they stand when the call returns.
    pub native_arguments: [u32; 3],
    pub compat_arguments: [u32; 3],
    /// Offset in `task_struct` of the word, and the bit in it, that marks a 32-bit call.
    pub compat_word: u32,
    pub compat_bit: u32,
    /// For each number, the [`call`] that it means to a native and to a 32-bit caller.
    pub calls: [[u8; 2]; SYSCALLS],
}

/// A watched process, keyed by tgid.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Watched {
    /// Tells the process from an earlier one with the same tgid.
    pub start: u64,
    pub parent_start: u64,
    /// The kernel's `self_exec_id` at the last exec that a probe handled.
    pub handled_exec: u64,
    /// The `self_exec_id` whose program the recorder knows. Any other value calls for a `Found` record.
    pub announced_exec: u64,
    pub parent_pid: u32,
    pub scope: u32,
}

pub const CGROUP_NAME_BYTES: usize = 512;

/// Names a cgroup that may not exist yet: one of the two marks below, then the names from the cgroup up to the
/// root, each ending in NUL, then zeros.
pub type CgroupName = [u8; CGROUP_NAME_BYTES];

pub const NAMED_BY_PATH: u8 = b'p';
/// Ancestors that end in `.slice` are left out: a unit keeps its name and its manager, whatever its slice.
pub const NAMED_BY_UNIT: u8 = b'u';
