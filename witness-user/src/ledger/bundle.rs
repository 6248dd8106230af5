//! A bundle's file: JSON lines, compressed with zstd.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use uuid::Uuid;

use super::{MAX_ROTATIONS, ReadError, next_line, open_for_reading};
use crate::event::Period;
use crate::receipt::{Digest, FORMAT, MAX_BATCH_BYTES};

/// A batch's three parts, as they are once encoded, and a proof for each of its receipts.
const MAX_LINE_BYTES: usize = 4 * MAX_BATCH_BYTES;

/// A header; for each segment its checkpoints, the latest first, and then its receipts; an end.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Line {
    Header(Header),
    Checkpoint {
        note: String,
        /// That the segment's first checkpoint here extends this one.
        consistency: Bytes,
        time_stamps: Vec<Bytes>,
        calendar_proofs: Vec<Bytes>,
    },
    /// From one batch.
    Receipts(Vec<Item>),
    End {
        receipts: u64,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Header {
    pub format: u32,
    pub ledger: Uuid,
    /// The time of which it has every receipt. `None` if it has only some that were chosen.
    pub period: Option<Period>,
    pub rotations: Vec<String>,
}

impl Header {
    pub fn rotation_notes(&self) -> Vec<Vec<u8>> {
        self.rotations.iter().take(MAX_ROTATIONS).map(|note| note.clone().into()).collect()
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Item {
    pub receipt: String,
    /// That the segment's first checkpoint here includes it.
    pub inclusion: Bytes,
    /// `None` for a receipt that is here only to show where the period begins or ends.
    pub body: Option<Bytes>,
    /// The hash of its sealed value.
    pub sealed: Option<Digest>,
    /// The salt and the arguments, in clear.
    pub arguments: Option<Bytes>,
}

impl Item {
    pub fn bytes(&self) -> usize {
        let parts = self.body.iter().chain(&self.arguments).chain([&self.inclusion]);
        self.receipt.len() + parts.map(|part| part.0.len()).sum::<usize>()
    }
}

/// In base64.
pub struct Bytes(pub Vec<u8>);

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BASE64_STANDARD.decode(<&str>::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}

pub struct Writer<W: Write>(zstd::Encoder<'static, W>);

impl<W: Write> Writer<W> {
    pub fn new(output: W) -> io::Result<Self> {
        zstd::Encoder::new(output, 0).map(Self)
    }

    pub fn write(&mut self, line: &Line) -> io::Result<()> {
        self.0.write_all(&serde_json::to_vec(line)?).and_then(|()| self.0.write_all(b"\n"))
    }

    pub fn finish(self) -> io::Result<()> {
        self.0.finish()?.flush()
    }
}

pub struct Reader(BufReader<zstd::Decoder<'static, BufReader<File>>>);

impl Reader {
    pub fn open(path: &Path) -> Result<(Header, Self), ReadError> {
        let file = open_for_reading(path).and_then(zstd::Decoder::new);
        let mut reader = Self(BufReader::with_capacity(1 << 16, file.map_err(|it| ReadError::unreadable(path, it))?));
        let refuse = |why: String| ReadError::Unreadable(anyhow::anyhow!("{} {why}", path.display()));
        match reader.next_line() {
            Ok(Some(Line::Header(header))) if header.format == FORMAT => Ok((header, reader)),
            Ok(Some(Line::Header(Header { format, .. }))) => {
                Err(refuse(format!("has format {format}, and this Witness reads up to {FORMAT}: upgrade it")))
            }
            _ => Err(refuse("is compressed, but does not start as a bundle does".into())),
        }
    }

    pub fn next_line(&mut self) -> Result<Option<Line>, ReadError> {
        let damaged = |error: &dyn std::fmt::Display| ReadError::Damaged(format!("a line cannot be read ({error})"));
        let line = next_line(&mut self.0, MAX_LINE_BYTES).map_err(|error| damaged(&error))?;
        line.map(|line| serde_json::from_slice(&line).map_err(|error| damaged(&error))).transpose()
    }
}
