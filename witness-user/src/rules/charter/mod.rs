//! The charter: what an agent may do, as plain comparisons.

mod measure;
mod meter;
mod programs;
mod suggest;
mod window;

use std::time::Duration;

use serde::Deserialize;

pub use meter::Meter;
pub use programs::{Found, FoundProgram, Name, Programs};
pub use suggest::Suggestion;

use super::layer::Several;
use super::pattern::{Pattern, Patterns};
use crate::event::{Label, Limit, Response};

/// A window holds the time of each event that it counts.
const MAX_COUNT: u64 = 1_000_000;

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Charter {
    scopes: Option<Several<String>>,
    pub programs: Option<Programs>,
    writes: Option<List<Listed>>,
    reads: Option<List<Listed>>,
    addresses: Option<List<Listed>>,
    ports: Option<List<Vec<u16>>>,
    deleted: Option<Rate>,
    started: Option<Rate>,
    contacted: Option<Rate>,
    failures: Option<Rate>,
}

/// What is forbidden is so even if it is allowed.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct List<T> {
    pub allow: Option<T>,
    pub forbid: Option<T>,
    #[serde(default)]
    pub response: Response,
}

/// Unlike a rule's patterns, these may be none: an empty list allows nothing.
#[derive(Clone)]
struct Listed(Patterns);

impl<'de> Deserialize<'de> for Listed {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Several::<Pattern>::or_none(deserializer).map(|patterns| Self(patterns.into()))
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rate {
    max: u64,
    #[serde(default)]
    window: Window,
    #[serde(default)]
    response: Response,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
struct Window(Duration);

impl Default for Window {
    fn default() -> Self {
        Self(Duration::from_secs(60))
    }
}

impl TryFrom<toml::Value> for Window {
    type Error = &'static str;

    fn try_from(typed: toml::Value) -> Result<Self, Self::Error> {
        let length = match typed {
            toml::Value::Integer(seconds) => Some(jiff::SignedDuration::from_secs(seconds)),
            toml::Value::String(text) => (text.trim().parse::<jiff::Span>().ok())
                .and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()),
            _ => None,
        };
        let length = length.filter(|it| it.subsec_nanos() == 0 && (1..=31 * 86_400).contains(&it.as_secs()));
        length
            .map(|it| Self(it.unsigned_abs()))
            .ok_or(r#"write a window such as "60s", "10min" or "1h": whole seconds, up to 31 days"#)
    }
}

impl Window {
    fn microseconds(self) -> i64 {
        self.0.as_micros() as i64
    }
}

impl Charter {
    /// As they were typed. `None` stands for all.
    pub fn scopes(&self) -> Option<&[String]> {
        self.scopes.as_ref().map(|scopes| &scopes.0[..])
    }

    pub fn binds(&self, scope: &Label) -> bool {
        self.scopes().is_none_or(|names| names.iter().any(|name| scope.is_scope_called(name)))
    }

    fn rates(&self) -> [(Limit, Option<Rate>); 4] {
        [
            (Limit::Deleted, self.deleted),
            (Limit::Started, self.started),
            (Limit::Contacted, self.contacted),
            (Limit::Failures, self.failures),
        ]
    }

    fn pattern_lists(&self) -> [(Limit, &Option<List<Listed>>); 3] {
        [(Limit::Writes, &self.writes), (Limit::Reads, &self.reads), (Limit::Addresses, &self.addresses)]
    }

    /// Each limit that is set.
    pub fn responses(&self) -> Vec<(Limit, Response)> {
        let programs = (Limit::Programs, self.programs.as_ref().map(|it| it.names.response));
        let lists = self.pattern_lists().map(|(limit, list)| (limit, list.as_ref().map(|it| it.response)));
        let ports = (Limit::Ports, self.ports.as_ref().map(|it| it.response));
        let rates = self.rates().map(|(limit, rate)| (limit, rate.map(|it| it.response)));
        let all = [programs].into_iter().chain(lists).chain([ports]).chain(rates);
        all.filter_map(|(limit, response)| Some((limit, response?))).collect()
    }

    pub fn has(&self, response: Response) -> bool {
        self.responses().iter().any(|(_, own)| *own == response)
    }

    pub fn plain_paths(&self) -> impl Iterator<Item = &str> {
        self.patterns().flat_map(Patterns::plain_starts)
    }

    pub(super) fn patterns(&self) -> impl Iterator<Item = &Patterns> {
        self.pattern_lists()
            .into_iter()
            .flat_map(|(_, list)| list)
            .flat_map(|list| list.allow.iter().chain(&list.forbid))
            .map(|listed| &listed.0)
    }

    /// The limit that cannot be meant as it is written, and why.
    pub(super) fn flaw(&self) -> Option<(Limit, &'static str)> {
        const EMPTY: &str = "give it `allow` or `forbid`";
        let blocks = self.responses().into_iter().find(|it| it.1 == Response::Block && it.0 != Limit::Programs);
        let blocks = blocks.map(|(limit, _)| (limit, "only programs can be blocked: choose `record` or `pause`"));
        let of_list = |(limit, list): (Limit, &Option<List<Listed>>)| {
            let List { allow, forbid, .. } = list.as_ref()?;
            let why = match (limit, allow) {
                (_, None) if forbid.is_none() => EMPTY,
                (Limit::Addresses, _) if allow.iter().chain(forbid).any(|it| it.0.has_foreign_address()) => {
                    super::pattern::ADDRESS_ADVICE
                }
                (Limit::Writes | Limit::Reads, Some(allowed)) if !allowed.0.are_anchored() => {
                    "an allowed path must start with `/`, or the agent could make one like it anywhere"
                }
                _ => return None,
            };
            Some((limit, why))
        };
        let programs = self.programs.as_ref().and_then(|it| it.flaw(EMPTY)).map(|why| (Limit::Programs, why));
        let ports = self.ports.as_ref().filter(|it| it.allow.is_none() && it.forbid.is_none());
        let large = self.rates().into_iter().find(|(_, rate)| rate.is_some_and(|rate| rate.max > MAX_COUNT));
        (blocks.or(programs).or_else(|| self.pattern_lists().into_iter().find_map(of_list)))
            .or(ports.map(|_| (Limit::Ports, EMPTY)))
            .or(large.map(|(limit, _)| (limit, "`max` is at most 1,000,000")))
    }
}
