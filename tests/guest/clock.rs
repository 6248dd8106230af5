use nix::sys::time::TimeSpec;
use nix::time::{ClockId, clock_gettime, clock_settime};
use witness_tests::{Run, assert_has, the, wait_until};

use crate::rig;

const DAY: i64 = 86_400;

fn now() -> i64 {
    clock_gettime(ClockId::CLOCK_REALTIME).unwrap().tv_sec()
}

fn set_clock(seconds: i64) {
    clock_settime(ClockId::CLOCK_REALTIME, TimeSpec::new(seconds, 0)).unwrap();
}

#[test]
fn an_idle_recorder_starts_a_new_segment_at_midnight() {
    let rig = rig();
    let midnight = (now() / DAY + 1) * DAY;
    set_clock(midnight - 600);
    let recorder = rig.watch();
    set_clock(midnight - 5);
    rig.mark("before");
    wait_until("the segment rolls", || rig.segment(2).exists());
    rig.mark("after");
    recorder.stop();
    assert_has(&rig.witness(&["verify"]).succeed(), "in 2 segments");
    assert_eq!(rig.events().kind("exec").len(), 2);
}

#[test]
fn a_step_back_of_the_clock_is_recorded_and_the_order_holds() {
    let rig = rig();
    set_clock(now() / DAY * DAY + DAY + DAY / 2);
    let events = rig.record(|| {
        rig.mark("first");
        set_clock(now() - 3600);
        rig.mark("second");
    });
    let step = the(events.kind("clock"))["microseconds"].as_i64().unwrap();
    assert!((-3_602_000_000..-3_599_000_000).contains(&step), "{step}");
    let made = events.flagged("created");
    assert_eq!(made.field("path"), ["first", "second"].map(|name| serde_json::json!(rig.work(name))));
    assert!(made[1]["time"].as_str() < made[0]["time"].as_str());
    let log = rig.witness(&["log"]).succeed();
    assert_has(&log, "the clock was stepped back");
    assert!(log.find("> first").unwrap() < log.find("> second").unwrap(), "{log}");
}
