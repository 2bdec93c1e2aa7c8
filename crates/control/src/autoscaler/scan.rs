//! One scan, from the cloud's groups and the cluster to decisions.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::text::counted;
use holdfast_model::{
    AutoscalerEvent, Event, EventKind, Finding, InstanceState, Name, Node, NodeNote, Pod, Policy, Purpose,
    Severity, well_known,
};
use holdfast_placement::Engine;

use super::alarm::Alarm;
use super::demand::{Closing, Demand, is_movable};
use super::down::{Judge, Keep, Setback, Tenant, Verdict};
use super::fleet::{Fleet, Group, Joining, Stage, is_healthy};
use super::records::{self, announce};
use super::supply::backed_off;
use super::up::{Plan, Planner, Source, Template, Unfit};
use super::{Autoscaler, BURST, Prospects};
use crate::Shared;

/// Of the pods that get no node, this many are told why in one scan.
const MOST_EXCUSES: usize = 100;

impl Autoscaler {
    pub(super) fn scan(&mut self, shared: &mut Shared) -> Prospects {
        (self.changed_at, self.next_scan) = (None, Alarm::default());
        let mut findings = self.troubles(shared);
        let joining = Joining {
            now: shared.now,
            settings: &shared.settings,
            journal: &self.records.journal,
            alarm: &mut self.next_scan,
            findings: &mut findings,
        };
        let mut fleet = joining.join(shared.view.store(), self.cloud.groups.values());
        let mut prospects = Prospects { unserved: self.pending.keys().cloned().collect() };
        if self.cloud.was_ever_read() {
            self.enrol(shared, &fleet);
            let counts = fleet.counts();
            let is_healthy = is_healthy(&counts, &shared.settings.autoscaler);
            self.take_stock(shared, &mut fleet, is_healthy, &mut findings);
            if is_healthy {
                let plan = self.decide(shared, &fleet, &mut findings);
                prospects = self.carry_out(shared, &mut fleet, plan);
            } else {
                findings.push(self.stand_down(shared, counts.unready));
            }
        }
        let status = self.status(shared, &fleet);
        self.records.status = Arc::new(status);
        self.scanned_at = Some(shared.now);

        let findings = BTreeSet::from_iter(findings);
        shared.output.findings.extend(findings.difference(&self.findings).cloned());
        self.findings = findings;
        prospects
    }

    fn troubles(&self, shared: &Shared) -> Vec<Finding> {
        let map = records::key(&shared.settings);
        let outage = self.cloud.outage.iter().map(|why| {
            warning(
                "cloud-unreadable",
                format!("the cloud cannot be read, so no node is added or removed: {why}"),
            )
        });
        let journal = self.records.trouble().map(|trouble| Finding {
            object: format!("ConfigMap/{}", map.name),
            ..warning(
                "autoscaler-journal",
                format!("no node is removed, because of ConfigMap {map}: {trouble}"),
            )
        });
        let caveats = self.cloud.caveats.iter().map(|caveat| warning("cloud-caveat", caveat.to_string()));
        outage.chain(journal).chain(caveats).collect()
    }

    /// Brings the tenants in line with the fleet. A new one goes on from the note on its node.
    fn enrol(&mut self, shared: &mut Shared, fleet: &Fleet) {
        for group in &fleet.groups {
            for (member, node) in group.nodes() {
                let (name, is_departing) = (node.meta.name(), member.stage == Stage::Leaving);
                let tenant = self.tenant(shared, node, &group.settings, is_departing);
                (tenant.note.group, tenant.settings) = (group.name().clone(), group.settings.clone());
                (tenant.instance, tenant.unlisted_since) = (Some(member.instance.clone()), None);
                tenant.is_departing = is_departing;
                let purpose = tenant.note.removal.as_ref().map(|removal| removal.purpose);
                let is_for_cloud = purpose == Some(Purpose::Cloud);
                if is_for_cloud && !is_departing {
                    self.call_off(
                        shared,
                        name,
                        Setback::Needed(Keep::InFlux { group: group.name().clone() }),
                    );
                } else if is_departing && !(is_for_cloud && member.instance.state == InstanceState::Hooked) {
                    self.leaving.swap_remove(name);
                    self.drop_intent(group.name(), member.instance.id());
                } else if purpose.is_some() {
                    self.leaving.insert(name.clone());
                }
            }
        }
        let settings = Arc::new(shared.settings.autoscaler.clone());
        for (node, _) in &fleet.strays {
            let (name, id) = (node.meta.name(), node.instance_id().unwrap_or_default());
            let known = self.tenants.get(name).map(|own| &own.note).or(node.note.as_deref());
            let Some((group, purpose)) =
                known.map(|note| (note.group.clone(), note.removal.as_ref().map(|own| own.purpose)))
            else {
                continue;
            };
            self.drop_intent(&group, id);
            let is_departing = purpose == Some(Purpose::Cloud)
                || self.is_terminating(&group, id)
                || self.cloud.groups.get(&group).is_some_and(|own| own.departure_of(id).is_some());
            let tenant = self.tenant(shared, node, &settings, is_departing);
            (tenant.instance, tenant.is_departing) = (None, tenant.is_departing || is_departing);
            let is_omitted = node.is_ready() && !tenant.is_departing;
            tenant.unlisted_since = tenant.unlisted_since.or(Some(shared.now)).filter(|_| is_omitted);
            let keep = Keep::Unlisted { group };
            if tenant.is_departing {
                self.leaving.swap_remove(name);
            } else if tenant.note.why != keep.to_string() {
                self.call_off(shared, name, Setback::Needed(keep));
            }
        }
    }

    fn tenant(
        &mut self,
        shared: &mut Shared,
        node: &Node,
        settings: &Arc<holdfast_model::settings::AutoscalerSettings>,
        is_departing: bool,
    ) -> &mut Tenant {
        self.tenants.entry(node.meta.name().clone()).or_insert_with(|| {
            // Stock keeps its timers in memory, and abandons its drains.
            let stored =
                node.note.as_deref().filter(|_| shared.settings.policy == Policy::Holdfast || is_departing);
            let mut tenant = Tenant::new(stored.cloned().unwrap_or_else(NodeNote::default), settings.clone());
            let purpose = tenant.note.removal.as_ref().map(|removal| removal.purpose);
            let pods = shared.view.engine.residents_of(node.meta.name()).iter().map(|own| &own.pod);
            let expected = pods.filter(|pod| is_movable(pod) && purpose == Some(Purpose::Drain));
            tenant.expect(shared.now, expected.map(|pod| pod.uid().clone()));
            tenant.allow_for_blindness(node, holdfast_model::Time::default(), shared.now);
            if purpose.is_none() && !is_departing && node.has_taint(well_known::TO_BE_DELETED) {
                let note = "removed the taint of a removal that was abandoned".to_owned();
                shared.output.events.push(Event::new(
                    EventKind::Autoscaler(AutoscalerEvent::Cleanup),
                    node.reference(),
                    note,
                ));
            }
            tenant
        })
    }

    fn stand_down(&mut self, shared: &mut Shared, unready: usize) -> Finding {
        let is_called_off = |tenant: &Tenant| {
            tenant.note.why != Keep::UnhealthyCluster.to_string() && self.is_revocable(tenant)
        };
        let names: Vec<Name> =
            self.tenants.iter().filter(|(_, own)| is_called_off(own)).map(|(name, _)| name.clone()).collect();
        names.iter().for_each(|name| self.call_off(shared, name, Setback::Needed(Keep::UnhealthyCluster)));
        self.awaiting_nodes.clear();
        shared.gate.set_drain_waiting(shared.now, false);
        if self.scanned_at.is_none() || self.records.status.cluster.is_healthy.value {
            announce(
                shared,
                AutoscalerEvent::ClusterUnhealthy,
                format!("Cluster is unhealthy: {} not Ready", counted(unready, "node")),
            );
        }
        warning(
            "cluster-unhealthy",
            format!("no node is added or removed, because {}", Keep::UnhealthyCluster),
        )
    }

    /// Whether it is still ours to say that the node stays.
    pub(super) fn is_revocable(&self, tenant: &Tenant) -> bool {
        !tenant.is_departing
            && tenant.instance.as_ref().is_some_and(|own| !self.is_terminating(tenant.group(), own.id()))
    }

    /// Rules on every node, and returns what should be added.
    fn decide(&mut self, shared: &mut Shared, fleet: &Fleet, findings: &mut Vec<Finding>) -> Plan {
        let sources = fleet.groups.iter().map(|group| self.source(shared, group)).collect();
        let headcounts =
            fleet.groups.iter().map(|group| self.headcount(shared, &group.cloud, None)).collect();
        let standstill = self.standstill(shared);
        let Shared { now, settings, view, gate, .. } = shared;
        let (now, settings) = (*now, &*settings);
        let closing = self.closing(&view.engine);
        let mut alarm = self.next_scan;
        let mut judge = Judge {
            now,
            settings,
            gate,
            autoscaler: self,
            fleet,
            headcounts,
            standstill,
            verdicts: Vec::new(),
        };
        let shortlist = judge.shortlist(&view.engine);

        let mut trial = view.engine.trial();
        let Demand { mut seats, homeless, reprieved } =
            Demand::settle(&mut trial, (now, &mut alarm), settings, self.pending.values(), &closing);
        let verdicts = trial.briefly(|trial| judge.conclude(trial, &mut seats, shortlist));
        let is_deserving = |pod: &Pod| {
            let delay = pod
                .spec
                .hints
                .scale_up_delay
                .unwrap_or_default()
                .max(settings.autoscaler.new_pod_scale_up_delay);
            // The API rounds the time of creation down.
            let old_at = pod.meta.created.unwrap_or_default() + delay + Duration::from_secs(1);
            match self.pending.get(pod.uid()) {
                // The first scan may have come in the middle of a burst.
                Some(_) if self.scanned_at.is_none() => alarm.has_come(now, now + BURST),
                Some(_) => is_unschedulable(pod) && (delay.is_zero() || alarm.has_come(now, old_at)),
                None => true,
            }
        };
        let planner = Planner { settings, fleet, sources, random: &mut self.random, findings };
        let plan = match self.cloud.outage {
            Some(_) => Plan {
                unserved: homeless.concat().iter().map(|pod| pod.uid().clone()).collect(),
                ..Plan::default()
            },
            None => planner.plan(&mut trial, seats, homeless, is_deserving),
        };
        drop(trial);

        self.next_scan = alarm;
        reprieved
            .into_iter()
            .for_each(|(node, pod)| self.call_off(shared, &node, Setback::Needed(Keep::Wanted(pod))));
        self.apply_verdicts(shared, verdicts);
        plan
    }

    fn closing(&self, engine: &Engine) -> Vec<Closing> {
        let going = self.tenants.iter().filter(|(_, own)| own.is_departing || own.note.removal.is_some());
        let closing = |(name, tenant): (&Name, &Tenant)| {
            let node = engine.store().named::<Node>(name)?.clone();
            Some(Closing {
                node,
                is_drained: self.leaving.contains(name),
                is_revocable: self.is_revocable(tenant),
            })
        };
        going.filter_map(closing).collect()
    }

    fn source<'a>(&mut self, shared: &Shared, group: &'a Group) -> Source<'a> {
        let (engine, name) = (&shared.view.engine, group.name());
        let remembered = || self.templates.get(name).map(|own| own.renewed(engine));
        let real = Template::sampled(engine, group, Stage::Ready).or_else(remembered).map(Arc::new);
        self.templates.extend(real.clone().map(|own| (name.clone(), own)));
        let guessed = || {
            let told = group.cloud.template.as_ref().map(|node| Template::like(engine, node));
            told.or_else(|| Template::sampled(engine, group, Stage::Unready)).map(Arc::new)
        };
        let journal = self.records.of(name);
        let bar = match backed_off(journal, shared.now) {
            Some(_) => Some(Unfit::BackedOff),
            None => (!is_healthy(&group.counts(), &group.settings)).then_some(Unfit::Unhealthy),
        };
        let boot_time = journal.boot_seconds.map(Duration::from_secs);
        Source {
            group,
            template: real.or_else(guessed),
            bar,
            boot_time,
            policy: shared.settings.policy,
            now: shared.now,
        }
    }

    fn apply_verdicts(&mut self, shared: &mut Shared, verdicts: Vec<(Name, Verdict)>) {
        let now = shared.now;
        let waits_for_limit = |(_, own): &(Name, Verdict)| matches!(own, Verdict::Unneeded(keep @ Keep::Limit { .. }) if keep.until().is_some());
        shared.gate.set_drain_waiting(now, verdicts.iter().any(waits_for_limit));
        for (name, verdict) in verdicts {
            let (Some(tenant), Some(node)) =
                (self.tenants.get_mut(&name), shared.view.store().named::<Node>(&name).cloned())
            else {
                continue;
            };
            match verdict {
                Verdict::Needed(keep) => tenant.keep(now, &keep, false, &mut self.next_scan),
                Verdict::Unneeded(keep) => tenant.keep(now, &keep, true, &mut self.next_scan),
                Verdict::Goes { why, pods } => {
                    let purpose = if pods.is_empty() { Purpose::Empty } else { Purpose::Drain };
                    self.begin_removal(shared, &node, purpose, why, pods);
                }
            }
            self.notes.review(&name);
        }
    }

    fn carry_out(&mut self, shared: &mut Shared, fleet: &mut Fleet, plan: Plan) -> Prospects {
        let tell = |shared: &mut Shared, event, pod: &Pod, note| {
            shared.output.events.push(Event::new(EventKind::Autoscaler(event), pod.reference(), note));
        };
        for (index, group) in fleet.groups.iter_mut().enumerate() {
            let growth = plan.growths.get(&index);
            let is_passed_over = backed_off(self.records.of(group.name()), shared.now).is_some();
            let enforces_minimum =
                group.settings.enforces_min_size && self.cloud.outage.is_none() && !is_passed_over;
            let to_minimum = if enforces_minimum {
                group.cloud.min.saturating_sub(group.size.max(group.cloud.target))
            } else {
                0
            };
            let nodes = growth.map_or(0, |own| own.nodes).max(to_minimum);
            for pod in growth.into_iter().flat_map(|own| &own.pods) {
                let (name, size, max) = (group.name(), group.size, group.cloud.max);
                let note =
                    format!("pod triggered scale-up: [{{{name} {size}->{} (max: {max})}}]", size + nodes);
                tell(shared, AutoscalerEvent::TriggeredScaleUp, pod, note);
            }
            if nodes > 0 {
                self.grow(shared, group, nodes);
            }
        }

        let refused = plan.refused.iter().flat_map(|(lot, why)| lot.iter().map(move |pod| (pod, why)));
        let is_news = |(pod, why): &(&Arc<Pod>, &String)| {
            self.pending.contains_key(pod.uid()) && self.excuses.get(pod.uid()) != Some(why)
        };
        let news: Vec<_> = refused.filter(is_news).take(MOST_EXCUSES).collect();
        if plan.is_at_node_limit && !news.is_empty() {
            let note =
                format!("Max total nodes in cluster reached: {}", shared.settings.autoscaler.max_nodes_total);
            announce(shared, AutoscalerEvent::MaxNodesTotalReached, note);
        }
        for (pod, why) in news {
            self.excuses.insert(pod.uid().clone(), why.clone());
            tell(
                shared,
                AutoscalerEvent::NotTriggerScaleUp,
                pod,
                format!("pod didn't trigger scale-up: {why}"),
            );
        }

        self.awaiting_nodes =
            plan.served.keys().filter(|uid| !self.pending.contains_key(*uid)).cloned().collect();
        let wait = shared.settings.preemption_scale_up_wait;
        let too_late =
            plan.served.into_iter().filter(|(_, boot_time)| *boot_time > Some(wait)).map(|(uid, _)| uid);
        let expendable =
            self.pending.values().filter(|pod| pod.priority() < shared.settings.autoscaler.expendable_below);
        Prospects {
            unserved: plan
                .unserved
                .into_iter()
                .chain(too_late)
                .chain(expendable.map(|pod| pod.uid().clone()))
                .collect(),
        }
    }
}

fn is_unschedulable(pod: &Pod) -> bool {
    pod.scheduling.unscheduled.as_ref().is_some_and(|said| said.reason == well_known::POD_UNSCHEDULABLE)
}

fn warning(rule: &'static str, message: String) -> Finding {
    Finding { severity: Severity::Warning, rule, object: "Cluster".to_owned(), message }
}
