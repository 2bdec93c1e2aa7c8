//! A pod's limits on local storage, which no kernel enforces.

use std::time::Duration;

use holdfast_model::{Amount, Resource};

use super::container::Container;
use crate::agent::config::PodConfig;
use crate::agent::context::{CallSlot, Context};
use crate::agent::protocol::{HostCall, Reply, RuntimeCall};
use crate::agent::spec::{EmptyDir, VolumeSpec};
use crate::cri;

const INTERVAL: Duration = Duration::from_secs(30);

/// Measures a pod's use of local storage against its limits.
#[derive(Default)]
pub(super) struct StorageMonitor {
    directories: CallSlot,
    layers: CallSlot,
    /// The containers' stats, as the runtime last reported them.
    usage: Vec<cri::Stats>,
}

fn on_disk(config: PodConfig<'_>) -> impl Iterator<Item = (&VolumeSpec, &EmptyDir)> {
    let empty =
        config.pod.spec.volumes.iter().filter_map(|volume| Some((volume, volume.empty_dir.as_ref()?)));
    empty.filter(|(_, directory)| !directory.is_in_memory())
}

impl StorageMonitor {
    /// Returns which limit has been passed, in the kubelet's words. A pod without limits is not measured.
    pub(super) fn step(
        &mut self,
        context: &mut Context<'_>,
        config: PodConfig<'_>,
        containers: &[Container],
    ) -> Option<String> {
        const DISK: Resource = Resource::EphemeralStorage;
        let of_pod = config.granted.limits().get(&DISK).filter(|limit| *limit > 0);
        if of_pod.is_some() {
            let outcome = self.layers.repeat(context, INTERVAL, RuntimeCall::Usage(None));
            if let Some(Ok(Reply::Usage(all))) = outcome {
                let is_ours = |id: &str| containers.iter().any(|container| container.id() == Some(id));
                self.usage = all.into_iter().filter(|stats| is_ours(&stats.attributes.id)).collect();
            }
        } else if on_disk(config).all(|(_, directory)| directory.limit().is_none()) {
            return None;
        }
        let volumes = on_disk(config).map(|(volume, _)| config.path_of(volume));
        let logs = containers.iter().map(|container| config.logs().join(&container.spec.name));
        let call = HostCall::DiskUsage(volumes.chain(logs).collect());
        let Ok(Reply::Bytes(sizes)) = self.directories.repeat(context, INTERVAL, call)? else { return None };
        let (mut sizes, mut total) = (sizes.into_iter(), 0);
        for ((volume, empty), used) in on_disk(config).zip(&mut sizes) {
            total += used;
            if let Some(limit) = empty.limit().filter(|limit| used > *limit) {
                let (name, limit) = (&volume.name, DISK.format(limit));
                return Some(format!("Usage of EmptyDir volume {name:?} exceeds the limit {limit:?}."));
            }
        }
        for (container, logs) in containers.iter().zip(sizes) {
            let layer = self.usage.iter().find(|stats| container.id() == Some(&stats.attributes.id));
            let used = logs + layer.map_or(0, |stats| Amount::from(stats.writable_layer.used_bytes.value));
            total += used;
            let name = &container.spec.name;
            let limit = config.size_of(name).limits.amount(&DISK);
            if limit > 0 && used > limit {
                let limit = DISK.format(limit);
                return Some(format!(
                    "Container {name} exceeded its local ephemeral storage limit {limit:?}."
                ));
            }
        }
        let limit = DISK.format(of_pod.filter(|limit| total > *limit)?);
        Some(format!("Pod ephemeral local storage usage exceeds the total limit of containers {limit}."))
    }
}
