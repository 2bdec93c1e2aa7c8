//! A dry run beside stock. The loops see their own writes, nobody else does, and each decision is
//! compared with stock's.

mod comparisons;
mod decisions;
mod overlay;

use holdfast_model::{Object, Time};
use holdfast_protocol::cloud::{CloudAction, CloudCall, CloudReply};
use holdfast_protocol::telemetry::Gauges;
use holdfast_protocol::{Action, Input, Loops, Output, Reply, Request, Settings};

use self::comparisons::Comparisons;
use self::decisions::{Decision, Scope, Subject};
use self::overlay::Overlay;
use crate::enabled_loops::EnabledLoops;
use crate::replica::Replica;

/// A preemption takes a nomination, a mark and a delete, each after the last.
const MAX_STEPS: usize = 4;

/// A replica whose writes go to an overlay, and whose decisions are compared with stock's.
pub struct DryRun {
    replica: Replica,
    overlay: Overlay,
    comparisons: Comparisons,
    scope: Scope,
    /// The loops' output since the last poll. It never has a write, an event or a call on the cloud.
    output: Output,
}

impl DryRun {
    pub fn new(settings: Settings, enabled_loops: EnabledLoops, seed: u64) -> Self {
        let (scheduler_names, namespaces) =
            (enabled_loops.scheduler_names.clone(), settings.namespaces.clone());
        let enabled_loops = EnabledLoops { node_pools: crate::PoolScope::DryRun, ..enabled_loops };
        let replica = Replica::new(settings, enabled_loops, None, seed);
        let (overlay, comparisons, output) = Default::default();
        Self { replica, overlay, comparisons, scope: Scope { scheduler_names, namespaces }, output }
    }

    /// Polls the loops, and carries out what they ask in the overlay.
    fn poll_replica(&mut self, now: Time) {
        let polled = self.replica.poll(now);
        let has_acted = polled.cloud_calls.len() + polled.requests.len() > 0;
        polled.requests.into_iter().for_each(|request| self.serve(now, request));
        polled.cloud_calls.into_iter().for_each(|call| self.serve_cloud(now, call));
        let output = &mut self.output;
        output.findings.extend(polled.findings);
        output.observations.extend(polled.observations);
        output.history_queries.extend(polled.history_queries);
        output.wants_cloud_snapshot |= polled.wants_cloud_snapshot;
        output.wants_lists |= polled.wants_lists;
        output.has_stopped |= polled.has_stopped;
        output.wake_at = if has_acted { Some(now) } else { polled.wake_at };
        output.tidy_at = polled.tidy_at;
    }

    fn serve(&mut self, now: Time, request: Request) {
        let Request { id, target, action } = &request;
        let seen = self.replica.store().object(target.kind, &target.key).cloned();
        let is_current =
            seen.as_ref().map_or(target.version.is_empty(), |seen| target.is_current(seen.meta()));
        let reply = match action {
            // Whether a node is silent is for the real API server to say.
            Action::Verify if !self.overlay.covers(target) => return self.output.requests.push(request),
            Action::Probe | Action::ConfirmPods(_) => Reply::Done,
            _ if !is_current => Reply::Outdated,
            Action::Verify => Reply::Done,
            _ => {
                if let Some(object) = &seen
                    && let Some(ours) = decisions::of_action(object, action)
                {
                    self.comparisons.record_ours(now, Subject::of(object), ours, &mut self.output);
                }
                let written = self.overlay.write(now, target, seen, action.clone());
                written.into_iter().for_each(|input| self.replica.handle(now, input));
                Reply::Done
            }
        };
        self.replica.handle(now, Input::Reply(*id, reply));
    }

    fn serve_cloud(&mut self, now: Time, CloudCall { id, group, action }: CloudCall) {
        self.replica.handle(now, Input::CloudReply(id, CloudReply::Done));
        match action {
            CloudAction::Grow { to } => self.comparisons.record_ours(
                now,
                Subject::group(&group),
                Decision::Grow(to),
                &mut self.output,
            ),
            CloudAction::Terminate { instance, node } => {
                let gone = self.overlay.terminate(&instance, node.map(Object::Node));
                gone.into_iter().for_each(|input| self.replica.handle(now, input));
            }
            _ => {}
        }
    }

    /// Notes what stock has done to an object, which `after` shows as it really is.
    fn compare(&mut self, now: Time, after: &Object) {
        let before = self.overlay.real(after.kind(), after.key(), self.replica.store());
        let before = before.filter(|object| object.meta().uid == after.meta().uid);
        if let Some(theirs) = before.and_then(|before| self.scope.stock_decision(before, after)) {
            self.record_stock(now, Subject::of(after), theirs);
        }
    }

    fn record_stock(&mut self, now: Time, subject: Subject, theirs: Decision) {
        if theirs.decided_by().is_none_or(|control_loop| self.replica.runs(control_loop)) {
            // The loops first decide on all earlier input, so that there is a decision to compare with.
            for _ in 0..MAX_STEPS {
                self.poll_replica(now);
                if self.output.wake_at.is_none_or(|at| now < at) {
                    break;
                }
            }
            self.comparisons.record_stock(subject, theirs, &mut self.output);
        }
    }
}

impl Loops for DryRun {
    fn handle(&mut self, now: Time, input: Input) {
        match &input {
            Input::Changed(object) => self.compare(now, object),
            Input::Listed(_, objects) => objects.iter().for_each(|object| self.compare(now, object)),
            Input::Removed(kind, key) => {
                if let Some(gone) = self.overlay.real(*kind, key, self.replica.store()).cloned() {
                    if let Some(theirs) = self.scope.stock_decision_on_removal(&gone) {
                        self.record_stock(now, Subject::of(&gone), theirs);
                    }
                    self.comparisons.forget(&Subject::of(&gone));
                }
            }
            Input::CloudSnapshot(snapshot) => {
                for (group, to) in self.overlay.grown_groups(snapshot) {
                    self.record_stock(now, Subject::group(&group), Decision::Grow(to));
                }
            }
            _ => {}
        }
        self.overlay.translate(input).into_iter().for_each(|input| self.replica.handle(now, input));
    }

    fn poll(&mut self, now: Time) -> Output {
        self.overlay.expire(now).into_iter().for_each(|input| self.replica.handle(now, input));
        self.poll_replica(now);
        self.comparisons.expire(now, &mut self.output);
        let deadlines = [self.output.wake_at, self.overlay.next_deadline(), self.comparisons.next_deadline()];
        Output { wake_at: deadlines.into_iter().flatten().min(), ..std::mem::take(&mut self.output) }
    }

    fn gauges(&self) -> Gauges {
        self.replica.gauges()
    }
}
