//! The node agent beside the stock kubelet, each in a fresh guest.

pub(crate) mod churn;
pub(crate) mod provoked;

use std::time::{Duration, Instant};

use holdfast_model::Kind;
use holdfast_testkit::ControlPlane;
use holdfast_testkit::guest::{Daemon, Guest, pod, wait_until};
use holdfast_testkit::objects::{Edit, object};
use serde_json::{Value, json};

use crate::Bench;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug)]
enum Agent {
    Kubelet,
    /// With this cgroup driver.
    Ours(&'static str),
}

struct Stage<'a> {
    plane: &'a ControlPlane,
    guest: &'a Guest,
    /// The agent's.
    pid: u32,
}

impl Agent {
    /// Plays on a node on which one pod has come and gone, and left the bridge and whatever else a first one brings.
    fn play<T>(self, bench: &Bench, play: impl FnOnce(&Stage<'_>) -> T) -> T {
        let plane = ControlPlane::start();
        let guest = Guest::boot(&plane, &[]);
        let daemon = self.start(bench, &plane, &guest);
        let pid = daemon.as_ref().map_or_else(|| guest.kubelet_pid(), |own| own.pid);
        let stage = Stage { plane: &plane, guest: &guest, pid };
        plane.apply(&object("v1", "ServiceAccount", "default"));
        plane.api.create(&replica("first"));
        wait_until("the first pod is ready", || plane.api.list(Kind::Pod).iter().all(is_ready));
        plane.kubectl("delete pod first --timeout=10m");
        stage.wait_until_cleared();
        play(&stage)
    }

    fn start<'a>(self, bench: &Bench, plane: &ControlPlane, guest: &'a Guest) -> Option<Daemon<'a>> {
        let Self::Ours(driver) = self else {
            guest.start_kubelet(plane, "");
            return None;
        };
        guest.put(&bench.holdfast, "/usr/local/bin/holdfast");
        guest.choose_driver(driver);
        Some(guest.start_agent(plane, &guest.agent_command("")))
    }
}

impl Stage<'_> {
    /// The seconds until this holds of the pods, or `None` if patience runs out first.
    fn time_until(&self, patience: Duration, holds: impl Fn(&[Value]) -> bool) -> Option<f64> {
        let began = Instant::now();
        while began.elapsed() < patience {
            if holds(&self.plane.api.list(Kind::Pod)) {
                return Some(began.elapsed().as_secs_f64());
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        None
    }

    /// Either agent removes the sandbox of a deleted pod later, the kubelet within a minute.
    fn wait_until_cleared(&self) {
        wait_until("no container is left", || {
            self.guest.exec("ctr --namespace k8s.io containers list --quiet").is_empty()
        });
    }
}

/// As most pods do, it has requests, limits and a token, and ends on SIGTERM.
fn replica(name: &str) -> Value {
    let resources =
        json!({"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"cpu": "1", "memory": "64Mi"}});
    let token = json!({"sources": [{"serviceAccountToken": {"path": "token"}}]});
    pod(name)
        .grace(30)
        .with("spec.serviceAccountName", "default")
        .with("spec.containers.0.command", json!(["sh", "-c", "trap exit TERM; sleep infinity & wait"]))
        .with("spec.containers.0.resources", resources)
        .with("spec.volumes.0", json!({"name": "token", "projected": token}))
        .with("spec.containers.0.volumeMounts.0", json!({"name": "token", "mountPath": "/token"}))
}

fn is_ready(pod: &Value) -> bool {
    pod["status"]["containerStatuses"][0]["ready"] == true
}

fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
}
