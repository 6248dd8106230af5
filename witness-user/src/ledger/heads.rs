//! Heads, kept beside the keys, and the note of which ledger lives at which path.
//!
//! Without that note, a ledger that was deleted whole could be started again under a new id, with no heads to answer to.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use uuid::Uuid;

use super::{Ledger, numbered_files, numbered_name, read_small};
use crate::receipt::{Digest, Head, Lineage, SegmentNumber};

const HEAD_SUFFIX: &str = ".json";

pub enum StoredHead {
    Absent,
    /// Not signed by the key, or signed for another segment.
    Invalid,
    Valid(Head),
}

#[derive(Clone)]
pub struct Heads {
    directory: PathBuf,
}

impl Heads {
    pub(super) fn in_keys(keys: &Path) -> Self {
        Self { directory: keys.join("heads") }
    }

    /// The id of the ledger that was written at this one's path.
    pub fn id_at(&self, ledger: &Ledger) -> Result<Option<Uuid>> {
        for note in self.notes(ledger) {
            if let Some(text) = read_small(&note)? {
                let id = Uuid::try_parse_ascii(text.trim_ascii());
                return id.map(Some).with_context(|| format!("{} is damaged: it should hold an id", note.display()));
            }
        }
        Ok(None)
    }

    /// Whether a writer has noted any path for the ledger.
    pub fn has_path_for(&self, ledger: Uuid) -> bool {
        let directory = self.directory.join("by-path");
        let notes =
            super::names_in(&directory).into_iter().flatten().flat_map(|name| read_small(&directory.join(name)));
        notes.flatten().any(|text| Uuid::try_parse_ascii(text.trim_ascii()) == Ok(ledger))
    }

    /// Whether a writer of the ledger keeps its heads here.
    pub fn is_kept_for(&self, ledger: Uuid) -> bool {
        self.directory.join(ledger.to_string()).is_dir()
    }

    /// The segments that have a head, in order.
    pub fn segments(&self, ledger: Uuid) -> Result<Vec<SegmentNumber>> {
        numbered_files(&self.directory.join(ledger.to_string()), HEAD_SUFFIX)
    }

    pub fn read(&self, ledger: Uuid, segment: SegmentNumber, lineage: &Lineage) -> Result<StoredHead> {
        let Some(text) = read_small(&self.file(ledger, segment))? else { return Ok(StoredHead::Absent) };
        let head = Head::verify(&text, lineage).filter(|head| head.ledger == ledger && head.end.segment == segment);
        Ok(head.map_or(StoredHead::Invalid, StoredHead::Valid))
    }

    fn file(&self, ledger: Uuid, segment: SegmentNumber) -> PathBuf {
        self.directory.join(ledger.to_string()).join(numbered_name(segment, HEAD_SUFFIX))
    }

    /// For the path as it was typed, which a changed symlink does not alter, and as it resolves.
    fn notes(&self, ledger: &Ledger) -> impl Iterator<Item = PathBuf> {
        let paths = [std::path::absolute(ledger.directory()), ledger.directory().canonicalize()];
        paths.into_iter().flatten().map(|path| {
            let plain: PathBuf = path.components().collect();
            self.directory.join("by-path").join(Digest::of(plain.as_os_str().as_bytes()).hex())
        })
    }
}

#[cfg(feature = "record")]
impl Heads {
    /// Notes that `id` lives at the ledger's path, and makes room for its heads. Durable on return.
    pub fn register(&self, ledger: &Ledger, id: Uuid) -> Result<()> {
        use super::access::{Mode, create, make_public_directory};
        for directory in [self.directory.join("by-path"), self.directory.join(id.to_string())] {
            make_public_directory(&directory).with_context(|| format!("cannot create {}", directory.display()))?;
        }
        (self.notes(ledger).filter(|note| !note.exists()))
            .try_for_each(|note| create(&note, format!("{id}\n").as_bytes(), Mode::Public))
    }

    /// Durable on return.
    pub fn remove_through(&self, ledger: Uuid, last: SegmentNumber) -> Result<()> {
        let due = self.segments(ledger)?.into_iter().filter(|segment| *segment <= last);
        due.map(|segment| self.file(ledger, segment)).try_for_each(|file| super::access::remove(&file))?;
        Ok(super::access::sync_parent(&self.file(ledger, last))?)
    }

    /// A power cut may bring back the head before this one, which the ledger still answers to.
    pub fn write(&self, head: Head, signer: &crate::receipt::Signer) -> Result<()> {
        use super::access::{Mode, replace, sync_parent};
        let path = self.file(head.ledger, head.end.segment);
        replace(&path, &head.sign(signer), Mode::Public)?;
        if head.closed {
            sync_parent(&path)?;
        }
        Ok(())
    }
}
