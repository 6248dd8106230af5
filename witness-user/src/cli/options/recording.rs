//! Options of the commands that write to a ledger.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;
use clap::Args;

use super::Places;
use crate::cli::when;
use crate::event::Label;
use crate::ledger::Space;
use crate::offsite::{Address, StoreAddress};
use crate::receipt::{Preview, Privacy};
use crate::recorder::{Anchors, Settings};
use crate::rules::Class;
use crate::sensor::{HookSet, Request};

/// All that `witnessd` is told, but for its places.
#[derive(Args)]
pub struct Daemon {
    #[command(flatten)]
    pub scopes: Scopes,
    #[command(flatten)]
    recording: Recording,
    /// Prune segments once they are this old, as in 90d, and not before the archive has them [default: keep them all]
    #[arg(long, value_name = "AGE", env = "WITNESS_RETAIN", value_parser = retention)]
    retain: Option<Duration>,
    /// Serve Prometheus metrics at http://ADDRESS/metrics, as in 127.0.0.1:9464. A port alone is on 127.0.0.1
    #[arg(long, value_name = "ADDRESS", value_parser = listening_address)]
    metrics: Option<SocketAddr>,
}

impl Daemon {
    /// What a file names is awaited, since that is read early in each boot. `is_typed` tells the keys that flags gave.
    pub fn requests(&self, is_typed: impl Fn(&str) -> bool) -> Result<Vec<Request>> {
        let requests = Vec::from_iter(self.scopes.requests().into_iter().map(|request| match request {
            Request::Unit(name) if name.contains('/') && !is_typed("unit") => Request::AwaitedUnit(name),
            Request::Cgroup(path) if !is_typed("cgroup") => Request::AwaitedCgroup(path),
            request => request,
        }));
        ensure!(!requests.is_empty(), "name what to watch with --unit, --cgroup or --user, or in the configuration");
        Ok(requests)
    }

    pub fn settings(self, places: &Places) -> Result<Settings> {
        Ok(Settings { retain: self.retain, metrics: self.metrics, ..self.recording.settings(places)? })
    }
}

#[derive(Args)]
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
    pub fn requests(&self) -> Vec<Request> {
        let (units, cgroups) = (self.unit.iter().cloned().map(Request::Unit), self.cgroup.iter().cloned());
        units.chain(cgroups.map(Request::Cgroup)).chain(self.user.iter().cloned().map(Request::User)).collect()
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
    /// The ledger's ceiling, as in 50GB. Near it, reads are counted and not stored, and then the rest
    /// [default: 10GiB, or half the disk if that is less]
    #[arg(long, value_name = "SIZE", value_parser = ceiling)]
    max_disk: Option<u64>,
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
    #[arg(long)]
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
        ensure!(archive.is_some() || !self.archive_data_keys, "--archive-data-keys needs an --archive");
        Ok(Anchors { archive, with_data_keys: self.archive_data_keys, ..Anchors::default() })
    }
}

impl Places {
    pub fn settings(&self) -> Result<Settings> {
        Ok(Settings::at(std::path::absolute(&self.ledger)?, std::path::absolute(&self.keys)?))
    }
}

fn interval(typed: &str) -> Result<Duration> {
    let interval = when::parse_length(typed).map_err(anyhow::Error::msg)?;
    ensure!(
        (Duration::from_secs(1)..=Settings::LONGEST_BETWEEN_CHECKPOINTS).contains(&interval),
        "give between 1s and 1h"
    );
    Ok(interval)
}

fn retention(typed: &str) -> Result<Duration, &'static str> {
    let length = when::parse_length(typed)?;
    when::parse_cut_off(typed).map(|_| length)
}

fn ceiling(typed: &str) -> Result<u64> {
    let size: ByteSize =
        when::plainly(typed).parse().map_err(|_| anyhow!("write a size such as 500MB, 20 GB or 1.5TiB"))?;
    ensure!(size.0 >= Space::LOWEST_CEILING, "give at least {}", ByteSize(Space::LOWEST_CEILING).display().si());
    Ok(size.0)
}

fn listening_address(typed: &str) -> Result<SocketAddr, &'static str> {
    let typed = typed.trim();
    let port = typed.strip_prefix("localhost:").unwrap_or(typed).parse().ok();
    let local = port.map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    let address = local.or(typed.parse().ok()).ok_or("write an IP address and a port, such as 127.0.0.1:9464")?;
    // The recorder gives up the power to take one of those.
    if (1..1024).contains(&address.port()) { Err("give a port from 1024 on") } else { Ok(address) }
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
            max_disk: self.max_disk,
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
