//! What a policy means, as named switches. The loops read these, and never the policy itself.

pub mod actors;
pub mod autoscaler;
pub mod gate;
pub mod lifecycle;
pub mod scheduler;
mod switches;
pub mod vertical;

use self::actors::ActorNames;
use self::autoscaler::AutoscalerBehaviour;
use self::gate::GateBehaviour;
use self::lifecycle::LifecycleBehaviour;
use self::scheduler::SchedulerBehaviour;
use self::switches::switches;
use self::vertical::VerticalBehaviour;
use crate::{Loop, Policy};

switches! {
    /// How each loop decides.
    Behaviour {
        /// False where the loops stand in for the stock components of a cluster that has no holdfast.
        runs_holdfast: bool { holdfast: true, stock: false },
        actors: ActorNames { holdfast: ActorNames::HOLDFAST, stock: ActorNames::STOCK },
        scheduler: SchedulerBehaviour {
            holdfast: SchedulerBehaviour::HOLDFAST, stock: SchedulerBehaviour::STOCK
        },
        lifecycle: LifecycleBehaviour {
            holdfast: LifecycleBehaviour::HOLDFAST, stock: LifecycleBehaviour::STOCK
        },
        vertical: VerticalBehaviour {
            holdfast: VerticalBehaviour::HOLDFAST, stock: VerticalBehaviour::STOCK
        },
        autoscaler: AutoscalerBehaviour {
            holdfast: AutoscalerBehaviour::HOLDFAST, stock: AutoscalerBehaviour::STOCK
        },
        gate: GateBehaviour { holdfast: GateBehaviour::HOLDFAST, stock: GateBehaviour::STOCK },
        /// These lose their memory in an outage of the API server, as a program does that exits without its Lease.
        /// Stock's vertical autoscaler elects no leader unless it is told to.
        loops_that_exit_without_lease: &'static [Loop] {
            holdfast: &[], stock: &[Loop::NodeLifecycle, Loop::Autoscaler]
        },
    }
}

impl Behaviour {
    pub fn of(policy: Policy) -> Self {
        match policy {
            Policy::Holdfast => Self::HOLDFAST,
            Policy::Stock => Self::STOCK,
        }
    }
}
