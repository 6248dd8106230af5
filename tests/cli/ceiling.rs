//! The ledger's ceiling: what is given up as it comes near, and what never is.

use std::fs::File;

use nix::fcntl::{FallocateFlags, fallocate};
use witness_tests::{Events, Rig, Run, Server, assert_has, the, wait_until};

const CEILING: [&str; 2] = ["--max-disk", "100MB"];

fn status(rig: &Rig) -> serde_json::Value {
    rig.witness(&["status", "--json"]).finish().json()
}

/// Each read has a finding, and so is worth the most that a read can be.
#[test]
fn filling_the_ledger_with_reads_does_not_hide_what_comes_next() {
    const READS: u64 = 50_000;
    let (rig, server) = (Rig::default(), Server::saying(""));
    let recorder = rig.start(rig.witnessd_here(&CEILING).env("WITNESS_WEBHOOK", server.url()));
    rig.mark("before");
    rig.act(&["seek", ".ssh", &READS.to_string()]);
    rig.shell("echo > after; rm after; uname");
    wait_until("the ledger is short of room", || !status(&rig)["storage_fault"].is_null());
    assert_has(
        &rig.witness(&["status"]).finish().exits(1).stdout,
        "reads are counted and not stored: raise --max-disk",
    );
    let told = || Events::parse(&server.accepted().join("\n")).kind("disk").field("text");
    wait_until("the webhook has been told", || told().len() >= 2);
    assert_has(told()[0].as_str().unwrap(), "nothing is lost yet");
    // The ceiling counts the live segment's log, which goes when it is closed.
    let bytes: u64 =
        rig.command("du").arg("-sB1").arg(rig.ledger()).succeed().split('\t').next().unwrap().parse().unwrap();
    assert!((80_000_000..90_000_000).contains(&bytes), "{bytes}");
    recorder.stop();

    assert_eq!(rig.verify().exits(3).json()["intact"], true);
    let others = rig.log(&["--kind", "exec,delete,gap"]);
    the(others.kind("delete").on(rig.work("after")));
    the(others.execs().with("program", "/usr/bin/uname"));
    the(rig.log(&["--path", "./before"]));
    let (stored, lost) = (rig.total(&["--secrets"]), others.kind("gap").lost());
    assert!(stored < READS && stored + lost >= READS, "{stored} and {lost}");
}

#[test]
fn events_are_given_up_in_order_and_stored_again_once_there_is_room() {
    let rig = Rig::default();
    ["plain", ".hidden/file", ".ssh/id_rsa"].iter().for_each(|name| drop(rig.file(name, "", 0o644)));
    rig.watch().stop();
    let ballast = rig.ledger().join("ballast");
    let steps = [(55, 0), (72, 1), (82, 2), (92, 3), (101, 5), (1, 0)];
    for (megabytes, given_up) in steps {
        fallocate(File::create(&ballast).unwrap(), FallocateFlags::empty(), 0, megabytes * 1_000_000).unwrap();
        let (since, recorder) = (witness_tests::now(), rig.start(&mut rig.witnessd_here(&CEILING)));
        rig.shell("cat plain .hidden/file .ssh/id_rsa; : > written");
        assert_eq!(status(&rig)["storage_warning"].is_string(), megabytes == 55);
        rig.witness(&["status"]).finish().exits(i32::from(given_up > 0));
        recorder.stop();

        let events = rig.log(&["--since", &since]);
        let in_order = ["plain", ".hidden/file", "written", ".ssh/id_rsa"].map(|name| events.on(rig.work(name)));
        let are_stored = Vec::from_iter(in_order.iter().chain([&events.execs()]).map(|it| !it.is_empty()));
        assert_eq!(are_stored, Vec::from_iter((0..5).map(|place| place >= given_up)), "at {megabytes} MB");
        rig.witness(&["verify", "--since", &since]).finish().exits(if given_up > 0 { 3 } else { 0 });
    }
    assert!((1..=7).all(|number| rig.segment(number).exists()));
}
