//! The rules. A new one is a module, and its line in the table below.

mod budget_blocks_drain;
mod budget_selects_nothing;
mod budgets_overlap;
mod cannot_tell;
mod dead_setting;
mod default_toleration;
mod eviction_deadline;
mod hpa_maximum;
mod hpa_shared_selector;
mod node_pinned;
mod nodes_expire_together;
mod pod_unplaced;
mod pool_limits;
mod replicas_unmet;
mod rollout_stuck;
mod shadowed_toleration;
mod short_grace;
mod single_point;
mod tied_down;
mod vpa_held_back;
mod vpa_hpa_conflict;
mod vpa_rate_limit;
mod vpa_sizes_itself;
mod zone_rebalancing;

use std::fmt;

use crate::check::cluster::Cluster;
use crate::check::hazard::Hazard;

/// One kind of hazard, with the function that finds it.
pub struct Rule {
    pub id: &'static str,
    /// What it finds, in a few words.
    pub title: &'static str,
    /// Why that matters, and what to do about it.
    pub help: &'static str,
    pub(crate) judge: fn(&Cluster) -> Vec<Hazard>,
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.id)
    }
}

pub static RULES: &[Rule] = &[
    budget_blocks_drain::RULE,
    budgets_overlap::RULE,
    budget_selects_nothing::RULE,
    cannot_tell::RULE,
    default_toleration::RULE,
    dead_setting::RULE,
    short_grace::RULE,
    shadowed_toleration::RULE,
    eviction_deadline::RULE,
    zone_rebalancing::RULE,
    node_pinned::RULE,
    nodes_expire_together::RULE,
    pool_limits::RULE,
    vpa_rate_limit::RULE,
    vpa_held_back::RULE,
    vpa_sizes_itself::RULE,
    vpa_hpa_conflict::RULE,
    replicas_unmet::RULE,
    pod_unplaced::RULE,
    hpa_maximum::RULE,
    hpa_shared_selector::RULE,
    rollout_stuck::RULE,
    tied_down::RULE,
    single_point::RULE,
];
