//! What a writer finds in the ledger before it starts a segment: where the others ended, whether they answer to
//! their heads, and what went unwatched since.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use uuid::Uuid;

use crate::event::{Event, Gap, GapCause, Label, Time};
use crate::ledger::{Heads, Ledger, ReadError, StoredHead};
use crate::receipt::{Digest, End, Head, Idle, Lineage, Link, SegmentNumber, Stop, Unwatched};

/// One is enough to spoil the ledger, and a first receipt must stay small.
const MAX_MISSING: usize = 100;
/// Any more are named by the next segment.
const MAX_CLOSED: usize = 1000;

#[derive(Default)]
pub struct Survey {
    seen: BTreeMap<SegmentNumber, Seen>,
    /// The heads that the ledger falls short of.
    missing: Vec<End>,
    highest: u32,
}

struct Seen {
    first: Digest,
    scopes: Vec<Label>,
    boot: Label,
    /// The segments whose ends its first receipt names, and the one that it carries on.
    names: Vec<SegmentNumber>,
    continues: Option<SegmentNumber>,
    end: End,
    end_time: Time,
    /// If its writer crashed, from when events may be missing.
    unsure_from: Time,
    stop: Option<Stop>,
    live: bool,
}

impl Seen {
    fn has_ended(&self) -> bool {
        self.stop.is_some() || !self.live
    }
}

/// Why a segment is being started.
pub enum Since<'a> {
    Start {
        idle: &'a [Idle],
        boot: Option<&'a Boot>,
    },
    /// The ring goes on without a break from this segment, which was rolled, given up or handed over.
    Continuing {
        segment: SegmentNumber,
        unstored_from: Option<Time>,
    },
}

/// The machine has yet to start its services.
pub struct Boot {
    /// The id of the boot before this one.
    pub previous: Label,
    /// The scopes in which nothing runs.
    pub empty: Vec<Label>,
}

/// What a new segment must say of the time before it.
#[derive(Default)]
pub struct Between {
    pub closed: Vec<End>,
    pub gaps: Vec<Event>,
    pub unwatched: Vec<Unwatched>,
}

impl Survey {
    /// Call it under the keys' lock, so that no writer starts, rolls or stops meanwhile. A segment that had ended
    /// at the last call is not read again.
    pub fn update(&mut self, ledger: &Ledger, heads: &Heads, id: Uuid, lineage: &Lineage) -> Result<()> {
        let present: BTreeSet<_> = ledger.segments()?.into_iter().collect();
        let all: BTreeSet<_> = present.iter().copied().chain(heads.segments(id)?).collect();
        self.highest = all.last().map_or(0, |segment| segment.0);
        self.seen.retain(|segment, seen| seen.has_ended() && present.contains(segment));
        for segment in all {
            if self.seen.contains_key(&segment) {
                continue;
            }
            let head = if let StoredHead::Valid(head) = heads.read(id, segment, lineage)? { Some(head) } else { None };
            let looked = present.contains(&segment).then(|| look_at(ledger, segment, id, lineage, head));
            match looked.map(ReadError::unless_damaged).transpose()?.flatten() {
                Some(seen) => drop(self.seen.insert(segment, seen)),
                None => self.missing.extend(head.map(|head| head.end).filter(|end| !self.missing.contains(end))),
            }
            self.missing.truncate(MAX_MISSING);
        }
        Ok(())
    }

    /// A number that has a head is never given out again, even if its segment is gone.
    pub fn next_number(&self) -> Result<SegmentNumber> {
        self.highest.checked_add(1).map(SegmentNumber).context("the ledger has no numbers left: start another")
    }

    pub fn previous(&self) -> Option<Link> {
        self.seen.last_key_value().map(|(segment, seen)| Link { hash: seen.first, segment: *segment })
    }

    pub fn ends(&self) -> impl Iterator<Item = End> {
        self.seen.values().filter(|seen| seen.has_ended()).map(|seen| seen.end)
    }

    pub fn length_of(&self, segment: SegmentNumber) -> u64 {
        self.seen.get(&segment).map_or(0, |seen| seen.end.sequence)
    }

    pub fn missing(&self) -> Vec<End> {
        self.missing.clone()
    }

    pub fn between(&self, since: &Since, scopes: &[Label], boot: &Label, now: Time) -> Between {
        let named: BTreeSet<_> = self.seen.values().flat_map(|seen| &seen.names).collect();
        let continued = if let Since::Continuing { segment, .. } = since { Some(*segment) } else { None };
        let carried_on: BTreeSet<_> = self.seen.values().filter_map(|seen| seen.continues).chain(continued).collect();
        let gap = |cause, scope: &Label, from| Event::gap(now, Gap::new(cause, Some(scope.clone()), from, None));

        let (mut between, mut crashed) = (Between::default(), BTreeSet::new());
        let newly_ended = self.seen.iter().filter(|(segment, seen)| seen.has_ended() && !named.contains(segment));
        for (segment, seen) in newly_ended.take(MAX_CLOSED) {
            between.closed.push(seen.end);
            if seen.stop.as_ref().is_none_or(|stop| stop.continued) && !carried_on.contains(segment) {
                between.gaps.extend(seen.scopes.iter().map(|scope| gap(GapCause::Crash, scope, seen.unsure_from)));
                crashed.insert(*segment);
            }
        }

        let Since::Start { idle, boot: starting } = since else { return between };
        for scope in scopes {
            let writers = || self.seen.values().filter(|seen| seen.scopes.contains(scope));
            // Times order the writers of one boot; the clock of an earlier one may have been anywhere.
            let Some(last) = writers().max_by_key(|seen| (seen.boot == *boot, seen.end_time)) else { continue };
            let overlapped =
                last.boot == *boot && last.stop.is_some() && last.end_time >= now && last.end_time <= Time::now();
            if overlapped || crashed.contains(&last.end.segment) || writers().any(|seen| !seen.has_ended()) {
                continue;
            }
            let was_idle = |idle: &Idle| idle.scope == *scope && last.stop.iter().any(|stop| stop.idle.contains(idle));
            let was_shut_down = last.stop.iter().any(|stop| stop.shut_down.contains(scope));
            let was_off =
                starting.is_some_and(|it| was_shut_down && it.previous == last.boot && it.empty.contains(scope));
            if was_off || last.boot == *boot && idle.iter().any(was_idle) {
                between.unwatched.push(Unwatched { from: last.end_time, scope: scope.clone(), until: now });
            } else {
                between.gaps.push(gap(GapCause::Unwatched, scope, last.end_time));
            }
        }
        between
    }
}

/// Damaged, unless the segment is this ledger's and holds what its head signs.
fn look_at(
    ledger: &Ledger,
    segment: SegmentNumber,
    id: Uuid,
    lineage: &Lineage,
    head: Option<Head>,
) -> Result<Seen, ReadError> {
    let mut reader = ledger.read(segment)?.signed_by(head);
    let length = reader.length()?;
    let (first, last) = (reader.verified(1, lineage)?, reader.verified(length, lineage)?);
    let answers_to_head = match head {
        Some(Head { end, .. }) if end.sequence != length => reader.verified(end.sequence, lineage)?.end(segment) == end,
        Some(Head { end, .. }) => last.end(segment) == end,
        None => true,
    };
    let start = (first.receipt().statement().start.as_ref())
        .filter(|start| answers_to_head && (start.ledger, start.segment) == (id, segment))
        .ok_or_else(|| ReadError::Damaged("it is not the segment that was written".into()))?;
    let seen = Seen {
        first: first.hash(),
        scopes: start.scopes.clone(),
        boot: start.boot.clone(),
        names: start.closed.iter().map(|end| end.segment).collect(),
        continues: start.continues,
        end: last.end(segment),
        end_time: last.receipt().action().timestamp,
        unsure_from: start.unsure_from(first.receipt().action().timestamp, last.receipt().action().timestamp),
        stop: last.receipt().statement().stop.clone(),
        live: reader.was_live(),
    };
    if seen.stop.is_none() && !seen.live {
        reader.make_durable().map_err(|error| ReadError::Unreadable(error.into()))?;
    }
    Ok(seen)
}
