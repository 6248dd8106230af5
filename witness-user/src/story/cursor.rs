//! A place in a ledger from which reading can go on, though several segments may still be growing.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use super::Segment;
use crate::receipt::SegmentNumber;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    /// The highest segment begun. Those up to it that are not `open` have been read to their ends.
    through: u32,
    /// The ordinal of each one's next event.
    open: BTreeMap<SegmentNumber, u64>,
}

impl Cursor {
    pub fn has_finished(&self, segment: SegmentNumber) -> bool {
        segment.0 <= self.through && !self.open.contains_key(&segment)
    }

    pub fn begin(&mut self, segment: SegmentNumber) {
        self.through = self.through.max(segment.0);
        self.open.entry(segment).or_insert(0);
    }

    /// Moves past an event. False if the cursor was past it already.
    pub fn pass(&mut self, segment: SegmentNumber, ordinal: u64) -> bool {
        let next = self.open.entry(segment).or_insert(0);
        let is_new = ordinal >= *next;
        *next = ordinal.saturating_add(1).max(*next);
        is_new
    }

    pub fn end(&mut self, segment: &Segment) {
        if !segment.live {
            self.open.remove(&segment.number);
        }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "c{}", self.through)?;
        self.open.iter().try_for_each(|(segment, next)| write!(formatter, "-{segment}.{next}"))
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let mut parts = text.strip_prefix('c')?.split('-');
            let through = parts.next()?.parse().ok()?;
            let open = parts.map(|part| {
                let (segment, next) = part.split_once('.')?;
                Some((SegmentNumber(segment.parse().ok()?), next.parse().ok()?))
            });
            Some(Self { through, open: open.collect::<Option<_>>()? })
        };
        parse().ok_or("give the `cursor` of a line that `witness log --json` printed")
    }
}
