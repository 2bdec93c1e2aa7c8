//! Nodes that the cloud takes, and that a lifecycle hook holds back.

use super::*;

/// The cloud begins to replace `w-1`, with this pod on it, at 1m. The hook needs a heartbeat every 40 s.
fn refreshed(pod: Value, reason: &str) -> Play {
    let group = node_group("w", 1, 1, 1).with("spec.terminationHook.heartbeatTimeout", "40s");
    let mut play = Play::of([group.with("spec.bootTime", "90s"), pod]).set("cloud-drain-timeout", "20m");
    play.steps.push(json!({"at": "1m", "terminate": "node/w-1", "reason": reason}));
    play
}

fn web() -> Value {
    replica("web", "3", "w-1")
}

fn pod_died_at(report: &Report) -> u64 {
    let death = report.disruptions.iter().find(|own| own.subject.kind == Kind::Pod).unwrap();
    death.at.since(report.began).as_secs()
}

#[test]
fn the_node_is_drained_once_its_replacement_is_there_and_the_hook_is_then_completed() {
    let mut play = refreshed(web(), "instance-refresh");
    play.objects.push(limit(json!({"paused": true})));
    for play in
        [play.clone(), play.clone().at("100s", "restart", "autoscaler").at("165s", "restart", "autoscaler")]
    {
        play.clone().until("270s").always(|report| {
            assert_eq!(
                (report.died_of("cloud").as_str(), report.on("w-2").as_str(), report.nodes.len()),
                ("w-1 web", "web", 1)
            );
            assert_within(pod_died_at(report), 150..=175);
        });
    }
    assert_eq!(play.under_stock().run().died_of("node-lost"), "web");
}

#[test]
fn a_protected_pod_works_on_until_the_deadline_and_then_gets_its_grace_period() {
    let mut under_budget = refreshed(web(), "instance-refresh");
    under_budget.objects.push(budget("web", "minAvailable", 1));
    for play in [under_budget, refreshed(protected(web()), "instance-refresh")] {
        play.always(|report| {
            assert_eq!(report.died_of("cloud"), "w-1 web");
            assert_within(pod_died_at(report), 21 * 60 - 36..=21 * 60 - 30);
        });
    }
}

#[test]
fn a_spot_instance_is_drained_within_its_two_minutes() {
    refreshed(protected(web()), "spot").always(|report| {
        assert_eq!(report.died_of("cloud"), "w-1 web");
        assert_within(pod_died_at(report), 140..=150);
    });
}

#[test]
fn the_hook_of_our_own_scale_down_is_completed_at_once() {
    let group = node_group("w", 0, 1, 1).with("spec.terminationHook.name", "drain");
    assert_eq!(Play::of([group.clone()]).until("12m").run().nodes, []);
    assert_eq!(Play::of([group]).set("lifecycle-hook", "another").until("12m").run().nodes.len(), 1);
}

#[test]
fn a_rebalanced_node_is_drained_under_that_cause() {
    let group = rebalancing(node_group("w", 0, 4, 4), &["a", "b"]).with("spec.terminationHook.name", "drain");
    let moved = [node("w-2", "4").label(ZONE, "a"), replica("one", "3", "w-1")];
    let others =
        (2..=4).map(|number| protected(replica(&format!("app{number}"), "3", &format!("w-{number}"))));
    Play::of([group].into_iter().chain(moved).chain(others)).always(|report| {
        assert_eq!(
            (report.died_of("zone-rebalance").as_str(), report.disturbed().as_str()),
            ("one w-1", "one")
        );
        assert_eq!(report.growths(), "");
    });
}

#[test]
fn a_pod_that_comes_straight_back_does_not_hold_the_hook() {
    let report = refreshed(deployment(1, &pod("web", "1").on("w-1")), "instance-refresh").until("6m").run();
    assert!(report.cluster.named::<Node>("w-1").is_none());
}
