//! Going through a ledger, one batch at a time.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::audit::Ending;
use crate::event::{Event, Label, Period, Time};
use crate::ledger::{Ledger, ReadError, Row, SegmentReader};
use crate::receipt::block::Numbered;
use crate::receipt::seal::{DataKey, DisclosureSecret, Unsealed};
use crate::receipt::{Digest, Receipt, SegmentNumber, Start, Unverified};

pub struct Reading {
    pub ledger: Ledger,
    pub segments: Vec<SegmentNumber>,
    /// Batches that lie outside it are skipped unread.
    pub period: Period,
    pub secret: Option<DisclosureSecret>,
}

/// What a segment's two ends say.
pub struct Segment {
    pub number: SegmentNumber,
    pub start: Start,
    pub started: Time,
    /// When its last receipt was issued.
    pub ended: Time,
    pub live: bool,
    pub ending: Ending,
    key: Result<Arc<DataKey>, Withheld>,
}

/// Why arguments cannot be shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Withheld {
    NoSecret,
    /// The data key is gone, is wrapped to another key, or does not open the value.
    Unopenable,
    Discarded,
}

pub type Disclosure = Result<crate::event::Arguments, Withheld>;

/// An exec's arguments, not yet opened.
pub struct Sealed {
    key: Result<Arc<DataKey>, Withheld>,
    sequence: u64,
    ciphertext: Vec<u8>,
    commitment: Digest,
    /// The masked command line, if it was signed in clear.
    pub preview: Option<Label>,
}

impl Sealed {
    pub fn open(&self) -> Disclosure {
        match self.key.clone()?.unseal(self.sequence, &self.ciphertext, self.commitment) {
            Some(Unsealed::Arguments(arguments)) => Ok(arguments),
            Some(Unsealed::Discarded) => Err(Withheld::Discarded),
            None => Err(Withheld::Unopenable),
        }
    }
}

/// One receipt, unchecked, and what it covers.
pub struct Covered<'a> {
    pub line: &'a [u8],
    pub receipt: Receipt,
    pub body: &'a [u8],
    pub events: Vec<Numbered>,
    sealed: &'a [u8],
}

/// One batch.
pub struct Page<'a> {
    pub segment: &'a Segment,
    pub receipts: Vec<Covered<'a>>,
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

impl Recorded<'_> {
    /// `None` except for an exec.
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

impl Page<'_> {
    /// In the order in which they happened.
    pub fn events(&self) -> Vec<Recorded<'_>> {
        let mut events: Vec<_> = self.receipts.iter().flat_map(|covered| self.events_of(covered)).collect();
        events.sort_by_key(|recorded| recorded.ordinal);
        events
    }

    pub fn events_of<'b>(&'b self, covered: &'b Covered) -> impl Iterator<Item = Recorded<'b>> {
        let (segment, receipt, sealed) = (self.segment, &covered.receipt, covered.sealed);
        (covered.events.iter()).map(move |Numbered { ordinal, event }| Recorded {
            segment,
            ordinal: *ordinal,
            event,
            receipt,
            sealed,
        })
    }
}

pub enum Visit<'a> {
    Begin(&'a Segment),
    Page(&'a Page<'a>),
    End(&'a Segment),
}

impl Reading {
    /// All of a ledger, with nothing unsealed.
    pub fn of(ledger: Ledger) -> Result<Self> {
        Ok(Self { segments: ledger.existing_segments()?, ledger, period: Period::ALWAYS, secret: None })
    }

    /// The labels that what was typed can mean: a whole label, its last part with or without `.service`, or a uid.
    pub fn scopes_named(&self, typed: &str) -> Result<Vec<Label>> {
        let first =
            |segment: &SegmentNumber| self.ledger.read(*segment).and_then(|mut reader| reader.claimed_first()).ok();
        let starts = self.segments.iter().filter_map(first).filter_map(|first| first.issuer.runtime.witness.start);
        let known: BTreeSet<_> = starts.flat_map(|start| start.scopes).collect();
        let typed = typed.trim_end_matches('/');
        let is_meant = |label: &&Label| {
            let last = label.as_str().rsplit(['/', ':']).next().unwrap_or_default();
            [label.as_str(), last, last.trim_end_matches(".service")].contains(&typed)
        };
        let meant: Vec<_> = known.iter().filter(is_meant).cloned().collect();
        let listed = || known.iter().take(20).map(Label::as_str).collect::<Vec<_>>().join(", ");
        ensure!(!meant.is_empty(), "the ledger has no scope called {typed}: it has {}", listed());
        Ok(meant)
    }

    /// Visits segment after segment. One that is damaged does not hide the others: the first such is returned.
    pub fn visit(&self, mut visitor: impl FnMut(Visit) -> Result<()>) -> Result<Option<anyhow::Error>> {
        let mut damage = Ledger::first_hole(&self.ledger.segments()?);
        for number in &self.segments {
            match self.visit_segment(*number, &mut visitor) {
                Ok(()) => {}
                Err(ReadError::Unreadable(error)) => return Err(error),
                Err(damaged) => drop(damage.get_or_insert(damaged.in_segment(*number))),
            }
        }
        Ok(damage)
    }

    fn visit_segment(
        &self,
        number: SegmentNumber,
        visitor: &mut impl FnMut(Visit) -> Result<()>,
    ) -> Result<(), ReadError> {
        let mut visitor = |visit: Visit| visitor(visit).map_err(ReadError::Unreadable);
        let mut reader = self.ledger.read(number)?;
        let segment = self.describe(number, &mut reader)?;
        visitor(Visit::Begin(&segment))?;
        loop {
            let rows = reader.next_rows(self.period)?;
            if rows.is_empty() {
                return visitor(Visit::End(&segment));
            }
            rows.iter().try_for_each(|row| with_page(&segment, row, |page| visitor(Visit::Page(page))))?;
        }
    }

    fn describe(&self, number: SegmentNumber, reader: &mut SegmentReader) -> Result<Segment, ReadError> {
        let (first, last) = (reader.claimed_first()?, reader.claimed_last()?);
        let start = first.statement().start.as_deref().ok_or_else(|| ReadError::Damaged("it has no start".into()))?;
        let key = match &self.secret {
            _ if start.discard_arguments => Err(Withheld::Discarded),
            None => Err(Withheld::NoSecret),
            Some(secret) => (self.ledger.wrapped_key(number).map_err(ReadError::Unreadable)?)
                .and_then(|wrapped| DataKey::unwrap(&wrapped, secret, &first.subject.chain.chain_id))
                .map(Arc::new)
                .ok_or(Withheld::Unopenable),
        };
        Ok(Segment {
            number,
            start: start.clone(),
            started: first.action().timestamp,
            ended: last.issuance_date,
            live: reader.was_live(),
            ending: Ending::of(&last, reader.was_live()),
            key,
        })
    }
}

fn with_page(segment: &Segment, row: &Row, take: impl FnOnce(&Page) -> Result<(), ReadError>) -> Result<(), ReadError> {
    let batch = row.unpack()?;
    let receipts = batch.receipts()?.into_iter().map(|stored| {
        let receipt = Unverified::parse(stored.line).map_err(|fault| ReadError::Damaged(fault.to_string()))?.claimed();
        let events = stored.events(&receipt).ok_or_else(|| ReadError::Damaged("a block cannot be decoded".into()))?;
        Ok(Covered { line: stored.line, receipt, body: stored.body, events, sealed: stored.sealed })
    });
    take(&Page { segment, receipts: receipts.collect::<Result<_, ReadError>>()? })
}
