//! A pretend runtime and host. It refuses what containerd refuses, and fails a test if a container ever runs twice.

use std::time::Duration;

use holdfast_model::{Amount, Map, Set, Time};
use holdfast_node::PodUid;
use holdfast_node::agent::*;
use holdfast_node::cri::{self, CONTAINER_CREATED, CONTAINER_EXITED, CONTAINER_RUNNING};

pub(crate) struct Container {
    pub(crate) pod: PodUid,
    sandbox: String,
    pub(crate) config: cri::ContainerConfig,
    pub(crate) status: cri::ContainerStatus,
    /// When it exits, and with which code.
    exit: Option<(Time, i32)>,
}

#[derive(Default)]
pub(crate) struct Machine {
    serial: u64,
    pub(crate) sandboxes: Vec<(PodUid, Sandbox)>,
    pub(crate) containers: Vec<Container>,
    pub(crate) cgroups: Map<String, Limits>,
    pub(crate) volumes: Map<PodUid, Map<String, VolumeKind>>,
    /// The commands of probes and hooks that fail.
    pub(crate) failing: Set<&'static str>,
    /// By pod, of memory and of disk.
    pub(crate) usage: Map<PodUid, Amount>,
    pub(crate) images: Images,
    /// What has happened to containers, and when.
    pub(crate) story: Vec<(Time, String)>,
}

pub(crate) const MEMORY: Amount = 4 << 30;

fn nanos(time: Time) -> i64 {
    time.millis() * 1_000_000
}

impl Container {
    fn title(&self) -> String {
        format!("{}/{}", self.pod, self.status.metadata.name)
    }

    pub(crate) fn is_running(&self) -> bool {
        self.status.state == CONTAINER_RUNNING
    }
}

impl Machine {
    pub(crate) fn pass_time(&mut self, now: Time) {
        for container in &mut self.containers {
            if let Some((at, code)) = container.exit.take_if(|(at, _)| *at <= now) {
                let status = &mut container.status;
                (status.state, status.exit_code, status.finished_at) = (CONTAINER_EXITED, code, nanos(at));
                self.story.push((at, format!("exit {} {code}", container.title())));
            }
        }
    }

    pub(crate) fn reboot(&mut self, now: Time) {
        self.sandboxes.iter_mut().for_each(|(_, sandbox)| sandbox.is_ready = false);
        self.containers
            .iter_mut()
            .filter(|container| container.is_running())
            .for_each(|container| container.exit = Some((now, 255)));
        self.cgroups.clear();
    }

    fn new_id(&mut self) -> String {
        self.serial += 1;
        self.serial.to_string()
    }

    fn container(&mut self, id: &str) -> Result<&mut Container, &'static str> {
        self.containers.iter_mut().find(|container| container.status.id == id).ok_or("no such container")
    }

    fn found(&self, pod: &PodUid) -> RuntimeState {
        let sandboxes =
            self.sandboxes.iter().filter(|(uid, _)| uid == pod).map(|(_, sandbox)| sandbox.clone());
        let found = |container: &Container| RuntimeContainer {
            sandbox: container.sandbox.clone(),
            status: container.status.clone(),
            termination_log: String::new(),
        };
        RuntimeState {
            sandboxes: sandboxes.collect(),
            containers: self.containers.iter().filter(|container| container.pod == *pod).map(found).collect(),
        }
    }

    /// With when the answer is given.
    pub(crate) fn run(&mut self, now: Time, call: RuntimeCall) -> Result<(Time, Reply), &'static str> {
        let image = |name: &str| {
            Some(cri::Image { id: name.to_owned(), ..cri::Image::default() })
                .filter(|_| !name.starts_with("missing"))
        };
        let reply = match call {
            RuntimeCall::List => Reply::Listing(
                self.sandboxes.iter().map(|(pod, _)| (pod.clone(), self.found(pod).fingerprint())).collect(),
            ),
            RuntimeCall::Inspect(pod) => Reply::RuntimeState(self.found(&pod)),
            RuntimeCall::FindImage(name) => Reply::Image(image(&name)),
            RuntimeCall::Pull(request) => {
                self.story.push((now, format!("pull {}", request.image.image)));
                Reply::Image(Some(image(&request.image.image).ok_or("no such image")?))
            }
            RuntimeCall::Exec(request) => {
                let (title, command) = (self.container(&request.id)?.title(), request.command.join(" "));
                self.story.push((now, format!("exec {title} {command}")));
                Reply::Checked(if self.failing.contains(command.as_str()) {
                    Err("it fails".into())
                } else {
                    Ok(())
                })
            }
            RuntimeCall::Usage(id) => {
                let stats = |container: &Container| {
                    let reading =
                        cri::Uint64 { value: self.usage.get(&container.pod).copied().unwrap_or(0) as u64 };
                    cri::Stats { memory: Some(cri::Meter { timestamp: 0, reading }), ..cri::Stats::default() }
                };
                Reply::Usage(
                    self.containers
                        .iter()
                        .filter(|container| Some(&container.status.id) == id.as_ref())
                        .map(stats)
                        .collect(),
                )
            }
            RuntimeCall::Images => Reply::Images(self.images.clone()),
            RuntimeCall::Stop(cri::StopContainer { id, seconds }) => {
                let Some(container) = self.container(&id).ok().filter(|container| container.is_running())
                else {
                    return Ok((now, Reply::Done));
                };
                let is_stubborn = container.config.command == ["stubborn"];
                let (wait, code) = if is_stubborn { (seconds as u64, 137) } else { (1, 0) };
                let exit = container.exit.into_iter().chain([(now + Duration::from_secs(wait), code)]).min();
                let title = container.title();
                container.exit = exit;
                self.story.push((now, format!("signal {title}")));
                return Ok((exit.unwrap().0, Reply::Done));
            }
            change => self.change(now, change).map(|()| Reply::Done)?,
        };
        Ok((now, reply))
    }

    fn change(&mut self, now: Time, call: RuntimeCall) -> Result<(), &'static str> {
        match call {
            RuntimeCall::RunSandbox(request) => {
                let cri::SandboxMetadata { uid, attempt, .. } = request.config.metadata;
                if self.sandboxes.iter().any(|(pod, sandbox)| *pod == uid && sandbox.attempt == attempt) {
                    return Err("the name is reserved");
                }
                let id = self.new_id();
                let addresses =
                    vec![format!("2001:db8::{id}"), format!("192.0.2.{id}"), format!("198.51.100.{id}")];
                self.sandboxes.push((uid.into(), Sandbox { id, attempt, is_ready: true, addresses }));
            }
            RuntimeCall::StopSandbox(id) => {
                self.sandboxes
                    .iter_mut()
                    .filter(|(_, sandbox)| sandbox.id == id)
                    .for_each(|(_, sandbox)| sandbox.is_ready = false);
                for container in self
                    .containers
                    .iter_mut()
                    .filter(|container| container.sandbox == id && container.is_running())
                {
                    self.story.push((now, format!("kill {}", container.title())));
                    container.exit = Some((now, 137));
                }
            }
            RuntimeCall::RemoveSandbox(id) => {
                self.change(now, RuntimeCall::StopSandbox(id.clone()))?;
                self.sandboxes.retain(|(_, sandbox)| sandbox.id != id);
                self.containers.retain(|container| container.sandbox != id);
            }
            RuntimeCall::Create(request) => {
                let cri::CreateContainer { sandbox_id: sandbox, config, .. } = *request;
                let (pod, _) = self
                    .sandboxes
                    .iter()
                    .find(|(_, found)| found.id == sandbox && found.is_ready)
                    .ok_or("no such sandbox")?
                    .clone();
                if self
                    .containers
                    .iter()
                    .any(|container| container.pod == pod && container.config.metadata == config.metadata)
                {
                    return Err("the name is reserved");
                }
                let cri::ContainerConfig { metadata, image, annotations, linux, .. } = config.clone();
                let resources = cri::ContainerResources { linux: Some(linux.resources) };
                let status = cri::ContainerStatus {
                    id: self.new_id(),
                    metadata,
                    image,
                    annotations,
                    resources,
                    ..Default::default()
                };
                self.containers.push(Container { pod, sandbox, config, status, exit: None });
            }
            RuntimeCall::Start { id, .. } => self.start(now, &id)?,
            RuntimeCall::Update(request) => {
                let container = self.container(&request.id)?;
                container.status.resources.linux = Some(request.resources);
                let title = container.title();
                self.story.push((now, format!("update {title}")));
            }
            RuntimeCall::Remove(id, _) => {
                assert!(!self.container(&id)?.is_running(), "a container was removed as it ran");
                self.containers.retain(|container| container.status.id != id);
            }
            RuntimeCall::RemoveImage(id) => self.images.all.retain(|image| image.id != id),
            _ => {}
        }
        Ok(())
    }

    /// The command `exit CODE SECONDS` ends by itself.
    fn start(&mut self, now: Time, id: &str) -> Result<(), &'static str> {
        let container = self.container(id)?;
        let (title, sandbox) = (container.title(), container.sandbox.clone());
        if container.status.state != CONTAINER_CREATED
            || !self.sandboxes.iter().any(|(_, found)| found.id == sandbox && found.is_ready)
        {
            return Err("it cannot be started");
        }
        assert!(
            !self.containers.iter().any(|container| container.is_running() && container.title() == title),
            "{title} runs twice"
        );
        self.story.push((now, format!("start {title}")));
        let container = self.container(id)?;
        (container.status.state, container.status.started_at) = (CONTAINER_RUNNING, nanos(now));
        if let [_, code, seconds] = &container.config.command[..] {
            container.exit =
                Some((now + Duration::from_secs(seconds.parse().unwrap()), code.parse().unwrap()));
        }
        Ok(())
    }

    fn memory_of(&self, pod: &PodUid) -> Amount {
        let is_running =
            self.containers.iter().any(|container| container.pod == *pod && container.is_running());
        self.usage.get(pod).copied().filter(|_| is_running).unwrap_or(0)
    }

    pub(crate) fn act(&mut self, call: HostCall) -> Reply {
        let pod_of = |path: &str| Some(PodUid::from(path.split_once("/pod")?.1));
        match call {
            HostCall::NodeStats => {
                let memory_of_pods = self.usage.keys().map(|pod| self.memory_of(pod)).sum();
                return Reply::NodeStats(NodeStats {
                    available_memory: MEMORY - memory_of_pods,
                    memory_of_pods,
                    ..NodeStats::default()
                });
            }
            HostCall::HostInventory => {
                let pods =
                    self.cgroups.keys().filter_map(|path| pod_of(path)).chain(self.volumes.keys().cloned());
                return Reply::HostInventory(HostInventory {
                    pods: pods.collect(),
                    ..HostInventory::default()
                });
            }
            HostCall::MemoryUsage(all) => {
                return Reply::Bytes(
                    all.iter()
                        .map(|cgroup| self.memory_of(&pod_of(&Driver::Delegated.path(cgroup)).unwrap()))
                        .collect(),
                );
            }
            HostCall::DiskUsage(paths) => {
                let size = |path: &std::path::PathBuf| {
                    self.usage
                        .iter()
                        .filter(|(pod, _)| path.iter().any(|part| part == pod.as_str()))
                        .map(|(_, bytes)| bytes)
                        .sum()
                };
                return Reply::Bytes(paths.iter().map(size).collect());
            }
            HostCall::EnsureCgroup(cgroup, limits) => {
                self.cgroups.insert(Driver::Delegated.path(&cgroup), limits);
            }
            HostCall::RemoveCgroup(pod) => self.cgroups.retain(|path, _| pod_of(path).as_ref() != Some(&pod)),
            HostCall::SetUpVolumes(pod, all) => {
                self.volumes
                    .entry(pod)
                    .or_default()
                    .extend(all.iter().map(|volume| (volume.name.to_string(), volume.kind.clone())));
            }
            HostCall::PrepareFiles(pod, _) => drop(self.volumes.entry(pod).or_default()),
            HostCall::RemoveVolumes(pod) => self.volumes.get_mut(&pod).into_iter().for_each(Map::clear),
            HostCall::RemovePodFiles(pod) => drop(self.volumes.swap_remove(&pod)),
        }
        Reply::Done
    }
}
