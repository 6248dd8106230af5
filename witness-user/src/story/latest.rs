//! Where the latest commands of a ledger of any size begin, from the rows' running totals.

use std::collections::BTreeMap;

use anyhow::Result;

use super::glance::each_row_back;
use super::{Commands, Filter, Page, Reading};
use crate::event::Kind;
use crate::ledger::ReadError;
use crate::receipt::SegmentNumber;

/// Enough to fill a screen, after the agent's own have been folded.
const COMMANDS: u64 = 50;
/// So much can be read before anyone notices a wait, and is always read.
const LITTLE: Size = Size { receipts: 2500, events: 40_000 };
/// So much is read if it holds the latest commands whole.
const MUCH: Size = Size { receipts: 20_000, events: 300_000 };

#[derive(Clone, Copy, Default)]
struct Size {
    receipts: u64,
    events: u64,
}

impl Size {
    fn reaches(self, limit: Self) -> bool {
        self.receipts >= limit.receipts || self.events >= limit.events
    }
}

/// A segment, and a receipt in it.
type Place = (SegmentNumber, u64);

pub(super) struct Latest {
    /// It is read whole.
    tail: Reading,
    /// Earlier rows in which commands begin, from the earliest. Only their processes are read.
    beginnings: BTreeMap<SegmentNumber, Vec<u64>>,
}

impl Reading {
    /// `None` if it is all of the reading.
    pub(super) fn latest(&self) -> Result<Option<Latest>> {
        let (mut size, mut commands, mut beginnings) = (Size::default(), 0u64, Vec::<Place>::new());
        // Where the least tail begins, and the one that has the earliest command so far.
        let (mut least, mut whole) = (None::<Place>, None::<Place>);
        let is_done = |size: Size, commands| commands >= COMMANDS && size.reaches(LITTLE);
        for &segment in self.segments.iter().rev() {
            let searched = self.ledger.read(segment).and_then(|mut reader| {
                each_row_back(&mut reader, u64::MAX, self.filter.period, |row| {
                    let (before, after, place) = (&row.before.tally, &row.after.tally, (segment, row.first_sequence));
                    size.receipts = size.receipts.saturating_add(row.last_sequence - row.first_sequence + 1);
                    size.events = size.events.saturating_add(after.stored.saturating_sub(before.stored));
                    least = least.or(size.reaches(LITTLE).then_some(place));
                    if after.commands > before.commands && commands < COMMANDS {
                        commands = commands.saturating_add(after.commands - before.commands);
                        beginnings.push(place);
                        whole = if size.reaches(MUCH) { whole } else { Some(place) };
                    }
                    Ok(!is_done(size, commands) && (before.commands > 0 || !size.reaches(MUCH)))
                })
            });
            ReadError::unless_damaged(searched)?;
            if is_done(size, commands) {
                break;
            }
        }
        let Some(least) = least.filter(|_| size.reaches(MUCH) || is_done(size, commands)) else { return Ok(None) };
        let (first, receipt) = whole.map_or(least, |whole| whole.min(least));
        let segments = self.segments.iter().copied().filter(|segment| *segment >= first).collect();
        let tail = Self { segments, first_receipts: [(first, receipt)].into(), ..self.clone() };
        let mut latest = Latest { tail, beginnings: BTreeMap::new() };
        for (segment, row) in beginnings.into_iter().rev().filter(|place| *place < (first, receipt)) {
            latest.beginnings.entry(segment).or_default().push(row);
        }
        Ok(Some(latest))
    }
}

impl Latest {
    pub(super) fn gather(&self, commands: &mut Commands) -> Result<Option<anyhow::Error>> {
        let filter = Filter { kinds: vec![Kind::Fork, Kind::Exec, Kind::Exit], ..self.tail.filter.clone() };
        let earlier = Reading { segments: self.beginnings.keys().copied().collect(), ..self.tail.clone() };
        let damage = earlier.each_segment(|segment, reader| {
            for row in &self.beginnings[&segment.number] {
                let page = Page::of(segment, &reader.row_of(*row)?, &filter)?;
                page.for_story(&filter).into_iter().for_each(|(recorded, passes)| commands.add(recorded, passes));
            }
            Ok(())
        })?;
        commands.all_mut().for_each(|command| command.is_whole = false);
        let later_damage = self.tail.gather(commands, None)?;
        commands.all_mut().for_each(|command| command.is_whole &= command.opening.is_some());
        Ok(damage.or(later_damage))
    }
}
