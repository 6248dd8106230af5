//! Events that cannot be stored yet, and the count of those that were given up. Ordinary reads and claims go first.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::room::Worth;
use crate::event::{Detail, Event, Gap, GapCause, Label, Observation, Time};
use crate::rules::Rules;

/// Any other read is kept up to half of this, a change or a connection up to three quarters, and the rest,
/// findings among them, up to all.
const MAX_BYTES: usize = 16 << 20;
/// An agent can bring new rules about, by changing a program that its charter names.
const MAX_LATER_RULES: usize = 16;

#[derive(Default)]
pub struct Backlog {
    /// Judged by the rules of the segment that was given up.
    kept: Vec<Observation>,
    /// The rules that have come since, each with what it judged.
    later: VecDeque<(Arc<Rules>, Vec<Observation>)>,
    bytes: usize,
    /// For each scope, since when and how many. The count is `None` once it takes in a gap of unknown size.
    dropped: BTreeMap<Option<Label>, (Time, Option<u64>)>,
    /// For each scope, the microseconds of the brake events that were given up.
    braked: BTreeMap<Label, u64>,
}

impl Backlog {
    pub fn add(&mut self, observation: Observation) {
        let admitted = self.admit(observation);
        self.later.back_mut().map_or(&mut self.kept, |(_, judged)| judged).extend(admitted);
    }

    /// For those of a commit that failed, which came before all others.
    pub fn put_back(&mut self, earlier: Vec<Observation>) {
        let all = earlier.into_iter().chain(self.take_kept());
        self.kept = all.filter_map(|observation| self.admit(observation)).collect();
    }

    fn admit(&mut self, observation: Observation) -> Option<Observation> {
        let quarters = match Worth::of(&observation) {
            Worth::Ordinary => 0,
            Worth::Read => 2,
            Worth::Call => 3,
            Worth::Vital => 4,
        };
        let bytes = self.bytes + observation.weight();
        if bytes > MAX_BYTES / 4 * quarters {
            self.give_up(&observation.event);
            return None;
        }
        self.bytes = bytes;
        Some(observation)
    }

    /// What is added from now on was judged by these.
    pub fn add_rules(&mut self, rules: Arc<Rules>) {
        let is_full = self.later.len() >= MAX_LATER_RULES;
        if let Some((_, judged)) = self.later.pop_back_if(|(_, judged)| is_full || judged.is_empty()) {
            self.release(judged).iter().for_each(|observation| self.give_up(&observation.event));
        }
        self.later.push_back((rules, Vec::new()));
    }

    pub fn has_later_rules(&self) -> bool {
        !self.later.is_empty()
    }

    /// Once all that is kept has been taken. What these judged is kept next.
    pub fn take_next_rules(&mut self) -> Option<Arc<Rules>> {
        let (rules, judged) = self.later.pop_front()?;
        self.kept.extend(judged);
        Some(rules)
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
        let kept = std::mem::take(&mut self.kept);
        self.release(kept)
    }

    fn release(&mut self, observations: Vec<Observation>) -> Vec<Observation> {
        self.bytes -= observations.iter().map(Observation::weight).sum::<usize>();
        observations
    }

    /// Of all that is kept or counted, and of `others`.
    pub fn earliest(&self, others: &[Observation]) -> Option<Time> {
        let kept = others.iter().chain(&self.kept).chain(self.later.iter().flat_map(|(_, judged)| judged));
        kept.map(|it| it.event.period().from).chain(self.dropped.values().map(|(from, _)| *from)).min()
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
    use super::{Backlog, MAX_LATER_RULES, Rules};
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

    #[test]
    fn events_stay_with_their_rules_and_those_of_too_many_rules_are_counted() {
        let (mut backlog, actor) = (Backlog::default(), actor(1));
        for time in 1..=20 {
            backlog.add(read(&actor, "/file", time));
            (0..3).for_each(|_| backlog.add_rules(Rules::built_in().into()));
        }
        backlog.put_back(vec![read(&actor, "/file", 0)]);
        let times = |backlog: &mut Backlog| Vec::from_iter(backlog.take_kept().iter().map(|it| it.event.time.0));
        assert_eq!(times(&mut backlog), [0, 1]);
        let later = Vec::from_iter(std::iter::from_fn(|| backlog.take_next_rules().map(|_| times(&mut backlog))));
        assert_eq!((later.len(), later.concat(), backlog.bytes), (MAX_LATER_RULES, Vec::from_iter(2..=16), 0));
        let gaps = backlog.take_gaps(Time(21));
        assert!(matches!(&gaps[0].event.detail, Detail::Gap(gap) if gap.lost == Some(4)));
    }
}
