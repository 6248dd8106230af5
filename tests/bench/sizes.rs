//! Each kind of input at its usual size and at ten times that. `reading` grows the events, and `claims` the transcript.

use std::fs;

use nix::sys::signal::Signal;
use witness_tests::{Rig, Run, wait_until};

use crate::figures::{milliseconds, row, table};
use crate::reading::{cell, medians};

const USUAL_DAYS: u32 = 10;
const USUAL_RULES: u32 = 30;
const COMMANDS: [&str; 9] = [
    "verify",
    "verify archive",
    "log",
    "bundle",
    "verify witness.bundle",
    "verify chains",
    "rules check rules",
    "replay",
    "replay --rules rules",
];

/// A segment a day and a checkpoint an hour, each with a few commands.
fn record(rig: &Rig, days: u32) {
    let stored = |day| fs::write(rig.work("day"), format!("# {day}\n")).unwrap();
    stored(1);
    let recorder = rig.start(&mut rig.witnessd_here(&["--rules", "day"]));
    for day in 1..=days {
        // Other rules take a new segment, as midnight does.
        stored(day);
        recorder.process.signal(Signal::SIGHUP);
        wait_until("the day has its segment", || rig.segment(day).exists());
        for _hour in 0..24 {
            rig.shell("cat /etc/os-release | wc; ls /etc");
            // Its start is in no segment, however many are searched.
            rig.command("sh").args(["-c", "echo 0 > $0/cgroup.procs; : < day"]).arg(rig.cgroup.path()).succeed();
            rig.witness(&["checkpoint"]).succeed();
        }
    }
    recorder.stop();
}

fn costs(scale: u32) -> Vec<String> {
    let rig = Rig::default();
    record(&rig, scale * USUAL_DAYS);
    rig.witness(&["anchor", "--archive", "archive"]).succeed();
    rig.witness(&["export"]).succeed();
    rig.command("sh").args(["-ec", "cat witness-export/*.jsonl > chains"]).succeed();
    let rule =
        |it| format!("[findings.r{it}]\nwhy = 'x'\nwhen = {{ on = 'read', path = ['/srv/{it}/**', '*.key{it}'] }}\n");
    fs::write(rig.work("rules"), String::from_iter((0..scale * USUAL_RULES).map(rule))).unwrap();
    let mut cells = Vec::from(COMMANDS.map(|command| cell(medians(&rig, command, 3))));
    cells.push(format!("{:.0} ms", milliseconds(|| rig.watch().stop())));
    cells
}

pub fn usual_and_tenfold() {
    let [usual, tenfold] = [1, 10].map(costs);
    let titles = [1, 10].map(|scale| format!("{} days, {} rules", scale * USUAL_DAYS, scale * USUAL_RULES));
    table("Sizes", &["`witness`", &titles[0], &titles[1]]);
    let names =
        COMMANDS.map(|command| format!("`{command}`")).into_iter().chain(["a recorder's start and stop".into()]);
    names.zip(usual.iter().zip(&tenfold)).for_each(|(name, (usual, tenfold))| row(&[&name, usual, tenfold]));
}
