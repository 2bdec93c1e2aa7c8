//! Executes a round's disruptions: it probes the webhook, waits for a turn at the gate, then evicts or resizes.

use std::sync::Arc;

use holdfast_model::text::some_of;
use holdfast_model::vertical::Sizing;
use holdfast_model::{Key, Kind, Map, Meta, Name, Pod, Reference, ReleasePurpose, Store, Uid};
use holdfast_placement::{Engine, Occupancy};
use holdfast_protocol::{Action, Event, EventKind, EvictionAnswer, Loop, Reason, Reply, ResizeEviction};

use super::{Disruption, Update, UpdateAction};
use crate::context::LoopContext;
use crate::disruption::{Assessor, Method, surge};
use crate::gate;
use crate::sizing::hold::UpdateHold;

/// The disruptions that wait for the webhook probe or for their turn at the gate.
#[derive(Default)]
pub(crate) struct Dispatcher {
    awaiting_probe: Vec<Disruption>,
    /// By pod.
    at_gate: Map<Uid, Disruption>,
    /// The holds that each autoscaler's disruptions have met since the last round.
    pub(crate) holds: Vec<(Key, UpdateHold)>,
}

impl Dispatcher {
    pub(crate) fn is_busy(&self) -> bool {
        !self.awaiting_probe.is_empty() || !self.at_gate.is_empty()
    }

    /// The pods whose disruption is on its way.
    pub(crate) fn pods(&self) -> impl Iterator<Item = &Uid> {
        self.awaiting_probe.iter().map(|disruption| disruption.update.pod.uid()).chain(self.at_gate.keys())
    }

    pub(crate) fn hold(&mut self, autoscaler: &Key, hold: UpdateHold) {
        self.holds.push((autoscaler.clone(), hold));
    }

    pub(crate) fn begin(&mut self, context: &mut LoopContext, namespace: &Name, planned: Vec<Disruption>) {
        for disruption in planned {
            let Disruption { update, plan, .. } = &disruption;
            if update.is_rescue() {
                match gate::check_pause(context.view.store()) {
                    Ok(()) => drop(execute(context, update, &plan.method)),
                    Err(held) => self.hold(&update.autoscaler.key, UpdateHold::Limit(held.to_string())),
                }
            } else if update.is_eviction() && !update.is_starved && update.pod.release.is_none() {
                // A starved pod's replacement can do with its template's limit, and a released pod's is made already.
                self.awaiting_probe.push(disruption);
            } else {
                self.ask(context, disruption);
            }
        }
        if !self.awaiting_probe.is_empty() {
            let probe = Meta { uid: "probe".into(), ..Meta::named(Key::new(namespace, "holdfast-probe")) };
            let probe = Reference::new(Kind::Pod, &probe);
            context.writes.send(context.now, Loop::Vertical, probe, Action::Probe);
        }
    }

    pub(crate) fn on_probe(&mut self, context: &mut LoopContext, reply: &Reply) {
        for disruption in std::mem::take(&mut self.awaiting_probe) {
            let autoscaler = &disruption.update.autoscaler.key;
            match reply {
                Reply::Done => self.ask(context, disruption),
                Reply::Refused(why) => self.hold(autoscaler, UpdateHold::Webhook(why.clone())),
                _ => self.hold(autoscaler, UpdateHold::Webhook("the probe got no answer".into())),
            }
        }
    }

    fn ask(&mut self, context: &mut LoopContext, disruption: Disruption) {
        let Update { pod, action, .. } = &disruption.update;
        gate::request_disruption(context, pod, matches!(action, UpdateAction::Evict(_)));
        self.at_gate.insert(pod.uid().clone(), disruption);
    }

    /// Returns the update, if it was carried out.
    pub(crate) fn on_limit_answer(
        &mut self,
        context: &mut LoopContext,
        pod: &Uid,
        answer: EvictionAnswer,
        still_holds: impl Fn(&Store, &Update) -> bool,
    ) -> Option<Update> {
        let Disruption { update, plan, batch, .. } = self.at_gate.swap_remove(pod)?;
        let why = match answer {
            EvictionAnswer::Granted => {
                // The cluster autoscaler, or a failure, may have taken a sibling since the round.
                let has_turn = || {
                    update.pod.node.is_none() || Assessor::of(context).take_turn(&update.pod, batch).is_ok()
                };
                let stands = context.view.is_synced()
                    && !context.is_stopping
                    && still_holds(context.view.store(), &update)
                    && has_turn();
                return (stands && execute(context, &update, &plan.method)).then_some(update);
            }
            EvictionAnswer::Refused(why) => why,
            EvictionAnswer::LetThrough => "the DisruptionLimit could not be written".to_owned(),
        };
        self.holds.push((update.autoscaler.key, UpdateHold::Limit(why)));
        None
    }
}

/// Counts the pod at its new size until the write is settled, so that no binding takes the same room.
/// Returns false if one has, since the round.
fn claim_room(engine: &mut Engine, pod: &Pod, sizing: &Sizing) -> bool {
    let mut resized = pod.clone();
    sizing.apply_to(Arc::make_mut(&mut resized.spec));
    let growth = resized.footprint().excess_over(&pod.footprint());
    let Some(node) = &pod.node else { return true };
    let Some(id) = engine.node_id(node) else { return true };
    let has_room = growth
        .clone()
        .excess_over(&engine.unrequested_on(id))
        .iter()
        .all(|(resource, lacking)| lacking <= 0 || growth.amount(resource) <= 0);
    if has_room && growth.iter().any(|(_, amount)| amount > 0) {
        engine.reserve(&Arc::new(resized), node, Occupancy::Bound);
    }
    has_room
}

/// Undoes `claim_room` for a resize that has failed.
pub(crate) fn return_room(engine: &mut Engine, target: &Reference) {
    if let Some(pod) = engine.store().pod(&target.key, &target.uid).cloned()
        && let Some(node) = pod.occupied_node()
    {
        engine.reserve(&pod, node, Occupancy::Bound);
    }
}

/// Executes the update. Returns false if the pod has changed since it was planned, or the room is gone.
pub(crate) fn execute(context: &mut LoopContext, update: &Update, method: &Method) -> bool {
    let Update { autoscaler, pod: judged, action, changes, .. } = update;
    let is_alike = |pod: &&Arc<Pod>| {
        (&pod.spec, &pod.node, &pod.release) == (&judged.spec, &judged.node, &judged.release)
            && context.gate.can_terminate(context.now, pod)
            && pod.is_active()
    };
    let current = context.view.store().pod(&judged.meta.key, judged.uid()).filter(is_alike);
    let Some(pod) = current.filter(|pod| !context.writes.is_open(pod.uid())).cloned() else { return false };
    match action {
        UpdateAction::Resize(sizing) | UpdateAction::Restart(sizing) => {
            let reserves_room = context.settings.behaviour.vertical.reserves_room_for_resizes;
            if reserves_room && !claim_room(&mut context.view.engine, &pod, sizing) {
                return false;
            }
            let (name, changes) = (&autoscaler.key.name, some_of(changes));
            let note = method.added_to(format!("VerticalPodAutoscaler {name} asks to change {changes}"));
            context.output.events.push(Event::new(EventKind::ResizedInPlace, pod.reference(), note));
            context.writes.send(context.now, Loop::Vertical, pod.reference(), Action::Resize(sizing.clone()));
            true
        }
        UpdateAction::Evict(_) if *method == Method::Surge && pod.release.is_none() => {
            surge::release(context, &pod, ReleasePurpose::Resize);
            true
        }
        UpdateAction::Evict(obstacle) => {
            let eviction = ResizeEviction {
                autoscaler: autoscaler.key.clone(),
                node: pod.node.clone().unwrap_or_default(),
                changes: changes.iter().map(ToString::to_string).collect(),
                obstacle: method.added_to(obstacle.clone()),
            };
            if update.is_rescue() {
                context.gate.condemn(&[pod], &Arc::new(Reason::Resize(eviction)));
                return true;
            }
            gate::evict(context, &pod, Reason::Resize(eviction), None)
        }
    }
}
