//! Pods that have room, and that their own rules about other pods keep off every node.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::text::counted;
use holdfast_model::{Kind, Map, Node, Pod, Time};
use holdfast_placement::capacity::is_transient_taint;
use holdfast_placement::{Engine, Rejection, Trial};
use holdfast_protocol::{Finding, Rule};

use crate::actors::Cluster;
use crate::api::all_objects;

/// Longer than a rollout's old pod takes to go, or a new node to come.
const LONG_WAIT: Duration = Duration::from_secs(10 * 60);

pub(super) fn findings(cluster: &Cluster, end: Time) -> Vec<Finding> {
    let store = cluster.store();
    let has_waited = |pod: &Pod| pod.meta.created.is_some_and(|created| created + LONG_WAIT <= end);
    let is_stuck = |pod: &Pod| pod.node.is_none() && pod.is_active() && pod.scheduling.unscheduled.is_some();
    let pods: Vec<_> = store.all::<Pod>().filter(|pod| is_stuck(pod) && has_waited(pod)).collect();
    // Stand-ins say nothing of the nodes that there really are.
    if pods.is_empty() || cluster.cx.premises.has_stand_in_nodes {
        return Vec::new();
    }
    let mut engine = Engine::default();
    all_objects(store).for_each(|object| drop(engine.put(object.clone())));
    let mut trial = engine.trial();
    let mut stuck: Map<_, (usize, &str)> = Map::default();
    for alike in pods.chunk_by(|a, b| {
        (&a.meta.owner, &a.meta.labels, &a.spec) == (&b.meta.owner, &b.meta.labels, &b.spec)
            && a.meta.owner.is_some()
    }) {
        if let Some(rules) = conflict(&mut trial, alike[0]) {
            let owner = cluster.cx.top_owner(Kind::Pod, &alike[0].meta);
            stuck.entry((alike[0].meta.namespace(), owner)).or_insert((0, rules)).0 += alike.len();
        }
    }
    let finding = |((_, owner), (count, rules))| {
        let pods = counted(count, "pod");
        let message = format!(
            "{owner} has {pods} that can never be scheduled on these nodes: there is room, but no node satisfies its {rules}"
        );
        Finding::warning(Rule::ConstraintsUnsatisfiable, owner, message)
    };
    stuck.into_iter().map(finding).collect()
}

/// The rules that keep the pod out. `None` if some node might do, with more room or in better health.
fn conflict(trial: &mut Trial<'_>, pod: &Arc<Pod>) -> Option<&'static str> {
    let prepared = trial.prepare(pod).ok()?;
    let diagnosis = trial.diagnose(&prepared);
    let has_any = |rejections: &[Rejection]| rejections.iter().any(|rejection| diagnosis.has(*rejection));
    let is_barred_for_now = |node: &Arc<Node>| {
        let mut lasting = Node::clone(node);
        lasting.taints.retain(|taint| !is_transient_taint(taint));
        !node.admits(&pod.spec.tolerations) && prepared.check_alone(&lasting).is_ok()
    };
    if has_any(&[Rejection::Resources, Rejection::Ports, Rejection::Cordoned, Rejection::Held])
        || (diagnosis.has(Rejection::Taint) && trial.store().all::<Node>().any(is_barred_for_now))
    {
        None
    } else if has_any(&[Rejection::Spread, Rejection::SpreadLabel]) {
        Some("topology spread constraints")
    } else {
        has_any(&[Rejection::AntiAffinity, Rejection::OthersAntiAffinity]).then_some("pod anti-affinity")
    }
}
