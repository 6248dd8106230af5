use std::fs;

use witness_tests::{Cgroup, Rig, Run, the};

#[test]
fn nothing_from_beside_the_scope_is_recorded() {
    let rig = Rig::default();
    // Its name starts with the scope's own.
    let neighbour = Cgroup::create(rig.cgroup.path().with_extension("neighbour"));
    let events = rig.record(|| {
        for mut shell in [neighbour.command("/bin/sh"), rig.command("/bin/sh")] {
            shell.args(["-c", "cat /etc/passwd | wc; cat /missing; :"]).succeed();
        }
    });
    assert!(events.is_empty(), "{events:#?}");
}

#[test]
fn child_cgroups_are_watched_whenever_they_were_made() {
    let rig = Rig::default();
    let before = Cgroup::create(rig.cgroup.path().join("before"));
    let events = rig.record(|| {
        let deep = Cgroup::create(rig.cgroup.path().join("after/".repeat(40)));
        before.command("/bin/true").arg("before").succeed();
        deep.command("/bin/true").arg("deep").succeed();
    });
    assert_eq!(events.kind("exec").iter().map(|exec| &exec["argv"][1]).collect::<Vec<_>>(), ["before", "deep"]);
}

#[test]
fn a_cgroup_that_is_made_again_is_watched_from_its_first_exec() {
    let rig = Rig::default();
    let events = rig.record(|| {
        for life in 0..20 {
            fs::remove_dir(rig.cgroup.path()).unwrap();
            fs::create_dir(rig.cgroup.path()).unwrap();
            rig.inside("/bin/true").arg(life.to_string()).succeed();
        }
    });
    for life in 0..20 {
        the(events.kind("exec").such(|exec| exec["argv"][1] == life.to_string()));
    }
}
