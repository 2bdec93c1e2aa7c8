//! The cluster as it would be with our writes.
//!
//! A write stands until the real object changes in the same respect. From then on, what is real counts.

use std::collections::BTreeSet;
use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Deletion, Key, Kind, Map, Name, Object, Pod, Reference, Set, Store, Time};
use holdfast_protocol::cloud::{CloudSnapshot, Instance};
use holdfast_protocol::{Action, Input};

use super::decisions::is_resized;

type ObjectKey = (Kind, Key);

/// The writes of a dry run, applied on top of the real objects.
#[derive(Default)]
pub(super) struct Overlay {
    entries: Map<ObjectKey, Entry>,
    /// When each pod that we have ended would be gone.
    departures: BTreeSet<(Time, ObjectKey)>,
    terminated_instances: Set<Name>,
    /// Each group's target size in the last cloud snapshot.
    targets: Map<Name, usize>,
    versions_made: u64,
}

/// One object, and our writes to it that still stand.
struct Entry {
    /// As the watch last showed it or, if `is_real` is false, as we created it.
    base: Object,
    is_real: bool,
    /// Oldest first, and one of each kind at most.
    writes: Vec<(Time, Action)>,
    is_gone: bool,
}

impl Overlay {
    pub(super) fn covers(&self, target: &Reference) -> bool {
        self.entries.contains_key(&(target.kind, target.key.clone()))
    }

    /// The object without our writes. `seen` is the store that the loops see.
    pub(super) fn real<'a>(&'a self, kind: Kind, key: &Key, seen: &'a Store) -> Option<&'a Object> {
        match self.entries.get(&(kind, key.clone())) {
            Some(entry) => entry.is_real.then_some(&entry.base),
            None => seen.object(kind, key),
        }
    }

    pub(super) fn write(
        &mut self,
        now: Time,
        target: &Reference,
        seen: Option<Object>,
        action: Action,
    ) -> Option<Input> {
        let (object_key, is_real) = ((target.kind, target.key.clone()), seen.is_some());
        let mut base = seen.or_else(|| action.creation(&target.key))?;
        if !is_real {
            base.meta_mut().uid = format!("dry-run {} {}", target.kind, target.key).into();
        }
        if let (Object::Pod(pod), Some(grace)) = (&base, grace_of(&base, &action)) {
            self.departures.insert((now + grace, (Kind::Pod, pod.meta.key.clone())));
        }
        let blank = Entry { base, is_real, writes: Vec::new(), is_gone: false };
        let writes = &mut self.entries.entry(object_key.clone()).or_insert(blank).writes;
        writes.retain(|(_, earlier)| discriminant(earlier) != discriminant(&action));
        writes.push((now, action));
        self.show(&object_key).map(Input::Changed)
    }

    pub(super) fn terminate(&mut self, instance: &Instance, node: Option<Object>) -> Option<Input> {
        self.terminated_instances.insert(instance.provider_id.clone());
        let (base, writes) = (node?, Vec::new());
        let key = base.key().clone();
        let blank = Entry { base, is_real: true, writes, is_gone: true };
        self.entries.entry((Kind::Node, key.clone())).or_insert(blank).is_gone = true;
        Some(Input::Removed(Kind::Node, key))
    }

    pub(super) fn expire(&mut self, now: Time) -> Vec<Input> {
        let mut gone = Vec::new();
        while self.next_deadline().is_some_and(|at| at <= now)
            && let Some((_, object_key)) = self.departures.pop_first()
        {
            if let Some(entry) = self.entries.get_mut(&object_key)
                && entry.writes.iter().any(|(_, action)| grace_of(&entry.base, action).is_some())
            {
                entry.is_gone = true;
                gone.push(Input::Removed(object_key.0, object_key.1));
            }
        }
        gone
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.departures.first().map(|(at, _)| *at)
    }

    /// The groups whose real target has risen since the last cloud snapshot, and to what.
    pub(super) fn grown_groups(&mut self, snapshot: &CloudSnapshot) -> Vec<(Name, usize)> {
        let has_grown = |(name, to): &(Name, usize)| {
            self.targets.insert(name.clone(), *to).is_some_and(|from| from < *to)
        };
        let targets = snapshot.groups.iter().flatten().map(|group| (group.name.clone(), group.target));
        targets.filter(has_grown).collect()
    }

    /// The inputs that the loops get in place of this real one.
    pub(super) fn translate(&mut self, input: Input) -> Vec<Input> {
        match input {
            Input::Changed(Object::Lease(lease)) => {
                let mut inputs = lease.node().map(|node| self.on_heartbeat(node)).unwrap_or_default();
                inputs.push(Input::Changed(Object::Lease(lease)));
                inputs
            }
            Input::Changed(object) => self.rebase(object).map(Input::Changed).into_iter().collect(),
            Input::Listed(kind, objects) => vec![Input::Listed(kind, self.rebase_all(kind, objects))],
            Input::Removed(kind, key) => {
                self.entries.swap_remove(&(kind, key.clone()));
                vec![Input::Removed(kind, key)]
            }
            Input::CloudSnapshot(snapshot) => vec![Input::CloudSnapshot(self.without_terminated(snapshot))],
            other => vec![other],
        }
    }

    fn rebase(&mut self, real: Object) -> Option<Object> {
        let object_key = (real.kind(), real.key().clone());
        let Some(entry) = self.entries.get_mut(&object_key) else { return Some(real) };
        let is_another = entry.is_real && entry.base.meta().uid != real.meta().uid;
        entry.writes.retain_mut(|(_, action)| outlasts(action, &entry.base, &real));
        if is_another || (entry.writes.is_empty() && !entry.is_gone) {
            self.entries.swap_remove(&object_key);
            return Some(real);
        }
        (entry.base, entry.is_real) = (real, true);
        self.show(&object_key)
    }

    fn rebase_all(&mut self, kind: Kind, real: Vec<Object>) -> Vec<Object> {
        let listed: Set<&Key> = real.iter().map(Object::key).collect();
        self.entries.retain(|(other, key), entry| *other != kind || !entry.is_real || listed.contains(key));
        let mut shown: Vec<Object> = real.into_iter().filter_map(|object| self.rebase(object)).collect();
        let made = self.entries.iter().filter(|((other, _), entry)| *other == kind && !entry.is_real);
        let made: Vec<ObjectKey> = made.map(|(object_key, _)| object_key.clone()).collect();
        shown.extend(made.iter().filter_map(|object_key| self.show(object_key)));
        shown
    }

    /// Drops our writes that marked the node and its pods as down, as its kubelet would on coming back.
    fn on_heartbeat(&mut self, node: &Name) -> Vec<Input> {
        let is_of_silence =
            |(_, action): &(Time, Action)| matches!(action, Action::SetConditions(_) | Action::MarkNotReady);
        let node_entry = self.entries.get(&(Kind::Node, Key::global(node)));
        if !node_entry.is_some_and(|entry| entry.writes.iter().any(is_of_silence)) {
            return Vec::new();
        }
        let mut corrected = Vec::new();
        for (object_key, entry) in &mut self.entries {
            let is_there = match &entry.base {
                Object::Pod(pod) => pod.node.as_ref() == Some(node),
                other => other.kind() == Kind::Node && other.meta().name() == node,
            };
            if is_there && entry.writes.extract_if(.., |write| is_of_silence(write)).count() > 0 {
                corrected.push(object_key.clone());
            }
        }
        corrected.iter().filter_map(|object_key| self.show(object_key)).map(Input::Changed).collect()
    }

    fn without_terminated(&mut self, mut snapshot: CloudSnapshot) -> CloudSnapshot {
        if self.terminated_instances.is_empty() {
            return snapshot;
        }
        let Ok(groups) = &mut snapshot.groups else { return snapshot };
        let mut lingering = Set::default();
        let is_gone = |instance: &mut Instance| self.terminated_instances.contains(&instance.provider_id);
        for group in groups.iter_mut().map(Arc::make_mut) {
            for gone in group.instances.extract_if(.., is_gone) {
                group.target = group.target.saturating_sub(usize::from(!gone.is_leaving()));
                lingering.insert(gone.provider_id);
            }
        }
        self.terminated_instances = lingering;
        snapshot
    }

    /// The object with our writes applied, under a new version.
    fn show(&mut self, object_key: &ObjectKey) -> Option<Object> {
        let Entry { base, writes, .. } = self.entries.get(object_key).filter(|entry| !entry.is_gone)?;
        let mut object = writes.iter().fold(base.clone(), |object, (at, action)| apply(object, *at, action));
        self.versions_made += 1;
        object.meta_mut().version = format!("dry-run {}", self.versions_made).into();
        Some(object)
    }
}

/// `None` if the action does not end a pod.
fn grace_of(target: &Object, action: &Action) -> Option<Duration> {
    match (target, action) {
        (_, Action::Evict(_, grace @ Some(_))) => *grace,
        (Object::Pod(pod), Action::Delete(_) | Action::Evict(..)) => Some(pod.spec.grace),
        _ => None,
    }
}

fn apply(mut object: Object, at: Time, action: &Action) -> Object {
    if let Some(grace) = grace_of(&object, action) {
        object.meta_mut().deletion = Some(Deletion { due: (at + grace).whole_seconds(), grace });
    } else if let (Action::Resize(sizing), Object::Pod(pod)) = (action, &mut object) {
        let Pod { spec, status, .. } = Arc::make_mut(pod);
        sizing.apply_to(Arc::make_mut(spec));
        // The kubelet is taken to agree at once.
        for (container, sized) in &sizing.containers {
            let applied = status.applied.iter_mut().filter(|(name, _)| name == container);
            applied.for_each(|(_, size)| *size = sized.clone());
            status.granted.retain(|(name, _)| name != container);
        }
    }
    action.applied_to(&object, at).unwrap_or(object)
}

/// Whether a write of ours still stands after a real change. It may be cut down to what does.
fn outlasts(action: &mut Action, before: &Object, after: &Object) -> bool {
    match (action, before, after) {
        (Action::Bind { .. } | Action::SetScheduling { .. }, _, Object::Pod(after)) => after.node.is_none(),
        (Action::Mark(_) | Action::Delete(_) | Action::Evict(..), ..) => after.meta().deletion.is_none(),
        (Action::SelectNode { .. } | Action::ReserveVolume { .. }, ..) => {
            before.meta().version == after.meta().version
        }
        (Action::Resize(_), Object::Pod(before), Object::Pod(after)) => !is_resized(before, after),
        (Action::MarkNotReady, Object::Pod(before), Object::Pod(after)) => {
            before.status.ready_since == after.status.ready_since
        }
        (action, Object::Node(before), Object::Node(after)) => match action {
            Action::SetConditions(_) => before.conditions == after.conditions,
            Action::SetTaints(_) | Action::ReconcileTaints { .. } | Action::SetOutage { .. } => {
                before.taints == after.taints
            }
            Action::SetNodeNote { taints, unschedulable, .. } => {
                if (&before.taints, before.unschedulable) != (&after.taints, after.unschedulable) {
                    (*taints, *unschedulable) = (after.taints.clone(), after.unschedulable == Some(true));
                }
                true
            }
            _ => true,
        },
        // The rest is state that only our loops write.
        _ => true,
    }
}
