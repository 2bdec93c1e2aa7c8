//! Whether a scale-down waited for its time, and spared the pods that it must.

use holdfast_model::autoscaler::SafeToEvict;
use holdfast_model::text::some_of;
use holdfast_model::{Name, Node, Pod, Time, format_duration};
use holdfast_protocol::Rule;

use super::need::Removal;
use super::{Checker, LAG, named};
use crate::api::Api;

pub(super) fn goes_with_its_node(pod: &Pod) -> bool {
    pod.is_daemon() || pod.mirror
}

impl Checker {
    fn removal_of(&mut self, node: &Name) -> Option<&mut Removal> {
        self.needs.as_mut()?.nodes.get_mut(node)?.removal.as_mut()
    }

    pub(super) fn check_scale_down_eviction(&mut self, api: &Api, victim: &Pod) {
        self.check_pause(api, victim);
        if let Some(node) = api.node_of(victim) {
            self.check_timer(api.now, node);
        }
        self.check_protection(victim);
    }

    pub(super) fn check_protection(&mut self, victim: &Pod) {
        let protection = match victim.spec.hints.safe_to_evict {
            _ if goes_with_its_node(victim) || !victim.is_active_on_node() => return,
            Some(SafeToEvict::No | SafeToEvict::OnCompletion) => "it is not safe to evict",
            None if victim.meta.owner.is_none() => "it has no controller",
            Some(SafeToEvict::Yes) | None => return,
        };
        let message = format!("{} was evicted for a scale-down, though {protection}", victim.meta.key);
        self.breach(Rule::PromiseNoNeedlessDeath, named(victim), message);
    }

    /// The cloud has accepted the loop's call to terminate the node's machine.
    pub(super) fn check_termination(&mut self, api: &Api, node: &Node) {
        let name = node.meta.name();
        self.check_pause_for(api, format!("Node/{name}"), name);
        self.check_timer(api.now, node);
        self.check_is_empty(api, name);
    }

    pub(super) fn check_is_empty(&mut self, api: &Api, name: &Name) {
        // No read can show a pod that is bound after it.
        let is_recent = |pod: &Pod| self.history.bound_at(pod).is_some_and(|at| api.now <= at + LAG);
        let working: Vec<_> = (api.unfinished_pods_on(name))
            .filter(|pod| pod.is_active_on_node() && !goes_with_its_node(pod) && !is_recent(pod))
            .map(|pod| &pod.meta.key)
            .collect();
        if !working.is_empty() {
            let message = format!("{name} was terminated while it ran {}", some_of(working));
            self.breach(Rule::PromiseNoNeedlessDeath, format!("Node/{name}"), message);
        }
    }

    /// Once for each removal, as of the moment of its taint.
    fn check_timer(&mut self, now: Time, node: &Node) {
        let name = node.meta.name();
        let began = match self.removal_of(name) {
            None => now,
            Some(Removal { tainted_at: Some(at), is_judged: is_judged @ false, .. }) => {
                *is_judged = true;
                *at
            }
            Some(_) => return,
        };
        let Some(needs) = &self.needs else { return };
        let Some(record) = needs.nodes.get(name) else { return };
        let settings = &self.settings.autoscaler;
        let due = match node.is_ready() {
            _ if began <= record.readiness_since + needs.notice => {
                settings.unneeded_time.min(settings.unready_time)
            }
            true => settings.unneeded_time,
            false => settings.unready_time,
        };
        let waited = began.since(needs.unneeded_since(record, began));
        if waited + LAG < due {
            let [waited, due] = [waited, due].map(format_duration);
            let message =
                format!("the scale-down of {name} began when it had been unneeded for {waited} of {due}");
            self.breach(Rule::PromiseNeverEarly, format!("Node/{name}"), message);
        }
    }
}
