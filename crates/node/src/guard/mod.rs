//! The guard: says when a node's systemd is choking, keeps new pods away, and removes orphans.

mod alarm;
mod diagnosis;
mod leftovers;
mod options;
mod protocol;
mod signpost;

use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use holdfast_model::text::counted;
use holdfast_model::{Action, Event, EventKind, Map, Reference, Time, backoff, well_known};

use self::alarm::Alarm;
pub use self::diagnosis::{Diagnosis, Leaks, Level, Symptom};
pub use self::leftovers::Leftovers;
pub use self::options::{Limits, Options};
pub use self::protocol::*;
use self::signpost::Signpost;
use crate::{Reading, Runtime};

/// Longer than `REQUEST_TIMEOUT`, so that the read after a write in doubt shows what became of it.
const FIRST_RETRY: Duration = Duration::from_secs(15);
const LONGEST_RETRY: Duration = Duration::from_secs(2 * 60);
const AFTER_CONFLICT: Duration = Duration::from_secs(1);
/// On a node that is slow to read, looks grow rarer, so that they take a tenth of the time at most.
const REST_PER_EFFORT: u32 = 9;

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
    /// By kind of call, so that one that is forbidden does not hold up the others.
    failures: Map<Discriminant<Ask>, (u32, Time)>,
    /// No call is made before this.
    quiet_until: Time,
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
            failures: Map::default(),
            quiet_until: Time::default(),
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
                    self.on_answer(now, &ask, answer.ok());
                }
            }
            Input::Repaired(repaired) => self.on_repaired(&repaired),
        }
    }

    pub fn poll(&mut self, now: Time) -> Output {
        self.output.wants_look = self.next_look.take_if(|at| *at <= now).is_some();
        if self.asked.is_none() && now >= self.quiet_until {
            self.asked = self.next_ask(now);
            self.output.ask.clone_from(&self.asked);
        }
        // Whatever else falls due can wait for the next look.
        self.output.wake_at =
            self.next_look.into_iter().chain(Some(self.quiet_until).filter(|at| *at > now)).min();
        std::mem::take(&mut self.output)
    }

    fn next_ask(&mut self, now: Time) -> Option<Ask> {
        // A list of pods proves something only if the node is this machine's.
        let wants_pods = self.signpost.node().is_some()
            && !self.is_repairing
            && self.leftovers.wants_pods(now, self.options.repairs);
        let mut due =
            self.signpost.due(now, self.alarm.complaint()).into_iter().chain(wants_pods.then_some(Ask::Pods));
        let ask = due.find(|ask| self.failures.get(&discriminant(ask)).is_none_or(|(_, at)| now >= *at))?;
        self.signpost.on_asked(&ask);
        if ask == Ask::Pods {
            self.leftovers.on_asked(now);
        }
        Some(ask)
    }

    fn on_look(&mut self, now: Time, reading: Reading) {
        self.next_look =
            Some(now + self.options.interval.max(reading.effort.saturating_mul(REST_PER_EFFORT)));
        self.leftovers.on_look(&reading);
        let runtime = reading.runtime.as_ref().ok().or(self.runtime.as_ref());
        self.diagnosis =
            Diagnosis::of(&reading, runtime, &self.options.limits, |pod| self.leftovers.is_leaked(pod));
        self.alarm.on_look(now, &self.diagnosis);
        self.runtime = reading.runtime.ok().or(self.runtime.take());
    }

    fn on_answer(&mut self, now: Time, ask: &Ask, answer: Option<Answer>) {
        let earlier_failures = self.failures.swap_remove(&discriminant(ask)).map_or(0, |(count, _)| count);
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
            Some(Answer::Outdated) => self.quiet_until = now + AFTER_CONFLICT,
            None => {
                let failures = earlier_failures + 1;
                self.failures.insert(
                    discriminant(ask),
                    (failures, now + backoff(failures, FIRST_RETRY, LONGEST_RETRY)),
                );
                match ask {
                    Ask::Pods => self.leftovers.on_pods(None),
                    Ask::Write(..) | Ask::Claim(..) | Ask::Release(_) => self.quiet_until = now + FIRST_RETRY,
                    Ask::Node | Ask::Places => {}
                }
            }
        }
    }

    fn on_done(&mut self, now: Time, ask: &Ask) {
        let Ask::Write(_, Action::Complain(complaint)) = ask else { return };
        match (complaint, self.signpost.on_worded(now, complaint.as_ref())) {
            (Some(complaint), true) => self.tell(EventKind::SlowStarts, complaint.said.message.to_string()),
            (Some(_), false) => {}
            (None, _) => self.tell(EventKind::SlowStartsEnded, "The node is well again.".to_owned()),
        }
    }

    fn on_repaired(&mut self, repaired: &[Repaired]) {
        self.is_repairing = false;
        self.leftovers.on_repaired(repaired);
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
    let pods = repaired.iter().filter(|own| own.mounts + own.slices > 0).count();
    let total = |part: fn(&Repaired) -> usize, noun| counted(repaired.iter().map(part).sum(), noun);
    let (mounts, slices) = (total(|own| own.mounts, "mount"), total(|own| own.slices, "slice"));
    (pods > 0).then(|| format!("Removed {mounts} and {slices}, left behind by {}.", counted(pods, "pod")))
}
