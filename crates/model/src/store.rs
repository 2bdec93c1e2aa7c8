//! Objects by kind and name, with the look-ups between pods and what selects them.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::label_index::LabelIndex;
use crate::storage::Volume;
use crate::table::Table;
use crate::{
    Budget, Change, DisruptionLimit, Key, Kind, Labels, Map, Meta, Name, Node, Object, OneKind, Pod,
    Selector, SelectorIndex, Service, Set, Uid, Variant, Workload,
};

/// An in-memory cache of API objects, with indexes.
#[derive(Clone, Debug, Default)]
pub struct Store {
    objects: [Table; Kind::ALL.len()],
    namespaces: Map<Name, NamespaceIndex>,
    /// Each volume's name, after the claim that it names, if any.
    volumes_by_claim: BTreeSet<(Option<Key>, Name)>,
}

/// A change to be made to a `Store`.
pub enum Edit {
    Put(Object),
    Remove(Kind, Key),
}

/// The pods of a namespace by label, and the budgets and Services that select them.
#[derive(Clone, Debug, Default)]
struct NamespaceIndex {
    pods: LabelIndex,
    selecting: SelectorIndex<(Kind, Name)>,
}

impl Store {
    /// Adds the object, in place of any other of its kind and name.
    pub fn put(&mut self, object: Object) -> Change {
        let before = self.objects[object.kind() as usize].insert(object.clone());
        self.reindexed(Change { before, after: Some(object) })
    }

    pub fn remove(&mut self, kind: Kind, key: &Key) -> Option<Change> {
        let before = self.objects[kind as usize].remove(key)?;
        Some(self.reindexed(Change { before: Some(before), after: None }))
    }

    pub fn object(&self, kind: Kind, key: &Key) -> Option<&Object> {
        self.objects[kind as usize].get(key)
    }

    /// Sorted by namespace and name.
    pub fn objects(&self, kind: Kind) -> impl ExactSizeIterator<Item = &Object> {
        self.objects[kind as usize].iter()
    }

    pub fn get<T: OneKind>(&self, key: &Key) -> Option<&Arc<T>> {
        T::within(self.object(T::KIND, key)?)
    }

    /// Looks up a cluster-scoped object.
    pub fn named<T: OneKind>(&self, name: &str) -> Option<&Arc<T>> {
        self.named_in("", name)
    }

    fn named_in<T: OneKind>(&self, namespace: &str, name: &str) -> Option<&Arc<T>> {
        T::within(self.objects[T::KIND as usize].named(namespace, name)?)
    }

    pub fn all<T: OneKind + 'static>(&self) -> impl Iterator<Item = &Arc<T>> {
        self.objects(T::KIND).filter_map(T::within)
    }

    pub fn in_namespace<T: OneKind + 'static>(&self, namespace: &str) -> impl Iterator<Item = &Arc<T>> {
        self.objects[T::KIND as usize].in_namespace(namespace).filter_map(T::within)
    }

    pub fn workload(&self, kind: Kind, key: &Key) -> Option<&Arc<Workload>> {
        Workload::within(self.object(kind, key)?)
    }

    pub fn workloads(&self) -> impl Iterator<Item = &Arc<Workload>> {
        let kinds = Kind::ALL.iter().filter(|kind| kind.is_workload());
        kinds.flat_map(|kind| self.objects(*kind)).filter_map(Workload::within)
    }

    /// The workload that controls an object, if it is still there.
    pub fn owner_of(&self, meta: &Meta) -> Option<&Arc<Workload>> {
        let owner = meta.owner.as_ref()?;
        let owners = &self.objects[Kind::named(&owner.kind)? as usize];
        let workload = Workload::within(owners.named(meta.namespace(), &owner.name)?)?;
        (workload.meta.uid == owner.uid).then_some(workload)
    }

    pub fn owner_chain(&self, meta: &Meta) -> Vec<String> {
        let owners = crate::owners_of(meta, |meta| self.owner_of(meta).map(|owner| &owner.meta));
        // The Deployment that a custom resource is read as is nobody's object.
        let real =
            owners.filter(|owner| crate::custom::as_written(Kind::Deployment, &owner.name).1 == owner.name);
        real.map(|owner| format!("{}/{}", owner.kind, owner.name)).collect()
    }

    /// The pod with this UID, and not a later one of the same name.
    pub fn pod(&self, key: &Key, uid: &Uid) -> Option<&Arc<Pod>> {
        self.get::<Pod>(key).filter(|pod| pod.uid() == uid)
    }

    /// The node that the pod is bound to, if that is still there.
    pub fn node_of(&self, pod: &Pod) -> Option<&Arc<Node>> {
        self.named(pod.node.as_ref()?)
    }

    /// The edits for a watch event. A new object under an old name replaces the old object.
    pub fn edits_for(&self, object: Object) -> Vec<Edit> {
        let (kind, meta) = (object.kind(), object.meta());
        match self.object(kind, &meta.key).map(Object::meta) {
            Some(old) if old.uid != meta.uid => vec![Edit::Remove(kind, meta.key.clone()), Edit::Put(object)],
            Some(old) if old.version == meta.version => Vec::new(),
            _ => vec![Edit::Put(object)],
        }
    }

    /// The edits that bring the store in line with a full list of one kind.
    pub fn edits_for_list(&self, kind: Kind, objects: Vec<Object>) -> Vec<Edit> {
        let listed: Set<&Key> = objects.iter().map(Object::key).collect();
        let gone = self.objects(kind).map(Object::key).filter(|key| !listed.contains(key));
        let mut edits: Vec<Edit> = gone.map(|key| Edit::Remove(kind, key.clone())).collect();
        edits.extend(objects.into_iter().flat_map(|object| self.edits_for(object)));
        edits
    }

    /// Sorted by name.
    pub fn pods_selected(&self, namespace: &Name, selector: &Selector) -> Vec<&Arc<Pod>> {
        let names = self.namespaces.get(namespace).map(|index| index.pods.selected(selector));
        names.into_iter().flatten().filter_map(|name| self.named_in(namespace, name)).collect()
    }

    /// The volumes that are reserved for a claim of this name, then those that are free.
    pub fn volumes_open_to(&self, claim: &Key) -> impl Iterator<Item = &Arc<Volume>> {
        [Some(claim.clone()), None].into_iter().flat_map(|holder| {
            let entries = self.volumes_by_claim.range((holder.clone(), Name::default())..);
            entries.take_while(move |(next, _)| *next == holder).filter_map(|(_, name)| self.named(name))
        })
    }

    pub fn budgets_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Arc<Budget>> {
        self.selecting::<Budget>(pod).filter(|budget| budget.selector.matches(&pod.meta.labels))
    }

    pub fn services_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Arc<Service>> {
        self.selecting::<Service>(pod).filter(|service| service.selector.matches(&pod.meta.labels))
    }

    fn selecting<'a, T: OneKind + 'static>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Arc<T>> {
        (self.namespaces.get(pod.meta.namespace()).into_iter())
            .flat_map(|index| index.selecting.candidates(&pod.meta.labels))
            .filter(|(kind, _)| *kind == T::KIND)
            .filter_map(|(_, name)| self.named_in(pod.meta.namespace(), name))
    }

    fn reindexed(&mut self, change: Change) -> Change {
        let entry = |volume: &Arc<Volume>| {
            (volume.claim.as_ref().map(|(key, _)| key.clone()), volume.meta.name().clone())
        };
        let (old_volume, new_volume) = change.of::<Volume>();
        if let Some(volume) = old_volume {
            self.volumes_by_claim.remove(&entry(volume));
        }
        self.volumes_by_claim.extend(new_volume.map(entry));

        let [before, after] = [&change.before, &change.after].map(|object| indexed(object.as_ref()?));
        if let Some(object) = change.latest()
            && before != after
        {
            let index = self.namespaces.entry(object.meta().namespace().clone()).or_default();
            let (kind, name) = (object.kind(), object.meta().name());
            match before {
                Some(Indexed::Labels(labels)) => index.pods.remove(labels, name),
                Some(Indexed::Selector(selector)) => index.selecting.remove(selector, &(kind, name.clone())),
                None => {}
            }
            match after {
                Some(Indexed::Labels(labels)) => index.pods.insert(labels, name),
                Some(Indexed::Selector(selector)) => index.selecting.insert(selector, (kind, name.clone())),
                None => {}
            }
            if index.pods.is_empty() && index.selecting.is_empty() {
                self.namespaces.swap_remove(object.meta().namespace());
            }
        }
        change
    }
}

/// The part of an object that a `NamespaceIndex` holds.
#[derive(PartialEq)]
enum Indexed<'a> {
    Labels(&'a Labels),
    Selector(&'a Selector),
}

fn indexed(object: &Object) -> Option<Indexed<'_>> {
    match object {
        Object::Pod(pod) => Some(Indexed::Labels(&pod.meta.labels)),
        Object::Budget(budget) => Some(Indexed::Selector(&budget.selector)),
        Object::Service(service) => Some(Indexed::Selector(&service.selector)),
        _ => None,
    }
}

impl DisruptionLimit {
    /// The object whose rate applies. Files may have given it another name.
    pub fn in_force(store: &Store) -> Option<&Arc<Self>> {
        store.named(Self::NAME).or_else(|| store.all().next())
    }

    pub fn pausing(store: &Store) -> Option<&Arc<Self>> {
        store.all::<Self>().find(|limit| limit.paused)
    }

    /// Whether the change begins or ends a pause.
    pub fn is_switched_by(change: &Change) -> bool {
        let (before, after) = change.of::<Self>();
        before.is_some_and(|limit| limit.paused) != after.is_some_and(|limit| limit.paused)
    }
}
