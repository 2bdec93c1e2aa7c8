use super::Rule;
use crate::check::cluster::{App, Cluster};
use crate::check::domains::{Pinning, pinnings};
use crate::check::hazard::Hazard;

pub(super) const RULE: Rule = Rule {
    id: "tied-to-node-or-zone",
    title: "The loss of one node or zone takes a workload to zero for good",
    help: "A volume or a placement rule ties all its pods to one node or zone, so no replacement can run \
           until that is back. Run replicas elsewhere with volumes of their own, or widen the rule.",
    judge,
};

fn judge(cluster: &Cluster) -> Vec<Hazard> {
    let apps = cluster.apps.iter().zip(pinnings(cluster));
    apps.filter_map(|(app, pinning)| Some(hazard(app, &pinning?))).collect()
}

fn hazard(app: &App, &Pinning { domain, name, by_volume }: &Pinning<'_>) -> Hazard {
    let noun = domain.noun();
    let (why, remedy) = if by_volume {
        let remedy = format!(
            "Run replicas in other {noun}s with volumes of their own, or use storage that spans {noun}s"
        );
        (format!("its volume cannot be reached from another {noun}"), remedy)
    } else {
        let why = format!("no other {noun} suits its node selector, affinity, tolerations and size");
        (why, format!("Widen its placement rules, or let another {noun} meet them"))
    };
    app.about.warning(format!("The loss of {noun} {name} takes it to zero for good: {why}"), remedy)
}
