//! Giving events their findings. The answer depends only on the rules and on the events before.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use foldhash::quality::RandomState;
use hashlink::LruCache;
use regex::bytes::Regex;

use super::condition::{Condition, Facts, Reach};
use super::deed::Deed;
use super::downloads::Downloads;
use super::{Class, Rule, Rules, Topic};
use crate::event::{Actor, CommandId, Detail, Event, Label, Role, Status, Text, Time};

/// The agent's own process lives on, so what it did counts toward a later finding for only this long.
const AGENT_MEMORY_MICROSECONDS: i64 = 600_000_000;
const COMMANDS_REMEMBERED: usize = 1 << 14;
const FILES_REMEMBERED: usize = 1 << 16;

pub struct Judge {
    docket: Docket,
    /// When each command first and last had a finding of a topic.
    topics: LruCache<(CommandId, Topic), (Time, Time), RandomState>,
    /// For the rules that count: since when, and how many.
    counts: LruCache<(CommandId, Label), (Time, u64), RandomState>,
    /// The hashes of a command and a file that it made.
    made: LruCache<u64, (), RandomState>,
    hasher: RandomState,
    downloads: Downloads,
}

/// The rules, sorted by what they are about.
struct Docket {
    rules: Arc<Rules>,
    /// For each deed.
    concerns: Vec<Concern>,
}

struct Concern {
    /// The rules that may hold on any path, and those that need one with a clue in it.
    always: Vec<Label>,
    by_path: Vec<Label>,
    /// One search for these lets nearly every file go at once.
    clues: Regex,
}

impl Docket {
    fn of(rules: Arc<Rules>) -> Result<Self> {
        for rule in rules.all() {
            let mut patterns = rule.conditions().flat_map(Condition::patterns);
            ensure!(patterns.all(|it| it.can_be_compiled()), "the patterns of `{}` are too large", rule.name);
        }
        let mut listed = rules.charter().into_iter().flat_map(|charter| charter.patterns());
        ensure!(listed.all(|it| it.can_be_compiled()), "the patterns of the charter are too large");
        drop(listed);
        let concern = |deed: &Deed| {
            let (mut always, mut by_path, mut clues) = (Vec::new(), Vec::new(), BTreeSet::new());
            for rule in rules.all() {
                let about = rule.when.iter().filter(|condition| condition.is_about(*deed));
                match about.map(Condition::path).collect::<Option<Vec<_>>>() {
                    Some(paths) if paths.is_empty() => {}
                    Some(paths) => {
                        by_path.push(rule.name.clone());
                        clues.extend(paths.into_iter().flat_map(|path| path.clues()).map(regex::escape));
                    }
                    None => always.push(rule.name.clone()),
                }
            }
            let clues =
                Regex::new(&Vec::from_iter(clues).join("|")).ok().context("the rules have too many patterns")?;
            Ok(Concern { always, by_path, clues })
        };
        Ok(Self { concerns: Deed::ALL.iter().map(concern).collect::<Result<_>>()?, rules })
    }

    /// The rules that hold of the event by itself, by name.
    fn matching(&self, facts: Facts) -> Vec<&Rule> {
        let (paths, mut matching) = (paths(facts.event), Vec::<&Rule>::new());
        // A directory that is moved has no clue of what it holds.
        let is_moved = facts.deeds.iter().any(|deed| matches!(deed, Deed::Rename | Deed::Link));
        for Concern { always, by_path, clues } in facts.deeds.iter().map(|deed| &self.concerns[*deed as usize]) {
            let is_near = !by_path.is_empty() && (is_moved || paths.iter().flatten().any(|path| clues.is_match(path)));
            let names = always.iter().chain(by_path.iter().filter(|_| is_near));
            for rule in names.filter_map(|name| self.rules.rule(name)) {
                let holds = |path| rule.holds(&Facts { path, ..facts });
                if holds(paths[0].as_deref()) || paths[1..].iter().flatten().any(|path| holds(Some(path))) {
                    matching.push(rule);
                }
            }
        }
        matching.sort_by_key(|rule| &rule.name);
        matching.dedup_by_key(|rule| rule.name.clone());
        matching
    }
}

fn paths(event: &Event) -> [Option<Cow<'_, [u8]>>; 3] {
    let paths = match (&event.detail, &event.actor) {
        (Detail::Exec(exec), Some(actor)) => [Some(&actor.program), Some(&exec.path), exec.script.as_ref()],
        (Detail::Call(call), _) => [call.operation.path(), call.operation.to(), None],
        _ => [None; 3],
    };
    paths.map(|path| path.map(Text::without_climbs))
}

impl Rule {
    fn holds(&self, facts: &Facts) -> bool {
        self.when.iter().any(|condition| condition.holds(facts, Reach::Wide))
            && !self.silences.iter().flat_map(|silence| &silence.when).any(|it| it.holds(facts, Reach::Exact))
    }
}

impl Judge {
    pub fn new(rules: Arc<Rules>) -> Result<Self> {
        let hasher = RandomState::default();
        Ok(Self {
            docket: Docket::of(rules)?,
            topics: LruCache::with_hasher(COMMANDS_REMEMBERED, hasher.clone()),
            counts: LruCache::with_hasher(COMMANDS_REMEMBERED, hasher.clone()),
            made: LruCache::with_hasher(FILES_REMEMBERED, hasher.clone()),
            hasher,
            downloads: Downloads::default(),
        })
    }

    pub fn rules(&self) -> &Arc<Rules> {
        &self.docket.rules
    }

    /// What commands have done so far is remembered. After an error the old rules stay.
    pub fn change_rules(&mut self, rules: Arc<Rules>) -> Result<()> {
        self.docket = Docket::of(rules)?;
        Ok(())
    }

    /// Takes every event, in the order in which it is stored.
    pub fn findings(&mut self, event: &Event) -> Vec<Label> {
        let temporary = self.deletes_own_file(event);
        let facts = Facts { event, deeds: Deed::all_of(&event.detail), downloaded: false, temporary, path: None };
        let facts = Facts { downloaded: self.downloads.take(&facts, &self.docket.rules), ..facts };
        let mut matching = self.docket.matching(facts);
        let Some(actor) = event.actor.as_deref() else {
            return matching
                .iter()
                .filter(|it| it.after.is_none() && it.count == 1)
                .map(|it| it.name.clone())
                .collect();
        };
        let is_recent = |time: Time| {
            actor.role == Role::Command || event.time.0.saturating_sub(time.0) <= AGENT_MEMORY_MICROSECONDS
        };
        matching.retain(|rule| {
            // A repeat is stored late, so it can be older than a finding that is stored before it.
            let follows = |(first, last): &(Time, Time)| *first <= event.time && is_recent(*last);
            if rule.after.is_some_and(|topic| !self.topics.get(&(actor.command, topic)).is_some_and(follows)) {
                return false;
            }
            rule.count == 1 || {
                let key = (actor.command, rule.name.clone());
                let earlier = self.counts.get(&key).copied().filter(|(since, _)| is_recent(*since));
                let (since, count) = earlier.unwrap_or((event.time, 0));
                self.counts.insert(key, (since, count.saturating_add(event.count())));
                count.saturating_add(event.count()) >= rule.count
            }
        });
        if event.detail.status() == Status::Success {
            for topic in matching.iter().filter(|rule| rule.after.is_none()).filter_map(|rule| rule.topic) {
                let first = self.topics.get(&(actor.command, topic)).map_or(event.time, |(first, _)| *first);
                self.topics.insert((actor.command, topic), (first.min(event.time), event.time));
            }
        }
        matching.iter().map(|rule| rule.name.clone()).collect()
    }

    fn deletes_own_file(&mut self, event: &Event) -> bool {
        let (Some(actor), Some(call)) = (&event.actor, event.detail.call()) else { return false };
        let (Some(path), None) = (call.operation.path(), &call.error) else { return false };
        let key = |actor: &Actor, path: &Text| self.hasher.hash_one((actor.command, path));
        match (Class::of_call(call), call.operation.to()) {
            (Class::Create | Class::Mkdir, _) => drop(self.made.insert(key(actor, path), ())),
            (Class::Link, Some(to)) => drop(self.made.insert(key(actor, to), ())),
            (Class::Rename, Some(to)) => match self.made.remove(&key(actor, path)) {
                Some(()) => drop(self.made.insert(key(actor, to), ())),
                None => drop(self.made.remove(&key(actor, to))),
            },
            (Class::Delete | Class::Rmdir, _) => return self.made.remove(&key(actor, path)).is_some(),
            _ => {}
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::{AGENT_MEMORY_MICROSECONDS, Judge};
    use crate::event::{Actor, Call, Detail, Endpoint, Event, Flags, Operation, Protocol, Role, Time};
    use crate::rules::Rules;
    use crate::testing::{actor, read};

    fn judge(layer: &str) -> Judge {
        Judge::new(Arc::new(Rules::built_in().with(layer).unwrap())).unwrap()
    }

    fn names(judge: &mut Judge, event: &Event) -> String {
        judge.findings(event).iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
    }

    fn call(actor: &Arc<Actor>, operation: Operation, time: i64) -> Event {
        Event::new(
            Time(time),
            Some(actor.clone()),
            Detail::Call(Call { operation, flags: Flags::default(), error: None }),
        )
    }

    fn connect(actor: &Arc<Actor>, address: &str, time: i64) -> Event {
        let endpoint =
            Endpoint { protocol: Protocol::Tcp, address: address.into(), host: Some("a.test".into()), listener: None };
        call(actor, Operation::Connect(Box::new(endpoint)), time)
    }

    #[test]
    fn a_harmless_name_does_not_excuse_the_other() {
        let rename = |path: &str, to: &str| {
            names(&mut judge(""), &call(&actor(2), Operation::Rename { path: path.into(), to: to.into() }, 1))
        };
        assert_eq!(rename("/h/.ssh/id_rsa", "/h/.ssh/known_hosts"), "ssh-credential");
        assert_eq!(rename("/h/.ssh/id_rsa", "/h/node_modules/x"), "ssh-credential");
        assert_eq!(rename("/h/node_modules/../.aws/credentials", "/tmp/x"), "cloud-credential");
        assert_eq!(rename("/h/.aws", "/tmp/x"), "cloud-credential");
        assert_eq!(rename("/r/.git/hooks/a.sample", "/r/.git/hooks/pre-commit"), "git-hook");
        assert_eq!(rename("/h/.ssh/known_hosts.new", "/h/.ssh/known_hosts"), "");
    }

    #[test]
    fn a_command_remembers_a_secret_for_good_and_the_agent_for_a_while() {
        let (command, late) = (actor(2), 2 * AGENT_MEMORY_MICROSECONDS);
        let agent = Arc::new(Actor { role: Role::Agent, ..Actor::clone(&actor(3)) });
        let judge = &mut judge("");
        for actor in [&command, &agent] {
            assert_eq!(names(judge, &read(actor, "/h/.ssh/id_rsa", 5).event), "ssh-credential");
            assert_eq!(names(judge, &connect(actor, "10.0.0.1:443", 4)), "");
            assert_eq!(names(judge, &connect(actor, "10.0.0.1:443", 6)), "credential-then-connection");
        }
        assert_eq!(names(judge, &connect(&command, "10.0.0.1:443", late)), "credential-then-connection");
        assert_eq!(names(judge, &connect(&agent, "10.0.0.1:443", late)), "");
        assert_eq!(names(judge, &connect(&actor(4), "10.0.0.1:443", 6)), "");
    }

    #[test]
    fn an_address_is_matched_with_or_without_its_port_or_by_its_host() {
        for (pattern, address, expected) in [
            ("10.0.0.1", "10.0.0.1:443", true),
            ("10.0.0.1", "10.0.0.10:443", false),
            ("*:22", "[::1]:22", true),
            ("::1", "[::1]:22", true),
            ("*.test:443", "10.0.0.1:443", true),
            ("*.test:80", "10.0.0.1:443", false),
        ] {
            let judge = &mut judge(&format!("[findings.mine]\nwhy = 'x'\nwhen.address = '{pattern}'"));
            assert_eq!(names(judge, &connect(&actor(2), address, 1)) == "mine", expected, "{pattern} on {address}");
        }
    }
}
