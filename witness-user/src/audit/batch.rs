//! Everything that can be checked within one batch. Batches are independent, so this runs on every core.

use std::ops::Range;

use rayon::prelude::{IntoParallelRefIterator, ParallelIterator};

use super::Check;
use crate::event::{Detail, Event, Kind, Period, Tally, Time};
use crate::ledger::{ReadError, Row, Stored};
use crate::receipt::block::{Allowance, Numbered};
use crate::receipt::{Digest, Fault, Identity, Unverified, Verified, seal};

pub type Failure = (Check, String);

/// A receipt whose signature holds, and whose body and sealed value are the signed ones.
pub struct Sound {
    pub verified: Verified,
    pub tally: Tally,
    pub period: Period,
    /// When its first event happened. A gap reaches back further.
    pub earliest: Time,
    pub gaps: Vec<Event>,
}

pub struct CheckedBatch {
    /// Up to the failure, if there is one.
    pub receipts: Vec<Sound>,
    /// `None` if it has no events.
    pub ordinals: Option<Range<u64>>,
    pub failure: Option<Failure>,
}

pub fn check(row: &Row, identity: &Identity) -> CheckedBatch {
    let mut receipts = Vec::new();
    match check_into(row, identity, &mut receipts) {
        Ok(ordinals) => CheckedBatch { receipts, ordinals, failure: None },
        Err(failure) => CheckedBatch { receipts, ordinals: None, failure: Some(failure) },
    }
}

fn check_into(row: &Row, identity: &Identity, receipts: &mut Vec<Sound>) -> Result<Option<Range<u64>>, Failure> {
    let malformed = |error| match error {
        ReadError::Damaged(why) => (Check::Format, why),
        ReadError::Unreadable(error) => (Check::Format, error.to_string()),
    };
    let batch = row.unpack().map_err(malformed)?;
    let stored = batch.receipts().map_err(malformed)?;
    let results: Vec<_> = stored.par_iter().map(|stored| check_receipt(stored, identity)).collect();

    let (mut ordinals, mut period) = (Vec::new(), None::<Period>);
    for (place, result) in results.into_iter().enumerate() {
        let (sound, its_ordinals) = result?;
        let sequence = sound.verified.receipt().sequence();
        if Some(sequence) != row.index.first_sequence.checked_add(place as u64) {
            return Err((Check::Sequence, format!("receipt {sequence} stands in its place")));
        }
        period = Some(sound.period.joined_to(period));
        receipts.push(sound);
        ordinals.extend(its_ordinals);
    }

    // These faults belong to the batch as a whole, so none of it counts as good.
    let last_sequence = receipts.last().map(|sound| sound.verified.receipt().sequence());
    if (Some(row.index.last_sequence), Some(row.index.period)) != (last_sequence, period) {
        receipts.clear();
        return Err((Check::Format, "its batch's index columns do not match the receipts".into()));
    }
    // Readers order events within a batch, so a batch that was split or joined at will could reorder them.
    ordinals.sort_by_key(|run| run.start);
    if ordinals.iter().any(Range::is_empty) || ordinals.array_windows().any(|[one, next]| one.end != next.start) {
        receipts.clear();
        return Err((Check::Sequence, "its batch's events do not follow one another".into()));
    }
    Ok(ordinals.first().zip(ordinals.last()).map(|(first, last)| first.start..last.end))
}

pub fn failure(fault: Fault) -> Failure {
    (if matches!(fault, Fault::Malformed(_)) { Check::Format } else { Check::Signatures }, fault.to_string())
}

fn check_receipt(stored: &Stored, identity: &Identity) -> Result<(Sound, Vec<Range<u64>>), Failure> {
    let verified = Unverified::parse(stored.line).and_then(|parsed| parsed.verify(identity)).map_err(failure)?;
    check_contents(verified, stored, seal::hash(stored.sealed))
}

/// With the runs of its events' ordinals.
pub fn check_contents(
    verified: Verified,
    stored: &Stored,
    sealed: Option<Digest>,
) -> Result<(Sound, Vec<Range<u64>>), Failure> {
    if !verified.receipt().commits_to(stored.body, sealed) {
        return Err((Check::EventBlocks, "its stored events or sealed arguments are not those it signs".into()));
    }
    let receipt = verified.receipt();
    let (mut tally, mut period) = (Tally::default(), Period::at(receipt.action().timestamp));
    let (mut ordinals, mut gaps, mut earliest) = (Vec::<Range<u64>>::new(), Vec::new(), period.from);
    let decoded = stored.each_event(receipt, &mut Allowance::default(), |Numbered { ordinal, event }| {
        tally.add_event(&event);
        (period, earliest) = (period.joined(event.period()), earliest.min(event.time));
        match ordinals.last_mut().filter(|run| run.end == ordinal && !run.is_empty()) {
            Some(run) => run.end = ordinal.wrapping_add(1),
            None => ordinals.push(ordinal..ordinal.wrapping_add(1)),
        }
        if matches!(event.detail, Detail::Gap(_)) {
            gaps.push(event);
        }
    });
    if decoded.is_none() || tally.total(Kind::ALL) != receipt.statement().events.unwrap_or(0) {
        return Err((Check::EventBlocks, "its block does not hold the events that it counts".into()));
    }
    Ok((Sound { tally, period, earliest, gaps, verified }, ordinals))
}
