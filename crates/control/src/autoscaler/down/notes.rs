//! Brings each node's note, taints and cordon in line with what was decided.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::autoscaler::NodeNote;
use holdfast_model::{Effect, Map, Name, Node, Set, Taint, Time, backoff, well_known};
use holdfast_protocol::settings::AutoscalerSettings;
use holdfast_protocol::{Action, Loop};

use super::node_state::NodeState;
use crate::autoscaler::taints::is_cordoned_by_others;
use crate::context::LoopContext;
use crate::wake_up::WakeUp;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(60);

/// Tracks the nodes whose note, taints or cordon may need a write.
#[derive(Default)]
pub(crate) struct Notes {
    /// The nodes that may differ from what was decided.
    dirty: Set<Name>,
    /// How often a node's write has failed, and when to try again.
    retries: Map<Name, (u32, Time)>,
}

impl Notes {
    pub(crate) fn review(&mut self, node: &Name) {
        self.dirty.insert(node.clone());
    }

    pub(crate) fn are_written(&self) -> bool {
        self.dirty.is_empty()
    }

    pub(crate) fn on_failure(&mut self, now: Time, node: &Name) {
        let (failures, at) = self.retries.entry(node.clone()).or_default();
        *failures += 1;
        *at = now + backoff(*failures, FIRST_RETRY, MAX_RETRY);
    }

    pub(crate) fn write(
        &mut self,
        context: &mut LoopContext,
        node_states: &Map<Name, NodeState>,
        wake_up: &mut WakeUp,
    ) {
        let LoopContext { now, settings, view, writes, .. } = context;
        self.dirty.retain(|name| {
            if !writes.has_room() {
                return true;
            }
            // If others are removing the node, what they put on it stays, as evidence of why it went.
            let is_ours = |state: &&NodeState| !state.is_departing || state.note.removal.is_some();
            let node = view.store().named::<Node>(name);
            let action = node.zip(node_states.get(name).filter(is_ours)).and_then(|(node, state)| {
                Some((node.reference(), correction(node, &state.note, &settings.autoscaler)?))
            });
            let Some((target, action)) = action else {
                self.retries.swap_remove(name);
                return false;
            };
            if !writes.is_open(&target.uid)
                && self.retries.get(name).is_none_or(|(_, at)| wake_up.has_come(*now, *at))
            {
                writes.send(*now, Loop::Autoscaler, target, action);
            }
            true
        });
    }
}

fn stamp(key: &'static str, effect: Effect, since: Time) -> Taint {
    Taint { value: (since.millis() / 1000).to_string().into(), ..Taint::new(key, effect) }
}

fn correction(node: &Node, note: &NodeNote, settings: &AutoscalerSettings) -> Option<Action> {
    let candidacy = if settings.max_soft_taints > 0 { note.unneeded_since } else { None };
    let candidacy =
        candidacy.map(|since| stamp(well_known::DELETION_CANDIDATE, Effect::PreferNoSchedule, since));
    let removal = note.removal.as_ref();
    let due: Vec<Taint> = (candidacy.into_iter())
        .chain(removal.map(|removal| stamp(well_known::TO_BE_DELETED, Effect::NoSchedule, removal.began)))
        .collect();
    let is_ours =
        |taint: &Taint| [well_known::DELETION_CANDIDATE, well_known::TO_BE_DELETED].contains(&&*taint.key);
    let mut taints = node.taints.clone();
    taints.retain(|taint| !is_ours(taint) || due.iter().any(|wanted| wanted.is_like(taint)));
    taints
        .extend(due.iter().filter(|wanted| !node.taints.iter().any(|taint| taint.is_like(wanted))).cloned());
    let unschedulable =
        is_cordoned_by_others(node, settings) || removal.is_some_and(|removal| removal.cordoned);

    let is_in_line = node.note.as_deref() == Some(note)
        && taints == node.taints
        && unschedulable == (node.unschedulable == Some(true));
    (!is_in_line).then(|| Action::SetNodeNote { note: Some(Arc::new(note.clone())), taints, unschedulable })
}
