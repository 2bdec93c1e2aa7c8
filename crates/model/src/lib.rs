//! Kubernetes objects as holdfast models them, the store that indexes them, quantities and time.
//!
//! Internal to holdfast, with no stable interface. It knows no I/O and no control loop.

pub mod admission;
pub mod autoscaler;
pub mod catalog;
mod constraints;
pub mod custom;
mod daemon_set;
mod decimal;
pub mod descheduler;
mod disruption_limit;
pub mod horizontal;
pub mod karpenter;
mod key;
mod kind;
mod label_index;
mod labels;
mod meta;
mod named;
mod node;
mod object;
mod outage;
mod pod;
mod pod_resources;
mod pod_spec;
mod policy;
mod quantity;
mod release;
mod resources;
mod schedule;
mod selector_index;
mod selector_syntax;
pub mod storage;
mod store;
mod table;
mod taint;
pub mod text;
mod time;
mod timer_queue;
mod uid;
mod versioned_json;
pub mod vertical;
pub mod well_known;
mod workload;

use std::hash::Hasher;

pub use self::constraints::{
    NodeSelector, NodeSelectorTerm, PodAffinity, PodAffinityTerm, RequiredNodeAffinity, SpreadConstraint,
    Weighted, label_requirements,
};
pub use self::daemon_set::{daemon_tolerations, daemons_for};
pub use self::disruption_limit::{DisruptionLimit, LimitStatus, SpendingEntry, total_spent};
pub use self::key::{Key, NamespacedName};
pub use self::kind::Kind;
pub use self::labels::{Labels, Requirement, Selector, SelectorOperator};
pub use self::meta::{ConditionDetail, Deletion, Meta, Owner, Reference, Version, owner_chain, owners_of};
pub use self::node::{
    ConditionStatus, Lease, Node, NodeCondition, NodeConditionType, SlowStartCondition, instance_id,
};
pub use self::object::{Change, Object, OneKind, Variant};
pub use self::outage::{OutageHistory, TimeTainted};
pub use self::pod::{
    ContainerRestarts, Crash, LostRooms, Phase, Pod, PodStatus, Resize, ResizeStage, Scheduling,
};
pub use self::pod_resources::QosClass;
pub use self::pod_spec::{
    Container, ContainerRole, Exclusive, HostPort, PodSpec, PodVolume, ResourceRequirements,
};
pub use self::policy::{
    Budget, BudgetRule, BudgetStatus, LimitRange, LimitRangeItem, Namespace, PriorityClass, Quota,
    QuotaScope, RuntimeClass,
};
pub use self::quantity::{Amount, Quantity, QuantityError};
pub use self::release::{PodOwnership, Release, ReleasePurpose};
pub use self::resources::{Resource, Resources};
pub use self::schedule::Schedule;
pub use self::selector_index::SelectorIndex;
pub use self::selector_syntax::SelectorError;
pub use self::store::{Edit, Store};
pub use self::taint::{Effect, Taint, Toleration};
pub use self::time::{DurationError, Time, backoff, format_duration, parse_duration};
pub use self::timer_queue::{Slot, Tasks, TimerQueue};
pub use self::uid::Uid;
pub use self::workload::{
    ConcurrencyPolicy, CronJob, DaemonSet, Deployment, IntOrPercent, Job, RollingUpdate, Service,
    StatefulSet, Strategy, Template, Workload,
};

/// An immutable string that is cheap to clone.
pub type Name = smol_str::SmolStr;

/// A hash map whose order depends only on what was done to it.
pub type Map<K, V> = indexmap::IndexMap<K, V, foldhash::fast::FixedState>;

/// A hash set whose order depends only on what was done to it.
pub type Set<T> = indexmap::IndexSet<T, foldhash::fast::FixedState>;

/// A seeded random number generator.
pub type Random = rand_pcg::Pcg64Mcg;

/// A hash that is the same on every platform and in every release.
pub fn digest(bytes: &[u8]) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(bytes);
    hasher.finish()
}

/// Each purpose has its own stream, so that one more draw for one does not shift the others.
pub fn random_stream(seed: u64, purpose: &str) -> Random {
    rand::SeedableRng::seed_from_u64(seed ^ digest(purpose.as_bytes()))
}
