//! A pretend kubelet for every node. It runs no containers, and only writes what a real one would.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use holdfast_model::Kind;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::Client;

const POLL_EVERY: Duration = Duration::from_millis(50);

/// Starts each bound pod at once, and removes each terminating one at the end of its grace period.
pub struct Kubelet {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    is_stopped: AtomicBool,
    started: Mutex<Vec<Value>>,
    terminated: Mutex<Vec<Value>>,
}

impl Kubelet {
    pub fn start(api: &Client) -> Self {
        let (api, shared) = (api.clone(), Arc::new(Shared::default()));
        let own = shared.clone();
        let thread = std::thread::spawn(move || {
            while !own.is_stopped.load(Ordering::Relaxed) {
                let pods = api.try_list(Kind::Pod).unwrap_or_default();
                pods.iter()
                    .filter(|pod| pod["spec"]["nodeName"].is_string())
                    .for_each(|pod| own.sync(&api, pod));
                std::thread::sleep(POLL_EVERY);
            }
        });
        Self { shared, thread: Some(thread) }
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

impl Shared {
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
        }
    }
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
