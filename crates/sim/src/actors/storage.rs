//! The volume controller, the provisioners, and the controller of ephemeral claims.

use std::sync::Arc;

use holdfast_model::storage::{Claim, Disk, StorageClass, Volume};
use holdfast_model::{
    Change, Key, Kind, Map, Meta, Name, Node, NodeSelector, Object, Owner, Pod, PodVolume, Time, Variant,
    well_known,
};
use holdfast_protocol::Topic;

use super::{Actor, Context, PodTransition, Task};

/// Words in the names of provisioners whose volumes stay on one node.
const LOCAL_PROVISIONERS: [&str; 3] = ["local", "hostpath", "lvm"];
const ON_DEMAND_CLASS: &str = "on-demand";
const ON_DEMAND: &str = "The input has no StorageClass or PersistentVolume, so claims are provisioned on demand in their pod's zone";

/// Creates, binds and removes claims, and provisions their volumes.
#[derive(Default)]
pub(crate) struct VolumeController {
    /// While starting: by claim, the node of a pod that already uses it, where its volume must be.
    first_users: Map<Key, Name>,
}

impl Actor for VolumeController {
    type Key = Key;

    fn on_start(&mut self, cx: &mut Context, object: &Object) {
        match object {
            Object::Claim(claim) => cx.wake(Task::Claim(claim.meta.key.clone())),
            Object::Pod(pod) => {
                create_claims_for(cx, pod);
                self.first_users.extend(pod.claims().filter_map(|claim| Some((claim, pod.node.clone()?))));
            }
            _ => {}
        }
    }

    fn on_change(&mut self, cx: &mut Context, change: &Change, _: ()) {
        match change.latest() {
            Some(Object::Pod(pod)) if change.before.is_none() => create_claims_for(cx, pod),
            Some(Object::Claim(claim)) => cx.wake(Task::Claim(claim.meta.key.clone())),
            Some(Object::Volume(_) | Object::StorageClass(_)) => wake_claims(cx, change),
            _ => {}
        }
    }

    fn on_pod_transition(&mut self, cx: &mut Context, change: &PodTransition<'_>) {
        if change.after.is_none() {
            remove_claims_of(cx, change.pod);
        }
    }

    fn sync(&mut self, cx: &mut Context, key: &Key, _: ()) -> Option<Time> {
        let claim = cx.api.store().get::<Claim>(key)?.clone();
        if claim.meta.deletion.is_some() && !cx.api.is_in_use(key) {
            cx.api.remove(Kind::PersistentVolumeClaim, key);
            return None;
        }
        if claim.bound || give_class(cx, &claim) {
            return None;
        }
        let store = cx.api.store();
        let class = store.named::<StorageClass>(claim.terms.class_name()).cloned();
        let node_name = claim.selected_node.as_ref().or(self.first_users.get(key));
        let node = node_name.and_then(|name| cx.node(name)).cloned();
        let may_choose = claim.volume.is_none()
            && (node.is_some() || class.as_ref().is_none_or(|class| !class.binds_late));

        let is_eligible = |volume: &&Arc<Volume>| match &claim.volume {
            Some(name) => {
                volume.meta.name() == name && (volume.claim.is_none() || volume.is_reserved_for(&claim))
            }
            None if volume.claim.is_some() => volume.suits(&claim),
            None => {
                may_choose
                    && claim.selected_node.is_none()
                    && volume.suits(&claim)
                    && node.as_ref().is_none_or(|node| volume.is_reachable_from(node))
            }
        };
        let eligible = store.volumes_open_to(key).filter(is_eligible);
        let provisioner = class.as_ref().filter(|class| may_choose && class.provisions());
        let volume = match eligible.min_by_key(|volume| (volume.claim.is_none(), volume.terms.bytes)) {
            Some(volume) => Volume::clone(volume),
            None => provision(cx, &claim, provisioner?, node.as_deref()),
        };
        let name = volume.meta.name().clone();
        cx.api.put(Volume { claim: Some((key.clone(), claim.meta.uid.clone())), available: false, ..volume });
        cx.api.put(Claim { volume: Some(name), bound: true, ..Claim::clone(&claim) });
        None
    }
}

impl VolumeController {
    pub(super) fn forget_first_users(&mut self) {
        self.first_users.clear();
    }
}

pub(super) fn create_claims_for(cx: &mut Context, pod: &Pod) {
    for volume in &pod.spec.volumes {
        let missing = pod.claim_of(volume).filter(|key| cx.api.store().get::<Claim>(key).is_none());
        let Some(key) = missing else { continue };
        let claim = match volume {
            PodVolume::Ephemeral { template, .. } => {
                let (name, uid) = (pod.meta.name().clone(), pod.uid().clone());
                let owner = Owner { kind: Kind::Pod.name().into(), name, uid };
                Claim { meta: Meta { owner: Some(owner), ..Meta::named(key) }, ..Claim::clone(template) }
            }
            _ if cx.premises.provisions_on_demand => Claim { meta: Meta::named(key), ..Claim::default() },
            _ => continue,
        };
        cx.api.create(claim).ok();
    }
}

pub(super) fn remove_claims_of(cx: &mut Context, pod: &Pod) {
    cx.wake_all(pod.claims().map(Task::Claim).collect());
    let owned = cx.api.dependents(pod.uid()).filter_map(Claim::within);
    for key in owned.map(|claim| claim.meta.key.clone()).collect::<Vec<_>>() {
        cx.api.remove(Kind::PersistentVolumeClaim, &key);
    }
}

pub(super) fn wake_claims(cx: &mut Context, change: &Change) {
    if let Some((claim, _)) = change.of::<Volume>().1.and_then(|volume| volume.claim.as_ref()) {
        return cx.wake(Task::Claim(claim.clone()));
    }
    let unbound = cx.api.store().all::<Claim>().filter(|claim| !claim.bound);
    cx.wake_all(unbound.map(|claim| Task::Claim(claim.meta.key.clone())).collect());
}

/// Gives a claim without a class the default one, or one that provisions on demand. Returns
/// whether it changed anything.
fn give_class(cx: &mut Context, claim: &Claim) -> bool {
    if claim.volume.is_some() {
        return false;
    }
    let on_demand = cx.premises.provisions_on_demand;
    let fallback =
        || cx.api.default_storage_class().or(on_demand.then_some(Name::new_static(ON_DEMAND_CLASS)));
    let written = claim.terms.class.clone().filter(|name| !(on_demand && name.is_empty()));
    let Some(name) = written.or_else(fallback) else { return false };
    if on_demand && cx.api.store().named::<StorageClass>(&name).is_none() {
        let (meta, provisioner) = (Meta::named(Key::global(&name)), "holdfast.dev/simulated".into());
        cx.api.put(StorageClass { meta, provisioner, binds_late: true, ..StorageClass::default() });
        cx.remarks.assume_about(Topic::Storage, subject(claim), ON_DEMAND);
    }
    let is_new = claim.terms.class.as_ref() != Some(&name);
    if is_new {
        let mut claim = claim.clone();
        claim.terms.class = Some(name);
        cx.api.put(claim);
    }
    is_new
}

fn subject(claim: &Claim) -> String {
    format!("{}/{}", Kind::PersistentVolumeClaim, claim.meta.name())
}

fn provision(cx: &mut Context, claim: &Claim, class: &StorageClass, node: Option<&Node>) -> Volume {
    let mut say = |message: &str| cx.remarks.assume_about(Topic::Storage, subject(claim), message);
    let driver = class.provisioner.clone();
    let affinity = match node {
        Some(node) if LOCAL_PROVISIONERS.iter().any(|word| driver.contains(word)) => {
            say(&format!("Provisioner {driver} is taken to make volumes on the pod's own node"));
            Some(NodeSelector::only(node.meta.name()))
        }
        Some(node) => {
            if !cx.premises.provisions_on_demand {
                say(&format!("Provisioner {driver} is taken to make volumes in the pod's zone"));
            }
            zone_of(node)
        }
        None => {
            say(
                "A volume that is provisioned before its pod is placed can be used wherever its class allows",
            );
            class.allowed_topologies.clone()
        }
    };
    let handle: Name = format!("pvc-{}", claim.meta.uid).into();
    let (meta, disk) = (Meta::named(Key::global(&handle)), Some(Disk { driver, handle }));
    Volume { meta, terms: claim.terms.clone(), affinity, disk, ..Volume::default() }
}

/// The affinity of a volume in the node's zone. `None` if the node has no zone.
pub(crate) fn zone_of(node: &Node) -> Option<NodeSelector> {
    let mut labels = [well_known::ZONE, well_known::BETA_ZONE].into_iter();
    labels.find_map(|key| Some(NodeSelector::with_label(key, node.meta.labels.get(key)?)))
}
