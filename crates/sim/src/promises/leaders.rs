//! Whether each loop's writes came from the holder of its Lease.

use holdfast_model::Name;
use holdfast_protocol::cloud::CloudCall;
use holdfast_protocol::{Action, Loop, Reason, Request, Rule};

use super::Checker;
use crate::api::Leases;

/// `None` for what any replica, or more than one loop, may send.
fn sender_of(action: &Action) -> Option<Loop> {
    match action {
        Action::Bind { .. } | Action::SetScheduling { .. } => Some(Loop::Scheduler),
        Action::Launch { .. } | Action::DeleteNodeClaim(_) => Some(Loop::Consolidation),
        Action::SelectNode { .. } | Action::ReserveVolume { .. } => Some(Loop::Scheduler),
        Action::SetConditions(_) | Action::ReconcileTaints { .. } => Some(Loop::NodeLifecycle),
        Action::SetOutage { .. } | Action::MarkNotReady | Action::NoteHold(_) => Some(Loop::NodeLifecycle),
        Action::Resize(_) | Action::SetVerticalStatus(_) => Some(Loop::Vertical),
        Action::SaveCheckpoint { .. } => Some(Loop::Vertical),
        Action::SetNodeNote { .. } | Action::SaveAutoscaler { .. } => Some(Loop::Autoscaler),
        Action::Delete(reason) | Action::Evict(reason, _) => Some(match **reason {
            Reason::Preemption(_) => Loop::Scheduler,
            Reason::Taint(_) => Loop::NodeLifecycle,
            Reason::Resize(_) => Loop::Vertical,
            Reason::ScaleDown(_) | Reason::CloudDrain(..) => Loop::Autoscaler,
            Reason::Consolidation(_) => Loop::Consolidation,
        }),
        _ => None,
    }
}

impl Checker {
    /// A request of a replica has taken effect.
    pub(crate) fn check_sender(&mut self, leases: &Leases, sender: &Name, request: &Request) {
        let Request { target, action, .. } = request;
        if let Some(control_loop) = sender_of(action) {
            self.check_holder(leases, sender, control_loop, format!("{}/{}", target.kind, target.key.name));
        }
    }

    pub(crate) fn check_caller(&mut self, leases: &Leases, sender: &Name, call: &CloudCall) {
        self.check_holder(leases, sender, Loop::Autoscaler, format!("NodeGroup/{}", call.group));
    }

    fn check_holder(&mut self, leases: &Leases, sender: &Name, control_loop: Loop, object: String) {
        let lease = self.enabled_loops.lease_of(control_loop, &self.settings);
        if leases.holder(&lease) != Some(sender) {
            let message =
                format!("a write of {sender} to {object} landed while it did not hold the Lease {lease}");
            self.breach(Rule::PromiseOneLeader, object, message);
        }
    }
}
