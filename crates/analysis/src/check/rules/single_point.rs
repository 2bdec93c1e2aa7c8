use holdfast_model::{Kind, format_duration};
use holdfast_protocol::Severity;

use super::Rule;
use crate::check::capacity::attached_claim;
use crate::check::cluster::{App, Cluster};
use crate::check::domains::{Domain, pinnings};
use crate::check::hazard::{Hazard, ObjectRef};
use crate::check::timers::{UNREACHABLE, first_evicted};

pub(super) const RULE: Rule = Rule {
    id: "single-point-of-failure",
    title: "The loss of one node or zone takes a workload to zero for a while",
    help: "With one replica, or all replicas in one place, the workload is down until its pods have been \
           evicted and replaced. Run two or more, with a topology spread constraint.",
    judge,
};

fn judge(cluster: &Cluster) -> Vec<Hazard> {
    let is_judged = |app: &&App| app.is_replicated() && app.replicas > 0;
    let can_grow = cluster.groups.iter().any(|group| group.headroom > 0);
    if cluster.knows_nodes && Domain::Node.count(cluster) == 1 && !can_grow {
        let message = "The cluster has one node, whose loss takes every workload to zero";
        let hazard = ObjectRef::cluster().hazard(Severity::Info, message, "Add nodes, if it has to stay up");
        return cluster.apps.iter().find(is_judged).map(|_| hazard).into_iter().collect();
    }
    let has_zones = Domain::Zone.count(cluster) > 1;
    let apps = cluster.apps.iter().zip(pinnings(cluster));
    let free = apps.filter_map(|(app, pinning)| pinning.is_none().then_some(app));
    free.filter(is_judged).filter_map(|app| hazard(cluster, app, has_zones)).collect()
}

/// cluster-proportional-autoscaler sets the replicas of a workload whose manifest leaves them out.
fn may_be_scaled_with_the_cluster(cluster: &Cluster, app: &App) -> bool {
    let is_scaler = |other: &App| {
        let mut containers = other.sample_pods().take(1).flat_map(|pod| &pod.spec.containers);
        other.key.namespace == app.key.namespace
            && containers.any(|container| container.image.contains("cluster-proportional-autoscaler"))
    };
    app.workload.as_ref().is_some_and(|workload| workload.replicas.is_none())
        && !is_scaler(app)
        && cluster.apps.iter().any(is_scaler)
}

fn hazard(cluster: &Cluster, app: &App, has_zones: bool) -> Option<Hazard> {
    let outage = outage(cluster, app);
    if app.replicas == 1 && may_be_scaled_with_the_cluster(cluster, app) {
        return None;
    }
    if app.replicas == 1 {
        let field = if app.horizontal.is_some() { "minReplicas" } else { "replicas" };
        return Some(app.about.warning(
            format!("It has one replica, so the loss of its node takes it to zero {outage}"),
            format!("Raise {field} to 2 or more, if it can run so and has to stay up"),
        ));
    }
    let pods = Some(app.placed().count()).filter(|pods| *pods > 1)?;
    let mut domains = [Domain::Node].into_iter().chain(has_zones.then_some(Domain::Zone));
    let (noun, name) = domains.find_map(|domain| Some((domain.noun(), domain.holding(cluster, app)?)))?;
    let is_seen = app.placed().any(|pod| cluster.sources.origin(Kind::Pod, &pod.meta.key).is_some());
    let verb = if is_seen { "share" } else { "would, as simulated, share" };
    Some(app.about.warning(
        format!("Its {pods} pods {verb} {noun} {name}, whose loss takes it to zero {outage}"),
        format!("Add a topology spread constraint over {noun}s, and restart it"),
    ))
}

/// How long it takes for a replacement to be created.
fn outage(cluster: &Cluster, app: &App) -> String {
    if let Some(claim) = attached_claim(cluster, app) {
        return format!(
            "until the Node is deleted or tainted out-of-service, since the old pod holds {claim}"
        );
    }
    // A StatefulSet waits until the old pod is gone, which a silent kubelet never confirms.
    match first_evicted(app, &UNREACHABLE) {
        Some((_, timer)) if !app.is(Kind::StatefulSet) => {
            let wait = cluster.settings.node_monitor_grace_period.saturating_add(timer.length);
            format!("for about {}, or until the Node is deleted", format_duration(wait))
        }
        _ => "until the Node is deleted or tainted out-of-service".to_owned(),
    }
}
