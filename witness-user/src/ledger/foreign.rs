//! Files of receipts that others wrote: JSON lines, or the SQLite store of the Agent Receipts SDKs.

use std::io::{BufReader, Read};
use std::path::Path;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};

use super::{ReadError, next_line, open_for_reading, sqlite};
use crate::receipt::foreign::Foreign;

const MAX_RECEIPT_BYTES: usize = 1 << 20;
const BYTES_AT_ONCE: usize = 1 << 20;
const MAX_COLUMNS: u32 = 64;
const IS_UNUSUAL: &str = "SELECT (SELECT count(*) > ?1 OR max(hidden) FROM pragma_table_xinfo('receipts')) OR EXISTS (
    SELECT 1 FROM pragma_index_list('receipts') AS list, pragma_index_xinfo(list.name) WHERE partial OR cid = -2)";
const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";
const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";

/// What a file of evidence is, by its first bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    Bundle,
    Store,
    Lines,
}

impl FileKind {
    /// `None` for anything but a file.
    pub fn of(path: &Path) -> anyhow::Result<Option<Self>> {
        if !path.is_file() {
            return Ok(None);
        }
        let mut start = Vec::new();
        (open_for_reading(path).and_then(|file| file.take(16).read_to_end(&mut start)))
            .map_err(|error| super::cannot_read(path, error))?;
        Ok(Some(match start {
            _ if start.starts_with(ZSTD_MAGIC) => Self::Bundle,
            _ if start == SQLITE_MAGIC => Self::Store,
            _ => Self::Lines,
        }))
    }
}

/// One receipt, not yet parsed.
pub struct ForeignRow {
    /// Its line, or its row.
    pub number: u64,
    pub json: Vec<u8>,
    /// A store's other columns, by which its own tools search.
    index: Vec<(String, String)>,
}

impl ForeignRow {
    /// The first column that says something else than the receipt.
    pub fn false_column(&self, receipt: &Foreign) -> Option<&str> {
        let position = &receipt.position;
        let is_false = |(column, value): &&(String, String)| match column.as_str() {
            "id" => value != receipt.text("/id"),
            "chain_id" => value != position.chain_id.as_str(),
            "sequence" => *value != position.sequence.to_string(),
            "action_type" => value != receipt.action("type"),
            "tool_name" | "risk_level" | "timestamp" => value != receipt.action(column),
            "status" => value != receipt.status(),
            "issuer_id" => value != receipt.issuer(),
            "principal_id" => value != receipt.text("/credentialSubject/principal/id"),
            "receipt_hash" => *value != receipt.hash.to_string(),
            "previous_receipt_hash" => value != position.previous_receipt_hash.as_deref().unwrap_or_default(),
            _ => false,
        };
        self.index.iter().find(is_false).map(|(column, _)| column.as_str())
    }
}

/// Hands over a few rows at a time, each chain's in order, while `take` says true.
pub fn each_chunk(
    path: &Path,
    kind: FileKind,
    mut take: impl FnMut(Vec<ForeignRow>) -> anyhow::Result<bool>,
) -> Result<(), ReadError> {
    let (mut chunk, mut bytes) = (Vec::new(), 0);
    let mut add = |row: ForeignRow| {
        let columns = row.index.iter().map(|column| size_of_val(column) + column.0.len() + column.1.len());
        bytes += row.json.len() + size_of::<ForeignRow>() + columns.sum::<usize>();
        chunk.push(row);
        if bytes < BYTES_AT_ONCE {
            return Ok(true);
        }
        bytes = 0;
        take(std::mem::take(&mut chunk)).map_err(ReadError::Unreadable)
    };
    let read = if kind == FileKind::Store { each_row(path, &mut add) } else { each_line(path, &mut add) };
    if !chunk.is_empty() {
        take(chunk).map_err(ReadError::Unreadable)?;
    }
    read
}

type Add<'a> = &'a mut dyn FnMut(ForeignRow) -> Result<bool, ReadError>;

fn each_line(path: &Path, add: Add) -> Result<(), ReadError> {
    let unreadable = |error| ReadError::unreadable(path, error);
    let (mut file, mut is_first) = (BufReader::new(open_for_reading(path).map_err(unreadable)?), true);
    for number in 1.. {
        let Some(line) = next_line(&mut file, MAX_RECEIPT_BYTES).map_err(unreadable)? else { break };
        let json = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii().to_vec();
        if json.is_empty() {
            continue;
        }
        if std::mem::take(&mut is_first) && !(json.starts_with(b"{") && json.ends_with(b"}")) {
            return Err(ReadError::Unreadable(anyhow::anyhow!(
                "{} is not a ledger's directory, a bundle, a store of receipts, or UTF-8 text with one receipt a line",
                path.display()
            )));
        }
        if !add(ForeignRow { number, json, index: Vec::new() })? {
            break;
        }
    }
    Ok(())
}

fn each_row(path: &Path, add: Add) -> Result<(), ReadError> {
    let damaged = |error: rusqlite::Error| ReadError::Damaged(sqlite::fault(&error));
    sqlite::check_companions(path).map_err(ReadError::Damaged)?;
    let connection = open_store(path).map_err(damaged)?;
    let is_table = "SELECT count(*) FROM pragma_table_list('receipts') WHERE type = 'table'";
    if connection.query_one(is_table, [], |row| row.get::<_, i64>(0)).map_err(damaged)? == 0 {
        let advice = "has no table of receipts; for a segment, name its ledger's directory";
        return Err(ReadError::Unreadable(anyhow::anyhow!("{} {advice}", path.display())));
    }
    // One step of an expression could take hours, or gigabytes.
    if connection.query_one(IS_UNUSUAL, [MAX_COLUMNS], |row| row.get(0)).map_err(damaged)? {
        let why = format!(
            "has computed columns or indices, or more than {MAX_COLUMNS} columns, as no store of receipts does"
        );
        return Err(ReadError::Unreadable(anyhow::anyhow!("{} {why}", path.display())));
    }
    // An index that lacks a row would hide it from us, or from the store's own tools.
    let pages: String =
        connection.query_row("PRAGMA integrity_check(receipts)", [], |row| row.get(0)).map_err(damaged)?;
    if pages != "ok" {
        return Err(ReadError::Damaged(pages));
    }
    let mut query = connection.prepare("SELECT * FROM receipts ORDER BY chain_id, sequence").map_err(damaged)?;
    let columns: Vec<String> = query.column_names().map(str::to_lowercase).collect();
    let (mut rows, mut number) = (query.query([]).map_err(damaged)?, 0);
    while let Some(row) = rows.next().map_err(damaged)? {
        let text = |(place, column): (usize, &String)| match row.get_ref_unwrap(place) {
            ValueRef::Null => (column.clone(), String::new()),
            ValueRef::Integer(number) => (column.clone(), number.to_string()),
            ValueRef::Text(text) => (column.clone(), String::from_utf8_lossy(text).into_owned()),
            other => (column.clone(), format!("a {}", other.data_type())),
        };
        let mut index: Vec<_> = columns.iter().enumerate().map(text).collect();
        let json = index.extract_if(.., |(column, _)| column == "receipt_json").next().unwrap_or_default().1.into();
        number += 1;
        if !add(ForeignRow { number, json, index })? {
            break;
        }
    }
    Ok(())
}

fn open_store(path: &Path) -> rusqlite::Result<Connection> {
    // A store that is in use has a log, and must be read under SQLite's own locks.
    let uri = sqlite::uri(path, ["wal", "journal"].iter().any(|suffix| sqlite::companion(path, suffix).exists()));
    let mut connection =
        Connection::open_with_flags(uri, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)?;
    sqlite::distrust(&connection, 2 * MAX_RECEIPT_BYTES)?;
    sqlite::ration_steps(&mut connection, path)?;
    Ok(connection)
}
