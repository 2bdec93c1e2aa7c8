//! The one answer to "would this pod fit there, given these changes?", with kube-scheduler 1.34's
//! filters and default scores.
//!
//! Internal to holdfast, with no stable interface. It does not know who is asking.
//!
//! An [`Engine`] holds the cluster. Questions go through a [`Trial`], whose changes roll back.

mod amounts;
pub mod capacity;
mod diagnosis;
mod engine;
mod fast_filter;
mod filters;
mod node_filters;
mod node_id;
mod node_info;
mod obstacles;
mod prepared;
mod rejection;
mod related;
mod scores;
mod summary;
mod topology;
mod topology_counts;
mod trial;
mod volumes;

pub use amounts::Amounts;
pub use diagnosis::Diagnosis;
pub use engine::Engine;
pub use fast_filter::FastFilter;
pub use node_id::NodeId;
pub use node_info::{NodeInfo, Occupancy, PodInfo};
pub use obstacles::Obstacle;
pub use prepared::PreparedPod;
pub use rejection::{Blocked, Rejection};
pub use related::{RelatedPods, Standing};
pub use trial::Trial;
pub use volumes::VolumeStep;
