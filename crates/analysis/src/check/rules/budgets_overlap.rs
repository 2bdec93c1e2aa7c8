use holdfast_model::text::some_of;
use holdfast_model::{Key, Kind, Map, Set};
use holdfast_protocol::Severity;

use super::Rule;
use crate::check::cluster::Cluster;
use crate::check::hazard::Hazard;

pub(super) const RULE: Rule = Rule {
    id: "budgets-overlap",
    title: "Several PodDisruptionBudgets cover one pod",
    help: "The Eviction API refuses a running pod that more than one budget selects, whatever they allow, so \
           no drain of its node can finish. Keep one budget for each pod.",
    judge,
};

fn judge(cluster: &Cluster) -> Vec<Hazard> {
    let mut overlaps: Map<Vec<&Key>, Set<&String>> = Map::default();
    for app in cluster.apps.iter().filter(|app| app.replicas > 0 && !app.stays_on_its_node()) {
        for pod in app.sample_pods() {
            let mut budgets: Vec<&Key> =
                cluster.store.budgets_of(pod).map(|budget| &budget.meta.key).collect();
            if budgets.len() > 1 {
                budgets.sort();
                overlaps.entry(budgets).or_default().insert(&app.about.object);
            }
        }
    }
    let hazard = |(budgets, apps): (Vec<&Key>, Set<&String>)| {
        let (names, apps) = (some_of(budgets.iter().map(|key| &key.name)), some_of(apps));
        let about = cluster.sources.about(Kind::PodDisruptionBudget, budgets[0]);
        let message = format!(
            "Budgets {names} select the same pods, of {apps}. The Eviction API refuses such a pod, which blocks \
                 every drain of its node"
        );
        about.hazard(Severity::Error, message, "Delete all but one of the budgets, or narrow their selectors")
    };
    overlaps.into_iter().map(hazard).collect()
}
