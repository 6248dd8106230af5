//! Which events a question is about. Every filter must pass; within one, any value may.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use globset::{Glob, GlobSet};
use memchr::memmem::Finder;

use super::contacts::is_contact;
use super::{Recorded, Segment};
use crate::event::{CommandId, Detail, Event, Kind, Label, Period, Status, Text, Time};
use crate::receipt::{Receipt, block};
use crate::rules::{Class, Risk, Topic};

/// What a question is about, where no plain filter would say it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Findings,
    /// The findings of one topic.
    Topic(Topic),
    Network,
    /// To files, and only those that were made.
    Changes,
}

#[derive(Clone)]
pub struct Filter {
    pub period: Period,
    pub kinds: Vec<Kind>,
    /// Action types, or their first parts: `filesystem.file` takes in `filesystem.file.read`.
    pub actions: Vec<String>,
    /// This level and above.
    pub risk: Option<Risk>,
    pub status: Option<Status>,
    pub programs: Vec<PathPattern>,
    pub paths: Vec<PathPattern>,
    pub scopes: Vec<Label>,
    pub subject: Option<Subject>,
    pub command: Option<CommandId>,
}

impl Default for Filter {
    fn default() -> Self {
        let (kinds, actions, risk, status, programs, paths, scopes, subject, command) = Default::default();
        Self { period: Period::ALWAYS, kinds, actions, risk, status, programs, paths, scopes, subject, command }
    }
}

fn any_or_none<T>(values: &[T], passes: impl Fn(&T) -> bool) -> bool {
    values.is_empty() || values.iter().any(passes)
}

impl Filter {
    pub fn passes(&self, recorded: Recorded) -> bool {
        self.passes_classification(recorded.receipt) && self.is_on_subject(recorded) && self.may_pass(recorded.event)
    }

    /// As far as the event tells, without its receipt.
    pub(super) fn may_pass(&self, event: &Event) -> bool {
        self.command.is_none_or(|id| event.actor.as_ref().is_some_and(|actor| actor.command == id))
            && self.is_about(event)
            && any_or_none(&self.kinds, |kind| event.detail.kind() == *kind)
            && any_or_none(&self.programs, |program| ran(program, event))
            && any_or_none(&self.paths, |pattern| objects(event).any(|path| pattern.matches(path)))
    }

    fn is_on_subject(&self, recorded: Recorded) -> bool {
        let call = recorded.event.detail.call();
        match self.subject {
            None => true,
            Some(Subject::Network) => call.is_some_and(is_contact),
            Some(Subject::Changes) => {
                call.is_some_and(|call| call.error.is_none() && Class::of_call(call).changes_files())
            }
            Some(_) => recorded.findings().iter().any(|rule| self.takes_rule(rule, recorded.segment)),
        }
    }

    pub(super) fn takes_rule(&self, name: &Label, segment: &Segment) -> bool {
        let Some(Subject::Topic(topic)) = self.subject else { return true };
        segment.rule(name).is_some_and(|rule| rule.topic == Some(topic))
    }

    /// Whether a block can go undecoded. Most events are on files, and no reader needs those that it does not ask for.
    pub(super) fn rules_out(&self, receipt: &Receipt, block: &[u8]) -> bool {
        const ON_FILES: [Kind; 5] = [Kind::Open, Kind::Delete, Kind::Rename, Kind::Mkdir, Kind::Attribute];
        let may_be_in = |patterns| any_or_none(patterns, |pattern: &PathPattern| pattern.may_be_in(block));
        let action = receipt.action().name.as_str();
        let may_be_on = |subject| match subject {
            Subject::Findings | Subject::Topic(_) => !receipt.statement().findings.is_empty(),
            Subject::Network => false,
            Subject::Changes => !action.ends_with(".read") && !action.ends_with(".list"),
        };
        self.command.is_some_and(|id| !block::may_name(block, id))
            || Self::names_action("filesystem", action)
                && !(self.passes_classification(receipt)
                    && self.subject.is_none_or(may_be_on)
                    && any_or_none(&self.kinds, |kind| ON_FILES.contains(kind))
                    && may_be_in(&self.paths)
                    && may_be_in(&self.programs))
    }

    /// Whether it takes every event of the scopes and times that it names.
    pub fn takes_whole_commands(&self) -> bool {
        let Self { period: _, scopes: _, command: _, kinds, actions, risk, status, programs, paths, subject } = self;
        kinds.len() + actions.len() + programs.len() + paths.len() == 0
            && risk.is_none()
            && status.is_none()
            && subject.is_none()
    }

    /// For a receipt that covers no events, such as a segment's first.
    pub fn passes_bare(&self, receipt: &Receipt, segment: &Segment) -> bool {
        self.passes_classification(receipt)
            && any_or_none(&self.scopes, |scope| segment.start.scopes.contains(scope))
            && self.period.overlaps(Period::at(receipt.action().timestamp))
            && self.kinds.is_empty()
            && self.programs.is_empty()
            && self.paths.is_empty()
            && self.subject.is_none()
    }

    /// Whether the event is within the time and the scope. A gap there bears on any answer.
    pub fn is_about(&self, event: &Event) -> bool {
        event.scope().is_none_or(|scope| self.takes_scope(scope)) && self.period.overlaps(event.period())
    }

    pub fn takes_scope(&self, scope: &Label) -> bool {
        any_or_none(&self.scopes, |wanted| wanted == scope)
    }

    fn passes_classification(&self, receipt: &Receipt) -> bool {
        let action = receipt.action();
        any_or_none(&self.actions, |wanted| Self::names_action(wanted, action.name.as_str()))
            && self.risk.is_none_or(|least| action.risk >= least)
            && self.status.is_none_or(|status| receipt.subject.outcome.status == status)
    }

    /// `None` if it asks about more than another issuer's receipt can tell.
    pub fn passes_foreign(&self, action: &str, risk: Risk, status: &str, time: Time) -> Option<bool> {
        let Self { period, actions, risk: least, status: wanted, kinds, programs, paths, scopes, subject, command: _ } =
            self;
        (kinds.len() + programs.len() + paths.len() + scopes.len() == 0 && subject.is_none()).then(|| {
            any_or_none(actions, |wanted| Self::names_action(wanted, action))
                && least.is_none_or(|least| risk >= least)
                && wanted.is_none_or(|wanted| wanted.word() == status)
                && period.overlaps(Period::at(time))
        })
    }

    pub fn names_action(wanted: &str, action: &str) -> bool {
        action.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }
}

fn ran(pattern: &PathPattern, event: &Event) -> bool {
    let Some(actor) = &event.actor else { return false };
    match pattern {
        PathPattern::Part(name) => [actor.program.file_name(), actor.alias.bytes()].contains(&name.needle()),
        _ => {
            pattern.matches(&actor.program)
                || matches!(&event.detail, Detail::Exec(exec) if pattern.matches(&exec.path))
        }
    }
}

/// The files and addresses that an event acted on.
fn objects(event: &Event) -> impl Iterator<Item = &Text> {
    let others = match (&event.detail, &event.actor) {
        (Detail::Exec(exec), Some(actor)) => [exec.script.as_ref(), Some(&actor.program)],
        (Detail::Call(call), _) => [call.operation.to(), call.operation.endpoint().map(|endpoint| &endpoint.address)],
        _ => [None, None],
    };
    event.detail.path().into_iter().chain(others.into_iter().flatten())
}

#[derive(Clone, Debug)]
pub enum PathPattern {
    /// A file, or a directory and all below it, as it was typed and as it resolves here.
    Under(Vec<PathBuf>),
    /// The pattern is also tried as it stands, for a name that really has a `[` or a `*`.
    Glob(Box<(Glob, GlobSet)>, Box<Self>),
    Part(Box<Finder<'static>>),
}

impl PathPattern {
    pub fn new(pattern: &OsStr) -> Self {
        Self::resolved_by(pattern, |path| path.canonicalize().ok())
    }

    /// For a reader with more rights than whoever asks, who could otherwise learn where any symlink leads.
    pub fn unresolved(pattern: &OsStr) -> Self {
        Self::resolved_by(pattern, |_| None)
    }

    fn resolved_by(pattern: &OsStr, resolve: fn(&Path) -> Option<PathBuf>) -> Self {
        let (bytes, path) = (pattern.as_bytes(), Path::new(pattern));
        let is_anchored = path.is_absolute() || path.starts_with(".") || path.starts_with("..");
        let absolute = std::path::absolute(path).ok().filter(|_| is_anchored);
        let literal = match &absolute {
            Some(absolute) => Self::Under([absolute.clone()].into_iter().chain(resolve(path)).collect()),
            None => Self::Part(Box::new(Finder::new(bytes).into_owned())),
        };
        let glob = (bytes.iter().any(|byte| b"*?[{".contains(byte)))
            .then(|| absolute.unwrap_or_else(|| Path::new("**").join(path)))
            .and_then(|glob| Glob::new(glob.to_str()?).ok())
            // A single glob's own matcher panics if its regular expression is refused.
            .and_then(|glob| GlobSet::new([&glob]).ok().map(|set| (glob, set)));
        match glob {
            Some(glob) => Self::Glob(Box::new(glob), Box::new(literal)),
            None => literal,
        }
    }

    fn matches(&self, text: &Text) -> bool {
        self.matches_bytes(text.bytes())
            || matches!(text.without_climbs(), Cow::Owned(tidied) if self.matches_bytes(&tidied))
    }

    fn matches_bytes(&self, bytes: &[u8]) -> bool {
        let path = Path::new(OsStr::from_bytes(bytes));
        match self {
            Self::Under(places) => places.iter().any(|place| path.starts_with(place)),
            Self::Glob(glob, literal) => glob.1.is_match(path) || literal.matches_bytes(bytes),
            Self::Part(part) => part.find(bytes).is_some(),
        }
    }

    /// False only if no path that matches can be among the bytes.
    fn may_be_in(&self, bytes: &[u8]) -> bool {
        let has = |part: &[u8]| memchr::memmem::find(bytes, part).is_some();
        match self {
            Self::Under(places) => places.iter().any(|place| place.file_name().is_none_or(|name| has(name.as_bytes()))),
            Self::Glob(glob, literal) => {
                let pattern = glob.0.glob();
                let longest = pattern.split(['/', '*', '?']).max_by_key(|plain| plain.len()).unwrap_or_default();
                pattern.contains(['[', '{', '\\']) || has(longest.as_bytes()) || literal.may_be_in(bytes)
            }
            Self::Part(part) => part.needle().split(|byte| *byte == b'/').all(has),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::PathPattern;

    #[test]
    fn a_pattern_is_a_place_a_glob_or_a_part() {
        for (pattern, path, expected) in [
            ("/home/a", "/home/a/.ssh/id", true),
            ("/home/a/", "/home/a", true),
            ("/home/a", "/home/ab", false),
            ("/home/a/.ssh", "/home/a/work/../.ssh/id", true),
            ("a/.ssh", "/home/a/work/../.ssh/id", true),
            (".ssh", "/home/a/.ssh/id", true),
            ("*.pem", "/etc/keys/a.pem", true),
            ("*.pem", "/etc/keys/a.pem.txt", false),
            ("/home/*/.ssh/*", "/home/a/.ssh/id", true),
            ("/app/[id].ts", "/app/[id].ts", true),
            ("pipe:[", "pipe:[7]", true),
        ] {
            let compiled = PathPattern::new(pattern.as_ref());
            assert_eq!(compiled.matches(&path.into()), expected, "{pattern} on {path}");
            assert!(compiled.may_be_in(path.as_bytes()) || !expected, "{pattern} on {path}");
        }
    }
}
