//! The line that stands for a command, in every view.

use std::sync::Arc;

use super::arguments::Discloser;
use super::{Clock, elapsed, some};
use crate::cli::terminal::{BOLD, DIM, WARNING};
use crate::event::{Period, Text, Time};
use crate::story::{Command, Overview, Program, Started};

const PROGRAMS_NAMED: usize = 8;

/// How one view tells times and command lines.
pub struct Teller {
    pub clock: Clock,
    pub discloser: Discloser,
    spans_days: bool,
    /// A process that has not been seen to end is still running.
    is_up_to_date: bool,
}

impl Teller {
    pub fn new(reveal: bool) -> Self {
        Self { clock: Clock::local(), discloser: Discloser::new(reveal), spans_days: false, is_up_to_date: false }
    }

    pub fn of(overview: &Overview, asked: Period, reveal: bool) -> Self {
        let teller = Self::new(reveal);
        let spans_days = overview.recorded.is_some_and(|it| teller.clock.day(it.from) != teller.clock.day(it.until));
        Self { spans_days, is_up_to_date: overview.live && asked.until == Time::MAX, ..teller }
    }

    pub fn time(&self, time: Time) -> String {
        if self.spans_days { self.clock.day_and_time(time).to_string() } else { self.clock.time(time).to_string() }
    }

    /// As wide as a time and an id, with their spaces.
    pub fn indent(&self) -> String {
        " ".repeat(self.time(Time(0)).len() + 12)
    }

    /// What was run: as it was written, or else by its programs.
    pub fn title(&self, command: &Command, limit: usize) -> String {
        let agent = command.agent();
        let is_no_launcher = |it: &&Arc<Started>| agent.is_none_or(|agent| agent.actor.program == it.actor.program);
        let opening =
            agent.and_then(|agent| agent.started.as_ref()).or(command.opening.as_ref().filter(is_no_launcher));
        let line = opening.and_then(|it| self.line(it, limit));
        line.unwrap_or_else(|| match (agent, opening) {
            (Some(agent), _) => Self::file(agent),
            (None, Some(opening)) if command.programs.is_empty() => opening.actor.name().to_string(),
            _ => some(command.names().into_iter(), PROGRAMS_NAMED),
        })
    }

    /// The same, for one program.
    pub fn program_title(&self, program: &Program, limit: usize) -> String {
        program.started.as_ref().and_then(|it| self.line(it, limit)).unwrap_or_else(|| Self::file(program))
    }

    fn line(&self, started: &Started, limit: usize) -> Option<String> {
        self.discloser.script(started, limit).or_else(|| self.discloser.exact(started, limit))
    }

    /// The program, and the script that it runs.
    pub fn file(program: &Program) -> String {
        let files = [&program.actor.program].into_iter().chain(&program.actor.script).filter(|file| !file.is_empty());
        let files: Vec<_> = files.map(Text::to_string).collect();
        if files.is_empty() { "a process".into() } else { files.join(" ") }
    }

    /// That of its first exec, or else of any.
    pub fn id(command: &Command) -> Option<String> {
        let started = command.opening.iter().chain(command.programs.iter().flat_map(|it| &it.started)).next();
        Some(started?.receipt.short().to_string())
    }

    /// How it ended, and after how long.
    pub fn outcome(&self, command: &Command) -> (String, String) {
        match command.end {
            Some((time, _)) if command.was_blocked() => ("blocked".into(), elapsed(command.time, time)),
            Some((time, exit)) => (exit.to_string(), elapsed(command.time, time)),
            None if self.is_running(command) => ("running".into(), elapsed(command.time, Time::now())),
            None => ("no exit".into(), String::new()),
        }
    }

    pub fn is_running(&self, command: &Command) -> bool {
        self.is_up_to_date && command.is_whole && command.is_running()
    }

    /// The time and the id.
    pub fn margin(&self, command: &Command) -> String {
        format!("{}  {DIM}{:<8}{DIM:#}  ", self.time(command.time), Self::id(command).unwrap_or_default())
    }

    pub fn heading(&self, command: &Command, limit: usize) -> String {
        self.heading_with(command, "", limit)
    }

    pub fn heading_with(&self, command: &Command, before_title: &str, limit: usize) -> String {
        let (outcome, duration) = match self.outcome(command) {
            _ if command.end.is_none() && !command.is_whole => Default::default(),
            known => known,
        };
        let style = if command.has_failed() { WARNING } else { anstyle::Style::new() };
        let (margin, title) = (self.margin(command), self.marked_title(command, limit));
        format!("{margin}{style}{outcome:<7}{style:#} {DIM}{duration:>7}{DIM:#}  {before_title}{title}")
    }

    /// Only our own words stand before the prompt, so a command cannot pose as the agent.
    pub fn marked_title(&self, command: &Command, limit: usize) -> String {
        let mark = if command.is_agent() { "the agent itself:" } else { "$" };
        format!("{DIM}{mark}{DIM:#} {BOLD}{}{BOLD:#}", self.title(command, limit))
    }
}
