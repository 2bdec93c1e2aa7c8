//! The HorizontalPodAutoscaler.

use super::*;

/// Pods of one CPU, which the autoscaler keeps at 80%, from 1 to 40 of them.
fn scaled(replicas: u32, edit: impl FnOnce(Value) -> Value) -> Play {
    let autoscaler = edit(hpa("web", "web", "cpu").with("spec.maxReplicas", 40));
    Play::of([node("n1", "100"), deployment(replicas, &pod("web", "1")), autoscaler])
}

fn total(cpu: &str) -> Value {
    json!({"cpu": cpu, "total": true})
}

/// Each number of replicas in turn, with the second from which it held.
fn history(report: &Report) -> (Vec<usize>, Vec<u64>) {
    let mut steps = report.timeline.track("default", "Deployment/web").unwrap().steps.clone();
    steps.dedup_by_key(|step| step.wanted);
    steps.iter().map(|step| (step.wanted, step.at.since(report.began).as_secs())).unzip()
}

#[test]
fn it_follows_a_shared_load_up_at_once_and_down_after_the_window() {
    let play =
        scaled(2, |own| own).usage("1m", "deploy/web", total("8")).usage("1h", "deploy/web", total("1500m"));
    play.always(|report| {
        let (replicas, times) = history(report);
        assert_eq!(replicas, [2, 4, 8, 10, 2]);
        assert!((60..=75).contains(&times[1]) && (3885..=3900).contains(&times[4]), "{times:?}");
        assert!(report.findings.is_empty() && matches!(report.ending, Ending::Settled(_)));
    });
}

#[test]
fn use_within_the_tolerance_changes_nothing() {
    let play = |edit: fn(Value) -> Value| scaled(10, edit).usage("1m", "deploy/web", total("8600m"));
    assert_eq!(history(&play(|own| own).until("3000d").run()).0, [10]);
    let by_setting = play(|own| own).set("horizontal-pod-autoscaler-tolerance", "0.05");
    let by_field = play(|own| own.with("spec.behavior.scaleUp.tolerance", "0.05"));
    assert_eq!([by_setting, by_field].map(|play| history(&play.run()).0), [[10, 11]; 2]);
}

#[test]
fn policies_pace_each_direction() {
    let policies = json!([
        {"type": "Pods", "value": 4, "periodSeconds": 60},
        {"type": "Percent", "value": 50, "periodSeconds": 60},
    ]);
    let run = |from, cpu, direction: &str, select: &str| {
        let rules = json!({"policies": policies, "selectPolicy": select, "stabilizationWindowSeconds": 120});
        let play = scaled(from, |own| own.with("spec.behavior", json!({direction: rules})));
        history(&play.usage("1m", "deploy/web", total(cpu)).run())
    };
    let (replicas, times) = run(20, "1500m", "scaleDown", "Max");
    assert_eq!(replicas, [20, 10, 5, 2]);
    assert_eq!((times[2] - times[1], times[3] - times[2]), (60, 60));
    assert_eq!(run(20, "1500m", "scaleDown", "Min").0, [20, 16, 12, 8, 4, 2]);
    assert_eq!(run(20, "1500m", "scaleDown", "Disabled").0, [20]);
    let (replicas, times) = run(4, "16", "scaleUp", "Max");
    // While the four new pods start, only 10 are called for, and the window remembers that.
    assert_eq!(replicas, [4, 8, 10, 15, 20]);
    assert!(times[1] > 120, "{times:?}");
}

#[test]
fn without_metrics_only_the_bounds_hold_and_zero_switches_it_off() {
    for (replicas, expected) in [(1, &[1, 3][..]), (4, &[4]), (9, &[9, 5]), (0, &[0])] {
        let report =
            scaled(replicas, |own| own.with("spec.minReplicas", 3).with("spec.maxReplicas", 5)).run();
        assert_eq!((history(&report).0.as_slice(), &report.findings), (expected, &vec![]));
    }
}

#[test]
fn it_waits_while_metrics_are_down() {
    let play = scaled(2, |own| own).at("0s", "fail", "metrics").at("1h", "recover", "metrics");
    let (replicas, times) = history(&play.usage("1m", "deploy/web", total("3")).run());
    assert!(replicas == [2, 4] && (3600..=3615).contains(&times[1]), "{replicas:?} {times:?}");
}

#[test]
fn a_metric_that_cannot_be_read_lets_it_rise_but_not_fall() {
    let play = scaled(2, |own| {
        let cpu = own["spec"]["metrics"][0].clone();
        own.with("spec.metrics", json!([cpu, {"type": "External", "external": {}}]))
    });
    let report = play.usage("1m", "deploy/web", total("3")).usage("1h", "deploy/web", total("1m")).run();
    assert!(history(&report).0 == [2, 4] && report.assumes("never scales down"));
}

#[test]
fn utilisation_needs_a_request_and_an_average_value_does_not() {
    let run = |target: Value| {
        let metric = json!({"type": "Resource", "resource": {"name": "ephemeral-storage", "target": target}});
        scaled(2, |own| own.with("spec.metrics", json!([metric]))).usage("1m", "deploy/web", total("3")).run()
    };
    assert!(run(json!({"averageUtilization": 50})).finds("hpa-cannot-scale", "no ephemeral-storage request"));
    assert_eq!(run(json!({"averageValue": "1Gi"})).findings, []);
}

#[test]
fn the_older_versions_say_the_same() {
    let behavior = json!({"ScaleUp": {"Policies": [{"Type": "Pods", "Value": 1, "PeriodSeconds": 60}]}});
    let annotations = json!({"autoscaling.alpha.kubernetes.io/behavior": behavior.to_string()});
    let by_value = json!([{"type": "Resource", "resource": {"name": "cpu", "targetAverageValue": "500m"}}]);
    for (version, field, value) in [
        ("autoscaling/v1", "spec.targetCPUUtilizationPercentage", json!(50)),
        ("autoscaling/v2beta1", "spec.metrics", by_value),
    ] {
        let play = scaled(2, |own| {
            let own = own.with("apiVersion", version).with("metadata.annotations", annotations.clone());
            own.with("spec.metrics", json!([])).with(field, value)
        });
        assert_eq!(history(&play.usage("1m", "deploy/web", total("2")).run()).0, [2, 3, 4], "{version}");
    }
}

#[test]
fn with_bounds_that_the_api_would_refuse_it_scales_nothing_and_that_is_said() {
    for (field, value) in [("spec.minReplicas", json!(50)), ("spec.maxReplicas", Value::Null)] {
        let report =
            scaled(2, |own| own.with(field, value.clone())).usage("1m", "deploy/web", total("2")).run();
        assert!(report.running() == "web web" && report.assumes("it scales nothing"), "{field}");
    }
}
