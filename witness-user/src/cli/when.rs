//! Times as people type them. Without a zone they are local.

use jiff::civil::{self, DateTime};
use jiff::{Span, Timestamp, ZonedDateTime};

use crate::event::Time;

pub fn parse(typed: &str) -> Result<Time, &'static str> {
    relative_to(typed, &ZonedDateTime::now()).map(Time::from).ok_or(
        "write a time such as 8h, 2d, yesterday, 09:30, 2027-01-05, \"2027-01-05 09:30\" or 2027-01-05T09:30:00Z",
    )
}

/// For a time before which things are destroyed, where six minutes must not be taken for six months.
#[cfg(feature = "record")]
pub fn parse_cut_off(typed: &str) -> Result<Time, &'static str> {
    let is_ambiguous = typed.trim().strip_suffix(['m', 'M']).is_some_and(|number| number.trim().parse::<f64>().is_ok());
    if is_ambiguous { Err("write `mo` for months, or `min` for minutes") } else { parse(typed) }
}

/// A length of time, as long as it was when it ended just now.
#[cfg(feature = "record")]
pub fn parse_length(typed: &str) -> Result<std::time::Duration, &'static str> {
    let now = ZonedDateTime::now();
    let start = plainly(typed)
        .parse::<Span>()
        .ok()
        .filter(|span| span.is_positive())
        .and_then(|span| now.checked_sub(span).ok());
    Ok(now
        .timestamp()
        .duration_since(start.ok_or("write a length of time such as 10min, 1h, 90d or 1y")?.timestamp())
        .unsigned_abs())
}

/// In lower case, with plain spaces. Text that was pasted from a page may have other kinds.
pub fn plainly(typed: &str) -> String {
    Vec::from_iter(typed.split_whitespace()).join(" ").to_ascii_lowercase()
}

fn relative_to(typed: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let typed = plainly(typed);
    if let Some(utc) = typed.strip_suffix("utc") {
        return relative_to(utc, &now.with_time_zone(jiff::tz::TimeZone::UTC));
    }
    let (first, rest) = typed.split_once(' ').unwrap_or((&typed, "00:00"));
    let on = |day: civil::Date, clock| now.time_zone().to_timestamp(day.to_datetime(clock)).ok();
    match first {
        "now" if typed == first => Some(now.timestamp()),
        "today" => on(now.date(), clock(rest)?),
        "yesterday" => on(now.date().yesterday().ok()?, clock(rest)?),
        // The last time that the clock showed it: "22:00" in the morning is last night.
        _ if let Some(clock) = clock(&typed) => {
            on(if clock <= now.time() { now.date() } else { now.date().yesterday().ok()? }, clock)
        }
        _ if let Ok(timestamp) = typed.parse() => Some(timestamp),
        _ if let Ok(local) = typed.parse::<DateTime>() => on(local.date(), local.time()),
        // "8h", "-8h" and "8 hours ago" all mean the past.
        _ => Some(now.checked_sub(typed.parse::<Span>().ok()?.abs()).ok()?.timestamp()),
    }
}

fn clock(typed: &str) -> Option<civil::Time> {
    let (hour, _) = typed.split_once(':').filter(|(hour, _)| hour.len() <= 2)?;
    format!("{}{typed}", if hour.len() == 1 { "0" } else { "" }).parse().ok()
}

#[cfg(test)]
mod tests {
    use jiff::tz::{TimeZone, offset};
    use jiff::{Timestamp, ZonedDateTime};

    use super::relative_to;

    fn now() -> ZonedDateTime {
        "2027-01-05T06:00:00Z".parse::<Timestamp>().unwrap().to_zoned_datetime(TimeZone::fixed(offset(2)))
    }

    #[test]
    fn times_are_read_as_people_mean_them() {
        for (typed, utc) in [
            ("8h", "2027-01-04T22:00:00Z"),
            ("-90m", "2027-01-05T04:30:00Z"),
            ("2 days ago", "2027-01-03T06:00:00Z"),
            ("1h 30m", "2027-01-05T04:30:00Z"),
            ("2\u{a0}days", "2027-01-03T06:00:00Z"),
            ("now", "2027-01-05T06:00:00Z"),
            ("Today", "2027-01-04T22:00:00Z"),
            ("yesterday 22:00", "2027-01-04T20:00:00Z"),
            ("7:15", "2027-01-05T05:15:00Z"),
            ("22:00", "2027-01-04T20:00:00Z"),
            ("2027-01-02", "2027-01-01T22:00:00Z"),
            ("2027-01-02 09:30", "2027-01-02T07:30:00Z"),
            ("2027-01-02 09:30:00 UTC", "2027-01-02T09:30:00Z"),
            ("2027-01-02T09:30:00.5+01:00", "2027-01-02T08:30:00.5Z"),
            ("2027-01-02T09:30:00Z", "2027-01-02T09:30:00Z"),
        ] {
            assert_eq!(relative_to(typed, &now()), utc.parse().ok(), "{typed}");
        }
    }

    #[test]
    fn what_could_mean_two_things_is_refused() {
        for typed in ["", "8", "01/02/2027", "25:00", "yesterday evening", "now 5"] {
            assert_eq!(relative_to(typed, &now()), None, "{typed}");
        }
    }
}
