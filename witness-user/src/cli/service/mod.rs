//! `witness service`

mod edit;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{ArgMatches, Subcommand};

use super::config::{self, Config, DEFAULT_FILE, Everything};
use super::options::{DEFAULT_KEYS, DEFAULT_LEDGER, Daemon, Places};
use super::render::joined;
use super::terminal::say;
use crate::ledger::Ledger;
use crate::ledger::access::{self, Mode};
use crate::recorder::control::{self, Task};
use crate::recorder::service::{self, Service};
use crate::recorder::upkeep::Thoroughness;
use crate::sensor::{Host, Scope};
use edit::Editor;

/// Run the recorder as a systemd service, which starts before the agent at each boot
#[derive(Subcommand)]
#[command(after_help = "Example:
  sudo witness service install --unit openclaw-gateway.service")]
pub enum ServiceCommand {
    /// Set up the group, the keys and the service, and start it
    #[command(after_help = "The options go into /etc/witness/witness.toml. Scopes are added to any that are there.

Examples:
  sudo witness service install --unit openclaw-gateway.service
  sudo witness service install --archive s3://audit/fleet --retain 90d --metrics 127.0.0.1:9464")]
    Install(Box<Daemon>),
    /// Check the configuration, then take it and the installed programs into use, with no gap
    #[command(after_help = "Example:
  sudo witness service restart")]
    Restart,
    /// Stop the service and remove it. The ledger, the keys and the configuration stay
    #[command(after_help = "Example:
  sudo witness service uninstall")]
    Uninstall,
    /// For witness-anchor.service: close the segment, and send the anchors all that they lack
    #[command(hide = true)]
    Anchor,
}

impl ServiceCommand {
    /// `matches` are those of the whole command line.
    pub fn run(self, places: &Places, matches: &ArgMatches) -> Result<ExitCode> {
        crate::plumbing::require_root("manage the service")?;
        ensure!(
            places.config.as_deref().is_none_or(|named| named == Path::new(DEFAULT_FILE)),
            "the service reads {DEFAULT_FILE}: copy your file there, and leave out --config"
        );
        let text = || config::text_of(Path::new(DEFAULT_FILE), true);
        match self {
            Self::Install(typed) => install(&typed, config::subcommands(matches).1, text()?.as_deref())?,
            Self::Restart => {
                let service = plan(configured(&text()?.unwrap_or_default())?)?;
                let scopes = labels(&service);
                service.restart()?;
                say("witness", format_args!("the service is recording {scopes}"));
            }
            Self::Uninstall if service::uninstall()? => {
                say("witness", "the service is gone; its ledger, its keys and its configuration are kept");
            }
            Self::Uninstall => say("witness", "no service is installed"),
            Self::Anchor => {
                let Everything { daemon, places } =
                    Config::parse(&text()?.unwrap_or_default(), Path::new(DEFAULT_FILE))?.with_variables()?;
                let settings = daemon.settings(&places)?;
                if !settings.anchors.is_empty() {
                    control::order(&Ledger::at(&settings.ledger), Task::Roll)?;
                    return super::anchor::send(&settings, Thoroughness::ByTheList);
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn configured(text: &str) -> Result<Everything> {
    Config::parse(text, Path::new(DEFAULT_FILE))?.alone()
}

fn plan(Everything { daemon, places }: Everything) -> Result<Service> {
    Service::plan(&daemon.requests(|_| false)?, daemon.settings(&places)?)
}

fn labels(service: &Service) -> String {
    joined(service.scopes().iter().map(super::witnessd::describe))
}

/// Nothing is changed until all that can be checked has been.
fn install(typed: &Daemon, matches: &ArgMatches, old: Option<&str>) -> Result<()> {
    let file = Path::new(DEFAULT_FILE);
    configured(old.unwrap_or_default())?;
    let mut editor = Editor::of(old)?;
    editor.add_scopes(&Scope::resolve(&typed.scopes.requests(), &Host::inspect()?.cgroups)?);
    editor.set_options(matches)?;
    let (text, write) = (editor.text(), |text: &str| access::replace(file, text.as_bytes(), Mode::Secret));
    let new = configured(&text)?;
    let (places, service) = (new.places.clone(), plan(new)?);
    let scopes = labels(&service);

    service.set_up()?;
    file.parent().map(access::make_public_directory).transpose()?;
    write(&text)?;
    if let Err(error) = service.enable() {
        // A service that was running starts again by itself, and must find what worked.
        old.map_or_else(|| access::remove(file), write)?;
        old.and_then(|old| configured(old).and_then(plan).ok()).iter().try_for_each(Service::describe_places)?;
        return Err(error);
    }
    say("witness", format_args!("the service is recording {scopes}, and will from the start of each boot"));
    // Only root can read the file, since its URLs may hold secrets.
    let places = [("ledger", places.ledger, DEFAULT_LEDGER), ("keys", places.keys, DEFAULT_KEYS)];
    let unusual = places.iter().filter(|(_, place, usual)| place != Path::new(usual));
    let elsewhere = String::from_iter(unusual.map(|(option, place, _)| format!(" --{option} {}", place.display())));
    say("witness", format_args!("try `witness log{elsewhere}`, `witness verify{elsewhere}` and `sudo witness doctor`"));
    Ok(())
}
