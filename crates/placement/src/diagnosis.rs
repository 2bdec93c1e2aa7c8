//! Sums up why the nodes rejected a pod.

use std::fmt;

use holdfast_model::{Resource, Resources};

use crate::{Amounts, NodeId, NodeInfo, PreparedPod, Rejection, Trial};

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
        self.diagnose_by(prepared, |id| self.free_on(id), |node_info| &node_info.free)
    }

    /// The same, as if the pods for which room is held requested nothing.
    pub fn diagnose_despite_held_room(&self, prepared: &PreparedPod<'e>) -> Diagnosis {
        self.diagnose_by(prepared, |id| self.rooms[id.0].unbound, |node_info| &node_info.unbound)
    }

    /// `packed` and `free` give the same room of a node, in two forms.
    fn diagnose_by(
        &self,
        prepared: &PreparedPod<'e>,
        packed: impl Fn(NodeId) -> Amounts,
        free: impl Fn(&NodeInfo) -> &Resources,
    ) -> Diagnosis {
        let mut diagnosis = Diagnosis { nodes: self.node_ids().len(), ..Diagnosis::default() };
        let asked: Vec<NodeId> = self.nodes_for(prepared);
        if asked.len() < diagnosis.nodes {
            diagnosis.add(Rejection::NodeRules, None, diagnosis.nodes - asked.len());
        }
        for node in asked {
            let (packed, free) = (packed(node), free(self.node_info(node)));
            let plain = || self.check_given(prepared, node, Some(free)).err().unwrap_or(Rejection::Held);
            let rejection = self.rejection_by_size(prepared, node, packed).unwrap_or_else(plain);
            debug_assert_eq!(rejection, plain());
            diagnosis.resolvable += usize::from(rejection.is_resolvable());
            let mut add_short = |resource: &Resource| diagnosis.add(Rejection::Resources, Some(resource), 1);
            match rejection {
                Rejection::Resources | Rejection::TooBig if prepared.is_plain => {
                    packed.lack(prepared.demand).resources().for_each(add_short)
                }
                Rejection::Resources | Rejection::TooBig => {
                    prepared.shortfalls(free).for_each(|(resource, _)| add_short(resource))
                }
                _ => diagnosis.add(rejection, None, 1),
            }
        }
        diagnosis
    }
}
