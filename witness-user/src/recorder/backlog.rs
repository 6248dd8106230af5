//! Events that cannot be stored yet, and the count of those that were given up. Ordinary reads and claims go first.

use std::collections::BTreeMap;

use super::room::Worth;
use crate::event::{Detail, Event, Gap, GapCause, Label, Observation, Time};

/// Any other read is kept up to half of this, a change or a connection up to three quarters, and the rest,
/// findings among them, up to all.
const MAX_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Backlog {
    kept: Vec<Observation>,
    bytes: usize,
    /// For each scope, since when and how many. The count is `None` once it takes in a gap of unknown size.
    dropped: BTreeMap<Option<Label>, (Time, Option<u64>)>,
    /// For each scope, the microseconds of the brake events that were given up.
    braked: BTreeMap<Label, u64>,
}

impl Backlog {
    pub fn add(&mut self, observation: Observation) {
        let quarters = match Worth::of(&observation) {
            Worth::Ordinary => 0,
            Worth::Read => 2,
            Worth::Call => 3,
            Worth::Vital => 4,
        };
        let bytes = self.bytes + observation.weight();
        if bytes <= MAX_BYTES / 4 * quarters {
            self.bytes = bytes;
            self.kept.push(observation);
        } else {
            self.give_up(&observation.event);
        }
    }

    pub fn give_up(&mut self, event: &Event) {
        if let Detail::Brake { scope, microseconds } = &event.detail {
            *self.braked.entry(scope.clone()).or_default() += microseconds;
            return;
        }
        let began = event.period().from;
        let (from, lost) = self.dropped.entry(event.scope().cloned()).or_insert((began, Some(0)));
        let more = if let Detail::Gap(gap) = &event.detail { gap.lost } else { Some(event.count()) };
        (*from, *lost) = (began.min(*from), lost.zip(more).map(|(lost, more)| lost + more));
    }

    pub fn take_kept(&mut self) -> Vec<Observation> {
        self.bytes = 0;
        std::mem::take(&mut self.kept)
    }

    pub fn has_dropped(&self) -> bool {
        !(self.dropped.is_empty() && self.braked.is_empty())
    }

    pub fn take_braking(&mut self, now: Time) -> impl Iterator<Item = Observation> + use<> {
        let brake = move |(scope, microseconds)| Event::new(now, None, Detail::Brake { scope, microseconds }).into();
        std::mem::take(&mut self.braked).into_iter().map(brake)
    }

    pub fn take_gaps(&mut self, now: Time) -> Vec<Observation> {
        let gap = |(scope, (from, lost))| Event::gap(now, Gap::new(GapCause::Storage, scope, from, lost)).into();
        std::mem::take(&mut self.dropped).into_iter().map(gap).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Backlog;
    use crate::event::{Detail, Event, Kind, Observation, Time};
    use crate::testing::{actor, read};

    #[test]
    fn reads_make_way_for_the_rest_and_all_is_accounted_for() {
        let (mut backlog, actor) = (Backlog::default(), actor(1));
        backlog.add(Observation { ordinary: true, ..read(&actor, "/ordinary", 1) });
        (2..=10_000).for_each(|time| backlog.add(read(&actor, &"a".repeat(4000), time)));
        backlog.add(Event::new(Time(0), Some(actor), Detail::Fork).into());
        let (kept, gaps) = (backlog.take_kept(), backlog.take_gaps(Time(10_001)));
        assert_eq!((kept[0].event.time, kept.last().unwrap().event.detail.kind()), (Time(2), Kind::Fork));
        let [Observation { event: Event { detail: Detail::Gap(gap), .. }, .. }] = &gaps[..] else { panic!() };
        assert_eq!((gap.from, gap.lost), (Time(1), Some(10_001 - kept.len() as u64)));
    }
}
