//! Restates what the placement engine says of some pods and nodes as items, bins and shapes.
//!
//! A rule about hostnames becomes a most for each node. For any wider rule, the engine deals each pod to a topology
//! domain before it is packed.

use std::sync::Arc;

use holdfast_model::{Labels, Map, Name, Node, Pod, PodSpec, Resources, well_known};
use holdfast_placement::capacity::{
    EquivalenceGroup, domain_keys, domain_of, has_preferences, relaxations, stand_in,
};
use holdfast_placement::{NodeId, PreparedPod, Trial};

use super::NewNode;
use super::market::Market;
use super::packing::{Bin, Family, Item, LEAST_PRICE, Load, Packer, Shape};
use super::placements::replicas_on;
use super::vector::{Axes, CPU, EXTENDED, MEMORY, Vector};

/// In a cluster of more nodes, none gets more than half of a workload.
const SMALL_CLUSTER: usize = 3;

/// Pods that fit on the same nodes.
pub(super) struct Class<'e> {
    /// With as many of its preferences required as a new node could meet.
    pub(super) prepared: PreparedPod<'e>,
    /// One for each domain.
    items: Vec<usize>,
    domains: Vec<Domain>,
}

/// A topology domain, as two nodes in the trial: one stays empty to ask about, and one holds the pods that are dealt.
struct Domain {
    labels: Labels,
    mask: usize,
    nodes: Option<(NodeId, NodeId)>,
}

/// Some pods, the nodes that they may go to, and the nodes that could be launched for them.
pub(super) struct Problem<'a, 'e> {
    /// `None` for pods that no scheduler would place.
    pub(super) classes: Vec<Option<Class<'e>>>,
    pub(super) packer: Packer<'a>,
    /// One for each of the nodes.
    pub(super) bins: Vec<Bin>,
    /// The class and the mask of each item.
    origins: Vec<(usize, usize)>,
    axes: Axes,
}

impl<'a, 'e> Problem<'a, 'e> {
    /// It leaves the domains' nodes in the trial. `cluster_size` counts the nodes that there are or will be.
    pub(super) fn new(
        trial: &mut Trial<'e>,
        market: &mut Market<'a>,
        groups: &[EquivalenceGroup],
        nodes: &[NodeId],
        cluster_size: usize,
    ) -> Self {
        let classes = Vec::from_iter(groups.iter().map(|group| Class::new(trial, market, &group[0], nodes)));
        let axes = Axes::of(classes.iter().flatten().map(|class| &class.prepared.footprint));
        let bins = nodes
            .iter()
            .map(|id| Bin { room: axes.vector(trial.node_info(*id).free()), most: Vec::new() })
            .collect();
        let packer = Packer {
            offerings: market.offerings,
            limits: market.limits.values().cloned().collect(),
            ..Packer::default()
        };
        let mut problem = Self { classes, packer, bins, origins: Vec::new(), axes };
        (0..groups.len()).for_each(|class| problem.add_items(trial, class, nodes, cluster_size));
        problem.add_exclusions();
        problem.add_shapes(market);
        let mut total = Vector::default();
        for (class, group) in problem.classes.iter().zip(groups) {
            let demand = class.as_ref().map(|class| problem.axes.vector(&class.prepared.footprint));
            total += demand.unwrap_or_default().map(|amount| amount * group.len() as f64);
        }
        problem.set_values(total);
        problem
    }

    fn add_items(&mut self, trial: &mut Trial<'e>, index: usize, nodes: &[NodeId], cluster_size: usize) {
        let Some(class) = &mut self.classes[index] else { return };
        let pod = class.prepared.pod.clone();
        let replicas = trial.store().owner_of(&pod.meta).and_then(|owner| owner.wanted_replicas());
        // A ReplicaSet scales down on its most crowded nodes first, so a spread lasts only where none is crowded.
        let shares = if pod.spec.hard_spread().next().is_some() { (cluster_size / 2).max(2) } else { 2 };
        let replicas = replicas.filter(|_| Self::keeps_replicas_apart(cluster_size));
        let half = replicas.map_or(u32::MAX, |replicas| replicas.div_ceil(shares).max(1) as u32);
        let spreads = pod.spec.hard_spread().filter(|spread| spread.topology_key == well_known::HOSTNAME);
        let skew = spreads.map(|spread| spread.max_skew.clamp(1, u32::MAX.into()) as u32).min();
        let by_rules = if class.prepared.excludes(&class.prepared) { Some(1) } else { skew };
        let local = trial.prepare(&with_local_rules(&pod)).ok();
        let more_on = Vec::from_iter(nodes.iter().map(|id| {
            let is_open = local.as_ref().is_some_and(|local| trial.check_all_but_room(local, *id).is_ok());
            let most = half
                .saturating_sub(replicas_on(trial, &pod, *id) as u32)
                .min(by_rules.map_or(u32::MAX, |_| 1));
            if is_open { most } else { 0 }
        }));
        for Domain { labels, mask, .. } in &class.domains {
            class.items.push(self.origins.len());
            self.origins.push((index, *mask));
            let (demand, most) =
                (self.axes.vector(&class.prepared.footprint), by_rules.unwrap_or(u32::MAX).min(half));
            self.packer.items.push(Item { demand, value: 0.0, most, excludes: Vec::new() });
            for ((bin, id), more) in self.bins.iter_mut().zip(nodes).zip(&more_on) {
                let is_within = trial
                    .node_info(*id)
                    .node
                    .as_ref()
                    .is_some_and(|node| node.meta.labels.contains_all(labels));
                bin.most.push(if is_within { *more } else { 0 });
            }
        }
    }

    fn add_exclusions(&mut self) {
        let classes = || self.classes.iter().flatten();
        let has_rules = |class: &&Class<'_>| {
            let spec = &class.prepared.pod.spec;
            !spec.anti_affinity.required.is_empty() || spec.host_ports().next().is_some()
        };
        for class in classes().filter(has_rules) {
            for other in classes()
                .filter(|other| other.items != class.items && class.prepared.excludes(&other.prepared))
            {
                class.items.iter().for_each(|item| self.packer.items[*item].excludes.extend(&other.items));
                other.items.iter().for_each(|item| self.packer.items[*item].excludes.extend(&class.items));
            }
        }
    }

    fn add_shapes(&mut self, market: &Market<'a>) {
        let masks: holdfast_model::Set<usize> = self.origins.iter().map(|(_, mask)| *mask).collect();
        let mut families = Map::<Vec<bool>, Vec<Shape>>::default();
        let mut takes = Vec::new();
        for (index, offering) in market.offerings.iter().enumerate() {
            takes.clear();
            takes.extend(masks.iter().map(|mask| market.mask(*mask)[index]));
            let Some(pool) = market.limits.get_index_of(&offering.pool).filter(|_| takes.contains(&true))
            else {
                continue;
            };
            if !families.contains_key(&takes) {
                families.insert(takes.clone(), Vec::new());
            }
            let (shapes, room) = (&mut families[&takes], self.axes.vector(&offering.room));
            if !shapes.iter().rev().any(|cheaper| cheaper.pool == pool && cheaper.room.covers(&room)) {
                shapes.push(Shape { offering: index, pool, price: offering.price.per_hour(), room });
            }
        }
        for (takes, mut shapes) in families {
            shapes.sort_by(|a, b| a.price.total_cmp(&b.price));
            let takes = self
                .origins
                .iter()
                .map(|(_, mask)| masks.get_index_of(mask).is_some_and(|at| takes[at]))
                .collect();
            self.packer.families.push(Family { takes, shapes });
        }
    }

    /// Prices CPU and memory as high as they can be without any shape being a bargain, which is the dual of the linear
    /// programme for the total. An extended resource costs what its cheapest shape asks beyond that.
    fn set_values(&mut self, total: Vector) {
        let shapes = || self.packer.families.iter().flat_map(|family| &family.shapes);
        let priced_at = |bytes_per_millicore: f64| {
            let mut units = Vector::default();
            (units.0[CPU], units.0[MEMORY]) = (1.0, 1.0 / bytes_per_millicore);
            let scale = shapes().map(|shape| shape.price / shape.room.dot(&units).max(1.0)).reduce(f64::min);
            units.map(|unit| unit * scale.unwrap_or(0.0))
        };
        let ratios = (0..48).map(|step| 1e5 * 1.2_f64.powi(step));
        let best = ratios.map(priced_at).max_by(|a, b| a.dot(&total).total_cmp(&b.dot(&total)));
        let mut units = best.unwrap_or_default();
        for axis in EXTENDED..units.0.len() {
            let offering = shapes().filter(|shape| shape.room.0[axis] > 0.0);
            let least = offering
                .map(|shape| (shape.price - shape.room.dot(&units)) / shape.room.0[axis])
                .reduce(f64::min);
            units.0[axis] = least.unwrap_or(0.0).max(0.0);
        }
        self.packer.unit_prices = units;
        self.packer.items.iter_mut().for_each(|item| item.value = item.demand.dot(&units).max(LEAST_PRICE));
    }

    /// The item of the pod, which is put into that item's domain. `home` is the node whose domain it would rather keep.
    pub(super) fn deal(
        &self,
        trial: &mut Trial<'e>,
        class: usize,
        pod: &Arc<Pod>,
        home: Option<&Node>,
    ) -> Option<usize> {
        let class = self.classes[class].as_ref()?;
        let load = |domain: &Domain| domain.nodes.map_or(0, |(_, holder)| trial.node_info(holder).pods.len());
        let open = class
            .domains
            .iter()
            .zip(&class.items)
            .filter(|(domain, _)| domain.admits(trial, &class.prepared));
        let is_away =
            |domain: &Domain| !home.is_some_and(|node| node.meta.labels.contains_all(&domain.labels));
        let (domain, item) = open.min_by_key(|(domain, _)| (is_away(domain), load(domain)))?;
        if let Some((_, holder)) = domain.nodes {
            trial.place(&class.like(pod), holder);
        }
        Some(*item)
    }

    /// Whether its pods must be in the trial to be dealt.
    pub(super) fn has_domains(&self, class: usize) -> bool {
        self.classes[class]
            .as_ref()
            .is_some_and(|class| class.domains.iter().any(|domain| domain.nodes.is_some()))
    }

    pub(super) fn keeps_replicas_apart(cluster_size: usize) -> bool {
        cluster_size > SMALL_CLUSTER
    }

    /// About what one of its pods costs.
    pub(super) fn value_of(&self, class: usize) -> f64 {
        self.classes[class]
            .as_ref()
            .map_or(0.0, |class| self.axes.vector(&class.prepared.footprint).dot(&self.packer.unit_prices))
    }

    pub(super) fn class_of(&self, item: usize) -> usize {
        self.origins[item].0
    }

    /// Adds a node for the load to the trial. Of the offerings that would do as well, it takes that in the emptiest zone.
    pub(super) fn launch(
        &self,
        trial: &mut Trial<'e>,
        market: &mut Market<'a>,
        (chosen, load): &(usize, Load),
        name: Name,
    ) -> (NewNode, NodeId) {
        let (offerings, own) = (market.offerings, &market.offerings[*chosen]);
        let is_peer =
            |index: &usize| (&offerings[*index].pool, offerings[*index].price) == (&own.pool, own.price);
        let peers =
            (0..*chosen).rev().take_while(is_peer).chain((*chosen..offerings.len()).take_while(is_peer));
        let twins = peers.filter(|index| {
            offerings[*index].room == own.room
                && load.iter().all(|item| market.mask(self.origins[*item].1)[*index])
        });
        let spent = |index: &usize| {
            market.zones.get(&offerings[*index].template.node.zone().cloned()).copied().unwrap_or(0.0)
        };
        let offering = twins.min_by(|a, b| spent(a).total_cmp(&spent(b)).then(a.cmp(b))).unwrap_or(*chosen);
        let mut requests = Resources::default();
        let classes = load.iter().filter_map(|item| self.classes[self.class_of(*item)].as_ref());
        classes.for_each(|class| requests.add(&class.prepared.footprint));
        let id = offerings[offering].template.launch(trial, &name, None);
        (NewNode { name, offering, requests }, id)
    }
}

impl<'e> Class<'e> {
    fn new(trial: &mut Trial<'e>, market: &mut Market<'_>, pod: &Arc<Pod>, nodes: &[NodeId]) -> Option<Self> {
        let mut last = None;
        for form in if has_preferences(&pod.spec) { relaxations(pod) } else { vec![pod.clone()] } {
            let prepared = trial.prepare(&form).ok()?;
            let domains = domains_for(trial, market, &prepared, nodes);
            let is_met =
                |domain: &Domain| market.mask(domain.mask).contains(&true) && domain.admits(trial, &prepared);
            let can_be_met = domains.iter().any(is_met);
            last = Some(Self { prepared, items: Vec::new(), domains });
            if can_be_met {
                break;
            }
        }
        last
    }

    /// The pod with the class's preferences required.
    fn like(&self, pod: &Arc<Pod>) -> Arc<Pod> {
        match has_preferences(&pod.spec) {
            true => Arc::new(Pod { spec: self.prepared.pod.spec.clone(), ..Pod::clone(pod) }),
            false => pod.clone(),
        }
    }
}

impl Domain {
    fn admits<'e>(&self, trial: &Trial<'e>, prepared: &PreparedPod<'e>) -> bool {
        self.nodes.is_none_or(|(empty, _)| trial.fits(prepared, empty))
    }
}

fn domains_for<'e>(
    trial: &mut Trial<'e>,
    market: &mut Market<'_>,
    prepared: &PreparedPod<'e>,
    nodes: &[NodeId],
) -> Vec<Domain> {
    let spec = &prepared.pod.spec;
    let (mask, keys) = (market.mask_for(prepared), domain_keys(spec));
    // A new node has no pod that it could join.
    let joins_a_pod = spec.affinity.required.iter().any(|term| term.topology_key == well_known::HOSTNAME);
    let mask = if joins_a_pod { market.nothing() } else { mask };
    if keys.is_empty() {
        return vec![Domain { labels: Labels::default(), mask, nodes: None }];
    }
    let mut samples = Map::<Labels, (usize, Node)>::default();
    for (domain, mask) in market.domains_of(mask, &keys) {
        let first = market.mask(mask).iter().position(|is_in| *is_in);
        samples.extend(first.map(|first| (domain, (mask, market.offerings[first].template.node.clone()))));
    }
    for node in
        nodes.iter().filter_map(|id| trial.node_info(*id).node.as_ref()).filter(|node| prepared.accepts(node))
    {
        samples.entry(domain_of(node, &keys)).or_insert_with(|| (market.nothing(), Node::clone(node)));
    }
    let domain = |(labels, (mask, sample)): (Labels, (usize, Node))| {
        let nodes = ["empty", "holder"].map(|role| stand_in(trial, &sample, role, &prepared.footprint));
        Domain { labels, mask, nodes: Some(nodes.into()) }
    };
    samples.into_iter().map(domain).collect()
}

/// The pod without the rules that dealing sees to.
fn with_local_rules(pod: &Arc<Pod>) -> Arc<Pod> {
    if domain_keys(&pod.spec).is_empty() {
        return pod.clone();
    }
    let mut spec = PodSpec::clone(&pod.spec);
    spec.spread.retain(|spread| spread.topology_key == well_known::HOSTNAME);
    for terms in [&mut spec.affinity.required, &mut spec.anti_affinity.required] {
        terms.retain(|term| term.topology_key == well_known::HOSTNAME);
    }
    Arc::new(Pod { spec: Arc::new(spec), ..Pod::clone(pod) })
}
