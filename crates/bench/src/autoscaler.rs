//! The slowest pass of the cluster autoscaler, from a cold start until it has decided.

use std::sync::Arc;
use std::time::{Duration, Instant};

use holdfast_control::{Control, EnabledLoops};
use holdfast_model::autoscaler::{ConfigMap, Journal, NodeNote};
use holdfast_model::{Kind, Meta, Node, Object, Store, Time};
use holdfast_protocol::cloud::{CloudAction, CloudSnapshot, Instance, InstanceState, NodeGroup};
use holdfast_protocol::{Action, Input, Loops, Output, Reply, Request, Settings};
use holdfast_testkit::objects::{self, Edit, converted, name_of};
use serde_json::{Value, json};

use crate::table::{Goal, Unit};
use crate::{Bench, workload};

const NODES: usize = 1000;
const REPLICAS: usize = 30;
const PENDING_APPS: usize = 100;
/// The pods of each node request 12.3 CPUs.
const FULL: &str = "12500m";
const UNDERUSED: &str = "32";
const TRIES: usize = 3;
/// 2026-01-02T00:00:00Z.
const START: Time = Time::from_millis(1_767_312_000_000);
const PATIENCE: Duration = Duration::from_secs(15 * 60);

pub(crate) fn run(bench: &mut Bench) {
    let mut measure = |name, cluster: Store, has_decided: fn(&Output, &Store) -> bool| {
        let mut passes = [(); TRIES].map(|()| World::new(cluster.clone()).slowest_pass(has_decided));
        passes.sort();
        let millis = passes[TRIES / 2].as_secs_f64() * 1000.0;
        bench.table.figure(name, Unit::Milliseconds, millis, Goal::AtMost(100.0));
    };

    let unschedulable = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    let pending = (NODES..NODES + PENDING_APPS).flat_map(|app| {
        replica_set(app, REPLICAS, |pod, _| pod.with("status.conditions.0", unschedulable.clone()))
    });
    measure("Scale-up for 3,000 pending pods", cluster(FULL, pending), |output, _| {
        output
            .cloud_calls
            .iter()
            .any(|call| matches!(call.action, CloudAction::Grow { to } if to > NODES + 50))
    });

    measure("Scale-down, every node a candidate", cluster(UNDERUSED, std::iter::empty()), |_, store| {
        notes(store).any(|note| note.removal.is_some())
    });

    // No drain succeeds, so each is tried, and each searches all nodes.
    let apart =
        (NODES..).find(|app| workload::rule_of(*app) == workload::Rule::AntiAffinity).expect("an app");
    let one_on_each = replica_set(apart, NODES, running_on);
    measure("The same, with anti-affinity keeping each", cluster(UNDERUSED, one_on_each), |_, store| {
        notes(store).filter(|note| note.why.contains("anti-affinity")).count() == NODES
    });
}

fn notes(store: &Store) -> impl Iterator<Item = &NodeNote> {
    store.all::<Node>().filter_map(|node| node.note.as_deref())
}

fn running_on(pod: Value, node: usize) -> Value {
    pod.on(&workload::node_name(node % NODES)).with("status.phase", "Running").ready("True")
}

/// The set and its pods.
fn replica_set(app: usize, size: usize, edit: impl Fn(Value, usize) -> Value) -> impl Iterator<Item = Value> {
    let template = workload::template(app);
    let set = objects::workload("ReplicaSet", &template).with("spec.replicas", size);
    let pods = (0..size).map(move |replica| {
        let name = name_of(&template);
        let pod = template.clone().with("metadata.name", format!("{name}-{replica}"));
        edit(pod.owned_by("ReplicaSet", name), replica)
    });
    pods.chain([set])
}

/// Each app runs on consecutive nodes, which keeps its rules.
fn cluster(node_cpu: &str, more: impl Iterator<Item = Value>) -> Store {
    let nodes = (0..NODES).map(|number| {
        let node = workload::node(number).with("spec.providerID", format!("aws:///i-{number}"));
        node.with("status.allocatable.cpu", node_cpu).with("status.capacity.cpu", node_cpu)
    });
    let apps =
        (0..NODES).flat_map(|app| replica_set(app, REPLICAS, move |pod, own| running_on(pod, app + own)));
    let mut store = Store::default();
    for object in nodes.chain(apps).chain(more) {
        store.put(converted(&object.with("metadata.creationTimestamp", "2026-01-01T00:00:00Z").stored()));
    }
    store
}

/// An API server that grants the autoscaler's notes, and a cloud with all nodes in one group.
struct World {
    control: Control,
    store: Store,
    group: Arc<NodeGroup>,
    now: Time,
}

impl World {
    fn new(store: Store) -> Self {
        let (settings, enabled_loops) =
            (Settings::default(), EnabledLoops { autoscaler: true, ..EnabledLoops::default() });
        let watched = enabled_loops.watched(&settings);
        let mut control = Control::new(settings, enabled_loops, 0);
        for kind in watched {
            control.handle(START, Input::Listed(kind, store.objects(kind).cloned().collect()));
        }
        control.handle(START, Input::Unavailable(Kind::DisruptionLimit));
        let instance = |node: &Arc<Node>| Instance {
            provider_id: node.provider_id.clone().expect("a providerID"),
            zone: node.zone().cloned(),
            state: InstanceState::Running,
        };
        let group = NodeGroup {
            name: "workers".into(),
            max: 2 * NODES,
            target: NODES,
            instances: store.all().map(instance).collect(),
            zones: store
                .all::<Node>()
                .take(workload::ZONES)
                .filter_map(|node| node.zone().cloned())
                .collect(),
            ..NodeGroup::default()
        };
        Self { control, store, group: Arc::new(group), now: START }
    }

    fn slowest_pass(mut self, has_decided: fn(&Output, &Store) -> bool) -> Duration {
        let mut slowest = Duration::ZERO;
        while self.now < START + PATIENCE {
            let snapshot =
                CloudSnapshot { began: self.now, groups: Ok(vec![self.group.clone()]), caveats: Vec::new() };
            self.control.handle(self.now, Input::CloudSnapshot(snapshot));
            let began = Instant::now();
            let output = self.control.poll(self.now);
            slowest = slowest.max(began.elapsed());
            output.requests.iter().cloned().for_each(|request| self.grant(request));
            if has_decided(&output, &self.store) {
                return slowest;
            }
            if output.requests.is_empty() {
                self.now = self.now + Duration::from_secs(1);
            }
        }
        panic!("the autoscaler did not decide as expected; one note is {:?}", notes(&self.store).next())
    }

    fn grant(&mut self, Request { id, target, action }: Request) {
        let mut object: Object = match action {
            Action::SetNodeNote { note, taints, unschedulable } => {
                let node = Node::clone(self.store.get(&target.key).expect("the node"));
                Node { note, taints, unschedulable: Some(unschedulable), ..node }.into()
            }
            Action::SaveAutoscaler { journal, .. } => {
                let meta = Meta { uid: target.uid, ..Meta::named(target.key) };
                ConfigMap { meta, journal: Some(Journal::read(&journal.text())), ..ConfigMap::default() }
                    .into()
            }
            other => panic!("cannot grant {other:?}"),
        };
        object.meta_mut().version = format!("v{}", id.0).into();
        self.store.put(object.clone());
        self.control.handle(self.now, Input::Reply(id, Reply::Done));
        self.control.handle(self.now, Input::Changed(object));
    }
}
