//! One batch of a ledger, unpacked and unchecked.

use std::sync::Arc;

use super::{Filter, Segment};
use crate::event::{Detail, Event, Label};
use crate::ledger::{ReadError, Row, Stored};
use crate::receipt::block::{Allowance, Numbered};
use crate::receipt::seal::{DataKey, Unsealed};
use crate::receipt::{Digest, Receipt, Unverified};

/// Why arguments cannot be shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Withheld {
    NoSecret,
    /// The data key is wrapped to another key, or does not open the value.
    Unopenable,
    NoDataKey,
    NotBundled,
    Discarded,
}

pub type Disclosure = Result<crate::event::Arguments, Withheld>;

#[derive(Clone)]
pub(super) enum Opener {
    Key(Arc<DataKey>),
    /// A bundle has arguments in clear, or not at all.
    InClear,
}

/// An exec's arguments, not yet opened.
pub struct Sealed {
    key: Result<Opener, Withheld>,
    sequence: u64,
    ciphertext: Vec<u8>,
    commitment: Digest,
    /// The masked command line, if it was signed in clear.
    pub preview: Option<Label>,
}

impl Sealed {
    pub fn open(&self) -> Disclosure {
        let unsealed = match self.key.clone()? {
            Opener::Key(key) => key.unseal(self.sequence, &self.ciphertext, self.commitment),
            Opener::InClear if self.ciphertext.is_empty() => return Err(Withheld::NotBundled),
            Opener::InClear => Unsealed::of(&self.ciphertext, self.commitment),
        };
        match unsealed {
            Some(Unsealed::Arguments(arguments)) => Ok(arguments),
            Some(Unsealed::Discarded) => Err(Withheld::Discarded),
            None => Err(Withheld::Unopenable),
        }
    }
}

/// One receipt, unchecked, and what it covers.
pub struct Covered {
    pub line: Vec<u8>,
    pub receipt: Receipt,
    pub events: Vec<Numbered>,
    sealed: Vec<u8>,
}

impl Covered {
    pub fn is_exec(&self) -> bool {
        self.events.first().is_some_and(|numbered| matches!(numbered.event.detail, Detail::Exec(_)))
    }
}

/// One batch.
pub struct Page<'a> {
    pub segment: &'a Segment,
    pub receipts: Vec<Covered>,
}

/// An event in its place.
#[derive(Clone, Copy)]
pub struct Recorded<'a> {
    pub segment: &'a Segment,
    pub ordinal: u64,
    pub event: &'a Event,
    pub receipt: &'a Receipt,
    sealed: &'a [u8],
}

impl<'a> Recorded<'a> {
    pub fn findings(&self) -> &'a [Label] {
        &self.receipt.statement().findings
    }

    /// Those of an exec, or the parameters of a claim or a query.
    pub fn arguments(&self) -> Option<Sealed> {
        let statement = self.receipt.statement();
        Some(Sealed {
            commitment: statement.arguments?,
            key: self.segment.key.clone(),
            sequence: self.receipt.sequence(),
            ciphertext: self.sealed.to_vec(),
            preview: statement.preview.clone(),
        })
    }
}

impl<'a> Page<'a> {
    /// Calls that cannot pass the filter may be left out.
    pub(super) fn of(segment: &'a Segment, row: &Row, filter: &Filter) -> Result<Self, ReadError> {
        Self::of_stored(segment, row.unpack()?.receipts()?, filter)
    }

    pub(super) fn of_stored(segment: &'a Segment, all: Vec<Stored>, filter: &Filter) -> Result<Self, ReadError> {
        let mut allowance = Allowance::default();
        let receipts = all.into_iter().map(|stored| {
            let receipt = Unverified::parse(stored.line)?.claimed();
            let mut events = Vec::new();
            let keep = |it: Numbered| {
                events.extend((it.event.detail.call().is_none() || filter.may_pass(&it.event)).then_some(it))
            };
            if !filter.rules_out(&receipt, stored.body) {
                stored
                    .each_event(&receipt, &mut allowance, keep)
                    .ok_or_else(|| ReadError::Damaged("a block cannot be decoded".into()))?;
            }
            Ok(Covered { line: stored.line.to_vec(), receipt, events, sealed: stored.sealed.to_vec() })
        });
        Ok(Self { segment, receipts: receipts.collect::<Result<_, ReadError>>()? })
    }

    /// In the order in which they happened.
    pub fn events(&self) -> Vec<Recorded<'_>> {
        self.events_such(|_| true)
    }

    pub fn events_such(&self, is_wanted: impl Fn(&Recorded) -> bool) -> Vec<Recorded<'_>> {
        let all = self.receipts.iter().flat_map(|covered| self.events_of(covered));
        let mut events: Vec<_> = all.filter(is_wanted).collect();
        events.sort_by_key(|recorded| recorded.ordinal);
        events
    }

    /// The calls that pass, and all else, since that tells who made them. Each comes with whether it passes.
    pub fn for_story(&self, filter: &Filter) -> Vec<(Recorded<'_>, bool)> {
        let is_call = |recorded: &Recorded| recorded.event.detail.call().is_some();
        let events = self.events_such(|recorded| !is_call(recorded) || filter.passes(*recorded));
        events.into_iter().map(|recorded| (recorded, is_call(&recorded) || filter.passes(recorded))).collect()
    }

    pub fn events_of<'b>(&'b self, covered: &'b Covered) -> impl Iterator<Item = Recorded<'b>> {
        let (segment, receipt, sealed) = (self.segment, &covered.receipt, &covered.sealed[..]);
        (covered.events.iter()).map(move |Numbered { ordinal, event }| Recorded {
            segment,
            ordinal: *ordinal,
            event,
            receipt,
            sealed,
        })
    }
}
