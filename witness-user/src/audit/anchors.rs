//! How far the record is anchored, by whom, and how long after the events.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::event::{Label, Period, Time, words};
use crate::receipt::SegmentNumber;

/// Checkpoints are an hour apart at most, so an anchor that took twice as long was held up, or asked for again.
const LATE_MICROSECONDS: i64 = 2 * 3600 * 1_000_000;
/// An authority or a server may round its time down by this much.
const GRAIN_MICROSECONDS: i64 = 1_000_000;

words! {
    AnchorKind {
        TimeStamp = "time-stamp",
        Archive = "archive",
        File = "file",
    }
}

/// Someone other than the host, who vouches for a checkpoint.
#[derive(Clone)]
pub struct Anchor {
    pub kind: AnchorKind,
    pub by: Label,
    /// `None` if only the auditor knows since when.
    pub at: Option<Time>,
}

/// All that one party vouches for. The field names are those of `witness verify --json`.
#[derive(Serialize)]
pub struct Anchored {
    pub kind: AnchorKind,
    pub by: Label,
    pub through: Option<Time>,
    /// The longest time from an event to the first anchor that covers it.
    pub delay: Option<Period>,
    pub late: bool,
}

/// The times in a segment's receipts, summed up between the sizes at which an anchor may end.
#[derive(Default)]
pub(super) struct Marks {
    sizes: BTreeSet<u64>,
    marks: Vec<Mark>,
}

struct Mark {
    last: u64,
    /// From the earliest event to when the last receipt was issued.
    period: Period,
}

impl Marks {
    pub fn at(sizes: impl IntoIterator<Item = u64>) -> Self {
        // The next segment names the first receipt.
        Self { sizes: sizes.into_iter().chain([1]).collect(), marks: Vec::new() }
    }

    pub fn has_size(&self, size: u64) -> bool {
        self.sizes.contains(&size)
    }

    /// Takes the receipts in order.
    pub fn add(&mut self, sequence: u64, earliest: Time, issued: Time) {
        match self.marks.last_mut().filter(|mark| self.sizes.range(mark.last..sequence).next().is_none()) {
            Some(mark) => {
                *mark = Mark { last: sequence, period: Period { from: mark.period.from.min(earliest), until: issued } }
            }
            None => self.marks.push(Mark { last: sequence, period: Period { from: earliest, until: issued } }),
        }
    }
}

/// So many of a segment's receipts.
pub(super) type Prefix = (SegmentNumber, u64);

#[derive(Default)]
pub(super) struct Timeline {
    /// With what its first receipt commits to.
    segments: BTreeMap<SegmentNumber, (Vec<Mark>, Vec<Prefix>)>,
    pub anchors: Vec<(Prefix, Anchor)>,
}

impl Timeline {
    pub fn add(&mut self, segment: SegmentNumber, marks: Marks, commits_to: Vec<Prefix>) {
        self.segments.insert(segment, (marks.marks, commits_to));
    }

    /// For a segment that is not here. It began after the one before it did.
    pub fn add_unseen(&mut self, segment: SegmentNumber) {
        let before = self.segments.range(..segment).next_back().and_then(|(_, (marks, _))| marks.first());
        let period = Period::at(before.map_or(Time::MIN, |mark| mark.period.from));
        self.segments.insert(segment, (vec![Mark { last: u64::MAX, period }], Vec::new()));
    }

    /// The time through which all is anchored by someone, and each party's share. Delays count only in `asked`.
    pub fn conclude(mut self, asked: Period) -> (Option<Time>, Vec<Anchored>) {
        self.anchors.sort_by_key(|(_, anchor)| anchor.at.unwrap_or(Time::MAX));
        let parties: BTreeSet<_> = self.anchors.iter().map(|(_, anchor)| (anchor.kind, anchor.by.clone())).collect();
        let share = |(kind, by): (AnchorKind, Label)| {
            let (through, delay) = self.reach(|anchor| anchor.kind == kind && anchor.by == by, asked);
            Anchored { kind, by, through, delay, late: delay.is_some_and(|it| length(it) > LATE_MICROSECONDS) }
        };
        (self.reach(|_| true, asked).0, parties.into_iter().map(share).collect())
    }

    fn reach(&self, counts: impl Fn(&Anchor) -> bool, asked: Period) -> (Option<Time>, Option<Period>) {
        let (mut covered, mut latest, mut delay) = (BTreeMap::<_, usize>::new(), None, None::<Period>);
        let mut followed = BTreeSet::new();
        for (prefix, anchor) in self.anchors.iter().filter(|(_, anchor)| counts(anchor)) {
            let mut next = vec![*prefix];
            while let Some((segment, size)) = next.pop() {
                let Some((marks, commits_to)) = self.segments.get(&segment) else { continue };
                let covered = covered.entry(segment).or_default();
                // Each segment only once, since forged ones could name each other.
                if size > 0 && followed.insert(segment) {
                    next.extend(commits_to);
                }
                for Mark { period, .. } in marks[*covered..].iter().take_while(|mark| mark.last <= size) {
                    *covered += 1;
                    // The host's clock may be ahead, and nobody vouches for the future.
                    let at = anchor.at.map_or(Time::MAX, |at| at.plus(GRAIN_MICROSECONDS));
                    latest = latest.max(Some(period.until.min(at)));
                    let waited =
                        anchor.at.filter(|_| asked.overlaps(*period)).map(|until| Period { from: period.from, until });
                    delay = delay.into_iter().chain(waited).max_by_key(|it| length(*it));
                }
            }
        }
        let limits =
            self.segments.iter().filter_map(|(segment, (marks, _))| match covered.get(segment).copied().unwrap_or(0) {
                all if all == marks.len() => None,
                0 => Some(marks[0].period.from.plus(-1)),
                some => Some(marks[some - 1].period.until),
            });
        let first = self.segments.values().filter_map(|(marks, _)| Some(marks.first()?.period.from)).min();
        (
            latest
                .map(|latest| limits.fold(latest, Time::min))
                .filter(|through| Some(*through) >= first && *through != Time::MIN),
            delay,
        )
    }
}

fn length(period: Period) -> i64 {
    period.until.0.saturating_sub(period.from.0)
}

#[cfg(test)]
mod tests {
    use super::{Anchor, AnchorKind, LATE_MICROSECONDS, Marks, Timeline};
    use crate::event::{Label, Period, Time};
    use crate::receipt::SegmentNumber;

    /// Segment 1 has receipts at the times 1 to 3, and segment 2 at 11 to 13.
    fn reach(first_has_ended: bool, stamps: &[(u32, u64, i64)]) -> (Option<i64>, Option<i64>, bool) {
        let mut timeline = Timeline::default();
        for (segment, commits_to) in [(1, vec![]), (2, vec![(SegmentNumber(1), if first_has_ended { 3 } else { 1 })])] {
            let mut marks = Marks::at([2]);
            let time = |sequence| Time(i64::from(segment - 1) * 10 + sequence);
            (1..=3).for_each(|sequence| marks.add(sequence as u64, time(sequence), time(sequence)));
            timeline.add(SegmentNumber(segment), marks, commits_to);
        }
        let anchor = |at| Anchor { kind: AnchorKind::TimeStamp, by: Label::new("a"), at: Some(Time(at)) };
        timeline
            .anchors
            .extend(stamps.iter().map(|(segment, size, at)| ((SegmentNumber(*segment), *size), anchor(*at))));
        let (through, parties) = timeline.conclude(Period::ALWAYS);
        let waited_since = parties.first().and_then(|party| Some(party.delay?.from.0));
        (through.map(|time| time.0), waited_since, parties.iter().any(|party| party.late))
    }

    #[test]
    fn an_anchor_covers_the_segments_that_had_ended_and_no_other() {
        assert_eq!(reach(true, &[]).0, None);
        assert_eq!(reach(true, &[(1, 2, 5)]).0, Some(2));
        assert_eq!(reach(true, &[(2, 2, 20)]).0, Some(12));
        assert_eq!(reach(false, &[(2, 3, 20)]).0, Some(1));
    }

    #[test]
    fn forged_segments_that_name_each_other_are_followed_once() {
        let mut timeline = Timeline::default();
        for (segment, other) in [(1, 2), (2, 1)] {
            let mut marks = Marks::at([]);
            marks.add(5, Time(1), Time(1));
            timeline.add(SegmentNumber(segment), marks, vec![(SegmentNumber(other), 1)]);
        }
        let anchor = Anchor { kind: AnchorKind::File, by: Label::new("a"), at: None };
        timeline.anchors.push(((SegmentNumber(1), 1), anchor));
        assert_eq!(timeline.conclude(Period::ALWAYS).0, None);
    }

    #[test]
    fn the_delay_is_that_of_the_oldest_event_which_no_earlier_anchor_covers() {
        let late = LATE_MICROSECONDS + 5;
        assert_eq!(reach(true, &[(2, 3, late)]), (Some(13), Some(1), true));
        assert_eq!(reach(true, &[(2, 3, late), (1, 3, 4)]), (Some(13), Some(11), false));
    }
}
