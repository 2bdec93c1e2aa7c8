//! One scan, from the cloud's groups and the cluster to decisions.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::text::counted;
use holdfast_model::{Name, Pod, well_known};
use holdfast_protocol::{AutoscalerEvent, Finding, Rule};

use super::demand::Demand;
use super::down::{
    AbortReason, NodeState, ScaleDownPlanner, UnremovableReason, Verdict, cluster_wide_blocker,
};
use super::instances::Reconciler;
use super::inventory::{InstanceStage, InventoryBuilder, NodeInventory, is_healthy};
use super::records::emit_cluster_event;
use super::schedule::BURST;
use super::status::status;
use super::up::{ScaleUp, ScaleUpPlan, ScaleUpPlanner};
use super::{Autoscaler, records};
use crate::context::LoopContext;
use crate::scale_up_outlook::ScaleUpOutlook;
use crate::wake_up::WakeUp;

impl Autoscaler {
    pub(super) fn scan(&mut self, context: &mut LoopContext) -> ScaleUpOutlook {
        if self.cluster.schedule.changed_at.is_some() || self.cluster.schedule.scanned_at.is_none() {
            self.scale_up.replacement.rounds.note_change();
        }
        (self.cluster.schedule.changed_at, self.cluster.schedule.next_scan) = (None, WakeUp::default());
        let mut findings = self.error_findings(context);
        self.cluster.claim_groups(context, &mut findings);
        let builder = InventoryBuilder {
            now: context.now,
            settings: &context.settings,
            journal: &self.cluster.records.journal,
            wake_up: &mut self.cluster.schedule.next_scan,
            findings: &mut findings,
        };
        let mut inventory = builder.join(context.view.store(), self.cluster.cloud.groups.values());
        let unserved = self.scale_up.pending.keys().cloned().collect();
        let mut outlook = ScaleUpOutlook { unserved, ..ScaleUpOutlook::default() };
        if self.cluster.cloud.was_ever_read() {
            self.scale_down.sync_node_states(&mut self.cluster, context, &inventory);
            let counts = inventory.counts();
            let is_healthy = is_healthy(&counts, &context.settings.autoscaler);
            let Self { cluster, instances, scale_down, .. } = self;
            let (has_pending, findings) = (!self.scale_up.pending.is_empty(), &mut findings);
            let mut reconciler =
                Reconciler { instances, cluster, scale_down, context, findings, has_pending };
            reconciler.reconcile(&mut inventory, is_healthy);
            if is_healthy {
                let plan = self.decide(context, &inventory, findings);
                outlook = self.scale_up.execute_plan(&mut self.cluster, context, &mut inventory, plan);
            } else {
                findings.push(self.halt_while_unhealthy(context, counts.unready));
            }
        }
        let status = status(&self.cluster, &self.scale_down, context, &inventory);
        self.cluster.records.status = Arc::new(status);
        self.cluster.schedule.scanned_at = Some(context.now);

        let findings = BTreeSet::from_iter(findings);
        context.output.findings.extend(findings.difference(&self.findings).cloned());
        self.findings = findings;
        outlook
    }

    fn error_findings(&self, context: &LoopContext) -> Vec<Finding> {
        let map = records::key(&context.settings);
        let outage = self.cluster.cloud.outage.iter().map(|why| {
            let message = format!("the cloud cannot be read, so no node is added or removed: {why}");
            Finding::warning(Rule::CloudUnreadable, "Cluster", message)
        });
        let journal = self.cluster.records.error().map(|error| {
            let message = format!("no node is removed, because of ConfigMap {map}: {error}");
            Finding::warning(Rule::AutoscalerJournal, format!("ConfigMap/{}", map.name), message)
        });
        let caveats = self
            .cluster
            .cloud
            .caveats
            .iter()
            .map(|caveat| Finding::warning(Rule::CloudCaveat, "Cluster", caveat.to_string()));
        outage.chain(journal).chain(caveats).collect()
    }

    fn halt_while_unhealthy(&mut self, context: &mut LoopContext, unready: usize) -> Finding {
        let reason = UnremovableReason::UnhealthyCluster;
        let must_abort = |state: &NodeState| !state.is_kept_for(&reason) && state.is_revocable(&self.cluster);
        let aborted = self.scale_down.node_states.iter().filter(|(_, state)| must_abort(state));
        let names: Vec<Name> = aborted.map(|(name, _)| name.clone()).collect();
        for name in &names {
            let needed = AbortReason::Needed(reason.clone());
            self.scale_down.abort_removal(&mut self.cluster, context, name, needed);
        }
        self.scale_up.awaiting_nodes.clear();
        context.gate.set_drain_waiting(context.now, false);
        let was_healthy = self.cluster.records.status.cluster.is_healthy.value;
        if self.cluster.schedule.scanned_at.is_none() || was_healthy {
            let note = format!("Cluster is unhealthy: {} not Ready", counted(unready, "node"));
            emit_cluster_event(context, AutoscalerEvent::ClusterUnhealthy, note);
        }
        Finding::warning(
            Rule::ClusterUnhealthy,
            "Cluster",
            format!("no node is added or removed, because {reason}"),
        )
    }

    /// Gives every node its verdict, and returns the plan for scale-up.
    fn decide(
        &mut self,
        context: &mut LoopContext,
        inventory: &NodeInventory,
        findings: &mut Vec<Finding>,
    ) -> ScaleUpPlan {
        let Self { cluster, scale_up, scale_down, seed, .. } = self;
        let groups = || inventory.groups.iter();
        let candidates: Vec<_> = groups().map(|group| scale_up.candidate(cluster, context, group)).collect();
        let group_sizes =
            groups().map(|group| scale_down.group_size(cluster, context, &group.cloud, None)).collect();
        let cluster_wide_blocker = cluster_wide_blocker(cluster, context);
        let LoopContext { now, settings, view, gate, writes, .. } = context;
        let (now, settings) = (*now, &*settings);
        let deleting_nodes = scale_down.deleting_nodes(cluster, &view.engine);
        let mut wake_up = cluster.schedule.next_scan;
        let mut scale_down_planner = ScaleDownPlanner {
            now,
            settings,
            gate,
            cluster,
            scale_down,
            inventory,
            group_sizes,
            cluster_wide_blocker,
            seed: *seed,
            verdicts: Vec::new(),
        };
        let find_candidates = scale_down_planner.find_candidates(&view.engine, writes);

        let mut trial = view.engine.trial();
        let pending = scale_up.pending.values();
        let Demand { mut first_fit, unplaced, needed_again } =
            Demand::settle(&mut trial, (now, &mut wake_up), settings, pending, &deleting_nodes, *seed);
        let verdicts =
            trial.with_rollback(|trial| scale_down_planner.conclude(trial, &mut first_fit, find_candidates));
        let triggers_scale_up = |pod: &Pod| {
            let hinted = pod.spec.hints.scale_up_delay.unwrap_or_default();
            let delay = hinted.max(settings.autoscaler.new_pod_scale_up_delay);
            // The API rounds the time of creation down.
            let old_at = pod.meta.created.unwrap_or_default() + delay + Duration::from_secs(1);
            match scale_up.pending.get(pod.uid()) {
                // The first scan may have come in the middle of a burst.
                Some(_) if cluster.schedule.scanned_at.is_none() => wake_up.has_come(now, now + BURST),
                Some(_) => is_unschedulable(pod) && (delay.is_zero() || wake_up.has_come(now, old_at)),
                None => true,
            }
        };
        let ScaleUp { no_scale_up_reasons, random, .. } = scale_up;
        let candidates = &candidates;
        let planner =
            ScaleUpPlanner { settings, inventory, candidates, no_scale_up_reasons, random, findings };
        let headroom = planner.headroom();
        let is_steady = cluster.cloud.outage.is_none()
            && deleting_nodes.is_empty()
            && groups().all(|group| {
                group.upcoming.is_empty()
                    && group.nodes().all(|(member, _)| member.stage != InstanceStage::Starting)
            });
        let mut plan = match cluster.cloud.outage {
            Some(_) => ScaleUpPlan {
                unserved: unplaced.concat().iter().map(|pod| pod.uid().clone()).collect(),
                ..ScaleUpPlan::default()
            },
            None => planner.plan(&mut trial, first_fit, unplaced, triggers_scale_up),
        };
        drop(trial);
        if is_steady
            && plan.increases.is_empty()
            && !verdicts.iter().any(|(_, verdict)| matches!(verdict, Verdict::Remove { .. }))
        {
            plan.increases = scale_up.plan_replacement(context, candidates, &headroom);
            wake_up.set(scale_up.replacement.rounds.next_time(now));
        }
        for (name, state) in &mut scale_down.node_states {
            let saving = scale_up.replacement.dear.get(name);
            if state.saving.as_ref() != saving {
                state.saving = saving.cloned();
                wake_up.set(now + BURST);
            }
        }

        wake_up.set(plan.needs_another_draw.then(|| now + context.settings.autoscaler.scan_interval));
        cluster.schedule.next_scan = wake_up;
        for (node, pod) in needed_again {
            let reason = AbortReason::Needed(UnremovableReason::NeededByPod(pod));
            scale_down.abort_removal(cluster, context, &node, reason);
        }
        scale_down.apply_verdicts(cluster, context, verdicts);
        plan
    }
}

fn is_unschedulable(pod: &Pod) -> bool {
    pod.scheduling.unscheduled.as_ref().is_some_and(|detail| detail.reason == well_known::POD_UNSCHEDULABLE)
}
