//! The agent's calls on the runtime. They last until the agent gives them up.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use holdfast_model::text::clipped;
use holdfast_model::{Map, Name, Uid};
use holdfast_node::agent::{
    Found, FoundContainer, Images, Outcome, Reply, RuntimeCall, Sandbox, Supply, fingerprint,
};
use holdfast_node::cri::{self, AboutImage, Id, ImageSpec, Pairs};
use prost::Message;
use tonic::{Code, Status};

use super::{Host, aside, facts, files, handshake, is_uid, logs};
use crate::error::cannot;
use crate::host::cri::cause;

/// For what a person or a scraper waits for.
const BRIEF: Duration = Duration::from_secs(30);
/// Of a termination message, and of what a probe has printed.
const LONGEST_MESSAGE: usize = 4096;

/// A stream that the runtime serves, and the agent relays.
pub enum Stream {
    Exec(cri::Exec),
    Attach(cri::Attach),
    PortForward(cri::PortForward),
}

fn failure(status: Status) -> Name {
    cause(&status).into()
}

fn unless_gone<T>(outcome: Result<T, Status>) -> Result<Option<T>, Name> {
    outcome
        .map(Some)
        .or_else(|status| if status.code() == Code::NotFound { Ok(None) } else { Err(failure(status)) })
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
        unless_gone::<()>(self.cri.call(method, request).await).map(|_| Reply::Done)
    }

    pub async fn run(&self, call: RuntimeCall) -> Outcome {
        match call {
            RuntimeCall::Health => self.check_health().await,
            RuntimeCall::SetPodNetworks(networks) => {
                let runtime =
                    cri::RuntimeConfig { network: cri::NetworkConfig { pod_cidr: networks.join(",") } };
                self.tell("UpdateRuntimeConfig", cri::UpdateRuntimeConfig { runtime }).await
            }
            RuntimeCall::List => self.list().await.map(Reply::Listing),
            RuntimeCall::Inspect(pod) => self.inspect(&pod).await.map(Reply::Found),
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
                let linked = aside(move || {
                    files::make_parent(&link)
                        .and_then(|()| symlink(log, &link).map_err(cannot("link", &link)))
                });
                linked.await.unwrap_or_else(|why| tracing::warn!("{why}"));
                Ok(started)
            }
            RuntimeCall::Exec(request) => self.exec(request).await.map(Reply::Checked),
            RuntimeCall::Update(request) => self.tell("UpdateContainerResources", request).await,
            RuntimeCall::Stop(request) => self.tell_unless_gone("StopContainer", request).await,
            RuntimeCall::Remove { id, files } => {
                let links = self.site.options.layout.log_links();
                aside(move || {
                    files
                        .iter()
                        .try_for_each(|own| logs::remove(own))
                        .and_then(|()| logs::remove_dangling_links(&links))
                })
                .await?;
                self.tell_unless_gone("RemoveContainer", Id { id }).await
            }
            RuntimeCall::Usage(id) => self.usage(id).await.map(Reply::Usage),
            RuntimeCall::RotateLogs(all) => self.rotate_logs(all).await,
            RuntimeCall::Images => self.images().await.map(Reply::Images),
            RuntimeCall::RemoveImage(id) => {
                self.tell_unless_gone("RemoveImage", AboutImage { image: ImageSpec::named(&id) }).await
            }
        }
    }

    /// Of one container, or of all.
    pub async fn usage(&self, id: Option<String>) -> Result<Vec<cri::Stats>, Name> {
        let request = cri::ListStats { filter: Id { id: id.unwrap_or_default() } };
        self.cri
            .within(BRIEF)
            .call("ListContainerStats", request)
            .await
            .map(|cri::AllStats { items }| items)
            .map_err(failure)
    }

    /// Its URL, which serves once.
    pub async fn open_stream(&self, stream: Stream) -> Result<String, Name> {
        let cri = self.cri.within(BRIEF);
        let answer = match stream {
            Stream::Exec(request) => cri.call("Exec", request).await,
            Stream::Attach(request) => cri.call("Attach", request).await,
            Stream::PortForward(request) => cri.call("PortForward", request).await,
        };
        answer.map(|cri::Url { url }| url).map_err(failure)
    }

    async fn check_health(&self) -> Outcome {
        let cri::StatusResponse { status, .. } = self
            .cri
            .call("Status", ())
            .await
            .map_err(|status| format!("container runtime is down: {}", cause(&status)))?;
        for (kind, what) in
            [("RuntimeReady", "container runtime"), ("NetworkReady", "container runtime network")]
        {
            let condition =
                status.conditions.iter().find(|own| own.kind == kind).cloned().unwrap_or_default();
            if !condition.status {
                return Err(format!("{what} not ready: {} {}", condition.reason, condition.message).into());
            }
        }
        Ok(Reply::Done)
    }

    async fn list(&self) -> Result<Map<Uid, u64>, Name> {
        let cri::Sandboxes { items: sandboxes } = self.ask("ListPodSandbox", ()).await?;
        let cri::Containers { items: containers } = self.ask("ListContainers", ()).await?;
        // One without the label is not Kubernetes' business.
        let owners: Map<&String, &String> = sandboxes
            .iter()
            .filter_map(|own| Some((&own.id, own.labels.get(cri::POD_UID).filter(|uid| is_uid(uid))?)))
            .collect();
        let parts = (sandboxes.iter().map(|own| (&own.id, &own.id, own.state)))
            .chain(containers.iter().map(|own| (&own.sandbox_id, &own.id, own.state)));
        let mut listing = Map::<Uid, u64>::default();
        for (pod, id, state) in
            parts.filter_map(|(sandbox, id, state)| Some((owners.get(sandbox)?, id, state)))
        {
            let sum = listing.entry(pod.as_str().into()).or_default();
            *sum = sum.wrapping_add(fingerprint(id, state));
        }
        Ok(listing)
    }

    async fn inspect(&self, pod: &Uid) -> Result<Found, Name> {
        let labels = Pairs::from([(cri::POD_UID.to_owned(), pod.to_string())]);
        let filter = cri::SandboxFilter { labels: labels.clone() };
        let cri::Sandboxes { items } = self.ask("ListPodSandbox", cri::ListSandboxes { filter }).await?;
        let mut found = Found::default();
        for cri::Sandbox { id, metadata, state, .. } in items {
            let (is_ready, mut addresses) = (state == cri::SANDBOX_READY, Vec::new());
            if is_ready {
                let cri::SandboxStatusResponse { status } =
                    self.ask("PodSandboxStatus", Id { id: id.clone() }).await?;
                let cri::SandboxNetwork { ip, additional_ips } = status.network;
                addresses.extend(
                    std::iter::once(ip)
                        .chain(additional_ips.into_iter().map(|own| own.ip))
                        .filter(|own| !own.is_empty()),
                );
            }
            found.sandboxes.push(Sandbox { id, attempt: metadata.attempt, is_ready, addresses });
        }
        let filter = cri::ContainerFilter { labels };
        let cri::Containers { items } = self.ask("ListContainers", cri::ListContainers { filter }).await?;
        for cri::Container { id, sandbox_id, .. } in items {
            let cri::ContainerStatusResponse { status } = self.ask("ContainerStatus", Id { id }).await?;
            let last_words = if status.state == cri::CONTAINER_EXITED {
                self.last_words(pod, &status).await?
            } else {
                String::new()
            };
            found.containers.push(FoundContainer { sandbox: sandbox_id, status, last_words });
        }
        Ok(found)
    }

    async fn last_words(&self, pod: &Uid, status: &cri::ContainerStatus) -> Result<String, Name> {
        let file = self.site.options.layout.last_words(pod, &status.metadata.name, status.metadata.attempt);
        let falls_back = status.exit_code != 0
            && status.annotations.get(cri::MESSAGE_POLICY).is_some_and(|own| own == "FallbackToLogsOnError");
        let log = PathBuf::from(&status.log_path);
        aside(move || {
            let mut words = Vec::new();
            // A container need leave neither.
            File::open(file).and_then(|own| own.take(LONGEST_MESSAGE as u64).read_to_end(&mut words)).ok();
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
                Ok(Err(format!("exit code {exit_code} {}", clipped(output.trim(), LONGEST_MESSAGE))
                    .trim_end()
                    .into()))
            }
            Err(status) if status.code() == Code::DeadlineExceeded => {
                Ok(Err(format!("command {command:?} timed out after {seconds}s").into()))
            }
            Err(status) => Err(failure(status)),
        }
    }

    async fn rotate_logs(&self, mut all: Vec<(String, PathBuf)>) -> Outcome {
        let moved = aside(move || {
            all.retain(|(_, log)| {
                logs::rotate(log).inspect_err(|why| tracing::warn!("{why}")).unwrap_or(false)
            });
            Ok(all)
        });
        let mut outcome = Ok(Reply::Done);
        for (id, _) in moved.await? {
            outcome = self.tell("ReopenContainerLog", Id { id }).await.and(outcome);
        }
        outcome
    }

    async fn find_image(&self, image: &str) -> Result<Option<cri::Image>, Name> {
        self.ask("ImageStatus", AboutImage { image: ImageSpec::named(image) })
            .await
            .map(|cri::ImageStatusResponse { image }| image)
    }

    async fn images(&self) -> Result<Images, Name> {
        let cri::Images { items: all } = self.ask("ListImages", ()).await?;
        let cri::Containers { items } = self.ask("ListContainers", ()).await?;
        let mut in_use: holdfast_model::Set<String> =
            items.into_iter().flat_map(|own| [own.image_ref, own.image_id]).collect();
        // An older containerd does not pin the image of its sandboxes.
        if let Some(name) =
            handshake::configuration(&self.cri).await.map_err(failure)?["sandboxImage"].as_str()
        {
            in_use.extend(self.find_image(name).await?.map(|own| own.id));
        }
        let cri::Filesystems { items } = self.ask("ImageFsInfo", ()).await?;
        let disk = aside(move || {
            items.first().map_or(Ok(Supply::default()), |own| facts::disk(Path::new(&own.mount_point.id)))
        });
        Ok(Images { all, in_use, disk: disk.await? })
    }
}
