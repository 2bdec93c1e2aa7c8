//! What the API server does for the cluster autoscaler.

use holdfast_model::{
    AUTOSCALER, Account, Certainty, ConfigMap, Journal, Meta, Policy, Reference, Reply, Uid,
};

use super::Api;

const STOCK_AUTOSCALER: &str = "cluster-autoscaler";

/// What the stock policy decides is not holdfast's decision.
pub(super) fn under_policy(policy: Policy, account: Account) -> Account {
    match policy {
        Policy::Stock if account.actor == AUTOSCALER => {
            Account { certainty: Certainty::Observed, actor: STOCK_AUTOSCALER.into(), ..account }
        }
        _ => account,
    }
}

impl Api {
    /// It lists pods, so the version of the node plays no part.
    pub(super) fn confirm_pods(&self, node: &Reference, known: &[Uid]) -> Reply {
        let is_confirmed = self.unfinished_pods_on(&node.key.name).all(|pod| known.contains(pod.uid()));
        if is_confirmed { Reply::Done } else { Reply::Outdated }
    }

    pub(super) fn save_journal(&mut self, target: &Reference, journal: &Journal) -> Reply {
        let old = match self.store.get::<ConfigMap>(&target.key) {
            None if target.version.is_empty() => {
                ConfigMap { meta: Meta::named(target.key.clone()), ..ConfigMap::default() }
            }
            Some(old) if target.is_current(&old.meta) => ConfigMap::clone(old),
            _ => return Reply::Outdated,
        };
        self.put(ConfigMap { journal: Some(Journal::read(&journal.text())), ..old });
        Reply::Done
    }
}
