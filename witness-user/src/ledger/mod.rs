//! Segments, keys and heads on disk. The only place that knows SQL for our format.

#[cfg(feature = "record")]
pub mod access;
mod batch;
mod heads;
pub mod keys;
mod lock;
mod reader;
mod schema;
#[cfg(feature = "record")]
mod space;
mod totals;
#[cfg(feature = "record")]
mod writer;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::anyhow;
use uuid::Uuid;

pub use batch::{Batch, Index, Row, Stored};
pub use heads::{Heads, StoredHead};
pub use reader::SegmentReader;
#[cfg(feature = "record")]
pub use space::Space;
pub use totals::Totals;
#[cfg(feature = "record")]
pub use writer::SegmentWriter;

use crate::receipt::{Identity, SegmentNumber};

const SEGMENT_SUFFIX: &str = ".sqlite";
const DATA_KEY_SUFFIX: &str = ".key";
/// For keys and heads, which are a few lines each.
const MAX_SMALL_FILE_BYTES: u64 = 64 << 10;

/// Why evidence could not be read.
#[derive(Debug)]
pub enum ReadError {
    /// This says nothing about the evidence itself.
    Unreadable(anyhow::Error),
    /// The bytes are not what a recorder writes.
    Damaged(String),
}

impl ReadError {
    /// Sets damage aside, for callers to whom a damaged segment simply lacks what they looked for.
    pub fn unless_damaged<T>(result: Result<T, Self>) -> anyhow::Result<Option<T>> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(Self::Damaged(_)) => Ok(None),
            Err(Self::Unreadable(error)) => Err(error),
        }
    }

    fn unreadable(path: &Path, error: io::Error) -> Self {
        Self::Unreadable(cannot_read(path, error))
    }

    pub fn in_segment(self, segment: SegmentNumber) -> anyhow::Error {
        match self {
            Self::Unreadable(error) => error,
            Self::Damaged(why) => anyhow!("segment {segment} is damaged ({why}): run `witness verify`"),
        }
    }
}

/// A directory of numbered segments.
#[derive(Clone)]
pub struct Ledger {
    directory: PathBuf,
    /// Shared by its clones and its readers.
    bytes_read: Arc<AtomicU64>,
}

impl Ledger {
    pub fn at(directory: impl Into<PathBuf>) -> Self {
        Self { directory: directory.into(), bytes_read: Arc::default() }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// In order. None if the directory does not exist.
    pub fn segments(&self) -> anyhow::Result<Vec<SegmentNumber>> {
        numbered_files(&self.directory, SEGMENT_SUFFIX)
    }

    /// The segments, or an error if there is nothing to read.
    pub fn existing_segments(&self) -> anyhow::Result<Vec<SegmentNumber>> {
        Some(self.segments()?).filter(|segments| !segments.is_empty()).ok_or_else(|| self.absent())
    }

    /// The first segment that is missing before or between the others.
    pub fn first_hole(segments: &[SegmentNumber]) -> Option<anyhow::Error> {
        let (missing, _) = (1..).zip(segments).find(|(expected, found)| *expected != found.0)?;
        Some(anyhow!("segment {missing} is missing from the ledger: run `witness verify`"))
    }

    pub fn absent(&self) -> anyhow::Error {
        anyhow!(
            "there is no ledger in {}: name one with --ledger, or record one with `witness run` or `witnessd`",
            self.directory.display()
        )
    }

    pub fn read(&self, segment: SegmentNumber) -> Result<SegmentReader, ReadError> {
        SegmentReader::open(self.file(segment, SEGMENT_SUFFIX), self.bytes_read.clone())
    }

    /// Roughly how many bytes of its segments have been read, and how many they have.
    pub fn progress(&self) -> (u64, u64) {
        let files = self.segments().into_iter().flatten().map(|segment| self.file(segment, SEGMENT_SUFFIX));
        let sizes = files.flat_map(|file| [reader::log_path(&file).metadata(), file.metadata()]).flatten();
        (self.bytes_read.load(Ordering::Relaxed), sizes.map(|file| file.len()).sum())
    }

    /// The id of the ledger that was written at this path, or else the one in the first start that `identity` signed.
    pub fn id(&self, heads: &Heads, identity: &Identity) -> anyhow::Result<Option<Uuid>> {
        if let Some(id) = heads.id_at(self)? {
            return Ok(Some(id));
        }
        for segment in self.segments()? {
            let first =
                ReadError::unless_damaged(self.read(segment).and_then(|mut reader| reader.verified(1, identity)))?;
            if let Some(start) = first.as_ref().and_then(|first| first.receipt().statement().start.as_ref()) {
                return Ok(Some(start.ledger));
            }
        }
        Ok(None)
    }

    /// The segment's data key, wrapped. `None` if it has been destroyed.
    pub fn wrapped_key(&self, segment: SegmentNumber) -> anyhow::Result<Option<Vec<u8>>> {
        read_small(&self.file(segment, DATA_KEY_SUFFIX))
    }

    fn file(&self, segment: SegmentNumber, suffix: &str) -> PathBuf {
        self.directory.join(numbered_name(segment, suffix))
    }
}

fn numbered_name(segment: SegmentNumber, suffix: &str) -> String {
    format!("{:08}{suffix}", segment.0)
}

fn numbered_files(directory: &Path, suffix: &str) -> anyhow::Result<Vec<SegmentNumber>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.and_then(Iterator::collect::<io::Result<Vec<_>>>),
    };
    let mut numbers: Vec<_> = (entries.map_err(|error| cannot_read(directory, error))?.iter())
        .filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            let number = SegmentNumber(name.strip_suffix(suffix)?.parse().ok()?);
            (numbered_name(number, suffix) == name).then_some(number)
        })
        .collect();
    numbers.sort();
    Ok(numbers)
}

/// Does not wait for a writer if the evidence holds a FIFO.
fn open_for_reading(path: &Path) -> io::Result<File> {
    std::os::unix::fs::OpenOptionsExt::custom_flags(File::options().read(true), libc::O_NONBLOCK).open(path)
}

/// `None` if there is no such file. What lies past the limit is not read.
fn read_small(path: &Path) -> anyhow::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    match open_for_reading(path).and_then(|file| file.take(MAX_SMALL_FILE_BYTES).read_to_end(&mut bytes)) {
        Ok(_) => Ok(Some(bytes)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(cannot_read(path, error)),
    }
}

fn cannot_read(path: &Path, error: io::Error) -> anyhow::Error {
    let advice = match error.kind() {
        io::ErrorKind::PermissionDenied => ": use sudo, or join the group `witness`",
        io::ErrorKind::NotADirectory => ": a ledger and its keys are directories",
        _ => "",
    };
    anyhow!("cannot read {}: {error}{advice}", path.display())
}
