//! A size that we give is never worse than the template's.

use super::*;

pub(super) fn guaranteed(cpu: &str, memory: &str) -> Value {
    pod("web", cpu).uses("cpu", cpu).uses("memory", memory)
}

fn running(replicas: u32, template: &Value, autoscaler: Value) -> Play {
    Play::of(nodes(2).chain([deployment(replicas, template), autoscaler]))
}

/// The millicores and MiB that each pod is limited to.
pub(super) fn limits(report: &Report) -> Vec<[Amount; 2]> {
    let of = |pod: &holdfast_sim::PodState| {
        [pod.limits.amount(&Resource::Cpu), pod.limits.amount(&Resource::Memory) / MIB]
    };
    report.pods.iter().filter(|pod| !pod.owners.is_empty()).map(of).collect()
}

#[test]
fn a_limit_above_its_request_is_never_lowered() {
    let template = limited(limited(sized("web", "1", "1Gi"), "cpu", "2"), "memory", "1200Mi");
    for autoscaler in [in_place(), recreating()] {
        let play = running(2, &template, autoscaler).usage("0s", "deployment/web", using("100m", "300Mi"));
        let quiet = play.clone().until("30h").run();
        assert!(mib(&quiet)[1] < 400 && limits(&quiet) == [[2000, 1200]; 2], "{:?}", quiet.pods);
        assert_eq!(
            play.usage("30h", "deployment/web", using("1", "1100Mi")).until("31h").run().died_of("oom"),
            ""
        );
    }
}

#[test]
fn a_guaranteed_pod_is_not_shrunk_on_a_weekends_history_and_keeps_what_a_weekday_needed() {
    let play =
        running(1, &guaranteed("1", "2Gi"), in_place()).usage("0s", "deployment/web", using("100m", "400Mi"));
    let weekend = play.clone().until("60h").run();
    assert_eq!((limits(&weekend), held(&weekend, "web")), (vec![[1000, 2048]], "GuaranteedLimit"));
    let week = play.usage("60h", "deployment/web", using("500m", "1000Mi")).usage(
        "70h",
        "deployment/web",
        using("100m", "400Mi"),
    );
    let report = week.until("100h").run();
    assert_eq!((limits(&report), report.times()), (vec![[600, 1200]], vec![]));
}

#[test]
fn a_kill_or_throttling_under_a_lowered_limit_restores_the_templates_for_good() {
    for autoscaler in [in_place(), recreating().with("spec.updatePolicy.minReplicas", 1)] {
        let play = running(1, &guaranteed("2", "2Gi"), autoscaler)
            .set("assume-cluster-can-grow", "true")
            .usage("0s", "deployment/web", using("100m", "400Mi"));
        assert!(matches!(limits(&play.clone().until("79h").run())[..], [[120..=130, 480]]));
        let busy = play.usage("80h", "deployment/web", using("1500m", "1800Mi"));
        let report = busy.clone().until("80h5m").run();
        assert_eq!(
            (report.died_of("oom").as_str(), limits(&report)[0].map(|limit| limit >= 2000)),
            ("web", [true; 2])
        );
        let later = busy.usage("81h", "deployment/web", using("100m", "400Mi")).at("82h", "restart", "vpa");
        assert!(limits(&later.until("110h").run())[0].iter().all(|limit| *limit >= 2000));
    }
}

#[test]
fn a_starved_pod_on_a_full_node_is_moved() {
    let objects = [node("n1", "4"), deployment(1, &guaranteed("3", "2Gi")), in_place()];
    let play = Play::of(objects)
        .usage("0s", "deployment/web", using("100m", "400Mi"))
        .at("79h", "apply", [pod("neighbour", "3800m").on("n1"), node("n2", "4")])
        .usage("80h", "deployment/web", using("2", "400Mi"));
    let report = play.until("80h15m").run();
    assert_eq!((report.on("n2").as_str(), limits(&report)[0][0]), ("web", 3000));
    assert!(report.disruptions[0].attribution.why.contains("its successor was Ready first"));
}

#[test]
fn one_pods_spike_evicts_no_other_and_nor_does_a_short_one_of_all() {
    let set = workload("StatefulSet", &sized("web", "115m", "460Mi")).with("spec.replicas", 6);
    let objects = nodes(3).chain([set, recreating().with("spec.targetRef.kind", "StatefulSet")]);
    let play = Play::of(objects).usage("0s", "statefulset/web", using("100m", "400Mi")).until("3h");
    let spike = |target: &str, end: &str| {
        let play = play.clone().usage("1h", target, json!({"memory": "3Gi"}));
        play.usage(end, target, json!({"memory": "400Mi"})).run()
    };
    assert_left_alone(&spike("statefulset/web", "1h2m"), "NoLastingNeed", "resize-awaits-need");
    assert_eq!(spike("pod/web-3", "2h").died_of("resize"), "web");
}

#[test]
fn no_pod_is_evicted_into_a_template_that_fits_nowhere() {
    let set = workload("StatefulSet", &sized("web", "100m", "460Mi"))
        .with("spec.replicas", 2)
        .with("spec.updateStrategy.type", "OnDelete");
    let edited = set.clone().with("spec.template.spec.nodeSelector.pool", "other");
    let play = Play::of(nodes(2).chain([set, recreating().with("spec.targetRef.kind", "StatefulSet")]));
    let report = play
        .usage("0s", "statefulset/web", using("500m", "400Mi"))
        .at("1m", "apply", edited)
        .until("1h")
        .run();
    assert_left_alone(&report, "NoRoom", "resize-has-no-room");
}

#[test]
fn a_new_pod_grows_only_into_free_room_and_preempts_nobody_for_its_growth() {
    for priority in [1, 50] {
        let web = workload("StatefulSet", &sized("web", "200m", "460Mi").priority(priority));
        let objects = [node("n1", "4"), pod("other", "3").priority(1).on("n1"), web];
        let autoscaler = vpa("web", "web", "Initial").with("spec.targetRef.kind", "StatefulSet");
        let play = Play::of(objects.into_iter().chain([autoscaler])).usage(
            "0s",
            "statefulset/web",
            using("3", "400Mi"),
        );
        play.at("30m", "delete", "pod/web-0").until("1h").always(|report| {
            assert_eq!((cpu(report), report.running().as_str()), (vec![1000], "other web"));
        });
    }
}

#[test]
fn a_pod_whose_room_is_taken_after_admission_is_cut_down_and_preempts_nobody() {
    let objects = [
        node("n1", "4"),
        deployment(1, &sized("web", "200m", "460Mi").priority(50)),
        vpa("web", "web", "Initial"),
    ];
    let play = Play::of(objects).usage("0s", "deployment/web", using("2", "400Mi"));
    // The scheduler is down from before the pod's admission until after the other's arrival.
    let play = play.at("1799500ms", "restart", "scheduler").scale("30m", "deployment/web", 2);
    play.at("1800300ms", "apply", pod("other", "3").on("n1")).until("32m").always(|report| {
        assert_eq!(
            (cpu(report), report.running().as_str(), report.times()),
            (vec![200, 800], "other web web", vec![])
        );
    });
}

#[test]
fn growth_is_given_back_to_a_pod_that_would_have_had_the_room() {
    let grown = Play::of([node("n1", "4"), deployment(1, &sized("web", "500m", "460Mi")), in_place()]);
    let grown = grown.usage("0s", "deployment/web", using("3", "400Mi")).until("1h");
    let report = grown.clone().at("30m", "apply", pod("late", "2")).run();
    assert_eq!((report.running().as_str(), cpu(&report), report.times()), ("late web", vec![2000], vec![]));

    let quota = object("v1", "ResourceQuota", "cpu").with("spec.hard", json!({"requests.cpu": "3500m"}));
    let report = grown.at("0s", "apply", quota).at("30m", "apply", deployment(1, &pod("late", "500m"))).run();
    assert_eq!((report.running().as_str(), report.times()), ("late web", vec![]));
}

#[test]
fn an_only_replica_is_replaced_by_a_surge_where_there_is_room_for_two() {
    let autoscaler = recreating().with("spec.updatePolicy.minReplicas", 1);
    let play = |room| {
        let objects = [node("n1", room), deployment(1, &sized("web", "200m", "460Mi")), autoscaler.clone()];
        Play::of(objects).usage("0s", "deployment/web", using("500m", "400Mi")).until("1h")
    };
    for (room, remark) in [("4", "its successor was Ready first"), ("700m", "minReplicas allows the gap")] {
        let report = play(room).run();
        assert_eq!((cpu(&report), report.died_of("resize").as_str()), (vec![587], "web"));
        assert!(report.disruptions[0].attribution.why.ends_with(remark), "{:?}", report.disruptions);
    }
}

#[test]
fn a_new_workload_and_autoscaler_do_not_inherit_the_history_of_their_names() {
    let web = deployment(1, &sized("web", "1", "2Gi"));
    let play = Play::of(nodes(1).chain([web.clone(), in_place()])).usage(
        "0s",
        "deployment/web",
        using("100m", "200Mi"),
    );
    let without_autoscaler = play.at("30h", "delete", "vpa/web").until("31h");
    let again = without_autoscaler.clone().at("30h5m", "apply", in_place()).run();
    assert_eq!((mib(&again), held(&again, "web")), (vec![250], ""));
    let anew = without_autoscaler
        .at("30h", "delete", "deployment/web")
        .at("30h5m", "apply", [web, in_place()])
        .run();
    assert_eq!((mib(&anew), held(&anew, "web")), (vec![2048], "ThinHistory"));
}

#[test]
fn a_throttled_pod_that_has_nowhere_to_go_is_not_evicted() {
    let set = workload("StatefulSet", &guaranteed("3", "2Gi"));
    let objects = [node_group("w", 1, 1, 1), set, in_place().with("spec.targetRef.kind", "StatefulSet")];
    let play = Play::of(objects)
        .set("scan-interval", "5m")
        .usage("0s", "statefulset/web", using("100m", "400Mi"))
        .at("79h", "apply", pod("neighbour", "3800m").on("w-1"))
        .usage("80h", "statefulset/web", using("2", "400Mi"))
        .until("81h");
    assert_left_alone(&play.run(), "NodeFull", "resize-has-no-room");
    let report = play.at("79h", "apply", node_group("w", 1, 2, 1)).run();
    assert_eq!((report.on("w-2").as_str(), limits(&report)[0][0]), ("web", 3000));
}

#[test]
fn nobody_is_preempted_for_room_that_growth_has_taken() {
    let objects = [node("n1", "4"), deployment(1, &sized("web", "500m", "460Mi")), in_place()];
    let play = Play::of(objects).usage("0s", "deployment/web", using("3", "400Mi"));
    play.at("30m10s", "apply", pod("urgent", "2").priority(50)).until("30m20s").always(|report| {
        assert_eq!((report.running().as_str(), report.times()), ("urgent web", vec![]));
    });
}

#[test]
fn a_released_pod_does_not_outlast_the_move() {
    let slow =
        sized("web", "200m", "460Mi").with("spec.containers.0.readinessProbe.initialDelaySeconds", 240);
    let play = running(1, &slow, recreating().with("spec.updatePolicy.minReplicas", 1));
    let play = play.usage("0s", "deployment/web", using("500m", "400Mi"));
    assert_eq!(play.clone().until("12m").run().running(), "web web");
    for (play, left) in [
        (play.clone().scale("12m", "deployment/web", 0).until("13m"), ""),
        (
            play.clone()
                .at("12m", "apply", recreating().with("spec.updatePolicy.minReplicas", 2))
                .until("14m"),
            "web",
        ),
        (play.clone().at("12m", "fail", "vpa-webhook").until("17m"), "web"),
        (play.clone().at("12m", "delete", "vpa/web").until("13m"), "web"),
        (play.at("12m", "apply", limit(json!({"pods": 0}))).until("50m"), "web"),
    ] {
        assert_eq!(play.run().running(), left);
    }
}

#[test]
fn a_checkpoint_goes_eight_days_after_its_autoscaler() {
    let play = starved(1, in_place(), [vpa("other", "other", "Off")]).set("recommender-interval", "10m");
    let count = |end| {
        let report = play.clone().at("1h", "delete", "vpa/web").until(end).run();
        report.cluster.all::<holdfast_model::vertical::Checkpoint>().count()
    };
    assert_eq!((count("8d"), count("8d2h")), (1, 0));
}

/// The StatefulSet `web` has three pods, which are shrunk on little use and end up on one node of a group.
fn packed(template: &Value) -> Play {
    let set = workload("StatefulSet", template).with("spec.replicas", 3);
    let objects = [node_group("w", 1, 6, 3), set, budget("web", "maxUnavailable", 1)];
    let play = Play::of(objects.into_iter().chain([in_place().with("spec.targetRef.kind", "StatefulSet")]));
    play.set("scan-interval", "1m").usage("0s", "statefulset/web", using("100m", "2Gi"))
}

#[test]
fn pods_that_are_killed_together_are_killed_once_whatever_their_budget_says() {
    let play = packed(&guaranteed("1", "9Gi")).set("assume-cluster-can-grow", "true").usage(
        "80h",
        "statefulset/web",
        using("100m", "7Gi"),
    );
    assert_eq!(play.clone().until("79h").run().nodes.len(), 1);
    let report = play.until("80h20m").run();
    assert_eq!((report.died_of("oom").as_str(), report.running().as_str()), ("web web web", "web web web"));
    assert!(limits(&report).iter().all(|[_, memory]| *memory >= 9216));
}

#[test]
fn a_killed_pod_needs_no_new_node_when_the_group_fills_up_or_the_cloud_fails() {
    let large = |replicas| deployment(replicas, &sized("large", "100m", "15Gi"));
    let play = packed(&guaranteed("1", "9Gi")).usage("80h", "statefulset/web", using("100m", "7Gi"));
    let burst = play.clone().at("79h55m", "apply", large(9));
    for play in [burst, play.at("79h", "fail", "cloud").at("79h55m", "apply", large(3))] {
        let report = play.until("80h20m").run();
        assert!(report.died_of("oom").matches("web").count() <= 3, "{}", report.died_of("oom"));
        assert_eq!(report.running().matches("web").count(), 3);
        assert_eq!(limits(&report).iter().filter(|[_, memory]| *memory >= 9216).count(), 3);
    }
}

#[test]
fn pods_that_were_shrunk_and_packed_get_nodes_when_their_load_returns() {
    let play = packed(&sized("web", "3", "3Gi")).usage("30h", "statefulset/web", using("2500m", "2Gi"));
    assert_eq!(play.clone().until("29h").run().nodes.len(), 1);
    assert_eq!(cpu(&play.until("31h").run()), [2875; 3]);
}

#[test]
fn a_limit_that_its_owner_raises_is_not_lowered_on_the_old_history() {
    let play =
        running(2, &guaranteed("1", "2Gi"), in_place()).usage("0s", "deployment/web", using("100m", "400Mi"));
    let report = play.at("80h", "apply", deployment(2, &guaranteed("1", "4Gi"))).until("90h").run();
    assert_eq!(limits(&report), [[1000, 4096]; 2]);
}

#[test]
fn under_a_quota_on_limits_a_limit_rises_only_as_far_as_its_request() {
    let quota = object("v1", "ResourceQuota", "memory").with("spec.hard", json!({"limits.memory": "8Gi"}));
    let mut play = running(2, &limited(sized("web", "115m", "512Mi"), "memory", "2Gi"), in_place());
    play.objects.push(quota);
    let report = play.usage("0s", "deployment/web", using("100m", "1600Mi")).until("1h").run();
    assert_eq!((mib(&report), limits(&report)), (vec![1840; 2], vec![[0, 2048]; 2]));
}

#[test]
fn a_quota_that_comes_after_a_limit_was_lowered_gives_it_back_as_far_as_it_has_room() {
    let quota =
        |hard| object("v1", "ResourceQuota", "memory").with("spec.hard", json!({"limits.memory": hard}));
    let set = workload("StatefulSet", &guaranteed("1", "2Gi")).with("spec.replicas", 2);
    let play = Play::of(nodes(2).chain([set, in_place().with("spec.targetRef.kind", "StatefulSet")])).usage(
        "0s",
        "statefulset/web",
        using("100m", "400Mi"),
    );
    let memory = |report: &Report| limits(report).iter().map(|[_, memory]| *memory).collect::<Vec<_>>();
    let roomy =
        play.clone().at("80h", "apply", quota("4Gi")).usage("80h5m", "pod/web-0", using("100m", "1800Mi"));
    let report = roomy.until("81h").run();
    assert_eq!((memory(&report), report.times()), (vec![2048; 2], vec![]));
    // It has no room for both templates, so each pod gets half, and the owner is told.
    let report = play.clone().at("80h", "apply", quota("3Gi")).until("81h").run();
    assert!(
        matches!(memory(&report)[..], [1535..=1536, 1535..=1536])
            && report.finds("resize-capped-by-quota", "")
    );
    // A pod that is killed before that takes what is left, whatever its sibling could have.
    let sudden =
        play.at("80h10s", "apply", quota("3Gi")).usage("80h10s", "pod/web-0", using("100m", "1800Mi"));
    let report = sudden.until("81h").run();
    assert_eq!((report.died_of("oom").as_str(), memory(&report)[0]), ("web", 2048));
}

#[test]
fn a_pod_with_data_on_its_nodes_disk_is_not_evicted_for_its_size() {
    let template =
        sized("web", "100m", "460Mi").with("spec.volumes.0", json!({"name": "work", "emptyDir": {}}));
    let report = running(2, &template, recreating())
        .usage("0s", "deployment/web", using("500m", "400Mi"))
        .until("1h")
        .run();
    assert_left_alone(&report, "NotSafeToDisrupt", "resize-not-safe");
}

#[test]
fn a_daemon_is_evicted_for_its_size_only_if_its_successor_finds_its_data() {
    for (volume, is_evicted) in
        [(json!({"hostPath": {"path": "/work"}}), true), (json!({"emptyDir": {}}), false)]
    {
        let template = sized("web", "100m", "460Mi").with("spec.volumes.0", volume.with("name", "work"));
        let autoscaler = recreating().with("spec.targetRef.kind", "DaemonSet");
        let play = Play::of(nodes(2).chain([workload("DaemonSet", &template), autoscaler]));
        let report = play.usage("0s", "daemonset/web", using("500m", "400Mi")).until("1h").run();
        assert_eq!(report.died_of("resize").is_empty(), !is_evicted);
    }
}

#[test]
fn a_pod_that_its_kubelet_evicts_between_two_samples_raises_the_target() {
    let small = node("n1", "4").with("status.allocatable.memory", "4Gi");
    let steady = sized("steady", "100m", "3Gi").on("n1");
    let play =
        Play::of([small, steady, deployment(1, &sized("web", "100m", "500Mi")), vpa("web", "web", "Off")])
            .usage("0s", "pod/steady", using("100m", "3Gi"))
            .usage("0s", "deployment/web", using("100m", "400Mi"))
            .usage("30m15s", "deployment/web", using("100m", "1500Mi"))
            .usage("30m21s", "deployment/web", using("100m", "400Mi"))
            .until("35m");
    let report = play.run();
    assert!(report.died_of("node-pressure") == "web" && target(&report, "web").1 >= 1800);
}

#[test]
fn a_pod_keeps_its_data_even_while_kills_under_its_templates_limit_keep_it_down() {
    let template = guaranteed("1", "512Mi").with("spec.volumes.0", json!({"name": "work", "emptyDir": {}}));
    let play = running(2, &template, recreating()).usage("0s", "deployment/web", using("100m", "900Mi"));
    let report = play.until("1h").run();
    assert!(report.died_of("oom").starts_with("web") && report.finds("resize-not-safe", "work"));
    assert_eq!(report.died_of("resize"), "");
}

#[test]
fn max_allowed_does_not_take_a_guaranteed_limit_below_its_need() {
    let capped = with_policy(in_place(), json!({"maxAllowed": {"memory": "1Gi"}}));
    let play =
        running(2, &guaranteed("1", "4Gi"), capped).usage("0s", "deployment/web", using("100m", "2000Mi"));
    for (end, limit) in [("1h", 4096), ("80h", 2400)] {
        let report = play.clone().until(end).run();
        assert_eq!((limits(&report)[0][1], report.times()), (limit, vec![]));
    }
}

#[test]
fn a_lowered_limit_comes_back_when_nothing_watches_it_any_more() {
    let play =
        running(2, &guaranteed("2", "2Gi"), in_place()).usage("0s", "deployment/web", using("100m", "400Mi"));
    assert_eq!(limits(&play.clone().until("79h").run())[0][1], 480);
    let left_out = with_policy(in_place(), json!({"mode": "Off"}));
    let play = play.at("79h30m", "apply", deployment(0, &sized("other", "100m", "100Mi")));
    for (verb, argument) in [
        ("delete", json!("vpa/web")),
        ("apply", vpa("web", "web", "Off")),
        ("apply", left_out),
        ("apply", vpa("web", "mistyped", "InPlaceOrRecreate")),
        ("apply", vpa("web", "other", "InPlaceOrRecreate")),
        ("apply", in_place().with("spec.recommenders.0.name", "another")),
    ] {
        let play =
            play.clone().at("80h", verb, argument).usage("80h10m", "deployment/web", using("1", "1800Mi"));
        for play in [play.clone(), play.at("80h", "restart", "vpa")] {
            let report = play.until("81h").run();
            assert_eq!((limits(&report), report.times()), (vec![[2000, 2048]; 2], vec![]));
        }
    }
}

#[test]
fn a_limit_is_not_lowered_where_a_budget_or_local_data_would_keep_the_pod_from_moving() {
    let template = guaranteed("1", "2Gi");
    let with_data = template.clone().with("spec.volumes.0", json!({"name": "work", "emptyDir": {}}));
    let budgeted = running(2, &template, in_place()).at("1h", "apply", budget("web", "maxUnavailable", 0));
    for play in [budgeted, running(2, &with_data, in_place())] {
        let report = play.usage("0s", "deployment/web", using("100m", "400Mi")).until("80h").run();
        assert_eq!((limits(&report), held(&report, "web")), (vec![[1000, 2048]; 2], "GuaranteedLimit"));
    }
}

#[test]
fn a_lowered_cpu_limit_comes_back_while_no_metrics_could_show_throttling() {
    let play =
        running(2, &guaranteed("2", "2Gi"), in_place()).usage("0s", "deployment/web", using("100m", "400Mi"));
    let report = play.at("80h", "fail", "metrics").until("80h20m").run();
    assert_eq!((limits(&report), report.times()), (vec![[2000, 480]; 2], vec![]));
}

#[test]
fn in_a_mode_that_evicts_to_lower_it_a_cpu_limit_outlasts_a_short_outage_of_the_metrics() {
    let play = running(2, &guaranteed("2", "2Gi"), recreating())
        .set("assume-cluster-can-grow", "true")
        .usage("0s", "deployment/web", using("100m", "400Mi"))
        .at("80h", "fail", "metrics");
    assert!(limits(&play.clone().until("82h50m").run()).iter().all(|[cpu, _]| *cpu < 200));
    assert!(limits(&play.until("83h10m").run()).iter().all(|[cpu, _]| *cpu == 2000));
}

#[test]
fn a_budget_is_judged_at_the_fewest_replicas_that_a_horizontal_autoscaler_allows() {
    let template = guaranteed("1", "2Gi");
    for (fewest, memory) in [(1, 2048), (2, 480)] {
        let horizontal = hpa("web", "web", "cpu").with("spec.minReplicas", fewest);
        let play = running(2, &template, in_place())
            .at("0s", "apply", [horizontal, budget("web", "minAvailable", 1)])
            .usage("0s", "deployment/web", using("700m", "400Mi"));
        let report = play.until("80h").run();
        assert!(report.pods.len() >= 2 && limits(&report).iter().all(|limit| limit[1] == memory), "{fewest}");
    }
}

#[test]
fn the_copy_of_a_retargeted_autoscalers_checkpoint_lasts_eight_days_and_is_not_made_again() {
    let play = running(2, &guaranteed("2", "2Gi"), in_place())
        .set("recommender-interval", "15m")
        .usage("0s", "deployment/web", using("100m", "400Mi"))
        .at("80h", "apply", vpa("web", "mistyped", "InPlaceOrRecreate"));
    let copies = |until| {
        let report = play.clone().until(until).run();
        let checkpoints = report.cluster.all::<holdfast_model::vertical::Checkpoint>();
        checkpoints.filter(|checkpoint| checkpoint.autoscaler != "web").count()
    };
    assert_eq!(["81h", "280h5m", "280h20m"].map(copies), [1, 0, 0]);
}

#[test]
fn a_neighbour_gives_its_growth_back_to_a_starved_pod() {
    let neighbour =
        [deployment(1, &sized("other", "500m", "460Mi")), vpa("other", "other", "InPlaceOrRecreate")];
    let objects = [node("n1", "4"), deployment(1, &guaranteed("3", "2Gi")), in_place()];
    let play = Play::of(objects.into_iter().chain(neighbour))
        .set("assume-cluster-can-grow", "true")
        .usage("0s", "deployment/web", using("100m", "400Mi"))
        .usage("79h", "deployment/other", using("3", "400Mi"))
        .usage("80h", "deployment/web", using("2", "400Mi"));
    assert!(cpu(&play.clone().until("79h50m").run())[1] > 3000);
    let report = play.until("80h10m").run();
    assert_eq!((cpu(&report)[1], report.times()), (3000, vec![]));
    assert!(limits(&report).iter().any(|[cpu, _]| *cpu == 3000));
}

#[test]
fn a_daemons_limit_is_not_lowered_because_it_could_not_move_to_get_it_back() {
    let daemon = workload("DaemonSet", &guaranteed("1", "2Gi"));
    let play = Play::of(nodes(1).chain([daemon, in_place().with("spec.targetRef.kind", "DaemonSet")]))
        .usage("0s", "daemonset/web", using("100m", "400Mi"))
        .usage("80h", "daemonset/web", using("800m", "1800Mi"));
    let report = play.until("80h5m").run();
    assert_eq!(report.times(), [0u64; 0]);
    assert!(report.resizes.iter().all(|size| size.limits.amount(&Resource::Memory) >= 2048 * MIB));
}

#[test]
fn a_cpu_limit_that_equals_its_request_allows_each_mornings_load() {
    let template = limited(sized("web", "2", "300Mi"), "cpu", "2");
    let play = (0..5).fold(running(2, &template, in_place()), |play, day| {
        let [morning, evening] = [0, 14].map(|hour| format!("{}h", day * 24 + hour));
        play.usage(&morning, "deployment/web", using("1500m", "250Mi")).usage(
            &evening,
            "deployment/web",
            using("20m", "250Mi"),
        )
    });
    let report = play.until("110h").run();
    assert!(report.resizes.iter().any(|size| size.requests.amount(&Resource::Cpu) < 100));
    assert!(report.resizes.iter().all(|size| size.limits.amount(&Resource::Cpu) >= 2000));
}
