//! Finding a systemd unit and its owner, from cgroups and unit files. No bus is needed.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{Uid, User};

use super::cgroup::Cgroup;
use crate::event::Label;

/// The kinds of unit that have processes.
const KINDS: [&str; 3] = [".service", ".scope", ".slice"];
const OTHER_KINDS: [&str; 8] = [".socket", ".timer", ".target", ".path", ".mount", ".automount", ".swap", ".device"];

/// Whose systemd manages a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    System,
    User(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unit {
    owner: Owner,
    name: String,
}

/// As `--unit` accepts it.
impl fmt::Display for Unit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let name = Label::new(&self.name);
        match self.owner {
            Owner::System => write!(formatter, "system/{name}"),
            Owner::User(uid) => write!(formatter, "{uid}/{name}"),
        }
    }
}

/// Where unit files are, as systemd.unit(5) lists them.
pub struct UnitDirectories {
    owned: Vec<(Owner, PathBuf)>,
    /// Units that any user's manager can run.
    shared: Vec<PathBuf>,
}

impl UnitDirectories {
    pub fn standard() -> Self {
        let prefixes = ["/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"].map(Path::new);
        let generated = ["transient", "generator", "generator.early", "generator.late"];
        let mut owned: Vec<_> = (prefixes.iter().map(|prefix| prefix.join("systemd/system")))
            .chain(generated.map(|name| Path::new("/run/systemd").join(name)))
            .map(|directory| (Owner::System, directory))
            .collect();
        for (uid, home) in homes() {
            let runtime = PathBuf::from(format!("/run/user/{uid}/systemd"));
            let directories = [home.join(".config/systemd/user"), home.join(".local/share/systemd/user")];
            let directories =
                directories.into_iter().chain(generated.iter().chain(&["user"]).map(|name| runtime.join(name)));
            owned.extend(directories.map(|directory| (Owner::User(uid), directory)));
        }
        Self { owned, shared: prefixes.iter().map(|prefix| prefix.join("systemd/user")).collect() }
    }
}

/// Of local users, and of those from a directory service who are logged in, linger or ran sudo.
fn homes() -> BTreeSet<(u32, PathBuf)> {
    let passwd = std::fs::read("/etc/passwd").unwrap_or_default();
    let passwd = String::from_utf8_lossy(&passwd);
    let uids = (passwd.lines().filter_map(|line| line.split(':').nth(2).map(str::to_owned)))
        .chain(files_in(Path::new("/run/user")).map(|(name, _)| name))
        .chain(std::env::var("SUDO_UID"));
    let users = uids.filter_map(|uid| User::from_uid(Uid::from_raw(uid.parse().ok()?)).ok()?);
    users.map(|user| (user.uid.as_raw(), user.dir)).collect()
}

fn files_in(directory: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
}

impl Unit {
    /// `request` is `NAME`, `system/NAME` or `USER/NAME`. With an owner, the unit need not exist yet.
    pub fn find(request: &str, root: &Cgroup, directories: &UnitDirectories) -> Result<Self> {
        let (owner, name) = match request.split_once('/') {
            Some((owner, name)) => (Some(parse_owner(owner)?), full_name(name)?),
            None => (None, full_name(request)?),
        };
        let running: BTreeSet<Self> = running(root).into_iter().map(|(unit, _)| unit).collect();
        let installed = (directories.owned.iter())
            .filter_map(|(owner, directory)| Some(Self { owner: *owner, name: installed_as(directory, &name)? }));
        let shared = directories.shared.iter().find_map(|directory| installed_as(directory, &name));
        let matches: BTreeSet<Self> = (running.iter().filter(|unit| unit.name == name).cloned().chain(installed))
            .chain(
                owner
                    .filter(|owner| *owner != Owner::System)
                    .zip(shared.clone())
                    .map(|(owner, name)| Self { owner, name }),
            )
            .filter(|unit| owner.is_none_or(|owner| unit.owner == owner))
            .collect();

        match (matches.first(), owner) {
            (Some(only), _) if matches.len() == 1 => Ok(only.clone()),
            (Some(_), _) => {
                let choices: Vec<_> = matches.iter().map(|unit| format!("--unit {unit}{}", unit.whose())).collect();
                bail!("{name} is the name of {} units: choose with {}", matches.len(), choices.join(" or "))
            }
            (None, None) if shared.is_some() => {
                bail!("any user can run {name}, and none does now: say whose to watch with --unit USER/{name}")
            }
            (None, owner) => {
                let near = near(&name, running, directories);
                let Some(owner) = owner else {
                    bail!(
                        "no unit is called {name}{near}; to wait for one that is not installed yet, \
                         use --unit system/{name} or --unit USER/{name}"
                    );
                };
                let unit = Self { owner, name };
                log::warn!("{unit} is neither running nor installed{near}; nothing is recorded until it starts");
                Ok(unit)
            }
        }
    }

    /// The cgroup under which the owner's manager keeps its units.
    pub fn manager(&self) -> Option<String> {
        match self.owner {
            Owner::System => None,
            Owner::User(uid) => Some(format!("user@{uid}.service")),
        }
    }

    /// systemd puts `_` before a name that could clash with one of the kernel's files.
    pub fn directory_names(&self) -> impl Iterator<Item = String> {
        [format!("_{}", self.name)].into_iter().chain((!self.name.starts_with('_')).then(|| self.name.clone()))
    }

    pub fn cgroups(&self, root: &Cgroup) -> Vec<Cgroup> {
        running(root).into_iter().filter_map(|(unit, cgroup)| (unit == *self).then_some(cgroup)).collect()
    }

    fn whose(&self) -> String {
        let Owner::User(uid) = self.owner else { return String::new() };
        User::from_uid(Uid::from_raw(uid)).ok().flatten().map_or_else(String::new, |user| format!(" ({}'s)", user.name))
    }
}

fn parse_owner(owner: &str) -> Result<Owner> {
    if owner == "system" {
        return Ok(Owner::System);
    }
    let uid = owner.parse().ok().or_else(|| Some(User::from_name(owner).ok()??.uid.as_raw()));
    uid.map(Owner::User).with_context(|| {
        format!("there is no user `{owner}`: write --unit NAME, --unit system/NAME or --unit USER/NAME")
    })
}

/// Adds `.service`, as systemctl does.
fn full_name(name: &str) -> Result<String> {
    let allowed = |character: char| character.is_ascii_alphanumeric() || ":-_.\\@".contains(character);
    ensure!(!name.is_empty() && name.len() < 246 && name.chars().all(allowed), "`{name}` is not the name of a unit");
    ensure!(!OTHER_KINDS.iter().any(|kind| name.ends_with(kind)), "{name} runs no agent: name the service it starts");
    ensure!(!name.contains("@."), "{name} is a template: name one instance, as in {}", name.replace("@.", "@NAME."));
    ensure!(name != "-.slice", "-.slice is the whole machine: name the agent's own unit");
    Ok(if has_processes(name) { name.to_owned() } else { format!("{name}.service") })
}

fn has_processes(name: &str) -> bool {
    KINDS.iter().any(|kind| name.ends_with(kind))
}

/// The name under which the unit runs, if `directory` has its file or its template's. An alias is a link to a
/// file of another name.
fn installed_as(directory: &Path, name: &str) -> Option<String> {
    let instance = name.split_once('@').and_then(|(_, rest)| rest.rsplit_once('.')).map(|(instance, _)| instance);
    let template = instance.map(|instance| name.replacen(&format!("@{instance}"), "@", 1));
    let file =
        [name].into_iter().chain(template.as_deref()).find_map(|file| directory.join(file).canonicalize().ok())?;
    // A masked unit is a link to /dev/null.
    let real = file.file_name()?.to_str().filter(|real| has_processes(real))?;
    Some(instance.map_or_else(|| real.to_owned(), |instance| real.replacen("@.", &format!("@{instance}."), 1)))
}

/// Every unit that has a cgroup. A unit is below slices only, so that a cgroup which a user makes inside their
/// own is never taken for a unit of the system's or of another user's.
fn running(root: &Cgroup) -> Vec<(Unit, Cgroup)> {
    let (mut units, mut parents) = (Vec::new(), vec![(Owner::System, root.clone())]);
    while let Some((owner, parent)) = parents.pop() {
        for (directory, cgroup) in parent.children().filter(|(name, _)| has_processes(name)) {
            let name = directory.strip_prefix('_').unwrap_or(&directory);
            let manager = name.strip_prefix("user@").and_then(|rest| rest.strip_suffix(".service")?.parse().ok());
            match (owner, manager) {
                _ if name.ends_with(".slice") => parents.push((owner, cgroup.clone())),
                (Owner::System, Some(uid)) => parents.push((Owner::User(uid), cgroup.clone())),
                _ => {}
            }
            units.push((Unit { owner, name: name.to_owned() }, cgroup));
        }
    }
    units
}

/// A clause that lists the known units whose names are most like `name`.
fn near(name: &str, mut known: BTreeSet<Unit>, directories: &UnitDirectories) -> String {
    const MOST: usize = 5;
    const LEAST_LIKENESS: f64 = 0.6;
    for (owner, directory) in &directories.owned {
        let names = files_in(directory).map(|(name, _)| name).filter(|name| has_processes(name));
        known.extend(names.map(|name| Unit { owner: *owner, name }));
    }
    let stem = |name: &str| name.rsplit_once('.').map_or(name, |(stem, _)| stem).to_lowercase();
    let wanted = stem(name);
    let likeness = |unit: &Unit| {
        let known = stem(&unit.name);
        let part = if known.contains(&wanted) { LEAST_LIKENESS } else { 0.0 };
        strsim::normalized_damerau_levenshtein(&wanted, &known).max(part)
    };
    let mut ranked: Vec<_> =
        known.iter().map(|unit| (likeness(unit), unit)).filter(|(likeness, _)| *likeness >= LEAST_LIKENESS).collect();
    ranked.sort_by(|(one, _), (other, _)| other.total_cmp(one));
    let names: Vec<_> = ranked.iter().take(MOST).map(|(_, unit)| unit.to_string()).collect();
    if names.is_empty() { ", and no name is near it".into() } else { format!("; near it: {}", names.join(", ")) }
}
