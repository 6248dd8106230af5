//! From the kernel's counts of what it could not send to gaps.

use anyhow::Result;
use aya::maps::{MapData, PerCpuArray};
use witness_common::settings;

use crate::event::{Event, Gap, GapCause, Label, Time};

pub struct Losses {
    counts: PerCpuArray<MapData, settings::Losses>,
    /// Each scope, and how many of its losses are in gaps already.
    declared: Vec<(Label, u64)>,
    counted_at: Time,
    misses: Vec<Vec<u64>>,
    misses_counted_at: Time,
    any: bool,
}

impl Losses {
    pub fn new(counts: PerCpuArray<MapData, settings::Losses>, scopes: Vec<Label>) -> Self {
        let (declared, now) = (scopes.into_iter().map(|scope| (scope, 0)).collect(), Time::now());
        Self { counts, declared, counted_at: now, misses: Vec::new(), misses_counted_at: now, any: false }
    }

    /// Whether there has ever been a gap.
    pub fn any(&self) -> bool {
        self.any
    }

    /// A gap for each scope that has lost events since the last call. `began` is a time before this call.
    pub fn overflows(&mut self, began: Time) -> Result<Vec<Event>> {
        let by_cpu = self.counts.get(&0, 0)?;
        let from = std::mem::replace(&mut self.counted_at, began);
        let mut gaps = Vec::new();
        for (index, (scope, declared)) in self.declared.iter_mut().enumerate() {
            let total: u64 = by_cpu.iter().flatten().map(|by_scope| by_scope[index]).sum();
            let lost = total - std::mem::replace(declared, total);
            if lost > 0 {
                let gap = Gap { cause: GapCause::Overflow, scope: Some(scope.clone()), from, lost: Some(lost) };
                gaps.push(Event::gap(Time::now(), gap));
            }
        }
        self.any |= !gaps.is_empty();
        Ok(gaps)
    }

    /// The kernel counts skips for the whole machine, so how many were ours is unknown.
    pub fn skipped(&mut self, misses: Vec<Vec<u64>>, began: Time) -> Option<Event> {
        let from = std::mem::replace(&mut self.misses_counted_at, began);
        let skipped = all_of_one_tracepoint_missed(&self.misses, &misses);
        self.misses = misses;
        self.any |= skipped;
        skipped.then(|| Event::gap(Time::now(), Gap { cause: GapCause::Skipped, scope: None, from, lost: None }))
    }
}

/// `before` is empty the first time.
fn all_of_one_tracepoint_missed(before: &[Vec<u64>], now: &[Vec<u64>]) -> bool {
    now.iter().enumerate().any(|(tracepoint, counts)| {
        let earlier = |program: usize| before.get(tracepoint).map_or(0, |counts| counts[program]);
        counts.iter().enumerate().all(|(program, count)| *count > earlier(program))
    })
}

#[cfg(test)]
mod tests {
    use super::all_of_one_tracepoint_missed;

    #[test]
    fn a_skip_is_a_gap_only_if_no_spare_stood_in() {
        assert!(!all_of_one_tracepoint_missed(&[], &[vec![3, 0], vec![0, 2], vec![0]]));
        assert!(!all_of_one_tracepoint_missed(&[vec![3, 1]], &[vec![4, 1]]));
        assert!(all_of_one_tracepoint_missed(&[vec![3, 1]], &[vec![4, 2]]));
        assert!(all_of_one_tracepoint_missed(&[], &[vec![0, 0], vec![1]]));
    }
}
