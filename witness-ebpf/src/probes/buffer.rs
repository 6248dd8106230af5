//! Building a record in per-CPU memory, and sending it.

use aya_ebpf::bindings::BPF_RB_AVAIL_DATA;
use aya_ebpf::helpers::generated::{bpf_probe_read_kernel_str, bpf_probe_read_user_str};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{PerCpuArray, RingBuf};
use bytemuck::Pod;
use witness_common::record::{CHUNK_BYTES, Header, rank};
use witness_common::settings::{RING_BYTES, Slot};

use crate::kernel::{Memory, opaque};
use crate::walk::Cursor;

/// The most that a per-CPU map holds in one value.
const BUFFER_BYTES: usize = 32 << 10;
/// Every piece starts in the first half and is no longer than a half. Masks show the verifier as much;
/// it loses track of comparisons.
const HALF: usize = BUFFER_BYTES / 2;
const _: () = assert!(CHUNK_BYTES <= HALF && size_of::<Buffer>() == BUFFER_BYTES);

#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);
/// The recorder makes it longer where each function hook needs a slot.
#[map]
static BUFFERS: PerCpuArray<Buffer> = PerCpuArray::with_max_entries(Slot::Function as u32 + 1, 0);

/// The verifier does not track what is in here. Were the fields in registers, each length would be a new state
/// for it to explore. No record reaches them.
#[repr(C)]
pub struct Buffer {
    bytes: [u8; BUFFER_BYTES - size_of::<(usize, u64, Cursor, [u64; 16])>()],
    len: usize,
    /// The mount namespace of the process that the record is about.
    pub namespace: u64,
    pub cursor: Cursor,
    /// For values that are chosen by an index.
    pub values: [u64; 16],
}

#[inline(always)]
pub fn ring_fill() -> u64 {
    EVENTS.query(BPF_RB_AVAIL_DATA.into())
}

impl Buffer {
    #[inline(always)]
    pub fn of(slot: u32) -> Option<&'static mut Self> {
        // SAFETY: a slot has one user at a time on each CPU, and the map outlives the program.
        BUFFERS.get_ptr_mut(slot).map(|buffer| unsafe { &mut *buffer })
    }

    /// A global function is verified once, and not again at each call. It is handed its buffer as a pointer.
    #[inline(always)]
    pub fn passed(pointer: *mut Self) -> Option<&'static mut Self> {
        // SAFETY: the caller lends its buffer, and the verifier insists on the test for null.
        unsafe { pointer.as_mut() }
    }

    /// Starts a new record.
    #[inline(always)]
    pub fn begin<T: Pod>(&mut self, record: T) {
        *self.record() = record;
        self.set_len(size_of::<T>());
    }

    /// The `T` at the start of the buffer.
    #[inline(always)]
    pub fn record<T: Pod>(&mut self) -> &mut T {
        self.at(0)
    }

    #[inline(always)]
    pub fn header(&mut self) -> &mut Header {
        self.record()
    }

    /// The `T` at an offset, which need not be aligned on the architectures that we support.
    #[inline(always)]
    pub fn at<T: Pod>(&mut self, offset: usize) -> &mut T {
        // SAFETY: any bytes are a valid `T`, and it fits in the second half.
        unsafe { &mut *self.piece(offset).cast() }
    }

    /// Clears the `T` at an aligned offset. A plain assignment would become a call that clears byte by byte.
    #[inline(always)]
    pub fn clear<T: Pod>(&mut self, offset: usize) {
        // SAFETY: the piece has room for a `T`, and a failed read fills it with zeros.
        unsafe { Memory::Kernel(crate::kernel::Address::NULL).copy_to(self.piece(offset), size_of::<T>()) };
    }

    #[inline(always)]
    fn piece(&mut self, offset: usize) -> *mut u8 {
        core::ptr::from_mut(self).cast::<u8>().wrapping_add(offset & (HALF - 1))
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        // SAFETY: a reference is valid for reads.
        unsafe { core::ptr::read_volatile(&self.len) }
    }

    #[inline(always)]
    pub fn set_len(&mut self, len: usize) {
        // SAFETY: a reference is valid for writes.
        unsafe { core::ptr::write_volatile(&mut self.len, len) }
    }

    /// Appends at most `MAX` bytes of a string, with a NUL, and returns how many.
    #[inline(always)]
    pub fn push_string<const MAX: usize>(&mut self, string: Memory) -> usize {
        const { assert!(MAX <= HALF) };
        let piece = self.piece(self.len()).cast();
        // SAFETY: the piece has room for `MAX` bytes, and the helpers accept any source.
        let result = unsafe {
            match string {
                Memory::Kernel(string) => bpf_probe_read_kernel_str(piece, MAX as u32, string.0 as *const _),
                Memory::User(string) => bpf_probe_read_user_str(piece, MAX as u32, string as *const _),
            }
        };
        // Zero for an error, without a branch.
        let copied = (result & !opaque(result >> 63)) as usize;
        self.set_len(self.len() + copied);
        copied
    }

    /// Appends from 1 to `HALF` bytes of the current process's memory.
    #[inline(always)]
    pub fn push_user_bytes(&mut self, source: u64, len: usize) -> bool {
        let len = (opaque(len.wrapping_sub(1)) & (HALF - 1)) + 1;
        // SAFETY: the piece has room for `HALF` bytes.
        let copied = unsafe { Memory::User(source).copy_to(self.piece(self.len()), len) };
        self.set_len(self.len() + len);
        copied
    }

    /// False if the ring has no room for a record of the header's rank.
    #[inline(always)]
    #[must_use]
    pub fn send(&mut self) -> bool {
        let sixteenths = match self.header().rank {
            rank::ORDINARY => 12,
            rank::OTHER_READ => 13,
            rank::CHANGE => 14,
            _ => 16,
        };
        let len = self.len() & (BUFFER_BYTES - 1);
        // SAFETY: the bytes are all within the buffer.
        let record = unsafe { core::slice::from_raw_parts(self.piece(0), len) };
        ring_fill() < u64::from(RING_BYTES / 16) * sixteenths && EVENTS.output::<[u8]>(record, 0).is_ok()
    }
}
