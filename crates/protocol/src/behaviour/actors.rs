//! The names under which the loops' disruptions are reported.

use super::switches::switches;

switches! {
    /// The actor that each loop's disruptions are attributed to.
    ActorNames {
        scheduler: &'static str {
            holdfast: "holdfast/scheduler", stock: holdfast_model::well_known::DEFAULT_SCHEDULER
        },
        lifecycle: &'static str { holdfast: "holdfast/node-lifecycle", stock: "taint-eviction-controller" },
        vertical: &'static str { holdfast: "holdfast/vpa", stock: "vpa-updater" },
        autoscaler: &'static str { holdfast: "holdfast/autoscaler", stock: "cluster-autoscaler" },
    }
}

impl ActorNames {
    /// The name here of the loop that holdfast calls `actor`. `None` if that is not one of the loops.
    pub fn translate(&self, actor: &str) -> Option<&'static str> {
        let all = |names: &Self| [names.scheduler, names.lifecycle, names.vertical, names.autoscaler];
        all(&Self::HOLDFAST).iter().position(|name| *name == actor).map(|index| all(self)[index])
    }
}
