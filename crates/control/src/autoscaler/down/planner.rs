//! Gives each node of each group a verdict, and changes nothing.

use std::cell::LazyCell;
use std::sync::Arc;

use holdfast_model::autoscaler::{GroupJournal, RemovalPurpose};
use holdfast_model::text::counted;
use holdfast_model::{Amount, Key, Name, Node, Pod, Resource, Resources, Set, Time, Uid, format_duration};
use holdfast_placement::capacity::FirstFit;
use holdfast_placement::{Engine, Trial};
use holdfast_protocol::Settings;
use holdfast_protocol::cloud::Instance;

use super::ScaleDown;
use super::drain_plan::DrainPlan;
use super::group_size::GroupSize;
use super::node_state::NodeState;
use super::rules::{Utilization, check_volumes, check_with_placed_pods, local_volumes};
use super::simulation::{simulate_removal, simulate_removal_with_scores};
use super::stock::RemainingBudgets;
use super::unremovable::{UnremovableReason, require};
use crate::autoscaler::cluster_state::ClusterState;
use crate::autoscaler::demand::movable_pods;
use crate::autoscaler::inventory::{InstanceStage, NodeInventory};
use crate::autoscaler::stock::map_order;
use crate::disruption::Assessor;
use crate::gate::{Allowances, Gate};
use crate::lifecycle::Zones;
use crate::writes::Writes;

/// How many drains a scan simulates for each that may run at once. Simulation is the costly part of a scan, and one
/// drain at a time gets through fewer nodes than this in `scale-down-unneeded-time`.
const CANDIDATES_PER_DRAIN: usize = 30;
/// An empty node of the group is still tried, and its termination ends this wait.
const NO_DRAINS_AFTER_REFUSAL: std::time::Duration = std::time::Duration::from_secs(24 * 3600);

/// What a scan has decided for one node.
pub(crate) enum Verdict {
    Needed(UnremovableReason),
    Unneeded(UnremovableReason),
    Remove { why: String, pods: Vec<Uid> },
}

/// Decides, for one scan, which nodes are unneeded and which are removed.
pub(crate) struct ScaleDownPlanner<'a> {
    pub(crate) now: Time,
    pub(crate) settings: &'a Settings,
    pub(crate) gate: &'a Gate,
    pub(crate) cluster: &'a ClusterState,
    pub(crate) scale_down: &'a ScaleDown,
    pub(crate) inventory: &'a NodeInventory,
    /// One for each group of the inventory.
    pub(crate) group_sizes: Vec<GroupSize>,
    /// What stops every removal.
    pub(crate) cluster_wide_blocker: Option<UnremovableReason>,
    pub(crate) seed: u64,
    pub(crate) verdicts: Vec<(Name, Verdict)>,
}

/// An underutilized node whose pods may all be evicted.
pub(crate) struct Candidate<'a> {
    node: &'a Arc<Node>,
    instance: &'a Instance,
    state: &'a NodeState,
    group: usize,
    utilization: Utilization,
    drain_plan: DrainPlan,
    /// A workload that could not spare a pod just now.
    short_of_replicas: Option<UnremovableReason>,
    /// A budget does not let all its pods go at once. Known only where refused evictions are not foreseen.
    is_risky: bool,
}

/// What the removals in progress, and those begun in this scan, use of the limits.
#[derive(Default)]
pub(crate) struct RemovalsInProgress {
    removals: usize,
    drains: usize,
    pods: usize,
    budgets: Set<Key>,
    /// The capacity of the nodes that stay.
    capacity: Resources,
}

impl<'a> ScaleDownPlanner<'a> {
    /// Finds the candidates. This needs the cluster as it is, before any trial.
    pub(crate) fn find_candidates(
        &mut self,
        engine: &Engine,
        writes: &Writes,
    ) -> (Vec<Candidate<'a>>, RemovalsInProgress) {
        let assessor = &mut Assessor::new(self.now, self.settings, engine.store(), self.gate, writes);
        let volumes = LazyCell::new(|| local_volumes(engine.store(), self.settings));
        let zones = LazyCell::new(|| Zones::of(engine.store()));
        let allowances = &mut Allowances::new(self.gate, self.settings.behaviour.gate.budget_counting);
        let (mut candidates, mut in_progress) = (Vec::new(), RemovalsInProgress::default());
        let is_staying = |node: &&Arc<Node>| !self.scale_down.leaving.contains(node.meta.name());
        self.inventory
            .staying_nodes()
            .filter(is_staying)
            .for_each(|node| in_progress.capacity.add(node.size()));
        for (index, group) in self.inventory.groups.iter().enumerate() {
            for (member, node) in group.nodes().filter(|(member, _)| member.stage != InstanceStage::Leaving) {
                let Some(state) = self.scale_down.node_states.get(node.meta.name()) else { continue };
                if let Some(removal) = &state.note.removal {
                    if !self.cluster.is_terminating(group.name(), member.instance.id()) {
                        let pods: Vec<_> = movable_pods(engine, node.meta.name()).cloned().collect();
                        in_progress.add(engine, &pods, removal.purpose == RemovalPurpose::Drain);
                    }
                    continue;
                }
                let journal = self.cluster.records.group(group.name());
                let is_new =
                    journal.is_some_and(|journal| journal.unregistered.contains_key(member.instance.id()));
                let mut examine = || {
                    require(!is_new || node.is_ready(), UnremovableReason::Starting)?;
                    state.check(node)?;
                    // Without the node the brake might lift, and node lifecycle would evict from the others.
                    if self.settings.behaviour.autoscaler.respects_eviction_brake && !node.is_ready() {
                        let brake = zones.brake_on(node, self.settings);
                        brake.map_or(Ok(()), |brake| Err(UnremovableReason::EvictionBrake(brake)))?;
                    }
                    let utilization =
                        Utilization::of(self.now, engine, node, (&state.drain_rules(), self.settings))?;
                    if self.settings.behaviour.autoscaler.foresees_refused_evictions {
                        utilization.check_budgets(engine.store(), allowances)?;
                    }
                    self.group_sizes[index].check_minimum()?;
                    check_volumes(engine.store(), &volumes, node)?;
                    let drain_plan = DrainPlan::of(assessor, self.settings, &utilization.pods)?;
                    let short_of_replicas = drain_plan.check_replicas(assessor).err();
                    let (instance, group) = (&member.instance, index);
                    Ok(Candidate {
                        node,
                        instance,
                        state,
                        group,
                        utilization,
                        drain_plan,
                        short_of_replicas,
                        is_risky: false,
                    })
                };
                match examine() {
                    Ok(candidate) => candidates.push(candidate),
                    Err(reason) => self.record(node, Verdict::Needed(reason)),
                }
            }
        }
        // Nodes with running timers come first, so that a new candidate does not take the room that they count on.
        if self.settings.behaviour.autoscaler.ranks_unneeded_nodes {
            candidates.sort_by_key(|candidate| {
                let since = candidate.state.note.unneeded_since;
                (
                    candidate.state.saving.is_none(),
                    !candidate.utilization.pods.is_empty(),
                    since.is_none(),
                    since,
                    candidate.utilization.share,
                )
            });
        } else {
            candidates.sort_by_cached_key(|Candidate { node, state, utilization, .. }| {
                let place = map_order(self.seed, "nodes", node.meta.name());
                (!utilization.pods.is_empty(), state.note.unneeded_since.is_none(), place)
            });
        }
        (candidates, in_progress)
    }

    pub(crate) fn conclude(
        mut self,
        trial: &mut Trial<'_>,
        first_fit: &mut FirstFit,
        (candidates, mut in_progress): (Vec<Candidate<'a>>, RemovalsInProgress),
    ) -> Vec<(Name, Verdict)> {
        debug_assert_eq!(self.group_sizes.len(), self.inventory.groups.len());
        let mut unneeded = trial.with_rollback(|trial| self.unneeded(trial, first_fit, candidates));
        if !self.settings.behaviour.autoscaler.ranks_unneeded_nodes {
            unneeded.sort_by_cached_key(|Candidate { node, utilization, is_risky, .. }| {
                (
                    !utilization.pods.is_empty(),
                    *is_risky,
                    map_order(self.seed, "unneeded nodes", node.meta.name()),
                )
            });
        }
        for candidate in unneeded {
            let Candidate { node, instance, group, utilization, drain_plan, .. } = &candidate;
            let leave = self.check_holds(trial, &candidate, &in_progress).and_then(|()| {
                if self.settings.behaviour.autoscaler.simulates_scheduler_scores {
                    simulate_removal_with_scores(trial, self.settings, first_fit, node, drain_plan)
                } else {
                    simulate_removal(trial, self.settings, first_fit, node, drain_plan)
                }
            });
            let verdict = leave.map_or_else(Verdict::Unneeded, |()| {
                self.group_sizes[*group].take(instance);
                in_progress.add(trial, &utilization.pods, !utilization.pods.is_empty());
                in_progress.capacity.subtract(node.size());
                let pods = utilization.pods.iter().map(|pod| pod.uid().clone()).collect();
                Verdict::Remove { why: self.explain(&candidate), pods }
            });
            self.record(node, verdict);
        }
        self.verdicts
    }

    /// The candidates whose pods fit elsewhere, once those before them have gone too.
    fn unneeded(
        &mut self,
        trial: &mut Trial<'_>,
        first_fit: &mut FirstFit,
        mut candidates: Vec<Candidate<'a>>,
    ) -> Vec<Candidate<'a>> {
        let (settings, mut group_sizes) = (self.settings, self.group_sizes.clone());
        let mut places = settings.autoscaler.max_drains.max(1).saturating_mul(CANDIDATES_PER_DRAIN);
        if settings.behaviour.autoscaler.counts_displaced_pods {
            candidates.retain(|Candidate { node, state, .. }| {
                let fate = check_with_placed_pods(trial, node, &state.settings);
                fate.map_err(|reason| self.record(node, Verdict::Needed(reason))).is_ok()
            });
        }
        let mut budgets =
            (!settings.behaviour.autoscaler.foresees_refused_evictions).then(RemainingBudgets::default);
        candidates.retain_mut(
            |Candidate { node, instance, state, group, utilization, drain_plan, is_risky, .. }| {
                let (group_size, pods) = (&mut group_sizes[*group], &utilization.pods);
                let has_pods = !pods.is_empty();
                let skipped_until =
                    state.unremovable_timeout.until(self.now, state.settings.unremovable_recheck_timeout);
                let mut simulate = |trial: &mut Trial<'_>| {
                    budgets
                        .iter()
                        .try_for_each(|budgets| budgets.check(trial.store(), &state.settings, pods))?;
                    simulate_removal(trial, settings, first_fit, node, drain_plan)
                };
                let fate =
                    match (group_size.check_minimum().and(group_size.check_zones(instance)), skipped_until) {
                        _ if has_pods && places == 0 => Err(UnremovableReason::Queued),
                        // A pod that still keeps the node is the better reason, and needs no scan when the time is up.
                        (_, Some(until)) => trial
                            .with_rollback(simulate)
                            .and(Err(UnremovableReason::RecentlyUnremovable { until })),
                        (Ok(()), None) => simulate(trial).map(|()| {
                            group_size.forget(instance);
                            places -= usize::from(has_pods);
                            *is_risky = budgets
                                .as_mut()
                                .is_some_and(|budgets| budgets.take(trial.store(), &state.settings, pods));
                        }),
                        // A node that its group cannot spare must not take room that another could use.
                        (Err(_), None) => trial.with_rollback(simulate),
                    };
                fate.map_err(|reason| self.record(node, Verdict::Needed(reason))).is_ok()
            },
        );
        candidates
    }

    /// Checks what can keep an unneeded node. Reasons with no end time come first, so that a note promises no time
    /// that will not hold.
    fn check_holds(
        &self,
        engine: &Engine,
        candidate: &Candidate<'_>,
        in_progress: &RemovalsInProgress,
    ) -> Result<(), UnremovableReason> {
        let Candidate { node, instance, state, utilization: Utilization { pods, .. }, .. } = candidate;
        let (settings, group_size) = (&state.settings, &self.group_sizes[candidate.group]);

        group_size.check_minimum()?;
        group_size.check_zones(instance)?;
        let left = |resource| in_progress.capacity.amount(resource) - node.size().amount(resource);
        let too_small = |setting| UnremovableReason::MinimalResourceLimitExceeded { setting };
        let (cores, gibibytes) = (settings.cores_total.min as Amount, settings.memory_total.min as Amount);
        require(left(&Resource::Cpu) >= cores * 1000, too_small("cores-total"))?;
        require(left(&Resource::Memory) >= gibibytes << 30, too_small("memory-total"))?;
        if let Some(reason) = (candidate.drain_plan.unfinished.clone())
            .or(self.cluster_wide_blocker.clone())
            .or_else(|| self.longest_wait(candidate))
            .or(candidate.short_of_replicas.clone())
        {
            return Err(reason);
        }
        group_size.check_stable()?;
        let too_many = |setting| UnremovableReason::Parallelism { setting };
        require(in_progress.removals < settings.max_removals, too_many("max-scale-down-parallelism"))?;
        if pods.is_empty() {
            return Ok(());
        }
        let refused =
            self.cluster.records.group(state.group()).and_then(|journal| journal.termination_refused);
        if let Some(until) = refused.map(|at| at + NO_DRAINS_AFTER_REFUSAL).filter(|until| self.now < *until)
            && self.settings.behaviour.autoscaler.foresees_refused_evictions
        {
            return Err(UnremovableReason::TerminationRefused { group: state.group().clone(), until });
        }
        require(in_progress.drains < settings.max_drains, too_many("max-drain-parallelism"))?;
        let mut budgets =
            pods.iter().flat_map(|pod| engine.store().budgets_of(pod)).map(|budget| &budget.meta.key);
        if self.settings.behaviour.autoscaler.foresees_refused_evictions
            && let Some(budget) = budgets.find(|key| in_progress.budgets.contains(*key))
        {
            return Err(UnremovableReason::SharedBudget(budget.clone()));
        }
        if !self.settings.behaviour.autoscaler.obeys_disruption_limit {
            return Ok(());
        }
        (self.gate.check_drain(self.now, engine.store(), in_progress.pods, pods.len()))
            .map_err(|wait| UnremovableReason::DisruptionLimit { pods: pods.len(), wait })
    }

    fn longest_wait(&self, Candidate { node, state, .. }: &Candidate<'_>) -> Option<UnremovableReason> {
        let (settings, (setting, length)) = (&state.settings, state.period(node));
        let since = state.note.unneeded_since.unwrap_or(self.now.rounded_up());
        let is_local =
            settings.has_local_delays.unwrap_or(self.settings.behaviour.autoscaler.has_delays_per_group);
        let journals = self.cluster.records.journal.groups.iter();
        let delays =
            journals.filter(|(name, _)| !is_local || *name == state.group()).flat_map(|(group, journal)| {
                let GroupJournal { scaled_up, scaled_down, scale_down_failed, .. } = journal;
                [
                    ("scale-down-delay-after-add", scaled_up, settings.delay_after_add),
                    ("scale-down-delay-after-delete", scaled_down, settings.delay_after_delete),
                    ("scale-down-delay-after-failure", scale_down_failed, settings.delay_after_failure),
                ]
                .into_iter()
                .filter_map(|(setting, at, delay)| {
                    Some(UnremovableReason::Delay { setting, group: group.clone(), until: (*at)? + delay })
                })
            });
        let timers = [
            UnremovableReason::ExpiredUnobserved { until: state.not_before },
            UnremovableReason::NotUnneededLongEnough { setting, length, until: since + length },
        ];
        let running = delays.chain(timers).filter(|reason| reason.until() > Some(self.now));
        running.max_by_key(UnremovableReason::until)
    }

    fn explain(&self, Candidate { node, state, utilization, .. }: &Candidate<'_>) -> String {
        if let Some(saving) = &state.saving {
            return saving.clone();
        }
        let Utilization { pods, share, threshold } = utilization;
        let ((setting, length), percent) = (state.period(node), *share as f64 / 10_000.0);
        let rest = match pods.len() {
            0 => "it had no pod to move".to_owned(),
            count => format!("there was room elsewhere for its {}", counted(count, "pod")),
        };
        format!(
            "it had been unneeded for {} ({setting}): its pods requested {percent:.1}% of its {}, within {threshold}, and {rest}",
            format_duration(length),
            threshold.resource
        )
    }

    fn record(&mut self, node: &Node, verdict: Verdict) {
        self.verdicts.push((node.meta.name().clone(), verdict));
    }
}

impl RemovalsInProgress {
    fn add(&mut self, engine: &Engine, pods: &[Arc<Pod>], is_drain: bool) {
        self.removals += 1;
        self.drains += usize::from(is_drain);
        self.pods += pods.len();
        let budgets = pods.iter().flat_map(|pod| engine.store().budgets_of(pod));
        self.budgets.extend(budgets.map(|budget| budget.meta.key.clone()));
    }
}
