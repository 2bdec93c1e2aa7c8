//! The node guards: the real one, on each machine that a scenario has degraded.
//!
//! A real guard polls for ever. One here goes idle once nothing has happened for longer than any of its timers,
//! and whatever it could notice wakes it.

mod leases;
mod record;
mod wire;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Change, Map, Name, Node, Random, Store, Tasks, Time, Uid, random_stream, well_known};
use holdfast_node::guard::{Answer, Ask, Guard, Input, Level, Options, Output};
use holdfast_protocol::settings::GuardMode;
use holdfast_protocol::{Action, Finding, Settings};
use rand::RngExt;

use self::leases::Leases;
pub use self::record::Episode;
use self::record::Record;
use self::wire::{Address, Call, Wire};
use crate::actors::Cluster;
use crate::faults::Faults;
use crate::promises::Checker;

const RESTART_TIME: Duration = Duration::from_secs(1);
/// Longer than a guard goes without reading the node, the leases or the pods. To this come a few looks.
const ACTIVE_PERIOD: Duration = Duration::from_secs(6 * 60);
const ACTIVE_POLLS: u32 = 10;

/// The node guards of all degraded machines.
pub(crate) struct Guards {
    /// `None` if they are off.
    options: Option<Options>,
    processes: Map<Name, GuardProcess>,
    polls: Tasks<Name>,
    wire: Wire,
    leases: Leases,
    record: Record,
    incarnations: u64,
    phases: Random,
}

/// The guard's process on one node.
struct GuardProcess {
    guard: Guard,
    incarnation: u64,
    active_at: Time,
    is_idle: bool,
}

/// `None` if the guards are off.
pub(crate) fn options(settings: &Settings) -> Option<Options> {
    let usual = if settings.behaviour.runs_holdfast { GuardMode::Warn } else { GuardMode::Off };
    let (given, mut options) = (&settings.guard, Options::DEFAULT);
    let mode = Some(given.mode.unwrap_or(usual)).filter(|mode| *mode != GuardMode::Off)?;
    options.repairs = mode == GuardMode::Repair;
    options.interval = given.interval.unwrap_or(options.interval);
    options.recovery_time = given.recovery_time.unwrap_or(options.recovery_time);
    options.max_tainted = given.max_tainted.unwrap_or(options.max_tainted);
    let limits = &mut options.limits;
    limits.mounts = given.max_mounts.unwrap_or(limits.mounts);
    limits.stray_mounts = given.max_stray_mounts.unwrap_or(limits.stray_mounts);
    limits.repeated_mounts = given.max_repeated_mounts.unwrap_or(limits.repeated_mounts);
    limits.leaked_slices = given.max_leaked_slices.unwrap_or(limits.leaked_slices);
    Some(options)
}

fn is_tainted(node: &Node) -> bool {
    node.has_taint(well_known::SLOW_STARTS_TAINT)
}

impl Guards {
    pub(crate) fn new(options: Option<Options>, store: &Store, faults: Faults, seed: u64) -> Self {
        let mut leases = Leases::default();
        let nodes = store.all::<Node>();
        nodes.filter(|node| is_tainted(node)).for_each(|node| leases.grant(&node.meta.uid));
        Self {
            options,
            processes: Map::default(),
            polls: Tasks::default(),
            wire: Wire::new(seed, faults),
            leases,
            record: Record::default(),
            incarnations: 0,
            phases: random_stream(seed, "guards"),
        }
    }

    pub(crate) fn next_time(&self) -> Option<Time> {
        self.polls.next_time().into_iter().chain(self.wire.next_time()).min()
    }

    pub(crate) fn has_place(&self, node: &Uid) -> bool {
        self.leases.are_held_by(node)
    }

    /// `began` is time 0.
    pub(crate) fn finish(self, began: Time, findings: &mut BTreeSet<Finding>) -> Vec<Episode> {
        self.record.finish(began, findings)
    }

    /// Restarts every guard. What they have sent still arrives.
    pub(crate) fn restart(&mut self, now: Time) {
        for node in self.nodes() {
            self.start(now + RESTART_TIME, node);
        }
    }

    pub(crate) fn on_change(&mut self, now: Time, change: &Change) {
        let (before, after) = change.of::<Node>();
        let Some(node) = after.or(before) else { return };
        let (name, uid) = (node.meta.name(), &node.meta.uid);
        let was_tainted = before.is_some_and(|node| is_tainted(node));
        let is_guarded = self.processes.contains_key(name);
        if is_guarded {
            self.record.on_node(now, before.map(Arc::as_ref), after.map(Arc::as_ref));
            self.wake(now, name);
        }
        match after {
            None => {
                self.processes.swap_remove(name);
                self.leases.collect(uid);
            }
            // The guard that is not simulated is taken to keep to the protocol.
            Some(node) if !is_guarded && is_tainted(node) != was_tainted => {
                if was_tainted {
                    self.leases.collect(uid)
                } else {
                    self.leases.grant(uid)
                }
            }
            Some(_) if before.is_some() => return,
            Some(_) => {}
        }
        self.wake_all(now);
    }

    pub(crate) fn wake_all(&mut self, now: Time) {
        self.nodes().iter().for_each(|node| self.wake(now, node));
    }

    /// Starts or wakes the guards of the machines that have changed.
    pub(crate) fn notice_hosts(&mut self, cluster: &mut Cluster) {
        let now = cluster.now();
        for node in cluster.hosts.take_changed() {
            if self.processes.contains_key(&node) {
                self.wake(now, &node);
            } else if cluster.cx.api.store().named::<Node>(&node).is_some() {
                let first_look = now + self.phase();
                self.start(first_look, node);
            }
        }
    }

    /// Does one thing that is due, if there is one.
    pub(crate) fn step(&mut self, cluster: &mut Cluster, checker: &mut Checker, is_api_up: bool) -> bool {
        let now = cluster.now();
        if let Some(call) = self.wire.to_api.pop_due(now) {
            let answer = if is_api_up && !cluster.cx.is_silent(&call.from.node) {
                self.serve(cluster, checker, &call)
            } else {
                Err(Name::new_static("the API server cannot be reached"))
            };
            self.wire.reply(now, call, answer);
        } else if let Some((Address { node, incarnation }, input)) = self.wire.to_guards.pop_due(now) {
            if let Some(process) =
                self.processes.get_mut(&node).filter(|process| process.incarnation == incarnation)
            {
                // It must not go idle between retries. The end of an outage wakes it anyway.
                if matches!(input, Input::Answered(Err(_))) && is_api_up && !cluster.cx.is_silent(&node) {
                    process.active_at = now;
                }
                process.guard.handle(now, input);
                self.poll(cluster, checker, &node);
            }
        } else if let Some(node) = self.polls.pop_due(now) {
            self.poll(cluster, checker, &node);
        } else {
            return false;
        }
        true
    }

    fn serve(&mut self, cluster: &mut Cluster, checker: &mut Checker, call: &Call) -> Result<Answer, Name> {
        let Call { from: Address { node, .. }, ask, .. } = call;
        let answer = self.leases.serve(&mut cluster.cx.api, node, ask)?;
        match (ask, &answer) {
            (Ask::Write(_, Action::SetTaints(_)), Answer::Done) => {
                checker.on_guards_taints(&cluster.cx.api, node)
            }
            (Ask::Claim(..) | Ask::Release(_), Answer::Done) => self.wake_all(cluster.now()),
            _ => {}
        }
        Ok(answer)
    }

    fn poll(&mut self, cluster: &mut Cluster, checker: &mut Checker, node: &Name) {
        let now = cluster.now();
        let (Some(process), Some(options)) = (self.processes.get_mut(node), &self.options) else { return };
        let Output { wants_look, ask, repairs, wake_at, .. } = process.guard.poll(now);
        let address = Address { node: node.clone(), incarnation: process.incarnation };
        if wants_look {
            self.wire.to_guards.add(
                now,
                (address.clone(), Input::Looked(cluster.hosts.look_at(&cluster.cx, node).map(Box::new))),
            );
        }
        if !repairs.is_empty() {
            checker.on_repairs(&cluster.cx.api, node, &repairs);
            let repaired = cluster.hosts.repair(&mut cluster.cx, node, &repairs);
            self.record.on_repaired(node, &repaired);
            self.wire.to_guards.add(now, (address.clone(), Input::Repaired(repaired)));
        }
        if let Some(ask) = ask {
            self.wire.send(now, address, ask);
        }
        if process.guard.is_sick() && process.guard.diagnosis().level() < Some(Level::Near) {
            // It is recovering.
            process.active_at = now;
        }
        process.is_idle =
            now > process.active_at + ACTIVE_PERIOD + options.interval.saturating_mul(ACTIVE_POLLS);
        if let Some(at) = wake_at
            && !process.is_idle
        {
            self.polls.add(at.max(now + Duration::from_millis(1)), node.clone());
        }
    }

    fn start(&mut self, at: Time, node: Name) {
        let Some(options) = self.options.clone() else { return };
        self.incarnations += 1;
        let process = GuardProcess {
            guard: Guard::new(options),
            incarnation: self.incarnations,
            active_at: at,
            is_idle: false,
        };
        self.processes.insert(node.clone(), process);
        self.polls.add(at, node);
    }

    fn wake(&mut self, now: Time, node: &Name) {
        let Some(process) = self.processes.get_mut(node) else { return };
        process.active_at = now;
        if std::mem::take(&mut process.is_idle) {
            let next_look = now + self.phase();
            self.polls.add(next_look, node.clone());
        }
    }

    /// How far off the next look is, of a guard that has been looking all along.
    fn phase(&mut self) -> Duration {
        let interval = self.options.as_ref().map_or(Duration::ZERO, |options| options.interval);
        self.phases.random_range(Duration::ZERO..=interval)
    }

    fn nodes(&self) -> Vec<Name> {
        self.processes.keys().cloned().collect()
    }
}
