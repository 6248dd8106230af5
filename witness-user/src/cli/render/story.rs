//! The default view: a summary, then the commands.

use std::io::Write;

use anyhow::Result;

use super::arguments::Discloser;
use super::commands::{self, Detail};
use super::{Clock, counted, duration, joined, number, write_some};
use crate::audit::Abandoned;
use crate::cli::progress::Progress;
use crate::cli::terminal::{BOLD, DIM, WARNING};
use crate::event::{Kind, Label, Period, Status};
use crate::story::{Commands, Filter, Overview, Reading, Visit};

/// Returns the first damage that was met, after showing all else.
pub fn write(
    output: &mut impl Write,
    reading: &Reading,
    detail: Detail,
    discloser: &mut Discloser,
) -> Result<Option<anyhow::Error>> {
    let filter = &reading.filter;
    let latest = if detail == Detail::Folded && filter.asks_only_about_time() { reading.latest()? } else { None };
    let (mut overview, mut damage) = if latest.is_some() { reading.overview()? } else { Default::default() };
    let (mut commands, progress) = (Commands::default(), Progress::of(&reading.ledger));
    let later_damage = latest.as_ref().unwrap_or(reading).visit(|visit| {
        match visit {
            Visit::Begin(segment) if latest.is_none() => overview.begin(segment, filter),
            Visit::Page(page) => {
                for recorded in page.events_such(|it| it.event.detail.call().is_none() || filter.passes(*it)) {
                    let passes = recorded.event.detail.call().is_some() || filter.passes(recorded);
                    if latest.is_none() {
                        overview.add(recorded.event, filter, passes);
                    }
                    commands.add(recorded, passes);
                }
            }
            _ => {}
        }
        Ok(())
    })?;
    damage = damage.or(later_damage);
    drop(progress);
    let clock = Clock::local();
    write_overview(output, &overview, filter, detail, &clock)?;
    if latest.is_some() {
        writeln!(
            output,
            "{WARNING}Only the latest commands follow{WARNING:#}: --until goes back, and a filter or --all reads everything."
        )?;
    }

    let mut commands = commands.into_list();
    commands.retain(|command| command.wanted);
    // Segments that were written side by side are read one after the other. Across a step of the clock, only the
    // order of the ring is true.
    if overview.steps.is_empty() {
        commands.sort_by_key(|command| command.time);
    }
    let detail = if detail == Detail::Folded && !filter.paths.is_empty() { Detail::Files } else { detail };
    let (mut day, mut folded) = (overview.recorded.map(|recorded| clock.day(recorded.from)), false);
    for command in &commands {
        writeln!(output)?;
        if day.replace(clock.day(command.time)) != day {
            writeln!(output, "{BOLD}{}{BOLD:#}", clock.day(command.time))?;
        }
        folded |= commands::write(output, command, detail, &clock, discloser)?;
    }
    if folded {
        writeln!(
            output,
            "\n{DIM}Some of this is folded: `witness show ID` or `witness log --all` has every file.{DIM:#}"
        )?;
    }
    Ok(damage)
}

fn write_overview(
    output: &mut impl Write,
    overview: &Overview,
    filter: &Filter,
    detail: Detail,
    clock: &Clock,
) -> Result<()> {
    const SCOPES_NAMED: usize = 3;
    let most = if detail == Detail::Everything { usize::MAX } else { 5 };
    match overview.recorded {
        None => writeln!(output, "{WARNING}No recorder was running in that period.{WARNING:#}")?,
        Some(recorded) => {
            let scopes = match overview.scopes.len() {
                ..=SCOPES_NAMED => joined(&overview.scopes),
                many => counted(many as u64, "scope"),
            };
            let live = if overview.live { ", still recording" } else { "" };
            writeln!(output, "{BOLD}{scopes}{BOLD:#}, {}{live}", clock.period(recorded))?;
        }
    }
    let all = |kinds: &[Kind]| overview.tally.total(kinds);
    let abandoned = overview.abandoned(filter);
    let totals = [
        counted(overview.tally.count(Kind::Exec, Status::Success), "exec"),
        counted(all(&[Kind::Fork]), "fork"),
        format!(
            "{} ({} failed)",
            counted(all(&[Kind::Open]), "open"),
            number(overview.tally.count(Kind::Open, Status::Failure))
        ),
        counted(all(&[Kind::Delete, Kind::Rename, Kind::Mkdir, Kind::Link, Kind::Attribute]), "change"),
        counted(all(&[Kind::Connect]), "connection"),
        counted((overview.gaps.len() + abandoned.len()) as u64, "gap"),
    ];
    writeln!(output, "{}. {DIM}`witness verify` checks the signatures.{DIM:#}", joined(totals))?;
    let gaps = overview.gaps.iter().map(|(gap, until)| {
        let scope = gap.scope.as_ref().map_or_else(String::new, |scope| format!(" in {scope}"));
        format!(
            "{WARNING}Gap{WARNING:#}{scope} {}: {}.",
            clock.period(Period::between(gap.from, *until)),
            Label::new(gap.explanation())
        )
    });
    write_some(output, gaps, most, "--all")?;
    let abandoned = abandoned.iter().map(|Abandoned { scope, from, .. }| {
        format!("{WARNING}Gap{WARNING:#} in {scope} since {}: its recorder ended without warning.", clock.full(*from))
    });
    write_some(output, abandoned, most, "--all")?;
    write_some(output, overview.unwatched.iter().map(|unwatched| super::unwatched(unwatched, clock)), most, "--all")?;
    write_some(output, overview.left(filter).iter().map(|left| super::left(left, clock)), most, "--all")?;
    let steps = overview.steps.iter().map(|(time, step)| format!("By {}, {}.", clock.full(*time), super::step(*step)));
    write_some(output, steps, most, "--all")?;
    if overview.tally.braked_microseconds > 0 {
        writeln!(
            output,
            "Threads that flooded the recorder were slowed for {} in all.",
            duration(overview.tally.braked_microseconds)
        )?;
    }
    Ok(())
}
