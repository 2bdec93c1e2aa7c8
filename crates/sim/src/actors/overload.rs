//! Nodes that fail when their pods use nearly all of their CPU, and come back after a reboot.

use std::time::Duration;

use holdfast_model::{Amount, Map, Name, Phase, Resource, Time};
use holdfast_protocol::Rule;
use holdfast_protocol::settings::{MILLION, NODE_FAILS_AT_CPU};

use super::context::Incident;
use super::heartbeats::{NodePeers, set_node_silent};
use super::kubelet::containers::is_down;
use super::{Actor, Context};

/// How long a node bears too much load.
const FAILS_AFTER: Duration = Duration::from_secs(30);

/// Fails overloaded nodes, and reboots them.
#[derive(Default)]
pub(crate) struct Overloads {
    fails_at: Map<Name, Time>,
    back_at: Map<Name, Time>,
}

impl Actor<NodePeers<'_>> for Overloads {
    type Key = Name;

    fn sync(&mut self, cx: &mut Context, name: &Name, peers: NodePeers<'_>) -> Option<Time> {
        let (now, settings) = (cx.now(), &cx.api.settings().actors);
        let (share, reboot_time) = (settings.node_fails_at_cpu?, settings.node_reboot_time);
        if let Some(&back_at) = self.back_at.get(name) {
            return cx.at(back_at, |cx| {
                self.cancel_reboot(name);
                set_node_silent(cx, peers, name, false)
            });
        }
        let (used, size) = (cpu_used_on(cx, name), cx.node(name)?.size().amount(&Resource::Cpu));
        if cx.is_silent(name) || used == 0 || used * Amount::from(MILLION) < size * Amount::from(share) {
            self.fails_at.swap_remove(name);
            return None;
        }
        let fails_at = *self.fails_at.entry(name.clone()).or_insert(now + FAILS_AFTER);
        cx.at(fails_at, |cx| {
            self.fails_at.swap_remove(name);
            set_node_silent(cx, peers, name, true);
            self.back_at.insert(name.clone(), now + reboot_time);
            let percent = f64::from(share) * 100.0 / f64::from(MILLION);
            let message = format!(
                "{name} failed under load: its pods used {percent}% of its CPU or more ({NODE_FAILS_AT_CPU})"
            );
            cx.remarks.warn(Rule::NodeOverloaded, format!("Node/{name}"), message);
            cx.incidents.push(Incident::Overloaded(name.clone()));
        })
    }
}

impl Overloads {
    pub(super) fn cancel_reboot(&mut self, node: &Name) {
        self.back_at.swap_remove(node);
    }
}

fn cpu_used_on(cx: &Context, node: &Name) -> Amount {
    let running = cx.api.unfinished_pods_on(node).filter(|pod| pod.status.phase == Phase::Running);
    let mut used = 0;
    for (pod, meter) in running.filter_map(|pod| Some((pod, cx.meter(pod)?))) {
        for container in pod.spec.lasting_containers().filter(|container| !is_down(cx, pod, container)) {
            used += meter.used(container, &Resource::Cpu).unwrap_or(0);
        }
    }
    used
}
