//! A batch: consecutive receipts, stored and compressed as one row.

use std::cell::RefCell;
use std::sync::Arc;

use serde_bytes::Bytes;
use zstd::zstd_safe::{self, DCtx};

use super::{ReadError, Totals};
use crate::event::{Detail, Period};
use crate::receipt::block::{self, Allowance, Numbered};
use crate::receipt::{Digest, MAX_BATCH_BYTES, Receipt, Unverified};

/// The columns of a row that no signature covers.
pub struct Index {
    pub first_sequence: u64,
    pub last_sequence: u64,
    pub period: Period,
    /// [`Totals`], encoded.
    pub totals: Vec<u8>,
}

impl Index {
    pub fn totals(&self) -> Result<Totals, ReadError> {
        Totals::decode(&self.totals)
    }
}

/// A batch as it is stored.
pub struct Row {
    pub index: Index,
    /// zstd of the receipts, each ending in a newline.
    pub(super) receipts: Vec<u8>,
    /// For the receipts: those of the segment's first row. It halves the size of a small batch.
    pub(super) dictionary: Arc<[u8]>,
    /// zstd of a postcard list with each receipt's body.
    pub(super) bodies: Vec<u8>,
    /// A postcard list with each receipt's sealed value.
    pub(super) sealed: Vec<u8>,
}

impl Row {
    pub(super) fn stored_bytes(&self) -> usize {
        self.index.totals.len() + self.receipts.len() + self.bodies.len() + self.sealed.len()
    }

    /// What it says that it will need once it is unpacked.
    pub(super) fn unpacked_bytes(&self) -> usize {
        [&self.receipts, &self.bodies].into_iter().filter_map(|frame| content_size(frame)).sum()
    }

    /// The receipts alone, as JSON lines.
    pub fn lines(&self) -> Result<Vec<u8>, ReadError> {
        Some(decompress(&self.receipts, &self.dictionary)?).filter(|lines| lines.ends_with(b"\n")).ok_or_else(malformed)
    }

    /// The receipts, unchecked, each with its hash.
    pub fn claimed(&self) -> Result<Vec<(Receipt, Digest)>, ReadError> {
        let claimed = |line| {
            let parsed = Unverified::parse(line)?;
            let hash = parsed.hash();
            Ok((parsed.claimed(), hash))
        };
        let lines = self.lines()?;
        lines[..lines.len() - 1].split(|byte| *byte == b'\n').map(claimed).collect()
    }

    pub fn unpack(&self) -> Result<Batch<'_>, ReadError> {
        Ok(Batch { lines: self.lines()?, bodies: decompress(&self.bodies, &[])?, sealed: &self.sealed })
    }
}

/// What is written of a [`Row`].
#[cfg(feature = "record")]
pub(super) struct Columns {
    pub index: Index,
    pub receipts: Vec<u8>,
    pub bodies: Vec<u8>,
    pub sealed: Vec<u8>,
}

/// Turns one segment's batches into rows.
#[cfg(feature = "record")]
pub(super) struct Packer {
    totals: Totals,
    has_dictionary: bool,
    for_receipts: zstd::bulk::Compressor<'static>,
    for_bodies: zstd::bulk::Compressor<'static>,
}

#[cfg(feature = "record")]
impl Packer {
    const LEVEL: i32 = 1;

    pub fn new() -> std::io::Result<Self> {
        let [for_receipts, for_bodies] = [Self::LEVEL; 2].map(zstd::bulk::Compressor::new);
        Ok(Self {
            totals: Totals::default(),
            has_dictionary: false,
            for_receipts: for_receipts?,
            for_bodies: for_bodies?,
        })
    }

    /// `None` for no entries.
    pub fn pack(&mut self, entries: &[crate::receipt::Entry]) -> anyhow::Result<Option<Columns>> {
        let (Some(first), Some(last)) = (entries.first(), entries.last()) else { return Ok(None) };
        let lines = Vec::from_iter(entries.iter().flat_map(|entry| [&entry.receipt[..], b"\n"])).concat();
        let bodies: Vec<_> = entries.iter().map(|entry| Bytes::new(&entry.body)).collect();
        let sealed: Vec<_> = entries.iter().map(|entry| Bytes::new(&entry.sealed)).collect();
        entries
            .iter()
            .for_each(|entry| self.totals.add(entry.sequence, &entry.tally, entry.period, entry.has_findings));
        let row = Columns {
            index: Index {
                first_sequence: first.sequence,
                last_sequence: last.sequence,
                period: entries.iter().map(|entry| entry.period).fold(first.period, Period::joined),
                totals: self.totals.encode(),
            },
            receipts: self.for_receipts.compress(&lines)?,
            bodies: self.for_bodies.compress(&postcard::to_vec(&bodies)?)?,
            sealed: postcard::to_vec(&sealed)?,
        };
        if !self.has_dictionary {
            self.for_receipts.set_dictionary(Self::LEVEL, &lines)?;
            self.has_dictionary = true;
        }
        Ok(Some(row))
    }
}

pub struct Batch<'a> {
    lines: Vec<u8>,
    bodies: Vec<u8>,
    sealed: &'a [u8],
}

/// One receipt of a batch, unchecked.
pub struct Stored<'a> {
    pub line: &'a [u8],
    pub body: &'a [u8],
    pub sealed: &'a [u8],
}

impl Stored<'_> {
    /// The events in the body, given the receipt that the line holds. `None` if the body is no block that a
    /// writer makes. The receipts of a batch share one allowance.
    pub fn each_event(
        &self,
        receipt: &Receipt,
        allowance: &mut Allowance,
        mut take: impl FnMut(Numbered),
    ) -> Option<()> {
        let (mut count, mut stands_alone) = (0, receipt.statement().arguments.is_some());
        if receipt.statement().events.is_some() {
            block::decode(self.body, allowance, |numbered| {
                (count, stands_alone) = (count + 1, stands_alone || matches!(numbered.event.detail, Detail::Gap(_)));
                if count == 1 || !stands_alone {
                    take(numbered);
                }
            })?;
        }
        (count <= 1 || !stands_alone).then_some(())
    }
}

impl Batch<'_> {
    /// At least one.
    pub fn receipts(&self) -> Result<Vec<Stored<'_>>, ReadError> {
        let count = memchr::memchr_iter(b'\n', &self.lines).count();
        if count > MAX_RECEIPTS {
            return Err(ReadError::Damaged(format!("a batch has more than {MAX_RECEIPTS} receipts")));
        }
        let (bodies, sealed) = (list(&self.bodies, count)?, list(self.sealed, count)?);
        let lines = self.lines.split(|byte| *byte == b'\n');
        Ok(lines.zip(bodies).zip(sealed).map(|((line, body), sealed)| Stored { line, body, sealed }).collect())
    }
}

/// In a batch, since no receipt is shorter than 512 bytes.
pub(super) const MAX_RECEIPTS: usize = MAX_BATCH_BYTES / 512;

fn list(bytes: &[u8], count: usize) -> Result<Vec<&[u8]>, ReadError> {
    let plausible = postcard::from_bytes::<usize>(bytes).is_ok_and(|length| length == count);
    match plausible.then(|| postcard::take_from_bytes::<Vec<&Bytes>>(bytes)) {
        Some(Ok((items, []))) => Ok(items.into_iter().map(|item| &**item).collect()),
        _ => Err(malformed()),
    }
}

fn malformed() -> ReadError {
    ReadError::Damaged("a batch does not hold one body and one sealed value for each receipt".into())
}

fn content_size(frame: &[u8]) -> Option<usize> {
    let size = zstd_safe::get_frame_content_size(frame).ok()??;
    (size <= MAX_BATCH_BYTES as u64).then_some(size as usize)
}

pub(super) fn decompress(compressed: &[u8], dictionary: &[u8]) -> Result<Vec<u8>, ReadError> {
    let size = content_size(compressed)
        .ok_or_else(|| ReadError::Damaged(format!("a batch is not a zstd frame of at most {MAX_BATCH_BYTES} bytes")))?;
    thread_local!(static CONTEXT: RefCell<DCtx<'static>> = RefCell::default());
    let mut bytes = Vec::with_capacity(size);
    (CONTEXT.with_borrow_mut(|context| context.decompress_using_dict(&mut bytes, compressed, dictionary))).map_err(
        |code| ReadError::Damaged(format!("a batch does not decompress: {}", zstd_safe::get_error_name(code))),
    )?;
    Ok(bytes)
}
