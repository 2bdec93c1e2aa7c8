//! Loops that are confined to namespaces. Each play is also run unconfined, where the pods outside are touched.

use holdfast_sim::Report;
use holdfast_testkit::objects::*;
use serde_json::{Value, json};

use crate::{Outcome, Play, nodes};

fn in_shop(object: Value) -> Value {
    object.with("metadata.namespace", "shop")
}

fn confined_and_not<T>(play: Play, outcome: impl Fn(&Report) -> T) -> [T; 2] {
    [play.clone().set("namespaces", "shop, other").run(), play.run()].each_ref().map(outcome)
}

#[test]
fn the_scheduler_places_and_preempts_no_pod_outside() {
    let cheap_outside = [pod("outside", "2").on("n1"), in_shop(pod("inside", "2").priority(1).on("n1"))];
    let play = Play::of(nodes(1).chain(cheap_outside)).at(
        "1s",
        "apply",
        [in_shop(pod("urgent", "2").priority(5)), pod("stranger", "0")],
    );
    let outcomes =
        confined_and_not(play, |report| format!("{} died; {} waits", report.victims(), report.pending()));
    assert_eq!(outcomes, ["inside died; stranger waits", "outside died;  waits"]);
}

#[test]
fn node_lifecycle_evicts_no_pod_outside() {
    let pods = [pod("outside", "1").on("n1"), in_shop(pod("inside", "1").on("n1"))];
    let play = Play::of(nodes(3).chain(pods)).at("1s", "fail", "node/n1");
    assert_eq!(confined_and_not(play, |report| report.died_of("taint")), ["inside", "inside outside"]);
}

#[test]
fn the_vertical_autoscaler_sizes_no_pod_outside() {
    let objects = [deployment(2, &pod("web", "100m").on("n1")), vpa("web", "web", "InPlaceOrRecreate")];
    let play = Play::of(nodes(1).chain(objects))
        .usage("0s", "deployment/web", json!({"cpu": 1, "memory": "1Gi"}))
        .until("1h");
    assert_eq!(confined_and_not(play, |report| report.resizes.is_empty()), [true, false]);
}

#[test]
fn the_autoscaler_adds_no_node_for_a_pod_outside_and_removes_none_that_has_one() {
    let wanting = Play::of([node_group("x", 0, 3, 0), pod("outside", "1")]);
    assert_eq!(confined_and_not(wanting, |report| report.scale_ups.len()), [0, 1]);

    let movable = pod("outside", "100m")
        .on("x-1")
        .with("metadata.annotations", json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}));
    let idle = Play::of(nodes(1).chain([node_group("x", 0, 3, 1), movable]));
    assert_eq!(confined_and_not(idle, |report| report.died_of("scale-down")), ["", "outside x-1"]);
}
