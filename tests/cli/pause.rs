//! Pausing a scope, and resuming it.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;
use witness_tests::charter::{self, await_pause};
use witness_tests::{Cgroup, Rig, Run, STRANGER, as_user, assert_fields, assert_has, the, wait_until};

const TRIPS: &str = "cat taboo; until [ -e go ]; do sleep 0.05; done";
const TABOO: &str = "reads = { forbid = 'taboo', response = 'pause' }";

fn left(rig: &Rig) -> u64 {
    fs::read_dir(rig.work("tree")).map_or(0, |entries| entries.count() as u64)
}

#[test]
fn a_mass_deletion_is_frozen_and_accounted_for_and_finishes_after_resume() {
    const FILES: u64 = 100_000;
    let rig = Rig::default();
    let _in_memory = witness_tests::Mount::tmpfs("200m", rig.work(""));
    rig.plant_tree(FILES as usize);
    let recorder = rig.start(&mut rig.witnessd_here(&charter::of(&rig, "deleted = { max = 200, response = 'pause' }")));
    let mut rm = rig.inside("rm").args(["-rf", "tree"]).start();
    await_pause(&rig);
    let (gone, events) = (FILES - left(&rig), rig.events());
    assert!(gone < FILES);
    assert_eq!(events.kind("delete").total(), gone);
    assert_fields(&the(events.kind("breach")), json!({"arithmetic": "deleted 201 > 200 in 60 s", "response": "pause"}));
    let pause = the(events.found("charter-pause"));
    assert_eq!(pause["during"]["delete"].as_u64().unwrap_or(0), gone - 201);
    assert!(pause["microseconds"].as_u64().unwrap() > 0 && pause["why"].is_null(), "{pause}");
    wait_until("it alerts", || {
        recorder.said().contains("critical finding") && recorder.said().contains("witness resume")
    });
    assert_has(&rig.witness(&["status"]).succeed(), "until `sudo witness resume`");
    let log = rig.witness(&["log"]).succeed();
    assert_has(&log, "Paused since");
    assert_eq!(
        log.lines().filter(|line| line.contains("; deleted ")).map(|line| line.matches(" in ").count()).sum::<usize>(),
        1,
        "{log}"
    );

    rig.witness_as(STRANGER, &["resume"]).finish().refuses(2, "only root");
    rig.witness(&["resume"]).env("SUDO_UID", "4242").succeed();
    assert!(rm.wait().success() && left(&rig) == 0);
    rig.witness(&["resume"]).finish().refuses(2, "no scope is paused");
    recorder.stop();
    rig.verify().exits(0);
    assert_eq!(rig.total(&["--kind", "delete"]), FILES + 1);
    let login = fs::read_to_string("/proc/self/loginuid").ok().and_then(|uid| uid.parse::<u32>().ok());
    assert_eq!(
        the(rig.log(&["--kind", "resume"]))["uid"],
        login.filter(|uid| ![0, u32::MAX].contains(uid)).unwrap_or(4242)
    );
    assert_eq!(rig.witness(&["replay"]).succeed(), "identical\n");
}

#[test]
fn a_pause_outlives_the_recorder_and_each_thaw_is_a_finding_and_is_undone() {
    let rig = Rig::default();
    let rules = charter::of(&rig, TABOO);
    let freeze = rig.cgroup.path().join("cgroup.freeze");
    std::os::unix::fs::chown(&freeze, Some(STRANGER), None).unwrap();
    let mut recorder = rig.start(&mut rig.witnessd_here(&rules));
    assert_has(
        &rig.witness(&["rules", "check", "rules"]).succeed(),
        "could thaw itself from a charter's pause, since its user owns",
    );
    assert_has(&rig.witness(&["doctor"]).succeed(), "could thaw itself");
    let mut agent = rig.inside("sh").args(["-c", TRIPS]).start();
    await_pause(&rig);
    let thaw = || as_user(rig.command("sh").args(["-c", "echo 0 > $0"]).arg(&freeze), STRANGER).succeed();
    let is_undone = |thaws| {
        wait_until("it is frozen again", || {
            rig.events().found("charter-thaw").len() == thaws && rig.cgroup.is_frozen()
        });
    };
    thaw();
    is_undone(1);

    recorder.process.signal(Signal::SIGKILL);
    recorder.process.wait();
    assert!(rig.cgroup.is_frozen());
    rig.witness(&["resume"]).finish().refuses(2, "start one first");
    thaw();
    let _without_the_charter = rig.watch();
    is_undone(2);
    rig.file("go", "", 0o644);
    rig.witness(&["resume"]).succeed();
    assert!(agent.wait().success());
}

#[test]
fn a_login_session_is_never_frozen_and_nothing_that_is_watched_may_resume() {
    let rig = Rig::default();
    let [session, unit] = ["session-7.scope", "agent.service"].map(|name| Cgroup::create(rig.cgroup.path().join(name)));
    let _recorder = rig.start(&mut rig.witnessd_here(&charter::of(&rig, TABOO)));
    let _person = session.command("sleep").arg("170").start();
    let _agent = unit.command("sh").args(["-c", TRIPS]).current_dir(rig.work("")).start();
    wait_until("it is paused", || !rig.log(&["--kind", "pause"]).is_empty());
    assert_eq!([&rig.cgroup, &session, &unit].map(Cgroup::is_frozen), [false, false, true]);
    assert_has(
        the(rig.log(&["--kind", "pause"]))["why"].as_str().unwrap(),
        "1 of its processes are in a login session",
    );

    let mut resume = session.command(witness_tests::binary("witness"));
    resume.arg("resume").arg("--ledger").arg(rig.ledger()).finish().refuses(2, "nothing that is being watched");
    assert!(unit.is_frozen());
}

#[test]
fn whoever_runs_a_command_is_told_that_it_was_paused() {
    let rig = Rig::default();
    let mut run = rig.inside(witness_tests::binary("witness"));
    run.arg("run").args(charter::of(&rig, TABOO)).args(["--quiet", "--", "sh", "-c", TRIPS]);
    let mut run = run.stderr(fs::File::create(rig.path("said")).unwrap()).start();
    wait_until("it says so", || fs::read_to_string(rig.path("said")).unwrap().contains("paused the command"));
    rig.file("go", "", 0o644);
    rig.witness(&["resume"]).succeed();
    assert!(run.wait().success());
}

#[test]
fn a_login_during_a_pause_is_let_go_and_resume_thaws_all_that_is_left() {
    let rig = Rig::default();
    let unit = Cgroup::create(rig.cgroup.path().join("agent.service"));
    let _recorder = rig.start(&mut rig.witnessd_here(&charter::of(&rig, TABOO)));
    let mut agent = unit.command("sh").args(["-c", TRIPS]).current_dir(rig.work("")).start();
    await_pause(&rig);
    let session = Cgroup::create(rig.cgroup.path().join("session-9.scope"));
    wait_until("the session is let go", || !session.is_frozen());
    session.command("true").succeed();
    assert!(unit.is_frozen());
    rig.file("go", "", 0o644);
    rig.witness(&["resume"]).succeed();
    assert!(agent.wait().success());
}

#[test]
fn a_users_cgroup_is_thawed_even_if_all_that_was_in_it_has_gone() {
    const USER: u32 = 61_808;
    let rig = Rig::default();
    let [option, file] = charter::of(&rig, TABOO);
    let _recorder = rig.start(&mut rig.witnessd(&["--user", &USER.to_string(), option, file]));
    let agent = as_user(rig.inside("bash").args(["-c", ": < taboo; while :; do :; done"]), USER).start();
    await_pause(&rig);
    drop(agent);
    rig.witness(&["resume"]).succeed();
    assert!(!rig.cgroup.is_frozen());
}
