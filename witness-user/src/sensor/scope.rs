//! From what the operator asked to watch to cgroups, present and to come.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use witness_common::settings::{
    CGROUP_NAME_BYTES, CgroupName, MAX_SCOPE_DEPTH, MAX_SCOPES, NAMED_BY_PATH, NAMED_BY_UNIT,
};

use super::cgroup::Cgroup;
use super::unit::{Unit, UnitDirectories};
use crate::event::{Label, Text};
use crate::receipt::Idle;

pub enum Request {
    Unit(String),
    Cgroup(PathBuf),
}

pub struct Scope {
    label: Label,
    place: Place,
    names: Vec<CgroupName>,
}

enum Place {
    Cgroup(Cgroup),
    Unit { unit: Unit, root: Cgroup },
}

impl Scope {
    /// Changes nothing.
    pub fn resolve(requests: &[Request], root: &Cgroup) -> Result<Vec<Self>> {
        ensure!(requests.len() <= MAX_SCOPES, "one recorder watches at most {MAX_SCOPES} scopes: start another");
        let own = root.of_process("self")?;
        let mut scopes: Vec<Self> = Vec::new();
        for request in requests {
            let scope = match request {
                Request::Unit(name) => Self::of_unit(Unit::find(name, root, &UnitDirectories::standard())?, root)?,
                Request::Cgroup(path) => Self::of_path(path, root)?,
            };
            ensure!(
                !scope.cgroups().iter().any(|cgroup| own.path().starts_with(cgroup.path())),
                "the recorder runs inside {} and would record itself for ever: start it from outside",
                scope.label
            );
            if !scopes.iter().any(|earlier| earlier.label == scope.label) {
                scopes.push(scope);
            }
        }
        Ok(scopes)
    }

    /// A cgroup that was made for one command, and will not be made again.
    pub fn transient(label: Label, cgroup: Cgroup) -> Self {
        Self { label, place: Place::Cgroup(cgroup), names: Vec::new() }
    }

    /// The path is a directory, or is relative to the root as in `/proc/PID/cgroup`.
    fn of_path(path: &Path, root: &Cgroup) -> Result<Self> {
        let from_root = root.path().join(path.strip_prefix("/").unwrap_or(path));
        let Some(cgroup) = Cgroup::at(path).or_else(|| Cgroup::at(&from_root)) else {
            bail!(
                "there is no v2 cgroup at {}: name a directory under {}, or make one there with mkdir",
                path.display(),
                root.path().display()
            );
        };
        let (shown, mount) = (cgroup.path().display(), root.path().display());
        let relative = (cgroup.path().strip_prefix(root.path()).ok())
            .with_context(|| format!("{shown} is on a second mount of the cgroups: name it under {mount}"))?;
        ensure!(relative.iter().next().is_some(), "{shown} is the whole machine: name the agent's own cgroup");
        let names = vec![spell(NAMED_BY_PATH, relative.iter().rev())?];
        Ok(Self { label: Label::new(Text::from(cgroup.path())), place: Place::Cgroup(cgroup), names })
    }

    fn of_unit(unit: Unit, root: &Cgroup) -> Result<Self> {
        let manager = unit.manager();
        let spell_unit = |name: String| spell(NAMED_BY_UNIT, [&name].into_iter().chain(&manager).map(OsStr::new));
        let names = unit.directory_names().map(spell_unit).collect::<Result<_>>()?;
        Ok(Self { label: Label::new(&unit), place: Place::Unit { unit, root: root.clone() }, names })
    }

    pub fn label(&self) -> &Label {
        &self.label
    }

    /// The names under which the kernel will recognise a new cgroup as this scope.
    pub(super) fn names(&self) -> &[CgroupName] {
        &self.names
    }

    /// Those that exist now.
    pub fn cgroups(&self) -> Vec<Cgroup> {
        match &self.place {
            Place::Cgroup(cgroup) => Cgroup::at(cgroup.path()).into_iter().collect(),
            Place::Unit { unit, root } => unit.cgroups(root),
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

fn spell<'a>(mark: u8, names: impl Iterator<Item = &'a OsStr>) -> Result<CgroupName> {
    let names: Vec<_> = names.collect();
    let mut bytes: Vec<u8> =
        [mark].into_iter().chain(names.iter().flat_map(|name| [name.as_bytes(), b"\0"].concat())).collect();
    ensure!(
        names.len() <= MAX_SCOPE_DEPTH && bytes.len() < CGROUP_NAME_BYTES,
        "a scope's cgroup may be {MAX_SCOPE_DEPTH} levels deep, with a path of {} bytes: watch one of its parents",
        CGROUP_NAME_BYTES - 2
    );
    bytes.resize(CGROUP_NAME_BYTES, 0);
    Ok(bytes.try_into().expect("it has just been given that length"))
}

#[cfg(test)]
mod tests {
    use super::{Cgroup, Scope};

    #[test]
    fn the_root_cgroup_is_refused_by_any_spelling() {
        let root = Cgroup::root().unwrap();
        for path in ["/".into(), ".".into(), root.path().to_owned(), root.path().join(".")] {
            let error = Scope::of_path(&path, &root).err().unwrap().to_string();
            assert!(error.contains("is the whole machine"), "{error}");
        }
    }
}
