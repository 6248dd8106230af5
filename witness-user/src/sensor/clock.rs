//! Ties the boot clock, which the probes read, to wall time.

use nix::time::{ClockId, clock_gettime};

use crate::event::Time;

/// Smaller differences come from the delay between reading the two clocks. Following them would reorder events.
const TOLERANCE_MICROSECONDS: i64 = 1000;

#[derive(Default)]
pub struct Clock {
    booted: i64,
}

impl Clock {
    /// Follows a step of the wall clock.
    pub fn synchronise(&mut self) {
        let booted = loop {
            let (before, wall, after) = (since_boot(), Time::now().0, since_boot());
            // Otherwise we were preempted between the readings.
            if after - before < TOLERANCE_MICROSECONDS / 2 {
                break wall - after;
            }
        };
        if (booted - self.booted).abs() > TOLERANCE_MICROSECONDS {
            self.booted = booted;
        }
    }

    pub fn wall(&self, nanoseconds_since_boot: u64) -> Time {
        Time(self.booted + (nanoseconds_since_boot / 1000).cast_signed())
    }
}

fn since_boot() -> i64 {
    let time = clock_gettime(ClockId::CLOCK_BOOTTIME).expect("every supported kernel has a boot clock");
    time.tv_sec() * 1_000_000 + time.tv_nsec() / 1000
}
