//! How soon an event is committed, and whether a recorder rests when there is none.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use witness::ledger::Ledger;
use witness::recorder::control;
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
    let (recorder, ledger) = (rig.watch(), Ledger::at(rig.ledger()));
    // For each receipt, the time of the first commit that was seen to cover it. This errs on the late side.
    let (mut agent, mut committed, mut turns_left) = (workshop.shell(WORK).start(), vec![Timestamp::now()], 200);
    while turns_left > 0 {
        let last = control::ask(&ledger).unwrap().remove(0).unwrap().last_receipt.unwrap();
        committed.resize(last.sequence as usize + 1, last.time.timestamp());
        turns_left -= u32::from(!agent.is_running());
        std::thread::sleep(Duration::from_millis(5));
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
