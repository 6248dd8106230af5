use std::fs;

use serde_json::json;
use witness_tests::{Cgroup, Puppet, Rig, Run, as_user, assert_fields, binary, the};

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
    assert!(events.is_empty(), "{events:?}");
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
        the(events.kind("exec").such(|exec| exec["argv"][1] == *life.to_string()));
    }
}

#[test]
fn a_process_that_leaves_its_cgroup_stays_watched_and_the_move_is_an_event() {
    let rig = Rig::default();
    let outside = Cgroup::create(rig.cgroup.path().with_extension("outside"));
    let (child, away) = (rig.cgroup.path().join("child"), outside.path().display());
    let events = rig.record(|| {
        let child = child.display();
        rig.shell(&format!("mkdir {child}; echo 0 > {child}/cgroup.procs; echo 0 > {away}/cgroup.procs; touch moved"));
        rig.act(&["clone-into", &away.to_string()]);
        outside.command("/bin/false").finish();
    });
    let named = |cgroup: &std::path::Path| format!("/{}", cgroup.strip_prefix(Cgroup::mount()).unwrap().display());
    let moves = events.kind("move");
    assert_eq!(moves.field("cgroup"), [named(&child), named(outside.path()), named(outside.path())]);
    assert_eq!(moves.flagged("outside")[..], moves[1..]);
    assert_eq!(the(events.on(rig.work("moved")))["scope"], json!(rig.cgroup.path()));
    the(events.execs().on("/bin/true"));
    assert!(events.on("/bin/false").is_empty());
}

#[test]
fn each_of_several_scopes_labels_its_own_events() {
    // No other test has processes with this uid.
    let uid = 70_000 + std::process::id() % 10_000;
    let rig = Rig::default();
    let inner = Cgroup::create(rig.cgroup.path().join("inner"));
    let events = rig.record_with(&["--cgroup", inner.path().to_str().unwrap(), "--user", &uid.to_string()], || {
        rig.inside("/bin/true").arg("outer").succeed();
        inner.command("/bin/true").arg("inner").succeed();
        as_user(rig.command("/bin/true").arg("user"), uid).succeed();
        as_user(rig.command("/bin/true").arg("another user"), uid + 10_000).succeed();
    });
    assert_eq!(
        events.execs().field("scope"),
        [json!(rig.cgroup.path()), json!(inner.path()), json!(format!("uid:{uid}"))]
    );
    for (typed, word) in
        [(rig.cgroup.path().to_str().unwrap(), "outer"), ("inner", "inner"), (&uid.to_string(), "user")]
    {
        assert_fields(&the(rig.log(&["--scope", typed]).execs()), json!({"argv": ["/bin/true", word]}));
    }
    rig.witness(&["log", "--scope", "other"]).finish().refuses(2, "the ledger has no scope called other");
}

#[test]
fn a_recorder_inside_its_own_scope_does_not_record_itself() {
    let rig = Rig::default();
    let recorder = rig.start(rig.inside(binary("witnessd")).arg("--cgroup").arg(rig.cgroup.path()));
    rig.mark("file");
    recorder.stop();
    let events = rig.events();
    assert!(events.with("pid", the(events.execs())["pid"].clone()) == events, "{events:?}");
}

#[test]
fn a_sender_of_claims_that_has_exited_before_the_recorder_looks_is_still_known() {
    let rig = Rig::default();
    let recorder = rig.start(&mut rig.witnessd_here(&["--claims-socket", "claims"]));
    recorder.process.suspend();
    let pid = {
        let mut hook = Puppet::of(&rig);
        hook.connect().say(json!({}));
        hook.process.pid()
    };
    recorder.process.resume();
    recorder.stop();
    assert_eq!(the(rig.events().kind("claim"))["pid"], pid);
}
