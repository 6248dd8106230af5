//! Single words that the probes share with one another and with the recorder.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use witness_common::tables::{lane, state};

#[map]
static STATE: Array<u64> = Array::with_max_entries(state::LEN, 0);

#[inline(always)]
pub fn get(index: u32) -> u64 {
    // SAFETY: the map outlives the program.
    STATE.get_ptr(index).map_or(0, |word| unsafe { word.read_volatile() })
}

#[inline(always)]
pub fn set(index: u32, value: u64) {
    if let Some(word) = STATE.get_ptr_mut(index) {
        // SAFETY: the map outlives the program.
        unsafe { word.write_volatile(value) }
    }
}

/// Adds to one of a scope's counters.
#[inline(always)]
pub fn count(counters: u32, lane: u32, amount: u64) {
    if let Some(word) = STATE.get_ptr_mut(counters + lane::scope(lane)) {
        // SAFETY: the map outlives the program. With its result unused, this is the addition that does not fetch.
        unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(word, amount) };
    }
}

/// Counts one event that the recorder will not get.
#[inline(always)]
pub fn count_loss(lane: u32) {
    count(state::LOST, lane, 1);
}
