//! The one table of a segment, and how its file is opened.

use rusqlite::config::DbConfig;
use rusqlite::limits::Limit;
use rusqlite::{Connection, OpenFlags};

/// `PRAGMA application_id`: "WTNS".
pub const APPLICATION_ID: i32 = 0x5754_4e53;

/// Exactly as `sqlite_schema` keeps it.
pub const TABLE: &str = "CREATE TABLE batches (
    last_sequence INTEGER PRIMARY KEY,
    first_sequence INTEGER NOT NULL,
    first_time INTEGER NOT NULL,
    last_time INTEGER NOT NULL,
    totals BLOB NOT NULL,
    receipts BLOB NOT NULL,
    bodies BLOB NOT NULL,
    sealed BLOB NOT NULL
) STRICT";

/// Opens without any of SQLite's locks, which would let a reader stall the writer. The exclusive mode keeps
/// the log's index in this process's memory, so there is no shared file for a reader to lock either.
pub fn connect_unlocked(path: &std::path::Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags_and_vfs(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX, "unix-none")?;
    // Otherwise a reader would fold the live log into the file and delete it, and so would a failing writer.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    Ok(connection)
}

/// `immutable` would miss the rows in a log. Without it, SQLite may create a log where there is none.
pub fn uri(path: &std::path::Path, immutable: bool) -> String {
    let escaped: String = path.as_os_str().as_encoded_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    format!("file:{escaped}?immutable={}", u8::from(immutable))
}

/// For a file that anyone may have written.
pub fn distrust(connection: &Connection, longest_row: usize) -> rusqlite::Result<()> {
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, longest_row as i32).map(drop)
}
