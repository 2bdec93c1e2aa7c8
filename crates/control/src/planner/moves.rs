//! The nodes that are worth removing, and what must be launched in their place.
//!
//! The search anneals the set of nodes that go. It packs all their pods anew for each set that it tries, so many nodes
//! can give way to many, and no pod is planned to move twice.

use std::sync::Arc;

use holdfast_model::catalog::{Price, is_spot};
use holdfast_model::karpenter::CONSOLIDATING;
use holdfast_model::text::{counted, some_of};
use holdfast_model::{Map, Name, Node, Pod, Random, Taint, Uid, well_known};
use holdfast_placement::capacity::{FirstFit, equivalence_groups};
use holdfast_placement::{NodeId, Trial};
use holdfast_protocol::Settings;
use holdfast_protocol::settings::MILLION;
use rand::RngExt;

use super::packing::{Load, Purchase};
use super::problem::Problem;
use super::{Market, NewNode, Placements, Source};
use crate::disruption::{Method, Plan, surge};

/// How many sets are tried for each node that could go.
const TRIES_PER_NODE: usize = 60;
/// A try costs more with each kind of pod. The tries times the items stay within this, which bounds a search's time.
const MAX_WORK: usize = 600_000;
/// An eviction that leaves its workload with no replica for a moment costs as much as this many others.
const COST_OF_A_GAP: f64 = 5.0;
/// A new node counts as this much dearer, so that none is launched where one that runs would do.
const NEW_NODE_MARKUP: f64 = 1.02;
/// A scheduler that does not follow the plan needs up to this share of the room to spare.
const MAX_SLACK: f64 = 0.2;
/// Where such a scheduler puts a pod can be foreseen only a few nodes ahead, so a move then drains no more than these.
const MAX_UNPLANNED_DRAINS: usize = 2;

/// Among such small moves, many are about as good. The last plan's nodes count as dearer by this share, so that it stands.
const LOYALTY: f64 = 0.5;

/// Nodes that go, and the nodes that must be there first.
pub(crate) struct Move {
    pub(crate) sources: Vec<Source>,
    pub(crate) new_nodes: Vec<NewNode>,
    pub(crate) placements: Placements,
}

/// Some nodes, among which pods are moved.
pub(crate) struct Neighbourhood<'a> {
    sources: Vec<Source>,
    /// The nodes that take pods, those of `sources` too.
    nodes: Vec<NodeId>,
    /// All such nodes of the cluster, if the scheduler will not follow the plan.
    unplanned: Option<&'a [NodeId]>,
    /// What an eviction must save, as a share of the mean pod's price.
    eviction_cost: f64,
    cluster_size: usize,
}

/// The nodes that go, and where their pods fit.
#[derive(Clone, Default)]
struct Solution {
    /// For each source.
    goes: Vec<bool>,
    /// The source and the item of each pod.
    pods: Vec<(usize, usize)>,
    /// For each of the nodes.
    loads: Vec<Load>,
    purchase: Purchase,
    gain: f64,
}

/// A pod that would look for a node, with its class and with the pod that goes first.
type Mover = (usize, Arc<Pod>, Option<Uid>);
/// The sources of one move, and the item and the place of each of their pods.
type Part = (Vec<usize>, Vec<(usize, usize)>);

/// One search of a neighbourhood.
struct Search<'s, 'a, 'e> {
    of: &'s Neighbourhood<'s>,
    problem: Problem<'a, 'e>,
    /// For each source.
    movers: Vec<Vec<Mover>>,
    /// For each source, its price less the cost of its evictions.
    worth: Vec<f64>,
    /// For each of the nodes, the source that it is.
    source_at: Vec<Option<usize>>,
}

impl<'a> Neighbourhood<'a> {
    /// The nodes with these names, of the cluster's `open` ones. A source that pods are on their way to is left out.
    pub(crate) fn new(
        trial: &Trial<'_>,
        settings: &Settings,
        (names, open): (&[Name], &'a [NodeId]),
        mut sources: Vec<Source>,
        is_followed: bool,
    ) -> Self {
        let nodes =
            names.iter().filter_map(|name| trial.node_id(name)).filter(|id| open.contains(id)).collect();
        sources.retain(|Source { node, .. }| {
            trial
                .pods_on(node.meta.name())
                .iter()
                .all(|own| own.lives_on(node.meta.name()) || own.pod.goes_with_its_node())
        });
        let eviction_cost = f64::from(settings.eviction_cost) / f64::from(MILLION);
        Self {
            sources,
            nodes,
            unplanned: (!is_followed).then_some(open),
            eviction_cost,
            cluster_size: open.len(),
        }
    }

    /// The moves of the best plan that is found. Each pays for itself, and needs no other.
    pub(crate) fn plan(
        &self,
        trial: &mut Trial<'_>,
        market: &mut Market<'_>,
        random: &mut Random,
    ) -> Vec<Move> {
        trial.with_rollback(|trial| {
            let search = Search::new(self, trial, market);
            search.anneal(trial, market, random)
        })
    }
}

/// The pod that looks for a node, and the pod that has gone by then.
fn mover(plan: &Plan) -> Option<(Arc<Pod>, Option<Uid>)> {
    let replacement = plan.replacement.as_ref()?;
    Some(match plan.method {
        Method::Surge => (surge::successor(replacement), None),
        _ => (replacement.clone(), Some(plan.pod.uid().clone())),
    })
}

impl<'s, 'a, 'e> Search<'s, 'a, 'e> {
    fn new(of: &'s Neighbourhood<'s>, trial: &mut Trial<'e>, market: &mut Market<'a>) -> Self {
        let movers = Vec::from_iter(
            of.sources.iter().map(|source| Vec::from_iter(source.plans.iter().filter_map(mover))),
        );
        let groups = equivalence_groups(movers.iter().flatten().map(|(pod, _)| pod.clone()));
        let classes: Map<&Uid, usize> = groups
            .iter()
            .enumerate()
            .flat_map(|(class, group)| group.iter().map(move |pod| (pod.uid(), class)))
            .collect();
        let problem = Problem::new(trial, market, &groups, &of.nodes, of.cluster_size);
        let with_class = |(pod, gone): (Arc<Pod>, _)| (classes[pod.uid()], pod, gone);
        let movers =
            Vec::from_iter(movers.into_iter().map(|own| Vec::from_iter(own.into_iter().map(with_class))));
        // It goes by what the pods ask for, which no move changes. So no chain of moves leads back to its start.
        let values = movers.iter().flatten().map(|(class, ..)| problem.value_of(*class));
        let mean = values.sum::<f64>() / classes.len().max(1) as f64;
        let cost = |plan: &Plan| if matches!(plan.method, Method::Gap(_)) { COST_OF_A_GAP } else { 1.0 };
        let worth = |source: &Source| {
            source.price.per_hour() - source.plans.iter().map(cost).sum::<f64>() * mean * of.eviction_cost
        };
        let source_at = |id: &NodeId| {
            of.sources.iter().position(|source| *source.node.meta.name() == trial.node_info(*id).name)
        };
        let (worth, source_at) =
            (of.sources.iter().map(worth).collect(), of.nodes.iter().map(source_at).collect());
        Self { of, problem, movers, worth, source_at }
    }

    fn anneal(&self, trial: &mut Trial<'e>, market: &mut Market<'a>, random: &mut Random) -> Vec<Move> {
        let sources = &self.of.sources;
        let able = Vec::from_iter((0..sources.len()).filter(|source| self.worth[*source] > 0.0));
        let mut current = Solution { goes: vec![false; sources.len()], ..Solution::default() };
        let (mut best, mut to_beat) = (Vec::new(), 0.0);
        let hottest = 0.03 * able.iter().map(|source| sources[*source].price.per_hour()).sum::<f64>()
            / able.len().max(1) as f64;
        let tries = (able.len() * TRIES_PER_NODE)
            .min((MAX_WORK / self.problem.packer.items.len().max(1)).max(4 * able.len()));
        for attempt in 0..tries {
            let mut goes = current.goes.clone();
            // The last plan comes first, and is tried often enough to be found again.
            if attempt < able.len() {
                able.iter().for_each(|source| {
                    goes[*source] = sources[*source].was_chosen || sources[*source].plans.is_empty()
                });
            } else {
                (0..random.random_range(0..=3))
                    .for_each(|_| goes[able[random.random_range(0..able.len())]] ^= true);
            }
            let heat = hottest * (1.0 - attempt as f64 / tries as f64);
            let least = current.gain + heat * random.random::<f64>().max(f64::MIN_POSITIVE).ln();
            let Some(solution) = self.solve(trial, goes, least, random) else { continue };
            if solution.gain > to_beat + 1e-9 {
                let Some(moves) = trial.with_rollback(|trial| self.confirm(trial, market, &solution)) else {
                    continue;
                };
                (best, to_beat) = (moves, solution.gain);
            }
            current = solution;
        }
        best
    }

    /// `None` unless it gains more than `least`.
    fn solve(
        &self,
        trial: &mut Trial<'e>,
        goes: Vec<bool>,
        least: f64,
        random: &mut Random,
    ) -> Option<Solution> {
        let (packer, bins) = (&self.problem.packer, &self.problem.bins);
        let going = || (0..goes.len()).filter(|source| goes[*source]);
        let loyalty = |Source { was_chosen, plans, price, .. }: &Source| {
            let is_kept = *was_chosen && !plans.is_empty() && self.of.unplanned.is_some();
            if is_kept { LOYALTY * price.per_hour() } else { 0.0 }
        };
        let worth: f64 = going().map(|source| self.worth[source] + loyalty(&self.of.sources[source])).sum();
        let drains = going().filter(|source| !self.of.sources[*source].plans.is_empty()).count();
        if worth <= least || (self.of.unplanned.is_some() && drains > MAX_UNPLANNED_DRAINS) {
            return None;
        }
        let pods = trial.with_rollback(|trial| {
            let movers =
                going().flat_map(|source| self.movers[source].iter().map(move |mover| (source, mover)));
            let deal = |(source, (class, pod, gone)): (usize, &Mover)| {
                gone.iter().filter(|_| self.problem.has_domains(*class)).for_each(|uid| trial.remove(uid));
                Some((source, self.problem.deal(trial, *class, pod, Some(&self.of.sources[source].node))?))
            };
            movers.map(deal).collect::<Option<Vec<_>>>()
        })?;
        let mut left = vec![0; packer.items.len()];
        pods.iter().for_each(|(_, item)| left[*item] += 1);
        // Large pods have the fewest places, so it mostly pays to rate them above their value.
        let exponent = random.random_range(1.0..1.8);
        let values = Vec::from_iter(
            packer.items.iter().map(|item| item.value.powf(exponent) * random.random_range(0.8..1.25)),
        );
        // Some tries leave none, or a pod that fills a node would never be found to fit on it.
        let usable = 1.0
            - self.of.unplanned.map_or(0.0, |_| random.random_range(-MAX_SLACK / 4.0..MAX_SLACK).max(0.0));
        let (mut loads, first) = (vec![Load::new(); bins.len()], random.random_range(0..bins.len().max(1)));
        for index in (first..bins.len())
            .chain(0..first)
            .filter(|index| !self.source_at[*index].is_some_and(|source| goes[source]))
        {
            let bin = &bins[index];
            loads[index] =
                packer.fill(bin.room.map(|amount| amount * usable), |item| bin.most[item], &left, &values);
            loads[index].iter().for_each(|item| left[*item] -= 1);
        }
        let values =
            Vec::from_iter(packer.items.iter().map(|item| item.value * random.random_range(0.95..1.05)));
        let purchase = packer
            .buy(left, &values, (worth - least) / NEW_NODE_MARKUP)
            .filter(|purchase| purchase.left_out == 0)?;
        Some(Solution { gain: worth - purchase.price * NEW_NODE_MARKUP, goes, pods, loads, purchase })
    }

    /// The sources that share a new node, or all of them where nobody follows the plan, with the places of their pods.
    /// The places beyond the nodes are the new ones.
    fn split(&self, solution: &Solution) -> Vec<Part> {
        let loads = solution.loads.iter().chain(solution.purchase.nodes.iter().map(|(_, load)| load));
        let mut places = Map::<usize, Vec<usize>>::default();
        loads.enumerate().for_each(|(place, load)| {
            load.iter().for_each(|item| places.entry(*item).or_default().push(place))
        });
        let mut parts = Vec::<Part>::new();
        for source in (0..solution.goes.len()).filter(|source| solution.goes[*source]) {
            let items = solution.pods.iter().filter(|(own, _)| *own == source).map(|(_, item)| *item);
            let mut part = (
                vec![source],
                Vec::from_iter(items.filter_map(|item| Some((item, places.get_mut(&item)?.pop()?)))),
            );
            let new = Vec::from_iter(
                part.1.iter().map(|(_, place)| *place).filter(|place| *place >= self.of.nodes.len()),
            );
            let is_tied = |(_, others): &mut Part| {
                (self.of.unplanned.is_some() && !others.is_empty() && !self.movers[source].is_empty())
                    || others.iter().any(|(_, place)| new.contains(place))
            };
            for (sources, places) in parts.extract_if(.., is_tied).collect::<Vec<_>>() {
                part.0.extend(sources);
                part.1.extend(places);
            }
            part.0.sort_unstable();
            parts.push(part);
        }
        parts
    }

    /// The moves, if each pays and the filters agree with it.
    fn confirm(
        &self,
        trial: &mut Trial<'e>,
        market: &mut Market<'a>,
        solution: &Solution,
    ) -> Option<Vec<Move>> {
        let mut moves = Vec::new();
        for (sources, places) in self.split(solution) {
            let (mut nodes, mut new_nodes, mut price) = (Map::default(), Vec::new(), 0.0);
            for (_, place) in &places {
                nodes.entry(*place).or_insert_with(|| match place.checked_sub(self.of.nodes.len()) {
                    None => self.of.nodes[*place],
                    Some(index) => {
                        let bought = &solution.purchase.nodes[index];
                        let (node, id) = self.problem.launch(
                            trial,
                            market,
                            bought,
                            format!("new node {}", index + 1).into(),
                        );
                        price += market.offerings[node.offering].price.per_hour();
                        new_nodes.push(node);
                        id
                    }
                });
            }
            if sources.iter().map(|source| self.worth[*source]).sum::<f64>() <= price * NEW_NODE_MARKUP {
                return None;
            }
            let mut placements = Placements::default();
            trial.with_rollback(|trial| {
                let mut movers = Vec::from_iter(sources.iter().flat_map(|source| &self.movers[*source]));
                for (item, place) in &places {
                    let at = movers.iter().position(|(class, ..)| *class == self.problem.class_of(*item));
                    let Some((_, pod, _)) = at.map(|at| movers.swap_remove(at)) else { continue };
                    trial.place(pod, nodes[place]);
                    placements.add(trial, pod, nodes[place]);
                }
            });
            let sources = Vec::from_iter(sources.iter().map(|source| self.of.sources[*source].clone()));
            let is_staying =
                |index: &usize| !self.source_at[*index].is_some_and(|source| solution.goes[source]);
            let staying = (0..self.of.nodes.len()).filter(is_staying).map(|index| self.of.nodes[index]);
            let added = new_nodes.iter().filter_map(|node| trial.node_id(&node.name));
            let open = Vec::from_iter(
                added.chain(self.of.unplanned.map_or_else(|| staying.collect(), <[_]>::to_vec)),
            );
            rehearse(trial, &sources, self.of.unplanned.is_none().then_some(&mut placements), &open).ok()?;
            moves.push(Move { sources, new_nodes, placements });
        }
        Some(moves)
    }
}

/// Moves the sources' pods in the trial, one after the other. A pod whose place is gone gets another among the `open`
/// nodes. Without placements, each goes where the scheduler would put it, whichever it takes first. Fails with a pod that
/// finds no room.
pub(crate) fn rehearse(
    trial: &mut Trial<'_>,
    sources: &[Source],
    placements: Option<&mut Placements>,
    open: &[NodeId],
) -> Result<(), Arc<Pod>> {
    for Source { node, .. } in sources {
        let mut closed = Node::clone(node);
        closed.taints.push(Taint::no_schedule(CONSOLIDATING));
        trial.put_node(Arc::new(closed));
    }
    let Some(placements) = placements else {
        let first_fit = FirstFit::new(open.to_vec());
        return sources.iter().try_for_each(|source| {
            let movers = Vec::from_iter(source.plans.iter().filter_map(mover));
            movers.iter().flat_map(|(_, gone)| gone).for_each(|uid| trial.remove(uid));
            let mut largest_first = equivalence_groups(movers.into_iter().map(|(pod, _)| pod));
            let mut smallest_first = Vec::from_iter(largest_first.iter().rev().cloned());
            trial.with_rollback(|trial| first_fit.place_as_scheduler(trial, &mut smallest_first));
            first_fit.place_as_scheduler(trial, &mut largest_first);
            smallest_first.iter().chain(&largest_first).next().map_or(Ok(()), |group| Err(group[0].clone()))
        });
    };
    for (pod, gone) in sources.iter().flat_map(|source| &source.plans).filter_map(mover) {
        gone.iter().for_each(|uid| trial.remove(uid));
        let prepared = trial.prepare(&pod).map_err(|_| pod.clone())?;
        let elsewhere = || open.iter().copied().find(|id| trial.fits(&prepared, *id));
        let node = placements.find(trial, &prepared).or_else(elsewhere).ok_or_else(|| pod.clone())?;
        trial.place(&pod, node);
        placements.add(trial, &pod, node);
    }
    Ok(())
}

impl Move {
    pub(crate) fn evictions(&self) -> usize {
        self.sources.iter().map(|source| source.plans.len()).sum()
    }

    /// What it saves, to follow a colon. Without `has_prices` they are estimates, and only a share is told.
    pub(crate) fn explain(&self, market: &Market<'_>, has_prices: bool) -> String {
        let offerings = || self.new_nodes.iter().map(|node| &market.offerings[node.offering]);
        let before = self.sources.iter().map(|source| source.price).sum::<Price>().per_hour();
        let saved = before - offerings().map(|offering| offering.price).sum::<Price>().per_hour();
        let names = some_of(self.sources.iter().map(|source| source.node.meta.name()));
        let types = some_of(offerings().map(|offering| {
            let name = offering.labels().get(well_known::INSTANCE_TYPE).unwrap_or(&offering.pool);
            if is_spot(offering.labels()) { format!("{name} as Spot") } else { name.to_string() }
        }));
        let what = match self.new_nodes.len() {
            0 => format!("removing {names}"),
            count => format!("replacing {names} with {} ({types})", counted(count, "new node")),
        };
        let saving = match has_prices {
            true => format!("{} an hour", Price::new(saved)),
            false => format!("{:.0}% of that CPU and memory", 100.0 * saved / before),
        };
        format!("{what} saves {saving}, for {}", counted(self.evictions(), "eviction"))
    }
}
