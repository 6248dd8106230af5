//! Which units have cgroups now.

use std::collections::BTreeMap;

use super::{Owner, Unit, has_processes, manager_of};
use crate::sensor::cgroup::Cgroup;

/// For a walk that is made while the ring waits. A user can make any number below their own manager.
const FEW: usize = 8192;

#[derive(Default)]
pub struct UnitCgroups(BTreeMap<Unit, Vec<Cgroup>>);

impl UnitCgroups {
    pub fn all(root: &Cgroup) -> Self {
        Self::walk(root, usize::MAX).unwrap_or_default()
    }

    pub fn if_few(root: &Cgroup) -> Option<Self> {
        Self::walk(root, FEW)
    }

    /// A unit is below slices only, so that a cgroup which a user makes inside their own is never taken for a unit of
    /// the system's or of another user's.
    fn walk(root: &Cgroup, mut most: usize) -> Option<Self> {
        let (mut found, mut parents) = (Self::default(), vec![(Owner::System, root.clone())]);
        while let Some((owner, parent)) = parents.pop() {
            for (directory, cgroup) in parent.children() {
                most = most.checked_sub(1)?;
                let name = directory.strip_prefix('_').unwrap_or(&directory);
                match (owner, manager_of(name)) {
                    _ if !has_processes(&directory) => continue,
                    _ if name.ends_with(".slice") => parents.push((owner, cgroup.clone())),
                    (Owner::System, Some(uid)) => parents.push((Owner::User(uid), cgroup.clone())),
                    _ => {}
                }
                found.0.entry(Unit::new(owner, name.to_owned())).or_default().push(cgroup);
            }
        }
        Some(found)
    }

    pub fn of(&self, unit: &Unit) -> &[Cgroup] {
        self.0.get(unit).map_or(&[], Vec::as_slice)
    }

    pub fn units(self) -> impl Iterator<Item = Unit> {
        self.0.into_keys()
    }
}

#[cfg(test)]
mod tests {
    use super::{Cgroup, FEW, Owner, Unit, UnitCgroups};

    #[test]
    fn a_crowd_of_cgroups_ends_the_quick_walk_and_hides_nothing_from_the_whole_one() {
        let directory = tempfile::tempdir().unwrap();
        let (root, manager) = (Cgroup::root().unwrap().child(&directory), directory.path().join("user@9.service"));
        let make = |name: String| std::fs::create_dir_all(manager.join(name)).unwrap();
        let unit = Unit::new(Owner::User(9), "agent.service".into());
        make("app.slice/agent.service".into());
        (3..FEW).for_each(|number| make(format!("{number}.slice")));
        assert_eq!(UnitCgroups::if_few(&root).unwrap().of(&unit).len(), 1);
        make("one more".into());
        assert!(UnitCgroups::if_few(&root).is_none());
        assert_eq!(UnitCgroups::all(&root).of(&unit).len(), 1);
    }
}
