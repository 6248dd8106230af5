//! How the watch over each scope ended. A later recorder of a scope signs what it missed; until there is one,
//! only this says so.

use std::collections::BTreeMap;

use crate::event::{Label, Period, Time};
use crate::receipt::{Receipt, SegmentNumber, Start, Stop, TRANSIENT_SCOPE_PREFIX, Unwatched};

/// How a segment ends.
#[derive(Clone)]
pub struct Ending {
    time: Time,
    unsure_from: Time,
    stop: Option<Stop>,
    live: bool,
}

impl Ending {
    pub fn of(start: &Start, started: Time, last: &Receipt, live: bool) -> Self {
        let time = last.action().timestamp;
        Self { time, unsure_from: start.unsure_from(started, time), stop: last.statement().stop.clone(), live }
    }

    /// For a segment of which only a part is here.
    pub fn out_of_sight(time: Time) -> Self {
        Self { time, unsure_from: time, stop: Some(Stop::continued()), live: false }
    }

    pub fn is_recording(&self) -> bool {
        self.live && self.stop.as_ref().is_none_or(|stop| stop.continued)
    }
}

/// A scope whose recorder ended without warning.
pub struct Abandoned {
    pub segment: SegmentNumber,
    pub scope: Label,
    pub from: Time,
}

/// For each scope, the last of its segments, unless an earlier one is still being written.
#[derive(Default)]
pub struct Coverage(BTreeMap<Label, (SegmentNumber, Ending)>);

impl Coverage {
    /// Takes the segments in order.
    pub fn add(&mut self, start: &Start, ending: Ending) {
        // A single command's scope is never watched again, so the gap that a later recorder signs is all there is.
        self.0.retain(|scope, (segment, _)| {
            !(is_transient(scope) && start.closed.iter().any(|end| end.segment == *segment))
        });
        for scope in &start.scopes {
            let goes_on = |(segment, earlier): &(SegmentNumber, Ending)| {
                earlier.is_recording() && start.continues != Some(*segment)
            };
            if !self.0.get(scope).is_some_and(goes_on) {
                self.0.insert(scope.clone(), (start.segment, ending.clone()));
            }
        }
    }

    /// `has_grown` says that there are newer segments than those that were taken, in which a writer may have gone on.
    pub fn abandoned(&self, asked: Period, has_grown: bool) -> Vec<Abandoned> {
        let is_abandoned =
            |ending: &Ending| !ending.live && ending.stop.as_ref().is_none_or(|stop| stop.continued && !has_grown);
        let abandoned =
            self.0.iter().filter(|(_, (_, ending))| is_abandoned(ending) && ending.unsure_from <= asked.until);
        abandoned
            .map(|(scope, (segment, ending))| Abandoned {
                segment: *segment,
                scope: scope.clone(),
                from: ending.unsure_from,
            })
            .collect()
    }

    /// The scopes whose recorder was stopped on purpose while they were not known to be idle.
    pub fn left(&self, asked: Period) -> Vec<Unwatched> {
        let left = self.0.iter().filter(|(scope, (_, ending))| {
            let was_busy = |stop: &Stop| !stop.continued && stop.idle.iter().all(|idle| idle.scope != **scope);
            !is_transient(scope) && ending.stop.as_ref().is_some_and(was_busy) && ending.time <= asked.until
        });
        left.map(|(scope, (_, ending))| Unwatched { from: ending.time, scope: scope.clone(), until: Time::now() })
            .collect()
    }
}

fn is_transient(scope: &Label) -> bool {
    scope.as_str().starts_with(TRANSIENT_SCOPE_PREFIX)
}
