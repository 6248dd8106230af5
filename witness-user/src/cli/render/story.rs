//! The default view: a summary, then the commands.

use std::io::Write;

use anyhow::Result;

use super::arguments::Discloser;
use super::commands::{self, Detail};
use super::{Clock, counted, number, write_some};
use crate::cli::terminal::{BOLD, DIM, WARNING};
use crate::event::{Kind, Period, Status};
use crate::story::{Commands, Filter, Overview, Reading, Visit};

/// Returns the first damage that was met, after showing all else.
pub fn write(
    output: &mut impl Write,
    reading: &Reading,
    filter: &Filter,
    detail: Detail,
    discloser: &mut Discloser,
) -> Result<Option<anyhow::Error>> {
    let (mut overview, mut commands) = (Overview::default(), Commands::default());
    let damage = reading.visit(|visit| {
        match visit {
            Visit::Begin(segment) => overview.begin(segment, filter),
            Visit::Page(page) => {
                for recorded in page.events() {
                    let passes = filter.passes(recorded);
                    overview.add(recorded, filter, passes);
                    commands.add(recorded, passes);
                }
            }
            Visit::End(_) => {}
        }
        Ok(())
    })?;
    let clock = Clock::local();
    write_overview(output, &overview, detail, &clock)?;

    let mut commands = commands.into_list();
    commands.retain(|command| command.wanted);
    // Segments that were written side by side are read one after the other.
    commands.sort_by_key(|command| command.time);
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

fn write_overview(output: &mut impl Write, overview: &Overview, detail: Detail, clock: &Clock) -> Result<()> {
    const SCOPES_NAMED: usize = 3;
    let most = if detail == Detail::Everything { usize::MAX } else { 5 };
    match overview.recorded {
        None => writeln!(output, "{WARNING}No recorder was running in that period.{WARNING:#}")?,
        Some(recorded) => {
            let scopes = match overview.scopes.len() {
                ..=SCOPES_NAMED => overview.scopes.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
                many => counted(many as u64, "scope"),
            };
            let live = if overview.live { ", still recording" } else { "" };
            writeln!(output, "{BOLD}{scopes}{BOLD:#}, {}{live}", clock.period(recorded))?;
        }
    }
    let all = |kind| overview.count(kind, Status::Success).saturating_add(overview.count(kind, Status::Failure));
    writeln!(
        output,
        "{}, {}, {} ({} failed), {}. {DIM}`witness verify` checks the signatures.{DIM:#}",
        counted(all(Kind::Exec), "exec"),
        counted(all(Kind::Fork), "fork"),
        counted(all(Kind::Open), "open"),
        number(overview.count(Kind::Open, Status::Failure)),
        counted((overview.gaps.len() + overview.abandoned.len()) as u64, "gap"),
    )?;
    let gaps = overview.gaps.iter().map(|(gap, until)| {
        let scope = gap.scope.as_ref().map_or_else(String::new, |scope| format!(" in {scope}"));
        format!(
            "{WARNING}Gap{WARNING:#}{scope} {}: {}.",
            clock.period(Period::between(gap.from, *until)),
            gap.explanation()
        )
    });
    write_some(output, gaps, most, "--all")?;
    let abandoned = overview.abandoned.iter().map(|(segment, ended)| {
        format!(
            "{WARNING}Gap{WARNING:#} after {}: the recorder of segment {segment} ended without warning.",
            clock.full(*ended)
        )
    });
    write_some(output, abandoned, most, "--all")?;
    Ok(write_some(
        output,
        overview.unwatched.iter().map(|unwatched| super::unwatched(unwatched, clock)),
        most,
        "--all",
    )?)
}
