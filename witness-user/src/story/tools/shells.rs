//! Pairing each claimed command with a shell that was given its text. Time only chooses among those that were.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use super::redaction::{self, Fit};
use super::{Permission, Place, ToolCall};
use crate::event::{Exit, Form, Label, Period, ProcessId, Role, Time, last_name};
use crate::story::{Command, Commands, Ending, Program};

/// A claim and its shell are never further apart.
pub const WIDEST_MICROSECONDS: i64 = 600_000_000;
/// Of the shells that could be a call's, no more are looked at.
const CANDIDATES: usize = 64;

/// Masked commands that fit nothing could otherwise keep a reader busy for hours.
const MOST_BYTES_FITTED: usize = 1 << 30;

#[derive(Clone)]
pub struct Shell {
    pub place: Place,
    pub time: Time,
    /// Of its process, whatever that had become by then.
    pub end: Option<(Time, Exit)>,
    scope: Label,
    text: Arc<[u8]>,
    secret_bytes: Arc<OnceLock<Vec<bool>>>,
}

impl Shell {
    /// Runtimes spell a signal in several ways, but never as success.
    pub fn may_have_ended_with(&self, code: i32) -> bool {
        self.end.is_none_or(|(_, exit)| match exit {
            Exit::Code(own) => i32::from(own) == code,
            Exit::Signal(_) => code != 0,
        })
    }
}

/// No script has a NUL.
fn as_words<'a>(words: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    words.flat_map(|word| [b"\0", word]).flatten().copied().collect()
}

/// What a shell was given, or the words of a program that was run with none.
fn text(program: &Program, is_under_shell: bool) -> Option<Vec<u8>> {
    let started = program.started.as_ref().filter(|it| !is_under_shell || it.exec.form == Form::Command)?;
    let arguments = started.arguments.as_ref()?.open().ok()?;
    if let Some(script) = started.as_written(&arguments) {
        return script.iter().last().map(|text| text.trim_ascii_end().to_vec());
    }
    // The first argument can claim to be anything.
    let is_named = last_name(arguments.iter().next()?) == program.actor.alias.bytes();
    (is_named && !is_under_shell).then(|| as_words(arguments.iter()))
}

fn shells_of(command: &Command) -> Vec<Shell> {
    let exit = |program: &Program| match program.end? {
        (time, Ending::Exit(exit)) => Some((program.actor.process, (time, exit))),
        _ => None,
    };
    let exits: HashMap<ProcessId, _> = command.programs.iter().filter_map(exit).collect();
    let (mut shells, mut texts) = (Vec::new(), Vec::<(Option<Arc<[u8]>>, bool)>::new());
    for (index, program) in command.programs.iter().enumerate() {
        let is_under_shell = program.parent.is_some_and(|parent| texts[parent].1);
        let is_agent = program.actor.role == Role::Agent && program.actor.process.pid == command.id.pid;
        let own = text(program, is_under_shell).filter(|_| !is_agent).map(Arc::from);
        // A launcher and the shell that it becomes are one.
        let earlier = program.parent.filter(|parent| command.programs[*parent].actor.process == program.actor.process);
        if let Some(text) = own.clone().filter(|_| earlier.is_none_or(|earlier| texts[earlier].0 != own)) {
            let (end, scope) = (exits.get(&program.actor.process).copied(), program.actor.scope.clone());
            shells.push(Shell {
                place: (command.id, index),
                time: program.time,
                end,
                scope,
                text,
                secret_bytes: Arc::default(),
            });
        }
        texts.push((own, is_under_shell || program.is_shell()));
    }
    shells
}

type Key<'a> = (&'a Label, Option<&'a [u8]>);

/// The shells that no call of one source has yet, by their scope and text, and by their scope alone.
struct Free<'a> {
    shells: &'a [Shell],
    places: HashMap<Key<'a>, BTreeSet<(Time, usize)>>,
    bytes_left: usize,
}

impl<'a> Free<'a> {
    fn keys(shell: &'a Shell) -> [Key<'a>; 2] {
        [(&shell.scope, Some(&shell.text)), (&shell.scope, None)]
    }

    fn all(shells: &'a [Shell]) -> Self {
        let mut places = HashMap::<_, BTreeSet<_>>::default();
        for (index, shell) in shells.iter().enumerate() {
            for key in Self::keys(shell) {
                places.entry(key).or_default().insert((shell.time, index));
            }
        }
        Self { shells, places, bytes_left: MOST_BYTES_FITTED }
    }

    fn take(&mut self, call: &'a ToolCall, claimed: &'a [u8], period: Period, by_mask: bool) -> Option<(Shell, Fit)> {
        let all = self.places.get(&(&call.scope, (!by_mask).then_some(claimed)))?;
        let mut within = all.range((period.from, 0)..=(period.until, usize::MAX));
        let nearest = || if call.is_after_the_fact() { within.next_back() } else { within.next() };
        let fit = |&(_, index): &(Time, usize)| {
            if !by_mask {
                return Some((index, Fit::Exact));
            }
            let Shell { text, secret_bytes, .. } = &self.shells[index];
            self.bytes_left = self.bytes_left.checked_sub(text.len() + claimed.len())?;
            let secret_bytes = || &secret_bytes.get_or_init(|| redaction::secret_bytes(text))[..];
            Some((index, redaction::fit(str::from_utf8(claimed).ok()?, text, secret_bytes)?))
        };
        let is_at_odds = |index: usize| call.code().is_some_and(|code| !self.shells[index].may_have_ended_with(code));
        let fitting = std::iter::from_fn(nearest).take(CANDIDATES).filter_map(fit);
        let (index, fit) = fitting.min_by_key(|(index, fit)| (*fit == Fit::Vague, is_at_odds(*index)))?;
        let shell = &self.shells[index];
        for key in Self::keys(shell) {
            self.places.entry(key).or_default().remove(&(shell.time, index));
        }
        Some((shell.clone(), fit))
    }
}

/// A shell serves one call of each source, since a plugin and a transcript may tell of the same.
pub fn pair<'a>(calls: &'a [Arc<ToolCall>], commands: &Commands) -> HashMap<usize, (Shell, Fit)> {
    let spellings = |(at, call): (usize, &'a Arc<ToolCall>)| {
        let script = call.command().filter(|script| !script.contains('\0'))?;
        let words = shlex::split(&script).map(|words| as_words(words.iter().map(String::as_bytes)));
        Some((at, call, script, words))
    };
    let claimed = Vec::from_iter(calls.iter().enumerate().filter_map(spellings));
    let mut pairs = HashMap::default();
    let shells = Vec::from_iter(commands.all().filter(|_| !claimed.is_empty()).flat_map(shells_of));
    for is_from_transcript in [false, true] {
        let own = Vec::from_iter(claimed.iter().filter(|(_, call, ..)| call.is_from_transcript == is_from_transcript));
        let mut free = Free::all(if own.is_empty() { &[] } else { &shells });
        // The surer pairs are made first, so that a call which never ran cannot take another's shell.
        for (is_wide, is_unlikely) in [(false, false), (false, true), (true, false), (true, true)] {
            for by_mask in [false, true] {
                for (at, call, command, words) in &own {
                    let period = match (is_wide, is_unlikely) {
                        (false, _) if call.permission == Permission::Denied => Period::at(call.time),
                        (false, _) => call.period(),
                        (true, false) if call.is_over() => {
                            Period::at(call.time.plus(-WIDEST_MICROSECONDS)).joined(call.period())
                        }
                        (true, false) => Period::at(call.time).widened(WIDEST_MICROSECONDS).joined(call.period()),
                        (true, true) => Period::between(call.time, call.time.plus(WIDEST_MICROSECONDS)),
                    };
                    let has_turn =
                        call.may_not_have_run() == is_unlikely && (!by_mask || redaction::is_masked(command));
                    if has_turn && !pairs.contains_key(at) {
                        let mut spellings = [command.trim_ascii_end().as_bytes()]
                            .into_iter()
                            .chain(words.as_deref().filter(|_| !by_mask));
                        pairs.extend(
                            spellings.find_map(|it| free.take(call, it, period, by_mask)).map(|pair| (*at, pair)),
                        );
                    }
                }
            }
        }
    }
    pairs
}
