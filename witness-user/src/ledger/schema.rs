//! The one table of a segment.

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
