//! The state of one node in scale-down.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::autoscaler::NodeNote;
use holdfast_model::{Name, Node, Set, Time, Uid};
use holdfast_protocol::cloud::Instance;
use holdfast_protocol::settings::{AutoscalerSettings, MILLION};

use super::stock::UnremovableTimeout;
use super::unremovable::UnremovableReason;
use crate::autoscaler::cluster_state::ClusterState;
use crate::wake_up::WakeUp;

/// A reason that changes only in its details is rewritten this often at most, because each write reaches every
/// program that watches nodes.
const REWORDED_EVERY: Duration = Duration::from_secs(60);

/// What the autoscaler knows of one node that is or was in a group.
pub(crate) struct NodeState {
    /// What its annotation should say. The timer and the removal in it are the only copies.
    pub(crate) note: NodeNote,
    pub(crate) settings: Arc<AutoscalerSettings>,
    /// What it saves to move its pods to cheaper nodes, if those are there.
    pub(crate) saving: Option<String>,
    /// `None` while the cloud does not list it.
    pub(crate) instance: Option<Instance>,
    /// Another Node that names the same machine, and may be alive.
    pub(crate) duplicate: Option<Name>,
    /// Its machine is being terminated, or has been.
    pub(crate) is_departing: bool,
    /// Since when it has been Ready, with no word from the cloud of its machine.
    pub(crate) unlisted_since: Option<Time>,
    /// The earliest time for a removal, if the timer ran out while we were not watching.
    pub(super) not_before: Time,
    pub(super) unremovable_timeout: UnremovableTimeout,
    worded: Option<Time>,
    pub(crate) progress: RemovalProgress,
}

/// How far a removal has come. It is worked out again after a restart.
#[derive(Default)]
pub(crate) struct RemovalProgress {
    /// The pods that were there when it was decided.
    pub(super) expected: Set<Uid>,
    /// Since when the node has been seen with its taint.
    pub(super) closed_at: Option<Time>,
    /// When the removal last made progress, and how many steps its pods have yet to take.
    pub(super) advanced: (Time, usize),
    pub(super) check: Option<Recheck>,
    pub(super) reservation: Option<LimitReservation>,
    /// Until when the drain may wait for a replacement, or for the limit, without failing.
    pub(super) waits_until: Time,
    /// When the cluster or the cloud may be asked again, after a refusal.
    pub(super) next_try: Time,
    pub(super) next_evictions: Time,
    pub(super) next_terminating_evictions: Time,
    /// What the API or the cloud last refused, and why.
    pub(crate) refusal: Option<String>,
    pub(super) evicted_daemons: Set<Uid>,
    pub(super) emptied_at: Option<Time>,
    /// The cloud may have the machine.
    pub(super) is_drained: bool,
}

/// The room under the DisruptionLimit for the next batch of evictions, with the pods that it is for.
pub(super) enum LimitReservation {
    Asked(Set<Uid>),
    Made(Set<Uid>, Time),
}

/// A fresh look at the cluster, the cloud and the node's pods, before a step that cannot be undone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Recheck {
    WantedAt(Time),
    Asked,
    PassedAt(Time),
}

impl NodeState {
    pub(crate) fn new(note: NodeNote, settings: Arc<AutoscalerSettings>) -> Self {
        Self {
            note,
            settings,
            saving: None,
            instance: None,
            duplicate: None,
            is_departing: false,
            unlisted_since: None,
            not_before: Time::default(),
            unremovable_timeout: UnremovableTimeout::default(),
            worded: None,
            progress: RemovalProgress::default(),
        }
    }

    /// Its settings, by which a node with a saving goes whatever its utilization.
    pub(crate) fn drain_rules(&self) -> Cow<'_, AutoscalerSettings> {
        let mut rules = Cow::Borrowed(&*self.settings);
        if self.saving.is_some() {
            let own = rules.to_mut();
            (own.utilization_threshold, own.gpu_utilization_threshold) = (MILLION, MILLION);
        }
        rules
    }

    /// Checks what keeps the node whatever its pods are.
    pub(super) fn check(&self, node: &Node) -> Result<(), UnremovableReason> {
        Err(match &self.duplicate {
            _ if !self.settings.scales_down => UnremovableReason::Disabled { setting: "scale-down-enabled" },
            _ if node.is_scale_down_disabled => UnremovableReason::ScaleDownDisabledAnnotation,
            _ if !node.is_ready() && !self.settings.scales_down_unready => {
                UnremovableReason::Disabled { setting: "scale-down-unready-enabled" }
            }
            Some(duplicate) => UnremovableReason::DuplicateProviderId(duplicate.clone()),
            None => return Ok(()),
        })
    }

    /// Whether its note gives this reason.
    pub(crate) fn is_kept_for(&self, reason: &UnremovableReason) -> bool {
        self.note.code == <&str>::from(reason) && self.note.unneeded_since.is_none()
    }

    /// Whether its removal can still be aborted.
    pub(crate) fn is_revocable(&self, cluster: &ClusterState) -> bool {
        let is_unsent = |instance: &Instance| !cluster.is_terminating(self.group(), instance.id());
        !self.is_departing && self.instance.as_ref().is_some_and(is_unsent)
    }

    /// Whether it is unneeded, and its removal has not begun.
    pub(crate) fn has_timer(&self) -> bool {
        self.note.unneeded_since.is_some() && self.note.removal.is_none()
    }

    /// The setting that says how long it must be unneeded, and its value.
    pub(super) fn period(&self, node: &Node) -> (&'static str, Duration) {
        if node.is_ready() {
            ("scale-down-unneeded-time", self.settings.unneeded_time)
        } else {
            ("scale-down-unready-time", self.settings.unready_time)
        }
    }

    /// The node may have been needed while we were not watching. So a deadline that passed meanwhile is put off by
    /// as long as it is overdue, up to a whole period.
    pub(crate) fn allow_for_outage(&mut self, node: &Node, watch_down_at: Time, now: Time) {
        let (_, period) = self.period(node);
        let due = self.note.unneeded_since.map(|since| since + period);
        if let Some(due) = due.filter(|due| (watch_down_at..now).contains(due)) {
            self.not_before = (now + now.since(due).min(period)).rounded_up();
        }
        self.restart_progress(now);
    }

    pub(crate) fn expect(&mut self, now: Time, pods: impl Iterator<Item = Uid>) {
        let (expected, advanced) = (pods.collect(), (now, usize::MAX));
        self.progress = RemovalProgress { expected, advanced, ..RemovalProgress::default() };
    }

    /// Makes the removal wait and check again, as if it had just begun.
    pub(crate) fn restart_progress(&mut self, now: Time) {
        let expected = std::mem::take(&mut self.progress.expected);
        self.expect(now, expected.into_iter());
    }

    /// Puts the reason in the node's note. With `is_unneeded`, the node's timer runs.
    pub(crate) fn set_unremovable(
        &mut self,
        now: Time,
        reason: &UnremovableReason,
        is_unneeded: bool,
        wake_up: &mut WakeUp,
    ) {
        let since = is_unneeded.then(|| self.note.unneeded_since.unwrap_or(now.rounded_up()));
        let why = if is_unneeded { format!("it is unneeded, but {reason}") } else { reason.to_string() };
        let (group, code) = (self.note.group.clone(), Name::new_static(reason.into()));
        let note = NodeNote { group, why, code, until: reason.until(), unneeded_since: since, removal: None };
        wake_up.set(note.until.filter(|until| now < *until));
        let is_same_in_kind = NodeNote { why: self.note.why.clone(), ..note.clone() } == self.note;
        if note != self.note
            && (!is_same_in_kind || self.worded.is_none_or(|at| wake_up.has_come(now, at + REWORDED_EVERY)))
        {
            (self.note, self.worded) = (note, Some(now));
        }
    }

    pub(crate) fn group(&self) -> &Name {
        &self.note.group
    }
}
