//! `witness anchor`

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;

use super::options::{AnchorOptions, Places};
use super::terminal::say;
use crate::recorder::{Settings, upkeep};

/// Make a checkpoint, and send anchors all that they lack. A recorder with the same options does this by itself
#[derive(Args)]
#[command(after_help = "The exit status is 1 if any of them is still behind.")]
pub struct Anchor {
    #[command(flatten)]
    anchors: AnchorOptions,
}

impl Anchor {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        let settings = Settings { anchors: self.anchors.parse()?, ..places.settings()? };
        let anchors = &settings.anchors;
        ensure!(
            anchors.archive.is_some() || anchors.notaries().next().is_some(),
            "name --tsa, --calendar or --archive"
        );
        let results = upkeep::anchor(&settings)?;
        for (name, result) in &results {
            match result {
                Ok(()) => say("witness", format_args!("{name} is up to date")),
                Err(error) => say("witness", format_args!("{name}: {error:#}")),
            }
        }
        Ok(if results.iter().all(|(_, result)| result.is_ok()) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
