//! For how long each budget has held drains up, and why.

use std::time::Duration;

use holdfast_model::{Budget, Key, Map, Name, Set, Time};

use super::blockers::{pod_problem, why_none_to_spare};
use super::{Attempt, Drains};
use crate::actors::Context;
use crate::api::EvictionRefusal;

/// The time in which one budget refused the evictions of some drain.
#[derive(Default)]
pub(crate) struct BudgetHold {
    pub(crate) nodes: Set<Name>,
    /// By cause.
    pub(crate) waits: Map<String, Duration>,
    /// Since when and why it refuses, while it does.
    current: Option<(Time, String)>,
}

/// It names no pod, so that the waits for one replacement after another add up.
fn cause_of_hold(cx: &Context, budget: &Budget) -> String {
    match why_none_to_spare(cx, budget) {
        (_, Some(pod)) => format!("each eviction waits while a pod {}", pod_problem(pod)),
        (gist, None) => gist,
    }
}

impl Drains {
    /// Must follow each round of evictions.
    pub(super) fn note_holds(&mut self, cx: &Context) {
        for hold in self.holds.values_mut() {
            if let Some((since, cause)) = hold.current.take() {
                *hold.waits.entry(cause).or_default() += cx.now().since(since);
            }
        }
        for (node, drain) in &self.by_node {
            for (_, attempt) in &drain.left {
                let Attempt::Refused(EvictionRefusal::Budget(key)) = attempt else { continue };
                let Some(budget) = cx.api.store().get::<Budget>(key) else { continue };
                let hold = self.holds.entry(key.clone()).or_default();
                hold.nodes.insert(node.clone());
                hold.current.get_or_insert_with(|| (cx.now(), cause_of_hold(cx, budget)));
            }
        }
    }

    /// By budget, the holds of drains that have all finished.
    pub(crate) fn past_holds(&self) -> impl Iterator<Item = (&Key, &BudgetHold)> {
        self.holds.iter().filter(|(_, hold)| !hold.nodes.iter().any(|node| self.by_node.contains_key(node)))
    }
}
