//! Node groups and their machines.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::autoscaler::ClusterTags;
use holdfast_model::text::many_of;
use holdfast_model::{Name, Node, Time};

use crate::cloud::InstanceTermination;
use crate::{Finding, Rule};

/// One reading of all groups. It may lag behind the cloud, by less than `MAX_LAG`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CloudSnapshot {
    /// When the first request for it was sent.
    pub began: Time,
    /// All of them, or why they could not all be read.
    pub groups: Result<Vec<Arc<NodeGroup>>, Name>,
    /// What could not be read and can be done without, each as a sentence with its remedy.
    pub caveats: Vec<Name>,
}

impl CloudSnapshot {
    pub const MAX_LAG: Duration = Duration::from_secs(5 * 60);
}

/// A group of instances that the cloud scales as one, such as an Auto Scaling group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeGroup {
    pub name: Name,
    /// Tells it from an earlier group of the same name. `None` if the provider does not say.
    pub created: Option<Time>,
    pub selected_by: SelectedBy,
    pub cluster_tags: ClusterTags,
    pub min: usize,
    pub max: usize,
    /// How many instances the cloud is trying to have. Those that are leaving do not count.
    pub target: usize,
    pub instances: Vec<Instance>,
    /// Where it launches, always in a zone that has fewest. Empty if the provider does not say.
    pub zones: Vec<Name>,
    /// The cloud replaces instances to even out the zones, as AWS's AZRebalance does.
    pub rebalances: bool,
    /// What a new node would be, in no particular zone unless `zones` is empty.
    pub template: Option<Arc<Node>>,
    /// The lifecycle hooks that delay the termination of its instances.
    pub hooks: Vec<Hook>,
    /// The cloud has not said which hooks it has.
    pub has_unknown_hooks: bool,
    /// Scale-down settings for this group alone, by flag name, as text that has not been checked.
    pub overrides: Vec<(Name, Name)>,
    /// The instances that it has lately begun to terminate, oldest first.
    pub departures: Vec<InstanceTermination>,
    /// The last launch that failed, and the cloud's words for why.
    pub launch_failure: Option<(Time, Name)>,
    /// The start of each recent launch that the cloud cancelled before the instance was in service.
    pub cancelled_launches: Vec<Time>,
    /// Why the cloud launches nothing, while its Launch process is suspended.
    pub launch_suspension: Option<Name>,
    /// `None` if the provider has no such protection, and itself answers for a lower target ending no instance.
    pub scale_in_protection: Option<ScaleInProtection>,
    /// A terminated instance may go to a warm pool, and come back with the same id.
    pub reuses_instances: bool,
}

/// How the operator chose a group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SelectedBy {
    /// In `--nodes`, or in the provider's own configuration.
    #[default]
    Name,
    /// Discovery tags, of which one names a cluster.
    ClusterTag,
    /// Discovery tags that any cluster's groups may have.
    OtherTags,
}

/// The instances that the cloud may not choose when the group is above its target.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ScaleInProtection {
    /// Each instance is protected from its launch.
    pub covers_new_instances: bool,
    /// By id.
    pub instances: BTreeSet<Name>,
}

impl NodeGroup {
    /// Whether taking instances out of one zone can make the cloud terminate others.
    pub fn is_prone_to_rebalance(&self) -> bool {
        self.rebalances && self.zones.len() > 1
    }

    pub fn finding(&self, rule: Rule, message: String) -> Finding {
        Finding::warning(rule, format!("NodeGroup/{}", self.name), message)
    }

    pub fn rebalancing_finding(&self) -> Option<Finding> {
        let message = || {
            format!(
                "group {} spans zones {} with zone rebalancing (AZRebalance) on, so when its zones are uneven the \
                 cloud terminates nodes, busy ones too. Either use one group per zone, with \
                 balance-similar-node-groups, or suspend AZRebalance, as suspend-zone-rebalancing does",
                self.name,
                many_of(&self.zones)
            )
        };
        self.is_prone_to_rebalance().then(|| self.finding(Rule::ZoneRebalancing, message()))
    }

    pub fn instance(&self, id: &str) -> Option<&Instance> {
        self.instances.iter().find(|instance| instance.id() == id)
    }

    /// The instances that count towards its target.
    pub fn staying(&self) -> impl Iterator<Item = &Instance> {
        self.instances.iter().filter(|instance| !instance.is_leaving())
    }

    /// Whether a lower target leaves the cloud no instance to choose, listed or not.
    pub fn is_protected_from_scale_in(&self) -> bool {
        self.scale_in_protection.as_ref().is_some_and(|protection| {
            protection.covers_new_instances
                && self.staying().all(|instance| protection.instances.contains(instance.id()))
        })
    }

    pub fn departure_of(&self, instance: &str) -> Option<&InstanceTermination> {
        self.departures.iter().find(|departure| departure.instance == instance)
    }
}

/// A machine in a node group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    /// What its Node has as `spec.providerID`.
    pub provider_id: Name,
    pub zone: Option<Name>,
    pub state: InstanceState,
}

impl Instance {
    pub fn id(&self) -> &str {
        holdfast_model::instance_id(&self.provider_id)
    }

    pub fn is_leaving(&self) -> bool {
        matches!(self.state, InstanceState::Hooked | InstanceState::Terminating | InstanceState::Retained)
    }
}

/// The lifecycle state of an instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InstanceState {
    /// It is running or starting.
    Running,
    /// It will never run, for this reason.
    Failed(Name),
    /// It will be terminated when its group's hooks are completed or time out.
    Hooked,
    Terminating,
    /// A hook abandoned its termination. It runs on, outside the target, until somebody terminates it.
    Retained,
}

/// A lifecycle hook, which delays the termination of a group's instances.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hook {
    pub name: Name,
    /// It times out after this long without a heartbeat.
    pub heartbeat_timeout: Duration,
    /// It times out after this long, even with heartbeats.
    pub total_timeout: Duration,
}

impl Hook {
    /// The hook that EKS puts on a managed group, and completes itself.
    pub const OF_EKS: &str = "Terminate-LC-Hook";
    /// EKS completes its hook after this long, whatever the hook's own timeouts are.
    const MAX_EKS_DRAIN: Duration = Duration::from_secs(15 * 60);

    pub fn new(name: Name, heartbeat_timeout: Duration, total_timeout: Duration) -> Self {
        let most = if name == Self::OF_EKS { Self::MAX_EKS_DRAIN } else { Duration::MAX };
        Self { name, heartbeat_timeout, total_timeout: total_timeout.min(most) }
    }

    /// How long it holds an instance if nobody sends a heartbeat.
    pub fn unattended_timeout(&self) -> Duration {
        self.heartbeat_timeout.min(self.total_timeout)
    }
}
