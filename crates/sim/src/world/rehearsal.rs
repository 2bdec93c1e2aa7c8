//! The runs of a `whatif`: the cluster without the action, and with it.
//!
//! A dump is acted on at once, and compared with a run of the same seed in which nothing is done. Manifests have to be
//! placed first, so there one run settles, takes the action, and settles again.

use std::collections::BTreeSet;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use holdfast_input::GroupSpec;
use holdfast_model::custom::CustomKind;
use holdfast_model::{Budget, BudgetStatus, Kind, Name, Node, Pod, Time};
use holdfast_protocol::{Finding, Rule, Topic};

use super::{History, QUIET_PERIOD, World};
use crate::actors;
use crate::doubt::Doubt;
use crate::report::{Ending, Report};
use crate::steps;
use crate::whatif::{Action, Baseline, Rehearsal, Situation, WhatIf, WhatIfError, doubts, judge};

impl WhatIf {
    /// The report has a judgement, and its time 0 is the action.
    pub fn run(&self, seed: u64) -> Result<Report, WhatIfError> {
        let (simulation, loops) = (self.simulation(), self.simulation().needed_loops());
        let (starter, action) = (simulation.starter(loops.clone()), &self.action);
        let new_world = || World::new(simulation, seed, &starter, &loops);
        let acts_at_once = simulation.start.is_dump && !matches!(action, Action::Restart(_));
        let without = acts_at_once.then(|| new_world().without_action(action)).transpose()?;
        self.answer(|duration, reversed| {
            let mut world = new_world();
            let baseline = match &without {
                Some(baseline) => world.start_beside(baseline, action),
                None => world.settle(action)?,
            };
            reversed.iter().for_each(|doubt| world.guess_otherwise(doubt));
            world.rehearse(action, baseline, duration)
        })
    }
}

impl World<'_> {
    fn without_action(mut self, action: &Action) -> Result<Baseline, WhatIfError> {
        // A drain or a loss frees no other node, so any other scale-down would have come anyway.
        if action.nodes().is_some() {
            self.spare_all_nodes();
        }
        self.start_cluster();
        self.stops_at_scale_down = true;
        let baseline = self.play_baseline()?;
        if !self.has_scaled_down() {
            return Ok(Baseline { is_parallel: true, ..baseline });
        }
        let mut again = World::new(self.simulation, self.seed, self.starter, &self.simulation.needed_loops());
        again.spare_all_nodes();
        again.start_cluster();
        Ok(Baseline { is_parallel: true, would_scale_down: true, ..again.play_baseline()? })
    }

    fn start_beside(&mut self, baseline: &Baseline, action: &Action) -> Baseline {
        if baseline.would_scale_down || action.nodes().is_some() {
            let targets = self.nodes_of(action).unwrap_or_default();
            let spared = self.spare_all_nodes();
            self.allow_scale_down(spared.iter().filter(|node| targets.contains(node)));
        }
        self.start_cluster();
        self.begin_anew();
        baseline.clone()
    }

    fn settle(&mut self, action: &Action) -> Result<Baseline, WhatIfError> {
        // The question is about these nodes and these Jobs, so waiting must not take them away.
        let targets = self.nodes_of(action).map_err(WhatIfError::Question)?;
        let dumped = self.simulation.start.dumped_nodes.iter().cloned();
        let spared = self.spare_from_scale_down(targets.iter().cloned().chain(dumped).collect());
        self.cluster.kubelets.hold_work();
        self.start_cluster();
        let baseline = self.play_baseline()?;
        self.begin_anew();
        self.cluster.kubelets.release_work(&mut self.cluster.cx);
        self.allow_scale_down(spared.iter().filter(|node| targets.contains(node)));
        self.dispatch_changes();
        Ok(baseline)
    }

    fn play_baseline(&mut self) -> Result<Baseline, WhatIfError> {
        let (end, ending) = self.play()?;
        let waited = end.since(self.began);
        self.cluster.cx.api.now = end.max(self.now()).rounded_up();
        let situation = self.situation((ending == Ending::Unsettled).then(|| end - waited / 2));
        let (disruptions, mut findings) = (self.history.disruptions.clone(), self.take_findings());
        findings.extend(take(&mut self.checker.findings));
        self.history.symptoms.diagnose(&self.cluster, end, ending != Ending::Unsettled, &mut findings);
        let (scale_ups, resizes) = (self.cloud.scale_ups.clone(), self.cluster.cx.resizes.clone());
        Ok(Baseline {
            situation,
            waited,
            disruptions,
            findings,
            scale_ups,
            resizes,
            is_parallel: false,
            would_scale_down: false,
        })
    }

    fn rehearse(
        mut self,
        action: &Action,
        baseline: Baseline,
        duration: Option<Duration>,
    ) -> Result<Report, WhatIfError> {
        let nodes = self.nodes_of(action).map_err(|why| format!("once the cluster has settled, {why}"));
        let nodes = nodes.map_err(WhatIfError::Question)?;
        let on_nodes = nodes.iter().flat_map(|node| self.cluster.cx.api.pods_on(node));
        let pods_hit: Vec<_> = on_nodes.filter(|pod| pod.is_active_on_node()).cloned().collect();
        self.take_findings();
        let was_idle = !self.act(action, &nodes).map_err(WhatIfError::Question)?;
        let refusals = self
            .cluster
            .cx
            .remarks
            .findings
            .extract_if(.., |finding| finding.rule == Rule::AdmissionRefused)
            .collect();
        self.dispatch_changes();
        self.dispatch_cloud_events();

        self.duration = duration;
        let (end, ending) = self.play()?;
        let is_at_rest = self.next_time().is_none() || matches!(ending, Ending::Settled(_));
        let after = self.situation((!is_at_rest).then(|| end - QUIET_PERIOD.min(end.since(self.began) / 2)));
        if baseline.situation.is_empty() && after.is_empty() && pods_hit.is_empty() {
            let why = "there is nothing to judge: no workload of the input wants a pod";
            return Err(WhatIfError::Question(why.to_owned()));
        }
        let (start, drains) = (&self.simulation.start, actors::node_drains(&self.cluster));
        let rehearsal = Rehearsal { action, nodes, pods_hit, was_idle, refusals, drains, baseline, after };
        let report = judge(self.into_report(end, ending), &rehearsal);
        Ok(Report { doubts: doubts::in_play(start, &rehearsal, &report), ..report })
    }

    fn guess_otherwise(&mut self, doubt: &Doubt) {
        let (now, cx) = (self.now(), &mut self.cluster.cx);
        match doubt {
            Doubt::GroupBounds(name) => {
                let spec = self.simulation.start.node_groups.iter().find(|group| group.name == *name);
                if let Some((spec, bounds)) = spec.and_then(|spec| Some((spec, spec.bounds.as_ref()?))) {
                    let full = GroupSpec { bounds: Some(*bounds.start()..=*bounds.start()), ..spec.clone() };
                    self.cloud.apply(now, &full, cx.api.store());
                }
            }
            Doubt::ZoneRebalance(name) => cx.premises.presumed_rebalancing.retain(|group| group != name),
            Doubt::CrashLoop { owner, .. } => drop(cx.premises.crashing.insert(owner.clone())),
            Doubt::JobDuration { .. } => cx.premises.jobs_go_on = true,
            Doubt::OperatorBudget { budget, .. } => cx.api.remove(Kind::PodDisruptionBudget, budget),
            Doubt::Replacement(kind) => drop(cx.premises.name_keepers.insert(kind.clone())),
            Doubt::Scale(kind) => {
                cx.premises.scales.insert(kind.clone(), false);
                let budgets: Vec<_> = cx.api.store().all::<Budget>().cloned().collect();
                // An outdated status refuses evictions until the controller has looked again.
                for budget in budgets {
                    cx.api.put(Budget { status: BudgetStatus::default(), ..Budget::clone(&budget) });
                }
            }
            _ => debug_assert!(!doubt.is_playable(), "{doubt:?} is not played"),
        }
    }

    /// Returns whether there was anything to do.
    fn act(&mut self, action: &Action, nodes: &[Name]) -> Result<bool, String> {
        let (now, writes) = (self.now(), self.cluster.cx.api.writes());
        match action {
            Action::Drain(_, parallelism) => {
                self.switch_over(nodes);
                self.suspend_presumed_rebalancing();
                self.cluster.drains.drain_in_turn(&mut self.cluster.cx, nodes, *parallelism)
            }
            Action::Lose(_) => nodes.iter().for_each(|node| self.cluster.set_silent(node, true)),
            Action::Apply(objects, groups) => {
                groups.iter().for_each(|group| self.cloud.apply(now, group, self.cluster.store()));
                self.kubectl.apply(&mut self.cluster, objects);
                return Ok(!groups.is_empty() || self.cluster.cx.api.writes() > writes);
            }
            Action::Scale(kind, key, replicas) => {
                let workload = self.cluster.store().workload(*kind, key).cloned();
                let workload =
                    workload.ok_or(format!("once the cluster has settled, {kind} {key} is gone"))?;
                steps::scale(&mut self.cluster, &workload, *replicas);
                return Ok(workload.wanted() != *replicas as usize);
            }
            Action::ScaleGroup(group, size) => self.cloud.scale(now, group, *size)?,
            Action::Restart(only) => {
                self.restart(*only);
                return Ok(self.simulation.has_work_for_autoscaler());
            }
        }
        Ok(true)
    }

    /// A drain is not blamed for deaths on other nodes that rest on a guess.
    fn suspend_presumed_rebalancing(&mut self) {
        let cx = &mut self.cluster.cx;
        for group in &cx.premises.presumed_rebalancing {
            self.cloud.suspend_rebalancing(group);
            let what = "what AZRebalance would terminate once a drained node is removed is not listed, and counts only \
                        if it changes the grade";
            cx.remarks.assume_of(Topic::NodeGroup, format!("NodeGroup/{group}"), what);
        }
    }

    /// A database's operator promotes a replica on another node, so the budget on its primary no longer holds.
    fn switch_over(&mut self, cordoned: &[Name]) {
        let store = self.cluster.store();
        let is_cordoned = |pod: &Pod| pod.node.as_ref().is_some_and(|node| cordoned.contains(node));
        let is_lifted = |budget: &&Arc<Budget>| {
            let Some(owner) = &budget.meta.owner else { return false };
            let guarded = store.pods_selected(budget.meta.namespace(), &budget.selector);
            let database = format!("{}/{}", owner.kind, owner.name);
            let mut replicas = store.in_namespace::<Pod>(budget.meta.namespace());
            let switches_over = |primary: &Pod| {
                CustomKind::owning(&owner.kind, &primary.meta.labels).is_some_and(|kind| kind.switches_over)
            };
            matches!(guarded[..], [primary] if is_cordoned(primary) && switches_over(primary))
                && replicas.any(|pod| {
                    pod.is_ready() && !is_cordoned(pod) && store.owner_chain(&pod.meta).contains(&database)
                })
        };
        let lifted: Vec<_> =
            store.all::<Budget>().filter(is_lifted).map(|budget| budget.meta.key.clone()).collect();
        for key in lifted {
            let what = "its operator is taken to promote a replica once the primary's node is cordoned";
            self.cluster.cx.remarks.assume_of(
                Topic::Controller,
                format!("PodDisruptionBudget/{}", key.name),
                what,
            );
            self.cluster.cx.api.remove(Kind::PodDisruptionBudget, &key);
        }
    }

    fn nodes_of(&self, action: &Action) -> Result<Vec<Name>, String> {
        action.nodes().map_or(Ok(Vec::new()), |nodes| nodes.find(self.cluster.store()))
    }

    fn spare_all_nodes(&mut self) -> Vec<Name> {
        self.spare_from_scale_down(
            self.cluster.store().all::<Node>().map(|node| node.meta.name().clone()).collect(),
        )
    }

    /// Returns the nodes that it has changed.
    fn spare_from_scale_down(&mut self, mut nodes: Vec<Name>) -> Vec<Name> {
        self.cluster.cx.premises.spared.extend(nodes.iter().map(|name| (name.clone(), false)));
        let store = self.cluster.store();
        let is_scaled = self.simulation.has_work_for_autoscaler() || store.objects(Kind::NodePool).len() > 0;
        nodes.retain(|name| {
            is_scaled && store.named::<Node>(name).is_some_and(|node| !node.is_scale_down_disabled)
        });
        nodes.iter().for_each(|node| self.set_scale_down_disabled(node, true));
        nodes
    }

    fn allow_scale_down<'n>(&mut self, nodes: impl Iterator<Item = &'n Name>) {
        for node in nodes {
            self.cluster.cx.premises.spared.insert(node.clone(), true);
            self.set_scale_down_disabled(node, false);
        }
    }

    fn set_scale_down_disabled(&mut self, name: &Name, is_scale_down_disabled: bool) {
        if let Some(node) = self.cluster.store().named::<Node>(name) {
            self.cluster.cx.api.put(Node { is_scale_down_disabled, ..Node::clone(node) });
        }
    }

    fn situation(&self, restless_since: Option<Time>) -> Situation {
        let History { workloads, no_scale_ups, .. } = &self.history;
        Situation::new(&self.cluster, workloads.tracks(), no_scale_ups, restless_since)
    }

    fn take_findings(&mut self) -> BTreeSet<Finding> {
        take(&mut self.cluster.cx.remarks.findings)
    }

    /// Makes the present time 0, with nothing on record.
    fn begin_anew(&mut self) {
        let now = self.now();
        (self.began, self.last_step, self.last_change) = (now, now, now);
        let no_scale_ups = take(&mut self.history.no_scale_ups);
        self.history = History { no_scale_ups, ..History::new(self.simulation, &self.cluster) };
        self.history.symptoms.on_disturbance(now);
        self.cluster.cx.resizes.clear();
        self.cloud.scale_ups.clear();
    }
}
