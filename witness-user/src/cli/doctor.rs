//! `witness doctor`

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use super::options::{Places, Scopes};
use super::render::json;
use super::terminal::{self, BAD, BOLD, GOOD, WARNING};
use crate::recorder::doctor::{self, Diagnosis, Health};

/// Check what this machine allows, and whether the agent could become root
#[derive(Args)]
#[command(after_help = "With no scope, it checks the agents that the ledger's recorders are watching.
It exits 1 if something stands in the way of recording. A warning does not.

Example:
  sudo witness doctor --unit openclaw-gateway.service")]
pub struct Doctor {
    #[command(flatten)]
    scopes: Scopes,
    /// One JSON object a line, for each check
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        let report = doctor::examine(self.scopes.requests(), &places.ledger(), &places.keys());
        let mut output = terminal::stdout_for(self.json);
        let written = report.iter().try_for_each(|diagnosis @ Diagnosis { check, health, text }| {
            let style = match health {
                _ if self.json => return json::write(&mut output, diagnosis),
                Health::Ok => GOOD,
                Health::Warning => WARNING,
                Health::Fault => BAD,
            };
            Ok(writeln!(output, "{style}{health:<7}{style:#}  {BOLD}{check:<9}{BOLD:#}  {text}")?)
        });
        terminal::unless_closed(written.and_then(|()| Ok(output.flush()?)))?;
        Ok(u8::from(report.iter().any(|diagnosis| diagnosis.health == Health::Fault)).into())
    }
}
