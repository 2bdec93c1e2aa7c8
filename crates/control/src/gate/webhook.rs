//! Other programs' evictions, which reach the gate through the admission webhook.

use holdfast_model::{Change, Phase, Pod, Store};
use holdfast_protocol::{Eviction, EvictionAnswer, WebhookMode};

use super::GateContext;
use super::spending::Requester;
use super::window::named_spend;

impl GateContext<'_> {
    pub(crate) fn on_eviction(&mut self, eviction: Eviction) {
        let Eviction { id, pod, uid, is_dry_run, has_passed_gate } = eviction;
        let (now, store) = (self.now, self.view.store());
        let is_enforcing = self.settings.eviction_webhook == WebhookMode::Enforce && self.view.is_synced();
        let would_die =
            |pod: &Pod| pod.is_active_on_node() && !pod.mirror && uid.is_none_or(|uid| uid == *pod.uid());
        match store.get::<Pod>(&pod) {
            Some(pod) if would_die(pod) && is_enforcing && !has_passed_gate => {
                let is_recorded = !is_dry_run && !budget_would_refuse(store, pod);
                self.gate.spending.ask(now, Requester::Webhook(id), vec![named_spend(now, pod)], is_recorded);
            }
            _ => self.output.answers.push((id, EvictionAnswer::LetThrough)),
        }
    }

    /// Counts each eviction that takes place. One that was recorded beforehand names its pod, so it counts once.
    pub(super) fn count_eviction(&mut self, change: &Change) {
        let (Some(before), after) = change.of::<Pod>() else { return };
        let was_refunded = self.gate.spending.refunded.contains_key(before.uid());
        if (self.settings.eviction_webhook != WebhookMode::Off || was_refunded)
            && before.is_active_on_node()
            && after.is_none_or(|pod| pod.is_terminating())
            && after.unwrap_or(before).is_evicted_by_api()
        {
            self.gate.spending.record_later(self.now, named_spend(self.now, before));
        }
    }
}

/// The API server checks budgets after the webhook. A drain that keeps trying a blocked pod must not
/// keep the limit from the others, even for the moment until its refund.
fn budget_would_refuse(store: &Store, pod: &Pod) -> bool {
    let mut budgets = store.budgets_of(pod);
    let Some(budget) = budgets.next() else { return false };
    let status = &budget.status;
    let is_spent = !budget.lets_go_freely(pod, status.healthy) && (!status.current || status.allowed == 0);
    // The API server refuses to evict a pod that has more than one budget.
    pod.status.phase != Phase::Pending && (is_spent || budgets.next().is_some())
}
