//! The kubelets' eviction managers, which end pods when a node runs short of memory or disk.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{
    Amount, Change, ConditionDetail, ConditionStatus, Container, Kind, Map, Name, Node, NodeCondition,
    NodeConditionType, Object, Phase, Pod, QosClass, Resource, Taint, Time, well_known,
};
use holdfast_protocol::{Attribution, Cause, Rule, Topic};

use super::containers::is_down;
use super::resize::allocated;
use crate::actors::meter::{Meter, Meters};
use crate::actors::runtime::applied;
use crate::actors::{Actor, Context, Task};

const MONITORING_INTERVAL: Duration = Duration::from_secs(10);
/// After an eviction, the manager looks again as soon as the pod has been cleaned up.
const CLEANUP_TIME: Duration = Duration::from_secs(2);
const STORAGE: Resource = Resource::EphemeralStorage;

/// A resource that a node can run short of, and the condition that says so.
struct Signal {
    resource: Resource,
    condition: NodeConditionType,
    reason_if_met: &'static str,
    reason_otherwise: &'static str,
}

/// Memory is reclaimed first.
static SIGNALS: [Signal; 2] = [
    Signal {
        resource: Resource::Memory,
        condition: NodeConditionType::MemoryPressure,
        reason_if_met: "KubeletHasInsufficientMemory",
        reason_otherwise: "KubeletHasSufficientMemory",
    },
    Signal {
        resource: STORAGE,
        condition: NodeConditionType::DiskPressure,
        reason_if_met: "KubeletHasDiskPressure",
        reason_otherwise: "KubeletHasNoDiskPressure",
    },
];

/// The eviction managers of all nodes.
#[derive(Default)]
pub(crate) struct EvictionManagers {
    /// By node and resource, when the condition ends, or `None` while the threshold is met.
    /// A condition that the input gave is not here, and stays.
    pressures: Map<(Name, Resource), Option<Time>>,
}

/// What one pod uses and requests of a resource.
struct Consumer {
    pod: Arc<Pod>,
    used: Amount,
    request: Amount,
}

impl Consumer {
    /// The least is evicted first.
    fn rank(&self) -> impl Ord + use<> {
        // A running pod uses something, though the scenario may not say what.
        let is_within_request = self.used.max(1) <= self.request;
        (is_within_request, self.pod.priority(), Reverse(self.used - self.request))
    }
}

impl Actor for EvictionManagers {
    type Key = Name;

    fn on_change(&mut self, cx: &mut Context, change: &Change, _: ()) {
        if let Some(Object::Node(node)) = change.latest()
            && cx.runtime.monitored.contains(node.meta.name())
        {
            wake_eviction_manager(cx, node.meta.name());
        }
    }

    fn sync(&mut self, cx: &mut Context, name: &Name, _: ()) -> Option<Time> {
        let Some(node) = cx.node(name).cloned() else {
            cx.runtime.monitored.swap_remove(name);
            self.pressures.retain(|(node, _), _| node != name);
            return None;
        };
        if !node.is_ready() || cx.is_silent(name) || cx.runtime.hung_runtimes.contains(name) {
            return None;
        }
        let consumers = SIGNALS.each_ref().map(|signal| consumers(cx, &node, &signal.resource));
        let (mut starved, mut next) = (None, None);
        for (signal, consumers) in SIGNALS.iter().zip(&consumers) {
            let is_met = is_threshold_met(cx, &node, &signal.resource, consumers);
            next = next.into_iter().chain(self.sync_condition(cx, name, signal, is_met)).min();
            if is_met {
                report_pressure(cx, name, signal, consumers);
                starved = starved.or(Some((&signal.resource, consumers)));
            }
        }
        let has_evicted = enforce_storage_limits(cx, &node)
            || starved.is_some_and(|(resource, consumers)| reclaim(cx, &node, resource, consumers));
        let exceeds_request = consumers.iter().flatten().any(|consumer| consumer.used > consumer.request);
        if exceeds_request || starved.is_some() || next.is_some() {
            cx.runtime.monitored.insert(name.clone());
        } else {
            cx.runtime.monitored.swap_remove(name);
        }
        if has_evicted { Some(cx.now() + CLEANUP_TIME) } else { next }
    }
}

impl EvictionManagers {
    /// Returns when the condition will end.
    fn sync_condition(
        &mut self,
        cx: &mut Context,
        name: &Name,
        signal: &Signal,
        is_met: bool,
    ) -> Option<Time> {
        let (key, now) = ((name.clone(), signal.resource.clone()), cx.now());
        if is_met {
            if post_condition(cx, name, signal, true) || self.pressures.contains_key(&key) {
                self.pressures.insert(key, None);
            }
            return None;
        }
        let period = cx.api.settings().actors.pressure_transition_period;
        let ends_at = *self.pressures.get_mut(&key)?.get_or_insert(now + period);
        post_condition(cx, name, signal, now < ends_at);
        cx.at(ends_at, |_| {
            self.pressures.swap_remove(&key);
        })
    }
}

/// Takes away the node's pressure conditions. One whose threshold is still met comes back.
pub(crate) fn relieve_pressure(cx: &mut Context, name: &Name) {
    for signal in &SIGNALS {
        post_condition(cx, name, signal, false);
    }
    if let Some(node) = cx.node(name).filter(|node| has_condition(node, NodeConditionType::PidPressure)) {
        let mut node = Node::clone(node);
        node.conditions.retain(|condition| condition.condition_type != NodeConditionType::PidPressure);
        cx.api.put(node);
    }
}

/// Returns whether that changed the node. Node lifecycle adds and removes the taint.
fn post_condition(cx: &mut Context, name: &Name, signal: &Signal, holds: bool) -> bool {
    let Some(node) = cx.node(name).filter(|node| has_condition(node, signal.condition) != holds) else {
        return false;
    };
    let (status, reason) = if holds {
        (ConditionStatus::True, signal.reason_if_met)
    } else {
        (ConditionStatus::False, signal.reason_otherwise)
    };
    let (mut node, since) = (Node::clone(node), Some(cx.now().whole_seconds()));
    let detail = ConditionDetail::new(reason, "");
    node.set_condition(NodeCondition {
        condition_type: signal.condition,
        status,
        detail,
        since,
        posted: since,
    });
    cx.api.put(node);
    true
}

fn has_condition(node: &Node, condition: NodeConditionType) -> bool {
    node.condition(condition).is_some_and(|condition| condition.status == ConditionStatus::True)
}

/// The names of the node's pressure conditions that are true.
pub(crate) fn pressures_of(node: &Node) -> Vec<&'static str> {
    let all =
        [NodeConditionType::MemoryPressure, NodeConditionType::DiskPressure, NodeConditionType::PidPressure];
    all.into_iter().filter(|condition| has_condition(node, *condition)).map(NodeConditionType::name).collect()
}

/// Why the eviction manager does not admit the pod, if it does not.
pub(super) fn pressure_refusal(pod: &Pod, node: &Node) -> Option<String> {
    let pressures = pressures_of(node);
    if pressures.is_empty() || is_critical(pod) {
        return None;
    }
    let is_only_memory = pressures.len() == 1 && has_condition(node, NodeConditionType::MemoryPressure);
    let bears_it = pod.spec.qos_class() != QosClass::BestEffort
        || Taint::no_schedule(well_known::MEMORY_PRESSURE).is_tolerated(&pod.spec.tolerations);
    (!(is_only_memory && bears_it)).then(|| format!("The node had condition: [{}].", pressures.join(" ")))
}

fn is_critical(pod: &Pod) -> bool {
    pod.mirror || pod.priority() >= well_known::SYSTEM_CRITICAL_PRIORITY
}

/// Whether a change in the pod's use can matter. Pods that keep within their requests cannot fill a node.
pub(in crate::actors) fn concerns_eviction(cx: &Context, pod: &Pod, meter: Option<&Meter<'_>>) -> bool {
    let exceeds_request = |meter: &Meter<'_>| {
        pod.spec.lasting_containers().any(|container| {
            let requests = &applied(pod, container).requests;
            let mut resources = SIGNALS.iter().map(|signal| &signal.resource);
            resources.any(|resource| meter.read(container, resource) > Some(requests.amount(resource)))
        })
    };
    let Some(node) = &pod.node else { return false };
    cx.runtime.monitored.contains(node)
        || (pod.status.phase == Phase::Running && meter.is_some_and(exceeds_request))
}

/// Only the looks that follow a change are played, so that idle time costs nothing.
pub(in crate::actors) fn wake_eviction_manager(cx: &mut Context, node: &Name) {
    cx.runtime.monitored.insert(node.clone());
    cx.tasks.add(cx.now().next_tick(cx.runtime.began, MONITORING_INTERVAL), Task::Eviction(node.clone()));
}

fn running_on<'a>(cx: &'a Context, node: &'a Node) -> impl Iterator<Item = &'a Arc<Pod>> {
    cx.admitted_on(node).filter(|pod| pod.status.phase == Phase::Running)
}

fn consumers(cx: &Context, node: &Node, resource: &Resource) -> Vec<Consumer> {
    let mut meters = Meters::new(cx);
    let mut consumers = Vec::new();
    for pod in running_on(cx, node) {
        let used = meters.of(pod).map_or(0, |meter| {
            let containers = pod.spec.lasting_containers();
            containers.filter_map(|container| used_by(cx, pod, &meter, container, resource)).sum()
        });
        consumers.push(Consumer { pod: pod.clone(), used, request: allocated(pod).amount(resource) });
    }
    consumers
}

fn used_by(
    cx: &Context,
    pod: &Pod,
    meter: &Meter<'_>,
    container: &Container,
    resource: &Resource,
) -> Option<Amount> {
    match resource {
        Resource::Memory if is_down(cx, pod, container) => None,
        Resource::Memory => meter.used(container, resource),
        // No limit stops a write to the disk.
        _ => meter.read(container, resource),
    }
}

fn total_used(consumers: &[Consumer]) -> Amount {
    consumers.iter().map(|consumer| consumer.used).sum()
}

/// Allocatable already has the hard threshold taken off, so that is met when the pods use more.
fn is_threshold_met(cx: &mut Context, node: &Node, resource: &Resource, consumers: &[Consumer]) -> bool {
    let (used, allocatable) = (total_used(consumers), node.allocatable.amount(resource));
    if used <= allocatable {
        let unmeasured = consumers.iter().filter(|consumer| consumer.used == 0);
        if used + unmeasured.map(|consumer| consumer.request).sum::<Amount>() > allocatable {
            let message = format!(
                "Pods without a usage step use no {resource}; at their requests, their node would run short"
            );
            cx.remarks.assume_about(Topic::NotModelled, format!("Node/{}", node.meta.name()), message);
        }
        return false;
    }
    let is_known = allocatable > 0 && !cx.premises.has_stand_in_nodes;
    if !is_known {
        let message = format!("A node whose allocatable {resource} is not known never runs short of it");
        cx.remarks.assume_about(Topic::NotModelled, format!("Node/{}", node.meta.name()), message);
    }
    is_known
}

fn report_pressure(cx: &mut Context, node: &Name, signal: &Signal, consumers: &[Consumer]) {
    let Some(worst) = consumers.iter().max_by_key(|consumer| consumer.used - consumer.request) else {
        return;
    };
    let (condition, resource) = (signal.condition.name(), &signal.resource);
    let cause = if worst.used > worst.request {
        let owner = cx.top_owner(Kind::Pod, &worst.pod.meta);
        format!(
            "{owner} uses more {resource} than it requests; raise its request, or give it a limit that fits"
        )
    } else {
        format!("its pods request more {resource} than it has allocatable")
    };
    cx.remarks.warn(
        Rule::NodePressure,
        format!("Node/{node}"),
        format!("{node} came under {condition}: {cause}"),
    );
}

/// Evicts one pod, and returns whether there was one to evict.
fn reclaim(cx: &mut Context, node: &Node, resource: &Resource, consumers: &[Consumer]) -> bool {
    let evictable = consumers.iter().filter(|consumer| !is_critical(&consumer.pod));
    let Some(Consumer { pod, used, request }) = evictable.min_by_key(|consumer| consumer.rank()) else {
        return false;
    };
    let [used, request, total, allocatable] =
        [*used, *request, total_used(consumers), node.allocatable.amount(resource)]
            .map(|amount| resource.format(amount));
    let why = format!(
        "{} was low on {resource}: its pods used {total} of {allocatable} allocatable, and this one {used} with a \
         request of {request}",
        node.meta.name()
    );
    let mut message = format!("The node was low on resource: {resource}.");
    for container in pod.spec.main_containers() {
        let used = cx.meter(pod).and_then(|meter| used_by(cx, pod, &meter, container, resource)).unwrap_or(0);
        let request = applied(pod, container).requests.amount(resource);
        if used > request {
            let ([used, request], name) =
                ([used, request].map(|amount| resource.format(amount)), &container.name);
            message += &format!(
                " Container {name} was using {used}, request is {request}, has larger consumption of {resource}."
            );
        }
    }
    let mark = ConditionDetail::new(well_known::TERMINATION_BY_KUBELET, message.as_str());
    evict(cx, pod, why, message, Some(mark));
    true
}

/// Evicts each pod that is over its own limit, and returns whether there was one.
fn enforce_storage_limits(cx: &mut Context, node: &Node) -> bool {
    let over_limit = |pod: &Arc<Pod>| Some((pod.clone(), exceeded_storage_limit(pod, &cx.meter(pod)?)?));
    let victims: Vec<_> =
        running_on(cx, node).filter(|pod| !is_critical(pod)).filter_map(over_limit).collect();
    for (pod, limit) in &victims {
        let (owner, limit) = (cx.top_owner(Kind::Pod, &pod.meta), STORAGE.format(*limit));
        let finding =
            format!("the kubelet evicts the pods of {owner} that pass their {STORAGE} limit of {limit}");
        cx.remarks.warn(Rule::StorageLimitExceeded, owner, finding);
        let why = format!("it used more than its {STORAGE} limit of {limit}");
        evict(cx, pod, why, format!("Its ephemeral local storage usage exceeds the limit of {limit}."), None);
    }
    !victims.is_empty()
}

/// The sum of the containers' limits, or the limit of one of them.
fn exceeded_storage_limit(pod: &Pod, meter: &Meter<'_>) -> Option<Amount> {
    let containers = || {
        let all = pod.spec.lasting_containers();
        all.filter_map(|container| {
            Some((meter.read(container, &STORAGE)?, container.resources.limits.get(&STORAGE)))
        })
    };
    let whole =
        (containers().map(|(used, _)| used).reduce(|sum, used| sum + used)?, pod.spec.limits().get(&STORAGE));
    [whole]
        .into_iter()
        .chain(containers())
        .find_map(|(used, limit)| limit.filter(|limit| (1..used).contains(limit)))
}

/// A hard eviction asks no budget, and gives no grace period.
fn evict(cx: &mut Context, pod: &Arc<Pod>, why: String, message: String, mark: Option<ConditionDetail>) {
    if pod.is_active() {
        cx.api
            .add_death(&Object::Pod(pod.clone()), Attribution::observed(Cause::NodePressure, "kubelet", why));
    }
    cx.api.edit_pod(pod, |Pod { status, .. }| {
        (status.phase, status.ready_since, status.would_be_ready) = (Phase::Failed, None, false);
        status.failure = Some(ConditionDetail::new(well_known::EVICTED, message));
        status.disruption = mark.or(status.disruption.take());
    });
}
