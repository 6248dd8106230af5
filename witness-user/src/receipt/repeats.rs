//! Turning what one process does again and again into a count.
//!
//! The first of its kind always goes on at once. Only calls whose order among other events tells little wait to be
//! counted.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::quality::RandomState;

use crate::event::{Access, Attribute, Call, Detail, Event, Flag, Kind, Observation, Operation, ProcessId, Repeats};
use crate::rules::Class;

/// No repeat waits longer, so a recorder that crashed may have taken this much with it.
pub const LONGEST_WAIT: Duration = Duration::from_secs(600);
const PLACES: usize = 1 << 12;
const MAX_HELD_BYTES: usize = 4 << 20;

enum Sight {
    New,
    Again(u64),
    /// It cannot wait.
    Other,
}

pub struct Folder {
    /// The hashes of recent calls, each in the place that it chooses. One that is pushed out is only recorded again.
    seen: Vec<[u64; 4]>,
    hasher: RandomState,
    /// For the hash of a path and a kind of attribute, what that was last set to.
    set: HashMap<u64, Attribute>,
    /// A file that is opened for writing after a connection may get a download, so that is no repeat.
    connections: u64,
    held: HashMap<ProcessId, HashMap<u64, Observation>>,
    held_bytes: usize,
}

impl Default for Folder {
    fn default() -> Self {
        let (hasher, set, held) = Default::default();
        Self { seen: vec![[0; 4]; PLACES], hasher, set, connections: 0, held, held_bytes: 0 }
    }
}

impl Folder {
    /// What is to be recorded now. That includes each event whose own time `matters`.
    pub fn fold(&mut self, mut observations: Vec<Observation>, matters: impl Fn(&Event) -> bool) -> Vec<Observation> {
        // Most drains are floods of distinct reads, which need not be moved.
        let is_new =
            |it: &&Observation| it.event.detail.kind() == Kind::Open && matches!(self.look_up(&it.event), Sight::New);
        let plain = observations.iter().take_while(is_new).count();
        for observation in observations.split_off(plain) {
            let event = &observation.event;
            self.connections += u64::from(event.detail.kind() == Kind::Connect);
            if self.may_undo(event) {
                observations.extend(self.start_afresh());
            }
            match (self.look_up(event), &event.detail, &event.actor) {
                (Sight::Again(hash), _, Some(actor)) if !matters(event) => {
                    self.hold(actor.process, hash, observation, &mut observations);
                    continue;
                }
                (Sight::Other, Detail::Call(call), _)
                    if may_be_counted(call)
                        && !matters(event)
                        && observations.last_mut().is_some_and(|last| count_in(&mut last.event, event)) =>
                {
                    continue;
                }
                (_, Detail::Exec(_) | Detail::Exit(_), Some(actor)) => {
                    observations.extend(self.release(Some(actor.process)))
                }
                _ => {}
            }
            observations.push(observation);
        }
        observations
    }

    /// Whether it may set an attribute to another value than the last, after which no earlier setting is a repeat.
    fn may_undo(&mut self, event: &Event) -> bool {
        let Detail::Call(Call { operation: Operation::Attribute { path, attribute }, error: None, .. }) = &event.detail
        else {
            return false;
        };
        let is_full = self.set.len() >= PLACES;
        if is_full {
            self.set.clear();
        }
        let key = self.hasher.hash_one((path, std::mem::discriminant(attribute)));
        !matches!(attribute, Attribute::Size(_))
            && self.set.insert(key, *attribute).is_some_and(|last| last != *attribute)
            || is_full
    }

    fn look_up(&mut self, event: &Event) -> Sight {
        match (&event.detail, &event.actor) {
            (Detail::Call(call), Some(actor)) if may_wait(call) => {
                let writes = matches!(call.operation, Operation::Open { access: Access::ReadWrite, .. });
                let since = if writes { self.connections } else { 0 };
                let hash = self.hasher.hash_one((actor.process, actor.uid, &actor.program, call, since));
                let place = &mut self.seen[hash as usize % PLACES];
                if place.contains(&hash) {
                    return Sight::Again(hash);
                }
                *place = [hash, place[0], place[1], place[2]];
                Sight::New
            }
            _ => Sight::Other,
        }
    }

    fn hold(&mut self, process: ProcessId, hash: u64, observation: Observation, output: &mut Vec<Observation>) {
        let held = self.held.entry(process).or_default();
        match held.get_mut(&hash).map(|earlier| count_in(&mut earlier.event, &observation.event)) {
            Some(true) => {}
            Some(false) => output.push(observation),
            None => {
                self.held_bytes += observation.weight();
                held.insert(hash, observation);
                if self.held_bytes > MAX_HELD_BYTES {
                    output.extend(self.release(None));
                }
            }
        }
    }

    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// All the repeats. Whatever comes next counts as the first of its kind.
    pub fn start_afresh(&mut self) -> Vec<Observation> {
        self.seen.fill([0; 4]);
        self.release(None)
    }

    /// The repeats of one process, or of all.
    pub fn release(&mut self, process: Option<ProcessId>) -> Vec<Observation> {
        let mut released: Vec<_> = match process {
            Some(process) => self.held.remove(&process).into_iter().flat_map(HashMap::into_values).collect(),
            None => self.held.drain().flat_map(|(_, held)| held.into_values()).collect(),
        };
        self.held_bytes -= released.iter().map(Observation::weight).sum::<usize>();
        released.sort_by_key(|observation| observation.event.time);
        released
    }
}

/// Reads, refusals, and the upkeep of a database: opening it as it is, and giving it the same mode or owner again.
fn may_wait(call: &Call) -> bool {
    let writes_anew = || [Flag::Created, Flag::Truncate, Flag::Append].iter().any(|flag| call.flags.has(*flag));
    match call.operation {
        // What a connection follows is what makes it a finding.
        Operation::Connect(_) => false,
        _ if call.error.is_some() => true,
        Operation::Open { access: Access::ReadWrite, .. } => !writes_anew(),
        Operation::Attribute { attribute: Attribute::Mode(_) | Attribute::Owner { .. }, .. } => true,
        _ => Class::of_call(call).only_reads(),
    }
}

/// These are counted only while nothing comes between them.
fn may_be_counted(call: &Call) -> bool {
    matches!(call.operation.kind(), Kind::Open | Kind::Connect)
}

/// False if the two are not the same.
fn count_in(earlier: &mut Event, later: &Event) -> bool {
    let is_same = earlier.actor.as_ref().map(Arc::as_ptr) == later.actor.as_ref().map(Arc::as_ptr)
        && earlier.detail == later.detail;
    if is_same {
        earlier.repeats = Some(Repeats { count: earlier.count() + 1, last: later.time });
    }
    is_same
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{prop_assert_eq, proptest};

    use super::Folder;
    use crate::event::{
        Access, Attribute, Call, Detail, Endpoint, Event, Exit, Flags, Observation, Operation, Protocol, Repeats, Time,
    };
    use crate::testing::{actor, any_observations, read, seeded};

    fn outline(observations: Vec<Observation>) -> Vec<(i64, Option<Repeats>)> {
        observations.iter().map(|it| (it.event.time.0, it.event.repeats)).collect()
    }

    #[test]
    fn only_the_same_read_by_the_same_process_waits_and_it_comes_before_the_exit() {
        let (one, other, mut folder) = (actor(1), actor(2), Folder::default());
        let first = vec![read(&one, "/a", 1), read(&other, "/a", 2), read(&one, "/b", 3), read(&one, "/a", 4)];
        assert_eq!(outline(folder.fold(first, |_| false)), [(1, None), (2, None), (3, None)]);
        let exit = Event::new(Time(6), Some(one.clone()), Detail::Exit(Exit::Code(0))).into();
        let later = folder.fold(vec![read(&one, "/a", 5), exit], |_| false);
        assert_eq!(outline(later), [(4, Some(Repeats { count: 2, last: Time(5) })), (6, None)]);
        assert!(!folder.is_holding());
    }

    /// The times of those that are stored, in the order in which they are.
    fn stored(operations: Vec<Operation>) -> Vec<i64> {
        let (actor, mut folder) = (actor(1), Folder::default());
        let call = |(time, operation)| {
            let call = Call { operation, flags: Flags::default(), error: None };
            Event::new(Time(time), Some(actor.clone()), Detail::Call(call)).into()
        };
        outline(folder.fold((1..).zip(operations).map(call).collect(), |_| false))
            .into_iter()
            .map(|(time, _)| time)
            .collect()
    }

    #[test]
    fn a_mode_that_is_set_back_is_no_repeat() {
        let chmod = |mode| Operation::Attribute { path: "/a".into(), attribute: Attribute::Mode(mode) };
        assert_eq!(stored([0o777, 0o777, 0o600, 0o777, 0o777].map(chmod).into()), [1, 2, 3, 4]);
    }

    #[test]
    fn opening_a_file_to_write_it_is_no_repeat_after_a_connection() {
        let open = || Operation::Open { path: "/a".into(), access: Access::ReadWrite };
        let to = Endpoint { protocol: Protocol::Tcp, address: "10.0.0.1:80".into(), host: None, listener: None };
        assert_eq!(stored(vec![open(), open(), Operation::Connect(to.into()), open()]), [1, 3, 4]);
    }

    #[test]
    fn a_program_that_loads_its_modules_again_and_again_adds_no_event() {
        let (actor, mut folder) = (actor(1), Folder::default());
        let mut load =
            || folder.fold((0..500).map(|module| read(&actor, &format!("/{module}"), 1)).collect(), |_| false).len();
        assert_eq!(load(), 500);
        // Five of them share a place about once in a thousand runs.
        assert!(load() <= 5);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_event_is_counted_once(others in any_observations(), reads in proptest::collection::vec("/[ab]", 0..9)) {
            let (total, actor, mut folder) = ((others.len() + reads.len()) as u64, actor(2), Folder::default());
            let mut output = folder.fold(reads.iter().map(|path| read(&actor, path, 1)).collect(), |_| false);
            output.extend(folder.fold(others, |_| false));
            output.extend(folder.release(None));
            prop_assert_eq!(output.iter().map(|it| it.event.count()).sum::<u64>(), total);
            prop_assert_eq!(folder.held_bytes, 0);
        }
    }
}
