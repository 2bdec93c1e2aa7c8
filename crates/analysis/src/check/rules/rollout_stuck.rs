use holdfast_model::{DaemonSet, Deployment, RollingUpdate, Strategy};
use holdfast_protocol::Severity;

use super::Rule;
use crate::check::capacity::{CapacityChecker, ShortageKind, single_node_claim};
use crate::check::cluster::{App, Cluster};
use crate::check::hazard::Hazard;

pub(super) const RULE: Rule = Rule {
    id: "rollout-stuck",
    title: "The next rollout cannot start",
    help: "With maxUnavailable at 0, which the default of 25% is for up to three replicas, no old pod goes \
           until a new one is Ready beside it. Anti-affinity, a host port, a spread constraint, a quota or a \
           volume can rule that out. Set maxUnavailable to 1, or make room for one more pod.",
    judge,
};

fn judge(cluster: &Cluster) -> Vec<Hazard> {
    let mut capacity = CapacityChecker::new(cluster);
    let hazard = |app: &App| {
        // The strategy of a stand-in is a guess.
        match &app.workload.as_ref().filter(|workload| !workload.template.is_guessed)?.strategy {
            Strategy::Deployment(Deployment { rolling: Some(rolling), .. }) => {
                deployment(&mut capacity, app, *rolling)
            }
            Strategy::DaemonSet(DaemonSet { rolling: Some(rolling), .. }) => daemon_set(app, *rolling),
            _ => None,
        }
    };
    cluster.apps.iter().filter_map(hazard).collect()
}

fn must_surge(rolling: RollingUpdate, replicas: usize) -> bool {
    replicas > 0
        && rolling.max_unavailable.rounded_down(replicas) == 0
        && rolling.max_surge.rounded_up(replicas) > 0
}

fn deployment(capacity: &mut CapacityChecker<'_>, app: &App, rolling: RollingUpdate) -> Option<Hazard> {
    const NEEDS: &str = "maxUnavailable comes to 0, so a rollout needs one more pod first";
    let cluster = capacity.cluster;
    let mut surge_at = |replicas: usize| {
        let surge = if must_surge(rolling, replicas) { app.revised.as_ref()? } else { return None };
        // A workload that does not even reach that size has a finding for that.
        let shortage =
            capacity.shortage(app, replicas, Some(surge)).filter(|found| found.reached >= replicas)?;
        let remedy = format!("Set maxUnavailable: 1, or {}", shortage.remedy());
        Some((format!("{NEEDS}. That pod {}", shortage.why()), remedy, shortage))
    };
    if let Some((message, remedy, shortage)) = surge_at(app.replicas) {
        let is_sure = !shortage.is_unsure
            && matches!(shortage.kind, ShortageKind::Quota | ShortageKind::NoMatchingNode);
        let severity = if is_sure { Severity::Error } else { Severity::Warning };
        return Some(app.about.hazard(severity, message, remedy));
    }
    if must_surge(rolling, app.replicas)
        && let Some(claim) = single_node_claim(cluster, app)
    {
        let severity = if claim.is_for_one_pod { Severity::Error } else { Severity::Warning };
        let message = format!("{NEEDS}. But the old pod holds {claim}");
        return Some(app.about.hazard(severity, message, "Set strategy.type: Recreate"));
    }
    let most = app.horizontal.as_ref()?.max_replicas as usize;
    let (message, remedy, _) = surge_at(most).filter(|(.., shortage)| !shortage.is_unsure)?;
    Some(app.about.warning(format!("At the HorizontalPodAutoscaler's maximum of {most}, {message}"), remedy))
}

fn daemon_set(app: &App, rolling: RollingUpdate) -> Option<Hazard> {
    if rolling.max_surge.rounded_up(1) == 0 {
        return None;
    }
    let port = app.next.as_ref()?.spec.host_ports().next()?.port;
    let message =
        format!("With maxSurge, each new pod must start beside the old one, which holds host port {port}");
    Some(app.about.hazard(Severity::Error, message, "Set maxSurge: 0 and maxUnavailable: 1"))
}
