//! Follows each new instance until it is a Ready node, and removes those that never become one.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::autoscaler::{ClusterTags, Evidence, GroupJournal, RemovalPurpose};
use holdfast_model::{Name, Node, NodeConditionType, Set, Time, format_duration};
use holdfast_protocol::cloud::{CloudSnapshot, InstanceState};
use holdfast_protocol::{AutoscalerEvent, Rule};

use super::{FAILURE_LEAD, Reconciler};
use crate::autoscaler::cloud::GroupClaim;
use crate::autoscaler::cluster_state::ClusterState;
use crate::autoscaler::down::{UnremovableReason, cluster_wide_blocker};
use crate::autoscaler::inventory::{GroupState, InstanceStage};

/// While we could not reach the API server, a kubelet may not have reached it either.
const TIME_TO_REGISTER: Duration = Duration::from_secs(60);

/// Why an instance that seems to have no Node may be a working node all the same.
#[derive(Debug, thiserror::Error)]
pub(super) enum PossibleNode {
    #[error("it could be node {0}, which has no spec.providerID")]
    NoProviderId(Name),
    /// This node is new and in no group, and the provider may spell ids otherwise than kubelets do.
    #[error("it could be node {0}, whose spec.providerID is the id of no listed instance")]
    OtherProviderId(Name),
    #[error("its group is tagged for cluster {0}, where it could be a node")]
    OtherCluster(ClusterTags),
}

/// From the first to the last of the launches that the cloud has cancelled since the group got a node, or was asked
/// for one. Each is replaced at once, so no single instance is ever late.
fn cancellations(group: &GroupState, journal: &GroupJournal) -> Option<(Time, Time)> {
    let newest_node = group.nodes().filter_map(|(_, node)| node.meta.created).max();
    let after = newest_node.max(journal.scaled_up.map(|at| at - FAILURE_LEAD));
    let first = group.cloud.cancelled_launches.iter().copied().filter(|began| Some(*began) > after).min()?;
    Some((first, group.cloud.launch_failure.as_ref()?.0))
}

pub(super) fn possible_node(
    cluster: &ClusterState,
    group: &GroupState,
    without_provider_id: Option<&Name>,
    ungrouped: &[(Arc<Node>, InstanceStage)],
) -> Option<PossibleNode> {
    if let Some(node) = without_provider_id {
        return Some(PossibleNode::NoProviderId(node.clone()));
    }
    if cluster.cloud.claim(group.name()) == Some(GroupClaim::Shared) {
        return Some(PossibleNode::OtherCluster(group.cloud.cluster_tags.clone()));
    }
    // AWS's ids have one spelling, and one Node that matches proves that of any other provider.
    let is_on_aws = group.cloud.instances.iter().all(|instance| instance.provider_id.starts_with("aws://"));
    if is_on_aws || !matches!(cluster.evidence(group.name()), Some(Evidence::Launch { .. })) {
        return None;
    }
    let first_seen = *cluster.records.group(group.name())?.unregistered.values().min()?;
    let is_new = |node: &Node| node.meta.created >= Some(first_seen - CloudSnapshot::MAX_LAG);
    let (node, _) = ungrouped.iter().find(|(node, _)| is_new(node))?;
    Some(PossibleNode::OtherProviderId(node.meta.name().clone()))
}

impl Reconciler<'_> {
    pub(super) fn track_new_instances(&mut self, group: &mut GroupState) {
        let Self { cluster, context, .. } = self;
        let (now, timeout, name) = (context.now, group.settings.max_provision_time, group.name().clone());
        let is_read = cluster.cloud.outage.is_none();
        let heard_by = cluster.schedule.synced_at + TIME_TO_REGISTER;
        let journal = cluster.records.of(&name);
        let mut earlier = std::mem::take(&mut journal.unregistered);
        let failed_at = journal.backoff.as_ref().map(|backoff| backoff.since);
        let mut failure = None;
        let detects_trouble = context.settings.behaviour.autoscaler.detects_launch_trouble;
        let cancelled = if detects_trouble { cancellations(group, journal) } else { None };
        for member in &mut group.members {
            let id = Name::from(member.instance.id());
            let first_seen = earlier.remove(&id);
            let since = first_seen.unwrap_or(now);
            let waited_since = match cancelled {
                Some((first, last)) if since <= last + CloudSnapshot::MAX_LAG => since.min(first),
                _ => since,
            };
            let due = (waited_since + timeout).max(heard_by);
            let late = |what| format!("instance {id} {what} in {}", format_duration(timeout)).into();
            match (member.stage, &member.instance.state) {
                (InstanceStage::Unregistered, InstanceState::Failed(why)) => {
                    member.stage = InstanceStage::LongUnregistered;
                    if failed_at < Some(since) {
                        failure = Some((AutoscalerEvent::ScaleUpFailed, why.clone()));
                    }
                }
                (InstanceStage::Unregistered, _)
                    if is_read && cluster.schedule.next_scan.has_come(now, due) =>
                {
                    member.stage = InstanceStage::LongUnregistered;
                    if failed_at < Some(waited_since + timeout) && !cluster.node_deleted_at.contains_key(&id)
                    {
                        let why = match &group.cloud.launch_failure {
                            Some((_, why)) if waited_since < since => why.clone(),
                            _ => late("did not register"),
                        };
                        failure = Some((AutoscalerEvent::ScaleUpTimedOut, why));
                    }
                }
                (InstanceStage::Unregistered | InstanceStage::Starting, _) => {}
                (stage, _) => {
                    let ready =
                        member.node.as_ref().and_then(|node| node.condition(NodeConditionType::Ready)?.since);
                    match first_seen.map(|_| stage) {
                        Some(InstanceStage::Ready) => {
                            journal.boot_seconds = Some(ready.unwrap_or(now).since(since).as_secs())
                        }
                        Some(InstanceStage::Unready) => {
                            failure = Some((AutoscalerEvent::ScaleUpTimedOut, late("was not Ready")))
                        }
                        _ => {}
                    }
                    continue;
                }
            }
            if member.node.is_some() {
                cluster.node_deleted_at.swap_remove(&id);
            }
            if first_seen.is_some() || member.node.is_none() {
                journal.unregistered.insert(id, since);
            }
        }
        if let Some((event, why)) = failure {
            cluster.back_off(context, &name, event, why);
        }
    }

    /// A machine takes a while to stop, and may register meanwhile. No pod should start on it.
    pub(super) fn taint_late_nodes(&mut self, group: &GroupState) {
        let Self { cluster, scale_down, context, .. } = self;
        for (member, node) in group.nodes() {
            let is_open =
                |name| scale_down.node_states.get(name).is_some_and(|state| state.note.removal.is_none());
            if context.settings.behaviour.autoscaler.guards_terminating_instances
                && member.stage == InstanceStage::Leaving
                && is_open(node.meta.name())
                && cluster.is_terminated_as_unregistered(node)
            {
                let why =
                    "it registered only after max-node-provision-time, as its instance was being terminated";
                scale_down.begin_removal(context, node, RemovalPurpose::Empty, why.to_owned(), Vec::new());
            }
        }
    }

    pub(super) fn remove_long_unregistered(
        &mut self,
        group: &GroupState,
        possible_node: Option<&PossibleNode>,
    ) {
        let Self { cluster, scale_down, context, findings, .. } = self;
        let (name, members) = (group.name(), || group.members_at(InstanceStage::LongUnregistered));
        let long_unregistered: Set<&str> = members().map(|member| member.instance.id()).collect();
        let terminations = &cluster.records.of(name).terminations;
        let intended = terminations.iter().filter(|(_, termination)| termination.node.is_none());
        let spared: Vec<Name> =
            intended.map(|(id, _)| id.clone()).filter(|id| !long_unregistered.contains(&**id)).collect();
        spared.iter().for_each(|id| cluster.drop_intent(name, id));
        if long_unregistered.is_empty() {
            return;
        }
        let mut group_size = scale_down.group_size(cluster, context, &group.cloud, None);
        let failed_at = cluster.records.of(name).scale_down_failed;
        let retry_at =
            failed_at.map(|at| at + group.settings.delay_after_failure).filter(|at| context.now < *at);
        let after_failure = retry_at.map(|until| UnremovableReason::after_failure(name, until));
        let is_overridden = |reason: &UnremovableReason| {
            group.settings.forces_unregistered_out
                && matches!(reason, UnremovableReason::NodeGroupMinSizeReached { .. })
        };
        for member in members() {
            let (instance, id) = (&member.instance, member.instance.id());
            if cluster.is_terminating(name, id) {
                continue;
            }
            let of_size = group_size.check(instance).err().filter(|reason| !is_overridden(reason));
            let reason = cluster_wide_blocker(cluster, context).or(of_size).or(after_failure.clone());
            let obstacle = match (reason, possible_node) {
                (_, Some(possible_node)) => possible_node.to_string(),
                (Some(reason), _) => {
                    cluster.schedule.next_scan.set(reason.until());
                    reason.to_string()
                }
                (None, None) => {
                    group_size.take(instance);
                    if cluster.intend_termination(context, name, id, None) {
                        cluster.terminate(context, name, instance, None);
                    }
                    continue;
                }
            };
            cluster.drop_intent(name, id);
            let message =
                format!("instance {id} of group {name} has no Node, and is not terminated: {obstacle}");
            findings.push(group.cloud.finding(Rule::InstanceUnregistered, message));
        }
    }
}
