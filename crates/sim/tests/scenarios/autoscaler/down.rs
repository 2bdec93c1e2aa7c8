//! What keeps a node, and how one goes.

use holdfast_model::well_known;

use super::*;

/// `light` without its annotation.
fn plain() -> Value {
    only_replica("light", "500m", "w-2")
}

/// The pod has a sibling on the busy node, so that its workload can spare it.
fn with_sibling(pod: Value) -> Play {
    let sibling =
        pod.clone().with("metadata.name", "sibling").with("spec.containers.0.resources", json!({})).on("w-1");
    let mut play = beside_a_busy_node(pod);
    play.objects.push(sibling);
    play
}

fn local(volume: Value) -> Value {
    plain().with("spec.volumes.0", volume.with("name", "work"))
}

#[test]
fn an_underused_node_is_drained_and_removed_at_its_time() {
    let play = beside_a_busy_node(light());
    play.always(|report| {
        assert_eq!(
            (report.died_of("scale-down").as_str(), report.on("w-1").as_str(), report.spent()),
            ("light w-2", "busy light", 1)
        );
        assert_within(report.times()[0], 605..=610);
        assert_within(report.removed_at(), 635..=645);
        assert_has(&report.disruptions[0].attribution.why, "12.5% of its cpu");
    });
    let early = play.until("5m").run();
    assert_has(early.keeper("w-1"), "more of its cpu than scale-down-utilization-threshold 0.5");
    assert_has(early.keeper("w-2"), "scale-down-unneeded-time of 10m has not run out, until 10m1s");
    assert!(early.cluster.named::<Node>("w-2").unwrap().has_taint(well_known::DELETION_CANDIDATE));
}

#[test]
fn each_blocking_rule_keeps_the_node_and_says_so() {
    let in_system = plain().with("metadata.namespace", "kube-system");
    let tolerant = light().with("spec.tolerations", json!([{"operator": "Exists"}]));
    for (pod, why) in [
        (protected(light()), "safe-to-evict=false"),
        (pod("light", "500m").on("w-2"), "no controller"),
        (plain(), "only replica"),
        (plain().owned_by("Workflow", "flow"), "belongs to a Workflow"),
        (local(json!({"emptyDir": {}})), "local volume work"),
        (local(json!({"hostPath": {"path": "/work"}})), "local volume work"),
        (local(json!({"hostPath": {"path": "/work"}})).priority(-20), "local volume work"),
        (in_system, "young system pod"),
        (replica("light", "1600m", "w-2"), "nowhere to go: 0/2 nodes are available: 1 Insufficient cpu"),
        (replica("light", "2001m", "w-2"), "more of its cpu"),
        (light().uses("memory", "9Gi"), "more of its memory"),
        (tolerant, "come straight back"),
    ] {
        let report = beside_a_busy_node(pod).until("50m").run();
        assert_eq!(report.times(), [0u64; 0], "{why}");
        assert_has(report.keeper("w-2"), why);
    }
    let disabled = hinted(node("w-2", "4"), "scale-down-disabled", "true");
    for (objects, why) in [
        (
            vec![budget("light", "minAvailable", 1)],
            "PodDisruptionBudget default/light, which allows no disruption",
        ),
        (
            vec![
                budget("light", "minAvailable", 0),
                budget("light", "minAvailable", 0).with("metadata.name", "again"),
            ],
            "more than one",
        ),
        (vec![disabled], "scale-down-disabled"),
        (vec![limit(json!({"paused": true}))], "paused"),
        (vec![limit(json!({"pods": 0}))], "no room for its 1 pod"),
    ] {
        let mut play = beside_a_busy_node(light());
        play.objects.extend(objects);
        let report = play.run();
        assert_eq!(report.times(), [0u64; 0], "{why}");
        assert_has(report.keeper("w-2"), why);
    }
    for (name, value) in [
        ("scale-down-enabled", "false"),
        ("min-replica-count", "2"),
        ("cores-total", "5:99"),
        ("memory-total", "17:99"),
    ] {
        assert_has(beside_a_busy_node(light()).set(name, value).run().keeper("w-2"), name);
    }
}

#[test]
fn each_exemption_lets_the_node_go() {
    let usual = ("scan-interval", "10s");
    let scratch = || local(json!({"emptyDir": {}}));
    for (index, (pod, (name, value))) in [
        (hinted(scratch(), "safe-to-evict", "true"), usual),
        (hinted(scratch(), "safe-to-evict-local-volumes", "cache,work"), usual),
        (local(json!({"emptyDir": {"medium": "Memory"}})), usual),
        (scratch(), ("skip-nodes-with-local-storage", "false")),
        (plain().with("metadata.namespace", "kube-system"), ("skip-nodes-with-system-pods", "false")),
        (plain().owned_by("Workflow", "light"), ("skip-nodes-with-custom-controller-pods", "false")),
        (hinted(pod("light", "500m").on("w-2"), "safe-to-evict", "true"), usual),
        (replica("light", "1", "w-2"), ("scale-down-utilization-threshold", "0.25")),
        (replica("light", "4", "w-2").priority(1), ("expendable-pods-priority-cutoff", "2")),
    ]
    .into_iter()
    .enumerate()
    {
        let mut play = with_sibling(pod).set(name, value);
        play.objects
            .iter_mut()
            .filter(|own| name_of(own) == "busy")
            .for_each(|own| *own = own.clone().priority(2));
        assert_eq!(play.run().died_of("scale-down"), "light w-2", "case {index}");
    }
}

#[test]
fn a_system_pod_keeps_its_node_for_an_hour_and_for_good_if_it_is_not_safe_to_evict() {
    let in_system = plain().with("metadata.namespace", "kube-system");
    assert_within(with_sibling(in_system.clone()).run().times()[0], 4200..=4215);
    let play = beside_a_busy_node(protected(in_system)).until("2h");
    assert_eq!(
        (play.run().disturbed().as_str(), play.under_stock().run().disturbed().as_str()),
        ("", "light")
    );
}

#[test]
fn a_pod_that_is_safe_on_completion_is_waited_for_with_the_timer_running() {
    let job = hinted(pod("job", "500m").owned_by("Job", "job").on("w-2"), "safe-to-evict", "on-completion");
    let mut play = beside_a_busy_node(job);
    play.objects.last_mut().unwrap()["metadata"]["annotations"]["holdfast.dev/runs-for"] = "25m".into();
    let report = play.run();
    assert_eq!(report.disturbed(), "");
    assert_within(report.removed_at(), 1500..=1520);
}

#[test]
fn daemons_count_unless_ignored_and_only_gpus_count_where_there_are_any() {
    let play = Play::of([node_group("w", 0, 1, 1), workload("DaemonSet", &pod("agent", "3"))]);
    assert_eq!(play.run().removed(), "");
    let report = play.set("ignore-daemonsets-utilization", "true").run();
    assert_eq!(
        (report.removed().as_str(), report.died_of("node-lost").as_str()),
        ("w-1 scale-down", "agent")
    );

    let mut group = node_group("w", 1, 2, 2);
    group["spec"]["template"]["allocatable"]["nvidia.com/gpu"] = 2.into();
    let trainer = replica("trainer", "100m", "w-1").uses("nvidia.com/gpu", "2");
    assert_eq!(Play::of([group, trainer, replica("web", "3", "w-2")]).run().died_of("scale-down"), "w-2 web");
}

#[test]
fn daemons_are_evicted_last_and_for_free() {
    let mut play = beside_a_busy_node(light());
    play.objects.push(workload(
        "DaemonSet",
        &pod("agent", "10m").with("spec.tolerations", json!([{"operator": "Exists"}])),
    ));
    play.always(|report| {
        let order: Vec<&str> =
            report.disruptions.iter().map(|own| called(&own.subject.key.name, &own.subject.owners)).collect();
        assert_eq!((&order[..3], report.spent()), (&["light", "agent", "w-2"][..], 1));
        assert!(report.times()[1] >= report.times()[0] + 30);
    });
}

#[test]
fn a_pod_gets_no_more_grace_than_the_setting_allows() {
    let report = beside_a_busy_node(light().grace(3600)).set("max-graceful-termination-sec", "200").run();
    assert_within(report.removed_at() - report.times()[0], 200..=205);
}

#[test]
fn however_briefly_a_node_is_needed_its_timer_starts_again() {
    let visitor = pod("visitor", "3").on("w-2").grace(0);
    let play = beside_a_busy_node(light()).at("5m", "apply", [visitor]).at("5m1s", "delete", "pod/visitor");
    play.always(|report| assert_within(report.times()[1], 906..=920));
}

#[test]
fn an_unready_node_waits_for_its_own_longer_time() {
    let play = Play::of([node_group("w", 1, 2, 2), replica("busy", "3", "w-1")]).at("0s", "fail", "node/w-2");
    play.always(|report| assert_within(report.removed_at(), 1200..=1215));
    assert_has(
        play.set("scale-down-unready-enabled", "false").run().keeper("w-2"),
        "scale-down-unready-enabled",
    );
}

#[test]
fn no_node_goes_soon_after_its_own_group_has_grown() {
    let play = Play::of([node_group("w", 0, 3, 1), deployment(1, &pod("web", "3").grace(0))]);
    let play = play
        .scale("1m", "deployment/web", 2)
        .scale("90s", "deployment/web", 1)
        .set("scale-down-unneeded-time", "1m");
    play.always(|report| assert_within(report.removed_at(), 660..=680));
}

#[test]
fn removals_keep_to_the_parallelism_limits() {
    let times = |play: Play| play.run().removals().into_iter().map(|(_, at)| at).collect::<Vec<_>>();
    let empty = Play::of([node_group("w", 0, 6, 6)]);
    let together = times(empty.clone());
    assert!(together.len() == 6 && together[5] - together[0] <= 2, "{together:?}");
    let in_pairs = times(empty.set("max-scale-down-parallelism", "2"));
    assert!(in_pairs.len() == 6 && in_pairs.windows(3).all(|own| own[2] - own[0] >= 5), "{in_pairs:?}");

    let pods = (2..=4).map(|number| replica(&format!("app{number}"), "100m", &format!("w-{number}")));
    let occupied = Play::of(pods.chain([node_group("w", 0, 4, 4), replica("busy", "3", "w-1")]));
    let in_turn = times(occupied.clone());
    assert!(in_turn.len() == 3 && in_turn.windows(2).all(|own| own[1] - own[0] >= 35), "{in_turn:?}");
    let at_once = times(occupied.set("max-drain-parallelism", "3"));
    assert!(at_once.len() == 3 && at_once[2] - at_once[0] <= 2, "{at_once:?}");
}

/// `busy` fills most of `w-1`. `w-2` and `w-3` each have this many small pods.
fn small_pods(each: usize) -> Play {
    let small = |index: usize| {
        replica("small", "10m", &format!("w-{}", 2 + index % 2))
            .with("metadata.name", format!("small-{index}"))
    };
    Play::of((0..2 * each).map(small).chain([node_group("w", 0, 3, 3), replica("busy", "3", "w-1")]))
}

#[test]
fn a_drain_begins_when_the_limit_has_room_for_it_and_a_large_one_is_spread_over_windows() {
    for (each, webhook, windows) in [(6, "off", 2), (15, "off", 4), (15, "enforce", 4)] {
        small_pods(each).set("eviction-webhook", webhook).always(|report| {
            let times = report.times();
            assert_eq!((report.removals().len(), times.len()), (2, 2 * each + 2), "each pod moves once");
            assert_eq!(times[times.len() - 1] / 600, windows, "{times:?}");
        });
    }
    assert_has(small_pods(6).until("15m").run().keeper("w-3"), "has no room for its 6 pods, until 20m");
}

#[test]
fn a_budget_spreads_a_drain_out_and_one_that_never_relents_ends_it() {
    let mut play = small_pods(3);
    play.objects.push(budget("small", "maxUnavailable", 1));
    play.always(|report| assert_eq!((report.removals().len(), report.times().len()), (2, 8)));

    let mut play =
        beside_a_busy_node(light()).at("603s", "apply", [budget("light", "minAvailable", 1)]).until("30m");
    play.objects.push(budget("light", "minAvailable", 0));
    play.always(|report| {
        assert!(report.times().is_empty() && report.finds("scale-down-failed", "allows no disruption"));
        assert_open(report, "w-2");
    });
}

#[test]
fn a_pause_calls_a_removal_off_and_the_timer_stands() {
    let paused = |paused: bool| [limit(json!({"paused": paused}))];
    let play = beside_a_busy_node(light()).at("603s", "apply", paused(true));
    assert_open(&play.run(), "w-2");
    play.at("20m", "apply", paused(false)).always(|report| assert_within(report.times()[0], 1200..=1212));
}

#[test]
fn a_cordon_that_is_not_ours_stays_and_an_abandoned_taint_goes() {
    let cordoned = node("w-2", "4").with("spec.unschedulable", true);
    let mut play = beside_a_busy_node(light()).at("603s", "apply", [limit(json!({"paused": true}))]);
    play.objects.push(cordoned.clone());
    assert!(play.run().cluster.named::<Node>("w-2").unwrap().is_cordoned());

    let taint = json!({"key": well_known::TO_BE_DELETED, "value": "1", "effect": "NoSchedule"});
    let mut play = beside_a_busy_node(protected(light()));
    play.objects.push(cordoned.with("spec.taints.0", taint));
    assert_open(&play.run(), "w-2");
}

#[test]
fn a_node_that_is_being_removed_is_kept_for_a_pod_that_needs_it() {
    let play = beside_a_busy_node(light()).at("615s", "apply", [pod("big", "3")]);
    play.always(|report| {
        assert_eq!(
            (report.removed().as_str(), report.growths().as_str(), report.on("w-2").as_str()),
            ("", "", "big")
        )
    });
}

#[test]
fn two_nodes_do_not_count_on_the_same_room() {
    let pods = [
        replica("busy", "2500m", "w-1"),
        protected(replica("anchor", "1", "w-4")),
        replica("two", "1600m", "w-2"),
        replica("three", "1600m", "w-3"),
    ];
    Play::of(pods.into_iter().chain([node_group("w", 0, 4, 4)])).set("max-drain-parallelism", "2").always(
        |report| {
            assert_eq!(
                (report.removals().len(), report.growths().as_str(), report.pending().as_str()),
                (1, "", "")
            );
        },
    );
}

#[test]
fn pods_that_fit_only_if_the_scheduler_is_lucky_stay() {
    let movers = [replica("small", "500m", "w-3"), replica("large", "1500m", "w-3")];
    let others = [node_group("w", 0, 3, 3), replica("one", "2500m", "w-1"), replica("two", "3500m", "w-2")];
    let report = Play::of(movers.into_iter().chain(others)).run();
    assert_eq!(report.times(), [0u64; 0]);
    assert_has(report.keeper("w-3"), "default/large");
}

#[test]
fn a_pending_pod_that_needs_all_of_an_underused_node_gets_it() {
    beside_a_busy_node(light()).at("0s", "apply", [pod("big", "3800m")]).always(|report| {
        assert_eq!(
            (report.disturbed().as_str(), report.on("w-2").as_str(), report.removed().as_str()),
            ("light", "big", "")
        );
    });
}

#[test]
fn no_pod_is_evicted_once_the_group_cannot_spare_the_node() {
    assert_eq!(
        beside_a_busy_node(light()).at("603s", "apply", [node_group("w", 2, 2, 2)]).run().disturbed(),
        ""
    );
}

#[test]
fn raising_the_limit_lets_a_node_go() {
    let play = beside_a_busy_node(light()).at("0s", "apply", [limit(json!({"pods": 0}))]);
    assert_within(play.at("20m", "apply", [limit(json!({"pods": 5}))]).run().times()[0], 1200..=1212);
}

#[test]
fn a_machine_that_two_ready_nodes_name_stays() {
    let twin = node("zz", "4").with("spec.providerID", "aws:///w-1");
    let report = Play::of([node_group("w", 0, 1, 1), twin, protected(replica("agent", "3", "w-1"))]).run();
    assert_eq!(report.times(), [0u64; 0]);
    assert_has(report.keeper("zz"), "node w-1 has the same spec.providerID");
}

#[test]
fn a_node_that_reports_not_ready_from_the_start_goes_after_the_unready_time() {
    let play = Play::of([node_group("w", 1, 2, 2), replica("busy", "3", "w-1"), reporting("w-2", "False")]);
    assert_within(play.run().removed_at(), 1200..=1215);
}

#[test]
fn of_many_underused_nodes_the_first_keep_their_timers_and_the_rest_follow() {
    let pods =
        (1..=40).map(|number| replica(&format!("app{number}"), "10m", &format!("w-{number}")).grace(0));
    let play = Play::of(pods.chain([node_group("w", 1, 40, 40), limit(json!({"pods": 999}))]));
    let early = play.clone().until("9m").run();
    let count =
        |text: &str| early.nodes.iter().filter(|node| early.keeper(&node.name).contains(text)).count();
    assert_eq!((count("until 10m1s"), count("ahead of it")), (30, 10));
    assert_eq!(play.run().nodes.len(), 1);
}

#[test]
fn an_unchanged_cluster_gets_the_same_notes_in_each_scan() {
    let apps = (1..=10).map(|number| deployment(30, &pod(&format!("app{number}"), "250m")));
    let play = Play::of(apps.chain([
        node_group("w", 1, 10, 10).with("spec.template.allocatable.cpu", "16"),
        limit(json!({"paused": true})),
    ]));
    assert!(matches!(play.run().ending, holdfast_sim::Ending::Settled(at) if at.as_secs() < 120));
}
