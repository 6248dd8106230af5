//! Counting events over a stretch of time that moves with them.

use std::collections::VecDeque;

use foldhash::HashSet;

use crate::event::{Breach, Evidence, Text, Time};

#[derive(Default)]
pub struct Counter {
    /// From the earliest, each with its object if only distinct ones count.
    counted: VecDeque<(Time, Option<Text>)>,
    objects: HashSet<Text>,
    latest: VecDeque<Evidence>,
}

impl Counter {
    /// How many there are in the `length` microseconds that end with this one. One of exactly that age is out.
    pub fn add(&mut self, evidence: Evidence, length: i64, only_distinct: bool) -> u64 {
        let start = evidence.time.plus(-length);
        while let Some((_, object)) = self.counted.pop_front_if(|(time, _)| *time <= start) {
            object.iter().for_each(|object| _ = self.objects.remove(object));
        }
        if !only_distinct || self.objects.insert(evidence.object.clone()) {
            self.counted.push_back((evidence.time, only_distinct.then(|| evidence.object.clone())));
            self.latest.push_back(evidence);
        }
        let kept = self.counted.len().min(Breach::MAX_BEHIND);
        self.latest.drain(..self.latest.len() - kept);
        self.counted.len() as u64
    }

    /// The latest that were counted. It starts again from nothing.
    pub fn empty(&mut self) -> Vec<Evidence> {
        std::mem::take(self).latest.into()
    }
}

/// A command that has broken a limit. For as long as it stays above it, that is one breach.
#[derive(Clone, Copy)]
pub struct Spree {
    since: Time,
    count: u64,
}

impl Spree {
    pub fn from(since: Time) -> Self {
        Self { since, count: 0 }
    }

    /// False once a whole window has passed in which the command kept to the limit.
    pub fn takes_in(&mut self, time: Time, length: i64, max: u64) -> bool {
        if time > self.since.plus(length) {
            if self.count <= max || time > self.since.plus(2 * length) {
                return false;
            }
            *self = Self::from(self.since.plus(length));
        }
        self.count += 1;
        true
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::{prop_assert_eq, proptest};

    use super::Counter;
    use crate::event::{Evidence, Time};

    proptest! {
        #![proptest_config(crate::testing::seeded())]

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
