//! What only the emulation of upstream's cluster-autoscaler does.

use std::sync::Arc;

use holdfast_model::autoscaler::{GroupJournal, SafeToEvict};
use holdfast_model::{Map, Name, Pod, Time, random_stream};
use holdfast_placement::Trial;
use holdfast_placement::capacity::{EquivalenceGroup, FirstFit, next_fit, place_by};
use holdfast_protocol::cloud::NodeGroup;
use rand::RngExt;

use super::cloud::GroupClaim;
use super::inventory::GroupState;
use super::records::backed_off;
use crate::disruption::{Method, Objection, Plan};

/// Takes every group that the flags select to be this cluster's.
pub(super) fn claims(listed: &[Arc<NodeGroup>]) -> Map<Name, GroupClaim> {
    listed.iter().map(|group| (group.name.clone(), GroupClaim::Owned)).collect()
}

/// The node's place in one of the Go maps that upstream walks. It holds for a whole run.
pub(super) fn map_order(seed: u64, map: &str, node: &Name) -> u64 {
    random_stream(seed, &format!("{map} {node}")).random()
}

/// Deals the pods of a drained node round the open nodes, unneeded ones too, and leaves the rest in `pods`.
pub(super) fn deal(
    trial: &mut Trial<'_>,
    seed: u64,
    open: &FirstFit,
    drained: &Name,
    pods: &mut Vec<EquivalenceGroup>,
) {
    let (mut nodes, map) = (open.nodes.clone(), format!("snapshot without {drained}"));
    nodes.sort_by_cached_key(|id| {
        trial.node_info(*id).node.as_ref().map(|node| map_order(seed, &map, node.meta.name()))
    });
    let (mut start, mut left) = (0, pods.clone());
    let dealt = trial.attempt(|trial| {
        place_by(trial, &mut left, |trial, prepared| {
            let index = next_fit(&trial.fast_filter(prepared), &nodes, start, true)?;
            start = index + 1;
            nodes.get(index).copied()
        });
        if left.is_empty() { Ok(()) } else { Err(()) }
    });
    match dealt {
        Ok(()) => pods.clear(),
        // The drain began because they fit when they are packed.
        Err(()) => drop(open.clone().place(trial, pods)),
    }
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
