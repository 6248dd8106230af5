//! Wall time, to the microsecond.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Microseconds since 1970, UTC. In JSON, RFC 3339 with six decimals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub i64);

impl Time {
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);

    pub fn now() -> Self {
        Timestamp::now().into()
    }

    pub fn plus(self, microseconds: i64) -> Self {
        Self(self.0.saturating_add(microseconds))
    }

    /// Zero if `earlier` is later.
    pub fn microseconds_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0).max(0).cast_unsigned()
    }

    /// Times beyond the calendar, which only a forged ledger holds, become its nearer end.
    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_microsecond(self.0).unwrap_or(if self.0 < 0 { Timestamp::MIN } else { Timestamp::MAX })
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self(timestamp.as_microsecond())
    }
}

impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:.6}", self.timestamp())
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() { serializer.collect_str(self) } else { serializer.serialize_i64(self.0) }
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            <&str>::deserialize(deserializer)?.parse::<Timestamp>().map(Self::from).map_err(de::Error::custom)
        } else {
            i64::deserialize(deserializer).map(Self)
        }
    }
}

/// A stretch of time that includes both its ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Period {
    pub from: Time,
    pub until: Time,
}

impl Period {
    pub const ALWAYS: Self = Self { from: Time::MIN, until: Time::MAX };

    /// The ends may come in either order, because the wall clock can be stepped back.
    pub fn between(one: Time, other: Time) -> Self {
        Self { from: one.min(other), until: one.max(other) }
    }

    pub fn at(time: Time) -> Self {
        Self { from: time, until: time }
    }

    /// At both ends.
    pub fn widened(self, microseconds: i64) -> Self {
        Self { from: self.from.plus(-microseconds), until: self.until.plus(microseconds) }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.from <= other.until && other.from <= self.until
    }

    pub fn holds(self, other: Self) -> bool {
        self.joined(other) == self
    }

    pub fn joined_to(self, other: Option<Self>) -> Self {
        other.map_or(self, |other| self.joined(other))
    }

    /// The shortest period that holds both.
    pub fn joined(self, other: Self) -> Self {
        Self { from: self.from.min(other.from), until: self.until.max(other.until) }
    }
}
