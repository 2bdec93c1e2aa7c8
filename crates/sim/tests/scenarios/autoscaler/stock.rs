//! What cluster-autoscaler 1.36 does and holdfast does not. "It" in a test's comment is the real program, on that cluster.

use std::collections::BTreeSet;

use super::*;

/// The short timers with which the real program was run.
fn hurried(objects: impl IntoIterator<Item = Value>) -> Play {
    Play::of(objects)
        .set("scan-interval", "1s")
        .set("scale-down-unneeded-time", "5s")
        .set("scale-down-delay-after-add", "0s")
        .set("scale-down-delay-after-failure", "0s")
        .set("node-delete-delay-after-taint", "1s")
}

/// `big-1` stays, and has room for all that is on `g-1`.
fn big_and_small() -> [Value; 2] {
    [node_group("big", 1, 1, 1).with("spec.template.allocatable.cpu", 64), node_group("g", 0, 30, 1)]
}

fn web(number: usize, node: &str) -> Value {
    only_replica("web", "500m", node).with("metadata.name", format!("web-{number}")).grace(1)
}

fn seeds(play: &Play, count: u64) -> impl Iterator<Item = Report> {
    let simulation = play.simulation().unwrap();
    (0..count).map(move |seed| simulation.run(seed).unwrap())
}

/// It removed the node at 25.5 s.
#[test]
fn a_node_that_a_pod_kept_is_not_looked_at_before_the_timeout() {
    let play = hurried(big_and_small().into_iter().chain([pod("bare", "500m").on("g-1").grace(1)]))
        .set("unremovable-node-recheck-timeout", "20s")
        .at("3s", "delete", "pod/bare");
    let ours = play.run();
    assert!(ours.removed_at() < 15 && ours.assumes("unremovable-node-recheck-timeout has no effect"));
    let stock = play.under_stock();
    stock.always(|report| {
        assert_within(report.removed_at(), 25..=27);
        assert!(!report.assumes("has no effect"));
    });
    assert_has(stock.until("15s").run().keeper("g-1"), "unremovable-node-recheck-timeout");
}

#[test]
fn the_timeout_starts_again_for_as_long_as_the_pod_stays_and_the_cluster_still_settles() {
    let play = Play::of(big_and_small().into_iter().chain([pod("bare", "500m").on("g-1")])).under_stock();
    let report = play.run();
    assert!(matches!(report.ending, Ending::Settled(_)));
    assert_has(report.keeper("g-1"), "has no controller");
    // The next look is at 65 minutes.
    assert_within(play.at("61m", "delete", "pod/bare").run().removed_at(), 75 * 60..=75 * 60 + 20);
}

#[test]
fn a_node_that_was_only_busy_is_looked_at_in_the_next_scan() {
    let play = Play::of(big_and_small().into_iter().chain([pod("bare", "3").on("g-1").grace(1)]));
    assert_within(play.at("1m", "delete", "pod/bare").under_stock().run().removed_at(), 660..=680);
}

fn beside_a_neighbour(first: Value, budgets: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let pods = [first, web(1, "big-1"), only_replica("other", "500m", "g-1").grace(1)];
    big_and_small().into_iter().chain(pods).chain(budgets).collect()
}

/// It evicted `other`, failed on `web-0`, and kept the node.
#[test]
fn a_drain_begins_though_a_pod_has_two_budgets() {
    let budgets = ["one", "two"].map(|name| budget("web", "maxUnavailable", 1).with("metadata.name", name));
    let play =
        hurried(beside_a_neighbour(web(0, "g-1"), budgets)).set("max-pod-eviction-time", "5s").until("22s");
    assert_eq!(play.run().disturbed(), "");
    play.under_stock().always(|report| {
        assert_eq!(
            (report.disturbed(), report.removed(), report.on("g-1")),
            ("other".into(), "".into(), "web".into())
        );
        assert!(
            report.finds("scale-down-failed", "more than one disruption budget"),
            "{:?}",
            report.findings
        );
    });
}

#[test]
fn a_spent_budget_keeps_the_node_unless_its_pod_is_annotated_as_safe() {
    let run = |first: Value| {
        Play::of(beside_a_neighbour(first, [budget("web", "maxUnavailable", 0)]))
            .under_stock()
            .until("13m")
            .run()
    };
    let report = run(web(0, "g-1"));
    assert_eq!(report.disturbed(), "");
    assert_has(report.keeper("g-1"), "allows no disruption");
    let report = run(hinted(web(0, "g-1"), "safe-to-evict", "true"));
    assert_eq!((report.disturbed().as_str(), report.removed().as_str()), ("other", ""));
    assert_open(&report, "g-1");
}

#[test]
fn a_failed_drain_does_not_delay_another_node() {
    let stuck = beside_a_neighbour(
        hinted(web(0, "g-1"), "safe-to-evict", "true"),
        [budget("web", "maxUnavailable", 0)],
    );
    let objects = stuck.into_iter().chain([node_group("h", 0, 1, 1), pod("busy", "3").on("h-1").grace(1)]);
    // The drain of g-1 fails at about 12 minutes.
    let report = Play::of(objects).at("3m", "delete", "pod/busy").under_stock().until("20m").run();
    assert_within(report.removed_at(), 13 * 60..=13 * 60 + 20);
}

#[test]
fn unneeded_nodes_share_out_a_budget() {
    let removals = |allowed: u32| {
        let [big, small] = big_and_small();
        let objects = [
            big,
            small.with("spec.size", 2),
            web(1, "g-1"),
            web(2, "g-2"),
            budget("web", "maxUnavailable", allowed),
        ];
        let removals = Play::of(objects).under_stock().run().removals();
        removals.into_iter().map(|(_, second)| second / 60).collect::<Vec<_>>()
    };
    assert_eq!(removals(2), [10, 10]);
    assert!(matches!(removals(1)[..], [10, 20..=25]), "{:?}", removals(1));
}

#[test]
fn the_pods_of_a_drain_count_on_a_node_that_they_never_go_to() {
    let [big, small] = big_and_small();
    let pods = [("a", "g-1"), ("b", "g-1"), ("c", "g-2"), ("d", "g-2")];
    let pods = pods.map(|(name, node)| only_replica(name, "1", node).grace(1));
    Play::of([big, small.with("spec.size", 2)].into_iter().chain(pods)).under_stock().always(|report| {
        let [(_, first), (_, second)] = report.removals()[..] else { panic!("{:?}", report.removals()) };
        assert_eq!((first / 60, second / 60, report.disturbed().as_str()), (10, 20, "a b c d"));
        // The pods stop within a second, which only the next read of them shows.
        assert_within(first - report.times()[0], 5..=6);
    });
}

/// In three runs it took different nodes, and evicted 7, 9 and 15 pods.
#[test]
fn chance_decides_which_nodes_go() {
    let workloads: [(&str, &[u32]); 6] = [
        ("200m", &[2, 6]),
        ("300m", &[5, 4, 1, 3]),
        ("700m", &[6, 8, 5, 1, 1]),
        ("500m", &[6, 7, 7, 3, 3]),
        ("300m", &[1, 3, 6]),
        ("300m", &[6, 3, 8]),
    ];
    let pods = workloads.iter().enumerate().flat_map(|(workload, (cpu, nodes))| {
        nodes.iter().enumerate().map(move |(number, node)| {
            let pod = only_replica(&format!("w{workload}"), cpu, &format!("g-{node}"));
            pod.with("metadata.name", format!("w{workload}-{number}")).uses("memory", "512Mi").grace(1)
        })
    });
    let play = hurried(pods.chain([node_group("g", 0, 30, 8)])).under_stock().until("48s");
    let evicted = |report: Report| report.disruptions.len() - report.removals().len();

    let counts: BTreeSet<usize> = seeds(&play, 32).map(evicted).collect();
    let (least, most) = (counts.first().unwrap(), counts.last().unwrap());
    assert!([7, 9, 15].iter().all(|real| (least..=most).contains(&real)), "{counts:?}");
}

fn spread_over_zones(size: usize) -> Play {
    let group = in_zones(node_group("g", size, 30, size), &["a", "b", "c"]).with("spec.bootTime", "3s");
    let web = pod("web", "1900m").with("spec.topologySpreadConstraints.0", hard_spread(ZONE, app("web")));
    Play::of([group, deployment(12, &web)]).set("scan-interval", "1s").under_stock()
}

/// It added 3 nodes, one at a time, within 20 s.
#[test]
fn a_group_over_three_zones_grows_as_its_template_changes_zone() {
    let play = spread_over_zones(3);
    let mut within_20s = 0;
    for report in seeds(&play.until("50s"), SEEDS) {
        assert_eq!(
            (report.growths().as_str(), report.pending().as_str()),
            ("g+1 g+1 g+1", ""),
            "{}",
            report.seed
        );
        within_20s += u64::from(report.scale_ups.iter().all(|own| own.at.since(report.began).as_secs() < 20));
    }
    assert!(within_20s > SEEDS / 2, "{within_20s}");
}

/// With nodes that had been Ready for under a minute, it stuck.
#[test]
fn a_node_is_no_template_in_its_first_minute() {
    let in_b = pod("zonal", "3").with("spec.nodeSelector", json!({ZONE: "b"}));
    let group = in_zones(node_group("g", 0, 30, 0), &["a", "b"]).with("spec.bootTime", "3s");
    let play = Play::of([group, deployment(2, &pod("web", "3"))]).at("20s", "apply", [in_b]);
    let play = play.set("scan-interval", "1s").under_stock();
    assert_eq!(play.clone().until("60s").run().growths(), "g+2");
    assert_eq!(play.until("5m").run().pending(), "");
}

#[test]
fn a_pod_that_fits_in_no_zone_lets_the_cluster_settle() {
    let group = in_zones(node_group("g", 3, 30, 3), &["a", "b", "c"]);
    let report = Play::of([group, pod("huge", "9")]).under_stock().run();
    assert!(report.scale_ups.is_empty() && matches!(report.ending, Ending::Settled(_)));
}

/// kubernetes/kubernetes #94435
#[test]
fn a_terminating_pod_is_evicted_again_with_a_shorter_grace_period() {
    let worker = deployment(2, &pod("worker", "1").grace(3 * 3600));
    let play = Play::of([node_group("w", 1, 4, 2), worker]).scale("1m", "deployment/worker", 1);
    assert!(play.run().removed_at() > 3 * 3600);
    let stock = play.under_stock();
    stock.always(|report| {
        assert_within(report.removed_at(), 660..=930);
        assert_eq!((report.disturbed().as_str(), &report.findings), ("worker", &vec![]));
    });
    // The shorter period counts from the first delete.
    assert_within(stock.set("max-graceful-termination-sec", "3600").run().removed_at(), 3660..=3680);
}
