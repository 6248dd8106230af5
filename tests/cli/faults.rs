//! A disk that fills or fails, and readers that mean harm.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::Signal;
use witness_tests::{Mount, Recorder, Rig, Run, Running, assert_has, the, wait_until};

const OPENS: u64 = 3000;

fn await_trouble(rig: &Rig) {
    wait_until("the recorder is in trouble", || rig.witness(&["status"]).finish().status.code() == Some(1));
}

fn limit_files(rig: &Rig, recorder: &Running, bytes: &str) {
    rig.command("prlimit").args([format!("--fsize={bytes}:"), format!("--pid={}", recorder.pid())]).succeed();
}

/// Ordinary reads may be given up, so long as they are counted. Nothing else may be.
fn is_accounted_for(rig: &Rig, recorder: Recorder) {
    rig.mark("after");
    rig.witness(&["status"]).succeed();
    recorder.stop();
    assert_eq!(rig.verify().exits(3).json()["intact"], true);
    let (events, gaps) = (rig.events(), rig.log(&["--kind", "gap"]));
    assert_eq!(gaps.with("cause", "storage"), gaps);
    let recorded = events.total() - gaps.total() - events.kind("brake").total();
    let unhindered = Rig::default();
    unhindered.plant_tree(OPENS as usize);
    let performed = unhindered.record(|| (unhindered.mark("before"), work(&unhindered), unhindered.mark("after")).0);
    assert!(gaps.lost() >= OPENS);
    assert_eq!(recorded + gaps.lost(), performed.total());
    ["before", "during", "after"].into_iter().for_each(|name| drop(the(events.flagged("created").on(rig.work(name)))));
    assert_eq!(events.execs().len(), performed.execs().len());
}

fn work(rig: &Rig) {
    rig.shell(": > during");
    rig.act(&["flood", "1", &OPENS.to_string(), &OPENS.to_string()]);
}

#[test]
fn a_full_disk_costs_only_ordinary_reads_and_recording_resumes() {
    let rig = Rig::default();
    let _disk = Mount::tmpfs("8m", rig.path("disk"));
    std::os::unix::fs::symlink(rig.path("disk/ledger"), rig.ledger()).unwrap();
    fs::create_dir(rig.path("disk/ledger")).unwrap();
    rig.plant_tree(OPENS as usize);
    let recorder = rig.watch();
    rig.mark("before");
    fs::write(rig.path("disk/filler"), vec![0; 8 << 20]).unwrap_err();
    work(&rig);
    await_trouble(&rig);
    wait_until("the loss is declared", || rig.log(&["--kind", "gap"]).lost() >= OPENS);
    fs::remove_file(rig.path("disk/filler")).unwrap();
    is_accounted_for(&rig, recorder);
}

#[test]
fn while_no_write_succeeds_events_are_kept_or_counted() {
    let rig = Rig::default();
    rig.plant_tree(OPENS as usize);
    let recorder = rig.watch();
    rig.mark("before");
    limit_files(&rig, &recorder.process, "1");
    work(&rig);
    await_trouble(&rig);
    assert_eq!(rig.verify().json()["intact"], true);
    wait_until("the recorder has it all", || {
        rig.witness(&["status", "--json"]).finish().json()["events"].as_u64() > Some(OPENS)
    });
    // It is answered only once the events have been dealt with.
    rig.witness(&["checkpoint"]).finish().refuses(2, "recorder");
    limit_files(&rig, &recorder.process, "unlimited");
    wait_until("a new segment is written", || rig.witness(&["status"]).finish().status.success());
    let starts = rig.log(&["--receipts", "--action", "local.witness.segment.start"]);
    let unstored_from = starts[1]["issuer"]["runtime"]["witness"]["start"]["unstored_from"].as_str().unwrap();
    assert!(Some(unstored_from) <= the(rig.events().on(rig.work("during")))["time"].as_str());
    is_accounted_for(&rig, recorder);
}

#[test]
fn rules_that_come_while_the_disk_fails_get_only_what_they_judged() {
    const REMEMBERS: &str = "[findings.many]\nwhy = 'x'\ncount = 3\nwhen = { on = 'read', path = 'plain-*' }\n";
    let (rig, names) = (Rig::default(), ["first", "second", "third"]);
    let rule = |name| {
        rig.file("rules", &format!("{REMEMBERS}[findings.{name}]\nwhy = 'x'\nwhen = {{ path = 'made-*' }}"), 0o644)
    };
    rule(names[0]);
    // No limit on files holds for a pipe.
    let mut witnessd = rig.witnessd_here(&["--rules", "rules"]);
    let mut process = witnessd.stderr(Stdio::piped()).start();
    let mut said = BufReader::new(process.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    let mut await_line = |part| assert!(said.any(|line| line.contains(part)));
    await_line("witnessd: watching");
    limit_files(&rig, &process, "1");
    rig.shell(": > made-first");
    await_trouble(&rig);
    // Two of these reads are given up, and the third is kept for its finding.
    (1..=3).for_each(|number| drop(rig.file(&format!("plain-{number}"), "", 0o644)));
    rig.shell("cat plain-1 plain-2 plain-3");
    for name in &names[1..] {
        rule(name);
        process.signal(Signal::SIGHUP);
        await_line("reloaded the rules");
        rig.shell(&format!(": > made-{name}"));
    }
    limit_files(&rig, &process, "unlimited");
    process.signal(Signal::SIGTERM);
    assert!(process.wait().success());
    for name in names {
        assert_eq!(the(rig.events().on(rig.work(format!("made-{name}"))))["findings"][0], name);
    }
    the(rig.events().found("many"));
    rig.witness(&["replay"]).finish().exits(3);
}

#[test]
fn no_lock_and_no_client_stalls_the_recorder() {
    let rig = Rig::default();
    let recorder = rig.watch();
    rig.mark("before");
    let whole = libc::flock { l_type: libc::F_RDLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    let lock = |path| {
        let file = File::open(path).unwrap();
        let _some_are_refused = (file.try_lock(), fcntl(&file, FcntlArg::F_OFD_SETLK(&whole)));
        file
    };
    let public = crate::contents(&rig.keys().join("heads")).into_keys().chain([rig.ledger(), rig.keys()]);
    let _locks = Vec::from_iter(crate::contents(&rig.ledger()).into_keys().chain(public).map(lock));
    let socket = rig.control_socket();
    let _deaf_clients = Vec::from_iter((0..200).map(|_| UnixStream::connect(&socket).unwrap()));
    rig.mark("during");
    assert_has(&rig.witness(&["status"]).succeed(), "Recording");
    recorder.stop();
    rig.watch().stop();
    rig.verify().exits(0);
}
