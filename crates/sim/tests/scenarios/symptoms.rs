//! Harm that a run has played is told, with its cause.

use super::*;

fn has(report: &Report, rule: &str) -> bool {
    report.finds(rule, "")
}

/// `front`, whose selector also matches the pods of `back`.
fn overlapping() -> Play {
    let back = deployment(2, &pod("back", "1"))
        .with("spec.selector.matchLabels", json!({"app": "front", "role": "back"}))
        .with("spec.template.metadata.labels", json!({"app": "front", "role": "back"}));
    Play::of([node("n1", "100"), deployment(2, &pod("front", "200m")), back, hpa("front", "front", "cpu")])
        .usage("0s", "deploy/front", json!({"cpu": "160m"}))
        .usage("0s", "deploy/back", json!({"cpu": "800m"}))
}

#[test]
fn an_autoscaler_follows_the_load_of_pods_that_are_not_its_own() {
    let calm = overlapping().run();
    assert!(calm.finds("hpa-shared-selector", "the pods of Deployment/back"));
    let report = overlapping().usage("1h", "deploy/back", json!({"cpu": "3"})).run();
    assert!(
        report.finds("hpa-runs-away", "to 10 replicas, only for the load of other"),
        "{:?}",
        report.findings
    );
}

#[test]
fn two_autoscalers_over_one_pod_both_stand_still() {
    let mut play = overlapping().usage("1h", "deploy/back", json!({"cpu": "3"}));
    play.objects.push(hpa("back", "back", "cpu"));
    let report = play.run();
    assert!(
        report.finds("hpa-cannot-scale", "AmbiguousSelector") && report.running() == "back back front front"
    );
}

#[test]
fn an_autoscaler_runs_away_only_if_replicas_do_not_lower_the_use() {
    let play = Play::of([node("n1", "100"), deployment(2, &pod("web", "1")), hpa("web", "web", "cpu")]);
    let fixed = play.clone().usage("1m", "deploy/web", json!({"cpu": "1"})).run();
    assert!(fixed.finds("hpa-runs-away", "from 2 to 10 replicas, its maxReplicas"), "{:?}", fixed.findings);
    assert_eq!(play.usage("1m", "deploy/web", json!({"cpu": "50", "total": true})).run().findings, []);
}

#[test]
fn a_rollout_breaks_a_hard_spread_unless_it_has_match_label_keys() {
    let broken_runs = |spread: Value| {
        let web = deployment(5, &pod("web", "100m").with("spec.topologySpreadConstraints.0", spread));
        let next = web.clone().with("spec.template.spec.containers.0.image", "app:2");
        let simulation = Play::of(nodes(3).chain([web])).at("2m", "apply", next).simulation().unwrap();
        let is_broken = |seed: &u64| {
            let report = simulation.run(*seed).unwrap();
            let counts = ["n1", "n2", "n3"].map(|node| report.on(node).matches("web").count());
            let is_broken = counts.iter().max().unwrap() - counts.iter().min().unwrap() > 1;
            assert_eq!(report.finds("spread-broken", "add matchLabelKeys"), is_broken, "{counts:?}");
            is_broken
        };
        (0..SEEDS).filter(is_broken).count()
    };
    let spread = hard_spread(HOSTNAME, app("web"));
    assert!(broken_runs(spread.clone()) > 0);
    assert_eq!(broken_runs(spread.with("matchLabelKeys", json!(["pod-template-hash"]))), 0);
}

#[test]
fn a_drained_or_new_node_breaks_no_spread() {
    let spread = hard_spread(HOSTNAME, app("web")).with("nodeTaintsPolicy", "Honor");
    let web = deployment(6, &pod("web", "100m").with("spec.topologySpreadConstraints.0", spread));
    let report =
        Play::of(nodes(3).chain([web])).at("1m", "drain", "node/n1").at("1h", "apply", node("n4", "4")).run();
    assert_eq!((report.on("n2").as_str(), &report.findings), ("web web web", &vec![]));
}

#[test]
fn kills_at_the_cap_name_max_allowed_and_not_the_metrics() {
    let run = |cap: &str| {
        let size = json!({"requests": {"cpu": "200m", "memory": "1Gi"}, "limits": {"memory": "1Gi"}});
        let policy = json!({"containerName": "*", "maxAllowed": {"memory": cap}});
        let autoscaler =
            vpa("web", "web", "Recreate").with("spec.resourcePolicy.containerPolicies.0", policy);
        let web = deployment(2, &pod("web", "200m").with("spec.containers.0.resources", size));
        (Play::of([node("n1", "4"), web, autoscaler]).until("3h"))
            .usage("0s", "deploy/web", json!({"cpu": "150m", "memory": "800Mi"}))
            .usage("1h", "deploy/web", json!({"memory": "3Gi"}))
            .run()
    };
    let capped = run("2Gi");
    assert!(
        capped.finds("vpa-cap-too-low", "maxAllowed caps its memory request at 2Gi"),
        "{:?}",
        capped.findings
    );
    assert!(!has(&capped, "vpa-metrics-missing"));
    let free = run("30Gi");
    assert!(!free.died_of("oom").is_empty() && !has(&free, "vpa-cap-too-low"));
}

#[test]
fn a_budget_that_held_a_drain_for_long_is_named() {
    let run = |seconds: u32| {
        let slow = pod("web", "100m").with("spec.containers.0.readinessProbe.initialDelaySeconds", seconds);
        Play::of([node("n1", "4"), deployment(3, &slow), budget("web", "maxUnavailable", 1)])
            .at("1h", "apply", node("n2", "4"))
            .at("2h", "drain", "node/n1")
            .run()
    };
    let slow = run(1800);
    assert!(slow.finds("drain-held", "default/web held the drain of n1 for 1h"), "{:?}", slow.findings);
    assert!(slow.finds("drain-held", "is not Ready") && slow.on("n1").is_empty());
    assert_eq!(run(60).findings, []);
}

#[test]
fn an_outage_that_the_scenario_expects_is_no_finding() {
    let run = |expect: Value| {
        let spec =
            json!({"steps": [{"at": "1m", "drain": "node/n1"}], "expect": [expect.with("of", "deploy/web")]});
        let scenario = object("holdfast.dev/v1alpha1", "Scenario", "test").with("spec", spec);
        let text = json!([node("n1", "4"), deployment(1, &pod("web", "1")), scenario]).to_string();
        Simulation::new(read_text("test.json", &text).unwrap(), &Options::default()).unwrap().run(0).unwrap()
    };
    let expectations = [json!({"running": 0}), json!({"pending": 1}), json!({"disruptions": 1})];
    assert_eq!(expectations.map(|expect| has(&run(expect), "workload-at-zero")), [false, false, true]);
}

#[test]
fn a_workload_at_zero_is_told_with_its_cause() {
    let play = |kind| {
        Play::of([node("n1", "4"), workload(kind, &pod("web", "1"))]).at("30s", "apply", node("n2", "4"))
    };
    let passing = play("Deployment").at("1m", "fail", "node/n1").run();
    assert!(passing.finds("workload-at-zero", "from 1m: the last was on n1, which went silent"));
    let lasting = play("StatefulSet").at("1m", "fail", "node/n1").run();
    assert!(
        lasting.finds("workload-at-zero", "to the end")
            && lasting.finds("workload-at-zero", "out-of-service")
    );
    let nowhere = play("Deployment").at("1m", "drain", "node/n2").at("2m", "drain", "node/n1").run();
    assert!(
        nowhere.finds("workload-at-zero", "drain of n1")
            && nowhere.finds("workload-at-zero", "is Pending: 0/2")
    );
    for harmless in [
        play("Deployment").at("1m", "drain", "node/n1"),
        play("Deployment").scale("1m", "deploy/web", 0),
        play("Deployment").at("1m", "delete", "deploy/web"),
        play("Job"),
    ] {
        assert_eq!(harmless.run().findings, []);
    }
}
