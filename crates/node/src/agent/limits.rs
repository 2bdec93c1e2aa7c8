//! The cgroups of pods, and the values that the kubelet would give them.

use holdfast_model::{Amount, PodSpec, QosClass, Resource, ResourceRequirements, Resources};

use crate::PodUid;
use crate::{QOS_SLICES, cri, slice_name};

pub const CPU_PERIOD_MICROS: i64 = 100_000;
const MIN_SHARES: i64 = 2;
const MAX_SHARES: i64 = 262_144;

/// Who makes the cgroups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Driver {
    /// The agent and the runtime, inside one subtree that systemd has delegated.
    Delegated,
    /// systemd: a slice for each pod, and a scope for each container.
    Systemd,
}

/// The cgroup of a QoS class or of a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cgroup {
    /// The cgroup of the Guaranteed class holds the other two, and so all pods.
    Class(QosClass),
    Pod(QosClass, PodUid),
}

pub const CLASSES: [QosClass; 3] = [QosClass::Guaranteed, QosClass::Burstable, QosClass::BestEffort];

impl Driver {
    pub const ALL: [Self; 2] = [Self::Delegated, Self::Systemd];
    /// The unit whose cgroup is delegated.
    pub const SUBTREE: &str = "holdfast-pods.service";

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The path of a cgroup, relative to the root of the tree.
    pub fn path(self, cgroup: &Cgroup) -> String {
        let (Cgroup::Class(class) | Cgroup::Pod(class, _)) = cgroup;
        let index = CLASSES.iter().position(|known| known == class).unwrap_or_default();
        let suffix = ["", "/burstable", "/besteffort"][index];
        let of_class = match self {
            Self::Delegated => format!("{}/kubepods{suffix}", Self::SUBTREE),
            Self::Systemd => QOS_SLICES[index].to_owned(),
        };
        match (self, cgroup) {
            (_, Cgroup::Class(_)) => of_class,
            (Self::Delegated, Cgroup::Pod(_, pod)) => format!("{of_class}/pod{pod}"),
            (Self::Systemd, Cgroup::Pod(_, pod)) => format!("{of_class}/{}", slice_name(&of_class, pod)),
        }
    }

    /// The pod that a child of a class's cgroup is for, if it is for one.
    pub fn pod_of(self, class: QosClass, child: &str) -> Option<PodUid> {
        match self {
            Self::Delegated => child.strip_prefix("pod").filter(|uid| !uid.is_empty()).map(PodUid::from),
            Self::Systemd => crate::pod_of_slice(&self.path(&Cgroup::Class(class)), child),
        }
    }
}

/// The CPU and memory settings of a cgroup. `None` is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub shares: i64,
    /// In microseconds of each `CPU_PERIOD_MICROS`.
    pub quota: Option<i64>,
    pub memory: Option<i64>,
}

fn narrowed(amount: Amount) -> i64 {
    amount.try_into().unwrap_or(i64::MAX)
}

impl Limits {
    /// A limit of zero is none.
    pub(super) fn new(millicores: Amount, limits: &Resources) -> Self {
        let limit = |resource| limits.get(&resource).filter(|amount| *amount > 0);
        Self {
            shares: narrowed(millicores * 1024 / 1000).clamp(MIN_SHARES, MAX_SHARES),
            quota: limit(Resource::Cpu).map(|cpu| narrowed(cpu * 100).max(1000)),
            memory: limit(Resource::Memory).map(narrowed),
        }
    }

    /// A pod has a limit only if it sets one itself, or each of its containers does.
    pub(super) fn of_pod(pod: &PodSpec) -> Self {
        let is_limited = |resource: &Resource| {
            pod.pod_level.limits.amount(resource) > 0
                || pod.containers.iter().all(|spec| spec.resources.limits.amount(resource) > 0)
        };
        let all = pod.limits();
        let limits = all.iter().filter(|(kind, _)| is_limited(kind)).map(|(kind, max)| (kind.clone(), max));
        let is_best_effort = pod.qos_class() == QosClass::BestEffort;
        Self::new(if is_best_effort { 0 } else { pod.requests().amount(&Resource::Cpu) }, &limits.collect())
    }

    pub(super) fn of_container(size: &ResourceRequirements, pod: &PodSpec) -> Self {
        let mut limits = size.limits.clone();
        limits.fill_from(&pod.pod_level.limits);
        Self::new(size.requests.get(&Resource::Cpu).unwrap_or(limits.amount(&Resource::Cpu)), &limits)
    }

    /// The limits that are wide enough for both.
    pub(super) fn or(self, other: Self) -> Self {
        let wider = |a: Option<i64>, b: Option<i64>| Some(a?.max(b?));
        let (quota, memory) = (wider(self.quota, other.quota), wider(self.memory, other.memory));
        Self { shares: self.shares.max(other.shares), quota, memory }
    }

    /// The value for `cpu.weight`.
    pub fn weight(self) -> i64 {
        1 + (self.shares - MIN_SHARES) * 9999 / (MAX_SHARES - MIN_SHARES)
    }
}

impl From<Limits> for cri::Resources {
    fn from(Limits { shares, quota, memory }: Limits) -> Self {
        Self {
            cpu_period: CPU_PERIOD_MICROS,
            cpu_quota: quota.unwrap_or_default(),
            cpu_shares: shares,
            memory_limit: memory.unwrap_or_default(),
            memory_and_swap_limit: memory.unwrap_or_default(),
            ..Self::default()
        }
    }
}

impl From<&cri::Resources> for Limits {
    fn from(&cri::Resources { cpu_shares, cpu_quota, memory_limit, .. }: &cri::Resources) -> Self {
        let limit = |value: i64| (value > 0).then_some(value);
        Self { shares: cpu_shares, quota: limit(cpu_quota), memory: limit(memory_limit) }
    }
}
