//! Workloads of other kinds than Deployments.

use super::*;

#[test]
fn a_cron_job_is_a_workload() {
    let spec =
        json!({"schedule": "@daily", "jobTemplate": {"spec": workload("Job", &pod("report", "1"))["spec"]}});
    let verdict = judged(json!([object("batch/v1", "CronJob", "report").with("spec", spec.clone())]));
    assert_eq!(
        (verdict.workloads, verdict.count(Severity::Error) + verdict.count(Severity::Warning)),
        (1, 0)
    );
    let verdict =
        judged(json!([object("batch/v1", "CronJob", "report").with("spec", spec), node("n1", "500m")]));
    assert_eq!(verdict.of("pod-unplaced").len(), 1);
}

#[test]
fn a_budget_is_judged_by_the_pods_of_a_rollout_or_an_operator() {
    let rollout =
        deployment(2, &pod("web", "1")).with("apiVersion", "argoproj.io/v1alpha1").with("kind", "Rollout");
    let prometheus = object("monitoring.coreos.com/v1", "Prometheus", "web")
        .with("spec.replicas", 2)
        .with("spec.podMetadata.labels.app", "web");
    for (owner, name) in [(rollout, "Rollout/web"), (prometheus, "Prometheus/web")] {
        let verdict =
            judged(json!([owner, budget("web", "minAvailable", 2), deployment(2, &pod("other", "1"))]));
        verdict.has("budget-blocks-drain", Severity::Error, "PodDisruptionBudget/web", name);
        verdict.lacks("budget-selects-nothing");
    }
}

#[test]
fn what_charts_really_render_gives_no_false_finding() {
    let sharded = object("monitoring.coreos.com/v1", "Prometheus", "web")
        .with("spec", json!({"shards": 2, "podMetadata": {"labels": {"app": "web"}}}));
    judged(json!([sharded, budget("web", "minAvailable", 1)])).lacks("budget-blocks-drain");

    let of_chart = |object: Value| object.label("app.kubernetes.io/managed-by", "Helm");
    let web = workload("Deployment", &pod("web", "1"));
    let scaled = [
        web.clone().with("metadata.namespace", "shop"),
        hpa("web", "web", "cpu").with("spec.minReplicas", 2),
    ];
    judged(json!(scaled.map(of_chart))).lacks("single-point-of-failure");

    let scaler = deployment(
        2,
        &pod("scaler", "1").with("spec.containers.0.image", "cluster-proportional-autoscaler:1"),
    );
    judged(json!([web, scaler])).lacks("single-point-of-failure");
    let aimless = object("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "web").with("spec", json!({}));
    assert!(
        judged(json!([scaler, aimless]))
            .findings
            .iter()
            .all(|finding| !finding.message.contains("may evict"))
    );
}

#[test]
fn a_database_without_a_replica_cannot_lift_its_budget() {
    let primary = pod("db-1", "1")
        .label("app", "db")
        .label("cnpg.io/cluster", "db")
        .on("n1")
        .stored()
        .owned_by("Cluster", "db");
    let verdict =
        judged(json!([node("n1", "4"), primary, budget("db", "minAvailable", 1).owned_by("Cluster", "db")]));
    verdict.has("budget-blocks-drain", Severity::Error, "PodDisruptionBudget/db", "blocks every drain");
}

#[test]
fn a_scaled_object_sets_the_fewest_replicas() {
    let scaled = |fewest| {
        object("keda.sh/v1alpha1", "ScaledObject", "web")
            .with("spec", json!({"scaleTargetRef": {"name": "web"}, "minReplicaCount": fewest}))
    };
    let with = |fewest| {
        judged(json!([
            workload("Deployment", &pod("web", "1")),
            scaled(fewest),
            budget("web", "minAvailable", 2)
        ]))
    };
    with(4).lacks("budget-blocks-drain");
    assert_eq!(with(2).of("budget-blocks-drain").len(), 1);
}

#[test]
fn a_budget_beside_an_unknown_operators_resource_cannot_be_judged() {
    let with = |kind| {
        judged(json!([
            object("example.test/v1", kind, "db"),
            budget("db", "minAvailable", 1),
            deployment(2, &pod("web", "1"))
        ]))
    };
    with("Herd").has("cannot-tell", Severity::Warning, "PodDisruptionBudget/db", "Herd.example.test");
    with("Herd").lacks("budget-selects-nothing");
    with("ServiceMonitor").lacks("cannot-tell");
}

#[test]
fn a_budget_whose_status_says_sync_failed_is_an_error() {
    let failure = json!({"type": "DisruptionAllowed", "status": "False", "reason": "SyncFailed", "message": "no scale"});
    let guest = pod("vm", "1").label("app", "vm").on("n1").stored().owned_by("Machine", "vm");
    let verdict = judged(json!([
        node("n1", "4"),
        guest,
        budget("vm", "maxUnavailable", 1).stored().with("status.conditions.0", failure)
    ]));
    verdict.has("budget-blocks-drain", Severity::Error, "PodDisruptionBudget/vm", "no scale");
}
