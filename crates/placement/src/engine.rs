//! The cluster as placement sees it, updated one object at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use holdfast_model::storage::Attachment;
use holdfast_model::{Change, Key, Kind, Map, Name, Node, Object, Pod, Resources, Store, Uid};

use crate::node_filters::NodeFilters;
use crate::node_info::scoring_footprint;
use crate::summary::{NodeRoom, NodeSummary};
use crate::topology_counts::TopologyCounts;
use crate::{Amounts, NodeId, NodeInfo, Occupancy, PodInfo, Standing};

/// The topology counts are never rebuilt while they have no more entries than this.
const MIN_STALE_ENTRIES: usize = 4096;

/// The cluster's objects, with the pods of each node and the indexes that filters and scores read.
#[derive(Debug, Default)]
pub struct Engine {
    store: Store,
    node_infos: Vec<NodeInfo>,
    /// This and the next have one for each of `node_infos`.
    summaries: Vec<NodeSummary>,
    pub(crate) rooms: Vec<NodeRoom>,
    /// For each of `node_infos`, the value of `revision` at its last change.
    revisions: Vec<u64>,
    /// Counts the changes that are not a trial's.
    revision: u64,
    pub(crate) node_filters: NodeFilters,
    ids_by_name: Map<Name, NodeId>,
    free_ids: Vec<NodeId>,
    /// The entries of `node_infos` whose Node exists.
    node_ids: Vec<NodeId>,
    /// Each pod's node, and its index among that node's pods.
    pod_positions: Map<Uid, (NodeId, usize)>,
    /// The least that each of these pods counts as on its node.
    kept_rooms: Map<Uid, Resources>,
    pods_by_priority: BTreeMap<i32, usize>,
    pub(crate) counts: TopologyCounts,
    fresh_counts_size: usize,
    pub(crate) claim_users: Map<Key, usize>,
    pub(crate) nodes_with_image: Map<Name, usize>,
    pub(crate) attachments_by_node: Map<Name, Vec<Arc<Attachment>>>,
}

impl Engine {
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Adds or updates an object. To replace one with another UID, remove it first.
    pub fn put(&mut self, object: Object) -> Change {
        self.rebuild_counts_if_stale();
        let change = self.store.put(object);
        self.apply(&change);
        change
    }

    pub fn remove(&mut self, kind: Kind, key: &Key) -> Option<Change> {
        let change = self.store.remove(kind, key)?;
        self.apply(&change);
        change.before.iter().for_each(|gone| drop(self.kept_rooms.swap_remove(&gone.meta().uid)));
        Some(change)
    }

    /// Counts an unbound pod on a node, until it is released or seen bound.
    pub fn reserve(&mut self, pod: &Arc<Pod>, node: &Name, occupancy: Occupancy) {
        self.forget_pod(pod.uid());
        let (id, pod_info) = (self.id_for(node), self.new_pod_info(pod, occupancy));
        self.add_pod(id, pod_info);
        self.touch(id);
    }

    /// Undoes `reserve`. A bound pod stays.
    pub fn release(&mut self, uid: &Uid) {
        if self.occupancy(uid).is_some_and(|occupancy| occupancy != Occupancy::Bound) {
            self.forget_pod(uid);
        }
    }

    /// Counts a bound pod as at least this large, so that nothing else is put where it may grow.
    pub fn keep_room(&mut self, uid: &Uid, room: Option<Resources>) {
        match room {
            Some(room) => self.kept_rooms.insert(uid.clone(), room),
            None => self.kept_rooms.swap_remove(uid),
        };
        if let Some(pod) = self.pod_info(uid).map(|(_, pod_info)| pod_info.pod.clone()) {
            self.update_in_place(&pod);
        }
    }

    pub fn pods_with_kept_room(&self) -> impl Iterator<Item = &Uid> {
        self.kept_rooms.keys()
    }

    pub fn kept_room(&self, uid: &Uid) -> Option<&Resources> {
        self.kept_rooms.get(uid)
    }

    /// What the kubelet sees as free on the node, which includes the room that is kept.
    pub fn unrequested_on(&self, id: NodeId) -> Resources {
        let node_info = self.node_info(id);
        let mut free = node_info.free().clone();
        let keeping =
            node_info.pods.iter().filter(|pod_info| self.kept_rooms.contains_key(pod_info.pod.uid()));
        keeping.for_each(|pod_info| {
            free.add(&pod_info.footprint.clone().excess_over(&pod_info.pod.footprint()))
        });
        free
    }

    fn footprint_of(&self, pod: &Pod) -> Resources {
        let mut footprint = pod.footprint();
        self.kept_room(pod.uid()).into_iter().for_each(|kept| footprint.raise_to(kept));
        footprint
    }

    pub fn node_ids(&self) -> &[NodeId] {
        &self.node_ids
    }

    pub fn node_id(&self, name: &str) -> Option<NodeId> {
        self.ids_by_name.get(name).copied().filter(|id| self.node_info(*id).node.is_some())
    }

    #[inline]
    pub fn node_info(&self, id: NodeId) -> &NodeInfo {
        &self.node_infos[id.0]
    }

    #[inline]
    pub(crate) fn summary(&self, id: NodeId) -> &NodeSummary {
        &self.summaries[id.0]
    }

    #[inline]
    pub fn free_on(&self, id: NodeId) -> Amounts {
        self.summaries[id.0].free
    }

    /// The nodes that hold room for some pod, and would otherwise have this much free. It can yield others too.
    pub fn nodes_holding(&self, demand: Amounts) -> impl Iterator<Item = &NodeInfo> {
        let holds =
            move |id: &&NodeId| !self.summary(**id).is_settled && self.rooms[id.0].unbound.covers(demand);
        self.node_ids.iter().filter(holds).map(|id| self.node_info(*id))
    }

    /// It differs after any change to the node or its pods that is not a trial's, and is never zero.
    #[inline]
    pub fn revision_of(&self, id: NodeId) -> u64 {
        self.revisions[id.0]
    }

    fn touch(&mut self, id: NodeId) {
        self.revision += 1;
        self.revisions[id.0] = self.revision;
    }

    /// The priorities of the pods that count on some node, lowest first.
    pub fn priorities(&self) -> impl DoubleEndedIterator<Item = i32> {
        self.pods_by_priority.keys().copied()
    }

    /// The pods that count on a node, even if the Node is gone.
    pub fn pods_on(&self, node: &str) -> &[PodInfo] {
        self.ids_by_name.get(node).map_or(&[], |id| &self.node_info(*id).pods)
    }

    pub fn pod_info(&self, uid: &Uid) -> Option<(NodeId, &PodInfo)> {
        let (id, index) = *self.pod_positions.get(uid)?;
        Some((id, self.node_info(id).pods.get(index)?))
    }

    pub fn has_pods_below(&self, priority: i32) -> bool {
        self.pods_by_priority.range(..priority).next().is_some()
    }

    fn occupancy(&self, uid: &Uid) -> Option<Occupancy> {
        self.pod_info(uid).map(|(_, pod_info)| pod_info.occupancy)
    }

    fn apply(&mut self, change: &Change) {
        match change.latest() {
            Some(Object::Pod(pod)) if change.after.is_some() && self.update_in_place(pod) => {}
            Some(Object::Pod(pod)) => {
                if self.occupancy(pod.uid()) == Some(Occupancy::Bound) {
                    self.forget_pod(pod.uid());
                }
                if change.after.is_some()
                    && let Some(node) = pod.occupied_node()
                {
                    self.reserve(pod, node, Occupancy::Bound);
                }
            }
            Some(Object::Node(node)) => {
                let id = self.replace_node(node.meta.name(), change.of().1);
                self.touch(id);
            }
            Some(Object::Attachment(_)) => {
                let (before, after) = change.of::<Attachment>();
                if let Some(old) = before
                    && let Some(attachments) = self.attachments_by_node.get_mut(&old.node)
                {
                    attachments.retain(|other| other.meta.key != old.meta.key);
                    if attachments.is_empty() {
                        self.attachments_by_node.swap_remove(&old.node);
                    }
                }
                if let Some(new) = after {
                    self.attachments_by_node.entry(new.node.clone()).or_default().push(new.clone());
                }
            }
            _ => {}
        }
    }

    /// Does what `reserve` would for a bound pod, if that changes no count. Returns whether it did.
    fn update_in_place(&mut self, pod: &Arc<Pod>) -> bool {
        let Some(&(id, index)) = self.pod_positions.get(pod.uid()) else { return false };
        let node_info = &mut self.node_infos[id.0];
        let PodInfo { pod: old, count_keys, .. } = &node_info.pods[index];
        let is_counted_alike = pod.occupied_node() == Some(&node_info.name)
            && Arc::ptr_eq(&old.spec, &pod.spec)
            && (&old.meta.key, &old.meta.labels) == (&pod.meta.key, &pod.meta.labels)
            && count_keys.standing == Standing::of(pod, Occupancy::Bound);
        if is_counted_alike {
            let (footprint, scoring_footprint) = (self.footprint_of(pod), scoring_footprint(pod));
            let PodInfo { count_keys, .. } = self.take_pod_info(id, index);
            let (pod, occupancy) = (pod.clone(), Occupancy::Bound);
            self.push_pod_info(id, PodInfo { pod, occupancy, footprint, scoring_footprint, count_keys });
            self.touch(id);
        }
        is_counted_alike
    }

    fn push_pod_info(&mut self, id: NodeId, pod_info: PodInfo) {
        let node_info = &mut self.node_infos[id.0];
        self.pod_positions.insert(pod_info.pod.uid().clone(), (id, node_info.pods.len()));
        node_info.add(pod_info);
        self.update_usage(id);
    }

    fn take_pod_info(&mut self, id: NodeId, index: usize) -> PodInfo {
        let node_info = &mut self.node_infos[id.0];
        let pod_info = node_info.take(index);
        let moved = node_info.pods.get(index).map(|moved| moved.pod.uid());
        if let Some(position) = moved.and_then(|uid| self.pod_positions.get_mut(uid)) {
            position.1 = index;
        }
        self.update_usage(id);
        pod_info
    }

    fn update_usage(&mut self, id: NodeId) {
        let node_info = &self.node_infos[id.0];
        self.summaries[id.0].update_usage(node_info);
        self.rooms[id.0].unbound = Amounts::of(&node_info.unbound);
    }

    pub(crate) fn replace_node(&mut self, name: &Name, new: Option<&Arc<Node>>) -> NodeId {
        let id = self.id_for(name);
        let old = self.node_info(id).node.clone();
        for (image, _) in old.iter().flat_map(|node| &node.images) {
            decrement(&mut self.nodes_with_image, image);
        }
        for (image, _) in new.iter().flat_map(|node| &node.images) {
            *self.nodes_with_image.entry(image.clone()).or_default() += 1;
        }
        match (&old, new) {
            (None, Some(_)) => self.node_ids.push(id),
            (Some(_), None) => self.node_ids.retain(|other| *other != id),
            _ => {}
        }
        let node_info = &mut self.node_infos[id.0];
        node_info.replace_node(new.cloned());
        self.summaries[id.0] = NodeSummary::of(node_info);
        self.rooms[id.0] = NodeRoom::of(node_info);
        let offers_the_same = old.zip(new).is_some_and(|(old, new)| old.offers_the_same(new));
        if !offers_the_same {
            self.node_filters.forget_node(id);
        }
        if !offers_the_same && !new.is_some_and(|node| self.counts.update_node(id, node)) {
            node_info.pods.iter().for_each(|pod_info| self.counts.count(&pod_info.count_keys, id, -1));
            self.counts.remove_node(id);
            if let Some(node) = new {
                self.counts.add_node(id, node);
            }
            node_info.pods.iter().for_each(|pod_info| self.counts.count(&pod_info.count_keys, id, 1));
        }
        self.drop_node_info_if_empty(id);
        id
    }

    pub(crate) fn rebuild_counts_if_stale(&mut self) {
        if self.counts.size() <= MIN_STALE_ENTRIES + 2 * self.fresh_counts_size.max(self.pod_positions.len())
        {
            return;
        }
        self.counts = TopologyCounts::default();
        for (index, node_info) in self.node_infos.iter_mut().enumerate() {
            if let Some(node) = &node_info.node {
                self.counts.add_node(NodeId(index), node);
            }
            for pod_info in &mut node_info.pods {
                pod_info.count_keys = self.counts.count_keys_for(&pod_info.pod, pod_info.occupancy);
                self.counts.count(&pod_info.count_keys, NodeId(index), 1);
            }
        }
        self.fresh_counts_size = self.counts.size();
    }

    fn id_for(&mut self, name: &Name) -> NodeId {
        *self.ids_by_name.entry(name.clone()).or_insert_with(|| {
            let id = self.free_ids.pop().unwrap_or_else(|| {
                self.node_infos.push(NodeInfo::default());
                self.summaries.push(NodeSummary::default());
                self.rooms.push(NodeRoom::default());
                self.revisions.push(0);
                self.node_filters.forget_node(NodeId(self.node_infos.len() - 1));
                NodeId(self.node_infos.len() - 1)
            });
            self.node_infos[id.0] = NodeInfo { name: name.clone(), ..NodeInfo::default() };
            id
        })
    }

    fn forget_pod(&mut self, uid: &Uid) {
        if let Some((id, _)) = self.remove_pod(uid) {
            self.touch(id);
            self.drop_node_info_if_empty(id);
        }
    }

    fn drop_node_info_if_empty(&mut self, id: NodeId) {
        let node_info = &self.node_infos[id.0];
        if node_info.node.is_none() && node_info.pods.is_empty() {
            self.ids_by_name.swap_remove(&node_info.name);
            self.free_ids.push(id);
        }
    }

    pub(crate) fn new_pod_info(&mut self, pod: &Arc<Pod>, occupancy: Occupancy) -> PodInfo {
        let (footprint, scoring_footprint) = (self.footprint_of(pod), scoring_footprint(pod));
        let count_keys = self.counts.count_keys_for(pod, occupancy);
        PodInfo { pod: pod.clone(), occupancy, footprint, scoring_footprint, count_keys }
    }

    pub(crate) fn add_pod(&mut self, id: NodeId, pod_info: PodInfo) {
        debug_assert!(!self.pod_positions.contains_key(pod_info.pod.uid()), "a pod counts on one node");
        self.counts.count(&pod_info.count_keys, id, 1);
        *self.pods_by_priority.entry(pod_info.pod.priority()).or_default() += 1;
        for claim in pod_info.pod.claims() {
            *self.claim_users.entry(claim).or_default() += 1;
        }
        self.push_pod_info(id, pod_info);
    }

    pub(crate) fn remove_pod(&mut self, uid: &Uid) -> Option<(NodeId, PodInfo)> {
        let (id, index) = self.pod_positions.swap_remove(uid)?;
        let pod_info = self.take_pod_info(id, index);
        self.counts.count(&pod_info.count_keys, id, -1);
        let priority = pod_info.pod.priority();
        match self.pods_by_priority.get_mut(&priority) {
            Some(count @ 2..) => *count -= 1,
            _ => {
                self.pods_by_priority.remove(&priority);
            }
        }
        pod_info.pod.claims().for_each(|claim| decrement(&mut self.claim_users, &claim));
        Some((id, pod_info))
    }
}

fn decrement<K: std::hash::Hash + Eq>(counts: &mut Map<K, usize>, key: &K) {
    match counts.get_mut(key) {
        Some(count @ 2..) => *count -= 1,
        _ => {
            counts.swap_remove(key);
        }
    }
}
