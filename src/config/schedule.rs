use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::environment::items;

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MINUTES_A_DAY: u32 = 24 * 60;

/// The days and hours in which a list is in force.
#[derive(Clone, Debug)]
pub struct Schedule {
    days: [bool; 7],
    /// Minutes from midnight. A span that runs past midnight belongs to the day that it starts on.
    spans: Vec<(u32, u32)>,
    zone: TimeZone,
    written: String,
}

impl std::fmt::Display for Schedule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.written)
    }
}

impl Schedule {
    pub(super) fn parse(days: &[String], hours: &[String], zone: Option<&str>) -> Result<Option<Self>> {
        if days.is_empty() && hours.is_empty() {
            ensure!(zone.is_none(), "`time_zone` needs `days` or `hours`");
            return Ok(None);
        }
        let zone = zone.context("`days` and `hours` need a `time_zone`, such as \"Europe/Paris\"")?;
        let written = format!("{} ({zone})", [days.join(","), hours.join(",")].join(" ").trim());
        let zone = TimeZone::get(zone)
            .ok()
            .with_context(|| format!("\"{zone}\" is not a time zone, such as \"Europe/Paris\""))?;
        let mut chosen = [days.is_empty(); 7];
        for text in days.iter().flat_map(|text| items(text)) {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            let (first, last) = day(first)
                .zip(day(last))
                .with_context(|| format!("\"{text}\" is not a day, such as \"sat\" or \"mon-fri\""))?;
            (0..=(last + 7 - first) % 7).for_each(|later| chosen[(first + later) % 7] = true);
        }
        let span = |text: &str| {
            let span = text
                .split_once('-')
                .and_then(|(start, end)| minute(start).zip(minute(end)))
                .filter(|(start, end)| start != end);
            let (start, end) =
                span.with_context(|| format!("\"{text}\" is not a span of hours, such as \"21:00-07:00\""))?;
            Ok((start, if end < start { end + MINUTES_A_DAY } else { end }))
        };
        let mut spans = hours.iter().flat_map(|text| items(text)).map(span).collect::<Result<Vec<_>>>()?;
        if hours.is_empty() {
            spans.push((0, MINUTES_A_DAY));
        }
        ensure!(!spans.is_empty() && chosen.contains(&true), "`days` and `hours` cannot be blank");
        Ok(Some(Self { days: chosen, spans, zone, written }))
    }

    pub fn includes(&self, time: Timestamp) -> bool {
        let local = self.zone.to_datetime(time);
        let (today, minute) =
            (local.weekday().to_monday_zero_offset() as usize, local.hour() as u32 * 60 + local.minute() as u32);
        let is_within = |day: usize, minute| {
            self.days[day % 7] && self.spans.iter().any(|&(start, end)| (start..end).contains(&minute))
        };
        is_within(today, minute) || is_within(today + 6, minute + MINUTES_A_DAY)
    }
}

fn day(text: &str) -> Option<usize> {
    let text = text.trim().to_lowercase();
    DAYS.iter().position(|name| text.len() >= 3 && name.starts_with(&text))
}

fn minute(text: &str) -> Option<u32> {
    let (hour, minute) = text.trim().split_once(':')?;
    let (hour, minute) =
        (u32::from(hour.parse::<u8>().ok()?), minute.parse::<u32>().ok().filter(|&minute| minute < 60)?);
    Some(hour * 60 + minute).filter(|&total| total <= MINUTES_A_DAY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_night_belongs_to_the_day_it_starts_on_in_local_time() {
        let nights =
            Schedule::parse(&["sun-thu".into()], &["21:00-07:00".into()], Some("Europe/Paris")).unwrap().unwrap();
        for (time, expected) in [
            ("2027-01-03T19:59Z", false), // Sunday 20:59, in winter time
            ("2027-01-03T20:00Z", true),
            ("2027-01-08T05:59Z", true), // Friday 06:59
            ("2027-01-08T06:00Z", false),
            ("2027-01-08T21:00Z", false),
            ("2027-07-04T19:00Z", true), // Sunday 21:00, in summer time
        ] {
            assert_eq!(nights.includes(time.parse().unwrap()), expected, "{time}");
        }
    }

    #[test]
    fn commas_separate_days_and_spans() {
        let (days, hours) = (["mon, wed".into()], ["08:30-12:30,13:30-15:30".into()]);
        let lessons = Schedule::parse(&days, &hours, Some("UTC")).unwrap().unwrap();
        let times = ["2027-01-04T09:00Z", "2027-01-04T13:00Z", "2027-01-05T09:00Z", "2027-01-06T15:00Z"];
        assert_eq!(times.map(|time| lessons.includes(time.parse().unwrap())), [true, false, false, true]);
    }
}
