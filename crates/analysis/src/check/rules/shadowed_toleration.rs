use holdfast_model::{Pod, Taint, Toleration};

use super::Rule;
use crate::check::cluster::{App, Cluster};
use crate::check::hazard::Hazard;
use crate::check::timers::{NOT_READY, UNREACHABLE};

pub(super) const RULE: Rule = Rule {
    id: "toleration-shadowed",
    title: "An earlier toleration hides a later one",
    help: "Only the first toleration that matches a taint decides when the pod is evicted. Remove the one \
           that is not meant, or put the specific one first.",
    judge,
};

fn judge(cluster: &Cluster) -> Vec<Hazard> {
    let hazard = |app: &App| {
        let pod = app.sample_pods().next()?;
        let message = [&UNREACHABLE, &NOT_READY].into_iter().find_map(|taint| shadowing(pod, taint))?;
        Some(app.about.warning(message, "Remove the toleration that is not meant, or put the other first"))
    };
    cluster.apps.iter().filter(|app| !app.stays_on_its_node()).filter_map(hazard).collect()
}

fn shadowing(pod: &Pod, taint: &Taint) -> Option<String> {
    let mut matching = taint.answered_by(&pod.spec.tolerations);
    let first = matching.next()?;
    // One without a key is still of use, for all the other taints.
    let hidden = matching.find(|later| !later.key.is_empty() && later.seconds != first.seconds)?;
    let [hidden, first] = [hidden, first].map(length);
    Some(format!(
        "Its toleration of {taint} {hidden} never counts, because an earlier one matches too, and tolerates it {first}"
    ))
}

fn length(toleration: &Toleration) -> String {
    toleration.seconds.map_or("for ever".to_owned(), |seconds| format!("for {seconds}s"))
}
