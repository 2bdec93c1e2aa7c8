use holdfast_input::Program;
use holdfast_model::text::counted;
use holdfast_model::vertical::VerticalAutoscaler;
use holdfast_model::{DisruptionLimit, Kind};
use holdfast_protocol::settings::MILLION;

use super::Rule;
use crate::check::cluster::Cluster;
use crate::check::hazard::Hazard;

pub(super) const RULE: Rule = Rule {
    id: "vpa-no-rate-limit",
    title: "The vertical autoscaler can evict with no rate limit",
    help: "The stock updater limits evictions for each workload, but by default not for the cluster. When \
           many recommendations move at once, as they can after a restart of the recommender, it evicts \
           from all those workloads together. Set its eviction-rate-limit, or let holdfast size the pods \
           under a DisruptionLimit.",
    judge,
};

const RATE_LIMIT: &str = "eviction-rate-limit";

fn judge(cluster: &Cluster) -> Vec<Hazard> {
    let evicting: Vec<_> = cluster
        .store
        .all::<VerticalAutoscaler>()
        .filter(|vpa| vpa.mode.evicts() && vpa.target.is_some())
        .collect();
    let updater = cluster.apps.iter().find(|app| app.replicas > 0 && app.runs(Program::VpaUpdater));
    let given = cluster.sources.setting(RATE_LIMIT);
    // Stock takes 0 and -1 for no limit.
    let has_rate = given.is_some_and(|given| given.value.trim().parse::<f64>().is_ok_and(|rate| rate > 0.0));
    let has_limit = DisruptionLimit::in_force(&cluster.store).is_some();
    if has_rate || (updater.is_none() && has_limit) {
        return Vec::new();
    }
    let Some(first) = evicting.first() else { return Vec::new() };

    let targets = evicting.iter().filter_map(|vpa| cluster.target_of(vpa));
    let exposed = match targets
        .map(|app| if app.is_replicated() { app.replicas.max(app.pods.len()) } else { app.pods.len() })
        .sum()
    {
        0 => "pods".to_owned(),
        pods => counted(pods, "pod"),
    };
    let missing = match updater {
        Some(updater) => format!("{} has no {RATE_LIMIT}", updater.about.mention()),
        None => format!("the input has no DisruptionLimit, and no {RATE_LIMIT} for the stock updater"),
    };
    let message = format!(
        "{} may evict {exposed}, and {missing}. When recommendations move together, as they can after a \
         restart of the recommender, stock evicts up to {}% of every workload in each round",
        counted(evicting.len(), "VerticalPodAutoscaler"),
        cluster.settings.eviction_tolerance / (MILLION / 100)
    );
    let remedy = format!(
        "Set --{RATE_LIMIT} on vpa-updater, such as 0.1 for a pod every 10s, or let holdfast size the pods \
         under a DisruptionLimit"
    );
    let about = cluster.sources.about(Kind::VerticalPodAutoscaler, &first.meta.key);
    vec![about.warning(message, remedy).cluster_wide()]
}
