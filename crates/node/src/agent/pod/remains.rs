//! Removes all that is left of a pod that the API does not have.

use holdfast_model::Uid;

use super::ground::Release;
use super::sight::Sight;
use crate::agent::calls::{Context, Lane};
use crate::agent::protocol::{Found, HostCall, RuntimeCall};
use crate::cri;

/// For a container whose pod was deleted while no agent ran. Its own grace period is not known.
const GRACE_SECONDS: i64 = 2;

#[derive(Default)]
pub(in crate::agent) struct Remains {
    sight: Sight,
    found: Found,
    lane: Lane<Step>,
    /// The sandbox that has been stopped, and is to be removed next.
    stopped: Option<String>,
    release: Release,
}

enum Step {
    StopSandbox(String),
    Erase,
    Other,
}

impl Remains {
    pub(in crate::agent) fn is_stuck(&self) -> bool {
        self.lane.has_failed() || self.release.has_failed()
    }

    /// Returns whether nothing is left.
    pub(in crate::agent) fn step(&mut self, context: &mut Context<'_>, pod: &Uid) -> bool {
        if let Some((step, outcome)) = self.lane.receive(context) {
            match (step, outcome) {
                (Step::Erase, Ok(_)) => return true,
                (Step::StopSandbox(id), Ok(_)) => self.stopped = Some(id),
                _ => {}
            }
            self.sight.invalidate();
        }
        if let Some(found) = self.sight.step(context, pod) {
            self.found = found;
        }
        if !self.sight.is_fresh() || !self.lane.is_free(context) {
            return false;
        }
        let running = self.found.containers.iter().find(|own| own.status.state == cri::CONTAINER_RUNNING);
        match (running, self.found.sandboxes.first().map(|own| own.id.clone())) {
            (Some(container), _) => {
                let stop = cri::StopContainer { id: container.status.id.clone(), seconds: GRACE_SECONDS };
                self.lane.send(context, Step::Other, RuntimeCall::Stop(stop));
            }
            (_, Some(id)) if self.stopped.as_ref() == Some(&id) => {
                self.lane.send(context, Step::Other, RuntimeCall::RemoveSandbox(id));
            }
            (_, Some(id)) => {
                self.lane.send(context, Step::StopSandbox(id.clone()), RuntimeCall::StopSandbox(id))
            }
            _ if self.release.step(context, pod) => {
                self.lane.send(context, Step::Erase, HostCall::Erase(pod.clone()))
            }
            _ => {}
        }
        false
    }
}
