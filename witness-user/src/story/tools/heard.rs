//! Claims as they were recorded, with their parameters if those can be opened.

use std::sync::Arc;

use anyhow::Result;

use crate::event::{Actor, Claim, Detail, Kind, Parameters, Period, Time};
use crate::receipt::ReceiptId;
use crate::story::glance::each_row_back;
use crate::story::{Filter, Page, Reading, Recorded, Visit};

/// A view of the latest commands reads no more than about so many.
const LATEST: u64 = 10_000;

pub struct Heard {
    pub time: Time,
    /// `None` for an entry of a transcript that no recorder signed.
    pub receipt: Option<ReceiptId>,
    pub sender: Option<Arc<Actor>>,
    pub claim: Claim,
    pub parameters: Option<Parameters>,
}

impl Heard {
    pub fn of(recorded: Recorded, filter: &Filter) -> Option<Self> {
        let Detail::Claim(claim) = &recorded.event.detail else { return None };
        filter.takes_scope(&claim.scope).then(|| Self {
            time: recorded.event.time,
            receipt: Some(recorded.receipt.id),
            sender: recorded.event.actor.clone(),
            claim: Claim::clone(claim),
            parameters: recorded.arguments().and_then(|sealed| Parameters::of(&sealed.open().ok()?)),
        })
    }

    /// A claim is recorded a little late, so the agent's own date is the better one unless it is far off.
    pub fn when(&self) -> Time {
        let slack = if self.claim.transcript().is_some() { i64::MAX } else { 60_000_000 };
        let is_likely = |dated: &Time| (0..=slack).contains(&self.time.0.saturating_sub(dated.0));
        self.claim.dated.filter(is_likely).unwrap_or(self.time)
    }
}

impl Reading {
    /// The latest claims of a period, from only the rows that have any. Damage is told by the reading itself.
    pub(in crate::story) fn claims(&self, period: Period) -> Result<Vec<Heard>> {
        let (mut heard, only_claims) = (Vec::new(), Filter { period, kinds: vec![Kind::Claim], ..Filter::default() });
        let mut take = |page: &Page| {
            let passing = page.events_such(|recorded| only_claims.passes(*recorded));
            heard.extend(passing.into_iter().filter_map(|recorded| Heard::of(recorded, &self.filter)));
        };
        if self.is_bundle {
            let visitor = |visit: Visit| {
                if let Visit::Page(page) = visit {
                    take(page);
                }
                Ok(())
            };
            Self { filter: only_claims.clone(), ..self.clone() }.visit(visitor)?;
            return Ok(heard);
        }
        let mut left = LATEST;
        Self { segments: self.segments.iter().rev().copied().collect(), ..self.clone() }.each_segment(
            |segment, reader| {
                let mut rows = Vec::new();
                each_row_back(reader, u64::MAX, period, |row| {
                    let [before, after] = [row.before, row.after].map(|totals| totals.tally.total(&[Kind::Claim]));
                    rows.extend((after > before && left > 0).then_some(row.first_sequence));
                    left = left.saturating_sub(after.saturating_sub(before));
                    Ok(before > 0 && left > 0)
                })?;
                rows.into_iter().rev().try_for_each(|row| {
                    take(&Page::of(segment, &reader.row_of(row)?, &only_claims)?);
                    Ok(())
                })
            },
        )?;
        Ok(heard)
    }
}
