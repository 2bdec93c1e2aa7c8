//! The unfinished pods of each owner, kept up to date so that a round need not look at every pod.

use std::cell::Cell;
use std::sync::Arc;

use holdfast_model::vertical::VerticalAutoscaler;
use holdfast_model::{Change, Key, Map, Name, Owner, Pod, Workload};

/// An index of the unfinished pods by their owner.
#[derive(Default)]
pub(super) struct PodsByOwner {
    /// By namespace and owner.
    all: Map<(Name, Owner), OwnedPods>,
    changes: u64,
    /// Changes whenever an autoscaler may have come to select other owners' pods.
    targets_generation: u64,
}

/// The unfinished pods of one owner. It is never empty.
#[derive(Default)]
pub(super) struct OwnedPods {
    /// By name.
    pub(super) members: Vec<OwnedPod>,
    /// The names of their main containers, each with how many have it.
    containers: Map<Name, usize>,
    /// Changes whenever a pod joins or leaves. No two owners share a value.
    pub(super) pods_generation: u64,
    /// The generations of the targets and of the pods, when it was last found that no autoscaler selects these.
    unselected_at: Cell<(u64, u64)>,
}

/// One pod in `OwnedPods`.
pub(super) struct OwnedPod {
    pub(super) key: Key,
    pub(super) pod: Arc<Pod>,
    pub(super) is_like_previous: bool,
}

/// Whether both run undisturbed with the same size, so that only their nodes could call for different updates.
fn are_alike(a: &Pod, b: &Pod) -> bool {
    let is_steady = |pod: &Pod| {
        pod.is_active_on_node()
            && pod.is_ready()
            && pod.status.resize.is_none()
            && pod.status.crashes.is_empty()
    };
    is_steady(a) && is_steady(b) && a.status.applied == b.status.applied && a.spec == b.spec
}

fn owner_key(pod: &Pod) -> Option<(Name, Owner)> {
    Some((pod.meta.namespace().clone(), pod.meta.owner.clone()?))
}

impl PodsByOwner {
    pub(super) fn iter(&self) -> impl Iterator<Item = (&Name, &OwnedPods)> {
        self.all.iter().map(|((namespace, _), owned)| (namespace, owned))
    }

    pub(super) fn of_owner(&self, pod: &Pod) -> Option<&OwnedPods> {
        self.all.get(&owner_key(pod)?)
    }

    pub(super) fn is_unselected(&self, owned: &OwnedPods) -> bool {
        owned.unselected_at.get() == (self.targets_generation, owned.pods_generation)
    }

    pub(super) fn set_unselected(&self, owned: &OwnedPods) {
        owned.unselected_at.set((self.targets_generation, owned.pods_generation));
    }

    pub(super) fn on_change(&mut self, change: &Change) {
        let (old, new) = change.of::<VerticalAutoscaler>();
        let is_retargeted = old.map(|own| &own.target) != new.map(|own| &own.target);
        let (old, new) = change.of::<Workload>();
        let is_reowned = old.map(|own| &own.meta.owner) != new.map(|own| &own.meta.owner);
        self.targets_generation += u64::from(is_retargeted || is_reowned);
        let (before, after) = change.of::<Pod>();
        let [old_key, new_key] = [before, after].map(|pod| owner_key(pod.filter(|pod| !pod.is_finished())?));
        let moves = old_key != new_key;
        self.changes += 1;
        if moves
            && let Some((pod, key)) = before.zip(old_key)
            && let Some(owned) = self.all.get_mut(&key)
        {
            owned.remove(&pod.meta.key);
            owned.pods_generation = self.changes;
            if owned.members.is_empty() {
                self.all.swap_remove(&key);
            }
        }
        if let Some((pod, key)) = after.zip(new_key) {
            let owned = self.all.entry(key).or_default();
            owned.put(pod);
            if moves {
                self.changes += 1;
                owned.pods_generation = self.changes;
            }
        }
    }
}

impl OwnedPods {
    pub(super) fn containers(&self) -> impl Iterator<Item = &Name> {
        self.containers.iter().filter(|(_, pods)| **pods > 0).map(|(name, _)| name)
    }

    pub(super) fn position(&self, key: &Key) -> Result<usize, usize> {
        // Samples come in order, so it is mostly the first that is sought, and that reads no name.
        match self.members.first() {
            Some(first) if first.key == *key => Ok(0),
            _ => self.members.binary_search_by(|member| member.key.name.cmp(&key.name)),
        }
    }

    fn put(&mut self, pod: &Arc<Pod>) {
        let key = &pod.meta.key;
        let index = match self.position(key) {
            Ok(index) => {
                let old = std::mem::replace(&mut self.members[index].pod, pod.clone());
                self.count_containers(&old, -1);
                index
            }
            Err(index) => {
                let member = OwnedPod { key: key.clone(), pod: pod.clone(), is_like_previous: false };
                self.members.insert(index, member);
                index
            }
        };
        debug_assert!(index == 0 || self.members[index - 1].key < *key, "members are sorted by name");
        self.count_containers(pod, 1);
        self.compare_with_previous(index);
        self.compare_with_previous(index + 1);
    }

    fn remove(&mut self, key: &Key) {
        if let Ok(index) = self.position(key) {
            let old = self.members.remove(index);
            self.count_containers(&old.pod, -1);
            self.compare_with_previous(index);
        }
    }

    fn count_containers(&mut self, pod: &Pod, delta: isize) {
        for container in pod.spec.main_containers() {
            let pods = self.containers.entry(container.name.clone()).or_default();
            *pods = pods.saturating_add_signed(delta);
        }
    }

    fn compare_with_previous(&mut self, index: usize) {
        if let Some((earlier, [member, ..])) = self.members.split_at_mut_checked(index) {
            member.is_like_previous = earlier.last().is_some_and(|last| are_alike(&last.pod, &member.pod));
        }
    }
}
