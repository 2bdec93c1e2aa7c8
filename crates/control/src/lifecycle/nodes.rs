//! What a node's conditions and taints should be.

use std::time::Duration;

use holdfast_model::{
    Action, Aspect, Condition, Effect, Name, Node, NodeCondition, Policy, Taint, Time, Truth, well_known,
};

use super::heartbeats::Hearing;
use super::zones::{Brake, Pace, ZoneKey};
use super::{Lifecycle, Visit};

const LOOK_AT_SUSPECTS_EVERY: Duration = Duration::from_millis(500);

/// The conditions that a kubelet keeps up. `NetworkUnavailable` is the network plugin's.
const KUBELET_ASPECTS: [Aspect; 4] =
    [Aspect::Ready, Aspect::MemoryPressure, Aspect::DiskPressure, Aspect::PidPressure];

/// A node as it should be.
pub(super) struct Standing {
    /// It is silent, and its conditions do not say so yet.
    has_gone_silent: bool,
    pub(super) taints: Vec<Taint>,
    /// What keeps it from getting its NoExecute taint.
    pub(super) hold: Option<Condition>,
}

impl Lifecycle {
    pub(super) fn leave_line(&mut self, now: Time, node: &Name) {
        if let Some(next) = self.zones.leave_line(node) {
            self.visits.add(now, next);
        }
    }
}

impl Visit<'_> {
    pub(super) fn judge_node(&mut self) -> Standing {
        let (now, node) = (self.shared.now, self.node);
        let has_gone_silent = match self.lifecycle.heartbeats.check(self.shared, node) {
            Hearing::Silent => node.readiness() != Some(Truth::Unknown),
            Hearing::Undecided(until) => {
                self.again_at(until);
                false
            }
        };
        let mut taints = node.taints_in_line();
        let brake = self.settle_outage_taint(&mut taints);
        let lost = self.lifecycle.lost_stamps.get(node.meta.name()).map_or(&[][..], Vec::as_slice);
        for taint in
            taints.iter_mut().filter(|taint| taint.effect == Effect::NoExecute && taint.added.is_none())
        {
            taint.added =
                lost.iter().find(|old| old.is_like(taint)).map_or(Some(now.rounded_up()), |old| old.added);
        }
        let hold = brake
            .filter(|_| self.shared.settings.policy == Policy::Holdfast)
            .map(|brake| hold_by(&brake, node));
        Standing { has_gone_silent, taints, hold }
    }

    /// An object has one write open at most, so this takes the first step that is needed.
    pub(super) fn tend_node(&mut self, standing: Standing, pause: Option<Condition>) {
        let (node, labels, hold) = (self.node, self.node.lagging_labels(), standing.hold.or(pause));
        let action = if standing.has_gone_silent {
            Action::SetConditions(unknown_conditions(self.shared.now, node))
        } else if standing.taints != node.taints || !labels.is_empty() {
            Action::SetTaints { taints: standing.taints, labels }
        } else if hold != node.eviction_hold {
            Action::NoteHold(hold)
        } else {
            return;
        };
        self.write(node.reference(), action);
    }

    /// Adds, swaps or removes the not-ready or unreachable NoExecute taint.
    fn settle_outage_taint(&mut self, taints: &mut Vec<Taint>) -> Option<Brake> {
        let (now, node) = (self.shared.now, self.node);
        let (due, has_one) = (node.outage_taint(), taints.iter().any(Taint::is_for_outage));
        let Pace { interval, brake } = match due {
            Some(_) if !node.is_out_of_service() => {
                self.lifecycle.zones.pace(&ZoneKey::of(node), &self.shared.settings)
            }
            _ => Pace { interval: None, brake: None },
        };
        // A node whose writes fail must not hold up those behind it.
        let lines_up = interval.filter(|_| !has_one && !self.is_backing_off(&node.meta.uid));
        let is_its_turn = match lines_up {
            Some(interval) => self.is_its_turn(interval),
            None => {
                self.lifecycle.leave_line(now, node.meta.name());
                node.is_out_of_service()
            }
        };
        match due {
            Some(due) if brake != Some(Brake::AllDown) && (has_one || is_its_turn) => {
                if !taints.iter().any(|taint| taint.is_like(&due)) {
                    // The outage is the same one, so its start is too.
                    let starts =
                        taints.iter().filter(|taint| taint.is_for_outage()).filter_map(|taint| taint.added);
                    taints.push(Taint { added: starts.min(), ..due.clone() });
                }
                taints.retain(|taint| !taint.is_for_outage() || taint.is_like(&due));
                None
            }
            _ => {
                taints.retain(|taint| !taint.is_for_outage() || node.readiness().is_none());
                brake
            }
        }
    }

    fn is_its_turn(&mut self, interval: Duration) -> bool {
        let (now, node) = (self.shared.now, self.node);
        let Some(turn) = self.lifecycle.zones.line_up(now, node, interval) else { return false };
        let (lifecycle, settings) = (&*self.lifecycle, &self.shared.settings);
        if settings.policy == Policy::Stock {
            // It queues a silent node in the pass after the one that declared it so.
            let declared = node.condition(Aspect::Ready).filter(|ready| ready.truth == Truth::Unknown);
            let queued =
                declared.and_then(|ready| ready.since).map(|since| since + settings.node_monitor_period);
            return self.has_come(turn.max(queued.unwrap_or(turn)));
        }
        let grace = settings.node_monitor_grace_period;
        let waits = [
            Some(lifecycle.blackouts.reconnecting_until(grace)),
            lifecycle.dawn.map(|dawn| dawn + grace),
            lifecycle.heartbeats.status_awaited_until(node, settings),
        ];
        self.has_come(waits.into_iter().flatten().fold(turn, Time::max)) && !self.awaits_suspects()
    }

    /// Nodes that fail together are declared silent over some seconds. The first must not slip past a
    /// brake that the last will bring on.
    fn awaits_suspects(&mut self) -> bool {
        let (shared, zones, key) = (&*self.shared, &self.lifecycle.zones, ZoneKey::of(self.node));
        let nodes = shared.view.store().all::<Node>().map(|node| &**node);
        let suspects =
            nodes.filter(|node| node.is_ready() && self.lifecycle.heartbeats.is_suspect(shared, node));
        let waits = zones.pace_without(&key, &shared.settings, suspects).interval.is_none();
        self.again_at(waits.then(|| self.shared.now + LOOK_AT_SUSPECTS_EVERY));
        waits
    }
}

fn hold_by(brake: &Brake, node: &Node) -> Condition {
    let name = node.meta.name();
    let message = format!(
        "evictions from {name} are held, because {brake}, or once you confirm that the machine is off: \
         kubectl taint node {name} {}=nodeshutdown:NoExecute",
        well_known::OUT_OF_SERVICE
    );
    Condition::new(brake.reason(), message)
}

fn unknown_conditions(now: Time, node: &Node) -> Vec<NodeCondition> {
    let unknown = |aspect| {
        let (said, posted) = match node.condition(aspect) {
            Some(known) if known.truth == Truth::Unknown => return None,
            Some(known) => (
                Condition::new(well_known::NODE_STATUS_UNKNOWN, "Kubelet stopped posting node status."),
                known.posted,
            ),
            None => (
                Condition::new(well_known::NODE_STATUS_NEVER_UPDATED, "Kubelet never posted node status."),
                node.meta.created,
            ),
        };
        Some(NodeCondition { aspect, truth: Truth::Unknown, said, since: Some(now.rounded_up()), posted })
    };
    KUBELET_ASPECTS.into_iter().filter_map(unknown).collect()
}
