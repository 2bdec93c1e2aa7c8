//! A node's mounts, cgroups, systemd and container runtime.

mod agent;
mod cgroups;
mod cri;
mod machine;
mod mountinfo;
mod observer;
mod repairer;
mod systemd;

pub use self::agent::{CgroupUsage, Host, LogQuery, LogReader, Stream};
pub use self::machine::Machine;
pub use self::observer::Observer;
pub use self::repairer::Repairer;
