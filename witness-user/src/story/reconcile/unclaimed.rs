//! Which programs no call accounts for.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use memchr::memmem;

use crate::event::{Actor, Form, Label, Operation, ProcessId, Role, Text, Time};
use crate::story::tools::{Pairing, Place};
use crate::story::{Command, Commands, Program};

/// A program, with all that descends from it.
pub struct Unclaimed {
    pub place: Place,
    /// Why it may have been claimed after all.
    pub doubt: Option<&'static str>,
}

/// How many programs may come between the first of a start-up script and the agent that it becomes.
const LAUNCHERS: usize = 1024;

#[derive(Default)]
pub struct Sorted {
    pub unclaimed: Vec<Unclaimed>,
    pub senders: Vec<Place>,
    /// When each such command began.
    pub housekeeping: Vec<Time>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Lot {
    /// It is accounted for with all that it runs, or is told as a whole.
    Settled,
    /// What it runs must be claimed.
    Agent,
    /// It began before the reading.
    Earlier,
}

pub fn sort(commands: &Commands, pairing: &Pairing, senders: &[Arc<Actor>], askers: &[Arc<Actor>]) -> Sorted {
    let (mut speakers, handed_off) = (with_ancestors(commands, senders), claimed_units(commands, pairing));
    // Any command can ask for its record, so that excuses only a program which did nothing else.
    speakers.extend(with_ancestors(commands, askers).into_iter().filter(|place| commands.at(*place).is_idle()));
    let changes = commands.all().flat_map(|command| &command.programs).flat_map(Program::changed);
    let changed: HashSet<_> = changes.collect();
    let mut sorted = Sorted::default();
    for command in commands.all() {
        if command.programs.iter().all(|program| program.cause.is_none()) && command.is_housekeeping() {
            sorted.housekeeping.push(command.time);
            continue;
        }
        let mut lots = Vec::new();
        for (index, program) in command.programs.iter().enumerate() {
            let (place, above) = ((command.id, index), program.parent.map(|parent| lots[parent]));
            let is_claimed = program.cause.is_some()
                || above == Some(Lot::Settled) && !pairing.strays.contains(&place)
                || program.actor.handed_off.as_ref().is_some_and(|unit| handed_off.contains(unit));
            lots.push(if is_claimed {
                Lot::Settled
            } else if is_agent(command, index, &speakers, &changed) {
                Lot::Agent
            } else if speakers.contains(&place) {
                sorted.senders.push(place);
                Lot::Agent
            } else if program.was_found_running() {
                Lot::Earlier
            } else {
                let doubt =
                    (above == Some(Lot::Earlier)).then_some("what started it began before the record that was read");
                sorted.unclaimed.push(Unclaimed { place, doubt });
                Lot::Settled
            });
        }
    }
    sorted.unclaimed.sort_by_key(|unclaimed| (commands.at(unclaimed.place).time, unclaimed.place));
    sorted.senders.sort_by_key(|place| (commands.at(*place).time, *place));
    sorted
}

/// Their programs, and all that led to those.
fn with_ancestors(commands: &Commands, senders: &[Arc<Actor>]) -> HashSet<Place> {
    let mut places = HashMap::<(Option<ProcessId>, _, &Text), Place>::default();
    for command in commands.all() {
        for (index, Program { actor, .. }) in command.programs.iter().enumerate() {
            places.insert((Some(actor.process), command.id, &actor.program), (command.id, index));
            places.entry((None, command.id, &actor.program)).or_insert((command.id, index));
        }
    }
    // A fork runs its parent's program.
    let find = |actor: &Actor| {
        let of = |process| places.get(&(process, actor.command, &actor.program)).copied();
        [Some(actor.process), Some(actor.parent), None].into_iter().find_map(of)
    };
    let above = |&(id, index): &Place| {
        let command = commands.get(id)?;
        command.programs[index].parent.map(|parent| (id, parent)).or_else(|| find(command.run_by.as_ref()?))
    };
    let mut speakers = HashSet::default();
    for sender in senders {
        std::iter::successors(find(sender), above).take_while(|place| speakers.insert(*place)).for_each(drop);
    }
    speakers
}

/// Whether it is the agent's own process, what launched that, or a helper from the same installation.
fn is_agent(command: &Command, index: usize, speakers: &HashSet<Place>, changed: &HashSet<&Text>) -> bool {
    let program = &command.programs[index];
    if program.actor.process.pid == command.id.pid && command.is_agent() {
        let becomes_agent = |it: &Program| it.actor.process == program.actor.process && it.actor.role == Role::Agent;
        return command.programs[index..].iter().take(LAUNCHERS).any(becomes_agent);
    }
    let Some(parent) = program.parent.filter(|_| program.actor.role == Role::Agent) else { return false };
    let (above, own) = (&command.programs[parent].actor, &program.actor);
    let is_beside = |script: &Text| {
        let is_script = program.started.as_ref().is_some_and(|it| it.exec.form == Form::Script);
        let path = script.without_climbs();
        let is_shared = |root| above.script.as_ref().is_some_and(|other| other.bytes().starts_with(root));
        is_script
            && !changed.contains(script)
            && installation(&path).is_some_and(|it| is_shared(it) || it.ends_with(b"/node_modules/openclaw/"))
    };
    let is_below_agent = command.is_agent() || speakers.contains(&(command.id, parent));
    above.role == Role::Agent
        && is_below_agent
        && above.program == own.program
        && (program.was_found_running() || own.script.as_ref().is_some_and(is_beside))
}

/// The directory of the package to which a script belongs, with its slash.
fn installation(script: &[u8]) -> Option<&[u8]> {
    let end = |mark: &str, kept: usize| Some(memmem::find(script, mark.as_bytes())? + kept);
    Some(&script[..end("/dist/", 1).or(end("/site-packages/", 15)).or(end("/node_modules/", 14))?])
}

/// Those to which a claimed command handed work.
fn claimed_units<'a>(commands: &'a Commands, pairing: &Pairing) -> HashSet<&'a Label> {
    let claimed: HashSet<_> = pairing.shells.values().map(|(shell, _)| shell.place.0).collect();
    let mut units = HashSet::default();
    for command in claimed.into_iter().filter_map(|id| commands.get(id)) {
        let mut is_claimed = Vec::new();
        for program in &command.programs {
            is_claimed.push(program.cause.is_some() || program.parent.is_some_and(|parent| is_claimed[parent]));
            let calls = program.other_calls.keys().filter(|_| is_claimed[is_claimed.len() - 1]);
            units.extend(
                calls.filter_map(
                    |(_, it)| if let Operation::HandOff { unit } = &it.operation { Some(unit) } else { None },
                ),
            );
        }
    }
    units
}
