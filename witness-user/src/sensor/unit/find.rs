//! From the name that an operator typed to one unit and its owner.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{Uid, User};

use super::files::{files_in, installed_as};
use super::{OTHER_KINDS, Owner, Unit, UnitCgroups, UnitDirectories, has_processes, is_well_formed};
use crate::sensor::cgroup::Cgroup;

impl Unit {
    /// `request` is `NAME`, `system/NAME` or `USER/NAME`. With an owner, the unit need not exist yet.
    pub fn find(request: &str, root: &Cgroup, directories: &UnitDirectories) -> Result<Self> {
        let (owner, name) = match request.split_once('/') {
            Some((owner, name)) => (Some(parse_owner(owner)?), full_name(name)?),
            None => (None, full_name(request)?),
        };
        let running = BTreeSet::from_iter(UnitCgroups::all(root).units());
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

    /// `request` is `system/NAME` or `USER/NAME`. Nothing is looked up but the user.
    pub fn exactly(request: &str) -> Result<Self> {
        let (owner, name) = request.split_once('/').with_context(|| format!("`{request}` has no owner"))?;
        Ok(Self { owner: parse_owner(owner)?, name: full_name(name)? })
    }

    /// As [`Unit`] is displayed.
    pub fn of_label(label: &str) -> Option<Self> {
        let (owner, name) = label.split_once('/')?;
        Self::is_name(name).then_some(Self::new(parse_owner(owner).ok()?, name.to_owned()))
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
    crate::plumbing::uid_of(owner).map(Owner::User).with_context(|| {
        format!("there is no user `{owner}`: write --unit NAME, --unit system/NAME or --unit USER/NAME")
    })
}

/// Adds `.service`, as systemctl does.
fn full_name(name: &str) -> Result<String> {
    ensure!(is_well_formed(name) && name.len() < 246, "`{name}` is not the name of a unit");
    ensure!(!OTHER_KINDS.iter().any(|kind| name.ends_with(kind)), "{name} runs no agent: name the service it starts");
    ensure!(!name.contains("@."), "{name} is a template: name one instance, as in {}", name.replace("@.", "@NAME."));
    ensure!(name != "-.slice", "-.slice is the whole machine: name the agent's own unit");
    Ok(if has_processes(name) { name.to_owned() } else { format!("{name}.service") })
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
