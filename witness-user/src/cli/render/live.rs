//! A line for each thing worth telling, as it happens.

use std::hash::BuildHasher;
use std::io::Write;

use anyhow::Result;
use foldhash::quality::RandomState;
use hashlink::LruCache;

use super::brief::{self, TITLE_BYTES};
use super::{Teller, findings, receipts, summary};
use crate::cli::terminal::{DIM, risk_style};
use crate::event::{Detail, Role};
use crate::story::{Commands, Filter, Recorded, is_worth_telling};

const REMEMBERED: usize = 1 << 12;

pub struct Live<'a> {
    filter: &'a Filter,
    teller: &'a Teller,
    commands: Commands,
    /// The hashes of what has been told, so that an agent which reads a file for every turn says so once.
    told: LruCache<u64, ()>,
    hasher: RandomState,
}

impl<'a> Live<'a> {
    pub fn new(filter: &'a Filter, teller: &'a Teller) -> Self {
        let (commands, hasher) = Default::default();
        Self { filter, teller, commands, told: LruCache::new(REMEMBERED), hasher }
    }

    /// With `each_event`, commands are not summed up.
    pub fn take(&mut self, output: &mut impl Write, recorded: Recorded, passes: bool, each_event: bool) -> Result<()> {
        let (event, teller) = (recorded.event, self.teller);
        let margin = || format!("{}  {DIM}{}{DIM:#}  ", teller.time(event.time), recorded.receipt.id.short());
        let command = event.actor.as_ref().map(|actor| actor.command);
        let mut is_news = |about: u64| self.told.insert(self.hasher.hash_one((command, about)), ()).is_none();
        match &event.detail {
            Detail::Gap(gap) if self.filter.is_about(event) => {
                writeln!(output, "{}", summary::gap(gap, event.time, &teller.clock))?
            }
            _ if !passes => {}
            _ if each_event && recorded.findings().is_empty() => {
                writeln!(output, "{}{}", margin(), receipts::event_words(event, &teller.clock))?
            }
            Detail::Call(call)
                if event.actor.as_ref().is_some_and(|actor| actor.role == Role::Agent)
                    && recorded.findings().is_empty()
                    && is_worth_telling(call, Role::Agent)
                    && is_news(self.hasher.hash_one(call)) =>
            {
                writeln!(output, "{}{DIM}the agent itself:{DIM:#} {}", margin(), findings::deed(event))?
            }
            _ => {}
        }
        for rule in recorded.findings().iter().filter(|_| passes).filter_map(|name| recorded.segment.rule(name)) {
            // A thousand deletions are one piece of news.
            if each_event || is_news(self.hasher.hash_one((&rule.name, (rule.count == 1).then_some(&event.detail)))) {
                let style = risk_style(rule.risk);
                writeln!(output, "{}{style}{} {}{style:#}: {}", margin(), rule.risk, rule.name, findings::deed(event))?;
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
        let has_ended = command.end.is_some() && !command.is_running();
        if let Some(command) = has_ended.then(|| self.commands.remove(actor.command)).flatten()
            && !command.is_housekeeping()
        {
            brief::write_all(output, &[&command], self.teller)?;
        }
        Ok(())
    }
}
