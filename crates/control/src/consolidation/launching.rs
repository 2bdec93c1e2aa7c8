//! The NodeClaims that holdfast has asked for, until their nodes are there. It remembers what could not be had.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::karpenter::{ClaimStage, NodeClaim, NodePool};
use holdfast_model::{Kind, Labels, Map, Name, Random, Reference, Resources, Time, backoff, format_duration};
use holdfast_placement::capacity::{Fleet, NodeTemplate, Offering};
use holdfast_protocol::{Action, Loop, Reply, Rule};

use crate::context::LoopContext;
use crate::wake_up::WakeUp;
use crate::warning::warning;
use crate::writes::DEADLINE;

/// Karpenter gives a machine 15 minutes to register.
pub(super) const STARTS_WITHIN: Duration = Duration::from_secs(20 * 60);
const FIRST_BACKOFF: Duration = Duration::from_secs(3600);
const MAX_BACKOFF: Duration = Duration::from_secs(24 * 3600);
/// After a NodeClaim could not be created, none is asked for in this time, which doubles with each failure in a row.
const FIRST_PAUSE: Duration = Duration::from_secs(60);
const MAX_PAUSE: Duration = Duration::from_secs(3600);

/// A node on its way.
struct Launch {
    pool: Name,
    template: NodeTemplate,
    /// Until it has been sent.
    unsent: Option<(Arc<NodeClaim>, Resources)>,
    since: Time,
    is_seen: bool,
}

/// The launches under way, by the names of their NodeClaims.
#[derive(Default)]
pub(super) struct Launches {
    launches: Map<Name, Launch>,
    /// By machine, how often it could not be had, and until when it is not asked for.
    shortages: Map<Labels, (u32, Option<Time>)>,
    pauses: u32,
    pub(super) paused_until: Option<Time>,
}

impl Launches {
    /// Returns the name of the NodeClaim.
    pub(super) fn begin(
        &mut self,
        now: Time,
        pool: &NodePool,
        offering: &Offering,
        mut requests: Resources,
        random: &mut Random,
    ) -> Name {
        let name = pool.claim_name(random);
        offering.template.daemons.iter().for_each(|daemon| requests.add(&daemon.footprint()));
        let unsent = Some((Arc::new(pool.claim(&name, offering.labels())), requests));
        let template =
            NodeTemplate { node: offering.template.node.clone(), daemons: offering.template.daemons.clone() };
        self.launches.insert(
            name.clone(),
            Launch { pool: offering.pool.clone(), template, unsent, since: now, is_seen: false },
        );
        name
    }

    pub(super) fn has(&self, claim: &Name) -> bool {
        self.launches.contains_key(claim)
    }

    pub(super) fn template_of(&self, claim: &Name) -> Option<&NodeTemplate> {
        self.launches.get(claim).map(|launch| &launch.template)
    }

    pub(super) fn is_in_stock(&self, offering: &Offering) -> bool {
        self.shortages.is_empty()
            || self
                .shortages
                .get(&Offering::machine_of(offering.labels()))
                .is_none_or(|(_, until)| until.is_none())
    }

    /// Those whose NodeClaims do not tell their size yet, with the nodes that they will be.
    pub(super) fn unlaunched<'a>(
        &'a self,
        fleet: &'a Fleet,
    ) -> impl Iterator<Item = (&'a Name, &'a NodeTemplate)> {
        self.waiting(fleet).map(|(name, launch)| (name, &launch.template))
    }

    /// The capacities of those in one pool.
    pub(super) fn unsized_in<'a>(
        &'a self,
        fleet: &'a Fleet,
        pool: &'a Name,
    ) -> impl Iterator<Item = &'a Resources> {
        self.waiting(fleet)
            .filter(move |(_, launch)| launch.pool == *pool)
            .map(|(_, launch)| launch.template.node.size())
    }

    fn waiting<'a>(&'a self, fleet: &'a Fleet) -> impl Iterator<Item = (&'a Name, &'a Launch)> {
        self.launches.iter().filter(|(name, _)| {
            fleet.0.get(*name).is_none_or(|machine| machine.claim.stage == ClaimStage::Created)
        })
    }

    /// Karpenter deletes a NodeClaim whose machine is out of stock, or does not register.
    pub(super) fn on_claim(&mut self, context: &mut LoopContext, claim: &NodeClaim, is_gone: bool) {
        let name = claim.meta.name();
        let Some(launch) = self.launches.get_mut(name) else { return };
        (launch.is_seen, self.pauses) = (true, 0);
        if claim.stage == ClaimStage::Initialized {
            // Another machine of this kind may just have failed.
            let machine = Offering::machine_of(&launch.template.node.meta.labels);
            self.shortages.retain(|other, (_, until)| *other != machine || until.is_some());
            self.launches.shift_remove(name);
        } else if is_gone || claim.meta.deletion.is_some() {
            self.give_up(context, name);
        }
    }

    pub(super) fn on_reply(&mut self, now: Time, claim: &Name, reply: &Reply) {
        if matches!(reply, Reply::Refused(_) | Reply::Outdated) {
            self.launches.shift_remove(claim);
            self.pauses += u32::from(self.paused_until.is_none());
            self.paused_until = Some(now + backoff(self.pauses, FIRST_PAUSE, MAX_PAUSE));
        }
    }

    pub(super) fn advance(&mut self, context: &mut LoopContext, fleet: &Fleet, wake_up: &mut WakeUp) {
        let now = context.now;
        self.paused_until.take_if(|until| wake_up.has_come(now, *until));
        self.shortages.values_mut().for_each(|(_, until)| _ = until.take_if(|until| *until <= now));
        self.launches.retain(|_, launch| {
            let is_dropped = launch.unsent.is_some() && context.is_stopping;
            !is_dropped
                && (launch.is_seen
                    || launch.unsent.is_some()
                    || !wake_up.has_come(now, launch.since + DEADLINE))
        });
        let is_late = |(name, launch): &(&Name, &Launch)| {
            fleet.0.contains_key(*name) && wake_up.has_come(now, launch.since + STARTS_WITHIN)
        };
        for name in Vec::from_iter(self.launches.iter().filter(is_late).map(|(name, _)| name.clone())) {
            self.give_up(context, &name);
        }
        self.send(context, wake_up);
    }

    pub(super) fn send(&mut self, context: &mut LoopContext, wake_up: &mut WakeUp) {
        for (name, launch) in &mut self.launches {
            if let Some((claim, requests)) = launch.unsent.take_if(|_| context.writes.has_room()) {
                let target = Reference { uid: format!("new NodeClaim {name}").into(), ..claim.reference() };
                launch.since = context.now;
                wake_up.set(context.now + DEADLINE);
                context.writes.send(
                    context.now,
                    Loop::Consolidation,
                    target,
                    Action::Launch { claim, requests },
                );
            }
        }
    }

    fn give_up(&mut self, context: &mut LoopContext, claim: &Name) {
        let Some(Launch { pool, template, .. }) = self.launches.shift_remove(claim) else { return };
        let machine = Offering::machine_of(&template.node.meta.labels);
        let what = Vec::from_iter(machine.iter().map(|(_, value)| value.as_str())).join(" ");
        let (failures, until) = self.shortages.entry(machine).or_default();
        *failures += u32::from(until.is_none());
        let pause = backoff(*failures, FIRST_BACKOFF, MAX_BACKOFF);
        *until = Some(context.now + pause);
        let message = format!(
            "NodePool {pool} got no node of the kind {what}, which is not asked for again for {}",
            format_duration(pause)
        );
        context.output.findings.push(warning(Rule::ScaleUpFailed, Kind::NodePool, &pool, message));
    }
}
