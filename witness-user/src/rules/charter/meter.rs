//! Finding breaches. The answer depends only on the charter and on the events before.

use std::collections::BTreeMap;

use foldhash::quality::RandomState;
use hashlink::LruCache;

use super::window::{Counter, Spree};
use super::{Charter, List, Listed, Programs, Rate, measure};
use crate::event::{
    Actor, Breach, Call, CommandId, Detail, Event, Evidence, Exit, Flag, Hold, HoldChange, Label, Limit, ProcessId,
    Response, Role, Text, Time,
};
use crate::rules::condition::reaches;

/// One command and one path or address are a breach once in this time. After `witness resume`, the command that was
/// paused is not paused again for the same list until it has passed.
const MINUTE: i64 = 60_000_000;
const REMEMBERED: usize = 1 << 12;

/// After a restart of the recorder, a command is known only by its process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Culprit {
    Command(CommandId),
    Process(ProcessId),
}

#[derive(Clone)]
pub struct Meter {
    /// False where a charter is tried on events that it did not govern.
    is_in_force: bool,
    counters: BTreeMap<(Label, Limit), Counter>,
    /// The failures among the steps of each command.
    steps: LruCache<CommandId, Counter, RandomState>,
    sprees: LruCache<(Limit, Culprit), Spree, RandomState>,
    told: LruCache<(Limit, CommandId, Text), Time, RandomState>,
    /// The command of each process that was the cause of a pause.
    paused: LruCache<ProcessId, CommandId, RandomState>,
    /// The forbidden file that each process was about to open, at which the kernel stops it.
    doomed: LruCache<ProcessId, Text, RandomState>,
}

fn remembering<K: Eq + std::hash::Hash, V>() -> LruCache<K, V, RandomState> {
    LruCache::with_hasher(REMEMBERED, RandomState::default())
}

/// One event, and who made it.
#[derive(Clone, Copy)]
struct Act<'a> {
    event: &'a Event,
    actor: &'a Actor,
}

impl Act<'_> {
    fn evidence(self, object: &[u8]) -> Evidence {
        let object = object[..object.len().min(Breach::MAX_OBJECT_BYTES)].into();
        Evidence { time: self.event.time, pid: self.actor.process.pid, object }
    }

    fn culprits(self) -> [Culprit; 2] {
        [Culprit::Command(self.actor.command), Culprit::Process(self.actor.process)]
    }

    fn breach(self, limit: Limit, verb: &str, object: &[u8], why: &str, response: Response) -> Breach {
        let evidence = self.evidence(object);
        let arithmetic = Label::new(format_args!("{verb} {}, which {why}", evidence.object));
        Breach { limit, arithmetic, response, prevented: false, behind: vec![evidence] }
    }
}

impl Meter {
    pub fn new(is_in_force: bool) -> Self {
        let (steps, sprees, told, paused) = (remembering(), remembering(), remembering(), remembering());
        Self { is_in_force, counters: BTreeMap::new(), steps, sprees, told, paused, doomed: remembering() }
    }

    /// Takes every event, in the order in which it is stored.
    pub fn breaches(&mut self, charter: &Charter, event: &Event) -> Vec<Breach> {
        if let Detail::Hold(hold) = &event.detail {
            self.excuse(hold, event.time);
        }
        let Some(actor) = event.actor.as_deref().filter(|actor| charter.binds(&actor.scope)) else { return Vec::new() };
        let (act, mut breaches) = (Act { event, actor }, Vec::new());
        breaches.extend(charter.programs.as_ref().and_then(|programs| self.program(programs, act)));
        if let Some(call) = event.detail.call() {
            check_lists(charter, act, call, &mut breaches);
            breaches.retain(|breach| breach.limit == Limit::Programs || self.is_news(breach, act));
        }
        for breach in breaches.iter_mut().filter(|breach| breach.response == Response::Pause) {
            if self.is_on_spree(breach.limit, act, MINUTE, u64::MAX) {
                breach.response = Response::Record;
            }
        }
        if let Some((limit, object)) = measure::counted(event)
            && let Some(rate) = charter.rates().into_iter().find_map(|(own, rate)| rate.filter(|_| own == limit))
        {
            breaches.extend(self.count(limit, rate, act, object));
        }
        if let (Detail::Exit(exit), Some(rate)) = (&event.detail, charter.failures) {
            breaches.extend(self.count_failure(rate, act, *exit));
        }
        if breaches.iter().any(|breach| breach.response == Response::Pause) {
            self.paused.insert(actor.process, actor.command);
        }
        breaches
    }

    /// Whoever resumes a scope has seen what it was doing, and lets that go on.
    fn excuse(&mut self, hold: &Hold, time: Time) {
        if let HoldChange::Resumed { .. } = hold.change {
            let command = self.paused.get(&hold.process).map(|command| Culprit::Command(*command));
            for culprit in command.into_iter().chain([Culprit::Process(hold.process)]) {
                self.sprees.insert((hold.limit, culprit), Spree::from(time));
            }
        }
    }

    fn is_on_spree(&mut self, limit: Limit, act: Act, length: i64, max: u64) -> bool {
        // The agent's own process never ends, so it gets one window.
        let max = if act.actor.role == Role::Agent { u64::MAX } else { max };
        let mut goes_on = |culprit| {
            let goes_on = self.sprees.get_mut(&(limit, culprit)).map(|it| it.takes_in(act.event.time, length, max));
            if goes_on == Some(false) {
                self.sprees.remove(&(limit, culprit));
            }
            goes_on == Some(true)
        };
        act.culprits().into_iter().any(&mut goes_on)
    }

    fn is_news(&mut self, breach: &Breach, act: Act) -> bool {
        let (key, time) = ((breach.limit, act.actor.command, breach.behind[0].object.clone()), act.event.time);
        let is_news = self.told.get(&key).is_none_or(|told| time > told.plus(MINUTE));
        if is_news {
            self.told.insert(key, time);
        }
        is_news
    }

    fn program(&mut self, programs: &Programs, act: Act) -> Option<Breach> {
        let (Act { event, actor }, response) = (act, programs.names.response);
        let was_blocked = event.detail.flags().has(Flag::Blocked);
        let prevented = self.is_in_force && was_blocked;
        // It is another name for a forbidden file, or it has just taken the place of an allowed one.
        let by_kernel = |file| prevented.then(|| (file, "the kernel knows as a file that may not run".to_owned()));
        let (file, why) = match &event.detail {
            Detail::Exec(exec) => {
                let is_blocking = self.is_in_force && response == Response::Block && actor.handed_off.is_none();
                let (file, why) = programs.refuse(actor, exec).or_else(|| by_kernel(&actor.program))?;
                let is_doomed =
                    programs.is_stopped_at_open(actor, exec, file) || self.doomed.get(&actor.process) == Some(file);
                if is_blocking && is_doomed && !prevented && !std::ptr::eq(file, &actor.program) {
                    self.doomed.insert(actor.process, file.clone());
                    return None;
                }
                (file, why)
            }
            Detail::Call(call) if prevented => {
                let file = call.operation.path()?;
                let forbidden =
                    programs.forbidding(file).map(|name| (file, format!("is forbidden as {}", Text::from(name))));
                forbidden.or_else(|| by_kernel(file))?
            }
            _ => return None,
        };
        // It broke no charter when it began.
        let response = if event.detail.flags().has(Flag::FoundRunning) { Response::Record } else { response };
        let verb = if prevented { "tried to run" } else { "ran" };
        Some(Breach { prevented, ..act.breach(Limit::Programs, verb, file.bytes(), &why, response) })
    }

    fn count(&mut self, limit: Limit, rate: Rate, act: Act, object: &Text) -> Option<Breach> {
        let length = rate.window.microseconds();
        if self.is_on_spree(limit, act, length, rate.max) {
            return None;
        }
        let counter = self.counters.entry((act.actor.scope.clone(), limit)).or_default();
        let count = counter.add(act.evidence(object.bytes()), length, limit == Limit::Contacted);
        let behind = (count > rate.max).then(|| counter.empty())?;
        self.sprees.insert((limit, Culprit::Command(act.actor.command)), Spree::from(act.event.time));
        let arithmetic = Label::new(format_args!("{limit} {count} > {} in {} s", rate.max, rate.window.0.as_secs()));
        Some(Breach { limit, arithmetic, response: rate.response, prevented: false, behind })
    }

    /// The commands of a scope are one row, and the processes that one command's own shell starts are another.
    fn count_failure(&mut self, rate: Rate, act: Act, exit: Exit) -> Option<Breach> {
        let (actor, length) = (act.actor, rate.window.microseconds());
        let is_command = actor.process.pid == actor.command.pid;
        if actor.role == Role::Agent && is_command || !is_command && actor.parent.pid != actor.command.pid {
            return None;
        }
        let is_excused =
            !is_command && exit != Exit::Code(0) && self.is_on_spree(Limit::Failures, act, length, rate.max);
        let counter = match is_command {
            true => self.counters.entry((actor.scope.clone(), Limit::Failures)).or_default(),
            false => {
                let earlier = self.steps.remove(&actor.command).unwrap_or_default();
                self.steps.insert(actor.command, earlier);
                self.steps.get_mut(&actor.command)?
            }
        };
        if exit == Exit::Code(0) || is_excused {
            counter.empty();
            return None;
        }
        let count = counter.add(act.evidence(actor.program.bytes()), length, false);
        let behind = (count > rate.max).then(|| counter.empty())?;
        self.sprees.insert((Limit::Failures, Culprit::Command(actor.command)), Spree::from(act.event.time));
        let arithmetic = format!("failed {count} > {} in a row in {} s", rate.max, rate.window.0.as_secs());
        Some(Breach {
            limit: Limit::Failures,
            arithmetic: Label::new(arithmetic),
            response: rate.response,
            prevented: false,
            behind,
        })
    }
}

impl Charter {
    /// Whether a list refuses the call, however lately that was told.
    pub fn refuses(&self, event: &Event) -> bool {
        let mut breaches = Vec::new();
        if let Some((actor, call)) = event.actor.as_deref().filter(|it| self.binds(&it.scope)).zip(event.detail.call())
        {
            check_lists(self, Act { event, actor }, call, &mut breaches);
        }
        !breaches.is_empty()
    }
}

impl<T> List<T> {
    /// A try at what is forbidden counts. Programs try all manner of other things that fail.
    fn refuses(&self, has_failed: bool, is_in: impl Fn(&T, bool) -> bool) -> Option<&'static str> {
        let is_unlisted = || !has_failed && self.allow.as_ref().is_some_and(|allowed| !is_in(allowed, false));
        let is_forbidden = self.forbid.as_ref().is_some_and(|forbidden| is_in(forbidden, true));
        if is_forbidden { Some("is forbidden") } else { is_unlisted().then_some("is not among those allowed") }
    }
}

fn check_lists(charter: &Charter, act: Act, call: &Call, breaches: &mut Vec<Breach>) {
    let (has_failed, is_moved) = (call.error.is_some(), call.operation.to().is_some());
    let mut check_path = |limit, list: &List<Listed>, verbs: [&str; 2], path: &[u8]| {
        // A directory that is moved takes all that it holds.
        let is_in = |Listed(patterns): &Listed, forbids| {
            patterns.matches(path) || forbids && is_moved && patterns.lie_below(path)
        };
        let why = list.refuses(has_failed, is_in);
        breaches.extend(why.map(|why| act.breach(limit, verbs[usize::from(has_failed)], path, why, list.response)));
    };
    if let Some(list) = &charter.writes {
        measure::written(call).for_each(|path| check_path(Limit::Writes, list, ["changed", "tried to change"], &path));
    }
    if let Some((list, path)) = charter.reads.as_ref().and_then(|list| Some((list, measure::read(&act.event.detail)?)))
    {
        let verbs = if is_moved {
            ["gave another name to", "tried to give another name to"]
        } else {
            ["read", "tried to read"]
        };
        check_path(Limit::Reads, list, verbs, &path);
    }
    let Some(endpoint) = measure::contacted(call) else { return };
    let (verb, address) = (if has_failed { "tried to contact" } else { "contacted" }, endpoint.address.bytes());
    if let Some(list) = &charter.addresses {
        let why = list.refuses(false, |Listed(patterns), _| reaches(patterns, &call.operation));
        breaches.extend(why.map(|why| act.breach(Limit::Addresses, verb, address, why, list.response)));
    }
    if let Some((list, port)) = charter.ports.as_ref().zip(measure::port(endpoint)) {
        let why = list.refuses(false, |ports, _| ports.contains(&port)).map(|why| format!("has a port that {why}"));
        breaches.extend(why.map(|why| act.breach(Limit::Ports, verb, address, &why, list.response)));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::{MINUTE, Meter};
    use crate::event::{
        Actor, Call, Detail, Event, Exit, Flags, Hold, HoldChange, Limit, Operation, ProcessId, Response, Time,
    };
    use crate::rules::Rules;
    use crate::testing::{actor, read};

    fn meter(charter: &str) -> impl FnMut(Event) -> Vec<(String, Response)> + use<> {
        let (rules, mut meter) = (Rules::built_in().with(&format!("[charter]\n{charter}")).unwrap(), Meter::new(true));
        move |event| {
            let breaches = meter.breaches(rules.charter().unwrap(), &event);
            breaches.into_iter().map(|breach| (breach.arithmetic.to_string(), breach.response)).collect()
        }
    }

    fn delete(actor: &Arc<Actor>, time: i64) -> Event {
        let call = Call { operation: Operation::Delete { path: "/a".into() }, flags: Flags::default(), error: None };
        Event::new(Time(time), Some(actor.clone()), Detail::Call(call))
    }

    fn resume(actor: &Actor, limit: Limit, time: i64) -> Event {
        let change = HoldChange::Resumed { user: None, pid: 1 };
        let hold = Hold { scope: actor.scope.clone(), limit, process: actor.process, change };
        Event::new(Time(time), None, Detail::Hold(Box::new(hold)))
    }

    #[test]
    fn a_spree_is_one_breach_and_hides_no_other_command() {
        let (mut take, one, other) = (meter("deleted = { max = 2, window = '10s' }"), actor(2), actor(3));
        let mut breached = |actor, seconds: &[i64]| {
            Vec::from_iter(seconds.iter().copied().filter(|second| !take(delete(actor, second * 1_000_000)).is_empty()))
        };
        assert_eq!(breached(&one, &[0, 5, 10, 11, 12, 13, 14, 22, 23, 24]), [11]);
        assert_eq!(breached(&other, &[25, 26, 27]), [27]);
        assert_eq!(breached(&one, &[32, 60, 61, 62]), [62]);
    }

    #[test]
    fn a_resumed_command_goes_on_however_long_it_was_paused() {
        let (mut take, rm) = (meter("deleted = { max = 0, response = 'pause' }"), actor(2));
        assert_eq!(take(delete(&rm, 0)), [("deleted 1 > 0 in 60 s".into(), Response::Pause)]);
        take(resume(&rm, Limit::Deleted, 100 * MINUTE));
        assert_eq!(take(delete(&rm, 100 * MINUTE + 1)), []);
        assert_eq!(take(delete(&actor(3), 100 * MINUTE + 2)).len(), 1);
    }

    #[test]
    fn after_a_resume_a_list_is_still_recorded_and_pauses_again_in_a_minute() {
        let (mut take, cat) = (meter("reads = { forbid = '/secret', response = 'pause' }"), actor(2));
        assert_eq!(
            take(read(&cat, "/secret/a", 0).event),
            [("read /secret/a, which is forbidden".into(), Response::Pause)]
        );
        assert_eq!([take(read(&cat, "/secret/a", 1).event), take(read(&cat, "/secrets", 2).event)], [[], []]);
        take(resume(&cat, Limit::Reads, 10));
        assert_eq!(take(read(&cat, "/tmp/../secret/b", 11).event)[0].1, Response::Record);
        assert_eq!(take(read(&cat, "/secret/c", 11 + MINUTE).event)[0].1, Response::Pause);
    }

    #[test]
    fn a_success_ends_a_row_of_failures_among_commands_or_among_steps() {
        let step = |pid| {
            Arc::new(Actor {
                process: ProcessId { pid, start: 1 },
                parent: actor(9).process,
                ..Actor::clone(&actor(9))
            })
        };
        for process in [actor as fn(u32) -> Arc<Actor>, step] {
            let mut take = meter("failures.max = 2");
            let exits = (10..)
                .zip([1, 1, 0, 1, 1, 1])
                .map(|(pid, code)| Event::new(Time(0), Some(process(pid)), Detail::Exit(Exit::Code(code))));
            assert_eq!(Vec::from_iter(exits.map(|exit| take(exit).len())), [0, 0, 0, 0, 0, 1]);
        }
    }

    #[test]
    fn only_the_scopes_that_are_named_are_bound() {
        let breaches = |scopes| meter(&format!("scopes = {scopes}\ndeleted.max = 0"))(delete(&actor(2), 0)).len();
        assert_eq!([breaches("['other', 'scope']"), breaches("'other'")], [1, 0]);
    }
}
