//! Claims and volumes in the simulated cluster.

use holdfast_testkit::objects::*;
use serde_json::{Value, json};

use crate::{Outcome, Play, only_on, zoned};

fn database() -> Value {
    let template = claim("data", "", "1Gi").with("spec.storageClassName", Value::Null);
    workload("StatefulSet", &pod("db", "1")).with("spec.volumeClaimTemplates.0", template)
}

#[test]
fn a_claim_made_on_demand_ties_its_pod_to_the_zone() {
    let play = Play::of([zoned("a1", "2", "a"), database()])
        .at("5s", "apply", zoned("b1", "2", "b"))
        .at("10s", "drain", "node/a1");
    let report = play.run();
    assert!(
        report.why("db").contains("1 node(s) didn't match PersistentVolume's node affinity")
            && report.assumes("provisioned on demand")
    );
    assert_eq!(play.clone().at("2m", "apply", zoned("a2", "2", "a")).run().on("a2"), "db");
    assert_eq!(play.at("2m", "delete", "pvc/data-db-0").at("3m", "delete", "pod/db-0").run().on("b1"), "db");
}

#[test]
fn two_pods_are_never_given_the_same_volume() {
    let local = |name, node| {
        volume(name, "local", "1Gi").with("spec.nodeAffinity.required", nodes_with(HOSTNAME, node))
    };
    let users = ["a", "b", "c"]
        .into_iter()
        .flat_map(|name| [claim(name, "local", "1Gi"), pod(name, "1m").claiming(name)]);
    let cluster = [
        zoned("n1", "8", "a"),
        zoned("n2", "1", "a"),
        late_storage_class("local", "kubernetes.io/no-provisioner"),
        local("v1", "n1"),
        local("v2", "n2"),
    ];
    Play::of(cluster.into_iter().chain(users)).always(|report| {
        assert_eq!((report.running(), report.on("n1").len(), report.on("n2").len()), ("a b".into(), 1, 1));
        assert!(report.why("c").contains("2 node(s) didn't find available persistent volumes to bind"));
    });
}

#[test]
fn with_storage_in_the_input_a_missing_claim_is_missing() {
    let report = Play::of([
        zoned("n1", "1", "a"),
        late_storage_class("fast", "disk.test"),
        pod("app", "1m").claiming("typo"),
    ])
    .run();
    assert_eq!(report.why("app"), "0/1 nodes are available: persistentvolumeclaim \"typo\" not found.");
}

#[test]
fn preemption_frees_an_attachment_slot_or_an_exclusive_claim() {
    let limit = object("storage.k8s.io/v1", "CSINode", "n1")
        .with("spec.drivers.0", json!({"name": "disk.test", "allocatable": {"count": 1}}));
    let base = [
        zoned("n1", "8", "a"),
        late_storage_class("fast", "disk.test"),
        pod("bystander", "1").on("n1"),
        pod("holder", "1").priority(1).claiming("one"),
    ];
    let slots = base.iter().cloned().chain([limit, claim("one", "fast", "1Gi"), claim("two", "fast", "1Gi")]);
    let exclusive = base
        .iter()
        .cloned()
        .chain([claim("one", "fast", "1Gi").with("spec.accessModes.0", "ReadWriteOncePod")]);
    for (play, wanted) in [(Play::of(slots), "two"), (Play::of(exclusive), "one")] {
        play.at("10s", "apply", pod("p", "1").priority(100).claiming(wanted)).always(|report| {
            assert_eq!((report.victims(), report.running()), ("holder".into(), "bystander p".into()))
        });
    }
}

#[test]
fn a_read_write_once_volume_is_attached_to_one_node_at_a_time() {
    let cluster = [
        zoned("n1", "1", "a"),
        zoned("n2", "1", "a"),
        late_storage_class("fast", "disk.test"),
        claim("data", "fast", "1Gi"),
    ];
    let play = Play::of(cluster.into_iter().chain([pod("first", "1m").claiming("data").on("n1")])).at(
        "5s",
        "apply",
        only_on("n2", pod("second", "1m").claiming("data")),
    );
    assert_eq!(
        play.run().why("second"),
        "Multi-Attach error on n2: the ReadWriteOnce volume of claim data is in use on n1"
    );
    assert_eq!(play.at("1m", "delete", "pod/first").run().running(), "second");
}

#[test]
fn an_ephemeral_volume_gets_a_claim_of_its_own() {
    let ephemeral = json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim("", "fast", "1Gi")["spec"]}}});
    let play = Play::of([
        zoned("n1", "1", "a"),
        late_storage_class("fast", "disk.test"),
        deployment(2, &pod("web", "1m").with("spec.volumes.0", ephemeral)),
    ]);
    play.always(|report| assert_eq!(report.running(), "web web"));
}

#[test]
fn a_local_provisioners_volume_stays_on_its_node() {
    let class = late_storage_class("local", "rancher.io/local-path");
    let play = Play::of([
        zoned("n1", "2", "a"),
        class,
        database().with("spec.volumeClaimTemplates.0.spec.storageClassName", "local"),
    ]);
    assert_eq!(
        play.at("5s", "apply", zoned("n2", "2", "a")).at("10s", "drain", "node/n1").run().pending(),
        "db"
    );
}

#[test]
fn a_bound_volume_outlasts_its_deletion() {
    let cluster = [zoned("n1", "2", "a"), volume("disk", "", "1Gi"), claim("data", "", "1Gi")];
    let play =
        Play::of(cluster).at("5s", "delete", "pv/disk").at("10s", "apply", pod("db", "1").claiming("data"));
    assert_eq!(play.run().running(), "db");
}

#[test]
fn the_pod_of_an_unknown_owner_is_replaced_with_its_own_claim() {
    let member = |name, node| pod(name, "1").claiming(name).on(node).owned_by("Kafka", "k").stored();
    let play =
        Play::of([zoned("a1", "4", "a"), zoned("b1", "4", "b"), member("k-0", "a1"), member("k-1", "b1")]);
    let report = play.at("5s", "drain", "node/b1").run();
    assert!(report.on("a1") == "k" && report.why("k").contains("PersistentVolume's node affinity"));
}
