//! `witnessd`

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use super::options::{Places, Recording, Scopes};
use super::render::joined;
use super::terminal::{conclude, say};
use crate::recorder;
use crate::sensor::Scope;

const NAME: &str = "witnessd";

/// Records what an agent's processes do, until SIGTERM or SIGINT
#[derive(Parser)]
#[command(name = NAME, version, mut_group("scope", |scopes| scopes.required(true)))]
#[command(after_help = "Examples:
  sudo witnessd --unit openclaw-gateway.service
  sudo witnessd --cgroup /sys/fs/cgroup/agent --user agent --preview high")]
struct Witnessd {
    #[command(flatten)]
    scopes: Scopes,
    #[command(flatten)]
    recording: Recording,
    #[command(flatten)]
    places: Places,
}

pub fn main() -> ExitCode {
    if let Some(ended) = super::as_canary() {
        return ended;
    }
    let options = Witnessd::parse();
    log::set_logger(&Warnings).expect("no other logger is set");
    log::set_max_level(log::LevelFilter::Warn);
    conclude(NAME, options.run(), super::COULD_NOT_RUN)
}

impl Witnessd {
    fn run(self) -> Result<ExitCode> {
        let ledger = self.places.ledger.display();
        recorder::watch(&self.scopes.requests(), self.recording.settings(&self.places)?, |sensor, segment| {
            let (scopes, hooks) = (joined(sensor.scopes().iter().map(describe)), sensor.hooks().set());
            say(NAME, format_args!("watching {scopes} with the {hooks} hooks, into segment {segment} of {ledger}"));
        })?;
        say(NAME, "stopped, and closed the chain");
        Ok(ExitCode::SUCCESS)
    }
}

fn describe(scope: &Scope) -> String {
    let waiting = if scope.is_awaited() { " (not running: waiting for it to start)" } else { "" };
    format!("{}{waiting}", scope.label())
}

struct Warnings;

impl log::Log for Warnings {
    /// aya warns of kernel features that we do not use.
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("witness")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            say(NAME, record.args());
        }
    }

    fn flush(&self) {}
}
