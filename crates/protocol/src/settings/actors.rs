//! The settings of what holdfast only simulates: the horizontal autoscaler, the descheduler, kubelets and failing nodes.

use std::time::Duration;

use super::table::settings;
use super::values::{boolean, duration, millionths, period};
use super::{MILLION, Program, SIMULATOR, Setting};

pub const DESCHEDULING_INTERVAL: &str = "descheduling-interval";
pub const NODE_FAILS_AT_CPU: &str = "node-fails-at-cpu";

const HORIZONTAL: Program = Some("kube-controller-manager's horizontal pod autoscaler");
const DESCHEDULER: Program = Some("the descheduler");
const KARPENTER: Program = Some("the simulated Karpenter");
const KUBELET: Program = Some("the kubelet");

settings! {
    /// The settings of the simulated horizontal autoscaler, descheduler, kubelets and node failures.
    ActorSettings at |all| &mut all.actors => {}
    of HORIZONTAL {
        hpa_sync_period: Duration = period("15s"), "horizontal-pod-autoscaler-sync-period", "How often each HorizontalPodAutoscaler is worked out";
        /// In millionths.
        hpa_tolerance: u32 = millionths("0.1"), "horizontal-pod-autoscaler-tolerance", "Use may differ from its target by this share before replicas change";
        hpa_downscale_stabilisation: Duration = duration("5m"), "horizontal-pod-autoscaler-downscale-stabilization", "Replicas fall no lower than the highest recommendation of this long";
        hpa_cpu_initialisation: Duration = duration("5m"), "horizontal-pod-autoscaler-cpu-initialization-period", "For this long after its start, a pod's CPU counts only while it is Ready";
        hpa_initial_readiness_delay: Duration = duration("30s"), "horizontal-pod-autoscaler-initial-readiness-delay", "A pod that has been unready since this soon after its start was never Ready";
    }
    of DESCHEDULER {
        descheduling_interval: Duration = period("2m"), DESCHEDULING_INTERVAL, "How often the descheduler makes a pass";
    }
    of KARPENTER {
        karpenter_ranks_by_price: bool = boolean("true"), "karpenter-ranks-by-price", "Karpenter tries first the nodes that cost most for their pods, as since 1.14, and not those with the fewest pods";
    }
    of KUBELET {
        pressure_transition_period: Duration = duration("5m"), "eviction-pressure-transition-period", "How long a node keeps MemoryPressure or DiskPressure after the shortage has ended";
    }
    of SIMULATOR {
        keeps_kube_scheduler: bool = boolean("false"), "keeps-kube-scheduler", "Under the holdfast policy, kube-scheduler still places the pods of default-scheduler";
        /// In millionths of a node's CPU.
        node_fails_at_cpu: Option<u32> = fatal_share("0"), NODE_FAILS_AT_CPU, "A node fails when its pods use this share of its CPU; 0 for never";
        node_reboot_time: Duration = period("10m"), "node-reboot-time", "How long a node that failed under load stays silent";
    }
}

/// `None` for a share of 0.
fn fatal_share(text: &str) -> Result<Option<u32>, String> {
    match millionths(text)? {
        0 => Ok(None),
        share @ ..=MILLION => Ok(Some(share)),
        _ => Err("expected a share from 0 to 1, such as 0.98".to_owned()),
    }
}
