//! Karpenter's scheduler: first fit, largest pod first, on the nodes that there are and then on new NodeClaims.
//!
//! A new NodeClaim is a set of offerings, which narrows with each pod. It takes pods until its largest offering is full,
//! whatever that costs.

use std::cmp::Reverse;
use std::rc::Rc;
use std::sync::Arc;

use holdfast_model::karpenter::NodePool;
use holdfast_model::{Labels, Map, Name, Node, Pod, Random, Resource, Resources, Set};
use holdfast_placement::capacity::{
    Fleet, Limits, NodeRules, Offering, domain_keys, domain_of, has_preferences, relaxations, stand_in,
};
use holdfast_placement::{NodeId, PreparedPod, Trial};
use rand::seq::SliceRandom;

/// A NodeClaim that a simulation would create.
pub(super) struct NewClaim {
    /// Cheapest first.
    pub(super) options: Vec<usize>,
    pub(super) requests: Resources,
    pods: usize,
    name: Name,
    /// The offering that its node in the trial looks like.
    sample: Option<usize>,
}

/// Where the pods of a simulation would go.
#[derive(Default)]
pub(super) struct Results {
    pub(super) claims: Vec<NewClaim>,
    /// The nodes that get a pod, whether or not they have started.
    pub(super) nominated: Set<Name>,
    /// The pods that fit nowhere, or only on a node that has yet to start.
    pub(super) unsure: Vec<Arc<Pod>>,
}

/// One simulation.
pub(super) struct Scheduler<'a, 'e> {
    trial: Trial<'e>,
    offerings: &'a [Offering],
    /// The nodes that have started come first.
    existing: Vec<NodeId>,
    started: usize,
    limits: Map<Name, Limits>,
    is_in_stock: &'a dyn Fn(&Offering) -> bool,
    accepted: Map<NodeRules, Rc<[bool]>>,
    /// The masks and keys whose domains are in the trial.
    known_domains: Set<(NodeRules, Vec<Name>)>,
    /// The most of each resource that any offering has.
    largest: Resources,
    random: &'a mut Random,
    results: Results,
}

impl<'a, 'e> Scheduler<'a, 'e> {
    /// The nodes that are leaving take no pods, and nor do the `candidates`.
    pub(super) fn new(
        mut trial: Trial<'e>,
        (fleet, candidates): (&Fleet, &[&Name]),
        offerings: &'a [Offering],
        is_in_stock: &'a dyn Fn(&Offering) -> bool,
        random: &'a mut Random,
    ) -> Self {
        let unready = fleet.machines().filter(|machine| machine.is_leaving() || !machine.is_initialized());
        let closed: Set<&Name> =
            unready.map(|machine| machine.name()).chain(candidates.iter().copied()).collect();
        let mut existing = trial.node_ids().to_vec();
        existing.retain(|id| !closed.contains(&trial.node_info(*id).name));
        existing.sort_by(|a, b| trial.node_info(*a).name.cmp(&trial.node_info(*b).name));
        let started = existing.len();
        for (machine, template) in fleet.starting(&trial) {
            existing.push(template.launch(&mut trial, machine.name(), None));
        }
        let limits =
            |pool: &Arc<NodePool>| (pool.meta.name().clone(), fleet.limits_without(pool, candidates));
        let (limits, mut largest) = (trial.store().all().map(limits).collect(), Resources::default());
        offerings.iter().for_each(|offering| largest.raise_to(&offering.template.node.allocatable));
        let (accepted, known_domains, results) = Default::default();
        Self {
            trial,
            offerings,
            existing,
            started,
            limits,
            is_in_stock,
            accepted,
            known_domains,
            largest,
            random,
            results,
        }
    }

    pub(super) fn solve(mut self, mut pods: Vec<Arc<Pod>>) -> Results {
        pods.iter().for_each(|pod| self.trial.remove(pod.uid()));
        pods.sort_by_cached_key(|pod| {
            let size = [Resource::Cpu, Resource::Memory].map(|resource| pod.footprint().amount(&resource));
            (Reverse(size), pod.meta.created, pod.uid().clone())
        });
        loop {
            let before = pods.len();
            pods.retain(|pod| match has_preferences(&pod.spec) {
                true => !relaxations(pod).iter().any(|form| self.add(form)),
                false => !self.add(pod),
            });
            if pods.len() == before {
                self.results.unsure.extend(pods);
                return self.results;
            }
        }
    }

    fn add(&mut self, pod: &Arc<Pod>) -> bool {
        let Ok(prepared) = self.trial.prepare(pod) else { return false };
        let (accepted, keys) = (self.accepted_by(&prepared), domain_keys(&pod.spec));
        if pod.spec.hard_spread().next().is_some()
            && self.known_domains.insert((prepared.node_rules(), keys.clone()))
        {
            // It spreads over the domains that it could launch in, and a new node is always one more host.
            for (_, options) in self.by_domain((0..accepted.len()).filter(|index| accepted[*index]), &keys) {
                stand_in(
                    &mut self.trial,
                    &self.offerings[options[0]].template.node,
                    "empty",
                    &Resources::NONE,
                );
            }
        }
        let filter = self.trial.fast_filter(&prepared);
        if let Some(at) = self.existing.iter().position(|id| filter.passes(*id)) {
            self.trial.place(pod, self.existing[at]);
            self.results.nominated.insert(self.trial.node_info(self.existing[at]).name.clone());
            self.results.unsure.extend((at >= self.started).then(|| pod.clone()));
            return true;
        }
        let mut claims = std::mem::take(&mut self.results.claims);
        claims.sort_by_key(|claim| claim.pods);
        let is_added = claims.iter_mut().any(|claim| self.add_to(claim, &prepared, &accepted, &keys))
            || self
                .new_claim(claims.len(), &prepared, &accepted, &keys)
                .map(|claim| claims.push(claim))
                .is_some();
        self.results.claims = claims;
        is_added
    }

    fn accepted_by(&mut self, prepared: &PreparedPod<'e>) -> Rc<[bool]> {
        let accepts =
            |offering: &Offering| (self.is_in_stock)(offering) && prepared.accepts(&offering.template.node);
        self.accepted
            .entry(prepared.node_rules())
            .or_insert_with(|| self.offerings.iter().map(accepts).collect())
            .clone()
    }

    fn by_domain(&self, options: impl Iterator<Item = usize>, keys: &[Name]) -> Map<Labels, Vec<usize>> {
        let mut domains = Map::<Labels, Vec<usize>>::default();
        options.for_each(|index| {
            domains.entry(domain_of(&self.offerings[index].template.node, keys)).or_default().push(index)
        });
        domains
    }

    /// From the first pool that works. Prices are not compared between pools.
    fn new_claim(
        &mut self,
        number: usize,
        prepared: &PreparedPod<'e>,
        accepted: &[bool],
        keys: &[Name],
    ) -> Option<NewClaim> {
        let offerings = self.offerings;
        let all = Vec::from_iter(0..offerings.len());
        all.chunk_by(|a, b| offerings[*a].pool == offerings[*b].pool).find_map(|of_pool| {
            let (pool, size) =
                (&offerings[of_pool[0]].pool, |index: &usize| offerings[*index].template.node.size());
            let limits = self.limits.get(pool)?;
            let options = of_pool.iter().copied().filter(|index| limits.allow(size(index))).collect();
            let name = format!("new claim {number}").into();
            let mut claim = NewClaim { options, requests: Resources::default(), pods: 0, name, sample: None };
            self.add_to(&mut claim, prepared, accepted, keys).then(|| {
                let mut largest = Resources::default();
                claim.options.iter().for_each(|index| largest.raise_to(size(index)));
                self.limits[pool].take(&largest);
                claim
            })
        })
    }

    fn add_to(
        &mut self,
        claim: &mut NewClaim,
        prepared: &PreparedPod<'e>,
        accepted: &[bool],
        keys: &[Name],
    ) -> bool {
        let mut requests = claim.requests.clone();
        requests.add(&prepared.footprint);
        let options = claim
            .options
            .iter()
            .copied()
            .filter(|index| accepted[*index] && self.offerings[*index].holds(&requests));
        let mut domains = match keys {
            [] => vec![options.collect::<Vec<_>>()],
            _ => self.by_domain(options, keys).into_values().collect(),
        };
        domains.shuffle(self.random);
        for options in domains.into_iter().filter(|options| !options.is_empty()) {
            let sample = claim
                .sample
                .filter(|sample| options.binary_search(sample).is_ok())
                .unwrap_or(options[options.len() - 1]);
            let node = || Node {
                allocatable: self.largest.clone(),
                ..self.offerings[sample].template.node_named(&claim.name, None)
            };
            let placed = self.trial.attempt(|trial| {
                let known = trial.node_id(&claim.name).filter(|_| claim.sample == Some(sample));
                let id = known.unwrap_or_else(|| trial.put_node(Arc::new(node())));
                trial.check_all_but_room(prepared, id).map(|()| trial.place(&prepared.pod, id))
            });
            if placed.is_ok() {
                (claim.options, claim.requests, claim.sample, claim.pods) =
                    (options, requests, Some(sample), claim.pods + 1);
                return true;
            }
        }
        false
    }
}
