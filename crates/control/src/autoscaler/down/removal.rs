//! Takes a removal one step further: close the node, let bindings land, empty it, and give up its machine.
//!
//! Each step is worked out from the node and its pods, so a successor goes on wherever this process stops.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{
    Action, AutoscalerEvent, Instance, Name, Node, Pod, Policy, Purpose, Removal, Reply, Time, Uid,
    format_duration, well_known,
};
use holdfast_placement::Resident;

use super::rules::unfinished;
use super::tenant::Check;
use super::{Keep, Occupancy, Tenant};
use crate::Shared;
use crate::autoscaler::Autoscaler;
use crate::autoscaler::demand::{is_movable, lives_on, overdue_at};
use crate::autoscaler::fleet::Group;
use crate::autoscaler::notes::is_cordoned_by_others;
use crate::autoscaler::records::{self, tell};
use crate::gate::check_pause;

/// A check that has passed is good for this long.
const CHECK_LASTS: Duration = Duration::from_secs(2);
/// However short `max-pod-eviction-time` is, the other steps get this long.
const LEAST_PATIENCE: Duration = Duration::from_secs(60);
const LONGEST_DELETION_DELAY: Duration = Duration::from_secs(120);
pub(super) const RETRY_AFTER: Duration = Duration::from_secs(10);

/// Why a removal is called off.
pub(in crate::autoscaler) enum Setback {
    Needed(Keep),
    /// Its timer stands.
    Held(Keep),
    Failed(String),
}

/// One look at one removal. The tenant is out of the autoscaler's map meanwhile.
pub(super) struct Step<'a> {
    pub(super) autoscaler: &'a mut Autoscaler,
    pub(super) shared: &'a mut Shared,
    pub(super) tenant: &'a mut Tenant,
    pub(super) node: &'a Arc<Node>,
    pub(super) instance: &'a Instance,
    pub(super) removal: &'a Removal,
}

impl Autoscaler {
    pub(in crate::autoscaler) fn begin_removal(
        &mut self,
        shared: &mut Shared,
        node: &Node,
        purpose: Purpose,
        why: String,
        pods: Vec<Uid>,
    ) {
        let (now, name) = (shared.now, node.meta.name());
        let Some(tenant) = self.tenants.get_mut(name) else { return };
        let cordoned = tenant.settings.cordons && !is_cordoned_by_others(node, &tenant.settings);
        let event =
            if purpose == Purpose::Cloud { AutoscalerEvent::CloudDrain } else { AutoscalerEvent::ScaleDown };
        let note = format!("marked the node as toBeDeleted/unschedulable: {why}");
        tell(shared, event, node.reference(), note);
        tenant.note.removal = Some(Removal { began: now.rounded_up(), purpose, cordoned, is_paid: false });
        (tenant.note.why, tenant.note.until) = (why, None);
        tenant.expect(now, pods.into_iter());
        self.leaving.insert(name.clone());
        self.notes.review(name);
    }

    /// Returns whether the cloud may have the machine.
    pub(in crate::autoscaler) fn drain_for_cloud(
        &mut self,
        shared: &mut Shared,
        group: &Group,
        instance: &Instance,
        node: &Node,
    ) -> bool {
        let (name, id) = (node.meta.name(), instance.id());
        let has_pods = shared.view.engine.residents_of(name).iter().any(|own| is_movable(&own.pod));
        if self.is_terminating(group.name(), id) && !has_pods {
            return true;
        }
        self.drop_intent(group.name(), id);
        let journal = self.records.journal.groups.get(group.name());
        let scaled_down = |id: &str| journal?.terminations.get(id)?.node.clone();
        let why = match group.cloud.departure_of(id) {
            Some(departure) => departure.account_under_way(&group.cloud, scaled_down),
            None => format!("the cloud's group {} is terminating its machine", group.name()),
        };
        let Some(tenant) = self.tenants.get_mut(name) else { return false };
        if tenant.note.removal.as_ref().is_none_or(|own| own.purpose != Purpose::Cloud) {
            self.begin_removal(shared, node, Purpose::Cloud, why, Vec::new());
            return false;
        }
        // The cloud may tell its reason only after the hook has begun.
        if group.cloud.departure_of(id).is_some() && tenant.note.why != why {
            tenant.note.why = why;
            self.notes.review(name);
        }
        tenant.progress.is_drained
    }

    pub(in crate::autoscaler) fn advance_removal(&mut self, shared: &mut Shared, name: &Name) {
        let Some(node) = shared.view.store().named::<Node>(name).cloned() else { return };
        let Some(mut tenant) = self.tenants.swap_remove(name) else { return };
        let mut outcome = Ok(());
        if let (Some(instance), Some(removal)) = (&tenant.instance.clone(), &tenant.note.removal.clone()) {
            outcome =
                Step { autoscaler: self, shared, tenant: &mut tenant, node: &node, instance, removal }.take();
        }
        self.tenants.insert(name.clone(), tenant);
        if let Err(setback) = outcome {
            self.call_off(shared, name, setback);
        }
    }

    /// Also ends a timer, where no removal has begun.
    pub(in crate::autoscaler) fn call_off(&mut self, shared: &mut Shared, name: &Name, setback: Setback) {
        let (now, Some(tenant)) = (shared.now, self.tenants.get_mut(name)) else { return };
        let (group, was_going) = (tenant.group().clone(), self.leaving.swap_remove(name));
        let (keep, is_unneeded, failure) = match setback {
            Setback::Needed(keep) => (keep, false, None),
            Setback::Held(keep) => (keep, true, None),
            Setback::Failed(why) => {
                self.records.of(&group).scale_down_failed = Some(now);
                let until = now + tenant.settings.delay_after_failure;
                (
                    Keep::Delay { setting: "scale-down-delay-after-failure", group: group.clone(), until },
                    false,
                    Some(why),
                )
            }
        };
        tenant.keep(now, &keep, is_unneeded, &mut self.next_scan);
        if let Some(instance) = tenant.instance.clone() {
            self.drop_intent(&group, instance.id());
        }
        self.notes.review(name);
        self.note_change(now);
        if let Some(node) = shared.view.store().named::<Node>(name).filter(|_| was_going).cloned() {
            let note = format!(
                "the removal of {name} was called off: {}",
                failure.clone().unwrap_or_else(|| keep.to_string())
            );
            let cloud = self.cloud.groups.get(&group).filter(|_| failure.is_some());
            shared.output.findings.extend(cloud.map(|own| own.finding("scale-down-failed", note.clone())));
            tell(shared, AutoscalerEvent::ScaleDownFailed, node.reference(), note);
        }
    }

    /// What stops every termination that is ours to choose.
    pub(in crate::autoscaler) fn standstill(&self, shared: &Shared) -> Option<Keep> {
        let pause =
            check_pause(shared.view.store()).err().filter(|_| shared.settings.policy == Policy::Holdfast);
        let journal =
            |trouble: &Name| Keep::Journal { map: records::key(&shared.settings), trouble: trouble.clone() };
        (pause.map(Keep::Gate))
            .or(self.cloud.outage.clone().map(Keep::CloudDown))
            .or(self.records.trouble().map(journal))
    }

    /// With no reply, a change to the node has ended the read.
    pub(in crate::autoscaler) fn on_pods_checked(&mut self, now: Time, node: &Name, reply: Option<&Reply>) {
        let Some(tenant) = self.tenants.get_mut(node).filter(|own| own.progress.check == Some(Check::Asked))
        else {
            return;
        };
        tenant.progress.check = (reply == Some(&Reply::Done)).then_some(Check::PassedAt(now));
        if let Some(reply) = reply.filter(|reply| **reply != Reply::Done) {
            // The watch will bring the pod that the read has found.
            tenant.progress.next_try = now + CHECK_LASTS;
            tenant.progress.refusal = Some(match reply {
                Reply::Refused(why) => format!("its pods could not be read: {why}"),
                _ => "a fresh read of its pods did not agree with the watch".to_owned(),
            });
        }
    }
}

impl Step<'_> {
    fn take(&mut self) -> Result<(), Setback> {
        let (now, name) = (self.shared.now, self.node.meta.name());
        let is_ours = self.removal.purpose != Purpose::Cloud;
        if is_ours && self.autoscaler.is_terminating(self.tenant.group(), self.instance.id()) {
            return Ok(());
        }
        let residents = self.shared.view.engine.residents_of(name).iter().filter(|own| lives_on(own, name));
        let pods: Vec<Arc<Pod>> = residents.map(|own| own.pod.clone()).filter(|pod| !pod.mirror).collect();
        let movable: Vec<Arc<Pod>> = pods.iter().filter(|pod| is_movable(pod)).cloned().collect();
        let is_stopping =
            pods.iter().filter_map(|pod| overdue_at(pod)).max().is_some_and(|at| !self.has_come(at));
        // Each pod is evicted, and then stops.
        let steps_left =
            movable.len() + pods.iter().filter(|pod| !pod.is_daemon() || pod.is_terminating()).count();
        let advanced = &mut self.tenant.progress.advanced;
        *advanced = (if steps_left < advanced.1 { now } else { advanced.0 }, steps_left);
        if is_ours {
            self.check_still_right(&movable)?;
        } else if self.has_come(self.cloud_deadline()) {
            self.release_to_cloud();
            return Ok(());
        }
        if !self.is_closed() {
            return Ok(());
        }
        if !movable.is_empty() {
            return self.evict(&movable);
        }
        // The daemons serve the other pods to the last.
        if is_stopping || !self.has_evicted_daemons(&pods) {
            return Ok(());
        }
        let emptied_at = *self.tenant.progress.emptied_at.get_or_insert(now);
        if is_ours && self.node.delays_deletion && !self.has_come(emptied_at + LONGEST_DELETION_DELAY) {
            self.tenant.progress.advanced.0 = emptied_at + LONGEST_DELETION_DELAY;
            return Ok(());
        }
        if is_ours {
            return self.terminate();
        }
        if !self.tenant.progress.is_drained && self.is_checked() {
            self.release_to_cloud();
        }
        Ok(())
    }

    fn check_still_right(&mut self, movable: &[Arc<Pod>]) -> Result<(), Setback> {
        let (tenant, shared) = (&*self.tenant, &*self.shared);
        if let Some(pod) = movable.iter().find(|pod| !tenant.progress.expected.contains(pod.uid())) {
            return Err(Setback::Needed(Keep::Wanted(pod.meta.key.clone())));
        }
        if let Some(keep) = unfinished(movable) {
            return Err(Setback::Held(keep));
        }
        if self.node.is_scale_down_disabled {
            return Err(Setback::Needed(Keep::Annotated));
        }
        let rules = (&*tenant.settings, shared.settings.policy);
        Occupancy::of(shared.now, &shared.view.engine, self.node, rules).map_err(Setback::Needed)?;
        let standstill = self.autoscaler.standstill(shared);
        if let Some(keep @ (Keep::Gate(_) | Keep::Journal { .. })) = standstill {
            return Err(Setback::Held(keep));
        }
        let patience = tenant.settings.max_eviction_time.max(LEAST_PATIENCE);
        let stops_by = |own: &Resident| overdue_at(&own.pod).map(|at| at + LEAST_PATIENCE);
        let stopped_by =
            shared.view.engine.residents_of(self.node.meta.name()).iter().filter_map(stops_by).max();
        if self.has_come(
            (tenant.progress.advanced.0 + tenant.settings.delay_after_taint + patience)
                .max(stopped_by.unwrap_or_default()),
        ) {
            let last = standstill.map(|keep| keep.to_string()).or(self.tenant.progress.refusal.take());
            let cause = last.map(|why| format!("; {why}")).unwrap_or_default();
            return Err(Setback::Failed(format!(
                "it made no progress in {}{cause}",
                format_duration(patience)
            )));
        }
        Ok(())
    }

    /// Whether the taint has stood long enough for the bindings that were in flight to land.
    fn is_closed(&mut self) -> bool {
        let is_marked = self.node.has_taint(well_known::TO_BE_DELETED)
            && self.node.removal().is_some_and(|stored| {
                (stored.began, stored.purpose) == (self.removal.began, self.removal.purpose)
            });
        let progress = &mut self.tenant.progress;
        progress.closed_at = progress.closed_at.or(Some(self.shared.now)).filter(|_| is_marked);
        progress.closed_at.is_some_and(|at| self.has_come(at + self.tenant.settings.delay_after_taint))
    }

    /// Whether a scan, a survey and a read of the node's pods, all made for this step, have found nothing amiss.
    pub(super) fn is_checked(&mut self) -> bool {
        let now = self.shared.now;
        if !self.has_come(self.tenant.progress.next_try) {
            return false;
        }
        // Stock goes by its caches.
        if self.shared.settings.policy == Policy::Stock {
            return true;
        }
        let since = match self.tenant.progress.check {
            Some(Check::PassedAt(at)) if now <= at + CHECK_LASTS => return true,
            Some(Check::Asked) => return false,
            Some(Check::WantedAt(since)) => since,
            Some(Check::PassedAt(_)) | None => now,
        };
        self.tenant.progress.check = Some(Check::WantedAt(since));
        let is_surveyed =
            self.removal.purpose == Purpose::Cloud || self.autoscaler.cloud.was_read_since(since);
        if is_surveyed
            && (self.autoscaler.scanned_at < Some(since)
                || self.autoscaler.scanned_at < self.autoscaler.cloud.heard_at())
        {
            self.autoscaler.next_scan.set(now);
        } else if is_surveyed && !self.shared.writes.is_open(&self.node.meta.uid) {
            let residents = self.shared.view.engine.residents_of(self.node.meta.name());
            let known = residents.iter().map(|own| own.pod.uid().clone()).collect();
            self.shared.writes.send(now, self.node.reference(), Action::ConfirmPods(known));
            self.tenant.progress.check = Some(Check::Asked);
        }
        false
    }

    fn terminate(&mut self) -> Result<(), Setback> {
        let (group, id) = (self.tenant.group().clone(), self.instance.id());
        let node = Some(self.node.meta.name());
        if !self.has_come(self.tenant.progress.next_try)
            || self.autoscaler.cloud.outage.is_some()
            || !self.autoscaler.intend_termination(self.shared, &group, id, node)
            || !self.is_checked()
        {
            return Ok(());
        }
        let Some(cloud) = self.autoscaler.cloud.groups.get(&group) else { return Ok(()) };
        let headcount = self.autoscaler.headcount(self.shared, cloud, Some(id));
        headcount.check_minimum().and(headcount.check_zones(self.instance)).map_err(Setback::Held)?;
        self.tenant.progress.check = None;
        self.tenant.progress.next_try = self.shared.now + RETRY_AFTER;
        match headcount.check_flux() {
            Ok(()) => self.autoscaler.terminate(self.shared, &group, self.instance, Some(self.node.clone())),
            Err(flux) => {
                self.tenant.progress.refusal = Some(flux.to_string());
                self.autoscaler.drop_intent(&group, id);
                self.autoscaler.next_poll.set(self.tenant.progress.next_try);
            }
        }
        Ok(())
    }

    fn release_to_cloud(&mut self) {
        if !std::mem::replace(&mut self.tenant.progress.is_drained, true) {
            self.autoscaler.next_scan.set(self.shared.now);
        }
    }

    pub(super) fn has_come(&mut self, time: Time) -> bool {
        self.autoscaler.next_poll.has_come(self.shared.now, time)
    }
}
