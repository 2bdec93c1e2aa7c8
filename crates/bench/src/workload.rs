//! The nodes and the mix of pods that the live and the simulated rows share.

use holdfast_model::well_known::{HOSTNAME, ZONE};
use holdfast_testkit::objects::{self, Edit, app, hard_spread};
use serde_json::{Value, json};

pub(crate) const ZONES: usize = 3;
pub(crate) const NODE_MILLICORES: usize = 16_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rule {
    Plain,
    /// No two pods of the app on one node.
    AntiAffinity,
    /// The zones differ by one pod of the app at most.
    ZoneSpread,
}

pub(crate) fn node_name(number: usize) -> String {
    format!("node-{number:04}")
}

pub(crate) fn node(number: usize) -> Value {
    let node = objects::node(&node_name(number), &format!("{NODE_MILLICORES}m"));
    let node = node.label(ZONE, &format!("zone-{}", number % ZONES)).ready("True");
    let allocatable = node["status"]["allocatable"].clone();
    node.with("status.capacity", allocatable)
}

/// Half of the apps are plain, a quarter have anti-affinity, and a quarter spread over the zones.
pub(crate) fn rule_of(app: usize) -> Rule {
    [Rule::Plain, Rule::AntiAffinity, Rule::Plain, Rule::ZoneSpread][app % 4]
}

pub(crate) fn millicores_of(app: usize) -> usize {
    [100, 250, 500, 200, 1000][app % 5]
}

pub(crate) fn mebibytes_of(app: usize) -> usize {
    [256, 512, 2048][app % 3]
}

/// A pod with the name of its app, to make a workload of.
pub(crate) fn template(number: usize) -> Value {
    let name = format!("app-{number:04}");
    let memory = format!("{}Mi", mebibytes_of(number));
    let pod = objects::pod(&name, &format!("{}m", millicores_of(number)))
        .uses("memory", &memory)
        .label("app", &name);
    match rule_of(number) {
        Rule::Plain => pod,
        Rule::AntiAffinity => pod.with(
            "spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution.0",
            json!({"topologyKey": HOSTNAME, "labelSelector": app(&name)}),
        ),
        Rule::ZoneSpread => pod.with("spec.topologySpreadConstraints.0", hard_spread(ZONE, app(&name))),
    }
}
