//! Commands in a line or two each.

use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::{IndexedParallelIterator, IntoParallelRefIterator, ParallelIterator};

use super::{Teller, account, claims, counted, some};
use crate::cli::terminal::DIM;
use crate::story::{Command, Story};

pub const TITLE_BYTES: usize = 160;
/// So many commands are listed even if that leaves some without their accounts.
const LEAST_COMMANDS: usize = 20;
const REQUESTS_SHOWN: usize = 4;
const AGENTS_SHOWN: usize = 2;
const AGENT_LINES: usize = 3;

/// The heading, and the account if there is anything to tell. Where lines are `scarce`, calls get none of their own.
pub fn lines(command: &Command, scarce: bool, teller: &Teller) -> Vec<String> {
    let (most, lines) = if command.is_agent() { (4, AGENT_LINES) } else { (2, 1) };
    let mut phrases = account::phrases(command, &command.account(), &teller.title(command, TITLE_BYTES), most, teller);
    let within = command.programs.iter().skip(1).filter_map(|program| Some((program.cause.as_ref()?, program)));
    let within = Vec::from_iter(within);
    if scarce && !within.is_empty() {
        let ran = within.iter().map(|(call, program)| format!("{} ran {}", claims::label(call), program.actor.name()));
        phrases.push(format!("call {}", some(ran, most)));
    }
    let last = phrases.split_off(phrases.len().min(lines - 1)).join("; ");
    let account = phrases.into_iter().chain(Some(last).filter(|last| !last.is_empty()));
    let account = account.map(|line| format!("{}{line}", teller.indent()));
    if scarce {
        let label = command.cause().map_or_else(String::new, |call| format!("{DIM}{}{DIM:#}  ", claims::label(call)));
        return [teller.heading_with(command, &label, TITLE_BYTES)].into_iter().chain(account).collect();
    }
    let within =
        within.iter().flat_map(|(call, it)| [claims::call_line(call, teller), claims::program_line(it, teller)]);
    let call = command.cause().map(|call| claims::call_line(call, teller));
    call.into_iter().chain([teller.heading(command, TITLE_BYTES)]).chain(account).chain(within).collect()
}

/// For each command, a line for its request if that is not the last one's too.
fn requests(commands: &[&Command], teller: &Teller) -> Vec<Option<String>> {
    let mut last = None;
    let request = |command: &&Command| {
        let request = command.cause()?.request.as_ref()?;
        (last.replace(Arc::as_ptr(request)) != last).then(|| claims::request_line(request, teller))
    };
    commands.iter().map(request).collect()
}

fn all_lines(commands: &[&Command], teller: &Teller) -> impl Iterator<Item = String> {
    let with_request = |(request, command): (Option<_>, &&_)| request.into_iter().chain(lines(command, false, teller));
    requests(commands, teller).into_iter().zip(commands).flat_map(with_request)
}

pub fn write_all(output: &mut impl Write, commands: &[&Command], teller: &Teller) -> Result<()> {
    Ok(all_lines(commands, teller).try_for_each(|line| writeln!(output, "{line}"))?)
}

/// The latest commands in at most `room` lines, and how many of them that is.
fn latest(commands: &[&Command], room: usize, teller: &Teller) -> (Vec<String>, usize) {
    let has_calls = || commands.iter().flat_map(|command| &command.programs).any(|program| program.cause.is_some());
    if commands.len() <= room / 2 && has_calls() {
        let all = Vec::from_iter(all_lines(commands, teller).take(room + 1));
        if all.len() <= room {
            return (all, commands.len());
        }
    }
    let recent = &commands[commands.len().saturating_sub(room)..];
    let headers = requests(recent, teller).into_iter().flatten().count().min(REQUESTS_SHOWN).min(room);
    let room = room - headers;
    let least = commands.len().min(LEAST_COMMANDS).min(room);
    let (mut shown, mut used) = (Vec::new(), 0);
    for mut lines in recent.par_iter().rev().map(|command| lines(command, true, teller)).collect::<Vec<_>>() {
        let reserved = least.saturating_sub(shown.len() + 1);
        if used + lines.len() + reserved > room {
            if shown.len() >= least {
                break;
            }
            lines.truncate(1);
        }
        used += lines.len();
        shown.push(lines);
    }
    let requests = requests(&commands[commands.len() - shown.len()..], teller).into_iter().rev();
    let with_requests = shown.iter_mut().zip(requests).filter_map(|(lines, request)| Some((lines, request?)));
    with_requests.take(headers).for_each(|(lines, request)| lines.insert(0, request));
    let count = shown.len();
    (shown.into_iter().rev().flatten().collect(), count)
}

/// The agent and its latest commands in at most `room` lines, of which the last say how to see more.
pub fn write_latest(output: &mut impl Write, story: &Story, room: usize, teller: &Teller) -> Result<()> {
    let (agents, commands): (Vec<_>, Vec<_>) =
        story.listed().into_iter().filter(|it| !it.is_launcher()).partition(|command| command.is_agent());
    let (chores, commands): (Vec<_>, Vec<_>) = commands.into_iter().partition(|command| command.is_housekeeping());
    let own: Vec<_> =
        agents.iter().rev().take(AGENTS_SHOWN).rev().flat_map(|agent| lines(agent, true, teller)).collect();

    let (shown, count) = latest(&commands, room.saturating_sub(own.len() + 2), teller);
    own.iter().chain(&shown).try_for_each(|line| writeln!(output, "{line}"))?;

    let earlier = story.earlier + (commands.len() - count + agents.len().saturating_sub(AGENTS_SHOWN)) as u64;
    let folded = [(earlier, "earlier command"), (chores.len() as u64, "housekeeping command")];
    let folded: Vec<_> =
        folded.iter().filter(|(count, _)| *count > 0).map(|(count, noun)| counted(*count, noun)).collect();
    let more = if folded.is_empty() { String::new() } else { format!("--commands adds {}. ", folded.join(" and ")) };
    if !own.is_empty() || !shown.is_empty() || !folded.is_empty() {
        writeln!(output, "\n{DIM}{more}`witness show ID` draws a command's tree, and --all has every file.{DIM:#}")?;
    }
    Ok(())
}
