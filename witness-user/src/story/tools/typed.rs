//! Pairing what was typed into a running shell with the programs that it then ran.

use foldhash::HashMap;

use super::{Pairing, Place};
use crate::event::{Flag, Time};
use crate::story::{Command, Commands, Program};

/// A shell's start-up files have run by this long after its call came back.
const SETTLED_MICROSECONDS: i64 = 1_000_000;
/// Input waits while a program runs, so a line may have been typed some calls ago.
const CALLS_BACK: usize = 64;

pub fn pair(pairing: &mut Pairing, commands: &Commands) {
    let (mut running, mut typing) = (HashMap::default(), HashMap::<usize, Vec<_>>::default());
    for (index, call) in pairing.calls.iter().enumerate() {
        let Some(parameters) = &call.parameters else { continue };
        let key = |name| (&call.scope, call.is_from_transcript, name);
        if let Some(&opener) = parameters.turns_to().and_then(|name| running.get(&key(name))) {
            pairing.openers.insert(index, opener);
            let typed = call.typed().map(|text| (index, call.time, text.replace(['\'', '"', '\\'], "")));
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
            match earlier.iter().rev().take(CALLS_BACK).find(|(.., text)| spells(text, program)) {
                Some((call, ..)) => pairing.typed.entry(*call).or_default().push(place),
                None => pairing.strays.extend((program.time >= settled).then_some(place)),
            }
        }
    }
    for place in pairing.typed.values().flatten() {
        pairing.strays.remove(place);
    }
}

/// What was started by a program that takes its code from the input which the agent gave to `shell`.
fn run_from_input(command: &Command, shell: usize) -> Vec<Place> {
    let input = |program: &Program| program.started.as_ref()?.exec.input.clone();
    let (mut listens, mut places) = (HashMap::default(), Vec::new());
    for (index, program) in command.programs.iter().enumerate().skip(shell) {
        let parent_listens = program.parent.and_then(|parent| listens.get(&parent).copied());
        if index == shell || parent_listens.is_some() {
            let takes_code = program.started.as_ref().is_some_and(|it| it.exec.flags.has(Flag::CodeOnInput));
            listens.insert(index, takes_code && input(program) == input(&command.programs[shell]));
            places.extend((parent_listens == Some(true)).then_some((command.id, index)));
        }
    }
    places
}

/// Whether the text, less its quotes, names the program, and has its arguments or something that expands.
fn spells(text: &str, program: &Program) -> bool {
    let Some(arguments) = program.started.as_ref().and_then(|started| started.arguments.as_ref()?.open().ok()) else {
        return false;
    };
    let words = Vec::from_iter(text.split(|it: char| it.is_whitespace() || ";&|()<>`,[]".contains(it)));
    let is_named =
        words.iter().filter_map(|word| word.rsplit('/').next()).any(|it| it.as_bytes() == program.actor.alias.bytes());
    let is_spelt = |argument: &[u8]| {
        let argument = String::from_utf8_lossy(argument).replace(['\'', '"', '\\'], "");
        // The usual aliases add this.
        argument.starts_with("--color") || text.contains(&argument)
    };
    // For a script, the kernel puts its interpreter first.
    let is_script = program.actor.script.is_some();
    is_named && (is_script || text.contains(['$', '*', '?', '~', '`', '{']) || arguments.iter().skip(1).all(is_spelt))
}
