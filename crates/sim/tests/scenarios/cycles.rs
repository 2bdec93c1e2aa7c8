//! Loops that never settle, and what only looks like one.

use super::descheduler::duplicates;
use super::*;

/// The descheduler wants two of the four pods on n2, which has room for none.
fn bouncing() -> Play {
    Play::of([node("n1", "8"), node("n2", "500m"), deployment(4, &pod("web", "1")), duplicates(json!({}))])
}

#[test]
fn a_run_in_a_loop_stops_early_and_ranks_worse() {
    let report = bouncing().run();
    assert!(report.finds("loop-evict-reschedule", "descheduler has removed"));
    assert_eq!(report.running(), "web web web web", "it should end between two rounds");
    assert!(report.ending == Ending::Unsettled && report.elapsed.as_secs() < 3600, "{:?}", report.elapsed);

    let timed = bouncing().until("1h").run();
    assert!(timed.finds("loop-evict-reschedule", "60 pods from n1, about every 2m"), "{:?}", timed.findings);
    let mut calm = timed.clone();
    calm.findings.iter_mut().for_each(|finding| finding.rule = holdfast_protocol::Rule::JobFailed);
    assert!(calm.badness() < timed.badness());
}

#[test]
fn a_loop_that_a_step_ends_is_not_reported() {
    let repaired = bouncing().at("2h", "apply", node("n2", "8"));
    for report in [repaired.run(), repaired.until("3h").run()] {
        assert_eq!((report.on("n2").as_str(), &report.findings), ("web web", &vec![]));
    }
}

#[test]
fn a_loop_does_not_cut_a_slow_drain_short() {
    let slow = pod("db", "1").with("spec.containers.0.readinessProbe.initialDelaySeconds", 1200);
    let slow =
        slow.with("spec.nodeSelector", json!({ZONE: "a"})).with("spec.volumes", json!([{"name": "tmp"}]));
    let web = only_on("n1", pod("web", "1"))
        .with("spec.tolerations", json!([no_execute("a").with("tolerationSeconds", 60)]));
    let tainted = node("n1", "8").with("spec.taints", json!([no_execute("a")]));
    let play = Play::of([
        tainted,
        zoned("n2", "8", "a"),
        deployment(1, &web),
        deployment(6, &slow),
        budget("db", "maxUnavailable", 1),
    ]);
    let report = play.at("1m", "apply", zoned("n3", "8", "a")).at("30m", "drain", "node/n2").run();
    assert!(report.finds("loop-evict-reschedule", "from n1"), "{:?}", report.findings);
    assert_eq!((report.on("n2").as_str(), report.ending), ("", Ending::Unsettled));
}

#[test]
fn autoscalers_that_disagree_swing_the_replicas() {
    let bounded = |name, least: u32, most: u32| {
        hpa(name, "web", "cpu").with("spec.minReplicas", least).with("spec.maxReplicas", most)
    };
    let objects =
        [node("n1", "16"), deployment(2, &pod("web", "1")), bounded("few", 1, 2), bounded("many", 4, 5)];
    let report = Play::of(objects).until("5m").run();
    assert!(
        report.finds("loop-replicas", "between 2 and 4 replicas, about every 15s"),
        "{:?}",
        report.findings
    );
    assert!(report.finds("loop-replicas", "HorizontalPodAutoscaler/few"));
}

#[test]
fn replicas_and_nodes_that_follow_a_changing_load_are_no_loop() {
    let objects = [
        node_group("workers", 1, 5, 1),
        deployment(1, &pod("web", "1")),
        hpa("web", "web", "cpu"),
        duplicates(json!({})),
    ];
    let play = (0..16).fold(Play::of(objects), |play, hour| {
        play.usage(
            &format!("{hour}h"),
            "deploy/web",
            json!({"cpu": (["7", "500m"][hour % 2]), "total": true}),
        )
    });
    let report = play.until("16h").run();
    assert!(report.scale_ups.len() >= 8, "{:?}", report.scale_ups);
    assert_eq!(report.findings, []);
}

#[test]
fn nodes_that_come_and_go_for_the_same_pods_are_a_loop() {
    // The pod's replacement needs a node while the old pod takes its time, and the old node is then empty.
    let web = pod("web", "3").grace(300);
    let web = web.with("spec.tolerations", json!([no_execute("a").with("tolerationSeconds", 3600)]));
    let group = node_group("workers", 1, 3, 1).with("spec.template.taints", json!([no_execute("a")]));
    let report = Play::of([group, deployment(1, &web)]).until("8h").run();
    assert!(report.finds("loop-nodes", "NodeGroup/workers never settles"), "{:?}", report.findings);
}

#[test]
fn a_node_that_fails_once_is_reported_once() {
    let play = Play::of(nodes(2).chain([deployment(1, &pod("web", "1"))])).set("node-fails-at-cpu", "0.9");
    let usage = json!({"cpu": "1", "startup": {"cpu": "4", "for": "2m"}});
    let report = play.set("node-reboot-time", "3m").usage("0s", "deploy/web", usage).run();
    assert_eq!(
        report.findings.iter().map(|own| own.rule.name()).collect::<Vec<_>>(),
        ["node-overloaded", "workload-at-zero"]
    );
    assert!(report.nodes.iter().all(|node| node.ready) && report.disruptions.is_empty());
}

#[test]
fn resizes_by_eviction_are_a_loop_only_if_they_change_nothing() {
    let objects = nodes(2).chain([deployment(8, &pod("web", "100m")), vpa("web", "web", "Recreate")]);
    let play = Play::of(objects).usage("0s", "deploy/web", json!({"cpu": "500m"})).until("3h");
    for report in [play.run(), play.clone().under_stock().run()] {
        assert!(
            report.disruptions.len() >= 8 && !report.finds("loop-evict-reschedule", ""),
            "{:?}",
            report.findings
        );
    }
    let report = play.under_stock().at("0s", "fail", "vpa-webhook").run();
    assert!(report.finds("loop-evict-reschedule", "Deployment/web never settles"), "{:?}", report.findings);
}
