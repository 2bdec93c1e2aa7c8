//! Replaces dear nodes with cheaper ones from other groups, where an InstanceCatalog gives prices.
//!
//! It only grows the cheaper groups. Once their nodes are there, the same plan needs no new node, and scale-down then
//! takes the dear ones whatever their utilization. So nothing is stored, and each drain is scale-down's own.

use std::collections::BTreeMap;

use holdfast_model::catalog::InstanceCatalog;
use holdfast_model::{Map, Name, Set, Time};
use holdfast_placement::NodeId;
use holdfast_placement::capacity::{Headroom, Limits, NodeTemplate, Offering, is_unavailable};
use holdfast_protocol::settings::Expander;

use super::candidate::GroupCandidate;
use super::{Increase, ScaleUp};
use crate::autoscaler::down::may_go_with_pods;
use crate::context::LoopContext;
use crate::gate::check_pause;
use crate::planner::{Market, Move, Neighbourhood, Rounds, Source, SourceFinder};

/// The search for cheaper nodes.
#[derive(Default)]
pub(crate) struct Replacement {
    pub(crate) rounds: Rounds,
    /// The nodes whose pods cost less on others that are there, each with what that saves.
    pub(crate) dear: Map<Name, String>,
}

impl ScaleUp {
    /// Returns the groups to grow, by their index. No node may be on its way in or out.
    pub(crate) fn plan_replacement(
        &mut self,
        context: &mut LoopContext,
        candidates: &[GroupCandidate<'_>],
        headroom: &Headroom,
    ) -> BTreeMap<usize, Increase> {
        let (now, store, settings) = (context.now, context.view.store(), &context.settings);
        let Replacement { rounds, dear } = &mut self.replacement;
        dear.retain(|name, _| store.named::<holdfast_model::Node>(name).is_some());
        // Priorities tell of a preference that prices do not show.
        let is_wanted = settings.behaviour.autoscaler.replaces_dear_nodes
            && !settings.autoscaler.expanders.contains(&Expander::Priority);
        let catalog =
            InstanceCatalog::in_force(store).filter(|catalog| is_wanted && catalog.has_prices()).cloned();
        let Some(catalog) = catalog else {
            self.replacement = Replacement::default();
            return BTreeMap::new();
        };
        let Some(names) = rounds.next(context) else { return BTreeMap::new() };
        let sources = sources(context, &catalog, candidates, &names, rounds);
        let offers = Vec::from_iter(candidates.iter().filter_map(|candidate| offer(&catalog, candidate)));
        let (offerings, limits): (Vec<Offering>, Map<Name, Limits>) = offers.into_iter().unzip();
        let mut market = Market::new(&offerings, limits, Set::default(), |_| true);
        let mut trial = context.view.engine.trial();
        let is_open =
            |id: &NodeId| trial.node_info(*id).node.as_ref().is_some_and(|node| !is_unavailable(node));
        let open = Vec::from_iter(trial.node_ids().iter().copied().filter(is_open));
        let neighbourhood = Neighbourhood::new(&trial, &context.settings, (&names, &open), sources, false);
        let moves = neighbourhood.plan(&mut trial, &mut market, &mut self.random);
        drop(trial);

        rounds.record(now, &names, &moves);
        names.iter().for_each(|name| _ = dear.swap_remove(name));
        let mut increases = BTreeMap::<usize, Increase>::new();
        let mut headroom = headroom.clone();
        for planned in moves.iter().filter(|planned| planned.evictions() > 0) {
            let nodes = || planned.sources.iter().map(|source| source.node.meta.name());
            if planned.new_nodes.is_empty() {
                dear.extend(nodes().map(|name| (name.clone(), planned.explain(&market, true))));
            } else if let Some(due) = due_at(context, planned, rounds).filter(|due| now < *due) {
                rounds.look_again(Some(due));
            } else if check_pause(context.view.store()).is_ok() && take(&mut headroom, planned, &offerings) {
                // If something keeps them after all, the new nodes are removed again, and must not be asked for at once.
                nodes().for_each(|name| (0..3).for_each(|_| rounds.back_off(now, name)));
                for pool in planned.new_nodes.iter().map(|node| &offerings[node.offering].pool) {
                    let index = candidates.iter().position(|candidate| candidate.group.name() == pool);
                    index.into_iter().for_each(|index| increases.entry(index).or_default().nodes += 1);
                }
            }
        }
        increases
    }
}

fn due_at(context: &LoopContext, planned: &Move, rounds: &Rounds) -> Option<Time> {
    let names = planned.sources.iter().map(|source| source.node.meta.name());
    let waited = |name| rounds.unneeded_since(name).map(|since| since + context.settings.consolidate_after);
    names.flat_map(|name| [waited(name), rounds.backed_off_until(context.now, name)]).flatten().max()
}

/// Whether the limits on the whole cluster allow the move's new nodes.
fn take(headroom: &mut Headroom, planned: &Move, offerings: &[Offering]) -> bool {
    planned.new_nodes.iter().map(|node| offerings[node.offering].template.node.size()).all(|size| {
        let is_allowed = headroom.exceeded_by(size, 1).is_none();
        headroom.take(size);
        is_allowed
    })
}

fn sources(
    context: &LoopContext,
    catalog: &InstanceCatalog,
    candidates: &[GroupCandidate<'_>],
    names: &[Name],
    rounds: &mut Rounds,
) -> Vec<Source> {
    let (mut finder, mut sources) = (SourceFinder::new(context), Vec::new());
    let groups = candidates.iter().map(|candidate| candidate.group);
    for group in groups.filter(|group| group.settings.scales_down) {
        let nodes = group.nodes().map(|(_, node)| node).filter(|node| names.contains(node.meta.name()));
        let nodes = nodes.filter(|node| may_go_with_pods(node, &group.settings));
        let priced =
            nodes.filter_map(|node| Some(finder.source(node, catalog.price_of(&node.meta.labels)?, rounds)));
        let found = Vec::from_iter(priced);
        found
            .iter()
            .filter_map(|found| found.as_ref().err())
            .for_each(|blocker| rounds.look_again(blocker.until()));
        sources.extend(found.into_iter().flatten().take(group.size.saturating_sub(group.cloud.min)));
    }
    sources
}

/// The zone of only the next launch is known, so a group that spans zones offers one node.
fn offer(catalog: &InstanceCatalog, candidate: &GroupCandidate<'_>) -> Option<(Offering, (Name, Limits))> {
    let (template, group, mut planned) = (
        candidate.ready_template().ok().filter(|_| !candidate.is_short)?,
        candidate.group,
        candidate.planned_size(),
    );
    let most = if planned.first_launches().len() > 1 { 1 } else { usize::MAX };
    let node = template.node_named(group.name(), planned.claim_zone().as_ref());
    let price = catalog.price_of(&node.meta.labels)?;
    let offering = Offering::new(
        group.name().clone(),
        0,
        price,
        NodeTemplate { node, daemons: template.daemons.clone() },
    );
    Some((
        offering,
        (group.name().clone(), Limits::of_nodes(group.cloud.max.saturating_sub(group.size).min(most))),
    ))
}
