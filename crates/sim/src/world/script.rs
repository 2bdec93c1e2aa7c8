//! The scenario's part in a run: what each step does.

use holdfast_input::{InputError, Located, Part, Step, Target, Verb};
use holdfast_model::{Name, Node, Object, format_duration};
use holdfast_protocol::{Input, Loop, Topic};

use super::{Process, World};
use crate::actors::{self, Cluster};
use crate::steps;

impl<'a> World<'a> {
    pub(super) fn take_step(&mut self, step: &'a Located<Step>) -> Result<(), InputError> {
        let (now, seed) = (self.now(), self.seed);
        let error = |why: String| step.origin.error(why);
        let gone = |target: &Target| {
            let at = format_duration(step.value.at);
            error(format!("{target} does not exist at {at}, when this step acts on it (seed {seed})"))
        };
        let find = |cluster: &Cluster, target| steps::find(cluster, target).ok_or_else(|| gone(target));
        if !matches!(step.value.verb, Verb::Usage(..)) {
            self.history.symptoms.on_disturbance(now);
        }
        match (&step.value.verb, &mut self.outage) {
            (Verb::Restart(Some(only)), _) => self.restart(Some(*only)),
            (Verb::Restart(None), _) => {
                self.restart(None);
                self.guards.restart(now);
            }
            (Verb::RestartGuards, _) => self.guards.restart(now),
            (Verb::Degrade(node, how), _) => {
                find(&self.cluster, node)?;
                self.cluster.hosts.degrade(&mut self.cluster.cx, &node.name, how).map_err(error)?
            }
            (Verb::Fail(Part::Runtime(node)), _) => self.cluster.set_runtime(&node.name, false),
            (Verb::Recover(Part::Runtime(node)), _) => self.cluster.set_runtime(&node.name, true),
            (Verb::Fail(Part::Node(node)), _) => {
                self.cluster.set_silent(find(&self.cluster, node)?.meta().name(), true)
            }
            (Verb::Recover(Part::Node(node)), _) => {
                self.cluster.recover_node(find(&self.cluster, node)?.meta().name())
            }
            (Verb::Fail(Part::Zone(zone)), _) => {
                self.cluster.karpenter.failed_zones.insert(zone.clone());
                self.nodes_in(zone).iter().for_each(|node| self.cluster.set_silent(node, true))
            }
            (Verb::Recover(Part::Zone(zone)), _) => {
                self.cluster.karpenter.recover_zone(&mut self.cluster.cx, zone);
                self.nodes_in(zone).iter().for_each(|node| self.cluster.recover_node(node))
            }
            (Verb::Fail(Part::ApiServer), Some(_)) => {}
            (Verb::Fail(Part::ApiServer), None) => {
                self.outage = Some(Vec::new());
                self.processes.iter_mut().for_each(|process| process.link.cut(now));
                self.kube_scheduler.iter_mut().for_each(|scheduler| scheduler.link.cut(now));
                actors::stop_all_leases(&mut self.cluster.cx);
                self.cluster.drop_webhook_calls(false);
            }
            (Verb::Recover(Part::ApiServer), _) => self.end_outage()?,
            (Verb::Fail(Part::Metrics), _) => self.cluster.hpas.set_metrics(&mut self.cluster.cx, false),
            (Verb::Recover(Part::Metrics), _) => self.cluster.hpas.set_metrics(&mut self.cluster.cx, true),
            (Verb::Fail(Part::VpaWebhook), _) => self.cluster.cx.api.has_sizing_webhook = false,
            (Verb::Recover(Part::VpaWebhook), _) => self.cluster.cx.api.has_sizing_webhook = true,
            (Verb::Fail(Part::Cloud), _) => self.cloud.is_up = false,
            (Verb::Recover(Part::Cloud), _) => self.cloud.is_up = true,
            (Verb::ApplyGroups(groups), _) => {
                groups.iter().for_each(|group| self.cloud.apply(now, group, self.cluster.store()))
            }
            (Verb::ScaleGroup(group, target), _) => self.cloud.scale(now, group, *target).map_err(error)?,
            (Verb::Terminate(node, reason), _) => {
                if !self.terminate(node, *reason) {
                    return Err(gone(node));
                }
            }
            (Verb::Usage(target, usage), outage) => {
                // During an outage, the step that creates the target may still be waiting.
                // `whatif` may create it later, too.
                if outage.is_none() && self.simulation.script.action.is_none() {
                    find(&self.cluster, target)?;
                }
                steps::set_usage(&mut self.cluster, target, usage).map_err(error)?
            }
            (_, Some(waiting)) => {
                waiting.push(step);
                let message = "Steps that need the API server while it is down wait until it recovers";
                self.cluster.cx.remarks.assume(Topic::Scenario, message);
            }
            (Verb::Apply(objects), None) => self.kubectl.apply(&mut self.cluster, objects),
            (Verb::Delete(target) | Verb::Scale(target, _) | Verb::Drain(target), None) => {
                let cluster = &mut self.cluster;
                match (&step.value.verb, find(cluster, target)?) {
                    (Verb::Scale(_, replicas), Object::Workload(set)) => {
                        steps::scale(cluster, &set, *replicas)
                    }
                    (Verb::Drain(_), Object::Node(node)) => {
                        cluster.drains.begin_drain(&mut cluster.cx, &node)
                    }
                    (_, object) => steps::delete(cluster, &object),
                }
            }
        }
        self.dispatch_cloud_events();
        Ok(())
    }

    /// Stock's loops are programs of their own, and holdfast's share one process.
    pub(super) fn restart(&mut self, only: Option<Loop>) {
        let now = self.now();
        if self.simulation.settings.behaviour.runs_holdfast {
            return (0..self.processes.len()).for_each(|index| self.kill(index));
        }
        self.checker.on_restart(now);
        for Process { loops, wake_at, .. } in &mut self.processes {
            let Some(loops) = loops else { continue };
            let restarted =
                Loop::ALL.into_iter().filter(|control_loop| only.is_none_or(|only| only == *control_loop));
            restarted.for_each(|control_loop| loops.handle(now, Input::Restarted(control_loop)));
            *wake_at = Some(now);
        }
    }

    fn nodes_in(&self, zone: &Name) -> Vec<Name> {
        let nodes = self.cluster.store().all::<Node>().filter(|node| node.zone() == Some(zone));
        nodes.map(|node| node.meta.name().clone()).collect()
    }

    fn end_outage(&mut self) -> Result<(), InputError> {
        let Some(waiting) = self.outage.take() else { return Ok(()) };
        self.cluster.resume();
        self.guards.wake_all(self.now());
        (0..self.processes.len()).for_each(|index| self.connect(index));
        let api = &self.cluster.cx.api;
        self.kube_scheduler.iter_mut().for_each(|scheduler| scheduler.link.connect(api.now, api.store()));
        waiting.into_iter().try_for_each(|step| self.take_step(step))
    }
}
