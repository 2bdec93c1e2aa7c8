//! Removes all that is left of a pod that the API does not have.

use super::cache::RuntimeCache;
use super::resources::Teardown;
use crate::PodUid;
use crate::agent::context::{CallSlot, Context};
use crate::agent::protocol::{Call, HostCall, RuntimeCall, RuntimeState};
use crate::cri;

/// For a container whose pod was deleted while no agent ran. Its own grace period is not known.
const GRACE_SECONDS: i64 = 2;

/// Removes the containers, sandboxes, cgroup and files of one pod that the API no longer has.
#[derive(Default)]
pub(in crate::agent) struct OrphanCleaner {
    cache: RuntimeCache,
    found: RuntimeState,
    slot: CallSlot<Step>,
    /// The sandbox that has been stopped, and is to be removed next.
    stopped: Option<String>,
    teardown: Teardown,
}

/// What the call in progress is for.
enum Step {
    StopSandbox(String),
    RemovePodFiles,
    Other,
}

impl OrphanCleaner {
    pub(in crate::agent) fn is_stuck(&self) -> bool {
        self.slot.has_failed() || self.teardown.has_failed()
    }

    /// Returns whether nothing is left.
    pub(in crate::agent) fn step(&mut self, context: &mut Context<'_>, pod: &PodUid) -> bool {
        if let Some((step, outcome)) = self.slot.receive(context) {
            match (step, outcome) {
                (Step::RemovePodFiles, Ok(_)) => return true,
                (Step::StopSandbox(id), Ok(_)) => self.stopped = Some(id),
                _ => {}
            }
            self.cache.invalidate();
        }
        if let Some(found) = self.cache.step(context, pod) {
            self.found = found;
        }
        if !self.cache.is_fresh() || !self.slot.is_free(context) {
            return false;
        }
        let running = self.found.containers.iter().find(|found| found.status.state == cri::CONTAINER_RUNNING);
        let (step, call) = match (running, self.found.sandboxes.first().map(|sandbox| sandbox.id.clone())) {
            (Some(container), _) => {
                let stop = cri::StopContainer { id: container.status.id.clone(), seconds: GRACE_SECONDS };
                (Step::Other, Call::from(RuntimeCall::Stop(stop)))
            }
            (_, Some(id)) if self.stopped.as_ref() == Some(&id) => {
                (Step::Other, RuntimeCall::RemoveSandbox(id).into())
            }
            (_, Some(id)) => (Step::StopSandbox(id.clone()), RuntimeCall::StopSandbox(id).into()),
            _ if self.teardown.step(context, pod) => {
                (Step::RemovePodFiles, HostCall::RemovePodFiles(pod.clone()).into())
            }
            _ => return false,
        };
        self.slot.send(context, step, call);
        false
    }
}
