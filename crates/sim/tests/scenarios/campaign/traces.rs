//! The marks, Events and audit lines that the real programs would have left of a run, in their own formats.

use std::sync::Arc;

use holdfast_codec::logs::read_line;
use holdfast_codec::{event_call, rfc3339};
use holdfast_model::{
    Change, ConditionDetail, Kind, Node, Object, Pod, Reference, Set, Time, Uid, Workload, well_known,
};
use holdfast_protocol::evidence::{LogEntry, Verb};
use holdfast_protocol::{Cause, EventKind, Input, Policy};
use holdfast_sim::Report;
use holdfast_sim::transcript::{RemovalRequest, Traffic};
use holdfast_testkit::objects::Edit;
use serde_json::{Value, json};

/// The user of `kubectl`.
pub(super) const PERSON: &str = "operator";

/// What a watch delivers, or what a log holds.
#[derive(Clone)]
pub(super) enum Trace {
    Watched(Input),
    Logged(LogEntry),
}

/// Turns a transcript into traces.
struct Tracer {
    policy: Policy,
    now: Time,
    traces: Vec<(Time, Trace)>,
    /// The pods that a request has removed at once, so that no kubelet has to.
    removed: Set<Uid>,
}

pub(super) fn of(report: &Report) -> Vec<(Time, Trace)> {
    let mut tracer =
        Tracer { policy: report.policy, now: report.began, traces: Vec::new(), removed: Set::default() };
    for (at, traffic) in &report.transcript {
        tracer.now = *at;
        match traffic {
            Traffic::Change(change) => tracer.on_change(change),
            Traffic::Removal(request) => tracer.on_request(request),
            Traffic::Event(event)
                if report.policy == Policy::Holdfast && event.kind != EventKind::Scheduled =>
            {
                tracer.log(&event_call(event, well_known::DEFAULT_SCHEDULER, *at).body.unwrap());
            }
            Traffic::Event(_) => {}
            Traffic::KarpenterEvent { regarding: Reference { kind, key, uid, .. }, reason, message } => {
                let about =
                    json!({"kind": kind.name(), "namespace": key.namespace, "name": key.name, "uid": uid});
                tracer.event(["karpenter", ""], about, reason, message);
            }
        }
    }
    tracer.traces
}

/// The program that sends a request. The simulator blames the pods of a dead machine on whoever ended that.
pub(super) fn sender(request: &RemovalRequest) -> &str {
    match request.actor.as_str() {
        _ if request.cause == Cause::NodeLost => "pod-garbage-collector",
        "kubectl drain" | "kubectl delete" => PERSON,
        actor => actor,
    }
}

/// The user and the user agent.
fn credentials(sender: &str) -> [String; 2] {
    let account = |name: &str| format!("system:serviceaccount:kube-system:{name}");
    let controller = |name| {
        [
            account(name),
            format!("kube-controller-manager/v1.34.3 (linux/amd64) kubernetes/0/{}", account(name)),
        ]
    };
    match sender {
        PERSON => [PERSON.to_owned(), "kubectl/v1.34.3".to_owned()],
        "default-scheduler" => {
            ["system:kube-scheduler".to_owned(), "kube-scheduler/v1.34.3/scheduler".to_owned()]
        }
        "cluster-autoscaler" | "descheduler" => [account(sender), format!("{sender}/v0.0.0")],
        "vpa-updater" => [account(sender), "updater/v0.0.0".to_owned()],
        "taint-eviction-controller" => controller("node-controller"),
        "daemonset-controller" => controller("daemon-set-controller"),
        "garbage-collector" | "cronjob-controller" => controller("generic-garbage-collector"),
        _ if sender.starts_with("holdfast/") => [account("holdfast"), "holdfast/0.1.0".to_owned()],
        _ => controller(sender),
    }
}

fn reference(object: &Object) -> Value {
    let meta = object.meta();
    json!({"kind": object.kind().name(), "namespace": meta.namespace().as_str(), "name": meta.name().as_str(), "uid": meta.uid.to_string()})
}

fn owner_reference(object: &Object) -> Option<Value> {
    let (owner, reference) = (object.meta().owner.as_ref()?, reference(object));
    Some(
        reference
            .with("kind", owner.kind.as_str())
            .with("name", owner.name.as_str())
            .with("uid", owner.uid.to_string()),
    )
}

impl Tracer {
    fn log(&mut self, record: &Value) {
        let mut keep = |entry| self.traces.push((self.now, Trace::Logged(entry)));
        read_line(record.to_string().as_bytes(), &mut keep).unwrap();
    }

    fn event(&mut self, source: [&str; 2], about: Value, reason: &str, message: &str) {
        let source = json!({"component": source[0], "host": source[1]});
        let at = rfc3339(self.now.whole_seconds());
        self.log(&json!({"involvedObject": about, "reason": reason, "message": message, "source": source, "lastTimestamp": at}));
    }

    /// At the level `Metadata`, which tells least.
    fn audit(&mut self, [user, agent]: [String; 2], verb: Verb, object: &Object, code: u16) {
        let (verb, subresource) = if verb == Verb::Evict { ("create", "eviction") } else { ("delete", "") };
        let target = reference(object).with("uid", Value::Null).with("resource", object.kind().plural());
        self.log(&json!({
            "verb": verb, "user": {"username": user}, "userAgent": agent, "objectRef": target.with("subresource", subresource),
            "responseStatus": {"code": code}, "requestReceivedTimestamp": rfc3339(self.now),
        }));
    }

    fn on_request(&mut self, request: &RemovalRequest) {
        let (RemovalRequest { object, verb, is_accepted, .. }, sender) = (request, sender(request));
        self.audit(credentials(sender), *verb, object, if *is_accepted { 200 } else { 429 });
        let Object::Pod(pod) = object else { return };
        let (source, about, name) = ([sender, ""], reference(object), pod.meta.name());
        let node = pod.node.as_deref().unwrap_or_default();
        match (sender, owner_reference(object)) {
            ("cluster-autoscaler", _) => {
                self.event(source, about, "ScaleDown", "deleting pod for node scale down")
            }
            _ if !is_accepted => {}
            ("vpa-updater", _) => self.event(source, about, "EvictedByVPA", "Pod was evicted by VPA Updater"),
            ("default-scheduler", _) => {
                self.event(source, about, "Preempted", &format!("Preempted by pod 0 on node {node}"))
            }
            ("descheduler", _) => {
                let message = format!("pod eviction from {node} node by sigs.k8s.io/descheduler");
                self.event(["sigs.k8s.io.descheduler", ""], about, "PodLifeTime", &message);
            }
            ("taint-eviction-controller", _) => {
                let message = format!("Marking for deletion Pod {}", pod.meta.key);
                self.event(source, about.with("uid", ""), "TaintManagerEviction", &message);
            }
            ("statefulset-controller", Some(owner)) => {
                self.event(
                    source,
                    owner,
                    "SuccessfulDelete",
                    &format!("delete Pod {name} in StatefulSet db successful"),
                );
            }
            ("replicaset-controller" | "daemonset-controller" | "job-controller", Some(owner)) => {
                self.event(source, owner, "SuccessfulDelete", &format!("Deleted pod: {name}"));
            }
            ("pod-garbage-collector", _) if !pod.is_finished() => {
                let mut marked = Pod::clone(pod);
                marked.meta.version = "collected".into();
                marked.status.disruption = Some(ConditionDetail::new(
                    well_known::DELETION_BY_POD_GC,
                    "PodGC: node no longer exists",
                ));
                self.traces.push((self.now, Trace::Watched(Input::Changed(marked.into()))));
            }
            _ => {}
        }
        if *is_accepted && (sender == "pod-garbage-collector" || pod.occupied_node().is_none()) {
            self.removed.insert(pod.uid().clone());
        }
    }

    fn on_change(&mut self, change: &Change) {
        let input = match (&change.before, &change.after) {
            (_, Some(object)) => Input::Changed(self.with_real_mark(object)),
            (Some(object), None) => Input::Removed(object.kind(), object.key().clone()),
            (None, None) => return,
        };
        let object = change.latest().unwrap();
        // `watch` does not read the autoscaler's journal.
        if object.kind() != Kind::ConfigMap {
            self.traces.push((self.now, Trace::Watched(input)));
        }
        match object.kind() {
            Kind::Pod => self.on_pod(object, change.of()),
            Kind::Node => self.on_node(object, change.of()),
            Kind::ReplicaSet => self.on_replica_set(object, change.of()),
            _ => {}
        }
    }

    /// Stock's marks end where holdfast's go on with its reason.
    fn with_real_mark(&self, object: &Object) -> Object {
        let mut object = object.clone();
        if let (Object::Pod(pod), Policy::Stock) = (&mut object, self.policy)
            && let Some(mark) = &mut Arc::make_mut(pod).status.disruption
        {
            mark.message = mark.message.split("; ").next().unwrap().into();
        }
        object
    }

    fn on_pod(&mut self, object: &Object, (before, after): (Option<&Arc<Pod>>, Option<&Arc<Pod>>)) {
        let (pod, about) = (after.or(before).unwrap(), reference(object));
        if let (None, Some(owner)) = (before, owner_reference(object)) {
            self.event(
                ["controller", ""],
                owner,
                "SuccessfulCreate",
                &format!("Created pod: {}", pod.meta.name()),
            );
        }
        let Some(node) = pod.node.as_deref() else { return };
        if before.is_none_or(|old| old.node.is_none()) {
            let message = format!("Successfully assigned {} to {node}", pod.meta.key);
            self.event(["default-scheduler", ""], about.clone(), "Scheduled", &message);
        }
        let was_removed = after.is_none() && self.removed.swap_remove(pod.uid());
        let has_ended = before.is_some_and(|old| old.is_active()) && after.is_none_or(|new| !new.is_active());
        if has_ended
            && let Some(failure) = pod.status.failure.as_ref().filter(|own| own.reason == well_known::EVICTED)
        {
            self.event(["kubelet", node], about.clone(), "Evicted", &failure.message);
        }
        if has_ended && !was_removed && before.is_some_and(|old| old.is_ready()) && !pod.is_finished() {
            self.event(["kubelet", node], about, "Killing", "Stopping container main");
        }
        if after.is_none() && !was_removed && pod.is_terminating() {
            self.audit(
                [format!("system:node:{node}"), "kubelet/v1.34.3".to_owned()],
                Verb::Delete,
                object,
                200,
            );
        }
    }

    fn on_node(&mut self, object: &Object, (before, after): (Option<&Arc<Node>>, Option<&Arc<Node>>)) {
        let (about, name) = (reference(object), object.meta().name());
        let (Some(before), Some(after)) = (before, after) else {
            if after.is_none() {
                self.audit(credentials("cloud-controller-manager"), Verb::Delete, object, 200);
                self.event(
                    ["cloud-node-lifecycle-controller", ""],
                    about.clone(),
                    "DeletingNode",
                    "Deleting node",
                );
                self.event(["node-controller", ""], about, "RemovingNode", "Removing Node from Controller");
            }
            return;
        };
        let is_cordoned = |node: &Node| node.unschedulable == Some(true);
        if is_cordoned(before) != is_cordoned(after) {
            let reason = if is_cordoned(after) { "NodeNotSchedulable" } else { "NodeSchedulable" };
            self.event(
                ["kubelet", name],
                about.clone().with("uid", name.as_str()),
                reason,
                "Node status has changed",
            );
        }
        let is_going = |node: &Node| node.has_taint(well_known::TO_BE_DELETED);
        if self.policy == Policy::Stock && is_going(after) && !is_going(before) {
            self.event(
                ["cluster-autoscaler", ""],
                about,
                "ScaleDown",
                "marked the node as toBeDeleted/unschedulable",
            );
        }
    }

    fn on_replica_set(
        &mut self,
        object: &Object,
        (before, after): (Option<&Arc<Workload>>, Option<&Arc<Workload>>),
    ) {
        let (Some(after), Some(deployment)) = (after, owner_reference(object)) else { return };
        let (from, to) = (before.map_or(0, |old| old.wanted()), after.wanted());
        if from != to {
            let way = if to > from { "up" } else { "down" };
            let message = format!("Scaled {way} replica set {} from {from} to {to}", after.meta.name());
            self.event(["deployment-controller", ""], deployment, "ScalingReplicaSet", &message);
        }
    }
}
