//! The whole answer of `witness verify`: one verdict, or one for each ledger of an archive.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};

use super::verdict::Headline;
use super::{Clock, joined, segments, write_some};
use crate::audit::{AnchorKind, Anchored, Check, Outcome, Verdict};
use crate::cli::terminal::{self, BOLD, Output};
use crate::event::Label;

const REASONS_SHOWN: usize = 20;

/// With its place, if it is in an archive.
type Named = (Option<Label>, Verdict);

/// Alterations first, each kind in the ledger's order.
fn reasons(verdict: &Verdict, least: Outcome) -> Vec<String> {
    let mut reasons = Vec::from_iter(verdict.reasons.iter().filter(|reason| reason.outcome >= least));
    reasons.sort_by_key(|reason| std::cmp::Reverse(reason.outcome));
    reasons.iter().map(ToString::to_string).collect()
}

/// What holds of all of them.
fn summary(all: &[Named]) -> Value {
    let verdicts = || all.iter().map(|(_, verdict)| verdict);
    let passed = |check: &Check| (check.word(), verdicts().all(|verdict| verdict.passed(*check)));
    let named = |(name, verdict): &Named| {
        let name = name.as_ref().map_or_else(String::new, |name| format!("{name}: "));
        reasons(verdict, Outcome::Proven).into_iter().map(move |reason| format!("{name}{reason}"))
    };
    json!({
        "intact": verdicts().all(Verdict::is_intact),
        "complete": verdicts().all(Verdict::is_complete),
        "anchored_through": verdicts().map(|verdict| verdict.anchored_through).min(),
        "receipts": verdicts().map(|verdict| verdict.receipts).sum::<u64>(),
        "events": verdicts().map(|verdict| verdict.events).fold(0, u64::saturating_add),
        "checks": BTreeMap::from_iter(Check::ALL.iter().map(passed)),
        "reasons": Vec::from_iter(all.iter().flat_map(named)),
    })
}

fn details(named @ (name, verdict): &Named) -> Value {
    let mut answer = summary(std::slice::from_ref(named));
    answer["anchors"] = json!(verdict.anchors);
    answer["submitted_to"] = json!(verdict.submitted_to);
    answer["not_watched"] = json!(Vec::from_iter(verdict.unwatched.iter().chain(&verdict.left)));
    answer["pruned_through"] = json!(verdict.pruned.as_ref().map(|pruned| pruned.through));
    answer["forgotten"] = json!(verdict.forgotten);
    answer["notes"] = json!(verdict.notes);
    name.iter().for_each(|name| answer["ledger"] = json!(name));
    answer
}

pub fn write_json(all: &[Named]) -> Result<()> {
    let answer = match all {
        [only @ (None, _)] => details(only),
        _ => {
            let mut answer = summary(all);
            answer["ledgers"] = all.iter().map(details).collect();
            answer
        }
    };
    let mut output = terminal::raw_stdout();
    super::json::write(&mut output, &answer)?;
    Ok(output.flush()?)
}

pub fn write_text(all: &[Named]) -> Result<()> {
    let mut output = terminal::stdout();
    for (place, (name, verdict)) in all.iter().enumerate() {
        name.iter()
            .try_for_each(|name| writeln!(output, "{}{BOLD}{name}{BOLD:#}", if place > 0 { "\n" } else { "" }))?;
        write_one(&mut output, verdict, name.is_some())?;
    }
    Ok(output.flush()?)
}

fn write_one(output: &mut Output, verdict: &Verdict, is_archived: bool) -> Result<()> {
    let clock = Clock::local();
    writeln!(output, "{}", Headline::of(verdict))?;
    write_some(
        output,
        reasons(verdict, Outcome::Unproven).iter().map(|it| format!("  {it}")),
        REASONS_SHOWN,
        "--json",
    )?;
    if let Some(recorded) = verdict.recorded.filter(|_| verdict.outcome() != Outcome::Altered) {
        let since = match verdict.live_segments {
            _ if is_archived || verdict.is_excerpt => "",
            0 => ", and not watched since",
            _ => ", and still recording",
        };
        writeln!(output, "Recorded {}{since}.", clock.period(recorded))?;
    }
    write_some(output, verdict.unwatched.iter().map(|it| super::unwatched(it, &clock)), REASONS_SHOWN, "--json")?;
    write_some(output, verdict.left.iter().map(|left| super::left(left, &clock)), REASONS_SHOWN, "--json")?;
    if let Some(pruned) = &verdict.pruned {
        writeln!(
            output,
            "Pruned, and so not checked: all through segment {}, up to {}.",
            pruned.through,
            clock.full(pruned.until)
        )?;
    }
    if !verdict.forgotten.is_empty() {
        writeln!(output, "Forgotten: the arguments of {}.", segments(&verdict.forgotten))?;
    }
    write_some(output, verdict.notes.iter().map(Label::to_string), REASONS_SHOWN, "--json")?;
    if let Some(key) = &verdict.trusted {
        let is_checked = verdict.is_intact() && verdict.passed(Check::PostQuantum);
        writeln!(output, "Trusted key: {key}{}", if is_checked { ", with its ML-DSA key" } else { "" })?;
    }
    if verdict.outcome() != Outcome::Altered {
        anchoring(verdict, &clock).iter().try_for_each(|line| writeln!(output, "{line}"))?;
    }
    Ok(())
}

/// Who vouches for the record, and which checks were not made.
fn anchoring(verdict: &Verdict, clock: &Clock) -> Vec<String> {
    let party = |Anchored { kind, by, through, delay, .. }: &Anchored| {
        let who = match kind {
            AnchorKind::TimeStamp => "the time-stamp authority",
            AnchorKind::Archive => "the archive",
            AnchorKind::File => "the checkpoint in",
        };
        let delay =
            delay.map(|delay| format!(", at most {} after the events", super::elapsed(delay.from, delay.until)));
        Some(format!("Anchored through {} by {who} {by}{}.", clock.full((*through)?), delay.unwrap_or_default()))
    };
    let mut lines = Vec::from_iter(verdict.anchors.iter().filter_map(party));
    lines.extend((!verdict.submitted_to.is_empty()).then(|| {
        format!(
            "Submitted to {}. That is no anchor until `ots verify` finds it in Bitcoin.",
            joined(&verdict.submitted_to)
        )
    }));
    lines.extend(verdict.reasons.iter().filter(|it| it.outcome == Outcome::Proven).map(|it| it.text.to_string()));
    lines.dedup();
    lines
}
