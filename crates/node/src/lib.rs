//! The decisions that are made on a node: readings in, requests out.
//!
//! Internal to holdfast, with no stable interface. It knows no I/O, and none of the cluster's loops.

pub mod agent;
pub mod cri;
pub mod guard;
mod mounts;
mod reading;
mod slice;

pub use mounts::{Entangled, Hotspot, Mount, MountTally, MountTree, PodDirectories};
pub use reading::{Cgroups, Occupancy, Reading, Runtime, RuntimePod, SharedPath, Systemd, SystemdLoad};
pub use slice::{QOS_SLICES, pod_of_slice, slice_name};

/// A pod's UID as text, which is how a node has it: in the names of directories, cgroups and sandboxes.
pub type PodUid = holdfast_model::Name;
