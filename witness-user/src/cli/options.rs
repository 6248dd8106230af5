//! Options that several commands share.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Args;

use super::when;
use crate::audit::Question;
use crate::event::{Period, Time};
use crate::ledger::Ledger;
use crate::ledger::keys::Keys;
use crate::rules::{Class, Rules};
use crate::story::Reading;

#[derive(Args)]
#[command(next_help_heading = "Places")]
pub struct Places {
    /// The directory of segments
    #[arg(long, global = true, value_name = "DIR", env = "WITNESS_LEDGER", default_value = "/var/lib/witness")]
    pub ledger: PathBuf,
    /// The directory of keys and heads
    #[arg(long, global = true, value_name = "DIR", env = "WITNESS_KEYS", default_value = "/etc/witness/keys")]
    pub keys: PathBuf,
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
        Ok(Question { ledger: self.ledger(), heads: self.keys().heads(), trusted: self.keys().identity()?, period })
    }

    /// All of the ledger, with arguments if this user can read the disclosure key.
    pub fn reading(&self, reveal: bool) -> Result<Reading> {
        let reading = Reading { secret: self.keys().disclosure_secret()?, ..Reading::of(self.ledger())? };
        let key = self.keys.join("disclosure.key");
        ensure!(reading.secret.is_some() || !reveal, "--reveal needs {}: use sudo, or --keys", key.display());
        Ok(reading)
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

#[cfg(feature = "record")]
pub use recording::{Recording, Scopes};

#[cfg(feature = "record")]
mod recording {
    use anyhow::{Result, anyhow};
    use clap::Args;

    use super::Places;
    use crate::event::Label;
    use crate::receipt::{Preview, Privacy};
    use crate::recorder::Settings;
    use crate::rules::Class;
    use crate::sensor::{HookSet, Request};

    #[derive(Args)]
    #[group(id = "scope")]
    pub struct Scopes {
        /// A systemd unit, running or not. Where several have the name, write system/NAME or USER/NAME
        #[arg(long, value_name = "NAME")]
        unit: Vec<String>,
        /// A v2 cgroup, with its children
        #[arg(long, value_name = "PATH")]
        cgroup: Vec<std::path::PathBuf>,
        /// Every process of a user, by name or uid
        #[arg(long, value_name = "NAME")]
        user: Vec<String>,
    }

    impl Scopes {
        pub fn requests(self) -> Vec<Request> {
            let (units, cgroups) =
                (self.unit.into_iter().map(Request::Unit), self.cgroup.into_iter().map(Request::Cgroup));
            units.chain(cgroups).chain(self.user.into_iter().map(Request::User)).collect()
        }
    }

    #[derive(Args)]
    pub struct Recording {
        /// Where in the kernel to watch. auto takes functions where the kernel allows them
        #[arg(long, env = "WITNESS_HOOKS", value_parser = ["auto", "functions", "syscalls"], default_value = "auto")]
        hooks: String,
        /// Also sign masked command lines in clear: false, true, high, or a list of action types
        #[arg(long, value_name = "WHICH", value_parser = preview, default_value = "false")]
        preview: Preview,
        /// Keep only a salted commitment to each exec's arguments
        #[arg(long)]
        discard_arguments: bool,
        #[command(flatten)]
        rules: super::RulesFile,
        /// POST each finding and gap to this URL, as JSON. Others can see an argument, but not the variable
        #[arg(long, value_name = "URL", env = "WITNESS_WEBHOOK", hide_env_values = true)]
        webhook: Option<String>,
    }

    impl Recording {
        pub fn settings(self, places: &Places) -> Result<Settings> {
            Ok(Settings {
                ledger: std::path::absolute(&places.ledger)?,
                keys: std::path::absolute(&places.keys)?,
                rules: self.rules.path.map(std::path::absolute).transpose()?,
                // Parsed here, since clap would print what it refuses.
                webhook: self.webhook.filter(|url| !url.is_empty()).map(|url| url.parse()).transpose()?,
                hooks: HookSet::ALL.iter().copied().find(|set| set.word() == self.hooks),
                privacy: Privacy { preview: self.preview, discard_arguments: self.discard_arguments },
            })
        }
    }

    fn preview(typed: &str) -> Result<Preview> {
        let of_exec = |name: &str| {
            super::action_type(name.trim(), &[Class::Shell, Class::Inline, Class::Launch], str::eq).map(Label::new)
        };
        Ok(match typed.to_ascii_lowercase().as_str() {
            "false" => Preview::Never,
            "true" => Preview::Always,
            "high" => Preview::HighRisk,
            list => (list.split(',').map(of_exec).collect::<Result<_>>().map(Preview::Types))
                .map_err(|error| anyhow!("give false, true, high, or types that have arguments; {error}"))?,
        })
    }
}
