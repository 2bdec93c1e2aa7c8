//! Keeps each workload's counts up to date as objects change.

use holdfast_model::{Change, Kind, Map, Meta, Name, Object, Phase, Pod, Store, Time, Uid};

use super::{Count, Track};
use crate::actors::Cluster;

/// Records each workload's ready and wanted pods during a run.
#[derive(Default)]
pub(crate) struct Tracker {
    /// By namespace and `Kind/name`.
    tracks: Map<(Name, String), Track>,
    /// An object keeps its track though its owner is deleted before it.
    shares: Map<Uid, Share>,
}

/// What one object adds to a track.
#[derive(Clone, Copy)]
struct Share {
    track: usize,
    ready: usize,
    wanted: usize,
}

impl Tracker {
    /// Begins with the cluster as it is now.
    pub(crate) fn new(cluster: &Cluster) -> Self {
        let mut tracker = Self::default();
        let kinds = Kind::ALL.iter().filter(|kind| kind.is_workload() || **kind == Kind::Pod);
        for object in kinds.flat_map(|kind| cluster.store().objects(*kind)) {
            tracker.count(cluster, object, true);
        }
        tracker
    }

    pub(crate) fn on_change(&mut self, cluster: &Cluster, change: &Change) {
        let Some(object) = change.latest() else { return };
        let has_owner = |object: &Object| object.meta().owner.is_some();
        if change.before.as_ref().is_some_and(|before| has_owner(before) != has_owner(object))
            && let Some(old) = self.shares.swap_remove(&object.meta().uid)
        {
            self.replace(cluster.now(), old, Share { ready: 0, wanted: 0, ..old });
        }
        self.count(cluster, object, change.after.is_some());
    }

    /// The node has gone silent, or come back.
    pub(crate) fn on_contact(&mut self, cluster: &Cluster, node: &Name) {
        for pod in cluster.cx.api.unfinished_pods_on(node) {
            self.count(cluster, &Object::Pod(pod.clone()), true);
        }
    }

    /// The tracks so far, sorted by namespace and name.
    pub(crate) fn tracks(&self) -> Vec<Track> {
        let mut tracks: Vec<Track> = self.tracks.values().cloned().collect();
        tracks.sort_by(|a, b| (&a.namespace, &a.object).cmp(&(&b.namespace, &b.object)));
        tracks
    }

    fn count(&mut self, cluster: &Cluster, object: &Object, exists: bool) {
        let store = cluster.store();
        let (ready, wanted) = match object {
            Object::Pod(pod) => {
                let is_heard = pod.node.as_ref().is_some_and(|node| !cluster.cx.is_silent(node));
                let is_ready = exists && is_heard && pod.is_active() && pod.is_ready();
                (is_ready.into(), is_wanted(cluster, pod, exists).into())
            }
            Object::Workload(workload) => {
                let has_replicas =
                    workload.kind().has_replicas() && !workload.meta.is_owned_by(Kind::Deployment);
                (0, if exists && has_replicas { workload.wanted() } else { 0 })
            }
            _ => return,
        };
        let uid = &object.meta().uid;
        let old = self.shares.get(uid).copied();
        let old = old.unwrap_or_else(|| Share { track: self.track_of(store, object), ready: 0, wanted: 0 });
        let new = Share { ready, wanted, ..old };
        if exists {
            self.shares.insert(uid.clone(), new);
        } else {
            self.shares.swap_remove(uid);
        }
        self.replace(cluster.now(), old, new);
    }

    fn track_of(&mut self, store: &Store, object: &Object) -> usize {
        let meta = object.meta();
        let (namespace, name) = (meta.namespace().clone(), holder_of(store, object.kind(), meta));
        let entry = self.tracks.entry((namespace.clone(), name.clone()));
        let index = entry.index();
        let track =
            entry.or_insert_with(|| Track { namespace, object: name, is_batch: false, steps: Vec::new() });
        track.is_batch |= matches!(object.kind(), Kind::CronJob | Kind::Job);
        index
    }

    fn replace(&mut self, now: Time, old: Share, new: Share) {
        let steps = &mut self.tracks[new.track].steps;
        let (ready, wanted) = steps.last().map_or((0, 0), |last| (last.ready, last.wanted));
        let (ready, wanted) = (ready + new.ready - old.ready, wanted + new.wanted - old.wanted);
        steps.pop_if(|last| last.at == now);
        if steps.last().is_none_or(|last| (last.ready, last.wanted) != (ready, wanted)) {
            steps.push(Count { at: now, ready, wanted });
        }
    }
}

/// The topmost owner or else the object itself, as `Kind/name`. A static pod's node does not count as its owner.
pub(crate) fn holder_of(store: &Store, kind: Kind, meta: &Meta) -> String {
    let owner = if meta.is_owned_by(Kind::Node) { None } else { store.owner_chain(meta).pop() };
    owner.unwrap_or_else(|| format!("{kind}/{}", meta.name()))
}

/// Whether the pod itself stands for one that is wanted, there being no replicas to count.
fn is_wanted(cluster: &Cluster, pod: &Pod, exists: bool) -> bool {
    match &pod.meta {
        meta if meta.is_owned_by(Kind::Job) => exists && pod.is_active(),
        // It serves its node, and is not missed once that is lost.
        meta if meta.is_owned_by(Kind::DaemonSet) || pod.mirror => {
            exists && !pod.is_finished() && cluster.cx.silent_node_of(pod).is_none()
        }
        // Nothing replaces it, so it is missed once it is gone.
        Meta { owner: None, .. } => pod.status.phase != Phase::Succeeded,
        _ => false,
    }
}
