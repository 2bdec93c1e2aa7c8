//! The control loops and the gate, as one pure state machine.
//!
//! Internal to holdfast, with no stable interface. It does no I/O, reads no clock, and does not know
//! whether the cluster is real.

mod gate;
mod scheduler;
mod view;
mod writes;

use holdfast_model::{Change, Input, Kind, Loops, Name, Output, Settings, Time};

use crate::gate::Gate;
use crate::scheduler::Scheduler;
use crate::view::View;
use crate::writes::Writes;

/// The kinds that a world must list and watch. Nothing is decided until all are in view.
pub const WATCHED: &[Kind] = &[
    Kind::Namespace,
    Kind::Node,
    Kind::Pod,
    Kind::PodDisruptionBudget,
    Kind::PersistentVolume,
    Kind::PersistentVolumeClaim,
    Kind::StorageClass,
    Kind::CSINode,
    Kind::CSIDriver,
    Kind::CSIStorageCapacity,
    Kind::VolumeAttachment,
    Kind::Service,
    Kind::ReplicaSet,
    Kind::ReplicationController,
    Kind::StatefulSet,
];

pub struct Control {
    shared: Shared,
    scheduler: Scheduler,
}

/// What all loops work with: one view, one gate, and one record of the writes under way.
struct Shared {
    now: Time,
    settings: Settings,
    view: View,
    gate: Gate,
    writes: Writes,
    output: Output,
}

impl Control {
    /// The scheduler serves the pods that name one of `scheduler_names`. The seed breaks ties.
    pub fn new(settings: Settings, scheduler_names: Vec<Name>, seed: u64) -> Self {
        let shared = Shared {
            now: Time::default(),
            settings,
            view: View::default(),
            gate: Gate::default(),
            writes: Writes::default(),
            output: Output::default(),
        };
        Self { shared, scheduler: Scheduler::new(scheduler_names, seed) }
    }

    fn advance_gate(&mut self) {
        for abandoned in gate::advance(&mut self.shared, |reason| self.scheduler.stands_by(reason)) {
            self.scheduler.on_abandoned(&mut self.shared, &abandoned);
        }
    }

    fn follow(&mut self, changes: Vec<Change>) {
        for change in changes {
            let settled = self.shared.writes.settle(&change);
            self.scheduler.on_change(&mut self.shared, &change, settled.as_ref());
        }
    }
}

impl Loops for Control {
    fn handle(&mut self, now: Time, input: Input) {
        let shared = &mut self.shared;
        shared.now = now;
        let had_sight = shared.view.has_sight();
        let changes = match input {
            Input::Listed(kind, objects) => shared.view.replace_all(kind, objects),
            Input::Changed(object) => shared.view.put(object),
            Input::Removed(kind, key) => shared.view.engine.remove(kind, &key).into_iter().collect(),
            Input::Blind(kind) => {
                shared.view.lose_sight(kind);
                Vec::new()
            }
            Input::Resumed(kind) => {
                shared.view.regain_sight(kind);
                Vec::new()
            }
            Input::Reply(id, reply) => {
                if let Some(failure) = shared.writes.take_reply(id, reply) {
                    shared.output.findings.push(failure.finding());
                    match shared.gate.on_failure(now, &failure) {
                        Some(abandoned) => self.scheduler.on_abandoned(shared, &abandoned),
                        None => self.scheduler.on_failure(shared, &failure),
                    }
                }
                Vec::new()
            }
        };
        self.follow(changes);
        if self.shared.view.has_sight() != had_sight {
            self.scheduler.on_sight_change(&mut self.shared);
        }
    }

    fn poll(&mut self, now: Time) -> Output {
        self.shared.now = now;
        if self.shared.view.has_sight() {
            self.shared.writes.verify_overdue(now);
            self.scheduler.pass(&mut self.shared);
            self.advance_gate();
            let shared = &mut self.shared;
            let deadlines = [self.scheduler.next_deadline(shared), shared.writes.next_deadline()];
            shared.output.wake_at = deadlines.into_iter().flatten().min();
        }
        Output { requests: self.shared.writes.take_requests(), ..std::mem::take(&mut self.shared.output) }
    }
}
