//! The cluster as the watches show it, and whether they can be trusted just now.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Change, Edit, Kind, Object, Pod, Set, Store};
use holdfast_placement::{Engine, NodeInfo, PodInfo};

/// How long past its deletion time a pod counts as stuck. The API drops up to a second from that time.
pub(crate) const OVERDUE_AFTER: Duration = Duration::from_secs(30 + 1);

/// The pods on the node that are wanted.
pub(crate) fn pods_where(node: &NodeInfo, is_wanted: impl Fn(&PodInfo) -> bool) -> Vec<Arc<Pod>> {
    node.pods.iter().filter(|pod_info| is_wanted(pod_info)).map(|pod_info| pod_info.pod.clone()).collect()
}

/// The watched objects, and which watches are in sync.
pub(crate) struct View {
    pub(crate) engine: Engine,
    watched: Vec<Kind>,
    unsynced: Set<Kind>,
    unavailable: Set<Kind>,
}

impl View {
    pub(crate) fn of(watched: Vec<Kind>) -> Self {
        let unsynced = watched.iter().copied().collect();
        Self { engine: Engine::default(), watched, unsynced, unavailable: Set::default() }
    }

    pub(crate) fn store(&self) -> &Store {
        self.engine.store()
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.unsynced.is_empty()
    }

    pub(crate) fn is_available(&self, kind: Kind) -> bool {
        !self.unavailable.contains(&kind)
    }

    /// A world may deliver more kinds than the loops need. Losing the watch of one of those stops nothing.
    pub(crate) fn on_watch_down(&mut self, kind: Kind) {
        self.unsynced.extend(self.watched.contains(&kind).then_some(kind));
    }

    pub(crate) fn on_watch_synced(&mut self, kind: Kind) {
        self.unsynced.swap_remove(&kind);
    }

    pub(crate) fn put(&mut self, object: Object) -> Vec<Change> {
        self.apply(self.store().edits_for(object))
    }

    pub(crate) fn replace_all(&mut self, kind: Kind, objects: Vec<Object>) -> Vec<Change> {
        self.unavailable.swap_remove(&kind);
        self.apply(self.store().edits_for_list(kind, objects))
    }

    pub(crate) fn mark_unavailable(&mut self, kind: Kind) -> Vec<Change> {
        let changes = self.replace_all(kind, Vec::new());
        self.unavailable.insert(kind);
        changes
    }

    fn apply(&mut self, edits: Vec<Edit>) -> Vec<Change> {
        let apply = |edit| match edit {
            Edit::Put(object) => Some(self.engine.put(object)),
            Edit::Remove(kind, key) => self.engine.remove(kind, &key),
        };
        edits.into_iter().filter_map(apply).collect()
    }
}
