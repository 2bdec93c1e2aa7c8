//! The pods of the node: those that wait for admission, those that are admitted, and orphans.

use holdfast_model::{Map, Node, Set, Tasks, Time};

use super::admission::{Admission, Admitter, unsupported};
use super::calls::Caller;
use super::context::Context;
use super::node::LocalNode;
use super::pod::{Failure, OrphanCleaner, PodWorker};
use super::spec::BoundPod;
use crate::PodUid;

/// A node can have thousands of orphans, and their removal must leave time for pods that are starting.
const MAX_CLEANERS: usize = 8;

/// Holds the node's pods, and queues their syncs.
#[derive(Default)]
pub(super) struct PodManager {
    /// Until the API has listed the node's pods, nothing is taken for an orphan.
    pub(super) is_listed: bool,
    pending: Map<PodUid, BoundPod>,
    pub(super) workers: Map<PodUid, PodWorker>,
    cleaners: Map<PodUid, OrphanCleaner>,
    /// The orphans that wait for a cleaner, in order. One whose cleaner is stuck goes to the back.
    orphans: Set<PodUid>,
    /// Who is to be synced, and when.
    pub(super) queue: Tasks<Caller>,
}

impl PodManager {
    pub(super) fn replace_all(&mut self, now: Time, pods: Vec<BoundPod>) {
        let listed: Set<&PodUid> = pods.iter().map(BoundPod::uid).collect();
        let known = self.workers.keys().chain(self.pending.keys());
        let gone: Vec<PodUid> = known.filter(|uid| !listed.contains(uid)).cloned().collect();
        gone.into_iter().for_each(|uid| self.mark_gone(now, uid));
        pods.into_iter().for_each(|pod| self.upsert(now, pod));
        self.is_listed = true;
    }

    pub(super) fn upsert(&mut self, now: Time, pod: BoundPod) {
        let uid = pod.uid().clone();
        match self.workers.get_mut(&uid) {
            Some(worker) => worker.update(pod),
            None => drop(self.pending.insert(uid.clone(), pod)),
        }
        self.queue.add(now, Some(uid));
    }

    pub(super) fn mark_gone(&mut self, now: Time, uid: PodUid) {
        self.pending.swap_remove(&uid);
        self.workers.get_mut(&uid).into_iter().for_each(PodWorker::mark_gone);
        self.queue.add(now, Some(uid));
    }

    pub(super) fn fail(&mut self, now: Time, uid: PodUid, failure: Failure) {
        self.workers.get_mut(&uid).into_iter().for_each(|worker| worker.fail(now, failure.clone()));
        self.queue.add(now, Some(uid));
    }

    /// Wakes the pods whose state in the runtime has changed, as the kubelet's PLEG does.
    pub(super) fn compare(&mut self, now: Time, listing: &Map<PodUid, u64>) {
        for (uid, worker) in &mut self.workers {
            if worker.compare(listing.get(uid).copied().unwrap_or(0)) {
                self.queue.add(now, Some(uid.clone()));
            }
        }
        self.find_orphans(now, listing.keys());
    }

    pub(super) fn find_orphans<'a>(&mut self, now: Time, on_node: impl Iterator<Item = &'a PodUid>) {
        if self.is_listed {
            self.orphans.extend(on_node.cloned());
        }
        let is_known = |uid: &PodUid| self.workers.contains_key(uid) || self.pending.contains_key(uid);
        self.orphans.retain(|uid| !is_known(uid) && !self.cleaners.contains_key(uid));
        while self.cleaners.len() < MAX_CLEANERS
            && let Some(uid) = self.orphans.shift_remove_index(0)
        {
            self.cleaners.insert(uid.clone(), OrphanCleaner::default());
            self.queue.add(now, Some(uid));
        }
    }

    fn admitter(&self, node: &LocalNode, without: &PodUid) -> Admitter<'_> {
        let active = self.workers.values().filter(|worker| worker.holds_resources());
        let others = active.filter(|worker| worker.state.pod.uid() != without);
        let staying =
            others.clone().filter(|worker| !worker.is_ending()).map(|worker| &worker.state.granted).collect();
        let all = others.map(|worker| &worker.state.granted).collect();
        Admitter { allocatable: node.allocatable(), all, staying }
    }

    /// A pod that was admitted once is not judged again. `has_pressure` says that the node has memory pressure.
    pub(super) fn admit(&mut self, now: Time, node: &LocalNode, object: Option<&Node>, has_pressure: bool) {
        let is_new = |pod: &BoundPod| pod.status.start_time.is_none() && pod.model.is_active();
        let mut waiting: Vec<BoundPod> = self.pending.drain(..).map(|(_, pod)| pod).collect();
        waiting.sort_by_key(|pod| (is_new(pod), pod.model.meta.created));
        for pod in waiting {
            let uid = pod.uid().clone();
            let admission = match object {
                _ if self.cleaners.contains_key(&uid) => Admission::Postponed,
                _ if !pod.model.is_active() || (!is_new(&pod) && pod.problem.is_none()) => {
                    Admission::Admitted
                }
                _ if !is_new(&pod) => unsupported(&pod).map_or(Admission::Admitted, Admission::Rejected),
                Some(object) => self.admitter(node, &uid).admit(&pod, object, has_pressure),
                None => Admission::Postponed,
            };
            if let Admission::Postponed = admission {
                self.pending.insert(uid, pod);
                continue;
            }
            self.workers.insert(uid.clone(), PodWorker::new(now, pod));
            self.queue.add(now, Some(uid.clone()));
            if let Admission::Rejected(why) = admission {
                self.fail(now, uid, Failure::Rejected(why));
            }
        }
    }

    /// The highest priority has the first claim on the room.
    pub(super) fn admit_resizes(&mut self, now: Time, node: &LocalNode) {
        let resizing = self.workers.values().filter(|worker| worker.wants_resize());
        let mut pods: Vec<_> =
            resizing.map(|worker| (worker.state.pod.uid().clone(), worker.state.pod.model.clone())).collect();
        pods.sort_by_key(|(_, pod)| std::cmp::Reverse(pod.priority()));
        for (uid, pod) in pods {
            let answer = self.admitter(node, &uid).admit_resize(&pod.spec);
            if self.workers.get_mut(&uid).is_some_and(|worker| worker.answer_resize(answer)) {
                self.queue.add(now, Some(uid));
            }
        }
    }

    pub(super) fn step(&mut self, context: &mut Context<'_>, uid: &PodUid) {
        if let Some(worker) = self.workers.get_mut(uid) {
            worker.step(context);
            if !worker.is_over() {
                return;
            }
            self.workers.swap_remove(uid);
            context.calls.abandon_all_of(uid);
            self.cleaners.insert(uid.clone(), OrphanCleaner::default());
        }
        let Some(cleaner) = self.cleaners.get_mut(uid) else { return };
        if cleaner.step(context, uid) {
            self.cleaners.swap_remove(uid);
        } else if cleaner.is_stuck() && !self.orphans.is_empty() {
            self.cleaners.swap_remove(uid);
            context.calls.abandon_all_of(uid);
            self.orphans.insert(uid.clone());
        }
    }
}
