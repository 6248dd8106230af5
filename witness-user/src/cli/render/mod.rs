//! Turning data into lines. Whatever comes from a ledger is printed through a type that escapes it.

pub mod arguments;
mod calls;
pub mod commands;
pub mod json;
pub mod receipts;
pub mod story;

use std::fmt::Display;
use std::io::{self, Write};

use jiff::ZonedDateTime;
use jiff::tz::TimeZone;

use crate::event::{Period, Time};
use crate::receipt::Unwatched;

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
    let plural = if noun.ends_with('s') { "es" } else { "s" };
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { plural })
}

pub fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub fn duration(microseconds: u64) -> String {
    match microseconds / 1000 {
        milliseconds @ ..1000 => format!("{milliseconds} ms"),
        milliseconds @ ..60_000 => format!("{:.1} s", milliseconds as f64 / 1000.0),
        milliseconds => format!("{:#}", jiff::SignedDuration::from_secs((milliseconds / 1000).cast_signed())),
    }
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
