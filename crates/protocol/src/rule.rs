//! The rules that the loops and the simulator report findings under.

use std::fmt;

use holdfast_model::named;

named! {
    /// What a finding is about. Scripts rely on the names. Keep them sorted, because findings are listed in this order.
    Rule {
        AdmissionRefused = "admission-refused",
        ApiServerDown = "api-server-down",
        AutoscalerJournal = "autoscaler-journal",
        BelowHpaMinimum = "below-hpa-minimum",
        CannotTell = "cannot-tell",
        CloudCallFailed = "cloud-call-failed",
        CloudCaveat = "cloud-caveat",
        CloudOmission = "cloud-omission",
        CloudUnreadable = "cloud-unreadable",
        ClusterUnhealthy = "cluster-unhealthy",
        ConsolidationPlan = "consolidation-plan",
        ConstraintsUnsatisfiable = "constraints-unsatisfiable",
        ControlPlaneLost = "control-plane-lost",
        DataLeftBehind = "data-left-behind",
        DrainBeyondSpread = "drain-beyond-spread",
        DrainBlocked = "drain-blocked",
        DrainHeld = "drain-held",
        DrainUnfinished = "drain-unfinished",
        EvictionHeld = "eviction-held",
        ExpectationFailed = "expectation-failed",
        GroupNotOwned = "group-not-owned",
        GroupSetting = "group-setting",
        GroupSuspended = "group-suspended",
        HpaCannotScale = "hpa-cannot-scale",
        HpaFollowsStartup = "hpa-follows-startup",
        HpaRunsAway = "hpa-runs-away",
        HpaSharedSelector = "hpa-shared-selector",
        InstanceRetained = "instance-retained",
        InstanceUnregistered = "instance-unregistered",
        JobFailed = "job-failed",
        KubeletRejected = "kubelet-rejected",
        LeaseFailed = "lease-failed",
        LifecycleHook = "lifecycle-hook",
        LoopCreateEvict = "loop-create-evict",
        LoopEvictReschedule = "loop-evict-reschedule",
        LoopNodeFailure = "loop-node-failure",
        LoopNodes = "loop-nodes",
        LoopReplicas = "loop-replicas",
        NoPrices = "no-prices",
        NodeOverloaded = "node-overloaded",
        NodePoolLeftAlone = "node-pool-left-alone",
        NodePressure = "node-pressure",
        NodeSick = "node-sick",
        NothingToRestart = "nothing-to-restart",
        OrphansRemoved = "orphans-removed",
        PodNotReplaced = "pod-not-replaced",
        PodReturns = "pod-returns",
        PodStranded = "pod-stranded",
        PodUnplaced = "pod-unplaced",
        PreemptionContested = "preemption-contested",
        PreemptionHeld = "preemption-held",
        PriorityExpander = "priority-expander",
        PromiseGuardsShare = "promise-guards-share",
        PromiseNeverEarly = "promise-never-early",
        PromiseNoNeedlessDeath = "promise-no-needless-death",
        PromiseOneLeader = "promise-one-leader",
        PromiseOneLimit = "promise-one-limit",
        PromiseOnlyOrphans = "promise-only-orphans",
        PromiseRestartChangesNothing = "promise-restart-changes-nothing",
        ReadinessNotRestored = "readiness-not-restored",
        ResizeAwaitsHistory = "resize-awaits-history",
        ResizeAwaitsNeed = "resize-awaits-need",
        ResizeAwaitsReplicas = "resize-awaits-replicas",
        ResizeAwaitsSamples = "resize-awaits-samples",
        ResizeCappedByLimit = "resize-capped-by-limit",
        ResizeCappedByLimitRange = "resize-capped-by-limit-range",
        ResizeCappedByNodeRoom = "resize-capped-by-node-room",
        ResizeCappedByNodeSize = "resize-capped-by-node-size",
        ResizeCappedByQuota = "resize-capped-by-quota",
        ResizeChangesQos = "resize-changes-qos",
        ResizeHadNoEffect = "resize-had-no-effect",
        ResizeHasNoRoom = "resize-has-no-room",
        ResizeHeldByBudget = "resize-held-by-budget",
        ResizeHeldByRequirements = "resize-held-by-requirements",
        ResizeKeepsLimit = "resize-keeps-limit",
        ResizeNeedsReplicas = "resize-needs-replicas",
        ResizeNotInPlace = "resize-not-in-place",
        ResizeNotSafe = "resize-not-safe",
        ResizePaced = "resize-paced",
        ResizeRefused = "resize-refused",
        ResizeSparesJob = "resize-spares-job",
        ResizeUnsupported = "resize-unsupported",
        ResizeWouldStarve = "resize-would-starve",
        RestartLosesPeaks = "restart-loses-peaks",
        RolloutStalled = "rollout-stalled",
        ScaleDownFailed = "scale-down-failed",
        ScaleOverridden = "scale-overridden",
        ScaleUpFailed = "scale-up-failed",
        SelectionSpansClusters = "selection-spans-clusters",
        SlowStarts = "slow-starts",
        SpreadBroken = "spread-broken",
        StorageLimitExceeded = "storage-limit-exceeded",
        VpaBackfillFailed = "vpa-backfill-failed",
        VpaCapTooLow = "vpa-cap-too-low",
        VpaCheckpointUnreadable = "vpa-checkpoint-unreadable",
        VpaDuplicate = "vpa-duplicate",
        VpaHpaConflict = "vpa-hpa-conflict",
        VpaInvalid = "vpa-invalid",
        VpaMetricsMissing = "vpa-metrics-missing",
        VpaTargetMissing = "vpa-target-missing",
        VpaWebhookDown = "vpa-webhook-down",
        WorkloadAtZero = "workload-at-zero",
        WorkloadShort = "workload-short",
        WriteFailed = "write-failed",
        ZoneRebalancing = "zone-rebalancing",
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_are_sorted_and_distinct() {
        assert!(Rule::ALL.is_sorted_by(|a, b| a.name() < b.name()));
    }
}
