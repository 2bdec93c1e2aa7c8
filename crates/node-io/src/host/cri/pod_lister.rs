//! The runtime's pods, as the guard needs to know them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use holdfast_model::{Key, Map, Name};
use holdfast_node::PodUid;
use holdfast_node::cri::{
    BIDIRECTIONAL, Container, ContainerStatusResponse, Containers, Id, Sandbox, Sandboxes,
};
use holdfast_node::{Runtime, SharedPath};
use tonic::{Code, Status};

use super::Cri;
use crate::error::Error;

const DEADLINE: Duration = Duration::from_secs(10);

/// Lists the runtime's sandboxes and containers, by pod.
pub(crate) struct PodLister {
    cri: Cri,
    /// By container id. A container's mounts never change, so each is asked about once.
    shared_paths: Map<String, Vec<PathBuf>>,
}

impl PodLister {
    pub(crate) fn new(socket: &Path) -> Result<Self, Error> {
        Ok(Self { cri: Cri::new(socket)?.within(DEADLINE), shared_paths: Map::default() })
    }

    pub(crate) async fn pods(&mut self, with_shared_paths: bool) -> Result<Runtime, Name> {
        let pods = self.list(with_shared_paths).await;
        pods.map_err(|status| self.cri.explain(&status).into())
    }

    async fn list(&mut self, with_shared_paths: bool) -> Result<Runtime, Status> {
        let sandboxes: Sandboxes = self.cri.call("ListPodSandbox", ()).await?;
        let containers: Containers = self.cri.call("ListContainers", ()).await?;
        let (mut pods, mut owners) = (Runtime::default(), Map::<String, PodUid>::default());
        for Sandbox { id, metadata, .. } in sandboxes.items {
            pods.entry(metadata.uid.as_str().into()).or_default().key =
                Key::new(&metadata.namespace, &metadata.name);
            owners.insert(id, metadata.uid.into());
        }
        let mut known = std::mem::take(&mut self.shared_paths);
        for Container { id, sandbox_id, metadata, .. } in containers.items {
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
        let mounts = match self.cri.call("ContainerStatus", Id { id: id.to_owned() }).await {
            Ok(ContainerStatusResponse { status }) => status.mounts,
            // Removed since the list. containerd says so with either code.
            Err(status) if matches!(status.code(), Code::NotFound | Code::Unknown) => Vec::new(),
            Err(status) => return Err(status),
        };
        let shared = mounts.into_iter().filter(|mount| mount.propagation == BIDIRECTIONAL);
        Ok(shared.map(|mount| mount.host_path.into()).collect())
    }
}
