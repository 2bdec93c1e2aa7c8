//! What every control loop implements.

use holdfast_model::{Change, Time};
use holdfast_protocol::telemetry::Gauges;
use holdfast_protocol::{EvictionAnswer, Input, Reason};

use crate::context::{LoopContext, Signal};
use crate::gate::Requester;
use crate::writes::{Write, WriteResult};

/// One control loop. It takes news in through the `on_` methods, and decides in `pass`.
pub(crate) trait ControlLoop: Send {
    /// Called before each input and each poll, once `context.now` is set.
    fn on_time(&mut self, _: &mut LoopContext) {}

    /// `settled` is the write of ours that this change has confirmed or refuted.
    fn on_change(&mut self, context: &mut LoopContext, change: &Change, settled: Option<&Write>);

    /// A watch has gone down, or all are in sync again.
    fn on_sync_change(&mut self, _: &mut LoopContext) {}

    /// An input whose `recipient` is this loop.
    fn on_input(&mut self, _: &mut LoopContext, _: Input) {}

    /// A request of this loop has ended without changing its target.
    fn on_write_ended(&mut self, context: &mut LoopContext, ending: &WriteResult);

    /// The gate has answered this loop's request to disrupt a pod or drain a node.
    fn on_limit_answer(&mut self, _: &mut LoopContext, _: &Requester, _: EvictionAnswer) {}

    fn on_signal(&mut self, _: &mut LoopContext, _: &Signal) {}

    /// Makes the decisions that are due. Called only while the view is in sync.
    fn pass(&mut self, context: &mut LoopContext);

    /// Whether the loop has checked its decision again since the last change that could affect it.
    fn is_confirmed(&self, _: Time, _: &Reason) -> bool {
        true
    }

    /// When `pass` next has work, if no input comes first.
    fn next_deadline(&mut self, context: &LoopContext) -> Option<Time>;

    /// Forgets what the loop's stock counterpart keeps only in memory.
    fn restart(&mut self, _: &LoopContext) {}

    /// Whether a stop now would leave nothing half done that could have been undone.
    fn is_unwound(&self, _: &LoopContext) -> bool {
        true
    }

    fn add_gauges(&self, _: Time, _: &mut Gauges) {}
}
