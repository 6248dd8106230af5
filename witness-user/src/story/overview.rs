//! The totals of a reading, and all that qualifies them.

use std::collections::{BTreeMap, BTreeSet};

use super::{Filter, Recorded, Segment};
use crate::event::{Detail, Gap, Kind, Label, Period, Status, Time};
use crate::receipt::{SegmentNumber, Unwatched};

#[derive(Default)]
pub struct Overview {
    /// The part of the period in question that segments cover.
    pub recorded: Option<Period>,
    pub live: bool,
    pub scopes: BTreeSet<Label>,
    /// Of the events that passed the filter.
    pub counts: BTreeMap<(Kind, Status), u64>,
    /// Each with its end. Listed whatever else the filter asks for.
    pub gaps: Vec<(Gap, Time)>,
    pub unwatched: Vec<Unwatched>,
    /// Segments with no end and no writer, which no later recorder has accounted for yet.
    pub abandoned: BTreeMap<SegmentNumber, Time>,
}

impl Overview {
    pub fn begin(&mut self, segment: &Segment, filter: &Filter) {
        let (asked, start) = (filter.period, &segment.start);
        self.abandoned.retain(|number, _| start.closed.iter().all(|end| end.segment != *number));
        if filter.scope.as_ref().is_some_and(|scope| !start.scopes.contains(scope)) {
            return;
        }
        if !segment.closed && !segment.live && segment.ended <= asked.until {
            self.abandoned.insert(segment.number, segment.ended);
        }
        let in_question = |unwatched: &&Unwatched| asked.overlaps(Period::between(unwatched.from, unwatched.until));
        self.unwatched.extend(start.unwatched.iter().filter(in_question).cloned());
        let covered = Period::between(segment.started, if segment.live { Time::now() } else { segment.ended });
        if asked.overlaps(covered) {
            let covered = Period { from: covered.from.max(asked.from), until: covered.until.min(asked.until) };
            self.recorded = Some(self.recorded.map_or(covered, |earlier| earlier.joined(covered)));
            self.live |= segment.live && !segment.closed;
            self.scopes.extend(start.scopes.iter().cloned());
        }
    }

    pub fn add(&mut self, recorded: Recorded, filter: &Filter, passes: bool) {
        let event = recorded.event;
        match &event.detail {
            Detail::Gap(gap) if filter.is_about(event) => self.gaps.push((gap.clone(), event.time)),
            detail if passes => {
                let count = self.counts.entry((detail.kind(), detail.status())).or_default();
                *count = count.saturating_add(event.count());
            }
            _ => {}
        }
    }

    pub fn count(&self, kind: Kind, status: Status) -> u64 {
        self.counts.get(&(kind, status)).copied().unwrap_or(0)
    }
}
