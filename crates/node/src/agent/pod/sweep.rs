//! Removes a living pod's old runs and sandboxes. The last two runs of each container stay, for their logs.

use super::container::Container;
use super::sandboxes::Sandboxes;
use crate::agent::calls::{Context, Lane};
use crate::agent::protocol::{FoundContainer, RuntimeCall};
use crate::agent::recipe::Recipe;
use crate::cri::ContainerMetadata;

#[derive(Default)]
pub(super) struct Sweeper {
    lane: Lane,
    /// All that the runtime has: the id, the sandbox and the name of each.
    runs: Vec<(String, String, ContainerMetadata)>,
}

impl Sweeper {
    pub(super) fn absorb(&mut self, found: &[FoundContainer]) {
        let brief =
            |own: &FoundContainer| (own.status.id.clone(), own.sandbox.clone(), own.status.metadata.clone());
        self.runs = found.iter().map(brief).collect();
    }

    /// Returns whether the runtime may have changed.
    pub(super) fn receive(&mut self, context: &mut Context<'_>) -> bool {
        self.lane.receive(context).is_some()
    }

    pub(super) fn step(
        &mut self,
        context: &mut Context<'_>,
        recipe: Recipe<'_>,
        containers: &[Container],
        sandboxes: &Sandboxes,
    ) {
        let is_kept = |id: &str| {
            containers.iter().flat_map(|own| [&own.latest, &own.previous]).flatten().any(|run| run.id == id)
        };
        let mut older = sandboxes.all.iter().rev().skip(1);
        if let Some((id, _, ContainerMetadata { name, attempt })) =
            self.runs.iter().find(|(id, ..)| !is_kept(id))
        {
            let last_words = recipe.site.options.layout.last_words(recipe.uid(), name, *attempt);
            let files = vec![recipe.log(name, *attempt), last_words];
            self.lane.offer(context, (), RuntimeCall::Remove { id: id.clone(), files });
        } else if let Some(empty) = older.find(|own| {
            sandboxes.is_stopped(own) && self.runs.iter().all(|(_, sandbox, _)| *sandbox != own.id)
        }) {
            self.lane.offer(context, (), RuntimeCall::RemoveSandbox(empty.id.clone()));
        }
    }
}
