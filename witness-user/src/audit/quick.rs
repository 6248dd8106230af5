//! What can be checked at once: all of a small ledger, and of a large one that each segment still has the receipt that
//! its head signs.

use anyhow::Result;

use super::{Check, Provenance, Question, Reason, Verdict};
use crate::ledger::{Ledger, ReadError, StoredHead};
use crate::receipt::SegmentNumber;

/// So much is verified in about a second.
const QUICK_RECEIPTS: u64 = 25_000;
const QUICK_EVENTS: u64 = 750_000;
const QUICK_CHECKPOINTS: usize = 1000;

pub enum Quick {
    All(Box<Verdict>),
    Ends(Ends),
}

pub enum Ends {
    /// This says nothing of the receipts before them.
    Signed,
    /// There is no trusted key, or a segment has no head.
    Unchecked,
    Altered(Reason),
}

pub fn check_quickly(question: &Question) -> Result<Quick> {
    let is_large = question.ledger.directory().is_dir() && !is_small(&question.ledger)?;
    Ok(if is_large { Quick::Ends(check_ends(question)?) } else { Quick::All(Box::new(super::verify(question)?)) })
}

fn is_small(ledger: &Ledger) -> Result<bool> {
    let (mut receipts, mut events) = (0u64, 0u64);
    for segment in ledger.segments()? {
        let size = ledger.read(segment).and_then(|mut reader| {
            let last = reader.indices_before(u64::MAX, 1)?.pop();
            last.map_or(Ok((0, 0)), |last| Ok((last.last_sequence, last.totals()?.tally.stored)))
        });
        let (more_receipts, more_events) = ReadError::unless_damaged(size)?.unwrap_or_default();
        (receipts, events) = (receipts.saturating_add(more_receipts), events.saturating_add(more_events));
        if receipts > QUICK_RECEIPTS || events > QUICK_EVENTS {
            return Ok(false);
        }
    }
    Ok(ledger.checkpoints()?.0.len() <= QUICK_CHECKPOINTS)
}

fn check_ends(Question { ledger, provenance, trusted, .. }: &Question) -> Result<Ends> {
    let (Some(lineage), Provenance::Host(heads)) = (trusted, provenance) else { return Ok(Ends::Unchecked) };
    let id = ledger.id(heads, lineage)?.unwrap_or_default();
    let (with_heads, segments) = (heads.segments(id)?, ledger.segments()?);
    let mut ends = Ends::Signed;
    let first = ledger.first_kept(&segments, Some(lineage))?;
    for segment in (first.0..=with_heads.last().max(segments.last()).map_or(0, |last| last.0)).map(SegmentNumber) {
        let altered = |text: &str| Ok(Ends::Altered(Reason::altered(Check::Heads, segment, text)));
        if segments.binary_search(&segment).is_err() {
            return altered("it is missing from the ledger");
        }
        let head = match heads.read(id, segment, lineage)? {
            StoredHead::Valid(head) => Some(head),
            StoredHead::Invalid => return altered("its head is not one that the key signed for it"),
            StoredHead::Absent => None,
        };
        let is_sound = ledger.read(segment).and_then(|reader| {
            let mut reader = reader.signed_by(head);
            let first = reader.verified(1, lineage)?;
            let last = reader.verified(head.map_or(1, |head| head.end.sequence), lineage)?;
            Ok(first.receipt().statement().start.as_ref().is_some_and(|start| start.missing.is_empty())
                && head.is_none_or(|head| head.end == last.end(segment)))
        });
        if ReadError::unless_damaged(is_sound)? != Some(true) {
            return altered("its ends are not those that were signed");
        }
        ends = if head.is_some() { ends } else { Ends::Unchecked };
    }
    Ok(ends)
}
