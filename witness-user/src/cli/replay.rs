//! `witness replay`

use std::io::Write;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use super::options::Places;
use super::progress::Progress;
use super::render::receipts::event_words;
use super::render::{Clock, counted, findings, joined, json};
use super::terminal::{self, BOLD, DIM, Output, say};
use crate::audit::{self, Classification, Difference, Told};
use crate::event::Breach;
use crate::ledger::Ledger;

const UNPROVEN: u8 = 3;

/// Run the stored rules over the stored events, and compare the result with what was signed
#[derive(Args)]
#[command(after_help = "It needs no key, and checks no signature: `witness verify` does that.

Exit status:
  0  identical, or with --rules, the differences were shown
  1  a receipt differs, or the record is damaged
  2  could not run
  3  a receipt differs only in what depends on events that were pruned or lost

Examples:
  witness replay
  witness replay --rules draft.toml")]
pub struct Replay {
    /// A ledger's directory, in place of --ledger
    path: Option<PathBuf>,
    /// Show the breaches that this file's charter would have raised, and where its rules would have said otherwise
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
        let mut output = terminal::stdout_for(self.json);
        let (clock, is_trial) = (Clock::local(), self.rules.is_some());
        let (mut last, mut differing, mut is_unexcused) = (None, 0, false);
        let progress = if is_trial { Progress::if_output_is_a_file(&ledger) } else { Progress::of(&ledger) };
        let replayed = audit::replay(&ledger, self.rules.as_deref(), |told| {
            let is_repeat = match &told {
                Told::Difference(difference) => {
                    is_unexcused |= !difference.is_excused;
                    // A receipt's events tend to differ alike.
                    let alike = (difference.receipt.id, difference.derived.clone());
                    last.replace(alike.clone()) == Some(alike)
                }
                Told::Decision { is_excused, .. } => (is_unexcused |= !is_excused, false).1,
                Told::Raised { .. } => false,
            };
            if !is_repeat && (is_trial || differing == 0 || is_unexcused) {
                differing += 1;
                if self.json {
                    json::write(&mut output, &as_json(&told))
                } else {
                    write_text(&mut output, &told, &clock)
                }?;
            }
            Ok(if is_unexcused && !is_trial { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        drop(progress);
        let is_identical = differing == 0 && replayed.damage.is_none();
        if is_identical && !self.json && !replayed.is_only_a_charter {
            writeln!(output, "identical")?;
        }
        terminal::unless_closed(Ok(output.flush()?))?;
        if replayed.damage.is_some() {
            return Ok(terminal::after_damage(replayed.damage));
        }
        if is_identical || is_trial {
            let noun = if replayed.is_only_a_charter { "breach" } else { "difference" };
            let size = format!("{} and {}", counted(replayed.receipts, "receipt"), counted(replayed.events, "event"));
            say("witness", format_args!("replayed {size}, with {}", counted(differing, noun)));
            return Ok(ExitCode::SUCCESS);
        }
        Ok(if is_unexcused { ExitCode::FAILURE } else { UNPROVEN.into() })
    }
}

fn write_text(output: &mut Output, told: &Told, clock: &Clock) -> Result<()> {
    let (segment, receipt, event, sides, is_excused) = match told {
        Told::Raised { place: (_, receipt), event, breach } => {
            let (time, id, name) = (clock.day_and_time(event.time), receipt.id.short(), findings::name(event));
            return Ok(writeln!(
                output,
                "{time}  {DIM}{id}{DIM:#}  {:<6}  {name}: {}",
                breach.response, breach.arithmetic
            )?);
        }
        Told::Decision { place: (segment, receipt), signed, derived, is_excused } => {
            let side = |breach: Option<&Breach>| breach.map_or_else(|| "no breach".into(), Breach::to_string);
            (segment, receipt, None, [side(*signed), side(derived.as_ref())], is_excused)
        }
        Told::Difference(Difference { segment, receipt, event, signed, derived, is_excused }) => {
            let side = |Classification { action, risk, findings }: &Classification| {
                format!(
                    "{action}, {risk} risk, {}",
                    if findings.is_empty() { "no finding".into() } else { joined(findings) }
                )
            };
            (segment, receipt, *event, [side(signed), side(derived)], is_excused)
        }
    };
    let (sequence, id, time) = (receipt.sequence(), receipt.id.short(), clock.day_and_time(receipt.action().timestamp));
    writeln!(output, "{BOLD}segment {segment}, receipt {sequence} differs{BOLD:#}  {DIM}{id}  {time}{DIM:#}")?;
    event.iter().try_for_each(|event| writeln!(output, "  event     {}", event_words(event, clock)))?;
    ["signed", "replayed"].iter().zip(sides).try_for_each(|(source, side)| writeln!(output, "  {source:<9} {side}"))?;
    if *is_excused {
        writeln!(output, "  That depends on earlier events, some of which were pruned or lost.")?;
    }
    Ok(())
}

fn as_json(told: &Told) -> Value {
    let class = |it: &Classification| json!({ "action": it.action, "risk": it.risk, "findings": it.findings });
    let ((segment, receipt), mut line) = match told {
        Told::Raised { place, event, breach } => {
            let (scope, program) = (event.scope(), event.actor.as_ref().map(|actor| &actor.program));
            (*place, json!({ "time": event.time, "scope": scope, "program": program, "breach": breach }))
        }
        Told::Decision { place, signed, derived, is_excused } => {
            let (signed, replayed) = (json!({ "breach": signed }), json!({ "breach": derived }));
            (*place, json!({ "signed": signed, "replayed": replayed, "lacks_earlier_events": is_excused }))
        }
        Told::Difference(Difference { segment, receipt, signed, derived, is_excused, .. }) => {
            let line =
                json!({ "signed": class(signed), "replayed": class(derived), "lacks_earlier_events": is_excused });
            ((*segment, *receipt), line)
        }
    };
    (line["segment"], line["sequence"], line["receipt"]) =
        (json!(segment), json!(receipt.sequence()), json!(receipt.id));
    line
}
