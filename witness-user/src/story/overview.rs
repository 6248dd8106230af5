//! The totals of a reading, and all that qualifies them.

use std::collections::BTreeSet;

use super::{Filter, Findings, Recorded, Segment};
use crate::audit::{Abandoned, Coverage};
use crate::event::{Detail, Gap, Hold, Label, Period, Tally, Time};
use crate::receipt::Unwatched;

#[derive(Default)]
pub struct Overview {
    /// The part of the period in question that segments cover.
    pub recorded: Option<Period>,
    pub live: bool,
    pub scopes: BTreeSet<Label>,
    /// Of the events that passed the filter, and of all braking.
    pub tally: Tally,
    /// Of the events that passed the filter.
    pub findings: Findings,
    /// Each with its end. Listed whatever else the filter asks for, as are the next two.
    pub gaps: Vec<(Gap, Time)>,
    pub unwatched: Vec<Unwatched>,
    /// When the clock was stepped, and by how many microseconds.
    pub steps: Vec<(Time, i64)>,
    /// Each pause, resumption and thaw.
    pub holds: Vec<(Time, Hold)>,
    coverage: Coverage,
}

impl Overview {
    pub(super) fn begin(&mut self, segment: &Segment, filter: &Filter) {
        let (asked, start) = (filter.period, &segment.start);
        self.coverage.add(start, segment.ending.clone());
        if !start.scopes.iter().any(|scope| filter.takes_scope(scope)) {
            return;
        }
        let in_question =
            |it: &&Unwatched| filter.takes_scope(&it.scope) && asked.overlaps(Period::between(it.from, it.until));
        self.unwatched.extend(start.unwatched.iter().filter(in_question).cloned());
        let covered = Period::between(segment.started, if segment.live { Time::now() } else { segment.ended });
        if asked.overlaps(covered) {
            let covered = Period { from: covered.from.max(asked.from), until: covered.until.min(asked.until) };
            self.recorded = Some(covered.joined_to(self.recorded));
            self.live |= segment.ending.is_recording();
            self.scopes.extend(start.scopes.iter().filter(|scope| filter.takes_scope(scope)).cloned());
        }
    }

    pub(super) fn add(&mut self, recorded: Recorded, filter: &Filter, passes: bool) {
        let event = recorded.event;
        self.note(recorded, filter);
        if passes || matches!(event.detail, Detail::Brake { .. }) && filter.is_about(event) {
            self.tally.add_event(event);
        }
    }

    /// Lists the event if it bears on any answer.
    pub(super) fn note(&mut self, recorded: Recorded, filter: &Filter) {
        let event = recorded.event;
        for rule in recorded.findings().iter().filter(|rule| filter.takes_rule(rule, recorded.segment)) {
            if filter.passes(recorded) {
                self.findings.add(recorded, rule);
            }
        }
        match &event.detail {
            Detail::Gap(gap) if filter.is_about(event) => self.gaps.push((Gap::clone(gap), event.time)),
            Detail::Clock { microseconds } if filter.is_about(event) => self.steps.push((event.time, *microseconds)),
            Detail::Hold(hold) if filter.is_about(event) => self.holds.push((event.time, Hold::clone(hold))),
            _ => {}
        }
    }

    pub fn gap_count(&self, filter: &Filter) -> usize {
        self.gaps.len() + self.abandoned(filter).len()
    }

    pub fn abandoned(&self, filter: &Filter) -> Vec<Abandoned> {
        self.coverage.abandoned(filter.period, true).into_iter().filter(|it| filter.takes_scope(&it.scope)).collect()
    }

    pub fn left(&self, filter: &Filter) -> Vec<Unwatched> {
        self.coverage.left(filter.period).into_iter().filter(|it| filter.takes_scope(&it.scope)).collect()
    }
}
