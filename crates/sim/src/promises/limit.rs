//! Whether the evictions that the gate granted stayed within the limit.

use std::collections::VecDeque;
use std::sync::Arc;

use holdfast_model::text::counted;
use holdfast_model::{
    Action, Change, DisruptionLimit, Phase, Pod, Policy, Request, Share, Store, Time, format_duration,
};

use super::{Checker, LAG, Promise, named};
use crate::api::Api;

pub(super) struct Grants {
    /// When each eviction that was granted took place.
    taken: VecDeque<Time>,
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
        Self { taken: VecDeque::new(), running, most_running: running }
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
    /// The pod that a request would evict, if that must stay within the limit.
    pub(crate) fn paced_victim(api: &Api, Request { target, action, .. }: &Request) -> Option<Arc<Pod>> {
        let is_paced = matches!(action, Action::Evict(..)) && api.settings().policy == Policy::Holdfast;
        is_paced.then(|| api.store().pod(&target.key, &target.uid).filter(|pod| pod.is_at_work()).cloned())?
    }

    /// An eviction that the gate granted has taken place.
    pub(crate) fn on_granted(&mut self, api: &Api, victim: &Pod) {
        self.check_pause(api, victim);
        let limit = DisruptionLimit::in_force(api.store()).cloned().unwrap_or_default();
        let allowed = match limit.pods {
            Share::Count(count) => count as usize,
            Share::Percent(share) => {
                (self.grants.most_running * share as usize / 100).max(limit.at_least as usize)
            }
        };
        let taken = &mut self.grants.taken;
        taken.retain(|at| api.now + LAG < *at + limit.per);
        taken.push_back(api.now);
        let size = |limit: &DisruptionLimit| (limit.pods, limit.at_least, limit.per);
        let was_resized = self
            .earlier_limits()
            .any(|old| old.map(size).unwrap_or(size(&Default::default())) != size(&limit));
        if self.grants.taken.len() > allowed && !was_resized {
            let (pods, per) = (counted(allowed, "pod"), format_duration(limit.per));
            let message =
                format!("{} was evicted, though the limit of {pods} in {per} was spent", victim.meta.key);
            self.breach(Promise::OneLimit, named(victim), message);
        }
    }

    pub(super) fn check_pause(&mut self, api: &Api, victim: &Pod) {
        let is_news = self.earlier_limits().any(|old| old.is_none_or(|old| !old.paused));
        if let Some(limit) = api.store().all::<DisruptionLimit>().find(|limit| limit.paused && !is_news) {
            let message = format!(
                "{} was terminated while DisruptionLimit {} was paused",
                victim.meta.key, limit.meta.key
            );
            self.breach(Promise::OneLimit, named(victim), message);
        }
    }

    /// The versions that the loop may still have been going by. `None` stands for no object.
    fn earlier_limits(&self) -> impl Iterator<Item = Option<&DisruptionLimit>> {
        let changes = self.recent.iter().map(|(_, change)| change.of::<DisruptionLimit>());
        changes
            .filter(|(before, after)| before.or(*after).is_some())
            .map(|(before, _)| before.map(|own| &**own))
    }
}
