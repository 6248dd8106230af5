//! Slowing the threads that flood the ring, so that the recorder keeps up.
//!
//! It spins, so it must never run where a program can be preempted: the kernel would skip that program meanwhile.

use witness_common::settings::RING_BYTES;
use witness_common::tables::state::{BRAKED, RECORDER};

use crate::kernel::now;
use crate::process::Process;
use crate::{buffer, state};

/// The wait grows from nothing at a quarter of the ring to its longest at a half.
const QUARTER: u64 = RING_BYTES as u64 / 4;
const LONGEST_NANOSECONDS: u64 = 200_000;
/// A large exec waits once more for each of these.
const BYTES_A_WAIT: u64 = 96 << 10;

/// For an event from a hook that cannot brake. `bytes` is what it put in the ring beyond its own record.
#[inline(always)]
pub fn owe(process: &mut Process, bytes: u64) {
    process.entry.owed += 1 + (bytes / BYTES_A_WAIT);
}

/// Waits for those, as the call that caused them returns.
#[inline(always)]
pub fn settle() -> Option<u32> {
    let process = Process::current()?;
    apply(process.entry.lane, core::mem::take(&mut process.entry.owed));
    None
}

/// Called after this many events.
#[inline(always)]
pub fn apply(lane: u32, events: u64) {
    let excess = buffer::ring_fill().saturating_sub(QUARTER);
    if excess > 0 && events > 0 {
        hold(lane, excess.min(QUARTER) * LONGEST_NANOSECONDS / QUARTER * events);
    }
}

/// Three global functions of short loops cost the verifier their sum, and can wait for their product.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn hold(lane: u32, nanoseconds: u64) -> u32 {
    if state::get(RECORDER) == 0 {
        return 0;
    }
    let began = now();
    let until = began + nanoseconds;
    let ended = (0..64).any(|_| spin_long(until) != 0);
    state::count(BRAKED, lane, now() - began);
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
