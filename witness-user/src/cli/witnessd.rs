//! `witnessd`

use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgMatches, Parser};
use log::kv::{Key, Value, VisitSource};
use systemd_journal_logger::{JournalLog, connected_to_journal};

use super::config::{self, Everything};
use super::render::joined;
use super::terminal::{conclude, say};
use crate::event::Label;
use crate::recorder;
use crate::sensor::Scope;

const NAME: &str = "witnessd";

/// Records what an agent's processes do, until SIGTERM or SIGINT. SIGHUP reloads the rules
#[derive(Parser)]
#[command(name = NAME, version)]
#[command(after_help = "With no scope, it takes all its options from /etc/witness/witness.toml.

Examples:
  sudo witnessd --unit openclaw-gateway.service
  sudo witnessd --cgroup /sys/fs/cgroup/agent --user agent --preview high
  sudo witnessd --user agent --archive s3://audit/fleet --retain 90d")]
pub struct Witnessd {
    #[command(flatten)]
    options: Everything,
}

pub fn main() -> ExitCode {
    if let Some(ended) = super::errand::run_if_asked() {
        return ended;
    }
    let journal = connected_to_journal().then(JournalLog::new).and_then(Result::ok);
    log::set_boxed_logger(Box::new(Logger(journal))).expect("no other logger is set");
    log::set_max_level(log::LevelFilter::Info);
    conclude(NAME, config::parse().and_then(run), super::COULD_NOT_RUN)
}

fn run((Witnessd { options: Everything { daemon, places } }, matches): (Witnessd, ArgMatches)) -> Result<ExitCode> {
    let (ledger, requests) = (places.ledger.display(), daemon.requests(|key| config::is_given(&matches, key))?);
    recorder::watch(&requests, config::with_shared_ceiling(daemon.settings(&places)?), |sensor, segment| {
        let (scopes, hooks) = (joined(sensor.scopes().iter().map(describe)), sensor.hooks().set());
        say(NAME, format_args!("watching {scopes} with the {hooks} hooks, into segment {segment} of {ledger}"));
    })?;
    say(NAME, "stopped, and closed the chain");
    Ok(ExitCode::SUCCESS)
}

pub(super) fn describe(scope: &Scope) -> String {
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
