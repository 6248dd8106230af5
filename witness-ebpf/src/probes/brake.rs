//! Slowing the threads that flood the ring, so that the recorder keeps up.
//!
//! It spins, so it must never run where a program can be preempted: the kernel would skip that program meanwhile.

use witness_common::settings::RING_BYTES;
use witness_common::tables::lane;
use witness_common::tables::state::{BRAKED, DEFERRED, RECORDER};

use crate::buffer::{self, Buffer};
use crate::kernel::now;
use crate::process::Process;
use crate::state;

/// The wait grows from nothing at a quarter of the ring to its longest at a half.
const QUARTER: u64 = RING_BYTES as u64 / 4;
const LONGEST_NANOSECONDS: u64 = 200_000;
/// Nothing else runs on its CPU meanwhile, the disk's work included. So what is due beyond this is left to the scope's
/// next events.
const LONGEST_HOLD_NANOSECONDS: u64 = 100_000_000;
/// An event waits once more for each of these, or long paths and arguments would fill the ring at little cost.
const BYTES_A_WAIT: u64 = 1 << 10;

#[inline(always)]
fn waits_for(bytes: u64) -> u64 {
    1 + bytes / BYTES_A_WAIT
}

/// Whether a record that is only a part of an event waits too.
#[inline(always)]
pub fn is_long(buffer: &Buffer) -> bool {
    waits_for(buffer.len() as u64) > 1
}

/// For an event of that size from a hook that cannot brake.
#[inline(always)]
pub fn owe(process: &mut Process, bytes: u64) {
    process.entry.owed += waits_for(bytes);
}

/// Waits for those, as the call that caused them returns.
#[inline(always)]
pub fn settle() -> Option<u32> {
    let process = Process::current()?;
    let waits = core::mem::take(&mut process.entry.owed);
    apply(process.entry.lane, || waits);
    None
}

/// For the event that is in the slot's buffer.
#[inline(always)]
pub fn after(lane: u32, slot: u32) {
    apply(lane, || Buffer::of(slot).map_or(1, |buffer| waits_for(buffer.len() as u64)));
}

#[inline(always)]
fn apply(lane: u32, waits: impl FnOnce() -> u64) {
    let excess = buffer::ring_fill().saturating_sub(QUARTER);
    if excess > 0 {
        hold(lane, excess.min(QUARTER) * LONGEST_NANOSECONDS / QUARTER * waits());
    }
}

/// Three global functions of short loops cost the verifier their sum, and can wait for their product.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn hold(lane: u32, nanoseconds: u64) -> u32 {
    if nanoseconds == 0 || state::get(RECORDER) == 0 {
        return 0;
    }
    // Threads may race for it, which only changes how long they wait.
    let deferred = DEFERRED + lane::scope(lane);
    let due = nanoseconds + state::get(deferred);
    let wait = due.min(LONGEST_HOLD_NANOSECONDS);
    state::set(deferred, due - wait);
    let began = now();
    let ended = (0..512).any(|_| spin_long(began + wait) != 0 || buffer::ring_fill() <= QUARTER);
    state::count(BRAKED, lane, now() - began);
    if buffer::ring_fill() <= QUARTER {
        state::set(deferred, 0);
    }
    ended.into()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn spin_long(until: u64) -> u32 {
    (0..96).any(|_| spin_short(until) != 0).into()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn spin_short(until: u64) -> u32 {
    (0..96).any(|_| now() >= until).into()
}
