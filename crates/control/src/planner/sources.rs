//! Whether a node may be drained for a saving, and how its pods would be moved.

use std::sync::Arc;

use holdfast_model::catalog::Price;
use holdfast_model::karpenter::{CAPACITY_TYPE, CONSOLIDATING, RESERVED};
use holdfast_model::{Key, Node, Taint, Time};

use super::Rounds;
use crate::autoscaler::{UnremovableReason, check_drain_rules};
use crate::context::LoopContext;
use crate::disruption::{Assessor, MAX_BATCH, Objection, Plan};
use crate::gate::Allowances;

/// A node that could go.
#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) node: Arc<Node>,
    pub(crate) price: Price,
    /// For each pod that would be evicted.
    pub(crate) plans: Vec<Plan>,
    /// The last plan had it go.
    pub(crate) was_chosen: bool,
}

/// Why a node is not drained.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Blocker {
    #[error("it is annotated karpenter.sh/do-not-disrupt, or scale-down-disabled")]
    Annotated,
    #[error("it is cordoned or not Ready")]
    Unavailable,
    #[error("it is a capacity reservation, which is paid for in any case")]
    Reserved,
    #[error("its last move was given up")]
    BackedOff(Time),
    #[error("two of its moves were given up after evictions, so it goes only once it is empty")]
    RuledOut,
    #[error("it is not empty, and its NodePool asks for WhenEmpty")]
    NotEmpty,
    #[error("the InstanceCatalog has no price for it")]
    NoPrice,
    #[error("pod {0} is annotated karpenter.sh/do-not-disrupt")]
    DoNotDisrupt(Key, Option<Time>),
    #[error("pod {0} tolerates every taint, and so could come straight back")]
    WouldReturn(Key),
    #[error("pod {0} is under more than one PodDisruptionBudget, so the API will not evict it")]
    TwoBudgets(Key),
    #[error("pod {0} {1}")]
    Objection(Key, Objection),
    #[error("{0}")]
    DrainRules(UnremovableReason),
}

/// Judges nodes as the view shows them.
pub(crate) struct SourceFinder<'a> {
    context: &'a LoopContext,
    pub(crate) assessor: Assessor<'a>,
    allowances: Allowances<'a>,
}

impl Blocker {
    /// When it may end without any change in the cluster.
    pub(crate) fn until(&self) -> Option<Time> {
        match self {
            Self::BackedOff(until) => Some(*until),
            Self::DoNotDisrupt(_, until) => *until,
            Self::Objection(_, objection) => objection.until(),
            Self::DrainRules(reason) => reason.until(),
            _ => None,
        }
    }
}

impl<'a> SourceFinder<'a> {
    pub(crate) fn new(context: &'a LoopContext) -> Self {
        let allowances = Allowances::new(&context.gate, context.settings.behaviour.gate.budget_counting);
        Self { context, assessor: Assessor::of(context), allowances }
    }

    /// The node as a source, if its drain could begin now and would not have to stand and wait.
    pub(crate) fn source(
        &mut self,
        node: &Arc<Node>,
        price: Price,
        rounds: &Rounds,
    ) -> Result<Source, Blocker> {
        let (plans, store) = (self.plans_for(node)?, self.context.view.store());
        // Whoever has cordoned it decides when its pods go.
        if !node.is_ready() || (node.is_cordoned() && !plans.is_empty()) {
            return Err(Blocker::Unavailable);
        } else if node.meta.labels.get(CAPACITY_TYPE).is_some_and(|kind| kind == RESERVED) {
            return Err(Blocker::Reserved);
        } else if !plans.is_empty() && rounds.is_ruled_out(node.meta.name()) {
            return Err(Blocker::RuledOut);
        }
        for Plan { pod, .. } in &plans {
            let objection = |objection| Blocker::Objection(pod.meta.key.clone(), objection);
            self.assessor.check_replicas(pod, MAX_BATCH).map_err(objection)?;
            match self.allowances.overdrafts(store, std::slice::from_ref(pod)).concat() {
                _ if store.budgets_of(pod).count() > 1 => {
                    return Err(Blocker::TwoBudgets(pod.meta.key.clone()));
                }
                spent if !spent.is_empty() => return Err(objection(Objection::Budgets(spent))),
                _ => {}
            }
        }
        Ok(Source {
            node: node.clone(),
            price,
            plans,
            was_chosen: rounds.unneeded_since(node.meta.name()).is_some(),
        })
    }

    /// A plan for each pod that is still to be evicted.
    pub(crate) fn plans_for(&mut self, node: &Node) -> Result<Vec<Plan>, Blocker> {
        let LoopContext { now, settings, view, .. } = self.context;
        if node.do_not_disrupt || node.is_scale_down_disabled {
            return Err(Blocker::Annotated);
        }
        let on_node =
            view.engine.pods_on(node.meta.name()).iter().filter(|own| own.lives_on(node.meta.name()));
        let mut pods = Vec::from_iter(on_node.map(|pod_info| pod_info.pod.clone()));
        pods.sort_by(|a, b| a.meta.key.cmp(&b.meta.key));
        if let Some(pod) = pods.iter().find(|pod| pod.blocks_disruption(*now)) {
            return Err(Blocker::DoNotDisrupt(pod.meta.key.clone(), pod.disruptable_from()));
        }
        pods.retain(|pod| pod.is_active() && !pod.goes_with_its_node());
        if let Some(pod) =
            pods.iter().find(|pod| Taint::no_schedule(CONSOLIDATING).is_tolerated(&pod.spec.tolerations))
        {
            return Err(Blocker::WouldReturn(pod.meta.key.clone()));
        }
        check_drain_rules(*now, view.store(), settings, node, &pods).map_err(Blocker::DrainRules)?;
        let assess = |pod: &_| {
            self.assessor
                .assess(pod, None)
                .map_err(|objection| Blocker::Objection(pod.meta.key.clone(), objection))
        };
        pods.iter().map(assess).collect()
    }
}
