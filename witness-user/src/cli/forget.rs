//! `witness forget`

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;

use super::options::Places;
use super::render::segments;
use super::terminal::say;
use super::when;
use crate::event::Time;
use crate::recorder::upkeep;

/// Keeps the receipt well below what other verifiers take.
const MOST_AT_ONCE: usize = 50_000;

/// Destroy the data keys of segments, and with them their arguments. The ledger still verifies
#[derive(Args)]
#[command(after_help = "This cannot be undone. `witness show ID` names a receipt's segment.

Examples:
  sudo witness forget 12
  sudo witness forget --before 30d")]
pub struct Forget {
    /// Numbers, or ranges such as 3-7
    #[arg(value_name = "SEGMENT", value_delimiter = ',', value_parser = range, required_unless_present = "before")]
    segments: Vec<RangeInclusive<u32>>,
    /// Every segment that ended before this time
    #[arg(long, value_name = "TIME", value_parser = when::parse_cut_off, conflicts_with = "segments")]
    before: Option<Time>,
}

fn range(typed: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let (first, last) = typed.split_once('-').unwrap_or((typed, typed));
    let range = first.trim().parse().ok().zip(last.trim().parse().ok()).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or("write a segment's number, or a range such as 3-7")
}

impl Forget {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        let ledger = places.ledger();
        let mut chosen = ledger.existing_segments()?;
        let present = BTreeSet::from_iter(chosen.iter().map(|segment| segment.0));
        if let Some(absent) = self.segments.iter().cloned().flatten().find(|number| !present.contains(number)) {
            anyhow::bail!("the ledger has no segment {absent}: it has {}", segments(&chosen));
        }
        match self.before {
            Some(before) => chosen = upkeep::older_than(&ledger, before)?,
            None => chosen.retain(|segment| self.segments.iter().any(|range| range.contains(&segment.0))),
        }
        chosen.retain(|segment| ledger.has_data_key(*segment));
        if chosen.is_empty() {
            say("witness", "there is no such data key left to destroy");
            return Ok(ExitCode::SUCCESS);
        }
        ensure!(
            chosen.len() <= MOST_AT_ONCE,
            "one receipt names at most {MOST_AT_ONCE} segments: forget them in parts"
        );
        upkeep::forget(&places.settings()?, &chosen)?;
        say(
            "witness",
            format_args!("the arguments of {} are gone, but for copies of their keys elsewhere", segments(&chosen)),
        );
        Ok(ExitCode::SUCCESS)
    }
}
