//! Begins, aborts and ends removals.

use holdfast_model::autoscaler::{Removal, RemovalPurpose};
use holdfast_model::{Name, Node, Uid};
use holdfast_placement::Engine;
use holdfast_protocol::cloud::{CloudReply, Instance};
use holdfast_protocol::telemetry::Observation;
use holdfast_protocol::{AutoscalerEvent, Rule};

use super::ScaleDown;
use super::node_state::NodeState;
use super::planner::Verdict;
use super::unremovable::UnremovableReason;
use crate::autoscaler::cluster_state::ClusterState;
use crate::autoscaler::demand::{DeletingNode, movable_pods};
use crate::autoscaler::inventory::GroupState;
use crate::autoscaler::records;
use crate::autoscaler::records::{emit_cluster_event, emit_event};
use crate::autoscaler::taints::is_cordoned_by_others;
use crate::context::LoopContext;
use crate::gate::check_pause;

/// Why a removal is aborted.
pub(crate) enum AbortReason {
    Needed(UnremovableReason),
    /// The node is still unneeded, so its timer keeps running.
    Held(UnremovableReason),
    Failed(String),
}

impl ScaleDown {
    pub(crate) fn begin_removal(
        &mut self,
        context: &mut LoopContext,
        node: &Node,
        purpose: RemovalPurpose,
        why: String,
        pods: Vec<Uid>,
    ) {
        let (now, name) = (context.now, node.meta.name());
        let Some(state) = self.node_states.get_mut(name) else { return };
        let cordoned = state.settings.cordons && !is_cordoned_by_others(node, &state.settings);
        let is_for_cloud = purpose == RemovalPurpose::Cloud;
        let event = if is_for_cloud { AutoscalerEvent::CloudDrain } else { AutoscalerEvent::ScaleDown };
        let note = format!("marked the node as toBeDeleted/unschedulable: {why}");
        emit_event(context, event, node.reference(), note);
        state.note.removal = Some(Removal { began: now.rounded_up(), purpose, cordoned });
        (state.note.why, state.note.code, state.note.until) = (why, Name::default(), None);
        state.expect(now, pods.into_iter());
        self.leaving.insert(name.clone());
        self.notes.review(name);
    }

    /// Returns whether the cloud may have the machine.
    pub(crate) fn drain_for_cloud(
        &mut self,
        cluster: &mut ClusterState,
        context: &mut LoopContext,
        group: &GroupState,
        instance: &Instance,
        node: &Node,
    ) -> bool {
        let (name, id) = (node.meta.name(), instance.id());
        let has_pods = movable_pods(&context.view.engine, name).next().is_some();
        if cluster.is_terminating(group.name(), id) && !has_pods {
            return true;
        }
        cluster.drop_intent(group.name(), id);
        let journal = cluster.records.group(group.name());
        let scaled_down = |id: &str| journal?.terminations.get(id)?.node.clone();
        let why = match group.cloud.departure_of(id) {
            Some(departure) => departure.account_under_way(&group.cloud, scaled_down),
            None => format!("the cloud's group {} is terminating its machine", group.name()),
        };
        let Some(state) = self.node_states.get_mut(name) else { return false };
        if state.note.removal.as_ref().is_none_or(|removal| removal.purpose != RemovalPurpose::Cloud) {
            self.begin_removal(context, node, RemovalPurpose::Cloud, why.clone(), Vec::new());
        }
        // The cloud may tell its reason only after the hook has begun.
        let state = &mut self.node_states[name];
        if let Some(departure) = group.cloud.departure_of(id) {
            (state.note.why, state.note.code) = (why, departure.reason.cause().name().into());
            self.notes.review(name);
        }
        state.progress.is_drained
    }

    /// Aborts the node's removal. If none has begun, this only updates its note and its timer.
    pub(crate) fn abort_removal(
        &mut self,
        cluster: &mut ClusterState,
        context: &mut LoopContext,
        name: &Name,
        abort_reason: AbortReason,
    ) {
        let (now, Some(state)) = (context.now, self.node_states.get_mut(name)) else { return };
        let (group, was_going) = (state.group().clone(), self.leaving.swap_remove(name));
        let (reason, is_unneeded, failure) = match abort_reason {
            AbortReason::Needed(reason) => (reason, false, None),
            AbortReason::Held(reason) => (reason, true, None),
            AbortReason::Failed(why) if !context.settings.behaviour.autoscaler.delays_after_failed_drain => {
                (UnremovableReason::RemovalFailed, false, Some(why))
            }
            AbortReason::Failed(why) => {
                cluster.records.of(&group).scale_down_failed = Some(now);
                let until = now + state.settings.delay_after_failure;
                (UnremovableReason::after_failure(&group, until), false, Some(why))
            }
        };
        state.set_unremovable(now, &reason, is_unneeded, &mut cluster.schedule.next_scan);
        if let Some(instance) = state.instance.clone() {
            cluster.drop_intent(&group, instance.id());
        }
        self.notes.review(name);
        cluster.schedule.note_change(now);
        if was_going && let Some(node) = context.view.store().named::<Node>(name).cloned() {
            let why = failure.clone().unwrap_or_else(|| reason.to_string());
            let note = format!("the removal of {name} was called off: {why}");
            if failure.is_some()
                && let Some(cloud) = cluster.cloud.groups.get(&group)
            {
                context.output.findings.push(cloud.finding(Rule::ScaleDownFailed, note.clone()));
            }
            emit_event(context, AutoscalerEvent::ScaleDownFailed, node.reference(), note);
        }
    }

    /// Aborts every removal that can still be aborted, since no process may come to finish it.
    pub(crate) fn abort_all_removals(&mut self, cluster: &mut ClusterState, context: &mut LoopContext) {
        let names: Vec<Name> = self.revocable_removals(cluster).cloned().collect();
        names.iter().for_each(|name| {
            self.abort_removal(cluster, context, name, AbortReason::Held(UnremovableReason::Stopping))
        });
    }

    pub(crate) fn revocable_removals(&self, cluster: &ClusterState) -> impl Iterator<Item = &Name> {
        let is_revocable = |state: &NodeState| state.is_revocable(cluster);
        self.leaving.iter().filter(move |name| self.node_states.get(*name).is_some_and(is_revocable))
    }

    pub(crate) fn on_terminated(
        &mut self,
        cluster: &mut ClusterState,
        context: &mut LoopContext,
        group: &Name,
        instance: &Instance,
        node: Option<&Node>,
        reply: CloudReply,
    ) {
        let (now, journal) = (context.now, cluster.records.of(group));
        let name = node.map(|node| node.meta.name());
        match reply {
            CloudReply::Unknown(_) => {}
            CloudReply::AlreadyLeaving => {
                if let Some(termination) = journal.terminations.get_mut(instance.id()) {
                    termination.is_confirmed = true;
                }
            }
            CloudReply::Done => {
                journal.termination_refused = None;
                if let Some(termination) = journal.terminations.get_mut(instance.id()) {
                    (termination.is_confirmed, termination.is_accepted) = (true, true);
                }
                if let Some((name, removal)) = name.zip(node.and_then(Node::removal)) {
                    let is_empty = removal.purpose == RemovalPurpose::Empty;
                    let event =
                        if is_empty { AutoscalerEvent::ScaleDownEmpty } else { AutoscalerEvent::ScaleDown };
                    emit_cluster_event(context, event, format!("Scale-down: node {name} removed"));
                    context.observe(Observation::NodeRemoved(removal.purpose));
                } else if node.is_none() {
                    let note = format!("Removed unregistered node {}", instance.id());
                    emit_cluster_event(context, AutoscalerEvent::DeleteUnregistered, note);
                }
            }
            CloudReply::Busy(why) => {
                journal.terminations.remove(instance.id());
                if let Some(state) = name.and_then(|name| self.node_states.get_mut(name)) {
                    state.progress.refusal = Some(format!("the cloud did not terminate its machine: {why}"));
                }
            }
            CloudReply::Refused(why) => {
                journal.terminations.remove(instance.id());
                (journal.scale_down_failed, journal.termination_refused) = (Some(now), Some(now));
                if let Some(name) = name {
                    let why = format!("the cloud refused to terminate its machine: {why}");
                    self.abort_removal(cluster, context, name, AbortReason::Failed(why));
                }
            }
        }
        cluster.schedule.note_change(now);
    }

    pub(crate) fn deleting_nodes(&self, cluster: &ClusterState, engine: &Engine) -> Vec<DeletingNode> {
        let going =
            self.node_states.iter().filter(|(_, state)| state.is_departing || state.note.removal.is_some());
        let deleting_nodes = |(name, state): (&Name, &NodeState)| {
            let node = engine.store().named::<Node>(name)?.clone();
            let (is_drained, is_revocable) = (self.leaving.contains(name), state.is_revocable(cluster));
            Some(DeletingNode { node, is_drained, is_revocable })
        };
        let mut deleting_nodes: Vec<DeletingNode> = going.filter_map(deleting_nodes).collect();
        deleting_nodes.sort_by_key(|deleting| {
            (deleting.node.removal().map(|removal| removal.began), deleting.node.meta.key.clone())
        });
        deleting_nodes
    }

    pub(crate) fn apply_verdicts(
        &mut self,
        cluster: &mut ClusterState,
        context: &mut LoopContext,
        verdicts: Vec<(Name, Verdict)>,
    ) {
        let now = context.now;
        let waits_for_limit = |(_, verdict): &(Name, Verdict)| matches!(verdict, Verdict::Unneeded(reason @ UnremovableReason::DisruptionLimit { .. }) if reason.until().is_some());
        context.gate.set_drain_waiting(now, verdicts.iter().any(waits_for_limit));
        for (name, verdict) in verdicts {
            let Some(state) = self.node_states.get_mut(&name) else { continue };
            let Some(node) = context.view.store().named::<Node>(&name).cloned() else { continue };
            if context.settings.behaviour.autoscaler.remembers_unremovable_nodes {
                state.unremovable_timeout.on_verdict(
                    now,
                    state.settings.unremovable_recheck_timeout,
                    &verdict,
                );
            }
            let next_scan = &mut cluster.schedule.next_scan;
            match verdict {
                Verdict::Needed(reason) => state.set_unremovable(now, &reason, false, next_scan),
                Verdict::Unneeded(reason) => state.set_unremovable(now, &reason, true, next_scan),
                Verdict::Remove { why, pods } => {
                    let purpose = if pods.is_empty() { RemovalPurpose::Empty } else { RemovalPurpose::Drain };
                    if !pods.is_empty() && context.settings.behaviour.autoscaler.counts_displaced_pods {
                        next_scan.set(now);
                    }
                    self.begin_removal(context, &node, purpose, why, pods);
                }
            }
            self.notes.review(&name);
        }
    }
}

/// What stops every termination that we would choose to make.
pub(crate) fn cluster_wide_blocker(
    cluster: &ClusterState,
    context: &LoopContext,
) -> Option<UnremovableReason> {
    let obeys_limit = context.settings.behaviour.autoscaler.obeys_disruption_limit;
    let pause = if obeys_limit { check_pause(context.view.store()).err() } else { None };
    let journal = |error| UnremovableReason::Journal { map: records::key(&context.settings), error };
    (pause.map(UnremovableReason::Gate))
        .or(cluster.cloud.outage.clone().map(UnremovableReason::CloudDown))
        .or(cluster.records.error().cloned().map(journal))
}
