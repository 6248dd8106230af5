//! `witness replay`

use std::io::Write;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::options::Places;
use super::progress::Progress;
use super::render::receipts::event_words;
use super::render::{Clock, counted, joined, json};
use super::terminal::{self, BOLD, DIM, Output, say};
use crate::audit::{self, Classification, Difference};
use crate::ledger::Ledger;

const UNPROVEN: u8 = 3;

/// Run the stored rules over the stored events, and compare the result with what was signed
#[derive(Args)]
#[command(after_help = "It needs no key, and checks no signature: `witness verify` does that.

Exit status:
  0  identical, or with --rules, the differences were shown
  1  a receipt differs, or the record is damaged
  2  could not run
  3  a receipt differs only in what depends on events that were pruned or lost")]
pub struct Replay {
    /// A ledger's directory, in place of --ledger
    path: Option<PathBuf>,
    /// Show every receipt on which these rules would have said something else
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// One JSON object a line, for each difference
    #[arg(long)]
    json: bool,
}

impl Replay {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        let ledger = self.path.clone().map_or_else(|| places.ledger(), Ledger::at);
        anyhow::ensure!(!ledger.directory().is_file(), "only a ledger's directory has every event that the rules saw");
        let mut output = if self.json { terminal::raw_stdout() } else { terminal::stdout() };
        let (clock, is_trial) = (Clock::local(), self.rules.is_some());
        let (mut last, mut differing, mut is_unexcused) = (None, 0, false);
        let progress = if is_trial { Progress::if_output_is_a_file(&ledger) } else { Progress::of(&ledger) };
        let replayed = audit::replay(&ledger, self.rules.as_deref(), |difference| {
            is_unexcused |= !difference.is_excused;
            // A receipt's events tend to differ alike.
            let told = (difference.receipt.id, difference.derived.clone());
            if last.replace(told.clone()) != Some(told) && (is_trial || differing == 0 || is_unexcused) {
                differing += 1;
                if self.json {
                    write_json(&mut output, &difference)
                } else {
                    write_text(&mut output, &difference, &clock)
                }?;
            }
            Ok(if is_unexcused && !is_trial { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        drop(progress);
        let is_identical = differing == 0 && replayed.damage.is_none();
        if is_identical && !self.json {
            writeln!(output, "identical")?;
        }
        terminal::unless_closed(Ok(output.flush()?))?;
        if replayed.damage.is_some() {
            return Ok(terminal::after_damage(replayed.damage));
        }
        if is_identical || is_trial {
            let size = format!("{} and {}", counted(replayed.receipts, "receipt"), counted(replayed.events, "event"));
            say("witness", format_args!("replayed {size}, with {}", counted(differing, "difference")));
            return Ok(ExitCode::SUCCESS);
        }
        Ok(if is_unexcused { ExitCode::FAILURE } else { UNPROVEN.into() })
    }
}

fn write_text(output: &mut Output, difference: &Difference, clock: &Clock) -> Result<()> {
    let Difference { segment, receipt, event, signed, derived, is_excused } = difference;
    let (sequence, id, time) = (receipt.sequence(), receipt.id.short(), clock.day_and_time(receipt.action().timestamp));
    writeln!(output, "{BOLD}segment {segment}, receipt {sequence} differs{BOLD:#}  {DIM}{id}  {time}{DIM:#}")?;
    event.iter().try_for_each(|event| writeln!(output, "  event     {}", event_words(event, clock)))?;
    for (source, Classification { action, risk, findings }) in [("signed", signed), ("replayed", derived)] {
        let findings = if findings.is_empty() { "no finding".into() } else { joined(findings) };
        writeln!(output, "  {source:<9} {action}, {risk} risk, {findings}")?;
    }
    if *is_excused {
        writeln!(output, "  That depends on earlier events, some of which were pruned or lost.")?;
    }
    Ok(())
}

fn write_json(output: &mut Output, difference: &Difference) -> Result<()> {
    let Difference { segment, receipt, signed, derived, is_excused, .. } = difference;
    let object = |it: &Classification| json!({ "action": it.action, "risk": it.risk, "findings": it.findings });
    let line = json!({
        "segment": segment,
        "sequence": receipt.sequence(),
        "receipt": receipt.id,
        "signed": object(signed),
        "replayed": object(derived),
        "lacks_earlier_events": is_excused,
    });
    json::write(output, &line)
}
