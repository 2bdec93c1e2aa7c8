//! The cloud's part in a run: between it, the loops and the cluster.

use holdfast_input::Target;
use holdfast_model::Kind;
use holdfast_protocol::cloud::{CloudReason, CloudReply};
use holdfast_protocol::{AutoscalerEvent, Event, EventKind, Topic};

use super::{Process, World};
use crate::cloud::{CloudEvent, ungrouped_attribution};
use crate::steps;

impl World<'_> {
    pub(super) fn run_cloud(&mut self) {
        let now = self.now();
        self.cloud.advance(now);
        self.dispatch_cloud_events();
        (0..self.processes.len()).for_each(|index| self.serve_calls(index));
    }

    fn serve_calls(&mut self, index: usize) {
        let now = self.now();
        while let Some((incarnation, call)) = self.processes[index].link.to.cloud.pop_due(now) {
            let Process { link, identities, .. } = &mut self.processes[index];
            if let Some(sender) = identities.get(&incarnation) {
                self.checker.check_caller(&self.leases, sender, &call);
            }
            self.checker.check_ownership(&call, self.cloud.is_of_other_cluster(&call.group));
            let before = self.cloud.actual(&call.group);
            let reply = match link.happens(link.faults.cloud_errors).then(|| link.draw(0..=2)) {
                Some(0) => CloudReply::Busy("the rate was exceeded".into()),
                Some(1) => CloudReply::Refused("access was denied".into()),
                error => {
                    let reply = self.cloud.serve(now, &call);
                    error.map_or(reply, |_| CloudReply::Unknown("an internal error".into()))
                }
            };
            if let Some((before, after)) = before.zip(self.cloud.actual(&call.group)) {
                self.checker.on_cloud_call(&self.cluster.cx.api, &call, (&before, &after));
            }
            link.reply_from_cloud(now, incarnation, call.id, reply);
            self.dispatch_cloud_events();
        }
        let Process { link, cloud_poller, stall, .. } = &mut self.processes[index];
        if stall.is_none()
            && let Some(snapshot) = cloud_poller.as_mut().and_then(|poller| poller.poll(now, &self.cloud))
        {
            link.send_cloud_snapshot(snapshot);
        }
    }

    pub(super) fn dispatch_cloud_events(&mut self) {
        for event in self.cloud.take_events() {
            self.last_change = self.now();
            self.checker.on_cloud_event(self.now(), &event);
            match event {
                CloudEvent::Launched { .. } => {}
                CloudEvent::Booted(node) => self.cluster.machines.on_boot(&mut self.cluster.cx, *node),
                CloudEvent::Leaving { machine, attribution, .. } => {
                    self.cluster.machines.on_leaving(&mut self.cluster.cx, &machine, attribution)
                }
                CloudEvent::Dead(machine, attribution) => self.cluster.on_dead(&machine, attribution),
            }
        }
        self.dispatch_changes();
    }

    /// Returns whether there is, or was, such a machine.
    pub(super) fn terminate(&mut self, node: &Target, reason: CloudReason) -> bool {
        if self.cloud.group_of(&node.name).is_some() {
            if !self.cloud.reclaim(self.now(), &node.name, reason) {
                let what = "a step terminates it, but its group had done so before";
                self.cluster.cx.remarks.assume_of(Topic::Scenario, format!("Node/{}", node.name), what);
            }
        } else if steps::find(&self.cluster, node).is_some() {
            self.cluster.machines.on_leaving(&mut self.cluster.cx, &node.name, ungrouped_attribution(reason));
            self.cluster.on_dead(&node.name, ungrouped_attribution(reason));
        } else {
            return false;
        }
        true
    }

    /// Keeps the autoscaler's last word on each pod for which it adds no node.
    pub(super) fn note_event(&mut self, Event { kind, regarding, note, .. }: Event) {
        let (uid, no_scale_ups) = (regarding.uid, &mut self.history.no_scale_ups);
        match kind {
            EventKind::Autoscaler(AutoscalerEvent::Unconsolidatable) => {
                self.history.kept.insert(regarding.key.name.clone(), note)
            }
            _ if regarding.kind != Kind::Pod => None,
            EventKind::ResizedInPlace => self.cluster.cx.api.resize_notes.insert(uid, note),
            EventKind::Autoscaler(AutoscalerEvent::NotTriggerScaleUp) => no_scale_ups.insert(uid, note),
            EventKind::Autoscaler(AutoscalerEvent::TriggeredScaleUp) => no_scale_ups.swap_remove(&uid),
            _ => None,
        };
    }
}
