//! Removes a living pod's old runs and sandboxes. The last two runs of each container stay, for their logs.

use super::container::Container;
use super::sandboxes::Sandboxes;
use crate::agent::config::PodConfig;
use crate::agent::context::{CallSlot, Context};
use crate::agent::protocol::{RuntimeCall, RuntimeContainer};
use crate::cri::ContainerMetadata;

/// Removes a pod's old containers and sandboxes.
#[derive(Default)]
pub(super) struct ContainerGc {
    slot: CallSlot,
    /// All that the runtime has: the id, the sandbox and the name of each.
    runs: Vec<(String, String, ContainerMetadata)>,
}

impl ContainerGc {
    pub(super) fn observe(&mut self, found: &[RuntimeContainer]) {
        let run = |RuntimeContainer { sandbox, status, .. }: &RuntimeContainer| {
            (status.id.clone(), sandbox.clone(), status.metadata.clone())
        };
        self.runs = found.iter().map(run).collect();
    }

    /// Returns whether the runtime may have changed.
    pub(super) fn receive(&mut self, context: &mut Context<'_>) -> bool {
        self.slot.receive(context).is_some()
    }

    pub(super) fn step(
        &mut self,
        context: &mut Context<'_>,
        config: PodConfig<'_>,
        containers: &[Container],
        sandboxes: &Sandboxes,
    ) {
        let kept = containers.iter().flat_map(|container| [&container.latest, &container.previous]).flatten();
        let stale = self.runs.iter().find(|(id, ..)| kept.clone().all(|run| run.id != *id));
        let is_empty = |id: &str| self.runs.iter().all(|(_, sandbox, _)| sandbox != id);
        let mut older = sandboxes.all.iter().rev().skip(1);
        if let Some((id, _, ContainerMetadata { name, attempt })) = stale {
            let termination_log = config.layout().termination_log(config.uid(), name, *attempt);
            let files = vec![config.log(name, *attempt), termination_log];
            self.slot.offer(context, (), RuntimeCall::Remove(id.clone(), files));
        } else if let Some(empty) = older.find(|old| sandboxes.is_stopped(old) && is_empty(&old.id)) {
            self.slot.offer(context, (), RuntimeCall::RemoveSandbox(empty.id.clone()));
        }
    }
}
