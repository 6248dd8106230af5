//! The overview of a ledger of any size, and where its latest part begins, from the rows' running totals.

use anyhow::Result;

use super::{Filter, Overview, Page, Reading, Segment};
use crate::event::{Kind, Period};
use crate::ledger::{ReadError, SegmentReader, Totals};

/// The latest part ends once it has this many. Together they can be read before anyone notices a wait.
const LATEST_RECEIPTS: u64 = 4000;
const LATEST_EVENTS: u64 = 60_000;

impl Reading {
    /// For a filter that asks only about time. Also returns the first damage that was met.
    pub fn overview(&self) -> Result<(Overview, Option<anyhow::Error>)> {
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

    /// The latest part of the reading, or `None` if that is all of it.
    pub fn latest(&self) -> Result<Option<Self>> {
        let (mut receipts, mut events) = (0u64, 0u64);
        for (place, &number) in self.segments.iter().enumerate().rev() {
            let mut first = None;
            let searched = self.ledger.read(number).and_then(|mut reader| {
                each_row_back(&mut reader, u64::MAX, self.filter.period, |row| {
                    if receipts >= LATEST_RECEIPTS || events >= LATEST_EVENTS {
                        first = Some(row.last_sequence + 1);
                        return Ok(false);
                    }
                    receipts = receipts.saturating_add(row.last_sequence - row.first_sequence + 1);
                    let total = |totals: &Totals| totals.tally.total(Kind::ALL);
                    events = events.saturating_add(total(row.after).saturating_sub(total(row.before)));
                    Ok(true)
                })
            });
            ReadError::unless_damaged(searched)?;
            if let Some(first) = first {
                let (segments, first_receipts) = (self.segments[place..].to_vec(), [(number, first)].into());
                return Ok(Some(Self { segments, first_receipts, ..self.clone() }));
            }
        }
        Ok(None)
    }
}

/// A row, with the totals on either side of it.
struct Step<'a> {
    first_sequence: u64,
    last_sequence: u64,
    period: Period,
    before: &'a Totals,
    after: &'a Totals,
}

/// Takes the rows up to the receipt `last` that overlap the period, from the latest back, while `take` says true.
fn each_row_back(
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
        next = before.map_or(0, |before| before.last_notable.min(next - 1));
    }
    for sequence in notable.into_iter().rev() {
        Page::of(segment, &reader.row_of(sequence)?, &Filter::default())?
            .events()
            .iter()
            .for_each(|recorded| overview.note(recorded.event, filter));
    }
    Ok(())
}
