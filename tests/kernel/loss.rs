use std::fs;

use nix::sys::signal::Signal;
use witness_tests::{Rig, assert_has};

#[test]
fn what_a_full_ring_loses_is_declared_exactly() {
    const OPENS: u64 = 500_000;
    let rig = Rig::default();
    fs::create_dir(rig.work("tree")).unwrap();
    fs::write(rig.work("tree/0"), "").unwrap();
    let flood = |opens: u64| rig.act(&["flood", "2", "1", &opens.to_string()]);
    let overhead = rig.record(|| drop(flood(0))).total();

    let recorder = rig.watch();
    recorder.process.suspend();
    flood(OPENS);
    recorder.process.signal(Signal::SIGCONT);
    recorder.stop();

    let events = rig.events();
    let (gaps, recorded) = (events.kind("gap"), events.such(|event| event["kind"] != "gap").total());
    let declared: u64 = gaps.iter().map(|gap| gap["lost"].as_u64().unwrap()).sum();
    assert!(declared > 0);
    assert_eq!(recorded + declared, OPENS + 2 * overhead);
    assert_eq!(gaps[0]["action"], "agent_receipts.events_dropped");
    let verdict = rig.verify().exits(3).json();
    assert_eq!([&verdict["intact"], &verdict["complete"]], [true, false]);
    assert_has(verdict["reasons"][0].as_str().unwrap(), "the kernel had no room");
}
