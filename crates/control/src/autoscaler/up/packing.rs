//! Packs pods on new nodes, first fit and largest first.

use std::sync::Arc;

use holdfast_model::{Map, Name, Pod};
use holdfast_placement::capacity::{EquivalenceGroup, FirstFit, Headroom, place_by};
use holdfast_placement::{NodeId, PreparedPod, Rejection, Trial};

use super::candidate::{GroupCandidate, PlannedSize, SkipReason};

/// The cluster as a plan grows it.
#[derive(Clone)]
pub(super) struct PlannedCluster<'a> {
    /// One for each group of the inventory.
    pub(super) candidates: &'a [GroupCandidate<'a>],
    pub(super) first_fit: FirstFit,
    /// The nodes that do not exist yet, each with the index of its group.
    pub(super) added: Map<NodeId, usize>,
    /// The planned size of each group.
    pub(super) planned_sizes: Vec<PlannedSize>,
    pub(super) headroom: Headroom,
}

/// What growing one set of groups would do for the unplaced pods.
pub(super) struct ExpansionOption {
    pub(super) set: Vec<usize>,
    /// The group index of each new node.
    pub(super) nodes: Vec<usize>,
    pub(super) placed: Vec<(Arc<Pod>, NodeId)>,
}

impl PlannedCluster<'_> {
    /// No real node can have such a name.
    pub(super) fn next_name(&self) -> Name {
        format!("new node {}", self.added.len() + 1).into()
    }

    pub(super) fn admit(&mut self, id: NodeId, candidate: usize) {
        self.added.insert(id, candidate);
        if !self.first_fit.nodes.contains(&id) {
            self.first_fit.nodes.push(id);
        }
    }

    /// Each new node comes from the smallest group of the set that can take the pod.
    pub(super) fn pack(
        &mut self,
        trial: &mut Trial<'_>,
        set: &[usize],
        unplaced: &mut Vec<EquivalenceGroup>,
    ) -> ExpansionOption {
        let (mut fresh, mut nodes, mut order) = (FirstFit::default(), Vec::new(), set.to_vec());
        let placed = place_by(trial, unplaced, |trial, prepared| {
            // A pod on a new node can open an old one to the next, under a rule that ties them together.
            let found = if prepared.depends_on_other_pods() && !nodes.is_empty() {
                self.first_fit.find(trial, prepared)
            } else {
                fresh.find(trial, prepared)
            };
            found.or_else(|| {
                order.retain(|index| self.check_room(*index, 1).is_ok());
                order.sort_by_key(|&index| {
                    (self.candidates[index].is_short, self.planned_sizes[index].size, index)
                });
                let needed =
                    |index: &usize| Some((*index, self.launches_needed(trial, *index, prepared).ok()?));
                let (index, launches) = order.iter().find_map(needed)?;
                let template = self.candidates[index].template.as_ref()?;
                for _ in 0..launches {
                    let (name, zone) = (self.next_name(), self.planned_sizes[index].claim_zone());
                    let id = template.launch(trial, &name, zone.as_ref());
                    self.planned_sizes[index].size += 1;
                    self.headroom.take(template.node.size());
                    self.admit(id, index);
                    fresh.nodes.push(id);
                    nodes.push(index);
                }
                fresh.nodes.last().copied()
            })
        });
        ExpansionOption { set: set.to_vec(), nodes, placed }
    }

    /// Whether the group may add this many nodes.
    pub(super) fn check_room(&self, index: usize, nodes: usize) -> Result<(), SkipReason> {
        let candidate = &self.candidates[index];
        if self.planned_sizes[index].size + nodes > candidate.group.cloud.max {
            return Err(SkipReason::Full);
        }
        let limit = self.headroom.exceeded_by(candidate.ready_template()?.node.size(), nodes);
        limit.map_or(Ok(()), |setting| Err(SkipReason::ClusterLimit(setting)))
    }

    /// How many nodes the group must add for one to take the pod. It is more than one if the cloud would
    /// first fill zones that the pod cannot use.
    pub(super) fn launches_needed<'e>(
        &self,
        trial: &mut Trial<'e>,
        index: usize,
        prepared: &PreparedPod<'e>,
    ) -> Result<usize, SkipReason> {
        let template = self.candidates[index].template.as_ref().ok_or(SkipReason::NoTemplate)?;
        let name = self.next_name();
        let mut rejection = Rejection::NodeRules;
        for (launches, zone) in self.planned_sizes[index].first_launches() {
            let launch =
                |()| trial.with_rollback(|trial| template.launch_for(trial, prepared, &name, zone.as_ref()));
            match prepared.check_alone(&template.node_named(&name, zone.as_ref())).and_then(launch) {
                Err(rejected) => rejection = rejected,
                Ok(_) => return self.check_room(index, launches).map(|()| launches),
            }
        }
        Err(SkipReason::Rejected(rejection))
    }
}
