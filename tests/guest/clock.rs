use nix::sys::time::TimeSpec;
use nix::time::{ClockId, clock_gettime, clock_settime};
use witness_tests::{Run, assert_has, wait_until};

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
