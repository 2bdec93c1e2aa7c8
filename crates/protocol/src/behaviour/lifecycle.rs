//! Where node lifecycle differs between policies.

use super::switches::switches;

switches! {
    /// The switches of node lifecycle.
    LifecycleBehaviour {
        /// How a node is found to have stopped its heartbeats.
        silence_detection: SilenceDetection {
            holdfast: SilenceDetection::ConfirmedByRead, stock: SilenceDetection::Periodic
        },
        /// Every node gets a whole new grace period when the watches are in sync again, and not only at the start.
        resets_grace_after_watch_outage: bool { holdfast: true, stock: false },
        /// An unreachable node gets one more grace period when its Lease is renewed again, and when the first node
        /// is Ready after none was.
        awaits_returning_nodes: bool { holdfast: true, stock: false },
        /// When the next node of a zone gets its NoExecute taint.
        taint_pacing: TaintPacing {
            holdfast: TaintPacing::AwaitRelatedNodes, stock: TaintPacing::RateLimiter
        },
        /// A toleration counts from the `timeAdded` of its own taint, and the node records the earlier taints of an
        /// outage. Otherwise each pod has one timer in memory, which runs on when one taint replaces the other.
        timers_survive_restart: bool { holdfast: true, stock: false },
        /// A `timeAdded` that is too early is overwritten. One that is missing is filled in either way.
        corrects_early_time_added: bool { holdfast: true, stock: false },
        /// The pods of every unreachable node are marked not Ready. Otherwise only those of a node that went there
        /// straight from Ready.
        marks_pods_of_every_unreachable_node: bool { holdfast: true, stock: false },
        /// A node and its pods get a condition that says which brake holds their evictions.
        reports_brakes: bool { holdfast: true, stock: false },
    }
}

/// How a node is found to have stopped its heartbeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SilenceDetection {
    /// By a fresh read of its Lease, as soon as the grace period ends.
    ConfirmedByRead,
    /// From the watch alone, at the next multiple of `node-monitor-period`.
    Periodic,
}

/// What a node waits for before it gets its NoExecute taint, besides its zone's rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaintPacing {
    /// For nodes that are reconnecting, and for those that are failing with it to be counted.
    AwaitRelatedNodes,
    /// For the next periodic pass, and for a rate limiter that starts empty when a brake comes off.
    RateLimiter,
}
