//! What only the emulation of upstream's cluster-autoscaler does.

use std::sync::Arc;

use holdfast_model::autoscaler::{GroupJournal, SafeToEvict};
use holdfast_model::{Map, Name, Pod, Time};
use holdfast_protocol::cloud::NodeGroup;

use super::cloud::GroupClaim;
use super::inventory::GroupState;
use super::records::backed_off;
use crate::disruption::{Method, Objection, Plan};

/// Takes every group that the flags select to be this cluster's.
pub(super) fn claims(listed: &[Arc<NodeGroup>]) -> Map<Name, GroupClaim> {
    listed.iter().map(|group| (group.name.clone(), GroupClaim::Owned)).collect()
}

/// Takes a pod's replacement to be an unbound copy of it.
pub(super) fn replacement(pod: &Pod) -> Arc<Pod> {
    Arc::new(Pod { meta: pod.meta.clone(), spec: pod.spec.clone(), ..Pod::default() })
}

/// Evicts every pod directly, unless it is only safe to evict on completion.
pub(super) fn eviction_plan(pod: &Arc<Pod>) -> Result<Plan, Objection> {
    if pod.spec.hints.safe_to_evict == Some(SafeToEvict::OnCompletion) {
        return Err(Objection::SafeOnCompletion);
    }
    Ok(Plan { pod: pod.clone(), replacement: Some(replacement(pod)), method: Method::Direct })
}

/// Waits only for the instances of its own recent scale-up.
pub(super) fn forget_unrequested_launches(now: Time, journal: &GroupJournal, group: &mut GroupState) {
    let has_asked = journal.scaled_up.is_some_and(|at| now < at + group.settings.max_provision_time);
    if !has_asked || backed_off(journal, now).is_some() {
        group.upcoming.clear();
    }
}
