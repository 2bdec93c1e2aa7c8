//! Brings the node's condition, its taint and its Lease in line with its health.
//!
//! A Lease is taken before the taint goes on, and released after it has come off. So whenever a guard
//! dies, no more nodes are tainted than there are Leases.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::text::{clipped, counted, printable};
use holdfast_model::{IntOrPercent, Name, Node, SlowStartCondition, Taint, Time, digest, well_known};
use holdfast_protocol::Action;

use super::{Ask, TaintLease, TaintLeases};

/// How long a cached Node stays valid. Healthy, untainted nodes never read it again.
const NODE_LIFETIME: Duration = Duration::from_secs(60);
const LEASES_LIFETIME: Duration = Duration::from_secs(2 * 60);
/// Between writes that change only the words of the condition.
const REWORDING_INTERVAL: Duration = Duration::from_secs(60);
/// Comes before the reason for a missing taint. The condition's message is the only place where that is stored.
const NOT_TAINTED: &str = " Not tainted: ";
const MAX_ERROR: usize = 300;

/// Works out the API calls that give the node the condition and the taint that it should have.
#[derive(Default)]
pub(super) struct TaintReconciler {
    /// Each with the time of its reading, and `None` once a write may have changed it.
    node: Option<(Time, Arc<Node>)>,
    leases: Option<(Time, TaintLeases)>,
    /// How many nodes all guards may taint, as of the last list of Leases.
    allowed: usize,
    /// When the condition was last written.
    written_at: Option<Time>,
    /// The claims of this episode that another guard was quicker to make.
    lost_races: u32,
}

/// Whether the node has a Lease, or can get one.
enum LeaseState<'a> {
    Holds,
    /// It has a Lease, but fewer are allowed now, and those with lower numbers come first.
    Displaced(&'a TaintLease),
    Free(usize),
    /// No Lease is free in a cluster of this many nodes.
    Full(usize),
}

impl TaintReconciler {
    pub(super) fn node(&self) -> Option<&Node> {
        self.node.as_ref().map(|(_, node)| &**node)
    }

    pub(super) fn on_node(&mut self, now: Time, node: Arc<Node>) {
        let since = node.slow_starts.as_ref().map(|written| written.since.unwrap_or_default().min(now));
        self.written_at = since.map(|since| self.written_at.unwrap_or(since));
        if since.is_none() {
            self.lost_races = 0;
        }
        self.node = Some((now, node));
    }

    pub(super) fn on_leases(&mut self, now: Time, mut leases: TaintLeases, max_tainted: IntOrPercent) {
        self.allowed = max_tainted.rounded_up(leases.nodes);
        leases.taken.sort_by_key(|lease| lease.number);
        self.leases = Some((now, leases));
    }

    pub(super) fn on_asked(&mut self, ask: &Ask) {
        match ask {
            Ask::Node | Ask::Write(..) => self.node = None,
            Ask::Leases | Ask::Claim(..) | Ask::Release(_) => self.leases = None,
            Ask::Pods => {}
        }
    }

    pub(super) fn on_lost_race(&mut self) {
        self.lost_races = self.lost_races.wrapping_add(1);
    }

    pub(super) fn forget_before(&mut self, time: Time) {
        self.node.take_if(|(at, _)| *at < time);
    }

    /// Notes that the condition was written, or removed. Returns whether that began an episode.
    pub(super) fn on_written(&mut self, now: Time, condition: Option<&SlowStartCondition>) -> bool {
        std::mem::replace(&mut self.written_at, condition.map(|_| now)).is_none()
    }

    /// The calls that are due, of which any one can be made without the others. `goal` is the condition that
    /// the node should have. `error` is a lasting failure that keeps the taint from going on.
    pub(super) fn due(&self, now: Time, goal: Option<&SlowStartCondition>, error: Option<&Name>) -> Vec<Ask> {
        let is_tainted = self.node().is_some_and(|node| node.has_taint(well_known::SLOW_STARTS_TAINT));
        let is_fresh = |at: Time, lifetime| (goal.is_none() && !is_tainted) || now < at + lifetime;
        let Some((_, node)) = self.node.as_ref().filter(|(at, _)| is_fresh(*at, NODE_LIFETIME)) else {
            return vec![Ask::Node];
        };
        let fresh = self.leases.as_ref().filter(|(at, _)| is_fresh(*at, LEASES_LIFETIME));
        let leases = fresh.map(|(_, leases)| leases);
        let state = leases.map(|leases| self.state(leases, node));
        let write = |action| Ask::Write(node.reference(), action);

        let taint = match (goal, &state) {
            (Some(_), Some(LeaseState::Holds)) => (!is_tainted).then_some(true),
            (Some(_), None | Some(LeaseState::Free(_))) => None,
            _ => is_tainted.then_some(false),
        };
        let lease = match (goal, leases, &state) {
            (_, None, _) => Some(Ask::Leases),
            (Some(_), _, Some(LeaseState::Free(number))) if is_tainted || !node.is_malformed => {
                Some(Ask::Claim(*number, node.reference()))
            }
            (Some(_), _, Some(LeaseState::Displaced(lease))) if !is_tainted => {
                Some(Ask::Release((*lease).clone()))
            }
            (None, Some(leases), _) if !is_tainted => {
                leases.taken.iter().find(|lease| lease.holder == node.meta.uid).cloned().map(Ask::Release)
            }
            _ => None,
        };
        let reason = || if is_tainted { None } else { self.why_untainted(node, state, error) };
        let goal = goal.map(|condition| with_untainted_reason(condition, reason()));
        let update = self.is_outdated(now, node, goal.as_ref()).then_some(Action::SetSlowStarts(goal));
        // Taints are replaced as a whole, so one that was not understood would be lost.
        let taint = if node.is_malformed { None } else { taint.map(|is_due| with_taint(node, is_due)) };
        taint.into_iter().chain(update).map(write).chain(lease).collect()
    }

    fn state<'a>(&self, TaintLeases { taken, nodes }: &'a TaintLeases, node: &Node) -> LeaseState<'a> {
        match taken.iter().enumerate().find(|(_, lease)| lease.holder == node.meta.uid) {
            Some((rank, _)) if rank < self.allowed => LeaseState::Holds,
            Some((_, lease)) => LeaseState::Displaced(lease),
            None if taken.len() >= self.allowed => LeaseState::Full(*nodes),
            None => LeaseState::Free(self.free_number(taken, self.allowed.min(*nodes), node)),
        }
    }

    /// Any number below `allowed` will do, as the API server lets only one guard have each. The losers of a
    /// race spread out, or a whole cluster that falls sick would take one Lease a round.
    fn free_number(&self, taken: &[TaintLease], allowed: usize, node: &Node) -> usize {
        // With a number left over from a larger cluster, there are more free numbers than free Leases.
        let may_spread = self.lost_races > 0 && taken.iter().all(|lease| lease.number < allowed);
        let choices = if may_spread { allowed.saturating_sub(taken.len()).max(1) } else { 1 };
        let pick = digest(format!("{}/{}", self.lost_races, node.meta.uid).as_bytes()) % choices as u64;
        taken.iter().fold(pick as usize, |number, lease| number + usize::from(lease.number <= number))
    }

    /// Why a sick node has no taint. Without a new reason, the last one stands.
    fn why_untainted(&self, node: &Node, lease: Option<LeaseState>, error: Option<&Name>) -> Option<String> {
        if node.is_malformed {
            Some("the guard does not understand a part of the Node object, and could damage it.".to_owned())
        } else if let Some(LeaseState::Full(nodes)) = lease {
            let nodes = counted(nodes, "node");
            Some(format!("guards may taint {} of {nodes}, and no place is free.", self.allowed))
        } else if let Some(error) = error {
            Some(format!("a call on the API keeps failing: {}.", clipped(&printable(error), MAX_ERROR)))
        } else {
            untainted_reason_in(node.slow_starts.as_ref()?).map(str::to_owned)
        }
    }

    fn is_outdated(&self, now: Time, node: &Node, goal: Option<&SlowStartCondition>) -> bool {
        let (Some(written), Some(goal)) = (&node.slow_starts, goal) else {
            return node.slow_starts.is_some() != goal.is_some();
        };
        let may_reword = self.written_at.is_none_or(|at| now >= at + REWORDING_INTERVAL);
        untainted_reason_in(written).is_some() != untainted_reason_in(goal).is_some()
            || (may_reword && written.detail != goal.detail)
    }
}

fn untainted_reason_in(condition: &SlowStartCondition) -> Option<&str> {
    condition.detail.message.split_once(NOT_TAINTED).map(|(_, reason)| reason)
}

fn with_untainted_reason(condition: &SlowStartCondition, reason: Option<String>) -> SlowStartCondition {
    let mut condition = condition.clone();
    let symptoms = condition.detail.message.split(NOT_TAINTED).next().unwrap_or_default();
    let reason = reason.map(|reason| format!("{NOT_TAINTED}{reason}")).unwrap_or_default();
    condition.detail.message = format!("{symptoms}{reason}").into();
    condition
}

fn with_taint(node: &Node, is_due: bool) -> Action {
    let others = node.taints.iter().filter(|taint| taint.key != well_known::SLOW_STARTS_TAINT).cloned();
    let ours = is_due.then(|| Taint::no_schedule(well_known::SLOW_STARTS_TAINT));
    Action::SetTaints(others.chain(ours).collect())
}
