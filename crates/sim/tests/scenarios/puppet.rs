//! An autoscaler that does just what a test tells it to, beside the real scheduler and node lifecycle.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use holdfast_control::{Control, EnabledLoops};
use holdfast_model::autoscaler::{NodeNote, Removal, RemovalPurpose};
use holdfast_model::{Node, Pod, Reference, Store, Taint, Time, parse_duration, well_known};
use holdfast_protocol::cloud::{
    CloudAction, CloudCall, CloudReply, CloudSnapshot, Instance, InstanceState, NodeGroup,
};
use holdfast_protocol::{
    Action, Cause, Drain, Input, Loops, Output, Reason, Reply, Request, RequestId, Settings,
};
use holdfast_sim::Report;

use crate::Play;

/// The real loops' requests have lower ids.
const FIRST_ID: u64 = 1 << 40;

#[derive(Clone)]
pub(crate) enum Move {
    /// To the group `workers`.
    Call(CloudAction),
    Terminate(&'static str),
    /// Gives a node the taint and the note of a removal.
    Taint(&'static str),
    /// For a scale-down, each pod whose name begins so.
    Evict(&'static str),
    /// The same with this grace period, for a node that the cloud is taking.
    Rescue(&'static str, Duration),
    /// Asks whether this node is empty.
    Confirm(&'static str),
    CloudSnapshot,
}

/// What the puppet was told. Each survey has its second.
#[derive(Default)]
pub(crate) struct Heard {
    pub(crate) surveys: Vec<(u64, CloudSnapshot)>,
    pub(crate) cloud_replies: Vec<CloudReply>,
    pub(crate) replies: Vec<Reply>,
}

impl Heard {
    /// The first group, as it was last surveyed by this second.
    pub(crate) fn group_at(&self, second: u64) -> &NodeGroup {
        &self.surveys.iter().rfind(|(at, _)| *at <= second).unwrap().1.groups.as_ref().unwrap()[0]
    }
}

pub(crate) fn instance(name: &str) -> Instance {
    Instance { provider_id: format!("aws:///{name}").into(), zone: None, state: InstanceState::Running }
}

struct Puppet {
    others: Control,
    began: Time,
    moves: Vec<(Time, Move)>,
    store: Store,
    last_id: u64,
    heard: Rc<RefCell<Heard>>,
}

impl Loops for Puppet {
    fn handle(&mut self, now: Time, input: Input) {
        let mut heard = self.heard.borrow_mut();
        match input.clone() {
            Input::CloudSnapshot(snapshot) => {
                return heard.surveys.push((now.since(self.began).as_secs(), snapshot));
            }
            Input::CloudReply(_, reply) => return heard.cloud_replies.push(reply),
            Input::Reply(RequestId(FIRST_ID..), reply) => return heard.replies.push(reply),
            Input::Listed(_, objects) => objects.into_iter().for_each(|object| drop(self.store.put(object))),
            Input::Changed(object) => drop(self.store.put(object)),
            Input::Removed(kind, key) => drop(self.store.remove(kind, &key)),
            _ => {}
        }
        self.others.handle(now, input);
    }

    fn poll(&mut self, now: Time) -> Output {
        let mut output = self.others.poll(now);
        for (_, due) in self.moves.extract_if(.., |(at, _)| *at <= now).collect::<Vec<_>>() {
            self.make(now, due, &mut output);
        }
        output.wake_at = self.moves.iter().map(|(at, _)| *at).chain(output.wake_at).min();
        output
    }
}

impl Puppet {
    fn make(&mut self, now: Time, due: Move, output: &mut Output) {
        let node = |name| self.store.named::<Node>(name).cloned();
        let evictions = |prefix: &str, reason: fn(Drain) -> Reason, grace| -> Vec<(Reference, Action)> {
            let evict = |pod: &Arc<Pod>| {
                let drain = Drain { node: pod.node.clone()?, why: "a test says so".into() };
                Some((pod.reference(), Action::Evict(Arc::new(reason(drain)), grace)))
            };
            self.store
                .all::<Pod>()
                .filter(|pod| pod.meta.name().starts_with(prefix))
                .filter_map(evict)
                .collect()
        };
        let requests = match due {
            Move::Call(action) => {
                let id = self.next_id();
                return output.cloud_calls.push(CloudCall { id, group: "workers".into(), action });
            }
            Move::Terminate(name) => {
                let action = CloudAction::Terminate { instance: instance(name), node: node(name) };
                return self.make(now, Move::Call(action), output);
            }
            Move::CloudSnapshot => return output.wants_cloud_snapshot = true,
            Move::Taint(name) => {
                let removal = Removal { began: now, purpose: RemovalPurpose::Drain, cordoned: false };
                let note =
                    NodeNote { why: "a test says so".into(), removal: Some(removal), ..NodeNote::default() };
                let taints = vec![Taint::no_schedule(well_known::TO_BE_DELETED)];
                let action = Action::SetNodeNote { note: Some(note.into()), taints, unschedulable: false };
                vec![(node(name).unwrap().reference(), action)]
            }
            Move::Confirm(name) => vec![(node(name).unwrap().reference(), Action::ConfirmPods(Vec::new()))],
            Move::Evict(prefix) => evictions(prefix, Reason::ScaleDown, None),
            Move::Rescue(prefix, grace) => {
                evictions(prefix, |drain| Reason::CloudDrain(Cause::Cloud, drain), Some(grace))
            }
        };
        for (target, action) in requests {
            output.requests.push(Request { id: self.next_id(), target, action });
        }
    }

    fn next_id(&mut self) -> RequestId {
        self.last_id += 1;
        RequestId(self.last_id)
    }
}

impl Play {
    /// Each move is made at its time, in place of all that the autoscaler would do. A restart ends them.
    pub(crate) fn with_puppet(&self, moves: &[(&str, Move)]) -> (Report, Heard) {
        let simulation = self.simulation().unwrap();
        let (began, heard) = (simulation.start().0, Rc::new(RefCell::default()));
        let timed = |(at, own): &(&str, Move)| (began + parse_duration(at).unwrap(), own.clone());
        let moves = RefCell::new(moves.iter().map(timed).collect::<Vec<_>>());
        let starter = |settings: &Settings, seed| -> Box<dyn Loops> {
            let scheduler_names = vec![well_known::DEFAULT_SCHEDULER.into()];
            let enabled_loops =
                EnabledLoops { scheduler_names, node_lifecycle: true, ..EnabledLoops::default() };
            let others = Control::new(settings.clone(), enabled_loops, seed);
            let (store, heard) = (Store::default(), heard.clone());
            Box::new(Puppet { others, began, moves: moves.take(), store, last_id: FIRST_ID, heard })
        };
        let report = simulation.run_with(0, &starter).unwrap();
        (report, heard.take())
    }
}
