//! The notes that link one generation of keys to the next. The keys directory has them, and each ledger a copy.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::{Ledger, names_in, read_small};
use crate::receipt::Rotation;

pub(super) const DIRECTORY: &str = "rotations";
const SUFFIX: &str = ".rotation";
pub const MAX_ROTATIONS: usize = 1000;

pub struct Rotations {
    directory: PathBuf,
}

impl Ledger {
    pub fn rotations(&self) -> Rotations {
        Rotations::below(&self.directory)
    }
}

impl Rotations {
    pub(super) fn below(parent: &Path) -> Self {
        Self { directory: parent.join(DIRECTORY) }
    }

    /// Whether one of them leads away from this key.
    #[cfg(feature = "record")]
    pub fn has_retired(&self, key: &crate::receipt::Identity) -> bool {
        self.file_for(key).exists()
    }

    #[cfg(feature = "record")]
    pub(super) fn file_for(&self, old: &crate::receipt::Identity) -> PathBuf {
        self.directory.join(format!("{}{SUFFIX}", old.short_fingerprint()))
    }

    pub fn files(&self) -> Result<Vec<PathBuf>> {
        let names = names_in(&self.directory)?.into_iter().filter(|name| name.ends_with(SUFFIX));
        let files = Vec::from_iter(names.map(|name| self.directory.join(name)));
        ensure!(files.len() <= MAX_ROTATIONS, "{} has more than {MAX_ROTATIONS} rotations", self.directory.display());
        Ok(files)
    }

    pub fn notes(&self) -> Result<Vec<Vec<u8>>> {
        self.files()?.iter().filter_map(|file| read_small(file).transpose()).collect()
    }

    /// A damaged one links nothing, and that shows in the segments that needed it.
    pub fn read(&self) -> Result<Vec<Rotation>> {
        Ok(self.notes()?.iter().filter_map(|note| Rotation::open(note)).collect())
    }

    /// Durable on return.
    #[cfg(feature = "record")]
    pub fn copy_from(&self, source: &Self) -> Result<()> {
        for file in source.files()? {
            let copy = self.directory.join(file.strip_prefix(&source.directory)?);
            if !copy.exists() {
                super::access::create_below(&copy, &std::fs::read(file)?)?;
            }
        }
        Ok(())
    }
}
