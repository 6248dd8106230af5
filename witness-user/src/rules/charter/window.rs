//! Counting events over a stretch of time that moves with them.

use std::collections::VecDeque;

use foldhash::quality::RandomState;
use hashlink::LinkedHashMap;

use crate::event::{Breach, Evidence, Text, Time};

/// In microseconds. No spree goes into another window after this long.
const LONGEST_SPREE: i64 = 3_600_000_000;

#[derive(Clone, Default)]
pub struct Counter {
    /// From the earliest.
    times: VecDeque<Time>,
    latest: VecDeque<Evidence>,
    /// In place of those, where only distinct objects count: the last event of each.
    distinct: LinkedHashMap<Text, Evidence, RandomState>,
}

impl Counter {
    /// How many there are in the `length` microseconds that end with this one. One of exactly that age is out.
    pub fn add(&mut self, evidence: Evidence, length: i64, only_distinct: bool) -> u64 {
        let start = evidence.time.plus(-length);
        if only_distinct {
            while self.distinct.front().is_some_and(|(_, earliest)| earliest.time <= start) {
                self.distinct.pop_front();
            }
            self.distinct.insert(evidence.object.clone(), evidence);
            return self.distinct.len() as u64;
        }
        while self.times.pop_front_if(|time| *time <= start).is_some() {}
        self.times.push_back(evidence.time);
        self.latest.push_back(evidence);
        self.latest.drain(..self.latest.len() - self.times.len().min(Breach::MAX_BEHIND));
        self.times.len() as u64
    }

    /// The latest that were counted. It starts again from nothing.
    pub fn empty(&mut self) -> Vec<Evidence> {
        let Self { latest, distinct, .. } = std::mem::take(self);
        let earlier = distinct.len().saturating_sub(Breach::MAX_BEHIND);
        latest.into_iter().chain(distinct.into_iter().skip(earlier).map(|(_, last)| last)).collect()
    }
}

/// A command that has broken a limit. For as long as it stays above it, that is one breach.
#[derive(Clone, Copy)]
pub struct Spree {
    began: Time,
    /// The start of the window that is being counted.
    since: Time,
    count: u64,
}

impl Spree {
    pub fn from(since: Time) -> Self {
        Self { began: since, since, count: 0 }
    }

    /// False once a whole window has passed in which the command kept to the limit.
    pub fn takes_in(&mut self, time: Time, length: i64, max: u64) -> bool {
        if time > self.since.plus(length) {
            if self.count <= max || time > self.since.plus(2 * length) || time > self.began.plus(LONGEST_SPREE) {
                return false;
            }
            (self.since, self.count) = (self.since.plus(length), 0);
        }
        self.count += 1;
        true
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::{prop_assert_eq, proptest};

    use super::{Counter, LONGEST_SPREE, Spree};
    use crate::event::{Evidence, Time};

    #[test]
    fn a_spree_ends_after_an_hour_however_it_is_kept_up() {
        let mut spree = Spree::from(Time(0));
        let ends =
            (1..10_000).map(|second| second * 1_000_000).find(|time| !spree.takes_in(Time(*time), 10_000_000, 2));
        assert_eq!(ends, Some(LONGEST_SPREE + 1_000_000));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn distinct_objects_count_until_their_last_event_has_left(steps in vec((0..9i64, "[a-f]"), 0..99), length in 1..40i64) {
            let (mut counter, mut all, mut time) = (Counter::default(), Vec::new(), 0);
            for (step, object) in &steps {
                time += step;
                all.push((time, object));
                let count = counter.add(Evidence { time: Time(time), pid: 1, object: object.as_str().into() }, length, true);
                let within = all.iter().filter(|(earlier, _)| time - earlier < length).map(|(_, object)| object);
                prop_assert_eq!(count as usize, std::collections::BTreeSet::from_iter(within).len());
            }
        }

        #[test]
        fn the_count_is_that_of_the_events_within_the_window(steps in vec(0..9i64, 0..300), length in 1..2000i64) {
            let (mut counter, mut times) = (Counter::default(), Vec::new());
            for step in steps {
                let time = times.last().unwrap_or(&0) + step;
                times.push(time);
                let count = counter.add(Evidence { time: Time(time), pid: 1, object: "a".into() }, length, false);
                prop_assert_eq!(count as usize, times.iter().filter(|earlier| time - **earlier < length).count());
            }
        }
    }
}
