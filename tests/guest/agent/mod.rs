//! `holdfast node run` in the kubelet's place, with only the rights of a node.

mod cluster;
mod differential;
mod faults;

use holdfast_testkit::guest::{Daemon, eventually, pod};
use holdfast_testkit::objects::{Edit, object};
use serde_json::{Value, json};

use crate::node::Node;

/// Its container runs this script.
fn running(name: &str, script: &str) -> Value {
    pod(name).with("spec.containers.0.command", json!(["sh", "-c", script]))
}

impl Node {
    fn for_agent(driver: &str) -> Self {
        let node = Self::without_kubelet(&[]);
        node.guest.choose_driver(driver);
        node
    }

    fn start_agent(&self, flags: &str) -> Daemon<'_> {
        self.guest.start_agent(&self.plane, &self.guest.agent_command(flags))
    }

    fn pod(&self, name: &str) -> Value {
        self.plane.api.get(&object("v1", "Pod", name))
    }

    /// Waits until the pod's status, as JSON, has this text.
    #[track_caller]
    fn wait_for_status(&self, name: &str, text: &str) -> Value {
        let mut last = Value::Null;
        eventually(&format!("pod {name} shows {text}"), || {
            let status = self.pod(name)["status"].take();
            if std::mem::replace(&mut last, status) != last {
                println!("{name}: {} {}", last["phase"], last["containerStatuses"][0]["state"]);
            }
            last.to_string().contains(text).then(|| last.clone())
        })
    }

    /// Also waits until they are gone from the API.
    fn delete_all_pods(&self) {
        self.plane.kubectl("delete pods --all --timeout=10m");
    }
}
