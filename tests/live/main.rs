//! Tests against a real etcd, kube-apiserver, kube-controller-manager and kube-scheduler.
//! `scripts/test` installs those and runs these tests, which `cargo test` lists as ignored.

#![cfg(test)]

mod admission;
mod autoscaler;
mod chart;
mod cloud_watch;
mod consolidation;
mod cri;
mod docs;
mod dry_run;
mod election;
mod eviction;
mod gate;
mod hindsight;
mod install;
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
mod twins;
mod vertical;

use std::io::Write;
use std::net::TcpStream;

use holdfast_model::Kind;
use holdfast_testkit::objects::*;
use holdfast_testkit::{Client, ControlPlane, Process, eventually, wait_until};
use serde_json::Value;

const HOLDFAST: &str = env!("CARGO_BIN_EXE_holdfast");

/// Starts the scheduler under its default name and the chart's account, and waits until it sees the cluster.
fn holdfast(plane: &ControlPlane) -> Process {
    chart::run_alone(plane, &["scheduler"], "")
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
        condition(pod, "PodScheduled")["message"].as_str().is_some_and(|detail| detail.contains(text))
    };
    eventually(&format!("the pod is told {text:?}"), || Some(api.get(pod)).filter(says_it))
}

/// What a command that must succeed prints.
#[track_caller]
fn printed(plane: &ControlPlane, arguments: &str) -> String {
    let output = plane.output(HOLDFAST, arguments);
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn why(plane: &ControlPlane, arguments: &str) -> Value {
    serde_json::from_str(&printed(plane, &format!("why -o json {arguments}"))).unwrap()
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

/// What follows `before` in the log, as far as it is digits.
fn port_after(process: &Process, before: &str) -> String {
    process.log().split_once(before).unwrap().1.chars().take_while(char::is_ascii_digit).collect()
}

fn webhook_port(process: &Process) -> String {
    port_after(process, "listens on 127.0.0.1:")
}

/// The status line and all that follows, from the port of its metrics.
fn fetch(process: &Process, path: &str) -> String {
    let mut stream =
        TcpStream::connect(format!("127.0.0.1:{}", port_after(process, "at http://127.0.0.1:"))).unwrap();
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    std::io::read_to_string(stream).unwrap()
}

/// The sum of the series that begin like this. `None` if there are none.
fn metric(process: &Process, series: &str) -> Option<f64> {
    let text = fetch(process, "/metrics");
    let values =
        text.lines().filter(|line| line.starts_with(series)).map(|line| line.rsplit(' ').next().unwrap());
    values.map(|value| value.parse::<f64>().unwrap()).reduce(|sum, value| sum + value)
}

#[track_caller]
fn await_log(process: &Process, text: &str) {
    wait_until(&format!("the log says {text:?}"), || process.log().contains(text));
}

fn running(api: &Client, app: &str) -> Vec<Value> {
    let runs =
        |pod: &Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
    api.list(Kind::Pod)
        .into_iter()
        .filter(|pod| pod["metadata"]["labels"]["app"] == app && runs(pod))
        .collect()
}

fn ready_node(name: &str) -> Value {
    node(name, "4").ready("True")
}

fn is_terminating(api: &Client, pod: &Value) -> bool {
    api.get(pod)["metadata"]["deletionTimestamp"].is_string()
}
