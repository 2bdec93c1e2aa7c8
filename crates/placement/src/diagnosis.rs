//! Sums up why the nodes rejected a pod.

use std::fmt;

use holdfast_model::{Resource, Resources};

use crate::{NodeId, NodeInfo, PreparedPod, Rejection, Trial};

/// How many nodes gave each reason. It displays as `0/3 nodes are available: 3 Insufficient cpu.`
#[derive(Clone, Debug, Default)]
pub struct Diagnosis {
    nodes: usize,
    resolvable: usize,
    reasons: Vec<((Rejection, Option<Resource>), usize)>,
}

impl Diagnosis {
    /// How many nodes might take the pod if others left.
    pub fn resolvable_nodes(&self) -> usize {
        self.resolvable
    }

    /// Whether some node gave this reason. A node that is too small counts as [`Rejection::Resources`].
    pub fn has(&self, rejection: Rejection) -> bool {
        self.reasons.iter().any(|((given, _), _)| *given == rejection)
    }

    fn add(&mut self, rejection: Rejection, resource: Option<&Resource>, nodes: usize) {
        match self.reasons.iter_mut().find(|((given, of), _)| *given == rejection && of.as_ref() == resource)
        {
            Some((_, count)) => *count += nodes,
            None => self.reasons.push(((rejection, resource.cloned()), nodes)),
        }
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nodes == 0 {
            return f.write_str("no nodes available to schedule pods");
        }
        let mut entries: Vec<String> = (self.reasons.iter())
            .map(|((rejection, resource), count)| match resource {
                Some(Resource::Pods) => format!("{count} Too many pods"),
                Some(resource) => format!("{count} {} {resource}", rejection.text()),
                None => format!("{count} {}", rejection.text()),
            })
            .collect();
        entries.sort();
        write!(f, "0/{} nodes are available: {}.", self.nodes, entries.join(", "))
    }
}

impl<'e> Trial<'e> {
    /// Explains why a pod was not placed. A node that would take it counts as [`Rejection::Held`].
    pub fn diagnose(&self, prepared: &PreparedPod<'e>) -> Diagnosis {
        self.diagnose_by(prepared, |node_info| &node_info.free)
    }

    /// The same, as if the pods for which room is held requested nothing.
    pub fn diagnose_despite_held_room(&self, prepared: &PreparedPod<'e>) -> Diagnosis {
        self.diagnose_by(prepared, |node_info| &node_info.unbound)
    }

    fn diagnose_by(&self, prepared: &PreparedPod<'e>, free: impl Fn(&NodeInfo) -> &Resources) -> Diagnosis {
        let mut diagnosis = Diagnosis { nodes: self.node_ids().len(), ..Diagnosis::default() };
        let asked: Vec<NodeId> = self.nodes_for(prepared);
        if asked.len() < diagnosis.nodes {
            diagnosis.add(Rejection::NodeRules, None, diagnosis.nodes - asked.len());
        }
        for node in asked {
            let free = free(self.node_info(node));
            let rejection = self.check_given(prepared, node, Some(free)).err().unwrap_or(Rejection::Held);
            diagnosis.resolvable += usize::from(rejection.is_resolvable());
            match rejection {
                Rejection::Resources | Rejection::TooBig => prepared
                    .shortfalls(free)
                    .for_each(|(resource, _)| diagnosis.add(Rejection::Resources, Some(resource), 1)),
                _ => diagnosis.add(rejection, None, 1),
            }
        }
        diagnosis
    }
}
