//! Input that was dumped from a cluster, alone and beside manifests.

use holdfast_testkit::objects::*;
use serde_json::{Value, json};

use crate::{Outcome, Play};

fn dumped_web(count: u32) -> impl Iterator<Item = Value> + Clone {
    (0..count).map(|number| {
        let pod =
            pod(&format!("web-abc-{number}"), "1").label("app", "web").label("pod-template-hash", "abc");
        pod.on("n1").owned_by("ReplicaSet", "web-abc").stored()
    })
}

#[test]
fn a_missing_node_and_owner_get_stand_ins() {
    let play = Play::of(dumped_web(2));
    let report = play.run();
    assert_eq!(
        (report.on("n1"), &report.pods[0].owners[..]),
        ("web web".into(), &["ReplicaSet/web-abc".to_owned(), "Deployment/web".to_owned()][..])
    );
    assert!(report.assumes("Node/n1: not in the input") && report.assumes("Deployment/web"));
    assert_eq!(play.clone().at("5s", "delete", "pod/web-abc-0").run().running(), "web web");
    assert_eq!(play.scale("5s", "deployment/web", 3).run().pending(), "web");
}

#[test]
fn dumped_pods_are_adopted_by_a_written_owner() {
    let web = workload("Deployment", &pod("web", "1"));
    for written in [web.clone(), web.with("spec.replicas", 3)] {
        let report = Play::of(dumped_web(3).chain([node("n1", "8"), written])).run();
        assert_eq!((report.running(), report.disruptions.len()), ("web web web".into(), 0));
        assert!(report.pods.iter().all(|pod| pod.key.name.starts_with("web-abc-")));
    }
}

#[test]
fn a_manifest_applied_over_a_stand_in_rolls_only_if_it_differs() {
    let applied = |cpu| {
        Play::of(dumped_web(2).chain([node("n1", "8")]))
            .at("5s", "apply", deployment(2, &pod("web", cpu)))
            .run()
    };
    assert!(applied("1").disruptions.is_empty() && applied("1").assumes("taken to be unchanged"));
    assert_eq!(applied("2").died_of("owner"), "web web");
}

#[test]
fn a_manifest_beside_its_dumped_object_is_applied_to_it_in_either_order() {
    let written = workload("StatefulSet", &pod("db", "1"));
    let with_defaults =
        written.clone().with("spec.replicas", 2).with("spec.template.spec.dnsPolicy", "ClusterFirst");
    let dumped =
        with_defaults.with("spec.template.spec.containers.0.resources.requests.cpu", "1000m").stored();
    let member = |name| {
        pod(name, "1")
            .label("app", "db")
            .label("controller-revision-hash", "db-1")
            .on("n1")
            .owned_by("StatefulSet", "db")
            .stored()
    };
    let changed = written.clone().with("spec.template.spec.containers.0.image", "app:2");
    for (manifest, died) in [(written, ""), (changed, "db db")] {
        for pair in [[dumped.clone(), manifest.clone()], [manifest.clone(), dumped.clone()]] {
            let report =
                Play::of(pair.into_iter().chain([node("n1", "8"), member("db-0"), member("db-1")])).run();
            assert_eq!((report.died_of("owner").as_str(), report.running().as_str()), (died, "db db"));
        }
    }
}

#[test]
fn stand_ins_add_no_pods_that_the_dump_did_not_have() {
    let daemon = pod("agent-x", "1m").on("n1").pinned_to("n1").owned_by("DaemonSet", "agent");
    let members = ["db-0", "db-2"].map(|name| pod(name, "1m").on("n1").owned_by("StatefulSet", "db"));
    let done = pod("task-x", "1m").on("n1").owned_by("Job", "task").with("status.phase", "Succeeded");
    let custom = pod("k-0", "1m").on("n1").owned_by("Kafka", "k").with("spec.priority", 7);
    let dump = members.into_iter().chain([daemon, done, custom]).map(Edit::stored);
    let play = Play::of(dump.chain([node("n1", "1"), node("n2", "1")]));
    assert_eq!(play.run().pods.len(), 5);
    assert_eq!(play.at("5s", "drain", "node/n1").run().on("n2"), "db db k");
}

#[test]
fn a_dump_is_taken_as_it_is_and_sets_time_0() {
    let leaving = |name, due: &str| {
        pod(name, "1")
            .on("n1")
            .with("metadata.deletionTimestamp", due)
            .with("metadata.deletionGracePeriodSeconds", 30)
    };
    let unready = pod("crashing", "1").on("n1").with("status", json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": "2026-03-01T12:00:00Z"}]}));
    let dump = [
        leaving("soon", "2026-03-01T12:00:20Z"),
        leaving("stuck", "2026-03-01T09:00:00Z"),
        unready,
        pod("kept", "1").with("spec.priority", 9).priority(77),
    ];
    let play = Play::of(dump.map(Edit::stored).into_iter().chain([node("n1", "3")]));
    assert_eq!(
        ["19s", "21s"].map(|time| play.clone().until(time).run().on("n1")),
        ["crashing soon stuck", "crashing kept stuck"]
    );
    let report = play.run();
    assert!(
        report.disruptions.is_empty()
            && report.assumes("Pod/stuck: past its deletion time")
            && report.assumes("PriorityClass/p77")
    );
}

#[test]
fn a_node_that_is_not_ready_or_under_pressure_takes_no_pods() {
    for (kind, status) in [("Ready", "Unknown"), ("Ready", "False"), ("DiskPressure", "True")] {
        let sick = node("n1", "1").with("status.conditions.0", json!({"type": kind, "status": status}));
        assert!(Play::of([sick, pod("web", "1m")]).run().why("web").contains("untolerated taint"), "{kind}");
    }
}
