//! How much a scope may say. What is past it is counted, so that no flood fills the disk that events need.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::event::{Label, Time};

const BURST_BYTES: f64 = (32 << 20) as f64;
const BYTES_A_SECOND: f64 = (20 << 10) as f64;
/// What a claim is charged beside its parameters.
const RECEIPT_BYTES: usize = 1024;

/// Each has a ration of its own, so that one cannot drown another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Way {
    Socket,
    Transcript,
    Query,
}

#[derive(Default)]
pub struct Rations(BTreeMap<(Label, Way), (f64, Instant)>);

impl Rations {
    /// False if there is too little left, and then nothing is taken.
    pub fn take(&mut self, scope: &Label, way: Way, parameter_bytes: usize, now: Instant) -> bool {
        let (left, at) = self.0.entry((scope.clone(), way)).or_insert((BURST_BYTES, now));
        *left = BURST_BYTES.min(*left + BYTES_A_SECOND * now.saturating_duration_since(*at).as_secs_f64());
        *at = now.max(*at);
        let cost = (RECEIPT_BYTES + parameter_bytes) as f64;
        (*left >= cost).then(|| *left -= cost).is_some()
    }
}

/// For each scope and reason: since when, and how many.
#[derive(Default)]
pub struct Refusals(pub BTreeMap<(Label, &'static str), (Time, u64)>);

impl Refusals {
    pub fn add(&mut self, scope: &Label, why: &'static str, more: u64, now: Time) {
        let (_, count) = self.0.entry((scope.clone(), why)).or_insert((now, 0));
        *count = count.saturating_add(more);
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::{Rations, Way};
    use crate::event::Label;

    #[test]
    fn a_burst_is_taken_and_then_only_a_trickle() {
        let (mut rations, scope, start) = (Rations::default(), Label::new("a"), Instant::now());
        let mut taken = |way, seconds| {
            let now = start + Duration::from_secs(seconds);
            std::iter::repeat_with(|| rations.take(&scope, way, 0, now)).take_while(|taken| *taken).count()
        };
        assert_eq!([taken(Way::Socket, 0), taken(Way::Socket, 0), taken(Way::Socket, 3)], [32_768, 0, 60]);
        assert_eq!([taken(Way::Transcript, 3), taken(Way::Socket, 1 << 20)], [32_768, 32_768]);
    }
}
