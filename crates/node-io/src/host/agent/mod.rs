//! Carries out the node agent's calls on the runtime, the cgroups and the disk.

mod facts;
mod files;
mod handshake;
mod logs;
mod pod_cgroups;
mod runtime;
mod volumes;

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use holdfast_model::{Amount, Map, Name, QosClass, Uid};
use holdfast_node::agent::{Cgroup, Driver, HostCall, HostInventory, Options, Outcome, Reply, Site, Vitals};
use nix::sys::resource::Resource::RLIMIT_NOFILE;
use nix::sys::resource::{getrlimit, setrlimit};
use tokio::sync::{Mutex, OnceCell};

pub use self::logs::{LogQuery, LogReader};
pub use self::runtime::Stream;
use crate::error::{Error, cannot, unless_gone};
use crate::host::Machine;
use crate::host::cri::Cri;
use crate::host::systemd::Manager;

pub struct Host {
    pub site: Site,
    machine: Machine,
    cri: Cri,
    manager: Manager,
    /// The `resolv.conf` that pods start from.
    resolver: PathBuf,
    /// The cgroups of the classes are there.
    classes: OnceCell<()>,
    /// Work on files cannot be cancelled, so each pod's waits for the last to end.
    busy_pods: Mutex<Map<Uid, Weak<Mutex<()>>>>,
}

/// Of a cgroup and all below it.
#[derive(Clone, Copy, Debug)]
pub struct Meter {
    pub cpu_micros: u64,
    pub working_set: Amount,
}

/// It goes into paths.
fn is_uid(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

fn failure(why: impl ToString) -> Name {
    why.to_string().into()
}

/// Files can hang, as they do if a file server is gone.
async fn aside<T: Send + 'static>(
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
        let (version, driver) = handshake::greet(&cri, driver).await?;
        facts::refuse_swap(&machine)?;
        // A service starts with 1,024, and each probe, log and stream takes some.
        getrlimit(RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(RLIMIT_NOFILE, most, most)).ok();
        let root = &mut options.layout.root;
        files::make_directory(root, 0o700)?;
        // The mount table spells it without links.
        *root = root.canonicalize().map_err(cannot("read", root))?;
        let facts = facts::read(&machine, root, version)?;
        volumes::mount_secrets(&options.layout)?;
        let (site, manager) = (Site { options, facts, driver }, Manager::new(&machine));
        Ok(Arc::new(Self {
            site,
            machine,
            cri,
            manager,
            resolver,
            classes: OnceCell::new(),
            busy_pods: Mutex::default(),
        }))
    }

    pub async fn act(self: Arc<Self>, call: HostCall) -> Outcome {
        match call {
            HostCall::Vitals => aside(move || self.vitals().map(Reply::Vitals)).await,
            HostCall::HostInventory => aside(move || self.snapshot().map(Reply::HostInventory)).await,
            HostCall::Shape(cgroup, limits) => self.shape(&cgroup, limits).await.map(|()| Reply::Done),
            HostCall::Weigh(cgroups) => {
                let weight = |own| self.meter(Some(own)).map_or(0, |meter| meter.working_set);
                Ok(Reply::Bytes(cgroups.iter().map(weight).collect()))
            }
            HostCall::Measure(paths) => {
                aside(move || Ok(Reply::Bytes(paths.iter().map(|own| files::size(own)).collect()))).await
            }
            HostCall::RemoveCgroup(pod) => self.remove_cgroup(&pod).await.map(|()| Reply::Done),
            HostCall::SetUpVolumes(pod, all) => {
                self.on_files_of(pod, move |_, _| volumes::set_up(&all)).await
            }
            HostCall::Furnish(pod, furnishing) => {
                self.on_files_of(pod, move |_, _| volumes::furnish(&furnishing)).await
            }
            HostCall::RemoveVolumes(pod) => {
                self.on_files_of(pod, |host, pod| volumes::remove(&host.site.options.layout, pod)).await
            }
            HostCall::Erase(pod) => {
                self.on_files_of(pod, |host, pod| volumes::erase(&host.site.options.layout, pod)).await
            }
        }
    }

    async fn on_files_of(
        self: Arc<Self>,
        pod: Uid,
        work: impl FnOnce(&Self, &str) -> Result<(), Error> + Send + 'static,
    ) -> Outcome {
        if !is_uid(&pod) {
            return Err(format!("{pod:?} is not a UID").into());
        }
        let lock = {
            let mut busy = self.busy_pods.lock().await;
            busy.retain(|_, own| own.strong_count() > 0);
            let lock = busy.get(&pod).and_then(Weak::upgrade).unwrap_or_default();
            busy.insert(pod.clone(), Arc::downgrade(&lock));
            lock
        };
        let turn = lock.lock_owned().await;
        aside(move || {
            let _turn = turn;
            work(&self, &pod).map(|()| Reply::Done)
        })
        .await
    }

    fn vitals(&self) -> Result<Vitals, Error> {
        Ok(Vitals {
            available_memory: facts::memory(&self.machine, "MemAvailable")?,
            memory_of_pods: self.memory_without_caches(&Cgroup::Class(QosClass::Guaranteed)).unwrap_or(0),
            disk: facts::disk(&self.site.options.layout.root)?,
            processes: facts::processes(&self.machine)?,
        })
    }

    fn snapshot(&self) -> Result<HostInventory, Error> {
        let layout = &self.site.options.layout;
        let mut pods = self.pods_with_cgroups()?;
        for directory in [layout.pods().0, layout.secrets()] {
            pods.extend(files::names_in(&directory)?.into_iter().map(Uid::from));
        }
        pods.retain(|own| is_uid(own));
        let text = |path: &PathBuf| {
            let bytes = unless_gone(fs::read(path)).map_err(cannot("read", path))?;
            Ok::<_, Error>(encoding_rs::UTF_8.decode(&bytes.unwrap_or_default()).0.into_owned())
        };
        let resolver = text(&self.resolver)?;
        Ok(HostInventory { pods, resolver, hosts: text(&self.machine.path("/etc/hosts"))? })
    }
}
