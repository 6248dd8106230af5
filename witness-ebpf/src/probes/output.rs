//! Building a record in per-CPU memory, sending it, and counting it when it cannot be sent.

use aya_ebpf::helpers::generated::{bpf_probe_read_kernel_str, bpf_probe_read_user, bpf_probe_read_user_str};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{PerCpuArray, RingBuf};
use bytemuck::Pod;
use witness_common::record::ARGUMENT_CHUNK;
use witness_common::settings::{Losses, MAX_SCOPES, RING_BYTES, SLOTS, Slot};

use crate::kernel::Address;

/// The most that a per-CPU map holds in one value.
const BUFFER_BYTES: usize = 32 << 10;
/// Every piece starts in the first half and is no longer than a half. Masks show the verifier as much;
/// it loses track of comparisons.
const HALF: usize = BUFFER_BYTES / 2;
const COUNTER_AT: usize = BUFFER_BYTES - size_of::<usize>();
const _: () = assert!(ARGUMENT_CHUNK <= HALF);

#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);
#[map]
static BUFFERS: PerCpuArray<Buffer> = PerCpuArray::with_max_entries(SLOTS as u32, 0);
#[map]
static LOSSES: PerCpuArray<Losses> = PerCpuArray::with_max_entries(1, 0);

#[repr(C, align(8))]
pub struct Buffer([u8; BUFFER_BYTES]);

impl Buffer {
    #[inline(always)]
    pub fn of(slot: u32) -> Option<&'static mut Self> {
        // SAFETY: a slot has one user at a time on each CPU, and the map outlives the program.
        BUFFERS.get_ptr_mut(slot).map(|buffer| unsafe { &mut *buffer })
    }

    /// The `T` at the start of the buffer.
    #[inline(always)]
    pub fn record<T: Pod>(&mut self) -> &mut T {
        self.at(0)
    }

    /// The `T` at a fixed offset, which must be aligned for it.
    #[inline(always)]
    pub fn at<T: Pod>(&mut self, offset: usize) -> &mut T {
        // SAFETY: any bytes are a valid `T`, and it fits in the second half.
        unsafe { &mut *self.piece(offset).cast() }
    }

    #[inline(always)]
    fn piece(&mut self, offset: usize) -> *mut u8 {
        self.0.as_mut_ptr().wrapping_add(offset & (HALF - 1))
    }

    /// A word at the far end, which no record reaches.
    #[inline(always)]
    pub fn counter(&self) -> usize {
        // SAFETY: the word is inside the buffer, and aligned.
        unsafe { self.0.as_ptr().add(COUNTER_AT).cast::<usize>().read_volatile() }
    }

    #[inline(always)]
    pub fn set_counter(&mut self, value: usize) {
        // SAFETY: the word is inside the buffer, and aligned.
        unsafe { self.0.as_mut_ptr().add(COUNTER_AT).cast::<usize>().write_volatile(value) }
    }

    /// Copies at most `MAX` bytes of a kernel string, with a NUL, and returns how many.
    #[inline(always)]
    pub fn put_kernel_string<const MAX: usize>(&mut self, offset: usize, string: Address) -> usize {
        const { assert!(MAX <= HALF) };
        // SAFETY: the piece has room for `MAX` bytes, and the helper accepts any source.
        copied(unsafe { bpf_probe_read_kernel_str(self.piece(offset).cast(), MAX as u32, string.0 as *const _) })
    }

    /// Copies at most `MAX` bytes of the current process's string, with a NUL, and returns how many.
    #[inline(always)]
    pub fn put_user_string<const MAX: usize>(&mut self, offset: usize, string: u64) -> usize {
        const { assert!(MAX <= HALF) };
        // SAFETY: the piece has room for `MAX` bytes, and the helper accepts any source.
        copied(unsafe { bpf_probe_read_user_str(self.piece(offset).cast(), MAX as u32, string as *const _) })
    }

    /// Copies from 1 to `HALF` bytes of the current process's memory.
    #[inline(always)]
    pub fn put_user_bytes(&mut self, offset: usize, source: u64, len: usize) -> bool {
        let len = (opaque(len.wrapping_sub(1)) & (HALF - 1)) + 1;
        // SAFETY: the piece has room for `HALF` bytes, and the helper accepts any source.
        unsafe { bpf_probe_read_user(self.piece(offset).cast(), len as u32, source as *const _) == 0 }
    }

    /// Sends the first `len` bytes. False if the ring is full.
    #[inline(always)]
    #[must_use]
    pub fn send(&self, len: usize) -> bool {
        EVENTS.output::<[u8]>(&self.0[..opaque(len) & (BUFFER_BYTES - 1)], 0).is_ok()
    }
}

/// A helper's count of bytes, or zero for its error, without a branch.
#[inline(always)]
fn copied(result: i64) -> usize {
    (result & !opaque(result >> 63)) as usize
}

/// Hides what the compiler knows of a value, so that it keeps the mask that the verifier needs.
#[inline(always)]
pub fn opaque<T: Copy>(value: T) -> T {
    // SAFETY: a local is valid for reads.
    unsafe { core::ptr::read_volatile(&raw const value) }
}

/// Counts one event that the recorder will not get.
#[inline(always)]
pub fn count_loss(slot: Slot, scope: u32) {
    if let Some(losses) = LOSSES.get_ptr_mut(0) {
        // SAFETY: a slot has one user at a time on each CPU, and the map outlives the program.
        unsafe { (*losses)[slot as usize][scope as usize % MAX_SCOPES] += 1 }
    }
}
