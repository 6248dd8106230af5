//! Ties the boot clock, which the probes read, to wall time.

use nix::time::{ClockId, clock_gettime};

use crate::event::{Detail, Event, Time};

/// Smaller differences come from the delay between reading the two clocks. Following them would reorder events.
const TOLERANCE_MICROSECONDS: i64 = 1000;

pub struct Clock {
    booted: i64,
}

impl Default for Clock {
    fn default() -> Self {
        Self { booted: booted() }
    }
}

impl Clock {
    /// Follows a step of the wall clock, and returns the event that records it.
    pub fn synchronise(&mut self) -> Option<Event> {
        let microseconds = Some(booted() - self.booted).filter(|step| step.abs() > TOLERANCE_MICROSECONDS)?;
        self.booted += microseconds;
        Some(Event::new(Time::now(), None, Detail::Clock { microseconds }))
    }

    pub fn wall(&self, nanoseconds_since_boot: u64) -> Time {
        Time(self.booted + (nanoseconds_since_boot / 1000).cast_signed())
    }
}

fn booted() -> i64 {
    let microseconds = || (since_boot() / 1000).cast_signed();
    loop {
        let (before, wall, after) = (microseconds(), Time::now().0, microseconds());
        // Otherwise we were preempted between the readings.
        if after - before < TOLERANCE_MICROSECONDS / 2 {
            return wall - after;
        }
    }
}

/// In nanoseconds.
pub fn since_boot() -> u64 {
    let time = clock_gettime(ClockId::CLOCK_BOOTTIME).expect("every supported kernel has a boot clock");
    std::time::Duration::from(time).as_nanos() as u64
}
