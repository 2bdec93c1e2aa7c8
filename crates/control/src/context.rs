//! The state that all loops share, and the signals that they send each other.

use std::sync::Arc;

use holdfast_model::{Name, Pod, Time};
use holdfast_protocol::telemetry::Observation;
use holdfast_protocol::{Output, Reason, Settings};

use crate::gate::{Abandoned, AsGateContext, Gate, GateContext};
use crate::node_plan::NodePlan;
use crate::released::Released;
use crate::scale_up_outlook::ScaleUpOutlook;
use crate::view::View;
use crate::writes::Writes;

/// What all loops work with: one view, one gate, and one record of the writes under way.
pub(crate) struct LoopContext {
    pub(crate) now: Time,
    pub(crate) settings: Settings,
    pub(crate) view: View,
    pub(crate) gate: Gate,
    pub(crate) writes: Writes,
    pub(crate) released: Released,
    /// The process is about to exit, so the loops undo what they have begun, and begin nothing.
    pub(crate) is_stopping: bool,
    /// `None` where no cluster autoscaler runs.
    pub(crate) scale_up_outlook: Option<ScaleUpOutlook>,
    /// No other process binds pods of the default scheduler, or removes nodes.
    pub(crate) gives_out_all_room: bool,
    pub(crate) node_plan: NodePlan,
    /// The names that this process's scheduler serves, while it runs.
    pub(crate) scheduler_names: Vec<Name>,
    /// What the loops have yet to hear from each other.
    pub(crate) signals: Vec<Signal>,
    pub(crate) output: Output,
}

impl LoopContext {
    /// Whether the pod's replacement would be placed by this process, which follows `node_plan`.
    pub(crate) fn schedules(&self, pod: &Pod) -> bool {
        self.scheduler_names.contains(&pod.spec.scheduler)
    }

    pub(crate) fn observe(&mut self, observation: Observation) {
        self.output.observations.push(observation);
    }
}

impl AsGateContext for LoopContext {
    fn gate_context(&mut self) -> GateContext<'_> {
        let Self { now, settings, view, gate, writes, output, .. } = self;
        GateContext { now: *now, settings, view, gate, writes, output }
    }
}

/// News from one loop or the gate that may change what another loop would decide.
pub(crate) enum Signal {
    /// A resize will not land, so the room that was counted for it is free.
    ResizeFailed,
    /// The gate has given a termination up.
    TerminationAbandoned(Abandoned),
    /// A loop has withdrawn an eviction that it had decided on for this reason.
    EvictionCalledOff(Arc<Reason>),
    /// `LoopContext::scale_up_outlook` has changed.
    ScaleUpOutlookChanged,
    /// `LoopContext::node_plan` has changed.
    NodePlanChanged,
    /// Room that was kept for a lowered limit may now be given to other pods.
    RoomReleased,
}
