//! Witness held against tools and data that others wrote.

mod anchors;
mod bundles;
mod emitters;
mod everyday;
mod format;
mod issuers;
mod manual;
mod mcp;
mod metrics;
mod report;
mod servers;
mod shared;
mod shipping;
mod strace;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use witness_tests::{Finished, Rig, Run, charter, provided};

/// An export with every kind of receipt that a recorder writes.
fn export(rig: &Rig) -> PathBuf {
    witness_tests::own_network();
    let recorder = rig.start(&mut rig.witnessd_here(&[
        "--preview",
        "true",
        "--claims-socket",
        "claims",
        "--rules",
        charter::of_each_kind(rig),
    ]));
    charter::cause_each_decision(rig);
    witness_tests::Puppet::of(rig).say_one_of_each(rig);
    rig.shell("ls > listing; echo >> listing; cat missing; perl -e 1; sh -c 'kill $$'; :");
    rig.inside("touch").arg(OsStr::from_bytes(b"\xff\n\x1b\"\xf0\x9f\x98\x80")).succeed();
    ["every-change", "every-socket"].into_iter().for_each(|act| drop(rig.act(&[act])));
    recorder.process.suspend();
    (0..7).for_each(|_| drop(rig.act(&["huge-exec", "5000000"])));
    recorder.process.resume();
    recorder.stop();
    rig.shell(": while nobody watches");
    rig.watch().stop();
    rig.watch().stop();
    for upkeep in [&["keys", "rotate"][..], &["forget", "1"]] {
        rig.witness(upkeep).succeed();
    }
    rig.witness(&["export", "--format", "agent-receipts", "--output", "export"]).succeed();
    rig.work("export")
}

fn python(rig: &Rig, script: &str, arguments: &[PathBuf]) -> Finished {
    rig.command(provided("WITNESS_PYTHON")).args(["-c", script]).args(arguments).finish()
}

#[test]
fn the_agent_receipts_sdk_accepts_an_export_and_not_an_edited_one() {
    let rig = Rig::default();
    let export = [export(&rig)];
    let verify = || python(&rig, include_str!("verify_chains.py"), &export);
    assert_eq!(verify().exits(0).stdout, "complete\n".repeat(5));
    rig.command("sh").args(["-c", "sed -i 's/\"high\"/\"low\"/' export/*.jsonl"]).succeed();
    verify().exits(1);
}
