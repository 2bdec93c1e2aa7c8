//! A real node in a QEMU guest, by way of `scripts/guest`: systemd, containerd, runc and, on request, the
//! stock kubelet or our node agent.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

pub use crate::control_plane::NODE;
use crate::control_plane::{binary, free_ports};
use crate::objects::{Edit, object};
use crate::{ControlPlane, Process, poll};

/// In the guest, with the rights of the administrator.
pub const KUBECONFIG: &str = "/etc/kubernetes/kubeconfig";
/// In the guest, with only the rights of its node.
const NODE_KUBECONFIG: &str = "/etc/kubernetes/node.kubeconfig";

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/guest");
/// Emulation is slow, and a provoked guest on a busy machine far slower.
const PATIENCE: Duration = Duration::from_secs(20 * 60);

/// As [`crate::eventually`], at the pace of a guest.
#[track_caller]
pub fn eventually<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    poll(what, PATIENCE, Duration::from_millis(500), probe)
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// A pod for the guest, whose busybox container sleeps.
pub fn pod(name: &str) -> Value {
    let container = json!({"name": "main", "image": "localhost/busybox:test"});
    object("v1", "Pod", name).with("spec.containers.0", container).on(NODE).grace(1)
}

/// It boots clean, and ends when dropped.
pub struct Guest {
    _qemu: Process,
    folder: TempDir,
    /// On loopback, it leads to the same port of the guest.
    pub node_port: u16,
}

impl Guest {
    /// The guest can reach this control plane's API server, and nothing else.
    pub fn boot(plane: &ControlPlane, kernel_options: &[&str]) -> Self {
        let folder = TempDir::with_prefix("holdfast-guest-").expect("a temporary folder");
        let [ssh_port, node_port] = free_ports();
        let mut command = Command::new(SCRIPT);
        command.arg("run").arg(folder.path());
        command
            .args([ssh_port, plane.api_port(), node_port].map(|port| port.to_string()))
            .args(kernel_options);
        for name in ["PATH", "HOME", "XDG_CACHE_HOME"] {
            command.envs(std::env::var_os(name).map(|value| (name, value)));
        }
        let mut qemu = Process::start(command, &folder.path().join("console.log"));
        wait_until("the guest has booted", || {
            assert!(qemu.is_running(), "the guest has ended");
            exec(folder.path(), "systemctl is-active guest-ready", Stdio::null()).status.success()
        });
        let guest = Self { _qemu: qemu, folder, node_port };
        guest.join(plane);
        guest
    }

    fn join(&self, plane: &ControlPlane) {
        let authority = "/etc/kubernetes/server.crt";
        // The certificate names the address at which the server listens, not the one that the guest dials.
        let cluster = json!({"server": "https://10.0.2.100:6443", "tls-server-name": "127.0.0.1", "certificate-authority": authority});
        self.put(&plane.path("server.crt"), authority);
        self.put(&plane.path("authority.crt"), "/etc/kubernetes/authority.crt");
        for (file, path) in [("kubeconfig", KUBECONFIG), (NODE, NODE_KUBECONFIG)] {
            let own: Value =
                serde_json::from_slice(&fs::read(plane.path(file)).expect("the kubeconfig")).expect("JSON");
            self.write(path, &own.with("clusters.0.cluster", cluster.clone()).to_string());
        }
    }

    /// Runs a shell command as root, to its end.
    pub fn output(&self, command: &str) -> Output {
        exec(self.folder.path(), command, Stdio::null())
    }

    /// What a shell script prints, trimmed. Each of its commands must succeed.
    #[track_caller]
    pub fn exec(&self, script: &str) -> String {
        self.exec_reading(script, Stdio::null())
    }

    #[track_caller]
    fn exec_reading(&self, script: &str, input: Stdio) -> String {
        let Output { status, stdout, stderr } = exec(self.folder.path(), &format!("set -e\n{script}"), input);
        assert!(status.success(), "{script}: {status}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8_lossy(&stdout).trim().to_owned()
    }

    /// Copies a file in, as an executable.
    #[track_caller]
    pub fn put(&self, file: &Path, path: &str) {
        self.install(File::open(file).unwrap_or_else(|error| panic!("{}: {error}", file.display())), path);
    }

    #[track_caller]
    pub fn write(&self, path: &str, content: &str) {
        let mut file = tempfile::tempfile().expect("a temporary file");
        file.write_all(content.as_bytes()).and_then(|()| file.rewind()).expect("room for it");
        self.install(file, path);
    }

    /// By way of a rename, so that nobody reads half a file.
    #[track_caller]
    fn install(&self, file: File, path: &str) {
        self.exec_reading(&format!("install /dev/stdin /tmp/new; mv /tmp/new '{path}'"), file.into());
    }

    /// Starts a program without the help of systemd, which a test may have choked.
    pub fn spawn(&self, command: &str) -> Daemon<'_> {
        let log = self.exec("mktemp");
        let pid = self.exec(&format!("setsid {command} >{log} 2>&1 </dev/null & echo $!"));
        Daemon { guest: self, pid: pid.parse().expect("a process id"), log }
    }

    /// Starts the stock kubelet as the unit `kubelet`, with these lines added to its configuration, and
    /// waits until the node is ready.
    pub fn start_kubelet(&self, plane: &ControlPlane, configuration: &str) {
        self.put(&binary("kubelet"), "/usr/local/bin/kubelet");
        self.write("/tmp/kubelet.yaml", configuration);
        self.exec(&format!(
            "cat /tmp/kubelet.yaml >>/etc/kubernetes/kubelet.yaml
             systemd-run --unit kubelet kubelet --node-ip 10.0.2.15 --config /etc/kubernetes/kubelet.yaml \
                 --kubeconfig {KUBECONFIG}"
        ));
        wait_until("the node is ready", || is_ready(plane));
    }

    pub fn kubelet_pid(&self) -> u32 {
        self.exec("systemctl show --value --property MainPID kubelet").parse().expect("a process id")
    }

    /// With that process stopped meanwhile. A node's agent would clear away a leftover that is half made.
    pub fn exec_behind_the_back_of(&self, pid: u32, script: &str) {
        self.exec(&format!("kill -STOP {pid}\n{script}\nkill -CONT {pid}"));
    }

    /// Sets containerd up for a cgroup driver of our agent. It boots set up for `systemd`.
    pub fn choose_driver(&self, driver: &str) {
        let uses_systemd = driver == "systemd";
        self.exec(&format!(
            "sed -i -E 's/SystemdCgroup = \\w+/SystemdCgroup = {uses_systemd}/' /etc/containerd/config.toml
             systemctl restart containerd"
        ));
    }

    /// The command line of our agent, which must be at `/usr/local/bin/holdfast`.
    pub fn agent_command(&self, flags: &str) -> String {
        format!(
            "holdfast node run --kubeconfig {NODE_KUBECONFIG} --client-ca-file /etc/kubernetes/authority.crt \
             --node-external-ip 127.0.0.1 --port {} --cluster-dns 10.96.0.10 {flags}",
            self.node_port
        )
    }

    /// Starts such a command, and waits until the node is ready.
    pub fn start_agent(&self, plane: &ControlPlane, command: &str) -> Daemon<'_> {
        let agent = self.spawn(command);
        wait_until("the agent runs, and the node is ready", || {
            assert!(agent.is_running(), "the agent has ended");
            agent.log().contains("running node") && is_ready(plane)
        });
        agent
    }

    /// The most that a process has had resident, in KiB.
    pub fn peak_memory(&self, pid: u32) -> u64 {
        self.exec(&format!("awk '/^VmHWM/ {{ print $2 }}' /proc/{pid}/status")).parse().expect("a number")
    }

    pub fn cpu_time(&self, pid: u32) -> Duration {
        let ticks = self.exec(&format!("awk '{{ print $14 + $15 }}' /proc/{pid}/stat"));
        Duration::from_millis(10) * ticks.parse().expect("a number")
    }

    /// The numbers of units, cgroups and mounts.
    pub fn counts(&self) -> [usize; 3] {
        let scripts = [
            "systemctl show --value --property NNames",
            "awk '/^nr_descendants/ { print $2 }' /sys/fs/cgroup/cgroup.stat",
            "wc -l </proc/1/mountinfo",
        ];
        scripts.map(|script| self.exec(script).parse().expect("a number"))
    }
}

pub fn is_ready(plane: &ControlPlane) -> bool {
    let node = plane.api.get(&object("v1", "Node", NODE));
    let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

fn exec(folder: &Path, command: &str, input: Stdio) -> Output {
    let mut ssh = Command::new("timeout");
    ssh.arg(PATIENCE.as_secs().to_string()).args([SCRIPT, "exec"]).arg(folder).arg(command);
    ssh.stdin(input).output().expect("scripts/guest")
}

/// A program in the guest, killed with SIGKILL when dropped.
pub struct Daemon<'a> {
    guest: &'a Guest,
    pub pid: u32,
    log: String,
}

impl Daemon<'_> {
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&self.guest.output(&format!("cat {}", self.log)).stdout).into_owned()
    }

    pub fn is_running(&self) -> bool {
        self.guest.output(&format!("test -e /proc/{}/exe", self.pid)).status.success()
    }

    /// The most that it has had resident, in KiB.
    pub fn peak_memory(&self) -> u64 {
        self.guest.peak_memory(self.pid)
    }

    pub fn cpu_time(&self) -> Duration {
        self.guest.cpu_time(self.pid)
    }
}

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        // Its successor may want its port.
        self.guest
            .output(&format!("kill -KILL {0}; while [ -e /proc/{0}/exe ]; do sleep 0.1; done", self.pid));
        if std::thread::panicking() {
            eprintln!("--- process {} of the guest\n{}", self.pid, self.log());
        }
    }
}
