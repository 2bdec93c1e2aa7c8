//! The same pods under the stock kubelet and under our agent. `pods.yaml` has them.

use std::collections::BTreeMap;

use holdfast_model::Kind;
use holdfast_testkit::guest::wait_until;
use holdfast_testkit::objects::name_of;
use serde_json::{Value, json};

use crate::node::Node;

const PODS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guest/agent/pods.yaml");

/// By pod: its status, and what its containers have printed.
type Outcomes = BTreeMap<String, Value>;

#[test]
#[ignore = "needs the guest: scripts/test --guest"]
fn statuses_agree_with_the_stock_kubelets() {
    let (stock, ours) = std::thread::scope(|scope| {
        let stock = scope.spawn(|| {
            let node = Node::without_kubelet(&[]);
            node.start_kubelet("clusterDNS: [10.96.0.10]\nclusterDomain: cluster.local\n");
            play(&node)
        });
        let node = Node::for_agent("delegated");
        let agent = node.start_agent("");
        let ours = play(&node);
        drop(agent);
        (stock.join().unwrap(), ours)
    });
    let mut differences = Vec::new();
    compare("", &json!(stock), &json!(ours), &mut differences);
    println!("{} statuses, {} differences", stock.len(), differences.len());
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

fn compare(path: &str, stock: &Value, ours: &Value, differences: &mut Vec<String>) {
    match (stock, ours) {
        (Value::Object(left), Value::Object(right)) => {
            for key in left.keys().chain(right.keys().filter(|key| !left.contains_key(*key))) {
                compare(&format!("{path}/{key}"), &stock[key], &ours[key], differences);
            }
        }
        _ if stock != ours => differences.push(format!("{path}\n  stock: {stock}\n  ours:  {ours}")),
        _ => {}
    }
}

/// Takes each pod as it is when its status first has all the texts of its annotation `until`. A pod with the annotation
/// `then` is then deleted, and taken again when it has those.
fn play(node: &Node) -> Outcomes {
    node.plane.kubectl(&format!("create -f {PODS}"));
    let (mut outcomes, mut waiting) = (Outcomes::new(), Vec::new());
    wait_until("each pod has got as far as it should", || {
        let before = std::mem::take(&mut waiting);
        for pod in node.plane.api.list(Kind::Pod) {
            let stage = if outcomes.contains_key(name_of(&pod)) { "then" } else { "until" };
            let name =
                if stage == "then" { format!("{} deleted", name_of(&pod)) } else { name_of(&pod).to_owned() };
            let Some(texts) =
                pod["metadata"]["annotations"][stage].as_str().filter(|_| !outcomes.contains_key(&name))
            else {
                continue;
            };
            let status = pod["status"].to_string().replace(pod["metadata"]["uid"].as_str().unwrap(), "UID");
            let status = comparable("", &serde_json::from_str(&status).unwrap());
            let text = status.to_string().replace('"', "");
            // The kubelet can report a pod as finished before it has stopped the sandbox.
            let is_stopping = (status["phase"] == "Failed" || status["phase"] == "Succeeded")
                && status["conditions"]["PodReadyToStartContainers"]["status"] == "True";
            if is_stopping || !texts.split_whitespace().all(|wanted| text.contains(wanted)) {
                waiting.push(name);
                continue;
            }
            outcomes.insert(name.clone(), json!({"status": status, "printed": printed(node, &pod)}));
            if stage == "until" && pod["metadata"]["annotations"]["then"].is_string() {
                node.plane.api.delete(&pod, None).unwrap();
                waiting.push(name);
            }
        }
        if waiting != before && waiting.len() < 5 {
            println!("waiting for {waiting:?}");
        }
        waiting.is_empty()
    });
    outcomes
}

/// Each line of a pod with the annotation `prints`, by its container and its number.
fn printed(node: &Node, pod: &Value) -> Value {
    if pod["metadata"]["annotations"]["prints"].is_null() {
        return Value::Null;
    }
    let logs = format!(
        "cd /var/log/pods/default_{}_*; for log in */0.log; do cut -d ' ' -f 4- $log | grep -n . | sed \"s,^,$log ,\"; done",
        name_of(pod)
    );
    let own = [&pod["status"]["podIP"], &pod["metadata"]["uid"]].map(|value| value.as_str().unwrap());
    let text = node.guest.exec(&logs).replace(own[0], "IP").replace(own[1], "UID");
    text.lines().map(|line| line.split_once(':').unwrap()).collect()
}

/// Times, ids and addresses count only as present or not, and lists are keyed by name.
fn comparable(key: &str, value: &Value) -> Value {
    match (key, value) {
        (_, Value::Object(fields)) => {
            let is_volatile = |key: &str| match key {
                "message" => VOLATILE.iter().any(|reason| value["reason"] == *reason),
                // The kubelet forgets the run before the last once it has collected it.
                "lastState" => value["state"]["terminated"].is_object(),
                _ => false,
            };
            fields
                .iter()
                .filter(|(key, _)| !is_volatile(key))
                .map(|(key, value)| (key.clone(), comparable(key, value)))
                .collect()
        }
        (_, Value::Array(items)) => {
            let name = |item: &Value| {
                ["mountPath", "type", "name"]
                    .iter()
                    .find_map(|key| item[key].as_str())
                    .unwrap_or("")
                    .to_owned()
            };
            items.iter().map(|item| (name(item), comparable("", item))).collect()
        }
        ("restartCount", count) => (*count != 0).into(),
        // The kubelet's start of a container that has never started.
        (_, Value::String(time)) if time == "1970-01-01T00:00:00Z" => Value::Null,
        ("containerID" | "podIP" | "ip", Value::String(_)) => "set".into(),
        (_, Value::String(_)) if key.ends_with("Time") || key.ends_with("At") => "set".into(),
        _ => value.clone(),
    }
}

/// Their messages have waits and sums that depend on the order in which things happened.
const VOLATILE: [&str; 2] = ["CrashLoopBackOff", "OutOfcpu"];
