//! From the kernel's counts of what it could not send, and of how long it braked, to events.

use anyhow::Result;
use witness_common::tables::state::{BRAKED, BRAKED_DECLARED, LOST, LOST_DECLARED};

use super::hooks::Tables;
use crate::event::{Detail, Event, Gap, GapCause, Label, Time};

pub struct Losses {
    scopes: Vec<Label>,
    counted_at: Time,
    misses: Vec<Vec<u64>>,
    misses_counted_at: Time,
}

impl Losses {
    /// `since` is when the hooks' counts were last on the record.
    pub fn new(scopes: Vec<Label>, since: Time) -> Self {
        Self { scopes, counted_at: since, misses: Vec::new(), misses_counted_at: since }
    }

    /// A gap for each scope that has lost events since the last call. `began` is a time before this call.
    pub fn overflows(&mut self, tables: &mut Tables, began: Time) -> Result<Vec<Event>> {
        let from = std::mem::replace(&mut self.counted_at, began);
        let gap = |(scope, lost)| Event::gap(Time::now(), Gap::new(GapCause::Overflow, Some(scope), from, Some(lost)));
        Ok(self.undeclared(tables, LOST, LOST_DECLARED)?.into_iter().map(gap).collect())
    }

    pub fn braking(&self, tables: &mut Tables) -> Result<Vec<Event>> {
        let brake = |(scope, nanoseconds): (_, u64)| Detail::Brake { scope, microseconds: nanoseconds.div_ceil(1000) };
        let braked = self.undeclared(tables, BRAKED, BRAKED_DECLARED)?.into_iter();
        Ok(braked.map(|braked| Event::new(Time::now(), None, brake(braked))).collect())
    }

    /// What is declared is kept in the kernel too, so that the next recorder goes on from there.
    fn undeclared(&self, tables: &mut Tables, counts: u32, declared: u32) -> Result<Vec<(Label, u64)>> {
        let mut undeclared = Vec::new();
        for (index, scope) in (0..).zip(&self.scopes) {
            let total = tables.get(counts + index)?;
            let more = if total == 0 { 0 } else { total - tables.get(declared + index)? };
            if more > 0 {
                tables.set(declared + index, total)?;
                undeclared.push((scope.clone(), more));
            }
        }
        Ok(undeclared)
    }

    /// The kernel counts skips for the whole machine, so how many were ours is unknown.
    pub fn skipped(&mut self, misses: Vec<Vec<u64>>, began: Time) -> Option<Event> {
        let from = std::mem::replace(&mut self.misses_counted_at, began);
        let skipped = all_of_one_hook_missed(&self.misses, &misses);
        self.misses = misses;
        skipped.then(|| Event::gap(Time::now(), Gap::new(GapCause::Skipped, None, from, None)))
    }
}

/// `before` is empty the first time.
fn all_of_one_hook_missed(before: &[Vec<u64>], now: &[Vec<u64>]) -> bool {
    now.iter().enumerate().any(|(hook, counts)| {
        let earlier = |program: usize| before.get(hook).map_or(0, |counts| counts[program]);
        counts.iter().enumerate().all(|(program, count)| *count > earlier(program))
    })
}

#[cfg(test)]
mod tests {
    use super::all_of_one_hook_missed;

    #[test]
    fn a_skip_is_a_gap_only_if_no_spare_stood_in() {
        assert!(!all_of_one_hook_missed(&[], &[vec![3, 0], vec![0, 2], vec![0]]));
        assert!(!all_of_one_hook_missed(&[vec![3, 1]], &[vec![4, 1]]));
        assert!(all_of_one_hook_missed(&[vec![3, 1]], &[vec![4, 2]]));
        assert!(all_of_one_hook_missed(&[], &[vec![0, 0], vec![1]]));
    }
}
