//! Whether a preemptor could have had room for less, worked out the slow and simple way.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::vertical::VerticalAutoscaler;
use holdfast_model::{Kind, Map, Name, Node, Pod, QosClass, Resources, Set, Store, Time, Uid};
use holdfast_protocol::{Preemption, Reason, Search};

use super::{Checker, LAG};
use crate::api::Api;

const OVERDUE_AFTER: Duration = Duration::from_secs(30);
/// Up to this many pods on a node, every set of them is tried.
const MAX_TO_ENUMERATE: usize = 12;

/// The cluster around one preemption, read in the loop's favour.
pub(super) struct PreemptionCheck<'a> {
    checker: &'a Checker,
    api: &'a Api,
    preemptor: &'a Pod,
    earlier_victims: Set<&'a Uid>,
    is_in_batch: bool,
    /// How many pods have been looked at on their nodes.
    pub(super) looks: Cell<usize>,
    /// The longest grace period among the victims.
    victims_grace: Duration,
    /// Objects that changed too lately to be relied on.
    unsure: Set<&'a Uid>,
    /// By node, the pods that were there or promised to it a moment ago, as they were then.
    lately: Map<&'a Name, Vec<&'a Arc<Pod>>>,
    /// Pending pods for which room may be kept on any node.
    roaming: Vec<&'a Arc<Pod>>,
}

impl<'a> PreemptionCheck<'a> {
    pub(super) fn new(
        checker: &'a Checker,
        api: &'a Api,
        preemptor: &'a Pod,
        preemption: &Preemption,
        earlier: &'a [(Time, Arc<Reason>)],
    ) -> Self {
        let preemptions = earlier.iter().filter_map(|(_, reason)| reason.as_preemption());
        let victims = api.pods_on(&preemption.node).filter(|pod| preemption.victims.contains(pod.uid()));
        let changed = checker.recent.iter().filter_map(|(_, change)| change.latest());
        let mut check = Self {
            checker,
            api,
            preemptor,
            earlier_victims: preemptions.flat_map(|preemption| &preemption.victims).collect(),
            is_in_batch: matches!(preemption.search, Search::Together { .. }),
            looks: Cell::default(),
            victims_grace: victims.map(|victim| victim.spec.grace).max().unwrap_or_default(),
            unsure: changed.map(|object| &object.meta().uid).collect(),
            lately: Map::default(),
            roaming: Vec::new(),
        };
        let pods = checker.past_pods().chain(checker.pending.values());
        for pod in pods.filter(|pod| pod.uid() != preemptor.uid() && !pod.is_finished()) {
            let outranks = pod.node.is_none() && pod.priority() >= preemptor.priority();
            let heading = checker.heading.get(pod.uid());
            let nominated = if outranks { pod.scheduling.nominated_node.as_ref() } else { None };
            for node in pod.node.iter().chain(nominated).chain(heading.into_iter().flatten()) {
                check.lately.entry(node).or_default().push(pod);
            }
            // A decision shows late if the pod's last write is unsettled, and never if it waits for a volume.
            let is_unnominated =
                checker.pending.get(pod.uid()).is_some_and(|now| now.scheduling.nominated_node.is_none());
            let is_undecided = heading.is_some()
                || api.now < checker.unreported_until
                || (is_unnominated && (check.unsure.contains(pod.uid()) || !pod.spec.volumes.is_empty()));
            if outranks && is_undecided {
                check.roaming.push(pod);
            }
        }
        check
    }

    /// A node that needed no victims, and an earlier victim that is still leaving it.
    pub(super) fn room_without_victims(&self) -> Option<(&'a Name, Option<&'a Arc<Pod>>)> {
        let spec = &self.preemptor.spec;
        let has_rules = !spec.affinity.required.is_empty()
            || spec.hard_spread().next().is_some()
            || !spec.volumes.is_empty();
        if has_rules {
            return None;
        }
        let suits = |node: &&Arc<Node>| {
            !self.unsure.contains(&node.meta.uid)
                && !node.is_cordoned()
                && node.admits_for_holdfast(&spec.tolerations)
                && spec.node_rules.matches(node)
        };
        let mut suitable = self.api.store().all::<Node>().filter(suits);
        // In a batch, what other victims free may be meant for pods that are yet to be nominated.
        let is_shared_out = |node: &Node| {
            let lately = self.lately.get(node.meta.name()).into_iter().flatten().copied();
            self.is_in_batch && self.api.pods_on(node.meta.name()).chain(lately).any(|pod| pod.is_preempted())
        };
        let has_room = |node: &&Arc<Node>| {
            self.may_have_room(node)
                && !is_shared_out(node)
                && self.fits(node, self.staying(node).into_iter())
        };
        let node = suitable.find(has_room)?;
        let mut everyone = self.api.store().all::<Pod>().chain(self.lately.values().flatten().copied());
        if everyone.any(|pod| pod.uid() != self.preemptor.uid() && self.is_bound_up_with(pod)) {
            return None;
        }
        let mut pods = self.api.pods_on(node.meta.name());
        let awaited = pods.find(|pod| self.earlier_victims.contains(pod.uid()) && self.is_leaving(pod));
        Some((node.meta.name(), awaited))
    }

    /// A cheaper set on the same node. Only victims that were in the way by their size are questioned.
    pub(super) fn cheaper_victims(&self, preemption: &Preemption) -> Option<Vec<&'a Arc<Pod>>> {
        let node = self.api.store().named::<Node>(&preemption.node);
        let node = node.filter(|node| !self.unsure.contains(&node.meta.uid))?;
        // Another scheduler could have given the room of other victims to a pod that waits.
        let mut others = self.checker.pending.values().chain(self.checker.past_pods());
        if others.any(|pod| pod.node.is_none() && self.checker.is_foreign(pod)) {
            return None;
        }
        let is_victim = |pod: &Pod| preemption.victims.contains(pod.uid());
        let is_alternative = |pod: &Pod| {
            pod.priority() < self.preemptor.priority()
                && pod.node.is_some()
                && pod.is_active()
                && !pod.mirror
                && !(pod.meta.owner.is_some() && self.checker.is_foreign(pod))
                && self.api.settings().namespaces.cover(&pod.meta)
                && !self.unsure.contains(pod.uid())
                && self.api.store().budgets_of(pod).next().is_none()
        };
        let (mut open, mut fixed, mut forced) = (Vec::new(), Vec::new(), Vec::new());
        for pod in self.staying(node) {
            let is_in_the_way = self.is_bound_up_with(pod)
                || (!pod.spec.volumes.is_empty() && !self.preemptor.spec.volumes.is_empty());
            match (is_victim(pod), is_in_the_way) {
                (true, true) => forced.push(pod),
                (true, false) => open.push(pod),
                (false, false) if is_alternative(pod) => open.push(pod),
                (false, _) => fixed.push(pod),
            }
        }
        let chosen: Vec<bool> = open.iter().map(|pod| is_victim(pod)).collect();
        let others: Vec<Vec<bool>> = match open.len() {
            // The victims of a batch need only be cheapest for all of it, but none may be one too many.
            count @ ..=MAX_TO_ENUMERATE if !self.is_in_batch => {
                (0..1 << count).map(|set: u32| (0..count).map(|bit| set >> bit & 1 == 1).collect()).collect()
            }
            count => (0..count)
                .filter(|&at| chosen[at])
                .map(|at| (0..count).map(|index| chosen[index] && index != at).collect())
                .collect(),
        };
        let picked = |set: &[bool], wanted: bool| -> Vec<_> {
            open.iter().zip(set).filter(|(_, is_chosen)| **is_chosen == wanted).map(|(pod, _)| *pod).collect()
        };
        let price = |set: &[bool]| {
            let mut priorities: Vec<i32> = picked(set, true).iter().map(|pod| pod.priority()).collect();
            priorities.sort_by(|a, b| b.cmp(a));
            priorities
        };
        let paid = price(&chosen);
        let works = |set: &&Vec<bool>| {
            price(set) < paid && self.fits(node, picked(set, false).into_iter().chain(fixed.iter().copied()))
        };
        let best = others.iter().filter(works).min_by_key(|set| price(set))?;
        Some([picked(best, true), forced].concat())
    }

    /// A quick test by the pods that run there and those that are nominated for it.
    fn may_have_room(&self, node: &Node) -> bool {
        let name = node.meta.name();
        let mut used = self.checker.running.get(name).cloned().unwrap_or_default();
        let expected = self.lately.get(name).into_iter().flatten().map(|pod| pod.uid());
        let nominees: Set<&Uid> = expected.filter(|uid| self.checker.pending.contains_key(*uid)).collect();
        nominees.into_iter().for_each(|uid| used.add(&self.checker.pending[uid].footprint()));
        fits_beside(node, &used, &self.preemptor.footprint())
    }

    /// Everything that the loop may have counted on the node, each pod at its worst.
    fn staying(&self, node: &Node) -> Vec<&'a Arc<Pod>> {
        let name = node.meta.name();
        let present = self.api.unfinished_pods_on(name);
        self.looks.update(|looks| looks + self.roaming.len() + self.api.pods_on(name).count());
        let roaming = self.roaming.iter().copied().filter(|pod| pod.spec.node_rules.matches(node));
        let pods = self.lately.get(name).into_iter().flatten().copied().chain(roaming).chain(present);
        let staying: Map<&Uid, &Arc<Pod>> =
            pods.filter(|pod| !self.is_leaving(pod)).map(|pod| (pod.uid(), pod)).collect();
        staying.into_values().collect()
    }

    fn is_leaving(&self, pod: &Pod) -> bool {
        let now = self.api.now;
        pod.meta.deletion.is_some_and(|deletion| {
            let is_due =
                deletion.due + LAG + self.checker.delay <= now + self.checker.settings.preemption_wait;
            let has_successor =
                pod.meta.is_owned_by(Kind::DaemonSet) && pod.priority() >= self.preemptor.priority();
            // After a lost write, the victims may have been chosen long ago.
            let is_sooner = self.checker.unreported_until <= now
                && !has_successor
                && deletion.due + self.checker.lag <= now + self.victims_grace;
            (is_due || is_sooner || self.earlier_victims.contains(pod.uid()))
                && now < deletion.due + OVERDUE_AFTER
        })
    }

    fn fits(&self, node: &Node, staying: impl Iterator<Item = &'a Arc<Pod>>) -> bool {
        let mut used = Resources::default();
        for pod in staying {
            let collides = |theirs| self.preemptor.spec.host_ports().any(|ours| ours.collides_with(theirs));
            if pod.spec.host_ports().any(collides) {
                return false;
            }
            used.add(&room_taken(self.api.store(), pod));
        }
        fits_beside(node, &used, &self.preemptor.footprint())
    }

    /// Whether a required rule of either pod names the other.
    fn is_bound_up_with(&self, other: &Pod) -> bool {
        let shuns = |a: &Pod, b: &Pod| {
            a.spec.anti_affinity.required.iter().any(|term| term.selector.matches(&b.meta.labels))
        };
        let leans_on = |a: &Pod, b: &Pod| {
            a.spec.affinity.required.iter().any(|term| term.selector.matches(&b.meta.labels))
                || a.spec.hard_spread().any(|spread| spread.selector.matches(&b.meta.labels))
        };
        let is_shunned = shuns(self.preemptor, other) || shuns(other, self.preemptor);
        is_shunned
            || leans_on(self.preemptor, other)
            || (other.node.is_none() && leans_on(other, self.preemptor))
    }
}

pub(super) fn fits_beside(node: &Node, used: &Resources, needed: &Resources) -> bool {
    let mut wanted = needed.iter().filter(|(_, amount)| *amount != 0);
    wanted.all(|(resource, amount)| used.amount(resource) + amount <= node.allocatable.amount(resource))
}

/// An autoscaled Guaranteed pod keeps its template's room, unless its autoscaler says that the cluster can grow.
pub(super) fn room_taken(store: &Store, pod: &Pod) -> Resources {
    let mut room = pod.footprint();
    let Some(owner) = store.owner_of(&pod.meta).filter(|_| pod.spec.qos_class() == QosClass::Guaranteed)
    else {
        return room;
    };
    let top = store.owner_of(&owner.meta).unwrap_or(owner);
    let lends = |vpa: &Arc<VerticalAutoscaler>| {
        vpa.target.as_ref().is_some_and(|target| target.name == *top.meta.name())
            && vpa.status.condition("ClusterCanGrow").is_some()
    };
    if !store.in_namespace::<VerticalAutoscaler>(pod.meta.namespace()).any(lends) {
        room.raise_to(&owner.template.spec.requests());
    }
    room
}
