//! Workloads beyond Deployments: other projects' kinds, CronJobs, and Jobs' own rules of failure.

use super::dumps::{dumped, on_nodes};
use super::*;

fn custom(api_version: &str, kind: &str, replicas: u32, pod: &Value) -> Value {
    deployment(replicas, pod).with("apiVersion", api_version).with("kind", kind)
}

fn rollout(replicas: u32, cpu: &str, strategy: Value) -> Value {
    custom("argoproj.io/v1alpha1", "Rollout", replicas, &pod("web", cpu)).with("spec.strategy", strategy)
}

fn cron_job(schedule: &str, runs_for: &str) -> Value {
    let job = workload(
        "Job",
        &pod("report", "1").with("metadata.annotations", json!({"holdfast.dev/runs-for": runs_for})),
    );
    object("batch/v1", "CronJob", "report")
        .with("spec", json!({"schedule": schedule, "jobTemplate": {"spec": job["spec"]}}))
}

#[test]
fn a_blue_green_rollout_needs_room_for_both_colours_and_a_canary_only_for_its_surge() {
    let routed = json!({"canary": {"trafficRouting": {"istio": {}}}});
    for (strategy, grade) in [
        (json!({"canary": {}}), Grade::Ok),
        (json!({"blueGreen": {}}), Grade::Failed),
        (routed, Grade::Failed),
    ] {
        let next = rollout(6, "1", strategy.clone()).with("spec.template.spec.containers.0.image", "app:2");
        let report = on_nodes(2, [rollout(6, "1", strategy)]).ask(&apply([next]));
        assert!(report.grade() == grade && report.says("applying Rollout/web"));
        assert!(report.pods.iter().all(|pod| pod.owners.len() == 2 && pod.owners[1] == "Rollout/web"));
    }
}

#[test]
fn a_rollouts_anti_affinity_needs_a_node_without_stable_pods() {
    let strategy =
        json!({"canary": {"antiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {}}}});
    let next = rollout(2, "1", strategy.clone()).with("spec.template.spec.containers.0.image", "app:2");
    let grade =
        |nodes| on_nodes(nodes, [rollout(2, "1", strategy.clone())]).ask(&apply([next.clone()])).grade();
    assert_eq!([grade(2), grade(3)], [Grade::Failed, Grade::Ok]);
}

#[test]
fn a_dumped_rollout_keeps_its_pods_until_its_template_changes() {
    let written = rollout(2, "1", json!({"canary": {}}));
    let labelled = pod("web", "1").label("rollouts-pod-template-hash", "abc");
    let set =
        workload("ReplicaSet", &labelled).with("metadata.name", "web-abc").with("spec.replicas", 2).stored();
    let pods = ["n1", "n2"]
        .map(|node| dumped(&format!("web-abc-{node}"), "web", node, "1").owned_by("ReplicaSet", "web-abc"));
    let play =
        on_nodes(2, pods.into_iter().chain([set.owned_by("Rollout", "web"), written.clone().stored()]));
    assert!(play.run().disruptions.is_empty() && play.ask(&apply([written])).says("changes nothing"));
    assert!(play.ask(&apply([rollout(2, "64", json!({}))])).faults().contains("rollout-stalled Rollout/web"));
    assert!(play.ask(&scale("rollout/web", 9)).says("scaling Rollout/web to 9"));
}

#[test]
fn a_dumped_rollout_between_two_revisions_stays_there_and_its_budget_counts_both() {
    let colour = |name: &str, node: &str| {
        let set = workload("ReplicaSet", &pod("web", "1").label("colour", name))
            .with("metadata.name", name)
            .stored();
        [
            set.owned_by("Rollout", "web"),
            dumped(&format!("{name}-0"), "web", node, "1").owned_by("ReplicaSet", name),
        ]
    };
    let objects = [rollout(1, "1", json!({"blueGreen": {}})).stored(), budget("web", "maxUnavailable", 0)];
    let report = on_nodes(3, objects.into_iter().chain(colour("blue", "n1")).chain(colour("green", "n2")))
        .ask(&drain("n1"));
    assert_eq!((report.faults().as_str(), report.pods.len()), ("drain-blocked PodDisruptionBudget/web", 2));
    assert!(report.finds("workload-at-zero", "all pods of blue"));
}

#[test]
fn a_resource_that_owns_a_real_workload_or_is_dormant_adds_no_pods() {
    let made = deployment(2, &pod("web", "1")).with("metadata.uid", "made").owned_by("Fleet", "web");
    assert_eq!(
        on_nodes(2, [custom("example.test/v1", "Fleet", 2, &pod("web", "2")).stored(), made])
            .run()
            .pods
            .len(),
        2
    );
    let database = object("postgresql.cnpg.io/v1", "Cluster", "db").with("spec.instances", 3);
    let asleep = database.clone().with("metadata.annotations", json!({"cnpg.io/hibernation": "on"}));
    assert_eq!([database, asleep].map(|database| on_nodes(2, [database]).run().pods.len()), [3, 0]);
}

#[test]
fn nothing_replaces_the_pod_of_a_workflow() {
    let step = dumped("step", "build", "n1", "3").owned_by("TaskRun", "build");
    let report = on_nodes(1, [step, node("n2", "1")]).ask(&drain("n1"));
    assert!(report.grade() == Grade::Warning && report.finds("pod-not-replaced", "TaskRun/build"));
}

#[test]
fn a_rollout_can_take_its_template_from_a_deployment_of_its_own_name() {
    let reference =
        json!({"replicas": 3, "selector": app("web"), "workloadRef": {"kind": "Deployment", "name": "web"}});
    let objects = [
        object("argoproj.io/v1alpha1", "Rollout", "web").with("spec", reference),
        deployment(0, &pod("web", "3")),
    ];
    let report = on_nodes(2, objects).run();
    assert_eq!((report.running().as_str(), report.pending().as_str()), ("web web", "web"));
}

#[test]
fn any_kind_with_replicas_and_a_template_has_pods_and_keda_bounds_them() {
    let scaled = json!({"scaleTargetRef": {"kind": "Fleet", "name": "game"}, "minReplicaCount": 3, "triggers": [{"type": "kafka"}]});
    let fleet = custom("example.test/v1", "Fleet", 1, &pod("game", "1"));
    assert_eq!(on_nodes(1, [fleet.clone()]).run().running(), "game");
    let report =
        on_nodes(1, [fleet, object("keda.sh/v1alpha1", "ScaledObject", "game").with("spec", scaled)]).run();
    assert_eq!(report.running(), "game game game");
}

#[test]
fn an_operators_resource_gives_pods_only_where_the_input_lacks_its_own() {
    let prometheus = object("monitoring.coreos.com/v1", "Prometheus", "main").with("spec.replicas", 2);
    let names = |play: Play| play.run().pods.iter().map(|pod| pod.key.name.to_string()).collect::<Vec<_>>();
    assert_eq!(names(on_nodes(1, [prometheus.clone()])), ["prometheus-main-0", "prometheus-main-1"]);
    let made = workload("StatefulSet", &pod("prometheus-main", "1")).stored().owned_by("Prometheus", "main");
    let play = on_nodes(1, [prometheus.clone(), made]);
    assert_eq!(names(play.clone()), ["prometheus-main-0"]);
    assert_eq!(play.ask(&apply([prometheus.clone()])).grade(), Grade::Ok);
    assert_eq!(play.ask(&apply([prometheus.with("spec.version", "v4")])).grade(), Grade::Unknown);
}

#[test]
fn a_cron_job_follows_its_schedule_and_its_concurrency_policy() {
    let count = |cron: Value, phase| {
        on_nodes(2, [cron]).until("59m").run().in_phase(phase).split_whitespace().count()
    };
    assert_eq!(count(cron_job("*/10 * * * *", "1m"), Phase::Succeeded), 5);
    assert_eq!(count(cron_job("*/10 * * * *", "1m").with("spec.suspend", true), Phase::Succeeded), 0);
    assert_eq!(count(cron_job("@daily", "1m"), Phase::Succeeded), 0);
    for (policy, running) in [("Allow", 5), ("Forbid", 1), ("Replace", 1)] {
        assert_eq!(
            count(cron_job("*/10 * * * *", "2h").with("spec.concurrencyPolicy", policy), Phase::Running),
            running
        );
    }
}

#[test]
fn whatif_runs_a_cron_job_that_is_applied_and_no_other() {
    let play = on_nodes(2, [cron_job("* * * * *", "1m"), deployment(2, &pod("web", "1"))]);
    assert_eq!(play.ask(&drain("n1")).pods.len(), 2);
    let large = cron_job("@daily", "1m")
        .with("spec.jobTemplate.spec.template.spec.containers.0.resources.requests.cpu", "9");
    assert_eq!(play.ask(&apply([large])).faults(), "pod-unplaced CronJob/report");
}

#[test]
fn a_drain_fails_a_job_by_its_failure_policy_or_its_deadline() {
    let worker = pod("train", "3").with("metadata.annotations", json!({"holdfast.dev/runs-for": "1h"}));
    let fails = |edit: &dyn Fn(Value) -> Value| {
        let play = Play::of([node("n1", "4"), node("n2", "4").label("spare", "true")]);
        let job = edit(workload("Job", &worker).stored());
        let running = dumped("train-0", "train", "n1", "3")
            .owned_by("Job", "train")
            .with("metadata.annotations", worker["metadata"]["annotations"].clone());
        let started = running
            .with("status.startTime", "2026-01-01T00:00:00Z")
            .with("status.conditions.0.lastTransitionTime", "2026-01-01T00:50:00Z");
        let objects =
            play.objects.into_iter().chain([job.with("status.startTime", "2026-01-01T00:00:00Z"), started]);
        Play::of(objects).ask(&drain("n1")).faults() == "job-failed Job/train"
    };
    let rule = |rule: Value| move |job: Value| job.with("spec.podFailurePolicy.rules.0", rule.clone());
    assert!(!fails(&|job| job));
    assert!(fails(&|job| job.with("spec.activeDeadlineSeconds", 4000)));
    assert!(fails(&rule(json!({"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget"}]}))));
    assert!(fails(&rule(json!({"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}}))));
    assert!(!fails(&rule(json!({"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}))));
}
