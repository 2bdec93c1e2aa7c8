//! The kubelets, which admit, start and stop pods.

pub(super) mod containers;
pub(super) mod eviction;
pub(super) mod resize;

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{
    Change, ConditionDetail, Key, Kind, Map, Name, Node, Object, Phase, Pod, Resources, Set, Time, Uid,
    well_known,
};
use holdfast_protocol::{Rule, Topic};

use self::containers::{Health, sync_containers};
use self::eviction::pressure_refusal;
use self::resize::{allocated, ask_for_sizes, may_be_resized, note_resize, report_size};
use super::attachments::AttachDetachController;
use super::context::Incident;
use super::hosts::Hosts;
use super::pod_gc::PodGc;
use super::{Actor, Context, Task};

const DEFAULT_JOB_TIME: Duration = Duration::from_secs(10 * 60);

/// The kubelets of all nodes. What their container runtimes know is in [`Context::runtime`].
#[derive(Default)]
pub(crate) struct Kubelets {
    /// Pods that were not Ready at time 0, though they and their node were fit. Their kubelet has not noticed.
    unready_at_start: Set<Uid>,
    /// By node, the pods whose resize waits for room.
    deferred: Map<Name, Set<Key>>,
    /// Whether the pods that were there at time 0 make no progress.
    is_work_held: bool,
    /// For how long they were held.
    work_delay: Duration,
}

type Peers<'a> = (&'a mut AttachDetachController, &'a mut PodGc, &'a mut Hosts);

impl Actor<Peers<'_>> for Kubelets {
    type Key = Key;

    fn on_start(&mut self, cx: &mut Context, object: &Object) {
        let Object::Pod(pod) = object else { return };
        if pod.status.would_be_ready
            && !pod.is_ready()
            && cx.api.node_of(pod).is_some_and(|node| node.is_ready())
        {
            self.unready_at_start.insert(pod.uid().clone());
        }
        cx.wake(Task::Kubelet(pod.meta.key.clone()));
    }

    fn on_change(&mut self, cx: &mut Context, change: &Change, _: Peers<'_>) {
        match change.latest() {
            Some(Object::Pod(pod)) => {
                self.retry_deferred_beside(cx, pod);
                if pod.node.is_some() {
                    cx.wake(Task::Kubelet(pod.meta.key.clone()));
                }
                if change.after.is_none() {
                    cx.runtime.forget(pod.uid());
                }
            }
            Some(Object::Node(node)) => cx.wake_kubelet(node.meta.name()),
            Some(Object::VerticalAutoscaler(new)) if change.before.is_none() => ask_for_sizes(cx, &new.meta),
            _ => {}
        }
    }

    fn sync(&mut self, cx: &mut Context, key: &Key, (attachments, pod_gc, hosts): Peers<'_>) -> Option<Time> {
        let pod = cx.api.store().get::<Pod>(key)?.clone();
        let name = pod.node.as_ref()?;
        let Some(node) = cx.node(name).cloned() else { return pod_gc.collect_orphan(cx, &pod, name) };
        if pod.is_terminating() && !node.is_ready() && node.is_out_of_service() {
            return pod_gc.collect_stranded(cx, &pod);
        }
        let is_stuck = cx.runtime.hung_runtimes.contains(name) || cx.premises.stuck.contains(pod.uid());
        if !node.is_ready() || cx.runtime.silent.contains(name) || is_stuck {
            return None;
        }
        if let Some(end) = cx.api.grace_end(&pod) {
            return cx.at(end, |cx| cx.api.remove(Kind::Pod, key));
        }
        if pod.is_finished() {
            return None;
        }
        let Some(&starts_at) = cx.runtime.admitted.get(pod.uid()) else { return admit_pod(cx, &pod, &node) };
        // Each change to the pod wakes this task again.
        if self.sync_size(cx, &pod, &node) {
            return None;
        }
        match sync_containers(cx, &pod, starts_at) {
            Health::Unsettled(next) => next,
            Health::Up { killed_at } => {
                self.advance(cx, attachments, hosts, &pod, starts_at).into_iter().chain(killed_at).min()
            }
        }
    }
}

impl Kubelets {
    /// Stops the pods that were there at time 0 from getting nearer to their end.
    pub(crate) fn hold_work(&mut self) {
        self.is_work_held = true;
    }

    pub(crate) fn release_work(&mut self, cx: &mut Context) {
        self.is_work_held = false;
        self.work_delay = cx.now().since(cx.runtime.began);
        let ends = |pod: &&Arc<Pod>| pod.spec.runs_for.is_some() || pod.meta.is_owned_by(Kind::Job);
        let pods = cx.api.store().all::<Pod>().filter(ends);
        cx.wake_all(pods.map(|pod| Task::Kubelet(pod.meta.key.clone())).collect());
    }

    /// Takes a pod that has been admitted a step further: to Running, to Ready, or to its end.
    fn advance(
        &mut self,
        cx: &mut Context,
        attachments: &mut AttachDetachController,
        hosts: &mut Hosts,
        pod: &Arc<Pod>,
        starts_at: Option<Time>,
    ) -> Option<Time> {
        let now = cx.now();
        let make_ready = |cx: &mut Context| cx.api.edit_pod(pod, |pod| set_ready(pod, now));
        let succeed = |pod: &mut Pod| (pod.status.phase, pod.status.ready_since) = (Phase::Succeeded, None);
        let crashes = pod.meta.owner.as_ref().is_some_and(|owner| cx.premises.crashing.contains(&owner.uid));
        match starts_at {
            Some(_) if crashes && pod.status.phase == Phase::Running => None,
            Some(_) if pod.status.phase == Phase::Pending && !attachments.attach_volumes(cx, pod) => None,
            Some(start) if pod.status.phase == Phase::Pending => {
                let start = hosts.delayed_start(cx, pod, start)?;
                cx.at(start, |cx| {
                    note_resize(cx, pod, false);
                    cx.api.edit_pod(pod, |pod| {
                        pod.status.phase = Phase::Running;
                        if pod.spec.ready_after().is_zero() && !crashes {
                            set_ready(pod, now);
                        }
                    });
                })
            }
            Some(start) if !pod.is_ready() => cx.at(start + pod.spec.ready_after(), make_ready),
            None if pod.status.would_be_ready
                && !pod.is_ready()
                && !self.unready_at_start.contains(pod.uid()) =>
            {
                cx.at(now, make_ready)
            }
            _ => cx.at(self.end_of_work(cx, pod, starts_at)?, |cx| cx.api.edit_pod(pod, succeed)),
        }
    }

    fn end_of_work(&self, cx: &Context, pod: &Pod, starts_at: Option<Time>) -> Option<Time> {
        let delay = match starts_at {
            Some(_) => Duration::ZERO,
            None if self.is_work_held || (cx.premises.jobs_go_on && pod.spec.runs_for.is_none()) => {
                return None;
            }
            None => self.work_delay,
        };
        let is_of_job = pod.meta.is_owned_by(Kind::Job);
        match pod.spec.runs_for {
            _ if pod.status.phase != Phase::Running => None,
            // The containers of any other owner's pods are restarted.
            _ if pod.meta.owner.is_some() && !is_of_job => None,
            Some(time) => Some(starts_at.or(pod.status.started)? + time + delay),
            None => is_of_job.then(|| starts_at.unwrap_or(cx.runtime.began) + DEFAULT_JOB_TIME + delay),
        }
    }
}

fn admit_pod(cx: &mut Context, pod: &Arc<Pod>, node: &Node) -> Option<Time> {
    let now = cx.now();
    let Some((reason, message)) = admission_failure(cx, pod, node) else {
        let (delay, reports_size) = (cx.runtime.start_delay(), may_be_resized(cx, pod));
        cx.runtime.admitted.insert(pod.uid().clone(), Some(now + delay));
        cx.api.edit_pod(pod, |pod| {
            pod.status.started = Some(now.whole_seconds());
            if reports_size {
                report_size(pod);
            }
        });
        return Some(now + delay);
    };
    let subject = cx.top_owner(Kind::Pod, &pod.meta);
    let finding =
        format!("the kubelet on {} rejected a pod of {subject} ({reason}): {message}", node.meta.name());
    cx.remarks.warn(Rule::KubeletRejected, &subject, finding);
    cx.incidents.push(Incident::Rejected(pod.clone(), message.clone()));
    if pod.spec.priority_class.as_ref().is_some_and(|class| class.starts_with("system-")) {
        let message =
            "Kubelets reject a critical pod that does not fit; a real one would evict others for it";
        cx.remarks.assume_about(Topic::Controller, &subject, message);
    }
    let failure = ConditionDetail::new(&reason, format!("Pod was rejected: {message}"));
    cx.api.edit_pod(pod, |pod| (pod.status.phase, pod.status.failure) = (Phase::Failed, Some(failure)));
    None
}

/// The kubelet's own check, which owes nothing to the placement engine.
fn admission_failure(cx: &Context, pod: &Pod, node: &Node) -> Option<(String, String)> {
    if let Some(message) = pressure_refusal(pod, node) {
        return Some((well_known::EVICTED.to_owned(), message));
    }
    let footprint = pod.footprint();
    // The others are added up only if the node could not hold all its pods.
    let taken = cx.api.taken_on(node.meta.name());
    let is_tight =
        footprint.iter().any(|(resource, _)| taken.amount(resource) > node.allocatable.amount(resource));
    let mut used = Resources::default();
    if is_tight {
        cx.admitted_on(node).for_each(|other| used.add(&allocated(other)));
    }
    let short = footprint.iter().find(|(resource, amount)| {
        *amount > 0 && used.amount(resource) + amount > node.allocatable.amount(resource)
    });
    let is_taken = |port| {
        cx.admitted_on(node).flat_map(|other| other.spec.host_ports()).any(|used| used.collides_with(port))
    };
    if let Some((resource, _)) = short {
        return Some((format!("OutOf{resource}"), format!("the node does not have enough {resource}")));
    }
    let (reason, message) = if !pod.spec.node_rules.matches(node) {
        ("NodeAffinity", "the node does not match its node affinity or selector")
    } else if pod.spec.host_ports().any(is_taken) {
        ("NodePorts", "one of its host ports is in use")
    } else if !node.keeps(&pod.spec.tolerations) {
        ("TaintToleration", "it does not tolerate a NoExecute taint")
    } else {
        return None;
    };
    Some((reason.to_owned(), message.to_owned()))
}

pub(super) fn set_ready(pod: &mut Pod, now: Time) {
    (pod.status.ready_since, pod.status.would_be_ready) = (Some(now), true);
}
