//! `witness report`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use super::options::{Extent, Places};
use super::progress::Progress;
use super::render::Teller;
use super::render::page::Page;
use super::save;
use super::terminal::{self, say};
use crate::audit::{self, Outcome};
use crate::story::Depth;

/// Write one HTML file with the verdict, findings, timeline, process trees, files and hosts
#[derive(Args)]
#[command(
    after_help = "The file loads nothing from the network. It has the command lines that you can see, so only you
can read it. The exit status is 1 if the record is not intact.

Example:
  sudo witness report --since yesterday"
)]
pub struct Report {
    /// Where to write it; - is standard output
    #[arg(long, short, value_name = "FILE", default_value = "witness-report.html")]
    output: PathBuf,
    /// Do not mask credentials in command lines
    #[arg(long)]
    reveal: bool,
    #[command(flatten)]
    extent: Extent,
}

impl Report {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        let mut reading = places.reading(self.reveal)?;
        reading.filter = self.extent.filter(&reading)?;
        let (period, progress) = (reading.filter.period, Progress::of(&reading.ledger));
        let (story, verdict) = (reading.tell(Depth::Whole)?, audit::verify(&places.question(period)?)?);
        let teller = Teller::of(&story.overview, period, self.reveal);
        let page = Page::of(&story, &verdict, &reading.filter, &teller, places);
        drop(progress);
        save::privately(&self.output, |mut output| page.write(&mut output))?;
        if self.output != Path::new("-") {
            say("witness", format_args!("wrote {}", self.output.display()));
        }
        page.remarks.iter().for_each(|remark| say("witness", remark));
        if verdict.outcome() == Outcome::Altered {
            say("witness", "the record is not intact: run `witness verify`");
            return Ok(ExitCode::FAILURE);
        }
        Ok(terminal::after_damage(story.damage))
    }
}
