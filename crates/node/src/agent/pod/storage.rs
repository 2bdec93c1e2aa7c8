//! A pod's limits on local storage, which no kernel enforces.

use std::path::PathBuf;
use std::time::Duration;

use holdfast_model::{Amount, Resource};

use super::container::Container;
use crate::agent::calls::{Context, Lane};
use crate::agent::protocol::{HostCall, Reply, RuntimeCall};
use crate::agent::recipe::Recipe;
use crate::agent::spec::{EmptyDir, VolumeSpec};
use crate::cri;

const INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct StorageWatch {
    directories: Lane,
    layers: Lane,
    /// The runtime's latest word.
    usage: Vec<cri::Stats>,
}

fn on_disk(recipe: Recipe<'_>) -> impl Iterator<Item = (&VolumeSpec, &EmptyDir)> {
    let empty = recipe.pod.spec.volumes.iter().filter_map(|own| Some((own, own.empty_dir.as_ref()?)));
    empty.filter(|(_, own)| !own.is_in_memory())
}

impl StorageWatch {
    /// Returns which limit has been passed, in the kubelet's words. A pod without limits is not measured.
    pub(super) fn step(
        &mut self,
        context: &mut Context<'_>,
        recipe: Recipe<'_>,
        containers: &[Container],
    ) -> Option<String> {
        const DISK: Resource = Resource::EphemeralStorage;
        let of_pod = recipe.granted.limits().get(&DISK).filter(|own| *own > 0);
        if of_pod.is_some() {
            if let Some(Ok(Reply::Usage(all))) =
                self.layers.repeat(context, INTERVAL, RuntimeCall::Usage(None))
            {
                let is_ours =
                    |id: &String| containers.iter().flat_map(|own| &own.latest).any(|run| run.id == *id);
                self.usage = all.into_iter().filter(|own| is_ours(&own.attributes.id)).collect();
            }
        } else if on_disk(recipe).all(|(_, own)| own.limit().is_none()) {
            return None;
        }
        let volumes = on_disk(recipe).map(|(volume, _)| recipe.path_of(volume));
        let paths: Vec<PathBuf> =
            volumes.chain(containers.iter().map(|own| recipe.logs().join(&own.spec.name))).collect();
        let Ok(Reply::Bytes(sizes)) = self.directories.repeat(context, INTERVAL, HostCall::Measure(paths))?
        else {
            return None;
        };
        let (mut sizes, mut total) = (sizes.into_iter(), 0);
        for ((volume, empty), used) in on_disk(recipe).zip(&mut sizes) {
            total += used;
            if let Some(limit) = empty.limit().filter(|limit| used > *limit) {
                return Some(format!(
                    "Usage of EmptyDir volume {:?} exceeds the limit {:?}.",
                    volume.name,
                    DISK.format(limit)
                ));
            }
        }
        for (container, logs) in containers.iter().zip(sizes) {
            let layer = self
                .usage
                .iter()
                .find(|own| container.latest.as_ref().is_some_and(|run| run.id == own.attributes.id));
            let (name, used) = (
                &container.spec.name,
                logs + layer.map_or(0, |own| Amount::from(own.writable_layer.used_bytes.value)),
            );
            total += used;
            if let Some(limit) =
                recipe.size_of(name).limits.get(&DISK).filter(|limit| *limit > 0 && used > *limit)
            {
                return Some(format!(
                    "Container {name} exceeded its local ephemeral storage limit {:?}.",
                    DISK.format(limit)
                ));
            }
        }
        let limit = DISK.format(of_pod.filter(|limit| total > *limit)?);
        Some(format!("Pod ephemeral local storage usage exceeds the total limit of containers {limit}."))
    }
}
