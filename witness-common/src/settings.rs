//! What the recorder tells the probes when it loads them.

use bytemuck::{Pod, Zeroable};

use crate::functions::FUNCTIONS;
use crate::tables::MAX_SCOPES;

pub const RING_BYTES: u32 = 32 << 20;
/// System call numbers are below this on every supported architecture.
pub const SYSCALLS: usize = 1024;
pub const SHAPES: usize = 128;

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
    Submit,
    SpareSubmit,
    Complete,
    SpareComplete,
    Cgroup,
    Move,
    Signal,
    Census,
    /// Shared by the function hooks, unless they can be preempted. Then each has its own, from this one on.
    Function,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Settings {
    /// The cgroup that the recorder sees as the root, and from which it spells names.
    pub root_cgroup: u64,
    /// For each scope, the real uid that it watches. Zero for any other kind of scope.
    pub users: [u32; MAX_SCOPES],
    pub has_users: u32,
    /// Function hooks can be preempted.
    pub preemptible: u32,
    /// For each function hook, how many words of arguments come before the result.
    pub arities: [u32; FUNCTIONS.len().next_multiple_of(2)],
}

/// What a system call does, beyond the [`crate::record::kind`]s that it shares a number with.
pub mod call {
    /// The flags are in a `struct open_how`.
    pub const OPEN_HOW: u8 = 64;
    pub const OPEN_BY_HANDLE: u8 = 65;
    pub const SEND_MESSAGE: u8 = 66;
    pub const SEND_MESSAGES: u8 = 67;
    pub const RECEIVE: u8 = 68;
    pub const RECEIVE_MESSAGE: u8 = 69;
    /// The real call's number and arguments are in memory.
    pub const SOCKETCALL: u8 = 70;
    pub const PTRACE: u8 = 71;
    pub const MOVE_MOUNT: u8 = 72;
    /// Its events come from hooks that cannot brake.
    pub const URING_ENTER: u8 = 73;
}

/// Where a [`Shape`] takes a value from, beyond the registers 0 to 5.
pub mod source {
    pub const ZERO: u8 = 6;
    pub const CONSTANT: u8 = 7;
    /// `AT_FDCWD`
    pub const CWD: u8 = 8;
}

/// Turns the arguments of related calls into one order: a descriptor and a name, a second pair, and two numbers.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
pub struct Shape {
    /// A [`call`] or a [`crate::record::kind`].
    pub call: u8,
    /// The numbers are 16-bit ids.
    pub short_ids: u8,
    pub sources: [u8; 6],
    pub constant: u64,
}

/// How this architecture passes system calls. With it, one object serves them all.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Abi {
    /// Offset in `pt_regs` of the call's number.
    pub number: u32,
    /// Offsets in `pt_regs` of the arguments, as they stand when the call returns.
    pub native_arguments: [u32; 6],
    pub compat_arguments: [u32; 6],
    /// Offset in `task_struct` of the word, and the bit in it, that marks a 32-bit call.
    pub compat_word: u32,
    pub compat_bit: u32,
    /// The shapes below this index, but for the first, are of calls that receive.
    pub receiving_shapes: u32,
    /// For each number, the index of its shape for a native and for a 32-bit caller. Zero stands for none.
    pub calls: [[u8; 2]; SYSCALLS],
    /// The same for each number of a `socketcall`.
    pub socketcalls: [u8; 32],
    pub shapes: [Shape; SHAPES],
}
