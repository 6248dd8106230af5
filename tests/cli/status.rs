//! What the recorder tells its operator, and what it keeps of root.

use serde_json::json;
use witness_tests::{Events, Mount, Rig, Run, STRANGER, as_user, assert_fields, assert_has, the};

#[test]
fn status_says_what_is_watched_and_how_it_goes_to_those_who_may_read_the_ledger() {
    let rig = Rig::default();
    let recorder = rig.start(rig.witnessd_here(&[]).env("SUDO_UID", STRANGER.to_string()));
    rig.mark("file");
    witness_tests::wait_until("the exit is committed", || !rig.log(&["--kind", "exit"]).is_empty());
    let text = rig.witness_as(STRANGER, &["status"]).succeed();
    for part in [rig.cgroup.path().to_str().unwrap(), "Hooks", "a second", "Lag", "Losses       none", "of segment 1"] {
        assert_has(&text, part);
    }
    let expected =
        json!({"pid": recorder.process.pid(), "scopes": [rig.cgroup.path()], "events": rig.total(&[]), "lost": 0});
    assert_fields(&rig.witness(&["status", "--json"]).finish().json(), expected);
    rig.witness_as(STRANGER + 1, &["status"]).finish().refuses(2, "join the group `witness`");
    recorder.process.suspend();
    rig.witness(&["status"]).finish().refuses(1, "is stopped or stuck");
    drop(recorder);
    rig.witness(&["status"]).finish().refuses(3, "no recorder is writing");
}

#[test]
fn every_thread_of_a_recorder_keeps_only_what_it_needs_to_hash_programs() {
    const READ_ANYTHING_AND_PTRACE: &str = "0000000000080004";
    let rig = Rig::default();
    let recorder = rig.watch();
    let threads = std::fs::read_dir(format!("/proc/{}/task", recorder.process.pid())).unwrap();
    for thread in threads.map(|thread| std::fs::read_to_string(thread.unwrap().path().join("status")).unwrap()) {
        ["CapPrm", "CapEff", "CapBnd"]
            .iter()
            .for_each(|set| assert_has(&thread, &format!("{set}:\t{READ_ANYTHING_AND_PTRACE}")));
        assert_has(&thread, "NoNewPrivs:\t1");
    }
}

#[test]
fn doctor_warns_of_an_agent_that_is_root_and_names_the_fix_for_each_fault() {
    let rig = Rig::default();
    let examine = |code| Events::parse(&rig.witness(&["doctor", "--json"]).finish().exits(code).stdout);
    let _recorder = rig.watch();
    let _harmless = as_user(rig.inside("sleep").arg("1000"), STRANGER).start();
    assert_eq!(the(examine(0).with("check", "agent"))["health"], "ok");
    let _root = rig.inside("sleep").arg("1000").start();
    assert_has(
        the(examine(0).with("check", "agent").with("health", "warning"))["text"].as_str().unwrap(),
        "an account of its own",
    );
    assert_has(&rig.witness_as(STRANGER, &["doctor"]).finish().exits(1).stdout, "use sudo");
    let _no_btf = Mount::tmpfs("4k", "/sys/kernel/btf");
    assert_has(the(examine(1).with("health", "fault"))["text"].as_str().unwrap(), "CONFIG_DEBUG_INFO_BTF");
}

#[test]
fn hooks_that_do_not_see_the_canary_are_not_called_watching() {
    let rig = Rig::default();
    // With no room for files, the canary cannot do its part.
    let _cramped = Mount::new(&["-t", "tmpfs", "-o", "nr_inodes=2", "none"], rig.path("cramped"));
    rig.witnessd_here(&[]).env("TMPDIR", rig.path("cramped")).finish().refuses(2, "the canary failed");
    assert!(!rig.ledger().exists());
}

#[test]
fn a_recorder_gives_back_the_memory_that_it_needed_to_start() {
    let rig = Rig::default();
    let kilobytes = rig.watch().process.status("RssAnon");
    assert!(kilobytes.trim_end_matches(" kB").parse::<u32>().unwrap() < 30_000, "{kilobytes}");
}
