//! What every strategy works with: the nodes, the default evictor's rules, and the limits.

use std::rc::Rc;
use std::sync::Arc;

use holdfast_model::descheduler::{DeschedulerPolicy, Evictor, PodFilter, PriorityThreshold, Protection};
use holdfast_model::well_known::SYSTEM_CRITICAL_PRIORITY;
use holdfast_model::{
    Kind, Map, Name, Namespace, Node, Pod, PodAffinityTerm, PriorityClass, Resources, Selector, Set, Uid,
};
use holdfast_protocol::{Attribution, Cause, WebhookMode};

use super::{AtWebhook, DESCHEDULER, Request, send_eviction};
use crate::actors::Context;

/// A Ready node, as it was when a strategy began.
pub(super) struct NodeInfo {
    pub(super) node: Arc<Node>,
    /// Those that are terminating too.
    pub(super) pods: Vec<Arc<Pod>>,
    pub(super) requested: Resources,
}

/// The evictions of one pass over all profiles.
#[derive(Default)]
pub(super) struct EvictionCounts {
    victims: Set<Uid>,
    by_node: Map<Name, usize>,
    by_namespace: Map<Name, usize>,
}

/// One strategy's turn.
pub(super) struct Pass<'a> {
    /// Those that the policy selects.
    pub(super) infos: Vec<Rc<NodeInfo>>,
    /// Where `nodeFit` looks for room, if it is asked for.
    destinations: Option<Vec<Rc<NodeInfo>>>,
    cx: &'a mut Context,
    at_webhook: &'a mut AtWebhook,
    policy: &'a DeschedulerPolicy,
    evictor: &'a Evictor,
    strategy: &'static str,
    evicted: &'a mut EvictionCounts,
}

impl<'a> Pass<'a> {
    /// `None` with fewer than two nodes, when the descheduler does nothing.
    pub(super) fn new(
        cx: &'a mut Context,
        at_webhook: &'a mut AtWebhook,
        policy: &'a DeschedulerPolicy,
        evictor: &'a Evictor,
        strategy: &'static str,
        evicted: &'a mut EvictionCounts,
    ) -> Option<Self> {
        let info = |node: &Arc<Node>| {
            let pods: Vec<_> = cx.api.unfinished_pods_on(node.meta.name()).cloned().collect();
            let requested = cx.api.taken_on(node.meta.name()).clone();
            Rc::new(NodeInfo { node: node.clone(), pods, requested })
        };
        let ready: Vec<_> = cx.api.store().all::<Node>().filter(|node| node.is_ready()).map(info).collect();
        let selected = |selector: &Selector| -> Vec<_> {
            ready.iter().filter(|info| selector.matches(&info.node.meta.labels)).cloned().collect()
        };
        let (infos, destinations) = (selected(&policy.nodes), evictor.must_fit.as_ref().map(selected));
        let pass = Self { infos, destinations, cx, at_webhook, policy, evictor, strategy, evicted };
        (pass.infos.len() > 1).then_some(pass)
    }

    pub(super) fn context(&self) -> &Context {
        self.cx
    }

    /// Whether a strategy's own filter and both checks of the evictor let the pod go.
    pub(super) fn accepts(&self, filter: &PodFilter, pod: &Pod) -> bool {
        filter.covers(pod) && self.may_evict(pod) && self.confirms(pod)
    }

    /// Whether the evictor lets a strategy consider the pod at all.
    pub(super) fn may_evict(&self, pod: &Pod) -> bool {
        let (evictor, hints) = (self.evictor, pod.spec.descheduling);
        if pod.is_terminating() || self.evicted.victims.contains(pod.uid()) {
            return false;
        }
        if hints.is_willing {
            return true;
        }
        let Some(owner) = &pod.meta.owner else { return false };
        let siblings = self.cx.api.unfinished_pods_of(&owner.uid).take(evictor.min_replicas);
        let is_of_age = |started| started + evictor.min_age <= self.cx.now();
        let is_protected = pod.mirror
            || (evictor.obeys_reluctance && hints.is_reluctant)
            || evictor.protections.iter().any(|protection| self.protects(*protection, pod));
        !is_protected
            && evictor.pods.matches(&pod.meta.labels)
            && siblings.count() == evictor.min_replicas
            && (evictor.min_age.is_zero() || pod.status.started.is_some_and(is_of_age))
    }

    fn protects(&self, protection: Protection, pod: &Pod) -> bool {
        let store = self.cx.api.store();
        match protection {
            Protection::LocalStorage => pod.spec.descheduling.has_local_storage,
            Protection::DaemonSet => pod.meta.is_owned_by(Kind::DaemonSet),
            Protection::WithClaim => pod.claims().next().is_some(),
            Protection::WithoutBudget => store.budgets_of(pod).next().is_none(),
            Protection::SystemCritical => {
                let threshold = match &self.evictor.priority_threshold {
                    Some(PriorityThreshold::Value(value)) => *value,
                    // A descheduler does not start without that class.
                    Some(PriorityThreshold::Class(name)) => {
                        store.named::<PriorityClass>(name).map_or(i32::MIN, |class| class.value)
                    }
                    None => SYSTEM_CRITICAL_PRIORITY,
                };
                pod.priority() >= threshold.min(SYSTEM_CRITICAL_PRIORITY)
            }
        }
    }

    /// The evictor's last check, of a pod that a strategy has chosen.
    pub(super) fn confirms(&self, pod: &Pod) -> bool {
        let namespace = self.cx.api.store().named::<Namespace>(pod.meta.namespace());
        namespace.is_some_and(|namespace| self.evictor.namespaces.matches(&namespace.meta.labels))
            && self.destinations.as_ref().is_none_or(|destinations| fits_another(pod, destinations))
    }

    /// Whether the pod was evicted. One that waits for the webhook is taken to be.
    pub(super) fn evict(&mut self, pod: &Arc<Pod>, why: &str) -> bool {
        let (policy, evicted, cx) = (self.policy, &mut *self.evicted, &mut *self.cx);
        let on_node = evicted.by_node.entry(pod.node.clone().unwrap_or_default()).or_default();
        let in_namespace = evicted.by_namespace.entry(pod.meta.namespace().clone()).or_default();
        let counts = [
            (evicted.victims.len(), policy.most_in_all),
            (*on_node, policy.most_per_node),
            (*in_namespace, policy.most_per_namespace),
        ];
        if counts.iter().any(|(count, most)| most.is_some_and(|most| *count >= most))
            || evicted.victims.contains(pod.uid())
        {
            return false;
        }
        let attribution =
            Attribution::observed(Cause::Eviction, DESCHEDULER, format!("{}: {why}", self.strategy));
        let request = Request { pod: pod.clone(), grace: policy.grace, attribution };
        if cx.api.settings().eviction_webhook == WebhookMode::Enforce {
            let id = cx.webhook_calls.make(pod);
            self.at_webhook.insert(id, request);
        } else if send_eviction(cx, request).is_none() {
            return false;
        }
        (*on_node, *in_namespace) = (*on_node + 1, *in_namespace + 1);
        evicted.victims.insert(pod.uid().clone())
    }
}

/// Pods with a lower key are evicted first.
pub(super) fn eviction_order(pod: &Pod) -> impl Ord + use<> {
    (pod.priority(), pod.spec.qos_class(), pod.spec.descheduling.is_reluctant)
}

pub(super) fn fits_another(pod: &Pod, infos: &[Rc<NodeInfo>]) -> bool {
    infos.iter().any(|info| pod.node.as_ref() != Some(info.node.meta.name()) && fits(pod, info))
}

/// The descheduler's own test, which knows less than the scheduler: nothing of spread, ports or volumes.
pub(super) fn fits(pod: &Pod, NodeInfo { node, pods, requested }: &NodeInfo) -> bool {
    let has_room =
        |(resource, amount)| requested.amount(resource) + amount <= node.allocatable.amount(resource);
    let is_violated = |term: &PodAffinityTerm| {
        node.meta.labels.get(&term.topology_key).is_some()
            && pods.iter().any(|other| repels(term, pod, other))
    };
    let footprint = pod.footprint();
    !node.is_cordoned()
        && pod.spec.node_rules.matches(node)
        && node.admits(&pod.spec.tolerations)
        && (pod.node.as_ref() == Some(node.meta.name()) || footprint.iter().all(has_room))
        && !pod.spec.anti_affinity.required.iter().any(is_violated)
}

/// Whether this term of the pod's anti-affinity means the other pod. The descheduler reads no `namespaceSelector`.
pub(super) fn repels(term: &PodAffinityTerm, pod: &Pod, other: &Pod) -> bool {
    let namespace = other.meta.namespace();
    let is_covered = if term.namespaces.is_empty() {
        namespace == pod.meta.namespace()
    } else {
        term.namespaces.contains(namespace)
    };
    is_covered && other.meta.name() != pod.meta.name() && term.selector.matches(&other.meta.labels)
}
