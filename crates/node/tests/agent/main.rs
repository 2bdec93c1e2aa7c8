//! The node agent against a runtime that fails, hangs and answers late.

#![cfg(test)]

mod admission;
mod faults;
mod life;
mod machine;
mod node;
mod stored;
mod world;

use holdfast_testkit::objects::{Edit, object};
use serde_json::{Value, json};

/// `machine.rs` knows the commands.
fn container(name: &str, command: &str) -> Value {
    json!({"name": name, "image": "web:1", "command": command.split(' ').collect::<Value>()})
}

fn pod(name: &str, command: &str) -> Value {
    object("v1", "Pod", name).with("spec.containers.0", container("main", command)).on("n1").grace(30)
}

fn hook(command: &str) -> Value {
    json!({"exec": {"command": [command]}})
}

/// A probe.
fn exec(command: &str) -> Value {
    json!({"exec": {"command": [command]}, "periodSeconds": 10, "failureThreshold": 3, "successThreshold": 1})
}

/// The condition of this type, or null.
fn condition<'a>(status: &'a Value, kind: &str) -> &'a Value {
    status["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}
