//! What is wrong with a pod or a node that is still there, by its status and its Events.

use std::sync::Arc;

use holdfast_ledger::logs::{KEEPING_A_NODE, Logs, is_restart};
use holdfast_model::text::counted;
use holdfast_model::vertical::VerticalAutoscaler;
use holdfast_model::{
    ConditionStatus, ContainerRestarts, Crash, Node, NodeCondition, NodeConditionType, Object, Pod, PodSpec,
    Resource, Store, Time, format_duration,
};
use holdfast_protocol::evidence::ObservedEvent;

use super::Epoch;

/// The exit codes of a process that SIGKILL or SIGTERM has ended.
const KILLED: i32 = 137;
const TERMINATED: i32 = 143;
const CRASH_LOOP: &str = "CrashLoopBackOff";

/// What is wrong with it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Trouble {
    /// What kubectl shows in place of a pod's phase, such as `CrashLoopBackOff`.
    pub state: Option<String>,
    pub facts: Vec<String>,
}

/// Looks for trouble in one state of the cluster.
pub(super) struct Examiner<'a> {
    pub(super) now: Time,
    pub(super) epoch: Epoch,
    pub(super) store: &'a Store,
    pub(super) logs: &'a Logs,
}

impl Examiner<'_> {
    pub(super) fn trouble_of(&self, object: &Object) -> Trouble {
        let meta = object.meta();
        // A kubelet gives a node's name for its UID.
        let is_about_it = |event: &&ObservedEvent| {
            [meta.uid.clone(), meta.name().as_str().into()].contains(&event.uid)
                || event.uid.is_empty()
                || meta.uid.is_empty()
        };
        let events: Vec<_> =
            self.logs.complaints(object.kind(), &meta.key).iter().filter(is_about_it).collect();
        match object {
            Object::Pod(pod) => self.of_pod(pod, &events),
            Object::Node(node) => Trouble { state: None, facts: self.of_node(node, &events) },
            _ => Trouble::default(),
        }
    }

    fn of_pod(&self, pod: &Pod, events: &[&ObservedEvent]) -> Trouble {
        let status = &pod.status;
        let mut facts: Vec<String> =
            status.restarts.iter().flat_map(|own| self.restarts(pod, own, events)).collect();
        let waiting = status.cannot_start.as_deref();
        facts.extend(
            waiting.map(|(container, reason)| format!("its container {container} cannot start: {reason}")),
        );
        // A probe that failed while the pod was starting is nothing to report.
        let still_matters = |event: &&&ObservedEvent| match event.reason.as_str() {
            "Unhealthy" if event.message.starts_with("Readiness") => !pod.is_ready(),
            "Unhealthy" => !pod.is_ready() || !status.restarts.is_empty(),
            "Failed" => waiting.is_some() && !event.message.starts_with("Error: ImagePullBackOff"),
            _ => is_restart(event),
        };
        facts.extend(
            events.iter().filter(still_matters).map(|event| quote(self.epoch, "its kubelet reports", event)),
        );
        let is_looping = status.restarts.iter().any(|own| own.is_backing_off);
        let state =
            is_looping.then(|| CRASH_LOOP.to_owned()).or(waiting.map(|(_, reason)| reason.to_string()));
        Trouble { state: state.filter(|_| !pod.is_terminating()), facts }
    }

    fn restarts(&self, pod: &Pod, restarts: &ContainerRestarts, events: &[&ObservedEvent]) -> Vec<String> {
        let ContainerRestarts { container, count, is_backing_off } = restarts;
        let waits = if *is_backing_off { format!(", and is in {CRASH_LOOP}") } else { String::new() };
        let mut facts =
            vec![format!("its container {container} has had {}{waits}", counted(*count as usize, "restart"))];
        let Some(crash) = pod.status.crashes.iter().rfind(|crash| crash.container == *container) else {
            return facts;
        };
        let Crash { exit_code, reason, at, .. } = crash;
        let when = at.map(|at| format!(" at {}", self.epoch.text(at))).unwrap_or_default();
        let failed_probe = |event: &&ObservedEvent| {
            is_restart(event) && event.message.contains(&format!("ontainer {container} failed"))
        };
        let meaning = match *exit_code {
            _ if crash.is_oom() => ": the kernel killed it for lack of memory",
            KILLED | TERMINATED if events.iter().any(failed_probe) => {
                ": its kubelet has been restarting it for a failed probe"
            }
            KILLED => {
                ": it got SIGKILL, and was not reported as OOMKilled. A failed liveness probe, or a lack of memory that \
                 the runtime did not notice, can do that"
            }
            TERMINATED => ": it got SIGTERM, as after a failed liveness probe",
            _ => ": it exited by itself, and `kubectl logs --previous` may say why",
        };
        facts.push(format!("its last run ended{when} with exit code {exit_code} ({reason}){meaning}"));
        facts.extend((crash.is_oom() || *exit_code == KILLED).then(|| self.memory_limit(pod, container)));
        facts
    }

    fn memory_limit(&self, pod: &Pod, container: &str) -> String {
        let format = |bytes| Resource::Memory.format(bytes);
        let limit_in = |spec: &PodSpec| spec.container(container)?.resources.limits.get(&Resource::Memory);
        let wanted = limit_in(&pod.spec);
        let in_force = pod.applied_size(container).map_or(wanted, |size| size.limits.get(&Resource::Memory));
        let Some(limit) = in_force else { return "it has no memory limit of its own".to_owned() };
        let mut fact = format!("its memory limit is {}", format(limit));
        if let Some(wanted) = wanted.filter(|wanted| *wanted != limit) {
            fact += &format!(", as a resize to {} has not taken effect", format(wanted));
        }
        let template =
            self.store.owner_of(&pod.meta).map(|owner| &owner.template).filter(|own| !own.is_guessed);
        if let Some(written) =
            template.and_then(|own| limit_in(&own.spec)).filter(|written| *written != limit)
        {
            fact += &format!("; its template has {}", format(written));
            let owners = self.store.owner_chain(&pod.meta);
            let targets_it = |own: &&Arc<VerticalAutoscaler>| {
                own.target.as_ref().is_some_and(|target| owners.contains(&target.to_string()))
            };
            if let Some(autoscaler) = self.store.in_namespace(pod.meta.namespace()).find(targets_it) {
                fact += &format!(", and VerticalPodAutoscaler/{} sizes the pod", autoscaler.meta.name());
            }
        }
        fact
    }

    fn of_node(&self, node: &Node, events: &[&ObservedEvent]) -> Vec<String> {
        let is_wrong = |own: &&NodeCondition| {
            own.condition_type != NodeConditionType::Ready && own.status == ConditionStatus::True
        };
        let conditions = node.conditions.iter().filter(is_wrong).map(|condition| {
            let since =
                condition.since.map(|since| format!(" since {}", self.epoch.text(since))).unwrap_or_default();
            format!("it has had {}{since}: {}", condition.condition_type.name(), condition.detail)
        });
        let mut facts: Vec<String> = conditions.collect();
        if let Some(deletion) = node.meta.deletion {
            let lasted = format_duration(self.now.whole_seconds().since(deletion.began()));
            facts.push(format!("it was deleted {lasted} ago, and stays until its finalizers are removed"));
        }
        let of_drain = events.iter().filter(|event| !keeps_node(event));
        facts.extend(of_drain.map(|event| quote(self.epoch, &format!("{} reports", event.reporter), event)));
        facts
    }
}

pub(super) fn quote(epoch: Epoch, who: &str, event: &ObservedEvent) -> String {
    let times = if event.count > 1 { format!("{} times, last ", event.count) } else { String::new() };
    format!("{who}, {times}at {}: {}", epoch.text(event.at), event.message)
}

/// Whether Karpenter says in it why it leaves a node alone.
pub(super) fn keeps_node(event: &ObservedEvent) -> bool {
    KEEPING_A_NODE.contains(&event.reason.as_str())
}
