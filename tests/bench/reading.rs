//! Each reading command, on ledgers that a real recorder wrote.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use witness_tests::{Rig, Run};

use crate::figures::{AGAINST_TARGETS, Samples, at_least, at_most, milliseconds, rounded, row, table};
use crate::recorder::{ledger_bytes, resident_megabytes, whole};
use crate::workloads::Workshop;

const SIZES: [f64; 3] = [1e4, 1e6, 1e7];
/// A search of a tree, and a short process for every hundred files.
const ROUND: &str = r#"grep -rlm1 '' "$0"; actor exec-loop /bin/true $(($1 / 100))"#;
/// `ID` stands for that of the last exec.
const COMMANDS: [&str; 12] = [
    "log",
    "log --since 1s",
    "log --path Cargo.lock",
    "log --receipts",
    "log --json",
    "show ID",
    "verify",
    "export --output exported",
    "replay",
    "checkpoint",
    "bundle",
    "verify witness.bundle",
];

/// Milliseconds until the first 40 lines and until the end, and the most megabytes resident.
fn run(rig: &Rig, command: &str) -> [f64; 3] {
    let mut timed = rig.command("/usr/bin/time");
    timed.args(["-f", "%M", "-o", "resident"]).arg(witness_tests::binary("witness")).args(command.split(' '));
    let mut first_screen = 0.0;
    let all = milliseconds(|| {
        let mut reader = timed.stdout(Stdio::piped()).stderr(Stdio::null()).start();
        let mut output = BufReader::new(reader.0.stdout.take().unwrap());
        first_screen = milliseconds(|| (&mut output).lines().take(40).for_each(drop));
        std::io::copy(&mut output, &mut std::io::sink()).unwrap();
        assert!(reader.0.wait().unwrap().success(), "{command}");
    });
    [
        first_screen,
        all,
        std::fs::read_to_string(rig.work("resident")).unwrap().trim().parse::<f64>().unwrap() * 1024.0 / 1e6,
    ]
}

pub fn medians(rig: &Rig, command: &str, rounds: usize) -> [f64; 3] {
    let runs = Vec::from_iter((0..rounds).map(|_| run(rig, command)));
    [0, 1, 2].map(|figure| Samples::from_iter(runs.iter().map(|run| run[figure])).median())
}

pub fn cell([_, milliseconds, megabytes]: [f64; 3]) -> String {
    format!("{} ms, {} MB", rounded(milliseconds), rounded(megabytes))
}

pub fn on_ledgers_of_each_size() {
    let workshop = Workshop::new();
    let (rig, mut resident) = (&workshop.rig, 0f64);
    let (mut times, mut last) = (COMMANDS.map(|_| Vec::new()), [[0.0; 3]; COMMANDS.len()]);
    let (mut sizes, mut events) = (Vec::new(), 0.0);
    for size in SIZES {
        let recorder = rig.watch();
        let (tree, files) = if size < 1e5 { ("sources/libc", 500) } else { ("sources", workshop.files) };
        let recorded = || rig.witness(&["status", "--json"]).finish().json()["events"].as_f64().unwrap();
        while events + recorded() < size {
            workshop.shell(ROUND).args([tree, &files.to_string()]).succeed();
            resident = resident.max(resident_megabytes(&recorder.process));
        }
        recorder.stop();
        let receipts;
        (receipts, events) = whole(rig);
        sizes.push(format!("{events} events, {receipts} receipts, {} MB", rounded(ledger_bytes(rig) / 1e6)));
        let execs = rig.log(&["--kind", "exec", "--program", "actor"]);
        let id = execs.last().unwrap()["receipt"].as_str().unwrap();
        for (index, command) in COMMANDS.iter().enumerate() {
            let rounds =
                if size > 1e6 && !matches!(*command, "log" | "verify") && !command.contains("--path") { 1 } else { 3 };
            last[index] = medians(rig, &command.replace("ID", id), rounds);
            times[index].push(cell(last[index]));
        }
    }
    table("Reading", &["`witness`", &sizes[0], &sizes[1], &sizes[2]]);
    for (command, times) in COMMANDS.iter().zip(&times) {
        row(&[&format!("`{command}`"), &times[0], &times[1], &times[2]]);
    }
    let [log, _, search, _, _, _, verify, ..] = last;
    table("On the largest ledger", AGAINST_TARGETS);
    at_most("`log`, first screen", log[0], 100.0, "ms");
    at_most("`log --path`", search[1] / 1e3, 3.0, "s");
    at_least("`verify`", events / verify[1] / 1e3, 3.0, "million events a second");
    at_most("`verify`, resident", verify[2], 64.0, "MB");
    at_most("the recorder, resident beside the ring", resident, 50.0, "MB");
}
