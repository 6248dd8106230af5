//! The chain itself: a table of receipts, or one in full.

use std::collections::BTreeMap;

use std::io::Write;

use anyhow::Result;

use super::arguments::Discloser;
use super::{Clock, calls, claims, counted, joined, json, number};
use crate::cli::terminal::{BOLD, DIM, risk_style};
use crate::event::{Detail, Event, Evidence, Label, Period, Status, Text, Time};
use crate::receipt::foreign::Foreign;
use crate::receipt::{Receipt, SegmentNumber, Start};
use crate::rules::Risk;
use crate::story::{Covered, Filter, Page};

/// A longer target pushes only its own row's time to the right.
const TARGET_COLUMN: usize = 60;

#[derive(Default)]
pub struct Table {
    pub rows: Vec<Row>,
}

pub struct Row {
    chain: Chain,
    sequence: u64,
    id: Label,
    action: Label,
    risk: Risk,
    status: Label,
    target: String,
    time: Time,
}

#[derive(PartialEq, Eq)]
enum Chain {
    Segment(SegmentNumber),
    Foreign(Label),
}

impl Row {
    pub fn of_foreign(receipt: &Foreign) -> Result<Self, String> {
        let id = receipt.text("/id");
        Ok(Self {
            chain: Chain::Foreign(receipt.position.chain_id.clone()),
            sequence: receipt.position.sequence,
            id: Label::new(id.strip_prefix("urn:receipt:").unwrap_or(id).split('-').next().unwrap_or_default()),
            action: Label::new(receipt.action("type")),
            risk: *Risk::ALL
                .iter()
                .find(|risk| risk.word() == receipt.action("risk_level"))
                .ok_or("it has no risk level")?,
            status: Label::new(receipt.status()),
            target: Label::new(receipt.text("/credentialSubject/action/target/resource")).to_string(),
            time: receipt.action("timestamp").parse::<jiff::Timestamp>().map_err(|_| "it has no time")?.into(),
        })
    }

    pub fn passes(&self, filter: &Filter) -> Option<bool> {
        filter.passes_foreign(self.action.as_str(), self.risk, self.status.as_str(), self.time)
    }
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
            chain: Chain::Segment(segment),
            sequence: receipt.sequence(),
            id: Label::new(receipt.id.short()),
            action: action.name.clone(),
            risk: action.risk,
            status: Label::new(receipt.subject.outcome.status),
            target: resource.into_iter().chain(events).collect::<Vec<_>>().join(" "),
            time: action.timestamp,
        });
    }

    pub fn write(&self, output: &mut impl Write) -> Result<()> {
        writeln!(output, "{BOLD}{}{BOLD:#}", counted(self.rows.len() as u64, "receipt"))?;
        writeln!(output, "Risk:    {}", self.totals(Risk::ALL.iter().map(|it| it.word()), |row| row.risk.word()))?;
        writeln!(
            output,
            "Status:  {}",
            self.totals(Status::ALL.iter().map(|it| it.word()), |row| row.status.as_str())
        )?;
        let widest = |least: usize, width: fn(&Row) -> usize| self.rows.iter().map(width).fold(least, usize::max);
        let sequence = widest(1, |row| row.sequence.to_string().len());
        let action = widest(6, |row| row.action.as_str().len()).min(TARGET_COLUMN);
        let target = widest(6, |row| row.target.chars().count()).min(TARGET_COLUMN);
        let clock = Clock::local();
        for rows in self.rows.chunk_by(|one, other| one.chain == other.chain) {
            match &rows[0].chain {
                Chain::Segment(segment) => writeln!(output, "\n{BOLD}Segment {segment}{BOLD:#}"),
                Chain::Foreign(id) => writeln!(output, "\n{BOLD}Chain {id}{BOLD:#}"),
            }?;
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

    /// The usual values first, even with no rows.
    fn totals<'a>(&'a self, usual: impl Iterator<Item = &'a str>, of: fn(&Row) -> &str) -> String {
        let mut counts = BTreeMap::<_, u64>::new();
        self.rows.iter().for_each(|row| *counts.entry(of(row)).or_default() += 1);
        let usual = Vec::from_iter(usual.map(|value| (value, counts.remove(value).unwrap_or(0))));
        joined(usual.into_iter().chain(counts).map(|(value, count)| format!("{} {}", number(count), Label::new(value))))
    }
}

pub fn write_full(output: &mut impl Write, page: &Page, covered: &Covered, discloser: &Discloser) -> Result<()> {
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
    let sealed = if covered.is_exec() { "Arguments" } else { "Parameters" };
    fields.extend(statement.arguments.map(|commitment| (sealed, format!("sealed, with the commitment {commitment}"))));
    fields.extend(statement.start.iter().flat_map(|start| start_fields(start, &clock)));
    fields.extend(
        statement
            .stop
            .iter()
            .map(|stop| ("Recorder", if stop.continued { "went on in a new segment" } else { "stopped" }.to_owned())),
    );
    fields.extend(receipt.subject.key_rotation.as_ref().map(|it| ("New key", it.new_fingerprint().to_string())));
    fields.extend((!statement.forget.is_empty()).then(|| ("Forgotten", super::segments(&statement.forget))));
    fields.extend(statement.prune.iter().map(|pruned| ("Pruned", format!("all through segment {}", pruned.through))));
    fields.iter().try_for_each(|(name, value)| writeln!(output, "{BOLD}{name:<11}{BOLD:#} {value}"))?;

    if statement.start.is_some() {
        writeln!(output, "\n{BOLD}Rules{BOLD:#}")?;
        (page.segment.rules.trim_ascii())
            .split(|byte| b"\n\0".contains(byte))
            .try_for_each(|line| writeln!(output, "  {}", Text::from(line)))?;
    } else if !covered.events.is_empty() {
        writeln!(output, "\n{BOLD}Events{BOLD:#}")?;
        for recorded in page.events_of(covered) {
            writeln!(output, "{}  {}", clock.time(recorded.event.time), event_words(recorded.event, &clock))?;
            for Evidence { time, pid, object } in recorded.event.detail.breach().into_iter().flat_map(|it| &it.behind) {
                writeln!(output, "  {DIM}{}  pid {pid}{DIM:#}  {object}", clock.full(*time))?;
            }
            let sealed = recorded.arguments().filter(|_| !covered.is_exec());
            if let Some(parameters) = sealed.and_then(|sealed| discloser.parameters(&sealed)) {
                json::write(output, &claims::parameters_as_json(&parameters, discloser))?;
            }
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
        Detail::Claim(claim) => claims::words(claim),
        Detail::Breach(breach) => breach.to_string(),
        Detail::Hold(hold) => format!("{} was {hold}", hold.scope),
        Detail::Query(tool) => format!("asked for its own record: {tool}"),
        Detail::Gap(gap) => format!("gap {}", clock.period(Period::between(gap.from, event.time))),
    };
    let repeats = event.repeats.map_or_else(String::new, |repeats| format!(", {}", counted(repeats.count, "time")));
    format!("{DIM}{who}{DIM:#}{what}{repeats}")
}
