//! The kubelets' heartbeats. A lease is steady until something stops it, so that idle time costs nothing.

use std::time::Duration;

use holdfast_model::{Change, ConditionStatus, Kind, Lease, Meta, Name, Node, Object, Set, Time};
use rand::RngExt;

use super::hosts::Hosts;
use super::hpa::HpaController;
use super::machines::Machines;
use super::metrics_server::MetricsServer;
use super::{Actor, Context, Task};
use crate::nodes::ready;

/// A kubelet that cannot renew its lease backs off within these bounds.
const RECONNECT_MILLIS: std::ops::RangeInclusive<u64> = 200..=7000;

/// The kubelets' node leases and Ready conditions.
#[derive(Default)]
pub(crate) struct Heartbeats {
    /// Nodes that are about to report that they are ready again.
    recovering: Set<Name>,
}

impl Actor for Heartbeats {
    type Key = Name;

    fn on_start(&mut self, cx: &mut Context, object: &Object) {
        if let Object::Node(node) = object {
            cx.wake(Task::Heartbeat(node.meta.name().clone()));
        }
    }

    fn on_change(&mut self, cx: &mut Context, change: &Change, _: ()) {
        if let Some(Object::Node(node)) = change.latest()
            && (change.before.is_none() || change.after.is_none() || node.is_unreachable())
        {
            cx.wake(Task::Heartbeat(node.meta.name().clone()));
        }
    }

    fn sync(&mut self, cx: &mut Context, name: &Name, _: ()) -> Option<Time> {
        let (now, key) = (cx.now(), Lease::key_for(name));
        let Some(node) = cx.node(name).cloned() else {
            cx.runtime.silent.swap_remove(name);
            cx.api.remove(Kind::Lease, &key);
            return None;
        };
        if cx.runtime.silent.contains(name) {
            return None;
        }
        let lease = cx.api.store().get::<Lease>(&key);
        if lease.is_none_or(|lease| !lease.is_steady) {
            let meta = lease.map_or_else(|| Meta::named(key), |lease| lease.meta.clone());
            cx.api.put(Lease { meta, renewed: Some(now), is_steady: true });
        }
        if self.recovering.swap_remove(name) || node.is_unreachable() {
            let mut node = Node::clone(&node);
            node.conditions.retain(|condition| condition.status != ConditionStatus::Unknown);
            node.set_condition(ready(Some(now.whole_seconds())));
            cx.api.put(node);
        }
        None
    }
}

impl Heartbeats {
    /// Makes a node that has reported itself not Ready report Ready again.
    pub(super) fn recover_ready(&mut self, cx: &mut Context, node: &Name) {
        if cx.node(node).is_some_and(|node| node.readiness() == Some(ConditionStatus::False)) {
            self.recovering.insert(node.clone());
            cx.wake(Task::Heartbeat(node.clone()));
        }
    }
}

/// The actors that have a part in a node's silence.
pub(super) type NodePeers<'a> =
    (&'a mut Hosts, &'a mut HpaController, &'a mut Machines, &'a mut MetricsServer);

/// Cuts a node off, or brings it back. Its last heartbeat is at the moment of the cut.
pub(super) fn set_node_silent(cx: &mut Context, peers: NodePeers<'_>, node: &Name, is_silent: bool) {
    let (hosts, hpas, machines, metrics) = peers;
    cx.runtime.contact_changes.push(node.clone());
    hosts.on_touch(node);

    cx.wake_overload(node);
    for pod in cx.api.unfinished_pods_on(node).cloned().collect::<Vec<_>>() {
        hpas.wake_for_pod(cx, &pod.meta);
    }
    if is_silent {
        metrics.forget();
        cx.runtime.silent.insert(node.clone());
        stop_lease(cx, node);
    } else if !machines.is_dead(node) && cx.runtime.silent.swap_remove(node) {
        metrics.forget();
        cx.wake(Task::Heartbeat(node.clone()));
        cx.wake_kubelet(node);
    }
}

pub(crate) fn stop_all_leases(cx: &mut Context) {
    node_names(cx).iter().for_each(|node| stop_lease(cx, node));
}

pub(super) fn reconnect_kubelets(cx: &mut Context) {
    for node in node_names(cx) {
        let delay = Duration::from_millis(cx.delays.random_range(RECONNECT_MILLIS));
        cx.tasks.add(cx.now() + delay, Task::Heartbeat(node));
    }
}

fn stop_lease(cx: &mut Context, node: &Name) {
    if let Some(lease) = cx.api.store().get::<Lease>(&Lease::key_for(node)).filter(|lease| lease.is_steady) {
        cx.api.put(Lease { meta: lease.meta.clone(), renewed: Some(cx.now()), is_steady: false });
    }
}

fn node_names(cx: &Context) -> Vec<Name> {
    cx.api.store().objects(Kind::Node).map(|node| node.meta().name().clone()).collect()
}
