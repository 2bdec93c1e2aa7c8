//! Tests against a real etcd, kube-apiserver, kube-controller-manager and kube-scheduler.
//! `scripts/test` installs those and runs these tests, which `cargo test` lists as ignored.

#![cfg(test)]

mod admission;
mod autoscaler;
mod cloud_watch;
mod eviction;
mod gate;
mod ledger;
mod lifecycle;
mod moto;
mod placement;
mod preemption;
mod prometheus;
mod requests;
mod resilience;
mod snapshot;
mod stock;
mod vertical;

use holdfast_model::Kind;
use holdfast_testkit::objects::*;
use holdfast_testkit::{Client, ControlPlane, Process, eventually, wait_until};
use serde_json::Value;

const HOLDFAST: &str = env!("CARGO_BIN_EXE_holdfast");

/// Starts the scheduler under its default name, and waits until it sees the cluster.
fn holdfast(plane: &ControlPlane) -> Process {
    start(plane, "run --controllers scheduler --leader-elect=false")
}

fn start(plane: &ControlPlane, arguments: &str) -> Process {
    once_up(plane.run(HOLDFAST, arguments))
}

fn once_up(mut process: Process) -> Process {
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

/// What a command that must succeed prints.
#[track_caller]
fn said(plane: &ControlPlane, arguments: &str) -> String {
    let output = plane.output(HOLDFAST, arguments);
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn why(plane: &ControlPlane, arguments: &str) -> Value {
    serde_json::from_str(&said(plane, &format!("why -o json {arguments}"))).unwrap()
}

/// Waits until the ledger `holdfast.db` has a death of the target whose account contains `text`.
#[track_caller]
fn death_of(plane: &ControlPlane, target: &str, text: &str) -> Value {
    let mut last = Value::Null;
    eventually(&format!("{target} is on record with {text:?}"), || {
        let deaths = why(plane, &format!("{target} --ledger holdfast.db"))["disruptions"].take();
        if deaths != last {
            println!("{target}: {deaths}");
        }
        last = deaths;
        last.as_array().unwrap().iter().find(|death| death.to_string().contains(text)).cloned()
    })
}

/// The cause, the certainty and the actor.
fn verdict(death: &Value) -> [&str; 3] {
    ["cause", "certainty", "actor"].map(|key| death[key].as_str().unwrap())
}

fn install_definitions(plane: &ControlPlane) {
    plane.install(HOLDFAST, "crds", &[Kind::DisruptionLimit]);
}

fn ready_node(name: &str) -> Value {
    node(name, "4").ready("True")
}

fn is_terminating(api: &Client, pod: &Value) -> bool {
    api.get(pod)["metadata"]["deletionTimestamp"].is_string()
}
