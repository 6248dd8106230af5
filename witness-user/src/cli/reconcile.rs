//! `witness reconcile`

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;

use super::options::{Extent, Places};
use super::progress::Progress;
use super::render::Teller;
use super::render::reconciliation::{write_json, write_text};
use super::render::verdict::Headline;
use super::terminal::{self, say};
use crate::audit::Outcome;
use crate::event::Transcript;
use crate::story::{Agreement, Withheld};

/// Hold what the agent says it did against what the kernel saw
#[derive(Args)]
#[command(after_help = "Exit status:
  0  the two agree
  1  they do not, or the record is not intact
  2  could not run
  3  nothing disagrees, but something could not be checked

Claims come from OpenClaw's transcripts, which are found by themselves, and from `witnessd --claims-socket`.

Examples:
  sudo witness reconcile --since yesterday
  sudo witness reconcile --transcript copy-of-openclaw-agent.sqlite --json")]
pub struct Reconcile {
    /// Read this transcript, in SQLite or JSON lines, in place of those that the recorder followed
    #[arg(long, value_name = "FILE")]
    transcript: Vec<PathBuf>,
    /// Every call, each with what the kernel saw
    #[arg(long, conflicts_with = "json")]
    all: bool,
    /// One JSON object
    #[arg(long)]
    json: bool,
    /// Do not mask credentials in command lines
    #[arg(long)]
    reveal: bool,
    #[command(flatten)]
    extent: Extent,
}

/// Root reads it with its owner's rights.
fn transcript(path: &Path) -> Result<Transcript> {
    let facts = path.symlink_metadata().and_then(|facts| path.metadata().map(|_| facts));
    let facts = facts.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(Transcript { path: std::path::absolute(path)?.as_path().into(), uid: facts.uid(), gid: facts.gid() })
}

impl Reconcile {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        let named = self.transcript.iter().map(|path| transcript(path)).collect::<Result<Vec<_>>>()?;
        let mut reading = places.reading(self.reveal)?;
        reading.filter = self.extent.filter(&reading)?;
        let (period, progress) = (reading.filter.period, Progress::of(&reading.ledger));
        let (all, headline) = rayon::join(|| reading.reconcile(&named), || Headline::quick(places.question(period)));
        drop(progress);
        let all = all?;
        let teller = Teller::of(&all.story.overview, period, self.reveal);
        let mut output = terminal::stdout_for(self.json);
        let mut write = || {
            if self.json {
                write_json(&mut output, &all, headline.outcome, &teller)?;
            } else {
                writeln!(output, "{headline}")?;
                write_text(&mut output, &all, self.all, &teller)?;
            }
            Ok(output.flush()?)
        };
        terminal::unless_closed(write())?;
        if reading.secret.is_none() && reading.bundle().is_none() {
            teller.discloser.note(Withheld::NoSecret);
        }
        teller.discloser.explain(places);
        if !all.has_claims {
            say("witness", "the agent made no claim: it kept no OpenClaw transcript, and sent none to --claims-socket");
        }
        let (agreement, is_altered) = (all.agreement(), headline.outcome == Outcome::Altered);
        let is_damaged = terminal::after_damage(all.story.damage) != ExitCode::SUCCESS;
        Ok(ExitCode::from(match agreement {
            _ if is_altered || is_damaged => 1,
            Agreement::Agree => 0,
            Agreement::Disagree => 1,
            Agreement::Unchecked => 3,
        }))
    }
}
