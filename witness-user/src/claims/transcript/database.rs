//! The table `transcript_events`, in a database that also holds the agent's API keys.
//!
//! No lock is taken and no file is made, since either could change what the agent's own calls return.

use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use rusqlite::config::DbConfig;
use rusqlite::limits::Limit;
use rusqlite::{Connection, OpenFlags};

use super::MAX_ENTRY_BYTES;
use super::scan::{Row, Take};

const MAX_HEAP_BYTES: usize = 256 << 20;

/// False if a checkpoint came in between, which makes rows wrong for a reader without locks.
pub fn rows(path: &Path, from: Option<i64>, take: Take) -> Result<bool> {
    let before = state(path)?;
    let read = open(path, !before.1.is_empty()).and_then(|database| each_row(&database, from, take));
    if state(path)? == before { read.map(|()| true) } else { Ok(false) }
}

/// A checkpoint writes to the file, and a log that starts afresh has a new header.
fn state(path: &Path) -> Result<([i64; 4], Vec<u8>)> {
    let (facts, mut log, mut header) = (path.metadata()?, path.as_os_str().to_owned(), Vec::new());
    log.push("-wal");
    let _may_be_absent = File::open(log).and_then(|log| log.take(32).read_to_end(&mut header));
    Ok(([facts.ino().cast_signed(), facts.len().cast_signed(), facts.ctime(), facts.ctime_nsec()], header))
}

fn open(path: &Path, has_log: bool) -> Result<Connection> {
    let escaped: String = path.as_os_str().as_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    let uri = format!("file:{escaped}?{}", if has_log { "vfs=unix-none" } else { "immutable=1" });
    let database = Connection::open_with_flags(uri, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)?;
    for (option, value) in [
        (DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true),
        (DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true),
        (DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false),
        // A view of that name could lead to any other table.
        (DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false),
    ] {
        database.set_db_config(option, value)?;
    }
    database.set_limit(Limit::SQLITE_LIMIT_LENGTH, 4 * MAX_ENTRY_BYTES as i32)?;
    database.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    database.pragma_update(None, "hard_heap_limit", MAX_HEAP_BYTES as i64)?;
    database.pragma_update(None, "cell_size_check", true)?;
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
    zstd::Decoder::with_buffer(packed)?.take(MAX_ENTRY_BYTES as u64 + 1).read_to_end(unpacked)
}
