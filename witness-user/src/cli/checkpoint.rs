//! `witness checkpoint`

use std::collections::BTreeSet;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::options::Places;
use super::render::counted;
use super::terminal::{self, say};
use crate::event::is_unsafe_to_print;

/// Print the latest checkpoint, to keep anywhere that this host cannot change
#[derive(Args)]
#[command(after_help = "With sudo, a new one is made first. Segments that were written side by side each have one.

Example:
  sudo witness checkpoint > monday.checkpoint
  witness verify --against monday.checkpoint")]
pub struct CheckpointCommand {}

impl CheckpointCommand {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        let ledger = places.ledger();
        let segments = ledger.existing_segments()?;
        places.checkpoint_if_root()?;
        let (checkpoints, mut named, mut notes, mut uncovered) =
            (ledger.checkpoints()?, BTreeSet::new(), Vec::new(), 0);
        for segment in segments.into_iter().rev() {
            let mut reader = ledger.read(segment).map_err(|error| error.in_segment(segment))?;
            let latest = checkpoints
                .of(segment)
                .next_back()
                .map(|(name, _)| ledger.checkpoint(name, &[]))
                .transpose()?
                .flatten();
            if !named.contains(&segment) {
                let damaged = || format!("a checkpoint of segment {segment} is damaged: run `witness verify`");
                let size = latest
                    .as_ref()
                    .map(|it| it.claimed().with_context(damaged))
                    .transpose()?
                    .map_or(0, |it| it.root.size);
                uncovered += reader.length().map_err(|error| error.in_segment(segment))?.saturating_sub(size);
                notes.extend(latest.as_ref().map(|it| it.note.clone()));
            }
            if latest.is_some() || named.contains(&segment) {
                let (start, _) = reader.claimed_start().map_err(|error| error.in_segment(segment))?;
                named.extend(start.closed.iter().map(|end| end.segment));
            }
        }
        ensure!(!notes.is_empty(), "the ledger has no checkpoint yet: with sudo, its recorder makes one now");
        notes.reverse();
        let text = String::from_utf8(notes.join(&b'\n'))?;
        let is_plain = text.lines().all(|line| !line.contains(is_unsafe_to_print));
        ensure!(is_plain, "a checkpoint is damaged: run `witness verify`");
        let mut output = terminal::raw_stdout();
        output.write_all(text.as_bytes()).and_then(|()| output.flush())?;
        if uncovered > 0 {
            say(
                "witness",
                format_args!(
                    "it leaves out the latest {}; with sudo, a new one is made first",
                    counted(uncovered, "receipt")
                ),
            );
        }
        Ok(ExitCode::SUCCESS)
    }
}
