//! Floods. The full-sized one is among the `stress` tests.

use witness_tests::{Rig, Run, assert_has, binary, the};

#[test]
fn a_flood_from_many_threads_loses_nothing() {
    let rig = Rig::default();
    rig.plant_tree(5000);
    let recorder = rig.watch();
    rig.act(&["flood", "64", "5000", "400000"]);
    recorder.stop();
    rig.verify().exits(0);
    assert_eq!(rig.total(&["--path", "./tree"]), 400_000);
}

#[test]
fn what_a_full_ring_loses_is_declared_exactly_and_is_only_ordinary_reads() {
    // Long names fill the ring with few opens, each of which is braked.
    const FILES: u64 = 12_000;
    let rig = Rig::default();
    let deep = rig.work(format!("{}/", "d".repeat(250)).repeat(14));
    rig.plant_tree(FILES as usize);
    std::fs::create_dir_all(&deep).and_then(|()| std::fs::rename(rig.work("tree"), deep.join("tree"))).unwrap();
    rig.file(".ssh/key", "", 0o600);
    let work = |opens: u64| {
        let flood = || {
            rig.inside(binary("actor"))
                .args(["flood", "2", &FILES.to_string(), &opens.to_string()])
                .current_dir(&deep)
                .succeed()
        };
        flood();
        rig.shell(": < .ssh/key; : > written; exec rm written");
        flood();
    };
    let overhead = rig.record(|| work(0)).total();

    let recorder = rig.watch();
    recorder.process.suspend();
    work(FILES);
    recorder.process.resume();
    recorder.stop();

    let gaps = rig.log(&["--kind", "gap"]);
    let recorded = rig.total(&[]) - rig.total(&["--kind", "gap,brake"]);
    assert!(gaps.lost() > 0);
    assert_eq!(recorded + gaps.lost(), 2 * FILES + 2 * overhead);
    assert_eq!(gaps[0]["action"], "agent_receipts.events_dropped");
    for (kind, path) in
        [("exec", "/usr/bin/rm"), ("delete", "./written"), ("open", "./written"), ("open", "./.ssh/key")]
    {
        assert_eq!(rig.total(&["--kind", kind, "--path", path]), 2, "{kind} {path}");
    }
    assert!(the(rig.log(&["--kind", "brake"]))["microseconds"].as_u64() > Some(0));
    let verdict = rig.verify().exits(3).json();
    assert_eq!([&verdict["intact"], &verdict["complete"]], [true, false]);
    assert_has(verdict["reasons"][0].as_str().unwrap(), "the kernel had no room");
}

/// With the ring at least half full, and nobody to drain it. Another scope fills it, and waits for that by itself.
fn microseconds_braked(work: impl FnOnce(&Rig)) -> u64 {
    let (rig, other) = (Rig::default(), Rig::default());
    let recorder = rig.start(rig.witnessd_here(&["--cgroup"]).arg(other.cgroup.path()));
    recorder.process.suspend();
    (0..3).for_each(|_| drop(other.act(&["huge-exec", "5800000"])));
    work(&rig);
    recorder.process.resume();
    recorder.stop();
    rig.verify().exits(0);
    let brakes = rig.log(&["--kind", "brake"]).with("scope", rig.cgroup.path().to_str());
    brakes.field("microseconds").iter().map(|it| it.as_u64().unwrap()).sum()
}

#[test]
fn what_one_hold_cannot_wait_for_is_left_to_the_next_events() {
    let braked = microseconds_braked(|rig| {
        rig.act(&["huge-exec", "3000000"]);
        rig.act(&["seek", "absent", "10"]);
    });
    assert!(braked >= 3_000_000 / 1024 * 200, "{braked}");
}

#[test]
fn long_arguments_that_fill_the_ring_are_cut_and_leave_room_for_execs() {
    let rig = Rig::default();
    let recorder = rig.watch();
    recorder.process.suspend();
    (0..6).for_each(|_| drop(rig.act(&["huge-exec", "6000000"])));
    (0..100).for_each(|_| drop(rig.inside("/bin/echo").succeed()));
    recorder.process.resume();
    recorder.stop();
    assert_eq!(rig.total(&["--kind", "exec", "--program", "echo"]), 100);
    assert!(!rig.log(&["--kind", "gap"]).with("cause", "arguments").is_empty());
}

#[test]
fn long_paths_and_arguments_wait_for_their_bytes() {
    let for_paths = microseconds_braked(|rig| drop(rig.act(&["seek", "absent", "2000"])));
    assert!(for_paths >= 2000 * 4 * 200, "{for_paths}");
    let for_renames = microseconds_braked(|rig| {
        let rename = "for (1..1000) { rename 'absent/' x 200, 'absent/' x 200 }";
        rig.inside("perl").args(["-e", rename]).succeed();
    });
    assert!(for_renames >= 1000 * 3 * 200, "{for_renames}");
    let (argument, execs) = ("a".repeat(100 << 10), 50);
    let for_arguments = microseconds_braked(|rig| {
        (0..execs).for_each(|_| drop(rig.inside("/bin/true").arg(&argument).succeed()));
    });
    assert!(for_arguments >= execs * 100 * 200, "{for_arguments}");
}

#[test]
fn a_flood_through_io_uring_is_braked_and_leaves_room_for_execs() {
    let rig = Rig::default();
    let recorder = rig.watch();
    recorder.process.suspend();
    rig.act(&["uring-flood", "12000"]);
    rig.inside("/bin/true").succeed();
    recorder.process.resume();
    recorder.stop();
    assert!(rig.log(&["--kind", "gap"]).lost() > 0);
    assert!(the(rig.log(&["--kind", "brake"]))["microseconds"].as_u64() > Some(500_000));
    the(rig.log(&["--kind", "exec"]).on("/bin/true"));
}
