//! The cloud's part in a run: between it, the loops and the cluster.

use holdfast_manifest::Target;
use holdfast_model::{AutoscalerEvent, CloudReason, Event, EventKind, Kind};

use super::World;
use crate::cloud::{News, Surveyor, lone_fate};
use crate::steps;

impl World<'_> {
    pub(super) fn run_cloud(&mut self) {
        let now = self.now();
        self.cloud.advance(now);
        self.spread_news();
        while let Some((life, call)) = self.link.to_cloud.pop_due(now) {
            let before = self.cloud.truth(&call.group);
            let reply = self.cloud.serve(now, &call);
            if let Some((before, after)) = before.zip(self.cloud.truth(&call.group)) {
                self.checker.on_cloud_call(&self.cluster.api, &call, &before, &after);
            }
            self.link.reply_from_cloud(now, life, call.id, reply);
            self.spread_news();
        }
        if let Some(survey) = self.surveyor.as_mut().and_then(|own| own.poll(now, &self.cloud)) {
            self.link.send_survey(survey);
        }
    }

    pub(super) fn start_surveys(&mut self) {
        let interval = self.simulation.settings.autoscaler.scan_interval;
        self.surveyor =
            self.simulation.has_work_for_autoscaler().then(|| Surveyor::new(self.now(), interval));
    }

    pub(super) fn hurry_survey(&mut self) {
        if let Some(surveyor) = &mut self.surveyor {
            surveyor.hurry(self.cluster.now());
        }
    }

    pub(super) fn spread_news(&mut self) {
        for news in self.cloud.take_news() {
            self.last_change = self.now();
            self.checker.on_news(self.now(), &news);
            match news {
                News::Launched { .. } => {}
                News::Booted(node) => self.cluster.on_boot(*node),
                News::Leaving { machine, fate, .. } => self.cluster.on_leaving(&machine, fate),
                News::Dead { machine, fate } => self.cluster.on_dead(&machine, fate),
            }
        }
        self.spread_changes();
    }

    /// Returns whether there is, or was, such a machine.
    pub(super) fn terminate(&mut self, node: &Target, reason: CloudReason) -> bool {
        if self.cloud.group_of(&node.name).is_some() {
            if !self.cloud.take_back(self.now(), &node.name, reason) {
                let remark =
                    format!("Node/{}: a step terminates it, but its group had done so before", node.name);
                self.cluster.remarks.assume(remark);
            }
        } else if steps::find(&self.cluster, node).is_some() {
            self.cluster.on_leaving(&node.name, lone_fate(reason));
            self.cluster.on_dead(&node.name, lone_fate(reason));
        } else {
            return false;
        }
        true
    }

    /// Keeps the autoscaler's last word on each pod for which it adds no node.
    pub(super) fn note_event(&mut self, Event { kind, regarding, note, .. }: Event) {
        match kind {
            _ if regarding.kind != Kind::Pod => {}
            EventKind::Autoscaler(AutoscalerEvent::NotTriggerScaleUp) => {
                self.history.no_scale_ups.insert(regarding.uid, note);
            }
            EventKind::Autoscaler(AutoscalerEvent::TriggeredScaleUp) => {
                self.history.no_scale_ups.swap_remove(&regarding.uid);
            }
            _ => {}
        }
    }
}
