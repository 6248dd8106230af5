//! systemd's units, as cgroups and unit files show them. No bus is needed.

mod cgroups;
mod files;
mod find;

use std::ffi::OsStr;
use std::fmt;

use anyhow::Result;
use witness_common::tables::{CgroupName, NAMED_BY_UNIT};

pub use cgroups::UnitCgroups;
pub use files::{UnitDirectories, home_of};

use super::cgroup::spell;
use super::decode::cgroup_names;
use crate::event::Label;

/// The kinds of unit that have processes.
const KINDS: [&str; 3] = [".service", ".scope", ".slice"];
const OTHER_KINDS: [&str; 8] = [".socket", ".timer", ".target", ".path", ".mount", ".automount", ".swap", ".device"];
/// The settings by which one unit starts others.
pub const PULLING_KEYS: &[&str] =
    &["Wants", "Requires", "BindsTo", "Upholds", "OnFailure", "OnSuccess", "Unit", "Service", "Also"];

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
        write!(formatter, "{}", Label::new(self.with_owner()))
    }
}

impl Unit {
    pub fn with_owner(&self) -> String {
        match self.owner {
            Owner::System => format!("system/{}", self.name),
            Owner::User(uid) => format!("{uid}/{}", self.name),
        }
    }

    pub fn new(owner: Owner, name: String) -> Self {
        Self { owner, name }
    }

    /// A slice holds others' units, and is never followed.
    pub fn is_name(text: &str) -> bool {
        let is_followable = text.ends_with(".service") || text.ends_with(".scope");
        is_well_formed(text) && (is_followable || OTHER_KINDS.iter().any(|kind| text.ends_with(kind)))
    }

    /// As a gap names it.
    pub fn as_receiver(&self) -> Label {
        Label::new(format_args!("systemd ({self})"))
    }

    pub fn owner(&self) -> Owner {
        self.owner
    }

    pub fn is_target(&self) -> bool {
        self.name.ends_with(".target")
    }

    /// The service that a timer, path or socket starts unless it names another.
    pub fn activated(&self) -> Option<Self> {
        let stem = [".timer", ".path", ".socket"].iter().find_map(|kind| self.name.strip_suffix(kind))?;
        Some(Self::new(self.owner, format!("{stem}.service"))).filter(|unit| Self::is_name(&unit.name))
    }

    /// A socket can start an instance of its template for each connection, under a name that cannot be foreseen.
    pub fn may_spawn(&self, template: &Self) -> bool {
        self.name.strip_suffix(".socket").is_some_and(|stem| template.name.strip_suffix("@.service") == Some(stem))
    }

    /// Both spellings: systemd puts `_` before a name that could clash with one of the kernel's files.
    pub fn cgroup_names(&self) -> Result<Vec<CgroupName>> {
        let manager = if let Owner::User(uid) = self.owner { Some(format!("user@{uid}.service")) } else { None };
        let directories =
            [format!("_{}", self.name)].into_iter().chain((!self.name.starts_with('_')).then(|| self.name.clone()));
        directories.map(|name| spell(NAMED_BY_UNIT, [&name].into_iter().chain(&manager).map(OsStr::new))).collect()
    }

    pub fn of_cgroup_name(name: &CgroupName) -> Option<Self> {
        let mut names: Vec<_> = cgroup_names(name).collect();
        names.reverse();
        let (unit, rest) = Self::at_top_of(&names).filter(|_| name[0] == NAMED_BY_UNIT)?;
        rest.is_empty().then_some(unit)
    }

    /// Whether a cgroup, by its path, is the unit's or below it.
    pub fn holds_cgroup(&self, path: &[u8]) -> bool {
        let names: Vec<_> = path.split(|byte| *byte == b'/').collect();
        let is_unit = |name: &&[u8]| str::from_utf8(name).is_ok_and(has_processes);
        let units: Vec<_> = names.into_iter().filter(is_unit).collect();
        // A slice or a manager holds the units below it.
        (1..=units.len()).any(|depth| {
            let (last, above) = units[..depth].split_last().expect("the depth is at least one");
            let names: Vec<_> = above.iter().filter(|name| !name.ends_with(b".slice")).chain([last]).copied().collect();
            Self::at_top_of(&names).is_some_and(|(unit, rest)| unit == *self && rest.is_empty())
        })
    }

    /// The unit that a cgroup's names start with, from the root down and without slices, and the names below it.
    fn at_top_of<'a>(names: &'a [&'a [u8]]) -> Option<(Self, &'a [&'a [u8]])> {
        let text = |name: &'a [u8]| str::from_utf8(name.strip_prefix(b"_").unwrap_or(name)).ok();
        let (owner, names) = match names {
            [first, below @ ..]
                if !below.is_empty()
                    && let Some(uid) = manager_of(text(first)?) =>
            {
                (Owner::User(uid), below)
            }
            _ => (Owner::System, names),
        };
        let (name, rest) = names.split_first()?;
        Some((Self::new(owner, text(name)?.to_owned()), rest))
    }
}

fn is_well_formed(name: &str) -> bool {
    let allowed = |character: char| character.is_ascii_alphanumeric() || ":-_.\\@".contains(character);
    (1..255).contains(&name.len()) && name.chars().all(allowed)
}

fn has_processes(name: &str) -> bool {
    KINDS.iter().any(|kind| name.ends_with(kind))
}

/// The user whose manager runs in the unit.
fn manager_of(name: &str) -> Option<u32> {
    name.strip_prefix("user@")?.strip_suffix(".service")?.parse().ok()
}
