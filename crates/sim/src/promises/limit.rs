//! Whether the evictions that the gate granted stayed within the limit.

use std::fmt::Display;
use std::sync::Arc;

use holdfast_model::text::counted;
use holdfast_model::{
    Action, Change, DisruptionLimit, Name, Phase, Pod, Policy, Reason, Request, Share, Store, Time,
    format_duration,
};

use super::scale_down::goes_with_its_node;
use super::{Checker, LAG, Promise, named};
use crate::api::Api;

/// An eviction that must stay within the limit.
pub(crate) struct Paced {
    victim: Arc<Pod>,
    /// The node whose scale-down it is part of.
    drain: Option<Name>,
}

/// One eviction, or those of one node's drain, which all count from the first.
struct Grant {
    at: Time,
    drain: Option<Name>,
    pods: usize,
}

pub(super) struct Grants {
    taken: Vec<Grant>,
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
    /// What the request would be, if it were served.
    pub(crate) fn paced(&self, api: &Api, Request { target, action, .. }: &Request) -> Option<Paced> {
        let (Action::Evict(reason, _), Policy::Holdfast) = (action, self.settings.policy) else {
            return None;
        };
        let victim = api.store().pod(&target.key, &target.uid).filter(|pod| pod.is_at_work())?.clone();
        match &**reason {
            Reason::CloudDrain(..) => None,
            Reason::ScaleDown(_) if goes_with_its_node(&victim) => None,
            Reason::ScaleDown(drain) => Some(Paced { victim, drain: Some(drain.node.clone()) }),
            _ => Some(Paced { victim, drain: None }),
        }
    }

    /// One of the loops' own evictions has taken place.
    pub(crate) fn on_evicted(&mut self, api: &Api, Paced { victim, drain }: Paced) {
        match drain {
            Some(node) => {
                let at = self.removal_of(&node).and_then(|removal| removal.drained_from).unwrap_or(api.now);
                self.check_limit(api, &victim, Grant { at, drain: Some(node), pods: 1 });
            }
            None => self.on_granted(api, &victim),
        }
    }

    /// A single eviction that the gate granted has taken place.
    pub(crate) fn on_granted(&mut self, api: &Api, victim: &Pod) {
        self.check_pause(api, victim);
        self.check_limit(api, victim, Grant { at: api.now, drain: None, pods: 1 });
    }

    fn check_limit(&mut self, api: &Api, victim: &Pod, grant: Grant) {
        let limit = DisruptionLimit::in_force(api.store()).cloned().unwrap_or_default();
        let allowed = match limit.pods {
            Share::Count(count) => count as usize,
            Share::Percent(share) => {
                (self.grants.most_running * share as usize / 100).max(limit.at_least as usize)
            }
        };
        let taken = &mut self.grants.taken;
        let is_in_window = |grant: &Grant| api.now + LAG < grant.at + limit.per;
        if grant.at < api.now && !is_in_window(&grant) {
            return;
        }
        taken.retain(is_in_window);
        match taken
            .iter_mut()
            .find(|own| own.drain.is_some() && (own.at, &own.drain) == (grant.at, &grant.drain))
        {
            Some(same_drain) => same_drain.pods += grant.pods,
            None => taken.push(grant),
        }
        // A drain that is larger than the limit may have a window to itself.
        let is_over =
            taken.iter().map(|own| own.pods).sum::<usize>() > allowed && (taken.len() > 1 || allowed == 0);
        let size = |limit: &DisruptionLimit| (limit.pods, limit.at_least, limit.per);
        let was_resized = self
            .earlier_limits()
            .any(|old| old.map(size).unwrap_or(size(&Default::default())) != size(&limit));
        if is_over && !was_resized {
            let (pods, per) = (counted(allowed, "pod"), format_duration(limit.per));
            let message =
                format!("{} was evicted, though the limit of {pods} in {per} was spent", victim.meta.key);
            self.breach(Promise::OneLimit, named(victim), message);
        }
    }

    pub(super) fn check_pause(&mut self, api: &Api, victim: &Pod) {
        self.check_pause_for(api, named(victim), &victim.meta.key);
    }

    pub(super) fn check_pause_for(&mut self, api: &Api, object: String, name: impl Display) {
        let is_news = self.earlier_limits().any(|old| old.is_none_or(|old| !old.paused));
        if let Some(limit) = api.store().all::<DisruptionLimit>().find(|limit| limit.paused && !is_news) {
            let message =
                format!("{name} was terminated while DisruptionLimit {} was paused", limit.meta.key);
            self.breach(Promise::OneLimit, object, message);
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
