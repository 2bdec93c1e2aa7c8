//! A pod's cgroup and its volumes.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Map, Name, Time};

use crate::agent::config::PodConfig;
use crate::agent::context::{CallSlot, Context};
use crate::agent::limits::{Cgroup, Limits};
use crate::agent::protocol::{EventReason, HostCall, Volume};
use crate::agent::spec::ContainerSpec;

/// How often files are brought up to date, and how old what they are made from may then be.
const REFRESH: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(5);

/// Creates a pod's cgroup, and keeps its limits up to date.
#[derive(Default)]
pub(super) struct PodCgroup {
    slot: CallSlot<Limits>,
    limits: Option<Limits>,
}

impl PodCgroup {
    /// Returns whether it has these limits.
    pub(super) fn step(&mut self, context: &mut Context<'_>, cgroup: Cgroup, wanted: Limits) -> bool {
        let prefix = "unable to ensure pod container exists: ";
        self.limits =
            self.slot.finish(context, EventReason::FailedCreatePodContainer, prefix).or(self.limits);
        if self.limits != Some(wanted) {
            self.limits = None;
            self.slot.offer(context, wanted, HostCall::EnsureCgroup(cgroup, wanted));
        }
        self.limits.is_some()
    }
}

/// Sets up a pod's volumes, and keeps their files up to date.
#[derive(Default)]
pub(super) struct VolumeManager {
    slot: CallSlot<Arc<[Volume]>>,
    made: Map<Name, Volume>,
    is_stale: bool,
    /// The sources must be no older than this.
    since: Time,
    /// When all sources were last fetched.
    gathered_at: Option<Time>,
}

impl VolumeManager {
    pub(super) fn new(now: Time) -> Self {
        Self { is_stale: true, since: now, ..Self::default() }
    }

    /// Makes the next step rebuild the files, since the downward API's values may have changed.
    pub(super) fn mark_stale(&mut self) {
        self.is_stale = true;
    }

    pub(super) fn are_ready_for(&self, container: &ContainerSpec) -> bool {
        container.volume_mounts.iter().all(|mount| self.made.contains_key(&mount.name))
    }

    /// A volume that fails holds up no other, so a token stays fresh when a ConfigMap is deleted.
    pub(super) fn step(&mut self, context: &mut Context<'_>, config: PodConfig<'_>) {
        match self.slot.receive(context) {
            Some((all, Ok(_))) => self.made.extend(all.iter().map(|made| (made.name.clone(), made.clone()))),
            Some((_, Err(why))) => {
                context.emit(EventReason::FailedMount, format!("MountVolume.SetUp failed for {why}"));
                self.mark_stale();
            }
            None => {}
        }
        let is_whole = config.pod.spec.volumes_in_use().all(|volume| self.made.contains_key(&volume.name));
        let pause = if is_whole { REFRESH } else { RETRY };
        if let Some(last) = self.gathered_at.take_if(|last| context.is_due(*last + pause)) {
            // What another pod has fetched in the meantime will do.
            (self.is_stale, self.since) = (true, last + Duration::from_millis(1));
        }
        if !self.is_stale || !self.slot.is_free(context) {
            return;
        }
        let Some(fetched) = context.fetch_all(config.sources_of_volumes(), self.since) else { return };
        self.is_stale = false;
        context.is_due(*self.gathered_at.get_or_insert(context.now) + pause);
        let mut changed = Vec::new();
        for spec in config.pod.spec.volumes_in_use() {
            match config.volume(spec, &fetched) {
                Ok(volume) if self.made.get(&volume.name) == Some(&volume) => {}
                Ok(volume) => changed.push(volume),
                Err(why) => {
                    let message = format!("MountVolume.SetUp failed for volume {:?} : {why}", spec.name);
                    context.emit(EventReason::FailedMount, message);
                }
            }
        }
        if !changed.is_empty() {
            let changed: Arc<[Volume]> = changed.into();
            self.slot.send(context, changed.clone(), HostCall::SetUpVolumes(config.uid().clone(), changed));
        }
    }
}

/// Removes the cgroup and the volumes of a pod that has stopped.
#[derive(Default)]
pub(super) struct Teardown {
    /// The cgroup's removal and the volumes', each with whether it is done. The first may wait for systemd.
    parts: [(CallSlot, bool); 2],
}

impl Teardown {
    pub(super) fn has_freed_volumes(&self) -> bool {
        matches!(self.parts, [_, (_, true)])
    }

    pub(super) fn has_failed(&self) -> bool {
        self.parts.iter().any(|(slot, _)| slot.has_failed())
    }

    /// Returns whether they are gone.
    pub(super) fn step(&mut self, context: &mut Context<'_>, pod: &Name) -> bool {
        let calls = [HostCall::RemoveCgroup, HostCall::RemoveVolumes];
        for ((slot, is_done), call) in self.parts.iter_mut().zip(calls) {
            *is_done |= slot.finish(context, EventReason::FailedCleanUp, "").is_some();
            if !*is_done {
                slot.offer(context, (), call(pod.clone()));
            }
        }
        self.parts.iter().all(|(_, is_done)| *is_done)
    }
}
