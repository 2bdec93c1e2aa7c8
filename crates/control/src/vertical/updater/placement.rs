//! Whether replacements will find nodes without preempting, wherever the scheduler puts each of them.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Key, Map, Name, Node, Pod, Time, Uid};
use holdfast_placement::{NodeId, Trial};
use holdfast_protocol::Settings;

use super::{Disruption, SizeChange, Update};
use crate::context::LoopContext;
use crate::disruption::surge::successor;
use crate::disruption::{Method, Plan};
use crate::scale_up_outlook::ScaleUpOutlook;
use crate::sizing::admission::inherits_room;
use crate::sizing::hold::UpdateHold;

/// With no more nodes than this to spare, no pod grows in place on a replacement's nodes.
const SCARCE_NODES: usize = 3;
/// How long a replacement may take to be scheduled, after the old pod's grace period.
const TIME_TO_PLACE: Duration = Duration::from_secs(30);

/// After this many restarts the kubelet waits minutes between them.
const LONG_BACKOFF_RESTARTS: u32 = 5;

/// Lets through the disruptions whose replacements will find a node, and remembers the nodes that they need.
#[derive(Default)]
pub(crate) struct ReplacementPlacer {
    /// Until when a replacement counts on each node.
    reserved_until: Map<Name, Time>,
}

impl ReplacementPlacer {
    /// The disruptions that can go ahead together: growth first, and the workloads in turn.
    pub(crate) fn select_placeable(
        &mut self,
        context: &mut LoopContext,
        mut wanted: Vec<(usize, Disruption)>,
        mut under_way: usize,
        holds: &mut Vec<(Key, UpdateHold)>,
    ) -> Vec<Disruption> {
        let (now, settings, engine) = (context.now, &context.settings, &mut context.view.engine);
        self.reserved_until.retain(|_, until| now < *until);
        if wanted.is_empty() {
            return Vec::new();
        }
        wanted.sort_by_key(|(rank, Disruption { update, .. })| (!update.is_starved, !update.grows(), *rank));
        let is_pending = |pod: &&Arc<Pod>| pod.is_active() && pod.node.is_none() && pod.spec.gates.is_empty();
        let pending: Vec<Arc<Pod>> = engine.store().all::<Pod>().filter(is_pending).cloned().collect();
        let (mut trial, mut placeable) = (engine.trial(), Vec::new());
        for (_, mut disruption) in wanted {
            let Disruption { update, plan, consent, .. } = &mut disruption;
            if let Some(replacement) = plan.replacement.clone() {
                let mut look = |plan: &Plan| {
                    candidate_nodes(&mut trial, settings, plan, &replacement, under_way, &pending)
                };
                let mut found = look(plan);
                if let (Err(_), Method::Surge, Some(consent)) = (&found, &plan.method, consent) {
                    let with_gap = Plan { method: Method::Gap(consent.clone()), ..plan.clone() };
                    if let Ok(nodes) = look(&with_gap) {
                        (*plan, found) = (with_gap, Ok(nodes));
                    }
                }
                let outlook = context.scale_up_outlook.as_ref();
                // The cluster autoscaler adds a node only for a pending pod.
                let may_wait = matches!(found, Err(_) | Ok((_, 0)))
                    && update.is_undersized()
                    && may_wait_for_node(&mut trial, outlook, plan, &replacement);
                match found {
                    _ if may_wait => {}
                    // It is tried again after this round's disruptions.
                    Ok((_, 0)) if !placeable.is_empty() => continue,
                    Err(_) | Ok((_, 0)) => {
                        let why =
                            found.err().unwrap_or_else(|| "other replacements could take its room".into());
                        holds.push((update.autoscaler.key.clone(), UpdateHold::Placement(why)));
                        continue;
                    }
                    Ok((nodes, 1..=SCARCE_NODES)) => {
                        let until = now + update.pod.spec.grace + TIME_TO_PLACE;
                        let names = nodes.iter().map(|id| trial.node_info(*id).name.clone());
                        self.reserved_until.extend(names.map(|name| (name, until)));
                    }
                    Ok(_) => {}
                }
                under_way += 1;
            }
            placeable.push(disruption);
        }
        placeable
    }

    /// Whether a resize in place could take room that a replacement counts on.
    pub(crate) fn is_threatened_by(&self, update: &Update) -> bool {
        update.changes.iter().any(SizeChange::grows)
            && update.pod.node.as_ref().is_some_and(|node| self.reserved_until.contains_key(node))
    }
}

/// Whether a starved pod is better off with a replacement that has no node yet.
fn may_wait_for_node(
    trial: &mut Trial<'_>,
    scale_up_outlook: Option<&ScaleUpOutlook>,
    Plan { pod, method, .. }: &Plan,
    replacement: &Arc<Pod>,
) -> bool {
    let Some(node) = trial.store().node_of(pod).cloned() else { return false };
    let may_get_node = match scale_up_outlook.zip(node.note.as_ref()) {
        Some((outlook, note)) => outlook.growable_groups.contains(&note.group),
        // Another program may add a node, and the pod has little left to lose.
        None => !pod.is_ready() && pod.status.crashes.iter().any(|crash| crash.run >= LONG_BACKOFF_RESTARTS),
    };
    *method == Method::Surge || (may_get_node && fits_when_empty(trial, &node, replacement))
}

/// Whether the pod would fit on the node beside its daemons alone, and so on another like it.
fn fits_when_empty(trial: &mut Trial<'_>, node: &Node, pod: &Arc<Pod>) -> bool {
    let Some(id) = trial.node_id(node.meta.name()) else { return false };
    let pods = trial.node_info(id).pods.iter().map(|pod_info| &pod_info.pod);
    let movable: Vec<Uid> =
        pods.filter(|pod| !pod.goes_with_its_node()).map(|pod| pod.uid().clone()).collect();
    trial.without(&movable, |trial| trial.prepare(pod).is_ok_and(|prepared| trial.fits(&prepared, id)))
}

/// Nodes on which a replacement fits, and how many are left if each of the replacements `under_way`, and
/// each pending pod that fits there, takes one.
fn candidate_nodes(
    trial: &mut Trial<'_>,
    settings: &Settings,
    plan: &Plan,
    replacement: &Arc<Pod>,
    under_way: usize,
    pending: &[Arc<Pod>],
) -> Result<(Vec<NodeId>, usize), String> {
    let inherits = plan.method != Method::Surge && inherits_room(trial, settings, &plan.pod);
    let replacement = if inherits { replacement.clone() } else { successor(replacement) };
    let plenty = under_way + pending.len() + SCARCE_NODES + 1;
    trial.without(inherits.then(|| plan.pod.uid()), |trial| {
        let prepared = trial.prepare(&replacement).map_err(|blocked| blocked.to_string())?;
        let is_open = |id: &NodeId| trial.fits(&prepared, *id);
        let nodes: Vec<NodeId> = trial.node_ids().iter().copied().filter(is_open).take(plenty).collect();
        if nodes.is_empty() {
            return Err(trial.diagnose(&prepared).to_string());
        }
        let mut left = nodes.len();
        // The old pod's room comes free only after its grace period, so priority is no protection.
        let competitors = if nodes.len() < plenty { pending } else { &[] };
        for competitor in competitors {
            let prepared = trial.prepare(competitor);
            left -=
                usize::from(prepared.is_ok_and(|prepared| nodes.iter().any(|id| trial.fits(&prepared, *id))));
            if left == 0 {
                return Err(format!("pending pod {} could take its room", competitor.meta.key));
            }
        }
        Ok((nodes, left.saturating_sub(under_way)))
    })
}
