use holdfast_model::Kind;
use holdfast_protocol::Severity;

use super::Rule;
use crate::check::capacity::{CapacityChecker, ShortageKind, single_node_claim};
use crate::check::cluster::{App, Cluster};
use crate::check::hazard::Hazard;

pub(super) const RULE: Rule = Rule {
    id: "hpa-maximum-unreachable",
    title: "A HorizontalPodAutoscaler cannot reach its maximum",
    help: "The replicas that are meant for the peak would be refused or stay Pending, even with the nodes \
           that an autoscaled group could add. Lift what the message names, or lower maxReplicas.",
    judge,
};

fn judge(cluster: &Cluster) -> Vec<Hazard> {
    let mut capacity = CapacityChecker::new(cluster);
    let hazard = |app: &App| {
        let autoscaler = app.horizontal.as_ref()?;
        let about = cluster.sources.about(Kind::HorizontalPodAutoscaler, &autoscaler.meta.key);
        let (target, most) = (&app.about.object, autoscaler.max_replicas as usize);
        let Some(shortage) = capacity.shortage(app, most, None) else {
            let claim = if most > 1 { single_node_claim(cluster, app)? } else { return None };
            return Some(about.warning(
                format!("maxReplicas is {most}, but the pods of {target} share {claim}"),
                "Use a ReadWriteMany volume, or a StatefulSet with a claim for each pod",
            ));
        };
        // In a cloud, it is usual that the nodes for the peak do not exist yet.
        let is_usual = shortage.is_unsure && shortage.kind == ShortageKind::Resources;
        let severity = if is_usual { Severity::Info } else { Severity::Warning };
        let (reached, why) = (shortage.reached, shortage.why());
        let message =
            format!("maxReplicas is {most}, but {target} can have only {reached}. The next pod {why}");
        Some(about.hazard(severity, message, format!("Lower maxReplicas, or {}", shortage.remedy())))
    };
    cluster.apps.iter().filter_map(hazard).collect()
}
