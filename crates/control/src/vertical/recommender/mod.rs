//! Keeps the histories of one autoscaler's containers, in memory and in checkpoints, and recommends from them.

mod estimate;
mod metrics;
mod overuse;
mod stock;

use std::cell::LazyCell;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::vertical::{
    Checkpoint, CheckpointStatus, Recommendation, SIZED, Sample, VerticalAutoscaler,
};
use holdfast_model::{Key, Kind, Map, Meta, Name, Pod, QosClass, Reference, Resource, Set, Store, Time};
use holdfast_protocol::{Action, Settings};

use self::estimate::Estimator;
pub(super) use self::metrics::{OomInfo, RoundMetrics, SampleValidator, UsageBound};
use self::metrics::{OveruseSample, template_limit};
pub(super) use self::overuse::SustainedOveruse;
use super::abandoned::watches_limit;
use super::vpa_index::VpaWithPods;
use crate::context::LoopContext;
use crate::sizing::hold::UpdateHold;
use crate::usage_history::{
    ContainerHistory, HOUR, HOURS_KEPT, HOURS_OF_A_DAY, PastUse, Peaks, Subject, checkpoint_key,
};

const MAX_UNMEASURED: Duration = Duration::from_secs(15 * 60);
/// It is longer where lowering the limit again afterwards costs an eviction.
const MAX_UNMEASURED_IF_EVICTING: Duration = Duration::from_secs(3 * 3600);
const SAVE_EVERY: Duration = Duration::from_secs(10 * 60);
/// An autoscaler and its checkpoints may be created in any order within this time, as by a restore.
const CREATED_TOGETHER: Duration = Duration::from_secs(60);
/// Fewer rounds of samples may show nothing but a start-up.
const ROUNDS_TO_DISRUPT: u32 = 10;

/// A write that saves or deletes a checkpoint.
pub(super) type CheckpointWrite = (Reference, Action);

/// Keeps the histories of one autoscaler's containers, and recommends from them.
#[derive(Default)]
pub(super) struct Recommender {
    containers: Map<Name, ContainerState>,
    /// An answer to the query for past use, until the next round.
    past: Option<Vec<Sample>>,
    pub(super) overuse: SustainedOveruse,
}

/// One container's history, and the state of its checkpoint.
#[derive(Default)]
struct ContainerState {
    history: ContainerHistory,
    /// The update times of the checkpoint as last seen and as last sent. Any other is another writer's.
    known: Vec<Option<Time>>,
    /// Since when the history has something that a restart must not lose.
    unsaved_since: Option<Time>,
    /// The pods' generations and the number of open windows, when the windows of deleted pods were last closed.
    last_window_gc: (Vec<u64>, usize),
}

/// How far the recommendations can be trusted.
#[derive(Clone, Debug, Default)]
pub(super) struct Confidence {
    /// There is less than a day of samples, or they have only just resumed after a gap.
    pub(super) cannot_shrink: bool,
    pub(super) is_thin: bool,
    /// The samples so far may show only the containers' start-up.
    pub(super) is_new: bool,
    /// Why the present use is unknown.
    pub(super) staleness: Option<UpdateHold>,
}

/// Deletes our checkpoints whose autoscaler has been gone for as long as a history is kept.
pub(super) fn orphans(store: &Store, settings: &Settings, now: Time) -> Vec<CheckpointWrite> {
    let is_orphan = |checkpoint: &&Arc<Checkpoint>| {
        let ours = checkpoint.saved.as_ref().ok().filter(|saved| saved.exact.is_some());
        ours.is_some_and(|saved| has_expired(saved, now))
            && settings.namespaces.cover(&checkpoint.meta)
            && store.get::<VerticalAutoscaler>(&checkpoint.meta.key.sibling(&checkpoint.autoscaler)).is_none()
    };
    let orphans = store.all::<Checkpoint>().filter(is_orphan);
    orphans.map(|orphan| (checkpoint_reference(&orphan.meta), Action::DeleteCheckpoint)).collect()
}

pub(super) fn has_expired(saved: &CheckpointStatus, now: Time) -> bool {
    saved.updated.is_some_and(|at| at + HOUR * HOURS_KEPT as u32 <= now)
}

/// The stored checkpoint, or else one to create under this key.
pub(super) fn checkpoint_target(stored: Option<&Arc<Checkpoint>>, key: Key) -> Reference {
    let new = Meta { uid: format!("new checkpoint {key}").into(), ..Meta::named(key) };
    checkpoint_reference(stored.map_or(&new, |checkpoint| &checkpoint.meta))
}

fn checkpoint_reference(meta: &Meta) -> Reference {
    Reference::new(Kind::VerticalPodAutoscalerCheckpoint, meta)
}

/// The parts of a history that a restart must not lose.
fn must_save(history: &ContainerHistory) -> impl PartialEq + use<> {
    let ContainerHistory { last_oom, is_backfilled, lowers_limits, .. } = *history;
    let peak = history.peak(&Resource::Memory, HOURS_OF_A_DAY);
    (peak, PastUse::of(history), last_oom, is_backfilled, history.is_thin(), lowers_limits)
}

/// Use at the CPU limit hides how much was needed. It counts as twice the request, in place of the sample,
/// so that the size grows in large steps. Returns whether the sample was new.
fn add_unmet_need(history: &mut ContainerHistory, store: &Store, pod: &Pod, sample: &Sample) -> bool {
    let (request, limit) = pod.running_size(&sample.container).map_or((0, 0), |size| size.of(&Resource::Cpu));
    let denied = template_limit(store, pod, &sample.container, &Resource::Cpu).filter(|full| *full > limit);
    history.all_time.raise_to(Peaks(denied.map(|limit| limit as u64), 0));
    history.add(&Sample { cpu: sample.cpu.max(2 * request), ..Sample::clone(sample) })
}

/// Sets `lowers_limits` before a limit can be lowered, and keeps it set until every pod has its template's limit again.
fn note_lowered_limits(lowers: &mut [bool; 2], store: &Store, vpa: &VpaWithPods<'_>, container: &Name) {
    let is_guaranteed = vpa.pods.first().is_some_and(|pod| pod.spec.qos_class() == QosClass::Guaranteed);
    for (resource, is_lowered) in SIZED.iter().zip(lowers) {
        let is_below_template = |pod: &&Arc<Pod>| {
            let limit = pod.running_size(container).map_or(0, |size| size.limits.amount(resource));
            template_limit(store, pod, container, resource) > Some(limit)
        };
        let may_lower = is_guaranteed
            && vpa.autoscaler.mode.evicts()
            && watches_limit(vpa.autoscaler, container, resource);
        *is_lowered = may_lower || (*is_lowered && vpa.pods.iter().any(is_below_template));
    }
}

impl Recommender {
    /// Loads each checkpoint that this process has not seen. Until all can be read, none is written.
    pub(super) fn load(&mut self, context: &LoopContext, vpa: &VpaWithPods<'_>) -> Result<(), UpdateHold> {
        let (store, behaviour, now) =
            (context.view.store(), &context.settings.behaviour.vertical, context.now);
        let subject = Subject {
            autoscaler: vpa.autoscaler.meta.uid.clone(),
            target: vpa.autoscaler.target.as_ref().map(ToString::to_string).unwrap_or_default(),
            workload: vpa.workload.map(|workload| workload.meta.uid.clone()),
        };
        // Without a target workload there is no way to tell whether a history belongs to it.
        let is_foreign = |history: &ContainerHistory| {
            behaviour.checks_history_subject
                && vpa.check().is_ok()
                && history.subject.as_ref().is_some_and(|old| !old.is_continued_by(&subject))
        };
        let mut outcome = Ok(());
        for container in &vpa.containers {
            let state = self.containers.entry(container.clone()).or_default();
            if is_foreign(&state.history) {
                state.history = ContainerHistory::default();
            }
            if vpa.check().is_ok() && state.history.subject.as_ref() != Some(&subject) {
                (state.history.subject, state.unsaved_since) = (Some(subject.clone()), Some(now));
            }
            let key = checkpoint_key(vpa.autoscaler, container);
            let Some(checkpoint) = store.get::<Checkpoint>(&key) else { continue };
            let Checkpoint { meta, autoscaler, container: its_container, saved } = &**checkpoint;
            let loaded = match saved {
                Err(why) => Err(why.to_string()),
                Ok(_) if its_container != container || autoscaler != vpa.autoscaler.meta.name() => {
                    Err(format!("it is that of container {its_container} of {autoscaler}"))
                }
                Ok(saved) if state.known.contains(&saved.updated) => Ok(()),
                Ok(saved) => ContainerHistory::load(saved, now).map(|mut stored| {
                    let is_older = meta.created.map(|at| at + CREATED_TOGETHER) < vpa.autoscaler.meta.created;
                    if behaviour.checks_history_subject && stored.subject.is_none() && is_older {
                        stored.distrust();
                    }
                    if !is_foreign(&stored) {
                        state.history.merge(stored);
                    }
                    state.known = vec![saved.updated];
                }),
            };
            outcome = outcome.and(loaded.map_err(|why| UpdateHold::Checkpoint(key.name.clone(), why)));
        }
        outcome
    }

    pub(super) fn wants_backfill(&self) -> bool {
        self.past.is_none()
            && self.containers.values().any(|state| state.history.is_thin() && !state.history.is_backfilled)
    }

    pub(super) fn backfill(&mut self, mut samples: Vec<Sample>) {
        samples.sort_by_key(|sample| sample.at);
        self.past = Some(samples);
    }

    pub(super) fn ingest(&mut self, context: &LoopContext, vpa: &VpaWithPods<'_>, metrics: &RoundMetrics) {
        let (store, behaviour, now) =
            (context.view.store(), &context.settings.behaviour.vertical, context.now);
        let past = self.past.take();
        let template = vpa.workload.map(|workload| &workload.template.spec);
        if !metrics.samples.is_empty() {
            let alive = LazyCell::new(|| vpa.pods.iter().map(|pod| pod.uid()).collect::<Set<_>>());
            self.overuse.ingest(&metrics.overuse_samples, |uid| alive.contains(uid));
        }
        for (container, state) in &mut self.containers {
            let ContainerState { history, unsaved_since, last_window_gc, .. } = state;
            let before = must_save(history);
            if behaviour.restores_lowered_limits
                && let Some(written) = template.and_then(|spec| spec.container(container))
            {
                history.note_template(&written.resources.limits);
                note_lowered_limits(&mut history.lowers_limits, store, vpa, container);
            }
            if let Some(past) = &past {
                let mut earlier = ContainerHistory { is_backfilled: true, ..ContainerHistory::default() };
                let samples = past.iter().filter(|sample| sample.container == *container);
                for sample in samples.filter(|sample| metrics::is_plausible(sample, now)) {
                    let is_later = earlier.last_sample < Some(sample.at);
                    earlier.rounds += u32::from(earlier.add(sample) && is_later);
                }
                earlier.close_windows(|_| false);
                history.merge(earlier);
            }
            let counted_until = history.last_oom;
            for oom in metrics.ooms.iter().filter(|oom| oom.container == *container) {
                if oom.is_new || counted_until < Some(oom.at) {
                    history.add_oom(&oom.pod.meta.key, oom.had, oom.at);
                    // The real need is unknown, so the container keeps the template's limit from now on.
                    history.all_time.raise_to(Peaks(None, oom.denied_limit(store).unwrap_or(0) as u64));
                }
            }
            let samples: Vec<&Sample> =
                metrics.samples.iter().copied().filter(|sample| sample.container == *container).collect();
            let mut has_new_samples = false;
            if behaviour.counts_cpu_throttling && vpa.autoscaler.policy_for(container).scales_limits {
                for OveruseSample { pod, sample, bound, .. } in &metrics.overuse_samples {
                    if *bound == UsageBound::CpuLimit && sample.container == *container {
                        has_new_samples |= add_unmet_need(history, store, pod, sample);
                    }
                }
            }
            has_new_samples |= history.add_all(&samples);
            history.rounds = history.rounds.saturating_add(has_new_samples.into());
            history.idle_at = if vpa.pods.is_empty() { Some(now) } else { history.idle_at };
            let (generations, windows) = last_window_gc;
            if !vpa.pods_generation().eq(generations.iter().copied()) || history.windows.len() != *windows {
                let live: Set<&Key> = vpa.pods.iter().map(|pod| &pod.meta.key).collect();
                history.close_windows(|pod| live.contains(pod));
                *last_window_gc = (vpa.pods_generation().collect(), history.windows.len());
            }
            if must_save(history) != before {
                *unsaved_since = Some(now);
            }
        }
    }

    pub(super) fn past_use(&self, container: &Name) -> Option<PastUse> {
        let history = &self.containers.get(container)?.history;
        (!history.hours.is_empty()).then(|| PastUse::of(history))
    }

    /// Whether the container has gone unmeasured for so long that it could be throttled unseen.
    pub(super) fn is_unmeasured(&self, vpa: &VpaWithPods<'_>, container: &Name, now: Time) -> bool {
        let patience =
            if vpa.autoscaler.mode.resizes_in_place() { MAX_UNMEASURED } else { MAX_UNMEASURED_IF_EVICTING };
        let last_sample = self.containers.get(container).and_then(|state| state.history.last_sample);
        last_sample.is_some_and(|at| at + patience < now)
            && vpa.active_pods().any(|pod| pod.arrival() + patience < now)
    }

    fn histories<'a>(&'a self, names: &'a [Name]) -> impl Iterator<Item = (&'a Name, &'a ContainerHistory)> {
        names.iter().filter_map(|name| Some((name, &self.containers.get(name)?.history)))
    }

    pub(super) fn recommend(&self, context: &LoopContext, vpa: &VpaWithPods<'_>) -> Vec<Recommendation> {
        let (settings, now, containers) = (&context.settings, context.now, vpa.containers.len());
        let estimator = Estimator { settings, autoscaler: vpa.autoscaler, now, containers };
        let histories = self.histories(&vpa.containers);
        histories.filter_map(|(container, history)| estimator.recommend(container, history)).collect()
    }

    pub(super) fn confidence(&self, vpa: &VpaWithPods<'_>, metrics: &RoundMetrics<'_>) -> Confidence {
        // Containers without history are ignored, because we recommend nothing for them. If all lack it, confidence is
        // low.
        let mut known: Vec<_> = self.histories(&vpa.containers).map(|(_, history)| history).collect();
        known.retain(|history| !history.hours.is_empty() || history.samples > 0);
        let is_fresh = |history: &&ContainerHistory| history.last_sample >= Some(metrics.fresh_since);
        let is_stale = known.is_empty() || !known.iter().all(is_fresh);
        let has_borrowed_target = self.histories(&vpa.containers).any(|(container, history)| {
            history.hours.is_empty() && vpa.autoscaler.status.recommendation(container).is_some()
        });
        let lacks = |enough: fn(&ContainerHistory) -> bool| {
            has_borrowed_target || known.is_empty() || !known.iter().all(|history| enough(history))
        };
        let no_samples = || is_stale.then(|| "there are no recent samples of its containers".to_owned());
        Confidence {
            cannot_shrink: lacks(|history| !history.is_thin() && !history.is_just_after_gap()),
            is_thin: lacks(|history| !history.is_thin()),
            is_new: lacks(|history| history.rounds >= ROUNDS_TO_DISRUPT),
            staleness: metrics.fault.clone().or_else(no_samples).map(UpdateHold::Metrics),
        }
    }

    /// Returns the writes of the checkpoints that are due. All are due if a target has moved.
    pub(super) fn save(
        &mut self,
        context: &LoopContext,
        vpa: &VpaWithPods<'_>,
        has_moved: bool,
    ) -> Vec<CheckpointWrite> {
        let (store, behaviour, now) =
            (context.view.store(), &context.settings.behaviour.vertical, context.now);
        let mut writes = Vec::new();
        for (container, state) in &mut self.containers {
            let key = checkpoint_key(vpa.autoscaler, container);
            let stored = store.get::<Checkpoint>(&key);
            let saved = stored.and_then(|checkpoint| checkpoint.saved.as_ref().ok());
            let updated = saved.and_then(|saved| saved.updated);
            state.unsaved_since =
                state.unsaved_since.max((has_moved || behaviour.checkpoints_every_round).then_some(now));
            // A checkpoint's time is in whole seconds, so one from earlier in this second would pass for up to date.
            if !behaviour.checkpoints_every_round
                && state.unsaved_since == Some(now)
                && state.known.contains(&Some(now.whole_seconds()))
            {
                state.unsaved_since = Some(now + Duration::from_secs(1));
            }
            let is_routine = saved.is_none_or(|saved| saved.samples != state.history.samples)
                && updated.is_none_or(|updated| updated + SAVE_EVERY <= now);
            let is_due = is_routine || updated < state.unsaved_since.map(Time::whole_seconds);
            if !is_due || state.history.hours.is_empty() || !vpa.containers.contains(container) {
                continue;
            }
            let saved = Arc::new(state.history.save(behaviour, now));
            state.known = stored.map(|_| updated).into_iter().chain([saved.updated]).collect();
            let target = checkpoint_target(stored, key);
            let autoscaler = vpa.autoscaler.meta.name().clone();
            writes.push((target, Action::SaveCheckpoint { autoscaler, container: container.clone(), saved }));
        }
        writes
    }
}
