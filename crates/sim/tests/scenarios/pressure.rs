//! Kubelets under memory and disk pressure.

use holdfast_model::Node;

use super::*;

const STORAGE: &str = "ephemeral-storage";

fn small(name: &str) -> Value {
    node(name, "4")
        .with("status.allocatable.memory", "8Gi")
        .with("status.allocatable.ephemeral-storage", "20Gi")
}

fn asking(name: &str, memory: &str) -> Value {
    pod(name, "100m").with("spec.containers.0.resources.requests.memory", memory)
}

fn memory(amount: &str) -> Value {
    json!({"memory": amount})
}

fn is_tainted(report: &Report, taint: &str) -> bool {
    report.cluster.named::<Node>("n1").unwrap().has_taint(&format!("node.kubernetes.io/{taint}"))
}

fn in_order(report: &Report) -> Vec<&str> {
    report.disruptions.iter().map(|own| own.subject.key.name.as_str()).collect()
}

#[test]
fn the_threshold_is_allocatable_and_the_taint_outlasts_it_by_the_transition_period() {
    let play = |peak| {
        Play::of([small("n1"), asking("greedy", "1Gi").on("n1"), asking("modest", "4Gi").on("n1")])
            .usage("0s", "pod/greedy", memory("5Gi"))
            .usage("65s", "pod/modest", memory(peak))
    };
    assert!(play("3Gi").run().disruptions.is_empty());
    let over = play("3073Mi");
    let report = over.clone().until("6m").run();
    assert_eq!((report.died_of("node-pressure"), report.times()), ("greedy".to_owned(), vec![70]));
    assert!(report.why("greedy").starts_with("Evicted: The node was low on resource: memory"));
    assert!(
        report.finds("node-pressure", "Pod/greedy uses more memory")
            && is_tainted(&report, "memory-pressure")
    );
    assert!(!is_tainted(&over.clone().until("6m20s").run(), "memory-pressure"));
    let brief = over.set("eviction-pressure-transition-period", "1m").until("2m20s");
    assert!(!is_tainted(&brief.run(), "memory-pressure"));
}

#[test]
fn victims_go_by_excess_then_priority_then_amount_and_never_a_critical_pod() {
    let critical = asking("critical", "1Gi").with("spec.priorityClassName", "system-node-critical");
    let pods = [
        (asking("within", "2Gi"), "1Gi"),
        (asking("dear", "100Mi").priority(5), "1Gi"),
        (asking("little", "100Mi").priority(1), "200Mi"),
        (asking("much", "100Mi").priority(1), "500Mi"),
        (critical, "9Gi"),
    ];
    let mut play = Play::of(pods.iter().map(|(pod, _)| pod.clone().on("n1")).chain([small("n1")]));
    for (pod, used) in &pods {
        play = play.usage("0s", &format!("pod/{}", name_of(pod)), memory(used));
    }
    let report = play.run();
    assert_eq!(in_order(&report), ["much", "little", "dear", "within"]);
    assert!(report.running() == "critical" && is_tainted(&report, "memory-pressure"));
}

#[test]
fn a_workload_that_fits_no_node_is_evicted_again_and_again_whatever_its_budget() {
    let objects = [small("n1"), deployment(1, &asking("cache", "256Mi")), budget("cache", "minAvailable", 1)];
    let play = Play::of(objects).usage("10m", "deploy/cache", memory("12Gi"));
    for report in [play.run(), play.under_stock().run()] {
        assert!(report.finds("loop-evict-reschedule", "n1 was low on memory"), "{:?}", report.findings);
        assert!(report.finds("workload-at-zero", "n1 was low on memory"), "{:?}", report.findings);
        assert!(report.finds("workload-at-zero", "other outages"));
        assert!(report.times().windows(2).all(|pair| pair[1] - pair[0] >= 300));
    }
}

#[test]
fn a_full_disk_evicts_and_a_pods_own_limit_does_so_without_pressure() {
    let play = |pod: Value, used| {
        Play::of([small("n1"), pod.on("n1")]).usage("1m", "pod/logs", json!({STORAGE: used}))
    };
    let full = play(pod("logs", "1"), "21Gi").until("2m").run();
    assert!(full.died_of("node-pressure") == "logs" && is_tainted(&full, "disk-pressure"));
    let limited = pod("logs", "1").with("spec.containers.0.resources.limits", json!({STORAGE: "1Gi"}));
    let over = play(limited.clone(), "2Gi").until("2m").run();
    assert!(over.died_of("node-pressure") == "logs" && !is_tainted(&over, "disk-pressure"));
    assert!(over.finds("storage-limit-exceeded", "limit of 1Gi"));
    assert!(play(limited, "1Gi").run().disruptions.is_empty());
}

#[test]
fn a_node_of_unknown_size_is_never_short() {
    let no_disk =
        Play::of([node("n1", "4"), pod("web", "1").on("n1")]).usage("0s", "pod/web", json!({STORAGE: "1Ti"}));
    let no_node = Play::of([asking("web", "1Gi").on("n1")]).usage("0s", "pod/web", memory("2Gi"));
    for report in [no_disk.run(), no_node.run()] {
        assert!(report.disruptions.is_empty() && report.assumes("never runs short"));
    }
}

#[test]
fn a_dumped_condition_rejects_pods_until_the_node_recovers() {
    let idle = |name| pod(name, "0").with("spec.containers.0.resources", json!({}));
    let tolerant = idle("tolerant").with("spec.tolerations.0", json!({"operator": "Exists"}));
    let critical = idle("critical").with("spec.priorityClassName", "system-cluster-critical");
    let pods = [idle("idle"), tolerant, critical, pod("burstable", "1")].map(|pod| pod.on("n1"));
    for (condition, running) in
        [("MemoryPressure", "burstable critical old tolerant"), ("DiskPressure", "critical old")]
    {
        let sick = small("n1").with("status.conditions.0", json!({"type": condition, "status": "True"}));
        let play = Play::of([sick, idle("old").on("n1")]).at("1h", "apply", pods.to_vec());
        let report = play.run();
        assert_eq!(report.running(), running);
        assert!(report.why("idle").contains(&format!("The node had condition: [{condition}]")));
        assert_eq!(play.at("1m", "recover", "node/n1").run().in_phase(Phase::Failed), "");
    }
}
