//! `witness prune`

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;

use super::options::{ArchiveOptions, Places};
use super::render::segments;
use super::terminal::say;
use super::when;
use crate::event::Time;
use crate::receipt::SegmentNumber;
use crate::recorder::{Settings, upkeep};

/// Remove the oldest segments whole. The ledger still verifies
#[derive(Args)]
#[command(after_help = "This cannot be undone. If the ledger has been given an archive, the segments go there first.

Example:
  sudo witness prune --before 90d")]
pub struct Prune {
    /// Those that ended before this time
    #[arg(long, value_name = "TIME", value_parser = when::parse_cut_off, required_unless_present = "through")]
    before: Option<Time>,
    /// Those up to this number
    #[arg(long, value_name = "SEGMENT", conflicts_with = "before")]
    through: Option<u32>,
    /// Only say which they are
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    archive: ArchiveOptions,
    /// Remove them even if no archive has them
    #[arg(long)]
    without_archive: bool,
}

impl Prune {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        let ledger = places.ledger();
        let mut due = ledger.existing_segments()?;
        if let Some(through) = self.through.map(SegmentNumber) {
            ensure!(due.contains(&through), "the ledger has no segment {through}: it has {}", segments(&due));
            due.retain(|segment| *segment <= through);
        }
        let due = self.before.map_or(Ok(due), |before| upkeep::older_than(&ledger, before))?;
        let Some(through) = due.last().filter(|_| !self.dry_run) else {
            say("witness", format_args!("{} would be pruned", segments(&due)));
            return Ok(ExitCode::SUCCESS);
        };
        let settings = Settings { anchors: self.archive.parse()?, ..places.settings()? };
        let pruned = upkeep::prune(&settings, *through, self.without_archive)?;
        say("witness", format_args!("pruned {}", segments(&due)));
        Ok(pruned.damaged.map_or(ExitCode::SUCCESS, |damaged| {
            say("witness", format_args!("segment {damaged} was missing or altered, and that stays on the record"));
            ExitCode::FAILURE
        }))
    }
}
