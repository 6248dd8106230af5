//! What the kernel's record makes of each call.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::effects::{Effects, named_file};
use super::{Agreement, Blind, Unclaimed};
use crate::event::{Exit, Period, Text, Time, words};
use crate::receipt::ReceiptId;
use crate::receipt::repeats::LONGEST_WAIT;
use crate::story::tools::{Fit, Pairing, Place, Shell};
use crate::story::{Commands, Permission, Story, ToolCall};

/// A live recorder has stored an event by then.
const STORED_MICROSECONDS: i64 = 2_000_000;
/// Of the uses of files by one name, and of the unclaimed programs, no more are looked at for one call.
const CANDIDATES: usize = 4096;

words! {
    Standing {
        Confirmed = "confirmed",
        Contradicted = "contradicted",
        Unseen = "never-seen",
        Unchecked = "not-checkable",
    }
}

pub struct Checked {
    pub call: Arc<ToolCall>,
    pub standing: Standing,
    /// In our own words alone.
    pub why: String,
    /// What the kernel saw, for it or in its place.
    pub programs: Vec<Place>,
    pub file: Option<(Text, ReceiptId)>,
}

impl Checked {
    /// Whether it is a call to an MCP tool with no decision before it. A transcript never has any.
    pub fn lacks_permission(&self) -> bool {
        let call = &self.call;
        call.first.server.is_some() && matches!(call.permission, Permission::Undecided | Permission::Late)
    }

    pub fn agreement(&self) -> Agreement {
        match self.standing {
            Standing::Contradicted | Standing::Unseen => Agreement::Disagree,
            _ if self.lacks_permission() && self.call.permission == Permission::Undecided => Agreement::Disagree,
            Standing::Confirmed if !self.lacks_permission() => Agreement::Agree,
            _ => Agreement::Unchecked,
        }
    }
}

type Judgement = (Standing, String);

fn judged(standing: Standing, why: &str) -> Judgement {
    (standing, why.into())
}

/// An unclaimed program that ran in a call's place is told with that call, and taken out of `unclaimed`.
pub fn check(
    pairing: &Pairing,
    effects: &Effects,
    unclaimed: &mut Vec<Unclaimed>,
    story: &Story,
    blind: &Blind,
) -> Vec<Checked> {
    let mut judge = Judge { pairing, effects, unclaimed, taken: HashSet::default(), story, blind };
    let checked = Vec::from_iter((0..pairing.calls.len()).map(|index| judge.check(index)));
    let taken: HashSet<_> = judge.taken.into_iter().map(|(_, place)| place).collect();
    unclaimed.retain(|unclaimed| !taken.contains(&unclaimed.place));
    give_doubts(unclaimed, &pairing.calls, &story.commands);
    checked
}

struct Judge<'a> {
    pairing: &'a Pairing,
    effects: &'a Effects,
    /// From the earliest.
    unclaimed: &'a [Unclaimed],
    /// For each source.
    taken: HashSet<(bool, Place)>,
    story: &'a Story,
    blind: &'a Blind,
}

impl Judge<'_> {
    fn check(&mut self, index: usize) -> Checked {
        let (pairing, call) = (self.pairing, &self.pairing.calls[index]);
        let (mut programs, mut file) = (Vec::from_iter(pairing.places(index)), None);
        let opened = pairing.openers.get(&index).and_then(|opener| pairing.shells.get(opener));
        let (standing, why) = match (pairing.shells.get(&index), &call.parameters) {
            (_, None) => judged(Standing::Unchecked, "its parameters are sealed"),
            _ if !programs.is_empty() && call.permission == Permission::Denied => {
                judged(Standing::Contradicted, "it was denied, and ran all the same")
            }
            (Some((_, Fit::Vague)), _) => judged(Standing::Unchecked, "the claim hides more than a credential"),
            (Some((shell, Fit::Masked)), _) => {
                self.ending(call, shell, "a shell was given it, with a credential in place of the mask")
            }
            (Some((shell, Fit::Exact)), _) => self.ending(call, shell, "it ran as written"),
            _ if let Some(typed) = pairing.typed.get(&index) => match typed.iter().any(|(_, fit)| *fit == Fit::Vague) {
                true => {
                    judged(Standing::Unchecked, "the running shell ran that program, with arguments that it expanded")
                }
                false => judged(Standing::Confirmed, "the running shell ran it"),
            },
            (_, Some(parameters)) if parameters.input(&["host"]).is_some_and(|host: String| host == "node") => {
                judged(Standing::Unchecked, "it was for another host")
            }
            // An editor's `command` is a word such as `view`.
            (_, Some(parameters))
                if call.command().is_some_and(|it| !it.contains(' ')) && parameters.path().is_some() =>
            {
                judged(Standing::Unchecked, "its command seems to be no shell's")
            }
            _ if call.command().is_some() || call.typed().is_some() => self.unpaired(call, &mut programs),
            _ if let Some((shell, _)) = opened => {
                programs.push(shell.place);
                self.ending(call, shell, "the command that it names had been started")
            }
            _ if let Some((path, changes)) = named_file(call) => self.file(call, &path, changes, &mut file),
            _ => judged(Standing::Unchecked, "the tool has no effect on this host that can be told from its input"),
        };
        Checked { call: call.clone(), standing, why, programs, file }
    }

    fn ending(&self, call: &ToolCall, shell: &Shell, why: &str) -> Judgement {
        match (call.code(), shell.end) {
            (Some(_), None) => judged(Standing::Unchecked, "it ran, and its exit is not on the record"),
            (Some(code), Some((_, exit))) if !shell.may_have_ended_with(code) => {
                (Standing::Contradicted, format!("the agent says exit {code}, and the kernel saw {exit}"))
            }
            // OpenClaw calls it a failure if it cannot end what the command left behind.
            (None, Some((ended, Exit::Code(0))))
                if call.may_not_have_run() && call.command().is_some() && !self.lingered(shell, ended) =>
            {
                judged(Standing::Contradicted, "the agent says that it failed, and the kernel saw exit 0")
            }
            (None, Some((_, Exit::Code(code @ 1..)))) if call.is_over() => {
                (Standing::Confirmed, format!("{why}; the agent gives no status, and the kernel saw exit {code}"))
            }
            _ => judged(Standing::Confirmed, why),
        }
    }

    fn lingered(&self, shell: &Shell, ended: Time) -> bool {
        let command = self.story.commands.get(shell.place.0).filter(|_| shell.place.1 == 0);
        command.is_some_and(|command| command.is_running() || command.last_exit > Some(ended))
    }

    fn unpaired(&mut self, call: &ToolCall, programs: &mut Vec<Place>) -> Judgement {
        let (commands, period) = (&self.story.commands, call.period());
        let time = |unclaimed: &Unclaimed| commands.at(unclaimed.place).time;
        let within = &self.unclaimed[self.unclaimed.partition_point(|it| time(it) < period.from)..];
        let within = within[..within.partition_point(|it| time(it) <= period.until)].iter().map(|it| it.place);
        let is_free = |place: &Place| {
            commands.at(*place).actor.scope == call.scope
                && !self.taken.contains(&(call.is_from_transcript, *place))
                && self.pairing.strays.contains(place) == call.typed().is_some()
        };
        // The command before may have begun nearer to the claim than the one that ran during the call.
        let during = call.time..=call.result.map_or(period.until, |(time, _)| time);
        let nearest = |place: &Place| {
            let began = commands.at(*place).time;
            (!during.contains(&began), began.0.abs_diff(call.time.0))
        };
        let other = within.take(CANDIDATES).filter(is_free).min_by_key(nearest).filter(|_| !call.may_not_have_run());
        match other {
            Some(place) if is_sealed(commands, place) => {
                judged(Standing::Unchecked, "the arguments of what ran are sealed")
            }
            _ if let Some(excuse) = self.excuse(call) => excuse,
            Some(place) => {
                self.taken.insert((call.is_from_transcript, place));
                programs.push(place);
                judged(Standing::Contradicted, "another command ran in its place")
            }
            None if call.permission == Permission::Denied => {
                judged(Standing::Confirmed, "it was denied, and did not run")
            }
            None if call.may_not_have_run() => judged(Standing::Confirmed, "it failed, and did not run"),
            None if call.typed().is_some() => judged(Standing::Unchecked, "what was typed started no program"),
            None if call.result.is_some_and(|(_, it)| it.running)
                && call.parameters.as_ref().is_some_and(|it| it.process.is_none()) =>
            {
                judged(Standing::Unchecked, "it was waiting for approval")
            }
            None => judged(Standing::Unseen, "no shell was given it"),
        }
    }

    /// Why the record may lack what the call did.
    fn excuse(&self, call: &ToolCall) -> Option<Judgement> {
        let is_fresh = call.result.is_none() && call.time > Time::now().plus(-STORED_MICROSECONDS);
        let until = call.result.map_or(call.time, |(time, _)| time);
        if self.blind.covers(&call.scope, Period::between(call.period().from, until)) {
            Some(judged(Standing::Unchecked, "the record does not cover all of that time"))
        } else {
            (self.story.overview.live && is_fresh).then(|| judged(Standing::Unchecked, "it has only just been made"))
        }
    }

    fn file(&self, call: &ToolCall, path: &Text, changes: bool, found: &mut Option<(Text, ReceiptId)>) -> Judgement {
        let (period, wait) = (call.period(), LONGEST_WAIT.as_micros() as i64);
        let all = self.effects.files.get(path.file_name()).map_or(&[][..], Vec::as_slice);
        let earlier = all[..all.partition_point(|it| it.period.from <= period.until)].iter().rev().take(CANDIDATES);
        let alike = earlier.filter(|it| it.scope == call.scope && it.changes == changes);
        let during = alike.clone().filter(|it| it.period.overlaps(period));
        let has_failed = call.result.is_some_and(|(_, result)| result.failed);
        let best = during.clone().filter(|it| ends_with(&it.path, path)).min_by_key(|it| it.failed != has_failed);
        *found = best.map(|it| (it.path.clone(), it.receipt));
        // A read that repeats an earlier one is stored late.
        let may_be_held = self.story.overview.live && !changes && call.time > Time::now().plus(-wait);
        match best {
            Some(_) if call.permission == Permission::Denied => {
                judged(Standing::Contradicted, "it was denied, and the file was opened")
            }
            Some(it) if it.failed && call.result.is_some() && !has_failed => {
                judged(Standing::Contradicted, "the kernel refused the file")
            }
            Some(_) => judged(
                Standing::Confirmed,
                if changes { "the file was opened for writing" } else { "the file was opened" },
            ),
            None if let Some(excuse) = self.excuse(call) => excuse,
            None if call.may_not_have_run() => {
                judged(Standing::Confirmed, "it failed or was denied, and the file was not opened")
            }
            None if during.count() > 0 => judged(Standing::Unchecked, "a file of that name was opened by another path"),
            None if call.first.server.is_some() => judged(Standing::Unchecked, "its server may be on another host"),
            None if may_be_held && alike.count() > 0 => {
                judged(Standing::Unchecked, "a repeated read may not be stored yet")
            }
            None => judged(Standing::Unseen, "the file was not opened in that way"),
        }
    }
}

/// A claimed path may be relative, to a directory that we do not know.
fn ends_with(path: &Text, claimed: &Text) -> bool {
    let parts = |path: &Text| Vec::from_iter(path.bytes().rsplit(|byte| *byte == b'/').map(<[u8]>::to_vec));
    let claimed = parts(claimed);
    let known = claimed.iter().take_while(|part| !matches!(&part[..], b".." | b"~")).filter(|part| *part != b".");
    parts(path).starts_with(&Vec::from_iter(known.cloned()))
}

fn is_sealed(commands: &Commands, place: Place) -> bool {
    commands.at(place).started.as_ref().and_then(|it| it.arguments.as_ref()).is_none_or(|it| it.open().is_err())
}

/// Gives a doubt to each program that a call may account for in a way that we cannot see.
fn give_doubts(unclaimed: &mut [Unclaimed], calls: &[Arc<ToolCall>], commands: &Commands) {
    let with_commands = calls.iter().filter(|call| call.parameters.is_none() || call.command().is_some());
    let with_commands: HashSet<_> = with_commands.map(|call| &call.scope).collect();
    let mut clients = HashMap::<_, BTreeSet<Time>>::default();
    for call in calls.iter().filter(|call| call.first.server.is_some()) {
        call.sender.iter().for_each(|sender| clients.entry(sender.process).or_default().extend([call.time]));
    }
    for Unclaimed { place, doubt } in unclaimed {
        let program = commands.at(*place);
        let ended = program.end.map_or(Time::MAX, |(time, _)| time.max(program.time));
        let is_piped = |stream: &Option<Text>| stream.as_ref().is_some_and(|it| !it.bytes().starts_with(b"/"));
        let may_serve = program.started.as_ref().is_some_and(|it| {
            is_piped(&it.exec.input) && is_piped(&it.exec.output) && it.exec.form != crate::event::Form::Command
        });
        if with_commands.contains(&program.actor.scope) && is_sealed(commands, *place) {
            *doubt = Some("its arguments are sealed");
        } else if may_serve
            && clients
                .get(&program.actor.parent)
                .is_some_and(|times| times.range(program.time..=ended).next().is_some())
        {
            *doubt = Some("it may be an MCP server that the agent called");
        }
    }
}
