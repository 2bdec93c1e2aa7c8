//! Clusters whose nodes come from NodePools, under the same faults.

use holdfast_model::karpenter::{CONSOLIDATING, NodeClaim};
use holdfast_model::{Kind, Node, Pod};
use holdfast_protocol::Cause;
use holdfast_sim::{Ending, Report};
use holdfast_testkit::karpenter::*;
use holdfast_testkit::objects::*;
use holdfast_testkit::random::{Dice, seeds};
use rayon::prelude::*;
use serde_json::{Value, json};

use super::{CALM_FROM, SLICE, faults, narrate};
use crate::Play;
use crate::karpenter::annotated;

fn random_pod(dice: &mut Dice, name: &str) -> Value {
    let pod =
        pod(name, dice.pick(&["100m", "250m", "500m", "1", "1500m", "3"])).grace(dice.pick(&[1, 30, 90]));
    let term = json!({"topologyKey": HOSTNAME, "labelSelector": app(name)});
    match dice.between(0, 11) {
        0 | 1 => pod.with("spec.topologySpreadConstraints.0", hard_spread(ZONE, app(name))),
        2 => pod.with("spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution.0", term),
        3 => pod.with("spec.nodeSelector", json!({ZONE: dice.pick(&["a", "b"])})),
        4 => annotated(pod, "karpenter.sh/do-not-disrupt", dice.pick(&["true", "12m"])),
        5 => pod.with("spec.containers.0.ports.0", json!({"containerPort": 80, "hostPort": 8080})),
        _ => pod,
    }
}

fn random(dice: &mut Dice) -> Play {
    let mut sized = |cores: u32| {
        let instance_type =
            instance_type(&format!("m-{cores}"), cores, f64::from(cores * dice.between(35, 60)) / 1000.0);
        instance_type.with("available", if cores < 8 { dice.pick(&[0, 2, 99, 99, 99, 99]) } else { 999 })
    };
    let pool = node_pool("default").with("spec.disruption.budgets.0.nodes", "10%");
    let mut play =
        Play::of([catalog([2, 4, 8, 16].map(&mut sized)), workload("DaemonSet", &pod("logs", "100m"))]);
    play.objects.push(pool.with("spec.disruption.budgets.0.nodes", dice.pick(&["10%", "1", "3", "100%"])));
    if dice.pick(&[false, true]) {
        play.objects.push(node_pool("reserved").with("spec.weight", 10).with("spec.limits.cpu", "8"));
    }
    for name in (0..dice.between(3, 10)).map(|number| format!("app{number}")) {
        let (pod, replicas) = (random_pod(dice, &name), dice.pick(&[1, 1, 2, 3, 6, 12]));
        let kind = dice.pick(&["Deployment", "Deployment", "Deployment", "StatefulSet"]);
        play.objects.push(workload(kind, &pod).with("spec.replicas", replicas));
        play.objects
            .extend((replicas > 1 && dice.pick(&[false, true])).then(|| budget(&name, "maxUnavailable", 1)));
        for _ in 0..dice.between(0, 2) {
            let at = format!("{}s", dice.between(90, CALM_FROM - 400));
            play = play.scale(&at, &format!("{kind}/{name}"), dice.between(1, replicas + 2));
        }
    }
    if dice.pick(&[false, true]) {
        let from = dice.between(1, CALM_FROM - 200);
        let to = from + dice.pick(&[3, 20, 90]);
        play =
            play.at(&format!("{from}s"), "fail", "api-server").at(&format!("{to}s"), "recover", "api-server");
    }
    let play = play.set("keeps-kube-scheduler", dice.pick(&["false", "true"]));
    faults::in_the_loops(play.set("consolidate-after", dice.pick(&["20s", "2m", "5m"])), dice)
}

fn check(report: &Report) -> Result<(), String> {
    let ensure = |holds: bool, what: &str| if holds { Ok(()) } else { Err(what.to_owned()) };
    ensure(report.breaches.is_empty(), &format!("{:?}", report.breaches.first()))?;
    ensure(matches!(report.ending, Ending::Settled(_)), "it does not settle")?;
    let store = &report.cluster;
    ensure(store.all::<Pod>().all(|pod| pod.is_ready() || pod.is_daemon()), "a pod is left without a node")?;
    ensure(store.all::<Pod>().all(|pod| pod.release.is_none()), "a pod is left released")?;
    ensure(!store.all::<Node>().any(|node| node.has_taint(CONSOLIDATING)), "a node is left tainted")?;
    ensure(store.all::<NodeClaim>().count() == report.nodes.len(), "a NodeClaim is left without a node")?;
    let is_used = |node: &std::sync::Arc<Node>| {
        store.all::<Pod>().any(|pod| !pod.is_daemon() && pod.node.as_ref() == Some(node.meta.name()))
    };
    ensure(store.all::<Node>().all(is_used), "a node is left empty")?;
    let is_by_karpenter = |death: &holdfast_protocol::Disruption| {
        death.attribution.actor == "karpenter"
            && death.subject.owners.last().is_none_or(|owner| owner != "DaemonSet/logs")
    };
    ensure(!report.disruptions.iter().any(is_by_karpenter), "Karpenter has had to evict a pod")?;
    let is_moved = |death: &&holdfast_protocol::Disruption| {
        death.attribution.actor == "holdfast/autoscaler"
            && death.attribution.cause == Cause::ScaleDown
            && death.subject.kind == Kind::Pod
    };
    ensure(
        report.disruptions.iter().filter(is_moved).count() <= 2 * report.pods.len(),
        "pods are moved again and again",
    )
}

#[test]
fn the_promises_hold_and_the_pools_come_to_rest() {
    let judge = |seed| {
        let play = random(&mut Dice::new(seed));
        let report = play.simulation().unwrap().run(seed).unwrap();
        if seeds(SLICE).count() == 1 {
            narrate(&play, &report);
        }
        let removed = report.disruptions.iter().filter(|death| death.subject.kind == Kind::Node).count();
        check(&report).map(|()| removed).map_err(|problem| format!("seed {seed}: {problem}"))
    };
    let outcomes: Vec<_> = seeds(SLICE).into_par_iter().map(judge).collect();
    let failures: Vec<&str> = outcomes.iter().filter_map(|own| Some(own.as_ref().err()?.as_str())).collect();
    assert!(failures.is_empty(), "{} of {} failed:\n{}", failures.len(), outcomes.len(), failures.join("\n"));
    let removed: usize = outcomes.iter().flatten().sum();
    println!("{} seeds: {removed} nodes consolidated", outcomes.len());
    assert!(removed > outcomes.len() / 2 || outcomes.len() < SLICE as usize, "too little is consolidated");
}

/// In this cluster, kube-scheduler spoils the same move each time that it is tried.
#[test]
fn a_move_that_keeps_failing_after_evictions_is_not_tried_for_ever() {
    let report = random(&mut Dice::new(1658)).simulation().unwrap().run(1658).unwrap();
    assert_eq!(check(&report), Ok(()));
    assert!(
        report.nodes.iter().any(|node| node.kept.as_ref().is_some_and(|why| why.contains("after evictions")))
    );
}
