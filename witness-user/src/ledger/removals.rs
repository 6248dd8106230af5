//! What was taken out of a ledger on purpose. Each removal is the terminal receipt of a later segment.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{Ledger, ReadError};
use crate::receipt::{Lineage, Pruned, Receipt, SegmentNumber};

impl Ledger {
    /// The latest pruning, which takes in all before it. With no keys it is only what the ledger claims.
    pub fn pruned(&self, lineage: Option<&Lineage>) -> Result<Option<Pruned>> {
        for segment in self.segments()?.into_iter().rev() {
            let pruned = self.last_receipt(segment, lineage)?.and_then(|last| last.issuer.runtime.witness.prune);
            if let Some(pruned) = pruned.filter(|pruned| pruned.through < segment) {
                return Ok(Some(pruned));
            }
        }
        Ok(None)
    }

    /// The first segment that must be there.
    pub fn first_kept(&self, segments: &[SegmentNumber], lineage: Option<&Lineage>) -> Result<SegmentNumber> {
        let is_whole = (1..).zip(segments).all(|(expected, found)| expected == found.0);
        let pruned = if is_whole { None } else { self.pruned(lineage)? };
        Ok(SegmentNumber(pruned.map_or(1, |pruned| pruned.through.0.saturating_add(1))))
    }

    /// The segments whose data keys were destroyed.
    pub fn forgotten(&self, lineage: &Lineage) -> Result<BTreeSet<SegmentNumber>> {
        let mut forgotten = BTreeSet::new();
        for segment in self.segments()? {
            let last = self.last_receipt(segment, Some(lineage))?;
            forgotten.extend(last.into_iter().flat_map(|last| last.issuer.runtime.witness.forget));
        }
        Ok(forgotten)
    }

    /// `None` if the segment is damaged.
    pub fn last_receipt(&self, segment: SegmentNumber, lineage: Option<&Lineage>) -> Result<Option<Receipt>> {
        ReadError::unless_damaged(self.read(segment).and_then(|mut reader| match lineage {
            Some(lineage) => Ok(reader.length().and_then(|last| reader.verified(last, lineage))?.receipt().clone()),
            None => reader.claimed_last(),
        }))
    }
}

#[cfg(feature = "record")]
mod carrying_out {
    use std::fs::File;
    use std::io::{self, Read};

    use anyhow::{Context, Result};

    use crate::ledger::access::{remove, sync_parent};
    use crate::ledger::{CheckpointName, DATA_KEY_SUFFIX, Ledger, checkpoints, names_in, numbered_files};
    use crate::receipt::SegmentNumber;

    impl Ledger {
        /// Or what a crash left of one that was being destroyed.
        pub fn has_data_key(&self, segment: SegmentNumber) -> bool {
            let path = self.data_key_file(segment);
            path.exists() || crate::ledger::access::temporary_name(&path).exists()
        }

        /// Writes over the file first. A disk that keeps old blocks may have the key still, wrapped as it was.
        pub fn destroy_data_key(&self, segment: SegmentNumber) -> Result<()> {
            let path = self.data_key_file(segment);
            let overwrite = |mut file: File| {
                io::copy(&mut io::repeat(0).take(file.metadata()?.len()), &mut file)?;
                file.sync_all()
            };
            // Under its own name, a key that a crash left half destroyed would look like an altered one.
            let doomed = crate::ledger::access::temporary_name(&path);
            let destroyed = match std::fs::rename(&path, &doomed).and_then(|()| sync_parent(&path)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && !doomed.exists() => return Ok(()),
                Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
                _ => File::options().write(true).open(&doomed).and_then(overwrite),
            };
            destroyed.with_context(|| format!("cannot destroy {}", path.display()))?;
            remove(&doomed)
        }

        /// A crash leaves whole segments, or files that no reader looks for.
        pub fn remove_through(&self, last: SegmentNumber) -> Result<()> {
            let is_due = |segment: &SegmentNumber| *segment <= last;
            for segment in self.segments()?.into_iter().filter(is_due) {
                self.segment_files(segment).iter().rev().try_for_each(|file| remove(file))?;
            }
            let keys = numbered_files(&self.directory, DATA_KEY_SUFFIX)?;
            keys.into_iter().filter(is_due).try_for_each(|segment| self.destroy_data_key(segment))?;
            (names_in(&self.directory.join(checkpoints::DIRECTORY))?.into_iter())
                .filter(|file| CheckpointName::behind(file).is_some_and(|name| is_due(&name.segment)))
                .try_for_each(|file| remove(&self.checkpoint_file(file)))
        }
    }
}
