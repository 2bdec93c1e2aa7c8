//! Runs the loops and the gate over one view, and routes each input to whoever it concerns.

use std::time::Duration;

use holdfast_model::{Change, Time};
use holdfast_protocol::telemetry::Gauges;
use holdfast_protocol::{Action, Input, Loop, Loops, Output, Reason, Settings};

use crate::autoscaler::Autoscaler;
use crate::consolidation::Consolidation;
use crate::context::{LoopContext, Signal};
use crate::control_loop::ControlLoop;
use crate::enabled_loops::EnabledLoops;
use crate::gate::{AsGateContext, Gate, Requester};
use crate::lifecycle::Lifecycle;
use crate::node_plan::NodePlan;
use crate::released::Released;
use crate::scale_up_outlook::ScaleUpOutlook;
use crate::scheduler::Scheduler;
use crate::sizing::admission::size_new_pod;
use crate::vertical::Vertical;
use crate::view::View;
use crate::writes::{Sender, WriteResult, Writes};

/// A stock component that cannot renew its leader's lease for this long exits.
const STOCK_RENEW_DEADLINE: Duration = Duration::from_secs(10);

type Start = fn(&EnabledLoops, u64) -> Box<dyn ControlLoop>;

/// In the order in which they run. Node lifecycle is first, so that a flood of pending pods does not hold up the
/// news of a dead node. Consolidation tells the scheduler what a new node is for before that fills it.
const LOOPS: &[(Loop, Start)] = &[
    (Loop::NodeLifecycle, |_, _| Box::<Lifecycle>::default()),
    (Loop::Consolidation, |enabled, seed| Box::new(Consolidation::new(enabled.node_pools, seed))),
    (Loop::Scheduler, |enabled, seed| Box::new(Scheduler::new(enabled.scheduler_names.clone(), seed))),
    (Loop::Vertical, |enabled, _| Box::new(Vertical::new(enabled.vertical.clone().unwrap_or_default()))),
    (Loop::Autoscaler, |_, seed| Box::new(Autoscaler::new(seed))),
];

/// The enabled loops and the gate, as one state machine.
pub struct Control {
    pub(crate) context: LoopContext,
    enabled_loops: EnabledLoops,
    seed: u64,
    /// When a watch last went down.
    watch_down_at: Option<Time>,
    running: Vec<(Loop, Box<dyn ControlLoop>)>,
}

impl Control {
    /// The seed breaks ties, and tells this process's writes from another's.
    pub fn new(settings: Settings, enabled_loops: EnabledLoops, seed: u64) -> Self {
        let context = LoopContext {
            now: Time::default(),
            view: View::of(enabled_loops.watched(&settings)),
            gate: Gate::new(seed, settings.namespaces.clone()),
            settings,
            writes: Writes::default(),
            released: Released::default(),
            is_stopping: false,
            scale_up_outlook: enabled_loops.autoscaler.then(ScaleUpOutlook::default),
            gives_out_all_room: enabled_loops.give_out_all_room(&enabled_loops.loops()),
            node_plan: NodePlan::default(),
            scheduler_names: enabled_loops.scheduler_names.clone(),
            signals: Vec::new(),
            output: Output::default(),
        };
        let wanted = LOOPS.iter().filter(|(name, _)| enabled_loops.has(*name));
        let running = wanted.map(|(name, start)| (*name, start(&enabled_loops, seed))).collect();
        Self { context, enabled_loops, seed, watch_down_at: None, running }
    }

    /// The other loops stop where they are. With none left, the gate only accounts for what it has sent.
    pub(crate) fn keep_only(&mut self, loops: &[Loop]) {
        self.running.retain(|(name, _)| loops.contains(name));
        self.context.gives_out_all_room &= self.enabled_loops.give_out_all_room(loops);
        if !loops.contains(&Loop::Autoscaler) {
            self.context.scale_up_outlook = None;
        }
        if !loops.contains(&Loop::Scheduler) {
            self.context.scheduler_names.clear();
        }
        if !loops.contains(&Loop::Consolidation) && self.context.node_plan != NodePlan::default() {
            self.context.node_plan = NodePlan::default();
            self.signal(&Signal::NodePlanChanged);
        }
        if loops.is_empty() {
            self.context.gate.stand_down();
        }
    }

    /// Starts as a new process would, but keeps the disruptions that the gate has yet to record.
    pub(crate) fn start_afresh(&mut self, loops: &[Loop]) {
        self.context.gate.let_all_through();
        self.hand_out_answers();
        let fresh = Self::new(self.context.settings.clone(), self.enabled_loops.clone(), self.seed);
        let LoopContext { gate, writes, output, .. } = std::mem::replace(self, fresh).context;
        self.context.gate.inherit(gate);
        self.context.writes = writes.abandoned();
        self.keep_only(loops);
        let wants_cloud_snapshot = self.context.scale_up_outlook.is_some();
        self.context.output = Output { wants_lists: true, wants_cloud_snapshot, ..output };
    }

    pub(crate) fn is_unwound(&self) -> bool {
        self.running.iter().all(|(_, control_loop)| control_loop.is_unwound(&self.context))
    }

    /// Does nothing if that loop is not running.
    fn tell(&mut self, recipient: Loop, call: impl FnOnce(&mut dyn ControlLoop, &mut LoopContext)) {
        if let Some((_, control_loop)) = self.running.iter_mut().find(|(name, _)| *name == recipient) {
            call(control_loop.as_mut(), &mut self.context);
        }
        self.deliver_signals();
    }

    fn tell_all(&mut self, call: impl Fn(&mut dyn ControlLoop, &mut LoopContext)) {
        for index in 0..self.running.len() {
            call(self.running[index].1.as_mut(), &mut self.context);
            self.deliver_signals();
        }
    }

    fn deliver_signals(&mut self) {
        for signal in std::mem::take(&mut self.context.signals) {
            self.signal(&signal);
        }
    }

    fn signal(&mut self, signal: &Signal) {
        self.tell_all(|control_loop, context| control_loop.on_signal(context, signal));
    }

    fn set_time(&mut self, now: Time) {
        self.context.now = now;
        self.tell_all(|control_loop, context| control_loop.on_time(context));
    }

    fn on_sync_change(&mut self) {
        let LoopContext { now, view, settings, .. } = &self.context;
        if !view.is_synced() {
            self.watch_down_at = Some(*now);
        } else if self.watch_down_at.is_some_and(|at| now.since(at) > STOCK_RENEW_DEADLINE) {
            for name in settings.behaviour.loops_that_exit_without_lease {
                self.tell(*name, |control_loop, context| control_loop.restart(context));
            }
        }
        self.context.gate.let_all_through();
        self.tell_all(|control_loop, context| control_loop.on_sync_change(context));
    }

    fn on_change(&mut self, change: &Change) {
        let is_from_a_list = !self.context.view.is_synced();
        self.context
            .output
            .events
            .extend(self.context.writes.announcements.on_change(change, is_from_a_list));
        let settled = self.context.writes.settle(change);
        self.context.gate_context().on_change(change, settled.as_ref());
        self.context.released.on_change(change);
        self.tell_all(|control_loop, context| control_loop.on_change(context, change, settled.as_ref()));
    }

    fn on_write_ended(&mut self, ending: &WriteResult) {
        self.context.output.findings.extend(ending.finding());
        if let Sender::Loop(name) | Sender::GateFor(name) = ending.write.sender {
            self.tell(name, |control_loop, context| control_loop.on_write_ended(context, ending));
        }
        if let Sender::Gate | Sender::GateFor(_) = ending.write.sender
            && let Some(abandoned) = self.context.gate.on_ending(self.context.now, &ending.write)
        {
            self.signal(&Signal::TerminationAbandoned(abandoned));
        }
    }

    fn hand_out_answers(&mut self) {
        for (requester, answer) in self.context.gate.take_answers() {
            let tell = |asker: &mut dyn ControlLoop, context: &mut LoopContext| {
                asker.on_limit_answer(context, &requester, answer.clone())
            };
            match requester {
                Requester::Webhook(id) => self.context.output.answers.push((id, answer)),
                Requester::Resize(_) => self.tell(Loop::Vertical, tell),
                Requester::Drain(_) => self.tell(Loop::Autoscaler, tell),
                Requester::Consolidation(_) => self.tell(Loop::Consolidation, tell),
            }
        }
    }

    fn decide(&mut self) {
        let now = self.context.now;
        let unconfirmed =
            self.context.writes.announcements.take_overdue(now, self.context.view.engine.store());
        self.context.output.events.extend(unconfirmed);
        for ending in self.context.writes.verify_overdue(now) {
            self.on_write_ended(&ending);
        }
        self.tell_all(|control_loop, context| control_loop.pass(context));

        // A resize counts on its node before it has landed, and nobody may be preempted for one that then does not.
        let is_room_in_doubt = self.context.settings.behaviour.gate.holds_victims_during_resizes
            && self.context.gate.condemned().next().is_some()
            && self.context.writes.has_open(|action| matches!(action, Action::Resize(_)));
        let is_confirmed = |reason: &Reason| {
            let decider = self.running.iter().find(|(name, _)| *name == reason.decided_by());
            !(is_room_in_doubt && reason.as_preemption().is_some())
                && decider.is_some_and(|(_, control_loop)| control_loop.is_confirmed(now, reason))
        };
        for abandoned in self.context.gate_context().advance(is_confirmed) {
            self.signal(&Signal::TerminationAbandoned(abandoned));
        }
        self.hand_out_answers();

        let context = &self.context;
        let of_loops = self.running.iter_mut().map(|(_, control_loop)| control_loop.next_deadline(context));
        let deadlines = of_loops.chain([context.gate.next_deadline(now), context.writes.next_deadline()]);
        self.context.output.wake_at = deadlines.flatten().min();
    }
}

impl Loops for Control {
    fn handle(&mut self, now: Time, input: Input) {
        self.set_time(now);
        let view = &mut self.context.view;
        let was_synced = view.is_synced();
        let mut changes = Vec::new();
        let synced_kind = match input {
            Input::Listed(kind, _) | Input::Resumed(kind) | Input::Unavailable(kind) => Some(kind),
            _ => None,
        };
        match input {
            Input::Listed(kind, objects) => changes = view.replace_all(kind, objects),
            Input::Changed(object) => changes = view.put(object),
            Input::Removed(kind, key) => changes.extend(view.engine.remove(kind, &key)),
            Input::Unavailable(kind) => changes = view.mark_unavailable(kind),
            Input::WatchDown(kind) => view.on_watch_down(kind),
            Input::Restarted(name) => self.tell(name, |control_loop, context| control_loop.restart(context)),
            Input::Reply(id, reply) => {
                let LoopContext { now, writes, output, .. } = &mut self.context;
                output.events.extend(writes.announcements.on_reply(*now, id, &reply));
                if let Some(ending) = self.context.writes.take_reply(id, reply) {
                    self.on_write_ended(&ending);
                }
            }
            Input::Eviction(eviction) => self.context.gate_context().on_eviction(eviction),
            Input::NewPod(id, pod) if was_synced => {
                let sizing = size_new_pod(&mut view.engine, &self.context.settings, &pod);
                self.context.output.sizings.push((id, sizing));
            }
            input => {
                if let Some(name) = input.recipient() {
                    self.tell(name, |control_loop, context| control_loop.on_input(context, input));
                }
            }
        }
        changes.iter().for_each(|change| self.on_change(change));
        // This comes last, so that no loop takes the objects of a list for fresh changes.
        if let Some(kind) = synced_kind {
            self.context.view.on_watch_synced(kind);
        }
        if self.context.view.is_synced() != was_synced {
            self.on_sync_change();
        }
    }

    fn poll(&mut self, now: Time) -> Output {
        self.set_time(now);
        if self.context.view.is_synced() {
            self.decide();
        } else {
            self.hand_out_answers();
        }
        debug_assert!(self.context.signals.is_empty(), "a signal was not delivered");
        Output { requests: self.context.writes.take_requests(), ..std::mem::take(&mut self.context.output) }
    }

    fn gauges(&self) -> Gauges {
        let LoopContext { now, view, gate, .. } = &self.context;
        if !view.is_synced() {
            return Gauges::default();
        }
        let mut gauges = Gauges { is_synced: true, limit: gate.gauges(*now, view), ..Gauges::default() };
        self.running.iter().for_each(|(_, control_loop)| control_loop.add_gauges(*now, &mut gauges));
        gauges
    }
}
