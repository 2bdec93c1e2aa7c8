//! A scale-down is never worse than keeping the node.

use super::*;

/// `w-1` is busy, and the workload's pods start on `w-2` because `w-1` is full until the first minute.
fn moving(workload: Value) -> Play {
    let filler = pod("filler", "1500m").on("w-1").grace(0);
    let objects = [node_group("w", 0, 2, 2), protected(replica("busy", "2500m", "w-1")), filler, workload];
    Play::of(objects).at("1m", "delete", "pod/filler")
}

fn slow(name: &str, cpu: &str, seconds: u32) -> Value {
    pod(name, cpu).with("spec.containers.0.readinessProbe.initialDelaySeconds", seconds)
}

/// From the second minute on.
fn fewest_ready(report: &Report, object: &str) -> usize {
    let steps = &report.timeline.track("default", object).unwrap().steps;
    let settled = steps.iter().rposition(|step| step.at.since(report.began).as_secs() < 550).unwrap();
    steps[settled..].iter().map(|step| step.ready).min().unwrap()
}

fn reason(report: &Report) -> &str {
    &report
        .disruptions
        .iter()
        .find(|death| death.attribution.cause.name() == "scale-down")
        .unwrap()
        .attribution
        .why
}

#[test]
fn replicas_move_one_at_a_time_each_ready_before_the_next() {
    for kind in ["Deployment", "StatefulSet"] {
        let replicas = workload(kind, &slow("web", "300m", 150)).with("spec.replicas", 3);
        moving(replicas).always(|report| {
            assert_eq!(
                (report.removed().as_str(), fewest_ready(report, &format!("{kind}/web"))),
                ("w-2 scale-down", 2)
            );
        });
    }
}

#[test]
fn a_drain_waits_while_its_group_lists_more_instances_than_its_target() {
    let mut play = moving(deployment(3, &slow("web", "300m", 150)));
    play.objects.retain(|own| own["kind"] != "NodeGroup");
    let group = node_group("w", 0, 3, 3).with("spec.lingersFor", "4m");
    play.objects.extend([group, protected(replica("other", "4", "w-3"))]);
    let evicted_meanwhile = |play: &Play| {
        let report = play.run();
        let evictions = report.disruptions.iter().filter(|own| own.attribution.cause.name() == "scale-down");
        evictions.filter(|own| (720..900).contains(&own.at.since(report.began).as_secs())).count()
    };
    assert_eq!(evicted_meanwhile(&play), 1);
    play.steps.push(json!({"at": "660s", "terminate": "node/w-3", "reason": "health-check"}));
    assert_eq!(evicted_meanwhile(&play), 0);
}

#[test]
fn a_deployments_only_replica_goes_once_its_successor_is_ready_through_any_restart() {
    let play = moving(deployment(1, &slow("web", "500m", 200)));
    for restart in ["604s", "607s", "700s", "811s", "2h"] {
        let report = play.clone().at(restart, "restart", "autoscaler").run();
        assert_eq!(
            (report.died_of("scale-down").as_str(), fewest_ready(&report, "Deployment/web")),
            ("w-2 web", 1)
        );
        assert_has(reason(&report), "its successor was Ready first");
        assert_eq!(report.running(), "busy web");
    }
}

#[test]
fn an_only_replica_that_cannot_surge_moves_only_with_its_owners_consent() {
    let web = pod("web", "500m");
    let recreated = |pod: &Value| deployment(1, pod).with("spec.strategy.type", "Recreate");
    let mut with_volume = moving(deployment(1, &web.clone().claiming("data")));
    with_volume.objects.extend([late_storage_class("disk", "disk.test"), claim("data", "disk", "1Gi")]);
    for (play, why) in [
        (moving(recreated(&web)), "its Deployment allows no surge"),
        (moving(workload("StatefulSet", &web)), "it is not a Deployment's"),
        (with_volume, "its volume data is for one node at a time"),
    ] {
        let report = play.run();
        assert_eq!(report.died_of("scale-down"), "", "{why}");
        assert_has(report.keeper("w-2"), why);
    }
    let annotated = moving(recreated(&hinted(web.clone(), "safe-to-evict", "true")));
    assert_has(reason(&annotated.run()), "it was the only replica, and safe-to-evict=true allows the gap");
    let budgeted = moving(recreated(&web)).at("0s", "apply", budget("web", "maxUnavailable", 1));
    assert_has(reason(&budgeted.run()), "PodDisruptionBudget default/web allows the gap");
}

#[test]
fn a_released_pod_is_handed_back_when_the_removal_is_called_off() {
    let play =
        moving(deployment(1, &slow("web", "500m", 200))).at("700s", "apply", limit(json!({"paused": true})));
    play.always(|report| {
        assert_eq!((report.on("w-2").as_str(), report.running().as_str()), ("web", "busy web"));
        assert_eq!(fewest_ready(report, "Deployment/web"), 1);
        assert!(report.cluster.all::<holdfast_model::Pod>().all(|pod| pod.release.is_none()));
    });
}

fn task() -> Value {
    pod("task", "500m").with("metadata.annotations", json!({"holdfast.dev/runs-for": "2h"}))
}

#[test]
fn a_working_job_keeps_its_node_until_it_ends() {
    let play = moving(workload("Job", &task()));
    assert_has(play.clone().until("1h").run().keeper("w-2"), "belongs to a Job, and would lose its work");
    let report = play.run();
    assert_eq!(report.died_of("scale-down"), "w-2");
    assert_within(report.removed_at(), 7200..=7230);
}

#[test]
fn a_job_that_one_eviction_could_fail_keeps_its_node() {
    let willing = workload("Job", &hinted(task(), "safe-to-evict", "true"));
    assert_eq!(moving(willing.clone()).until("1h").run().died_of("scale-down"), "task w-2");
    let on_disruption = json!([{"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget"}]}]);
    for job in [
        willing.clone().with("spec.backoffLimit", 0),
        willing.clone().with("spec.backoffLimitPerIndex", 0),
        willing.with("spec.podFailurePolicy.rules", on_disruption),
    ] {
        assert_has(moving(job).until("1h").run().keeper("w-2"), "belongs to a Job");
    }
}

#[test]
fn a_job_that_is_at_work_without_being_ready_keeps_its_node() {
    let task = task().owned_by("Job", "task").on("w-2").with("status.phase", "Running").ready("False");
    let report = beside_a_busy_node(task).until("90m").run();
    assert_has(report.keeper("w-2"), "would lose its work");
}

#[test]
fn a_successor_that_crashes_does_not_replace_an_only_replica() {
    let play = moving(deployment(1, &pod("web", "500m").uses("memory", "1Gi")));
    let usage = json!({"memory": "100Mi", "startup": {"memory": "2Gi", "for": "4m"}});
    let report = play.usage("5m", "deployment/web", usage).until("14m").run();
    assert_eq!((report.died_of("scale-down").as_str(), fewest_ready(&report, "Deployment/web")), ("", 1));
    assert_has(report.died_of("oom"), "web web");
}

#[test]
fn a_pod_gets_its_whole_grace_period() {
    let play = beside_a_busy_node(light().grace(5000));
    let waited = |report: Report| report.removed_at() - report.times()[0];
    assert_within(waited(play.run()), 5000..=5010);
    assert_within(waited(play.under_stock().run()), 600..=610);
}

#[test]
fn a_machine_with_a_bound_local_volume_stays_until_the_claim_is_deleted() {
    let disk =
        volume("disk", "local", "1Gi").with("spec.nodeAffinity.required", nodes_with("disk.test/id", "7"));
    let mut play =
        moving(workload("StatefulSet", &pod("db", "500m").claiming("data"))).scale("5m", "statefulset/db", 0);
    play.objects.extend([
        late_storage_class("local", "kubernetes.io/no-provisioner"),
        disk,
        node("w-2", "4").label("disk.test/id", "7"),
        claim("data", "local", "1Gi"),
    ]);
    assert_has(play.run().keeper("w-2"), "PersistentVolumeClaim default/data");
    assert_within(play.at("1h", "delete", "pvc/data").run().removed_at(), 4200..=4220);
}

#[test]
fn no_pod_is_evicted_whose_replacement_would_be_refused_or_fit_nowhere() {
    let web = pod("web", "500m").priority(5);
    let quota = object("v1", "ResourceQuota", "cpu").with("spec.hard", json!({"requests.cpu": "3"}));
    let set =
        workload("StatefulSet", &web).with("spec.replicas", 2).with("spec.updateStrategy.type", "OnDelete");
    let edited = set.clone().with("spec.template.spec.nodeSelector.pool", "other");
    for (play, why) in [
        (
            moving(deployment(2, &web)).at("2m", "apply", quota),
            "ResourceQuota cpu has too little requests.cpu",
        ),
        (
            moving(deployment(2, &web)).at("2m", "delete", "priorityclass/p5"),
            "would have its replacement refused",
        ),
        (moving(set).at("2m", "apply", edited), "would have nowhere to go"),
    ] {
        let report = play.run();
        assert_eq!(report.died_of("scale-down"), "", "{why}");
        assert_has(report.keeper("w-2"), why);
    }
}

#[test]
fn nodes_that_the_zone_brake_spares_are_not_removed() {
    let play = Play::of([node_group("w", 1, 5, 5), deployment(2, &pod("web", "3"))])
        .set("scale-down-unneeded-time", "9h");
    let cut_off =
        ["w-1", "w-2", "w-3"].iter().fold(play, |play, node| play.at("1m", "fail", format!("node/{node}")));
    let report = cut_off.until("2h").run();
    assert_eq!(report.times(), [0u64; 0]);
    assert_has(report.keeper("w-1"), "3 of the 5 nodes");
}

#[test]
fn a_rollout_waits_for_the_node_that_a_scale_down_took_and_preempts_no_job() {
    let web = deployment(1, &pod("web", "2").priority(50));
    let task = workload("Job", &task().with("spec.containers.0.resources.requests.cpu", "2").on("w-1"));
    let edited = web.clone().with("spec.template.spec.containers.0.image", "app:2");
    let objects = [node_group("w", 1, 2, 1), web, task];
    Play::of(objects).at("20m", "apply", edited).until("25m").always(|report| {
        assert_eq!((report.victims().as_str(), report.on("w-2").as_str()), ("", "web"));
    });
}
