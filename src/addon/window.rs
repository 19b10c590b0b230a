//! The times of the week at which an upgrade may begin.
//!
//! The comments on `Window` are also what an editor shows, through the JSON Schema.

use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time, Weekday};
use jiff::tz::{AmbiguousOffset, TimeZone};
use schemars::JsonSchema;

/// A change of the clocks can swallow one week's window, and never the next week's too.
const DAYS_AHEAD: usize = 16;

/// A time in which an upgrade may begin.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Window {
    /// The days on which it opens, such as `[Sat, Sun]`. Defaults to every day.
    #[schemars(with = "Option<Vec<String>>")]
    pub days: Vec<Weekday>,
    /// When it opens, such as `"22:00"`. Without `from` and `to` it lasts the whole day.
    #[schemars(with = "Option<String>")]
    pub from: Time,
    /// When it closes. That is on the next day, unless it is later than `from`.
    #[schemars(with = "Option<String>")]
    pub to: Time,
    /// An IANA time zone, such as `Europe/Berlin`. Defaults to UTC.
    #[schemars(with = "Option<String>", rename = "timeZone")]
    pub zone: TimeZone,
}

impl Window {
    /// The first moment at which the zone's clocks show this time or a later one.
    fn moment(&self, time: DateTime) -> Option<Timestamp> {
        let ambiguous = self.zone.to_ambiguous_timestamp(time);
        let earlier = ambiguous.earlier().ok()?;
        match ambiguous.offset() {
            AmbiguousOffset::Gap { .. } => Some(self.zone.following(earlier).next()?.timestamp()),
            _ => Some(earlier),
        }
    }

    fn opening_on(&self, day: Date) -> Option<Range<Timestamp>> {
        let last_day = match self.to > self.from {
            true => day,
            false => day.tomorrow().ok()?,
        };
        let opens = self.moment(day.to_datetime(self.from))?;
        let closes = self.moment(last_day.to_datetime(self.to))?;
        (self.days.contains(&day.weekday()) && opens < closes).then_some(opens..closes)
    }

    /// `time` if it is open then, and otherwise when it next opens.
    pub fn next_open(&self, time: Timestamp) -> Option<Timestamp> {
        let yesterday = self.zone.to_datetime(time).date().yesterday().ok()?;
        let days = yesterday.series(jiff::Span::new().days(1)).take(DAYS_AHEAD);
        let mut openings = days.filter_map(|day| self.opening_on(day));
        let opening = openings.find(|opening| time < opening.end)?;
        Some(opening.start.max(time))
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use jiff::civil::Weekday::{Saturday, Sunday};

    use super::*;

    fn window(days: &[Weekday], from: &str, to: &str, zone: &str) -> Window {
        Window {
            days: days.to_vec(),
            from: from.parse().unwrap(),
            to: to.parse().unwrap(),
            zone: TimeZone::get(zone).unwrap(),
        }
    }

    /// In Berlin, 02:00 became 03:00 on 2026-03-29, and 03:00 became 02:00 on 2026-10-25.
    #[test]
    fn a_window_follows_the_clocks_of_its_zone() {
        let berlin = |days: &[Weekday], from, to| window(days, from, to, "Europe/Berlin");
        let night = berlin(&[Saturday], "22:00", "04:00");
        let skipped = berlin(&[Sunday], "02:00", "03:00");
        let straddling = berlin(&[Sunday], "02:30", "03:15");
        let whole_day = berlin(&[Sunday], "00:00", "00:00");
        // Its clocks go from 24:00 on Saturday to 01:00 on Sunday.
        let santiago = window(&[Sunday], "00:00", "02:00", "America/Santiago");
        for (window, now, expected) in [
            (&night, "01-10T20:59", "01-10T21:00"),
            (&night, "01-10T21:00", "open"),
            (&night, "01-11T02:59", "open"),
            (&night, "01-11T03:00", "01-17T21:00"),
            // The small hours of Saturday belong to Friday's night.
            (&night, "01-10T01:00", "01-10T21:00"),
            (&night, "07-11T12:00", "07-11T20:00"),
            (&night, "03-29T01:59", "open"),
            (&night, "03-29T02:00", "04-04T20:00"),
            (&night, "10-25T02:59", "open"),
            (&night, "10-25T03:00", "10-31T21:00"),
            (&skipped, "03-22T02:00", "04-05T00:00"),
            (&skipped, "10-24T12:00", "10-25T00:00"),
            (&skipped, "10-25T01:59", "open"),
            (&straddling, "03-28T12:00", "03-29T01:00"),
            (&straddling, "03-29T01:15", "04-05T00:30"),
            (&whole_day, "10-25T22:59", "open"),
            (&whole_day, "10-25T23:00", "10-31T23:00"),
            (&santiago, "09-05T12:00", "09-06T04:00"),
        ] {
            let at = |text: &str| format!("2026-{text}:00Z").parse::<Timestamp>().unwrap();
            let expected = at(if expected == "open" { now } else { expected });
            assert_eq!(
                window.next_open(at(now)),
                Some(expected),
                "{now} {window:?}"
            );
        }
    }

    #[test]
    fn a_window_is_open_exactly_when_the_clocks_say_so() {
        let mut rng = fastrand::Rng::with_seed(26);
        let zones = Vec::from_iter(jiff::tz::db().available());
        for _ in 0..2000 {
            let mut time = || Time::constant(rng.i8(0..24), 15 * rng.i8(0..4), 0, 0);
            let (from, to) = (time(), time());
            let window = Window {
                days: vec![Saturday, Weekday::Monday.wrapping_add(rng.i64(0..7))],
                from,
                to,
                zone: TimeZone::get(zones[rng.usize(..zones.len())].as_str()).unwrap(),
            };
            // Most of these are within two days of a change of the clocks.
            let start = Timestamp::constant(1_767_225_600 + rng.i64(0..31_000_000), 0);
            let change = window.zone.following(start).next();
            let now = change.map_or(start, |it| it.timestamp())
                + SignedDuration::from_mins(rng.i64(-3000..3000));
            let says_open = |time: Timestamp| {
                let clock = window.zone.to_datetime(time);
                let opens = |day: Weekday| window.days.contains(&day);
                let (today, time) = (clock.weekday(), clock.time());
                match from < to {
                    true => opens(today) && (from..to).contains(&time),
                    false => {
                        (opens(today) && time >= from) || (opens(today.previous()) && time < to)
                    }
                }
            };
            let next = window.next_open(now).unwrap();
            let repeats = window
                .zone
                .to_ambiguous_timestamp(window.zone.to_datetime(now));
            if !repeats.is_ambiguous() {
                assert_eq!(next == now, says_open(now), "{now} {window:?}");
                assert!(next >= now && says_open(next), "{now} {next} {window:?}");
            }
        }
    }
}
