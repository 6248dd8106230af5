//! Calls that reach beyond a process's own files and sockets: uids, tracing, signals and BPF. Each returns its lane.

use witness_common::record::kind;
use witness_common::tables::lane;

use crate::call::Call;
use crate::kernel::{Address, LAYOUT, Pointer, Task, path_of};
use crate::process::Process;

/// An id that a call leaves as it is.
pub const UNCHANGED: u32 = u32::MAX;
/// The `bpf` commands that make, attach, detach or get hold of something. The rest work on what is held already.
const BPF_COMMANDS: u64 =
    1 | 1 << 5 | 1 << 7 | 1 << 8 | 1 << 9 | 1 << 13 | 1 << 14 | 1 << 17 | 1 << 28 | 1 << 30 | 1 << 34;
/// The kernel uses these codes, often in an interrupt, for timers and I/O. A process may give them too.
const MAYBE_FROM_KERNEL: core::ops::RangeInclusive<i32> = -5..=-2;
/// The most that any configuration gives a thread.
const STACK_BYTES: u64 = 64 << 10;
/// In place of the details of a signal that the kernel made.
const SEND_SIG_PRIV: Address = Address(1);

/// A call that changes nothing is no event: `make` has one for each job.
#[inline(always)]
pub fn uid_set(slot: u32, real: u32, effective: u32, result: i64) -> Option<u32> {
    let process = Process::current()?;
    let (uids, before) = (process.task.uids(), core::mem::replace(&mut process.entry.uids, process.task.uids()));
    let uid = match result {
        0.. if uids == before => return None,
        0.. if uids >> 32 == before >> 32 => uids as u32,
        0.. => (uids >> 32) as u32,
        _ if effective == UNCHANGED => real,
        _ => effective,
    };
    Some(Call::begin(slot, kind::SETUID, [uid.into(), 0])?.with_result(result).send())
}

/// `target` is null where the hook has only the number that the caller passed.
#[inline(always)]
pub fn reached(slot: u32, kind: u8, target: Task<Address>, numbers: [u64; 2], result: i64) -> Option<u32> {
    let call = Call::begin(slot, kind, numbers)?.with_result(result);
    call.buffer.push_path(path_of(target.program()));
    Some(call.send())
}

/// Only a signal that a watched process sends out of its scope, or is refused, is an event.
#[inline(always)]
pub fn signalled(slot: u32, signal: u64, info: Address, target: Task<Address>, result: i64) -> Option<u32> {
    // Null, which `kill` passes from 7.x, reads as `SI_USER`.
    let code = Some(info).filter(|info| *info != SEND_SIG_PRIV)?.read::<i32>(&LAYOUT.siginfo_code);
    // A call copies the details to its thread's stack.
    let is_from_call = || info.0.wrapping_sub(Task::current().0.address().read(&LAYOUT.task_stack)) < STACK_BYTES;
    if code > 0 || MAYBE_FROM_KERNEL.contains(&code) && !is_from_call() || signal as u32 == 0 {
        return None;
    }
    let mut sender = Process::current()?;
    let scope = lane::scope(sender.entry.lane);
    // A process that has exited is in no table, and no signal reaches it.
    let has_exited = target.0.follow(&LAYOUT.task_signal).read::<u32>(&LAYOUT.signal_live) == 0;
    let is_inside = has_exited || Process::known(target).is_some_and(|target| lane::scope(target.entry.lane) == scope);
    if is_inside && result == 0 {
        return None;
    }
    crate::brake::owe(&mut sender, 0);
    reached(slot, kind::SIGNAL, target, [target.tgid().into(), signal], result)
}

#[inline(always)]
pub fn bpf_called(slot: u32, command: u32, result: i64) -> Option<u32> {
    BPF_COMMANDS.checked_shr(command).filter(|commands| commands & 1 != 0)?;
    Some(Call::begin(slot, kind::BPF, [command.into(), 0])?.with_result(result).send())
}
