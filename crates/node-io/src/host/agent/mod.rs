//! Carries out the node agent's calls on the runtime, the cgroups and the disk.

mod files;
mod handshake;
mod logs;
mod machine_info;
mod pod_cgroups;
mod runtime;
mod volumes;

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use holdfast_model::{Amount, Map, Name, QosClass};
use holdfast_node::PodUid;
use holdfast_node::agent::{
    Cgroup, Driver, HostCall, HostInventory, Layout, LocalNode, NodeStats, Options, Outcome, Reply,
};
use nix::sys::resource::Resource::RLIMIT_NOFILE;
use nix::sys::resource::{getrlimit, setrlimit};
use tokio::sync::{Mutex, OnceCell};

pub use self::logs::{LogQuery, LogReader};
pub use self::runtime::Stream;
use crate::error::{Error, cannot, unless_gone};
use crate::host::Machine;
use crate::host::cri::Cri;
use crate::host::systemd::Manager;

/// The machine and the container runtime that the agent's calls act on.
pub struct Host {
    pub node: LocalNode,
    machine: Machine,
    cri: Cri,
    manager: Manager,
    /// The `resolv.conf` that pods start from.
    resolver: PathBuf,
    /// Set once the cgroups of the QoS classes exist.
    classes: OnceCell<()>,
    /// Work on files cannot be cancelled, so each pod's waits for the last to end.
    busy_pods: Mutex<Map<PodUid, Weak<Mutex<()>>>>,
}

/// What a cgroup and its descendants use.
#[derive(Clone, Copy, Debug)]
pub struct CgroupUsage {
    pub cpu_micros: u64,
    pub working_set: Amount,
}

/// Whether a UID is safe to put in a path.
fn is_uid(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

fn failure(why: impl ToString) -> Name {
    why.to_string().into()
}

/// Runs file work on another thread, since it can hang, as it does if a file server is gone.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Name> {
    tokio::task::spawn_blocking(work).await.map_err(failure)?.map_err(failure)
}

impl Host {
    /// Changes nothing unless the node is fit for the agent. Without `driver`, it takes the one that the runtime allows.
    pub async fn open(
        machine: Machine,
        mut options: Options,
        driver: Option<Driver>,
        resolver: PathBuf,
    ) -> Result<Arc<Self>, Error> {
        let cri = Cri::new(&machine.runtime_socket)?;
        let (version, driver) = handshake::check_runtime(&cri, driver).await?;
        machine_info::refuse_swap(&machine)?;
        // A service starts with 1,024, and each probe, log and stream takes some.
        getrlimit(RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(RLIMIT_NOFILE, most, most)).ok();
        let root = &mut options.layout.root;
        files::make_directory(root, 0o700)?;
        // The mount table spells it without links.
        *root = root.canonicalize().map_err(cannot("read", root))?;
        let info = machine_info::read(&machine, root, version)?;
        volumes::mount_secrets(&options.layout)?;
        let (node, manager) = (LocalNode { options, machine: info, driver }, Manager::new(&machine));
        let (classes, busy_pods) = Default::default();
        Ok(Arc::new(Self { node, machine, cri, manager, resolver, classes, busy_pods }))
    }

    pub async fn perform(self: Arc<Self>, call: HostCall) -> Outcome {
        match call {
            HostCall::NodeStats => blocking(move || self.stats().map(Reply::NodeStats)).await,
            HostCall::HostInventory => blocking(move || self.inventory().map(Reply::HostInventory)).await,
            HostCall::EnsureCgroup(cgroup, limits) => {
                self.ensure_cgroup(&cgroup, limits).await.map(|()| Reply::Done)
            }
            HostCall::MemoryUsage(cgroups) => {
                let weight = |cgroup| {
                    self.cgroup_usage(Some(cgroup)).map_or(0, |cgroup_usage| cgroup_usage.working_set)
                };
                Ok(Reply::Bytes(cgroups.iter().map(weight).collect()))
            }
            HostCall::DiskUsage(paths) => {
                blocking(move || Ok(Reply::Bytes(paths.iter().map(|path| files::size(path)).collect()))).await
            }
            HostCall::RemoveCgroup(pod) => self.remove_cgroup(&pod).await.map(|()| Reply::Done),
            HostCall::SetUpVolumes(pod, all) => self.on_files(pod, move |_, _| volumes::set_up(&all)).await,
            HostCall::PrepareFiles(pod, all) => {
                self.on_files(pod, move |_, _| volumes::prepare_files(&all)).await
            }
            HostCall::RemoveVolumes(pod) => self.on_files(pod, volumes::remove).await,
            HostCall::RemovePodFiles(pod) => self.on_files(pod, volumes::remove_pod_files).await,
        }
    }

    /// Runs work on a pod's files, after any earlier work on them has ended.
    async fn on_files(
        self: Arc<Self>,
        pod: PodUid,
        work: impl FnOnce(&Layout, &str) -> Result<(), Error> + Send + 'static,
    ) -> Outcome {
        if !is_uid(&pod) {
            return Err(format!("{pod:?} is not a UID").into());
        }
        let lock = {
            let mut busy = self.busy_pods.lock().await;
            busy.retain(|_, lock| lock.strong_count() > 0);
            let lock = busy.get(&pod).and_then(Weak::upgrade).unwrap_or_default();
            busy.insert(pod.clone(), Arc::downgrade(&lock));
            lock
        };
        let turn = lock.lock_owned().await;
        blocking(move || {
            let _turn = turn;
            work(&self.node.options.layout, &pod).map(|()| Reply::Done)
        })
        .await
    }

    fn stats(&self) -> Result<NodeStats, Error> {
        Ok(NodeStats {
            available_memory: machine_info::memory(&self.machine, "MemAvailable")?,
            memory_of_pods: self.memory_without_caches(&Cgroup::Class(QosClass::Guaranteed)).unwrap_or(0),
            disk: machine_info::disk(&self.node.options.layout.root)?,
            processes: machine_info::processes(&self.machine)?,
        })
    }

    fn inventory(&self) -> Result<HostInventory, Error> {
        let layout = &self.node.options.layout;
        let mut pods = self.pods_with_cgroups()?;
        for directory in [layout.pods().0, layout.secrets()] {
            pods.extend(files::names_in(&directory)?.into_iter().map(PodUid::from));
        }
        pods.retain(|uid| is_uid(uid));
        let text = |path: &PathBuf| {
            let bytes = unless_gone(fs::read(path)).map_err(cannot("read", path))?;
            Ok::<_, Error>(encoding_rs::UTF_8.decode(&bytes.unwrap_or_default()).0.into_owned())
        };
        let resolver = text(&self.resolver)?;
        Ok(HostInventory { pods, resolver, hosts: text(&self.machine.path("/etc/hosts"))? })
    }
}
