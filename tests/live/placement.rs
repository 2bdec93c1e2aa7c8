//! The placement engine against the real kube-scheduler, on the same random clusters.
//!
//! For each pod they must agree on whether it fits. If it does, the real choice must be a node that
//! we score highest; if not, both must count the same reasons.

use std::collections::BTreeMap;

use holdfast_model::{Kind, Object};
use holdfast_placement::{Engine, NodeId};
use holdfast_testkit::objects::*;
use holdfast_testkit::random::{APPS, Dice, clusters};
use holdfast_testkit::{Client, ControlPlane, eventually};
use serde_json::{Value, json};

use crate::condition;

const PROBES_PER_CLUSTER: u32 = 40;
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const KINDS: [Kind; 10] = [
    Kind::Pod,
    Kind::Node,
    Kind::Service,
    Kind::PersistentVolumeClaim,
    Kind::PersistentVolume,
    Kind::StorageClass,
    Kind::CSINode,
    Kind::CSIDriver,
    Kind::CSIStorageCapacity,
    Kind::VolumeAttachment,
];
const BOUND_CLAIMS: u32 = 6;
const LATE_CLAIMS: u32 = 4;

/// Each must come up, or the clusters are too tame to prove anything.
const REASONS: [&str; 20] = [
    "were unschedulable",
    "untolerated taint",
    "Pod's node affinity/selector",
    "free ports",
    "Too many pods",
    "Insufficient cpu",
    "Insufficient memory",
    "Insufficient ephemeral-storage",
    "Insufficient example.com/gpu",
    "ReadWriteOncePod",
    "max volume count",
    "PersistentVolume's node affinity",
    "available persistent volumes",
    "enough free storage",
    "volume zone",
    "missing required label",
    "topology spread constraints",
    "pod affinity rules",
    "match pod anti-affinity rules",
    "existing pods anti-affinity rules",
];

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn the_engine_agrees_with_kube_scheduler() {
    let clusters = clusters(30);
    let plane = ControlPlane::start();
    let api = &plane.api;
    api.create_all(&Dice::namespaces());
    api.create(
        &object("node.k8s.io/v1", "RuntimeClass", "heavy")
            .with("handler", "heavy")
            .with("overhead.podFixed.cpu", "600m"),
    );
    let (mut placed, mut messages) = (0, Vec::new());
    for seed in 0..clusters {
        let dice = &mut Dice::new(seed);
        let nodes = build_cluster(api, dice);
        // Started afresh, the scheduler has seen the whole cluster before its first pod.
        let scheduler = plane.stock_scheduler();
        for number in 0..PROBES_PER_CLUSTER + LATE_CLAIMS {
            let late_claim = number.checked_sub(PROBES_PER_CLUSTER).map(|index| format!("late-{index}"));
            let probe = probe(dice, &format!("probe-{number}"), &nodes, late_claim.as_deref());
            match compare(api, &probe, seed) {
                Some(message) => messages.push(message),
                // With nothing to finish the binding, the scheduler now holds room that we cannot see.
                None if late_claim.is_some() => {
                    placed += 1;
                    break;
                }
                None => {
                    placed += 1;
                    // Most pods leave again, so that the cluster does not just fill up.
                    if dice.chance(70) {
                        api.delete(&probe, Some(0)).unwrap();
                    }
                }
            }
        }
        drop(scheduler);
        KINDS.into_iter().for_each(|kind| api.clear(kind));
    }
    let seen: BTreeMap<_, _> = REASONS
        .map(|reason| (reason, messages.iter().filter(|detail| detail.contains(reason)).count()))
        .into();
    println!(
        "{clusters} clusters: agreed on {placed} pods that fit and {} that did not; {seen:#?}",
        messages.len()
    );
    assert!(seen.values().all(|count| *count > 0) && placed > messages.len() / 4);
}

/// Returns the names of the nodes.
fn build_cluster(api: &Client, dice: &mut Dice) -> Vec<String> {
    let nodes: Vec<String> = (0..dice.between(3, 7)).map(|number| format!("n{number}")).collect();
    for name in &nodes {
        api.create(&dice.node(name));
        let driver =
            json!({"name": "disk.test", "nodeID": name, "allocatable": {"count": dice.between(1, 3)}});
        api.create(&object("storage.k8s.io/v1", "CSINode", name).with("spec.drivers.0", driver));
    }
    let service = object("v1", "Service", "front")
        .with("spec", json!({"selector": {"app": dice.pick(&APPS)}, "clusterIP": "None"}));
    api.create(&service.with("metadata.namespace", "red"));
    add_storage(api, dice, &nodes);
    for number in 0..dice.between(3, 10) {
        let mut pod =
            with_bound_claim(dice.pod(&format!("resident-{number}"), 15), dice).on(&dice.pick(&nodes));
        dice.maybe(25, &mut pod, "status", resizing);
        dice.maybe(8, &mut pod, "status.phase", |_| "Succeeded");
        let pod = api.create(&pod);
        if dice.chance(15) {
            api.delete(&pod, Some(3600)).unwrap();
        }
    }
    nodes
}

fn resizing(dice: &mut Dice) -> Value {
    let [applied, allocated] = [(); 2].map(|()| json!({"cpu": dice.pick(&["50m", "900m", "2"])}));
    let container = json!({"name": "main", "image": "", "imageID": "", "ready": true, "restartCount": 0,
        "resources": {"requests": applied}, "allocatedResources": allocated});
    let pending = json!({"type": "PodResizePending", "status": "True", "reason": dice.pick(&["Infeasible", "Deferred"])});
    json!({"containerStatuses": [container], "conditions": [pending]})
}

fn add_storage(api: &Client, dice: &mut Dice, nodes: &[String]) {
    let zone = |dice: &mut Dice| dice.pick(&["a", "b", "c"]);
    let in_red = |object: Value| object.with("metadata.namespace", "red");
    let mut dynamic = late_storage_class("dynamic", "disk.test");
    dice.maybe(
        50,
        &mut dynamic,
        "allowedTopologies.0.matchLabelExpressions.0",
        |dice| json!({"key": ZONE, "values": [zone(dice)]}),
    );
    api.create_all(&[dynamic, late_storage_class("static", "kubernetes.io/no-provisioner")]);
    api.create(
        &object("storage.k8s.io/v1", "CSIDriver", "disk.test").with("spec.storageCapacity", dice.chance(60)),
    );
    let pool =
        in_red(object("storage.k8s.io/v1", "CSIStorageCapacity", "pool")).with("storageClassName", "dynamic");
    api.create(
        &pool.with("capacity", "2Gi").with("nodeTopology", json!({"matchLabels": {ZONE: zone(dice)}})),
    );

    for number in 0..BOUND_CLAIMS {
        let (name, mode) =
            (format!("bound-{number}"), dice.pick(&["ReadWriteOnce", "ReadWriteOnce", "ReadWriteOncePod"]));
        let mut volume =
            volume(&name, "dynamic", "1Gi").with("spec.claimRef", json!({"namespace": "red", "name": name}));
        dice.maybe(40, &mut volume, "spec.nodeAffinity.required", |dice| nodes_with(ZONE, zone(dice)));
        dice.maybe(30, &mut volume, "metadata.labels", |dice| json!({dice.pick(&[ZONE, "failure-domain.beta.kubernetes.io/zone"]): dice.pick(&["a", "b__c"])}));
        let claim = in_red(claim(&name, "dynamic", "1Gi"))
            .with("spec.volumeName", name.as_str())
            .with("spec.accessModes.0", mode);
        api.create_all(&[
            volume,
            claim.with("metadata.annotations", json!({"pv.kubernetes.io/bind-completed": "yes"})),
        ]);
    }
    let attached = json!({"attacher": "disk.test", "nodeName": dice.pick(nodes), "source": {"persistentVolumeName": "bound-0"}});
    api.create(&object("storage.k8s.io/v1", "VolumeAttachment", "lingering").with("spec", attached));
    for number in 0..LATE_CLAIMS {
        let volume = volume(&format!("free-{number}"), "static", dice.pick(&["1Gi", "1Gi", "3Gi"]))
            .with("status.phase", "Available");
        api.create(&volume.with("spec.nodeAffinity.required", nodes_with(HOSTNAME, &dice.pick(nodes))));
        api.create(&in_red(claim(
            &format!("late-{number}"),
            dice.pick(&["static", "dynamic"]),
            dice.pick(&["1Gi", "3Gi", "3Gi"]),
        )));
    }
}

fn with_bound_claim(pod: Value, dice: &mut Dice) -> Value {
    match pod["metadata"]["namespace"] == "red" && dice.chance(35) {
        true => pod.claiming(&format!("bound-{}", dice.between(0, BOUND_CLAIMS - 1))),
        false => pod,
    }
}

fn probe(dice: &mut Dice, name: &str, nodes: &[String], late_claim: Option<&str>) -> Value {
    if let Some(claim) = late_claim {
        return pod(name, "0").with("metadata.namespace", "red").claiming(claim);
    }
    let mut pod = with_bound_claim(dice.pod(name, 25), dice);
    dice.maybe(10, &mut pod, "spec.runtimeClassName", |_| "heavy");
    // With one node to go to, the verdict is about that very node.
    dice.maybe(15, &mut pod, "spec.nodeSelector", |dice| json!({HOSTNAME: dice.pick(nodes)}));
    pod
}

/// Gives the pod to both. Returns the reasons, if it fits nowhere.
fn compare(api: &Client, probe: &Value, seed: u64) -> Option<String> {
    let mut engine = Engine::default();
    for kind in KINDS.into_iter().chain([Kind::Namespace]) {
        api.list(kind).iter().for_each(|object| drop(engine.put(converted(object))));
    }
    let created = api.create(probe);
    let Object::Pod(pod) = converted(&created) else { unreachable!() };
    let trial = &mut engine.trial();
    let fit = trial.prepare(&pod).unwrap();
    let fitting: Vec<NodeId> =
        trial.node_ids().iter().copied().filter(|node| trial.fits(&fit, *node)).collect();
    let scores: BTreeMap<String, i64> = trial
        .scores(&fit, &fitting)
        .into_iter()
        .zip(&fitting)
        .map(|(score, node)| (trial.node_info(*node).name.to_string(), score))
        .collect();

    match eventually("kube-scheduler has decided", || real_verdict(api, &created)) {
        Ok(node) => {
            assert!(
                scores.contains_key(&node),
                "seed {seed}: we do not let {probe} onto {node}, only {scores:?}"
            );
            assert_eq!(
                scores.get(&node),
                scores.values().max(),
                "seed {seed}: {probe} went to {node}, against {scores:?}"
            );
            None
        }
        Err(message) => {
            assert!(scores.is_empty(), "seed {seed}: we let {probe} onto {scores:?}, but: {message}");
            let ours = trial.diagnose(&fit).to_string();
            assert!(
                message.starts_with(&ours),
                "seed {seed}: for {probe} we say\n{ours}\nbut kube-scheduler says\n{message}"
            );
            api.delete(&created, Some(0)).unwrap();
            Some(ours)
        }
    }
}

/// The node or the message. For a claim that binds late, the node shows on the claim or on its volume.
fn real_verdict(api: &Client, pod: &Value) -> Option<Result<String, String>> {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let pod = api.get(pod);
    let by_claim = || {
        let name = pod["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"]
            .as_str()
            .filter(|name| name.starts_with("late"))?;
        let claim = api.get(&claim(name, "", "").with("metadata.namespace", "red"));
        let reserved = api
            .list(Kind::PersistentVolume)
            .into_iter()
            .find(|volume| volume["spec"]["claimRef"]["name"] == name);
        let host = reserved.as_ref().and_then(|volume| {
            volume.pointer("/spec/nodeAffinity/required/nodeSelectorTerms/0/matchExpressions/0/values/0")
        });
        text(host.unwrap_or(&claim["metadata"]["annotations"][SELECTED_NODE]))
    };
    let scheduled = condition(&pod, "PodScheduled");
    text(&pod["spec"]["nodeName"]).or_else(by_claim).map(Ok).or_else(|| text(&scheduled["message"]).map(Err))
}
