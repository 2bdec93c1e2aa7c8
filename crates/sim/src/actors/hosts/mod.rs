//! The machines that a scenario has degraded. No other has any state, or costs anything.

mod host;
mod reading;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use holdfast_input::Degradation;
use holdfast_model::text::counted;
use holdfast_model::{Change, Map, Name, Node, Object, Phase, Pod, Set, Tasks, Time, Uid, format_duration};
use holdfast_node::guard::{Repair, Repaired};
use holdfast_protocol::{Finding, Rule, Severity, Subject, Topic};

use self::host::{Host, MODEL};
use super::{Actor, Context, Task};
use crate::api::key_of;

/// The kubelet gives up on systemd after this long, and tries again.
const SLOW_START: Duration = Duration::from_secs(30);

/// The degraded machines, which have a task queue of their own.
#[derive(Default)]
pub(crate) struct Hosts {
    by_node: Map<Name, Host>,
    /// These tasks go on while the API server is down.
    tasks: Tasks<Name>,
    /// The nodes whose guard would now read something else. No object shows that.
    changed: Set<Name>,
    /// The pods that would have started by now on a healthy node, with when.
    waiting: Map<Uid, (Time, Subject)>,
    slow_starts: Vec<SlowStart>,
}

/// A pod that a degraded node kept waiting for 30 s or more, whether or not it started in the end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlowStart {
    pub pod: Subject,
    pub waited: Duration,
}

impl SlowStart {
    fn of(now: Time, (due, pod): (Time, Subject)) -> Option<Self> {
        Some(Self { pod, waited: now.since(due) }).filter(|start| start.waited >= SLOW_START)
    }
}

/// What has piled up on a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Leaked {
    pub mounts: usize,
    pub slices: usize,
}

impl Hosts {
    pub(crate) fn next_time(&self) -> Option<Time> {
        self.tasks.next_time()
    }

    pub(crate) fn take_changed(&mut self) -> Set<Name> {
        std::mem::take(&mut self.changed)
    }

    pub(crate) fn leaked_on(&self, node: &Name) -> Leaked {
        let leaked = |host: &Host| Leaked { mounts: host.leaked_mounts(), slices: host.leaked_slices() };
        self.by_node.get(node).map(leaked).unwrap_or_default()
    }

    pub(crate) fn holds_up(&self, pod: &Pod) -> bool {
        self.waiting.contains_key(pod.uid())
    }

    /// Those that still wait at the `end` count too. Each node that has had any gets a finding.
    pub(crate) fn slow_starts(&self, end: Time, findings: &mut BTreeSet<Finding>) -> Vec<SlowStart> {
        let unfinished = self.waiting.values().filter_map(|wait| SlowStart::of(end, wait.clone()));
        let slow_starts: Vec<SlowStart> = self.slow_starts.iter().cloned().chain(unfinished).collect();
        let mut by_node: Map<&Name, (usize, Duration)> = Map::default();
        for (node, waited) in
            slow_starts.iter().filter_map(|start| Some((start.pod.node.as_ref()?, start.waited)))
        {
            let (pods, longest) = by_node.entry(node).or_default();
            (*pods, *longest) = (*pods + 1, waited.max(*longest));
        }
        findings.extend(by_node.into_iter().map(|(node, (pods, longest))| Finding {
            severity: Severity::Warning,
            rule: Rule::SlowStarts,
            object: format!("Node/{node}"),
            message: format!(
                "{} waited {} or more for systemd on {node}, the longest for {}",
                counted(pods, "pod"),
                format_duration(SLOW_START),
                format_duration(Duration::from_secs(longest.as_secs()))
            ),
        }));
        slow_starts
    }

    pub(super) fn on_touch(&mut self, node: &Name) {
        if self.by_node.contains_key(node) {
            self.changed.insert(node.clone());
        }
    }

    /// Fails if the step's multiplier does not run on the node.
    pub(crate) fn degrade(&mut self, cx: &mut Context, node: &Name, how: &Degradation) -> Result<(), String> {
        let now = cx.now();
        cx.remarks.assume_about(Topic::Controller, format!("Node/{node}"), MODEL);
        let host = self.by_node.entry(node.clone()).or_default();
        if let Some(target) = &how.multiplier {
            let pod = cx.api.store().get::<Pod>(&key_of(target));
            let pod = pod.filter(|pod| pod.node.as_ref() == Some(node) && !pod.is_finished());
            let pod = pod.ok_or_else(|| {
                format!("{target} does not run on {node}, so it cannot multiply mounts there")
            })?;
            let container = pod.spec.lasting_containers().next().map(|container| container.name.clone());
            host.multiply_by(now, pod.uid().into(), container.unwrap_or_default());
            let message = format!(
                "A multiplier shares /run with its node and keeps restarting, though the status of {target} does not show that"
            );
            cx.remarks.assume_about(Topic::InitialState, target, message);
        }
        host.each_pod_leaves = how.each_pod_leaves.unwrap_or(host.each_pod_leaves);
        how.amounts.iter().for_each(|(leak, amount)| host.head_for(now, *leak, *amount, how.over));
        self.advance_host(cx, node);
        Ok(())
    }

    /// Removes all leaks, as a reboot would. A node that came with its guard's marks is healthy from here on.
    pub(super) fn clean_host(&mut self, cx: &mut Context, node: &Name) {
        if self.by_node.contains_key(node) || cx.node(node).is_some_and(|node| node.is_marked_sick()) {
            self.by_node.insert(node.clone(), Host::default());
            self.advance_host(cx, node);
        }
    }

    pub(crate) fn repair(&mut self, cx: &mut Context, node: &Name, repairs: &[Repair]) -> Vec<Repaired> {
        let Some(host) = self.by_node.get_mut(node) else { return Vec::new() };
        let repaired = repairs.iter().map(|repair| host.repair(repair)).collect();
        self.advance_host(cx, node);
        repaired
    }

    /// Runs the hosts' due tasks, and returns whether there were any.
    pub(crate) fn advance_hosts(&mut self, cx: &mut Context) -> bool {
        let mut is_busy = false;
        while let Some(node) = self.tasks.pop_due(cx.now()) {
            is_busy |= self.by_node.contains_key(&node);
            self.advance_host(cx, &node);
        }
        is_busy
    }

    fn advance_host(&mut self, cx: &mut Context, node: &Name) {
        let now = cx.now();
        let Some(host) = self.by_node.get_mut(node) else { return };
        if let Some(at) = host.advance(now) {
            self.tasks.add(at, node.clone());
        }
        self.changed.insert(node.clone());
        let waiting = self.waiting.values().filter(|(_, pod)| pod.node.as_ref() == Some(node));
        cx.wake_all(waiting.map(|(_, pod)| Task::Kubelet(pod.key.clone())).collect());
    }

    /// When a pod starts that would at `due` on a healthy node. `None` for never, as things are.
    pub(super) fn delayed_start(&mut self, cx: &mut Context, pod: &Arc<Pod>, due: Time) -> Option<Time> {
        let now = cx.now();
        let host = pod.node.as_ref().and_then(|node| self.by_node.get(node));
        let start_delay = match host {
            Some(host) if due <= now => host.start_delay(),
            _ => return Some(due),
        };
        let start = start_delay.map(|start_delay| due + start_delay);
        if start.is_some_and(|start| start <= now) {
            cx.runtime.start_now(pod, now);
        } else {
            let subject = || (due, Subject::of(cx.api.store(), &Object::Pod(pod.clone())));
            self.waiting.entry(pod.uid().clone()).or_insert_with(subject);
        }
        start
    }

    /// Must run before the kubelet forgets a pod that is gone, so `Hosts` precedes `Kubelets` in the table of actors.
    pub(super) fn on_pod_change(&mut self, cx: &mut Context, before: &Pod, after: Option<&Pod>) {
        let now = cx.now();
        if !after.is_some_and(|pod| pod.status.phase == Phase::Pending && !pod.is_terminating()) {
            let wait = self.waiting.swap_remove(before.uid());
            self.slow_starts.extend(wait.and_then(|wait| SlowStart::of(now, wait)));
        }
        let Some(node) = &before.node else { return };
        self.on_touch(node);
        let has_ended = !before.is_finished() && after.is_none_or(Pod::is_finished);
        if let Some(host) = self.by_node.get_mut(node)
            && has_ended
            && cx.runtime.has_admitted(before)
        {
            host.on_pod_end(&before.uid().into());
            self.advance_host(cx, node);
        }
    }
}

impl Actor for Hosts {
    type Key = ();

    fn on_change(&mut self, cx: &mut Context, change: &Change, _: ()) {
        if let (Some(before), after) = change.of::<Pod>() {
            self.on_pod_change(cx, before, after.map(Arc::as_ref));
        } else if let (Some(node), None) = change.of::<Node>() {
            self.by_node.swap_remove(node.meta.name());
        }
    }
}
