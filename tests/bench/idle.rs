//! How fast the ledger of a real OpenClaw grows while nobody talks to it.

use serde_json::Value;
use witness_tests::{Events, Rig, Run, provided};

use crate::figures::{AGAINST_TARGETS, at_most, rounded, table};
use crate::recorder::{ledger_bytes, whole};

/// After a conversation OpenClaw does some things for the first time. That much of a day is counted once.
const SETTLING_SECONDS: i64 = 660;
/// Twice as long as repeats wait. It stands for the rest of the day.
const STEADY_SECONDS: i64 = 1200;
/// The rig would wait as long before the conversation as after it.
const SKIP_FIRST_WAIT: &str =
    r#"() { if [ "$1" = "$IDLE" ] && [ -z "${waited-}" ]; then waited=1; else command sleep "$1"; fi; }"#;

pub fn openclaw() {
    let (rig, work) = (Rig::default(), provided("WITNESS_OPENCLAW"));
    let recorder = rig.watch();
    let mut run = rig.command(provided("WITNESS_SHARED").join("openclaw/rig/run.sh"));
    run.arg(&work).arg("idle").env("IDLE", (SETTLING_SECONDS + STEADY_SECONDS).to_string());
    run.env("BASH_FUNC_sleep%%", SKIP_FIRST_WAIT).env("CGROUP", rig.cgroup.path()).succeed();
    recorder.stop();
    whole(&rig);

    let marks = Events::parse(&std::fs::read_to_string(work.join("out/idle/marks.jsonl")).unwrap());
    let at = |label| (marks.with("label", label).field("t").last().and_then(Value::as_f64).unwrap() * 1e6) as i64;
    let stored = |from: i64, until: i64| {
        let query = "SELECT total(length(totals) + length(receipts) + length(bodies) + length(sealed)) \
                     FROM batches WHERE last_time BETWEEN ?1 AND ?2";
        let segments = (1..).map(|number| rig.segment(number)).take_while(|segment| segment.exists());
        let sum = |segment| {
            rusqlite::Connection::open(segment).unwrap().query_one(query, [from, until], |row| row.get::<_, f64>(0))
        };
        segments.map(|segment| sum(segment).unwrap()).sum::<f64>()
    };
    // With its share of the files' own overhead.
    let megabytes = |from, until| stored(from, until) * ledger_bytes(&rig) / stored(0, i64::MAX) / 1e6;
    let settled = at("idle") + SETTLING_SECONDS * 1_000_000;
    let periods = (86_400 - SETTLING_SECONDS) as f64 / STEADY_SECONDS as f64;
    let (first, steady) = (megabytes(at("idle"), settled), megabytes(settled, at("shutdown")));
    table(&format!("An idle OpenClaw: {} MB to settle, then {} MB", rounded(first), rounded(steady)), AGAINST_TARGETS);
    at_most("ledger", first + steady * periods, 2.0, "MB a day");
}
