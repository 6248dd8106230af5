//! One call by a watched process. Every set of hooks reports through this.

use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use witness_common::record::{self, Header, phase, rank};

use crate::buffer::Buffer;
use crate::process::Process;
use crate::state::count_loss;

/// Attempts that await their result. One that is forgotten is still recorded, as unconfirmed.
#[map]
static ATTEMPTS: LruHashMap<u64, Attempt> = LruHashMap::with_max_entries(16_384, 0);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Attempt {
    pub header: Header,
    /// Tells the attempt from a later one with the same key.
    pub check: u64,
}

impl Attempt {
    #[inline(always)]
    pub fn get(key: u64) -> Option<Self> {
        // SAFETY: the value is copied at once, and the map's memory is preallocated.
        unsafe { ATTEMPTS.get(&key) }.copied()
    }

    /// `None` if there was no such attempt, or another program has finished it.
    #[inline(always)]
    pub fn finish(self, slot: u32, key: u64, result: i64) -> Option<Call> {
        ATTEMPTS.remove(&key).ok()?;
        let buffer = Buffer::of(slot)?;
        let header = Header { phase: phase::RESULT, time: crate::kernel::now(), ..self.header };
        buffer.begin(record::Call { header: Header { objects: 0, ..header }, key, numbers: [0; 2] });
        Some(Call { buffer }.with_result(result))
    }
}

/// A [`record::Call`] that is being built.
#[must_use]
pub struct Call {
    pub buffer: &'static mut Buffer,
}

impl Call {
    /// `None` if the process is not watched, or if the ring is full, which is counted.
    #[inline(always)]
    pub fn begin(slot: u32, kind: u8, numbers: [u64; 2]) -> Option<Self> {
        let buffer = Buffer::of(slot)?;
        (begin_call(buffer, kind.into(), numbers[0], numbers[1]) != 0).then_some(Self { buffer })
    }

    #[inline(always)]
    pub fn record(&mut self) -> &mut record::Call {
        self.buffer.record()
    }

    #[inline(always)]
    pub fn with_result(self, result: i64) -> Self {
        self.buffer.header().errno = (-result.min(0)) as u32;
        self
    }

    /// Returns the lane. A record that only adds to an attempt is no event, so its loss is not counted.
    #[inline(always)]
    pub fn send(self) -> u32 {
        send_call(self.buffer)
    }

    #[inline(always)]
    pub fn send_in(mut self, phase: u8, key: u64) -> u32 {
        (self.buffer.header().phase, self.record().key) = (phase, key);
        self.send()
    }

    /// Its result is to follow under the same key.
    #[inline(always)]
    pub fn attempt(self, key: u64, check: u64) -> u32 {
        let awaited = ATTEMPTS.insert(&key, &Attempt { header: *self.buffer.header(), check }, 0).is_ok();
        self.send_in(if awaited { phase::ATTEMPT } else { phase::UNCONFIRMED }, key)
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn begin_call(buffer: *mut Buffer, kind: u32, first: u64, second: u64) -> u32 {
    let (Some(buffer), Some(mut process)) = (Buffer::passed(buffer), Process::current()) else { return 0 };
    buffer.namespace = process.task.mount_namespace();
    let header = process.header(kind as u8, rank::CHANGE);
    if !process.announce(buffer, &header) {
        count_loss(header.lane);
        return 0;
    }
    buffer.begin(record::Call { header, key: 0, numbers: [first, second] });
    1
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_call(buffer: *mut Buffer) -> u32 {
    let Some(buffer) = Buffer::passed(buffer) else { return 0 };
    if !buffer.send() && !matches!(buffer.header().phase, phase::RESOLVED | phase::RESULT) {
        count_loss(buffer.header().lane);
    }
    buffer.header().lane
}
