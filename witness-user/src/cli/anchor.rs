//! `witness anchor`

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;

use super::options::{AnchorOptions, Places};
use super::terminal::say;
use crate::recorder::Settings;
use crate::recorder::upkeep::{self, Thoroughness};

/// Make a checkpoint, and send anchors all that they lack. A recorder with the same options does this by itself
#[derive(Args)]
#[command(after_help = "The exit status is 1 if any of them is still behind.

Example:
  sudo witness anchor --archive s3://audit/fleet")]
pub struct Anchor {
    #[command(flatten)]
    anchors: AnchorOptions,
}

impl Anchor {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        let settings = Settings { anchors: self.anchors.parse()?, ..places.settings()? };
        ensure!(!settings.anchors.is_empty(), "name --tsa, --calendar or --archive");
        send(&settings, Thoroughness::ByAsking)
    }
}

pub fn send(settings: &Settings, thoroughness: Thoroughness) -> Result<ExitCode> {
    let results = upkeep::anchor(settings, thoroughness)?;
    for (name, result) in &results {
        match result {
            Ok(()) => say("witness", format_args!("{name} is up to date")),
            Err(error) => say("witness", format_args!("{name}: {error:#}")),
        }
    }
    Ok(if results.iter().all(|(_, result)| result.is_ok()) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
