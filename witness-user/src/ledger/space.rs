//! How much of its disk a ledger takes, and how much is left.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::statvfs::statvfs;

use super::Ledger;
use super::access::SUBDIRECTORIES;

/// Less is free when space is low. On a small disk it is an eighth.
const LOW_BYTES: u64 = 64 << 20;
/// The ceiling is this unless the operator gave one, or half the disk is less.
const USUAL_CEILING: u64 = 10 << 30;
/// The files are measured again once this part of the ceiling may have been written.
const STEPS_TO_THE_CEILING: u64 = 200;

#[derive(Clone, Copy)]
pub struct Usage {
    pub bytes: u64,
    pub max_bytes: u64,
    /// `None` if the file system does not say.
    pub disk: Option<Disk>,
}

#[derive(Clone, Copy)]
pub struct Disk {
    size: u64,
    /// What root can still use.
    pub free: u64,
    /// With less than this free, space is low.
    pub low: u64,
}

/// Its clones share their measurements.
#[derive(Clone)]
pub struct Space {
    directory: PathBuf,
    ceiling: Option<u64>,
    measured: Arc<Mutex<Option<Measurement>>>,
    /// All that has been handed to the disk so far.
    written: Arc<AtomicU64>,
}

#[derive(Clone, Copy)]
struct Measurement {
    bytes: u64,
    at: Instant,
    written_before: u64,
}

impl Space {
    /// One commit can take several megabytes, and must not use up a whole share of the ceiling.
    pub const LOWEST_CEILING: u64 = 100_000_000;

    pub fn of(ledger: &Ledger, ceiling: Option<u64>) -> Self {
        Self { directory: ledger.directory().to_owned(), ceiling, measured: Arc::default(), written: Arc::default() }
    }

    fn disk(&self) -> Option<Disk> {
        let disk = statvfs(&self.directory).ok().filter(|disk| disk.blocks() > 0)?;
        let (size, free) = (disk.blocks() * disk.fragment_size(), disk.blocks_free() * disk.fragment_size());
        Some(Disk { size, free, low: LOW_BYTES.min(size / 8) })
    }

    fn measured(&self) -> MutexGuard<'_, Option<Measurement>> {
        self.measured.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The size of the files may be as old as `within`, since a year's ledger has tens of thousands.
    pub fn usage(&self, within: Duration) -> Usage {
        let disk = self.disk();
        let usual = || disk.map_or(USUAL_CEILING, |disk| (disk.size / 2).clamp(Self::LOWEST_CEILING, USUAL_CEILING));
        let (max_bytes, last) = (self.ceiling.unwrap_or_else(usual), *self.measured());
        let is_fresh = |last: &Measurement| {
            let written_since = self.written.load(Ordering::Relaxed).saturating_sub(last.written_before);
            last.at.elapsed() < within && written_since <= max_bytes / STEPS_TO_THE_CEILING
        };
        Usage { bytes: last.filter(is_fresh).unwrap_or_else(|| self.measure()).bytes, max_bytes, disk }
    }

    /// It holds no lock meanwhile, so whoever asks for the status cannot make the writer wait.
    fn measure(&self) -> Measurement {
        let written_before = self.written.load(Ordering::Relaxed);
        let below = SUBDIRECTORIES.iter().map(|name| bytes_in(&self.directory.join(name)));
        let bytes = bytes_in(&self.directory) + below.sum::<u64>();
        *self.measured().insert(Measurement { bytes, at: Instant::now(), written_before })
    }

    pub fn note_written(&self, bytes: usize) {
        self.written.fetch_add(bytes as u64, Ordering::Relaxed);
    }
}

/// As `du` counts them.
fn bytes_in(directory: &Path) -> u64 {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.flat_map(|entry| entry.metadata()).map(|file| file.blocks() * 512).sum()
}

/// Room that is kept back, in a file with no name, for when something else fills the disk.
#[derive(Default)]
pub struct Reserve(Option<File>);

impl Reserve {
    /// Only while there is plenty.
    pub fn take(&mut self, space: &Space) {
        if self.0.is_none()
            && let Some(Disk { low, .. }) = space.disk().filter(|disk| disk.free > 2 * disk.low)
        {
            self.0 = tempfile::tempfile_in(&space.directory).ok();
            let bytes = (low / 2).min(LOW_BYTES / 8).cast_signed();
            let _unsupported = self.0.as_ref().map(|file| fallocate(file, FallocateFlags::empty(), 0, bytes));
        }
    }

    pub fn release(&mut self) {
        self.0 = None;
    }
}
