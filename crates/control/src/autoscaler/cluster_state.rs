//! The state that scale-up, scale-down and the upkeep of instances share.

use std::time::Duration;

use holdfast_model::autoscaler::Backoff;
use holdfast_model::{Map, Name, Set, Time, format_duration};
use holdfast_protocol::{AutoscalerEvent, Rule};

use super::calls::Calls;
use super::cloud::CloudCache;
use super::records::{Records, backed_off, emit_cluster_event};
use super::schedule::Schedule;
use crate::context::LoopContext;

/// What is known of the node groups, and what has been asked of the cloud.
///
/// Cloud snapshots update `cloud`. The other parts of the autoscaler borrow this to record their decisions and to
/// make their calls.
#[derive(Default)]
pub(super) struct ClusterState {
    pub(super) cloud: CloudCache,
    pub(super) calls: Calls,
    pub(super) records: Records,
    pub(super) schedule: Schedule,
    /// The instances whose termination is in the journal, and has not been sent to the cloud.
    pub(super) unsent_terminations: Set<Name>,
    /// By group, when its `asked_for` is next sent; `None` once the cloud has agreed.
    pub(super) increases: Map<Name, Option<Time>>,
    /// By instance, when its Node was deleted, if we had not terminated it. The cloud may be late to show why.
    pub(super) node_deleted_at: Map<Name, Time>,
}

impl ClusterState {
    /// The wait doubles with each failure that comes after the last wait is over.
    pub(super) fn back_off(
        &mut self,
        context: &mut LoopContext,
        group: &Name,
        event: AutoscalerEvent,
        why: Name,
    ) {
        let (now, settings, journal) = (context.now, &context.settings.autoscaler, self.records.of(group));
        let is_backed_off = backed_off(journal, now).is_some();
        let earlier = journal.backoff.as_ref().filter(|backoff| now < backoff.since + settings.backoff_reset);
        let (factor, longest) = (if is_backed_off { 1 } else { 2 }, settings.longest_backoff.as_secs());
        let next = earlier.map(|backoff| backoff.seconds.saturating_mul(factor).min(longest));
        let seconds = next.unwrap_or(settings.first_backoff.as_secs());
        let length = format_duration(Duration::from_secs(seconds));
        let message = format!("group {group} could not grow, and is passed over for {length}: {why}");
        journal.backoff = Some(Backoff { since: now, seconds, why });
        if !is_backed_off && let Some(cloud) = self.cloud.groups.get(group) {
            context.output.findings.push(cloud.finding(Rule::ScaleUpFailed, message.clone()));
            emit_cluster_event(context, event, message);
        }
    }
}
