//! `witnessd`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgGroup, Parser};

use super::options::{Places, Recording};
use super::terminal::{conclude, say};
use crate::recorder;
use crate::sensor::{HOOKS, Request, Scope};

const NAME: &str = "witnessd";

/// Records what an agent's processes do, until SIGTERM or SIGINT
#[derive(Parser)]
#[command(name = NAME, version, group = ArgGroup::new("scope").required(true).multiple(true))]
#[command(after_help = "Examples:
  sudo witnessd --unit openclaw-gateway.service
  sudo witnessd --cgroup /sys/fs/cgroup/agent --preview high")]
struct Witnessd {
    /// A systemd unit, running or not. Where several have the name, write system/NAME or USER/NAME
    #[arg(long, value_name = "NAME", group = "scope")]
    unit: Vec<String>,
    /// A v2 cgroup, with its children
    #[arg(long, value_name = "PATH", group = "scope")]
    cgroup: Vec<PathBuf>,
    #[command(flatten)]
    recording: Recording,
    #[command(flatten)]
    places: Places,
}

pub fn main() -> ExitCode {
    let options = Witnessd::parse();
    log::set_logger(&Warnings).expect("no other logger is set");
    log::set_max_level(log::LevelFilter::Warn);
    conclude(NAME, options.run(), super::COULD_NOT_RUN)
}

impl Witnessd {
    fn run(self) -> Result<ExitCode> {
        let units = self.unit.into_iter().map(Request::Unit);
        let requests: Vec<_> = units.chain(self.cgroup.into_iter().map(Request::Cgroup)).collect();
        let ledger = self.places.ledger.display();
        recorder::watch(&requests, self.recording.settings(&self.places)?, |scopes, segment| {
            let scopes = scopes.iter().map(describe).collect::<Vec<_>>().join(", ");
            say(NAME, format_args!("watching {scopes} with the {HOOKS} hooks, into segment {segment} of {ledger}"));
        })?;
        say(NAME, "stopped, and closed the chain");
        Ok(ExitCode::SUCCESS)
    }
}

fn describe(scope: &Scope) -> String {
    let waiting = if scope.cgroups().is_empty() { " (not running: waiting for it to start)" } else { "" };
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
