//! What should be true at the end.

use holdfast_codec::field::Field;
use holdfast_model::{Kind, Name};
use holdfast_protocol::Cause;

use super::{Target, group_name, target};

const COUNTS: &str = "running pending succeeded terminating disruptions slowStarts nodes nodesAdded nodesRemoved \
                      tainted timesTainted leakedMounts leakedSlices";

/// One count that should lie within bounds.
#[derive(Clone, Debug)]
pub struct Expectation {
    pub of: Scope,
    pub measure: Measure,
    pub bounds: Bounds,
}

/// The objects that an expectation counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Cluster,
    Object(Target),
    /// A `NodeGroup`, with the pods on its nodes.
    Group(Name),
}

/// The quantity that an expectation counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Running,
    Pending,
    Succeeded,
    Terminating,
    Disruptions(Option<Cause>),
    /// Pods that a degraded node kept waiting.
    SlowStarts,
    Nodes,
    /// Nodes that the autoscaler asked for.
    NodesAdded,
    NodesRemoved(Option<Cause>),
    /// Nodes that have the guard's taint.
    Tainted,
    TimesTainted,
    LeakedMounts,
    LeakedSlices,
}

/// The inclusive range that a count must lie in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub least: usize,
    pub most: Option<usize>,
}

pub(super) fn expectations(field: Field<'_>) -> Vec<Expectation> {
    field.only(&format!("of namespace cause {COUNTS}"));
    let has_pods = |of: Kind| of.is_workload() || matches!(of, Kind::Pod | Kind::Node | Kind::Namespace);
    let object = || target(field.get("of"), field, "a workload, Pod, Node, NodeGroup or Namespace", has_pods);
    let of = group_name(field.get("of")).map(Scope::Group).or_else(|| object().map(Scope::Object));
    let of = of.unwrap_or(Scope::Cluster);
    let causes: Vec<_> = Cause::ALL.iter().map(|cause| (cause.name(), *cause)).collect();
    let cause = field.get("cause").choice(&causes);
    if cause.is_some() && !field.get("nodesRemoved").is_set() {
        field.get("disruptions").required("a count to go with cause");
    }
    let of_pods = [
        ("running", Measure::Running),
        ("pending", Measure::Pending),
        ("succeeded", Measure::Succeeded),
        ("terminating", Measure::Terminating),
        ("disruptions", Measure::Disruptions(cause)),
        ("slowStarts", Measure::SlowStarts),
    ];
    let of_nodes = [
        ("nodes", Measure::Nodes),
        ("nodesAdded", Measure::NodesAdded),
        ("nodesRemoved", Measure::NodesRemoved(cause)),
    ];
    let refuse = |counts: &[(&'static str, Measure)], message: &str| {
        counts.iter().filter_map(|(key, _)| field.get(key).present()).for_each(|count| count.fail(message));
    };
    if let Scope::Object(_) = of {
        refuse(&of_nodes, "expected this of a NodeGroup, or of the whole cluster");
    }
    let of_hosts = [
        ("tainted", Measure::Tainted),
        ("timesTainted", Measure::TimesTainted),
        ("leakedMounts", Measure::LeakedMounts),
        ("leakedSlices", Measure::LeakedSlices),
    ];
    if matches!(&of, Scope::Object(target) if target.kind != Kind::Node) {
        refuse(&of_hosts, "expected this of a Node, a NodeGroup, or the whole cluster");
    }
    let counts = of_pods.into_iter().chain(of_nodes).chain(of_hosts);
    let expect =
        |key, measure| Some(Expectation { of: of.clone(), measure, bounds: bounds(field.get(key))? });
    let expectations: Vec<_> = counts.filter_map(|(key, measure)| expect(key, measure)).collect();
    if expectations.is_empty() {
        field.fail(format!("expected at least one of {}", COUNTS.replace(' ', ", ")));
    }
    expectations
}

fn bounds(field: Field<'_>) -> Option<Bounds> {
    if !field.value.is_object() {
        return field.count().map(|count| Bounds { least: count, most: Some(count) });
    }
    field.only("atLeast atMost");
    match (field.get("atLeast").count(), field.get("atMost").count()) {
        (None, None) => field.reject("expected a count, or atLeast or atMost"),
        (least, most) => Some(Bounds { least: least.unwrap_or(0), most }),
    }
}
