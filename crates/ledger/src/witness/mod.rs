//! Follows the cluster, and tells who ended each pod and node. It is pure, like the loops.
//!
//! The evidence comes over several watches, in no order. So a death opens a case, which is first written
//! a moment later, and is revised while Events still come in.

mod announcements;
mod case;
mod drains;
mod evidence;
mod hindsight;
mod machines;
mod motives;
mod nodes;
mod owners;
mod pods;
mod removals;
mod rivals;
mod visibility;

use std::time::Duration;

use holdfast_model::autoscaler::ConfigMap;
use holdfast_model::{
    Change, DisruptionLimit, Edit, Key, Kind, Map, Namespace, Node, Object, Pod, Set, Store, Time, Uid,
    Variant, well_known,
};
use holdfast_protocol::cloud::CloudSnapshot;
use holdfast_protocol::evidence::{Call, ObservedEvent};
use holdfast_protocol::{Attribution, Cause, Certainty, Disruption, Input, Subject};

use self::case::Case;
use self::evidence::Evidence;
pub use self::hindsight::{Hindsight, Listing};
use self::machines::Machine;
use self::visibility::{Visibility, WatchGaps};
use crate::logs::explains_deaths;
use crate::{Entry, InventoryEntry, LedgerMetadata};

const HEARTBEAT_EVERY: Duration = Duration::from_secs(2);
/// How far apart the clocks of an Event's reporter, the API server, the cloud and this machine may be.
const SKEW: Duration = Duration::from_secs(5);

/// The error for a ledger that was recorded in a different cluster.
#[derive(Debug, thiserror::Error)]
#[error("it is the ledger of another cluster; give each cluster its own, with --ledger")]
pub struct OtherCluster;

pub fn cluster_id(store: &Store) -> Option<&Uid> {
    store.named::<Namespace>(well_known::SYSTEM_NAMESPACE).map(|namespace| &namespace.meta.uid)
}

/// Turns watch events, Events and cloud snapshots into ledger entries.
#[derive(Default)]
pub struct Witness {
    evidence: Evidence,
    facts: LedgerMetadata,
    unlisted: Set<Kind>,
    watch_gaps: WatchGaps,
    /// The subjects as an earlier process recorded them, since their owners may be gone by now.
    remembered: Map<Uid, Subject>,
    cases: Map<(Uid, String), Case>,
    /// The pods and nodes whose inventory entries may be out of date.
    changed: Map<Uid, (Kind, Key)>,
    entries: Vec<Entry>,
    next_heartbeat: Time,
}

impl Witness {
    /// The other watches get this long to show what led to a death, before it is written.
    pub const DELAY: Duration = Duration::from_secs(1);
    /// The kinds without which no death can be seen.
    pub const REQUIRED_KINDS: [Kind; 2] = [Kind::Pod, Kind::Node];
    /// Optional kinds. Without one of them, some attributions are less certain.
    pub const OPTIONAL_KINDS: [Kind; 9] = [
        Kind::DisruptionLimit,
        Kind::Namespace,
        Kind::Lease,
        Kind::Deployment,
        Kind::ReplicaSet,
        Kind::ReplicationController,
        Kind::StatefulSet,
        Kind::DaemonSet,
        Kind::Job,
    ];

    /// Continues from the facts and the inventory that an earlier process stored.
    pub fn new(facts: LedgerMetadata, inventory: Vec<InventoryEntry>) -> Self {
        let mut evidence = Evidence::new(facts.grace);
        let mut remembered = Map::default();
        for InventoryEntry { subject, object, termination } in inventory {
            if termination.gone_since.is_none() {
                evidence.put(Time::default(), object.clone());
                remembered.insert(subject.uid.clone(), subject);
            }
            if let Object::Node(node) = &object {
                evidence.machines.restore(node, termination);
            }
        }
        let watch_gaps = WatchGaps::after(facts.seen_until);
        let unlisted = Self::REQUIRED_KINDS.into_iter().chain(Self::OPTIONAL_KINDS).collect();
        Self { evidence, facts, unlisted, watch_gaps, remembered, ..Self::default() }
    }

    pub fn handle(&mut self, now: Time, input: &Input) {
        self.watch_gaps.tick(now);
        let follows =
            |kind: &Kind| Self::REQUIRED_KINDS.contains(kind) || Self::OPTIONAL_KINDS.contains(kind);
        match input {
            Input::Listed(kind, objects) if follows(kind) => self.on_list(now, *kind, objects.clone()),
            Input::Changed(object) if follows(&object.kind()) => {
                let visibility = self.watch_gaps.on_change(now, object.kind());
                self.apply(now, self.evidence.store.edits_for(object.clone()), visibility);
            }
            Input::Removed(kind, key) if follows(kind) => {
                let visibility = self.watch_gaps.on_change(now, *kind);
                self.apply(now, vec![Edit::Remove(*kind, key.clone())], visibility);
            }
            Input::CloudSnapshot(CloudSnapshot { groups: Ok(groups), .. }) => {
                self.evidence.machines.on_cloud_snapshot(now, groups)
            }
            Input::Listed(Kind::ConfigMap, objects) => {
                objects.iter().for_each(|object| self.read_journal(now, object))
            }
            Input::Changed(object) => self.read_journal(now, object),
            Input::WatchDown(kind) => {
                self.watch_gaps.on_watch_down(now, *kind, "the connection to the API server was lost")
            }
            Input::Resumed(kind) => self.watch_gaps.on_resumed(*kind),
            Input::Unavailable(kind) => {
                self.unlisted.swap_remove(kind);
            }
            _ => {}
        }
    }

    /// The watches have been given up for new lists.
    pub fn on_relist(&mut self, now: Time) {
        let why = "this replica listed the cluster anew, to take over as its leader";
        for kind in Self::REQUIRED_KINDS {
            self.watch_gaps.on_watch_down(now, kind, why);
        }
    }

    pub fn is_synced(&self) -> bool {
        self.unlisted.is_empty() && self.watch_gaps.down_since().is_none()
    }

    pub fn on_event(&mut self, now: Time, event: ObservedEvent) {
        if !explains_deaths(&event) {
            return;
        }
        self.evidence.machines.on_event(&event);
        self.evidence.add_event(now, event);
        self.cases.values_mut().for_each(Case::reopen);
    }

    pub fn on_audited(&mut self, call: Call) {
        // From its own start on, the witness sees for itself that a pod is gone.
        if !call.is_cleanup() || self.facts.since.is_none_or(|since| call.from < since) {
            self.entries.push(Entry::Call(call));
        }
    }

    pub fn on_malformed_audit_lines(&mut self, so_far: u64) {
        self.facts.malformed_audit_lines = so_far;
    }

    /// What is ready to be written. Call it a few times a second, and write each batch as one.
    pub fn poll(&mut self, now: Time) -> Result<Vec<Entry>, OtherCluster> {
        self.conclude(now, false)
    }

    /// All that is known, without waiting for more evidence.
    pub fn finish(&mut self, now: Time) -> Result<Vec<Entry>, OtherCluster> {
        self.conclude(now, true)
    }

    /// Writes the whole inventory again, after entries were lost.
    pub fn rewrite_inventory(&mut self) {
        self.entries.push(Entry::ResetInventory);
        let objects = Self::REQUIRED_KINDS.into_iter().flat_map(|kind| self.evidence.store.objects(kind));
        self.changed
            .extend(objects.map(|object| (object.meta().uid.clone(), (object.kind(), object.key().clone()))));
        let nodes = self.evidence.machines.all().map(|machine| &machine.node.meta);
        self.changed.extend(nodes.map(|meta| (meta.uid.clone(), (Kind::Node, meta.key.clone()))));
    }

    /// The journal's ConfigMap is watched only if this process runs the autoscaler.
    fn read_journal(&mut self, now: Time, object: &Object) {
        if let Some(Ok(journal)) = ConfigMap::within(object).and_then(|map| map.journal.as_ref()) {
            self.evidence.machines.on_journal(now, journal);
        }
    }

    fn on_list(&mut self, now: Time, kind: Kind, objects: Vec<Object>) {
        self.unlisted.swap_remove(&kind);
        let spot = self.watch_gaps.on_list(now, kind);
        let visibility = Visibility::Listed { since: spot.as_ref().map(|spot| spot.from) };
        self.entries.extend(spot.map(Entry::BlindSpot));
        self.apply(now, self.evidence.store.edits_for_list(kind, objects), visibility);
    }

    fn apply(&mut self, now: Time, edits: Vec<Edit>, visibility: Visibility) {
        for edit in edits {
            let change = match edit {
                Edit::Put(object) => Some(self.evidence.put(now, object)),
                Edit::Remove(kind, key) => self.evidence.remove(now, kind, &key),
            };
            if let Some(change) = change {
                self.on_change(now, &change, visibility);
            }
        }
    }

    fn on_change(&mut self, now: Time, change: &Change, visibility: Visibility) {
        let Some(object) = change.latest().filter(|object| Self::REQUIRED_KINDS.contains(&object.kind()))
        else {
            return;
        };
        let uid = &object.meta().uid;
        self.changed.insert(uid.clone(), (object.kind(), object.key().clone()));
        for case in Case::open(now, change, visibility, &self.evidence) {
            self.cases.entry((uid.clone(), case.occurrence())).or_insert(case);
        }
        if let (Some(pod), None) = change.of::<Pod>() {
            self.evidence.forget_pod(pod.uid());
        }
        match change.of::<Node>() {
            (_, Some(node)) => self.evidence.machines.on_node(now, node),
            (Some(_), None) => self.evidence.machines.on_node_gone(now, uid),
            (None, None) => {}
        }
    }

    /// A machine's termination is the death of its node. It replaces any attribution of the Node's deletion.
    fn conclude_machines(&mut self) {
        let Evidence { machines, store, grace, .. } = &mut self.evidence;
        for (node, at, attribution) in machines.conclude(|node| nodes::history(node, store, *grace)) {
            let subject = Subject::of(store, &Object::Node(node));
            self.cases.shift_remove(&(subject.uid.clone(), String::new()));
            self.cases.values_mut().for_each(Case::reopen);
            self.changed.insert(subject.uid.clone(), (Kind::Node, subject.key.clone()));
            self.entries.push(Entry::Correction(Disruption { at, subject, attribution }.into()));
        }
    }

    fn conclude(&mut self, now: Time, is_final: bool) -> Result<Vec<Entry>, OtherCluster> {
        self.watch_gaps.tick(now);
        if !self.unlisted.is_empty() {
            return Ok(Vec::new());
        }
        if let Some(cluster) = cluster_id(&self.evidence.store)
            && self.facts.cluster.get_or_insert_with(|| cluster.clone()) != cluster
        {
            return Err(OtherCluster);
        }
        // While a watch is down, the taint that would explain a termination request may be unseen, so wait.
        let sees_nodes = self.watch_gaps.down_since().is_none();
        if sees_nodes && (is_final || self.evidence.machines.is_due(now)) {
            self.conclude_machines();
        }
        let mut unwritten: Set<(Kind, Key)> = Set::default();
        for ((uid, _), case) in &mut self.cases {
            if is_final || case.is_due(now) {
                self.entries.extend(case.conclude(&self.evidence, self.remembered.get(uid)));
            } else {
                unwritten.insert((case.object.kind(), case.object.key().clone()));
            }
        }
        // An inventory entry stays unchanged until its death is written, so that a crash loses nothing.
        for (uid, (kind, key)) in self.changed.extract_if(.., |_, name| !unwritten.contains(&*name)) {
            self.remembered.swap_remove(&uid);
            self.entries.push(inventory_entry(&self.evidence, kind, &key, uid));
        }
        self.entries.extend(self.evidence.machines.expire(now).into_iter().map(Entry::Gone));
        self.cases.retain(|_, case| !case.is_closed(now));
        self.evidence.expire(now);

        if is_final || !self.entries.is_empty() || self.next_heartbeat <= now {
            self.next_heartbeat = now + HEARTBEAT_EVERY;
            self.facts.since.get_or_insert(now);
            let mut limits = self.evidence.store.all::<DisruptionLimit>();
            self.facts.is_paused =
                limits.any(|limit| limit.paused && self.evidence.gone_since(&limit.meta).is_none());
            let unsettled = self.cases.values().filter_map(Case::unwritten_since);
            self.facts.seen_until = unsettled.chain(self.watch_gaps.down_since()).chain([now]).min();
            self.entries.push(Entry::Facts(self.facts.clone()));
        }
        Ok(std::mem::take(&mut self.entries))
    }
}

fn unknown(why: impl Into<String>) -> Attribution {
    Attribution::new(Cause::Unknown, Certainty::Unknown, Attribution::NOBODY_KNOWN, why)
}

fn node_name(pod: &Pod) -> &str {
    pod.node.as_deref().unwrap_or_default()
}

fn inventory_entry(evidence: &Evidence, kind: Kind, key: &Key, uid: Uid) -> Entry {
    if let Some(Machine { node, termination, .. }) = evidence.machines.get(&uid) {
        let entry = InventoryEntry::of(&evidence.store, &Object::Node(node.clone()));
        return Entry::Alive(InventoryEntry { termination: termination.clone(), ..entry });
    }
    match evidence.living(kind, key).filter(|object| object.meta().uid == uid) {
        Some(object) => Entry::Alive(InventoryEntry::of(&evidence.store, object)),
        None => Entry::Gone(uid),
    }
}
