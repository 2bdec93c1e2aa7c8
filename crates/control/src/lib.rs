//! The control loops and the gate, as one pure state machine.
//!
//! Internal to holdfast, with no stable interface. It does no I/O, reads no clock, and does not know
//! whether the cluster is real.

mod announcements;
mod autoscaler;
mod consolidation;
mod context;
mod control;
mod control_loop;
mod disruption;
mod dry_run;
mod enabled_loops;
mod gate;
mod lifecycle;
mod node_plan;
mod planner;
mod released;
mod replica;
mod retry;
mod scale_up_outlook;
mod scheduler;
mod sizing;
mod usage_history;
mod vertical;
mod view;
mod wake_up;
mod warning;
mod workload;
mod writes;

pub use crate::control::Control;
pub use crate::dry_run::DryRun;
pub use crate::enabled_loops::{EnabledLoops, PoolScope};
pub use crate::lifecycle::{EvictionForecast, ForecastTerm, Forecaster};
pub use crate::replica::Replica;
pub use crate::sizing::admission::{size_new_pod, size_with_room, update_holds};
pub use crate::sizing::hold::UpdateHold;
pub use crate::sizing::target::autoscaler_of;
pub use crate::vertical::has_autoscaled_pods;
