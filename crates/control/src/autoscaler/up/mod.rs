//! Scale-up: decides which groups should grow, and by how much.

mod act;
mod candidate;
mod expander;
mod packing;
mod replacement;
mod similar;
mod stock;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::text::some_of;
use holdfast_model::{Map, Name, Pod, Random, Set, Uid};
use holdfast_placement::capacity::{EquivalenceGroup, FirstFit, Headroom, NodeTemplate};
use holdfast_placement::{NodeId, Trial};
use holdfast_protocol::{Finding, Settings};

use self::candidate::GroupCandidate;
use self::packing::PlannedCluster;
use self::replacement::Replacement;
use self::similar::are_similar;
use super::inventory::{InstanceStage, NodeInventory};

/// There are fewer rounds where they would try more pairs of a group and a kind of pod than this.
const MAX_TRIES: usize = 100_000;
/// Of the pods that get no node, this many kinds are told why in one scan.
const MAX_NO_SCALE_UP_REASONS: usize = 100;

/// The state of scale-up. Pod events update `pending`, and scans update the rest.
pub(super) struct ScaleUp {
    /// By group, the last template that was taken from a real node.
    templates: Map<Name, Arc<NodeTemplate>>,
    pub(super) pending: Map<Uid, Arc<Pod>>,
    /// The pending pods that have been told why they get no node, and what they were told.
    pub(super) no_scale_up_reasons: Map<Uid, String>,
    /// The pods of nodes under removal whose new node is still booting.
    pub(super) awaiting_nodes: Set<Uid>,
    pub(super) replacement: Replacement,
    pub(super) random: Random,
}

impl ScaleUp {
    pub(super) fn new(pending: Map<Uid, Arc<Pod>>, random: Random) -> Self {
        let (templates, no_scale_up_reasons, awaiting_nodes, replacement) = Default::default();
        Self { templates, pending, no_scale_up_reasons, awaiting_nodes, replacement, random }
    }
}

/// What one scan has decided to add, and what that means for each pod.
#[derive(Default)]
pub(super) struct ScaleUpPlan {
    /// By the index of the group.
    pub(super) increases: BTreeMap<usize, Increase>,
    /// The pods that a node on its way, or one of this plan, has room for, each with that node's boot time.
    pub(super) served: Map<Uid, Option<Duration>>,
    /// The pods that get no node from this scan.
    pub(super) unserved: Set<Uid>,
    /// The pods that no group can take, and why.
    pub(super) refused: Vec<(EquivalenceGroup, String)>,
    pub(super) is_at_node_limit: bool,
    /// A refused pod would fit a template that the next scan may draw.
    pub(super) needs_another_draw: bool,
}

/// The nodes to add to one group, and the pods that triggered them.
#[derive(Default)]
pub(super) struct Increase {
    pub(super) nodes: usize,
    pub(super) pods: Vec<Arc<Pod>>,
}

/// Chooses, for one scan, the groups to grow.
pub(super) struct ScaleUpPlanner<'a> {
    pub(super) settings: &'a Settings,
    pub(super) inventory: &'a NodeInventory,
    /// One for each group of the inventory.
    pub(super) candidates: &'a [GroupCandidate<'a>],
    /// What pods have been told so far.
    pub(super) no_scale_up_reasons: &'a Map<Uid, String>,
    pub(super) random: &'a mut Random,
    pub(super) findings: &'a mut Vec<Finding>,
}

impl ScaleUpPlanner<'_> {
    /// `triggers_scale_up` says whether an unplaced pod is a reason to add a node.
    pub(super) fn plan(
        mut self,
        trial: &mut Trial<'_>,
        first_fit: FirstFit,
        mut unplaced: Vec<EquivalenceGroup>,
        mut triggers_scale_up: impl FnMut(&Pod) -> bool,
    ) -> ScaleUpPlan {
        debug_assert_eq!(self.candidates.len(), self.inventory.groups.len());
        let (candidates, headroom) = (self.candidates, self.headroom());
        let planned_sizes = candidates.iter().map(GroupCandidate::planned_size).collect();
        let mut planned =
            PlannedCluster { candidates, first_fit, added: Map::default(), planned_sizes, headroom };
        self.add_upcoming(trial, &mut planned);
        debug_assert!(!unplaced.iter().any(Vec::is_empty), "an equivalence group is never empty");
        let upcoming: Set<NodeId> = planned.added.keys().copied().collect();
        let mut placed = planned.first_fit.place(trial, &mut unplaced);
        unplaced.iter_mut().for_each(|equivalent| equivalent.retain(|pod| triggers_scale_up(pod)));
        unplaced.retain(|equivalent| !equivalent.is_empty());

        let mut sets = self.sets();
        let max_rounds = self.settings.behaviour.autoscaler.max_scale_up_rounds;
        let rounds = (MAX_TRIES / (sets.len() * unplaced.len()).max(1)).clamp(1, max_rounds);
        let mut is_exhausted = false;
        for _ in 0..rounds {
            sets.retain(|set| set.iter().any(|index| planned.check_room(*index, 1).is_ok()));
            let pack = |set: &Vec<usize>| {
                trial.with_rollback(|trial| planned.clone().pack(trial, set, &mut unplaced.clone()))
            };
            let options = sets.iter().map(pack).filter(|option| !option.nodes.is_empty()).collect();
            let Some(best) = self.choose(trial.store(), options) else {
                is_exhausted = true;
                break;
            };
            placed.extend(planned.pack(trial, &best.set, &mut unplaced).placed);
            placed.extend(planned.first_fit.place(trial, &mut unplaced));
        }

        let mut plan = ScaleUpPlan::default();
        for (_, candidate) in planned.added.iter().filter(|(id, _)| !upcoming.contains(*id)) {
            plan.increases.entry(*candidate).or_default().nodes += 1;
        }
        for (pod, id) in placed {
            let candidate = planned.added.get(&id);
            plan.served.insert(pod.uid().clone(), candidate.and_then(|index| candidates[*index].boot_time));
            if !upcoming.contains(&id)
                && let Some(increase) = candidate.and_then(|index| plan.increases.get_mut(index))
            {
                increase.pods.push(pod);
            }
        }
        if is_exhausted {
            plan.unserved = unplaced.iter().flatten().map(|pod| pod.uid().clone()).collect();
            plan.is_at_node_limit = !unplaced.is_empty() && planned.headroom.nodes == 0;
            let was_told = |pod: &Arc<Pod>| self.no_scale_up_reasons.contains_key(pod.uid());
            unplaced.sort_by_key(|equivalent| equivalent.iter().all(was_told));
            for equivalent in unplaced.into_iter().take(MAX_NO_SCALE_UP_REASONS) {
                let why = self.no_scale_up_reason(trial, &planned, &equivalent[0]);
                plan.needs_another_draw =
                    plan.needs_another_draw || planned.another_draw_could_help(trial, &equivalent[0]);
                plan.refused.push((equivalent, why));
            }
        }
        plan
    }

    /// What the limits on the whole cluster leave.
    pub(super) fn headroom(&self) -> Headroom {
        let settings = &self.settings.autoscaler;
        let mut headroom = self.inventory.headroom(settings);
        for GroupCandidate { group, template, .. } in self.candidates {
            let size = template.as_ref().map(|template| template.node.size().clone()).unwrap_or_default();
            group.upcoming.iter().for_each(|_| headroom.take(&size));
        }
        Headroom { at_once: settings.max_nodes_per_scale_up, ..headroom }
    }

    /// Adds the upcoming nodes. A starting node is simulated as it will be, so that it is not also an empty
    /// topology domain.
    fn add_upcoming(&self, trial: &mut Trial<'_>, planned: &mut PlannedCluster) {
        for (index, candidate) in self.candidates.iter().enumerate() {
            let Some(template) = &candidate.template else { continue };
            let starting = candidate.group.members_at(InstanceStage::Starting);
            for node in starting.filter_map(|member| member.node.as_ref()) {
                planned.admit(template.launch(trial, node.meta.name(), node.zone()), index);
            }
            for zone in &candidate.group.upcoming {
                let zone = zone.clone().or_else(|| planned.planned_sizes[index].claim_zone());
                let name = planned.next_name();
                planned.admit(template.launch(trial, &name, zone.as_ref()), index);
            }
        }
    }

    /// The groups that can grow, in sets of similar groups that share new nodes.
    fn sets(&self) -> Vec<Vec<usize>> {
        let settings = &self.settings.autoscaler;
        let mut sets: Vec<(&NodeTemplate, Vec<usize>)> = Vec::new();
        for (index, candidate) in self.candidates.iter().enumerate() {
            let Ok(template) = candidate.ready_template() else { continue };
            let is_alike = |other| settings.balances_similar_groups && are_similar(template, other, settings);
            match sets.iter_mut().find(|(first, _)| is_alike(first)) {
                Some((_, set)) => set.push(index),
                None => sets.push((template, vec![index])),
            }
        }
        sets.into_iter().map(|(_, set)| set).collect()
    }

    fn no_scale_up_reason(&self, trial: &mut Trial<'_>, planned: &PlannedCluster, pod: &Arc<Pod>) -> String {
        let prepared = match trial.prepare(pod) {
            Ok(prepared) => prepared,
            Err(blocked) => return blocked.to_string(),
        };
        let mut groups = Map::<String, Vec<&str>>::default();
        for (index, candidate) in self.candidates.iter().enumerate() {
            let why = planned.launches_needed(trial, index, &prepared).err().map(|reason| reason.to_string());
            groups.entry(why.unwrap_or_default()).or_default().push(candidate.group.name());
        }
        let reasons: Vec<String> =
            groups.iter().map(|(why, names)| format!("{} {why} ({})", names.len(), some_of(names))).collect();
        if reasons.is_empty() { "there is no node group".to_owned() } else { reasons.join(", ") }
    }
}
