//! A run in two parts: until the cluster has settled, and from an action until it has again.

use std::collections::BTreeSet;
use std::mem::take;
use std::time::Duration;

use holdfast_model::{Name, Node, Time};
use holdfast_protocol::Finding;

use super::{History, QUIET_PERIOD, World};
use crate::actors;
use crate::report::{Ending, Report};
use crate::steps;
use crate::whatif::{Action, Rehearsal, Situation, WhatIf, WhatIfError, judge};

impl WhatIf {
    /// The report has a judgement, and its time 0 is the action.
    pub fn run(&self, seed: u64) -> Result<Report, WhatIfError> {
        let (simulation, loops) = (self.simulation(), self.simulation().needed_loops());
        let starter = simulation.starter(loops.clone());
        self.answer(|duration| {
            World::new(simulation, seed, &starter, &loops).rehearse(&self.action, duration)
        })
    }
}

impl World<'_> {
    fn rehearse(mut self, action: &Action, duration: Option<Duration>) -> Result<Report, WhatIfError> {
        // The question is about these nodes and these Jobs, so waiting must not take them away.
        let spared = self.spare_from_scale_down(action)?;
        self.cluster.kubelets.hold_work();
        self.start_cluster();
        let (end, ending) = self.play()?;

        let waited = end.since(self.began);
        self.cluster.cx.api.now = end.max(self.now()).rounded_up();
        let before = self.situation((ending == Ending::Unsettled).then(|| end - waited / 2));
        let (earlier_disruptions, mut earlier_findings) =
            (take(&mut self.history.disruptions), self.take_findings());
        earlier_findings.extend(take(&mut self.checker.findings));
        let has_settled = ending != Ending::Unsettled;
        self.history.symptoms.diagnose(&self.cluster, end, has_settled, &mut earlier_findings);
        self.begin_anew();
        self.cluster.kubelets.release_work(&mut self.cluster.cx);
        spared.iter().for_each(|node| self.set_scale_down_disabled(node, false));
        self.dispatch_changes();

        let nodes = self.nodes_of(action).map_err(|why| format!("once the cluster has settled, {why}"));
        let nodes = nodes.map_err(WhatIfError::Question)?;
        let on_nodes = nodes.iter().flat_map(|node| self.cluster.cx.api.pods_on(node));
        let pods_hit = on_nodes.filter(|pod| pod.is_active_on_node()).count();
        let was_idle = !self.act(action, &nodes).map_err(WhatIfError::Question)?;
        let refusals = self.take_findings().into_iter().collect();
        self.dispatch_cloud_events();
        self.duration = duration;
        let (end, ending) = self.play()?;

        let is_at_rest = self.next_time().is_none() || matches!(ending, Ending::Settled(_));
        let after = self.situation((!is_at_rest).then(|| end - QUIET_PERIOD.min(end.since(self.began) / 2)));
        if before.is_empty() && after.is_empty() {
            let why = "there is nothing to judge: no workload of the input wants a pod";
            return Err(WhatIfError::Question(why.to_owned()));
        }
        let drains = actors::node_drains(&self.cluster);
        let rehearsal = Rehearsal {
            action,
            nodes,
            pods_hit,
            was_idle,
            refusals,
            drains,
            before,
            after,
            waited,
            earlier_disruptions,
            earlier_findings,
        };
        Ok(judge(self.into_report(end, ending), &rehearsal))
    }

    /// Returns whether there was anything to do.
    fn act(&mut self, action: &Action, nodes: &[Name]) -> Result<bool, String> {
        let (now, writes) = (self.now(), self.cluster.cx.api.writes());
        match action {
            Action::Drain(_, parallelism) => {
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

    fn nodes_of(&self, action: &Action) -> Result<Vec<Name>, String> {
        action.nodes().map_or(Ok(Vec::new()), |nodes| nodes.find(self.cluster.store()))
    }

    /// Returns the nodes that it has changed.
    fn spare_from_scale_down(&mut self, action: &Action) -> Result<Vec<Name>, WhatIfError> {
        let mut nodes = self.nodes_of(action).map_err(WhatIfError::Question)?;
        let store = self.cluster.store();
        let may_go = |name: &Name| store.named::<Node>(name).is_some_and(|node| !node.is_scale_down_disabled);
        nodes.retain(|name| self.simulation.has_work_for_autoscaler() && may_go(name));
        nodes.iter().for_each(|node| self.set_scale_down_disabled(node, true));
        Ok(nodes)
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
