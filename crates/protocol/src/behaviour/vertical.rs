//! Where the vertical autoscaler differs between policies.

use super::switches::switches;

switches! {
    /// The switches of the vertical autoscaler.
    VerticalBehaviour {
        estimator: EstimatorStrategy {
            holdfast: EstimatorStrategy::StableTarget, stock: EstimatorStrategy::Percentiles
        },
        sizing: SizingStrategy {
            holdfast: SizingStrategy::AllBounds, stock: SizingStrategy::LimitRangesOnly
        },
        updater: UpdaterStrategy {
            holdfast: UpdaterStrategy::AssessEachDisruption, stock: UpdaterStrategy::ByUpdatePriority
        },
        /// A new pod grows beyond its template only as far as nodes have free room.
        fits_new_pods_to_free_room: bool { holdfast: true, stock: false },
        /// Growth is taken back when it keeps a pod from being scheduled or admitted.
        reclaims_growth: bool { holdfast: true, stock: false },
        /// Limits below the template's are tracked and given back when needed, even after their autoscaler is gone.
        restores_lowered_limits: bool { holdfast: true, stock: false },
        /// A pod counts at its new size from when its resize is sent, and is not resized without the room.
        reserves_room_for_resizes: bool { holdfast: true, stock: false },
        /// The history of an earlier workload with the same name is dropped or distrusted.
        checks_history_subject: bool { holdfast: true, stock: false },
        /// A sample at the CPU limit counts as a need for more than was used.
        counts_cpu_throttling: bool { holdfast: true, stock: false },
        /// OOM kills count even if the pod already showed them when it was first seen.
        counts_earlier_oom_kills: bool { holdfast: true, stock: false },
        /// The bump after an OOM kill starts from the memory limit, where that is above the request.
        bumps_oom_from_limit: bool { holdfast: true, stock: false },
        /// A checkpoint also holds the open memory peaks, and the rest of the history in an annotation.
        checkpoints_whole_history: bool { holdfast: true, stock: false },
        /// Checkpoints are written in every round. Otherwise they are written periodically and after important changes.
        checkpoints_every_round: bool { holdfast: false, stock: true },
        /// A short history or stale metrics set the `LowConfidence` condition.
        reports_low_confidence: bool { holdfast: true, stock: false },
    }
}

/// How the recommender turns a history into a target and its bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EstimatorStrategy {
    /// A target stands until use nears it or falls well below it.
    StableTarget,
    /// Percentiles of the histograms, with bounds that narrow as the history grows.
    Percentiles,
}

/// What caps the size that a pod gets from a recommendation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SizingStrategy {
    /// LimitRanges, quotas, node sizes, horizontal autoscalers and past use.
    AllBounds,
    LimitRangesOnly,
}

/// How the updater chooses the pods to resize or evict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpdaterStrategy {
    /// A disruption needs a cause, a replica to spare, room for the replacement and a turn at the gate.
    AssessEachDisruption,
    /// The pods furthest from their target go first, within the eviction tolerance.
    ByUpdatePriority,
}
