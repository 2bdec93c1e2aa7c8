//! What containers use, as the scenario has it.

use holdfast_input::Usage;
use holdfast_model::{Change, Key, Kind, Pod, Resource, Set, Time, Workload};

use super::demands::{Demand, Scope, takes_load};
use super::hpa::HpaController;
use super::kubelet::eviction::{concerns_eviction, wake_eviction_manager};
use super::meter::{Meter, Meters};
use super::metrics_server::MetricsServer;

use super::runtime::applied_limit;
use super::{Actor, Context, Task};

/// Plays [`Context::demands`], and wakes the actors that go by what pods use.
#[derive(Default)]
pub(crate) struct LoadGenerator {}

/// A reason why the pods of a workload, or one pod, may use something else now.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum UsageChange {
    /// The target's curve has come to its next row.
    Curve(Kind, Key),
    /// Other pods share the target's load now.
    Shares(Kind, Key),
    StartupEnded(Key),
}

type Peers<'a> = (&'a mut HpaController, &'a mut MetricsServer);

impl Actor<Peers<'_>> for LoadGenerator {
    type Key = UsageChange;

    fn on_change(&mut self, cx: &mut Context, change: &Change, (hpas, metrics): Peers<'_>) {
        if cx.demands.is_empty() {
            return;
        }
        let (before, after) = change.of::<Pod>();
        let Some(pod) = after.or(before) else { return };
        let was_sharer = before.is_some_and(|pod| takes_load(pod));
        let is_sharer = change.after.is_some() && takes_load(pod);
        // The owners of a pod that is going may be gone already.
        let shared = cx.demands.sharers.iter().take_while(|_| was_sharer);
        let holders = shared.filter(|(_, pods)| pods.contains(pod.uid())).map(|(target, _)| target.clone());
        for target in if is_sharer { targets_over(cx, pod) } else { holders.collect() } {
            let Some(sharers) = cx.demands.sharers.get_mut(&target) else { continue };
            let has_changed =
                if is_sharer { sharers.insert(pod.uid().clone()) } else { sharers.swap_remove(pod.uid()) };
            if has_changed {
                metrics.mark_stale(target.0, &target.1);
                cx.wake(Task::Usage(UsageChange::Shares(target.0, target.1)));
            }
        }
        let meter = cx.meter(pod);
        let node_to_monitor = pod.node.as_ref().filter(|_| concerns_eviction(cx, pod, meter.as_ref()));
        let end_of_startup = meter.and_then(|meter| meter.next_end_of_startup());
        node_to_monitor.into_iter().for_each(|node| wake_eviction_manager(cx, node));
        on_usage_of(cx, hpas, pod, end_of_startup);
    }

    fn sync(&mut self, cx: &mut Context, change: &UsageChange, peers: Peers<'_>) -> Option<Time> {
        let (kind, key, next) = match change {
            UsageChange::Curve(kind, key) => {
                let (now, demands) = (cx.now(), cx.demands.by_target.get(&(*kind, key.clone()))?);
                let next = demands.iter().filter_map(|demand| demand.next_row(now)).min();
                cx.demands.last_change = now;
                (*kind, key, next)
            }
            UsageChange::Shares(kind, key) => (*kind, key, None),
            UsageChange::StartupEnded(key) => (Kind::Pod, key, None),
        };
        announce_usage(cx, peers, kind, key);
        next
    }
}

pub(crate) fn set_usage(cx: &mut Context, kind: Kind, key: Key, usage: &Usage) {
    cx.demands.steps_taken += 1;
    cx.demands.names_pods |= kind == Kind::Pod;
    let (step, from, target) = (cx.demands.steps_taken, cx.now(), (kind, key.clone()));
    if usage.is_total {
        let ready =
            cx.pods_under(kind, &key).filter(|pod| takes_load(pod)).map(|pod| pod.uid().clone()).collect();
        cx.demands.sharers.insert(target.clone(), ready);
    }
    let scope = if usage.is_total { Scope::AllReadyPods } else { Scope::EachPod };
    let startup = usage.startup.iter().map(|startup| (Scope::Startup(startup.lasts), &startup.curves));
    let demands = cx.demands.by_target.entry(target).or_default();
    for (scope, curves) in startup.chain([(scope, &usage.curves)]) {
        for (resource, curve) in curves.iter().cloned() {
            let new = Demand { step, from, container: usage.container.clone(), resource, curve, scope };
            let subject = |demand: &Demand| {
                (demand.resource.clone(), demand.container.clone(), demand.scope.startup().is_some())
            };
            demands.retain(|old| subject(old) != subject(&new));
            demands.push(new);
        }
    }
    cx.tasks.add(from, Task::Usage(UsageChange::Curve(kind, key)));
}

fn targets_over(cx: &Context, pod: &Pod) -> Vec<(Kind, Key)> {
    let mut targets = cx.owner_keys(&pod.meta);
    targets.push((Kind::Pod, pod.meta.key.clone()));
    targets
}

/// When the scenario last changed what the workload's pods use.
pub(crate) fn load_changed_at(cx: &Context, workload: &Workload) -> Time {
    let whole = (workload.kind(), workload.meta.key.clone());
    let is_part = |(kind, key): &(Kind, Key)| {
        let part = cx.api.store().object(*kind, key);
        part.is_some_and(|part| cx.owner_keys(part.meta()).contains(&whole))
    };
    let demands = cx.demands.by_target.iter().filter(|(target, _)| **target == whole || is_part(target));
    let rows = demands.flat_map(|(_, demands)| demands).filter_map(|demand| demand.last_row(cx.now()));
    rows.max().unwrap_or_default()
}

/// Tells the kubelets, autoscalers and metrics that the usage of a target's pods may have changed.
fn announce_usage(cx: &mut Context, (hpas, metrics): Peers<'_>, kind: Kind, key: &Key) {
    metrics.mark_stale(kind, key);
    let mut meters = Meters::new(cx);
    let (mut concerned, mut last_owner) = (Vec::new(), None);
    let mut nodes_to_monitor = Set::default();
    let can_overload = cx.api.settings().actors.node_fails_at_cpu.is_some();
    for pod in cx.pods_under(kind, key) {
        let meter = meters.of(pod);
        nodes_to_monitor
            .extend(pod.node.iter().filter(|_| concerns_eviction(cx, pod, meter.as_ref())).cloned());
        let (needs_kubelet, end_of_startup) =
            (needs_its_kubelet(pod, meter.as_ref()), meter.and_then(|meter| meter.next_end_of_startup()));
        let has_new_owner = last_owner.replace(&pod.meta.owner) != Some(&pod.meta.owner);
        if needs_kubelet || end_of_startup.is_some() || has_new_owner || can_overload {
            concerned.push((pod.clone(), needs_kubelet, end_of_startup));
        }
    }
    nodes_to_monitor.iter().for_each(|node| wake_eviction_manager(cx, node));
    for (pod, needs_kubelet, end_of_startup) in concerned {
        if needs_kubelet {
            cx.wake(Task::Kubelet(pod.meta.key.clone()));
        }
        on_usage_of(cx, hpas, &pod, end_of_startup);
    }
}

fn on_usage_of(cx: &mut Context, hpas: &HpaController, pod: &Pod, end_of_startup: Option<Time>) {
    hpas.wake_for_pod(cx, &pod.meta);
    pod.node.iter().for_each(|node| cx.wake_overload(node));
    if let Some(end) = end_of_startup {
        cx.tasks.add(end, Task::Usage(UsageChange::StartupEnded(pod.meta.key.clone())));
    }
}

/// Only a memory limit makes a kubelet care what a pod uses, and not while the pod runs undisturbed below it.
fn needs_its_kubelet(pod: &Pod, meter: Option<&Meter<'_>>) -> bool {
    pod.spec.lasting_containers().any(|container| {
        applied_limit(pod, container, &Resource::Memory).is_some_and(|limit| {
            let used = meter.and_then(|meter| meter.read(container, &Resource::Memory));
            used > Some(limit) || !takes_load(pod) || pod.status.resize.is_some()
        })
    })
}
