//! The simulated API server. A live test holds its admission and eviction to the real one.

mod admission;
mod leases;
mod removal;
mod vertical;
mod webhook_view;

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use holdfast_input::Target;
use holdfast_model::admission::quota::Quotas;
use holdfast_model::storage::StorageClass;
use holdfast_model::{
    Change, Key, Kind, Map, Meta, Name, Namespace, Node, Object, Pod, PodSpec, PodStatus, Resources,
    Scheduling, Set, Store, Time, Uid, Variant, Workload, digest, well_known,
};
use holdfast_protocol::{Action, Attribution, Disruption, Reason, Reply, Request, Settings};

pub(crate) use self::admission::check_requests;
pub(crate) use self::leases::Leases;
pub use self::removal::EvictionRefusal;
use self::webhook_view::WebhookView;
use crate::transcript::{Traffic, Transcript};

/// Why an object was not created, in the real API server's words.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

/// Objects with the finished pods last, so that work on the others does not grow as those pile up.
type ObjectIndex = BTreeMap<(bool, Kind, Key), Object>;
const SHORT_INDEX: usize = 64;

/// The simulated API server: a store with admission, eviction and indexes.
#[derive(Clone, Default)]
pub struct Api {
    pub now: Time,
    /// Whether the vertical autoscaler's webhook answers.
    pub(crate) has_sizing_webhook: bool,
    webhook_view: WebhookView,
    store: Store,
    settings: Settings,
    /// By owner's UID.
    dependents: Map<Uid, ObjectIndex>,
    /// By owner's UID, how many of its pods are active and not released.
    active_pods: Map<Uid, usize>,
    pods_by_node: Map<Name, ObjectIndex>,
    /// By node, the footprints of its unfinished pods.
    taken: Map<Name, Resources>,
    quotas: Quotas,
    /// When each terminating pod's grace period really ends; the object has it in whole seconds.
    grace_ends: Map<Uid, Time>,
    /// The next pod is likely to have the same spec, and then shares it.
    last_admitted: Arc<PodSpec>,
    /// The pods whose requests an autoscaler has set.
    autoscaled: Set<Uid>,
    /// By pod, the note of the last Event that announced a resize in place.
    pub(crate) resize_notes: Map<Uid, String>,
    /// By NodeClaim, why holdfast has deleted it.
    pub(crate) claim_notes: Map<Uid, Name>,
    /// Pods and nodes whose end is on record, though their objects do not show it yet.
    unseen_dead: Set<Uid>,
    writes: u64,
    changes: Vec<Change>,
    deaths: Vec<Disruption>,
    /// `None` unless one is asked for.
    pub(crate) transcript: Option<Transcript>,
}

impl Api {
    pub fn new(now: Time, settings: &Settings) -> Self {
        let mut api = Self { now, has_sizing_webhook: true, settings: settings.clone(), ..Self::default() };
        for class in admission::system_priority_classes() {
            api.put(class);
        }
        api
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub(crate) fn into_store(self) -> Store {
        self.store
    }

    pub(crate) fn transcribe(&mut self, traffic: impl FnOnce() -> Traffic) {
        if let Some(transcript) = &mut self.transcript {
            transcript.push((self.now, traffic()));
        }
    }

    /// How many objects have been stored.
    pub(crate) fn writes(&self) -> u64 {
        self.writes
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Creates an object from a manifest, with defaulting and admission.
    pub fn create(&mut self, object: impl Into<Object>) -> Result<Object, Refusal> {
        let mut object = object.into();
        if self.store.object(object.kind(), object.key()).is_some() {
            let (kinds, name) = (object.kind().plural(), object.meta().name());
            return Err(Refusal(format!("{kinds} {name:?} already exists")));
        }
        let meta = object.meta_mut();
        (meta.uid, meta.created, meta.deletion) = (Uid::default(), None, None);
        let mut is_sized = false;
        match &mut object {
            Object::Pod(pod) => {
                let pod = Arc::make_mut(pod);
                (pod.status, pod.scheduling) = (PodStatus::default(), Scheduling::default());
                is_sized = self.admit(pod)?;
            }
            Object::Claim(claim) if claim.terms.class.is_none() => {
                Arc::make_mut(claim).terms.class = self.default_storage_class();
            }
            _ => {}
        }
        let object = self.put(object);
        if is_sized {
            self.note_autoscaled(&object);
        }
        Ok(object)
    }

    /// Stores an object as it is, under a new version. Gives it a UID and a namespace if it has none.
    pub fn put(&mut self, object: impl Into<Object>) -> Object {
        let mut object = object.into();
        let namespace = object.meta().namespace();
        if !namespace.is_empty() && self.store.named::<Namespace>(namespace).is_none() {
            self.put(Namespace { meta: Meta::named(Key::global(namespace)) });
        }
        self.writes += 1;
        let is_namespace = object.kind() == Kind::Namespace;
        let meta = object.meta_mut();
        meta.version = self.writes.to_string().into();
        meta.created.get_or_insert(self.now.whole_seconds());
        if meta.uid.is_empty() {
            meta.uid = new_uid(&meta.key, self.writes);
        }
        if is_namespace {
            meta.labels = meta.labels.with(well_known::NAMESPACE_NAME, &meta.key.name);
        }
        let change = self.store.put(object.clone());
        self.record(change);
        object
    }

    /// Takes an object out at once, with nothing that it owns.
    pub fn remove(&mut self, kind: Kind, key: &Key) {
        let Some(change) = self.store.remove(kind, key) else { return };
        if let Some(uid) = change.before.as_ref().map(|gone| &gone.meta().uid) {
            self.grace_ends.swap_remove(uid);
            self.autoscaled.swap_remove(uid);
            self.resize_notes.swap_remove(uid);
            self.claim_notes.swap_remove(uid);
            self.unseen_dead.swap_remove(uid);
        }
        self.record(change);
    }

    pub(crate) fn edit_pod(&mut self, pod: &Pod, edit: impl FnOnce(&mut Pod)) {
        let mut pod = pod.clone();
        edit(&mut pod);
        self.put(pod);
    }

    /// Answers a request from the loops.
    pub(crate) fn serve(&mut self, request: &Request) -> Reply {
        self.serve_attributing(request, Reason::attribution)
    }

    /// Answers a request from any program. `attribute` gives the attribution of any pod that it ends.
    pub(crate) fn serve_attributing(
        &mut self,
        request: &Request,
        attribute: fn(&Reason) -> Attribution,
    ) -> Reply {
        let Request { target, action, .. } = request;
        if let Some(object) = action.creation(&target.key)
            && target.version.is_empty()
        {
            return self.create(object).map_or(Reply::Outdated, |_| Reply::Done);
        }
        match action {
            // It lists pods, so the version of the node plays no part.
            Action::ConfirmPods(known) => {
                let is_confirmed =
                    self.unfinished_pods_on(&target.key.name).all(|pod| known.contains(pod.uid()));
                return if is_confirmed { Reply::Done } else { Reply::Outdated };
            }
            Action::Probe if self.has_sizing_webhook => return Reply::Done,
            Action::Probe => return Reply::Refused("the webhook did not change the probe pod".into()),
            _ => {}
        }
        let Some(object) = self.object_of(request).cloned() else { return Reply::Outdated };
        if let Action::DeleteNodeClaim(why) = action {
            self.claim_notes.insert(target.uid.clone(), why.clone());
        }
        match (action, &object) {
            (Action::Verify, _) => {}
            (Action::DeleteCheckpoint, _) => self.remove(target.kind, &target.key),
            (Action::Bind { .. }, Object::Pod(pod)) if pod.node.is_some() || !pod.spec.gates.is_empty() => {
                return Reply::Outdated;
            }
            (Action::Delete(reason), Object::Pod(pod)) => self.delete_pod(pod, attribute(reason)),
            (Action::Evict(reason, grace), Object::Pod(pod)) => {
                match self.evict_within(&pod.meta.key, *grace, attribute(reason)) {
                    Ok(()) => {}
                    Err(EvictionRefusal::NotFound) => return Reply::Outdated,
                    Err(refusal) => return Reply::Refused(refusal.to_string().into()),
                }
            }
            (Action::Resize(sizing), Object::Pod(pod)) => {
                if let Err(Refusal(why)) = self.resize(pod, sizing) {
                    return Reply::Refused(why.into());
                }
            }
            _ => match action.applied_to(&object, self.now) {
                Some(edited) => drop(self.put(edited)),
                None => return Reply::Refused(format!("the action does not apply to {object}").into()),
            },
        }
        Reply::Done
    }

    /// The object that the request would act on, if its preconditions hold.
    pub(crate) fn object_of(&self, Request { target, action, .. }: &Request) -> Option<&Object> {
        self.store.object(target.kind, &target.key).filter(|object| match action {
            Action::Evict(..) => object.meta().uid == target.uid,
            _ => target.is_current(object.meta()),
        })
    }

    pub(crate) fn node_of(&self, pod: &Pod) -> Option<&Arc<Node>> {
        self.store.named(pod.node.as_ref()?)
    }

    pub(crate) fn dependents(&self, owner: &Uid) -> impl Iterator<Item = &Object> {
        self.dependents.get(owner).into_iter().flat_map(BTreeMap::values)
    }

    /// The unfinished ones come first.
    pub(crate) fn pods_of(&self, owner: &Uid) -> impl Iterator<Item = &Arc<Pod>> {
        self.dependents(owner).filter_map(Pod::within)
    }

    /// How many are active and not released.
    pub(crate) fn active_pods_of(&self, owner: &Uid) -> usize {
        self.active_pods.get(owner).copied().unwrap_or(0)
    }

    pub(crate) fn workloads_of(&self, owner: &Uid) -> impl Iterator<Item = &Arc<Workload>> {
        self.dependents(owner).filter_map(Workload::within)
    }

    pub(crate) fn unfinished_pods_of(&self, owner: &Uid) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods_of(owner).take_while(|pod| !pod.is_finished())
    }

    /// The unfinished ones come first.
    pub(crate) fn pods_on(&self, node: &str) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods_by_node.get(node).into_iter().flat_map(BTreeMap::values).filter_map(Pod::within)
    }

    pub(crate) fn unfinished_pods_on(&self, node: &str) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods_on(node).take_while(|pod| !pod.is_finished())
    }

    /// The footprints of the node's unfinished pods, whether or not its kubelet has admitted them.
    pub(crate) fn taken_on(&self, node: &str) -> &Resources {
        static NOTHING: Resources = Resources::NONE;
        self.taken.get(node).unwrap_or(&NOTHING)
    }

    pub(crate) fn default_storage_class(&self) -> Option<Name> {
        let defaults = self.store.all::<StorageClass>().filter(|class| class.is_default);
        defaults.max_by_key(|class| class.meta.created).map(|class| class.meta.name().clone())
    }

    pub(crate) fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    pub(crate) fn take_deaths(&mut self) -> Vec<Disruption> {
        std::mem::take(&mut self.deaths)
    }

    fn record(&mut self, change: Change) {
        self.transcribe(|| Traffic::Change(change.clone()));
        reindex(&mut self.dependents, &change, |object| Some(&object.meta().owner.as_ref()?.uid));
        reindex(&mut self.pods_by_node, &change, |object| Pod::within(object)?.node.as_ref());
        let (before, after) = change.of::<Pod>();
        let [left, joined] = [before, after].map(|pod| {
            Some(&pod.filter(|pod| pod.is_active() && pod.release.is_none())?.meta.owner.as_ref()?.uid)
        });
        if left != joined {
            left.and_then(|owner| self.active_pods.get_mut(owner)).into_iter().for_each(|count| *count -= 1);
            joined.into_iter().for_each(|owner| *self.active_pods.entry(owner.clone()).or_default() += 1);
        }
        if !before.zip(after).is_some_and(|(before, after)| before.takes_the_same_room(after)) {
            if let Some((pod, node)) = before.and_then(|pod| Some((pod, pod.occupied_node()?))) {
                self.taken.entry(node.clone()).or_default().subtract(&pod.footprint());
            }
            if let Some((pod, node)) = after.and_then(|pod| Some((pod, pod.occupied_node()?))) {
                self.taken.entry(node.clone()).or_default().add(&pod.footprint());
            }
        }
        self.quotas.follow(&self.store, &change);
        self.webhook_view.on_change(&change);
        self.changes.push(change);
    }
}

pub(crate) fn all_objects(store: &Store) -> impl Iterator<Item = &Object> {
    Kind::ALL.iter().flat_map(|kind| store.objects(*kind))
}

pub(crate) fn kind_and_key(object: &Object) -> (Kind, Key) {
    (object.kind(), object.key().clone())
}

/// The key of the object that a step names.
pub(crate) fn key_of(target: &Target) -> Key {
    Key::of(target.namespace.clone().unwrap_or_default(), target.name.clone())
}

fn reindex<K: Clone + Eq + Hash>(
    indexes: &mut Map<K, ObjectIndex>,
    change: &Change,
    index_key: fn(&Object) -> Option<&K>,
) {
    let is_finished = |object: &Object| Pod::within(object).is_some_and(|pod| pod.is_finished());
    let place = |object: &Object| (is_finished(object), object.kind(), object.key().clone());
    // Most changes move nothing, and on a short index addresses are compared sooner than names.
    if let (Some(before), Some(after)) = (&change.before, &change.after)
        && (index_key(before), is_finished(before)) == (index_key(after), is_finished(after))
        && let Some(index) = index_key(after).and_then(|name| indexes.get_mut(name))
        && let Some(stored) = index.values_mut().take(SHORT_INDEX).find(|stored| stored.is_clone_of(before))
    {
        *stored = after.clone();
        return;
    }
    if let Some(object) = &change.before
        && let Some(name) = index_key(object)
        && let Some(index) = indexes.get_mut(name)
    {
        index.remove(&place(object));
        if index.is_empty() {
            indexes.swap_remove(name);
        }
    }
    if let Some(object) = &change.after
        && let Some(name) = index_key(object)
    {
        indexes.entry(name.clone()).or_default().insert(place(object), object.clone());
    }
}

/// Looks like a UUID, and is unique through its last part.
fn new_uid(key: &Key, serial: u64) -> Uid {
    let hash = digest(key.to_string().as_bytes());
    (u128::from(hash & !0xf000 | 0x4000) << 64 | 0x8000 << 48 | u128::from(serial)).into()
}
