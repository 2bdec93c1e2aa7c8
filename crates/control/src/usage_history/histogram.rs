//! Stock's decaying histogram, whose buckets the checkpoint format fixes.

use std::collections::BTreeMap;

use holdfast_model::vertical::HistogramCheckpoint;
use holdfast_model::{Amount, Resource, Time};
use serde::{Deserialize, Serialize};

const BUCKETS: usize = 176;
/// Each bucket is this much wider than the one before.
const RATIO: f64 = 1.05;
const HALF_LIFE_MILLIS: i64 = 24 * 3600 * 1000;
/// Weights double with each half-life, so the reference must move before they overflow.
const MAX_HALF_LIVES: f64 = 100.0;
/// A lighter bucket counts as empty.
const MIN_WEIGHT: f64 = 1e-4;
/// The heaviest bucket's weight in a checkpoint.
const SAVED_SCALE: f64 = 10_000.0;

/// A histogram of use with exponential buckets, whose weights halve each day.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Histogram {
    /// The time, in milliseconds, at which a sample keeps its own weight.
    reference: i64,
    weights: BTreeMap<usize, f64>,
}

/// The width of the first bucket, and how many amounts make its unit.
fn scale(resource: &Resource) -> (f64, f64) {
    if *resource == Resource::Cpu { (0.01, 1000.0) } else { (1e7, 1.0) }
}

impl Histogram {
    /// Adds a sample of this weight so many `times`.
    pub(super) fn add(&mut self, resource: &Resource, amount: Amount, weight: f64, at: Time, times: usize) {
        if self.half_lives_to(at.millis()) > MAX_HALF_LIVES {
            let reference = (at.millis() + HALF_LIFE_MILLIS / 2) / HALF_LIFE_MILLIS * HALF_LIFE_MILLIS;
            let fading = (-self.half_lives_to(reference)).exp2();
            self.weights.values_mut().for_each(|weight| *weight *= fading);
            self.reference = reference;
        }
        let (first, unit) = scale(resource);
        let bucket = (amount as f64 / unit * (RATIO - 1.0) / first + 1.0).log(RATIO) as usize;
        let weight = weight * self.half_lives_to(at.millis()).exp2();
        let total = self.weights.entry(bucket.min(BUCKETS - 1)).or_default();
        // Multiplying instead would round differently from adding the samples one by one.
        (0..times).for_each(|_| *total += weight);
    }

    fn half_lives_to(&self, millis: i64) -> f64 {
        millis.saturating_sub(self.reference) as f64 / HALF_LIFE_MILLIS as f64
    }

    /// The end of the bucket in which this share of the weight is reached.
    pub(crate) fn percentile(&self, resource: &Resource, share: f64) -> Option<Amount> {
        let threshold = share * self.weights.values().sum::<f64>();
        let (mut reached, mut found) = (0.0, None);
        for (bucket, weight) in &self.weights {
            reached += weight;
            if *weight >= MIN_WEIGHT {
                found = Some(*bucket);
                if reached >= threshold {
                    break;
                }
            }
        }
        let (first, unit) = scale(resource);
        let end = (found? + 1).min(BUCKETS - 1);
        Some((first * (RATIO.powf(end as f64) - 1.0) / (RATIO - 1.0) * unit) as Amount)
    }

    pub(super) fn save(&self) -> HistogramCheckpoint {
        let heaviest = self.weights.values().copied().fold(f64::MIN_POSITIVE, f64::max);
        let scale = |weight: &f64| (weight / heaviest * SAVED_SCALE).round() as u32;
        let scaled = self.weights.iter().map(|(bucket, weight)| (*bucket, scale(weight)));
        HistogramCheckpoint {
            reference: Some(Time::from_millis(self.reference)),
            total_weight: self.weights.values().fold(0.0, |sum, weight| sum + weight),
            buckets: scaled.filter(|(_, weight)| *weight > 0).collect(),
        }
    }

    pub(super) fn load(saved: &HistogramCheckpoint) -> Self {
        let sum = saved.buckets.iter().map(|(_, weight)| f64::from(*weight)).sum::<f64>().max(1.0);
        let share = |weight: u32| saved.total_weight * (f64::from(weight) / sum);
        let weights = saved.buckets.iter().map(|(bucket, weight)| (*bucket, share(*weight))).collect();
        Self { reference: saved.reference.unwrap_or_default().millis(), weights }
    }

    /// Validates a histogram that was loaded from a checkpoint.
    pub(super) fn check(&self, now: Time) -> Result<(), String> {
        if self.half_lives_to(now.millis()) < -2.0 {
            return Err("a histogram's reference time lies in the future".to_owned());
        }
        let is_possible = |bucket: usize, weight: f64| bucket < BUCKETS && (0.0..1e100).contains(&weight);
        match self.weights.iter().find(|(bucket, weight)| !is_possible(**bucket, **weight)) {
            Some((bucket, weight)) => Err(format!("no histogram has a bucket {bucket} of weight {weight}")),
            None => Ok(()),
        }
    }
}
