//! Following what came from the network, through pipes and files, to whatever runs it.

use std::hash::{BuildHasher, Hash};

use foldhash::quality::RandomState;
use hashlink::LruCache;

use super::condition::{self, Facts, Reach};
use super::{Class, Rules};
use crate::event::{Actor, Call, Detail, Exec, Flag, Operation, Protocol, Text};

const REMEMBERED: usize = 1 << 15;
const MOST_WAITING: usize = 8;
/// Whatever flows here is run.
const RUN: u64 = 0;

/// Files, pipes and processes are all known by a hash.
pub struct Downloads {
    hasher: RandomState,
    downloaded: LruCache<u64, (), RandomState>,
    /// Where a download would flow from each. A pipeline is set up before its first program connects.
    waiting: LruCache<u64, Vec<u64>, RandomState>,
}

impl Default for Downloads {
    fn default() -> Self {
        let hasher = RandomState::default();
        Self {
            downloaded: LruCache::with_hasher(REMEMBERED, hasher.clone()),
            waiting: LruCache::with_hasher(REMEMBERED, hasher.clone()),
            hasher,
        }
    }
}

impl Downloads {
    /// Takes every event, and returns whether a download is run by it.
    pub fn take(&mut self, facts: &Facts, rules: &Rules) -> bool {
        let Some(actor) = &facts.event.actor else { return false };
        match &facts.event.detail {
            Detail::Exec(exec) => self.executed(actor, exec, rules),
            // tar has a child open a compressed archive.
            Detail::Fork if carries(actor, rules) => self.join(self.process(actor), self.key(actor.parent)),
            Detail::Exit(_) => self.forget(self.process(actor)),
            Detail::Call(call @ Call { error: None, operation, .. }) => match operation {
                Operation::Connect(endpoint) if endpoint.protocol == Protocol::Tcp => {
                    !rules.trusted.iter().any(|trusted| trusted.holds(facts, Reach::Exact))
                        && self.mark(self.process(actor))
                }
                _ => self.on_file(actor, call, rules),
            },
            _ => false,
        }
    }

    fn executed(&mut self, actor: &Actor, exec: &Exec, rules: &Rules) -> bool {
        let process = self.process(actor);
        self.forget(process);
        // A terminal is everyone's input and output, and carries nothing from one to the other.
        let stream =
            |stream: &Option<Text>| Some(self.file(stream.as_ref().filter(|it| !it.bytes().starts_with(b"/dev/"))?));
        let (input, output) = (stream(&exec.input), stream(&exec.output));
        if let Some(output) = output {
            self.join(process, output);
        }
        let is_fed = match input {
            Some(input) if exec.flags.has(Flag::CodeOnInput) => self.join(input, RUN),
            Some(input) if carries(actor, rules) => self.join(input, process),
            _ => false,
        };
        is_fed || exec.script.iter().chain([&actor.program]).any(|file| self.is_marked(self.file(file)))
    }

    fn on_file(&mut self, actor: &Actor, call: &Call, rules: &Rules) -> bool {
        let Some(path) = call.operation.path() else { return false };
        match (Class::of_call(call), call.operation.to()) {
            // As in `bash <(curl …)`.
            (Class::Read, _) if path.bytes().starts_with(b"pipe:") => {
                actor.script.as_ref().is_some_and(|it| it.bytes().starts_with(b"/dev/"))
                    && self.join(self.file(path), RUN)
            }
            (Class::Read, _) if !self.downloaded.is_empty() => {
                self.is_marked(self.file(path)) && carries(actor, rules) && self.mark(self.process(actor))
            }
            (Class::Create | Class::Write, _) if !path.bytes().starts_with(b"/dev/") => {
                let (process, file) = (self.process(actor), self.file(path));
                if call.flags.has(Flag::Created) || call.flags.has(Flag::Truncate) {
                    self.forget(file);
                }
                (self.is_marked(process) || carries(actor, rules)) && self.join(process, file)
            }
            (_, Some(to)) if self.is_marked(self.file(path)) => self.mark(self.file(to)),
            (_, Some(to)) => self.forget(self.file(to)),
            _ => false,
        }
    }

    fn key(&self, of: impl Hash) -> u64 {
        self.hasher.hash_one(of).max(RUN + 1)
    }

    fn process(&self, actor: &Actor) -> u64 {
        self.key(actor.process)
    }

    fn file(&self, path: &Text) -> u64 {
        self.key(path.without_climbs())
    }

    fn is_marked(&self, key: u64) -> bool {
        self.downloaded.contains_key(&key)
    }

    /// Like the next two, this returns whether a download is now run.
    fn forget(&mut self, key: u64) -> bool {
        self.downloaded.remove(&key);
        self.waiting.remove(&key);
        false
    }

    fn join(&mut self, from: u64, to: u64) -> bool {
        if self.is_marked(from) {
            return self.mark(to);
        }
        match self.waiting.get_mut(&from) {
            Some(waiting) => waiting.extend((waiting.len() < MOST_WAITING).then_some(to)),
            None => drop(self.waiting.insert(from, vec![to])),
        }
        false
    }

    fn mark(&mut self, key: u64) -> bool {
        let (mut next, mut is_run) = (vec![key], false);
        while let Some(key) = next.pop() {
            is_run |= key == RUN;
            self.downloaded.insert(key, ());
            next.extend(self.waiting.remove(&key).unwrap_or_default());
        }
        is_run
    }
}

fn carries(actor: &Actor, rules: &Rules) -> bool {
    rules.carriers.iter().any(|carriers| condition::runs(carriers, actor, Reach::Exact))
}
