//! Refuses input with more nodes than can be simulated, before any is made.

use holdfast_model::{Kind, Map, Name, Object, Set};

use crate::files::source::Outcome;
use crate::{Input, Origin, Verb};

const MAX_NODES: usize = 100_000;

/// Counts each group at the largest size that the input gives it.
pub(crate) fn check_nodes(input: &Input) -> Outcome {
    let mut count = Count::default();
    for located in &input.objects {
        count.object(&located.value, &located.origin)?;
    }
    for group in &input.node_groups {
        if let Some(origin) = input.group_origins.get(&group.name) {
            count.group(&group.name, group.starting_size(), origin)?;
        }
    }
    for step in input.scenario.iter().flat_map(|scenario| &scenario.steps) {
        match &step.value.verb {
            Verb::Apply(objects) => objects.iter().try_for_each(|object| count.object(object, &step.origin)),
            Verb::ApplyGroups(groups) => groups
                .iter()
                .try_for_each(|group| count.group(&group.name, group.starting_size(), &step.origin)),
            Verb::ScaleGroup(name, size) => count.group(name, *size, &step.origin),
            _ => Ok(()),
        }?;
    }
    Ok(())
}

/// The nodes so far.
#[derive(Default)]
struct Count {
    nodes: Set<Name>,
    groups: Map<Name, usize>,
    total: usize,
}

impl Count {
    fn object(&mut self, object: &Object, origin: &Origin) -> Outcome {
        let is_new = object.kind() == Kind::Node && self.nodes.insert(object.meta().name().clone());
        self.add(is_new.into(), origin)
    }

    fn group(&mut self, name: &Name, size: usize, origin: &Origin) -> Outcome {
        let largest = self.groups.entry(name.clone()).or_default();
        let added = size.saturating_sub(*largest);
        *largest += added;
        self.add(added, origin)
    }

    fn add(&mut self, nodes: usize, origin: &Origin) -> Outcome {
        self.total += nodes;
        if self.total > MAX_NODES {
            let total = self.total;
            return Err(origin.error(format!(
                "this brings the cluster to {total} nodes; expected at most {MAX_NODES}, the simulator's limit"
            )));
        }
        Ok(())
    }
}
