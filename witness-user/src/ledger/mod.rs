//! Segments, keys and heads on disk. The only place that knows SQL for our format.

#[cfg(feature = "record")]
pub mod access;
mod archive;
mod batch;
pub mod bundle;
mod checkpoints;
pub mod foreign;
mod heads;
pub mod keys;
mod lock;
mod reader;
mod removals;
mod rotations;
mod schema;
#[cfg(feature = "record")]
mod shipments;
#[cfg(feature = "record")]
mod space;
pub mod sqlite;
mod totals;
#[cfg(feature = "record")]
mod writer;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::anyhow;
use uuid::Uuid;

pub use archive::Archive;
pub use batch::{Batch, Index, Row, Stored};
pub use checkpoints::{CALENDAR_SUFFIX, CheckpointName, Checkpoints, StoredCheckpoint, TIME_STAMP_SUFFIX};
pub use heads::{Heads, StoredHead};
pub use reader::SegmentReader;
pub use rotations::{MAX_ROTATIONS, Rotations};

#[cfg(feature = "record")]
pub use space::{Reserve, Space, Usage};
pub use totals::Totals;
#[cfg(feature = "record")]
pub use writer::SegmentWriter;

use crate::plumbing::read_within;
use crate::receipt::{Lineage, SegmentNumber};

const SEGMENT_SUFFIX: &str = ".sqlite";
const DATA_KEY_SUFFIX: &str = ".key";
/// For keys, heads, checkpoints and tokens.
pub const MAX_SMALL_FILE_BYTES: u64 = 64 << 10;

/// Why evidence could not be read.
#[derive(Debug)]
pub enum ReadError {
    /// This says nothing about the evidence itself.
    Unreadable(anyhow::Error),
    /// The bytes are not what a recorder writes.
    Damaged(String),
}

impl From<crate::receipt::Fault> for ReadError {
    fn from(fault: crate::receipt::Fault) -> Self {
        Self::Damaged(fault.to_string())
    }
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

    pub fn in_file(self, path: &Path) -> anyhow::Error {
        match self {
            Self::Unreadable(error) => error,
            Self::Damaged(why) => anyhow!("{} is damaged: {why}", path.display()),
        }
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
    pub fn first_hole(&self) -> anyhow::Result<Option<anyhow::Error>> {
        let segments = self.segments()?;
        let first = self.first_kept(&segments, None)?;
        let mut kept = (first.0..=u32::MAX).zip(segments.into_iter().filter(|segment| *segment >= first));
        let missing = kept.find(|(expected, found)| *expected != found.0);
        Ok(missing.map(|(missing, _)| anyhow!("segment {missing} is missing from the ledger: run `witness verify`")))
    }

    pub fn absent(&self) -> anyhow::Error {
        let is_archive = Archive::hosts(&self.directory).is_ok_and(|hosts| !hosts.is_empty());
        let advice = match () {
            () if is_archive => "it looks like an archive, so name one HOST/LEDGER in it",
            () if self.directory.exists() => "name one with --ledger, or record one with `witness run` or `witnessd`",
            () => "it does not exist; name one with --ledger, or record one with `witness run` or `witnessd`",
        };
        anyhow!("there is no ledger in {}: {advice}", self.directory.display())
    }

    pub fn read(&self, segment: SegmentNumber) -> Result<SegmentReader, ReadError> {
        SegmentReader::open(self.file(segment, SEGMENT_SUFFIX), self.bytes_read.clone())
    }

    /// Roughly how many bytes of its segments have been read, and how many they have.
    pub fn progress(&self) -> (u64, u64) {
        let files = self.segments().into_iter().flatten().flat_map(|segment| self.segment_files(segment));
        let sizes = files.flat_map(|file| file.metadata());
        (self.bytes_read.load(Ordering::Relaxed), sizes.map(|file| file.len()).sum())
    }

    /// The id of the ledger that was written at this path, or else the one in the first start that the keys signed.
    pub fn id(&self, heads: &Heads, lineage: &Lineage) -> anyhow::Result<Option<Uuid>> {
        if let Some(id) = heads.id_at(self)? {
            return Ok(Some(id));
        }
        for segment in self.segments()? {
            let first =
                ReadError::unless_damaged(self.read(segment).and_then(|mut reader| reader.verified(1, lineage)))?;
            if let Some(start) = first.as_ref().and_then(|first| first.receipt().statement().start.as_ref()) {
                return Ok(Some(start.ledger));
            }
        }
        Ok(None)
    }

    /// The segment's data key, wrapped. `None` if it has been destroyed.
    pub fn wrapped_key(&self, segment: SegmentNumber) -> anyhow::Result<Option<Vec<u8>>> {
        read_small(&self.data_key_file(segment))
    }

    pub fn data_key_file(&self, segment: SegmentNumber) -> PathBuf {
        self.file(segment, DATA_KEY_SUFFIX)
    }

    /// Its log, which only a live or crashed segment has, and the file itself.
    pub fn segment_files(&self, segment: SegmentNumber) -> [PathBuf; 2] {
        let file = self.file(segment, SEGMENT_SUFFIX);
        [sqlite::log_of(&file), file]
    }

    fn file(&self, segment: SegmentNumber, suffix: &str) -> PathBuf {
        self.directory.join(numbered_name(segment, suffix))
    }
}

fn numbered_name(segment: SegmentNumber, suffix: &str) -> String {
    format!("{:08}{suffix}", segment.0)
}

/// A file name that stands for any text.
#[cfg(feature = "record")]
fn hashed_name(text: &str) -> String {
    crate::receipt::Digest::of(text.as_bytes()).hex()[..32].to_owned()
}

/// In order. None if the directory does not exist.
fn names_in(directory: &Path) -> anyhow::Result<Vec<String>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => {
            entries.and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>())
        }
    };
    let entries = entries.map_err(|error| cannot_read(directory, error))?;
    let mut names: Vec<_> = entries.into_iter().flat_map(OsString::into_string).collect();
    names.sort();
    Ok(names)
}

fn numbered_files(directory: &Path, suffix: &str) -> anyhow::Result<Vec<SegmentNumber>> {
    let number = |name: String| {
        let number = SegmentNumber(name.strip_suffix(suffix)?.parse().ok()?);
        (numbered_name(number, suffix) == name).then_some(number)
    };
    let mut numbers: Vec<_> = names_in(directory)?.into_iter().filter_map(number).collect();
    numbers.sort();
    Ok(numbers)
}

/// `None` at the end.
fn next_line(input: &mut impl BufRead, most: usize) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    match input.take(most as u64 + 1).read_until(b'\n', &mut line)? {
        length if length > most => Err(io::Error::other(format!("a line is longer than {most} bytes"))),
        length => Ok((length > 0).then_some(line)),
    }
}

/// Does not wait for a writer if the evidence holds a FIFO.
fn open_for_reading(path: &Path) -> io::Result<File> {
    std::os::unix::fs::OpenOptionsExt::custom_flags(File::options().read(true), libc::O_NONBLOCK).open(path)
}

/// `None` if there is no such file. One that is too long comes back empty, and so is as damaged as that.
fn read_small(path: &Path) -> anyhow::Result<Option<Vec<u8>>> {
    match open_for_reading(path).and_then(|file| read_within(file, MAX_SMALL_FILE_BYTES)) {
        Ok(bytes) => Ok(Some(bytes.unwrap_or_default())),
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
