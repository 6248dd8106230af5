//! The latest commands of a ledger of any size. The rows' running totals tell which rows are worth reading.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use rayon::prelude::{IntoParallelRefIterator, ParallelIterator};

use super::glance::{Step, each_row_back};
use super::{Commands, Filter, Page, Reading};
use crate::event::{Kind, Time};
use crate::ledger::ReadError;
use crate::receipt::SegmentNumber;

/// Enough to fill a screen, after the agent's own have been folded.
const COMMANDS: u64 = 36;
/// So many events are read before anyone notices a wait. A receipt takes as long as several.
const BUDGET: u64 = 25_000;
/// A ledger with no more events than this is read with a budget of as many.
const SMALL: u64 = 150_000;
const EVENTS_A_RECEIPT: u64 = 6;
const MOST_ROWS: usize = 20_000;
const ROWS_AT_ONCE: usize = 32;

struct Candidate {
    segment: SegmentNumber,
    sequence: u64,
    from: Time,
    cost: u64,
    begins_command: bool,
    /// The rows before it in its segment were passed over.
    follows_hole: bool,
    is_read: bool,
}

/// The nearer a row's end is to the beginning of a command, the sooner it is chosen. So a light command is read whole,
/// whatever a heavy one or a long night holds.
fn choose(rows: &mut [Candidate], budget: u64) {
    let distances = rows.iter_mut().scan(budget, |distance, row| {
        *distance = row.cost.saturating_add(if row.begins_command { 0 } else { *distance });
        Some((*distance, row))
    });
    let (mut nearest, mut left) = (Vec::from_iter(distances), budget);
    nearest.sort_by_key(|(distance, row)| (*distance, Reverse(row.from)));
    for (_, row) in nearest {
        (row.is_read, left) = (left > 0, left.saturating_sub(row.cost));
    }
}

/// What is running may have done something that is not read.
fn interrupt(commands: &mut Commands) {
    commands.all_mut().filter(|command| command.is_running()).for_each(|command| command.is_whole = false);
}

impl Reading {
    /// Returns the first damage.
    pub(super) fn gather_latest(&self, commands: &mut Commands, stored: u64) -> Result<Option<anyhow::Error>> {
        let budget = if stored <= SMALL { SMALL } else { BUDGET };
        let (mut rows, first_damage) = self.candidates(budget)?;
        rows.reverse();
        choose(&mut rows, budget);
        let only_processes = Filter { kinds: vec![Kind::Fork, Kind::Exec, Kind::Exit], ..self.filter.clone() };
        let filter = |row: &Candidate| if row.is_read { &self.filter } else { &only_processes };
        let rows = BTreeMap::from_iter(
            rows.chunk_by(|one, next| one.segment == next.segment).map(|own| (own[0].segment, own)),
        );
        let damage =
            Self { segments: rows.keys().copied().collect(), ..self.clone() }.each_segment(|segment, reader| {
                for chunk in rows[&segment.number].chunks(ROWS_AT_ONCE) {
                    let fetch =
                        |row: &Candidate| (row.is_read || row.begins_command).then(|| reader.row_of(row.sequence));
                    let stored = chunk.iter().map(fetch).map(Option::transpose).collect::<Result<Vec<_>, _>>();
                    let stored = stored.inspect_err(|_| interrupt(commands))?;
                    let pages = Vec::from_iter(chunk.iter().zip(&stored));
                    let pages =
                        pages.par_iter().map(|(row, it)| it.as_ref().map(|it| Page::of(segment, it, filter(row))));
                    for (row, page) in chunk.iter().zip(pages.collect::<Vec<_>>()) {
                        if row.follows_hole || !row.is_read {
                            interrupt(commands);
                        }
                        let page = page.transpose().inspect_err(|_| interrupt(commands))?;
                        for (recorded, passes) in page.iter().flat_map(|page| page.for_story(filter(row))) {
                            commands.add(recorded, passes);
                            let partly_read = recorded.event.actor.as_ref().filter(|_| !row.is_read);
                            if let Some(command) = partly_read.and_then(|actor| commands.get_mut(actor.command)) {
                                command.is_whole = false;
                            }
                        }
                    }
                }
                Ok(())
            })?;
        commands.all_mut().for_each(|command| command.is_whole &= command.opening.is_some());
        Ok(first_damage.or(damage))
    }

    /// From the latest back, with the first damage.
    fn candidates(&self, budget: u64) -> Result<(Vec<Candidate>, Option<anyhow::Error>)> {
        let (mut rows, mut commands, mut cost, mut damage) = (Vec::new(), 0u64, 0u64, None);
        let is_done =
            |rows: &[Candidate], commands, cost| commands >= COMMANDS && cost >= budget || rows.len() >= MOST_ROWS;
        for &segment in self.segments.iter().rev() {
            let mut is_cut = false;
            let searched = self.ledger.read(segment).and_then(|mut reader| {
                each_row_back(&mut reader, u64::MAX, self.filter.period, |row: Step| {
                    let (before, after) = (&row.before.tally, &row.after.tally);
                    let receipts = (row.last_sequence - row.first_sequence + 1).saturating_mul(EVENTS_A_RECEIPT);
                    let own = after.stored.saturating_sub(before.stored).saturating_add(receipts);
                    rows.push(Candidate {
                        segment,
                        sequence: row.first_sequence,
                        from: row.period.from,
                        cost: own,
                        begins_command: after.commands > before.commands,
                        follows_hole: false,
                        is_read: false,
                    });
                    commands = commands.saturating_add(after.commands.saturating_sub(before.commands));
                    cost = cost.saturating_add(own);
                    is_cut = is_done(&rows, commands, cost) || before.commands == 0 && cost >= budget;
                    Ok(!is_cut)
                })
            });
            if let Some(earliest) = rows.last_mut() {
                earliest.follows_hole |= is_cut && earliest.sequence > 1 || searched.is_err();
            }
            match searched {
                Err(ReadError::Unreadable(error)) => return Err(error),
                searched => damage = damage.or(searched.err().map(|damaged| damaged.in_segment(segment))),
            }
            if is_done(&rows, commands, cost) {
                break;
            }
        }
        Ok((rows, damage))
    }
}
