//! Public reports of nodes that were removed wrongly, never, or in a loop.

use std::time::Duration;

use super::*;

/// kubernetes/autoscaler #3693
#[test]
fn a_scale_down_does_not_make_the_cloud_kill_a_second_node() {
    let agents = [("one", "w-1"), ("two", "w-3")].map(|(name, node)| protected(replica(name, "3", node)));
    let play = Play::of([rebalancing(node_group("w", 1, 6, 4), &["a", "b"])].into_iter().chain(agents));
    play.always(|report| {
        assert_eq!((report.removed().as_str(), report.disturbed().as_str()), ("w-2 scale-down", ""));
        assert_has(report.keeper("w-4"), "zones of group w would be uneven");
        assert!(
            report.finds("zone-rebalancing", "one group per zone")
                && report.finds("zone-rebalancing", "suspend")
        );
    });
    play.clone().set("suspend-zone-rebalancing", "true").always(|report| {
        assert_eq!(
            (report.targets(), report.disturbed().as_str(), report.groups[0].rebalances),
            (vec![2], "", false)
        );
    });

    let stock = play.under_stock().until("20m").run();
    let taken =
        stock.disruptions.iter().find(|own| own.attribution.cause.name() == "zone-rebalance").unwrap();
    assert_has(&taken.attribution.why, "after the scale-down of w-");
    assert_eq!(stock.died_of("node-lost"), "one");
}

#[test]
fn pods_that_the_cloud_takes_are_counted_against_the_limit() {
    let play = Play::of([node_group("w", 1, 1, 1), deployment(3, &pod("web", "1"))]);
    assert_eq!(play.at("1m", "terminate", "node/w-1").until("5m").run().spent(), 3);
}

/// kubernetes/autoscaler #10147
#[test]
fn a_failed_scale_up_is_not_undone_at_a_healthy_nodes_cost() {
    let group = |capacity: u32| node_group("a", 0, 5, 1).with("spec.capacity", capacity);
    let spare = node_group("b", 0, 5, 0).with("spec.template.allocatable.cpu", "8");
    let job = pod("job", "3")
        .owned_by("Job", "job")
        .on("a-1")
        .with("metadata.annotations", json!({"holdfast.dev/runs-for": "9h"}));
    let others =
        [spare.with("spec.template.allocatable.memory", "64Gi"), job, deployment(2, &only_one_each("more"))];
    let play = |recovery: &str, lag: &str| {
        let objects = [group(2).with("spec.staleFor", lag)].into_iter().chain(others.clone());
        Play::of(objects).at(recovery, "apply", [group(5).with("spec.staleFor", lag)]).until("40m")
    };
    for (recovery, lag) in ["5s", "15s", "40s", "3m"].into_iter().flat_map(|at| [(at, "0s"), (at, "40s")]) {
        play(recovery, lag).always(|report| {
            assert_eq!((report.died_of("node-lost").as_str(), report.on("a-1").as_str()), ("", "job"));
            assert_eq!(report.running(), "job more more");
        });
    }
    assert_eq!(play("3m", "0s").run().growths(), "a+2 b+1");
    assert_eq!(play("15s", "40s").under_stock().run().died_of("node-lost"), "job");
}

fn only_one_each(name: &str) -> Value {
    pod(name, "3").with("spec.containers.0.ports.0", json!({"containerPort": 80, "hostPort": 80}))
}

#[test]
fn no_node_of_a_group_goes_while_it_lists_an_instance_that_the_cloud_has_replaced() {
    let group = node_group("w", 0, 9, 4)
        .with("spec.lingersFor", "2m")
        .with("spec.terminationHook", json!({"heartbeatTimeout": "5m"}));
    for second in (590..610).step_by(2) {
        let mut play = Play::of([group.clone()]);
        play.steps
            .push(json!({"at": format!("{second}s"), "terminate": "node/w-2", "reason": "health-check"}));
        play.always(|report| {
            assert_eq!(report.disruptions.iter().find(|own| own.attribution.why.contains("lowered")), None)
        });
    }
}

/// kubernetes/autoscaler #4095
#[test]
fn an_unregistered_instance_lowers_the_target_once() {
    let group = node_group("w", 0, 4, 4).with("spec.neverRegister", ["w-4"]).with("spec.lingersFor", "2m");
    let start = Play::of([group, deployment(3, &pod("web", "3"))]);
    let restarts = (900..1020)
        .step_by(7)
        .fold(start.clone(), |play, second| play.at(&format!("{second}s300ms"), "restart", "autoscaler"));
    for mut play in [start, restarts] {
        for lost_replies in [0.0, 0.5, 1.0] {
            play.options.faults = Faults { lost_replies, ..Faults::default() };
            play.always(|report| {
                assert_eq!(
                    (report.targets(), report.groups[0].instances.len(), report.times()),
                    (vec![3], 3, vec![])
                )
            });
        }
    }
}

/// kubernetes/autoscaler #5790
#[test]
fn a_node_is_not_removed_as_empty_just_after_a_pod_lands_on_it() {
    let late = protected(replica("late", "1", "w-2"));
    let start = Play::of([node_group("w", 1, 2, 2), replica("full", "4", "w-1")]);
    let removed_at = start.run().removed_at();
    // Also after the taint, as a binding in flight would.
    for (second, lag) in
        (removed_at - 9..removed_at).flat_map(|second| [(second, 0), (second, 10), (second, 40)])
    {
        let mut play = start.clone().at(&format!("{second}s"), "apply", [late.clone()]).until("30m");
        play.options.faults.pod_lag = Duration::from_secs(lag);
        let report = play.run();
        assert_eq!((report.times(), report.on("w-2").as_str()), (vec![], "late"), "{second} {lag}");
        assert_open(&report, "w-2");
    }
    let mut stock = start.at(&format!("{}s", removed_at - 7), "apply", [late]).under_stock();
    stock.options.faults.pod_lag = Duration::from_secs(40);
    let lost = (0..60).step_by(5).any(|shift| {
        let mut play = stock.clone();
        play.steps[0]["at"] = format!("{}s", removed_at - 7 + shift).into();
        play.run().died_of("node-lost") == "late"
    });
    assert!(lost);
}

#[test]
fn the_timer_starts_again_after_a_removal_is_called_off() {
    let start = Play::of([node_group("w", 1, 2, 2), replica("full", "4", "w-1")]);
    let play =
        start.at("603s", "apply", [pod("late", "1").on("w-2").grace(0)]).at("11m", "delete", "pod/late");
    play.always(|report| assert_within(report.removed_at(), 1260..=1290));
}

/// kubernetes/autoscaler #3647
#[test]
fn an_idle_node_goes_though_another_group_keeps_growing() {
    let start =
        Play::of([pool("a", 0, 20, 1), pool("b", 0, 20, 0), deployment(1, &in_pool("b", pod("web", "3")))]);
    let play =
        (1..=12).fold(start, |play, step| play.scale(&format!("{}m", step * 5), "deployment/web", step + 1));
    play.always(|report| assert_within(report.removed_at(), 600..=620));
    let stock = play.under_stock();
    assert_within(stock.run().removed_at(), 70 * 60..=71 * 60);
    let mut early = stock.until("22m");
    early.steps.truncate(4);
    assert_has(early.run().keeper("a-1"), "scale-down-delay-after-add is running, for group b, until 30m");
}

fn spread_over_three(min: usize, rule: Value) -> Play {
    let web = |number: u32| {
        replica("web", "100m", &format!("w-{number}")).with("metadata.name", format!("web-{number}"))
    };
    let pods = (1..=3).map(|number| web(number).with("spec.topologySpreadConstraints.0", rule.clone()));
    Play::of(pods.chain([node_group("w", min, 5, 3)])).until("2h")
}

/// Azure/AKS #4201
#[test]
fn a_spread_constraint_that_honours_taints_lets_a_node_go() {
    let rule = hard_spread(HOSTNAME, app("web")).with("minDomains", 2).with("nodeTaintsPolicy", "Honor");
    spread_over_three(2, rule).always(|report| {
        assert_within(report.removed_at(), 600..=660);
        assert_eq!(
            (report.disturbed().as_str(), report.growths().as_str(), report.running().as_str()),
            ("web", "", "web web web")
        );
    });
}

/// kubernetes/autoscaler #9287
#[test]
fn a_spread_constraint_that_counts_the_closed_node_keeps_it() {
    spread_over_three(1, hard_spread(HOSTNAME, app("web"))).always(|report| {
        assert_eq!((report.times(), report.growths().as_str()), (vec![], ""));
        assert_has(report.keeper("w-1"), "topology spread constraints");
    });
}

/// kubernetes/autoscaler #4071
#[test]
fn a_lost_spot_node_is_replaced_once() {
    let group = node_group("w", 1, 5, 2).with("spec.bootTime", "2m");
    let play = Play::of([group, deployment(2, &pod("web", "3"))]).at("1m", "terminate", "node/w-2");
    play.always(|report| {
        assert_eq!(
            (report.growths().as_str(), report.targets(), report.running().as_str()),
            ("", vec![2], "web web")
        );
        assert_eq!(report.removed(), "w-2 cloud");
        assert_has(&report.disruptions[0].attribution.why, "Spot interruption");
    });
    assert_eq!(play.under_stock().run().growths(), "w+1");
}

/// kubernetes/kubernetes #137655
#[test]
fn with_a_wait_nothing_is_preempted_moments_before_a_new_node_arrives() {
    let play = |max, boot: &str| {
        let group = node_group("w", 1, max, 1).with("spec.bootTime", boot);
        Play::of([group, replica("long", "4", "w-1")]).at("1m", "apply", [pod("urgent", "4").priority(100)])
    };
    let waiting = |max, boot| play(max, boot).set("preemption-scale-up-wait", "60s");
    waiting(2, "45s")
        .always(|report| assert_eq!((report.times(), report.on("w-2").as_str()), (vec![], "urgent")));
    waiting(1, "45s").always(|report| assert_within(report.times()[0], 60..=65));
    waiting(2, "5m").always(|report| assert_within(report.times()[0], 120..=121));
    play(2, "45s")
        .always(|report| assert_eq!((report.times(), report.growths().as_str()), (vec![60], "w+1")));
}

#[test]
fn a_group_that_is_known_to_boot_slowly_is_not_waited_for() {
    let group = node_group("w", 0, 2, 0).with("spec.bootTime", "5m");
    let play = Play::of([group, deployment(1, &pod("long", "4"))]).set("preemption-scale-up-wait", "60s");
    play.at("10m", "apply", [pod("urgent", "4").priority(100)])
        .always(|report| assert_within(report.times()[0], 600..=605));
}
