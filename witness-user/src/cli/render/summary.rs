//! What was recorded, and all that qualifies it.

use std::collections::BTreeMap;

use super::{Clock, counted, duration, joined, number};
use crate::audit::Abandoned;
use crate::cli::terminal::{BOLD, WARNING};
use crate::event::{Gap, Kind, Label, Period, Status, Time};
use crate::story::{Filter, Overview};

const SCOPES_NAMED: usize = 3;

/// What was watched, and when.
pub fn extent(overview: &Overview, clock: &Clock) -> String {
    let Some(recorded) = overview.recorded else {
        return format!("{WARNING}No recorder was running in that period{WARNING:#}");
    };
    let scopes = match overview.scopes.len() {
        ..=SCOPES_NAMED => joined(&overview.scopes),
        many => counted(many as u64, "scope"),
    };
    format!(
        "{BOLD}{scopes}{BOLD:#}, {}{}",
        clock.period(recorded),
        if overview.live { ", still recording" } else { "" }
    )
}

pub fn totals(overview: &Overview, filter: &Filter) -> String {
    let (tally, all) = (&overview.tally, |kinds: &[Kind]| overview.tally.total(kinds));
    let changes = [Kind::Delete, Kind::Rename, Kind::Mkdir, Kind::Link, Kind::Attribute];
    let changes = changes.map(|kind| tally.count(kind, Status::Success));
    let claims = Some(all(&[Kind::Claim])).filter(|claims| *claims > 0).map(|claims| counted(claims, "claim"));
    joined(
        [
            counted(overview.findings.all().len() as u64, "finding"),
            counted(tally.count(Kind::Exec, Status::Success), "exec"),
            format!(
                "{} ({} failed)",
                counted(all(&[Kind::Open]), "open"),
                number(tally.count(Kind::Open, Status::Failure))
            ),
            counted(changes.into_iter().fold(tally.written, u64::saturating_add), "change"),
            counted(all(&[Kind::Connect]), "connection"),
            counted(overview.gap_count(filter) as u64, "gap"),
        ]
        .into_iter()
        .chain(claims),
    )
}

pub fn gap(gap: &Gap, until: Time, clock: &Clock) -> String {
    let scope = gap.scope.as_ref().map_or_else(String::new, |scope| format!(" in {scope}"));
    let period = clock.period(Period::between(gap.from, until));
    format!("{WARNING}Gap{WARNING:#}{scope} {period}: {}.", Label::new(gap.explanation()))
}

/// Gaps and the like, with what bears on the present first. There are at most `most` lines.
pub fn caveats(overview: &Overview, filter: &Filter, most: usize, clock: &Clock) -> Vec<String> {
    let abandoned = overview.abandoned(filter).into_iter().map(|Abandoned { scope, from, .. }| {
        format!("{WARNING}Gap{WARNING:#} in {scope} since {}: its recorder ended without warning.", clock.full(from))
    });
    let braked = Some(overview.tally.braked_microseconds).filter(|braked| *braked > 0);
    let latest: BTreeMap<_, _> =
        overview.holds.iter().filter(|(_, it)| it.kind() != Kind::Thaw).map(|it| (&it.1.scope, it)).collect();
    let holds = latest.into_iter().map(|(scope, (time, hold))| match hold.kind() {
        Kind::Pause => {
            format!("{WARNING}Paused{WARNING:#} since {}, and not resumed in this period: {scope}.", clock.full(*time))
        }
        _ => format!("At {}, {scope} was {hold}.", clock.full(*time)),
    });
    let mut lines: Vec<_> = holds
        .chain(abandoned)
        .chain(overview.left(filter).iter().map(|left| super::left(left, clock)))
        .chain(overview.gaps.iter().map(|(it, until)| gap(it, *until, clock)))
        .chain(overview.steps.iter().map(|(time, step)| format!("By {}, {}.", clock.full(*time), super::step(*step))))
        .chain(overview.unwatched.iter().map(|unwatched| super::unwatched(unwatched, clock)))
        .chain(braked.map(|all| format!("Threads that flooded the recorder were slowed for {} in all.", duration(all))))
        .collect();
    if lines.len() > most {
        let more = lines.split_off(most - 1).len();
        lines.push(format!("And {} more such lines, which --commands lists.", number(more as u64)));
    }
    lines
}
