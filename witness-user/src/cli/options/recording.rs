//! Options of the commands that write to a ledger.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::Args;

use super::Places;
use crate::event::Label;
use crate::offsite::{Address, StoreAddress};
use crate::receipt::{Preview, Privacy};
use crate::recorder::{Anchors, Settings};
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
        let (units, cgroups) = (self.unit.into_iter().map(Request::Unit), self.cgroup.into_iter().map(Request::Cgroup));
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
    /// Take the agent's claims on this Unix socket, from Agent Receipts plugins, proxies and SDKs
    #[arg(long, value_name = "PATH", env = "WITNESS_CLAIMS_SOCKET")]
    claims_socket: Option<std::path::PathBuf>,
    /// POST each finding and gap to this URL, as JSON. Others can see an argument, but not the variable
    #[arg(long, value_name = "URL", env = "WITNESS_WEBHOOK", hide_env_values = true)]
    webhook: Option<String>,
    /// How often a checkpoint is made, when there is something new
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = interval)]
    checkpoint_every: Duration,
    #[command(flatten)]
    anchors: AnchorOptions,
}

/// URLs are parsed later, since clap would print what it refuses.
#[derive(Args)]
pub struct AnchorOptions {
    /// Have each checkpoint stamped by this RFC 3161 authority
    #[arg(long, value_name = "URL", env = "WITNESS_TSA", hide_env_values = true, value_delimiter = ' ')]
    tsa: Vec<String>,
    /// Submit each checkpoint to this OpenTimestamps calendar
    #[arg(long, value_name = "URL", env = "WITNESS_CALENDAR", hide_env_values = true, value_delimiter = ' ')]
    calendar: Vec<String>,
    #[command(flatten)]
    archive: ArchiveOptions,
}

#[derive(Args)]
pub struct ArchiveOptions {
    /// Send checkpoints, tokens and closed segments to s3://, gs:// or az://BUCKET/PREFIX, or to a directory
    #[arg(long, value_name = "URL", env = "WITNESS_ARCHIVE")]
    archive: Option<String>,
    /// Send it the segments' data keys too, where `witness forget` cannot reach them
    #[arg(long, requires = "archive")]
    archive_data_keys: bool,
}

impl AnchorOptions {
    pub fn parse(self) -> Result<Anchors> {
        let addresses = |urls: Vec<String>, what| {
            urls.iter().filter(|url| !url.is_empty()).map(|url| Address::parse(url, what)).collect::<Result<_>>()
        };
        Ok(Anchors {
            authorities: addresses(self.tsa, "--tsa")?,
            calendars: addresses(self.calendar, "--calendar")?,
            ..self.archive.parse()?
        })
    }
}

impl ArchiveOptions {
    pub fn parse(self) -> Result<Anchors> {
        let archive = self.archive.filter(|url| !url.is_empty()).map(|url| StoreAddress::parse(&url)).transpose()?;
        Ok(Anchors { archive, with_data_keys: self.archive_data_keys, ..Anchors::default() })
    }
}

impl Places {
    pub fn settings(&self) -> Result<Settings> {
        Ok(Settings::at(std::path::absolute(&self.ledger)?, std::path::absolute(&self.keys)?))
    }
}

fn interval(typed: &str) -> Result<Duration> {
    let interval = crate::cli::when::parse_length(typed).map_err(anyhow::Error::msg)?;
    ensure!(
        (Duration::from_secs(1)..=Settings::LONGEST_BETWEEN_CHECKPOINTS).contains(&interval),
        "give between 1s and 1h"
    );
    Ok(interval)
}

impl Recording {
    pub fn settings(self, places: &Places) -> Result<Settings> {
        Ok(Settings {
            rules: self.rules.path.map(std::path::absolute).transpose()?,
            claims_socket: self.claims_socket.map(std::path::absolute).transpose()?,
            // Parsed here, since clap would print what it refuses.
            webhook: self
                .webhook
                .filter(|url| !url.is_empty())
                .map(|url| Address::parse(&url, "the webhook"))
                .transpose()?,
            hooks: HookSet::ALL.iter().copied().find(|set| set.word() == self.hooks),
            privacy: Privacy { preview: self.preview, discard_arguments: self.discard_arguments },
            checkpoint_every: self.checkpoint_every,
            anchors: self.anchors.parse()?,
            ..places.settings()?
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
