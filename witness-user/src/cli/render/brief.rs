//! Commands in a line or two each.

use std::io::Write;

use anyhow::Result;
use rayon::prelude::{IndexedParallelIterator, IntoParallelRefIterator, ParallelIterator};

use super::{Teller, account, counted};
use crate::cli::terminal::DIM;
use crate::story::{Command, Story};

pub const TITLE_BYTES: usize = 160;
/// So many commands are listed even if that leaves some without their accounts.
const LEAST_COMMANDS: usize = 20;
const AGENTS_SHOWN: usize = 2;
const AGENT_LINES: usize = 3;

/// The heading, and the account if there is anything to tell.
pub fn lines(command: &Command, teller: &Teller) -> Vec<String> {
    let (most, lines) = if command.is_agent() { (4, AGENT_LINES) } else { (2, 1) };
    let mut phrases = account::phrases(command, &command.account(), &teller.title(command, TITLE_BYTES), most, teller);
    let last = phrases.split_off(phrases.len().min(lines - 1)).join("; ");
    let account = phrases.into_iter().chain(Some(last).filter(|last| !last.is_empty()));
    let account = account.map(|line| format!("{}{line}", teller.indent()));
    [teller.heading(command, TITLE_BYTES)].into_iter().chain(account).collect()
}

pub fn write_all(output: &mut impl Write, commands: &[&Command], teller: &Teller) -> Result<()> {
    Ok(commands.iter().flat_map(|command| lines(command, teller)).try_for_each(|line| writeln!(output, "{line}"))?)
}

/// The agent and its latest commands in at most `room` lines, of which the last say how to see more.
pub fn write_latest(output: &mut impl Write, story: &Story, room: usize, teller: &Teller) -> Result<()> {
    let (agents, commands): (Vec<_>, Vec<_>) =
        story.listed().into_iter().filter(|it| !it.is_launcher()).partition(|command| command.is_agent());
    let (chores, commands): (Vec<_>, Vec<_>) = commands.into_iter().partition(|command| command.is_housekeeping());
    let own: Vec<_> = agents.iter().rev().take(AGENTS_SHOWN).rev().flat_map(|agent| lines(agent, teller)).collect();

    let room = room.saturating_sub(own.len() + 2);
    let least = commands.len().min(LEAST_COMMANDS).min(room);
    let (mut shown, mut used) = (Vec::new(), 0);
    let latest = commands.par_iter().rev().take(room).map(|command| lines(command, teller));
    for mut lines in latest.collect::<Vec<_>>() {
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
    own.iter().chain(shown.iter().rev().flatten()).try_for_each(|line| writeln!(output, "{line}"))?;

    let earlier = story.earlier + (commands.len() - shown.len() + agents.len().saturating_sub(AGENTS_SHOWN)) as u64;
    let folded = [(earlier, "earlier command"), (chores.len() as u64, "housekeeping command")];
    let folded: Vec<_> =
        folded.iter().filter(|(count, _)| *count > 0).map(|(count, noun)| counted(*count, noun)).collect();
    let more = if folded.is_empty() { String::new() } else { format!("--commands adds {}. ", folded.join(" and ")) };
    if !own.is_empty() || !shown.is_empty() || !folded.is_empty() {
        writeln!(output, "\n{DIM}{more}`witness show ID` draws a command's tree, and --all has every file.{DIM:#}")?;
    }
    Ok(())
}
