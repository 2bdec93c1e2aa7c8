//! Pods that need victims at the same time.

use holdfast_testkit::objects::*;
use serde_json::json;

use crate::{Outcome, Play, only_on, zoned};

fn ranked(name: &str, cpu: &str, priority: i32) -> serde_json::Value {
    pod(name, cpu).priority(priority)
}

#[test]
fn one_large_victim_serves_two_pods_in_place_of_twenty_small_ones() {
    Play::of([
        node("n1", "6"),
        deployment(20, &ranked("small", "100m", 1)),
        deployment(1, &ranked("big", "4", 2)),
    ])
    .at("1m", "apply", deployment(2, &ranked("top", "2", 3)))
    .always(|report| assert_eq!(report.victims(), "big"));
}

const TERM: &str =
    "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms.0";

fn pin(node: &str) -> serde_json::Value {
    json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]})
}

#[test]
fn a_peer_does_not_take_the_only_node_of_a_pod_that_waits_for_its_batch() {
    Play::of([
        node("n1", "2"),
        node("n2", "1"),
        ranked("low-1", "1", 1).on("n1"),
        ranked("low-2", "1", 1).on("n2"),
    ])
    .at("1m", "apply", [ranked("pinned", "2", 3).with(TERM, pin("n1")), ranked("roaming", "1", 3)])
    .always(|report| assert_eq!(report.running(), "pinned roaming"));
}

#[test]
fn the_replicas_of_a_spread_each_take_the_one_victim_that_suffices() {
    let mut objects = Vec::new();
    for name in ["n1", "n2", "n3", "n4", "n5"] {
        objects.extend([zoned(name, "2", "a"), ranked(&format!("big-{name}"), "1", 1).on(name)]);
        objects.extend((0..10).map(|number| ranked(&format!("small-{name}-{number}"), "100m", 1).on(name)));
    }
    let top = ranked("top", "1", 3).with("spec.topologySpreadConstraints.0", hard_spread(ZONE, app("top")));
    Play::of(objects)
        .at("1m", "apply", deployment(5, &top))
        .always(|report| assert_eq!(report.disruptions.len(), 5));
}

#[test]
fn one_large_victim_also_serves_pods_that_are_pinned_or_spread() {
    for (field, rule) in
        [(TERM, pin("n1")), ("spec.topologySpreadConstraints.0", hard_spread(ZONE, app("top")))]
    {
        Play::of([
            zoned("n1", "6", "a"),
            deployment(20, &ranked("small", "100m", 1)),
            deployment(1, &ranked("big", "4", 2)),
        ])
        .at("1m", "apply", deployment(2, &ranked("top", "2", 3).with(field, rule)))
        .always(|report| {
            assert_eq!((report.victims(), report.running().matches("top").count()), ("big".into(), 2))
        });
    }
}

const PORT: &str = "spec.containers.0.ports.0";
const NEAR: &str = "spec.affinity.podAffinity.requiredDuringSchedulingIgnoredDuringExecution.0";
const APART: &str = "spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution.0";

fn port(number: u16) -> serde_json::Value {
    json!({"containerPort": 80, "hostPort": number})
}

fn term(of: &str) -> serde_json::Value {
    json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": app(of)})
}

#[test]
fn one_large_victim_also_serves_pods_with_host_ports_or_affinity() {
    let top = |name| ranked(name, "2", 3);
    let one_each = |one, other| vec![deployment(1, &one), deployment(1, &other)];
    for (preemptors, victims) in [
        (one_each(top("top-a").with(PORT, port(1)), top("top-b").with(PORT, port(2))), "big"),
        (one_each(top("top-a").with(PORT, port(1)), top("top-b").with(PORT, port(9))), "big tiny"),
        (vec![deployment(2, &top("top").with(NEAR, term("anchor")))], "big"),
        (vec![deployment(2, &top("top").with(NEAR, term("top")))], "big"),
        (vec![deployment(2, &top("top").with(APART, term("tiny")))], "big tiny"),
    ] {
        Play::of([
            zoned("n1", "6", "a"),
            deployment(20, &ranked("small", "100m", 1)),
            deployment(1, &ranked("big", "4", 2)),
            ranked("tiny", "0", 1).label("app", "tiny").with(PORT, port(9)).on("n1"),
            ranked("anchor", "0", 50).label("app", "anchor").on("n1"),
        ])
        .at("1m", "apply", preemptors)
        .always(|report| {
            assert_eq!((report.victims(), report.running().matches("top").count()), (victims.into(), 2))
        });
    }
}

#[test]
fn a_victim_whose_end_opens_a_whole_zone_is_enough_for_two() {
    let apart = json!({"topologyKey": ZONE, "labelSelector": app("tiny")});
    Play::of([
        zoned("n1", "6", "a"),
        zoned("n2", "2", "a"),
        ranked("tiny", "0", 1).label("app", "tiny").on("n1"),
        ranked("small", "2", 1).on("n1"),
        ranked("big", "4", 2).on("n1"),
    ])
    .at("1m", "apply", deployment(2, &ranked("top", "2", 3).with(APART, apart)))
    .always(|report| assert_eq!(report.victims(), "small tiny"));
}

#[test]
fn pods_with_one_host_port_take_the_least_of_its_holders() {
    let mut objects = Vec::new();
    for number in 0..60 {
        let (name, priority) = (format!("n{number}"), if number % 29 == 28 { 1 } else { 2 });
        let holder = ranked(&format!("holder-{number}"), "1", priority).with(PORT, port(9));
        objects.extend([node(&name, "8"), holder.on(&name)]);
    }
    Play::of(objects)
        .at("1m", "apply", deployment(2, &ranked("top", "1", 3).with(PORT, port(9))))
        .always(|report| assert_eq!(report.victims(), "holder-28 holder-57"));
}

#[test]
fn the_replicas_of_a_spread_share_one_large_victim_in_each_zone() {
    let mut objects = Vec::new();
    for zone in ["a", "b", "c"] {
        objects.extend([zoned(zone, "6", zone), ranked(&format!("big-{zone}"), "4", 2).on(zone)]);
        objects.extend((0..20).map(|number| ranked(&format!("small-{zone}{number}"), "100m", 1).on(zone)));
    }
    let top = ranked("top", "2", 3).with("spec.topologySpreadConstraints.0", hard_spread(ZONE, app("top")));
    Play::of(objects).at("1m", "apply", deployment(6, &top)).always(|report| {
        assert_eq!(
            (report.victims(), report.running().matches("top").count()),
            ("big-a big-b big-c".into(), 6)
        );
    });
}

#[test]
fn a_victim_is_spared_whose_replacement_would_only_preempt_in_turn() {
    // No budget covers `high`, but its replacement would break the one that its death was to keep.
    let residents = [deployment(2, &ranked("high", "1", 3)), deployment(4, &ranked("low", "1", 1))];
    Play::of([node("n1", "6"), budget("low", "minAvailable", 4)].into_iter().chain(residents))
        .at("1m", "apply", deployment(2, &ranked("top", "1", 5)))
        .always(|report| assert_eq!(report.victims(), "low low"));
}

#[test]
fn no_pod_takes_a_dearer_victim_so_that_a_lesser_one_can_have_its_node() {
    Play::of([
        node("n1", "1"),
        node("n2", "1"),
        ranked("cheap", "1", 1).on("n1"),
        ranked("dear", "1", 5).on("n2"),
    ])
    .at("1m", "apply", [ranked("high", "1", 50), ranked("lesser", "1", 3)])
    .always(|report| assert_eq!((report.victims(), report.running()), ("cheap".into(), "dear high".into())));
}

#[test]
fn a_lesser_pod_in_the_batch_keeps_no_urgent_pod_from_its_only_node() {
    Play::of([
        node("n1", "1"),
        node("n2", "1"),
        ranked("cheap", "1", 1).on("n1"),
        ranked("dear", "1", 2).on("n2"),
    ])
    .at(
        "1m",
        "apply",
        [ranked("any", "1", 50), only_on("n1", ranked("picky", "1", 50)), ranked("lesser", "1", 3)],
    )
    .always(|report| assert_eq!(report.running(), "any picky"));
}

#[test]
fn small_pods_leave_the_large_nodes_to_their_large_peers() {
    let mut objects = Vec::new();
    for number in 1..=3 {
        for (size, cpu, priority) in [("large", "2", 1), ("small", "1", 2)] {
            let name = format!("{size}-{number}");
            objects.extend([node(&name, cpu), ranked(&format!("on-{name}"), cpu, priority).on(&name)]);
        }
    }
    let urgent = [deployment(3, &ranked("a-slim", "1", 50)), deployment(3, &ranked("b-wide", "2", 50))];
    Play::of(objects).at("1m", "apply", urgent).always(|report| assert_eq!(report.pending(), ""));
}

#[test]
fn a_lesser_pod_does_not_take_room_while_preemptors_gather() {
    Play::of([node("n1", "3"), ranked("old", "2", 1).on("n1")])
        .at("1m", "apply", ranked("top", "3", 5))
        .at("60200ms", "apply", ranked("lesser", "1", 1))
        .always(|report| assert_eq!((report.victims(), report.running()), ("old".into(), "top".into())));
}
