//! What may be launched just now, and for which pods.

use std::rc::Rc;

use holdfast_model::{Labels, Map, Name, Node, Set};
use holdfast_placement::PreparedPod;
use holdfast_placement::capacity::{Limits, NodeRules, Offering, domain_of};

/// For each offering, whether it may be launched for some pod.
pub(super) type Mask = Rc<[bool]>;

/// Topology domains, each with the mask of the offerings in it.
type Domains = Vec<(Labels, usize)>;

/// The offerings, and the limits on them.
pub(crate) struct Market<'a> {
    /// The pools of higher weight are first, and each pool's cheapest.
    pub(crate) offerings: &'a [Offering],
    /// What each pool may still add.
    pub(super) limits: Map<Name, Limits>,
    /// The pools whose nodes are another's to launch.
    closed: Set<Name>,
    in_stock: Vec<bool>,
    /// By zone, the price of what runs there or is planned.
    pub(super) zones: Map<Option<Name>, f64>,
    accepted: Map<NodeRules, usize>,
    masks: Set<Mask>,
    /// By a mask and the topology keys.
    domains: Map<(usize, Vec<Name>), Domains>,
    by_weight: Map<(usize, u32), usize>,
}

impl<'a> Market<'a> {
    pub(crate) fn new(
        offerings: &'a [Offering],
        limits: Map<Name, Limits>,
        closed: Set<Name>,
        is_in_stock: impl Fn(&Offering) -> bool,
    ) -> Self {
        let is_allowed = |offering: &Offering| {
            limits.get(&offering.pool).is_some_and(|limits| limits.allow(offering.template.node.size()))
        };
        let in_stock =
            offerings.iter().map(|offering| is_allowed(offering) && is_in_stock(offering)).collect();
        let (zones, accepted, masks, domains, by_weight) = Default::default();
        Self { offerings, limits, closed, in_stock, zones, accepted, masks, domains, by_weight }
    }

    /// Leaves the pools of less weight to another. It comes before any mask is asked for.
    pub(crate) fn close_below(&mut self, weight: u32) {
        let lesser = self.offerings.iter().filter(|offering| offering.weight < weight);
        self.closed.extend(lesser.map(|offering| offering.pool.clone()));
    }

    /// Counts a node that runs, so that new ones go to the other zones first.
    pub(crate) fn count(&mut self, node: &Node, price: f64) {
        *self.zones.entry(node.zone().cloned()).or_default() += price;
    }

    /// Counts a node that a plan adds.
    pub(super) fn take(&mut self, offering: usize) {
        let Offering { pool, price, template, .. } = &self.offerings[offering];
        self.limits.entry(pool.clone()).or_default().take(template.node.size());
        self.count(&template.node, price.per_hour());
    }

    /// Whether the pool's limits have room for any node at all.
    pub(crate) fn can_grow(&self, pool: &Name) -> bool {
        let mut own = self.offerings.iter().filter(|offering| offering.pool == *pool);
        self.limits
            .get(pool)
            .is_some_and(|limits| own.any(|offering| limits.allow(offering.template.node.size())))
    }

    /// Why no node can be launched for the pod. `None` if one can, if only by another.
    pub(crate) fn refusal(&self, prepared: &PreparedPod<'_>) -> Option<String> {
        let suits = |offering: &Offering| {
            offering.holds(&prepared.footprint) && prepared.accepts(&offering.template.node)
        };
        let suitable = self.offerings.iter().zip(&self.in_stock).filter(|(offering, _)| suits(offering));
        let mut why = "no NodePool has an instance type that it accepts and fits on".to_owned();
        for (Offering { pool, template, .. }, is_in_stock) in suitable.rev() {
            why = match self.limits.get(pool).is_some_and(|limits| limits.allow(template.node.size())) {
                true if *is_in_stock => return None,
                true => format!("the instance types that NodePool {pool} has for it are out of stock"),
                false => format!("the spec.limits of NodePool {pool} have no room for its node"),
            };
        }
        Some(why)
    }

    pub(super) fn mask(&self, index: usize) -> &Mask {
        &self.masks[index]
    }

    /// The offerings that the pod accepts, of the pools with the highest weight that could hold it.
    pub(super) fn mask_for(&mut self, prepared: &PreparedPod<'_>) -> usize {
        let offerings = self.offerings;
        let accepted = *self.accepted.entry(prepared.node_rules()).or_insert_with(|| {
            let accepts = |(offering, is_in_stock): (&Offering, &bool)| {
                *is_in_stock && prepared.accepts(&offering.template.node)
            };
            self.masks.insert_full(offerings.iter().zip(&self.in_stock).map(accepts).collect()).0
        });
        let mask = self.masks[accepted].clone();
        let first = offerings
            .iter()
            .zip(&*mask)
            .find(|(offering, is_accepted)| **is_accepted && offering.holds(&prepared.footprint));
        let weight = first.map_or(u32::MAX, |(offering, _)| offering.weight);
        *self.by_weight.entry((accepted, weight)).or_insert_with(|| {
            let is_open =
                |offering: &Offering| offering.weight == weight && !self.closed.contains(&offering.pool);
            let narrowed =
                offerings.iter().zip(&*mask).map(|(offering, is_accepted)| *is_accepted && is_open(offering));
            self.masks.insert_full(narrowed.collect()).0
        })
    }

    /// The domains that the mask's offerings are in, each with its own mask.
    pub(super) fn domains_of(&mut self, mask: usize, keys: &[Name]) -> Domains {
        let find = || {
            let mut domains = Map::<Labels, Vec<bool>>::default();
            for (index, offering) in
                self.offerings.iter().enumerate().filter(|(index, _)| self.masks[mask][*index])
            {
                let domain = domains.entry(domain_of(&offering.template.node, keys));
                domain.or_insert_with(|| vec![false; self.offerings.len()])[index] = true;
            }
            domains.into_iter().map(|(domain, own)| (domain, self.masks.insert_full(own.into()).0)).collect()
        };
        self.domains.entry((mask, keys.to_vec())).or_insert_with(find).clone()
    }

    pub(super) fn nothing(&mut self) -> usize {
        self.masks.insert_full(vec![false; self.offerings.len()].into()).0
    }
}
