//! A bundle's file: JSON lines, compressed with zstd.

use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use serde::Deserialize;

use super::{Header, Line};
use crate::ledger::{ReadError, next_line, open_for_reading};
use crate::receipt::{FORMAT, MAX_BATCH_BYTES};

/// A batch's three parts, as they are once encoded, and a proof for each of its receipts.
const MAX_LINE_BYTES: usize = 4 * MAX_BATCH_BYTES;
/// A bundle may unpack to one longest line, and this many times its own size.
const MAX_RATIO: u64 = 200;
/// 8 MiB. The writer uses less.
const MAX_WINDOW_LOG: u32 = 23;
/// Starts a zstd frame that readers pass over.
const PADDING_MAGIC: u32 = 0x184d_2a50;

struct Counted<W>(W, u64);

impl<W: Write> Write for Counted<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|written| self.1 += *written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub struct Writer<W: Write>(Counted<zstd::Encoder<'static, Counted<W>>>);

impl<W: Write> Writer<W> {
    pub fn new(output: W) -> io::Result<Self> {
        zstd::Encoder::new(Counted(output, 0), 0).map(|encoder| Self(Counted(encoder, 0)))
    }

    pub fn write(&mut self, line: &Line) -> io::Result<()> {
        self.0.write_all(&serde_json::to_vec(line)?).and_then(|()| self.0.write_all(b"\n"))
    }

    /// An agent can make its events pack as well as a bomb does, so such a bundle is padded until it is none.
    pub fn finish(self) -> io::Result<()> {
        let Counted(encoder, unpacked) = self.0;
        let (mut output, least) =
            (encoder.finish()?, unpacked.saturating_sub(MAX_LINE_BYTES as u64).div_ceil(MAX_RATIO));
        while let Some(lacking @ 1..) = least.checked_sub(output.1) {
            let padding = u32::try_from(lacking).unwrap_or(u32::MAX);
            output.write_all([PADDING_MAGIC, padding].map(u32::to_le_bytes).as_flattened())?;
            io::copy(&mut io::repeat(0).take(padding.into()), &mut output)?;
        }
        output.flush()
    }
}

pub struct Reader {
    lines: BufReader<zstd::Decoder<'static, BufReader<File>>>,
    /// How many more bytes it may unpack to.
    allowance: u64,
}

impl Reader {
    pub fn open(path: &Path) -> Result<(Header, Self), ReadError> {
        let open = || {
            let file = open_for_reading(path)?;
            let allowance = file.metadata()?.len().saturating_mul(MAX_RATIO).saturating_add(MAX_LINE_BYTES as u64);
            let mut decoder = zstd::Decoder::new(file)?;
            decoder.window_log_max(MAX_WINDOW_LOG)?;
            Ok(Self { lines: BufReader::with_capacity(1 << 16, decoder), allowance })
        };
        let mut reader = open().map_err(|error| ReadError::unreadable(path, error))?;
        let refuse = |why: String| ReadError::Unreadable(anyhow::anyhow!("{} {why}", path.display()));
        let first = reader.next_bytes().ok().flatten().unwrap_or_default();
        match (serde_json::from_slice(&first), serde_json::from_slice(&first)) {
            (Ok(AnyHeader::Header { format }), _) if format > FORMAT => {
                Err(refuse(format!("has format {format}, and this Witness reads up to {FORMAT}: upgrade it")))
            }
            (_, Ok(Line::Header(header))) if header.format == FORMAT => Ok((header, reader)),
            _ => Err(refuse("is compressed, but does not start as a bundle does".into())),
        }
    }

    pub fn next_line(&mut self) -> Result<Option<Line>, ReadError> {
        self.next_bytes()?.map(|line| serde_json::from_slice(&line).map_err(damaged)).transpose()
    }

    fn next_bytes(&mut self) -> Result<Option<Vec<u8>>, ReadError> {
        let line = next_line(&mut self.lines, MAX_LINE_BYTES).map_err(damaged)?;
        let left = self.allowance.checked_sub(line.as_ref().map_or(0, Vec::len) as u64);
        self.allowance =
            left.ok_or_else(|| ReadError::Damaged(format!("it unpacks to over {MAX_RATIO} times its size")))?;
        Ok(line)
    }
}

/// What the first line has in every format.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum AnyHeader {
    Header { format: u32 },
}

fn damaged(error: impl fmt::Display) -> ReadError {
    ReadError::Damaged(format!("a line cannot be read ({error})"))
}
