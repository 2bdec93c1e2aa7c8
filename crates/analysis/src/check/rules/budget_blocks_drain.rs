use std::collections::BTreeSet;

use holdfast_model::custom::CustomKind;
use holdfast_model::text::{counted, some_of};
use holdfast_model::{Budget, BudgetRule, BudgetStatus, IntOrPercent, Kind, Phase, Pod};
use holdfast_protocol::Severity;

use super::Rule;
use crate::check::cluster::{App, Cluster, CoveredApp};
use crate::check::hazard::Hazard;

pub(super) const RULE: Rule = Rule {
    id: "budget-blocks-drain",
    title: "A PodDisruptionBudget allows no eviction",
    help: "A budget that needs every one of its pods makes each drain of their nodes wait for ever, and with \
           it node upgrades and scale-downs. Percentages round up. Set maxUnavailable to 1 or more, or run \
           more replicas than minAvailable.",
    judge,
};

const ALLOW_ONE: &str = "Set maxUnavailable: 1 in its place, or run more replicas than the budget needs";

fn judge(cluster: &Cluster) -> Vec<Hazard> {
    let gravest = cluster.budgets.iter().filter_map(|(budget, covered)| {
        let hazards =
            hazard(cluster, budget, covered).into_iter().chain(spent_on_unready_pods(cluster, budget));
        hazards.min_by_key(|hazard| hazard.severity)
    });
    gravest.collect()
}

/// The budget would allow an eviction, but for pods that the input shows as not Ready.
fn spent_on_unready_pods(cluster: &Cluster, budget: &Budget) -> Option<Hazard> {
    let BudgetStatus { healthy, desired, .. } = budget.status;
    if healthy > desired {
        return None;
    }
    let mut pods = cluster.store.pods_selected(budget.meta.namespace(), &budget.selector);
    pods.retain(|pod| pod.is_active());
    let is_seen = |pod: &Pod| cluster.sources.origin(Kind::Pod, &pod.meta.key).is_some();
    let unready: Vec<_> = pods.iter().filter(|pod| !pod.is_ready() && is_seen(pod)).collect();
    let is_refused = |pod: &Pod| {
        pod.status.phase == Phase::Running
            && !pod.goes_with_its_node()
            && !budget.lets_go_freely(pod, healthy)
    };
    let nodes: BTreeSet<_> =
        pods.iter().filter(|pod| is_refused(pod)).filter_map(|pod| pod.node.as_ref()).collect();
    if nodes.is_empty() || healthy + unready.len() <= desired {
        return None;
    }
    let remedy = if unready.iter().any(|pod| is_refused(pod)) {
        "Set unhealthyPodEvictionPolicy: AlwaysAllow, so that pods which are not Ready may go, and mend those pods"
    } else {
        "Mend the pods that are not Ready, or run more replicas"
    };
    let message = format!(
        "It needs {} and has {healthy}, so it blocks the drain of {} now. Not Ready: {}",
        counted(desired, "healthy pod"),
        some_of(nodes),
        some_of(unready.iter().map(|pod| pod.meta.name()))
    );
    // A pod that has not crashed may only be starting.
    let may_recover = unready.iter().filter(|pod| pod.status.crashes.is_empty()).count();
    let severity = if healthy + may_recover > desired { Severity::Warning } else { Severity::Error };
    Some(cluster.sources.about(Kind::PodDisruptionBudget, &budget.meta.key).hazard(severity, message, remedy))
}

fn hazard(cluster: &Cluster, budget: &Budget, covered: &[CoveredApp]) -> Option<Hazard> {
    let (rule, about) = (budget.rule?, cluster.sources.about(Kind::PodDisruptionBudget, &budget.meta.key));
    let written = spelled(rule);
    let remedy = match rule {
        BudgetRule::MinAvailable(_) => ALLOW_ONE,
        BudgetRule::MaxUnavailable(_) => "Raise maxUnavailable, so that at least one pod may go",
    };
    if cluster.apps.is_empty() {
        let needs_all = matches!(
            rule,
            BudgetRule::MaxUnavailable(IntOrPercent::Count(0) | IntOrPercent::Percent(0))
                | BudgetRule::MinAvailable(IntOrPercent::Percent(100..))
        );
        let message =
            format!("{written} allows no eviction at any number of replicas, so it blocks every drain");
        return needs_all.then(|| about.hazard(Severity::Error, message, remedy));
    }
    let apps =
        || covered.iter().map(|cover| (&cluster.apps[cover.app], cover)).filter(|(app, _)| app.replicas > 0);
    // A drain leaves daemons and static pods where they are.
    apps().find(|(app, _)| !app.stays_on_its_node())?;
    let names = some_of(apps().map(|(app, _)| &app.about.object));

    if let Some(failure) = &budget.status.failure {
        let message = format!(
            "Its status says SyncFailed, so it blocks every drain while it covers {names}: {failure}"
        );
        return Some(about.hazard(
            Severity::Error,
            message,
            "Use a whole number in minAvailable, or narrow the selector",
        ));
    }
    let counts_pods = matches!(rule, BudgetRule::MinAvailable(IntOrPercent::Count(_)));
    let has_scale = apps().any(|(app, _)| app.is_replicated())
        && !apps().any(|(app, _)| app.is(Kind::DaemonSet) || app.is(Kind::Job) || app.is(Kind::CronJob));
    if !counts_pods && !has_scale {
        return Some(about.warning(
            format!(
                "{written} needs the pods' number of replicas, which a Job, a DaemonSet or a lone pod does \
                 not tell, so it blocks every drain while it covers {names}"
            ),
            "Use a whole number in minAvailable, or narrow the selector",
        ));
    }

    // The pods that it covers and those that it needs, with each workload at this size.
    let tally = |size: fn(&App) -> usize| {
        let pods: usize = apps().map(|(app, cover)| cover.some.unwrap_or(size(app))).sum();
        let scale = apps().filter(|(app, _)| app.is_replicated()).map(|(app, _)| size(app)).sum();
        (pods, rule.desired(scale))
    };
    let blocks = |(pods, needed): (usize, usize)| {
        let rounded = if rounds_up(rule) { ", as percentages round up" } else { "" };
        (pods <= needed)
            .then(|| format!("{written} needs {needed} of the {} of {names}{rounded}", counted(pods, "pod")))
    };
    if let Some(sum) = blocks(tally(|app| app.replicas)) {
        let message = format!("{sum}, so it blocks every drain of their nodes");
        return Some(match &budget.meta.owner {
            Some(owner) if apps().all(|(app, _)| is_lone_primary(app, &owner.kind)) => about.hazard(
                Severity::Error,
                message,
                "Run a second instance, which the operator can promote",
            ),
            // Operators of databases do this on purpose, and move the pod when its node is cordoned.
            Some(owner) => about.warning(
                format!("{message}, unless {}/{} moves them first", owner.kind, owner.name),
                "See that the budget's owner handles drains",
            ),
            None if apps().all(|(app, _)| !app.is_replicated()) => about.warning(message, remedy),
            None => about.hazard(Severity::Error, message, remedy),
        });
    }
    let sum = blocks(tally(|app| {
        app.horizontal.as_ref().map_or(app.replicas, |hpa| hpa.min_replicas.max(1) as usize)
    }))?;
    Some(about.warning(
        format!("At the HorizontalPodAutoscaler's minReplicas, {sum}, so it then blocks every drain"),
        "Set maxUnavailable: 1 in its place, or raise minReplicas",
    ))
}

fn is_lone_primary(app: &App, kind: &str) -> bool {
    let operator = app.sample_pods().find_map(|pod| CustomKind::owning(kind, &pod.meta.labels));
    app.replicas == 1 && operator.is_some_and(|kind| kind.switches_over)
}

fn rounds_up(rule: BudgetRule) -> bool {
    matches!(rule, BudgetRule::MinAvailable(IntOrPercent::Percent(..100)))
}

fn spelled(rule: BudgetRule) -> String {
    let (field, share) = match rule {
        BudgetRule::MinAvailable(share) => ("minAvailable", share),
        BudgetRule::MaxUnavailable(share) => ("maxUnavailable", share),
    };
    format!("{field}: {share}")
}
