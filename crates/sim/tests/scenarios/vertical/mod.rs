//! The vertical autoscaler's rules, and what its tests share.

mod faults;
mod freed_room;
mod harm;
mod history;
mod reports;

use holdfast_model::vertical::SIZED;
use holdfast_model::{Amount, Resource, well_known};

use super::*;

const MIB: Amount = 1 << 20;

fn sized(name: &str, cpu: &str, memory: &str) -> Value {
    pod(name, cpu).with("spec.containers.0.resources.requests.memory", memory)
}

fn limited(pod: Value, resource: &str, limit: &str) -> Value {
    pod.with(&format!("spec.containers.0.resources.limits.{resource}"), limit)
}

fn with_policy(autoscaler: Value, policy: Value) -> Value {
    autoscaler.with("spec.resourcePolicy.containerPolicies.0", policy.with("containerName", "*"))
}

fn using(cpu: &str, memory: &str) -> Value {
    json!({"cpu": cpu, "memory": memory})
}

/// The Deployment `web` on three nodes, whose pods ask for 100m and use 500m. Their memory is right.
fn starved(replicas: u32, autoscaler: Value, others: impl IntoIterator<Item = Value>) -> Play {
    let objects = nodes(3).chain([deployment(replicas, &sized("web", "100m", "460Mi")), autoscaler]);
    Play::of(objects.chain(others)).usage("0s", "deployment/web", using("500m", "400Mi")).until("1h")
}

fn recreating() -> Value {
    vpa("web", "web", "Recreate")
}

fn in_place() -> Value {
    vpa("web", "web", "InPlaceOrRecreate")
}

/// Of the pods that have an owner, sorted.
fn requests(report: &Report, resource: &Resource) -> Vec<Amount> {
    let owned = report.pods.iter().filter(|pod| !pod.owners.is_empty() && !pod.terminating);
    let mut requests: Vec<Amount> = owned.map(|pod| pod.requests.amount(resource)).collect();
    requests.sort_unstable();
    requests
}

fn cpu(report: &Report) -> Vec<Amount> {
    requests(report, &Resource::Cpu)
}

fn mib(report: &Report) -> Vec<Amount> {
    requests(report, &Resource::Memory).iter().map(|bytes| bytes / MIB).collect()
}

/// Millicores and MiB.
fn target(report: &Report, autoscaler: &str) -> (Amount, Amount) {
    let target = &report.vertical_status(autoscaler).recommendations[0].target;
    let [cpu, memory] = SIZED.map(|resource| target.amount(&resource));
    (cpu, memory / MIB)
}

fn held<'a>(report: &'a Report, autoscaler: &str) -> &'a str {
    report.vertical_status(autoscaler).condition(well_known::UPDATE_HELD).map_or("", |own| &own.detail.reason)
}

#[track_caller]
fn assert_left_alone(report: &Report, reason: &str, rule: &str) {
    assert_eq!((report.died_of("resize").as_str(), held(report, "web")), ("", reason));
    assert!(report.finds(rule, "default/web"), "{:?}", report.findings);
}

#[test]
fn each_mode_goes_as_far_as_it_may() {
    for (mode, expected, evicted) in [
        ("Off", vec![100, 100, 100], ""),
        ("Initial", vec![100, 100, 587], ""),
        ("Auto", vec![587; 3], "web web"),
        ("Recreate", vec![587; 3], "web web"),
        ("InPlaceOrRecreate", vec![575; 3], ""),
        ("InPlace", vec![575; 3], ""),
    ] {
        starved(2, vpa("web", "web", mode), []).scale("30m", "deployment/web", 3).always(|report| {
            assert_eq!((&cpu(report), report.died_of("resize").as_str()), (&expected, evicted), "{mode}");
            assert!(report.vertical_status("web").condition("RecommendationProvided").is_some());
            assert_eq!(held(report, "web"), "");
        });
    }
}

#[test]
fn a_bound_on_new_pods_is_reported_where_none_is_ever_updated() {
    let report = starved(2, vpa("web", "web", "Initial"), [hpa("web", "web", "cpu")]).run();
    assert_left_alone(&report, "HorizontalPodAutoscaler", "vpa-hpa-conflict");
}

#[test]
fn a_lone_replica_is_resized_in_place_and_never_evicted() {
    assert_eq!(cpu(&starved(1, in_place(), []).run()), [575]);
    assert_left_alone(&starved(1, recreating(), []).run(), "TooFewReplicas", "resize-needs-replicas");
    let allowed = starved(1, recreating().with("spec.updatePolicy.minReplicas", 1), []).run();
    assert_eq!(cpu(&allowed), [587]);
    let why = &allowed.disruptions[0].attribution.why;
    assert!(why.contains("the cpu request of main from 100m to 587m"), "{why}");
}

#[test]
fn budgets_the_pause_and_requirements_each_hold_an_eviction() {
    let guarded = starved(2, recreating(), [budget("web", "minAvailable", 2)]).run();
    assert_left_alone(&guarded, "PodDisruptionBudget", "resize-held-by-budget");
    let paused = || [limit(json!({"paused": true}))];
    assert_left_alone(&starved(2, recreating(), paused()).run(), "DisruptionLimit", "resize-paced");
    assert_eq!(cpu(&starved(2, in_place(), paused()).run()), [575, 575]);
    let only_down = json!([{"resources": ["cpu"], "changeRequirement": "TargetLowerThanRequests"}]);
    let picky = recreating().with("spec.updatePolicy.evictionRequirements", only_down);
    assert_left_alone(&starved(2, picky, []).run(), "EvictionRequirements", "resize-held-by-requirements");
}

#[test]
fn the_next_pod_goes_only_when_the_last_replacement_is_ready() {
    let slow =
        sized("web", "100m", "460Mi").with("spec.containers.0.readinessProbe.initialDelaySeconds", 600);
    let play = Play::of(nodes(3).chain([deployment(3, &slow), recreating()]));
    let times = play.usage("0s", "deployment/web", using("500m", "400Mi")).until("1h").run().times();
    assert_eq!(times.len(), 3);
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] >= 600), "{times:?}");
}

#[test]
fn a_fleet_wide_change_finishes_within_the_limit_also_across_restarts() {
    let names = ["a", "b", "c", "d"];
    let fleet = names
        .iter()
        .flat_map(|name| [deployment(10, &sized(name, "100m", "460Mi")), vpa(name, name, "Recreate")]);
    let mut play = Play::of(nodes(10).chain(fleet).chain([limit(json!({"pods": 6}))]));
    for name in names {
        play = play.usage("0s", &format!("deployment/{name}"), using("500m", "400Mi"));
    }
    play.at("15m", "restart", "vpa").at("31m", "restart", "vpa").always(|report| {
        let times = report.times();
        assert_eq!((times.len(), cpu(report)), (40, vec![587; 40]));
        assert!(times.windows(7).all(|seven| seven[6] - seven[0] >= 599), "{times:?}");
    });
}

#[test]
fn no_pod_is_evicted_for_room_that_is_not_there_or_that_another_would_take() {
    let cluster = |others: Vec<Value>| {
        let objects = [node("n1", "1"), deployment(2, &sized("web", "100m", "460Mi")), recreating()];
        Play::of(objects.into_iter().chain(others))
            .usage("0s", "deployment/web", using("500m", "400Mi"))
            .until("1h")
    };
    assert_left_alone(&cluster(vec![pod("big", "700m").on("n1")]).run(), "NoRoom", "resize-has-no-room");
    let rival = cluster(Vec::new()).at("1m", "apply", pod("rival", "850m")).run();
    assert_left_alone(&rival, "NoRoom", "resize-has-no-room");
    cluster(Vec::new())
        .always(|report| assert_eq!((cpu(report), report.pending()), (vec![100, 587], String::new())));
}

#[test]
fn two_workloads_do_not_count_on_the_same_room() {
    let pair = ["a", "b"].iter().flat_map(|name| {
        let autoscaler = vpa(name, name, "Recreate").with("spec.updatePolicy.minReplicas", 1);
        [deployment(1, &sized(name, "100m", "460Mi")), autoscaler]
    });
    let play = Play::of(pair.chain([node("n1", "300m")])).at("1m", "apply", node("n2", "600m"));
    let play = ["a", "b"]
        .iter()
        .fold(play, |play, name| play.usage("0s", &format!("deployment/{name}"), using("500m", "400Mi")));
    play.until("1h")
        .always(|report| assert_eq!((cpu(report), report.pending()), (vec![100, 587], String::new())));
}

#[test]
fn a_pod_on_a_full_node_waits_for_room_and_is_then_moved_if_its_mode_allows() {
    let cramped = |mode| {
        let autoscaler = vpa("web", "web", mode).with("spec.updatePolicy.minReplicas", 1);
        let objects = [
            node("n1", "1"),
            pod("big", "800m").on("n1"),
            deployment(1, &sized("web", "100m", "460Mi")),
            autoscaler,
        ];
        Play::of(objects)
            .usage("0s", "deployment/web", using("500m", "400Mi"))
            .at("30s", "apply", node("n2", "1"))
            .until("1h")
    };
    let moved = cramped("InPlaceOrRecreate").run();
    assert_eq!(
        (moved.died_of("resize"), moved.on("n2"), cpu(&moved)),
        ("web".into(), "web".into(), vec![575])
    );
    let relieved = cramped("InPlaceOrRecreate").at("3m", "delete", "pod/big").run();
    assert_eq!((relieved.died_of("resize"), cpu(&relieved)), (String::new(), vec![575]));
    let stuck = cramped("InPlace").run();
    assert_left_alone(&stuck, "NodeFull", "resize-capped-by-node-room");
    assert_eq!(cpu(&stuck), [200]);
}

#[test]
fn a_resize_keeps_the_qos_class_or_takes_an_eviction() {
    let play = |pod: Value, mode| {
        let objects = nodes(2).chain([deployment(2, &pod), vpa("web", "web", mode)]);
        Play::of(objects).usage("0s", "deployment/web", using("100m", "400Mi")).until("1h").run()
    };
    let guaranteed =
        play(limited(limited(sized("web", "100m", "410Mi"), "cpu", "100m"), "memory", "410Mi"), "InPlace");
    assert_eq!((mib(&guaranteed), guaranteed.disruptions.len()), (vec![460, 460], 0));
    let best_effort = || pod("web", "1").with("spec.containers.0.resources", json!({}));
    assert_left_alone(&play(best_effort(), "InPlace"), "QosClass", "resize-changes-qos");
    assert_eq!(play(best_effort(), "InPlaceOrRecreate").died_of("resize"), "web web");
}

#[test]
fn a_resize_that_restarts_a_container_passes_the_gate() {
    let policy = json!([{"resourceName": "memory", "restartPolicy": "RestartContainer"}]);
    let fragile = sized("web", "100m", "100Mi").with("spec.containers.0.resizePolicy", policy);
    let play = |spec| {
        let objects = nodes(2).chain([deployment(2, &fragile), in_place(), limit(spec)]);
        Play::of(objects).usage("0s", "deployment/web", using("500m", "400Mi")).until("15m").run()
    };
    let paused = play(json!({"paused": true}));
    assert_eq!(
        (cpu(&paused), mib(&paused), held(&paused, "web")),
        (vec![575; 2], vec![100; 2], "DisruptionLimit")
    );
    let open = play(json!({}));
    assert_eq!((mib(&open), open.spent(), open.died_of("resize").as_str()), (vec![460; 2], 2, "web web"));
    let attribution = &open.disruptions[0].attribution;
    assert_eq!((attribution.actor.as_str(), attribution.certainty.name()), ("holdfast/vpa", "decided"));
    assert!(
        attribution.why.contains("restarted container main")
            && attribution.why.contains("from 100Mi to 460Mi"),
        "{attribution:?}"
    );
}

#[test]
fn a_limit_above_its_request_stays_at_the_templates_when_the_request_falls() {
    let range = object("v1", "LimitRange", "most")
        .with("spec.limits", json!([{"type": "Container", "max": {"cpu": "1"}}]));
    let objects = [range, deployment(1, &limited(sized("web", "100m", "460Mi"), "cpu", "1")), in_place()];
    let play = Play::of(nodes(1).chain(objects)).usage("0s", "deployment/web", using("800m", "400Mi"));
    let report = play.usage("1h", "deployment/web", using("50m", "400Mi")).until("26h").run();
    let pod = report.cluster.all::<holdfast_model::Pod>().next().unwrap();
    assert_eq!(
        (report.resized()[0].2, cpu(&report), pod.spec.limits().amount(&Resource::Cpu)),
        (920, vec![57], 1000)
    );
}

#[test]
fn growth_leaves_a_rollout_the_quota_that_it_needs() {
    let quota = object("v1", "ResourceQuota", "team").with("spec.hard", json!({"requests.cpu": "1"}));
    let next = deployment(2, &sized("web", "100m", "460Mi").with("spec.containers.0.image", "app:2"));
    let report = starved(2, in_place(), [quota]).at("20m", "apply", next).run();
    assert_eq!(
        (report.died_of("owner"), cpu(&report), held(&report, "web")),
        ("web web".into(), vec![450; 2], "ResourceQuota")
    );
}

#[test]
fn no_pod_is_evicted_for_one_resource_if_it_would_lose_another_that_it_uses() {
    let quota = object("v1", "ResourceQuota", "team").with("spec.hard", json!({"requests.memory": "1Gi"}));
    let play = starved(2, recreating(), [])
        .usage("1m", "deployment/web", using("500m", "2Gi"))
        .at("30m", "apply", quota);
    let report = play.usage("31m", "deployment/web", using("1500m", "2Gi")).until("3h").run();
    assert_eq!((report.died_of("resize"), mib(&report)), ("web web".into(), vec![2355; 2]));
    assert!(report.finds("resize-would-starve", "would lose memory"));
}

#[test]
fn an_ordered_set_that_oom_kills_keep_down_is_mended_from_its_first_pod() {
    let slow = limited(sized("web", "100m", "200Mi"), "memory", "200Mi")
        .with("spec.containers.0.readinessProbe.initialDelaySeconds", 30);
    let objects = [
        workload("StatefulSet", &slow).with("spec.replicas", 3),
        recreating().with("spec.targetRef.kind", "StatefulSet"),
    ];
    let play = Play::of(nodes(1).chain(objects)).usage("0s", "statefulset/web", using("90m", "300Mi"));
    assert_eq!(mib(&play.until("1h").run()), [345; 3]);
}

#[test]
fn a_container_that_another_webhook_adds_is_no_cause_for_an_eviction() {
    let set = workload("StatefulSet", &sized("web", "587m", "460Mi")).stored();
    let proxy =
        json!({"name": "proxy", "image": "proxy:1", "resources": {"requests": using("10m", "460Mi")}});
    let injected = sized("web-0", "587m", "460Mi").with("spec.containers.1", proxy).label("app", "web");
    let autoscaler =
        recreating().with("spec.targetRef.kind", "StatefulSet").with("spec.updatePolicy.minReplicas", 1);
    let play = Play::of(nodes(1).chain([
        set,
        injected.owned_by("StatefulSet", "web").on("n1").stored(),
        autoscaler,
    ]));
    let busy = |container| using("500m", "400Mi").with("container", container);
    let report =
        play.usage("0s", "pod/web-0", busy("main")).usage("0s", "pod/web-0", busy("proxy")).until("1h").run();
    assert_eq!((report.vertical_status("web").recommendations.len(), report.times().len()), (2, 0));
}

#[test]
fn container_policies_bound_the_target_and_can_leave_a_resource_or_a_container_out() {
    let bounded =
        with_policy(in_place(), json!({"maxAllowed": {"cpu": "300m"}, "minAllowed": {"memory": "1Gi"}}));
    let report = starved(1, bounded, []).run();
    assert_eq!((cpu(&report), mib(&report)), (vec![300], vec![1024]));
    assert_eq!(report.vertical_status("web").recommendations[0].uncapped.amount(&Resource::Cpu), 575);
    for policy in [json!({"controlledResources": ["memory"]}), json!({"mode": "Off"})] {
        assert_eq!(cpu(&starved(1, with_policy(in_place(), policy), []).run()), [100]);
    }
}

#[test]
fn an_object_that_cannot_work_says_why_and_changes_nothing() {
    let crossed = with_policy(recreating(), json!({"minAllowed": {"cpu": "2"}, "maxAllowed": {"cpu": "1"}}));
    let astray = vpa("web", "wbe", "Recreate");
    for (autoscaler, reason, rule) in
        [(crossed, "InvalidSpec", "vpa-invalid"), (astray, "TargetNotFound", "vpa-target-missing")]
    {
        let report = starved(2, autoscaler, []).scale("30m", "deployment/web", 3).run();
        assert_left_alone(&report, reason, rule);
        assert!(report.vertical_status("web").condition("ConfigUnsupported").is_some());
        assert_eq!(cpu(&report), [100; 3]);
    }
    let second = with_policy(vpa("younger", "web", "InPlace"), json!({"maxAllowed": {"cpu": "200m"}}));
    let report = starved(2, in_place(), []).at("5m", "apply", second).run();
    assert_eq!((cpu(&report), held(&report, "younger")), (vec![575; 2], "OtherAutoscaler"));
}

#[test]
fn holdfast_sizes_itself_without_taking_its_last_replica_or_evicting_into_the_same_limit() {
    let play = |replicas, mode, values: &str| {
        let own = limited(sized("holdfast", "100m", "1000Mi"), "memory", "1Gi");
        let autoscaler = vpa("web", "holdfast", mode).with("spec.updatePolicy.minReplicas", 1);
        let objects =
            [deployment(replicas, &own), with_policy(autoscaler, json!({"controlledValues": values}))];
        Play::of(nodes(2).chain(objects))
            .usage("0s", "deployment/holdfast", using("90m", "1020Mi"))
            .until("2h")
            .run()
    };
    assert_left_alone(&play(2, "Recreate", "RequestsOnly"), "ContainerLimit", "resize-capped-by-limit");
    assert_left_alone(
        &play(1, "Recreate", "RequestsAndLimits"),
        "LastReplicaOfHoldfast",
        "resize-needs-replicas",
    );
    assert_eq!(mib(&play(2, "Recreate", "RequestsAndLimits")), [1173, 1173]);
    let alone = play(1, "InPlaceOrRecreate", "RequestsAndLimits");
    assert_eq!((mib(&alone), alone.disruptions.len()), (vec![1173], 0));
}

#[test]
fn a_binding_and_a_resize_that_are_sent_together_never_take_the_same_room() {
    // The first round with samples is at 1m, and grows the pod by far more than the newcomer would leave.
    for arrival in (59_960..60_080).step_by(20) {
        let objects = nodes(1).chain([deployment(1, &sized("web", "100m", "460Mi")), in_place()]);
        let play = Play::of(objects).usage("0s", "deployment/web", using("500m", "400Mi")).until("2m");
        play.at(&format!("{arrival}ms"), "apply", pod("newcomer", "3800m"))
            .always(|report| assert_eq!(report.in_phase(Phase::Failed), ""));
    }
}
