//! The cluster autoscaler. Unless a test says otherwise, nodes have 4 CPUs and boot in 60 s.

mod down;
mod faults;
mod harm;
mod hooks;
mod ownership;
mod reports;
mod resizes;
mod restarts;
mod stock;
mod targets;
mod up;

use holdfast_model::{Kind, Node};
use holdfast_sim::Faults;

use super::*;

fn hinted(mut object: Value, hint: &str, value: &str) -> Value {
    object["metadata"]["annotations"][format!("cluster-autoscaler.kubernetes.io/{hint}")] = value.into();
    object
}

fn protected(pod: Value) -> Value {
    hinted(pod, "safe-to-evict", "false")
}

/// The one pod of a ReplicaSet of its name, running on this node.
fn only_replica(name: &str, cpu: &str, node: &str) -> Value {
    pod(name, cpu).label("app", name).owned_by("ReplicaSet", name).on(node)
}

/// The same, whose owner allows it to be down while it moves.
fn replica(name: &str, cpu: &str, node: &str) -> Value {
    hinted(only_replica(name, cpu, node), "safe-to-evict", "true")
}

fn in_zones(group: Value, zones: &[&str]) -> Value {
    group.with("spec.zones", zones)
}

fn rebalancing(group: Value, zones: &[&str]) -> Value {
    in_zones(group, zones).with("spec.zoneRebalance", true)
}

/// A group whose nodes have the label `pool`, with its name.
fn pool(name: &str, min: usize, max: usize, size: usize) -> Value {
    node_group(name, min, max, size).with("spec.template.labels.pool", name)
}

fn in_pool(pool: &str, pod: Value) -> Value {
    pod.with("spec.nodeSelector.pool", pool)
}

/// `w-1` is busy and has 1.5 CPUs free. The pod is on `w-2`.
fn beside_a_busy_node(pod: Value) -> Play {
    Play::of([node_group("w", 0, 2, 2), replica("busy", "2500m", "w-1"), pod])
}

fn light() -> Value {
    replica("light", "500m", "w-2")
}

trait Scaling {
    /// Each as `name cause`, with its second.
    fn removals(&self) -> Vec<(String, u64)>;
    /// Each as `group+added`.
    fn growths(&self) -> String;
    fn targets(&self) -> Vec<usize>;
    fn keeper(&self, node: &str) -> String;
    fn excuse(&self) -> &str;
    /// The pods that were disrupted in any way.
    fn disturbed(&self) -> String;

    fn removed(&self) -> String {
        self.removals().iter().map(|(what, _)| what.as_str()).collect::<Vec<_>>().join(", ")
    }

    /// The second of the only removal.
    #[track_caller]
    fn removed_at(&self) -> u64 {
        let [(_, at)] = self.removals()[..] else { panic!("{:?}", self.removals()) };
        at
    }
}

impl Scaling for Report {
    fn removals(&self) -> Vec<(String, u64)> {
        let nodes = self.disruptions.iter().filter(|own| own.subject.kind == Kind::Node);
        nodes
            .map(|own| {
                (
                    format!("{} {}", own.subject.key, own.attribution.cause.name()),
                    own.at.since(self.began).as_secs(),
                )
            })
            .collect()
    }

    fn growths(&self) -> String {
        let growths: Vec<String> =
            self.scale_ups.iter().map(|own| format!("{}+{}", own.group, own.added)).collect();
        sorted(growths.iter().map(String::as_str))
    }

    fn targets(&self) -> Vec<usize> {
        self.groups.iter().map(|group| group.target).collect()
    }

    fn keeper(&self, node: &str) -> String {
        self.nodes.iter().find(|own| own.name == node).and_then(|own| own.why(self.began)).unwrap_or_default()
    }

    fn excuse(&self) -> &str {
        self.pods.iter().find_map(|pod| pod.no_scale_up.as_deref()).unwrap_or_default()
    }

    fn disturbed(&self) -> String {
        let pods = self.disruptions.iter().filter(|own| own.subject.kind == Kind::Pod);
        sorted(pods.map(|own| called(&own.subject.key.name, &own.subject.owners)))
    }
}

#[track_caller]
fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{:?} lacks {part:?}", text.as_ref());
}

#[track_caller]
fn assert_within(second: u64, range: std::ops::RangeInclusive<u64>) {
    assert!(range.contains(&second), "{second} is not within {range:?}");
}

#[track_caller]
fn assert_open(report: &Report, node: &str) {
    let node = report.cluster.named::<Node>(node).unwrap();
    assert!(!node.is_cordoned() && node.admits(&[]), "{node:?}");
}
