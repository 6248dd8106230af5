//! What a person should look at: each rule, why it matters, and the commands that met it.

use std::io::Write;

use anyhow::Result;
use foldhash::HashMap;

use super::brief::TITLE_BYTES;
use super::{Teller, calls, counted, number};
use crate::cli::terminal::{BOLD, DIM, risk_style};
use crate::event::{Call, CommandId, Detail, Event, Label, Protocol, Role};
use crate::rules::Topic;
use crate::story::{Finding, Story};

/// How much of the findings a view has room for.
#[derive(Clone, Copy)]
pub struct Room {
    /// Commands for one rule.
    commands: usize,
    /// Events for one command.
    events: usize,
}

impl Room {
    pub const LITTLE: Self = Self { commands: 5, events: 1 };
    pub const MUCH: Self = Self { commands: usize::MAX, events: 10 };
    pub const ENDLESS: Self = Self { commands: usize::MAX, events: usize::MAX };
}

pub type Causes<'a> = HashMap<(CommandId, Topic), &'a Event>;

/// Returns whether there were any.
pub fn write(output: &mut impl Write, story: &Story, room: Room, teller: &Teller) -> Result<bool> {
    let (rules, causes, indent) = (story.overview.findings.ranked(), story.overview.findings.causes(), teller.indent());
    for findings in &rules {
        writeln!(output, "{}", rule_line(findings[0]))?;
        // The first is often where it began, and the latest are news.
        let skipped = findings.len().saturating_sub(room.commands);
        for finding in findings.iter().take(1).chain(findings.iter().skip(1 + skipped)) {
            let (time, id) = (teller.time(finding.time()), finding.evidence[0].1.short());
            writeln!(output, "{time}  {DIM}{id}{DIM:#}  {}", culprit(finding, story, teller))?;
            evidence(finding, &causes, room.events).iter().try_for_each(|line| writeln!(output, "{indent}{line}"))?;
        }
        if skipped > 0 {
            writeln!(
                output,
                "{indent}{DIM}and {}, which --findings lists{DIM:#}",
                counted(skipped as u64, "more command")
            )?;
        }
    }
    Ok(!rules.is_empty())
}

fn rule_line(Finding { rule, risk, why, .. }: &Finding) -> String {
    let style = risk_style(*risk);
    format!("{style}{risk} {rule}{style:#}: {why}")
}

fn culprit(finding: &Finding, story: &Story, teller: &Teller) -> String {
    match finding.by.map(|(role, id)| (role, story.commands.get(id))) {
        Some((Role::Agent, _)) => format!("{DIM}the agent itself{DIM:#}"),
        Some((_, Some(command))) if command.opening.is_some() && !command.is_agent() => {
            teller.marked_title(command, TITLE_BYTES)
        }
        Some(_) => format!("{DIM}${DIM:#} {BOLD}{}{BOLD:#}", name(&finding.evidence[0].0)),
        None => format!("{DIM}a {}{DIM:#}", finding.evidence[0].0.detail.kind()),
    }
}

/// At most `most` lines, of which the last says what is left.
pub fn evidence(finding: &Finding, causes: &Causes, most: usize) -> Vec<String> {
    let mut events: Vec<_> = finding.evidence.iter().map(|(event, _)| event).collect();
    // A name is looked up before the connection that matters.
    let is_datagram = |call: &Call| call.operation.endpoint().is_some_and(|to| to.protocol == Protocol::Udp);
    events.sort_by_key(|event| event.detail.call().is_some_and(is_datagram));
    let mut lines: Vec<_> = events.into_iter().take(most).map(deed).collect();
    if let Some(key @ (_, topic)) = finding.command().zip(finding.after) {
        let cause = causes.get(&key).map_or_else(|| format!("an earlier finding about {topic}"), |cause| deed(cause));
        lines[0] = format!("{cause}, then {}", lines[0]);
    }
    let more = ((finding.evidence.len() - lines.len()) as u64).saturating_add(finding.unlisted);
    let rest = match finding.count {
        _ if more > 0 => format!(", and {} more", number(more)),
        count if count > lines.len() as u64 => format!(" ({} in all)", counted(count, "time")),
        _ => String::new(),
    };
    lines.last_mut().into_iter().for_each(|last| last.push_str(&rest));
    lines
}

pub fn name(event: &Event) -> String {
    event.actor.as_ref().map_or_else(String::new, |actor| actor.name().to_string())
}

/// What was done, and by which program.
pub fn deed(event: &Event) -> String {
    match &event.detail {
        Detail::Call(call) => {
            let error = call.error.as_ref().map_or_else(String::new, |error| format!(" failed ({error})"));
            format!("{}{error} {} by {}", calls::verb(call), calls::object(call), name(event))
        }
        Detail::Exec(exec) => format!("exec {}", exec.script.as_ref().unwrap_or(&exec.path)),
        Detail::Breach(breach) => breach.to_string(),
        Detail::Hold(hold) => format!("{} was {hold}", hold.scope),
        Detail::Gap(gap) => Label::new(gap.explanation()).to_string(),
        other => format!("{} by {}", other.kind(), name(event)),
    }
}
