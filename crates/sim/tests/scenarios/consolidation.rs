//! holdfast's planner, for NodePools and for node groups.

use holdfast_model::karpenter::CAPACITY_TYPE;
use holdfast_sim::Report;
use holdfast_testkit::karpenter::*;
use holdfast_testkit::objects::*;
use serde_json::{Value, json};

use crate::karpenter::{annotated, node_deaths, node_types, typed, types, with_pool};
use crate::{Outcome, Play};

fn play(objects: impl IntoIterator<Item = Value>) -> Play {
    with_pool(node_pool("default"), objects)
}

fn evictions(report: &Report) -> usize {
    report.died_of("scale-down").split(' ').filter(|name| ["web", "lone"].contains(name)).count()
}

fn launches(report: &Report) -> usize {
    report.scale_ups.iter().map(|step| step.added).sum()
}

/// A large node that runs two small replicas.
fn underused() -> [Value; 2] {
    [typed("n1", 2), deployment(2, &pod("web", "1"))]
}

#[test]
fn it_buys_the_cheapest_nodes_and_not_the_fewest() {
    let types = [instance_type("small", 2, 0.1), instance_type("large", 8, 0.5)];
    Play::of([catalog(types), node_pool("default"), deployment(6, &pod("web", "1"))]).always(|report| {
        assert_eq!(
            (node_types(report), launches(report), evictions(report)),
            ("small small small".into(), 3, 0)
        );
    });
}

#[test]
fn the_scheduler_follows_a_packing_that_its_scores_would_spoil() {
    let apps = [("three", "3", 4), ("five", "5", 4), ("one", "1", 4), ("seven", "7", 4)];
    play(apps.map(|(name, cpu, replicas)| deployment(replicas, &pod(name, cpu)))).always(|report| {
        assert_eq!((node_types(report), launches(report)), (["large"; 8].join(" "), 8));
        assert_eq!((report.pending(), report.victims()), (String::new(), String::new()));
    });
}

#[test]
fn a_dear_node_goes_once_its_replacement_is_there_and_the_reason_has_the_saving() {
    play(underused()).always(|report| {
        assert_eq!((node_types(report), evictions(report)), ("small".into(), 2));
        assert!(report.times()[0] >= 360, "{:?}", report.times());
        let why = &report.disruptions[0].attribution.why;
        assert!(
            why.ends_with("replacing n1 with 1 new node (small) saves 0.200 an hour, for 2 evictions"),
            "{why}"
        );
        assert!(report.disruptions.iter().all(|death| death.attribution.actor == "holdfast/autoscaler"));
    });
}

#[test]
fn one_node_gives_way_to_two() {
    let types = [instance_type("small", 2, 0.1), instance_type("large", 8, 0.5)];
    Play::of([catalog(types), node_pool("default"), typed("n1", 2), deployment(2, &pod("web", "2"))])
        .always(|report| assert_eq!(node_types(report), "small small"));
}

#[test]
fn a_move_must_pay_for_its_evictions() {
    let many = || play([typed("n1", 1), deployment(20, &pod("web", "100m"))]);
    many()
        .set("eviction-cost", "2")
        .always(|report| assert_eq!((node_types(report), evictions(report)), ("medium".into(), 0)));
    many()
        .set("eviction-cost", "0")
        .always(|report| assert_eq!((node_types(report), evictions(report)), ("small".into(), 20)));
}

#[test]
fn a_lone_replica_has_its_successor_first() {
    play([typed("n1", 2), deployment(1, &pod("lone", "1"))]).always(|report| {
        assert_eq!((node_types(report), evictions(report)), ("small".into(), 1));
        assert!(!report.timeline.workloads[0].was_at_zero());
        assert!(
            report.findings.is_empty() && report.disruptions[0].attribution.why.ends_with("was Ready first")
        );
    });
}

#[test]
fn what_protects_a_pod_keeps_its_node_and_the_report_says_what() {
    let web = || pod("web", "1");
    for (objects, why) in [
        (vec![deployment(2, &annotated(web(), "karpenter.sh/do-not-disrupt", "true"))], "do-not-disrupt"),
        (vec![deployment(2, &web()), budget("web", "maxUnavailable", 0)], "allows no disruption"),
        (
            vec![deployment(2, &web().with("spec.volumes.0", json!({"name": "v", "emptyDir": {}})))],
            "local volume",
        ),
        (
            vec![deployment(2, &web().with("spec.tolerations.0.operator", "Exists"))],
            "could come straight back",
        ),
        (vec![web()], "no controller"),
    ] {
        play(objects.into_iter().chain([typed("n1", 2)])).always(|report| {
            assert_eq!((report.victims(), launches(report)), (String::new(), 0));
            assert!(report.nodes[0].why(report.began).unwrap().contains(why));
        });
    }
}

#[test]
fn it_keeps_to_the_pools_requirements_limits_and_policy() {
    let pool = || node_pool("default");
    let not_small = json!({"key": INSTANCE_TYPE, "operator": "NotIn", "values": ["small"]});
    for (pool, types) in [
        (pool().with("spec.template.spec.requirements.1", not_small), "medium"),
        (pool().with("spec.limits.cpu", "9"), "large"),
        (pool().with("spec.disruption.budgets.0.nodes", "0"), "large"),
        (pool().with("spec.disruption.consolidationPolicy", "WhenEmpty"), "large"),
        (pool().with("spec.disruption.consolidateAfter", "Never"), "large"),
        (opted_in(pool()), "small"),
    ] {
        with_pool(pool, underused()).always(|report| assert_eq!(node_types(report), types));
    }
}

#[test]
fn it_waits_for_a_scheduled_budget_and_for_the_end_of_a_pause() {
    let night = json!({"nodes": "0", "schedule": "0 0 * * *", "duration": "2h"});
    with_pool(node_pool("default").with("spec.disruption.budgets.0", night), underused())
        .always(|report| assert!(matches!(node_deaths(report)[..], [7200..7500])));
    play(underused().into_iter().chain([limit(json!({"paused": true}))]))
        .at("1h", "apply", limit(json!({"paused": false})))
        .always(|report| assert!(report.times()[0] > 3600 && launches(report) == 1));
}

#[test]
fn it_gives_up_on_a_type_that_is_out_of_stock() {
    let [small, medium, large] = types();
    Play::of(
        [catalog([small.with("available", 0), medium, large]), node_pool("default")]
            .into_iter()
            .chain(underused()),
    )
    .always(|report| {
        assert_eq!((node_types(report), evictions(report)), ("medium".into(), 2));
        assert!(report.finds("scale-up-failed", "small"));
    });
}

#[test]
fn a_pool_that_it_cannot_keep_to_is_left_to_karpenter() {
    let requiring = |requirement| node_pool("default").with("spec.template.spec.requirements.1", requirement);
    for (pool, why) in [
        (requiring(json!({"key": INSTANCE_TYPE, "operator": "Exists", "minValues": 2})), "minValues"),
        (
            requiring(
                json!({"key": "karpenter.k8s.aws/instance-generation", "operator": "Gt", "values": ["4"]}),
            ),
            "instance-generation",
        ),
        (
            opted_in(node_pool("default")).with("spec.disruption.consolidateAfter", "1m"),
            "Karpenter consolidates it too",
        ),
    ] {
        with_pool(pool, underused()).always(|report| {
            assert!(report.finds("node-pool-left-alone", why));
            assert_eq!(report.disruptions[0].attribution.actor, "karpenter");
        });
    }
}

#[test]
fn without_prices_it_minimises_cpu_and_memory_and_says_so() {
    let unpriced = types().map(|own| own.with("pricePerHour", Value::Null));
    Play::of([catalog(unpriced), node_pool("default")].into_iter().chain(underused())).always(|report| {
        assert!(node_types(report) == "small" && report.finds("no-prices", "minimises CPU and memory"));
        assert!(report.disruptions[0].attribution.why.contains("saves 75% of that CPU and memory"));
    });
}

#[test]
fn a_restart_at_any_step_costs_no_more_evictions_and_no_more_nodes() {
    for second in [200, 301, 330, 362, 364, 370, 395] {
        play(underused()).at(&format!("{second}s"), "restart", "all").always(|report| {
            assert_eq!(
                (node_types(report), evictions(report), launches(report)),
                ("small".into(), 2, 1),
                "{second}"
            );
        });
    }
}

#[test]
fn a_move_is_given_up_when_other_pods_take_its_room() {
    let squatter = pod("squatter", "2").with("spec.nodeSelector", json!({INSTANCE_TYPE: "small"}));
    play([
        typed("n1", 2),
        typed("n2", 0),
        deployment(2, &pod("web", "1").with("spec.nodeSelector", json!({ZONE: "a"}))),
    ])
    .at("299s", "apply", squatter.on("n2"))
    .always(|report| {
        assert!(
            report.pending().is_empty() && !report.timeline.workloads.iter().any(|track| track.was_at_zero())
        );
        assert!(evictions(report) <= 2);
    });
}

#[test]
fn new_nodes_honour_spreads_anti_affinity_and_preferences() {
    let term = json!({"topologyKey": HOSTNAME, "labelSelector": app("web")});
    let web = || pod("web", "100m");
    for (web, nodes, zones) in [
        (web().with("spec.topologySpreadConstraints.0", hard_spread(ZONE, app("web"))), 2, 2),
        (
            web().with(
                "spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution.0",
                term.clone(),
            ),
            4,
            2,
        ),
        (
            web().with(
                "spec.affinity.podAntiAffinity.preferredDuringSchedulingIgnoredDuringExecution.0",
                json!({"weight": 1, "podAffinityTerm": term}),
            ),
            4,
            2,
        ),
        (web().with("spec.nodeSelector", json!({ZONE: "b"})), 1, 1),
    ] {
        play([deployment(4, &web)]).always(|report| {
            let in_use: holdfast_model::Set<_> = report.nodes.iter().map(|node| &node.zone).collect();
            assert_eq!((launches(report), in_use.len(), report.victims()), (nodes, zones, String::new()));
        });
    }
}

#[test]
fn beside_kube_scheduler_it_moves_only_what_fits_wherever_that_puts_it() {
    play(underused()).set("keeps-kube-scheduler", "true").always(|report| {
        assert_eq!((node_types(report), evictions(report), launches(report)), ("small".into(), 2, 1));
    });
}

fn group(name: &str, of: usize, size: usize) -> Value {
    let instance_type = &types()[of];
    let template = json!({"allocatable": instance_type["allocatable"], "labels": {INSTANCE_TYPE: instance_type["name"]}});
    node_group(name, 0, 9, size).with("spec.template", template)
}

#[test]
fn the_price_expander_takes_the_group_that_is_cheapest_for_the_pods() {
    let types = [instance_type("small", 2, 0.3), instance_type("medium", 4, 0.19)];
    let play = Play::of([
        catalog(types),
        group("small", 0, 0),
        group("medium", 1, 0),
        deployment(1, &pod("web", "2")),
    ])
    .until("4m");
    play.clone().always(|report| assert_eq!(node_types(report), "small"));
    play.set("expander", "price").always(|report| assert_eq!(node_types(report), "medium"));
}

#[test]
fn a_dear_node_of_one_group_is_replaced_from_another() {
    let types = [instance_type("medium", 4, 0.1), instance_type("large", 8, 0.5)];
    let play = Play::of([
        catalog(types),
        group("dear", 2, 1),
        group("cheap", 1, 0),
        deployment(2, &pod("web", "3")),
    ]);
    play.clone().always(|report| {
        assert_eq!((node_types(report), evictions(report), launches(report)), ("medium medium".into(), 2, 2));
        assert!(report.disruptions[0].attribution.why.contains("saves"));
    });
    play.under_stock().always(|report| assert_eq!(node_types(report), "large"));
}

#[test]
fn a_dear_node_that_is_full_is_replaced_and_a_threshold_of_zero_keeps_it() {
    let types = [instance_type("medium", 4, 0.1), instance_type("large", 8, 0.5)];
    let play = Play::of([
        catalog(types),
        group("dear", 2, 1),
        group("cheap", 1, 0),
        deployment(2, &pod("web", "4")),
    ]);
    play.clone()
        .always(|report| assert_eq!((node_types(report), launches(report)), ("medium medium".into(), 2)));
    play.set("scale-down-utilization-threshold", "0").always(|report| assert_eq!(launches(report), 0));
}

#[test]
fn a_drain_waits_out_a_long_grace_period() {
    play([typed("n1", 2), deployment(2, &pod("web", "1").grace(3600))]).always(|report| {
        assert_eq!((node_types(report), evictions(report), launches(report)), ("small".into(), 2, 1));
        assert!(report.findings.is_empty());
    });
}

#[test]
fn a_drain_stops_when_the_pools_budget_closes() {
    let closed = json!({"nodes": "0", "schedule": "10 0 * * *", "duration": "20h"});
    let objects = [typed("n1", 2), deployment(30, &pod("web", "10m"))];
    let play = with_pool(node_pool("default").with("spec.disruption.budgets.0", closed), objects);
    play.set("eviction-cost", "0").until("2h").always(|report| {
        assert_eq!((evictions(report), report.breaches.len()), (10, 0));
        assert!(
            report.nodes.iter().any(|node| node.kept.as_ref().is_some_and(|why| why.contains("budgets")))
        );
    });
}

#[test]
fn no_pod_is_moved_to_a_pool_of_less_weight() {
    let prepaid = node_pool("default").with("spec.weight", 10).with("spec.limits.cpu", "8");
    with_pool(prepaid, underused().into_iter().chain([node_pool("other")])).always(|report| {
        assert_eq!((node_types(report), evictions(report)), ("large".into(), 0));
        assert!(report.nodes[0].kept.as_ref().unwrap().contains("spec.limits of NodePool default"));
    });
}

#[test]
fn no_pod_leaves_a_reservation_or_a_spot_node_of_no_known_price_for_a_node_on_demand() {
    for kind in ["reserved", "spot"] {
        let requirement = json!({"key": CAPACITY_TYPE, "operator": "In", "values": [kind]});
        let pool = node_pool("default").with("spec.template.spec.requirements.0", requirement);
        let pool = pool.with("spec.limits.cpu", "8").with("spec.disruption.consolidateAfter", "Never");
        let objects =
            [typed("n1", 2).label(CAPACITY_TYPE, kind), deployment(2, &pod("web", "1")), node_pool("other")];
        with_pool(opted_in(pool), objects).always(|report| {
            assert_eq!((node_types(report), evictions(report)), ("large".into(), 0));
            assert!(
                report.finds("node-pool-left-alone", "reservations") || report.assumes("no spotPricePerHour")
            );
        });
    }
}

#[test]
fn no_pod_is_moved_to_a_node_that_is_about_to_expire() {
    let born = |name, at| typed(name, 0).with("metadata.creationTimestamp", at);
    let pool = node_pool("default").with("spec.template.spec.expireAfter", "2h");
    let pinned = annotated(pod("pinned", "100m"), "karpenter.sh/do-not-disrupt", "true").on("old");
    let web = deployment(1, &pod("web", "1950m"));
    let objects = [born("old", "2026-01-01T00:00:00Z"), born("new", "2026-01-01T01:30:00Z"), pinned, web];
    with_pool(pool, objects)
        .at("1m", "apply", deployment(1, &pod("web", "1").with("spec.nodeSelector", json!({}))))
        .set("eviction-cost", "0")
        .until("25m")
        .always(|report| assert_eq!(evictions(report), 0));
}

#[test]
fn an_empty_node_goes_though_it_is_cordoned_and_one_with_pods_stays() {
    let cordoned = |name| typed(name, 2).with("spec.unschedulable", true);
    let web = pod("web", "1").on("n2");
    play([cordoned("n1"), cordoned("n2"), deployment(2, &web)])
        .always(|report| assert_eq!((node_types(report), evictions(report)), ("large".into(), 0)));
}

#[test]
fn a_daemon_that_selects_the_node_class_counts_on_a_new_node() {
    let daemon =
        pod("logs", "300m").with("spec.nodeSelector", json!({"karpenter.kwok.sh/kwoknodeclass": "default"}));
    play([workload("DaemonSet", &daemon), deployment(1, &pod("web", "1900m"))])
        .always(|report| assert_eq!((node_types(report), launches(report)), ("medium".into(), 1)));
}

#[test]
fn a_pod_that_gets_no_node_is_told_why() {
    for (cpu, why) in [("100", "no NodePool has an instance type"), ("3", "spec.limits of NodePool default")]
    {
        with_pool(node_pool("default").with("spec.limits.cpu", "3"), [deployment(1, &pod("web", cpu))])
            .always(|report| assert!(report.pods[0].no_scale_up.as_ref().unwrap().contains(why)));
    }
}

#[test]
fn an_annotation_that_is_not_understood_leaves_the_pool_alone() {
    let notes =
        json!({"holdfast.dev/consolidation-policy": "WhenEmpty", "holdfast.dev/consolidate-after": "Never"});
    with_pool(opted_in(node_pool("default")).with("metadata.annotations", notes), [typed("n1", 2)]).always(
        |report| assert!(node_types(report) == "large" && report.finds("node-pool-left-alone", "Never")),
    );
}

#[test]
fn pods_that_come_over_some_seconds_are_packed_together() {
    let mut play = play([deployment(1, &pod("web", "1"))]);
    for replicas in 2..=8 {
        play = play.scale(&format!("{}ms", 500 * (replicas - 1)), "deployment/web", replicas);
    }
    play.always(|report| assert_eq!((node_types(report), launches(report)), ("large".into(), 1)));
}

#[test]
fn beside_kube_scheduler_a_workload_that_keeps_scaling_does_not_hold_up_every_move() {
    let nodes = (1..=6).map(|number| typed(&format!("n{number}"), 2));
    let mut play =
        play(nodes.chain([deployment(12, &pod("web", "500m")), deployment(1, &pod("jumpy", "500m"))]));
    for step in 1..30 {
        play = play.scale(&format!("{}m", 2 * step), "deployment/jumpy", 1 + 3 * (step % 2));
    }
    play.set("keeps-kube-scheduler", "true")
        .until("1h")
        .always(|report| assert!(node_deaths(report).len() >= 2));
}

#[test]
fn a_pool_of_no_known_type_holds_up_no_move_in_another() {
    let unknown = json!({"key": INSTANCE_TYPE, "operator": "In", "values": ["unknown"]});
    let preferred =
        node_pool("other").with("spec.weight", 10).with("spec.template.spec.requirements.1", unknown);
    play(underused().into_iter().chain([preferred])).always(|report| assert_eq!(node_types(report), "small"));
}
