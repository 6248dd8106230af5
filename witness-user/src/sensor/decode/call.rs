//! From a raw call to what it means.

use std::sync::LazyLock;

use witness_common::record::{kind, phase};

use super::address;
use super::hosts::Hosts;
use super::path::Place;
use super::raw::{Named, RawCall};
use crate::event::{Access, Attribute, Call, Flag, Flags, Label, Operation, Target, Text};

/// Bits of `f_mode`, from `linux/fs.h`.
const FMODE_READ: u32 = 1;
const FMODE_WRITE: u32 = 2;
const FMODE_PATH: u32 = 1 << 14;
const FMODE_CREATED: u32 = 1 << 20;
/// `ERESTARTSYS` and its relatives: the call comes again.
const RESTARTS: std::ops::RangeInclusive<i32> = 512..=516;

/// `None` for a call that is no event.
pub fn describe(raw: RawCall, hosts: &Hosts) -> Option<Call> {
    let RawCall { header, numbers: [first, second], socket, objects: [object, other], .. } = raw;
    let mut errno = header.errno.cast_signed();
    let mut flags = Flags::default().with(Flag::Unconfirmed, !matches!(header.phase, phase::WHOLE | phase::RESULT));
    // A connection goes on being made while its call is interrupted.
    let unfinished = matches!(errno, libc::EINPROGRESS | libc::EALREADY | libc::EINTR) || RESTARTS.contains(&errno);
    if matches!(header.kind, kind::CONNECT | kind::SEND) && unfinished {
        (errno, flags) = (0, flags.with(Flag::InProgress, true));
    } else if RESTARTS.contains(&errno) {
        return None;
    }
    let (object, other) = (object.unwrap_or_default(), other.unwrap_or_default());
    let mut seen = Flags::default();
    let mut text = |place: Place| {
        seen = seen.and(place.flags);
        place.into_text()
    };
    let mut path = |named: Named| match named.name.as_deref() {
        // The directory was not what the caller named, and is not what failed.
        Some([]) if errno != 0 => Text::default(),
        _ => text(named.place()),
    };
    let id = |number: u64| Some(number as u32).filter(|id| *id != u32::MAX);
    let (operation, own_flags) = match header.kind {
        kind::OPEN => {
            let (access, open_flags) = open(first as i32, second);
            (Operation::Open { path: path(object), access }, open_flags)
        }
        kind::FAILED_EXEC => plain(Operation::FailedExec { path: path(object) }),
        kind::DELETE => {
            let is_directory = first as i32 & libc::AT_REMOVEDIR != 0;
            (Operation::Delete { path: path(object) }, Flags::default().with(Flag::Directory, is_directory))
        }
        kind::MKDIR => plain(Operation::Mkdir { path: path(object) }),
        kind::RENAME => {
            let exchange = Flags::default().with(Flag::Exchange, first as u32 & libc::RENAME_EXCHANGE != 0);
            (Operation::Rename { path: path(object), to: path(other) }, exchange)
        }
        kind::LINK => plain(Operation::Link { path: path(object), to: path(other) }),
        kind::SYMLINK => {
            let link = other.place();
            let target = link.beside(&object.name.unwrap_or_default()).into_text();
            (Operation::Link { path: target, to: text(link) }, Flag::Symbolic.into())
        }
        kind::TRUNCATE..=kind::CHOWN => {
            let attribute = match header.kind {
                kind::TRUNCATE => Attribute::Size(first | second << 32),
                kind::CHMOD => Attribute::Mode(first as u16 & 0o7777),
                _ => Attribute::Owner { uid: id(first), gid: id(second) },
            };
            plain(Operation::Attribute { path: path(object), attribute })
        }
        kind::CONNECT..=kind::LISTEN => address::describe(header.kind, &*socket?, object.start, hosts, header.lane)?,
        kind::SETUID => plain(Operation::SetUid { uid: first as u32 }),
        kind::TRACE | kind::SIGNAL => {
            let as_named = Flags::default().with(Flag::AsNamed, object.start.is_absent());
            let target = Target { pid: first as i32, program: object.start.into_text() };
            let is_trace = header.kind == kind::TRACE;
            (
                if is_trace { Operation::Trace(target) } else { Operation::Signal { target, signal: second as u8 } },
                as_named,
            )
        }
        kind::MOUNT => {
            let source = if object.start.is_absent() {
                object.name.unwrap_or_default().into()
            } else {
                object.place().into_text()
            };
            plain(Operation::Mount { source, path: path(other) })
        }
        kind::UNMOUNT => plain(Operation::Unmount { path: path(object) }),
        kind::BPF => plain(Operation::Bpf { command: bpf_command(first) }),
        _ => return None,
    };
    Some(Call { operation, flags: flags.and(seen).and(own_flags), error: (errno != 0).then(|| errno_name(errno)) })
}

fn plain(operation: Operation) -> (Operation, Flags) {
    (operation, Flags::default())
}

/// Where there is a file, its `modes` have the last word: `openat2` takes its flags from memory that the caller can change.
fn open(asked_flags: i32, modes: u64) -> (Access, Flags) {
    let (opened, inode_mode) = (modes != 0, (modes >> 32) as u32);
    let asked = |flag: i32| asked_flags & flag == flag;
    let has_mode = |mode: u32| modes as u32 & mode != 0;
    let (path_only, directory, reads, writes) = if opened {
        (has_mode(FMODE_PATH), inode_mode & libc::S_IFMT == libc::S_IFDIR, has_mode(FMODE_READ), has_mode(FMODE_WRITE))
    } else {
        let access = asked_flags & libc::O_ACCMODE;
        let is_directory = asked(libc::O_DIRECTORY) && !asked(libc::O_TMPFILE);
        (asked(libc::O_PATH), is_directory, access != libc::O_WRONLY, access != libc::O_RDONLY)
    };
    let flags = (Flags::default())
        .with(Flag::Created, has_mode(FMODE_CREATED) || opened && !path_only && asked(libc::O_TMPFILE))
        .with(Flag::Truncate, asked(libc::O_TRUNC) && !path_only)
        .with(Flag::Append, asked(libc::O_APPEND) && !path_only)
        .with(Flag::Directory, directory)
        .with(Flag::PathOnly, path_only)
        .with(Flag::Blocked, modes & witness_common::record::BLOCKED_OPEN != 0);
    let access = match (reads, writes && !path_only) {
        (_, false) => Access::Read,
        (false, true) => Access::Write,
        (true, true) => Access::ReadWrite,
    };
    (access, flags)
}

/// Those that the probes report, from `linux/bpf.h`.
fn bpf_command(number: u64) -> Label {
    Label::new(match number {
        0 => "map-create",
        5 => "program-load",
        8 | 17 | 28 => "attach",
        9 | 34 => "detach",
        _ => "get",
    })
}

/// A search fails at most of its opens, so the names are made once.
fn errno_name(number: i32) -> Label {
    static NAMES: LazyLock<Vec<Label>> = LazyLock::new(|| (0..=libc::EHWPOISON).map(spell_errno).collect());
    NAMES.get(number as usize).cloned().unwrap_or_else(|| spell_errno(number))
}

fn spell_errno(number: i32) -> Label {
    match nix::errno::Errno::from_raw(number) {
        nix::errno::Errno::UnknownErrno => Label::new(format_args!("E{number}")),
        known => Label::new(format_args!("{known:?}")),
    }
}
