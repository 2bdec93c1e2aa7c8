//! Tells when a node has gone silent, by our own clock and never by the node's.
//!
//! A watch can stall without a sign, so a fresh read of the lease confirms each silence.

use std::time::Duration;

use holdfast_model::{Kind, Lease, Map, Name, Node, Reference, Time};
use holdfast_protocol::behaviour::lifecycle::SilenceDetection;
use holdfast_protocol::{Action, Loop, Reply, Settings};

use crate::context::LoopContext;

/// If the API server takes longer to answer us, it may have kept the kubelet waiting too.
const SLOW_READ: Duration = Duration::from_secs(1);
const READ_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// The heartbeat state of every node.
#[derive(Default)]
pub(super) struct Heartbeats(Map<Name, NodeHeartbeat>);

/// When one node was last heard from, and how far the check of its silence has got.
struct NodeHeartbeat {
    /// The start of the grace period.
    heard_at: Time,
    stage: Stage,
    extra_grace: ExtraGrace,
    /// When it was first heard again, after it had been silent.
    returned_at: Option<Time>,
}

/// How far the check of a node's silence has got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Listening,
    ReadSent(Time),
    ReadFailed(Time),
    Silent,
}

/// The one extra grace period that a node gets if the API server was slow or failing when its Lease was read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ExtraGrace {
    Unused,
    Owed,
    Used,
}

/// Whether a node has gone silent.
pub(super) enum Liveness {
    /// Check again at this time, if there is one.
    Undecided(Option<Time>),
    Silent,
}

fn grace_of(node: &Node, settings: &Settings) -> Duration {
    match node.readiness() {
        Some(_) => settings.node_monitor_grace_period,
        None => settings.node_startup_grace_period,
    }
}

fn lease_of<'a>(context: &'a LoopContext, node: &Node) -> Option<&'a Lease> {
    context.view.store().get::<Lease>(&Lease::key_for(node.meta.name())).map(|lease| &**lease)
}

impl Heartbeats {
    /// Gives a node a whole grace period, from now.
    pub(super) fn reset_grace(&mut self, now: Time, node: &Node) {
        let known = self.0.get(node.meta.name());
        let returned_at = known.and_then(|heartbeat| heartbeat.returned_at);
        let was_silent = known.is_none_or(|heartbeat| heartbeat.stage == Stage::Silent);
        let stage = if node.is_unreachable() && was_silent { Stage::Silent } else { Stage::Listening };
        let heartbeat = NodeHeartbeat { heard_at: now, stage, extra_grace: ExtraGrace::Unused, returned_at };
        self.0.insert(node.meta.name().clone(), heartbeat);
    }

    pub(super) fn forget(&mut self, node: &Name) {
        self.0.swap_remove(node);
    }

    /// Records a heartbeat. Returns whether the node was silent or being checked.
    pub(super) fn on_heartbeat(&mut self, now: Time, node: &Name) -> bool {
        let Some(heartbeat) = self.0.get_mut(node) else { return false };
        let stage = std::mem::replace(&mut heartbeat.stage, Stage::Listening);
        (heartbeat.heard_at, heartbeat.extra_grace) = (now, ExtraGrace::Unused);
        if stage == Stage::Silent {
            heartbeat.returned_at = Some(now);
        }
        stage != Stage::Listening
    }

    /// A kubelet renews its lease before it posts its status. This is how long that status is awaited.
    pub(super) fn status_awaited_until(&self, node: &Node, settings: &Settings) -> Option<Time> {
        let returned_at = self.0.get(node.meta.name())?.returned_at?;
        (settings.behaviour.lifecycle.awaits_returning_nodes && node.is_unreachable())
            .then(|| returned_at + settings.node_monitor_grace_period)
    }

    /// Whether a node has missed so many heartbeats that it will most likely be the next to go.
    pub(super) fn is_suspect(&self, context: &LoopContext, node: &Node) -> bool {
        let half_grace = grace_of(node, &context.settings) / 2;
        self.0.get(node.meta.name()).is_some_and(|heartbeat| heartbeat.heard_at + half_grace < context.now)
            && !lease_of(context, node).is_some_and(|lease| lease.is_steady)
    }

    pub(super) fn check(&mut self, context: &mut LoopContext, node: &Node) -> Liveness {
        let (now, settings, lease) = (context.now, &context.settings, lease_of(context, node));
        if lease.is_some_and(|lease| lease.is_steady) {
            return Liveness::Undecided(None);
        }
        let Some(heartbeat) = self.0.get_mut(node.meta.name()) else { return Liveness::Undecided(None) };
        let is_periodic = settings.behaviour.lifecycle.silence_detection == SilenceDetection::Periodic;
        let end = heartbeat.heard_at + grace_of(node, settings);
        let due = match heartbeat.stage {
            Stage::Silent => return Liveness::Silent,
            Stage::ReadFailed(at) => at + READ_AGAIN_AFTER,
            _ if is_periodic => end.rounded_up_to(settings.node_monitor_period),
            _ => end,
        };
        if now < due {
            return Liveness::Undecided(Some(due));
        }
        if node.is_unreachable() || is_periodic {
            heartbeat.stage = Stage::Silent;
            if !node.is_unreachable() {
                heartbeat.returned_at = None;
            }
            return Liveness::Silent;
        }
        let target = lease.map_or_else(|| node.reference(), |lease| Reference::new(Kind::Lease, &lease.meta));
        if !context.writes.is_open(&target.uid) {
            heartbeat.stage = Stage::ReadSent(now);
            context.writes.send(now, Loop::NodeLifecycle, target, Action::Verify);
        }
        Liveness::Undecided(None)
    }

    pub(super) fn on_read(&mut self, now: Time, node: &Name, reply: &Reply) {
        let Some(NodeHeartbeat { heard_at, stage, extra_grace, returned_at }) = self.0.get_mut(node) else {
            return;
        };
        let Stage::ReadSent(sent) = *stage else { return };
        let is_owed = *extra_grace == ExtraGrace::Owed
            || (*extra_grace == ExtraGrace::Unused && now.since(sent) > SLOW_READ);
        match reply {
            Reply::Unknown => (*stage, *extra_grace) = (Stage::ReadFailed(now), ExtraGrace::Owed),
            Reply::Outdated => (*stage, *heard_at) = (Stage::Listening, now),
            _ if is_owed => (*stage, *heard_at, *extra_grace) = (Stage::Listening, now, ExtraGrace::Used),
            // If we may not read the lease, we have to trust the watch.
            Reply::Done | Reply::Refused(_) => (*stage, *returned_at) = (Stage::Silent, None),
        }
    }
}
