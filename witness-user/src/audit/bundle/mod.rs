//! Part of a ledger in one file, with all that it takes to check it.

mod check;
mod pack;

pub(super) use check::verify;
pub use pack::{Packed, Packing, Selection};

use super::completeness::is_gap;
use crate::event::{Period, Time};
use crate::receipt::{Receipt, repeats};

/// The longest that a repeat is held, and a minute in which to store it.
const LATEST_MICROSECONDS: i64 = repeats::LONGEST_WAIT.as_micros() as i64 + 60_000_000;

/// A receipt that is issued by then may still have events of the period.
fn horizon(period: Period) -> Time {
    period.until.plus(LATEST_MICROSECONDS)
}

/// Whether the receipt alone shows that it has nothing of the period. A gap does not say how far back it reaches.
fn comes_after(receipt: &Receipt, period: Period) -> bool {
    receipt.issuance_date.min(receipt.action().timestamp) > period.until
        && receipt.sequence() > 1
        && !is_gap(receipt.action().name.as_str())
}
