//! Options that several commands share.

#[cfg(feature = "record")]
mod recording;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Args;

#[cfg(feature = "record")]
pub use recording::{AnchorOptions, ArchiveOptions, Daemon, Recording, Scopes};

use super::when;
use crate::audit::{Provenance, Question};
use crate::event::{Period, Time};
use crate::ledger::Ledger;
use crate::ledger::keys::{DISCLOSURE_SECRET, Keys};
use crate::rules::{Class, Rules};
use crate::story::{Filter, Reading};

pub const DEFAULT_LEDGER: &str = "/var/lib/witness";
pub const DEFAULT_KEYS: &str = "/etc/witness/keys";

#[derive(Args, Clone)]
#[command(next_help_heading = "Places")]
pub struct Places {
    /// The directory of segments
    #[arg(long, global = true, value_name = "DIR", env = "WITNESS_LEDGER", default_value = DEFAULT_LEDGER)]
    pub ledger: PathBuf,
    /// The directory of keys and heads
    #[arg(long, global = true, value_name = "DIR", env = "WITNESS_KEYS", default_value = DEFAULT_KEYS)]
    pub keys: PathBuf,
    /// A TOML file with any of witnessd's options [default: /etc/witness/witness.toml, if it can be read]
    #[cfg(feature = "record")]
    #[arg(long, global = true, value_name = "FILE", env = "WITNESS_CONFIG")]
    pub config: Option<PathBuf>,
}

impl Places {
    pub fn ledger(&self) -> Ledger {
        Ledger::at(&self.ledger)
    }

    pub fn keys(&self) -> Keys {
        Keys::at(&self.keys)
    }

    /// What `witness verify` asks when it is given only a period.
    pub fn question(&self, period: Period) -> Result<Question> {
        Question::new(self.ledger(), Provenance::Host(self.keys().heads()), self.keys().lineage()?, period)
    }

    /// Brings the checkpoints up to date, if this user can sign.
    pub fn checkpoint_if_root(&self) -> Result<()> {
        #[cfg(feature = "record")]
        if nix::unistd::geteuid().is_root() && self.keys().has_signing_key() {
            crate::recorder::upkeep::checkpoint(&self.settings()?)?;
        }
        Ok(())
    }

    /// All of the ledger, with arguments if this user can read the disclosure key.
    pub fn reading(&self, reveal: bool) -> Result<Reading> {
        let mut reading = Reading::of(self.ledger())?;
        reading.secret = self.keys().disclosure_secret()?;
        ensure!(reading.secret.is_some() || reading.bundle().is_some() || !reveal, self.needs_secret("--reveal"));
        Ok(reading)
    }

    pub fn needs_secret(&self, option: &str) -> String {
        format!("{option} needs {}: use sudo, or --keys", self.keys.join(DISCLOSURE_SECRET).display())
    }
}

#[derive(Args)]
pub struct RulesFile {
    /// Your own rules, on top of the built-in ones [default: /etc/witness/rules.toml, if it exists]
    #[arg(long = "rules", value_name = "FILE", env = "WITNESS_RULES")]
    pub path: Option<PathBuf>,
}

#[derive(Args)]
pub struct Times {
    /// From this time on: 8h, 2d, yesterday, 09:30, 2027-01-05, "2027-01-05 09:30" or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = when::parse, allow_hyphen_values = true)]
    since: Option<Time>,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = when::parse, allow_hyphen_values = true)]
    until: Option<Time>,
}

impl Times {
    pub fn period(&self) -> Result<Period> {
        let (from, until) = (self.since.unwrap_or(Time::MIN), self.until.unwrap_or(Time::MAX));
        ensure!(from <= until, "--since ({from}) is later than --until ({until})");
        Ok(Period { from, until })
    }
}

/// Which part of the ledger to read.
#[derive(Args)]
pub struct Extent {
    #[command(flatten)]
    pub times: Times,
    /// Only this scope: its label, or the name of its unit or cgroup, or its uid
    #[arg(long)]
    pub scope: Vec<String>,
}

impl Extent {
    pub fn filter(&self, reading: &Reading) -> Result<Filter> {
        Ok(Filter { period: self.times.period()?, scopes: reading.scopes_named(&self.scope)?, ..Filter::default() })
    }
}

/// Parses one of an enum's words, and lists them in `--help`.
pub fn word<T: Copy + Send + Sync + 'static>(
    all: &'static [T],
    word: fn(T) -> &'static str,
) -> impl clap::builder::TypedValueParser<Value = T> {
    use clap::builder::{PossibleValuesParser, TypedValueParser};
    PossibleValuesParser::new(all.iter().copied().map(word)).map(move |typed| {
        *all.iter().find(|value| word(**value).eq_ignore_ascii_case(&typed)).expect("clap checked it")
    })
}

/// Refuses a type that none of `classes` has, since a misspelt one would match nothing in silence.
pub fn action_type(typed: &str, classes: &[Class], matches: fn(&str, &str) -> bool) -> Result<String> {
    let rules = Rules::built_in();
    let types: Vec<_> = classes.iter().map(|class| rules.action(*class).name.as_str()).collect();
    if !types.iter().any(|known| matches(typed, known)) {
        bail!("the action types are {}", types.join(", "));
    }
    Ok(typed.to_owned())
}
