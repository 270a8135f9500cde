//! The minutes within which a promotion may be proposed. Pure.

use croner::{
    Cron,
    parser::{CronParser, Seconds, Year},
};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use crate::{catalog::Field, model::Finding};

/// A cron expression of five fields, in UTC.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Schedule(Box<Cron>);

impl Schedule {
    pub fn read(promotion: Field<'_>) -> Result<Option<Self>, Finding> {
        let Some(field) = promotion.optional::<Field<'_>>("schedule")? else { return Ok(None) };
        Self::parse(field.read()?).map(Some).ok_or_else(|| field.mismatch("a cron expression of five fields"))
    }

    pub fn parse(text: &str) -> Option<Self> {
        // The schema allows `5/15`, which is `5-59/15`.
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true);
        parser.build().parse(text).ok().map(Box::new).map(Self)
    }

    pub fn matches(&self, now: Timestamp) -> bool {
        minute_of(now).is_some_and(|minute| self.0.is_time_matching(&minute).unwrap_or(false))
    }

    /// The start of the first later minute that matches. `None` if there is none, as for the 30th of February.
    pub fn next_after(&self, now: Timestamp) -> Option<Timestamp> {
        let next = self.0.find_next_occurrence(&minute_of(now)?, false).ok()?;
        TimeZone::UTC.to_timestamp(next).ok()
    }
}

fn minute_of(time: Timestamp) -> Option<DateTime> {
    TimeZone::UTC.to_datetime(time).with().second(0).subsec_nanosecond(0).build().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schedule_matches_whole_minutes_in_utc() {
        // The 5th of January 2026 is a Monday.
        let at = |time: &str| format!("2026-01-{time}Z").parse::<Timestamp>().unwrap();
        for (text, now, matches, next) in [
            ("* 9-16 * * 1-5", "05T16:59:59.5", true, Some("06T09:00")),
            ("* 9-16 * * 1-5", "05T09:00", true, Some("05T09:01")),
            ("* 9-16 * * 1-5", "10T12:00", false, Some("12T09:00")),
            ("5/15 * * * *", "05T10:20:30", true, Some("05T10:35")),
            ("* * * * 0", "04T23:59", true, Some("11T00:00")),
            ("0 0 7 * 1", "05T00:00", true, Some("07T00:00")),
            ("* * 30 2 *", "05T00:00", false, None),
        ] {
            let schedule = Schedule::parse(text).unwrap();
            assert_eq!(schedule.matches(at(now)), matches, "{text} at {now}");
            assert_eq!(schedule.next_after(at(now)), next.map(at), "{text} at {now}");
        }
    }

    #[test]
    fn only_five_sound_fields_are_a_schedule() {
        let read = |promotion: &str| {
            let file = format!("{{$schema: /app-sre/saas-file-target-1.yml, {promotion}}}");
            crate::testing::with_file(&file, &[], |_, promotion| Schedule::read(promotion))
        };
        assert_eq!(read("auto: true"), Ok(None));
        assert!(read("schedule: '* 9 * * *'").unwrap().is_some());
        for text in ["", "* * * *", "0 * * * * *", "61 * * * *", "*/0 * * * *", "é * * * *", "soon"] {
            assert!(read(&format!("schedule: '{text}'")).is_err(), "{text}");
        }
    }
}
