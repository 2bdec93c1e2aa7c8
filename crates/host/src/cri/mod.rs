//! The container runtime, over CRI.

mod wire;

use std::path::{Path, PathBuf};
use std::time::Duration;

use holdfast_model::text::root_cause;
use holdfast_model::{Key, Map, Name, Uid, format_duration};
use holdfast_node::{Runtime, SharedPath};
use prost::Message;
use tokio::time::timeout;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;

use self::wire::{Container, ContainerId, ContainerStatusResponse, Containers, Sandbox, Sandboxes};
use crate::Error;

const DEADLINE: Duration = Duration::from_secs(10);
/// As the kubelet's.
const LARGEST_ANSWER: usize = 16 << 20;

pub(crate) struct Cri {
    socket: PathBuf,
    channel: Channel,
    /// By container id. A container's mounts never change, so each is asked about once.
    shared_paths: Map<String, Vec<PathBuf>>,
}

impl Cri {
    pub(crate) fn new(socket: &Path) -> Result<Self, Error> {
        let url = format!("unix://{}", socket.display());
        let endpoint = Endpoint::from_shared(url.clone()).map_err(|_| Error::Endpoint(url))?;
        Ok(Self { socket: socket.to_owned(), channel: endpoint.connect_lazy(), shared_paths: Map::default() })
    }

    pub(crate) async fn pods(&mut self, with_shared_paths: bool) -> Result<Runtime, Name> {
        let pods = self.list(with_shared_paths).await;
        pods.map_err(|status| {
            let cause = std::error::Error::source(&status).map_or(status.message().to_owned(), root_cause);
            let hint =
                if status.code() == Code::Unimplemented { "; is its CRI plugin turned off?" } else { "" };
            format!("{}: {cause}{hint}", self.socket.display()).into()
        })
    }

    async fn list(&mut self, with_shared_paths: bool) -> Result<Runtime, Status> {
        let sandboxes: Sandboxes = self.call("ListPodSandbox", ()).await?;
        let containers: Containers = self.call("ListContainers", ()).await?;
        let (mut pods, mut owners) = (Runtime::default(), Map::<String, Uid>::default());
        for Sandbox { id, metadata } in sandboxes.items {
            pods.entry(metadata.uid.as_str().into()).or_default().key =
                Key::new(&metadata.namespace, &metadata.name);
            owners.insert(id, metadata.uid.into());
        }
        let mut known = std::mem::take(&mut self.shared_paths);
        for Container { id, sandbox_id, metadata } in containers.items {
            let Some(pod) = owners.get(&sandbox_id).and_then(|uid| pods.get_mut(uid)) else { continue };
            pod.containers += 1;
            if with_shared_paths && metadata.attempt > 0 {
                let paths = match known.swap_remove(&id) {
                    Some(paths) => paths,
                    None => self.shared_paths_of(&id).await?,
                };
                pod.shared_paths.extend(paths.iter().map(|path| SharedPath {
                    container: metadata.name.as_str().into(),
                    restarts: metadata.attempt as usize,
                    path: path.clone(),
                }));
                self.shared_paths.insert(id, paths);
            }
        }
        Ok(pods)
    }

    async fn shared_paths_of(&self, id: &str) -> Result<Vec<PathBuf>, Status> {
        let mounts = match self.call("ContainerStatus", ContainerId { id: id.to_owned() }).await {
            Ok(ContainerStatusResponse { status }) => status.mounts,
            // Removed since the list. containerd says so with either code.
            Err(status) if matches!(status.code(), Code::NotFound | Code::Unknown) => Vec::new(),
            Err(status) => return Err(status),
        };
        let shared = mounts.into_iter().filter(|mount| mount.propagation == wire::BIDIRECTIONAL);
        Ok(shared.map(|mount| mount.host_path.into()).collect())
    }

    async fn call<A: Message + Default + 'static>(
        &self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<A, Status> {
        let path = format!("/{}/{method}", wire::RUNTIME_SERVICE);
        let path = path.try_into().map_err(|error| Status::from_error(Box::new(error)))?;
        let mut grpc =
            tonic::client::Grpc::new(self.channel.clone()).max_decoding_message_size(LARGEST_ANSWER);
        let exchange = async {
            grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
            Ok(grpc.unary(Request::new(request), path, ProstCodec::default()).await?.into_inner())
        };
        let late =
            |_| Err(Status::deadline_exceeded(format!("no answer within {}", format_duration(DEADLINE))));
        timeout(DEADLINE, exchange).await.unwrap_or_else(late)
    }
}
