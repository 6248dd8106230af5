//! Where the agent's story and the record differ, worst first.

mod json;

use std::io::Write;

use anyhow::Result;

pub use json::write_json;

use super::brief::{self, TITLE_BYTES};
use super::{Teller, claims, counted, findings, joined, number, some, summary};
use crate::cli::terminal::{BAD, BOLD, DIM, GOOD, WARNING};
use crate::event::{Parameters, Time, cut};
use crate::story::{Agreement, Checked, Edit, Outlived, Permission, Place, Reconciliation, Standing, Unclaimed};

/// Of each kind, unless all are asked for.
const LATEST: usize = 30;
const EFFECTS_SHOWN: usize = 5;

struct Writer<'a> {
    all: &'a Reconciliation,
    teller: &'a Teller,
    is_whole: bool,
}

pub fn write_text(output: &mut impl Write, all: &Reconciliation, is_whole: bool, teller: &Teller) -> Result<()> {
    let writer = Writer { all, teller, is_whole };
    writeln!(output, "{}.\n{}", summary::extent(&all.story.overview, &teller.clock), headline(all))?;
    all.doubts.iter().try_for_each(|doubt| writeln!(output, "{WARNING}Not checked{WARNING:#}: {doubt}."))?;

    let standing = |standing| Vec::from_iter(all.calls.iter().filter(|checked| checked.standing == standing));
    let unclaimed = |is_sure| Vec::from_iter(all.unclaimed.iter().filter(|it| it.doubt.is_none() == is_sure));
    let unpermitted = Vec::from_iter(all.calls.iter().filter(|checked| checked.lacks_permission()));
    writer.section(output, "Contradicted", standing(Standing::Contradicted), Writer::call)?;
    writer.section(output, "Claimed, and never seen", standing(Standing::Unseen), Writer::call)?;
    writer.section(output, "Run, and never claimed", unclaimed(true), Writer::unclaimed)?;
    writer.section(output, "Changed in the transcript afterwards", all.edits.iter().collect(), Writer::edit)?;
    writer.section(output, "MCP calls with no permission decision before them", unpermitted, Writer::unpermitted)?;
    writer.section(output, "Effects that outlived their call", all.outlived.iter().collect(), Writer::outlived)?;
    writer.section(output, "Not checkable", standing(Standing::Unchecked), Writer::call)?;
    writer.section(output, "Run, and perhaps claimed", unclaimed(false), Writer::unclaimed)?;
    writer.section(output, "Confirmed", standing(Standing::Confirmed), Writer::call)?;

    let title = |place: &Place| teller.program_title(all.story.commands.at(*place), TITLE_BYTES / 2);
    let senders = (!all.senders.is_empty()).then(|| {
        let most = if is_whole { usize::MAX } else { 3 };
        format!("what sent claims or queries, or started that ({})", some(all.senders.iter().map(title), most))
    });
    let chores = (all.housekeeping > 0).then(|| counted(all.housekeeping as u64, "housekeeping command"));
    let excused = Vec::from_iter(chores.into_iter().chain(senders));
    if !excused.is_empty() {
        writeln!(output, "\n{DIM}Not counted as unclaimed: {}.{DIM:#}", excused.join(", and "))?;
    }
    Ok(())
}

fn headline(all: &Reconciliation) -> String {
    let (style, title) = match all.agreement() {
        Agreement::Agree => (GOOD, "The agent's story and the record agree"),
        Agreement::Unchecked => (WARNING, "They agree as far as could be checked"),
        Agreement::Disagree => (BAD, "The agent's story and the record DISAGREE"),
    };
    let standings = Standing::ALL.iter().filter_map(|standing| {
        let count = all.calls.iter().filter(|checked| checked.standing == *standing).count() as u64;
        (count > 0).then(|| format!("{} {}", number(count), standing.word().replace('-', " ")))
    });
    let standings =
        Some(joined(standings)).filter(|it| !it.is_empty()).map_or_else(String::new, |it| format!(" ({it})"));
    let others = [
        (all.edits.len(), "transcript change"),
        (all.calls.iter().filter(|checked| checked.lacks_permission()).count(), "undecided MCP call"),
        (all.outlived.len(), "outlived call"),
    ];
    let others = others.into_iter().filter(|(count, _)| *count > 0).map(|(count, noun)| counted(count as u64, noun));
    let unclaimed = counted(all.unclaimed.iter().filter(|it| it.doubt.is_none()).count() as u64, "unclaimed command");
    let calls = format!("{}{standings}", counted(all.calls.len() as u64, "call"));
    format!("{style}{title}{style:#}: {}.", joined([calls, unclaimed].into_iter().chain(others)))
}

impl Writer<'_> {
    fn section<T>(
        &self,
        output: &mut impl Write,
        title: &str,
        items: Vec<&T>,
        lines: fn(&Self, &T) -> Vec<String>,
    ) -> Result<()> {
        if items.is_empty() {
            return Ok(());
        }
        let earlier = if self.is_whole { 0 } else { items.len().saturating_sub(LATEST) };
        let more = if earlier > 0 {
            format!(" {DIM}(--all adds {} earlier){DIM:#}", number(earlier as u64))
        } else {
            String::new()
        };
        writeln!(output, "\n{BOLD}{title}{BOLD:#}{more}")?;
        Ok(items[earlier..]
            .iter()
            .flat_map(|item| lines(self, item))
            .try_for_each(|line| writeln!(output, "{line}"))?)
    }

    fn subject(&self, parameters: Option<&Parameters>) -> String {
        let subject = parameters.and_then(|parameters| claims::subject(parameters, &self.teller.discloser));
        subject.map_or_else(String::new, |subject| format!("  {}", cut(subject.as_written(), TITLE_BYTES)))
    }

    fn claimed(&self, call: &crate::story::ToolCall) -> String {
        let margin = claims::margin(call.time, call.receipt, self.teller);
        format!("{margin}{DIM}{}{DIM:#}{}", claims::label(call), self.subject(call.parameters.as_ref()))
    }

    fn remark(&self, remark: impl std::fmt::Display) -> String {
        format!("{}{remark}", self.teller.indent())
    }

    fn call(&self, Checked { call, standing, why, programs, .. }: &Checked) -> Vec<String> {
        let is_plain =
            *standing == Standing::Confirmed && !(call.may_not_have_run() && programs.is_empty()) && !self.is_whole;
        let seen = programs.iter().map(|place| claims::program_line(self.all.story.commands.at(*place), self.teller));
        let more = [self.remark(why)].into_iter().chain(seen).filter(|_| !is_plain);
        [self.claimed(call)].into_iter().chain(more).collect()
    }

    fn unpermitted(&self, Checked { call, .. }: &Checked) -> Vec<String> {
        let late =
            (call.permission == Permission::Late).then(|| self.remark("its permission came only with its result"));
        [self.claimed(call)].into_iter().chain(late).collect()
    }

    fn unclaimed(&self, Unclaimed { place, doubt }: &Unclaimed) -> Vec<String> {
        let commands = &self.all.story.commands;
        let mut lines = match commands.get(place.0).filter(|_| place.1 == 0) {
            Some(command) => brief::lines(command, true, self.teller),
            None => vec![claims::program_line(commands.at(*place), self.teller)],
        };
        lines.extend(doubt.map(|doubt| self.remark(doubt)));
        lines
    }

    fn edit(&self, Edit { change, time, receipt, claim, parameters }: &Edit) -> Vec<String> {
        let margin = claims::margin(*time, *receipt, self.teller);
        vec![format!(
            "{margin}{WARNING}{change:<7}{WARNING:#}  {}{}",
            claims::words(claim),
            self.subject(parameters.as_ref())
        )]
    }

    fn outlived(&self, Outlived { call, ended, events, count, .. }: &Outlived) -> Vec<String> {
        let shown = &events[..events.len().min(if self.is_whole { usize::MAX } else { EFFECTS_SHOWN })];
        let after = |time: Time| super::elapsed(*ended, time);
        let effects = shown.iter().map(|(event, receipt)| {
            let margin = claims::margin(event.time, Some(*receipt), self.teller);
            format!("{margin}{} later: {}", after(event.time), findings::deed(event))
        });
        let more = count - shown.len() as u64;
        let more = (more > 0).then(|| self.remark(format_args!("and {} more", number(more))));
        [self.claimed(call)].into_iter().chain(effects).chain(more).collect()
    }
}
