//! The answer to "is this record intact, and is it complete?"

use crate::event::{Label, Period, words};
use crate::receipt::{SegmentNumber, Unwatched};

words! {
    Check {
        /// Files, tables, batches and index columns.
        Format = "format",
        /// No receipt or segment is missing or out of place.
        Sequence = "sequence",
        /// Each receipt and segment names the one before it.
        Chain = "chain",
        Signatures = "signatures",
        /// Events, rules, sealed values and data keys are those that were signed.
        EventBlocks = "event_blocks",
        Heads = "heads",
        Completeness = "completeness",
    }
}

/// Worst last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Proven,
    /// Nothing was found altered, but something cannot be shown.
    Unproven,
    Altered,
}

/// Why a check did not pass.
#[derive(Debug)]
pub struct Reason {
    pub outcome: Outcome,
    pub check: Check,
    pub segment: Option<SegmentNumber>,
    pub sequence: Option<u64>,
    pub text: Label,
}

impl Reason {
    pub(super) fn altered(check: Check, segment: SegmentNumber, text: impl std::fmt::Display) -> Self {
        Self { outcome: Outcome::Altered, check, segment: Some(segment), sequence: None, text: Label::new(text) }
    }

    pub(super) fn unproven(check: Check, segment: Option<SegmentNumber>, text: impl std::fmt::Display) -> Self {
        Self { outcome: Outcome::Unproven, check, segment, sequence: None, text: Label::new(text) }
    }

    pub(super) fn at(self, sequence: u64) -> Self {
        Self { sequence: Some(sequence), ..self }
    }
}

impl std::fmt::Display for Reason {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}: ", self.check)?;
        match (self.segment, self.sequence) {
            (Some(segment), Some(sequence)) => write!(formatter, "segment {segment}, receipt {sequence}: "),
            (Some(segment), None) => write!(formatter, "segment {segment}: "),
            (None, _) => Ok(()),
        }?;
        self.text.fmt(formatter)
    }
}

#[derive(Default)]
pub struct Verdict {
    /// In the order of the ledger.
    pub reasons: Vec<Reason>,
    /// The DID of the trusted key, if there is one.
    pub trusted: Option<Label>,
    pub segments: u64,
    pub live_segments: u64,
    /// Those that passed every check of their own segment.
    pub receipts: u64,
    pub events: u64,
    /// How many receipts come before the first alteration.
    pub good: u64,
    /// From the first start to the last receipt.
    pub recorded: Option<Period>,
    /// Time between recorders that is no gap.
    pub unwatched: Vec<Unwatched>,
    /// Scopes that may have gone on working after their last recorder stopped, until now.
    pub left: Vec<Unwatched>,
}

impl Verdict {
    pub fn outcome(&self) -> Outcome {
        self.reasons.iter().map(|reason| reason.outcome).max().unwrap_or(Outcome::Proven)
    }

    /// Without a trusted key, anyone could have written the record, so it is not called intact.
    pub fn is_intact(&self) -> bool {
        self.trusted.is_some() && self.outcome() != Outcome::Altered
    }

    pub fn is_complete(&self) -> bool {
        self.outcome() == Outcome::Proven
    }

    pub fn passed(&self, check: Check) -> bool {
        match check {
            Check::Completeness => self.is_complete(),
            _ => self.reasons.iter().all(|reason| reason.check != check),
        }
    }
}
