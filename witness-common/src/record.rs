//! The records in the ring. Each starts with a [`Header`]; some are followed by bytes whose lengths they give.

use bytemuck::{Pod, Zeroable};

/// The kernel's own ceiling on the arguments of one exec.
pub const MAX_ARGUMENT_BYTES: usize = 6 << 20;
pub const ARGUMENT_CHUNK: usize = 16 << 10;
/// `PATH_MAX`: the longest name that a call accepts, and where a walk stops.
pub const MAX_PATH_BYTES: usize = 4096;
/// Directories and mounts that one walk crosses.
pub const MAX_WALK_STEPS: usize = 256;

pub mod kind {
    pub const FORK: u16 = 1;
    pub const FOUND: u16 = 2;
    pub const ARGUMENTS: u16 = 3;
    pub const EXEC: u16 = 4;
    pub const EXIT: u16 = 5;
    pub const OPEN: u16 = 6;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Header {
    pub kind: u16,
    pub scope: u16,
    pub pid: u32,
    /// When the process started, in nanoseconds of the boot clock.
    pub start: u64,
    /// Nanoseconds of the boot clock.
    pub time: u64,
    pub uid: u32,
    pub gid: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Parent {
    pub start: u64,
    pub pid: u64,
}

/// Why a walk ended.
pub mod end {
    /// There was nothing to walk.
    pub const ABSENT: u8 = 0;
    /// At the root of the process's mount namespace.
    pub const ROOT: u8 = 1;
    pub const TOO_DEEP: u8 = 2;
    /// At the top of a mount tree that is not the process's own.
    pub const FOREIGN_ROOT: u8 = 3;
    /// At an entry that no directory holds, such as a pipe. Its own name and its file system's follow the others.
    pub const UNMOUNTED: u8 = 4;
}

/// Describes `len` bytes of names, from a file up towards the root, each ending in NUL.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Walk {
    /// The inode at which an [`end::UNMOUNTED`] walk ended.
    pub inode: u64,
    pub len: u32,
    pub end: u8,
    /// The file has been removed from its directory.
    pub unlinked: u8,
    pub padding: [u8; 2],
}

/// The header is the child's.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Fork {
    pub header: Header,
    pub parent: Parent,
}

/// Introduces a process whose fork or exec the recorder did not see. Followed by the program.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Found {
    pub header: Header,
    pub parent: Parent,
    pub program: Walk,
}

/// Followed by a chunk of the arguments of the process's next [`Exec`].
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Arguments {
    pub header: Header,
    pub offset: u64,
}

/// Followed by the program, the working directory, the root directory and the name used.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Exec {
    pub header: Header,
    pub parent: Parent,
    pub program: Walk,
    pub cwd: Walk,
    pub root: Walk,
    pub name_len: u32,
    /// The name was of a script, and the program is its interpreter.
    pub interpreted: u32,
    /// The true length of the arguments.
    pub argument_bytes: u32,
    /// How many of them were sent.
    pub sent_bytes: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Exit {
    pub header: Header,
    /// As `wait` reports it.
    pub status: u64,
}

/// Followed by the walk and the name. With a `file_type`, the walk is of the opened file and there is no name.
/// Without, it is of the directory from which the name starts.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Open {
    pub header: Header,
    pub walk: Walk,
    /// The `O_` flags that the caller passed.
    pub flags: u32,
    /// The opened file's `f_mode`.
    pub file_mode: u32,
    /// The `S_IFMT` bits of the opened file, with the lowest bit set because anonymous inodes have none.
    pub file_type: u16,
    pub errno: u16,
    pub name_len: u32,
}
