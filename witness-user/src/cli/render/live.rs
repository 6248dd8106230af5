//! A line for each thing worth telling, as it happens.

use std::hash::BuildHasher;
use std::io::Write;

use anyhow::Result;
use foldhash::quality::RandomState;
use hashlink::LruCache;

use super::brief::{self, TITLE_BYTES};
use super::{Teller, claims, findings, receipts, summary};
use crate::cli::terminal::{DIM, risk_style};
use crate::event::{Detail, Role, Stage};
use crate::story::{Commands, Filter, Recorded, is_worth_telling};

const REMEMBERED: usize = 1 << 12;

pub struct Live<'a> {
    filter: &'a Filter,
    teller: &'a Teller,
    /// For a question, unless everything was asked for.
    folds_routine: bool,
    /// Commands are not summed up.
    each_event: bool,
    commands: Commands,
    /// The hashes of what has been told, so that an agent which reads a file for every turn says so once.
    told: LruCache<u64, ()>,
    hasher: RandomState,
}

impl<'a> Live<'a> {
    pub fn new(filter: &'a Filter, teller: &'a Teller, all: bool) -> Self {
        let (folds_routine, each_event) = (!all && filter.subject.is_some(), all || !filter.takes_whole_commands());
        let (commands, hasher) = Default::default();
        Self { filter, teller, folds_routine, each_event, commands, told: LruCache::new(REMEMBERED), hasher }
    }

    pub fn take(&mut self, output: &mut impl Write, recorded: Recorded, passes: bool) -> Result<()> {
        let (event, teller, each_event) = (recorded.event, self.teller, self.each_event);
        let margin = || format!("{}  {DIM}{}{DIM:#}  ", teller.time(event.time), recorded.receipt.id.short());
        let command = event.actor.as_ref().map(|actor| actor.command);
        let role = event.actor.as_ref().map_or(Role::Command, |actor| actor.role);
        let mut is_news = |about: u64| self.told.insert(self.hasher.hash_one((command, about)), ()).is_none();
        match &event.detail {
            Detail::Gap(gap) if self.filter.is_about(event) => {
                writeln!(output, "{}", summary::gap(gap, event.time, &teller.clock))?
            }
            _ if !passes => {}
            Detail::Call(call) if self.folds_routine && !is_worth_telling(call, role) => {}
            _ if each_event && recorded.findings().is_empty() => {
                writeln!(output, "{}{}", margin(), receipts::event_words(event, &teller.clock))?
            }
            Detail::Claim(claim) if !matches!(claim.stage(), Stage::Entry | Stage::Result) => {
                writeln!(output, "{}{DIM}{}{DIM:#}", margin(), claims::words(claim))?
            }
            Detail::Call(call)
                if role == Role::Agent
                    && recorded.findings().is_empty()
                    && is_worth_telling(call, role)
                    && is_news(self.hasher.hash_one(call)) =>
            {
                writeln!(output, "{}{DIM}the agent itself:{DIM:#} {}", margin(), findings::deed(event))?
            }
            _ => {}
        }
        for name in recorded.findings().iter().filter(|_| passes) {
            let rule = recorded.segment.rule(name);
            let (risk, count) = rule.map_or((recorded.receipt.action().risk, 1), |rule| (rule.risk, rule.count));
            // A thousand deletions are one piece of news.
            if each_event || is_news(self.hasher.hash_one((name, (count == 1).then_some(&event.detail)))) {
                let style = risk_style(risk);
                writeln!(output, "{}{style}{risk} {name}{style:#}: {}", margin(), findings::deed(event))?;
            }
        }
        if each_event { Ok(()) } else { self.sum_up(output, recorded, passes) }
    }

    fn sum_up(&mut self, output: &mut impl Write, recorded: Recorded, passes: bool) -> Result<()> {
        let Some(actor) = &recorded.event.actor else { return Ok(()) };
        // What the agent touches has been told, and would pile up for as long as it runs.
        self.commands.add(recorded, passes && (actor.role != Role::Agent || recorded.event.detail.call().is_none()));
        let Some(command) = self.commands.get(actor.command).filter(|command| command.wanted) else { return Ok(()) };
        if recorded.event.begins_command() && !command.is_housekeeping() {
            let (margin, title) = (self.teller.margin(command), self.teller.marked_title(command, TITLE_BYTES));
            writeln!(output, "{margin}{DIM}{:<15}{DIM:#}  {title}", "started")?;
        }
        let is_own_exit = matches!(recorded.event.detail, Detail::Exit(_)) && actor.process.pid == command.id.pid;
        if is_own_exit && command.is_running() && !command.is_housekeeping() {
            writeln!(output, "{}", self.teller.heading(command, TITLE_BYTES))?;
            writeln!(output, "{}left work that is still running", self.teller.indent())?;
        }
        let has_ended = command.end.is_some() && !command.is_running();
        if let Some(command) = has_ended.then(|| self.commands.remove(actor.command)).flatten()
            && !command.is_housekeeping()
        {
            brief::write_all(output, &[&command], self.teller)?;
        }
        Ok(())
    }
}
