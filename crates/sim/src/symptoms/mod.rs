//! Failures that arise between controllers, each of which does as it was told.

mod at_zero;
mod capped;
mod crowding;
mod cycles;
mod horizontal;
mod skew;
mod slow_drains;
mod streak;
mod unplaceable;

use std::collections::BTreeSet;
use std::time::Duration;

use holdfast_model::{Change, Kind, Map, Object, Phase, Pod, Time, Uid, Variant};
use holdfast_protocol::{Cause, Disruption, Finding};

use self::at_zero::Outages;
use self::capped::CappedKills;
use self::crowding::Crowding;
pub(crate) use self::cycles::is_cycle;
use self::cycles::{Cycles, KUBELET};
use self::horizontal::Runaways;
use self::skew::Skews;
use crate::actors::{Cluster, DESCHEDULER, Incident};
use crate::cloud::Cloud;

/// Watches a run for unhealthy patterns, and turns them into findings.
#[derive(Default)]
pub(crate) struct Symptoms {
    cycles: Cycles,
    crowding: Crowding,
    capped_kills: CappedKills,
    runaways: Runaways,
    skews: Skews,
    pub(crate) outages: Outages,
    /// The objects that were removed since the last call of `on_deaths`.
    removed: Map<Uid, Object>,
}

impl Symptoms {
    /// Something from outside has given the cluster a reason to move.
    pub(crate) fn on_disturbance(&mut self, now: Time) {
        self.cycles.disturbed_at = now;
    }

    pub(crate) fn on_change(&mut self, now: Time, change: &Change) {
        let (before, after) = change.of::<Pod>();
        let has_succeeded = after.is_some_and(|pod| pod.status.phase == Phase::Succeeded);
        if has_succeeded && before.is_some_and(|pod| pod.is_active()) {
            self.on_disturbance(now);
        }
        if let (Some(object), None) = (&change.before, &change.after) {
            self.removed.insert(object.meta().uid.clone(), object.clone());
        }
    }

    /// Must follow `on_change` for the changes that go with the deaths.
    pub(crate) fn on_deaths(&mut self, cluster: &mut Cluster, cloud: &Cloud, deaths: &[Disruption]) {
        for incident in std::mem::take(&mut cluster.cx.incidents) {
            match incident {
                Incident::Scaled(workload, by, to) => self.cycles.on_scaled(cluster, &workload, by, to),
                Incident::Overloaded(node) => self.cycles.on_overloaded(cluster.now(), node),
                Incident::Rejected(pod, why) => self.cycles.on_evicted(cluster, &pod, KUBELET, &why),
                Incident::FutileProposal(proposal) => self.runaways.on_futile(proposal),
            }
        }
        self.capped_kills.note_metrics(cluster);
        let mut victims = Vec::new();
        for Disruption { subject, attribution, .. } in deaths {
            let stored = || cluster.store().object(subject.kind, &subject.key);
            let Some(object) = self.removed.get(&subject.uid).or_else(stored) else { continue };
            let lives_on = matches!(object, Object::Pod(pod) if pod.is_active())
                && !self.removed.contains_key(&subject.uid);
            if let (Object::Pod(pod), Cause::Oom) = (object, attribution.cause) {
                self.capped_kills.on_oom_kill(cluster, pod);
            }
            if attribution.cause == Cause::Oom || (attribution.cause == Cause::Resize && lives_on) {
                continue;
            }
            self.cycles.on_death(cluster.now(), object.meta());
            victims.extend(Pod::within(object).map(|pod| (pod, attribution)));
            match (object, attribution.cause) {
                (Object::Pod(pod), Cause::Eviction) if attribution.actor != DESCHEDULER => {
                    self.crowding.on_drained(cluster, pod)
                }
                // A Job gives up by itself.
                (Object::Pod(pod), Cause::Eviction | Cause::Taint | Cause::Resize | Cause::NodePressure)
                    if !pod.meta.is_owned_by(Kind::Job) =>
                {
                    self.cycles.on_evicted(cluster, pod, &attribution.actor, &attribution.why)
                }
                (Object::Node(node), Cause::ScaleDown | Cause::ZoneRebalance) => {
                    if let Some(group) = cloud.group_of(node.meta.name()) {
                        self.cycles.on_removal(cluster, node, group, attribution);
                    }
                }
                _ => {}
            }
        }
        self.skews.on_deaths(cluster, &victims);
        self.removed.clear();
    }

    pub(crate) fn give_up_at(&self, last_input: Time, quiet_period: Duration) -> Option<Time> {
        self.cycles.give_up_at(last_input, quiet_period)
    }

    /// Adds to the findings of a run that ends at `end`.
    pub(crate) fn diagnose(&self, cluster: &Cluster, end: Time, settled: bool, all: &mut BTreeSet<Finding>) {
        if !settled {
            self.cycles.diagnose(end, all);
        }
        all.extend(self.crowding.findings());
        all.extend(cluster.hpas.startup_findings(&cluster.cx));
        all.extend(self.runaways.findings());
        all.extend(horizontal::shared_selectors(cluster.store()));
        all.extend(self.skews.findings(cluster));
        all.extend(slow_drains::findings(cluster));
        self.capped_kills.diagnose(all);
        all.extend(unplaceable::findings(cluster, end));
    }
}
