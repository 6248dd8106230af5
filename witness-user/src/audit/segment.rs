//! Following one segment's chain from its first receipt until it ends or breaks.

use anyhow::Result;
use rayon::prelude::{IntoParallelRefIterator, ParallelIterator};
use uuid::Uuid;

use super::anchors::Marks;
use super::batch::{self, Failure, Sound};
use super::{Check, Reason};
use crate::event::{Event, Kind, Label, Period, Time};
use crate::ledger::{Ledger, ReadError, Row, Totals};
use crate::receipt::merkle::{Frontier, Root};
use crate::receipt::{Digest, End, FORMAT, Generation, Head, Identity, SegmentNumber, Start, Verified};

/// What one segment shows on its own, as far as it is good.
pub struct Followed {
    pub segment: SegmentNumber,
    pub live: bool,
    /// The first receipt's hash and time, and what it says.
    pub start: Option<(Digest, Time, Start)>,
    pub last: Option<Verified>,
    pub events: u64,
    /// Each with its receipt's sequence number.
    pub gaps: Vec<(u64, Event)>,
    /// The hash of the receipt that has the number of the head's.
    pub sought: Option<Digest>,
    pub broken: Option<Reason>,
    pub(super) marks: Marks,
    tree: Frontier,
    /// At the sizes of the marks.
    roots: Vec<Root>,
}

impl Followed {
    pub fn length(&self) -> u64 {
        self.last.as_ref().map_or(0, |last| last.receipt().sequence())
    }

    /// `None` if it is shorter.
    pub fn root_at(&self, size: u64) -> Option<Root> {
        let whole = Some(self.tree.root()).filter(|root| root.size == size);
        whole.or_else(|| self.roots.binary_search_by_key(&size, |root| root.size).ok().map(|place| self.roots[place]))
    }
}

/// What is known of a segment before it is read.
pub(super) struct Expected<'a> {
    pub ledger: Uuid,
    /// Those that may have signed it.
    pub keys: &'a [Generation],
    pub head: Option<Head>,
    pub marks: Marks,
}

struct Follower<'a> {
    followed: Followed,
    keys: &'a [Generation],
    ledger: Uuid,
    chain_id: Label,
    head: Option<Head>,
    next_ordinal: u64,
    totals: Totals,
}

/// An error means that the segment could not be read.
pub(super) fn follow(ledger: &Ledger, segment: SegmentNumber, expected: Expected) -> Result<Followed> {
    let Expected { ledger: id, keys, head, marks } = expected;
    let followed = Followed {
        segment,
        live: false,
        start: None,
        last: None,
        events: 0,
        gaps: Vec::new(),
        sought: None,
        broken: None,
        marks,
        tree: Frontier::default(),
        roots: Vec::new(),
    };
    let mut follower = Follower {
        followed,
        keys,
        ledger: id,
        chain_id: segment.chain_id(id),
        head,
        next_ordinal: 0,
        totals: Totals::default(),
    };
    let failure = match follower.read(ledger) {
        Ok(failure) => failure,
        Err(ReadError::Damaged(why)) => Some((Check::Format, why)),
        Err(ReadError::Unreadable(error)) => return Err(error),
    };
    let mut followed = follower.followed;
    followed.broken = failure.map(|(check, why)| Reason::altered(check, segment, why).at(followed.length() + 1));
    Ok(followed)
}

/// What a segment's writer found wrong with the ledger.
pub(super) fn confessed(start: &Start) -> Option<Reason> {
    let End { segment, sequence, .. } = start.missing.first()?;
    let text = format!("its writer found segment {segment} without the receipt {sequence} that a head had signed");
    Some(Reason::altered(Check::Heads, start.segment, text))
}

impl Follower<'_> {
    fn read(&mut self, ledger: &Ledger) -> Result<Option<Failure>, ReadError> {
        let mut reader = ledger.read(self.followed.segment)?.signed_by(self.head);
        self.followed.live = reader.was_live();
        // If the first receipt cannot be read, its batch will say why.
        let named = ReadError::unless_damaged(reader.claimed_first())
            .map_err(ReadError::Unreadable)?
            .map(|first| first.issuer.id);
        let key = self.keys.iter().find(|key| Some(key.identity.did()) == named.as_ref()).or(self.keys.first());
        let Some(Generation { identity, .. }) = key else {
            return Ok(Some((
                Check::Signatures,
                "the keys were rotated before it, and the note of that is missing".into(),
            )));
        };
        loop {
            let rows = reader.next_rows(Period::ALWAYS)?;
            if rows.is_empty() {
                break;
            }
            if let Err(failure) = self.take_rows(&rows, identity) {
                return Ok(Some(failure));
            }
        }
        reader.check_pages()?;
        Ok(self.followed.last.is_none().then(|| (Check::Sequence, "it is missing: the segment is empty".into())))
    }

    fn take_rows(&mut self, rows: &[Row], identity: &Identity) -> Result<(), Failure> {
        // Only rows that claim to follow on are unpacked, so that copies of one row cannot multiply the work.
        let mut expected = self.followed.length() + 1;
        let in_order = rows.iter().take_while(|row| {
            std::mem::replace(&mut expected, row.index.last_sequence.saturating_add(1)) == row.index.first_sequence
        });
        let (in_order, rest) = rows.split_at(in_order.count());
        let checked: Vec<_> = in_order.par_iter().map(|row| batch::check(row, identity)).collect();
        for (batch, row) in checked.into_iter().zip(in_order) {
            if let Some(ordinals) = batch.ordinals
                && std::mem::replace(&mut self.next_ordinal, ordinals.end) != ordinals.start
            {
                return Err((Check::Sequence, "its batch's events do not follow those before it".into()));
            }
            for Sound { verified, tally, period, .. } in &batch.receipts {
                let receipt = verified.receipt();
                self.totals.add(receipt.sequence(), tally, *period, !receipt.statement().findings.is_empty());
            }
            if batch.failure.is_none() && self.totals.encode() != row.index.totals {
                return Err((Check::Format, "its batch's totals do not match the receipts".into()));
            }
            batch.receipts.into_iter().try_for_each(|sound| self.take(sound))?;
            batch.failure.map_or(Ok(()), Err)?;
        }
        rest.first().map_or(Ok(()), |row| {
            Err((
                Check::Sequence,
                format!("it is missing: the next batch starts at receipt {}", row.index.first_sequence),
            ))
        })
    }

    fn take(&mut self, Sound { verified, tally, gaps, earliest, .. }: Sound) -> Result<(), Failure> {
        let broken = |why: &str| Err((Check::Chain, why.to_owned()));
        let (receipt, followed) = (verified.receipt(), &mut self.followed);
        let (position, statement) = (&receipt.subject.chain, receipt.statement());
        if position.chain_id != self.chain_id {
            return broken(&format!("it belongs to another segment or ledger ({})", position.chain_id));
        }
        if position.previous_receipt_hash != followed.last.as_ref().map(Verified::hash) {
            return broken("it does not link to the receipt before it");
        }
        if followed.last.as_ref().is_some_and(|last| last.receipt().statement().stop.is_some()) {
            return broken("it comes after the terminal receipt");
        }
        if position.terminal != statement.stop.as_ref().map(|_| true)
            || statement.start.is_some() != followed.last.is_none()
        {
            return broken("only the first receipt may start a segment, and only a terminal one stop it");
        }
        if let Some(start) = &statement.start {
            if (start.format, start.ledger, start.segment) != (FORMAT, self.ledger, followed.segment) {
                return broken("it starts another segment than its chain names");
            }
            followed.start = Some((verified.hash(), receipt.action().timestamp, Start::clone(start)));
        }
        if self.head.is_some_and(|head| head.end.sequence == position.sequence) {
            followed.sought = Some(verified.hash());
        }
        followed.tree.push(verified.hash());
        followed.roots.extend(followed.marks.has_size(position.sequence).then(|| followed.tree.root()));
        followed.marks.add(position.sequence, earliest, receipt.issuance_date);
        followed.events = followed.events.saturating_add(tally.total(Kind::ALL));
        followed.gaps.extend(gaps.into_iter().map(|gap| (position.sequence, gap)));
        followed.last = Some(verified);
        Ok(())
    }
}
