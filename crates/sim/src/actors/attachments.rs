//! A ReadWriteOnce disk is attached to one node at a time, which the scheduler does not know.

use holdfast_model::storage::{Claim, CsiDriver, Volume};
use holdfast_model::{Key, Map, Name, Pod, Uid};

use super::{Actor, Context, PodTransition, Task};

/// The attach/detach controller, which knows the node of each ReadWriteOnce disk.
#[derive(Default)]
pub(crate) struct AttachDetachController {
    /// By claim, the node that has its disk and the pods that use it there.
    attached: Map<Key, (Name, Vec<Uid>)>,
    /// The pods that cannot start, each with the claim that it waits for.
    waiting: Map<Key, Key>,
}

impl Actor for AttachDetachController {
    type Key = ();

    fn on_pod_transition(&mut self, cx: &mut Context, change: &PodTransition<'_>) {
        if change.is_finished_or_gone() {
            self.detach_volumes(cx, change.pod);
        }
    }
}

impl AttachDetachController {
    /// Returns whether the pod has all its disks. If not, it is woken when that may have changed.
    pub(super) fn attach_volumes(&mut self, cx: &Context, pod: &Pod) -> bool {
        let Some(node) = &pod.node else { return false };
        let claims: Vec<Key> = pod.claims().filter(|claim| is_for_one_node(cx, claim)).collect();
        let is_elsewhere = |claim: &&Key| self.attached.get(*claim).is_some_and(|(other, _)| other != node);
        if let Some(claim) = claims.iter().find(is_elsewhere) {
            self.waiting.insert(pod.meta.key.clone(), claim.clone());
            return false;
        }
        self.waiting.swap_remove(&pod.meta.key);
        for claim in claims {
            let (_, users) = self.attached.entry(claim).or_insert_with(|| (node.clone(), Vec::new()));
            users.push(pod.uid().clone());
        }
        true
    }

    pub(super) fn detach_volumes(&mut self, cx: &mut Context, pod: &Pod) {
        self.waiting.swap_remove(&pod.meta.key);
        for claim in pod.claims() {
            let Some((_, users)) = self.attached.get_mut(&claim) else { continue };
            users.retain(|user| user != pod.uid());
            if users.is_empty() {
                self.attached.swap_remove(&claim);
                let waiting = self.waiting.iter().filter(|(_, wanted)| **wanted == claim);
                cx.wake_all(waiting.map(|(pod, _)| Task::Kubelet(pod.clone())).collect());
            }
        }
    }

    /// The claim that keeps a pod from starting, and the node that has its disk.
    pub(crate) fn attached_elsewhere(&self, pod: &Key) -> Option<(&Key, &Name)> {
        let claim = self.waiting.get(pod)?;
        Some((claim, &self.attached.get(claim)?.0))
    }
}

fn is_for_one_node(cx: &Context, claim: &Key) -> bool {
    let store = cx.api.store();
    let volume = store.get::<Claim>(claim).and_then(|claim| store.named::<Volume>(claim.volume.as_ref()?));
    let disk = volume.filter(|volume| volume.is_for_one_node()).and_then(|volume| volume.disk.as_ref());
    disk.is_some_and(|disk| store.named::<CsiDriver>(&disk.driver).is_none_or(|driver| driver.attaches))
}
