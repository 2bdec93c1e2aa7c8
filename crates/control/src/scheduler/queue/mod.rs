//! The scheduling queue.
//!
//! Pods that would get the same answer share an equivalence class, which is either active or unschedulable as
//! a whole. A thousand pending replicas therefore cost one attempt for each change that might help them.
//!
//! An unschedulable pod has no back-off. During one, a lower-priority pod could take its room, only to be
//! preempted.

mod related_classes;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::ops::Bound;
use std::sync::Arc;

use holdfast_model::{ConditionDetail, Key, Labels, Map, Name, Owner, Pod, PodSpec, Set, Time, Uid};
use holdfast_placement::Amounts;

use self::related_classes::RelatedClasses;

/// A pod's position in the queue: by priority, then pods that can run on only one node, then the oldest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QueueOrder {
    priority: Reverse<i32>,
    has_choice: bool,
    created: Option<Time>,
    arrival: u64,
}

impl QueueOrder {
    /// A pod that is pinned to its node can also take the room of a nominee of its own priority.
    pub(super) fn displaces_below(self) -> i32 {
        self.priority.0.saturating_add((!self.has_choice).into())
    }
}

/// The result of the last attempt for an equivalence class.
#[derive(Debug)]
pub(super) struct AttemptResult {
    pub(super) condition: Option<ConditionDetail>,
    pub(super) demand: Amounts,
    pub(super) hint: QueueingHint,
}

/// Which events could make a pod schedulable, besides a change to a node or to a pod that its rules select.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum QueueingHint {
    Nothing,
    Room,
    /// It is nominated, so only room that is free already is of use.
    FreeRoom,
    /// It waits to be planned together with others.
    Batch,
    /// It waits until pods of higher priority have chosen their victims.
    AfterPreemptors,
    /// More room, or a change to a budget or to the limit.
    Gate,
    /// More room, or news from the cluster autoscaler.
    NewNode,
    /// Free room, or the end of a reservation that a topology rule may tie it to.
    Nominee,
    /// It waits for another pod to be bound or gone, on any node.
    OtherPods,
    /// More room on any node, or news of a pod that waits for another scheduler.
    CompetingPods,
}

/// What the pods of an equivalence class have in common.
#[derive(Clone, PartialEq, Eq)]
enum ClassKey {
    Shared { namespace: Name, labels: Labels, owner: Option<Owner>, spec: Arc<PodSpec> },
    Alone(Uid),
}

/// A spec is slow to hash, and the pods of one owner have few, but for the node that a daemon is pinned to.
impl Hash for ClassKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Shared { labels, owner: Some(owner), spec, .. } => {
                (labels, &owner.uid, spec.pinned_node()).hash(state)
            }
            Self::Shared { labels, spec, .. } => (labels, spec).hash(state),
            Self::Alone(uid) => uid.hash(state),
        }
    }
}

type ClassId = u64;

/// Pending pods that would all get the same answer from an attempt.
struct EquivalenceClass {
    key: ClassKey,
    members: BTreeMap<QueueOrder, Arc<Pod>>,
    result: Option<AttemptResult>,
    is_unschedulable: bool,
    /// The member by which it is in `related`, once it has been unschedulable.
    indexed: Option<Arc<Pod>>,
}

/// What a scan reads of an unschedulable class.
struct Unschedulable {
    id: ClassId,
    demand: Amounts,
    hint: QueueingHint,
}

impl EquivalenceClass {
    fn head(&self) -> Option<(QueueOrder, &Arc<Pod>)> {
        self.members.first_key_value().map(|(order, pod)| (*order, pod))
    }
}

/// The pending pods that are still to be placed, in equivalence classes.
#[derive(Default)]
pub(super) struct Queue {
    ids: Map<ClassKey, ClassId>,
    classes: Map<ClassId, EquivalenceClass>,
    positions: Map<Uid, (ClassId, QueueOrder)>,
    /// By the order of each class's first member.
    active: BTreeMap<QueueOrder, ClassId>,
    unschedulable: BTreeMap<QueueOrder, Unschedulable>,
    by_hint: Map<QueueingHint, Set<ClassId>>,
    /// The unschedulable classes that have a hard topology spread.
    spreading: Set<ClassId>,
    related: RelatedClasses,
    counter: u64,
}

impl Queue {
    pub(super) fn new_order(&mut self, pod: &Pod, pinned_pods_go_first: bool) -> QueueOrder {
        self.counter += 1;
        QueueOrder {
            priority: Reverse(pod.priority()),
            has_choice: !pinned_pods_go_first || pod.spec.pinned_node().is_none(),
            created: pod.meta.created,
            arrival: self.counter,
        }
    }

    /// Adds a pod to its class. If the class is unschedulable the pod is too, and the class's result is
    /// returned.
    pub(super) fn join(&mut self, pod: &Arc<Pod>, order: QueueOrder) -> Option<&AttemptResult> {
        let key = if pod.spec.has_ephemeral_claims() {
            ClassKey::Alone(pod.uid().clone())
        } else {
            let (namespace, labels) = (pod.meta.namespace().clone(), pod.meta.labels.clone());
            ClassKey::Shared { namespace, labels, owner: pod.meta.owner.clone(), spec: pod.spec.clone() }
        };
        let id = self.enter(pod, order, key);
        self.classes.get(&id).filter(|class| class.is_unschedulable)?.result.as_ref()
    }

    /// Puts a pod into a class of its own, because its history sets it apart. The class is active.
    pub(super) fn join_alone(&mut self, pod: &Arc<Pod>, order: QueueOrder) {
        self.enter(pod, order, ClassKey::Alone(pod.uid().clone()));
    }

    pub(super) fn leave(&mut self, uid: &Uid) {
        if let Some((id, order)) = self.positions.swap_remove(uid) {
            self.edit(id, |class| drop(class.members.remove(&order)));
        }
    }

    pub(super) fn next(&self) -> Option<&Uid> {
        let (_, id) = self.active.first_key_value()?;
        Some(self.classes.get(id)?.head()?.1.uid())
    }

    pub(super) fn next_order(&self) -> Option<QueueOrder> {
        self.active.keys().next().copied()
    }

    /// The pod and the others of its class.
    pub(super) fn class_of(&self, uid: &Uid) -> impl Iterator<Item = &Arc<Pod>> {
        let class = self.positions.get(uid).and_then(|(id, _)| self.classes.get(id));
        class.into_iter().flat_map(|class| class.members.values())
    }

    /// The members of each, all in queue order.
    pub(super) fn classes_hinted(&self, hint: QueueingHint) -> Vec<Vec<Arc<Pod>>> {
        let ids = self.by_hint.get(&hint).into_iter().flatten();
        let mut classes: Vec<_> = ids.filter_map(|id| self.classes.get(id)).collect();
        classes.sort_by_key(|class| class.head().map(|(order, _)| order));
        classes.iter().map(|class| class.members.values().cloned().collect()).collect()
    }

    /// Marks the pod's class unschedulable. Returns its members if their condition has to change.
    pub(super) fn set_unschedulable(&mut self, uid: &Uid, result: AttemptResult) -> Vec<Uid> {
        let mut changed = Vec::new();
        if let Some(&(id, _)) = self.positions.get(uid) {
            self.edit(id, |class| {
                if class.result.as_ref().is_none_or(|old| old.condition != result.condition) {
                    changed.extend(class.members.values().map(|pod| pod.uid().clone()));
                }
                (class.result, class.is_unschedulable) = (Some(result), true);
            });
        }
        changed
    }

    pub(super) fn is_unschedulable(&self, uid: &Uid) -> bool {
        let class = self.positions.get(uid).and_then(|(id, _)| self.classes.get(id));
        class.is_some_and(|class| class.is_unschedulable)
    }

    pub(super) fn has_unschedulable(&self) -> bool {
        !self.unschedulable.is_empty()
    }

    /// Activates each class whose first pod `may_be_helped`.
    pub(super) fn activate(&mut self, may_be_helped: impl Fn(&Pod) -> bool) {
        self.activate_among(self.unschedulable.values().map(|class| class.id).collect(), may_be_helped);
    }

    /// The same among the classes that a rule or a claim may tie to `other`.
    pub(super) fn activate_related(&mut self, other: &Pod, may_be_helped: impl Fn(&Pod) -> bool) {
        self.activate_among(self.related.candidates(other), may_be_helped);
    }

    /// The same among those with a hard topology spread.
    pub(super) fn activate_spreading(&mut self, may_be_helped: impl Fn(&Pod) -> bool) {
        self.activate_among(self.spreading.iter().copied().collect(), may_be_helped);
    }

    pub(super) fn activate_using(&mut self, claim: &Key) {
        self.activate_among(self.related.using(claim).collect(), |_| true);
    }

    pub(super) fn activate_hinted(&mut self, hint: QueueingHint) {
        self.activate_among(self.by_hint.get(&hint).into_iter().flatten().copied().collect(), |_| true);
    }

    pub(super) fn activate_all(&mut self) {
        self.activate(|_| true);
    }

    pub(super) fn activate_pod(&mut self, uid: &Uid) {
        self.activate_pod_if(uid, |_, _| true);
    }

    pub(super) fn activate_pod_if(&mut self, uid: &Uid, may_be_helped: impl Fn(&Pod, Amounts) -> bool) {
        let is_helped = |class: &EquivalenceClass| {
            let first = class.head().zip(class.result.as_ref()).filter(|_| class.is_unschedulable);
            first.is_some_and(|((_, pod), result)| may_be_helped(pod, result.demand))
        };
        if let Some(&(id, _)) = self.positions.get(uid)
            && self.classes.get(&id).is_some_and(is_helped)
        {
            self.edit(id, |class| class.is_unschedulable = false);
        }
    }

    /// Activates the first class after this position that passes both tests, and returns its position. The first test is
    /// given its position, its demand and its hint.
    pub(super) fn activate_next(
        &mut self,
        after: Option<QueueOrder>,
        is_small_enough: impl Fn(QueueOrder, Amounts, QueueingHint) -> bool,
        mut may_fit: impl FnMut(&Arc<Pod>) -> bool,
    ) -> Option<QueueOrder> {
        let mut rest =
            self.unschedulable.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        let (&order, &Unschedulable { id, .. }) = rest.find(|(order, class)| {
            is_small_enough(**order, class.demand, class.hint)
                && self
                    .classes
                    .get(&class.id)
                    .and_then(EquivalenceClass::head)
                    .is_some_and(|(_, pod)| may_fit(pod))
        })?;
        self.edit(id, |class| class.is_unschedulable = false);
        Some(order)
    }

    fn activate_among(&mut self, ids: Vec<ClassId>, may_be_helped: impl Fn(&Pod) -> bool) {
        for id in ids {
            let class = self.classes.get(&id).filter(|class| class.is_unschedulable);
            if class.and_then(EquivalenceClass::head).is_some_and(|(_, pod)| may_be_helped(pod)) {
                self.edit(id, |class| class.is_unschedulable = false);
            }
        }
    }

    fn enter(&mut self, pod: &Arc<Pod>, order: QueueOrder, key: ClassKey) -> ClassId {
        self.leave(pod.uid());
        let id = *self.ids.entry(key).or_insert_with_key(|key| {
            self.counter += 1;
            let (key, members) = (key.clone(), BTreeMap::new());
            let class =
                EquivalenceClass { key, members, result: None, is_unschedulable: false, indexed: None };
            self.classes.insert(self.counter, class);
            self.counter
        });
        self.positions.insert(pod.uid().clone(), (id, order));
        self.edit(id, |class| {
            // The new member has no condition yet, so the next result must count as a change.
            class.result.take_if(|_| !class.is_unschedulable);
            class.members.insert(order, pod.clone());
        });
        id
    }

    /// Keeps the class queued by the order of its first member, and drops the class when it is empty.
    fn edit(&mut self, id: ClassId, edit: impl FnOnce(&mut EquivalenceClass)) {
        let Some(class) = self.classes.get_mut(&id) else { return };
        if let Some((order, _)) = class.head()
            && self.active.remove(&order).is_none()
            && let Some(Unschedulable { hint, .. }) = self.unschedulable.remove(&order)
        {
            self.by_hint.entry(hint).or_default().swap_remove(&id);
            self.spreading.swap_remove(&id);
        }
        edit(class);
        match (class.members.first_key_value(), class.result.as_ref().filter(|_| class.is_unschedulable)) {
            (Some((order, pod)), Some(&AttemptResult { demand, hint, .. })) => {
                self.unschedulable.insert(*order, Unschedulable { id, demand, hint });
                self.by_hint.entry(hint).or_default().insert(id);
                self.spreading.extend(pod.spec.hard_spread().next().map(|_| id));
                if class.indexed.is_none() {
                    self.related.insert(id, class.indexed.insert(pod.clone()));
                }
            }
            (Some((order, _)), None) => _ = self.active.insert(*order, id),
            (None, _) => {
                class.indexed.iter().for_each(|pod| self.related.remove(id, pod));
                self.ids.swap_remove(&class.key);
                self.classes.swap_remove(&id);
            }
        }
        let queued = self.active.len() + self.unschedulable.len();
        debug_assert_eq!(queued, self.classes.len(), "a class is in one queue");
    }
}
