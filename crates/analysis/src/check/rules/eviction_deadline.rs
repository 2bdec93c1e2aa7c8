use holdfast_control::Forecaster;
use holdfast_model::format_duration;
use holdfast_protocol::{Severity, Tolerance};

use super::Rule;
use crate::check::cluster::{App, Cluster};
use crate::check::hazard::Hazard;
use crate::check::timers::{UNREACHABLE, USUAL, first_evicted, sum};

pub(super) const RULE: Rule = Rule {
    id: "eviction-deadline",
    title: "When a workload's pods are evicted from a silent node",
    help: "The time from a node's last heartbeat to an eviction is node-monitor-grace-period plus the pod's \
           tolerationSeconds for node.kubernetes.io/unreachable, which kube-apiserver fills in if the \
           template has none. It is a warning where the workload's own toleration is far from five minutes.",
    judge,
};

const REMEDY: &str = "To change it, set tolerationSeconds for node.kubernetes.io/unreachable and \
                      node.kubernetes.io/not-ready in the pod template";

fn judge(cluster: &Cluster) -> Vec<Hazard> {
    let forecaster = cluster.forecaster();
    let movable = cluster.apps.iter().filter(|app| app.replicas > 0 && !app.stays_on_its_node());
    let with_pods = movable.filter(|app| app.sample_pods().next().is_some());
    with_pods.map(|app| deadline(cluster, &forecaster, app)).collect()
}

fn deadline(cluster: &Cluster, forecaster: &Forecaster<'_>, app: &App) -> Hazard {
    let Some((pod, timer)) = first_evicted(app, &UNREACHABLE) else {
        let severity = if app.is_replicated() { Severity::Warning } else { Severity::Info };
        let message = format!(
            "Its pods tolerate {UNREACHABLE} for ever, so one on a silent node is not evicted or \
                 replaced until the Node is deleted"
        );
        return app.about.hazard(severity, message, REMEDY);
    };
    let [grace, toleration] = forecaster.terms(pod, &timer);
    // An unusual default has one finding of its own, and not one for each workload.
    let is_expected =
        USUAL.contains(&timer.length) || Tolerance::new(&cluster.store, pod, &timer).may_be_default();
    let message = format!(
        "Its pods are evicted {} after their node's last heartbeat ({}): {}; {}",
        format_duration(grace.length.saturating_add(toleration.length)),
        sum(grace.length, toleration.length),
        grace.what,
        toleration.what
    );
    app.about.hazard(if is_expected { Severity::Info } else { Severity::Warning }, message, REMEDY)
}
