//! The chain itself: a table of receipts, or one in full.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Write;

use anyhow::Result;

use super::{Clock, calls, counted, joined, number};
use crate::cli::terminal::{BOLD, DIM, risk_style};
use crate::event::{Detail, Event, Label, Period, Status, Text, Time};
use crate::receipt::block::Numbered;
use crate::receipt::{Receipt, SegmentNumber, ShortId, Start};
use crate::rules::Risk;
use crate::story::{Covered, Page};

/// A longer target pushes only its own row's time to the right.
const TARGET_COLUMN: usize = 60;

#[derive(Default)]
pub struct Table {
    rows: Vec<Row>,
}

struct Row {
    segment: SegmentNumber,
    sequence: u64,
    id: ShortId,
    action: Label,
    risk: Risk,
    status: Status,
    target: String,
    time: Time,
}

impl Table {
    pub fn add(&mut self, segment: SegmentNumber, receipt: &Receipt) {
        let action = receipt.action();
        let resource = action.target.as_ref().map(|target| target.resource.to_string());
        let events = receipt
            .statement()
            .events
            .filter(|events| *events > 1)
            .map(|events| format!("({})", counted(events, "event")));
        self.rows.push(Row {
            segment,
            sequence: receipt.sequence(),
            id: receipt.id.short(),
            action: action.name.clone(),
            risk: action.risk,
            status: receipt.subject.outcome.status,
            target: resource.into_iter().chain(events).collect::<Vec<_>>().join(" "),
            time: action.timestamp,
        });
    }

    pub fn write(&self, output: &mut impl Write) -> Result<()> {
        writeln!(output, "{BOLD}{}{BOLD:#}", counted(self.rows.len() as u64, "receipt"))?;
        writeln!(output, "Risk:    {}", self.totals(Risk::ALL, |row| row.risk))?;
        writeln!(output, "Status:  {}", self.totals(Status::ALL, |row| row.status))?;
        let widest = |least: usize, width: fn(&Row) -> usize| self.rows.iter().map(width).fold(least, usize::max);
        let sequence = widest(1, |row| row.sequence.to_string().len());
        let action = widest(6, |row| row.action.as_str().len()).min(TARGET_COLUMN);
        let target = widest(6, |row| row.target.chars().count()).min(TARGET_COLUMN);
        let clock = Clock::local();
        for rows in self.rows.chunk_by(|one, other| one.segment == other.segment) {
            writeln!(output, "\n{BOLD}Segment {}{BOLD:#}", rows[0].segment)?;
            let titles = format!("{:>sequence$}  {:<action$}  RISK      STATUS   {:<target$}", "#", "ACTION", "TARGET");
            writeln!(output, "{DIM}{titles}  {:<27}  ID{DIM:#}", "TIME")?;
            for row in rows {
                let style = risk_style(row.risk);
                write!(
                    output,
                    "{:>sequence$}  {:<action$}  {style}{:<8}{style:#}",
                    row.sequence, row.action, row.risk
                )?;
                writeln!(
                    output,
                    "  {}  {:<target$}  {}  {DIM}{}{DIM:#}",
                    row.status,
                    row.target,
                    clock.full(row.time),
                    row.id
                )?;
            }
        }
        Ok(())
    }

    fn totals<T: Ord + Copy + Display>(&self, all: &[T], of: fn(&Row) -> T) -> String {
        let mut counts: BTreeMap<T, u64> = all.iter().map(|value| (*value, 0)).collect();
        self.rows.iter().for_each(|row| *counts.entry(of(row)).or_default() += 1);
        counts.iter().map(|(value, count)| format!("{} {value}", number(*count))).collect::<Vec<_>>().join(", ")
    }
}

pub fn write_full(output: &mut impl Write, page: &Page, covered: &Covered) -> Result<()> {
    let (receipt, clock) = (&covered.receipt, Clock::local());
    let (action, outcome, statement) = (receipt.action(), &receipt.subject.outcome, receipt.statement());
    let error = outcome.error.as_ref().map_or_else(String::new, |error| format!(": {error}"));
    let mut fields = vec![
        ("Receipt", receipt.id.to_string()),
        ("Place", format!("receipt {} of segment {}", receipt.sequence(), page.segment.number)),
        ("Action", format!("{}, {} risk", action.name, action.risk)),
        ("Status", format!("{}{error}", outcome.status)),
        ("Time", clock.full(action.timestamp).to_string()),
        ("Issuer", receipt.issuer.id.to_string()),
    ];
    fields.extend(statement.findings.iter().map(|name| {
        ("Finding", page.segment.rule(name).map_or_else(|| name.to_string(), |rule| format!("{name}: {}", rule.why)))
    }));
    fields.extend(action.target.iter().map(|target| ("Target", target.resource.to_string())));
    fields.extend(
        statement.arguments.map(|commitment| ("Arguments", format!("sealed, with the commitment {commitment}"))),
    );
    fields.extend(statement.start.iter().flat_map(|start| start_fields(start, &clock)));
    fields.extend(
        statement
            .stop
            .iter()
            .map(|stop| ("Recorder", if stop.continued { "went on in a new segment" } else { "stopped" }.to_owned())),
    );
    fields.iter().try_for_each(|(name, value)| writeln!(output, "{BOLD}{name:<11}{BOLD:#} {value}"))?;

    if statement.start.is_some() {
        writeln!(output, "\n{BOLD}Rules{BOLD:#}")?;
        (page.segment.rules.trim_ascii())
            .split(|byte| b"\n\0".contains(byte))
            .try_for_each(|line| writeln!(output, "  {}", Text::from(line)))?;
    } else if !covered.events.is_empty() {
        writeln!(output, "\n{BOLD}Events{BOLD:#}")?;
        for Numbered { event, .. } in &covered.events {
            writeln!(output, "{}  {}", clock.time(event.time), event_words(event, &clock))?;
        }
    }
    Ok(())
}

fn start_fields(start: &Start, clock: &Clock) -> Vec<(&'static str, String)> {
    let mut fields = vec![
        ("Recorder", format!("Witness {} on Linux {}, with the {} hooks", start.version, start.kernel, start.hooks)),
        ("Blind spots", joined(&start.blind_spots)),
    ];
    let at = |end: &crate::receipt::End| format!("segment {} at receipt {}", end.segment, end.sequence);
    fields.extend(start.closed.iter().map(|end| ("Ended since", at(end))));
    fields.extend(start.missing.iter().map(|end| ("Missing", at(end))));
    fields.extend(start.unwatched.iter().map(|unwatched| ("Before", super::unwatched(unwatched, clock))));
    fields
}

pub fn event_words(event: &Event, clock: &Clock) -> String {
    let who =
        event.actor.as_ref().map_or_else(String::new, |actor| format!("pid {} {}  ", actor.process.pid, actor.program));
    let what = match &event.detail {
        Detail::Fork => format!("forked by pid {}", event.actor.as_ref().map_or(0, |actor| actor.parent.pid)),
        Detail::Exec(exec) => {
            let sha256 = exec.sha256.map_or_else(String::new, |hash| format!(", SHA-256 {}", const_hex::encode(hash)));
            format!("({}{sha256}) run as {}", exec.form.word(), exec.path)
        }
        Detail::Exit(exit) => super::exit(*exit),
        Detail::Call(call) => {
            let notes = joined(call.error.iter().cloned().chain(call.flags.iter().map(Label::new)));
            let notes = if notes.is_empty() { notes } else { format!(" ({notes})") };
            format!("{}{notes} {}", calls::verb(call), calls::object(call))
        }
        Detail::Brake { scope, microseconds } => format!("{scope} was slowed for {}", super::duration(*microseconds)),
        Detail::Clock { microseconds } => super::step(*microseconds),
        Detail::Gap(gap) => format!("gap {}", clock.period(Period::between(gap.from, event.time))),
    };
    let repeats = event.repeats.map_or_else(String::new, |repeats| format!(", {}", counted(repeats.count, "time")));
    format!("{DIM}{who}{DIM:#}{what}{repeats}")
}
