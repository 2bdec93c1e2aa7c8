//! The VerticalPodAutoscalerCheckpoint. A corrupt history is for the loop to report, and is no read error.

use holdfast_model::vertical::{Checkpoint, CheckpointStatus, HistogramCheckpoint};
use holdfast_model::{Meta, Time, well_known};

use super::annotation;
use crate::field::Field;

pub const CHECKPOINT_VERSION: &str = "v3";
/// How many buckets a histogram of that version has.
const BUCKETS: usize = 176;

pub(super) fn checkpoint(meta: Meta, root: Field<'_>) -> Checkpoint {
    let name = |key| root.get("spec").get(key).apart(|field| field.word()).ok().flatten().unwrap_or_default();
    let saved = root.apart(saved).map_err(|problem| problem.to_string().into());
    Checkpoint { meta, autoscaler: name("vpaObjectName"), container: name("containerName"), saved }
}

fn saved(root: Field<'_>) -> CheckpointStatus {
    let status = root.get("status");
    if status.entries().next().is_some() && status.get("version").value != CHECKPOINT_VERSION {
        status.get("version").reject::<()>(format!("expected {CHECKPOINT_VERSION}"));
    }
    CheckpointStatus {
        updated: status.get("lastUpdateTime").time().filter(is_set),
        first_sample: status.get("firstSampleStart").time().filter(is_set),
        last_sample: status.get("lastSampleStart").time().filter(is_set),
        samples: status.get("totalSamplesCount").integer_in(0, i64::MAX).unwrap_or(0),
        cpu: histogram(status.get("cpuHistogram")),
        memory: histogram(status.get("memoryHistogram")),
        exact: annotation(root, well_known::HISTORY).text(),
    }
}

/// Go writes a time that was never set as the year 1.
fn is_set(time: &Time) -> bool {
    time.millis() >= 0
}

fn histogram(field: Field<'_>) -> HistogramCheckpoint {
    let bucket = |(index, weight): (&str, Field<'_>)| {
        let Some(index) = index.parse().ok().filter(|index| *index < BUCKETS) else {
            weight.fail(format!("expected the index of a bucket, from 0 to {}", BUCKETS - 1));
            return None;
        };
        Some((index, weight.integer_in(0, u32::MAX.into())?))
    };
    let mut buckets: Vec<(usize, u32)> = field.get("bucketWeights").entries().filter_map(bucket).collect();
    buckets.sort_unstable();
    let total_weight = field.get("totalWeight").present().and_then(|total| {
        let weight = total.value.as_f64().filter(|weight| weight.is_finite() && *weight >= 0.0);
        weight.or_else(|| total.reject("expected a number that is not negative"))
    });
    // It is rounded to a half-life, and so may lie ahead.
    let reference = field.get("referenceTimestamp").deadline().filter(is_set);
    HistogramCheckpoint { reference, total_weight: total_weight.unwrap_or(0.0), buckets }
}
