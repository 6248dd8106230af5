//! `witnessd`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use log::kv::{Key, Value, VisitSource};
use systemd_journal_logger::{JournalLog, connected_to_journal};

use super::options::{Places, Recording, Scopes};
use super::render::joined;
use super::terminal::{conclude, say};
use super::when;
use crate::event::Label;
use crate::recorder::{self, Settings};
use crate::sensor::Scope;

const NAME: &str = "witnessd";

/// Records what an agent's processes do, until SIGTERM or SIGINT. SIGHUP reloads the rules
#[derive(Parser)]
#[command(name = NAME, version, mut_group("scope", |scopes| scopes.required(true)))]
#[command(after_help = "Examples:
  sudo witnessd --unit openclaw-gateway.service
  sudo witnessd --cgroup /sys/fs/cgroup/agent --user agent --preview high
  sudo witnessd --user agent --archive s3://audit/fleet --retain 90d")]
struct Witnessd {
    #[command(flatten)]
    scopes: Scopes,
    #[command(flatten)]
    recording: Recording,
    /// Prune segments once they are this old, as in 90d, and not before the archive has them [default: keep them all]
    #[arg(long, value_name = "AGE", env = "WITNESS_RETAIN", value_parser = retention)]
    retain: Option<Duration>,
    #[command(flatten)]
    places: Places,
}

fn retention(typed: &str) -> Result<Duration, &'static str> {
    let length = when::parse_length(typed)?;
    when::parse_cut_off(typed).map(|_| length)
}

pub fn main() -> ExitCode {
    if let Some(ended) = super::errand::run_if_asked() {
        return ended;
    }
    let options = Witnessd::parse();
    let journal = connected_to_journal().then(JournalLog::new).and_then(Result::ok);
    log::set_boxed_logger(Box::new(Logger(journal))).expect("no other logger is set");
    log::set_max_level(log::LevelFilter::Info);
    conclude(NAME, options.run(), super::COULD_NOT_RUN)
}

impl Witnessd {
    fn run(self) -> Result<ExitCode> {
        let ledger = self.places.ledger.display();
        let settings = Settings { retain: self.retain, ..self.recording.settings(&self.places)? };
        recorder::watch(&self.scopes.requests(), settings, |sensor, segment| {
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

/// The journal keeps an alert's fields apart. On standard error they follow its text, as `name="value"`.
struct Logger(Option<JournalLog>);

#[derive(Default)]
struct Fields(Vec<(String, String)>);

impl VisitSource<'_> for Fields {
    fn visit_pair(&mut self, name: Key, value: Value) -> Result<(), log::kv::Error> {
        self.0.push((name.to_string(), value.to_string()));
        Ok(())
    }
}

impl log::Log for Logger {
    /// aya warns of kernel features that we do not use.
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("witness")
    }

    fn log(&self, record: &log::Record) {
        let mut fields = Fields::default();
        if !self.enabled(record.metadata()) || record.key_values().visit(&mut fields).is_err() {
            return;
        }
        let quoted = |(name, value): &(String, String)| format!(" {name}=\"{}\"", value.replace('"', "\\\""));
        let line = Label::new(format_args!("{}{}", record.args(), fields.0.iter().map(quoted).collect::<String>()));
        let is_sent = self.0.as_ref().is_some_and(|journal| {
            let fields: Vec<_> = fields.0.iter().map(|(name, value)| (format!("witness_{name}"), value)).collect();
            let (mut entry, line, fields) = (log::Record::builder(), format_args!("{line}"), &fields[..]);
            journal.journal_send(&entry.level(record.level()).args(line).key_values(&fields).build()).is_ok()
        });
        if !is_sent {
            say(NAME, line);
        }
    }

    fn flush(&self) {}
}
