//! A ledger's checkpoints, each with the time stamps and calendar proofs that were got for it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::{Ledger, names_in, read_small};
use crate::receipt::{Checkpoint, Note, SegmentNumber};

pub(super) const DIRECTORY: &str = "checkpoints";
const SUFFIX: &str = ".checkpoint";
/// Time stamps and calendar proofs, for one checkpoint.
pub(super) const MAX_TOKENS: usize = 64;
pub const TIME_STAMP_SUFFIX: &str = ".tsr";
pub const CALENDAR_SUFFIX: &str = ".ots";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CheckpointName {
    pub segment: SegmentNumber,
    extent: Extent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Extent {
    Receipts(u64),
    End,
}

impl CheckpointName {
    pub fn of(checkpoint: &Checkpoint) -> Self {
        let extent = if checkpoint.closed { Extent::End } else { Extent::Receipts(checkpoint.root.size) };
        Self { segment: checkpoint.segment, extent }
    }

    pub fn end_of(segment: SegmentNumber) -> Self {
        Self { segment, extent: Extent::End }
    }

    pub fn is_end(self) -> bool {
        self.extent == Extent::End
    }

    /// The checkpoint that a file is, or is named after.
    pub fn behind(file: &str) -> Option<Self> {
        let (segment, extent) = file.split_once(SUFFIX)?.0.split_once('-')?;
        let extent = extent.parse().map_or(Extent::End, Extent::Receipts);
        Some(Self { segment: SegmentNumber(segment.parse().ok()?), extent })
            .filter(|it| file.starts_with(&it.to_string()))
    }
}

impl fmt::Display for CheckpointName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.extent {
            Extent::Receipts(size) => write!(formatter, "{:08}-{size:010}{SUFFIX}", self.segment.0),
            Extent::End => write!(formatter, "{:08}-end{SUFFIX}", self.segment.0),
        }
    }
}

/// Checkpoints in order, each with the names of its tokens.
#[derive(Default)]
pub struct Checkpoints(pub BTreeMap<CheckpointName, Vec<String>>);

impl Checkpoints {
    pub fn of(&self, segment: SegmentNumber) -> impl DoubleEndedIterator<Item = (CheckpointName, &[String])> {
        let all = CheckpointName { segment, extent: Extent::Receipts(0) }..=CheckpointName::end_of(segment);
        self.0.range(all).map(|(name, tokens)| (*name, &tokens[..]))
    }

    pub fn has_end_of(&self, segment: SegmentNumber) -> bool {
        self.0.contains_key(&CheckpointName::end_of(segment))
    }

    pub fn highest(&self) -> Option<SegmentNumber> {
        self.0.last_key_value().map(|(name, _)| name.segment)
    }
}

/// The bytes of a checkpoint's files, unchecked.
pub struct StoredCheckpoint {
    pub note: Vec<u8>,
    pub time_stamps: Vec<Vec<u8>>,
    pub calendar_proofs: Vec<Vec<u8>>,
}

impl StoredCheckpoint {
    /// What it says, unchecked. `None` if it is no checkpoint.
    pub fn claimed(&self) -> Option<Checkpoint> {
        Checkpoint::claimed(&Note::parse(&self.note).ok()?)
    }
}

impl Ledger {
    pub fn checkpoints(&self) -> Result<Checkpoints> {
        let mut checkpoints = Checkpoints::default();
        // In order, so each checkpoint comes before its tokens.
        for file in names_in(&self.directory.join(DIRECTORY))? {
            let Some(name) = CheckpointName::behind(&file) else { continue };
            if file == name.to_string() {
                checkpoints.0.insert(name, Vec::new());
            } else if file.ends_with(TIME_STAMP_SUFFIX) || file.ends_with(CALENDAR_SUFFIX) {
                checkpoints.0.entry(name).and_modify(|tokens| tokens.push(file));
            }
        }
        Ok(checkpoints)
    }

    pub fn checkpoint_file(&self, name: impl fmt::Display) -> PathBuf {
        self.directory.join(DIRECTORY).join(name.to_string())
    }

    /// `None` if there is none of that name.
    pub fn checkpoint(&self, name: CheckpointName, tokens: &[String]) -> Result<Option<StoredCheckpoint>> {
        let Some(note) = read_small(&self.checkpoint_file(name))? else { return Ok(None) };
        ensure!(
            tokens.len() <= MAX_TOKENS,
            "{} has more than {MAX_TOKENS} tokens",
            self.checkpoint_file(name).display()
        );
        let read = |suffix| {
            let named = tokens.iter().filter(|token| token.ends_with(suffix));
            named.filter_map(|token| read_small(&self.checkpoint_file(token)).transpose()).collect::<Result<_>>()
        };
        Ok(Some(StoredCheckpoint {
            note,
            time_stamps: read(TIME_STAMP_SUFFIX)?,
            calendar_proofs: read(CALENDAR_SUFFIX)?,
        }))
    }

    /// Durable on return. Never overwrites.
    #[cfg(feature = "record")]
    pub fn add_checkpoint_file(&self, name: impl fmt::Display, contents: &[u8]) -> Result<()> {
        super::access::create_below(&self.checkpoint_file(name), contents)
    }
}
