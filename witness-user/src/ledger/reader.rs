//! Reading a segment, live, crashed or closed, without taking a lock or changing a byte.
//!
//! A writer that folds its log into the file can give a reader wrong rows. So each read is followed by a look at
//! the files, and is done again if they moved. Rows never change, so reads from before and after fit together.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::anyhow;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension};

use super::{Index, ReadError, Row, lock, open_for_reading, schema, sqlite};
use crate::event::{Period, Time};
use crate::receipt::{FORMAT, Fault, Head, Identity, Lineage, MAX_BATCH_BYTES, Receipt, Start, Unverified, Verified};

/// One read takes rows until they need this much, packed and unpacked.
const READ_BYTES: usize = 2 << 20;
const INDICES_A_READ: usize = 256;
const MAX_TOTALS_BYTES: usize = 4 << 10;
const ATTEMPTS: usize = 100;
const INDEX: &str = "first_sequence, last_sequence, first_time, last_time, totals";
const COLUMNS: &str = "first_sequence, last_sequence, first_time, last_time, totals, receipts, bodies, sealed";

pub struct SegmentReader {
    path: PathBuf,
    live: bool,
    /// A head says that it has our format, whatever its header does.
    has_our_format: bool,
    snapshot: Option<(Connection, Stamp)>,
    /// The `last_sequence` of the last row that [`Self::next_rows`] gave.
    position: Option<i64>,
    dictionary: Option<Arc<[u8]>>,
    bytes_read: Arc<AtomicU64>,
}

/// Changes whenever the writer folds its log into the file, or starts the log again.
#[derive(PartialEq, Eq)]
struct Stamp {
    file: (u64, i64, i64),
    log_header: Option<Vec<u8>>,
}

impl SegmentReader {
    pub(super) fn open(path: PathBuf, bytes_read: Arc<AtomicU64>) -> Result<Self, ReadError> {
        let unreadable = |error| ReadError::unreadable(&path, error);
        let file = open_for_reading(&path).map_err(unreadable)?;
        if !file.metadata().map_err(unreadable)?.is_file() {
            return Err(ReadError::Damaged("it is not a regular file".into()));
        }
        sqlite::check_companions(&path).map_err(ReadError::Damaged)?;
        let live = lock::is_held(&file).map_err(unreadable)?;
        Ok(Self {
            path: std::path::absolute(&path).map_err(unreadable)?,
            live,
            has_our_format: false,
            snapshot: None,
            position: None,
            dictionary: None,
            bytes_read,
        })
    }

    /// Otherwise one edit of the header, which nothing signs, would pass tampering off as a need to upgrade.
    pub fn signed_by(self, head: Option<Head>) -> Self {
        Self { has_our_format: head.is_some_and(|head| head.format == FORMAT), ..self }
    }

    /// Whether a writer held the segment before any of it was read. If none did, the rows are all there will be.
    pub fn was_live(&self) -> bool {
        self.live
    }

    /// The next few rows whose index columns overlap `period`. None at the end.
    pub fn next_rows(&mut self, period: Period) -> Result<Vec<Row>, ReadError> {
        let Some(next) = self.position.map_or(Some(i64::MIN), |last| last.checked_add(1)) else {
            return Ok(Vec::new());
        };
        // A forged row with its times reversed must not slip past a reader who asks for everything.
        let query = format!(
            "SELECT {COLUMNS} FROM batches WHERE last_sequence >= ?1 \
             AND min(first_time, last_time) <= ?3 AND max(first_time, last_time) >= ?2 ORDER BY last_sequence"
        );
        let dictionary = self.dictionary()?;
        let rows = self.read(|connection| {
            let mut statement = connection.prepare(&query)?;
            let (mut rows, mut bytes) = (Vec::new(), 0);
            for row in statement.query_map((next, period.from.0, period.until.0), |it| row(it, &dictionary))? {
                let row = row?;
                bytes += row.stored_bytes() + row.unpacked_bytes() + size_of::<Row>();
                rows.push(row);
                if bytes >= READ_BYTES {
                    break;
                }
            }
            Ok(rows)
        })?;
        self.bytes_read.fetch_add(rows.iter().map(Row::stored_bytes).sum::<usize>() as u64, Ordering::Relaxed);
        if let Some(Row { index: last, .. }) = rows.last() {
            // Only a b-tree whose keys are out of order could take us back, and round for ever.
            if last.last_sequence.cast_signed() < next {
                return Err(ReadError::Damaged("its rows are out of order".into()));
            }
            self.position = Some(last.last_sequence.cast_signed());
        }
        Ok(rows)
    }

    /// Takes each row that is left.
    pub fn each_row(&mut self, mut take: impl FnMut(Row) -> Result<(), ReadError>) -> Result<(), ReadError> {
        loop {
            let rows = self.next_rows(Period::ALWAYS)?;
            if rows.is_empty() {
                return Ok(());
            }
            rows.into_iter().try_for_each(&mut take)?;
        }
    }

    /// Has [`Self::next_rows`] go on from the row that holds this receipt.
    pub fn seek(&mut self, sequence: u64) {
        self.position = sequence.cast_signed().checked_sub(1);
    }

    /// The index columns of up to `most` rows that end before this receipt, from the latest back.
    pub fn indices_before(&mut self, sequence: u64, most: usize) -> Result<Vec<Index>, ReadError> {
        let query =
            format!("SELECT {INDEX} FROM batches WHERE last_sequence < ?1 ORDER BY last_sequence DESC LIMIT ?2");
        let (before, most) = (i64::try_from(sequence).unwrap_or(i64::MAX), most.min(INDICES_A_READ) as i64);
        let found: Vec<Index> =
            self.read(|connection| connection.prepare_cached(&query)?.query_map((before, most), index)?.collect())?;
        let is_in_order = |index: &Index| index.first_sequence <= index.last_sequence && index.last_sequence < sequence;
        if found.iter().all(is_in_order) {
            Ok(found)
        } else {
            Err(ReadError::Damaged("its rows are out of order".into()))
        }
    }

    /// From its earliest event to its latest, by the running totals.
    pub fn period(&mut self) -> Result<Option<Period>, ReadError> {
        self.indices_before(u64::MAX, 1)?.pop().map_or(Ok(None), |last| Ok(last.totals()?.period))
    }

    /// The row that holds a receipt.
    pub fn row_of(&mut self, sequence: u64) -> Result<Row, ReadError> {
        let query = format!("SELECT {COLUMNS} FROM batches WHERE last_sequence >= ?1 ORDER BY last_sequence LIMIT 1");
        let dictionary = self.dictionary()?;
        let found = self.read(|connection| {
            connection.prepare_cached(&query)?.query_one([sequence.cast_signed()], |it| row(it, &dictionary)).optional()
        })?;
        found.filter(|row| row.index.first_sequence <= sequence).ok_or_else(|| absent(sequence))
    }

    /// What the first receipt claims, unchecked.
    pub fn claimed_first(&mut self) -> Result<Receipt, ReadError> {
        self.claimed(1)
    }

    /// What the first receipt says, unchecked. It reads no body, so damage to one does not matter.
    pub fn claimed_start_alone(&mut self) -> Result<Start, ReadError> {
        let start = self.claimed_first()?.issuer.runtime.witness.start;
        start.map(|start| *start).ok_or_else(|| ReadError::Damaged("it has no start".into()))
    }

    /// What the first receipt says, and the text of its rules, unchecked.
    pub fn claimed_start(&mut self) -> Result<(Start, Vec<u8>), ReadError> {
        Ok((self.claimed_start_alone()?, self.row_of(1)?.unpack()?.receipts()?[0].body.to_vec()))
    }

    /// What the last receipt claims, unchecked.
    pub fn claimed_last(&mut self) -> Result<Receipt, ReadError> {
        let length = self.length()?;
        self.claimed(length)
    }

    /// The issuer that the first receipt names. It proves nothing.
    pub fn claimed_issuer(&mut self) -> Result<Identity, ReadError> {
        let did = self.claimed_first()?.issuer.id;
        Identity::from_did(did.as_str()).ok_or_else(|| ReadError::Damaged("its issuer is not a did:key".into()))
    }

    /// The receipt at `sequence`, if one of the keys signed it. This says nothing of the others.
    pub fn verified(&mut self, sequence: u64, lineage: &Lineage) -> Result<Verified, ReadError> {
        self.parse(sequence, |parsed| parsed.verify_in(lineage))
    }

    /// How many receipts the index columns say there are.
    pub fn length(&mut self) -> Result<u64, ReadError> {
        let query = "SELECT coalesce(max(last_sequence), 0) FROM batches";
        self.read(|connection| connection.query_one(query, [], |row| row.get(0))).map(i64::cast_unsigned)
    }

    /// Empty if the first row is damaged, which shows when that row is read.
    fn dictionary(&mut self) -> Result<Arc<[u8]>, ReadError> {
        if self.dictionary.is_none() {
            let query = "SELECT receipts FROM batches ORDER BY last_sequence LIMIT 1";
            let first: Option<Vec<u8>> =
                self.read(|connection| connection.query_one(query, [], |row| row.get(0)).optional())?;
            self.dictionary = first.map(|first| super::batch::decompress(&first, &[]).unwrap_or_default().into());
        }
        Ok(self.dictionary.clone().unwrap_or_default())
    }

    /// What a receipt claims, unchecked.
    pub fn claimed(&mut self, sequence: u64) -> Result<Receipt, ReadError> {
        self.parse(sequence, |parsed| Ok(parsed.claimed()))
    }

    fn parse<T>(&mut self, sequence: u64, take: impl Fn(Unverified) -> Result<T, Fault>) -> Result<T, ReadError> {
        let row = self.row_of(sequence)?;
        let (lines, place) = (row.lines()?, sequence - row.index.first_sequence);
        let line = lines.split(|byte| *byte == b'\n').nth(place as usize).ok_or_else(|| absent(sequence))?;
        Unverified::parse(line)
            .and_then(take)
            .map_err(|fault| ReadError::Damaged(format!("receipt {sequence}: {fault}")))
    }

    /// Checks the b-tree, so that a search cannot find other rows than a scan does.
    pub fn check_pages(&mut self) -> Result<(), ReadError> {
        let verdict: String =
            self.read(|connection| connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0)))?;
        if verdict == "ok" { Ok(()) } else { Err(ReadError::Damaged(verdict)) }
    }

    /// Makes what a crashed writer left as durable as the receipt that is about to name it.
    pub fn make_durable(&self) -> io::Result<()> {
        [sqlite::log_of(&self.path), self.path.clone()].iter().try_for_each(|path| match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            file => file?.sync_all(),
        })
    }

    fn read<T>(&mut self, query: impl Fn(&Connection) -> rusqlite::Result<T>) -> Result<T, ReadError> {
        for _ in 0..ATTEMPTS {
            let (connection, stamp) = match self.snapshot.take() {
                Some((connection, stamp)) => (Ok(connection), stamp),
                None => {
                    let stamp = self.stamp()?;
                    (self.connect(&stamp), stamp)
                }
            };
            let outcome = connection.and_then(|mut connection| {
                let value = sqlite::ration_steps(&mut connection, &self.path).and_then(|()| query(&connection));
                Ok((value.map_err(|error| self.failure(error))?, connection))
            });
            if self.stamp()? == stamp {
                let (value, connection) = outcome?;
                self.snapshot = Some((connection, stamp));
                return Ok(value);
            }
        }
        Err(ReadError::Unreadable(anyhow!("{} changes faster than it can be read: try again", self.path.display())))
    }

    fn stamp(&self) -> Result<Stamp, ReadError> {
        const LOG_HEADER_BYTES: u64 = 32;
        let log = sqlite::log_of(&self.path);
        let mut header = Vec::new();
        let log_header =
            match open_for_reading(&log).and_then(|log| log.take(LOG_HEADER_BYTES).read_to_end(&mut header)) {
                Ok(_) => Some(header),
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                Err(error) => return Err(ReadError::unreadable(&log, error)),
            };
        let file = self.path.metadata().map_err(|error| ReadError::unreadable(&self.path, error))?;
        Ok(Stamp { file: (file.len(), file.mtime(), file.mtime_nsec()), log_header })
    }

    fn connect(&self, stamp: &Stamp) -> Result<Connection, ReadError> {
        let uri = sqlite::uri(&self.path, stamp.log_header.as_ref().is_some_and(|header| !header.is_empty()));
        let identify = || {
            let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
            let mut connection = sqlite::connect_unlocked(Path::new(&uri), flags)?;
            sqlite::distrust(&connection, MAX_BATCH_BYTES)?;
            sqlite::ration_steps(&mut connection, &self.path)?;
            let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
            let (application, format) = (pragma("application_id")?, pragma("user_version")?);
            let query = "SELECT count(*) = 1 AND min(sql) = ?1 FROM sqlite_schema";
            let our_table = connection.query_one(query, [schema::TABLE], |row| row.get::<_, Option<bool>>(0))?;
            Ok((connection, application, format, our_table))
        };
        let (connection, application, format, our_table) = identify().map_err(|error| self.failure(error))?;
        if application == schema::APPLICATION_ID && format > FORMAT as i32 && !self.has_our_format {
            let path = self.path.display();
            let newer = anyhow!("{path} has format {format}, and this Witness reads up to {FORMAT}: upgrade it");
            return Err(ReadError::Unreadable(newer));
        }
        if (application, format, our_table) != (schema::APPLICATION_ID, FORMAT as i32, Some(true)) {
            return Err(ReadError::Damaged("its header or its tables are not a segment's".into()));
        }
        Ok(connection)
    }

    fn failure(&self, error: rusqlite::Error) -> ReadError {
        use ErrorCode::{CannotOpen, OutOfMemory, PermissionDenied, SystemIoFailure};
        match error.sqlite_error_code() {
            Some(CannotOpen | OutOfMemory | PermissionDenied | SystemIoFailure) => {
                ReadError::Unreadable(anyhow!("cannot read {}: {error}", self.path.display()))
            }
            _ => ReadError::Damaged(sqlite::fault(&error)),
        }
    }
}

fn absent(sequence: u64) -> ReadError {
    ReadError::Damaged(format!("it has no receipt {sequence}"))
}

fn index(columns: &rusqlite::Row) -> rusqlite::Result<Index> {
    Ok(Index {
        first_sequence: columns.get::<_, i64>(0)?.cast_unsigned(),
        last_sequence: columns.get::<_, i64>(1)?.cast_unsigned(),
        period: Period { from: Time(columns.get(2)?), until: Time(columns.get(3)?) },
        // Hundreds of these are held at once. Without its bytes, one that is too long is as damaged as any.
        totals: Some(columns.get_ref(4)?.as_blob()?)
            .filter(|it| it.len() <= MAX_TOTALS_BYTES)
            .unwrap_or_default()
            .into(),
    })
}

fn row(columns: &rusqlite::Row, dictionary: &Arc<[u8]>) -> rusqlite::Result<Row> {
    Ok(Row {
        index: index(columns)?,
        receipts: columns.get(5)?,
        dictionary: dictionary.clone(),
        bodies: columns.get(6)?,
        sealed: columns.get(7)?,
    })
}
