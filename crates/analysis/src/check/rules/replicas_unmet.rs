use holdfast_model::text::counted;

use super::Rule;
use crate::check::capacity::CapacityChecker;
use crate::check::cluster::{App, Cluster};
use crate::check::hazard::Hazard;

pub(super) const RULE: Rule = Rule {
    id: "replicas-unreachable",
    title: "A workload cannot have all its replicas",
    help: "A quota, the nodes' room or the pods' own rules keep some replicas from running, even with the \
           nodes that an autoscaled group could add. Lift what the message names, or ask for fewer.",
    judge,
};

fn judge(cluster: &Cluster) -> Vec<Hazard> {
    let mut capacity = CapacityChecker::new(cluster);
    let apps: Vec<&App> = cluster.apps.iter().filter(|app| app.is_replicated()).collect();
    let mut crowded_out = capacity.shortages_together(&apps);
    let hazard = |(index, app): (usize, &&App)| {
        let (shortage, beside) = match capacity.shortage(app, app.replicas, None) {
            Some(shortage) => (shortage, ""),
            None => (crowded_out.swap_remove(&index)?, " beside the other workloads"),
        };
        let wanted = counted(app.replicas, "replica");
        Some(app.about.warning(
            format!(
                "It can have {} of its {wanted}{beside}. The next pod {}",
                shortage.reached,
                shortage.why()
            ),
            format!("Lower replicas, or {}", shortage.remedy()),
        ))
    };
    apps.iter().enumerate().filter_map(hazard).collect()
}
