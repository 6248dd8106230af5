//! A successful exec, seen before the new program's first instruction.

use witness_common::record::{Arguments, CHUNK_BYTES, Exec, FileIdentity, MAX_ARGUMENT_BYTES, kind, rank};

use crate::buffer::Buffer;
use crate::kernel::{Address, LAYOUT, Memory, Pointer, opaque, path_of};
use crate::process::{Process, UNKNOWN};
use crate::state::count_loss;

/// From 6.13 the top bit of a time's nanoseconds is a flag.
const NANOSECONDS: u32 = u32::MAX >> 1;

#[inline(always)]
pub fn executed(slot: u32, binprm: Address) -> Option<()> {
    let mut process = Process::current()?;
    let task = process.task;
    if core::mem::replace(&mut process.entry.handled_exec, task.exec_id()) == task.exec_id() {
        return None;
    }
    // `interp` starts as the same pointer, and each handler of scripts replaces it.
    let name = binprm.follow(&LAYOUT.binprm_filename);
    let is_interpreted = binprm.follow(&LAYOUT.binprm_interp) != name;
    // First, so that a full ring lets nothing through.
    let blocked = crate::block::guard_exec(is_interpreted.into());
    let buffer = process.buffer(slot)?;

    // The new process's own copy: the caller can no longer change it, and its pages are present.
    let arguments: u64 = task.memory().read(&LAYOUT.mm_arg_start);
    let argument_bytes = task.memory().read::<u64>(&LAYOUT.mm_arg_end).wrapping_sub(arguments);
    let header = process.header(kind::ARGUMENTS, rank::PROCESS);
    buffer.begin(header);
    let sent_bytes = send_arguments(buffer, arguments, argument_bytes);

    // In a record of their own, since the buffer has room for only three long paths.
    buffer.begin(header);
    buffer.header().kind = kind::STREAMS;
    buffer.push_path(path_of(task.file(0)));
    buffer.push_path(path_of(task.file(1)));
    if !buffer.send() {
        count_loss(process.entry.lane);
        return None;
    }

    let (earlier_uids, stream_bytes) = (process.entry.uids, buffer.len());
    describe(&mut process, buffer);
    buffer.name_last(Memory::Kernel(name));
    let record = buffer.record::<Exec>();
    // The same time as its arguments, so that one recorder reads them all.
    record.header.time = header.time;
    (record.argument_bytes, record.sent_bytes) = (argument_bytes as u32, sent_bytes);
    (record.interpreted, record.blocked) = (is_interpreted.into(), blocked as u8);
    record.setuid = (earlier_uids != UNKNOWN && (earlier_uids >> 32) as u32 != header.uid).into();
    crate::brake::owe(&mut process, u64::from(sent_bytes) + (stream_bytes + buffer.len()) as u64);
    send(&mut process, buffer);
    Some(())
}

/// Builds the part of an [`Exec`] that any running process has.
#[inline(always)]
pub fn describe(process: &mut Process<impl Pointer>, buffer: &mut Buffer) {
    let (task, program) = (process.task, process.task.program());
    let inode = program.follow(&LAYOUT.file_inode);
    let superblock = inode.follow(&LAYOUT.inode_superblock);
    process.entry.uids = task.uids();
    buffer.clear::<Exec>(0);
    buffer.set_len(size_of::<Exec>());
    let record = buffer.record::<Exec>();
    (record.header, record.parent) = (process.header(kind::EXEC, rank::PROCESS), process.parent());
    record.program = FileIdentity {
        inode: inode.read(&LAYOUT.inode_number),
        size: inode.read(&LAYOUT.inode_size),
        changed_seconds: inode.read(&LAYOUT.inode_changed_seconds),
        changed_nanoseconds: inode.read::<u32>(&LAYOUT.inode_changed_nanoseconds) & NANOSECONDS,
        device: superblock.read(&LAYOUT.superblock_device),
        filesystem: superblock.read(&LAYOUT.superblock_magic),
    };
    buffer.push_path(path_of(program));
    buffer.push_path(task.cwd());
    buffer.push_path(task.root());
}

#[inline(always)]
pub fn send(process: &mut Process<impl Pointer>, buffer: &mut Buffer) {
    if buffer.send() {
        process.note_announced(buffer.header().time);
    } else {
        count_loss(process.entry.lane);
    }
}

/// Sends chunks under the header that is in the buffer, until one fails. Returns the bytes sent.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_arguments(buffer: *mut Buffer, start: u64, len: u64) -> u32 {
    for offset in (0..MAX_ARGUMENT_BYTES as u64).step_by(CHUNK_BYTES) {
        match send_chunk(buffer, start, len, offset) as usize {
            CHUNK_BYTES => {}
            last => return (offset as usize + last) as u32,
        }
    }
    MAX_ARGUMENT_BYTES as u32
}

/// Returns the bytes sent.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_chunk(buffer: *mut Buffer, start: u64, len: u64, offset: u64) -> u32 {
    let Some(buffer) = Buffer::passed(buffer) else { return 0 };
    let chunk = opaque(len.saturating_sub(offset) as usize).min(CHUNK_BYTES);
    buffer.record::<Arguments>().offset = offset;
    // So that long arguments leave room for the execs after them.
    buffer.header().rank = if offset == 0 { rank::PROCESS } else { rank::CHANGE };
    buffer.set_len(size_of::<Arguments>());
    if chunk != 0 && buffer.push_user_bytes(start + offset, chunk) && buffer.send() { chunk as u32 } else { 0 }
}
