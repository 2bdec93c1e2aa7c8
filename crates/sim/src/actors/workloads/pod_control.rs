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

impl PodControl {
    pub(super) fn record_of(&self, workload: &Workload) -> PodOutcomes {
        self.records.get(&workload.meta.uid).copied().unwrap_or_default()
    }

    /// When the workload may next create a pod, if that is not now.
    pub(super) fn backing_off_until(&self, cx: &Context, workload: &Workload) -> Option<Time> {
        Some(self.record_of(workload).creates_from).filter(|from| cx.now() < *from)
    }

    /// Returns whether the pod was admitted. If not, the owner tries again when that might change.
    pub(super) fn create_pod(&mut self, cx: &mut Context, workload: &Workload, pod: Pod) -> bool {
        let Err(refusal) = cx.api.create(pod) else { return true };
        let owner = cx.top_owner(workload.kind(), &workload.meta);
        let message =
            format!("a pod of {owner} in namespace {} was refused: {refusal}", workload.meta.namespace());
        cx.remarks.warn(Rule::AdmissionRefused, owner, message);
        self.refused.insert(Task::Workload((workload.kind(), workload.meta.key.clone())));
        false
    }

    pub(super) fn wake_refused_owners(&mut self, cx: &mut Context) {
        let refused = self.refused.drain(..).collect();
        cx.wake_all(refused);
    }

    pub(super) fn on_new_workload(&mut self, cx: &mut Context, workload: &Arc<Workload>) {
        let store = cx.api.store();
        let orphans = store.pods_selected(workload.meta.namespace(), &workload.selector);
        for pod in
            orphans.into_iter().filter(|pod| would_adopt(cx, workload, pod)).cloned().collect::<Vec<_>>()
        {
            cx.api.edit_pod(&pod, |pod| pod.meta.owner = Some(workload.as_owner()));
        }
        if let Strategy::Job(job) = &workload.strategy {
            let ended = |phase| {
                cx.api.pods_of(&workload.meta.uid).filter(|pod| pod.status.phase == phase).count() as u32
            };
            let (succeeded, failed) =
                (job.succeeded.max(ended(Phase::Succeeded)), job.failed.max(ended(Phase::Failed)));
            self.records.insert(
                workload.meta.uid.clone(),
                PodOutcomes { succeeded, failed, ..PodOutcomes::default() },
            );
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
        if pod.status.phase == Phase::Succeeded {
            (record.succeeded, record.failures_in_a_row) = (record.succeeded.saturating_add(1), 0);
        } else if has_failed {
            record.failed = record.failed.saturating_add(1);
            record.failures_in_a_row += 1;
            let [first, longest] = [first_wait, longest_wait].map(Duration::from_secs);
            record.creates_from = cx.api.now + backoff(record.failures_in_a_row, first, longest);
            if matches!(owner.kind(), Kind::ReplicaSet | Kind::ReplicationController) {
                cx.remarks.add(Topic::Controller.assume("A ReplicaSet whose pods fail waits longer before each new one; a real one does not wait").about([format!("{}/{}", owner.kind(), owner.meta.name())]));
            }
        }
    }
}

/// A pod from the template, with a generated name unless one is given.
pub(super) fn pod_from_template(cx: &mut Context, workload: &Workload, name: Option<&str>) -> Pod {
    let key = match name {
        Some(name) => workload.meta.key.sibling(name),
        None => generate_name(cx, &workload.meta.key),
    };
    let template = &workload.template;
    let meta = Meta { labels: template.labels.clone(), owner: Some(workload.as_owner()), ..Meta::named(key) };
    Pod { meta, spec: template.spec.clone(), node: template.node.clone(), ..Pod::default() }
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

pub(super) fn delete_owned_pod(cx: &mut Context, workload: &Workload, pod: &Arc<Pod>, why: &str) {
    let why = format!("{} {why}", cx.top_owner(workload.kind(), &workload.meta));
    cx.api.delete_pod(pod, Attribution::observed(Cause::Owner, workload.kind().controller(), why));
}

pub(super) fn offer_for_adoption(cx: &mut Context, pod: &Pod) {
    let Some(pod) = cx.api.store().get::<Pod>(&pod.meta.key).filter(|pod| pod.meta.owner.is_none()).cloned()
    else {
        return;
    };
    let adopter = cx.api.store().workloads().find(|workload| would_adopt(cx, workload, &pod));
    if let Some(owner) = adopter.map(|workload| workload.as_owner()) {
        cx.api.edit_pod(&pod, |pod| pod.meta.owner = Some(owner));
    }
}

fn would_adopt(cx: &Context, workload: &Workload, pod: &Pod) -> bool {
    let takes_such = match &workload.strategy {
        Strategy::Deployment(_) | Strategy::Job(_) => false,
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
