//! The guard: says when a node's systemd is choking, keeps new pods away, and removes orphans.

mod calls;
mod diagnosis;
mod health;
mod leftovers;
mod options;
mod protocol;
mod reconciler;

use holdfast_model::text::counted;
use holdfast_model::{Reference, Set, Time, well_known};
use holdfast_protocol::{Action, Event, EventKind};

use self::calls::{CallBackoff, WRITE_SETTLE_TIME};
pub use self::diagnosis::{Diagnosis, Leaks, Level, Symptom};
use self::health::HealthTracker;
pub use self::leftovers::Leftovers;
pub use self::options::{Limits, Options};
pub use self::protocol::{Answer, Ask, Input, Output, Repair, Repaired, TaintLease, TaintLeases};
use self::reconciler::TaintReconciler;
use crate::{Reading, Runtime};

/// On a node that is slow to read, looks grow rarer, so that they take a tenth of the time.
const REST_PER_EFFORT: u32 = 9;
/// On a node that is starved of CPU a look takes long without costing more, and is needed most.
const MAX_INTERVALS_OF_REST: u32 = 3;

/// The guard of one node. A driver calls `handle` with whatever has happened, then `poll`, and polls again at
/// `Output::wake_at`.
#[derive(Default)]
pub struct Guard {
    options: Options,
    health: HealthTracker,
    reconciler: TaintReconciler,
    leftovers: Leftovers,
    diagnosis: Diagnosis,
    /// The runtime's latest answer.
    runtime: Option<Runtime>,
    node: Option<Reference>,
    is_tainted: bool,
    /// `None` while a look is under way.
    next_look: Option<Time>,
    asked: Option<Ask>,
    is_repairing: bool,
    calls: CallBackoff,
    /// The last write of the guard before this one may land until then. `None` before the first poll.
    writes_from: Option<Time>,
    output: Output,
}

impl Guard {
    pub fn new(options: Options) -> Self {
        Self { options, next_look: Some(Time::default()), ..Self::default() }
    }

    /// The diagnosis of the last look.
    pub fn diagnosis(&self) -> &Diagnosis {
        &self.diagnosis
    }

    pub fn is_sick(&self) -> bool {
        self.health.condition().is_some()
    }

    /// Whether the node had the taint when it was last read.
    pub fn is_tainted(&self) -> bool {
        self.is_tainted
    }

    pub fn handle(&mut self, now: Time, input: Input) {
        match input {
            Input::Looked(Some(reading)) => self.on_look(now, *reading),
            Input::Looked(None) => self.next_look = Some(now + self.options.interval),
            Input::Answered(answer) => {
                if let Some(ask) = self.asked.take() {
                    self.calls.on_answer(now, &ask, &answer);
                    self.on_answer(now, &ask, answer.ok());
                }
            }
            Input::Repaired(repaired) => {
                self.is_repairing = false;
                summary_of(&repaired).into_iter().for_each(|note| self.emit(EventKind::RemovedOrphans, note));
            }
        }
    }

    pub fn poll(&mut self, now: Time) -> Output {
        self.output.wants_look = self.next_look.take_if(|at| *at <= now).is_some();
        let writes_from = *self.writes_from.get_or_insert(now + WRITE_SETTLE_TIME);
        if self.asked.is_none() {
            self.asked = self.next_ask(now, writes_from);
            self.output.ask.clone_from(&self.asked);
        }
        // Whatever else falls due can wait for the next look.
        let times = [self.next_look, self.calls.next_time(now), Some(writes_from).filter(|at| *at > now)];
        self.output.wake_at = times.into_iter().flatten().min();
        std::mem::take(&mut self.output)
    }

    fn next_ask(&mut self, now: Time, writes_from: Time) -> Option<Ask> {
        // A list of pods proves something only if the node is this machine's.
        let wants_pods = self.reconciler.node().is_some()
            && !self.is_repairing
            && self.leftovers.wants_pods(now, self.options.repairs);
        let due = if now >= writes_from {
            self.reconciler.forget_before(writes_from);
            self.reconciler.due(now, self.health.condition(), self.calls.lasting_error())
        } else {
            Vec::from_iter(self.reconciler.node().is_none().then_some(Ask::Node))
        };
        let mut due = due.into_iter().chain(wants_pods.then_some(Ask::Pods));
        let ask = due.find(|ask| self.calls.allow(now, ask))?;
        self.reconciler.on_asked(&ask);
        if ask == Ask::Pods {
            self.leftovers.on_asked(now);
        }
        Some(ask)
    }

    fn on_look(&mut self, now: Time, reading: Reading) {
        let (interval, rest) = (self.options.interval, reading.effort.saturating_mul(REST_PER_EFFORT));
        self.next_look = Some(now + rest.clamp(interval, interval.saturating_mul(MAX_INTERVALS_OF_REST)));
        self.leftovers.on_look(&reading);
        let runtime = reading.runtime.as_ref().ok().or(self.runtime.as_ref());
        let limits = &self.options.limits;
        self.diagnosis = Diagnosis::of(&reading, runtime, limits, |pod| self.leftovers.is_leaked(pod));
        // Until it has seen the runtime, a guard cannot tell that the leaks which another found are gone.
        let at_worst = || Diagnosis::of(&reading, Some(&Runtime::default()), limits, |_| true);
        let is_near = |diagnosis: &Diagnosis| diagnosis.level() >= Some(Level::Near);
        if runtime.is_some() || is_near(&self.diagnosis) || !is_near(&at_worst()) {
            self.health.on_look(now, &self.diagnosis, self.options.recovery_time);
        }
        self.runtime = reading.runtime.ok().or(self.runtime.take());
    }

    fn on_answer(&mut self, now: Time, ask: &Ask, answer: Option<Answer>) {
        match answer {
            Some(Answer::Node(node)) => {
                if let (None, Some(condition)) = (self.node.replace(node.reference()), &node.slow_starts) {
                    self.health.inherit(condition);
                }
                self.is_tainted = node.has_taint(well_known::SLOW_STARTS_TAINT);
                self.reconciler.on_node(now, node);
            }
            Some(Answer::Leases(leases)) => self.reconciler.on_leases(now, leases, self.options.max_tainted),
            Some(Answer::Pods(pods)) => {
                self.leftovers.on_pods(Some(&pods));
                if self.options.repairs {
                    self.output.repairs = self.leftovers.take_repairs(now);
                    self.is_repairing = !self.output.repairs.is_empty();
                }
            }
            Some(Answer::Done) => self.on_done(now, ask),
            Some(Answer::Outdated) if matches!(ask, Ask::Claim(..)) => self.reconciler.on_lost_race(),
            None if *ask == Ask::Pods => self.leftovers.on_pods(None),
            Some(Answer::Outdated) | None => {}
        }
    }

    fn on_done(&mut self, now: Time, ask: &Ask) {
        let Ask::Write(_, Action::SetSlowStarts(condition)) = ask else { return };
        match (condition, self.reconciler.on_written(now, condition.as_ref())) {
            (Some(condition), true) => self.emit(EventKind::SlowStarts, condition.detail.message.to_string()),
            (Some(_), false) => {}
            (None, _) => self.emit(EventKind::SlowStartsEnded, "The node is well again.".to_owned()),
        }
    }

    fn emit(&mut self, kind: EventKind, note: String) {
        self.output.events.extend(self.node.clone().map(|node| Event::new(kind, node, note)));
    }
}

/// `None` if nothing was removed.
pub fn summary_of(repaired: &[Repaired]) -> Option<String> {
    let pods = repaired.iter().filter(|done| done.mounts + done.slices > 0).map(|done| &done.pod);
    let pods = pods.collect::<Set<_>>().len();
    let total = |part: fn(&Repaired) -> usize, noun| counted(repaired.iter().map(part).sum(), noun);
    let (mounts, slices) = (total(|done| done.mounts, "mount"), total(|done| done.slices, "slice"));
    (pods > 0).then(|| format!("Removed {mounts} and {slices}, left behind by {}.", counted(pods, "pod")))
}
