//! What a pod stands on: its cgroup and its volumes.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Map, Name, Time};

use crate::agent::calls::{Context, Lane};
use crate::agent::limits::{Cgroup, Limits};
use crate::agent::notes::Happening;
use crate::agent::protocol::{HostCall, Volume};
use crate::agent::recipe::Recipe;
use crate::agent::spec::ContainerSpec;

/// How often files are brought up to date, and how old what they are made from may then be.
const REFRESH: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct PodCgroup {
    lane: Lane<Limits>,
    limits: Option<Limits>,
}

impl PodCgroup {
    /// Returns whether it has these limits.
    pub(super) fn step(&mut self, context: &mut Context<'_>, cgroup: Cgroup, wanted: Limits) -> bool {
        match self.lane.receive(context) {
            Some((limits, Ok(_))) => self.limits = Some(limits),
            Some((_, Err(why))) => {
                context.note(
                    Happening::FailedCreatePodContainer,
                    format!("unable to ensure pod container exists: {why}"),
                );
            }
            None => {}
        }
        if self.limits != Some(wanted) {
            self.limits = None;
            self.lane.offer(context, wanted, HostCall::Shape(cgroup, wanted));
        }
        self.limits.is_some()
    }
}

pub(super) struct Volumes {
    lane: Lane<Arc<[Volume]>>,
    made: Map<Name, Volume>,
    is_stale: bool,
    /// The sources must be no older than this.
    since: Time,
    /// When they were last all in hand.
    gathered_at: Option<Time>,
}

impl Volumes {
    pub(super) fn new(now: Time) -> Self {
        Self { lane: Lane::default(), made: Map::default(), is_stale: true, since: now, gathered_at: None }
    }

    /// The downward API may have something new to say.
    pub(super) fn reconsider(&mut self) {
        self.is_stale = true;
    }

    pub(super) fn are_ready_for(&self, container: &ContainerSpec) -> bool {
        container.volume_mounts.iter().all(|own| self.made.contains_key(&own.name))
    }

    /// One that fails holds up no other, so a token stays fresh when a ConfigMap is deleted.
    pub(super) fn step(&mut self, context: &mut Context<'_>, recipe: Recipe<'_>) {
        match self.lane.receive(context) {
            Some((volumes, Ok(_))) => {
                self.made.extend(volumes.iter().map(|own| (own.name.clone(), own.clone())))
            }
            Some((_, Err(why))) => {
                context.note(Happening::FailedMount, format!("MountVolume.SetUp failed for {why}"));
                self.reconsider();
            }
            None => {}
        }
        let is_whole = recipe.pod.spec.volumes_in_use().all(|own| self.made.contains_key(&own.name));
        let pause = if is_whole { REFRESH } else { RETRY };
        if let Some(last) = self.gathered_at.take_if(|last| context.is_due(*last + pause)) {
            // What another pod has fetched in the meantime will do.
            (self.is_stale, self.since) = (true, last + Duration::from_millis(1));
        }
        if !self.is_stale || !self.lane.is_free(context) {
            return;
        }
        let Some(gathered) = context.gather(recipe.sources_of_volumes(), self.since) else { return };
        self.is_stale = false;
        context.is_due(*self.gathered_at.get_or_insert(context.now) + pause);
        let mut changed = Vec::new();
        for spec in recipe.pod.spec.volumes_in_use() {
            match recipe.volume(spec, &gathered) {
                Ok(volume) => {
                    changed.extend(Some(volume).filter(|own| self.made.get(&own.name) != Some(own)))
                }
                Err(why) => {
                    let message = format!("MountVolume.SetUp failed for volume {:?} : {why}", spec.name);
                    context.note(Happening::FailedMount, message);
                }
            }
        }
        if !changed.is_empty() {
            let changed: Arc<[Volume]> = changed.into();
            self.lane.send(context, changed.clone(), HostCall::SetUpVolumes(recipe.uid().clone(), changed));
        }
    }
}

/// Takes both away from a pod that has stopped.
#[derive(Default)]
pub(super) struct Release {
    /// Side by side, since the cgroup's may wait for systemd.
    parts: [(Lane, bool); 2],
}

impl Release {
    pub(super) fn has_freed_volumes(&self) -> bool {
        matches!(self.parts, [_, (_, true)])
    }

    pub(super) fn has_failed(&self) -> bool {
        self.parts.iter().any(|(lane, _)| lane.has_failed())
    }

    /// Returns whether they are gone.
    pub(super) fn step(&mut self, context: &mut Context<'_>, pod: &Name) -> bool {
        let calls = [HostCall::RemoveCgroup, HostCall::RemoveVolumes];
        for ((lane, is_done), call) in self.parts.iter_mut().zip(calls) {
            match lane.receive(context) {
                Some(((), Ok(_))) => *is_done = true,
                Some(((), Err(why))) => context.note(Happening::FailedCleanUp, why),
                None => {}
            }
            if !*is_done {
                lane.offer(context, (), call(pod.clone()));
            }
        }
        self.parts.iter().all(|(_, is_done)| *is_done)
    }
}
