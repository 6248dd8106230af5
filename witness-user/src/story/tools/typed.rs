//! Pairing what was typed into a running shell with the programs that it then ran.

use foldhash::HashMap;

use super::{Fit, Pairing, Place};
use crate::event::{Flag, Form, Time, last_name};
use crate::story::{Command, Commands, Program};

/// A shell's start-up files have run by this long after its call came back.
const SETTLED_MICROSECONDS: i64 = 1_000_000;
/// Input waits while a program runs, so a line may have been typed some calls ago.
const CALLS_BACK: usize = 64;
const QUOTES: [char; 3] = ['\'', '"', '\\'];

pub fn pair(pairing: &mut Pairing, commands: &Commands) {
    let (mut running, mut typing) = (HashMap::default(), HashMap::<usize, Vec<_>>::default());
    for (index, call) in pairing.calls.iter().enumerate() {
        let Some(parameters) = &call.parameters else { continue };
        let key = |name| (&call.scope, call.is_from_transcript, name);
        if let Some(&opener) = parameters.turns_to().and_then(|name| running.get(&key(name))) {
            pairing.openers.insert(index, opener);
            let typed = call.typed().map(|text| (index, call.time, text.replace(QUOTES, "")));
            typing.entry(opener).or_default().extend(typed);
        } else if let Some(name) = parameters.process.clone().filter(|_| parameters.command().is_some()) {
            running.insert(key(name), index);
            typing.entry(index).or_default();
        }
    }
    for (opener, typed) in typing {
        let Some((shell, _)) = pairing.shells.get(&opener) else { continue };
        let came_back = pairing.calls[opener].result.map_or(Time::MAX, |(time, _)| time);
        let settled = typed.first().map_or(Time::MAX, |(_, time, _)| *time).min(came_back.plus(SETTLED_MICROSECONDS));
        for place in commands.get(shell.place.0).into_iter().flat_map(|command| run_from_input(command, shell.place.1))
        {
            let program = commands.at(place);
            let earlier = &typed[..typed.partition_point(|(_, time, _)| *time <= program.time)];
            let fits =
                earlier.iter().rev().take(CALLS_BACK).filter_map(|(call, _, text)| Some((*call, fit(text, program)?)));
            match fits.min_by_key(|(_, fit)| *fit == Fit::Vague) {
                Some((call, fit)) => pairing.typed.entry(call).or_default().push((place, fit)),
                None => pairing.strays.extend((program.time >= settled).then_some(place)),
            }
        }
    }
    for (place, _) in pairing.typed.values().flatten() {
        pairing.strays.remove(place);
    }
}

/// What was started by a shell that takes its code from the input which the agent gave to `shell`.
fn run_from_input(command: &Command, shell: usize) -> Vec<Place> {
    let input = |program: &Program| program.started.as_ref()?.exec.input.clone();
    let (mut listens, mut places) = (HashMap::default(), Vec::new());
    for (index, program) in command.programs.iter().enumerate().skip(shell) {
        let parent_listens = program.parent.and_then(|parent| listens.get(&parent).copied());
        if index == shell || parent_listens.is_some() {
            let takes_code = program
                .started
                .as_ref()
                .is_some_and(|it| it.exec.form == Form::Command && it.exec.flags.has(Flag::CodeOnInput));
            listens.insert(index, takes_code && input(program) == input(&command.programs[shell]));
            places.extend((parent_listens == Some(true)).then_some((command.id, index)));
        }
    }
    places
}

/// Exact if one simple command of the text, less its quotes, has the program's words. Vague if one names the
/// program, and the shell had something to expand in it.
fn fit(text: &str, program: &Program) -> Option<Fit> {
    const LEADING: [&str; 11] = ["!", "{", "do", "elif", "else", "exec", "if", "then", "time", "until", "while"];
    let arguments = program.started.as_ref()?.arguments.as_ref()?.open().ok()?;
    // The kernel puts a script's interpreter first, and the usual aliases add colour.
    let is_own = |word: &&[u8]| last_name(word) == program.actor.alias.bytes();
    let ran = arguments.iter().skip_while(|word| !is_own(word)).skip(1).filter(|word| !word.starts_with(b"--color"));
    let ran = String::from_utf8_lossy(&Vec::from_iter(ran).join(&b' ')).replace(QUOTES, "");
    let fit = |command: &str| {
        let mut words = command.split_whitespace().skip_while(|word| word.contains('=') || LEADING.contains(word));
        words.next().filter(|name| is_own(&name.as_bytes()))?;
        let words = words.take_while(|word| !word.contains(['<', '>'])).filter(|word| !word.starts_with("--color"));
        let expands = command.contains(['$', '*', '?', '~', '[', '{', '<', '>']);
        if words.eq(ran.split_whitespace()) { Some(Fit::Exact) } else { expands.then_some(Fit::Vague) }
    };
    text.split(['\n', '\r', ';', '&', '|', '(', ')', '`']).filter_map(fit).min_by_key(|fit| *fit == Fit::Vague)
}
