//! Whether anything of the period in question may be missing.

use std::sync::LazyLock;

use super::segment::Followed;
use super::{Abandoned, Check, Coverage, Ending, Outcome, Reason, Verdict};
use crate::event::{Detail, Event, Label, Period, Time};
use crate::receipt::SegmentNumber;
use crate::rules::{Class, Rules};

#[derive(Default)]
pub(super) struct Completeness {
    coverage: Coverage,
    /// Whether any of the period was recorded.
    watched: bool,
}

impl Completeness {
    /// Takes the segments in order.
    pub fn add(&mut self, followed: &Followed, is_unbroken: bool, asked: Period, verdict: &mut Verdict) {
        let (Some((_, started, start)), Some(last)) = (&followed.start, &followed.last) else { return };
        if is_unbroken {
            self.coverage.add(start, Ending::of(start, *started, last.receipt(), followed.live));
        }
        if !start.scopes.is_empty() {
            let recorded = Period::between(*started, last.receipt().issuance_date);
            verdict.add_recorded(recorded);
            self.watched |=
                asked.overlaps(if followed.live { recorded.joined(Period::at(Time::now())) } else { recorded });
        }
        for unwatched in &start.unwatched {
            if asked.overlaps(Period::between(unwatched.from, unwatched.until)) {
                verdict.unwatched.push(unwatched.clone());
                self.watched = true;
            }
        }
        for (sequence, event) in followed.gaps.iter().filter(|(_, event)| asked.overlaps(event.period())) {
            verdict.reasons.extend(gap(event, followed.segment, *sequence));
            self.watched = true;
        }
    }

    /// `has_grown` says that there may be newer segments than those that were taken.
    pub fn conclude(mut self, asked: Period, has_grown: bool, verdict: &mut Verdict) {
        for Abandoned { segment, scope, from } in self.coverage.abandoned(asked, has_grown) {
            let text =
                format!("its recorder ended without warning, so events of {scope} may be missing from {from} on");
            verdict.reasons.push(Reason::unproven(Check::Completeness, Some(segment), text));
            self.watched = true;
        }
        verdict.left = self.coverage.left(asked);
        if !self.watched && verdict.outcome() != Outcome::Altered {
            let text = "no recorder was running at any time in the period that was asked about";
            verdict.reasons.push(Reason::unproven(Check::Completeness, None, text));
        }
    }
}

pub(super) fn gap(event: &Event, segment: SegmentNumber, sequence: u64) -> Option<Reason> {
    let Detail::Gap(gap) = &event.detail else { return None };
    let scope = gap.scope.as_ref().map_or_else(String::new, |scope| format!(" in {scope}"));
    let text = format!("a gap{scope} from {} to {}: {}", gap.from, event.time, gap.explanation());
    Some(Reason::unproven(Check::Completeness, Some(segment), text).at(sequence))
}

/// Whether a receipt of this action type says that events may be missing.
pub(super) fn is_gap(action: &str) -> bool {
    static NAMES: LazyLock<[Label; 2]> =
        LazyLock::new(|| [Class::Loss, Class::Gap].map(|class| Rules::built_in().action(class).name.clone()));
    NAMES.iter().any(|name| name.as_str() == action)
}
