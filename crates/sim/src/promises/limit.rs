//! Whether the evictions that the gate granted stayed within the limit.

use std::fmt::Display;
use std::sync::Arc;

use holdfast_model::text::counted;
use holdfast_model::{Change, DisruptionLimit, IntOrPercent, Phase, Pod, Store, Time, format_duration};
use holdfast_protocol::{Action, Reason, Request, Rule};

use super::scale_down::goes_with_its_node;
use super::{Checker, LAG, named};
use crate::api::Api;

/// The recent evictions that count against the limit.
#[derive(Default)]
pub(super) struct Grants {
    /// When each eviction took place.
    taken: Vec<Time>,
    running: usize,
    /// The limit is read in the loop's favour, as a share of this.
    most_running: usize,
}

fn runs(pod: &Pod) -> usize {
    usize::from(pod.status.phase == Phase::Running && pod.meta.deletion.is_none())
}

impl Grants {
    pub(super) fn new(store: &Store) -> Self {
        let running = store.all::<Pod>().map(|pod| runs(pod)).sum();
        Self { taken: Vec::new(), running, most_running: running }
    }

    pub(super) fn on_change(&mut self, change: &Change) {
        let (before, after) = change.of::<Pod>();
        self.running = self.running + after.map_or(0, |pod| runs(pod)) - before.map_or(0, |pod| runs(pod));
        self.most_running = self.most_running.max(self.running);
        if let (Some(_), None) = change.of::<DisruptionLimit>() {
            self.taken.clear();
        }
    }
}

impl Checker {
    /// The pod that the request would evict, if that must stay within the limit.
    pub(crate) fn paced(&self, api: &Api, Request { target, action, .. }: &Request) -> Option<Arc<Pod>> {
        let Action::Evict(reason, _) = action else { return None };
        let victim = api.store().pod(&target.key, &target.uid).filter(|pod| pod.is_active_on_node())?.clone();
        match &**reason {
            _ if !self.settings.behaviour.runs_holdfast => None,
            Reason::CloudDrain(..) => None,
            Reason::ScaleDown(_) if goes_with_its_node(&victim) => None,
            _ => Some(victim),
        }
    }

    /// An eviction that the gate granted has taken place.
    pub(crate) fn on_granted(&mut self, api: &Api, victim: &Pod) {
        self.check_pause(api, victim);

        let limit = DisruptionLimit::in_force(api.store()).cloned().unwrap_or_default();
        let allowed = match limit.pods {
            IntOrPercent::Count(count) => count as usize,
            IntOrPercent::Percent(share) => {
                (self.grants.most_running * share as usize / 100).max(limit.at_least as usize)
            }
        };
        let taken = &mut self.grants.taken;
        taken.retain(|at| api.now + LAG < *at + limit.per);
        taken.push(api.now);
        let is_over = taken.len() > allowed;
        let size = |limit: &DisruptionLimit| (limit.pods, limit.at_least, limit.per);
        let default_size = size(&DisruptionLimit::default());
        let was_resized = self.earlier_limits().any(|old| old.map_or(default_size, size) != size(&limit));
        if is_over && !was_resized {
            let (pods, per) = (counted(allowed, "pod"), format_duration(limit.per));
            let message =
                format!("{} was evicted, though the limit of {pods} in {per} was spent", victim.meta.key);
            self.breach(Rule::PromiseOneLimit, named(victim), message);
        }
    }

    pub(super) fn check_pause(&mut self, api: &Api, victim: &Pod) {
        self.check_pause_for(api, named(victim), &victim.meta.key);
    }

    pub(super) fn check_pause_for(&mut self, api: &Api, object: String, name: impl Display) {
        let is_recent = self.earlier_limits().any(|old| old.is_none_or(|old| !old.paused));
        if let Some(limit) = api.store().all::<DisruptionLimit>().find(|limit| limit.paused && !is_recent) {
            let message =
                format!("{name} was terminated while DisruptionLimit {} was paused", limit.meta.key);
            self.breach(Rule::PromiseOneLimit, object, message);
        }
    }

    /// The versions that the loop may still have been going by. `None` stands for no object.
    fn earlier_limits(&self) -> impl Iterator<Item = Option<&DisruptionLimit>> {
        let changes = self.recent.iter().map(|(_, change)| change.of::<DisruptionLimit>());
        let of_limits = changes.filter(|(before, after)| before.or(*after).is_some());
        of_limits.map(|(before, _)| before.map(|limit| &**limit))
    }
}
