//! `witness verify`

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;

use super::options::{Places, Times};
use super::progress::Progress;
use super::render::verdict::Headline;
use super::render::{self, Clock};
use super::terminal;
use crate::audit::{self, Check, Outcome, Question, Verdict};
use crate::ledger::Ledger;
use crate::ledger::keys::read_identity;

const REASONS_SHOWN: usize = 20;

/// Check that the record is intact and complete
#[derive(Args)]
#[command(after_help = "Exit status:
  0  intact and complete, under a trusted key
  1  not intact
  2  could not run
  3  nothing was found altered, but something is unproven

--since and --until narrow the question of completeness. Integrity is always checked in full.")]
pub struct Verify {
    /// A ledger's directory, in place of --ledger
    path: Option<PathBuf>,
    /// The public key to trust, in place of the keys directory's witness.pub
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    #[command(flatten)]
    times: Times,
    /// One JSON object
    #[arg(long)]
    json: bool,
}

impl Verify {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        let trusted = match &self.key {
            Some(path) => Some(read_identity(path)?.with_context(|| format!("there is no key at {}", path.display()))?),
            None => places.keys().identity()?,
        };
        let ledger = self.path.map_or_else(|| places.ledger(), Ledger::at);
        let question = Question { ledger, heads: places.keys().heads(), trusted, period: self.times.period()? };
        let progress = Progress::of(&question.ledger);
        let verdict = audit::verify(&question)?;
        drop(progress);
        terminal::unless_closed(if self.json { write_json(&verdict) } else { write_text(&verdict) })?;
        Ok(ExitCode::from(match verdict.outcome() {
            Outcome::Proven => 0,
            Outcome::Altered => 1,
            Outcome::Unproven => 3,
        }))
    }
}

/// Alterations first, each kind in the ledger's order.
fn reasons(verdict: &Verdict) -> Vec<String> {
    let mut reasons: Vec<_> = verdict.reasons.iter().collect();
    reasons.sort_by_key(|reason| std::cmp::Reverse(reason.outcome));
    reasons.iter().map(ToString::to_string).collect()
}

fn write_json(verdict: &Verdict) -> Result<()> {
    let checks: BTreeMap<_, _> = Check::ALL.iter().map(|check| (check.word(), verdict.passed(*check))).collect();
    let answer = json!({
        "intact": verdict.is_intact(),
        "complete": verdict.is_complete(),
        "anchored_through": null,
        "receipts": verdict.receipts,
        "events": verdict.events,
        "checks": checks,
        "reasons": reasons(verdict),
        "not_watched": verdict.unwatched.iter().chain(&verdict.left).collect::<Vec<_>>(),
    });
    let mut output = terminal::raw_stdout();
    render::json::write(&mut output, &answer)?;
    Ok(output.flush()?)
}

fn write_text(verdict: &Verdict) -> Result<()> {
    let (mut output, clock) = (terminal::stdout(), Clock::local());
    writeln!(output, "{}", Headline::of(verdict))?;
    let reasons = reasons(verdict);
    render::write_some(&mut output, reasons.iter().map(|reason| format!("  {reason}")), REASONS_SHOWN, "--json")?;
    if let Some(recorded) = verdict.recorded.filter(|_| verdict.outcome() != Outcome::Altered) {
        let since = if verdict.live_segments > 0 { "and still recording" } else { "and not watched since" };
        writeln!(output, "Recorded {}, {since}.", clock.period(recorded))?;
    }
    let unwatched = verdict.unwatched.iter().map(|unwatched| render::unwatched(unwatched, &clock));
    render::write_some(&mut output, unwatched, REASONS_SHOWN, "--json")?;
    render::write_some(
        &mut output,
        verdict.left.iter().map(|left| render::left(left, &clock)),
        REASONS_SHOWN,
        "--json",
    )?;
    if let Some(key) = &verdict.trusted {
        writeln!(output, "Trusted key: {key}")?;
    }
    writeln!(output, "Not anchored: root on the recording host could rewrite the ledger and its heads together.")?;
    Ok(output.flush()?)
}
