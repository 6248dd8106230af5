//! The older form of a transcript: a file for each session, with a line for each entry.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Result, ensure};

use super::MAX_ENTRY_BYTES;
use super::scan::{Row, Take};

/// Always true: lines are only added.
pub fn rows(path: &Path, from: Option<i64>, take: Take) -> Result<bool> {
    let session = path.file_stem().unwrap_or_default().to_string_lossy();
    let (mut file, mut next, mut line) = (BufReader::new(File::open(path)?), from.unwrap_or(0), Vec::new());
    file.seek(SeekFrom::Start(next.try_into()?))?;
    loop {
        line.clear();
        let mut length = file.by_ref().take(MAX_ENTRY_BYTES as u64 + 1).read_until(b'\n', &mut line)?;
        let (is_ended, is_too_long) = (line.ends_with(b"\n"), length > MAX_ENTRY_BYTES);
        if is_too_long && !is_ended {
            length += file.skip_until(b'\n')?;
        }
        let (at, text) = (next, line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii());
        next += length as i64;
        if at == 0 && !is_too_long {
            let is_one_line = !text.windows(3).any(|bytes| bytes == b"}\r{");
            ensure!(is_one_line, "its lines end in a lone carriage return: save it with newlines");
            ensure!(
                matches!(text, [] | [b'{', 1..=255, ..] | [b'{']),
                "it is neither SQLite nor lines of JSON in UTF-8"
            );
        }
        // The last line may be half written.
        if !is_ended && !is_too_long && serde_json::from_slice::<serde::de::IgnoredAny>(text).is_err() {
            return Ok(true);
        }
        if !text.is_empty() && take(Row { at, session: &session, text: (!is_too_long).then_some(text) }).is_break() {
            return Ok(true);
        }
    }
}
