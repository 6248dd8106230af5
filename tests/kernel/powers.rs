use serde_json::json;
use witness_tests::{Rig, Run, STRANGER, as_user, assert_fields, the};

#[test]
fn uids_tracing_signals_mounts_and_bpf_are_recorded_with_their_results() {
    let rig = Rig::default();
    std::fs::create_dir(rig.work("point")).unwrap();
    let outsider = rig.command("sleep").arg("1000").start();
    let events = rig.record(|| drop(rig.act(&["powers", &outsider.pid().to_string()])));
    let (done, refused) = (events.with("status", "success"), events.with("error", "EPERM"));
    assert_eq!(done.kind("signal").field("signal"), [libc::SIGURG, libc::SIGWINCH]);
    let signal = the(done.with("signal", libc::SIGURG));
    assert_fields(
        &signal,
        json!({"signal": libc::SIGURG, "target_pid": outsider.pid(), "target_program": "/usr/bin/sleep"}),
    );
    assert_eq!(the(done.kind("trace"))["target_pid"], outsider.pid());
    assert_eq!(the(done.kind("mount").on(rig.work("point")))["source"], "scratch");
    the(done.kind("unmount").on(rig.work("point")));
    assert_eq!(the(done.kind("bpf"))["command"], "map-create");
    assert_eq!(the(done.kind("setuid"))["new_uid"], STRANGER);
    assert_eq!(refused.with("uid", STRANGER).field("kind"), ["signal", "trace", "mount", "unmount", "setuid"]);
}

#[test]
fn a_signal_to_the_recorder_is_recorded() {
    let rig = Rig::default();
    let recorder = rig.watch();
    let pid = recorder.process.pid();
    as_user(rig.inside("sh").args(["-c", &format!("kill -9 {pid}")]), STRANGER).finish().exits(1);
    rig.shell(&format!("kill -TERM {pid}"));
    recorder.stop();
    let signals = rig.events().kind("signal").with("target_pid", pid);
    assert_fields(&signals[0], json!({"signal": libc::SIGKILL, "error": "EPERM"}));
    assert_fields(&signals[1], json!({"signal": libc::SIGTERM, "error": null}));
}

#[test]
fn an_exec_that_gains_a_uid_is_marked() {
    let rig = Rig::default();
    rig.command("install").args(["-m", "4755", "-o", "61235", "/bin/true", "raised"]).succeed();
    let events = rig.record(|| drop(as_user(rig.inside("sh").args(["-c", "./raised; :"]), STRANGER).succeed()));
    assert_fields(&the(events.execs().flagged("setuid")), json!({"path": rig.work("raised"), "uid": 61_235}));
}
