//! What all workload controllers share: making pods, adopting them, and backing off when they fail.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::text::clipped;
use holdfast_model::{
    Key, Kind, Map, Meta, Name, Phase, Pod, Set, Strategy, Template, Time, Uid, Workload, backoff, well_known,
};
use holdfast_protocol::{Attribution, Cause, Rule, Topic};
use rand::RngExt;

use crate::actors::{Context, Task};

/// The characters of generated names. Without vowels they spell no words.
const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
pub(crate) const GENERATED_SUFFIX_LENGTH: usize = 5;
const MAX_NAME_PREFIX: usize = 58;
const BACKS_OFF: &str =
    "A ReplicaSet whose pods fail waits longer before each new one; a real one does not wait";

/// Creates and deletes pods for their owners, and remembers how that has gone.
#[derive(Default)]
pub(super) struct PodControl {
    records: Map<Uid, PodOutcomes>,
    /// Owners whose last pod was refused at admission.
    refused: Set<Task>,
    /// Pods that their own Job has deleted, which do not count as its failures.
    pub(super) deleted_by_job: Set<Uid>,
}

/// How an owner's pods have ended.
#[derive(Clone, Copy, Default)]
pub(super) struct PodOutcomes {
    pub(super) succeeded: u32,
    pub(super) failed: u32,
    pub(super) was_evicted: bool,
    failures_in_a_row: u32,
    creates_from: Time,
}

fn encode_name(mut number: u64, length: usize) -> String {
    let mut next = || {
        let letter = ALPHABET[(number % ALPHABET.len() as u64) as usize];
        number /= ALPHABET.len() as u64;
        char::from(letter)
    };
    (0..length).map(|_| next()).collect()
}

pub(super) fn template_hash(template: &Template) -> String {
    encode_name(template.digest, 10)
}

/// The `controller-revision-hash` of a template's pods.
pub(crate) fn revision_of(template: &Template) -> Name {
    template.revision.clone().unwrap_or_else(|| template_hash(template).into())
}

/// A pod that does not tell its revision counts as up to date.
pub(super) fn is_outdated(pod: &Pod, revision: &Name) -> bool {
    pod.meta.labels.get(well_known::REVISION_HASH).is_some_and(|hash| hash != revision)
}

/// Counts the pods that have been ready for long enough, and notes when the next one will have been.
pub(super) struct Availability {
    now: Time,
    min_ready: Duration,
    pub(super) next: Option<Time>,
}

impl Availability {
    pub(super) fn new(now: Time, workload: &Workload) -> Self {
        Self { now, min_ready: workload.min_ready, next: None }
    }

    pub(super) fn of(&mut self, pod: &Pod) -> bool {
        let from = match pod.status.ready_since {
            Some(since) if pod.is_active() => since + self.min_ready,
            _ => return false,
        };
        if self.now < from {
            self.next = self.next.into_iter().chain([from]).min();
        }
        from <= self.now
    }
}

/// A workload whose controller is creating and deleting its pods.
pub(super) struct PodOwner<'a> {
    pub(super) cx: &'a mut Context,
    pub(super) control: &'a mut PodControl,
    pub(super) workload: &'a Workload,
}

impl PodOwner<'_> {
    pub(super) fn record(&self) -> PodOutcomes {
        self.control.records.get(&self.workload.meta.uid).copied().unwrap_or_default()
    }

    /// When the workload may next create a pod, if that is not now.
    pub(super) fn backing_off_until(&self) -> Option<Time> {
        Some(self.record().creates_from).filter(|from| self.cx.now() < *from)
    }

    /// A pod from the workload's template, with a generated name.
    pub(super) fn new_pod(&mut self) -> Pod {
        let key = generate_name(self.cx, &self.workload.meta.key);
        self.pod_from(&self.workload.template, key)
    }

    pub(super) fn pod_from(&self, template: &Template, key: Key) -> Pod {
        let (labels, owner) = (template.labels.clone(), Some(self.workload.as_owner()));
        let mut meta = Meta { labels, owner, ..Meta::named(key) };
        let (mut spec, injections) = (template.spec.clone(), &self.cx.premises.injections);
        let above = self.workload.meta.owner.as_ref().and_then(|owner| injections.get(&owner.uid));
        injections
            .get(&self.workload.meta.uid)
            .or(above)
            .inspect(|injection| injection.apply_to(&mut meta.labels, &mut spec));
        Pod { meta, spec, node: template.node.clone(), ..Pod::default() }
    }

    /// Returns whether the pod was admitted. If not, the owner tries again when that might change.
    pub(super) fn create(&mut self, pod: Pod) -> bool {
        let Err(refusal) = self.cx.api.create(pod) else { return true };
        let (kind, meta) = (self.workload.kind(), &self.workload.meta);
        let owner = self.cx.top_owner(kind, meta);
        let message = format!("a pod of {owner} in namespace {} was refused: {refusal}", meta.namespace());
        self.cx.remarks.warn(Rule::AdmissionRefused, owner, message);
        self.control.refused.insert(Task::Workload((kind, meta.key.clone())));
        false
    }

    /// Stops at the first pod that is refused. During a back-off it creates none, and returns when that ends.
    pub(super) fn create_several(&mut self, count: usize, finish: impl Fn(&mut Pod)) -> Option<Time> {
        for _ in 0..count {
            if let Some(until) = self.backing_off_until() {
                return Some(until);
            }
            let mut pod = self.new_pod();
            finish(&mut pod);
            if !self.create(pod) {
                break;
            }
        }
        None
    }

    pub(super) fn delete(&mut self, pod: &Arc<Pod>, why: &str) {
        let kind = self.workload.kind();
        let why = format!("{} {why}", self.cx.top_owner(kind, &self.workload.meta));
        self.cx.api.delete_pod(pod, Attribution::observed(Cause::Owner, kind.controller(), why));
    }
}

impl PodControl {
    pub(super) fn wake_refused_owners(&mut self, cx: &mut Context) {
        self.refused.drain(..).for_each(|task| cx.wake(task));
    }

    pub(super) fn on_new_workload(&mut self, cx: &mut Context, workload: &Arc<Workload>) {
        let selected = cx.api.store().pods_selected(workload.meta.namespace(), &workload.selector);
        let orphans = selected.into_iter().filter(|pod| would_adopt(cx, workload, pod));
        for pod in orphans.cloned().collect::<Vec<_>>() {
            cx.api.edit_pod(&pod, |pod| pod.meta.owner = Some(workload.as_owner()));
        }
        if let Strategy::Job(job) = &workload.strategy {
            let ended = |phase| {
                cx.api.pods_of(&workload.meta.uid).filter(|pod| pod.status.phase == phase).count() as u32
            };
            let succeeded = job.succeeded.max(ended(Phase::Succeeded));
            let failed = job.failed.max(ended(Phase::Failed));
            let record = PodOutcomes { succeeded, failed, ..PodOutcomes::default() };
            self.records.insert(workload.meta.uid.clone(), record);
        }
        cx.wake(Task::Workload((workload.kind(), workload.meta.key.clone())));
    }

    /// A pod has finished, failed or been deleted.
    pub(super) fn on_pod_ended(&mut self, cx: &mut Context, pod: &Pod) {
        if self.deleted_by_job.swap_remove(pod.uid()) {
            return;
        }
        let Some(owner) = cx.api.store().owner_of(&pod.meta) else { return };
        let is_lost =
            pod.node.as_ref().is_some_and(|node| cx.node(node).is_none()) && owner.template.node.is_some();
        let (has_failed, first_wait, longest_wait) = match &owner.strategy {
            Strategy::Job(job) => (!(job.ignores_disruptions && pod.status.disruption.is_some()), 10, 6 * 60),
            _ => (pod.status.phase == Phase::Failed || is_lost, 1, 15 * 60),
        };
        let record = self.records.entry(owner.meta.uid.clone()).or_default();
        record.was_evicted |= pod.status.disruption.is_some() && pod.status.phase != Phase::Succeeded;
        if pod.status.phase == Phase::Succeeded {
            (record.succeeded, record.failures_in_a_row) = (record.succeeded.saturating_add(1), 0);
        } else if has_failed {
            record.failed = record.failed.saturating_add(1);
            record.failures_in_a_row += 1;
            let [first, longest] = [first_wait, longest_wait].map(Duration::from_secs);
            record.creates_from = cx.api.now + backoff(record.failures_in_a_row, first, longest);
            if matches!(owner.kind(), Kind::ReplicaSet | Kind::ReplicationController) {
                let object = cx.top_owner(owner.kind(), &owner.meta);
                cx.remarks.assume_about(Topic::Controller, object, BACKS_OFF);
            }
        }
    }
}

fn generate_name(cx: &mut Context, owner: &Key) -> Key {
    let prefix = format!("{}-", owner.name);
    let prefix = clipped(&prefix, MAX_NAME_PREFIX);
    loop {
        let key =
            owner.sibling(&format!("{prefix}{}", encode_name(cx.names.random(), GENERATED_SUFFIX_LENGTH)));
        if cx.api.store().get::<Pod>(&key).is_none() {
            return key;
        }
    }
}

pub(super) fn offer_for_adoption(cx: &mut Context, pod: &Pod) {
    let orphan = cx.api.store().get::<Pod>(&pod.meta.key).filter(|pod| pod.meta.owner.is_none());
    let Some(pod) = orphan.cloned() else { return };
    let adopter = cx.api.store().workloads().find(|workload| would_adopt(cx, workload, &pod));
    if let Some(owner) = adopter.map(|workload| workload.as_owner()) {
        cx.api.edit_pod(&pod, |pod| pod.meta.owner = Some(owner));
    }
}

fn would_adopt(cx: &Context, workload: &Workload, pod: &Pod) -> bool {
    let takes_such = match &workload.strategy {
        Strategy::Deployment(_) | Strategy::CronJob(_) | Strategy::Job(_) => false,
        Strategy::StatefulSet(_) => pod.ordinal_in(workload.meta.name()).is_some(),
        _ => true,
    };
    takes_such
        && pod.meta.owner.is_none()
        && pod.is_active()
        && pod.meta.namespace() == workload.meta.namespace()
        && workload.selector.matches(&pod.meta.labels)
        && !cx.premises.stand_ins.contains_key(&workload.meta.uid)
}
