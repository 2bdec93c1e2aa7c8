//! The cheapest new nodes for pods that have none.

use std::sync::Arc;

use holdfast_model::{Pod, Random};
use holdfast_placement::capacity::{EquivalenceGroup, equivalence_groups};
use holdfast_placement::{NodeId, Trial};
use rand::RngExt;

use super::packing::{LEAST_PRICE, Packer, Purchase};
use super::problem::Problem;
use super::{Market, NewNode, Placements};

/// More pods, or more classes of them, are packed in several batches. That keeps the cost linear.
const MAX_PODS: usize = 600;
const MAX_CLASSES: usize = 64;
/// How often a batch is packed, in a plan that has only one. With more, each is packed less often.
const ROUNDS: usize = 120;
const LEAST_ROUNDS: usize = 12;

/// The new nodes and the pods are left in the trial. A pod that gets no place is left out.
pub(crate) fn plan_launches(
    trial: &mut Trial<'_>,
    market: &mut Market<'_>,
    pods: Vec<Arc<Pod>>,
    random: &mut Random,
) -> (Vec<NewNode>, Placements) {
    let (mut nodes, mut placements) = (Vec::new(), Placements::default());
    let batches = batches(equivalence_groups(pods));
    let rounds = (ROUNDS / batches.len().max(1)).max(LEAST_ROUNDS);
    for groups in batches {
        let mut size = trial.store().all::<holdfast_model::Node>().count() + nodes.len();
        let (problem, purchase) = loop {
            let problem = Problem::new(trial, market, &groups, &[], size);
            let counts = trial.with_rollback(|trial| deal(trial, &problem, &groups));
            let purchase = cheapest(&problem.packer, &counts, rounds, random);
            if Problem::keeps_replicas_apart(size)
                || !Problem::keeps_replicas_apart(size + purchase.nodes.len())
            {
                break (problem, purchase);
            }
            size += purchase.nodes.len();
        };
        let mut wanted: Vec<(usize, NodeId)> = Vec::new();
        let first = nodes.len();
        for bought in &purchase.nodes {
            let (node, id) =
                problem.launch(trial, market, bought, format!("new node {}", nodes.len() + 1).into());
            market.take(node.offering);
            wanted.extend(bought.1.iter().map(|item| (problem.class_of(*item), id)));
            nodes.push(node);
        }
        confirm(trial, &problem, groups, wanted, &mut placements);
        let is_unused =
            |node: &mut NewNode| trial.pods_on(&node.name).iter().all(|own| own.pod.goes_with_its_node());
        // Its name stays taken, so it is only marked.
        nodes[first..].iter_mut().for_each(|node| {
            if is_unused(node) {
                node.requests = holdfast_model::Resources::default();
            }
        });
    }
    nodes.retain(|node| !node.requests.is_empty());
    (nodes, placements)
}

/// Each batch gets pods of all sizes.
fn batches(groups: Vec<EquivalenceGroup>) -> Vec<Vec<EquivalenceGroup>> {
    let pods: usize = groups.iter().map(Vec::len).sum();
    let count = pods.div_ceil(MAX_PODS).max(groups.len().div_ceil(MAX_CLASSES));
    let mut batches = vec![Vec::new(); count];
    for (index, part) in groups.iter().flat_map(|group| group.chunks(MAX_PODS / 4)).enumerate() {
        let batch: &mut Vec<EquivalenceGroup> = &mut batches[index % count];
        match batch.last_mut().filter(|last| {
            last[0].spec == part[0].spec
                && last[0].meta.labels == part[0].meta.labels
                && last[0].meta.owner == part[0].meta.owner
        }) {
            Some(last) => last.extend_from_slice(part),
            None => batch.push(part.to_vec()),
        }
    }
    batches
}

/// How many pods each item has.
fn deal<'e>(trial: &mut Trial<'e>, problem: &Problem<'_, 'e>, groups: &[EquivalenceGroup]) -> Vec<u32> {
    let mut counts = vec![0; problem.packer.items.len()];
    for (class, group) in groups.iter().enumerate() {
        group
            .iter()
            .filter_map(|pod| problem.deal(trial, class, pod, None))
            .for_each(|item| counts[item] += 1);
    }
    counts
}

/// After each round, the pods on poorly used nodes gain in value, and so are packed sooner in the next.
fn cheapest(packer: &Packer<'_>, counts: &[u32], rounds: usize, random: &mut Random) -> Purchase {
    let mut values = Vec::from_iter(packer.items.iter().map(|item| item.value));
    let mut best = None::<Purchase>;
    for _ in 0..rounds {
        let Some(purchase) = packer.buy(counts.to_vec(), &values, f64::INFINITY) else { break };
        let mut paid = vec![0.0; values.len()];
        for (offering, load) in &purchase.nodes {
            let held: f64 = load.iter().map(|item| packer.items[*item].value).sum();
            let markup = packer.offerings[*offering].price.per_hour().max(LEAST_PRICE) / held;
            load.iter().for_each(|item| {
                paid[*item] += packer.items[*item].value * markup / f64::from(counts[*item])
            });
        }
        for (value, paid) in values.iter_mut().zip(paid).filter(|(_, paid)| *paid > 0.0) {
            *value = (0.7 * *value + 0.3 * paid) * random.random_range(0.96..1.04);
        }
        if best.as_ref().is_none_or(|best| (purchase.left_out, purchase.price) < (best.left_out, best.price))
        {
            best = Some(purchase);
        }
    }
    best.unwrap_or_default()
}

/// Puts each pod where the packing has it, once the filters agree.
fn confirm<'e>(
    trial: &mut Trial<'e>,
    problem: &Problem<'_, 'e>,
    mut groups: Vec<EquivalenceGroup>,
    mut wanted: Vec<(usize, NodeId)>,
    placements: &mut Placements,
) {
    loop {
        let before = wanted.len();
        wanted.retain(|(class, node)| {
            let fits =
                problem.classes[*class].as_ref().is_some_and(|class| trial.fits(&class.prepared, *node));
            let Some(pod) = groups[*class].pop_if(|_| fits) else { return true };
            trial.place(&pod, *node);
            placements.add(trial, &pod, *node);
            false
        });
        if wanted.len() == before {
            return;
        }
    }
}
