use holdfast_protocol::Severity::Warning;
use holdfast_testkit::karpenter::*;
use holdfast_testkit::objects::*;
use serde_json::{Value, json};

use crate::{Expect, judged};

/// Four full nodes in two zones, launched this many hours apart.
fn cluster(pool: Value, hours: u32, web: &Value) -> Value {
    let machine = instance_type("m", 4, 0.2);
    let node = |number: u32| {
        let created = format!("2026-01-01T{:02}:00:00Z", number * hours);
        pool_node(&format!("n{number}"), &machine, ["a", "b"][number as usize % 2])
            .with("metadata.creationTimestamp", created)
    };
    json!([pool, (0..4).map(node).collect::<Value>(), deployment(4, web)])
}

#[test]
fn a_pod_pins_its_node_unless_it_ends_or_the_pool_has_a_deadline() {
    let kept =
        |value| pod("web", "3").with("metadata.annotations", json!({"karpenter.sh/do-not-disrupt": value}));
    let pool = || node_pool("default");
    judged(cluster(pool(), 1, &kept("true"))).has(
        "pod-pins-node",
        Warning,
        "Deployment/web",
        "NodePool default",
    );
    judged(cluster(pool(), 1, &kept("2h"))).lacks("pod-pins-node");
    judged(cluster(pool().with("spec.template.spec.terminationGracePeriod", "1h"), 1, &kept("true")))
        .lacks("pod-pins-node");
    judged(json!([pool(), workload("Job", &kept("true"))])).lacks("pod-pins-node");
}

#[test]
fn nodes_that_were_launched_together_expire_together() {
    let (pool, web) = (node_pool("default"), pod("web", "3"));
    judged(cluster(pool.clone(), 0, &web)).has(
        "nodes-expire-together",
        Warning,
        "NodePool/default",
        "4 of its 4 nodes",
    );
    judged(cluster(pool.clone(), 1, &web)).lacks("nodes-expire-together");
    judged(cluster(pool.with("spec.template.spec.expireAfter", "Never"), 0, &web))
        .lacks("nodes-expire-together");
}

#[test]
fn limits_must_have_room_for_a_lost_zone() {
    let limited =
        |cpu| judged(cluster(node_pool("default").with("spec.limits.cpu", cpu), 1, &pod("web", "3")));
    limited("18").has("limits-strand-a-zone", Warning, "NodePool/default", "need 4 more cpu");
    limited("24").lacks("limits-strand-a-zone");
}
