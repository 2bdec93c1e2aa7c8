//! The agent's calls on the runtime. They last until the agent gives them up.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use holdfast_model::text::clipped;
use holdfast_model::{Map, Name, Set};
use holdfast_node::PodUid;
use holdfast_node::agent::{
    Images, Outcome, Reply, ResourceStats, RuntimeCall, RuntimeContainer, RuntimeState, Sandbox, fingerprint,
};
use holdfast_node::cri::{self, AboutImage, Id, Pairs};
use prost::Message;
use tonic::{Code, Status};
use tracing::warn;

use super::{Host, blocking, handshake, is_uid, logs, machine_info};
use crate::host::cri::cause;

/// The timeout of a call that a person or a scraper waits for.
const INTERACTIVE_TIMEOUT: Duration = Duration::from_secs(30);
/// The most bytes kept of a termination message, and of a probe's output.
const MAX_MESSAGE: usize = 4096;

/// A stream that the runtime serves, and the agent relays.
pub enum Stream {
    Exec(cri::Exec),
    Attach(cri::Attach),
    PortForward(cri::PortForward),
}

fn failure(status: Status) -> Name {
    cause(&status).into()
}

impl Host {
    async fn ask<A: Message + Default + 'static>(
        &self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<A, Name> {
        self.cri.call(method, request).await.map_err(failure)
    }

    async fn tell(&self, method: &str, request: impl Message + 'static) -> Outcome {
        self.ask(method, request).await.map(|()| Reply::Done)
    }

    async fn tell_unless_gone(&self, method: &str, request: impl Message + 'static) -> Outcome {
        match self.cri.call(method, request).await {
            Err(status) if status.code() != Code::NotFound => Err(failure(status)),
            Ok(()) | Err(_) => Ok(Reply::Done),
        }
    }

    pub async fn run(&self, call: RuntimeCall) -> Outcome {
        match call {
            RuntimeCall::Health => self.check_health().await,
            RuntimeCall::SetPodNetworks(networks) => {
                let mut request = cri::UpdateRuntimeConfig::default();
                request.runtime.network.pod_cidr = networks.join(",");
                self.tell("UpdateRuntimeConfig", request).await
            }
            RuntimeCall::List => self.list().await.map(Reply::Listing),
            RuntimeCall::Inspect(pod) => self.inspect(&pod).await.map(Reply::RuntimeState),
            RuntimeCall::RunSandbox(request) => self.tell("RunPodSandbox", request).await,
            RuntimeCall::StopSandbox(id) => self.tell_unless_gone("StopPodSandbox", Id { id }).await,
            RuntimeCall::RemoveSandbox(id) => self.tell_unless_gone("RemovePodSandbox", Id { id }).await,
            RuntimeCall::FindImage(image) => self.find_image(&image).await.map(Reply::Image),
            RuntimeCall::Pull(request) => {
                let Id { id } = self.ask("PullImage", request).await?;
                self.find_image(&id).await.map(Reply::Image)
            }
            RuntimeCall::Create(request) => self.tell("CreateContainer", request).await,
            RuntimeCall::Start { id, log, link } => {
                let started = self.tell("StartContainer", Id { id }).await?;
                // The container runs, whether or not a log shipper finds it.
                blocking(move || logs::link(&log, &link)).await.unwrap_or_else(|why| warn!("{why}"));
                Ok(started)
            }
            RuntimeCall::Exec(request) => self.exec(request).await.map(Reply::Checked),
            RuntimeCall::Update(request) => self.tell("UpdateContainerResources", request).await,
            RuntimeCall::Stop(request) => self.tell_unless_gone("StopContainer", request).await,
            RuntimeCall::Remove(id, files) => {
                let links = self.node.options.layout.log_links();
                blocking(move || logs::remove(&files, &links)).await?;
                self.tell_unless_gone("RemoveContainer", Id { id }).await
            }
            RuntimeCall::Usage(id) => self.usage(id).await.map(Reply::Usage),
            RuntimeCall::RotateLogs(all) => self.rotate_logs(all).await,
            RuntimeCall::Images => self.images().await.map(Reply::Images),
            RuntimeCall::RemoveImage(id) => {
                self.tell_unless_gone("RemoveImage", AboutImage::named(&id)).await
            }
        }
    }

    /// The stats of one container, or of all.
    pub async fn usage(&self, id: Option<String>) -> Result<Vec<cri::Stats>, Name> {
        let request = cri::ListStats { filter: Id { id: id.unwrap_or_default() } };
        let answer = self.cri.within(INTERACTIVE_TIMEOUT).call("ListContainerStats", request).await;
        answer.map(|cri::AllStats { items }| items).map_err(failure)
    }

    /// Returns the stream's URL, which works once.
    pub async fn open_stream(&self, stream: Stream) -> Result<String, Name> {
        let cri = self.cri.within(INTERACTIVE_TIMEOUT);
        let answer = match stream {
            Stream::Exec(request) => cri.call("Exec", request).await,
            Stream::Attach(request) => cri.call("Attach", request).await,
            Stream::PortForward(request) => cri.call("PortForward", request).await,
        };
        answer.map(|cri::Url { url }| url).map_err(failure)
    }

    async fn check_health(&self) -> Outcome {
        let down = |status| format!("container runtime is down: {}", cause(&status));
        let cri::StatusResponse { status, .. } = self.cri.call("Status", ()).await.map_err(down)?;
        let needed = [("RuntimeReady", "container runtime"), ("NetworkReady", "container runtime network")];
        for (kind, what) in needed {
            let condition =
                status.conditions.iter().find(|found| found.kind == kind).cloned().unwrap_or_default();
            if !condition.status {
                return Err(format!("{what} not ready: {} {}", condition.reason, condition.message).into());
            }
        }
        Ok(Reply::Done)
    }

    async fn list(&self) -> Result<Map<PodUid, u64>, Name> {
        let cri::Sandboxes { items: sandboxes } = self.ask("ListPodSandbox", ()).await?;
        let cri::Containers { items: containers } = self.ask("ListContainers", ()).await?;
        // A sandbox without the label is not Kubernetes's.
        let labelled =
            sandboxes.iter().filter_map(|sandbox| Some((&sandbox.id, sandbox.labels.get(cri::POD_UID)?)));
        let owners: Map<&String, &String> = labelled.filter(|(_, uid)| is_uid(uid)).collect();
        let parts = (sandboxes.iter().map(|sandbox| (&sandbox.id, &sandbox.id, sandbox.state))).chain(
            containers.iter().map(|container| (&container.sandbox_id, &container.id, container.state)),
        );
        let mut listing = Map::<PodUid, u64>::default();
        for (sandbox, id, state) in parts {
            let Some(pod) = owners.get(sandbox) else { continue };
            let sum = listing.entry(pod.as_str().into()).or_default();
            *sum = sum.wrapping_add(fingerprint(id, state));
        }
        Ok(listing)
    }

    async fn inspect(&self, pod: &PodUid) -> Result<RuntimeState, Name> {
        let labels = Pairs::from([(cri::POD_UID.to_owned(), pod.to_string())]);
        let filter = cri::SandboxFilter { labels: labels.clone() };
        let cri::Sandboxes { items } = self.ask("ListPodSandbox", cri::ListSandboxes { filter }).await?;
        let mut found = RuntimeState::default();
        for cri::Sandbox { id, metadata, state, .. } in items {
            let is_ready = state == cri::SANDBOX_READY;
            let addresses = if is_ready { self.sandbox_ips(id.clone()).await? } else { Vec::new() };
            found.sandboxes.push(Sandbox { id, attempt: metadata.attempt, is_ready, addresses });
        }
        let filter = cri::ContainerFilter { labels };
        let cri::Containers { items } = self.ask("ListContainers", cri::ListContainers { filter }).await?;
        for cri::Container { id, sandbox_id, .. } in items {
            let cri::ContainerStatusResponse { status } = self.ask("ContainerStatus", Id { id }).await?;
            let termination_log = self.termination_log(pod, &status).await?;
            found.containers.push(RuntimeContainer { sandbox: sandbox_id, status, termination_log });
        }
        Ok(found)
    }

    async fn sandbox_ips(&self, id: String) -> Result<Vec<String>, Name> {
        let cri::SandboxStatusResponse { status } = self.ask("PodSandboxStatus", Id { id }).await?;
        let others = status.network.additional_ips.into_iter().map(|other| other.ip);
        Ok(std::iter::once(status.network.ip).chain(others).filter(|ip| !ip.is_empty()).collect())
    }

    /// Empty until the container has exited.
    async fn termination_log(&self, pod: &PodUid, status: &cri::ContainerStatus) -> Result<String, Name> {
        if status.state != cri::CONTAINER_EXITED {
            return Ok(String::new());
        }
        let cri::ContainerMetadata { name, attempt } = &status.metadata;
        let file = self.node.options.layout.termination_log(pod, name, *attempt);
        let policy = status.annotations.get(cri::MESSAGE_POLICY).map(String::as_str);
        let falls_back = status.exit_code != 0 && policy == Some("FallbackToLogsOnError");
        let log = PathBuf::from(&status.log_path);
        blocking(move || {
            let mut words = Vec::new();
            // A container need leave neither.
            File::open(file).and_then(|file| file.take(MAX_MESSAGE as u64).read_to_end(&mut words)).ok();
            if words.is_empty() && falls_back {
                words = logs::last_lines(&log).unwrap_or_default();
            }
            Ok(String::from_utf8_lossy(&words).into_owned())
        })
        .await
    }

    async fn exec(&self, request: cri::ExecSync) -> Result<Result<(), Name>, Name> {
        let (command, seconds) = (request.command.join(" "), request.seconds);
        match self.cri.call("ExecSync", request).await {
            Ok(cri::ExecSyncResponse { exit_code: 0, .. }) => Ok(Ok(())),
            Ok(cri::ExecSyncResponse { stdout, stderr, exit_code }) => {
                let output = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
                let message = format!("exit code {exit_code} {}", clipped(output.trim(), MAX_MESSAGE));
                Ok(Err(message.trim_end().into()))
            }
            Err(status) if status.code() == Code::DeadlineExceeded => {
                Ok(Err(format!("command {command:?} timed out after {seconds}s").into()))
            }
            Err(status) => Err(failure(status)),
        }
    }

    async fn rotate_logs(&self, mut all: Vec<(String, PathBuf)>) -> Outcome {
        let moved = blocking(move || {
            all.retain(|(_, log)| logs::rotate(log).inspect_err(|why| warn!("{why}")).unwrap_or(false));
            Ok(all)
        });
        let mut outcome = Ok(Reply::Done);
        for (id, _) in moved.await? {
            outcome = self.tell("ReopenContainerLog", Id { id }).await.and(outcome);
        }
        outcome
    }

    async fn find_image(&self, image: &str) -> Result<Option<cri::Image>, Name> {
        let cri::ImageStatusResponse { image } = self.ask("ImageStatus", AboutImage::named(image)).await?;
        Ok(image)
    }

    async fn images(&self) -> Result<Images, Name> {
        let cri::Images { items: all } = self.ask("ListImages", ()).await?;
        let cri::Containers { items } = self.ask("ListContainers", ()).await?;
        let mut in_use: Set<_> = items.into_iter().flat_map(|user| [user.image_ref, user.image_id]).collect();
        // An older containerd does not pin the image of its sandboxes.
        let configuration = handshake::configuration(&self.cri).await.map_err(failure)?;
        if let Some(name) = configuration["sandboxImage"].as_str() {
            in_use.extend(self.find_image(name).await?.map(|image| image.id));
        }
        let cri::Filesystems { items } = self.ask("ImageFsInfo", ()).await?;
        let path = items.into_iter().next().map(|usage| PathBuf::from(usage.mount_point.id));
        let disk = blocking(move || path.as_deref().map_or(Ok(ResourceStats::default()), machine_info::disk));
        Ok(Images { all, in_use, disk: disk.await? })
    }
}
