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

#[test]
fn so_it_does_for_pods_that_are_pinned_or_spread() {
    let pin = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]});
    let terms =
        "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms.0";
    for (field, rule) in [(terms, pin), ("spec.topologySpreadConstraints.0", hard_spread(ZONE, app("top")))] {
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
fn a_lesser_pod_does_not_take_room_while_preemptors_gather() {
    Play::of([node("n1", "3"), ranked("old", "2", 1).on("n1")])
        .at("1m", "apply", ranked("top", "3", 5))
        .at("60200ms", "apply", ranked("lesser", "1", 1))
        .always(|report| assert_eq!((report.victims(), report.running()), ("old".into(), "top".into())));
}
