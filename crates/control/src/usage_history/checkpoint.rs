//! A history in its stored form: stock's `v3` status, and beside it an annotation with all the rest.

use std::collections::BTreeMap;

use holdfast_model::vertical::CheckpointStatus;
use holdfast_model::{Resource, Time, well_known};
use holdfast_protocol::behaviour::vertical::VerticalBehaviour;
use serde::{Deserialize, Serialize};

use super::histogram::Histogram;
use super::{ContainerHistory, DAY, HOUR, HOURS_KEPT, Peaks, Subject, hour_of};

const VERSION: u32 = 1;

/// The history annotation of a checkpoint. Times are milliseconds since 1970. Parse errors show this type's name.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Exact {
    version: u32,
    /// The status's update time when this was written. If the two differ, stock has written the status since.
    updated: i64,
    cpu: Histogram,
    hours: BTreeMap<i64, Peaks>,
    rounds: u32,
    last_oom: Option<i64>,
    steady_at: i64,
    imported_until: i64,
    backfilled: bool,
    #[serde(default)]
    all_time: Peaks,
    subject: Option<Subject>,
    #[serde(skip_serializing_if = "Option::is_none")]
    template_limits: Option<Peaks>,
    #[serde(default)]
    lowers_limits: [bool; 2],
}

/// The part of the history annotation that every version has.
#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

impl ContainerHistory {
    pub(crate) fn save(&self, behaviour: &VerticalBehaviour, now: Time) -> CheckpointStatus {
        let updated = now.whole_seconds();
        let mut saved = CheckpointStatus {
            updated: Some(updated),
            first_sample: self.first_sample.map(Time::whole_seconds),
            last_sample: self.last_sample.map(Time::whole_seconds),
            samples: self.samples,
            cpu: self.cpu.save(),
            // Stock leaves out the open peaks, and so forgets them in every restart.
            memory: self.closed_memory.save(),
            exact: None,
        };
        if behaviour.checkpoints_whole_history {
            let exact = Exact {
                version: VERSION,
                updated: updated.millis(),
                cpu: self.cpu.clone(),
                hours: self.hours.clone(),
                rounds: self.rounds,
                last_oom: self.last_oom.map(Time::millis),
                steady_at: self.steady_at.millis(),
                imported_until: self.imported_until.millis(),
                backfilled: self.is_backfilled,
                all_time: self.all_time,
                subject: self.subject.clone(),
                template_limits: self.template_limits,
                lowers_limits: self.lowers_limits,
            };
            (saved.memory, saved.exact) =
                (self.memory().save(), serde_json::to_string(&exact).ok().map(Into::into));
        }
        saved
    }

    pub(crate) fn load(saved: &CheckpointStatus, now: Time) -> Result<Self, String> {
        let mut history = Self {
            cpu: Histogram::load(&saved.cpu),
            closed_memory: Histogram::load(&saved.memory),
            first_sample: saved.first_sample,
            last_sample: saved.last_sample.map(|last| last.min(now)),
            samples: saved.samples,
            ..Self::default()
        };
        history.cpu.check(now).and(history.closed_memory.check(now))?;
        let exact = saved.exact.as_deref().map(read_exact).transpose()?;
        match exact.filter(|exact| saved.updated == Some(Time::from_millis(exact.updated))) {
            Some(exact) => {
                exact.cpu.check(now)?;
                for (hour, peaks) in exact.hours {
                    history.raise(hour.min(hour_of(now)), peaks);
                }
                (history.cpu, history.rounds, history.is_backfilled) =
                    (exact.cpu, exact.rounds, exact.backfilled);
                history.all_time.raise_to(exact.all_time);
                (history.subject, history.template_limits) = (exact.subject, exact.template_limits);
                history.lowers_limits = exact.lowers_limits;
                history.last_oom = exact.last_oom.map(Time::from_millis);
                history.steady_at = Time::from_millis(exact.steady_at).min(now + DAY);
                history.imported_until = Time::from_millis(exact.imported_until).min(now + DAY);
            }
            None => history.infer_hours(now),
        }
        if history.last_sample.is_some_and(|last| now.since(last) > HOUR * HOURS_KEPT as u32) {
            history.distrust();
        }
        Ok(history)
    }

    /// A stock checkpoint has no hourly peaks. Each hour that it covers gets the percentile that stock uses as its
    /// target.
    fn infer_hours(&mut self, now: Time) {
        let (Some(first), Some(last)) = (self.first_sample, self.last_sample) else { return };
        let cpu = self.cpu.percentile(&Resource::Cpu, 0.9);
        // A checkpoint without memory peaks is not enough evidence for shrinking.
        let Some(memory) = self.closed_memory.percentile(&Resource::Memory, 0.9) else { return };
        let minutes = (last.since(first).as_secs() / 60).min(self.samples);
        for age in 0..=(minutes / 60).min(HOURS_KEPT as u64) {
            self.raise(hour_of(last) - age as i64, Peaks(cpu.map(|cpu| cpu as u64), memory as u64));
        }
        let highest =
            |histogram: &Histogram, resource| histogram.percentile(resource, 1.0).map(|amount| amount as u64);
        let highest_memory = highest(&self.closed_memory, &Resource::Memory).unwrap_or(0);
        self.all_time.raise_to(Peaks(highest(&self.cpu, &Resource::Cpu), highest_memory));
        self.rounds = minutes.try_into().unwrap_or(u32::MAX);
        // The checkpoint lacks the last day's memory peak, which the standing target may still have.
        self.imported_until = now + DAY;
    }
}

fn read_exact(text: &str) -> Result<Exact, String> {
    let garbled = |error| format!("its annotation {} is garbled: {error}", well_known::HISTORY);
    match serde_json::from_str::<Versioned>(text).map_err(garbled)?.version {
        VERSION => serde_json::from_str(text).map_err(garbled),
        version => Err(format!("its history has version {version}, and this release reads {VERSION}")),
    }
}
