//! Tests against a real etcd, kube-apiserver, kube-controller-manager and kube-scheduler.
//! `scripts/test` installs those and runs these tests, which `cargo test` lists as ignored.

#![cfg(test)]

mod admission;
mod eviction;
mod placement;
mod preemption;
mod resilience;

use holdfast_testkit::{Client, ControlPlane, Process, eventually, wait_until};
use serde_json::Value;

/// Starts the scheduler under its default name, and waits until it sees the cluster.
fn holdfast(plane: &ControlPlane) -> Process {
    let mut process =
        plane.run(env!("CARGO_BIN_EXE_holdfast"), "run --controllers scheduler --leader-elect=false");
    wait_until("holdfast is up", || {
        assert!(process.is_running(), "holdfast has exited");
        process.log().contains("the cluster is in view")
    });
    process
}

/// The condition of this type, or null.
fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

#[track_caller]
fn bound_node(api: &Client, pod: &Value) -> String {
    eventually("the pod is bound", || api.get(pod)["spec"]["nodeName"].as_str().map(str::to_owned))
}

/// Waits for a `PodScheduled` message that contains `text`, and returns the pod.
#[track_caller]
fn told(api: &Client, pod: &Value, text: &str) -> Value {
    let says_it = |pod: &Value| {
        condition(pod, "PodScheduled")["message"].as_str().is_some_and(|said| said.contains(text))
    };
    eventually(&format!("the pod is told {text:?}"), || Some(api.get(pod)).filter(says_it))
}
