//! One autoscaler's part of a round: ingest metrics, recommend, plan updates and report.

use std::time::Duration;

use holdfast_model::vertical::{HistoryQuery, UpdateMode, VerticalAutoscaler, VerticalStatus};
use holdfast_model::{ConditionDetail, Map, Name, Pod, Resources, Set, Time, Uid, well_known};
use holdfast_protocol::behaviour::vertical::UpdaterStrategy;
use holdfast_protocol::{Finding, Rule};

use super::freed_room::{lacks_kept_room, report_growth};
use super::recommender::{CheckpointWrite, Confidence, Recommender, RoundMetrics};
use super::status::{self, StatusBuilder};
use super::updater::{
    self, Disruption, DisruptionCriteria, NodeShortage, ReplacementCheck, ResizeFailures, Update,
    UpdateAction, UpdatePlanner, has_limits, restrict,
};
use super::vpa_index::VpaWithPods;
use crate::context::LoopContext;
use crate::sizing::hold::{LOW_CONFIDENCE, UpdateHold};
use crate::sizing::{Sizer, can_get_node};
use crate::usage_history::PastUse;
use crate::workload::quota::Quotas;

/// A hold that comes and goes is reported once, unless it has been gone for this long.
const REPORT_AGAIN_AFTER: Duration = Duration::from_secs(3600);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(10 * 60);

/// What is remembered of an autoscaler between rounds.
#[derive(Default)]
pub(super) struct VpaState {
    pub(super) recommender: Recommender,
    pub(super) replacement_check: ReplacementCheck,
    /// When its past use was last asked for, and why that failed.
    pub(super) backfill: Option<(Time, Option<Name>)>,
    /// When each rule of a finding last applied.
    reported: Map<Rule, Time>,
    /// The last round in which the autoscaler existed.
    pub(super) last_seen: Time,
}

impl VpaState {
    pub(super) fn new(autoscaler: &VerticalAutoscaler) -> Self {
        Self { replacement_check: ReplacementCheck::resuming(&autoscaler.status), ..Self::default() }
    }
}

/// The inputs of one round, and the plan that it builds up over all autoscalers.
pub(super) struct Round<'a> {
    pub(super) context: &'a LoopContext,
    pub(super) resize_failures: &'a mut ResizeFailures,
    /// Some pod has lately been unschedulable.
    pub(super) is_crowded: bool,
    pub(super) taken: Map<Name, Resources>,
    pub(super) plan: RoundPlan,
}

/// The writes, queries and updates that a round has decided on.
#[derive(Default)]
pub(super) struct RoundPlan {
    pub(super) checkpoints: Vec<CheckpointWrite>,
    pub(super) queries: Vec<HistoryQuery>,
    /// The updates that need no turn at the gate.
    pub(super) updates: Vec<Update>,
    pub(super) shortages: Vec<NodeShortage>,
    pub(super) kept_rooms: Vec<(Uid, Option<Resources>)>,
    /// Each disruption with its rank among those of its workload.
    pub(super) disruptions: Vec<(usize, Disruption)>,
    /// The released pods that are still to be evicted.
    pub(super) released: Set<Uid>,
    /// How many replacements have yet to be created.
    pub(super) under_way: usize,
}

/// An autoscaler's next status and its holds. The rest of the round may add holds.
pub(super) struct VpaReport {
    pub(super) status: VerticalStatus,
    pub(super) holds: Vec<UpdateHold>,
}

/// One autoscaler's inputs to a round, and its report so far.
pub(super) struct Visit<'a> {
    vpa: &'a VpaWithPods<'a>,
    metrics: &'a RoundMetrics<'a>,
    state: &'a mut VpaState,
    draft: StatusBuilder<'a>,
    holds: Vec<UpdateHold>,
}

impl<'a> Visit<'a> {
    pub(super) fn new(
        vpa: &'a VpaWithPods,
        metrics: &'a RoundMetrics,
        state: &'a mut VpaState,
        now: Time,
    ) -> Self {
        state.last_seen = now;
        Self { vpa, metrics, state, draft: StatusBuilder::after(vpa.autoscaler, now), holds: Vec::new() }
    }
}

impl Round<'_> {
    pub(super) fn visit(&mut self, mut visit: Visit<'_>) -> VpaReport {
        let (vpa, settings) = (visit.vpa, &self.context.settings);
        let is_recommender = vpa.autoscaler.asks_for(&settings.recommender_name);
        let confidence = if is_recommender {
            self.recommend(&mut visit)
        } else {
            // Our own low confidence does not apply to another recommender's recommendations.
            let ours =
                [UpdateHold::ThinHistory, UpdateHold::Metrics(String::new())].map(|hold| hold.names().0);
            visit.draft.status.conditions.retain(|condition| {
                condition.kind != LOW_CONFIDENCE || !ours.contains(&condition.detail.reason.as_str())
            });
            vpa.check().map(|()| Confidence::default())
        };
        if settings.behaviour.vertical.restores_lowered_limits {
            report_growth(self.context, vpa, &mut visit.draft);
        }
        match (confidence, &vpa.older_autoscaler) {
            (Err(hold), _) => visit.holds.push(hold),
            _ if vpa.autoscaler.mode == UpdateMode::Off => {}
            (_, Some(older)) => visit.holds.push(UpdateHold::OtherAutoscaler(older.clone())),
            _ if settings.behaviour.vertical.updater == UpdaterStrategy::ByUpdatePriority => {
                self.plan.updates.extend(updater::stock::plan(self.context, vpa, self.resize_failures));
            }
            (Ok(confidence), None) => self.plan_updates(&mut visit, &confidence, is_recommender),
        }
        VpaReport { status: visit.draft.status, holds: visit.holds }
    }

    /// Plans for a placeholder autoscaler, which has no checkpoints and no status.
    pub(super) fn visit_placeholder(&mut self, mut visit: Visit<'_>) {
        visit.state.recommender.ingest(self.context, visit.vpa, visit.metrics);
        self.plan_updates(&mut visit, &Confidence::default(), true);
    }

    /// Whatever fails, the history goes on growing and the last recommendation stands.
    fn recommend(&mut self, visit: &mut Visit<'_>) -> Result<Confidence, UpdateHold> {
        let Visit { vpa, metrics, state, draft, holds } = visit;
        let (context, now, recommender) = (self.context, self.context.now, &mut state.recommender);
        let settings = &context.settings;
        let loaded = recommender.load(context, vpa);
        recommender.ingest(context, vpa, metrics);
        let (checked, stored) = (vpa.check(), &vpa.autoscaler.status);
        if loaded.is_ok() && checked.is_ok() {
            draft.status.recommendations = recommender.recommend(context, vpa);
        }
        if loaded.is_ok() {
            let has_moved = !have_the_same_targets(stored, &draft.status);
            self.plan.checkpoints.extend(recommender.save(context, vpa, has_moved));
        }

        let is_fetching =
            settings.prometheus_address.is_some() && checked.is_ok() && recommender.wants_backfill();
        if is_fetching && state.backfill.as_ref().is_none_or(|(asked, _)| now >= *asked + ASK_AGAIN_AFTER) {
            state.backfill.get_or_insert_default().0 = now;
            let query = |target| HistoryQuery { autoscaler: vpa.key().clone(), target };
            self.plan.queries.extend(vpa.autoscaler.target.clone().map(query));
        }
        if is_fetching && let Some((_, Some(failure))) = &state.backfill {
            holds.push(UpdateHold::Backfill(failure.clone()));
        }

        let confidence = recommender.confidence(vpa, metrics);
        let is_provided = !draft.status.recommendations.is_empty();
        let no_pods =
            vpa.pods.is_empty().then(|| ConditionDetail::new(status::NO_PODS, "its target has no pods"));
        let reason = if is_provided { None } else { no_pods.clone() };
        draft.set(status::PROVIDED, Some((is_provided, reason.unwrap_or_default())));
        draft.set(status::NO_PODS, no_pods.map(|detail| (true, detail)));
        draft.set(status::FETCHING, is_fetching.then(|| (true, ConditionDetail::default())));
        draft.note(status::UNSUPPORTED, checked.clone().err().as_slice());
        loaded.and(checked)?;
        if settings.behaviour.vertical.reports_low_confidence {
            let is_stale = confidence.staleness.is_some() && vpa.active_pods().any(|pod| pod.is_running());
            let staleness = if is_stale { confidence.staleness.clone() } else { None };
            let thin = confidence.is_thin.then_some(UpdateHold::ThinHistory);
            let doubts: Vec<UpdateHold> = thin.into_iter().chain(staleness.clone()).collect();
            draft.note(LOW_CONFIDENCE, &doubts);
            holds.extend(staleness);
        }
        Ok(confidence)
    }

    fn plan_updates(&mut self, visit: &mut Visit<'_>, confidence: &Confidence, is_recommender: bool) {
        let Visit { vpa, state, draft, holds, .. } = visit;
        let (context, replacement_check) = (self.context, &mut state.replacement_check);
        let (store, now) = (context.view.store(), context.now);
        let backing_off = replacement_check.check(store, vpa, now);
        draft.note(status::BACKING_OFF, backing_off.as_slice());
        if replacement_check.is_waiting() {
            self.plan.under_way += vpa.wanted().saturating_sub(vpa.active_pods().count());
        }

        let redrafted = (draft.status != vpa.autoscaler.status)
            .then(|| VerticalAutoscaler { status: draft.status.clone(), ..vpa.autoscaler.clone() });
        let autoscaler = redrafted.as_ref().unwrap_or(vpa.autoscaler);
        let recommender = &state.recommender;
        // Under another recommender our history stands still, and vouches for no limit.
        let past_use = |container: &Name| {
            if !is_recommender {
                return None;
            }
            let past = recommender.past_use(container)?;
            Some(if recommender.is_unmeasured(vpa, container, now) { past.without_cpu() } else { past })
        };
        let quotas = Quotas::of(store, autoscaler.meta.namespace());
        let overuse = is_recommender.then_some(&recommender.overuse);
        let keeps_freed_room = context.gives_out_all_room
            && autoscaler.mode.resizes_in_place()
            && !self.is_crowded
            && !lacks_kept_room(&context.view.engine, vpa);
        let mut planner = UpdatePlanner {
            engine: &context.view.engine,
            criteria: DisruptionCriteria { store, autoscaler, confidence, overuse },
            sizer: Sizer { store, autoscaler, quotas: &quotas, past_use: &past_use, keeps_freed_room },
            now,
            resize_failures: self.resize_failures,
            taken: &mut self.taken,
            shortages: &mut self.plan.shortages,
            holds,
            replacements: Map::default(),
            is_pod_specific: false,
            growth: Resources::NONE,
        };
        if !autoscaler.mode.resizes_in_place()
            && let Some(pod) = vpa.active_pods().next()
        {
            planner.predict_replacement(pod);
        }

        let updates = planner.plan_all(vpa, |pod| pod.is_active() && context.gate.can_terminate(now, pod));
        let (free, mut costly): (Vec<_>, Vec<_>) =
            updates.into_iter().partition(|update| matches!(update.action, UpdateAction::Resize(_)));
        self.plan.updates.extend(free);

        replacement_check.is_verified &= !costly.is_empty();
        if backing_off.is_some() {
            holds.extend(backing_off);
            let is_down = |pod: &Pod| !pod.is_ready() && pod.release.is_none();
            costly.retain(|update| !update.is_eviction() || (update.is_starved && is_down(&update.pod)));
        }
        if costly.is_empty() {
            return;
        }

        // The webhook reads the stored status and checkpoints, so an eviction waits until they match what this round
        // used.
        let stored = &vpa.autoscaler.status;
        let is_saved =
            |container| PastUse::stored(store, autoscaler, container) == recommender.past_use(container);
        let is_on_record = have_the_same_targets(stored, &draft.status)
            && stored.condition(LOW_CONFIDENCE) == draft.status.condition(LOW_CONFIDENCE)
            && can_get_node(vpa.autoscaler) == can_get_node(autoscaler)
            && (!has_limits(&costly[0].pod) || !is_recommender || vpa.containers.iter().all(is_saved));
        costly.retain(|update| is_on_record || !update.is_eviction() || update.pod.release.is_some());
        let (kept, released) = restrict(context, vpa, replacement_check.is_verified, costly, holds);
        self.plan.released.extend(released);
        self.plan.disruptions.extend(kept.into_iter().enumerate());
    }
}

fn have_the_same_targets(a: &VerticalStatus, b: &VerticalStatus) -> bool {
    let [a, b] = [a, b].map(|status| status.recommendations.iter());
    a.len() == b.len() && a.zip(b).all(|(a, b)| a.container == b.container && a.target == b.target)
}

impl VpaReport {
    /// The status to store, and a finding for each hold that is new.
    pub(super) fn close(
        mut self,
        autoscaler: &VerticalAutoscaler,
        state: &mut VpaState,
        now: Time,
    ) -> (VerticalStatus, Vec<Finding>) {
        self.holds.sort();
        self.holds.dedup_by_key(|hold| hold.names().0);
        let unreported = self.holds.iter().filter(|hold| !state.reported.contains_key(&hold.names().1));
        let findings = unreported.map(|hold| hold.finding(&autoscaler.meta.key)).collect();
        state.reported.extend(self.holds.iter().map(|hold| (hold.names().1, now)));
        state.reported.retain(|_, last| now < *last + REPORT_AGAIN_AFTER);
        let mut draft = StatusBuilder::resuming(self.status, &autoscaler.status, now);
        draft.note(well_known::UPDATE_HELD, &self.holds);
        (draft.status, findings)
    }
}
