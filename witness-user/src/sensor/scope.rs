//! From what the operator asked to watch to cgroups, present and to come, and users.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use witness_common::tables::{CgroupName, MAX_SCOPES, NAMED_BY_PATH};

use super::cgroup::{Cgroup, spell};
use super::unit::{Owner, Unit, UnitCgroups, UnitDirectories};
use crate::event::{Label, Text};
use crate::receipt::{Idle, TRANSIENT_SCOPE_PREFIX};

const USER_PREFIX: &str = "uid:";

pub enum Request {
    Unit(String),
    /// With its owner, and taken at its word, whatever aliases that owner has made since.
    AwaitedUnit(String),
    Cgroup(PathBuf),
    /// It need not exist yet, as at boot.
    AwaitedCgroup(PathBuf),
    User(String),
}

impl Request {
    /// One for the scope that has this label. `None` for that of a single command.
    pub fn of_label(label: &str) -> Option<Self> {
        match label.strip_prefix(USER_PREFIX) {
            Some(uid) => Some(Self::User(uid.to_owned())),
            None if label.starts_with('/') => Some(Self::Cgroup(label.into())),
            None => label.contains('/').then(|| Self::Unit(label.to_owned())),
        }
    }
}

#[derive(Clone)]
pub struct Scope {
    label: Label,
    place: Place,
    root: Cgroup,
    names: Vec<CgroupName>,
}

#[derive(Clone)]
enum Place {
    Cgroup(Cgroup),
    Unit(Unit),
    /// Every process with this real uid.
    User(u32),
}

impl Scope {
    /// Changes nothing.
    pub fn resolve(requests: &[Request], root: &Cgroup) -> Result<Vec<Self>> {
        ensure!(requests.len() <= MAX_SCOPES, "one recorder watches at most {MAX_SCOPES} scopes: start another");
        let mut scopes: Vec<Self> = Vec::new();
        for request in requests {
            let (label, place, names) = match request {
                Request::Unit(name) | Request::AwaitedUnit(name) => {
                    let unit = match request {
                        Request::AwaitedUnit(_) => Unit::exactly(name)?,
                        _ => Unit::find(name, root, &UnitDirectories::standard())?,
                    };
                    (Label::new(&unit), Place::Unit(unit.clone()), unit.cgroup_names()?)
                }
                Request::Cgroup(path) | Request::AwaitedCgroup(path) => {
                    let (cgroup, name) = find_cgroup(path, matches!(request, Request::AwaitedCgroup(_)), root)?;
                    (Label::new(Text::from(cgroup.path())), Place::Cgroup(cgroup), vec![name])
                }
                Request::User(name) => {
                    let uid = find_user(name)?;
                    (Label::new(format_args!("{USER_PREFIX}{uid}")), Place::User(uid), Vec::new())
                }
            };
            if !scopes.iter().any(|earlier| earlier.label == label) {
                scopes.push(Self { label, place, root: root.clone(), names });
            }
        }
        Ok(scopes)
    }

    /// A cgroup that was made for one command, and will not be made again.
    pub fn transient(name: &str, cgroup: Cgroup, root: &Cgroup) -> Self {
        let label = Label::new(format_args!("{TRANSIENT_SCOPE_PREFIX}{name}"));
        Self { label, place: Place::Cgroup(cgroup), root: root.clone(), names: Vec::new() }
    }

    /// The one that gives this scope again, even before anything runs or a directory service answers.
    pub fn request(&self) -> Request {
        match &self.place {
            Place::Cgroup(cgroup) => Request::AwaitedCgroup(cgroup.path().to_owned()),
            Place::Unit(unit) => Request::AwaitedUnit(unit.with_owner()),
            Place::User(uid) => Request::User(uid.to_string()),
        }
    }

    pub fn is_transient(&self) -> bool {
        self.label.as_str().starts_with(TRANSIENT_SCOPE_PREFIX)
    }

    pub fn label(&self) -> &Label {
        &self.label
    }

    pub fn user(&self) -> Option<u32> {
        if let Place::User(uid) = self.place { Some(uid) } else { None }
    }

    /// The user whose processes are in it, if that is known without looking at them.
    pub fn owner(&self) -> Option<u32> {
        match &self.place {
            Place::Unit(unit) if let Owner::User(uid) = unit.owner() => Some(uid),
            _ => self.user(),
        }
    }

    /// The names under which the kernel will recognise a new cgroup as this scope.
    pub(super) fn names(&self) -> &[CgroupName] {
        &self.names
    }

    /// Those that exist now.
    pub fn cgroups(&self) -> Vec<Cgroup> {
        match &self.place {
            Place::Cgroup(cgroup) => Cgroup::at(cgroup.path()).into_iter().collect(),
            Place::Unit(unit) => UnitCgroups::all(&self.root).of(unit).to_vec(),
            Place::User(_) => Vec::new(),
        }
    }

    pub fn is_awaited(&self) -> bool {
        self.user().is_none() && self.cgroups().is_empty()
    }

    /// `path` is from the root, as `/proc/PID/cgroup` gives it.
    pub(super) fn holds_cgroup(&self, path: &[u8]) -> bool {
        match &self.place {
            Place::Cgroup(cgroup) => self.root.below(Path::new(OsStr::from_bytes(path))).starts_with(cgroup.path()),
            Place::Unit(unit) => unit.holds_cgroup(path),
            Place::User(_) => true,
        }
    }

    /// Whether the unit's processes are in it anyway.
    pub(super) fn holds_unit(&self, other: &Unit) -> bool {
        match &self.place {
            Place::Unit(unit) => unit == other,
            Place::User(uid) => other.owner() == Owner::User(*uid),
            Place::Cgroup(cgroup) => other.holds_cgroup(cgroup.path().as_os_str().as_bytes()),
        }
    }

    /// `None` if the cgroup is busy, and also if there is none: nothing would show that one had come and gone.
    pub(super) fn idle(&self) -> Option<Idle> {
        let [cgroup] = &self.cgroups()[..] else { return None };
        // In this order, a process that enters in between shows in the one or the other.
        let (id, cpu) = (cgroup.id().ok()?, cgroup.cpu_microseconds().ok()?);
        let idle = Idle { cgroup: Label::new(id), cpu_microseconds: Label::new(cpu), scope: self.label.clone() };
        (!cgroup.is_populated().ok()?).then_some(idle)
    }
}

/// The path is a directory, or is relative to the root as in `/proc/PID/cgroup`.
fn find_cgroup(path: &Path, may_be_absent: bool, root: &Cgroup) -> Result<(Cgroup, CgroupName)> {
    let mount = root.path().display();
    let to_come = || {
        let names = path.strip_prefix(root.path()).unwrap_or(path).components().filter(|it| *it != Component::RootDir);
        let is_plain = names.clone().all(|name| matches!(name, Component::Normal(_)));
        (may_be_absent && is_plain).then(|| root.child(PathBuf::from_iter(names)))
    };
    let Some(cgroup) = Cgroup::at(path).or_else(|| Cgroup::at(&root.below(path))).or_else(to_come) else {
        bail!(
            "there is no v2 cgroup at {}: name a directory under {mount}, or make one there with mkdir",
            path.display()
        );
    };
    let shown = cgroup.path().display();
    let relative = (cgroup.path().strip_prefix(root.path()).ok())
        .with_context(|| format!("{shown} is on a second mount of the cgroups: name it under {mount}"))?;
    ensure!(relative.iter().next().is_some(), "{shown} is the whole machine: name the agent's own cgroup");
    let name = spell(NAMED_BY_PATH, relative.iter().rev())?;
    Ok((cgroup, name))
}

fn find_user(name: &str) -> Result<u32> {
    let uid = crate::plumbing::uid_of(name)
        .filter(|uid| *uid != u32::MAX)
        .with_context(|| format!("there is no user `{name}`: give a name or a uid"))?;
    ensure!(
        uid != 0,
        "root's processes are most of the machine: name the agent's unit, or give it an account of its own"
    );
    Ok(uid)
}

#[cfg(test)]
mod tests {
    use super::{Cgroup, find_cgroup, find_user};

    #[test]
    fn the_root_cgroup_and_the_root_user_are_refused_by_any_spelling() {
        let root = Cgroup::root().unwrap();
        for path in ["/".into(), ".".into(), root.path().to_owned(), root.path().join(".")] {
            let error = find_cgroup(&path, true, &root).err().unwrap().to_string();
            assert!(error.contains("is the whole machine"), "{error}");
        }
        for name in ["root", "0", "+0"] {
            assert!(find_user(name).unwrap_err().to_string().contains("most of the machine"));
        }
    }
}
