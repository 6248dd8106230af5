//! Writing a segment.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, OpenFlags};

use super::access::{self, Mode};
use super::batch::{Columns, Packer};
use super::sqlite::log_of;
use super::{DATA_KEY_SUFFIX, Ledger, SEGMENT_SUFFIX, lock, schema, sqlite};
use crate::receipt::{Entry, FORMAT, SegmentNumber};

/// At this size the log is folded into the file and written over, which is cheaper to sync than making it longer.
/// Readers index all of it before their first row.
const MAX_LOG_BYTES: usize = 2 << 20;
/// The pages that any commit writes again.
const COMMIT_BYTES: usize = 2 * 4096;

pub struct SegmentWriter {
    path: PathBuf,
    connection: Connection,
    packer: Packer,
    /// What has gone into the log since it was last folded, roughly.
    logged_bytes: usize,
    /// Holds the write lock. Declared after the connection, so that it is released last.
    file: File,
}

impl SegmentWriter {
    /// The segment appears at once with its first receipts and its lock. A crash before that leaves only a
    /// temporary file and a data key, both of which the next writer replaces.
    pub fn create(ledger: &Ledger, segment: SegmentNumber, wrapped_key: &[u8], first: &[Vec<Entry>]) -> Result<Self> {
        // SQLite takes a relative name that starts with `file:` for a URI.
        let path = std::path::absolute(ledger.file(segment, SEGMENT_SUFFIX))?;
        let create = || {
            access::replace(&ledger.file(segment, DATA_KEY_SUFFIX), wrapped_key, Mode::Evidence)?;
            let temporary = access::Temporary::beside(&path)?;
            lock::take(temporary.file())?;
            let mut packer = Packer::new()?;
            let connection = connect(temporary.path())?;
            connection.execute_batch(&format!(
                "PRAGMA journal_mode = OFF; PRAGMA application_id = {}; PRAGMA user_version = {FORMAT}; {};",
                schema::APPLICATION_ID,
                schema::TABLE
            ))?;
            insert(&connection, &mut packer, first)?;
            connection.pragma_update(None, "journal_mode", "WAL")?;
            drop(connection);
            let file = temporary.publish_new(Mode::Evidence)?;

            let connection = connect(&path)?;
            // SQLite would sync each commit with the log's time stamps, which takes twice as long. We do it without.
            connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0;")?;
            anyhow::Ok(Self { path: path.clone(), connection, packer, logged_bytes: 0, file })
        };
        create().with_context(|| format!("cannot create {}", path.display()))
    }

    /// Durable on return, with roughly the bytes that it took. After an error the commit is uncertain, and the writer
    /// must not be used again.
    pub fn commit(&mut self, batches: &[Vec<Entry>]) -> Result<usize> {
        let mut commit = || {
            let transaction = self.connection.transaction()?;
            let bytes = insert(&transaction, &mut self.packer, batches)? + COMMIT_BYTES;
            self.logged_bytes += bytes;
            transaction.commit()?;
            File::open(log_of(&self.path))?.sync_data()?;
            ensure!(access::is_same_file(&self.path, &self.file), "it was removed or replaced");
            if self.logged_bytes > MAX_LOG_BYTES {
                self.connection.query_one("PRAGMA wal_checkpoint(RESTART)", [], |_| Ok(()))?;
                self.logged_bytes = 0;
            }
            anyhow::Ok(bytes)
        };
        commit().with_context(|| format!("cannot write to {}", self.path.display()))
    }

    /// The size of the file, less what is still in the log.
    pub fn bytes(&self) -> u64 {
        self.file.metadata().map_or(0, |file| file.len())
    }

    /// Leaves one plain file, which any SQLite can open without write access. The segment stays live until
    /// the writer is dropped.
    pub fn finish(&mut self) -> Result<()> {
        (self.connection.pragma_update(None, "journal_mode", "MEMORY"))
            .map_err(anyhow::Error::from)
            .and_then(|()| Ok(self.file.sync_all()?))
            .with_context(|| format!("cannot close {}", self.path.display()))
    }
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    sqlite::connect_unlocked(path, OpenFlags::SQLITE_OPEN_READ_WRITE)
}

/// Returns the bytes stored.
fn insert(connection: &Connection, packer: &mut Packer, batches: &[Vec<Entry>]) -> Result<usize> {
    let mut bytes = 0;
    for entries in batches {
        let Some(Columns { index, receipts, bodies, sealed }) = packer.pack(entries)? else { continue };
        bytes += index.totals.len() + receipts.len() + bodies.len() + sealed.len();
        let (last, first) = (index.last_sequence.cast_signed(), index.first_sequence.cast_signed());
        let values = (last, first, index.period.from.0, index.period.until.0, index.totals, receipts, bodies, sealed);
        connection.prepare_cached("INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?.execute(values)?;
    }
    Ok(bytes)
}
