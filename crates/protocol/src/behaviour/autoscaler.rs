//! Where the cluster autoscaler differs between policies.

use super::switches::switches;

switches! {
    /// The switches of the cluster autoscaler.
    AutoscalerBehaviour {
        /// The journal and the nodes' notes are read back after a restart, so timers and drains go on. If not, they
        /// are kept only in memory.
        survives_restart: bool { holdfast: true, stock: false },
        /// A selected group is used only with evidence that it is this cluster's.
        verifies_group_ownership: bool { holdfast: true, stock: false },
        /// A drain works out what replaces each pod, and goes at a pace that the pod's workload can take. If not, a
        /// replacement is taken to be a copy of the pod, and all pods are evicted at once.
        assesses_disruptions: bool { holdfast: true, stock: false },
        /// The simulation knows when the scheduler waits for a terminating pod, and when it cannot preempt.
        predicts_preemption: bool { holdfast: true, stock: false },
        /// Removals count against the DisruptionLimit, and stop while it is paused.
        obeys_disruption_limit: bool { holdfast: true, stock: false },
        /// An unready node stays while node lifecycle holds back evictions from it.
        respects_eviction_brake: bool { holdfast: true, stock: false },
        /// A node stays if its removal would make the cloud rebalance the group's zones.
        keeps_zones_balanced: bool { holdfast: true, stock: false },
        /// No instance is terminated while the group's listed instances do not match its target.
        waits_for_stable_group: bool { holdfast: true, stock: false },
        /// Before a drain, its pods must also fit where the scheduler's scores would put them.
        simulates_scheduler_scores: bool { holdfast: true, stock: false },
        /// A node stays if one of its evicted pods could come straight back to it.
        checks_for_returning_pods: bool { holdfast: true, stock: false },
        /// A node stays if its own disk holds the volume of a PersistentVolumeClaim.
        keeps_local_volumes: bool { holdfast: true, stock: false },
        /// Nothing overrules `safe-to-evict=false`. An expendable pod needs an owner and no local data to skip the
        /// other drain rules, and an old system pod does not skip them.
        has_strict_drain_rules: bool { holdfast: true, stock: false },
        /// A node's timer starts again however briefly it is needed. If not, only what lasts until a scan counts.
        resets_timers_between_scans: bool { holdfast: true, stock: false },
        /// An eviction or a termination follows a fresh scan, cloud snapshot and read of the node's pods.
        rechecks_before_acting: bool { holdfast: true, stock: false },
        /// Whether the `scale-down-delay-after-*` settings apply to each group alone, if no setting says.
        has_delays_per_group: bool { holdfast: true, stock: false },
        /// A node that a pod has kept is left alone for `unremovable-node-recheck-timeout`. If not, each scan judges it.
        remembers_unremovable_nodes: bool { holdfast: false, stock: true },
        /// The nodes that have waited longest go first, and then the least used. If not, chance decides.
        ranks_unneeded_nodes: bool { holdfast: true, stock: false },
        /// Where prices are known, a group is grown so that dearer nodes can go.
        replaces_dear_nodes: bool { holdfast: true, stock: false },
        /// A node stays if the Eviction API would refuse one of its pods. If not, unneeded nodes share out what the
        /// budgets' statuses allow, and a pod that is annotated as safe is not checked.
        foresees_refused_evictions: bool { holdfast: true, stock: false },
        /// `max-pod-eviction-time` counts from a drain's last progress. If not, from its first eviction.
        extends_advancing_drains: bool { holdfast: true, stock: false },
        /// A drain that fails starts `scale-down-delay-after-failure`.
        delays_after_failed_drain: bool { holdfast: true, stock: false },
        /// A pod that is already terminating is evicted too, which can cut its grace period.
        evicts_terminating_pods: bool { holdfast: false, stock: true },
        /// A scan follows the start of a drain at once. It deals the drain's pods round the other nodes, in whose
        /// utilization they then count.
        counts_displaced_pods: bool { holdfast: false, stock: true },
        /// The watch tells when a drain's pods are gone. If not, they are read every few seconds.
        watches_evicted_pods: bool { holdfast: true, stock: false },
        /// The default of `max-graceful-termination-sec`.
        default_max_grace_seconds: Option<usize> { holdfast: None, stock: Some(600) },
        /// Lifecycle hooks are served, and a node whose instance is being terminated is closed to pods.
        guards_terminating_instances: bool { holdfast: true, stock: false },
        /// Suspended, cancelled and unfulfilled launches count against a group.
        detects_launch_trouble: bool { holdfast: true, stock: false },
        /// Every instance on its way counts as an upcoming node. If not, only those of our own recent scale-up do.
        expects_all_launches: bool { holdfast: true, stock: false },
        /// A new node is expected in the zone that the cloud fills next. If not, in that of any of the group's nodes.
        predicts_launch_zones: bool { holdfast: true, stock: false },
        /// Each round of a scan gives pods to one group, or to one set of similar groups. Other pods wait for the
        /// next scan.
        max_scale_up_rounds: usize { holdfast: 16, stock: 1 },
        /// What becomes of a target that the cloud cannot fill.
        unfilled_target: UnfilledTarget {
            holdfast: UnfilledTarget::ProtectAndDecrease, stock: UnfilledTarget::ShrinkAtOnce
        },
    }
}

/// How a group's target is lowered when the cloud cannot fill it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnfilledTarget {
    /// All instances are protected from scale-in first, so that a late launch costs no running node.
    ProtectAndDecrease,
    /// The target is lowered as soon as the scale-up has failed.
    ShrinkAtOnce,
}
