//! The simulated cluster: an API server, workload controllers and kubelets in virtual time, with the
//! real control loops running against them.
//!
//! Internal to holdfast, with no stable interface. It never touches the network.

mod actors;
pub mod api;
mod assumptions;
mod bill;
mod cloud;
mod doubt;
mod expectations;
mod faults;
mod guards;
mod judgement;
mod link;
mod load;
mod nodes;
mod promises;
mod report;
mod script;
mod simulation;
mod spread;
mod steps;
mod symptoms;
mod timeline;
pub mod transcript;
pub mod whatif;
mod world;

pub use crate::actors::{Blocker, Footprint, Leaked, NodeDrain, Resized, SlowStart};
pub use crate::bill::Bill;
pub use crate::cloud::{GroupState, ScaleUp};
pub use crate::doubt::Doubt;
pub use crate::faults::Faults;
pub use crate::guards::Episode;
pub use crate::load::new_nodes;
pub use crate::report::{Checked, Ending, NodeState, PodState, Report};
pub use crate::simulation::{Options, Simulation, Starter, all_loops, real_loops, replica_identity};
pub use crate::spread::{Frequency, Range, RunStatistics};
pub use crate::timeline::{Allowance, ClusterMetrics, Count, NodeStatus, Steps, Timeline, Track};
