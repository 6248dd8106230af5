//! What keeps a large ledger quick to read and small must not change any answer.

use std::process::Stdio;

use witness_tests::{Rig, Run, assert_has, the};

#[test]
fn the_summary_of_a_large_ledger_is_that_of_reading_it_all_and_lists_early_gaps() {
    let rig = Rig::default();
    rig.plant_tree(50_000);
    rig.watch().stop();
    rig.shell(": while nobody watches");
    for segment in ["one", "two"] {
        let recorder = rig.watch();
        rig.mark(&format!("early-{segment}"));
        (0..4).for_each(|_| drop(rig.act(&["flood", "1", "50000", "50000"])));
        rig.mark(&format!("drained-{segment}"));
        rig.mark(&format!("late-{segment}"));
        recorder.stop();
    }
    // Both lie within a row, and the second within a flood.
    let since = the(rig.log(&["--path", "early-one"]))["time"].as_str().unwrap().to_owned();
    let until = rig.log(&["--path", "./tree/12345"])[6]["time"].as_str().unwrap().to_owned();
    for period in [&[][..], &["--since", &since], &["--until", &until], &["--since", &since, "--until", &until]] {
        let log = |options: &[&str]| rig.witness(&["log"]).args(period).args(options).succeed();
        let (brief, whole) = (log(&[]), log(&["--all"]));
        let (summary, latest) = brief.split_once("\n\n").unwrap();
        assert_eq!(summary, whole.split("\n\n").next().unwrap(), "{period:?}");
        assert_eq!(summary.contains("no recorder was watching"), !period.contains(&"--since"));
        assert_eq!(latest.contains("changed late-two"), !period.contains(&"--until"));
        assert_has(latest, "$ : > late-one\n");
        assert!(latest.contains("changed late-one\n"), "a light command among heavy ones is whole: {latest}");
        assert_has(latest, "not all of it was read");
        assert_has(&whole, "late-one");
    }
}

#[test]
fn a_read_is_recorded_at_once_and_its_repeats_as_one_count() {
    let rig = Rig::default();
    let polled = rig.file("polled", "", 0o644);
    let events = rig.record(|| {
        let script = ": < polled; : > first; read _; for i in 1 2 3; do : < polled; : > then-$i; sleep 0.1; done";
        let mut agent = rig.inside("sh").args(["-c", script]).stdin(Stdio::piped()).start();
        rig.await_path("first");
        the(rig.events().on(&polled));
        drop(agent.0.stdin.take());
        agent.wait();
    });
    let reads = events.on(&polled);
    assert_eq!((reads.len(), &reads[1]["count"]), (2, &3.into()));
    let time_of = |name: &str| the(events.on(rig.work(name)))["time"].as_str().unwrap().to_owned();
    let (first, last) = (reads[1]["time"].as_str().unwrap(), reads[1]["last"].as_str().unwrap());
    assert!(*first < *time_of("then-1") && *time_of("then-2") < *last && *last < *time_of("then-3"));
}
