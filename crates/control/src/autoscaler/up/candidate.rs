//! A group as a source of new nodes.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Name, Node, Set, Taint, Time};
use holdfast_placement::capacity::{NodeTemplate, is_transient_taint};
use holdfast_placement::{Engine, Rejection};

use super::ScaleUp;
use super::stock::TemplateZone;
use crate::autoscaler::cluster_state::ClusterState;
use crate::autoscaler::inventory::{GroupState, InstanceStage, is_flagged_for_startup, is_healthy};
use crate::autoscaler::records::backed_off;

use crate::context::LoopContext;

/// A group as scale-up sees it: its template, and whether it may grow.
pub(crate) struct GroupCandidate<'a> {
    pub(super) group: &'a GroupState,
    pub(super) template: Option<Arc<NodeTemplate>>,
    /// What keeps it from growing, whatever the pod.
    skip_reason: Option<SkipReason>,
    /// The cloud has yet to give it machines that it was asked for before.
    pub(super) is_short: bool,
    pub(super) boot_time: Option<Duration>,
    /// The zone of a node that we have just asked for, if the group has lost none since.
    last_zone: Option<&'a Name>,
    /// `None` where the zones of launches are predicted.
    pub(super) template_zone: Option<TemplateZone>,
}

/// Why a group gives a pod no node.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum SkipReason {
    #[error("{0}")]
    Rejected(Rejection),
    #[error("max node group size reached")]
    Full,
    #[error("in backoff after failed scale-up")]
    BackedOff,
    #[error("had its Launch process suspended")]
    Suspended,
    #[error("not ready for scale-up")]
    Unhealthy,
    #[error("had no node and no template to tell what a new node would be")]
    NoTemplate,
    /// The value is the name of the setting.
    #[error("would pass {0}")]
    ClusterLimit(&'static str),
}

/// A group's size as a plan grows it.
#[derive(Clone)]
pub(super) struct PlannedSize {
    pub(super) size: usize,
    /// The machines in each zone that it is expected to launch in.
    zones: Vec<(Name, usize)>,
}

impl PlannedSize {
    /// The zone of the next launch: the first that has fewest.
    pub(super) fn claim_zone(&mut self) -> Option<Name> {
        let (zone, count) = self.zones.iter_mut().min_by_key(|(_, count)| *count)?;
        *count += 1;
        Some(zone.clone())
    }

    /// Each zone, with the number of the launch that first goes there.
    pub(super) fn first_launches(&self) -> Vec<(usize, Option<Name>)> {
        let (mut planned_size, mut launches) = (self.clone(), 0);
        let mut firsts: Vec<(usize, Option<Name>)> = Vec::new();
        while firsts.len() < self.zones.len().max(1) {
            let zone = planned_size.claim_zone();
            launches += 1;
            if firsts.iter().all(|(_, earlier)| *earlier != zone) {
                firsts.push((launches, zone));
            }
        }
        firsts
    }
}

/// Whether the group's next node will have this taint of one of its nodes.
fn is_lasting(taint: &Taint, group: &GroupState) -> bool {
    !is_transient_taint(taint)
        && !is_flagged_for_startup(&taint.key, &group.settings)
        && !group.settings.status_taints.contains(&taint.key)
}

/// A real node tells more than the cloud can: what its kubelet reserves, and its labels.
fn sampled(now: Time, engine: &Engine, group: &GroupState, stage: InstanceStage) -> Option<NodeTemplate> {
    let nodes = group.members_at(stage).filter_map(|member| member.node.as_deref());
    // A new node shows what the group makes today. On an older one, a taint may have been put by hand.
    let rank = |node: &&Node| {
        let young = node.meta.created.filter(|created| now < *created + group.settings.max_provision_time);
        let taints = node.taints.iter().filter(|taint| is_lasting(taint, group)).count();
        (Reverse(young), taints, Reverse(node.meta.created))
    };
    let sample = nodes.filter(|node| !node.is_malformed).min_by_key(rank)?;
    Some(NodeTemplate::like(engine, sample, |taint| is_lasting(taint, group)))
}

impl ScaleUp {
    pub(crate) fn candidate<'a>(
        &mut self,
        cluster: &mut ClusterState,
        context: &LoopContext,
        group: &'a GroupState,
    ) -> GroupCandidate<'a> {
        let (engine, name) = (&context.view.engine, group.name());
        let remembered = || self.templates.get(name).map(|template| template.renewed(engine));
        let real =
            sampled(context.now, engine, group, InstanceStage::Ready).or_else(remembered).map(Arc::new);
        self.templates.extend(real.clone().map(|template| (name.clone(), template)));
        let guessed = || {
            let like = |node| NodeTemplate::like(engine, node, |taint| is_lasting(taint, group));
            let told = group.cloud.template.as_deref().map(like);
            told.or_else(|| sampled(context.now, engine, group, InstanceStage::Unready)).map(Arc::new)
        };
        let journal = cluster.records.of(name);
        let skip_reason = match backed_off(journal, context.now) {
            _ if group.is_launch_suspended(&context.settings) => Some(SkipReason::Suspended),
            Some(_) => Some(SkipReason::BackedOff),
            None => (!is_healthy(&group.counts(), &group.settings)).then_some(SkipReason::Unhealthy),
        };
        let zones = group.nodes().map(|(member, node)| (node.meta.created, member.instance.zone.as_ref()));
        let newest = zones.filter_map(|(created, zone)| Some((created?, zone))).max();
        let last_loss = group.cloud.departures.last().map(|departure| departure.at).max(journal.scaled_down);
        let is_telling = |(created, _): &(Time, _)| {
            !cluster.schedule.next_scan.has_come(context.now, *created + group.settings.max_provision_time)
                && journal.scaled_up.is_some()
                && last_loss < Some(*created)
        };
        let last_zone = newest.filter(is_telling).and_then(|(_, zone)| zone);
        let is_short = journal.is_given_up;
        let boot_time =
            if is_short { Some(Duration::MAX) } else { journal.boot_seconds.map(Duration::from_secs) };
        let template = real.or_else(guessed);
        let template_zone = (!context.settings.behaviour.autoscaler.predicts_launch_zones).then(|| {
            let node = template.as_ref().map(|template| &template.node);
            TemplateZone::draw(context.now, &mut cluster.schedule, &mut self.random, group, node)
        });
        GroupCandidate { group, template, skip_reason, is_short, boot_time, template_zone, last_zone }
    }
}

impl GroupCandidate<'_> {
    pub(super) fn ready_template(&self) -> Result<&NodeTemplate, SkipReason> {
        self.skip_reason.clone().map_or(Ok(()), Err)?;
        self.template.as_deref().ok_or(SkipReason::NoTemplate)
    }

    pub(super) fn planned_size(&self) -> PlannedSize {
        let count = |zone: &Name| {
            self.group.staying().filter(|member| member.instance.zone.as_ref() == Some(zone)).count()
        };
        let distinct = Set::from_iter(&self.group.cloud.zones);
        let mut zones: Vec<_> = distinct.into_iter().map(|zone| (zone.clone(), count(zone))).collect();
        let fewest = zones.iter().map(|(_, count)| *count).min().unwrap_or(0);
        // A zone that the cloud has just passed over has no machines to give, and asking again would not end.
        if self.last_zone.is_some_and(|zone| count(zone) > fewest + 1) {
            zones.retain(|(_, count)| *count > fewest);
        }
        if let Some(template_zone) = &self.template_zone {
            template_zone.narrow(&mut zones);
        }
        PlannedSize { size: self.group.size, zones }
    }
}
