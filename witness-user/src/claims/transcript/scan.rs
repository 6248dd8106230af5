//! Going through a transcript of either form, a batch at a time.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{database, entry, lines, path_of};
use crate::claims::Said;
use crate::event::{Entry, Time, Transcript};
use crate::receipt::Digest;

/// A batch ends once its entries were this long, or it has taken this long.
const BATCH_BYTES: usize = 4 << 20;
const BATCH_ENTRIES: usize = 4096;
const BATCH_TIME: Duration = Duration::from_secs(1);
const TRIES: usize = 5;

#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    pub file: Transcript,
    pub since: Time,
    pub after: Option<Bookmark>,
}

/// An entry's row or offset, and its hash. If another is there now, the file has been rewritten.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark(i64, [u8; 32]);

#[derive(Default, Serialize, Deserialize)]
pub struct Batch {
    /// One that could not be read has no hash.
    pub entries: Vec<(Option<Entry>, Said)>,
    pub last: Option<Bookmark>,
    pub has_more: bool,
}

pub struct Row<'a> {
    pub at: i64,
    pub session: &'a str,
    /// `None` if it is too long, or does not unpack.
    pub text: Option<&'a [u8]>,
}

pub type Take<'a> = &'a mut dyn FnMut(Row) -> ControlFlow<()>;

/// `None` if there is no such file.
pub fn scan(request: &Request) -> Result<Option<Batch>> {
    let path = match path_of(&request.file.path).canonicalize() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        path => path?,
    };
    ensure!(path.is_file(), "it is not a plain file");
    let mut start = Vec::new();
    File::open(&path)?.take(16).read_to_end(&mut start)?;
    let rows = if start == b"SQLite format 3\0" { database::rows } else { lines::rows };
    let mut after = request.after;
    for _ in 0..TRIES {
        let (mut batch, mut expected) = (Batch { last: after, ..Batch::default() }, after);
        let (began, mut bytes) = (Instant::now(), 0);
        let is_steady = rows(&path, after.map(|Bookmark(at, _)| at), &mut |Row { at, session, text }| {
            let sha256 = *Digest::of(text.unwrap_or_default()).bytes();
            if expected.is_some() {
                let is_as_left = expected.take_if(|expected| *expected == Bookmark(at, sha256)).is_some();
                return if is_as_left { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
            }
            let unread = || vec![(None, Said::missed("an entry is damaged or longer than 16 MiB", Some(1), None))];
            let entries = text.map_or_else(unread, |text| entry::parse(text, sha256, session, request.since));
            bytes += if entries.is_empty() { 0 } else { text.map_or(0, <[u8]>::len) };
            batch.entries.extend(entries);
            batch.last = Some(Bookmark(at, sha256));
            batch.has_more =
                bytes >= BATCH_BYTES || batch.entries.len() >= BATCH_ENTRIES || began.elapsed() >= BATCH_TIME;
            if batch.has_more { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        match (is_steady, expected) {
            (true, None) => return Ok(Some(batch)),
            (true, Some(_)) => after = None,
            (false, _) => {}
        }
    }
    bail!("it kept changing while it was read")
}
