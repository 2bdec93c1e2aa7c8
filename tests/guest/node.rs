//! The node under test, as seen from inside and from the API, without the guard's help.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use holdfast_testkit::ControlPlane;
use holdfast_testkit::guest::{Guest, NODE, eventually, pod, wait_until};
use holdfast_testkit::objects::{Edit, name_of, object};
use serde_json::{Value, json};

const BINARY: &str = "HOLDFAST_TEST_GUEST_BINARY";
/// On a sick node a pod may never start.
const LONGEST_START: Duration = Duration::from_secs(90);

/// A release build.
pub(crate) fn holdfast() -> PathBuf {
    std::env::var_os(BINARY).unwrap_or_else(|| panic!("{BINARY} is not set: run scripts/test --guest")).into()
}

/// It has a mount in its directory.
pub(crate) fn pod_with_volume(name: &str) -> Value {
    pod(name)
        .with("spec.volumes.0", json!({"name": "data", "emptyDir": {"medium": "Memory"}}))
        .with("spec.containers.0.volumeMounts.0", json!({"name": "data", "mountPath": "/data"}))
}

pub(crate) struct Node {
    pub(crate) guest: Guest,
    pub(crate) plane: ControlPlane,
}

/// What a repair may change.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Inventory {
    /// Whole lines of `mountinfo`, which a mount that was made again would not match.
    pub(crate) mounts: BTreeSet<String>,
    /// The slices of pods, and the scopes in them.
    pub(crate) cgroups: BTreeSet<String>,
}

impl Inventory {
    pub(crate) fn slices(&self) -> usize {
        self.cgroups.iter().filter(|path| path.ends_with(".slice")).count()
    }

    #[track_caller]
    pub(crate) fn assert_is_within(&self, later: &Self) {
        let lost = self.mounts.difference(&later.mounts).chain(self.cgroups.difference(&later.cgroups));
        let lost: Vec<_> = lost.take(10).collect();
        assert!(lost.is_empty(), "these are gone: {lost:#?}");
    }
}

impl Node {
    pub(crate) fn without_kubelet(kernel_options: &[&str]) -> Self {
        let plane = ControlPlane::start();
        let guest = Guest::boot(&plane, kernel_options);
        guest.put(&holdfast(), "/usr/local/bin/holdfast");
        Self { guest, plane }
    }

    pub(crate) fn start() -> Self {
        let node = Self::without_kubelet(&[]);
        node.start_kubelet("");
        node
    }

    pub(crate) fn start_kubelet(&self, configuration: &str) {
        self.guest.start_kubelet(&self.plane, configuration);
    }

    fn lines(&self, script: &str) -> BTreeSet<String> {
        self.guest.exec(script).lines().map(str::to_owned).collect()
    }

    /// PID 1 ignores SIGSTOP, but not the freezer.
    pub(crate) fn freeze_systemd(&self, is_frozen: bool) {
        self.guest.exec(&format!("echo {} >/sys/fs/cgroup/init.scope/cgroup.freeze", u8::from(is_frozen)));
    }

    pub(crate) fn inventory(&self) -> Inventory {
        // `find` fails if a cgroup goes while it looks.
        let cgroups = self.lines("find /sys/fs/cgroup/kubepods.slice -type d | grep -e -pod || true");
        Inventory { mounts: self.lines("cat /proc/1/mountinfo"), cgroups }
    }

    pub(crate) fn units(&self) -> usize {
        self.guest.exec("systemctl show --value --property NNames").parse().unwrap()
    }

    /// The id, PID and state of each container and sandbox.
    pub(crate) fn tasks(&self) -> BTreeSet<String> {
        self.lines("ctr --namespace k8s.io tasks list | awk 'NR > 1 { print $1, $2, $3 }'")
    }

    pub(crate) fn print_counts(&self, state: &str) {
        let (inventory, units) = (self.inventory(), self.units());
        println!(
            "{state}: {} mounts, {} pod slices, {units} units",
            inventory.mounts.len(),
            inventory.slices()
        );
    }

    pub(crate) fn object(&self) -> Value {
        self.plane.api.read(&format!("/api/v1/nodes/{NODE}")).unwrap()
    }

    pub(crate) fn runs(&self, pod: &str) -> bool {
        self.plane.api.get(&object("v1", "Pod", pod))["status"]["phase"] == "Running"
    }

    pub(crate) fn wait_until_running(&self, pod: &str) {
        wait_until(&format!("pod {pod} runs"), || self.runs(pod));
    }

    /// Starts three pods, one after the other, prints how long each took, and deletes them.
    pub(crate) fn print_start_latency(&self, state: &str) {
        let pods = [1, 2, 3].map(|number| pod(&format!("{state}-{number}")));
        let times = pods.each_ref().map(|pod| {
            let began = Instant::now();
            self.plane.api.create(pod);
            eventually("the pod runs, or has had its time", || match began.elapsed() {
                time if self.runs(name_of(pod)) => Some(format!("{time:.1?}")),
                time => (time > LONGEST_START).then(|| format!("over {LONGEST_START:?}")),
            })
        });
        println!("{state}: pod starts take {}", times.join(", "));
        for pod in &pods {
            self.plane.api.delete(pod, None).unwrap();
        }
    }

    pub(crate) fn wait_until_back_at(&self, before: &Inventory) {
        wait_until("the mounts and the slices are as they were", || {
            let now = self.inventory();
            before.assert_is_within(&now);
            now == *before
        });
    }
}
