//! How much happened.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Detail, Event, Kind, Status};

/// The sums saturate, since a forged ledger can hold any number.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// With repeats.
    counts: BTreeMap<(Kind, Status), u64>,
    pub braked_microseconds: u64,
    pub commands: u64,
    /// Files that were opened for writing, devices apart.
    pub written: u64,
    /// Without repeats, and so a measure of how long they take to read.
    pub stored: u64,
}

impl Tally {
    pub fn of<'a>(events: impl IntoIterator<Item = &'a Event>) -> Self {
        let mut tally = Self::default();
        events.into_iter().for_each(|event| tally.add_event(event));
        tally
    }

    pub fn add_event(&mut self, event: &Event) {
        self.increase((event.detail.kind(), event.detail.status()), event.count());
        self.commands = self.commands.saturating_add(event.begins_command().into());
        self.stored = self.stored.saturating_add(1);
        if event.detail.call().is_some_and(|call| call.opens_to_write() && call.error.is_none())
            && event.detail.path().is_some_and(|path| !path.bytes().starts_with(b"/dev/"))
        {
            self.written = self.written.saturating_add(event.count());
        }
        if let Detail::Brake { microseconds, .. } = event.detail {
            self.braked_microseconds = self.braked_microseconds.saturating_add(microseconds);
        }
    }

    /// Adds what `later` has more than `earlier`.
    pub fn add_between(&mut self, earlier: &Self, later: &Self) {
        for (&(kind, status), count) in &later.counts {
            self.increase((kind, status), count.saturating_sub(earlier.count(kind, status)));
        }
        let braked = later.braked_microseconds.saturating_sub(earlier.braked_microseconds);
        self.braked_microseconds = self.braked_microseconds.saturating_add(braked);
        self.commands = self.commands.saturating_add(later.commands.saturating_sub(earlier.commands));
        self.written = self.written.saturating_add(later.written.saturating_sub(earlier.written));
        self.stored = self.stored.saturating_add(later.stored.saturating_sub(earlier.stored));
    }

    pub fn add(&mut self, more: &Self) {
        self.add_between(&Self::default(), more);
    }

    fn increase(&mut self, key: (Kind, Status), more: u64) {
        let count = self.counts.entry(key).or_default();
        *count = count.saturating_add(more);
    }

    pub fn count(&self, kind: Kind, status: Status) -> u64 {
        self.counts.get(&(kind, status)).copied().unwrap_or(0)
    }

    /// Of any status.
    pub fn total(&self, kinds: &[Kind]) -> u64 {
        let wanted = self.counts.iter().filter(|((kind, _), _)| kinds.contains(kind));
        wanted.fold(0, |total, (_, count)| total.saturating_add(*count))
    }
}
