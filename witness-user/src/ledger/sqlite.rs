//! Opening SQLite files: a segment, another issuer's store, or a transcript. Anyone may have written one that we read.

use std::path::{Path, PathBuf};

use rusqlite::config::DbConfig;
use rusqlite::limits::Limit;
use rusqlite::{Connection, OpenFlags};

/// For all of SQLite in this process.
const MAX_HEAP_BYTES: i64 = 256 << 20;
const MAX_STATEMENT_BYTES: i32 = 64 << 10;
const STEPS_A_TICK: u16 = 10_000;
/// Checking a row takes some dozens of steps, and no row is shorter than a few bytes.
const STEPS_A_BYTE: u64 = 16;
const LEAST_STEPS: u64 = 10_000_000;

/// Such as the log, for `wal`.
pub(super) fn companion(path: &Path, suffix: &str) -> PathBuf {
    [path.as_os_str(), suffix.as_ref()].join(std::ffi::OsStr::new("-")).into()
}

pub fn log_of(path: &Path) -> PathBuf {
    companion(path, "wal")
}

/// SQLite opens these by itself, and would wait for ever on a pipe.
pub fn check_companions(path: &Path) -> Result<(), String> {
    let is_odd = |suffix: &&str| companion(path, suffix).metadata().is_ok_and(|found| !found.is_file());
    let odd = ["wal", "journal", "shm"].into_iter().find(is_odd);
    odd.map_or(Ok(()), |suffix| Err(format!("its -{suffix} is not a regular file")))
}

/// A file with no log is opened as immutable, or SQLite might make one. So is an empty file, whose log SQLite would
/// delete. Otherwise `immutable` would miss the rows in the log.
pub fn uri(path: &Path, has_log: bool) -> String {
    let escaped: String = path.as_os_str().as_encoded_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    let is_empty = path.metadata().is_ok_and(|file| file.len() == 0);
    format!("file:{escaped}?immutable={}", u8::from(!has_log || is_empty))
}

/// Opens without any of SQLite's locks, which would let a reader stall the writer. The exclusive mode keeps
/// the log's index in this process's memory, so there is no shared file for a reader to lock either.
pub fn connect_unlocked(path: &Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags_and_vfs(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX, "unix-none")?;
    // Otherwise a reader would fold the live log into the file and delete it, and so would a failing writer.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    Ok(connection)
}

pub fn distrust(connection: &Connection, longest_value: usize) -> rusqlite::Result<()> {
    for (option, value) in [
        (DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true),
        (DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false),
        // One with a table's name could lead to any other table.
        (DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false),
    ] {
        connection.set_db_config(option, value)?;
    }
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, longest_value as i32)?;
    connection.set_limit(Limit::SQLITE_LIMIT_SQL_LENGTH, MAX_STATEMENT_BYTES)?;
    connection.pragma_update(None, "hard_heap_limit", MAX_HEAP_BYTES)?;
    connection.pragma_update(None, "cell_size_check", true)
}

/// From now on, work is allowed in proportion to the file and its log. Pages that share their children could make a
/// small file's scan last for ever.
pub(super) fn ration_steps(connection: &mut Connection, path: &Path) -> rusqlite::Result<()> {
    let bytes: u64 = [path, &log_of(path)].into_iter().flat_map(Path::metadata).map(|file| file.len()).sum();
    let mut ticks = bytes.saturating_mul(STEPS_A_BYTE).max(LEAST_STEPS) / u64::from(STEPS_A_TICK);
    let is_spent = move || {
        ticks = ticks.saturating_sub(1);
        ticks == 0
    };
    connection.progress_handler(STEPS_A_TICK.into(), Some(is_spent))
}

/// What is wrong with the file, for an error that came from reading it.
pub fn fault(error: &rusqlite::Error) -> String {
    match error.sqlite_error_code() {
        Some(rusqlite::ErrorCode::OperationInterrupted) => "its pages lead to more rows than the file can hold".into(),
        _ => error.to_string(),
    }
}
