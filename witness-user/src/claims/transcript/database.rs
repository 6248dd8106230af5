//! The table `transcript_events`, in a database that also holds the agent's API keys.
//!
//! No lock is taken and no file is made, since either could change what the agent's own calls return.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use rusqlite::{Connection, OpenFlags};

use super::MAX_ENTRY_BYTES;
use super::scan::{Row, Take};
use crate::ledger::sqlite;

/// False if a checkpoint came in between, which makes rows wrong for a reader without locks.
pub fn rows(path: &Path, from: Option<i64>, take: Take) -> Result<bool> {
    sqlite::check_companions(path).map_err(anyhow::Error::msg)?;
    let before = state(path)?;
    let read = open(path, !before.1.is_empty()).and_then(|database| each_row(&database, from, take));
    if state(path)? == before { read.map(|()| true) } else { Ok(false) }
}

/// A checkpoint writes to the file, and a log that starts afresh has a new header.
fn state(path: &Path) -> Result<([i64; 4], Vec<u8>)> {
    let (facts, log, mut header) = (path.metadata()?, sqlite::log_of(path), Vec::new());
    let _may_be_absent = File::open(log).and_then(|log| log.take(32).read_to_end(&mut header));
    Ok(([facts.ino().cast_signed(), facts.len().cast_signed(), facts.ctime(), facts.ctime_nsec()], header))
}

fn open(path: &Path, has_log: bool) -> Result<Connection> {
    let (uri, flags) = (sqlite::uri(path, has_log), OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI);
    let database = sqlite::connect_unlocked(uri.as_ref(), flags)?;
    sqlite::distrust(&database, 4 * MAX_ENTRY_BYTES)?;
    Ok(database)
}

fn each_row(database: &Connection, from: Option<i64>, take: Take) -> Result<()> {
    const NAMED: &str = "SELECT sql LIKE 'CREATE TABLE%' FROM sqlite_schema WHERE name = 'transcript_events'";
    match database.query_one(NAMED, [], |row| row.get::<_, bool>(0)) {
        // The agent has yet to make it.
        Err(rusqlite::Error::QueryReturnedNoRows) => return Ok(()),
        is_table => anyhow::ensure!(is_table?, "its `transcript_events` is not a plain table"),
    }
    let mut query = database.prepare("SELECT _rowid_, * FROM transcript_events WHERE _rowid_ >= ? ORDER BY _rowid_")?;
    let (session, plain) = (query.column_index("session_id")?, query.column_index("event_json")?);
    let packed = query.column_index("event_zstd").ok();
    let (mut rows, mut unpacked) = (query.query([from.unwrap_or(i64::MIN)])?, Vec::new());
    while let Some(row) = rows.next()? {
        let bytes = |column| row.get_ref(column).ok()?.as_bytes().ok();
        let text = match (bytes(plain), packed.and_then(bytes)) {
            (None, Some(packed)) => unpack(packed, &mut unpacked).ok().map(|_| &unpacked[..]),
            (plain, _) => plain,
        };
        let text = text.filter(|text| text.len() <= MAX_ENTRY_BYTES).map(<[u8]>::trim_ascii);
        let session = String::from_utf8_lossy(bytes(session).unwrap_or_default());
        if take(Row { at: row.get(0)?, session: &session, text }).is_break() {
            break;
        }
    }
    Ok(())
}

fn unpack(packed: &[u8], unpacked: &mut Vec<u8>) -> std::io::Result<usize> {
    unpacked.clear();
    let mut decoder = zstd::Decoder::with_buffer(packed)?;
    decoder.window_log_max(MAX_ENTRY_BYTES.ilog2())?;
    decoder.take(MAX_ENTRY_BYTES as u64 + 1).read_to_end(unpacked)
}
