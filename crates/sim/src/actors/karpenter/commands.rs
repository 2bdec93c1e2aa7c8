//! Karpenter's methods of disruption, in the order in which it tries them: emptiness, drift, several nodes, one node.

use holdfast_model::catalog::{Price, is_spot};
use holdfast_model::karpenter::{ConsolidationPolicy, DisruptionReason};
use holdfast_model::well_known::INSTANCE_TYPE;
use holdfast_model::{Map, Name, Time};
use holdfast_placement::capacity::Fleet;

use super::candidates::Candidate;
use super::scheduling::NewClaim;
use super::{Context, Karpenter};

const MAX_NODES_AT_ONCE: usize = 100;
/// Under `Balanced`, the share of its pool's price that a move saves must be at least this of its share of the cost.
const BALANCE: f64 = 0.5;

/// Nodes to disrupt, and the NodeClaims that must start first.
pub(super) struct Command {
    pub(super) reason: DisruptionReason,
    pub(super) candidates: Vec<Candidate>,
    pub(super) replacements: Vec<NewClaim>,
}

/// One look at the cluster.
pub(super) struct Methods<'a> {
    pub(super) karpenter: &'a mut Karpenter,
    pub(super) cx: &'a mut Context,
    pub(super) fleet: &'a Fleet,
    pub(super) candidates: &'a [Candidate],
}

/// The first of the candidates that their pools' budgets allow together.
pub(super) fn within_budgets<'c>(
    now: Time,
    fleet: &Fleet,
    reason: DisruptionReason,
    candidates: impl IntoIterator<Item = &'c Candidate>,
) -> Vec<Candidate> {
    let mut left = Map::<Name, usize>::default();
    let is_allowed = |candidate: &&Candidate| {
        let left = left
            .entry(candidate.pool.meta.name().clone())
            .or_insert_with(|| fleet.disruptions_left(now, &candidate.pool, reason));
        std::mem::replace(left, left.saturating_sub(1)) > 0
    };
    candidates.into_iter().filter(is_allowed).cloned().collect()
}

impl Methods<'_> {
    pub(super) fn first_command(&mut self) -> Option<Command> {
        self.emptiness().or_else(|| self.drift()).or_else(|| self.consolidation())
    }

    fn allowed<'c>(
        &self,
        reason: DisruptionReason,
        candidates: impl IntoIterator<Item = &'c Candidate>,
    ) -> Vec<Candidate> {
        within_budgets(self.cx.now(), self.fleet, reason, candidates)
    }

    fn emptiness(&self) -> Option<Command> {
        let empty = self
            .candidates
            .iter()
            .filter(|candidate| candidate.consolidation.is_some() && candidate.is_empty());
        let (reason, replacements) = (DisruptionReason::Empty, Vec::new());
        Some(Command { reason, candidates: self.allowed(reason, empty), replacements })
            .filter(|command| !command.candidates.is_empty())
    }

    /// One node, at any price and with any number of replacements.
    fn drift(&mut self) -> Option<Command> {
        let mut drifted =
            Vec::from_iter(self.candidates.iter().filter(|candidate| candidate.claim.drift.is_some()));
        let since = |candidate: &Candidate| {
            self.karpenter.claims.get(candidate.claim.meta.name()).and_then(|state| state.drifted_since)
        };
        drifted.sort_by_key(|candidate| (!candidate.is_empty(), since(candidate)));
        drifted.into_iter().find_map(|candidate| {
            let candidates = Some(self.allowed(DisruptionReason::Drifted, [candidate]))
                .filter(|allowed| !allowed.is_empty())?;
            let replacements = self.replacements_for(&candidates)?;
            Some(Command { reason: DisruptionReason::Drifted, candidates, replacements })
        })
    }

    /// The longest prefix of the sorted candidates that a binary search finds, or else the first single one.
    fn consolidation(&mut self) -> Option<Command> {
        let reason = DisruptionReason::Underutilized;
        let may_go = |candidate: &&Candidate| {
            !candidate.is_empty()
                && candidate.consolidation.is_some_and(|own| own.policy != ConsolidationPolicy::WhenEmpty)
        };
        if self.cx.premises.spares_underutilized && self.candidates.iter().any(|candidate| may_go(&candidate))
        {
            let message = "Without prices, Karpenter is taken to consolidate only the nodes that are empty";
            self.cx.remarks.assume(holdfast_protocol::Topic::Controller, message);
            return None;
        }
        let mut sorted = Vec::from_iter(self.candidates.iter().filter(may_go));
        if self.cx.api.settings().actors.karpenter_ranks_by_price {
            sorted.sort_by(|a, b| (b.price.per_hour() / b.cost).total_cmp(&(a.price.per_hour() / a.cost)));
        } else {
            sorted.sort_by(|a, b| a.cost.total_cmp(&b.cost));
        }
        let allowed = self.allowed(reason, sorted.iter().copied());
        let (mut least, mut most, mut found) = (2, allowed.len().min(MAX_NODES_AT_ONCE), None);
        while least <= most {
            let count = least.midpoint(most);
            match self.consolidate(&allowed[..count]) {
                Some(command) => (least, found) = (count + 1, Some(command)),
                None => most = count - 1,
            }
        }
        let has_budget = |candidate: &&Candidate| {
            allowed.iter().any(|other| other.pool.meta.key == candidate.pool.meta.key)
        };
        found.or_else(|| {
            sorted
                .into_iter()
                .filter(has_budget)
                .find_map(|candidate| self.consolidate(std::slice::from_ref(candidate)))
        })
    }

    /// `None` unless all their pods would find a node.
    fn replacements_for(&mut self, candidates: &[Candidate]) -> Option<Vec<NewClaim>> {
        let names = Vec::from_iter(candidates.iter().map(Candidate::name));
        let results = self.karpenter.simulate(self.cx, self.fleet, &names);
        let is_theirs = |pod: &std::sync::Arc<holdfast_model::Pod>| {
            pod.node.as_ref().is_some_and(|node| names.contains(&node))
        };
        (!results.unsure.iter().any(is_theirs)).then_some(results.claims)
    }

    /// With no new node, or with one that is cheaper.
    pub(super) fn consolidate(&mut self, candidates: &[Candidate]) -> Option<Command> {
        let mut replacements = self.replacements_for(candidates).filter(|claims| claims.len() <= 1)?;
        let (offerings, before) =
            (self.karpenter.offerings(), candidates.iter().map(|candidate| candidate.price).sum::<Price>());
        let mut after = Price::default();
        if let [NewClaim { options, .. }] = &mut replacements[..] {
            if candidates.iter().all(|own| is_spot(&own.node.meta.labels))
                && options.iter().any(|index| is_spot(offerings[*index].labels()))
            {
                return None;
            }
            options.retain(|index| offerings[*index].price < before);
            // Several nodes are not replaced by one like any of them, which the next command would find cheaper to keep.
            let is_among_options = |own: &&Candidate| {
                options.iter().any(|index| {
                    offerings[*index].labels().get(INSTANCE_TYPE) == own.node.meta.labels.get(INSTANCE_TYPE)
                })
            };
            let limit = candidates
                .iter()
                .filter(|_| candidates.len() > 1)
                .filter(is_among_options)
                .map(|own| own.price)
                .min();
            options.retain(|index| limit.is_none_or(|limit| offerings[*index].price < limit));
            after = offerings[*options.first()?].price;
        }
        self.is_balanced(candidates, before.per_hour() - after.per_hour()).then(|| Command {
            reason: DisruptionReason::Underutilized,
            candidates: candidates.to_vec(),
            replacements,
        })
    }

    fn is_balanced(&self, candidates: &[Candidate], saving: f64) -> bool {
        let asks = |candidate: &&Candidate| {
            candidate.consolidation.is_some_and(|own| own.policy == ConsolidationPolicy::Balanced)
        };
        candidates.iter().filter(asks).all(|Candidate { pool, .. }| {
            let members = || self.candidates.iter().filter(|other| other.pool.meta.key == pool.meta.key);
            let price: f64 = members().map(|member| member.price.per_hour()).sum();
            let share_of_cost = candidates.iter().map(|own| own.cost).sum::<f64>()
                / members().map(|member| member.cost).sum::<f64>();
            saving / price >= BALANCE * share_of_cost
        })
    }
}
