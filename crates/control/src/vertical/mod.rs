//! The vertical autoscaler: its recommender and updater. The webhook's answers come from `crate::sizing`.
//!
//! It works in rounds, one for each reading of the metrics. All that it needs after a restart is in the API: histories
//! in checkpoints, and the current targets in each autoscaler's status.

mod abandoned;
mod freed_room;
mod owned_pods;
mod recommender;
mod round;
mod status;
mod updater;
mod vpa_index;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::vertical::{Sample, VerticalAutoscaler};
use holdfast_model::{
    Change, Key, Map, Name, Pod, Reference, ReleasePurpose, Resources, Set, Store, Time, Uid,
};
use holdfast_protocol::{Action, EvictionAnswer, Input, Loop, Reason, Reply};

pub use self::abandoned::has_autoscaled_pods;

use self::owned_pods::PodsByOwner;
use self::recommender::{OomInfo, RoundMetrics, SampleValidator};
use self::round::{Round, RoundPlan, Visit, VpaReport, VpaState};
use self::updater::dispatcher::{Dispatcher, execute, return_room};
use self::updater::{Disruption, GrowthReclaimer, ReplacementPlacer, ResizeFailures, Update, UpdateAction};
pub(crate) use self::updater::{growth_is_in_the_way, has_grown, is_shrinking};
use self::vpa_index::{SampledPod, VpaIndex};
use crate::context::{LoopContext, Signal};
use crate::control_loop::ControlLoop;
use crate::disruption::{Method, Plan, surge};
use crate::gate::Requester;
use crate::sizing::admission::may_preempt;
use crate::sizing::hold::UpdateHold;
use crate::sizing::target::autoscaler_of;
use crate::writes::{Write, WriteResult};

/// An autoscaler that is deleted and created again within this time keeps its state.
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);

/// After a kill under a lowered limit, rounds follow at these seconds, to be done before the next kill.
const URGENT_ROUNDS: [u64; 5] = [0, 2, 5, 10, 20];

/// Pods come in bursts, so the round for one that is too large to be placed waits a moment for the rest.
const RECLAIM_DELAY: Duration = Duration::from_secs(1);

/// While pods lack room, and for this long afterwards, requests show the room that is kept for lowered limits.
const CROWDED_FOR: Duration = Duration::from_secs(24 * 3600);

type Usage = Result<Arc<Vec<Sample>>, Name>;

/// The vertical pod autoscaler's control loop.
#[derive(Default)]
pub(crate) struct Vertical {
    /// The namespace of the dry-run pod that probes the webhook.
    namespace: Name,
    states: Map<Key, VpaState>,
    /// The state of each placeholder autoscaler, by its UID.
    placeholders: Map<Uid, VpaState>,
    owned_pods: PodsByOwner,
    usage: Option<Usage>,
    /// Why the last reading of the metrics failed.
    metrics_failure: Option<Name>,
    /// The times of extra rounds that do not wait for new metrics, the latest first.
    urgent_rounds: Vec<Time>,
    /// Pods that have just become unschedulable, and when to see whether a round could help them.
    unplaced: Option<(Time, Vec<Uid>)>,
    ooms: Vec<OomInfo>,
    reclaimer: GrowthReclaimer,
    /// When a round last saw a pod that no node had room for.
    crowded_at: Option<Time>,
    /// The released pods that the last round still meant to evict. `None` before the first round.
    released: Option<Set<Uid>>,
    hand_back_at: Option<Time>,
    resize_failures: ResizeFailures,
    placer: ReplacementPlacer,
    dispatcher: Dispatcher,
    /// What the last round has yet to send.
    records: VecDeque<(Reference, Action)>,
    updates: VecDeque<Update>,
}

impl Vertical {
    pub(crate) fn new(namespace: Name) -> Self {
        Self { namespace, ..Self::default() }
    }

    fn on_history(&mut self, autoscaler: &Key, answer: Result<Vec<Sample>, Name>) {
        let Some(state) = self.states.get_mut(autoscaler) else { return };
        state.backfill.get_or_insert_default().1 =
            answer.map(|samples| state.recommender.backfill(samples)).err();
    }

    fn run_round(&mut self, context: &mut LoopContext, usage: Usage) {
        let (mut plan, mut reports) = self.visit_all(context, usage);
        keep_rooms(context, std::mem::take(&mut plan.kept_rooms));
        let RoundPlan { mut updates, mut disruptions, mut released, .. } = plan;
        context.output.history_queries.extend(plan.queries);
        let mut holds = std::mem::take(&mut self.dispatcher.holds);
        let mut reclaims = Vec::new();
        if context.settings.behaviour.vertical.reclaims_growth {
            reclaims = self.reclaimer.plan(context, &self.resize_failures, &plan.shortages);
        }
        let node_of = |update: &Update| update.pod.node.clone();
        let mut contested: Set<Name> = reclaims.iter().filter_map(node_of).collect();
        let is_on =
            |nodes: &Set<Name>, update: &Update| node_of(update).is_some_and(|node| nodes.contains(&node));
        // A starved pod whose neighbours are making room need not be moved.
        disruptions.retain(|(_, costly)| !(costly.update.is_starved && is_on(&contested, &costly.update)));
        // Nothing grows into room that is being given back, or that a starved pod is about to take.
        contested.extend(updates.iter().filter(|update| update.is_starved).filter_map(node_of));
        updates.retain(|update| update.is_starved || !is_on(&contested, update));
        for update in reclaims {
            if update.is_eviction() {
                let plan = Plan { pod: update.pod.clone(), replacement: None, method: Method::Direct };
                disruptions.push((0, Disruption { update, plan, consent: None, batch: 0 }));
            } else {
                updates.push(update);
            }
        }
        if !self.dispatcher.is_busy() {
            let placeable = self.placer.select_placeable(context, disruptions, plan.under_way, &mut holds);
            self.dispatcher.begin(context, &self.namespace, placeable);
        }
        released.extend(self.dispatcher.pods().cloned());
        self.released = Some(released);
        for (key, hold) in holds {
            reports.get_mut(&key).into_iter().for_each(|report| report.holds.push(hold.clone()));
        }
        updates.retain(|update| update.is_starved || !self.placer.is_threatened_by(update));

        (self.records, self.updates) = (plan.checkpoints.into(), updates.into());
        self.records.extend(recommender::orphans(context.view.store(), &context.settings, context.now));
        for (key, report) in reports {
            let Some(autoscaler) = context.view.store().get::<VerticalAutoscaler>(&key) else { continue };
            let Some(state) = self.states.get_mut(&key) else { continue };
            let (status, findings) = report.close(autoscaler, state, context.now);
            context.output.findings.extend(findings);
            if status != autoscaler.status {
                self.records.push_back((autoscaler.reference(), Action::SetVerticalStatus(status)));
            }
        }
    }

    fn visit_all(&mut self, context: &LoopContext, usage: Usage) -> (RoundPlan, Map<Key, VpaReport>) {
        let (now, settings, store) = (context.now, &context.settings, context.view.store());
        let ooms = std::mem::take(&mut self.ooms);
        let restores = settings.behaviour.vertical.restores_lowered_limits;
        let placeholders = if restores { abandoned::placeholders(store, settings) } else { Vec::new() };
        let mut vpas = VpaIndex::in_view(store, &self.owned_pods, &settings.namespaces, &placeholders);
        let mut metrics = vec![RoundMetrics::new(settings, now, usage.as_ref().err()); vpas.all.len()];
        let validator = SampleValidator::new(store, now);
        for sample in usage.iter().flat_map(|samples| samples.iter()) {
            if let Some((SampledPod { pod, like }, claimants @ [_, ..])) = vpas.of_key(&sample.pod) {
                let is_valid = validator.is_valid(sample, pod);
                claimants.iter().for_each(|index| metrics[*index].add(sample, pod, like, is_valid));
            }
        }
        for oom in &ooms {
            vpas.of_pod(&oom.pod).iter().for_each(|index| metrics[*index].ooms.push(oom));
        }

        self.crowded_at = self.reclaimer.has_unschedulable_pods().then_some(now).or(self.crowded_at);
        let is_crowded = self.crowded_at.is_some_and(|at| now < at + CROWDED_FOR);
        let resize_failures = &mut self.resize_failures;
        let mut round =
            Round { context, resize_failures, is_crowded, taken: Map::default(), plan: RoundPlan::default() };
        let mut reports = Map::default();
        for (vpa, metrics) in vpas.all.iter().zip(&metrics) {
            let new = || VpaState::new(vpa.autoscaler);
            if vpa.is_placeholder {
                let state = self.placeholders.entry(vpa.autoscaler.meta.uid.clone()).or_insert_with(new);
                round.visit_placeholder(Visit::new(vpa, metrics, state, now));
            } else {
                let state = self.states.entry(vpa.key().clone()).or_insert_with(new);
                reports.insert(vpa.key().clone(), round.visit(Visit::new(vpa, metrics, state, now)));
            }
        }
        for placeholder in &placeholders {
            if let Some(copy) = abandoned::missing_copy(store, placeholder, now) {
                round.plan.checkpoints.retain(|(target, _)| target.uid != placeholder.meta.uid);
                round.plan.checkpoints.push(copy);
            }
        }
        if restores {
            round.plan.kept_rooms = freed_room::changes_of_kept_room(&context.view.engine, &vpas);
        }
        round.resize_failures.end_round(now);
        self.states.retain(|_, state| now < state.last_seen + REMEMBERED_FOR);
        self.placeholders.retain(|_, state| state.last_seen == now);
        (round.plan, reports)
    }
}

fn keep_rooms(context: &mut LoopContext, changes: Vec<(Uid, Option<Resources>)>) {
    context.signals.extend(changes.iter().any(|(_, room)| room.is_none()).then_some(Signal::RoomReleased));
    changes.into_iter().for_each(|(pod, room)| context.view.engine.keep_room(&pod, room));
}

impl ControlLoop for Vertical {
    fn on_change(&mut self, context: &mut LoopContext, change: &Change, _: Option<&Write>) {
        self.owned_pods.on_change(change);
        let (behaviour, is_synced) = (&context.settings.behaviour.vertical, context.view.is_synced());
        let unschedulable = self.reclaimer.on_change(change);
        let is_urgent = |pod: &Arc<Pod>| {
            (!self.states.is_empty() && may_preempt(&context.view.engine, &pod.spec))
                || has_grown(context.view.store(), &context.settings, pod)
        };
        let may_reclaim = behaviour.reclaims_growth && is_synced;
        if let Some(pod) = unschedulable.filter(|pod| may_reclaim && is_urgent(pod)) {
            self.unplaced.get_or_insert((context.now + RECLAIM_DELAY, Vec::new())).1.push(pod.uid().clone());
        }
        // Only a round drains the OOM kills, and no round runs without an autoscaler, so none are collected then.
        if !is_synced || has_autoscaled_pods(context.view.store()) {
            let (store, ooms) = (context.view.store(), OomInfo::all_in(change, behaviour, context.now));
            let may_restore = behaviour.restores_lowered_limits && is_synced;
            if may_restore && ooms.iter().any(|oom| oom.denied_limit(store).is_some()) {
                let times = URGENT_ROUNDS.map(|after| context.now + Duration::from_secs(after));
                self.urgent_rounds = times.into_iter().rev().collect();
            }
            self.ooms.extend(ooms);
        }
    }

    fn on_input(&mut self, _: &mut LoopContext, input: Input) {
        match input {
            Input::Usage(usage) => {
                self.metrics_failure = usage.clone().err();
                self.usage = Some(usage);
            }
            Input::History(autoscaler, answer) => self.on_history(&autoscaler, answer),
            _ => {}
        }
    }

    fn on_sync_change(&mut self, context: &mut LoopContext) {
        // The scheduler's first pass comes before the first round.
        let (settings, store) = (&context.settings, context.view.store());
        if context.view.is_synced() && settings.behaviour.vertical.restores_lowered_limits {
            let placeholders = abandoned::placeholders(store, settings);
            let vpas = VpaIndex::in_view(store, &self.owned_pods, &settings.namespaces, &placeholders);
            let changes = freed_room::changes_of_kept_room(&context.view.engine, &vpas);
            keep_rooms(context, changes);
        }
    }

    fn on_write_ended(&mut self, context: &mut LoopContext, ending: &WriteResult) {
        let WriteResult { write, reply } = ending;
        if matches!(write.action, Action::Resize(_)) {
            return_room(&mut context.view.engine, &write.target);
            context.signals.push(Signal::ResizeFailed);
        }
        match (&write.action, reply) {
            (Action::Probe, reply) => self.dispatcher.on_probe(context, reply),
            (Action::Resize(_), Reply::Refused(why)) if !ending.was_lost() => {
                self.resize_failures.on_refusal(&write.target.uid, context.now, why);
            }
            (Action::Evict(reason, _), Reply::Refused(why)) => {
                if let Reason::Resize(eviction) = &**reason {
                    self.dispatcher.hold(&eviction.autoscaler, UpdateHold::Refused(why.clone()));
                }
            }
            _ => {}
        }
    }

    fn on_limit_answer(&mut self, context: &mut LoopContext, requester: &Requester, answer: EvictionAnswer) {
        let Requester::Resize(pod) = requester else { return };
        // The autoscaler may have been changed or turned off since the round. A starved pod is updated regardless.
        let still_holds = |store: &Store, update: &Update| {
            update.is_starved
                || autoscaler_of(store, &update.pod.meta).is_some_and(|autoscaler| {
                    autoscaler.meta.uid == update.autoscaler.uid && autoscaler.generation == update.generation
                })
        };
        if let Some(update @ Update { action: UpdateAction::Evict(..), .. }) =
            self.dispatcher.on_limit_answer(context, pod, answer, still_holds)
            && update.pod.release.is_none()
            && update.pod.node.is_some()
            && let Some(state) = self.states.get_mut(&update.autoscaler.key)
        {
            state.replacement_check.on_eviction(&update, context.now);
        }
    }

    fn pass(&mut self, context: &mut LoopContext) {
        let unplaced = self.unplaced.take_if(|(at, _)| *at <= context.now);
        let is_urgent = self.urgent_rounds.last().is_some_and(|at| *at <= context.now)
            || unplaced
                .is_some_and(|(_, pods)| self.reclaimer.can_help(context, &self.resize_failures, &pods));
        self.urgent_rounds.retain(|at| context.now < *at);
        let no_samples = || self.metrics_failure.clone().map_or(Ok(Arc::default()), Err);
        if let Some(usage) = self.usage.take().or_else(|| is_urgent.then(no_samples))
            && !context.is_stopping
        {
            self.run_round(context, usage);
        }
        let has_autoscalers = has_autoscaled_pods(context.view.store());
        self.hand_back_at = surge::hand_back(context, ReleasePurpose::Resize, |pod| {
            has_autoscalers && self.released.as_ref().is_none_or(|wanted| wanted.contains(pod.uid()))
        });
        while context.writes.has_room() {
            if let Some((target, action)) = self.records.pop_front() {
                // A write to an outdated version would never be settled by the watch, so it is skipped.
                let stored = context.view.store().object(target.kind, &target.key);
                if stored.map_or(target.version.is_empty(), |object| target.is_current(object.meta()))
                    && !context.writes.is_open(&target.uid)
                {
                    context.writes.send(context.now, Loop::Vertical, target, action);
                }
            } else if let Some(update) = self.updates.pop_front() {
                execute(context, &update, &Method::Direct);
            } else {
                break;
            }
        }
    }

    fn next_deadline(&mut self, _: &LoopContext) -> Option<Time> {
        let unplaced = self.unplaced.as_ref().map(|(at, _)| *at);
        [self.urgent_rounds.last().copied(), unplaced, self.hand_back_at].into_iter().flatten().min()
    }

    fn restart(&mut self, _: &LoopContext) {
        *self = Self {
            owned_pods: std::mem::take(&mut self.owned_pods),
            reclaimer: std::mem::take(&mut self.reclaimer),
            ..Self::new(self.namespace.clone())
        };
    }

    fn is_unwound(&self, context: &LoopContext) -> bool {
        context.released.is_empty()
    }
}
