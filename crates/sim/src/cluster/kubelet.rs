//! The kubelets, which admit, start and stop pods, and the collector of pods whose node is gone.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{
    Cause, Condition, Key, Kind, Map, Name, Node, Phase, Pod, Random, Readiness, Resources, Set, Time, Uid,
    random_stream,
};
use rand::RngExt;

use super::{Cluster, Task};
use crate::api::{Api, Death};

const START_MILLIS: std::ops::RangeInclusive<u64> = 1000..=2000;
const DEFAULT_JOB_TIME: Duration = Duration::from_secs(10 * 60);
/// How long a node must have been gone before its pods are collected.
const QUARANTINE: Duration = Duration::from_secs(40);

pub(super) struct Kubelets {
    /// The pods that they have admitted, each with the time at which its containers start. A pod
    /// that was there at time 0 has none, and stays as ready as it was.
    admitted: Map<Uid, Option<Time>>,
    orphaned_since: Map<Uid, Time>,
    hung_runtimes: Set<Name>,
    began: Time,
    random: Random,
}

impl Kubelets {
    pub(super) fn new(api: &Api, seed: u64) -> Self {
        let present = api.store().all::<Pod>().filter(|pod| pod.node.is_some());
        Self {
            admitted: present.map(|pod| (pod.uid().clone(), None)).collect(),
            orphaned_since: Map::default(),
            hung_runtimes: Set::default(),
            began: api.now,
            random: random_stream(seed, "kubelets"),
        }
    }

    pub(super) fn forget(&mut self, uid: &Uid) {
        self.admitted.swap_remove(uid);
        self.orphaned_since.swap_remove(uid);
    }
}

impl Cluster {
    pub(crate) fn set_runtime(&mut self, node: &Name, works: bool) {
        if works {
            self.kubelets.hung_runtimes.swap_remove(node);
            self.wake_all(self.api.pods_on(node).map(|pod| Task::Kubelet(pod.meta.key.clone())).collect());
        } else {
            self.kubelets.hung_runtimes.insert(node.clone());
        }
    }

    pub(super) fn sync_pod(&mut self, key: &Key) -> Option<Time> {
        let pod = self.api.store().get::<Pod>(key)?.clone();
        let name = pod.node.as_ref()?;
        let Some(node) = self.node(name).cloned() else { return self.collect_orphan(&pod, name) };
        let is_stuck = self.kubelets.hung_runtimes.contains(name) || self.premises.stuck.contains(pod.uid());
        if node.readiness != Readiness::Ready || is_stuck {
            return None;
        }
        if let Some(end) = self.api.grace_end(&pod) {
            return self.at(end, |cluster| cluster.api.remove(Kind::Pod, key));
        }
        if pod.is_finished() {
            return None;
        }
        let Some(&starts_at) = self.kubelets.admitted.get(pod.uid()) else {
            return self.admit_pod(&pod, &node);
        };
        let now = self.now();
        match starts_at {
            Some(_) if pod.status.phase == Phase::Pending && !self.attach_volumes(&pod) => None,
            Some(start) if pod.status.phase == Phase::Pending => self.at(start, |cluster| {
                cluster.api.edit_pod(&pod, |pod| {
                    pod.status.phase = Phase::Running;
                    pod.status.ready_since = ready_after(pod).is_zero().then_some(now);
                });
            }),
            Some(start) if !pod.is_ready() => self.at(start + ready_after(&pod), |cluster| {
                cluster.api.edit_pod(&pod, |pod| pod.status.ready_since = Some(now))
            }),
            _ => self.at(self.end_of_work(&pod, starts_at)?, |cluster| {
                cluster.api.edit_pod(&pod, |pod| {
                    (pod.status.phase, pod.status.ready_since) = (Phase::Succeeded, None)
                });
            }),
        }
    }

    /// Acts if the time has come, and otherwise returns it.
    fn at(&mut self, time: Time, act: impl FnOnce(&mut Self)) -> Option<Time> {
        if self.now() < time {
            return Some(time);
        }
        act(self);
        None
    }

    fn end_of_work(&self, pod: &Pod, starts_at: Option<Time>) -> Option<Time> {
        match pod.spec.runs_for {
            _ if pod.status.phase != Phase::Running => None,
            // The containers of any other owner's pods are restarted.
            _ if pod.meta.owner.is_some() && !pod.meta.is_owned_by(Kind::Job) => None,
            Some(time) => Some(starts_at.or(pod.status.started)? + time),
            None => pod
                .meta
                .is_owned_by(Kind::Job)
                .then(|| starts_at.unwrap_or(self.kubelets.began) + DEFAULT_JOB_TIME),
        }
    }

    fn admit_pod(&mut self, pod: &Arc<Pod>, node: &Node) -> Option<Time> {
        let now = self.now();
        let Some((reason, message)) = self.objection(pod, node) else {
            let delay = Duration::from_millis(self.kubelets.random.random_range(START_MILLIS));
            self.kubelets.admitted.insert(pod.uid().clone(), Some(now + delay));
            self.api.edit_pod(pod, |pod| pod.status.started = Some(now.whole_seconds()));
            return Some(now + delay);
        };
        let subject =
            self.api.owner_chain(&pod.meta).pop().unwrap_or_else(|| format!("Pod/{}", pod.meta.name()));
        let finding =
            format!("the kubelet on {} rejected a pod of {subject} ({reason}): {message}", node.meta.name());
        self.remarks.warn("kubelet-rejected", subject, finding);
        if pod.spec.priority_class.as_ref().is_some_and(|class| class.starts_with("system-")) {
            self.remarks.assume(
                "Kubelets reject a critical pod that does not fit; a real one would evict others for it",
            );
        }
        let failure =
            Condition { reason: reason.into(), message: format!("Pod was rejected: {message}").into() };
        self.api.edit_pod(pod, |pod| (pod.status.phase, pod.status.failure) = (Phase::Failed, Some(failure)));
        None
    }

    /// The kubelet's own check, which owes nothing to the placement engine.
    fn objection(&self, pod: &Pod, node: &Node) -> Option<(String, String)> {
        let is_running = |other: &&Arc<Pod>| self.kubelets.admitted.contains_key(other.uid());
        let others: Vec<&Arc<Pod>> =
            self.api.unfinished_pods_on(node.meta.name()).filter(is_running).collect();
        let mut used = Resources::default();
        others.iter().for_each(|other| used.add(&other.footprint()));
        let footprint = pod.footprint();
        let short = footprint
            .iter()
            .find(|(own, amount)| *amount > 0 && used.amount(own) + amount > node.allocatable.amount(own));
        let is_taken = |port| {
            others.iter().flat_map(|other| other.spec.host_ports()).any(|used| used.collides_with(port))
        };
        let (reason, message) = match short {
            Some((resource, _)) => {
                return Some((
                    format!("OutOf{resource}"),
                    format!("the node does not have enough {resource}"),
                ));
            }
            None if !pod.spec.node_rules.matches(node) => {
                ("NodeAffinity", "the node does not match its node affinity or selector")
            }
            None if pod.spec.host_ports().any(is_taken) => ("NodePorts", "one of its host ports is in use"),
            None if !node.keeps(&pod.spec.tolerations) => {
                ("TaintToleration", "it does not tolerate a NoExecute taint")
            }
            None => return None,
        };
        Some((reason.to_owned(), message.to_owned()))
    }

    fn collect_orphan(&mut self, pod: &Arc<Pod>, node: &Name) -> Option<Time> {
        let since = *self.kubelets.orphaned_since.entry(pod.uid().clone()).or_insert(self.api.now);
        let death = Death::observed(
            Cause::NodeLost,
            "pod-garbage-collector",
            format!("its node {node} no longer exists"),
        );
        self.at(since + QUARANTINE, |cluster| cluster.api.force_delete_pod(pod, death))
    }
}

fn ready_after(pod: &Pod) -> Duration {
    pod.spec.lasting_containers().map(|container| container.ready_after).max().unwrap_or_default()
}
