//! A pod and its status.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use crate::text::some_of;
use crate::{
    Amount, ConditionDetail, Container, ContainerRole, Key, Kind, Meta, Name, PodSpec, PodVolume, Reference,
    Release, Resource, ResourceRequirements, Resources, Time, Uid, well_known,
};

/// A Pod, with the fields that scheduling and eviction need.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub meta: Meta,
    pub spec: Arc<PodSpec>,
    /// `spec.nodeName`, kept apart so that the pods of one template can share the rest.
    pub node: Option<Name>,
    /// It is the mirror pod of a static pod. Deleting it stops nothing.
    pub mirror: bool,
    pub deletion_cost: i32,
    /// Set while its ReplicaSet does not count it. `meta.owner` still names that ReplicaSet.
    pub release: Option<Arc<Release>>,
    pub scheduling: Scheduling,
    pub status: PodStatus,
}

/// What a scheduler records on a pod that it has not bound.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scheduling {
    /// The `PodScheduled` condition, while it is false.
    pub unscheduled: Option<ConditionDetail>,
    pub nominated_node: Option<Name>,
    pub lost_rooms: Option<LostRooms>,
}

/// How often victims were preempted for this pod, and a pod of another scheduler then took the room.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LostRooms {
    pub count: u32,
    /// The scheduler of the pod that last took the room.
    pub to: Name,
}

/// The stored form, `v1:<count>:<scheduler>`.
impl fmt::Display for LostRooms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v1:{}:{}", self.count, self.to)
    }
}

impl FromStr for LostRooms {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (count, to) = text.strip_prefix("v1:").and_then(|rest| rest.split_once(':')).ok_or(())?;
        Ok(Self { count: count.parse().map_err(drop)?, to: to.into() })
    }
}

/// A pod's `status`, apart from what is in `Scheduling`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodStatus {
    pub phase: Phase,
    /// Since when the `PodScheduled` condition has been true.
    pub bound_at: Option<Time>,
    pub started: Option<Time>,
    /// The newest change of any of its conditions.
    pub last_transition: Option<Time>,
    /// Since when the `Ready` condition has been true.
    pub ready_since: Option<Time>,
    /// Its containers are ready and its readiness gates pass, so its kubelet would call it Ready.
    pub would_be_ready: bool,
    /// The `DisruptionTarget` condition, while it is true.
    pub disruption: Option<ConditionDetail>,
    /// Its `lastTransitionTime`.
    pub disruption_since: Option<Time>,
    /// Why it is not being evicted from its node, and what would change that.
    pub eviction_hold: Option<ConditionDetail>,
    /// The last one or two ends of each container, where they were failures.
    pub crashes: Vec<Crash>,
    /// A container that waits for an image that cannot be pulled, or the like, and its kubelet's reason.
    pub cannot_start: Option<Box<(Name, Name)>>,
    /// Why the pod failed, or why its kubelet stopped it.
    pub failure: Option<ConditionDetail>,
    /// By container, the most that the kubelet says it has allocated or applied.
    pub granted: Vec<(Name, Resources)>,
    /// By container, what it runs with. Empty where the kubelet cannot resize.
    pub applied: Vec<(Name, ResourceRequirements)>,
    pub resize: Option<Resize>,
    /// Of the containers that have had any.
    pub restarts: Vec<ContainerRestarts>,
}

/// A container's `restartCount`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContainerRestarts {
    pub container: Name,
    pub count: u32,
    /// It waits with the reason `CrashLoopBackOff`.
    pub is_backing_off: bool,
}

/// An in-place resize that the kubelet has seen and not finished. `PodResizePending` takes precedence over
/// `PodResizeInProgress`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resize {
    pub stage: ResizeStage,
    pub since: Time,
}

/// The state of an in-place resize, from the pod's resize conditions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResizeStage {
    Deferred,
    Infeasible,
    InProgress,
    Error,
}

/// A container run that ended in failure. The termination message is left out, since it can hold anything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Crash {
    pub container: Name,
    pub reason: Name,
    pub exit_code: i32,
    pub at: Option<Time>,
    /// How often the container had been restarted before this run.
    pub run: u32,
    /// It is the container's present state, and not the one before.
    pub is_latest: bool,
}

impl Pod {
    /// Whether it is not Ready, and a container of it has failed again and again or cannot be started.
    pub fn is_crash_looping(&self) -> bool {
        !self.is_ready()
            && (self.status.cannot_start.is_some() || self.status.crashes.iter().any(|crash| crash.run >= 2))
    }
}

impl Crash {
    pub fn is_oom(&self) -> bool {
        self.reason == "OOMKilled"
    }
}

/// A pod's `status.phase`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
pub enum Phase {
    #[default]
    Pending,
    Unknown,
    Running,
    Succeeded,
    Failed,
}

impl Phase {
    pub const ALL: [Self; 5] = [Self::Pending, Self::Unknown, Self::Running, Self::Succeeded, Self::Failed];

    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Pod {
    pub fn uid(&self) -> &Uid {
        &self.meta.uid
    }

    pub fn reference(&self) -> Reference {
        Reference::new(Kind::Pod, &self.meta)
    }

    pub fn priority(&self) -> i32 {
        self.spec.priority.unwrap_or(0)
    }

    /// Whether it is what autoscalers look for: unschedulable, and with no nomination.
    pub fn needs_a_new_node(&self) -> bool {
        self.is_unscheduled_for(well_known::POD_UNSCHEDULABLE)
    }

    /// The same, or the scheduler has been told of a node that is coming for such pods.
    pub fn needs_or_awaits_a_new_node(&self) -> bool {
        self.needs_a_new_node() || self.is_unscheduled_for(well_known::POD_AWAITS_NODE)
    }

    fn is_unscheduled_for(&self, reason: &str) -> bool {
        let Scheduling { unscheduled, nominated_node, .. } = &self.scheduling;
        unscheduled.as_ref().is_some_and(|detail| detail.reason == reason)
            && self.node.is_none()
            && nominated_node.is_none()
            && self.is_active()
            && !self.goes_with_its_node()
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase, Phase::Succeeded | Phase::Failed)
    }

    pub fn is_terminating(&self) -> bool {
        self.meta.deletion.is_some()
    }

    /// Neither finished nor on its way out.
    pub fn is_active(&self) -> bool {
        !self.is_finished() && !self.is_terminating()
    }

    pub fn is_ready(&self) -> bool {
        self.status.ready_since.is_some()
    }

    /// The latest time at which it can have been bound. The API rounds times down, so a second is added.
    pub fn arrival(&self) -> Time {
        self.status.bound_at.or(self.meta.created).unwrap_or_default() + Duration::from_secs(1)
    }

    /// Whether it counts towards the size of the `DisruptionLimit`.
    pub fn is_running(&self) -> bool {
        self.status.phase == Phase::Running && !self.is_terminating()
    }

    /// Whether its end would be a disruption.
    pub fn is_active_on_node(&self) -> bool {
        self.is_active() && self.node.is_some()
    }

    /// The crash that made it fail. Its sidecars are stopped only after that.
    pub fn fatal_crash(&self) -> Option<&Crash> {
        let sidecars =
            || self.spec.containers.iter().filter(|container| container.role == ContainerRole::Sidecar);
        let is_fatal =
            |crash: &&Crash| crash.is_latest && !sidecars().any(|sidecar| sidecar.name == crash.container);
        self.status.crashes.iter().filter(is_fatal).min_by_key(|crash| crash.at)
    }

    /// The containers that were over their memory request when the kubelet evicted it, with what each was using.
    pub fn evicted_for_memory(&self) -> impl Iterator<Item = (&str, Amount)> {
        let eviction = self.status.failure.iter().filter(|failure| failure.reason == well_known::EVICTED);
        eviction.flat_map(|failure| failure.message.split("Container ")).filter_map(|sentence| {
            let (container, rest) = sentence.split_once(" was using ")?;
            let (used, _) = rest.split_once(',').filter(|_| rest.contains("consumption of memory"))?;
            Some((container, Resource::Memory.amount_of(used.parse().ok()?)))
        })
    }

    /// What a container runs with, which during a resize is not what its spec says.
    pub fn running_size(&self, container: &str) -> Option<&ResourceRequirements> {
        self.applied_size(container).or_else(|| Some(&self.spec.container(container)?.resources))
    }

    /// What a container runs with, if the kubelet has reported that.
    pub fn applied_size(&self, container: &str) -> Option<&ResourceRequirements> {
        let applied =
            self.status.applied.iter().find(|(name, size)| name == container && !size.requests.is_empty());
        applied.map(|(_, size)| size)
    }

    /// The containers that the kubelet has yet to restart, to give them the size in the spec.
    pub fn awaiting_restart(&self) -> impl Iterator<Item = &Container> {
        let resizable = self.spec.lasting_containers().filter(|container| !container.restarts_on.is_empty());
        resizable.filter(|container| {
            let running = self.running_size(&container.name);
            running.is_some_and(|old| container.restarts_between(old, &container.resources))
        })
    }

    /// Its number among the pods of the StatefulSet of this name.
    pub fn ordinal_in(&self, set: &str) -> Option<usize> {
        let ordinal: u32 = self.meta.name().strip_prefix(set)?.strip_prefix('-')?.parse().ok()?;
        Some(ordinal as usize)
    }

    /// Why the pod has no node, going by its scheduling gates and its `PodScheduled` condition.
    pub fn why_unbound(&self) -> Option<String> {
        match self.spec.gates.as_slice() {
            [] => self.scheduling.unscheduled.as_ref().map(|detail| detail.message.to_string()),
            gates => Some(format!("SchedulingGated: it waits for scheduling gate {}", some_of(gates))),
        }
    }

    /// Whether it belongs to its node, and so has nowhere else to go.
    pub fn is_daemon(&self) -> bool {
        self.meta.is_owned_by(Kind::DaemonSet) || self.spec.hints.is_daemon
    }

    /// Whether a drain leaves it where it is.
    pub fn goes_with_its_node(&self) -> bool {
        self.is_daemon() || self.mirror
    }

    /// Whether some scheduler has marked it as a victim.
    pub fn is_preempted(&self) -> bool {
        self.status.disruption.as_ref().is_some_and(|mark| mark.reason == well_known::PREEMPTION_BY_SCHEDULER)
    }

    /// Whether the Eviction API has marked it, which that does before it deletes a pod.
    pub fn is_evicted_by_api(&self) -> bool {
        self.status.disruption.as_ref().is_some_and(|mark| mark.reason == well_known::EVICTION_BY_API)
    }

    /// The node whose room it takes up. A terminating pod still does; a finished one does not.
    pub fn occupied_node(&self) -> Option<&Name> {
        if self.is_finished() { None } else { self.node.as_ref() }
    }

    /// The claim behind one of its volumes.
    pub fn claim_of(&self, volume: &PodVolume) -> Option<Key> {
        let key = &self.meta.key;
        match volume {
            PodVolume::Claim { claim, .. } => Some(key.sibling(claim)),
            PodVolume::Ephemeral { volume, .. } => Some(key.sibling(&format!("{}-{volume}", key.name))),
            PodVolume::Inline { .. } => None,
        }
    }

    pub fn claims(&self) -> impl Iterator<Item = Key> {
        self.spec.volumes.iter().filter_map(|volume| self.claim_of(volume))
    }

    pub fn uses_claim(&self, claim: &Key) -> bool {
        self.claims().any(|key| key == *claim)
    }
}
