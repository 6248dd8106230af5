//! The answer to "is this record intact, is it complete, and is it anchored?"

use std::collections::BTreeSet;
use std::fmt::Display;

use super::Anchored;
use crate::event::{Label, Period, Time, words};
use crate::receipt::{Identity, Lineage, Pruned, Refusal, SegmentNumber, Unwatched};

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
        /// The receipts are those of the checkpoints that are kept with them.
        MerkleRoot = "merkle_root",
        PostQuantum = "post_quantum",
        Heads = "heads",
        Anchors = "anchors",
        Completeness = "completeness",
    }
}

impl Check {
    /// The one that a refused checkpoint fails.
    pub(super) fn of_refusal(refusal: Refusal, otherwise: Self) -> Self {
        match refusal {
            Refusal::OtherPostQuantumKey | Refusal::BadPostQuantumSignature => Self::PostQuantum,
            _ => otherwise,
        }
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

/// Why a check did not pass. One that was not made leaves the outcome proven, and its text is whole sentences.
#[derive(Clone, Debug)]
pub struct Reason {
    pub outcome: Outcome,
    pub check: Check,
    pub segment: Option<SegmentNumber>,
    pub sequence: Option<u64>,
    pub text: Label,
}

impl Reason {
    pub fn new(outcome: Outcome, check: Check, text: impl Display) -> Self {
        Self { outcome, check, segment: None, sequence: None, text: Label::new(text) }
    }

    pub(super) fn altered(check: Check, segment: SegmentNumber, text: impl Display) -> Self {
        Self { segment: Some(segment), ..Self::new(Outcome::Altered, check, text) }
    }

    pub(super) fn unproven(check: Check, segment: Option<SegmentNumber>, text: impl Display) -> Self {
        Self { segment, ..Self::new(Outcome::Unproven, check, text) }
    }

    pub(super) fn at(self, sequence: u64) -> Self {
        Self { sequence: Some(sequence), ..self }
    }
}

impl Display for Reason {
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
    /// Every receipt that was issued by then is covered by an anchor.
    pub anchored_through: Option<Time>,
    pub anchors: Vec<Anchored>,
    /// The calendars that have a checkpoint. That is no anchor.
    pub submitted_to: BTreeSet<Label>,
    pub pruned: Option<Pruned>,
    pub forgotten: Vec<SegmentNumber>,
    /// What else the reader should know, in whole sentences.
    pub notes: Vec<Label>,
    /// The evidence is chains of receipts, with no events.
    pub is_foreign: bool,
    /// It cannot show what came after it.
    pub is_excerpt: bool,
}

impl Verdict {
    pub(super) fn under(trusted: Option<&Lineage>) -> Self {
        Self { trusted: trusted.map(|lineage| lineage.last().identity.did().clone()), ..Self::default() }
    }

    /// For evidence that can only be held against the key that it names itself.
    pub(super) fn distrust(&mut self, claimed: Identity) -> Lineage {
        let text = format!("no trusted key: the ledger names {}, but anyone can make a key; give --key", claimed.did());
        self.reasons.push(Reason::unproven(Check::Signatures, None, text));
        claimed.into()
    }

    pub(super) fn note(&mut self, text: impl Display) {
        self.notes.push(Label::new(text));
    }

    pub(super) fn add_recorded(&mut self, period: Period) {
        self.recorded = Some(period.joined_to(self.recorded));
    }

    pub fn outcome(&self) -> Outcome {
        self.reasons.iter().map(|reason| reason.outcome).max().unwrap_or(Outcome::Proven)
    }

    /// Without a trusted key, anyone could have written the record, so it is not called intact.
    pub fn is_intact(&self) -> bool {
        self.trusted.is_some() && self.outcome() != Outcome::Altered
    }

    pub fn is_complete(&self) -> bool {
        self.outcome() == Outcome::Proven && self.reasons.iter().all(|reason| reason.check != Check::Completeness)
    }

    pub fn passed(&self, check: Check) -> bool {
        match check {
            Check::Completeness => self.is_complete(),
            _ => self.reasons.iter().all(|reason| reason.check != check),
        }
    }
}
