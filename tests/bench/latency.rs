//! How soon an event is committed, and whether a recorder rests when there is none.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use witness_tests::Run;

use crate::figures::{AGAINST_TARGETS, Samples, at_most, table};
use crate::recorder::{wake_ups, whole};
use crate::workloads::Workshop;

/// A trickle of commands, and now and then a burst of reads.
const WORK: &str = "for i in $(seq 300); do cat /etc/passwd > note-$i; sleep 0.0$((i % 7)); \
    [ $((i % 50)) != 0 ] || grep -r 'no such words' sources || :; done";

pub fn from_event_to_commit() {
    let workshop = Workshop::new();
    let rig = &workshop.rig;
    rig.command("sync").succeed();
    let recorder = rig.watch();
    let mut heads =
        fs::read_dir(rig.keys().join("heads")).unwrap().map(|entry| entry.unwrap().path().join("00000001.json"));
    let head = heads.find(|head| head.exists()).unwrap();
    // A head is written after its receipts are durable, so this errs on the late side.
    let (mut agent, mut committed, mut turns_left) = (workshop.shell(WORK).start(), vec![Timestamp::now()], 200);
    while turns_left > 0 {
        let signed: Value = serde_json::from_slice(&fs::read(&head).unwrap()).unwrap();
        committed.resize(signed["head"]["end"]["sequence"].as_u64().unwrap() as usize + 1, Timestamp::now());
        turns_left -= u32::from(!agent.is_running());
        std::thread::sleep(Duration::from_millis(1));
    }
    std::thread::sleep(Duration::from_secs(3));
    let before = wake_ups(&recorder.process);
    std::thread::sleep(Duration::from_secs(10));
    let woken = wake_ups(&recorder.process) - before;
    recorder.stop();
    whole(rig);

    let receipts = rig.log(&["--receipts"]);
    let when: HashMap<_, _> = receipts.iter().map(|receipt| &receipt["id"]).zip(&committed[1..]).collect();
    let mut seen = std::collections::HashSet::new();
    let events = rig.log(&[]);
    let firsts = events
        .iter()
        .filter(|event| event["access"] != "read" || seen.insert((&event["pid"], &event["path"], &event["error"])));
    let waits = Samples::from_iter(firsts.map(|event| {
        let time: Timestamp = event["time"].as_str().unwrap().parse().unwrap();
        when[&event["receipt"]].duration_since(time).as_secs_f64() * 1e3
    }));
    table("From event to commit", AGAINST_TARGETS);
    at_most("half of all events", waits.median(), 50.0, "ms");
    at_most("99% of them", waits.quantile(0.99), 50.0, "ms");
    at_most("wake-ups in 10 idle seconds", woken as f64, 0.0, "");
}
