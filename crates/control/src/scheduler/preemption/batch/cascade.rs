//! Counts what the victims' replacements will preempt in turn.
//!
//! A victim of high priority can look cheap, as when no budget covers it, and yet only hand the need for room on to its
//! replacement. And a victim of low priority can look dear, though the replacements of the others will preempt it anyway.
//! So plans are made on other terms too, and each is played to its end.

use std::collections::BTreeMap;
use std::sync::Arc;

use holdfast_model::{Map, Pod, Uid};

use super::plan::{Plan, Terms, Victims};
use super::{BatchPlanner, Class};
use crate::disruption::replacement;
use crate::scheduler::preemption::cost::Cost;
use crate::scheduler::preemption::replacements::is_replaced_elsewhere;

/// For how many priorities a plan is made in which that one is the highest among the victims.
const MAX_LEVELS: usize = 3;

/// By priority and owner, one of the victims and their number.
type Replaced = BTreeMap<i32, Map<Uid, (Arc<Pod>, usize)>>;

impl BatchPlanner<'_, '_, '_> {
    pub(super) fn cheapest_with_cascades(&mut self) -> Option<Plan> {
        let mut best = self.cheapest(Terms::NONE)?;
        let (own, mut least) = (best.cost().priorities, self.cost_with_cascade(&best));
        let has_cascade = least.priorities != own;
        let levels = self.levels.iter().copied().filter(|level| has_cascade && Some(level) <= own.first());
        for level in Vec::from_iter(levels.take(MAX_LEVELS)) {
            let Some(plan) = self.cheapest(Terms { ceiling: level.saturating_add(1), lost_below: level })
            else {
                break;
            };
            let cost = self.cost_with_cascade(&plan);
            if cost < least && plan.placed() >= best.placed() {
                (best, least) = (plan, cost);
            }
        }
        Some(best)
    }

    fn cost_with_cascade(&mut self, plan: &Plan) -> Cost {
        let (mut plan, mut replaced, classes) = (plan.clone(), Replaced::new(), self.classes.len());

        note_replaced(&mut replaced, self.settle(&mut plan));
        while let Some((_, owners)) =
            replaced.pop_last().filter(|(level, _)| self.trial.has_pods_below(*level))
        {
            for (victim, count) in owners.into_values() {
                let replacement = Arc::new(replacement::at_present_size(self.trial.store(), &victim));
                if let Ok(prepared) = self.trial.prepare(&replacement) {
                    self.classes.push(Class::new(prepared, count));
                    self.add_greedily(&mut plan, self.classes.len() - 1, count);
                }
            }
            note_replaced(&mut replaced, self.settle(&mut plan));
        }
        self.classes.truncate(classes);
        plan.cost()
    }
}

fn note_replaced(replaced: &mut Replaced, victims: Victims) {
    let pods = victims.iter().map(|victim| &victim.entry.pod);
    for pod in pods.filter(|pod| is_replaced_elsewhere(pod) && pod.spec.may_preempt != Some(false)) {
        if let Some(owner) = &pod.meta.owner {
            replaced
                .entry(pod.priority())
                .or_default()
                .entry(owner.uid.clone())
                .or_insert((pod.clone(), 0))
                .1 += 1;
        }
    }
}
