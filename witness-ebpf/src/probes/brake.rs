//! Slowing the threads that flood the ring, so that the recorder keeps up.
//!
//! It spins, so it must never run where a program can be preempted: the kernel would skip that program meanwhile.

use witness_common::settings::RING_BYTES;
use witness_common::tables::state::{BRAKED, RECORDER};

use crate::kernel::now;
use crate::{buffer, state};

/// The wait grows from nothing at a quarter of the ring to its longest at a half.
const QUARTER: u64 = RING_BYTES as u64 / 4;
const LONGEST_NANOSECONDS: u64 = 200_000;
/// A large exec waits once more for each of these.
const BYTES_A_WAIT: u64 = 96 << 10;

/// Called after an event that put this many bytes in the ring, beyond its own record.
#[inline(always)]
pub fn apply(lane: u32, bytes: u64) {
    let excess = buffer::ring_fill().saturating_sub(QUARTER);
    if excess > 0 {
        hold(lane, excess.min(QUARTER) * LONGEST_NANOSECONDS / QUARTER, bytes / BYTES_A_WAIT);
    }
}

/// Three global functions of short loops cost the verifier their sum, and can wait for their product.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn hold(lane: u32, nanoseconds: u64, extra_waits: u64) -> u32 {
    if state::get(RECORDER) == 0 {
        return 0;
    }
    let began = now();
    let until = began + nanoseconds * (1 + extra_waits);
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
