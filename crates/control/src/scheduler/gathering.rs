//! Lets the pods that need victims wait a moment for each other, so that they are planned together.
//!
//! Pods of lower priority wait too. They could take room that the plan needs, only to be preempted.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Map, Name, Pod, Time, Uid};

use super::Scheduler;
use super::pending_pod::PendingPod;
use super::queue::QueueingHint;
use crate::context::LoopContext;

/// The pods of one surge arrive less than this apart.
const QUIET_PERIOD: Duration = Duration::from_millis(400);
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// A pod that is this old when it is first seen has not just been created.
const FRESH_FOR: Duration = Duration::from_secs(10);
/// A pod that has had no turn by then is planned again.
const PLAN_LASTS: Duration = Duration::from_secs(30);

/// The wait for more pods that need victims.
pub(super) struct Gathering {
    since: Time,
    quiet_at: Time,
    /// The highest among those that wait.
    priority: i32,
    /// The same for each node that some are pinned to.
    pinned: Map<Name, i32>,
}

impl Gathering {
    pub(super) fn ends_at(&self) -> Time {
        self.quiet_at.min(self.since + LONGEST_WAIT)
    }

    /// Of two peers, one that is pinned to the node goes first.
    fn goes_before(&self, pod: &Pod, node: &Name) -> bool {
        pod.priority() < self.priority
            || (pod.spec.pinned_node().is_none() && self.pinned.get(node) == Some(&pod.priority()))
    }

    pub(super) fn add(&mut self, PendingPod { pod, since, .. }: &PendingPod) {
        self.priority = self.priority.max(pod.priority());
        if let Some(node) = pod.spec.pinned_node() {
            let priority = self.pinned.entry(node.clone()).or_insert(i32::MIN);
            *priority = pod.priority().max(*priority);
        }
        if pod.meta.created.is_some_and(|created| *since < created + FRESH_FOR) {
            self.quiet_at = self.quiet_at.max(*since + QUIET_PERIOD);
        }
    }
}

/// The pods whose preemption is put off for a moment, each with the node that it wants and its priority.
#[derive(Default)]
pub(super) struct Postponed(pub(super) Map<Uid, (Name, i32)>);

impl Postponed {
    pub(super) fn closes(&self, node: &Name, to: &Pod) -> bool {
        self.0.values().any(|(wanted, priority)| to.priority() < *priority && wanted == node)
    }
}

impl Scheduler {
    /// Whether a pod that goes first may be about to need the room that this one would take.
    pub(super) fn is_held_back(&self, pod: &Pod, node: &Name) -> bool {
        let is_outranked = self.gathering.as_ref().is_some_and(|gathering| gathering.goes_before(pod, node));
        (is_outranked || self.postponed.closes(node, pod)) && self.reservations.get(pod.uid()).is_none()
    }

    pub(super) fn end_postponement(&mut self, uid: &Uid) {
        if self.postponed.0.swap_remove(uid).is_some() {
            self.queue.activate_hinted(QueueingHint::AfterPreemptors);
        }
    }

    pub(super) fn gather(&mut self, context: &mut LoopContext, pod: &Arc<Pod>) {
        let now = context.now;
        let gathering = self.gathering.get_or_insert(Gathering {
            since: now,
            quiet_at: now,
            priority: i32::MIN,
            pinned: Map::default(),
        });
        let members = self.queue.class_of(pod.uid());
        members.filter_map(|pod| self.pending.get(pod.uid())).for_each(|pending| gathering.add(pending));
        self.set_unschedulable(context, pod, None, QueueingHint::Batch);
    }

    /// Plans for the pods that have gathered, once no more are expected.
    pub(super) fn finish_gathering(&mut self, context: &mut LoopContext) {
        let (now, has_active) = (context.now, self.queue.next().is_some());
        let is_over = |gathering: &mut Gathering| {
            gathering.since + LONGEST_WAIT <= now || (gathering.quiet_at <= now && !has_active)
        };
        if self.gathering.take_if(is_over).is_none() {
            return;
        }
        let classes = self.queue.classes_hinted(QueueingHint::Batch);
        let mut assignments = self.plan_batch(context, &classes);
        for pod in classes.iter().flatten() {
            if let Some(pending) = self.pending.get_mut(pod.uid()) {
                pending.planned_until = now + PLAN_LASTS;
                pending.assignment = assignments.swap_remove(pod.uid());
            }
        }
        self.queue.activate_hinted(QueueingHint::Batch);
        self.queue.activate_hinted(QueueingHint::AfterPreemptors);
    }
}
