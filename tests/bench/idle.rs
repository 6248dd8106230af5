//! How fast the ledger of a real OpenClaw grows while nobody talks to it.

use serde_json::Value;
use witness_tests::{Events, Rig, Run, provided};

use crate::figures::{AGAINST_TARGETS, at_most, table};
use crate::recorder::{ledger_bytes, whole};

/// Longer than repeats wait. The rig waits this long once to settle, and once more at its end.
const SECONDS: u32 = 660;

pub fn openclaw() {
    let (rig, work) = (Rig::default(), provided("WITNESS_OPENCLAW"));
    let recorder = rig.watch();
    let mut run = rig.command(provided("WITNESS_SHARED").join("openclaw/rig/run.sh"));
    run.arg(&work).arg("idle").env("IDLE", SECONDS.to_string()).env("CGROUP", rig.cgroup.path()).succeed();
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
    let bytes = stored(at("idle"), at("shutdown")) * ledger_bytes(&rig) / stored(0, i64::MAX);
    table("An idle OpenClaw", AGAINST_TARGETS);
    at_most("ledger", bytes / f64::from(SECONDS) * 86_400.0 / 1e6, 2.0, "MB a day");
}
