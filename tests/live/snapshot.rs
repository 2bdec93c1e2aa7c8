//! `holdfast snapshot` of a cluster that stock components run.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use holdfast_model::Kind;
use holdfast_testkit::objects::*;
use holdfast_testkit::{ControlPlane, Kubelet, LIMITED, wait_until};
use serde_json::{Value, json};

use crate::{HOLDFAST, condition, printed, ready_node};

const ROLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/snapshot.yaml");

fn web(password: &str) -> Value {
    let env = json!({"name": "PASSWORD", "value": password});
    deployment(3, &pod("web", "500m").with("spec.containers.0.env.0", env))
}

fn simulated(plane: &ControlPlane, files: &[&str]) -> Value {
    let files = files.iter().map(|file| plane.path(file));
    let output =
        Command::new(HOLDFAST).args(["simulate", "--policy=stock", "-o=json"]).args(files).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn places(pods: &[Value], name: &str, node: &str) -> BTreeSet<String> {
    pods.iter().map(|pod| format!("{} {}", pod.pointer(name).unwrap(), pod.pointer(node).unwrap())).collect()
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn a_snapshot_replays_with_nothing_moving_and_rolls_out_only_what_has_changed() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    for (name, zone) in [("n1", "a"), ("n2", "a"), ("n3", "b")] {
        api.create(&ready_node(name).label(ZONE, zone).label("eks.amazonaws.com/nodegroup", "workers"));
    }
    let _kubelet = Kubelet::start(api);
    let _stock = (
        plane.stock_scheduler(),
        plane.stock_controllers("deployment,replicaset,statefulset,daemonset,disruption"),
    );
    let status = "autoscalerStatus: Running\nnodeGroups: [{name: workers, health: {minSize: 3, maxSize: 6}}]";
    for object in [
        web("hunter2"),
        workload("StatefulSet", &pod("db", "1")).with("spec.replicas", 2),
        workload("DaemonSet", &pod("agent", "100m")),
        budget("web", "minAvailable", 2),
        object("v1", "ConfigMap", "app").with("data.password", "hunter2"),
        object("v1", "ConfigMap", "cluster-autoscaler-status")
            .with("metadata.namespace", "kube-system")
            .with("data.status", status),
    ] {
        plane.apply(&object);
    }
    plane.kubectl("rollout restart deployment/web");
    for workload in ["deployment/web", "statefulset/db", "daemonset/agent"] {
        plane.kubectl(&format!("rollout status {workload} --timeout=2m"));
    }
    api.list(Kind::Pod)
        .iter()
        .filter(|pod| pod["metadata"]["deletionTimestamp"].is_string())
        .for_each(|pod| drop(api.delete(pod, Some(0))));
    wait_until("the cluster is quiet", || {
        let pods = api.list(Kind::Pod);
        pods.len() == 8 && pods.iter().all(|pod| condition(pod, "Ready")["status"] == "True")
    });
    plane.kubectl(&format!("apply -f {ROLE}"));
    plane.kubectl(&format!(
        "create clusterrolebinding snapshot --clusterrole=holdfast-snapshot --user={LIMITED}"
    ));
    wait_until("the role holds", || plane.try_kubectl(&format!("get nodes --kubeconfig={LIMITED}")).is_ok());

    let snapshot = printed(&plane, &format!("snapshot -o json --kubeconfig={LIMITED}"));
    assert!(!snapshot.contains("hunter2") && snapshot.contains(r#""forbidden":[]"#), "{snapshot}");
    fs::write(plane.path("snapshot.json"), snapshot).unwrap();
    let report = simulated(&plane, &["snapshot.json"]);
    assert_eq!((&report["disruptions"], &report["scaleUps"]), (&json!([]), &json!([])));
    assert_eq!(
        places(report["pods"].as_array().unwrap(), "/name", "/node"),
        places(&api.list(Kind::Pod), "/metadata/name", "/spec/nodeName")
    );
    for text in
        ["default-unreachable-toleration-seconds=300", "autoscaled from 3 to 6", "VerticalPodAutoscaler"]
    {
        assert!(report["assumptions"].to_string().contains(text), "{text}: {}", report["assumptions"]);
    }

    for (password, replaced) in [("hunter2", 0), ("hunter3", 3)] {
        fs::write(plane.path("web.json"), web(password).to_string()).unwrap();
        let report = simulated(&plane, &["snapshot.json", "web.json"]);
        assert_eq!(report["disruptions"].as_array().unwrap().len(), replaced, "{password}");
    }

    api.create(&budget("web", "minAvailable", 3).with("metadata.name", "strict"));
    let checked = plane.output(HOLDFAST, &format!("check -o json --kubeconfig={LIMITED}"));
    let verdict: Value = serde_json::from_slice(&checked.stdout).unwrap();
    let blocks =
        |own: &Value| own["rule"] == "budget-blocks-drain" && own["object"] == "PodDisruptionBudget/strict";
    assert!(
        checked.status.code() == Some(1) && verdict["findings"].as_array().unwrap().iter().any(blocks),
        "{verdict}"
    );
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn a_snapshot_is_paged_and_does_without_any_kind_but_pods_and_nodes() {
    let plane = ControlPlane::start();
    (0..520).for_each(|number| drop(plane.api.create(&pod(&format!("p{number}"), "1"))));
    let take = || plane.output(HOLDFAST, &format!("snapshot --kubeconfig={LIMITED}"));
    plane.allow(&[("list", "pods")]);
    let refused = take();
    assert_eq!((refused.status.code(), refused.stdout.len()), (Some(2), 0));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("cannot list nodes"));

    plane.allow(&[("list", "pods,nodes")]);
    wait_until("the role holds", || take().status.success());
    let taken = take();
    let snapshot: Value = serde_json::from_slice(&taken.stdout).unwrap();
    assert_eq!(snapshot["items"].as_array().unwrap().len(), 520);
    assert!(snapshot["forbidden"].as_array().unwrap().contains(&json!("PodDisruptionBudget")));
    assert!(String::from_utf8_lossy(&taken.stderr).contains("poddisruptionbudgets"));
}
