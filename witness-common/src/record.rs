//! The records in the ring. Each starts with a [`Header`]; some are followed by bytes whose lengths they give.

use bytemuck::{Pod, Zeroable};

/// The kernel's own ceiling on the arguments of one exec.
pub const MAX_ARGUMENT_BYTES: usize = 6 << 20;
/// The most of a process's memory that one record carries.
pub const CHUNK_BYTES: usize = 16 << 10;
/// `PATH_MAX`: the longest name that a call accepts, and where a walk stops.
pub const MAX_PATH_BYTES: usize = 4096;
/// Directories and mounts that one walk crosses.
pub const MAX_WALK_STEPS: usize = 256;

/// From [`kind::OPEN`] on, the record is a [`Call`], and the comment gives its objects and then its numbers.
pub mod kind {
    pub const FORK: u8 = 1;
    pub const FOUND: u8 = 2;
    pub const ARGUMENTS: u8 = 3;
    pub const EXEC: u8 = 4;
    pub const EXIT: u8 = 5;
    /// A bare header whose lane is new, then the cgroup's [`crate::tables::CgroupName`] by unit.
    pub const LANE: u8 = 6;
    /// A bare header, then the [`crate::tables::CgroupName`] by path to which the process has moved.
    pub const MOVE: u8 = 7;
    /// The file; the `O_` flags, and `f_mode` with `i_mode` above it if the file is the kernel's own.
    pub const OPEN: u8 = 8;
    /// The name.
    pub const FAILED_EXEC: u8 = 9;
    /// The file; `AT_REMOVEDIR`.
    pub const DELETE: u8 = 10;
    /// The directory.
    pub const MKDIR: u8 = 11;
    /// The old and the new name; the `RENAME_` flags.
    pub const RENAME: u8 = 12;
    /// The file and the new name.
    pub const LINK: u8 = 13;
    /// The link's text and its name.
    pub const SYMLINK: u8 = 14;
    /// The file; the length's low and high words.
    pub const TRUNCATE: u8 = 15;
    /// The file; the mode.
    pub const CHMOD: u8 = 16;
    /// The file; the uid and the gid.
    pub const CHOWN: u8 = 17;
    /// These four have a [`super::Socket`], and for a Unix socket its file or the working directory.
    pub const CONNECT: u8 = 18;
    pub const SEND: u8 = 19;
    pub const BIND: u8 = 20;
    pub const LISTEN: u8 = 21;
    /// Nothing; the uid.
    pub const SETUID: u8 = 22;
    /// The target's program; its pid.
    pub const TRACE: u8 = 23;
    /// The target's program; its pid and the signal.
    pub const SIGNAL: u8 = 24;
    /// The source and the mount point.
    pub const MOUNT: u8 = 25;
    /// The mount point.
    pub const UNMOUNT: u8 = 26;
    /// Nothing; the command.
    pub const BPF: u8 = 27;
    /// What a tapped socket delivered: its [`super::Socket`], then bytes; the stream's id and the true length.
    pub const RECEIVED: u8 = 28;
    /// A bare header, then the standard input and output of the exec that follows.
    pub const STREAMS: u8 = 29;
}

/// In the second number of an open: the process has been killed for it.
pub const BLOCKED_OPEN: u64 = 1 << 48;

/// How full the ring may be for a record to go in. The least is dropped first.
pub mod rank {
    /// A read of a file that anyone may read, outside any hidden directory.
    pub const ORDINARY: u8 = 0;
    pub const OTHER_READ: u8 = 1;
    pub const CHANGE: u8 = 2;
    pub const PROCESS: u8 = 3;
}

/// Some hooks see a call's names before its result. The recorder joins the records by their key.
pub mod phase {
    pub const WHOLE: u8 = 0;
    pub const ATTEMPT: u8 = 1;
    /// A better description of the attempt.
    pub const RESOLVED: u8 = 2;
    /// Its objects and socket, if it has any, are a better description too.
    pub const RESULT: u8 = 3;
    /// No result will follow.
    pub const UNCONFIRMED: u8 = 4;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Header {
    pub kind: u8,
    pub rank: u8,
    pub phase: u8,
    pub objects: u8,
    /// See [`crate::tables::lane`].
    pub lane: u32,
    /// When the process started, in nanoseconds of the boot clock.
    pub start: u64,
    /// Nanoseconds of the boot clock.
    pub time: u64,
    pub pid: u32,
    pub uid: u32,
    pub gid: u32,
    pub errno: u32,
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

/// A file, or a name and the directory that it starts from. Followed by `len`, `above` and `name_len` bytes.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Object {
    /// The inode at which an [`end::UNMOUNTED`] walk ended.
    pub inode: u64,
    /// The file system's device, if the process has a mount namespace of its own.
    pub device: u32,
    /// Names from the file up towards the root, each ending in NUL.
    pub len: u16,
    /// With a device: how many of those bytes lie within the file's own mount.
    pub within: u16,
    /// With a device: an [`end::UNMOUNTED`] walk from that mount's root up to its file system's.
    pub above: u16,
    /// With its NUL.
    pub name_len: u16,
    pub end: u8,
    /// The file has been removed from its directory.
    pub unlinked: u8,
    /// The caller gave a name, even if it could not be read.
    pub named: u8,
    pub padding: u8,
}

/// The header is the child's.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Fork {
    pub header: Header,
    pub parent: Parent,
}

/// Introduces a process whose fork or exec the recorder may not have seen. Followed by the program.
pub type Found = Fork;

/// Followed by a chunk of the arguments of the process's next [`Exec`].
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Arguments {
    pub header: Header,
    pub offset: u64,
}

/// Changes whenever a file's contents do.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct FileIdentity {
    pub inode: u64,
    pub size: u64,
    pub changed_seconds: i64,
    pub changed_nanoseconds: u32,
    pub device: u32,
    pub filesystem: u64,
}

/// Followed by the program, the working directory, and the root directory with the name used.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Exec {
    pub header: Header,
    pub parent: Parent,
    pub program: FileIdentity,
    /// The true length of the arguments.
    pub argument_bytes: u32,
    /// How many of them were sent.
    pub sent_bytes: u32,
    /// For a process that was found running, its pid in the recorder's `/proc`. It has no name and no arguments.
    pub found_as: u32,
    /// The name was of a script, and the program is its interpreter.
    pub interpreted: u16,
    /// The exec changed the effective uid.
    pub setuid: u8,
    /// The process has been killed.
    pub blocked: u8,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Exit {
    pub header: Header,
    /// As `wait` reports it.
    pub status: u64,
}

/// Followed by a [`Socket`] if its kind has one, then by the header's count of objects.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Call {
    pub header: Header,
    pub key: u64,
    pub numbers: [u64; 2],
}

pub const ADDRESS_BYTES: usize = 128;

/// A `struct sockaddr`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SocketAddress {
    pub len: u64,
    pub bytes: [u8; ADDRESS_BYTES],
}

/// All zeros but `passed` if the descriptor was no socket.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Socket {
    /// What the caller passed.
    pub passed: SocketAddress,
    /// Unix: the peer's name for a connection, and otherwise the socket's own.
    pub bound: SocketAddress,
    pub remote: [u8; 16],
    pub local: [u8; 16],
    /// Unix: the name of the process that listens, unless it is watched.
    pub outsider: [u8; 16],
    pub family: u16,
    /// `SOCK_STREAM` or the like.
    pub style: u16,
    pub protocol: u16,
    pub remote_port: u16,
    pub local_port: u16,
    pub peer_is_watched: u16,
    pub padding: u32,
}
