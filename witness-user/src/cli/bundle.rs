//! `witness bundle`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;

use super::options::{Places, Times};
use super::progress::Progress;
use super::render::{Clock, counted};
use super::terminal::say;
use super::{save, show};
use crate::audit::{Packed, Packing, Selection};

/// Write a period, or some receipts, to one file that verifies with just the public keys
#[derive(Args)]
#[command(after_help = "`witness verify FILE --key KEYS` checks it, and `witness log FILE` reads it.

Examples:
  sudo witness bundle --since yesterday --until today
  sudo witness bundle db4c5bdd 2b29425f --arguments --output incident.bundle")]
pub struct Bundle {
    /// Receipts, by their ids or the start of them. Without any, the whole period
    #[arg(value_name = "ID", value_parser = show::id_prefix, conflicts_with_all = ["since", "until"])]
    ids: Vec<String>,
    #[command(flatten)]
    times: Times,
    /// Put command lines in too, in clear and with any credentials in them
    #[arg(long)]
    arguments: bool,
    /// Where to write it; - is standard output
    #[arg(long, short, value_name = "FILE", default_value = "witness.bundle")]
    output: PathBuf,
}

impl Bundle {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        let reading = places.reading(false)?;
        let secret = reading.secret.clone().filter(|_| self.arguments);
        ensure!(secret.is_some() || !self.arguments, places.needs_secret("--arguments"));
        ensure!(reading.bundle().is_none(), "a bundle is made from a ledger's directory");
        let selection = match &self.ids[..] {
            [] => Selection::Period(self.times.period()?),
            ids => {
                Selection::Receipts(ids.iter().map(|id| Ok(show::find(&reading, id)?.place())).collect::<Result<_>>()?)
            }
        };
        places.checkpoint_if_root()?;
        let (packing, progress) =
            (Packing { ledger: &reading.ledger, selection, secret }, Progress::of(&reading.ledger));
        let Packed { receipts, cut_at, stopped_by, withheld } =
            save::privately(&self.output, |output| packing.write(output))?;
        drop(progress);
        say("witness", format_args!("wrote {} to {}", counted(receipts, "receipt"), self.output.display()));
        if let Some(time) = cut_at {
            let time = Clock::local().full(time);
            say(
                "witness",
                format_args!("it ends at {time}, with the latest checkpoint; with sudo, a new one is made first"),
            );
        }
        if let Some(segment) = stopped_by {
            say("witness", format_args!("segment {segment} has no checkpoint, so it and any later ones are left out"));
        }
        if withheld > 0 {
            say("witness", format_args!("the arguments of {} are gone, or do not open", counted(withheld, "exec")));
        }
        Ok(ExitCode::SUCCESS)
    }
}
