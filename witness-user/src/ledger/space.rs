//! Room on the ledger's disk.

use std::fs::File;
use std::path::PathBuf;

use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::statvfs::statvfs;

use super::Ledger;

/// Less is free when space is low. On a small disk it is an eighth.
const LOW_BYTES: u64 = 64 << 20;

/// Keeps some room back, in a file with no name, for when something else fills the disk.
pub struct Space {
    directory: PathBuf,
    reserve: Option<File>,
}

impl Space {
    pub fn of(ledger: &Ledger) -> Self {
        Self { directory: ledger.directory().to_owned(), reserve: None }
    }

    /// The bytes that root can still use, and the number below which that is low.
    pub fn free(&self) -> Option<(u64, u64)> {
        let disk = statvfs(&self.directory).ok().filter(|disk| disk.blocks() > 0)?;
        Some((disk.blocks_free() * disk.fragment_size(), LOW_BYTES.min(disk.blocks() * disk.fragment_size() / 8)))
    }

    /// While there is plenty, this also takes the reserve.
    pub fn is_low(&mut self) -> bool {
        let Some((free, low)) = self.free() else { return false };
        if self.reserve.is_none() && free > 2 * low {
            self.reserve = tempfile::tempfile_in(&self.directory).ok();
            let bytes = (low / 2).min(LOW_BYTES / 8).cast_signed();
            let _unsupported = self.reserve.as_ref().map(|file| fallocate(file, FallocateFlags::empty(), 0, bytes));
        }
        free < low
    }

    /// False if there was none left to give up.
    pub fn release_reserve(&mut self) -> bool {
        self.reserve.take().is_some()
    }
}
