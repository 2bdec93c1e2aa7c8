//! Random autoscaled clusters under restarts, outages and a lossy network.

use holdfast_model::Pod;
use holdfast_protocol::Cause;
use holdfast_sim::Faults;
use holdfast_testkit::random::{Dice, clusters};

use super::*;

const NAMES: [&str; 3] = ["a", "b", "c"];

fn random_workload(dice: &mut Dice, name: &str) -> [Value; 2] {
    let mut pod = limited(sized(name, "100m", "200Mi"), "memory", dice.pick(&["200Mi", "400Mi", "2Gi"]))
        .grace(dice.pick(&[0, 30, 120]));
    if dice.chance(20) {
        pod = pod.with(
            "spec.containers.0.resizePolicy.0",
            json!({"resourceName": "memory", "restartPolicy": "RestartContainer"}),
        );
    }
    let kind = dice.pick(&["Deployment", "StatefulSet"]);
    let autoscaler = vpa(name, name, dice.pick(&["Recreate", "Recreate", "InPlaceOrRecreate", "InPlace"]))
        .with("spec.targetRef.kind", kind)
        .with("spec.updatePolicy.minReplicas", dice.between(1, 2));
    let values = dice.pick(&["RequestsAndLimits", "RequestsAndLimits", "RequestsOnly"]);
    [
        workload(kind, &pod).with("spec.replicas", dice.between(1, 4)),
        with_policy(autoscaler, json!({"controlledValues": values})),
    ]
}

fn random_play(seed: u64) -> Play {
    let dice = &mut Dice::new(seed);
    let nodes: Vec<Value> = (0..dice.between(2, 3))
        .map(|number| {
            node(&format!("n{number}"), dice.pick(&["1", "2", "4"]))
                .with("status.allocatable.memory", dice.pick(&["3Gi", "8Gi"]))
        })
        .collect();
    let mut play = Play::of(nodes).until("3h");
    for name in NAMES {
        let objects = random_workload(dice, name);
        let usage =
            using(dice.pick(&["50m", "300m", "900m", "3"]), dice.pick(&["150Mi", "150Mi", "350Mi", "1Gi"]));
        play = play.usage("1m", &format!("{}/{name}", kind_of(&objects[0])), usage);
        play.objects.extend(objects);
    }
    let hard = dice.pick(&[json!({"requests.cpu": "3"}), json!({"limits.memory": "26Gi"})]);
    let range = json!([{"type": "Container", "max": {"memory": "2500Mi"}}]);
    for guard in [
        object("v1", "ResourceQuota", "team").with("spec.hard", hard),
        object("v1", "LimitRange", "most").with("spec.limits", range),
        budget("a", "maxUnavailable", 1),
        limit(json!({"pods": 2, "per": "5m"})),
    ] {
        play.objects.extend(dice.chance(40).then_some(guard));
    }
    for _ in 0..dice.between(0, 4) {
        // Just after a round, when its writes are under way.
        let start = dice.between(2, 20) * 60_000 + dice.between(0, 300);
        let [from, to] = [start, start + dice.pick(&[5_000, 200_000])].map(|millis| format!("{millis}ms"));
        play = match dice.pick(&["vpa", "vpa", "api-server", "metrics", "vpa-webhook"]) {
            "vpa" => play.at(&from, "restart", "vpa"),
            part => play.at(&from, "fail", part).at(&to, "recover", part),
        };
    }
    play.options.faults = dice
        .pick(&[Faults::default(), Faults { lost_requests: 0.05, lost_replies: 0.1, ..Faults::default() }]);
    play
}

/// Returns how many pods were evicted.
fn check(seed: u64) -> usize {
    let play = random_play(seed);
    let report = play.simulation().unwrap().run(seed).unwrap();
    assert_eq!(report.breaches, [], "seed {seed}");
    let evictions: Vec<_> =
        report.disruptions.iter().filter(|own| own.attribution.cause == Cause::Resize).collect();
    let is_late = |cause| {
        report
            .disruptions
            .iter()
            .any(|own| own.attribution.cause == cause && own.at.since(report.began).as_secs() > 150 * 60)
    };
    // Replicas that OOM kills keep down let another go only now and then.
    assert!(!is_late(Cause::Resize) || is_late(Cause::Oom), "seed {seed}: it does not rest");

    let wanted: usize =
        report.cluster.workloads().filter(|own| own.meta.owner.is_none()).map(|own| own.wanted()).sum();
    assert_eq!(
        report.pods.iter().filter(|pod| pod.node.is_some() && pod.phase != Phase::Failed).count(),
        wanted,
        "seed {seed}: a pod is missing or Pending"
    );
    // A pod that its kubelet has evicted stays, as Failed.
    for pod in report.cluster.all::<Pod>().filter(|pod| !pod.is_finished()) {
        let name = pod.meta.labels.get("app").unwrap();
        let advice = &report.vertical_status(name).recommendations[0];
        let is_short =
            advice.lower.iter().any(|(resource, lower)| pod.spec.requests().amount(resource) < lower);
        assert!(
            !is_short || !held(&report, name).is_empty(),
            "seed {seed}: {} is short, and nothing says why",
            pod.meta.key
        );
    }
    play.under_stock().until("20m").simulation().unwrap().run(seed).unwrap();
    evictions.len()
}

#[test]
fn every_replacement_finds_a_node_and_evictions_end_under_faults() {
    let seeds = 0..clusters(40);
    // In these, one workload grows into the quota of another, and an ordered set has OOM kills.
    let telling = [160, 176, 183];
    assert!(seeds.clone().chain(telling).map(check).sum::<usize>() > seeds.count());
}

#[test]
fn a_resize_that_gets_lost_is_sent_again_and_leads_to_no_eviction() {
    let mut play = starved(3, in_place(), []).until("2h");
    play.options.faults = Faults { lost_requests: 0.6, ..Faults::default() };
    play.always(|report| assert_eq!((cpu(report), report.times().len()), (vec![575; 3], 0)));
}

#[test]
fn the_largest_quantities_and_settings_break_nothing() {
    let huge = "9E";
    let pods =
        [limited(sized("web", "1m", "1"), "memory", huge), limited(sized("web", "0", "0"), "cpu", huge)];
    let policies =
        [json!({}), json!({"minAllowed": using(huge, huge)}), json!({"maxAllowed": using("0", "1")})];
    for (pod, policy) in pods.iter().flat_map(|pod| policies.iter().map(move |policy| (pod, policy))) {
        for autoscaler in [recreating(), in_place()] {
            let objects = nodes(2).chain([deployment(2, pod), with_policy(autoscaler, policy.clone())]);
            let play = Play::of(objects).usage("0s", "deployment/web", using("500m", "400Mi")).until("20m");
            let play = play.set("recommendation-margin-fraction", "1e30").set("eviction-tolerance", "1e30");
            assert_eq!(play.run().running(), "web web");
            play.under_stock().simulation().unwrap().run(0).unwrap();
        }
    }
}
