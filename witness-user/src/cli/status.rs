//! `witness status`

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;

use super::options::Places;
use super::render::{self, Clock, counted, duration, joined, number};
use super::terminal::{self, BAD, BOLD, GOOD, Output, WARNING};
use crate::recorder::{AnchorStatus, Status, control};

const NOT_RECORDING: u8 = 3;

/// Show what is being watched, and how the recorders are doing
#[derive(Args)]
#[command(after_help = "Exit status:
  0  every recorder of the ledger is recording
  1  one does not answer, or has trouble with its disk
  2  could not run
  3  no recorder is running

Example:
  witness status --json")]
pub struct StatusCommand {
    /// One JSON object a line, for each recorder
    #[arg(long)]
    json: bool,
}

impl StatusCommand {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        places.ledger().existing_segments()?;
        let answers = control::ask(&places.ledger())?;
        if answers.is_empty() {
            terminal::say(
                "witness",
                format_args!(
                    "no recorder is writing to {}: start one with `sudo witnessd` or `sudo witness service install`",
                    places.ledger.display()
                ),
            );
            return Ok(NOT_RECORDING.into());
        }
        let is_well = answers.iter().all(|answer| answer.as_ref().is_ok_and(|status| status.storage_fault.is_none()));
        let mut output = terminal::stdout_for(self.json);
        let written = answers.iter().try_for_each(|answer| match answer {
            Ok(status) if self.json => render::json::write(&mut output, status),
            Ok(status) => write_text(&mut output, status),
            Err(error) => {
                terminal::say("witness", error);
                Ok(())
            }
        });
        terminal::unless_closed(written.and_then(|()| Ok(output.flush()?)))?;
        Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn write_text(output: &mut Output, status: &Status) -> Result<()> {
    let clock = Clock::local();
    let (style, state) = if status.storage_fault.is_some() { (BAD, "In trouble") } else { (GOOD, "Recording") };
    writeln!(output, "{style}{state}{style:#} since {}, as process {}", clock.full(status.started), status.pid)?;
    let losses = match status.gaps {
        0 => "none".to_owned(),
        gaps => {
            format!("{WARNING}{}, {} known to be lost{WARNING:#}", counted(gaps, "gap"), counted(status.lost, "event"))
        }
    };
    let last = status
        .last_receipt
        .iter()
        .map(|last| format!("{} of segment {}, at {}", last.sequence, last.segment, clock.full(last.time)));
    let mut fields = vec![
        ("Watching", joined(&status.scopes)),
        ("Hooks", format!("{}; blind to {}", status.hooks, joined(&status.blind_spots))),
        ("Events", format!("{} in all, {:.1} a second lately", number(status.events), status.events_per_second)),
        ("Lag", format!("{} from event to commit", duration(status.lag_microseconds))),
        ("Losses", losses),
        ("Last receipt", last.collect()),
        ("Ledger", format!("{} of at most {}", ByteSize(status.ledger_bytes), ByteSize(status.ledger_max_bytes))),
    ];
    fields.extend(
        (status.braked_microseconds > 0)
            .then(|| ("Braking", format!("{} in all", duration(status.braked_microseconds)))),
    );
    fields.extend(status.paused.iter().map(|it| ("Paused", format!("{BAD}{it}{BAD:#}, until `sudo witness resume`"))));
    fields.extend(status.storage_warning.iter().map(|warning| ("Disk", format!("{WARNING}{warning}{WARNING:#}"))));
    fields.extend(status.storage_fault.iter().map(|fault| ("Disk", format!("{BAD}{fault}{BAD:#}"))));
    fields.extend(status.anchors.iter().map(|AnchorStatus { name, last, behind }| {
        let last = last.map_or("has taken nothing yet".into(), |last| format!("last at {}", clock.full(last)));
        let behind = if *behind { format!("; {WARNING}it is behind{WARNING:#}") } else { String::new() };
        ("Anchor", format!("{name}, {last}{behind}"))
    }));
    Ok(fields.iter().try_for_each(|(name, value)| writeln!(output, "  {BOLD}{name:<12}{BOLD:#} {value}"))?)
}
