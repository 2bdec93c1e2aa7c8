//! Node lifecycle on a real API server, alone and compared with the stock controllers.

use std::collections::BTreeSet;

use holdfast_model::Kind;
use holdfast_testkit::objects::*;
use holdfast_testkit::{Client, ControlPlane, Kubelet, Process, eventually, linger, wait_until};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{chart, condition, death_of, is_terminating, printed, ready_node, verdict, why};

const HELD: &str = "holdfast.dev/EvictionHeld";

fn ours(plane: &ControlPlane, flags: &str) -> Process {
    chart::run_alone(plane, &["node-lifecycle"], &format!("--node-monitor-grace-period=6s {flags}"))
}

fn stock(plane: &ControlPlane) -> Process {
    let flags = "--node-monitor-grace-period=6s --node-monitor-period=500ms";
    plane.stock_controllers(&format!("node-lifecycle-controller,taint-eviction-controller {flags}"))
}

fn running_pod(api: &Client, node: &str, toleration: i64) -> Value {
    let pod = api.create(&pod(&format!("on-{node}"), "1").on(node).tolerating(UNREACHABLE, Some(toleration)));
    eventually("the pod is Ready", || {
        Some(api.get(&pod)).filter(|pod| condition(pod, "Ready")["status"] == "True")
    })
}

fn taints(api: &Client, name: &str) -> Vec<String> {
    let all = api.get(&ready_node(name))["spec"]["taints"].as_array().cloned().unwrap_or_default();
    let mut taints: Vec<String> =
        all.iter().map(|taint| format!("{}:{}", taint["key"], taint["effect"]).replace('"', "")).collect();
    taints.sort();
    taints
}

/// Seconds from the last heartbeat until a pod that tolerates 14 is terminating.
fn time_to_eviction(api: &Client, kubelet: &Kubelet, node: &str, meanwhile: impl FnOnce()) -> f64 {
    let pod = running_pod(api, node, 14);
    let last_heartbeat = kubelet.silence(node);
    meanwhile();
    wait_until("the pod is terminating", || is_terminating(api, &pod));
    Timestamp::now().duration_since(last_heartbeat).as_secs_f64()
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn a_silent_nodes_pod_goes_on_time_also_across_a_kill() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    api.create_all(&["n1", "n2", "n3"].map(ready_node));
    let kubelet = Kubelet::start(api);
    chart::allow_ledger(&plane);
    let mut process = Some(ours(&plane, "--ledger holdfast.db"));
    let undisturbed = time_to_eviction(api, &kubelet, "n1", || {});
    let restarted = time_to_eviction(api, &kubelet, "n2", || {
        linger(12);
        drop(process.take());
        linger(2);
        process = Some(ours(&plane, "--ledger holdfast.db"));
    });
    println!("holdfast: {undisturbed:.1} s undisturbed, {restarted:.1} s with a restart");
    assert!([undisturbed, restarted].iter().all(|seconds| (20.0..=24.0).contains(seconds)));

    let death = death_of(&plane, "pod/on-n2", "silent for 6s (node-monitor-grace-period)");
    assert_eq!(verdict(&death), ["taint", "decided", "holdfast/node-lifecycle"]);
    let steps: Vec<&str> =
        death["chain"].as_array().unwrap().iter().map(|link| link["what"].as_str().unwrap()).collect();
    let terms = ["last heartbeat", "declared unreachable", "unreachable:NoExecute", "tolerationSeconds: 14"];
    assert!(steps.len() == 4 && steps.iter().zip(terms).all(|(step, term)| step.contains(term)), "{steps:?}");
    assert_eq!(api.events("TaintManagerEviction").len(), 2);

    running_pod(api, "n3", 14);
    let prospect = &why(&plane, "pod/on-n3")["alive"][0];
    assert_eq!([&prospect["terms"][0]["seconds"], &prospect["terms"][1]["seconds"]], [6, 14]);
    assert!(prospect["why"].as_str().unwrap().contains("held, because no node is Ready"), "{prospect}");
}

/// What a controller makes of nodes in every state, and how long a pod lasts if it is restarted.
fn work_of(controller: fn(&ControlPlane) -> Process) -> (Value, f64) {
    let plane = ControlPlane::start();
    let api = &plane.api;
    let pressures = ["MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"];
    let pressed = pressures.iter().zip(1..).fold(ready_node("pressed"), |node, (kind, index)| {
        node.with(&format!("status.conditions.{index}"), json!({"type": kind, "status": "True"}))
    });
    let stale = json!([{"key": NOT_READY, "effect": "NoSchedule"}, no_execute(UNREACHABLE), {"key": "own", "effect": "NoSchedule"}]);
    let nodes = [
        pressed.with("spec.unschedulable", true),
        ready_node("joined").with("spec.taints", stale).label("kubernetes.io/arch", "arm64"),
        node("ailing", "4").ready("False"),
        ready_node("silent").with("status.conditions.1", json!({"type": "DiskPressure", "status": "True"})),
    ];
    let zoned = nodes.map(|node| node.clone().label(ZONE, name_of(&node)));
    api.create_all(&zoned);
    let kubelet = Kubelet::start(api);
    let mut process = Some(controller(&plane));
    wait_until("the controller is at work", || taints(api, "joined").len() == 1);
    let seconds = time_to_eviction(api, &kubelet, "silent", || {
        linger(12);
        drop(process.take());
        process = Some(controller(&plane));
    });

    let conditions = |object: &Value| {
        let all = object["status"]["conditions"].as_array().unwrap().iter();
        let brief =
            |own: &Value| (own["type"].as_str().unwrap().to_owned(), json!([own["status"], own["reason"]]));
        all.map(brief).collect::<Value>()
    };
    let summary =
        |node: &Value| json!([taints(api, name_of(node)), node["metadata"]["labels"], conditions(node)]);
    let nodes: Vec<Value> = api.list(Kind::Node).iter().map(summary).collect();
    let messages = api.get(&zoned[3])["status"]["conditions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|own| own["message"].to_string())
        .collect::<BTreeSet<_>>();
    (json!([nodes, messages, conditions(&api.list(Kind::Pod)[0])]), seconds)
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn it_leaves_the_conditions_taints_and_labels_that_stock_does_but_keeps_its_timer() {
    let (holdfast, on_time) = work_of(|plane| ours(plane, ""));
    let (stock, late) = work_of(stock);
    println!("with a restart after 12 s: holdfast {on_time:.1} s, stock {late:.1} s");
    assert_eq!(holdfast, stock);
    assert!(on_time <= 24.0 && late >= 26.0);
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn brakes_a_pause_and_a_refusal_each_hold_an_eviction_until_they_end() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    api.create_all(&["n1", "n2", "n3", "n4", "n5"].map(ready_node));
    let kubelet = Kubelet::start(api);
    let process = ours(&plane, "--node-eviction-rate=10");
    let (pod, node) = (running_pod(api, "n1", 1), ready_node("n1"));
    let hold_is = |reason: Value| {
        let says_it = |object| condition(&api.get(object), HELD)["reason"] == reason;
        wait_until(&format!("the hold is {reason}"), || says_it(&pod) && says_it(&node));
    };

    for name in ["n1", "n2", "n3"] {
        kubelet.silence(name);
        linger(1);
    }
    hold_is("ZoneUnhealthy".into());
    assert_eq!(taints(api, "n1"), [format!("{UNREACHABLE}:NoSchedule")]);
    assert!(printed(&plane, "why pod/on-n1").contains("3 of the 5 nodes"));

    assert!(printed(&plane, "pause").starts_with("Paused"));
    kubelet.revive("n3");
    hold_is("Paused".into());

    // As in kubernetes #140639, where stock gives up for good.
    let rights = plane.kubectl("get clusterrole holdfast-pods -o json");
    let set_rights = |text: &str| {
        plane.apply(
            &serde_json::from_str::<Value>(text).unwrap().with("metadata", json!({"name": "holdfast-pods"})),
        )
    };
    set_rights(&rights.replace(r#""delete""#, r#""get""#));
    linger(1);
    printed(&plane, "resume");
    wait_until("deletes are refused", || {
        process.log().matches("could not delete default/on-n1").count() >= 2
    });
    assert!(!is_terminating(api, &pod));
    set_rights(&rights);
    wait_until("the pod is terminating", || is_terminating(api, &pod));
    hold_is(Value::Null);
    wait_until("it is counted", || api.get(&limit(Value::Null))["status"]["spent"] == 1);
    assert!(!api.events("EvictionHeld").is_empty() && !api.events("NodeNotReady").is_empty());
    let is_expected = |line: &&str| line.contains("could not delete") || line.contains("are held");
    assert_eq!(process.log().lines().find(|line| line.contains("WARN") && !is_expected(line)), None);
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn no_time_counts_in_which_the_api_server_was_down_or_holdfast_stood_still() {
    let mut plane = ControlPlane::start();
    let api = &plane.api.clone();
    api.create_all(&["n1", "n2"].map(ready_node));
    let kubelet = Kubelet::start(api);
    let process = ours(&plane, "");
    let pod = running_pod(api, "n1", 0);
    let is_untouched = || api.get(&pod)["metadata"]["resourceVersion"] == pod["metadata"]["resourceVersion"];

    kubelet.silence("n1");
    plane.kill_api_server();
    linger(8);
    plane.start_api_server();
    wait_until("holdfast sees again", || process.log().contains("watching leases again"));
    linger(2);
    kubelet.revive("n1");
    linger(6);
    assert!(is_untouched());

    process.signal("STOP");
    linger(8);
    process.signal("CONT");
    linger(2);
    assert!(is_untouched() && api.events("NodeNotReady").is_empty());

    kubelet.silence("n1");
    wait_until("a real silence still counts", || is_terminating(api, &pod));
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn a_stale_stamp_is_corrected_and_a_swap_of_taints_is_recorded_on_the_node() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    api.create_all(&["n1", "n2", "n3"].map(ready_node));
    let kubelet = Kubelet::start(api);
    let (before_start, stale) = (Timestamp::now(), no_execute("x").with("timeAdded", "2020-01-01T00:00:00Z"));
    api.patch(&ready_node("n3"), &json!({"spec": {"taints": [stale]}})).unwrap();
    let process = ours(&plane, "");
    let stamp = |node: &str, key: &str| -> Option<Timestamp> {
        let taints = api.get(&ready_node(node))["spec"]["taints"].take();
        let taint =
            taints.as_array()?.iter().find(|own| own["key"] == key && own["effect"] == "NoExecute")?;
        taint["timeAdded"].as_str()?.parse().ok()
    };

    wait_until("a stamp from before the start is corrected", || stamp("n3", "x") >= Some(before_start));
    let corrected = stamp("n3", "x");
    drop(process);
    let _process = ours(&plane, "");

    let patient = api.create(&pod("patient", "1").on("n1").tolerating("x", Some(3600)));
    let began = Timestamp::now();
    api.patch(&ready_node("n1"), &json!({"spec": {"taints": [stale]}})).unwrap();
    wait_until("the stamp is corrected", || stamp("n1", "x") >= Some(began));

    let history = || api.get(&ready_node("n2"))["metadata"]["annotations"]["holdfast.dev/outage"].take();
    let report = |status| {
        api.set_status(&ready_node("n2"), &json!({"conditions": [{"type": "Ready", "status": status}]}))
            .unwrap()
    };
    kubelet.silence("n2");
    let unreachable = eventually("it is tainted", || stamp("n2", UNREACHABLE));
    linger(3);
    report("False");
    kubelet.revive("n2");
    assert!(eventually("the taints swap", || stamp("n2", NOT_READY)) > unreachable);
    assert!(history().as_str().unwrap().contains(UNREACHABLE));
    report("True");
    wait_until("the outage is forgotten", || history().is_null());
    assert!(!is_terminating(api, &patient));
    assert_eq!(stamp("n3", "x"), corrected, "a restart moves no stamp that was checked");
}
