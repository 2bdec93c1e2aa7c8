//! The guard: says when a node's systemd is choking, keeps new pods away, and removes orphans.

mod alarm;
mod calls;
mod diagnosis;
mod leftovers;
mod options;
mod protocol;
mod signpost;

use holdfast_model::text::counted;
use holdfast_model::{Reference, Set, Time, well_known};
use holdfast_protocol::{Action, Event, EventKind};

use self::alarm::Alarm;
use self::calls::{Calls, DOUBT};
pub use self::diagnosis::{Diagnosis, Leaks, Level, Symptom};
pub use self::leftovers::Leftovers;
pub use self::options::{Limits, Options};
pub use self::protocol::*;
use self::signpost::Signpost;
use crate::{Reading, Runtime};

/// On a node that is slow to read, looks grow rarer, so that they take a tenth of the time.
const REST_PER_EFFORT: u32 = 9;
/// On a node that is starved of CPU a look takes long without costing more, and is needed most.
const MOST_INTERVALS_OF_REST: u32 = 3;

/// A world calls `handle` with whatever has happened, then `poll`, and again at `Output::wake_at`.
pub struct Guard {
    options: Options,
    alarm: Alarm,
    signpost: Signpost,
    leftovers: Leftovers,
    diagnosis: Diagnosis,
    /// The last that was seen of each.
    runtime: Option<Runtime>,
    node: Option<Reference>,
    is_tainted: bool,
    /// `None` while a look is under way.
    next_look: Option<Time>,
    asked: Option<Ask>,
    is_repairing: bool,
    calls: Calls,
    /// The last write of the guard before this one may land until then. `None` before the first poll.
    writes_from: Option<Time>,
    output: Output,
}

impl Guard {
    pub fn new(options: Options) -> Self {
        Self {
            alarm: Alarm::new(options.recovery_time),
            signpost: Signpost::new(options.max_tainted),
            options,
            leftovers: Leftovers::default(),
            diagnosis: Diagnosis::default(),
            runtime: None,
            node: None,
            is_tainted: false,
            next_look: Some(Time::default()),
            asked: None,
            is_repairing: false,
            calls: Calls::default(),
            writes_from: None,
            output: Output::default(),
        }
    }

    /// Of the last look.
    pub fn diagnosis(&self) -> &Diagnosis {
        &self.diagnosis
    }

    pub fn is_sick(&self) -> bool {
        self.alarm.complaint().is_some()
    }

    /// When the node was last read.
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
            Input::Repaired(repaired) => self.on_repaired(&repaired),
        }
    }

    pub fn poll(&mut self, now: Time) -> Output {
        self.output.wants_look = self.next_look.take_if(|at| *at <= now).is_some();
        let writes_from = *self.writes_from.get_or_insert(now + DOUBT);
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
        let wants_pods = self.signpost.node().is_some()
            && !self.is_repairing
            && self.leftovers.wants_pods(now, self.options.repairs);
        let due = match now >= writes_from {
            true => {
                self.signpost.forget_before(writes_from);
                self.signpost.due(now, self.alarm.complaint(), self.calls.obstacle())
            }
            false => Vec::from_iter(self.signpost.node().is_none().then_some(Ask::Node)),
        };
        let mut due = due.into_iter().chain(wants_pods.then_some(Ask::Pods));
        let ask = due.find(|ask| self.calls.allow(now, ask))?;
        self.signpost.on_asked(&ask);
        if ask == Ask::Pods {
            self.leftovers.on_asked(now);
        }
        Some(ask)
    }

    fn on_look(&mut self, now: Time, reading: Reading) {
        let (interval, rest) = (self.options.interval, reading.effort.saturating_mul(REST_PER_EFFORT));
        self.next_look = Some(now + rest.clamp(interval, interval.saturating_mul(MOST_INTERVALS_OF_REST)));
        self.leftovers.on_look(&reading);
        let runtime = reading.runtime.as_ref().ok().or(self.runtime.as_ref());
        self.diagnosis =
            Diagnosis::of(&reading, runtime, &self.options.limits, |pod| self.leftovers.is_leaked(pod));
        // Until it has seen the runtime, a guard cannot tell that the leaks which another found are gone.
        let at_worst = || Diagnosis::of(&reading, Some(&Runtime::default()), &self.options.limits, |_| true);
        let is_near = |diagnosis: &Diagnosis| diagnosis.level() >= Some(Level::Near);
        if runtime.is_some() || is_near(&self.diagnosis) || !is_near(&at_worst()) {
            self.alarm.on_look(now, &self.diagnosis);
        }
        self.runtime = reading.runtime.ok().or(self.runtime.take());
    }

    fn on_answer(&mut self, now: Time, ask: &Ask, answer: Option<Answer>) {
        match answer {
            Some(Answer::Node(node)) => {
                if let (None, Some(complaint)) = (self.node.replace(node.reference()), &node.slow_starts) {
                    self.alarm.inherit(complaint);
                }
                self.is_tainted = node.has_taint(well_known::SLOW_STARTS_TAINT);
                self.signpost.on_node(now, node);
            }
            Some(Answer::Places(places)) => self.signpost.on_places(now, places),
            Some(Answer::Pods(pods)) => {
                self.leftovers.on_pods(Some(&pods));
                if self.options.repairs {
                    self.output.repairs = self.leftovers.take_repairs(now);
                    self.is_repairing = !self.output.repairs.is_empty();
                }
            }
            Some(Answer::Done) => self.on_done(now, ask),
            Some(Answer::Outdated) if matches!(ask, Ask::Claim(..)) => self.signpost.on_lost_race(),
            None if *ask == Ask::Pods => self.leftovers.on_pods(None),
            Some(Answer::Outdated) | None => {}
        }
    }

    fn on_done(&mut self, now: Time, ask: &Ask) {
        let Ask::Write(_, Action::SetSlowStarts(complaint)) = ask else { return };
        match (complaint, self.signpost.on_worded(now, complaint.as_ref())) {
            (Some(complaint), true) => self.tell(EventKind::SlowStarts, complaint.detail.message.to_string()),
            (Some(_), false) => {}
            (None, _) => self.tell(EventKind::SlowStartsEnded, "The node is well again.".to_owned()),
        }
    }

    fn on_repaired(&mut self, repaired: &[Repaired]) {
        self.is_repairing = false;
        if let Some(summary) = summary_of(repaired) {
            self.tell(EventKind::RemovedOrphans, summary);
        }
    }

    fn tell(&mut self, kind: EventKind, note: String) {
        self.output.events.extend(self.node.clone().map(|node| Event::new(kind, node, note)));
    }
}

/// `None` if nothing was removed.
pub fn summary_of(repaired: &[Repaired]) -> Option<String> {
    let pods = repaired.iter().filter(|own| own.mounts + own.slices > 0).map(|own| &own.pod);
    let pods = pods.collect::<Set<_>>().len();
    let total = |part: fn(&Repaired) -> usize, noun| counted(repaired.iter().map(part).sum(), noun);
    let (mounts, slices) = (total(|own| own.mounts, "mount"), total(|own| own.slices, "slice"));
    (pods > 0).then(|| format!("Removed {mounts} and {slices}, left behind by {}.", counted(pods, "pod")))
}
