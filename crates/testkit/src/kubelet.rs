//! A pretend kubelet for every node. It runs no containers, and only writes what a real one would.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use holdfast_model::Kind;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::Client;
use crate::objects::{Edit, name_of, object};

const POLL_EVERY: Duration = Duration::from_millis(50);
const POLLS_PER_HEARTBEAT: u32 = 10;

/// Starts and resizes each bound pod at once, and removes each terminating one at the end of its grace
/// period. It sends heartbeats for the nodes that have a `Ready` condition.
pub struct Kubelet {
    api: Client,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    is_stopped: AtomicBool,
    silent: Mutex<BTreeSet<String>>,
    started: Mutex<Vec<Value>>,
    terminated: Mutex<Vec<Value>>,
}

impl Kubelet {
    pub fn start(api: &Client) -> Self {
        let shared = Arc::new(Shared::default());
        let (client, own) = (api.clone(), shared.clone());
        let thread = std::thread::spawn(move || {
            for poll in (0..).take_while(|_| !own.is_stopped.load(Ordering::Relaxed)) {
                own.poll(&client, poll % POLLS_PER_HEARTBEAT == 0);
                std::thread::sleep(POLL_EVERY);
            }
        });
        Self { api: api.clone(), shared, thread: Some(thread) }
    }

    /// Sends the node's last heartbeat, and returns a time just before that.
    pub fn silence(&self, node: &str) -> Timestamp {
        self.shared.silent.lock().expect("the set").insert(node.to_owned());
        let before = Timestamp::now();
        renew_lease(&self.api, node);
        before
    }

    pub fn revive(&self, node: &str) {
        self.shared.silent.lock().expect("the set").remove(node);
    }

    /// Every pod that it has started.
    pub fn started(&self) -> Vec<Value> {
        self.shared.started.lock().expect("the record").clone()
    }

    /// Every pod that it has seen terminating, as it first saw it.
    pub fn terminated(&self) -> Vec<Value> {
        self.shared.terminated.lock().expect("the record").clone()
    }
}

fn renew_lease(api: &Client, node: &str) {
    let lease = object("coordination.k8s.io/v1", "Lease", node).with("metadata.namespace", "kube-node-lease");
    let lease = lease.with("spec.renewTime", format!("{:.6}", Timestamp::now()));
    api.patch(&lease, &lease).or_else(|_| api.try_create(&lease)).ok();
}

fn send_heartbeat(api: &Client, node: &Value) {
    let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
    let Some(ready) = conditions.find(|condition| condition["type"] == "Ready") else { return };
    renew_lease(api, name_of(node));
    if ready["status"] == "Unknown" {
        let now = format!("{:.0}", Timestamp::now());
        let ready =
            json!({"type": "Ready", "status": "True", "lastHeartbeatTime": now, "lastTransitionTime": now});
        api.set_status(node, &json!({"conditions": [ready]})).ok();
    }
}

impl Shared {
    fn poll(&self, api: &Client, with_heartbeats: bool) {
        let silent = self.silent.lock().expect("the set");
        if with_heartbeats {
            let nodes = api.try_list(Kind::Node).unwrap_or_default();
            nodes
                .iter()
                .filter(|node| !silent.contains(name_of(node)))
                .for_each(|node| send_heartbeat(api, node));
        }
        let is_ours =
            |pod: &&Value| pod["spec"]["nodeName"].as_str().is_some_and(|node| !silent.contains(node));
        api.try_list(Kind::Pod)
            .unwrap_or_default()
            .iter()
            .filter(is_ours)
            .for_each(|pod| self.sync(api, pod));
    }

    fn sync(&self, api: &Client, pod: &Value) {
        let now = Timestamp::now();
        if let Some(due) = pod["metadata"]["deletionTimestamp"].as_str() {
            remember(&self.terminated, pod);
            if due.parse::<Timestamp>().is_ok_and(|due| due <= now) {
                api.delete(pod, Some(0)).ok();
            }
        } else if pod["status"]["phase"] == "Pending"
            && api.set_status(pod, &running(pod, &format!("{now:.0}"))).is_ok()
        {
            remember(&self.started, pod);
        } else if let Some(status) = resized(pod) {
            api.set_status(pod, &status).ok();
        }
    }
}

/// The change of status that applies a resize, if one is waiting.
fn resized(pod: &Value) -> Option<Value> {
    let old = pod["status"]["containerStatuses"].as_array()?;
    let mut new = old.clone();
    for (status, container) in new.iter_mut().zip(pod["spec"]["containers"].as_array()?) {
        if status["resources"].is_object() && status["resources"] != container["resources"] {
            status["resources"] = container["resources"].clone();
            status["allocatedResources"] = container["resources"]["requests"].clone();
        }
    }
    (new != *old)
        .then(|| json!({"containerStatuses": new, "observedGeneration": pod["metadata"]["generation"]}))
}

fn remember(record: &Mutex<Vec<Value>>, pod: &Value) {
    let mut record = record.lock().expect("the record");
    if record.iter().all(|known| known["metadata"]["uid"] != pod["metadata"]["uid"]) {
        record.push(pod.clone());
    }
}

/// A container status has `resources`, without which the API server refuses to resize the pod.
fn running(pod: &Value, now: &str) -> Value {
    let status = |container: &Value| {
        json!({
            "name": container["name"], "image": container["image"], "imageID": "", "ready": true, "restartCount": 0,
            "state": {"running": {"startedAt": now}}, "resources": container["resources"],
        })
    };
    json!({
        "phase": "Running",
        "startTime": now,
        "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": now}],
        "containerStatuses": pod["spec"]["containers"].as_array().into_iter().flatten().map(status).collect::<Value>(),
    })
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.shared.is_stopped.store(true, Ordering::Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}
