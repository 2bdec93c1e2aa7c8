use std::collections::BTreeSet;
use std::sync::Arc;

use holdfast_model::text::some_of;
use holdfast_model::{Kind, Node, Pod};
use holdfast_placement::capacity::is_unavailable;

use super::Rule;
use crate::check::capacity::{CapacityChecker, ShortageKind};
use crate::check::cluster::{App, Cluster};
use crate::check::hazard::Hazard;

pub(super) const RULE: Rule = Rule {
    id: "pod-unplaced",
    title: "A pod of a DaemonSet or a Job, or a lone pod, stays Pending",
    help: "A DaemonSet's pod can run only on its own node, so no autoscaler helps if that is full. Give it a \
           priority that lets it preempt, or make room. For other pods, lift what the message names.",
    judge,
};

fn judge(cluster: &Cluster) -> Vec<Hazard> {
    let mut capacity = CapacityChecker::new(cluster);
    let hazard = |app: &App| {
        if app.is(Kind::DaemonSet) {
            return daemons(&mut capacity, app);
        }
        let shortage = capacity.shortage_of(app, waiting(app).next()?)?;
        // A Job's pods may wait for one another.
        let takes_turns =
            app.is(Kind::Job) && shortage.kind == ShortageKind::Resources && app.placed().next().is_some();
        (!takes_turns).then(|| {
            let subject = if app.workload.is_some() { "Its next pod" } else { "It" };
            app.about
                .warning(format!("{subject} {}", shortage.why()), format!("To run it, {}", shortage.remedy()))
        })
    };
    cluster.apps.iter().filter(|app| cluster.knows_nodes && !app.is_replicated()).filter_map(hazard).collect()
}

/// The pods that the scheduler has turned down, and for which it is making no room.
fn waiting(app: &App) -> impl Iterator<Item = &Arc<Pod>> {
    app.pods.iter().filter(|pod| {
        pod.node.is_none()
            && pod.spec.gates.is_empty()
            && pod.scheduling.unscheduled.is_some()
            && pod.scheduling.nominated_node.is_none()
    })
}

fn daemons(capacity: &mut CapacityChecker<'_>, app: &App) -> Option<Hazard> {
    let store = &capacity.cluster.store;
    let with_nodes =
        waiting(app).filter_map(|pod| Some((pod, store.named::<Node>(pod.spec.pinned_node()?)?)));
    let stuck: Vec<_> = with_nodes.filter(|(_, node)| !is_unavailable(node)).collect();
    let why = capacity.diagnose(stuck.first()?.0)?.to_string();
    let nodes = some_of(stuck.iter().map(|(_, node)| node.meta.name()).collect::<BTreeSet<_>>());
    Some(app.about.warning(
        format!(
            "Its pod does not fit on {nodes}, and no autoscaler helps a pod that can run on only one node: {}",
            why.trim_end_matches('.')
        ),
        "Give it a priorityClassName that lets it preempt, request less, or make room on those nodes",
    ))
}
