//! The simulated API server's defaulting and admission against the real one, on the same random pods.

use std::collections::BTreeMap;

use holdfast_model::{Object, Time};
use holdfast_protocol::Settings;
use holdfast_sim::api::Api;
use holdfast_testkit::objects::*;
use holdfast_testkit::random::Dice;
use holdfast_testkit::{ControlPlane, linger};
use serde_json::{Value, json};

const NAMESPACES: u64 = 60;
const PODS_PER_NAMESPACE: u32 = 20;

/// Each must come up among the real refusals.
const REFUSALS: [&str; 9] = [
    "no PriorityClass",
    "integer value of priority",
    "PreemptionPolicy",
    "less than or equal to",
    "minimum",
    "maximum",
    "limit to request ratio",
    "must specify",
    "exceeded quota",
];

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn the_simulated_api_server_admits_as_the_real_one_does() {
    let plane = ControlPlane::start();
    let mut simulated = Api::new(Time::default(), &Settings::default());
    let runtime = object("node.k8s.io/v1", "RuntimeClass", "heavy")
        .with("handler", "heavy")
        .with("overhead.podFixed.cpu", "100m");
    let mut policies = vec![
        priority_class(5).with("globalDefault", true),
        priority_class(10),
        priority_class(20).with("preemptionPolicy", "Never"),
        runtime.with("scheduling", json!({"nodeSelector": {"sandbox": "yes"}, "tolerations": [{"key": "sandbox", "operator": "Exists"}]})),
    ];
    policies.extend((0..NAMESPACES).flat_map(namespace));
    for policy in &policies {
        plane.api.create(policy);
        simulated.create(converted(policy)).unwrap();
    }
    // The admission plugins read from caches.
    linger(2);

    let (mut admitted, mut refusals) = (0, Vec::new());
    for seed in 0..NAMESPACES {
        let dice = &mut Dice::new(seed);
        for number in 0..PODS_PER_NAMESPACE {
            let manifest =
                manifest(dice, &format!("pod-{number}")).with("metadata.namespace", format!("ns-{seed}"));
            match (plane.api.try_create(&manifest), simulated.create(converted(&manifest))) {
                (Ok(real), Ok(Object::Pod(ours))) => {
                    let Object::Pod(theirs) = converted(&real) else { unreachable!() };
                    assert_eq!(ours.spec, theirs.spec, "{manifest}");
                    assert_eq!(
                        real["status"]["qosClass"],
                        format!("{:?}", ours.spec.qos_class()),
                        "{manifest}"
                    );
                    admitted += 1;
                }
                (Err(real), Err(_)) => refusals.push(real.message),
                (real, ours) => panic!(
                    "for {manifest} under {:?}\nthe real server gives {real:?}\nand ours {ours:?}",
                    namespace(seed)
                ),
            }
        }
    }
    let seen: BTreeMap<_, _> =
        REFUSALS.map(|text| (text, refusals.iter().filter(|detail| detail.contains(text)).count())).into();
    println!("agreed on {admitted} pods admitted and {} refused; {seen:#?}", refusals.len());
    assert!(seen.values().all(|count| *count > 0) && admitted > refusals.len() / 2);
}

/// A namespace, perhaps with a LimitRange and a ResourceQuota.
fn namespace(seed: u64) -> Vec<Value> {
    let (dice, name) = (&mut Dice::new(!seed), format!("ns-{seed}"));
    let inside = |kind| object("v1", kind, "policy").with("metadata.namespace", name.as_str());
    let mut objects = vec![object("v1", "Namespace", &name)];
    if dice.chance(60) {
        let mut container = json!({"type": "Container"});
        for (path, quantity) in [
            ("min.cpu", "150m"),
            ("max.cpu", "1500m"),
            ("default.cpu", "600m"),
            ("defaultRequest.cpu", "300m"),
        ] {
            dice.maybe(35, &mut container, path, |_| quantity);
        }
        dice.maybe(40, &mut container, "default.memory", |_| "1Gi");
        dice.maybe(15, &mut container, "maxLimitRequestRatio.memory", |_| "2");
        let mut range = inside("LimitRange").with("spec.limits.0", container);
        dice.maybe(25, &mut range, "spec.limits.1", |dice| {
            dice.pick(&[
                json!({"type": "Pod", "max": {"memory": "2Gi"}}),
                json!({"type": "Pod", "min": {"cpu": "400m"}}),
            ])
        });
        objects.push(range);
    }
    if dice.chance(60) {
        let (entry, hard) = dice.pick(&[
            ("pods", "6"),
            ("count/pods", "8"),
            ("cpu", "4"),
            ("requests.memory", "4Gi"),
            ("limits.cpu", "5"),
            ("requests.example.com/gpu", "1"),
        ]);
        // No controller runs, so the status is written here. Admission keeps it up to date.
        let mut quota = inside("ResourceQuota")
            .with("spec.hard", json!({entry: hard}))
            .with("status", json!({"hard": {entry: hard}, "used": {entry: "0"}}));
        let scope = dice.pick(&[
            json!({"scopeName": "PriorityClass", "operator": "In", "values": ["p10"]}),
            json!({"scopeName": "NotTerminating", "operator": "Exists"}),
            json!({"scopeName": "NotBestEffort", "operator": "Exists"}),
            json!({"scopeName": "CrossNamespacePodAffinity", "operator": "Exists"}),
        ]);
        dice.maybe(40, &mut quota, "spec.scopeSelector.matchExpressions.0", |_| scope);
        objects.push(quota);
    }
    objects
}

fn manifest(dice: &mut Dice, name: &str) -> Value {
    let mut pod = dice.pod(name, 15);
    dice.maybe(45, &mut pod, "spec.containers.0.resources.limits.cpu", |dice| dice.pick(&["500m", "1", "2"]));
    dice.maybe(45, &mut pod, "spec.containers.0.resources.limits.memory", |dice| {
        dice.pick(&["1Gi", "1.5Gi", "3Gi"])
    });
    dice.maybe(10, &mut pod, "spec.containers.1", |_| json!({"name": "bare", "image": "bare"}));
    dice.maybe(8, &mut pod, "spec.resources.limits", |dice| {
        dice.pick(&[json!({"cpu": "2"}), json!({"cpu": "3", "memory": "2Gi"})])
    });
    dice.maybe(40, &mut pod, "spec.priorityClassName", |dice| {
        dice.pick(&["p10", "p10", "p10", "p20", "system-node-critical", "missing"])
    });
    dice.maybe(4, &mut pod, "spec.priority", |_| 10);
    dice.maybe(4, &mut pod, "spec.preemptionPolicy", |_| "Never");
    dice.maybe(10, &mut pod, "spec.runtimeClassName", |_| "heavy");
    dice.maybe(15, &mut pod, "spec.activeDeadlineSeconds", |_| 60);
    dice.maybe(15, &mut pod, "spec.terminationGracePeriodSeconds", |dice| dice.between(0, 90));
    dice.maybe(
        10,
        &mut pod,
        "spec.tolerations.0",
        |_| json!({"key": "node.kubernetes.io/not-ready", "operator": "Exists"}),
    );
    if dice.chance(8) {
        pod = pod
            .with("spec.hostNetwork", true)
            .with("spec.containers.0.ports", json!([{"containerPort": 8080}]));
    }
    pod
}
