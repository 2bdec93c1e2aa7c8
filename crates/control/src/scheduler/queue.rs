//! The scheduling queue.
//!
//! Pods that would get the same answer share an equivalence class, which is either active or unschedulable as
//! a whole. A thousand pending replicas therefore cost one attempt for each change that might help them.
//!
//! An unschedulable pod has no back-off. During one, a lower-priority pod could take its room, only to be
//! preempted.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use holdfast_model::{ConditionDetail, Labels, Map, Name, Owner, Pod, PodSpec, Resources, Set, Time, Uid};

/// A pod's position in the queue: by priority, then pods that can run on only one node, then the oldest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QueueOrder {
    priority: Reverse<i32>,
    has_choice: bool,
    created: Option<Time>,
    arrival: u64,
}

/// The result of the last attempt for an equivalence class.
#[derive(Debug)]
pub(super) struct AttemptResult {
    pub(super) condition: Option<ConditionDetail>,
    pub(super) footprint: Resources,
    pub(super) hint: QueueingHint,
}

/// Which events could make a pod schedulable, besides a change to a node or to a pod that its rules select.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum QueueingHint {
    Nothing,
    Room,
    /// More room, or a change to a budget or to the limit.
    Gate,
    /// More room, or news from the cluster autoscaler.
    NewNode,
    /// It waits for another pod to be bound or gone, on any node.
    OtherPods,
    /// More room on any node, or news of a pod that waits for another scheduler.
    CompetingPods,
}

/// What the pods of an equivalence class have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
enum ClassKey {
    Shared { namespace: Name, labels: Labels, owner: Option<Owner>, spec: Arc<PodSpec> },
    Alone(Uid),
}

type ClassId = u64;

/// Pending pods that would all get the same answer from an attempt.
struct EquivalenceClass {
    key: ClassKey,
    members: BTreeMap<QueueOrder, Arc<Pod>>,
    result: Option<AttemptResult>,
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
    unschedulable: Set<ClassId>,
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
        if self.unschedulable.contains(&id) { self.classes.get(&id)?.result.as_ref() } else { None }
    }

    /// Puts a pod into a class of its own, because its history sets it apart. The class is active.
    pub(super) fn join_alone(&mut self, pod: &Arc<Pod>, order: QueueOrder) {
        self.enter(pod, order, ClassKey::Alone(pod.uid().clone()));
    }

    pub(super) fn leave(&mut self, uid: &Uid) {
        if let Some((id, order)) = self.positions.swap_remove(uid) {
            self.edit_members(id, |members| drop(members.remove(&order)));
        }
    }

    pub(super) fn next(&self) -> Option<&Uid> {
        let (_, id) = self.active.first_key_value()?;
        Some(self.classes.get(id)?.head()?.1.uid())
    }

    /// Marks the pod's class unschedulable. Returns its members if their condition has to change.
    pub(super) fn set_unschedulable(&mut self, uid: &Uid, result: AttemptResult) -> Vec<Uid> {
        let Some(&(id, _)) = self.positions.get(uid) else { return Vec::new() };
        let Some(class) = self.classes.get_mut(&id) else { return Vec::new() };
        if let Some((order, _)) = class.head() {
            self.active.remove(&order);
        }
        self.unschedulable.insert(id);
        let has_changed = class.result.as_ref().is_none_or(|old| old.condition != result.condition);
        class.result = Some(result);
        if has_changed { class.members.values().map(|pod| pod.uid().clone()).collect() } else { Vec::new() }
    }

    pub(super) fn is_unschedulable(&self, uid: &Uid) -> bool {
        self.positions.get(uid).is_some_and(|(id, _)| self.unschedulable.contains(id))
    }

    pub(super) fn has_unschedulable(&self) -> bool {
        !self.unschedulable.is_empty()
    }

    /// Activates each class whose first pod `may_be_helped`.
    pub(super) fn activate(&mut self, may_be_helped: impl Fn(&Pod, &AttemptResult) -> bool) {
        self.unschedulable.retain(|id| {
            let class = self.classes.get(id).and_then(|class| class.head().zip(class.result.as_ref()));
            let activated = class.filter(|((_, pod), result)| may_be_helped(pod, result));
            self.active.extend(activated.map(|((order, _), _)| (order, *id)));
            activated.is_none()
        });
    }

    pub(super) fn activate_hinted(&mut self, hint: QueueingHint) {
        self.activate(|_, result| result.hint == hint);
    }

    pub(super) fn activate_all(&mut self) {
        self.activate(|_, _| true);
    }

    pub(super) fn activate_pod(&mut self, uid: &Uid) {
        if let Some(&(id, _)) = self.positions.get(uid)
            && self.unschedulable.swap_remove(&id)
        {
            self.edit_members(id, |_| {});
        }
    }

    fn enter(&mut self, pod: &Arc<Pod>, order: QueueOrder, key: ClassKey) -> ClassId {
        self.leave(pod.uid());
        let id = *self.ids.entry(key).or_insert_with_key(|key| {
            self.counter += 1;
            let class = EquivalenceClass { key: key.clone(), members: BTreeMap::new(), result: None };
            self.classes.insert(self.counter, class);
            self.counter
        });
        self.positions.insert(pod.uid().clone(), (id, order));
        if !self.unschedulable.contains(&id)
            && let Some(class) = self.classes.get_mut(&id)
        {
            // The new member has no condition yet, so the next result must count as a change.
            class.result = None;
        }
        self.edit_members(id, |members| drop(members.insert(order, pod.clone())));
        id
    }

    /// Keeps the class queued by the order of its first member, and drops the class when it is empty.
    fn edit_members(&mut self, id: ClassId, edit: impl FnOnce(&mut BTreeMap<QueueOrder, Arc<Pod>>)) {
        let Some(class) = self.classes.get_mut(&id) else { return };
        if let Some((order, _)) = class.head() {
            self.active.remove(&order);
        }
        edit(&mut class.members);
        match class.head() {
            Some(_) if self.unschedulable.contains(&id) => {}
            Some((order, _)) => _ = self.active.insert(order, id),
            None => {
                self.ids.swap_remove(&class.key);
                self.unschedulable.swap_remove(&id);
                self.classes.swap_remove(&id);
            }
        }
        let queued = self.active.len() + self.unschedulable.len();
        debug_assert_eq!(queued, self.classes.len(), "a class is in one queue");
    }
}
