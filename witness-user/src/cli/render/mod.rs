//! Turning data into lines. Whatever comes from a ledger is printed through a type that escapes it.

mod account;
pub mod arguments;
pub mod audit;
pub mod brief;
mod calls;
pub mod claims;
pub mod contacts;
pub mod findings;
mod heading;
pub mod json;
pub mod live;
pub mod page;
pub mod receipts;
pub mod reconciliation;
pub mod summary;
pub mod touches;
pub mod tree;
pub mod verdict;

use std::fmt::Display;
use std::io::{self, Write};

use jiff::ZonedDateTime;
use jiff::tz::TimeZone;

use crate::event::{Exit, Period, Time};
use crate::receipt::{SegmentNumber, Unwatched};
pub use heading::Teller;

/// Shows times in the local zone.
pub struct Clock(TimeZone);

impl Clock {
    pub fn local() -> Self {
        Self(TimeZone::system())
    }

    fn zoned(&self, time: Time) -> ZonedDateTime {
        time.timestamp().to_zoned_datetime(self.0.clone())
    }

    pub fn day(&self, time: Time) -> jiff::civil::Date {
        self.0.to_datetime(time.timestamp()).date()
    }

    pub fn time(&self, time: Time) -> impl Display + use<> {
        self.0.to_datetime(time.timestamp()).strftime("%T")
    }

    pub fn day_and_time(&self, time: Time) -> impl Display + use<> {
        self.0.to_datetime(time.timestamp()).strftime("%b %d %T")
    }

    pub fn full(&self, time: Time) -> impl Display + use<> {
        self.zoned(time).strftime("%F %T%.3f %Z").to_string()
    }

    /// "from … to …", with the day and the zone only once if they stay the same.
    pub fn period(&self, Period { from, until }: Period) -> String {
        let end = if self.day(from) == self.day(until) { "%T %Z" } else { "%F %T %Z" };
        format!("from {} to {}", self.zoned(from).strftime("%F %T"), self.zoned(until).strftime(end))
    }
}

/// With commas between the thousands.
pub fn number(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", number(count / 1000), count % 1000),
    }
}

pub fn counted(count: u64, noun: &str) -> String {
    let plural = if noun.ends_with('s') || noun.ends_with("ch") { "es" } else { "s" };
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { plural })
}

pub fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Such as "segments 1-3, 7". They are in order.
pub fn segments(all: &[SegmentNumber]) -> String {
    let run = |run: &[SegmentNumber]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => joined(run),
    };
    match all {
        [] => "no segment".into(),
        [only] => format!("segment {only}"),
        _ => format!(
            "segments {}",
            some(
                Vec::from_iter(all.chunk_by(|one, next| one.0.checked_add(1) == Some(next.0)).map(run)).into_iter(),
                20
            )
        ),
    }
}

pub fn duration(microseconds: u64) -> String {
    const DAY: u64 = 86_400_000;
    match microseconds / 1000 {
        milliseconds @ ..1000 => format!("{milliseconds} ms"),
        milliseconds @ ..60_000 => format!("{:.1} s", milliseconds as f64 / 1000.0),
        milliseconds @ DAY.. => format!("{}d {}", milliseconds / DAY, duration(milliseconds % DAY * 1000)),
        milliseconds => format!("{:#}", jiff::SignedDuration::from_secs((milliseconds / 1000).cast_signed())),
    }
}

pub fn elapsed(from: Time, until: Time) -> String {
    duration(until.microseconds_since(from))
}

pub fn exit(exit: Exit) -> String {
    match exit {
        Exit::Code(_) => exit.to_string(),
        Exit::Signal(_) => format!("killed by {exit}"),
    }
}

/// The first few, and how many more there are.
pub fn some(items: impl ExactSizeIterator<Item = impl Display>, most: usize) -> String {
    let more = items.len().saturating_sub(most);
    let more = if more > 0 { format!(" and {} more", number(more as u64)) } else { String::new() };
    joined(items.take(most)) + &more
}

pub fn step(microseconds: i64) -> String {
    format!(
        "the clock was stepped {} by {}",
        if microseconds < 0 { "back" } else { "forward" },
        duration(microseconds.unsigned_abs())
    )
}

pub fn left(Unwatched { from, scope, .. }: &Unwatched, clock: &Clock) -> String {
    format!(
        "Not watched since {}, when its recorder was stopped: {scope}, which may still be at work.",
        clock.full(*from)
    )
}

pub fn unwatched(Unwatched { from, scope, until }: &Unwatched, clock: &Clock) -> String {
    format!("Not watched {}, while nothing ran in {scope}.", clock.period(Period::between(*from, *until)))
}

/// Writes at most `most` lines, then how many more there are and which option shows them.
pub fn write_some(
    output: &mut impl Write,
    lines: impl ExactSizeIterator<Item = String>,
    most: usize,
    option: &str,
) -> io::Result<()> {
    let more = lines.len().saturating_sub(most);
    lines.take(most).try_for_each(|line| writeln!(output, "{line}"))?;
    if more > 0 {
        writeln!(output, "  and {} more, which {option} lists", number(more as u64))?;
    }
    Ok(())
}
