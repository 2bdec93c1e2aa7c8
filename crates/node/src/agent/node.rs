//! The node as the agent knows it from the start: its settings, its hardware, and where its files go.

use std::net::IpAddr;
use std::path::PathBuf;

use holdfast_model::{Amount, Key, Labels, Name, Resource, Resources, Taint};

use super::limits::{Driver, Limits};
use super::status::NodeInfo;
use crate::PodDirectories;

/// The agent's settings, from its flags.
#[derive(Clone, Debug)]
pub struct Options {
    pub node_name: Name,
    /// One, or one of each family.
    pub addresses: Vec<IpAddr>,
    pub external_address: Option<IpAddr>,
    pub port: u16,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub provider_id: Option<Name>,
    pub max_pods: u32,
    /// What is kept back for the system.
    pub reserved: Resources,
    /// Pods are evicted when less memory than this is available.
    pub memory_threshold: Amount,
    pub cluster_dns: Vec<IpAddr>,
    pub cluster_domain: Name,
    pub layout: Layout,
}

/// What the agent reads of the machine when it starts.
#[derive(Clone, Debug, Default)]
pub struct MachineInfo {
    pub capacity: Resources,
    /// What the Node's status says of the machine. The agent adds its own version and the operating system.
    pub info: NodeInfo,
    /// The name of the container runtime.
    pub runtime: Name,
    /// Containers must not see them: they tell what the others are doing.
    pub thermal_counters: Vec<PathBuf>,
}

/// The node that the agent runs on. It does not change while the agent runs.
#[derive(Clone, Debug)]
pub struct LocalNode {
    pub options: Options,
    pub machine: MachineInfo,
    pub driver: Driver,
}

/// The node has disk pressure with less than this share of its disk free.
pub(super) const DISK_FLOOR_PERCENT: Amount = 10;

impl LocalNode {
    /// The node's addresses as text.
    pub fn ips(&self) -> Vec<String> {
        self.options.addresses.iter().map(ToString::to_string).collect()
    }
    /// What all pods together may use.
    pub(super) fn for_pods(&self) -> Resources {
        self.without(&self.options.reserved)
    }

    /// The limits of the cgroup that holds all pods.
    pub fn limits(&self) -> Limits {
        let all = self.for_pods();
        let memory = Resources::from_iter([(Resource::Memory, all.amount(&Resource::Memory))]);
        Limits::new(all.amount(&Resource::Cpu), &memory)
    }

    pub(super) fn capacity(&self) -> Resources {
        let mut capacity = self.machine.capacity.clone();
        capacity.set(&Resource::Pods, self.options.max_pods.into());
        capacity
    }

    pub fn allocatable(&self) -> Resources {
        let disk_floor = self.machine.capacity.amount(&Resource::EphemeralStorage) * DISK_FLOOR_PERCENT / 100;
        let mut withheld = Resources::from_iter([(Resource::Memory, self.options.memory_threshold)]);
        withheld.set(&Resource::EphemeralStorage, disk_floor);
        withheld.add(&self.options.reserved);
        self.without(&withheld)
    }

    fn without(&self, withheld: &Resources) -> Resources {
        let capacity = self.capacity();
        capacity.iter().map(|(kind, all)| (kind.clone(), (all - withheld.amount(kind)).max(0))).collect()
    }
}

/// Where the agent keeps pods' files and logs.
#[derive(Clone, Debug)]
pub struct Layout {
    pub root: PathBuf,
    /// It holds `pods` and `containers`, where log shippers look.
    pub logs: PathBuf,
}

impl Layout {
    pub fn pods(&self) -> PodDirectories {
        PodDirectories(self.root.join("pods"))
    }

    pub fn pod(&self, pod: &str) -> PathBuf {
        self.pods().0.join(pod)
    }

    /// One tmpfs for the Secrets and tokens of all pods. A mount for each would make work for systemd.
    pub fn secrets(&self) -> PathBuf {
        self.root.join("secrets")
    }

    pub fn volumes(&self, pod: &str) -> PathBuf {
        self.pod(pod).join("volumes")
    }

    pub(super) fn sub_path(&self, pod: &str, container: &str, index: usize) -> PathBuf {
        self.pod(pod).join("subpaths").join(container).join(index.to_string())
    }

    pub(super) fn hosts(&self, pod: &str) -> PathBuf {
        self.pod(pod).join("hosts")
    }

    /// What a run of a container leaves as its termination message.
    pub fn termination_log(&self, pod: &str, container: &str, attempt: u32) -> PathBuf {
        self.pod(pod).join("containers").join(container).join(attempt.to_string())
    }

    pub(super) fn seccomp_profile(&self, name: &str) -> PathBuf {
        self.root.join("seccomp").join(name)
    }

    pub fn logs_of_pods(&self) -> PathBuf {
        self.logs.join("pods")
    }

    pub(super) fn logs_of(&self, key: &Key, pod: &str) -> PathBuf {
        self.logs_of_pods().join(format!("{}_{}_{pod}", key.namespace, key.name))
    }

    pub fn log_links(&self) -> PathBuf {
        self.logs.join("containers")
    }

    pub(super) fn log_link(&self, key: &Key, container: &str, id: &str) -> PathBuf {
        const MAX_STEM: usize = 251;
        let stem = format!("{}_{}_{container}-{id}", key.name, key.namespace);
        self.log_links().join(format!("{}.log", holdfast_model::text::clipped(&stem, MAX_STEM)))
    }
}
