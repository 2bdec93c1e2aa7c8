//! What only the emulation of upstream's scale-up does: it takes every new node to be in its template's zone.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Name, Node, NodeConditionType, Pod, Random, Set, Time, well_known};
use holdfast_placement::{Rejection, Trial};
use rand::seq::IndexedRandom;

use super::packing::PlannedCluster;
use crate::autoscaler::inventory::{GroupState, InstanceStage};
use crate::autoscaler::schedule::Schedule;

/// A node serves as a template once it has been Ready for this long.
const STABILIZATION_DELAY: Duration = Duration::from_secs(60);

/// The zone of a group's template. Upstream copies whichever stable node it lists first, anew in each scan.
pub(super) struct TemplateZone {
    /// `None` for the group's first zone, which the cloud's own template has.
    drawn: Option<Name>,
    /// Those that another scan could draw.
    others: Set<Name>,
}

impl TemplateZone {
    pub(super) fn draw(
        now: Time,
        schedule: &mut Schedule,
        random: &mut Random,
        group: &GroupState,
        template: Option<&Node>,
    ) -> Self {
        let nodes = group.members_at(InstanceStage::Ready).filter_map(|member| member.node.as_deref());
        let open = nodes.filter(|node| !node.is_cordoned() && !node.has_taint(well_known::TO_BE_DELETED));
        let (mut stable, mut young) = (Vec::new(), Vec::new());
        for node in open {
            let Some(zone) = node.zone().filter(|zone| group.cloud.zones.contains(zone)) else { continue };
            // The input is a running cluster, so the nodes that are there at the start are not new.
            let stable_at = ready_since(node).filter(|since| schedule.synced_at < *since);
            match stable_at.map(|since| since + STABILIZATION_DELAY).filter(|at| now < *at) {
                Some(at) => young.push((zone, at)),
                None => stable.push(zone),
            }
        }
        let mut others: Set<Name> = stable.iter().copied().cloned().collect();
        if group.cloud.zones.len() > 1 {
            let in_new_zones = young.iter().filter(|(zone, _)| !others.contains(*zone));
            schedule.next_scan.set(in_new_zones.map(|(_, at)| *at).min());
        }
        let drawn = match others.len() {
            0 if young.is_empty() => template.and_then(Node::zone),
            0 | 1 => stable.first().copied(),
            _ => stable.choose(random).copied(),
        };
        others.retain(|zone| Some(zone) != drawn);
        Self { drawn: drawn.cloned(), others }
    }

    /// Leaves only the zone that new nodes are expected in.
    pub(super) fn narrow(&self, zones: &mut Vec<(Name, usize)>) {
        zones.retain(|(zone, _)| self.drawn.as_ref().is_none_or(|drawn| drawn == zone));
        zones.truncate(1);
    }
}

fn ready_since(node: &Node) -> Option<Time> {
    let ready = node.conditions.iter().find(|condition| condition.condition_type == NodeConditionType::Ready);
    ready.and_then(|ready| ready.since).or(node.meta.created)
}

impl PlannedCluster<'_> {
    /// Whether a later scan, with nothing changed, could draw a template that the pod fits.
    pub(super) fn another_draw_could_help(&self, trial: &mut Trial<'_>, pod: &Arc<Pod>) -> bool {
        let groups = self.candidates.iter().enumerate();
        let mut with_choice = groups.filter_map(|(index, candidate)| {
            let zone = candidate.template_zone.as_ref().filter(|zone| !zone.others.is_empty())?;
            self.check_room(index, 1).ok()?;
            Some((index, candidate.template.as_ref()?, &zone.others))
        });
        with_choice.any(|(index, template, zones)| {
            let (name, Ok(prepared)) = (self.next_name(), trial.prepare(pod)) else { return false };
            // No zone changes a node's taints or its size.
            !matches!(prepared.check_alone(&template.node), Err(Rejection::Taint | Rejection::TooBig))
                && self.launches_needed(trial, index, &prepared).is_err()
                && zones.iter().any(|zone| {
                    trial.with_rollback(|trial| {
                        template.launch_for(trial, &prepared, &name, Some(zone)).is_ok()
                    })
                })
        })
    }
}
