//! `witness log`

mod foreign;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};

use super::options::{self, Extent, Places};
use super::progress::Progress;
use super::render::arguments::Discloser;
use super::render::live::Live;
use super::render::verdict::Headline;
use super::render::{Teller, json, receipts};
use super::terminal::{self, Output};
use super::view::{Length, View};
use crate::audit::Outcome;
use crate::event::{Kind, Label, Status, Time};

use crate::ledger::foreign::FileKind;
use crate::rules::{Class, Risk, Topic};
use crate::story::{Covered, Cursor, Filter, Page, PathPattern, Reading, Subject, Visit};

/// Show what happened: whether the record is intact, the findings, and the latest commands
#[derive(Args)]
#[command(after_help = "Examples:
  witness log --since 8h
  witness log --secrets
  witness log --path '*/.ssh/*'
  witness log --program curl --json")]
pub struct Log {
    /// In place of --ledger: a ledger, a bundle, or with --receipts another issuer's chains
    #[arg(value_name = "EVIDENCE")]
    evidence: Option<PathBuf>,
    /// Every command, and not only the latest
    #[arg(long, conflicts_with_all = ["all", "json", "receipts", "follow", "subject"])]
    commands: bool,
    /// Every process and file, with nothing folded or cut short
    #[arg(long)]
    all: bool,
    /// Print what happens from now on, or from --since or --after, as it is recorded
    #[arg(long, short, conflicts_with_all = ["receipts", "until"])]
    follow: bool,
    /// One JSON object a line, for every event, or with --receipts for every receipt
    #[arg(long)]
    json: bool,
    /// The chain itself, one receipt a row
    #[arg(long)]
    receipts: bool,
    /// Do not mask credentials in command lines
    #[arg(long)]
    reveal: bool,
    /// Go on after the line of --json that had this cursor
    #[arg(long, value_name = "CURSOR", requires = "json", conflicts_with = "receipts")]
    after: Option<Cursor>,
    #[command(flatten, next_help_heading = "Questions")]
    question: Question,
    #[command(flatten, next_help_heading = "Filters")]
    filters: Filters,
}

#[derive(Args)]
#[group(id = "subject", multiple = false)]
struct Question {
    /// What should I look at?
    #[arg(long)]
    findings: bool,
    /// Which credentials were read or sought?
    #[arg(long)]
    secrets: bool,
    /// What was contacted or listened on?
    #[arg(long)]
    net: bool,
    /// Which files were changed?
    #[arg(long)]
    changes: bool,
    /// What was set to run again, or changed in the agent's setup?
    #[arg(long)]
    persistence: bool,
}

impl Question {
    fn subject(&self) -> Option<Subject> {
        let asked = [
            (self.findings, Subject::Findings),
            (self.secrets, Subject::Topic(Topic::Secrets)),
            (self.net, Subject::Network),
            (self.changes, Subject::Changes),
            (self.persistence, Subject::Topic(Topic::Persistence)),
        ];
        asked.into_iter().find_map(|(is_asked, subject)| is_asked.then_some(subject))
    }
}

#[derive(Args)]
struct Filters {
    #[command(flatten)]
    extent: Extent,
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
}

pub fn action_type(typed: &str) -> Result<String> {
    options::action_type(typed.trim_end_matches(['.', '*']), Class::ALL, Filter::names_action)
}

fn pattern() -> impl TypedValueParser<Value = PathPattern> {
    OsStringValueParser::new().map(|typed| PathPattern::new(&typed))
}

impl Filters {
    fn of(&self, scopes: Vec<Label>, subject: Option<Subject>) -> Result<Filter> {
        Ok(Filter {
            period: self.extent.times.period()?,
            kinds: self.kind.clone(),
            actions: self.action.clone(),
            risk: self.risk,
            status: self.status,
            programs: self.program.clone(),
            paths: self.path.clone(),
            scopes,
            subject,
            command: None,
        })
    }
}

impl Log {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        let places =
            &Places { ledger: self.evidence.clone().unwrap_or_else(|| places.ledger.clone()), ..places.clone() };
        if let Some(kind @ (FileKind::Lines | FileKind::Store)) = FileKind::of(&places.ledger)? {
            let path = places.ledger.display();
            ensure!(
                self.receipts,
                "{path} is neither a ledger nor a bundle; for another issuer's receipts, give --receipts"
            );
            let filter =
                self.filters.of(self.filters.extent.scope.iter().map(Label::new).collect(), self.question.subject())?;
            return foreign::list(&places.ledger, kind, &filter, self.json);
        }
        let mut reading = places.reading(self.reveal)?;
        reading.filter = self.filters.of(reading.scopes_named(&self.filters.extent.scope)?, self.question.subject())?;
        ensure!(!self.follow || reading.bundle().is_none(), "a bundle does not grow, so it cannot be followed");
        if self.follow && self.after.is_none() && reading.filter.period.from == Time::MIN {
            reading.filter.period.from = Time::now();
        }
        let mut output = terminal::stdout_for(self.json);
        if !(self.json || self.receipts || self.follow) {
            return self.tell(&mut output, &reading, places);
        }
        let teller = Teller::new(self.reveal);
        let streaming = (self.json && !self.follow).then(|| Progress::if_output_is_a_file(&reading.ledger));
        let damage = match (self.receipts, self.json) {
            (true, true) => each_receipt(&reading, |_, covered| json::line(&mut output, &covered.line)),
            (true, false) => receipt_table(&mut output, &reading),
            (false, true) => self.event_lines(&mut output, reading, &teller.discloser, places),
            (false, false) => self.live_lines(&mut output, reading, &teller, places),
        }?;
        drop(streaming);
        output.flush()?;
        teller.discloser.explain(places);
        Ok(terminal::after_damage(damage))
    }

    fn tell(&self, output: &mut Output, reading: &Reading, places: &Places) -> Result<ExitCode> {
        let length = match (self.all, self.commands) {
            (true, _) => Length::Everything,
            (_, true) => Length::Commands,
            _ => Length::Brief,
        };
        let check = || Headline::quick(places.question(reading.filter.period));
        let (view, headline) = rayon::join(|| View::read(reading, length, self.reveal), check);
        let view = view?;
        let mut write = || {
            writeln!(output, "{headline}")?;
            view.write(output)?;
            Ok(output.flush()?)
        };
        terminal::unless_closed(write())?;
        view.teller.discloser.explain(places);
        let code = terminal::after_damage(view.story.damage);
        Ok(if headline.outcome == Outcome::Altered { ExitCode::FAILURE } else { code })
    }

    fn event_lines(
        &self,
        output: &mut Output,
        mut reading: Reading,
        discloser: &Discloser,
        places: &Places,
    ) -> Result<Damage> {
        let (mut cursor, filter) = (self.after.clone().unwrap_or_default(), reading.filter.clone());
        reading.after = cursor.clone();
        let visitor = |visit: Visit| {
            match visit {
                Visit::Begin(segment) => cursor.begin(segment.number),
                Visit::Page(page) => {
                    for recorded in page.events() {
                        if cursor.pass(page.segment.number, recorded.ordinal) && filter.passes(recorded) {
                            json::write(output, &json::EventLine::new(recorded, Some(&cursor), discloser))?;
                        }
                    }
                }
                Visit::End(segment) => {
                    cursor.end(segment);
                    output.flush()?;
                    discloser.explain(places);
                }
            }
            Ok(())
        };
        if self.follow { reading.follow(visitor) } else { reading.visit(visitor) }
    }

    fn live_lines(&self, output: &mut Output, reading: Reading, teller: &Teller, places: &Places) -> Result<Damage> {
        let filter = reading.filter.clone();
        let mut live = Live::new(&filter, teller, self.all);
        terminal::say("witness", "following the ledger, without checking its signatures; Ctrl-C ends this");
        reading.follow(|visit| match visit {
            Visit::Page(page) => (page.for_story(&filter).into_iter())
                .try_for_each(|(recorded, passes)| live.take(output, recorded, passes)),
            _ => Ok(output.flush().map(|()| teller.discloser.explain(places))?),
        })
    }
}

type Damage = Option<anyhow::Error>;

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
