//! The recorder as a systemd service: setting it up, restarting it with no gap, and taking it away.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::Group;

use super::machine::{property, run};
use super::rulebook::Rulebook;
use super::{Anchors, Recorder, Settings, Termination, block_on, control, systemd, upkeep};
use crate::ledger::Ledger;
use crate::ledger::access::{self, Mode, READERS_GROUP};
use crate::rules::Judge;
use crate::sensor::{HookSet, Host, Request, Scope, Sensor};

const RECORDER: &str = "witnessd.service";
const ANCHOR: &str = "witness-anchor.service";
const UNITS: [(&str, &str); 2] = [
    (RECORDER, include_str!("../../service/witnessd.service")),
    (ANCHOR, include_str!("../../service/witness-anchor.service")),
];
/// Starts each file that we may replace or remove.
const OUR_MARK: &str = "# Witness wrote this file";
const LOCAL_UNITS: &str = "/etc/systemd/system";
const PLACES: &str = "witnessd.service.d/places.conf";
const PACKAGED_UNITS: &str = "/lib/systemd/system";
const PACKAGED_PROGRAMS: &str = "/usr/bin";
const LOCAL_PROGRAMS: &str = "/usr/local/bin";

/// What the service would record, as far as that can be checked without starting it.
pub struct Service {
    host: Host,
    scopes: Vec<Scope>,
    settings: Settings,
}

impl Service {
    /// Changes nothing.
    pub fn plan(requests: &[Request], settings: Settings) -> Result<Self> {
        let host = Host::inspect()?;
        require_systemd()?;
        let Settings { ledger, keys, rules, claims_socket, .. } = &settings;
        let socket_directory = claims_socket.as_deref().and_then(Path::parent);
        let places = [Some(&**ledger), Some(&**keys), rules.as_deref(), socket_directory];
        places.into_iter().flatten().try_for_each(require_roots_own)?;
        ensure!(!socket_directory.is_some_and(is_read_only), "the service cannot make a socket there: put it in /run");
        Judge::new(Rulebook::of(&settings)?.read()?)?;
        let scopes = Scope::resolve(requests, &host.cgroups)?;
        if let Some(Request::Unit(name)) = requests.iter().find(|request| matches!(request, Request::Unit(_))) {
            bail!(
                "any user can make a unit called {name}: write \"system/{name}\" or \"USER/{name}\" in the configuration"
            );
        }
        Ok(Self { host, scopes, settings })
    }

    pub fn scopes(&self) -> &[Scope] {
        &self.scopes
    }

    /// Makes the group, the keys, the ledger and the units.
    pub fn set_up(&self) -> Result<()> {
        UNITS.iter().try_for_each(|(name, _)| refuse_foreign(name))?;
        if Group::from_name(READERS_GROUP)?.is_none() {
            run("groupadd", &["--system", READERS_GROUP])?;
        }
        upkeep::prepare(&self.settings)?;
        let own = std::env::current_exe()?;
        if own.parent() == Some(Path::new(PACKAGED_PROGRAMS)) && Path::new(PACKAGED_UNITS).join(RECORDER).exists() {
            return UNITS.iter().try_for_each(|(name, _)| remove_local(name));
        }
        // Where cargo put them, the agent may be able to replace what root is to run.
        ["witnessd", "witness"].iter().try_for_each(|name| copy_program(&own.with_file_name(name), name))?;
        UNITS.iter().try_for_each(|(name, text)| write_local(name, &text.replace(PACKAGED_PROGRAMS, LOCAL_PROGRAMS)))
    }

    /// Returns once it is recording, and will again at each boot.
    pub fn enable(self) -> Result<()> {
        let was_running = is_running()?;
        self.describe_places()?;
        run("systemctl", &["enable", RECORDER])?;
        let started = self
            .check_hooks()
            .and_then(|()| self.take_into_use())
            .and_then(|()| run("systemctl", &["start", ANCHOR]).map(drop));
        if started.is_err() && !was_running {
            run("systemctl", &["disable", "--now", RECORDER])?;
        }
        started
    }

    /// Returns once the programs and the configuration that are now in place are recording.
    pub fn restart(self) -> Result<()> {
        ensure!(property(RECORDER, "LoadState")? == "loaded", "there is no service yet: run `witness service install`");
        self.check_hooks()?;
        self.describe_places()?;
        self.take_into_use()
    }

    fn check_hooks(&self) -> Result<()> {
        // Not beside a recorder that has them already, whose calls that would disturb.
        let mut running = control::ask(&Ledger::at(&self.settings.ledger)).into_iter().flatten().flatten();
        if let Some(set @ HookSet::Functions) = self.settings.hooks
            && running.all(|status| status.hooks.as_str() != set.word())
        {
            Sensor::attach(&self.host, Vec::new(), Some(set))?;
        }
        Ok(())
    }

    fn take_into_use(self) -> Result<()> {
        let inherits = property(RECORDER, "StatusText")?.ends_with(&systemd::tag(&self.scopes, &self.settings)?);
        if inherits || !is_running()? { restart_unit() } else { self.relieve(restart_unit) }
    }

    /// Records the scopes for as long as `work` takes, since other probes or scopes cannot take over the ring.
    fn relieve(self, work: fn() -> Result<()>) -> Result<()> {
        let (claims_socket, metrics, retain, anchors) = (None, None, None, Anchors::default());
        let settings = Settings { claims_socket, metrics, retain, anchors, ..self.settings };
        block_on(async {
            let _no_signal_ends_it_early = Termination::listen()?;
            // Function hooks would miss the calls that are under way each time that the service's come and go.
            let sensor = Sensor::attach(&self.host, self.scopes, Some(HookSet::Syscalls))?;
            let mut recorder = Recorder::start(self.host, sensor, settings)?;
            let result = recorder.record_until(tokio::task::spawn_blocking(work)).await?;
            recorder.stop().await?;
            result?
        })
    }

    /// Tells systemd what must be mounted and writable.
    pub fn describe_places(&self) -> Result<()> {
        let places = [&self.settings.ledger, &self.settings.keys];
        let quoted = |path: &Path| {
            let path = path.display().to_string();
            format!(" \"{}\"", path.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%").replace('\n', r"\n"))
        };
        let protected = Vec::from_iter(places.iter().filter(|path| is_read_only(path)));
        protected.iter().try_for_each(|path| access::make_public_directory(path))?;
        let mounts = String::from_iter(places.iter().map(|path| quoted(path)));
        let writable = String::from_iter(protected.iter().map(|path| format!("ReadWritePaths={}\n", quoted(path))));
        let text =
            format!("{OUR_MARK}, and will replace it.\n[Unit]\nRequiresMountsFor={mounts}\n[Service]\n{writable}");
        write_local(PLACES, &text)?;
        run("systemctl", &["daemon-reload"]).map(drop)
    }
}

/// The ledger, the keys, the configuration, the group and the programs stay. False if there was no service.
pub fn uninstall() -> Result<bool> {
    require_systemd()?;
    let is_enabled = property(RECORDER, "UnitFileState")? == "enabled";
    if !is_enabled && !is_running()? && !Path::new(LOCAL_UNITS).join(PLACES).exists() {
        return Ok(false);
    }
    // Stopped first, it would anchor a segment that is about to be closed.
    for unit in [RECORDER, ANCHOR] {
        if property(unit, "LoadState")? == "loaded" {
            run("systemctl", &["disable", "--now", unit])?;
        }
    }
    [RECORDER, ANCHOR, PLACES].into_iter().try_for_each(remove_local)?;
    let _has_the_operators_own = Path::new(LOCAL_UNITS).join(PLACES).parent().map(fs::remove_dir);
    run("systemctl", &["daemon-reload"]).map(|_| true)
}

/// As the unit's `ProtectSystem=` has it.
fn is_read_only(path: &Path) -> bool {
    ["/etc", "/usr", "/boot"].iter().any(|system| path.starts_with(system))
}

/// Whoever could change it, or put something else in its place, could keep the service from starting.
fn require_roots_own(path: &Path) -> Result<()> {
    let resolved = path.ancestors().find_map(|place| place.canonicalize().ok()).unwrap_or_default();
    let is_open = |place: &&Path| place.metadata().is_ok_and(|it| it.uid() != 0 || it.mode() & 0o022 != 0);
    match path.ancestors().chain(resolved.ancestors()).find(is_open) {
        Some(open) => bail!(
            "others than root can change {}, so the service cannot rely on {}: choose a place that is root's alone",
            open.display(),
            path.display()
        ),
        None => Ok(()),
    }
}

fn require_systemd() -> Result<()> {
    ensure!(sd_notify::booted()?, "this machine does not run systemd: start `witnessd` from its own init system");
    Ok(())
}

fn is_running() -> Result<bool> {
    Ok(property(RECORDER, "ActiveState")? == "active")
}

/// If the recorder does not start, the error is its own.
fn restart_unit() -> Result<()> {
    let since = format!("--since=@{}", jiff::Timestamp::now().as_second());
    run("systemctl", &["restart", RECORDER]).map(drop).or_else(|error| {
        run("journalctl", &["--sync"])?;
        match run("journalctl", &["--identifier=witnessd", &since, "--lines=1", "--output=cat"])? {
            said if said.is_empty() => Err(error),
            said => bail!("the service did not start: {}", said.trim_start_matches("witnessd: ")),
        }
    })
}

fn copy_program(from: &Path, name: &str) -> Result<()> {
    let (to, missing) = (Path::new(LOCAL_PROGRAMS).join(name), || format!("cannot read {}", from.display()));
    access::make_public_directory(Path::new(LOCAL_PROGRAMS))?;
    if from == to { Ok(()) } else { access::replace(&to, &fs::read(from).with_context(missing)?, Mode::Program) }
}

fn is_foreign(name: &str) -> Result<bool> {
    match fs::read(Path::new(LOCAL_UNITS).join(name)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        text => Ok(!text?.starts_with(OUR_MARK.as_bytes())),
    }
}

fn refuse_foreign(name: &str) -> Result<()> {
    ensure!(!is_foreign(name)?, "{LOCAL_UNITS}/{name} is not one that Witness wrote: move it away, and try again");
    Ok(())
}

fn write_local(name: &str, text: &str) -> Result<()> {
    let path = Path::new(LOCAL_UNITS).join(name);
    refuse_foreign(name)?;
    path.parent().map(access::make_public_directory).transpose()?;
    access::replace(&path, text.as_bytes(), Mode::Public)
}

fn remove_local(name: &str) -> Result<()> {
    if is_foreign(name)? { Ok(()) } else { access::remove(&Path::new(LOCAL_UNITS).join(name)) }
}
