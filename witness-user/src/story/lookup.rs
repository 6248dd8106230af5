//! Finding one receipt, or one command, without decoding the rest.

use std::collections::BTreeSet;
use std::ops::Bound;

use anyhow::Result;
use memchr::memmem::Finder;
use rayon::prelude::{IntoParallelRefIterator, ParallelIterator};

use super::tools::{Pairing, WIDEST_MICROSECONDS};
use super::{Command, Commands, Covered, Filter, Page, Reading, Started, Visit};
use crate::event::{CommandId, Detail, Kind, Period, Time};
use crate::ledger::{ReadError, Row, SegmentReader};
use crate::receipt::{Receipt, ReceiptId, SegmentNumber, Unverified};

/// Events reach the ring nearly in the order of their times, so an exec is this close to where its time says.
const ROWS_ASTRAY: usize = 3;

#[derive(Clone, Copy)]
pub struct Located {
    pub id: ReceiptId,
    segment: SegmentNumber,
    sequence: u64,
}

impl Located {
    pub fn place(self) -> (SegmentNumber, u64) {
        (self.segment, self.sequence)
    }
}

impl Reading {
    /// The receipts whose ids start with these hex digits, and the first damage.
    pub fn locate(&self, digits: &str) -> Result<(Vec<Located>, Option<anyhow::Error>)> {
        let start = format!("\"id\":\"urn:receipt:{}", &digits[..digits.len().min(8)]);
        let (start, mut found) = (Finder::new(&start), Vec::new());
        if self.is_bundle {
            let damage = self.visit(|visit| {
                if let Visit::Page(Page { segment, receipts }) = visit {
                    found.extend(
                        receipts.iter().filter_map(|covered| located(&covered.receipt, segment.number, digits)),
                    );
                }
                Ok(())
            })?;
            return Ok((found, damage));
        }
        let damage = self.each_segment(|segment, reader| {
            let search = |row: &Row| {
                let lines = row.lines()?;
                let receipts = start.find_iter(&lines).filter_map(|at| {
                    let from = memchr::memrchr(b'\n', &lines[..at]).map_or(0, |newline| newline + 1);
                    Some(Unverified::parse(lines[from..].split(|byte| *byte == b'\n').next()?).ok()?.claimed())
                });
                Ok(receipts.filter_map(|receipt| located(&receipt, segment.number, digits)).collect())
            };
            loop {
                let rows = reader.next_rows(Period::ALWAYS)?;
                if rows.is_empty() {
                    return Ok(());
                }
                found.extend(rows.par_iter().map(search).collect::<Result<Vec<Vec<_>>, ReadError>>()?.concat());
            }
        })?;
        Ok((found, damage))
    }

    pub fn with_receipt<T>(&self, at: Located, take: impl FnOnce(&Page, &Covered) -> Result<T>) -> Result<T> {
        if self.is_bundle {
            let (mut take, mut taken) = (Some(take), None);
            self.visit_while(|visit| {
                if let Visit::Page(page) = visit
                    && let Some(covered) = page.receipts.iter().find(|covered| covered.receipt.id == at.id)
                {
                    taken = take.take().map(|take| take(page, covered)).transpose()?;
                }
                Ok(take.is_some())
            })?;
            return taken.ok_or_else(|| anyhow::anyhow!("the bundle changed while it was read"));
        }
        let read = || {
            let mut reader = self.ledger.read(at.segment)?;
            let segment = self.describe(at.segment, &mut reader)?;
            let page = Page::of(&segment, &reader.row_of(at.sequence)?, &Filter::default())?;
            let covered = page.receipts.iter().find(|covered| covered.receipt.id == at.id);
            Ok(take(&page, covered.ok_or_else(|| ReadError::Damaged("a receipt is out of its place".into()))?))
        };
        read().map_err(|error: ReadError| error.in_segment(at.segment))?
    }

    /// All that a command did, and the first damage.
    pub fn command(&self, id: CommandId) -> Result<(Option<Command>, Option<anyhow::Error>)> {
        let reading = Self { filter: Filter { command: Some(id), ..Filter::default() }, ..self.clone() };
        let (mut commands, reading) = (Commands::default(), reading.from(id.began)?);
        let damage = reading.visit_while(|visit| {
            if let Visit::Page(page) = visit {
                let events = page.events_such(|recorded| reading.filter.passes(*recorded));
                events.into_iter().for_each(|recorded| commands.add(recorded, true));
            }
            Ok(!commands.get(id).is_some_and(Command::is_over))
        })?;
        let until = commands.get(id).filter(|it| it.is_over()).and_then(|it| it.last_exit).unwrap_or(Time::MAX);
        Pairing::of(&self.claims(Period::between(id.began, until).widened(WIDEST_MICROSECONDS))?, &mut commands);
        Ok((commands.remove(id), damage))
    }

    /// Without the rows at the start that end before the time. The clock may be stepped back after it, so the rest
    /// is kept whatever its times are.
    fn from(mut self, time: Time) -> Result<Self> {
        for (place, &segment) in self.segments.iter().enumerate() {
            let first = self.ledger.read(segment).and_then(|mut reader| first_reaching(&mut reader, time));
            if let Some((first, _)) = ReadError::unless_damaged(first)?.flatten() {
                self.segments.drain(..place);
                self.first_receipts = [(segment, first)].into();
                break;
            }
        }
        Ok(self)
    }

    /// For the commands that began before what was read.
    pub(super) fn find_openings(&self, commands: &mut Commands) -> Result<()> {
        let mut missing: BTreeSet<_> = commands.all_mut().filter(|it| it.opening.is_none()).map(|it| it.id).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let execs = Filter { kinds: vec![Kind::Exec], ..Filter::default() };
        let _damage_is_told_by_the_reading = self.each_segment_while(|segment, reader| {
            // Events that waited for the disk are older than their segment.
            let mut searched = reader.period()?.map_or(Time::MAX, |recorded| recorded.from.plus(-1));
            let first_after = |missing: &BTreeSet<CommandId>, began| {
                let later = (Bound::Excluded(CommandId { began, pid: u32::MAX }), Bound::Unbounded);
                missing.range(later).next().map(|id| id.began).filter(|began| *began <= segment.ended)
            };
            while let Some(began) = first_after(&missing, searched) {
                let Some((first, reached)) = first_reaching(reader, began)? else { break };
                // All that began by then lead to the same rows.
                let (mut next, before) = (Some(first), std::mem::replace(&mut searched, reached.max(began)));
                for _ in 0..ROWS_ASTRAY {
                    let is_sought = first_after(&missing, before).is_some_and(|began| began <= searched);
                    let Some(sequence) = next.filter(|_| is_sought) else { break };
                    let (row, length) = (reader.row_of(sequence)?, reader.length()?);
                    next = row.index.last_sequence.checked_add(1).filter(|next| *next <= length);
                    let page = Page::of(segment, &row, &execs)?;
                    for recorded in page.events_such(|recorded| recorded.event.begins_command()) {
                        if let (Some(actor), Detail::Exec(exec)) = (&recorded.event.actor, &recorded.event.detail)
                            && missing.remove(&actor.command)
                        {
                            let command = commands.entry(actor.command, began);
                            (command.opening, command.is_whole) = (Some(Started::of(recorded, actor, exec)), false);
                        }
                    }
                }
            }
            Ok(!missing.is_empty())
        })?;
        Ok(())
    }
}

fn located(receipt: &Receipt, segment: SegmentNumber, digits: &str) -> Option<Located> {
    receipt.id.0.simple().to_string().starts_with(digits).then(|| Located {
        id: receipt.id,
        segment,
        sequence: receipt.sequence(),
    })
}

/// A receipt in the first row with anything from this time on, and the latest time up to that row's end.
fn first_reaching(reader: &mut SegmentReader, time: Time) -> Result<Option<(u64, Time)>, ReadError> {
    let (mut low, mut high, mut first) = (1, reader.length()?.saturating_add(1), None);
    let mut next = high - 1;
    while low < high {
        let row = reader.indices_before(next + 1, 1)?.pop();
        let period = row.as_ref().map(|row| row.totals()).transpose()?.and_then(|totals| totals.period);
        match row.zip(period).filter(|(_, period)| period.until >= time) {
            Some((row, period)) => (high, first) = (row.last_sequence, Some((row.first_sequence, period.until))),
            None => low = next + 1,
        }
        next = low.midpoint(high);
    }
    Ok(first)
}
