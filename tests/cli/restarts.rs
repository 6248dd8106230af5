use std::thread;

use nix::sys::signal::Signal;
use witness_tests::{Rig, Run, assert_has, the, wait_until};

#[test]
fn clean_restarts_around_an_idle_cgroup_leave_no_gap() {
    let rig = Rig::default();
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGTERM] {
        let mut recorder = rig.watch();
        rig.verify().exits(0);
        rig.shell(":");
        recorder.process.signal(signal);
        assert!(recorder.process.wait().success());
        rig.verify().exits(0);
    }
    assert_eq!(rig.events().kind("exec").len(), 3);
    for command in ["log", "verify"] {
        assert_eq!(rig.witness(&[command]).succeed().matches("Not watched from").count(), 2);
    }
}

#[test]
fn work_between_two_recorders_is_a_gap_that_spoils_only_its_own_time() {
    let rig = Rig::default();
    rig.watch().stop();
    rig.shell(":");
    let recorder = rig.watch();
    rig.mark("after");
    recorder.stop();
    let events = rig.events();
    assert_eq!(the(events.kind("gap"))["cause"], "unwatched");
    rig.verify().exits(3);
    rig.witness(&["verify", "--since", the(events.kind("exec"))["time"].as_str().unwrap()]).succeed();
    assert_has(&rig.witness(&["verify", "--until", "2001-01-01"]).finish().exits(3).stdout, "no recorder was running");
}

#[test]
fn a_crash_keeps_what_was_committed_and_is_declared() {
    let rig = Rig::default();
    let recorder = rig.watch();
    rig.mark("before");
    drop(recorder);
    assert_has(&rig.verify().exits(3).stdout, "ended without warning");
    rig.watch().stop();
    assert_eq!(rig.verify().exits(3).json()["intact"], true);
    assert_eq!(the(rig.events().kind("gap"))["cause"], "crash");
    the(rig.events().on(rig.work("before")));
}

#[test]
fn a_crash_is_not_hidden_by_the_recorder_of_another_scope() {
    let rig = Rig::default();
    drop(rig.watch());
    let after = jiff::Timestamp::now().to_string();
    let other = Rig::default();
    rig.start(rig.witnessd(&["--cgroup"]).arg(other.cgroup.path())).stop();
    assert_has(&rig.witness(&["verify", "--since", &after]).finish().exits(3).stdout, "ended without warning");
}

#[test]
fn a_scope_that_was_left_at_work_is_stated_as_not_watched() {
    let rig = Rig::default();
    let _busy = rig.inside("sleep").arg("1000").start();
    rig.watch().stop();
    for command in ["log", "verify"] {
        assert_has(&rig.witness(&[command]).succeed(), "which may still be at work");
    }
}

#[test]
fn a_live_segment_that_is_removed_is_missed_and_recording_goes_on() {
    let rig = Rig::default();
    let recorder = rig.watch();
    rig.mark("before");
    std::fs::remove_file(rig.segment(1)).unwrap();
    rig.shell(": > after");
    recorder.stop();
    rig.verify().exits(1);
    let log = rig.witness(&["log"]).finish().exits(1);
    assert_has(&log.stderr, "segment 1 is missing");
    assert_has(&log.stdout, "> after");
}

#[test]
fn recorders_that_overlap_share_a_ledger_with_no_gap() {
    let rig = Rig::default();
    let _busy = rig.inside("sleep").arg("1000").start();
    let first = rig.watch();
    let second = rig.watch();
    first.stop();
    rig.mark("file");
    second.stop();
    rig.verify().exits(0);
}

/// The arguments fill the log many times over, and the segment once.
#[test]
fn a_ledger_verifies_while_it_is_written_folded_and_rolled() {
    let rig = Rig::default();
    let recorder = rig.watch();
    thread::scope(|scope| {
        let agent = scope.spawn(|| {
            for round in 0..40 {
                rig.act(&["huge-exec", "4000000"]);
                rig.mark(&format!("round-{round:02}"));
            }
        });
        wait_until("the agent is done", || rig.verify().exits(0).status.success() && agent.is_finished());
    });
    recorder.stop();
    assert!(rig.segment(2).exists());
    assert_has(&rig.witness(&["verify"]).succeed(), "in 2 segments");
    assert_eq!(rig.log(&["--path", "round-"]).len(), 40);
}
