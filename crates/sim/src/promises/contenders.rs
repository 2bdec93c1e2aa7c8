//! Whether the room that pods died for went to a pod of another scheduler that plainly wanted it.

use std::sync::Arc;

use holdfast_model::text::counted;
use holdfast_model::{Change, Name, Node, Owner, Pod, Resources, Uid};
use holdfast_protocol::{Preemption, Rule};

use super::room::fits_beside;
use super::{Checker, named};
use crate::api::Api;

/// The pods that could be seen to want a preemptor's room, as its first victim was deleted.
pub(super) struct Foreseen {
    node: Name,
    victims: usize,
    waiting: Vec<Uid>,
    /// Of the victims whose replacements had room on no other node.
    owners: Vec<Owner>,
}

impl Checker {
    pub(super) fn is_foreign(&self, pod: &Pod) -> bool {
        !self.enabled_loops.scheduler_names.contains(&pod.spec.scheduler)
    }

    pub(super) fn foresee(&mut self, api: &Api, preemptor: &Pod, preemption: &Preemption) {
        let Some(node) = api.store().named::<Node>(&preemption.node) else { return };
        let is_victim = |pod: &Pod| preemption.victims.contains(pod.uid());
        let displaces = |pod: &&Arc<Pod>| {
            self.is_foreign(pod)
                && has_room(api, node, &[pod], is_victim)
                && !has_room(api, node, &[pod, preemptor], |other| is_victim(other) || other.is_terminating())
        };
        let has_waited =
            |pod: &&Arc<Pod>| pod.scheduling.unscheduled.is_some() && !self.has_changed(pod.uid());
        let is_stranded = |victim: &&Arc<Pod>| {
            let mut others = api.store().all::<Node>().filter(|other| other.meta.uid != node.meta.uid);
            !others.any(|other| has_room(api, other, &[victim], |pod| self.has_changed(pod.uid())))
        };
        let victims = api.pods_on(&preemption.node).filter(|pod| is_victim(pod));
        let stranded = victims.filter(displaces).filter(is_stranded);
        let waiting = self.pending.values().filter(displaces).filter(has_waited);
        let foreseen = Foreseen {
            node: preemption.node.clone(),
            victims: preemption.victims.len(),
            waiting: waiting.map(|pod| pod.uid().clone()).collect(),
            owners: stranded.filter_map(|pod| pod.meta.owner.clone()).collect(),
        };
        self.foreseen.swap_remove(preemptor.uid());
        if !(foreseen.waiting.is_empty() && foreseen.owners.is_empty()) {
            self.foreseen.insert(preemptor.uid().clone(), foreseen);
        }
    }

    pub(super) fn check_binding(&mut self, api: &Api, change: &Change) {
        let (Some(before), Some(pod)) = change.of::<Pod>() else { return };
        let (None, Some(name)) = (&before.node, &pod.node) else { return };
        let lost = self.foreseen.iter().find_map(|(uid, foreseen)| {
            let (preemptor, node) = (self.pending.get(uid)?, api.store().named::<Node>(name)?);
            let is_foreseen = foreseen.waiting.contains(pod.uid())
                || pod.meta.owner.as_ref().is_some_and(|owner| foreseen.owners.contains(owner));
            let is_its_room =
                foreseen.node == *name && preemptor.scheduling.nominated_node.as_ref() == Some(name);
            (is_foreseen && is_its_room && !has_room(api, node, &[preemptor], Pod::is_terminating))
                .then(|| (preemptor.clone(), foreseen.victims))
        });
        if let Some((preemptor, victims)) = lost {
            self.foreseen.swap_remove(preemptor.uid());
            let (victims, scheduler) = (counted(victims, "pod"), &pod.spec.scheduler);
            let message = format!(
                "{victims} died for {}, and scheduler {scheduler} gave the room to {}, as could be foreseen",
                preemptor.meta.key, pod.meta.key
            );
            self.breach(Rule::PromiseNoNeedlessDeath, named(&preemptor), message);
        }
    }
}

fn has_room(api: &Api, node: &Node, pods: &[&Pod], is_gone: impl Fn(&Pod) -> bool) -> bool {
    let (mut used, mut needed) = (Resources::default(), Resources::default());
    let staying = api.unfinished_pods_on(node.meta.name()).filter(|pod| !is_gone(pod));
    staying.for_each(|pod| used.add(&super::room::room_taken(api.store(), pod)));
    pods.iter().for_each(|pod| needed.add(&pod.footprint()));
    fits_beside(node, &used, &needed)
}
