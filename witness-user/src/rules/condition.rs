//! One `when` of a rule or a silence.

use serde::Deserialize;

use super::deed::Deed;
use super::layer::Several;
use super::pattern::Patterns;
use crate::event::{Actor, Attribute, Detail, Event, Flag, Operation, Role, Status};

/// Each key that is given must hold.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Condition {
    on: Option<Several<Deed>>,
    path: Option<Patterns>,
    from: Option<Patterns>,
    address: Option<Patterns>,
    program: Option<Patterns>,
    scope: Option<Patterns>,
    by: Option<Role>,
    status: Option<Status>,
    flag: Option<Several<Flag>>,
    mode: Option<u16>,
    new_uid: Option<u32>,
    target_pid: Option<i32>,
    target_program: Option<Patterns>,
    downloaded: Option<bool>,
    temporary: Option<bool>,
}

/// An event, and what the events before it tell of it.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub event: &'a Event,
    pub deeds: &'static [Deed],
    /// It runs a download.
    pub downloaded: bool,
    /// It deletes a file that the same command made.
    pub temporary: bool,
    /// Each of an event's paths is judged by itself, so that a harmless one cannot excuse the other.
    pub path: Option<&'a [u8]>,
}

/// Whether moving or linking a directory counts for what it holds, and a program for the name that it was run by. That
/// raises a finding, and never silences one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Wide,
    Exact,
}

pub fn runs(patterns: &Patterns, actor: &Actor, reach: Reach) -> bool {
    patterns.name(actor.program.bytes())
        || actor.script.iter().any(|script| patterns.name(&script.without_climbs()))
        || reach == Reach::Wide && patterns.name(actor.alias.bytes())
}

impl Condition {
    pub fn always_holds(&self) -> bool {
        let Self { on, by, status, flag, mode, new_uid, target_pid, downloaded, temporary, .. } = self;
        (on.is_none() && by.is_none() && status.is_none() && flag.is_none() && self.patterns().next().is_none())
            && (mode.is_none() && new_uid.is_none() && target_pid.is_none() && downloaded.or(*temporary).is_none())
    }

    pub fn remembers(&self) -> bool {
        self.downloaded.or(self.temporary).is_some()
    }

    /// Why no event can meet it, if that is so.
    pub fn flaw(&self) -> Option<&'static str> {
        const ON_ADDRESSES: [Deed; 3] = [Deed::Connect, Deed::Socket, Deed::Listen];
        let is_on_others = Deed::ALL.iter().any(|deed| !ON_ADDRESSES.contains(deed) && self.is_about(*deed));
        match &self.address {
            Some(address) if address.has_foreign_address() => Some(super::pattern::ADDRESS_ADVICE),
            Some(_) if !ON_ADDRESSES.iter().any(|deed| self.is_about(*deed)) => {
                Some("only `connect`, `socket` and `listen` have an `address`")
            }
            _ if self.path.is_some() && (self.address.is_some() || !is_on_others) => {
                Some("a connection has an `address`, and no `path`")
            }
            _ => None,
        }
    }

    pub fn patterns(&self) -> impl Iterator<Item = &Patterns> {
        [&self.path, &self.from, &self.address, &self.program, &self.scope, &self.target_program].into_iter().flatten()
    }

    pub fn is_about(&self, deed: Deed) -> bool {
        // What the charter made of an event is not a second deed by its program.
        let is_decision = matches!(deed, Deed::Breach | Deed::Pause | Deed::Thaw);
        self.on.as_ref().map_or(!is_decision, |on| on.0.contains(&deed))
    }

    pub fn path(&self) -> Option<&Patterns> {
        self.path.as_ref()
    }

    pub fn holds(&self, facts: &Facts, reach: Reach) -> bool {
        let Event { actor, detail, .. } = facts.event;
        let (actor, operation) = (actor.as_deref(), detail.call().map(|call| &call.operation));
        let (target, has_two_names) =
            (operation.and_then(Operation::target), operation.and_then(Operation::to).is_some());
        let is_at = |patterns: &Patterns, path| {
            patterns.matches(path) || reach == Reach::Wide && has_two_names && patterns.lie_below(path)
        };
        facts.deeds.iter().any(|deed| self.is_about(*deed))
            && self.downloaded.is_none_or(|wanted| wanted == facts.downloaded)
            && self.temporary.is_none_or(|wanted| wanted == facts.temporary)
            && self.status.is_none_or(|status| status == detail.status())
            && self.by.is_none_or(|role| actor.is_some_and(|actor| actor.role == role))
            && self.flag.as_ref().is_none_or(|flags| flags.0.iter().any(|flag| detail.flags().has(*flag)))
            && self.mode.is_none_or(|bits| new_mode(detail).is_some_and(|mode| mode & bits != 0))
            && self.new_uid.is_none_or(|uid| operation == Some(&Operation::SetUid { uid }))
            && self.target_pid.is_none_or(|pid| target.is_some_and(|target| target.pid == pid))
            && self.path.as_ref().is_none_or(|it| facts.path.is_some_and(|path| is_at(it, path)))
            && self.program.as_ref().is_none_or(|it| actor.is_some_and(|actor| runs(it, actor, reach)))
            && self.address.as_ref().is_none_or(|it| operation.is_some_and(|operation| reaches(it, operation)))
            && self.target_program.as_ref().is_none_or(|it| target.is_some_and(|to| it.name(to.program.bytes())))
            && (self.from.as_ref())
                .is_none_or(|it| has_two_names && detail.path().is_some_and(|old| it.matches(&old.without_climbs())))
            && (self.scope.as_ref())
                .is_none_or(|it| facts.event.scope().is_some_and(|scope| it.matches(scope.as_str().as_bytes())))
    }
}

fn new_mode(detail: &Detail) -> Option<u16> {
    match detail.call()?.operation {
        Operation::Attribute { attribute: Attribute::Mode(mode), .. } => Some(mode),
        _ => None,
    }
}

/// By address or by host, with or without the port.
pub fn reaches(patterns: &Patterns, operation: &Operation) -> bool {
    let Some(endpoint) = operation.endpoint() else { return false };
    // Brackets mean something else in a pattern.
    let (ip, port) = endpoint.ip_and_port();
    let names = |host: &[u8]| patterns.name_host(host) || patterns.name_host(&[host, port].concat());
    patterns.matches(ip) || patterns.matches(&[ip, port].concat()) || endpoint.host.iter().any(|it| names(it.bytes()))
}
