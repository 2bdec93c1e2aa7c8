//! Cron schedules, as CronJobs and Karpenter's budgets write them.

use cronexpr::{Crontab, MakeTimestamp};

use crate::Time;

const MACROS: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];

/// Five fields and a time zone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule(String);

impl Schedule {
    pub fn new(written: &str, time_zone: Option<&str>) -> Self {
        let fields = MACROS.iter().find(|(name, _)| *name == written).map_or(written, |(_, fields)| fields);
        Self(format!("{} {}", fields.replace('?', "*"), time_zone.unwrap_or("UTC")))
    }

    /// `None` if it is not understood.
    pub fn after(&self, time: Time) -> Option<Time> {
        let next = self.0.parse::<Crontab>().ok()?.find_next(MakeTimestamp(time.timestamp())).ok()?;
        Some(Time::from_millis(next.timestamp().as_millisecond()))
    }
}
