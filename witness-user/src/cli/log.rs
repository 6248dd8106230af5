//! `witness log`

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};

use super::options::{self, Places, Times};
use super::progress::Progress;
use super::render::arguments::Discloser;
use super::render::commands::Detail;
use super::render::{json, receipts, story};
use super::terminal::{self, Output};
use crate::event::{Kind, Status};
use crate::rules::{Class, Risk};
use crate::story::{Covered, Cursor, Filter, Page, PathPattern, Reading, Visit};

/// Show what happened: a summary, then each command and what it touched
#[derive(Args)]
#[command(after_help = "Examples:
  witness log --since 8h
  witness log --path '*/.ssh/*'
  witness log --program curl --json")]
pub struct Log {
    /// One JSON object a line, for every event, or with --receipts for every receipt
    #[arg(long)]
    json: bool,
    /// The chain itself, one receipt a row
    #[arg(long)]
    receipts: bool,
    /// List every file, with nothing folded or cut short
    #[arg(long)]
    all: bool,
    /// Do not mask credentials in command lines
    #[arg(long)]
    reveal: bool,
    /// Go on after the line of --json that had this cursor
    #[arg(long, value_name = "CURSOR", requires = "json", conflicts_with = "receipts")]
    after: Option<Cursor>,
    #[command(flatten, next_help_heading = "Filters")]
    filters: Filters,
}

#[derive(Args)]
struct Filters {
    #[command(flatten)]
    times: Times,
    /// Events of these kinds
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = options::word(Kind::ALL, Kind::word))]
    kind: Vec<Kind>,
    /// These action types, or all that start so, as in filesystem.file
    #[arg(long, value_name = "TYPE", value_delimiter = ',', value_parser = action_type)]
    action: Vec<String>,
    /// This risk and above
    #[arg(long, ignore_case = true, value_parser = options::word(Risk::ALL, Risk::word))]
    risk: Option<Risk>,
    /// A failure is a call with an errno, an exit that is not 0, or a gap
    #[arg(long, ignore_case = true, value_parser = options::word(Status::ALL, Status::word))]
    status: Option<Status>,
    /// What this program did: its name, its path, or a glob
    #[arg(long, value_parser = pattern())]
    program: Vec<PathPattern>,
    /// Events on a file or under a directory, on paths that match a glob, or on paths that contain a word
    #[arg(long, value_parser = pattern())]
    path: Vec<PathPattern>,
    /// Events of this scope: its label, or the name of its unit or cgroup, or its uid
    #[arg(long)]
    scope: Vec<String>,
}

fn action_type(typed: &str) -> Result<String> {
    options::action_type(typed.trim_end_matches(['.', '*']), Class::ALL, Filter::names_action)
}

fn pattern() -> impl TypedValueParser<Value = PathPattern> {
    OsStringValueParser::new().map(|typed| PathPattern::new(&typed))
}

impl Log {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        let Filters { times, kind: kinds, action: actions, risk, status, program: programs, path: paths, scope } =
            self.filters;
        let (period, mut reading) = (times.period()?, places.reading(self.reveal)?);
        let scopes = scope.iter().map(|typed| reading.scopes_named(typed)).collect::<Result<Vec<_>>>()?.concat();
        reading.filter = Filter { period, kinds, actions, risk, status, programs, paths, scopes };
        let mut discloser = Discloser::new(self.reveal);
        let mut output = if self.json { terminal::raw_stdout() } else { terminal::stdout() };
        let streaming = self.json.then(|| Progress::if_output_is_a_file(&reading.ledger));
        let damage = match (self.receipts, self.json) {
            (true, true) => each_receipt(&reading, |_, covered| json::line(&mut output, &covered.line)),
            (true, false) => receipt_table(&mut output, &reading),
            (false, true) => {
                let cursor = self.after.unwrap_or_default();
                reading.segments.retain(|segment| !cursor.has_finished(*segment));
                event_lines(&mut output, &reading, cursor, &mut discloser)
            }
            (false, false) => {
                let detail = if self.all { Detail::Everything } else { Detail::Folded };
                story::write(&mut output, &reading, detail, &mut discloser)
            }
        }?;
        drop(streaming);
        output.flush()?;
        discloser.explain(places);
        Ok(terminal::after_damage(damage))
    }
}

type Damage = Option<anyhow::Error>;

fn event_lines(
    output: &mut Output,
    reading: &Reading,
    mut cursor: Cursor,
    discloser: &mut Discloser,
) -> Result<Damage> {
    reading.visit(|visit| {
        match visit {
            Visit::Begin(segment) => cursor.begin(segment.number),
            Visit::Page(page) => {
                for recorded in page.events() {
                    if cursor.pass(page.segment.number, recorded.ordinal) && reading.filter.passes(recorded) {
                        json::write(output, &json::EventLine::new(recorded, Some(&cursor), discloser))?;
                    }
                }
            }
            Visit::End(segment) => cursor.end(segment),
        }
        Ok(())
    })
}

/// Takes each receipt that covers an event which passes, or that passes itself if it covers none.
fn each_receipt(reading: &Reading, mut take: impl FnMut(&Page, &Covered) -> Result<()>) -> Result<Damage> {
    reading.visit(|visit| {
        let Visit::Page(page) = visit else { return Ok(()) };
        let passes = |covered: &&Covered| match covered.events[..] {
            [] if covered.receipt.statement().events.is_none() => {
                reading.filter.passes_bare(&covered.receipt, page.segment)
            }
            _ => page.events_of(covered).any(|recorded| reading.filter.passes(recorded)),
        };
        page.receipts.iter().filter(passes).try_for_each(|covered| take(page, covered))
    })
}

fn receipt_table(output: &mut Output, reading: &Reading) -> Result<Damage> {
    let (mut table, progress) = (receipts::Table::default(), Progress::of(&reading.ledger));
    let damage = each_receipt(reading, |page, covered| {
        table.add(page.segment.number, &covered.receipt);
        Ok(())
    })?;
    drop(progress);
    table.write(output)?;
    Ok(damage)
}
