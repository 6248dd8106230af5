//! Each row's running totals for its segment, from which a reader can sum up a ledger without reading it.

use serde::{Deserialize, Serialize};

use super::ReadError;
use crate::event::{Kind, Period, Tally};

/// No signature covers them. A verifier works them out again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub tally: Tally,
    pub period: Option<Period>,
    /// The latest receipt that every summary must list, or zero. The row before its own leads to the one before.
    pub last_notable: u64,
}

impl Totals {
    /// Takes the next receipt.
    pub fn add(&mut self, sequence: u64, tally: &Tally, period: Period, has_findings: bool) {
        self.tally.add(tally);
        self.period = Some(period.joined_to(self.period));
        if has_findings || tally.total(&[Kind::Gap, Kind::Clock, Kind::Resume, Kind::Pause]) > 0 {
            self.last_notable = sequence;
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        postcard::to_vec(self).expect("every sequence in it has a known length")
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, ReadError> {
        postcard::from_bytes(bytes).map_err(|_| ReadError::Damaged("a batch's totals cannot be read".into()))
    }
}
