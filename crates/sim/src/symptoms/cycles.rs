//! Loops that never settle: who undoes whose work, how often.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use holdfast_model::text::{counted, some_of};
use holdfast_model::{Key, Kind, Map, Meta, Name, Node, Pod, Resources, Time, Workload};
use holdfast_protocol::{Attribution, Finding, Rule};

use super::streak::{Occurrence, Streak};
use crate::actors::{self, Cluster};

const EVICTIONS: Rule = Rule::LoopEvictReschedule;
const CREATIONS: Rule = Rule::LoopCreateEvict;
const REPLICAS: Rule = Rule::LoopReplicas;
const NODES: Rule = Rule::LoopNodes;
const FAILURES: Rule = Rule::LoopNodeFailure;

pub(super) const KUBELET: &str = "the kubelet";

pub(crate) fn is_cycle(finding: &Finding) -> bool {
    [EVICTIONS, CREATIONS, REPLICAS, NODES, FAILURES].contains(&finding.rule)
}

/// Finds evictions, scalings and node failures that repeat without end.
#[derive(Default)]
pub(super) struct Cycles {
    pub(super) disturbed_at: Time,
    /// The last death of something that was there at the last disturbance. Only so many can follow.
    progressed_at: Time,
    /// The latest at which a streak was given up on.
    give_up_at: Option<Time>,
    /// By namespace, topmost owner and node.
    evictions: Map<(Name, String, Name), Evictions>,
    oscillations: Map<(Kind, Key), Oscillation>,
    /// By group, with who removes its nodes and why.
    removals: Map<Name, (Streak, Attribution)>,
    failures: Map<Name, Streak>,
}

/// The repeated evictions of one owner's pods from one node.
struct Evictions {
    streak: Streak,
    /// Of the last victim. A pod of another size is another attempt.
    requests: Resources,
    evictor: Name,
    why: String,
    /// The controller, if it names the node itself.
    placer: Option<&'static str>,
}

/// The rises and falls of one workload's replicas.
#[derive(Default)]
struct Oscillation {
    /// Of the turns from rising to falling.
    streak: Option<Streak>,
    scaled_at: Time,
    is_rising: bool,
    /// The last trough and the last peak.
    range: (usize, usize),
    scalers: BTreeSet<String>,
}

impl Cycles {
    pub(super) fn on_death(&mut self, now: Time, victim: &Meta) {
        if victim.created <= Some(self.disturbed_at) {
            self.progressed_at = now;
        }
    }

    pub(super) fn on_evicted(&mut self, cluster: &Cluster, pod: &Pod, evictor: &str, why: &str) {
        let store = cluster.store();
        let (Some(owner), Some(node)) = (store.owner_of(&pod.meta), &pod.node) else { return };
        let is_sibling = |other: &Pod| other.is_active() && other.meta.owner == pod.meta.owner;
        let level = cluster.cx.api.unfinished_pods_on(node).filter(|other| is_sibling(other)).count();
        let occurrence = Occurrence { at: cluster.now(), level, made: pod.meta.created.unwrap_or_default() };
        let key =
            (pod.meta.namespace().clone(), cluster.cx.top_owner(owner.kind(), &owner.meta), node.clone());
        let requests = pod.spec.requests();
        let known = self.evictions.swap_remove(&key).filter(|known| known.requests == requests);
        let streak = self.extended(known.map(|known| known.streak), occurrence, self.disturbed_at);
        let placer = owner.template.node.as_ref().map(|_| owner.kind().controller());
        let evictions = Evictions { streak, requests, evictor: evictor.into(), why: why.to_owned(), placer };
        self.evictions.insert(key, evictions);
    }

    pub(super) fn on_scaled(&mut self, cluster: &Cluster, workload: &Workload, scaler: String, to: u32) {
        let (now, key) = (cluster.now(), (workload.kind(), workload.meta.key.clone()));
        let (from, to) = (workload.wanted(), to as usize);
        let mut oscillation = self.oscillations.swap_remove(&key).unwrap_or_default();
        if actors::load_changed_at(&cluster.cx, workload) > oscillation.scaled_at {
            self.disturbed_at = now;
        }
        if oscillation.is_rising && to < from {
            let occurrence = Occurrence { at: now, level: from, made: now };
            oscillation.streak = Some(self.extended(oscillation.streak, occurrence, self.disturbed_at));
            oscillation.range.1 = from;
        } else if !oscillation.is_rising && to > from {
            oscillation.range.0 = from;
        }
        (oscillation.scaled_at, oscillation.is_rising) = (now, to > from);
        oscillation.scalers.insert(scaler);
        self.oscillations.insert(key, oscillation);
    }

    pub(super) fn on_removal(&mut self, cluster: &Cluster, node: &Node, group: &Name, why: &Attribution) {
        let level = cluster.store().objects(Kind::Node).len();
        let occurrence = Occurrence { at: cluster.now(), level, made: node.meta.created.unwrap_or_default() };
        let known = self.removals.swap_remove(group).map(|(streak, _)| streak);
        let streak = self.extended(known, occurrence, self.disturbed_at.max(cluster.cx.last_usage_change()));
        self.removals.insert(group.clone(), (streak, why.clone()));
    }

    pub(super) fn on_overloaded(&mut self, now: Time, node: Name) {
        let known = self.failures.swap_remove(&node);
        let streak = self.extended(known, Occurrence { at: now, level: 0, made: now }, self.disturbed_at);
        self.failures.insert(node, streak);
    }

    fn extended(&mut self, known: Option<Streak>, occurrence: Occurrence, disturbed_at: Time) -> Streak {
        let Some(mut streak) = known else { return Streak::new(occurrence) };
        streak.add(occurrence, disturbed_at);
        self.give_up_at = self.give_up_at.max(streak.give_up_at());
        streak
    }

    /// When to end a run that is in an endless loop, if by then nothing else has made progress for `quiet_period`.
    pub(super) fn give_up_at(&self, last_input: Time, quiet_period: Duration) -> Option<Time> {
        self.give_up_at
            .filter(|at| last_input.max(self.disturbed_at).max(self.progressed_at) + quiet_period <= *at)
    }

    pub(super) fn diagnose(&self, end: Time, findings: &mut BTreeSet<Finding>) {
        let mut report = |rule, object: String, what: String| {
            // The finding of repeated failures replaces that of a single one.
            if rule == FAILURES {
                findings.retain(|known| (known.rule, &known.object) != (Rule::NodeOverloaded, &object));
            }
            findings.insert(Finding::warning(rule, &object, format!("{object} never settles: {what}")));
        };
        let mut by_owner: BTreeMap<_, BTreeMap<&Name, &Evictions>> = BTreeMap::new();
        let looping = self.evictions.iter().filter(|(_, evictions)| evictions.streak.is_loop_at(end));
        for ((namespace, owner, node), evictions) in looping {
            by_owner.entry((namespace, owner)).or_default().insert(node, evictions);
        }
        for ((_, owner), by_node) in by_owner {
            let worst = by_node.values().max_by_key(|evictions| evictions.streak.occurrences);
            let Some(Evictions { streak, evictor, why, placer, .. }) = worst else { continue };
            let (verb, place, caveat) = match evictor.as_str() {
                KUBELET => ("rejected", "on", " here and faster on a real cluster"),
                _ => ("removed", "from", ""),
            };
            let what = format!(
                "{evictor} has {verb} {} {place} {}, about every {}{caveat}, and {} keeps putting new ones there ({why})",
                counted(by_node.values().map(|evictions| evictions.streak.occurrences).sum(), "pod"),
                some_of(by_node.keys()),
                streak.period(),
                placer.map_or("the scheduler".to_owned(), |placer| format!("{placer}, by nodeName,")),
            );
            report(if placer.is_some() { CREATIONS } else { EVICTIONS }, owner.clone(), what);
        }
        for ((kind, key), Oscillation { streak, range: (trough, peak), scalers, .. }) in &self.oscillations {
            let Some(streak) = streak.as_ref().filter(|streak| streak.is_loop_at(end)) else { continue };
            let (times, period) = (counted(streak.occurrences, "time"), streak.period());
            let what = format!(
                "with no change of load, it has been scaled up and down {times} by {}, between {trough} and {peak} replicas, about every {period}",
                some_of(scalers)
            );
            report(REPLICAS, format!("{kind}/{}", key.name), what);
        }
        let looping = self.removals.iter().filter(|(_, (streak, _))| streak.is_loop_at(end));
        for (group, (streak, Attribution { actor, why, .. })) in looping {
            let (nodes, period) = (counted(streak.occurrences, "node"), streak.period());
            let what = format!(
                "with no change of demand, {actor} has removed {nodes}, about every {period}, and as many were added again ({why})"
            );
            report(NODES, format!("NodeGroup/{group}"), what);
        }
        for (node, streak) in self.failures.iter().filter(|(_, streak)| streak.is_loop_at(end)) {
            let (times, period) = (counted(streak.occurrences, "time"), streak.period());
            let what = format!(
                "it has failed under load {times}, about every {period}, since the pods that it is given use more than it can bear"
            );
            report(FAILURES, format!("Node/{node}"), what);
        }
    }
}
