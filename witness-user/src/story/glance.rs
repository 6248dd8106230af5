//! The overview of a ledger of any size, from the rows' running totals.

use anyhow::Result;

use super::{Filter, Overview, Page, Reading, Recorded, Segment, Subject};
use crate::event::Period;
use crate::ledger::{ReadError, SegmentReader, Totals};

impl Reading {
    /// Its tally heeds only the filter's times. Also returns the first damage that was met.
    pub(super) fn overview(&self) -> Result<(Overview, Option<anyhow::Error>)> {
        let (mut overview, filter) = (Overview::default(), &self.filter);
        let damage = self.each_segment(|segment, reader| {
            overview.begin(segment, filter);
            let Some(last) = reader.indices_before(u64::MAX, 1)?.pop() else { return Ok(()) };
            let totals = last.totals()?;
            match totals.period {
                Some(period) if self.filter.period.holds(period) => overview.tally.add(&totals.tally),
                Some(period) if self.filter.period.overlaps(period) => {
                    count_part(segment, reader, self.filter.period, last.last_sequence, &mut overview)?
                }
                _ => return Ok(()),
            }
            list_notable(segment, reader, totals.last_notable, filter, &mut overview)
        })?;
        Ok((overview, damage))
    }
}

/// A row, with the totals on either side of it.
pub(super) struct Step<'a> {
    pub first_sequence: u64,
    pub last_sequence: u64,
    pub period: Period,
    pub before: &'a Totals,
    pub after: &'a Totals,
}

/// Takes the rows up to the receipt `last` that overlap the period, from the latest back, while `take` says true.
pub(super) fn each_row_back(
    reader: &mut SegmentReader,
    last: u64,
    period: Period,
    mut take: impl FnMut(Step) -> Result<bool, ReadError>,
) -> Result<(), ReadError> {
    let mut indices = reader.indices_before(last.saturating_add(1), usize::MAX)?.into_iter();
    let mut current = indices.next().map(|index| index.totals().map(|totals| (index, totals))).transpose()?;
    while let Some((index, after)) =
        current.take().filter(|(_, after)| after.period.is_some_and(|all| period.overlaps(all)))
    {
        if indices.len() == 0 {
            indices = reader.indices_before(index.first_sequence, usize::MAX)?.into_iter();
        }
        current = indices.next().map(|index| index.totals().map(|totals| (index, totals))).transpose()?;
        let (first_sequence, last_sequence, nothing) = (index.first_sequence, index.last_sequence, Totals::default());
        let before = current.as_ref().map_or(&nothing, |(_, totals)| totals);
        if period.overlaps(index.period)
            && !take(Step { first_sequence, last_sequence, period: index.period, before, after: &after })?
        {
            break;
        }
    }
    Ok(())
}

/// Only the rows that lie across an end of the period are unpacked.
fn count_part(
    segment: &Segment,
    reader: &mut SegmentReader,
    asked: Period,
    last: u64,
    overview: &mut Overview,
) -> Result<(), ReadError> {
    let mut across = Vec::new();
    each_row_back(reader, last, asked, |row| {
        if asked.holds(row.period) {
            overview.tally.add_between(&row.before.tally, &row.after.tally);
        } else {
            across.push(row.last_sequence);
        }
        Ok(true)
    })?;
    for sequence in across {
        let page = Page::of(segment, &reader.row_of(sequence)?, &Filter::default())?;
        let events = page.receipts.iter().flat_map(|covered| &covered.events).map(|numbered| &numbered.event);
        events.filter(|event| asked.overlaps(event.period())).for_each(|event| overview.tally.add_event(event));
    }
    Ok(())
}

fn list_notable(
    segment: &Segment,
    reader: &mut SegmentReader,
    last: u64,
    filter: &Filter,
    overview: &mut Overview,
) -> Result<(), ReadError> {
    let (mut notable, mut next) = (Vec::new(), last);
    while next != 0 {
        let index = reader.row_of(next)?.index;
        notable.extend(filter.period.overlaps(index.period).then_some(next));
        let before = reader.indices_before(index.first_sequence, 1)?.pop().map(|before| before.totals()).transpose()?;
        next = before.map_or(0, |before| before.last_notable.min(index.first_sequence.saturating_sub(1)));
    }
    let findings = Filter { subject: Some(Subject::Findings), ..Filter::default() };
    for sequence in notable.into_iter().rev() {
        let page = Page::of(segment, &reader.row_of(sequence)?, &findings)?;
        let is_notable = |recorded: &Recorded| recorded.event.actor.is_none() || !recorded.findings().is_empty();
        page.events_such(is_notable).into_iter().for_each(|recorded| overview.note(recorded, filter));
    }
    Ok(())
}
