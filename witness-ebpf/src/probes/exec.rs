//! A successful exec, seen before the new program's first instruction.

use core::mem::offset_of;

use witness_common::record::{ARGUMENT_CHUNK, Arguments, Exec, MAX_ARGUMENT_BYTES, MAX_PATH_BYTES, kind};
use witness_common::settings::Slot;

use crate::kernel::{Address, LAYOUT};
use crate::output::{Buffer, count_loss};
use crate::process::Process;
use crate::walk;

/// A name, after the `/dev/fd/N/` that the kernel puts before it for `execveat`.
const NAME_BYTES: usize = MAX_PATH_BYTES + 32;

#[inline(always)]
pub fn executed(slot: Slot, binprm: Address) -> Option<()> {
    let process = Process::current(slot)?;
    let task = process.task;
    let exec_id = task.exec_id();
    if process.entry.handled_exec == exec_id {
        return None;
    }
    process.entry.handled_exec = exec_id;
    let buffer = Buffer::of(slot as u32)?;

    // The new process's own copy: the caller can no longer change it, and its pages are present.
    let arguments: u64 = task.memory().read(&LAYOUT.mm_arg_start);
    let argument_bytes = task.memory().read::<u64>(&LAYOUT.mm_arg_end).wrapping_sub(arguments);
    let mut header = process.header(kind::ARGUMENTS);
    buffer.record::<Arguments>().header = header;
    let sent_bytes = send_arguments(slot as u32, arguments, argument_bytes);

    let end = walk::append(slot, task.program(), offset_of!(Exec, program), size_of::<Exec>());
    let end = walk::append(slot, task.cwd(), offset_of!(Exec, cwd), end);
    let end = walk::append(slot, task.root(), offset_of!(Exec, root), end);
    let name = binprm.follow(&LAYOUT.binprm_filename);
    let name_len = buffer.put_kernel_string::<NAME_BYTES>(end, name);

    header.kind = kind::EXEC;
    let record = buffer.record::<Exec>();
    record.header = header;
    record.parent = process.parent();
    record.name_len = name_len as u32;
    // `interp` starts as the same pointer, and each handler of scripts replaces it.
    record.interpreted = u32::from(binprm.follow(&LAYOUT.binprm_interp) != name);
    record.argument_bytes = argument_bytes as u32;
    record.sent_bytes = sent_bytes;
    if buffer.send(end + name_len) {
        process.entry.announced_exec = exec_id;
    } else {
        count_loss(slot, process.entry.scope);
    }
    Some(())
}

/// Sends chunks under the header that is in the slot's buffer, until one fails. Returns the bytes sent.
/// Global, so that the verifier goes through what follows once and not after each turn of the loop.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_arguments(slot: u32, start: u64, len: u64) -> u32 {
    let Some(buffer) = Buffer::of(slot) else { return 0 };
    for offset in (0..MAX_ARGUMENT_BYTES as u64).step_by(ARGUMENT_CHUNK) {
        // Read back from memory, so that the verifier learns nothing of it that would tell one turn from another.
        buffer.set_counter(len.wrapping_sub(offset) as usize);
        let left = buffer.counter();
        let chunk = left.min(ARGUMENT_CHUNK);
        buffer.record::<Arguments>().offset = offset;
        let sent = chunk != 0
            && buffer.put_user_bytes(size_of::<Arguments>(), start + offset, chunk)
            && buffer.send(size_of::<Arguments>() + chunk);
        if !sent {
            return offset as u32;
        }
        if left <= ARGUMENT_CHUNK {
            return len as u32;
        }
    }
    MAX_ARGUMENT_BYTES as u32
}
