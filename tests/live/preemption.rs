//! Preemption on a real API server, with the stock workload controllers and beside the stock scheduler.

use holdfast_model::Kind;
use holdfast_testkit::objects::*;
use holdfast_testkit::{Client, ControlPlane, Kubelet, eventually, linger, wait_until};
use serde_json::{Value, json};

use crate::{bound_node, condition, holdfast, told};

const OURS: &str = "holdfast";
const STOCK: &str = "default-scheduler";

fn served_by(scheduler: &str, pod: Value) -> Value {
    pod.with("spec.schedulerName", scheduler).grace(2)
}

fn apps(pods: &[Value]) -> Vec<&str> {
    let mut apps: Vec<&str> =
        pods.iter().map(|pod| pod["metadata"]["labels"]["app"].as_str().unwrap_or(name_of(pod))).collect();
    apps.sort_unstable();
    apps
}

fn pod_of(api: &Client, app: &str) -> Value {
    eventually("the pod exists", || {
        api.list(Kind::Pod).into_iter().find(|pod| pod["metadata"]["labels"]["app"] == app)
    })
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn incident_a_takes_nine_victims_once_each_even_across_a_kill() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    api.create_all(&[1, 2, 3, 4].map(priority_class));
    api.create(&node("n1", "8"));
    let (_controllers, kubelet, scheduler) =
        (plane.stock_controllers("deployment,replicaset"), Kubelet::start(api), holdfast(&plane));
    // The victims leave one by one, which gives their replacements every chance to slip in.
    let lab = |number: i32, replicas, cpu| {
        let pod = served_by(OURS, pod(&format!("lab1-{number}"), cpu)).uses("cpu", cpu).priority(number);
        deployment(replicas, &pod.grace(if number == 1 { 2 } else { 8 }))
    };
    api.create_all(&[lab(1, 5, "400m"), lab(2, 4, "500m"), lab(3, 4, "950m")]);
    wait_until("the node is full", || kubelet.started().len() == 13);

    api.create(&lab(4, 1, "4000m"));
    let preemptor = told(api, &pod_of(api, "lab1-4"), "nominated for n1");
    assert_eq!(
        (&preemptor["status"]["nominatedNodeName"], &condition(&preemptor, "PodScheduled")["reason"]),
        (&json!("n1"), &json!("Unschedulable"))
    );
    // A kill would lose the events that are still on their way.
    for (reason, count) in [("Scheduled", 13), ("Preempted", 9), ("FailedScheduling", 10)] {
        wait_until(&format!("there are {count} {reason} events"), || api.events(reason).len() >= count);
    }
    drop(scheduler);
    let _scheduler = holdfast(&plane);
    assert_eq!(bound_node(api, &preemptor), "n1");
    linger(3);

    let victims = kubelet.terminated();
    assert_eq!(apps(&victims), [["lab1-1"; 5].as_slice(), &["lab1-2"; 4]].concat());
    for mark in victims.iter().map(|victim| condition(victim, "DisruptionTarget")) {
        assert_eq!((&mark["status"], &mark["reason"]), (&json!("True"), &json!("PreemptionByScheduler")));
        let message = mark["message"].as_str().unwrap();
        assert!(
            message.starts_with("holdfast: preempting") && message.contains(name_of(&preemptor)),
            "{message}"
        );
    }
    assert!(
        api.events("Preempted").iter().all(|event| event["related"]["uid"] == preemptor["metadata"]["uid"])
    );
    assert_eq!(kubelet.started().len(), 14, "no replacement may ever run");
    let pending: Vec<Value> =
        api.list(Kind::Pod).into_iter().filter(|pod| pod["spec"]["nodeName"].is_null()).collect();
    assert_eq!(apps(&pending), apps(&victims));
    pending.iter().for_each(|pod| drop(told(api, pod, "0/1 nodes are available: 1 Insufficient cpu.")));
}

/// A cluster in which stock takes other victims than it should.
struct Case {
    name: &'static str,
    nodes: Vec<Value>,
    /// Oldest first.
    residents: Vec<Value>,
    prepare: fn(&Client),
    preemptors: Vec<Value>,
    right: &'static [&'static str],
    stock: &'static [&'static str],
}

fn cases() -> [Case; 4] {
    let web = |name: &str, node| pod(name, "2").label("app", "web").priority(1).on(node);
    [
        Case {
            name: "one large victim or four small",
            nodes: vec![node("n1", "8")],
            residents: [("large", "4"), ("s1", "1"), ("s2", "1"), ("s3", "1"), ("s4", "1")]
                .map(|(name, cpu)| pod(name, cpu).on("n1"))
                .into(),
            prepare: |_| {},
            preemptors: vec![pod("p", "4").priority(100)],
            right: &["large"],
            stock: &["s1", "s2", "s3", "s4"],
        },
        Case {
            name: "a pod of equal priority is leaving",
            nodes: vec![node("n1", "2")],
            residents: vec![pod("old", "700m").priority(100).on("n1"), pod("bystander", "1080m").on("n1")],
            prepare: |api| drop(api.delete(&pod("old", ""), Some(5)).unwrap()),
            preemptors: vec![pod("new", "700m").priority(100).pinned_to("n1")],
            right: &[],
            stock: &["bystander"],
        },
        Case {
            name: "two preemptors and one disruption allowed",
            nodes: ["n1", "n2", "n3"].map(|name| node(name, "2")).into(),
            residents: vec![web("web-1", "n1"), web("web-2", "n2"), pod("batch", "2").priority(5).on("n3")],
            // No controller refreshes this status, as if both preemptors came before it could.
            prepare: |api| {
                let status = json!({"observedGeneration": 1, "disruptionsAllowed": 1, "currentHealthy": 2, "desiredHealthy": 1, "expectedPods": 2});
                api.create(&budget("web", "maxUnavailable", 1).with("status", status));
            },
            preemptors: vec![pod("p1", "2").priority(100), pod("p2", "2").priority(100)],
            right: &["batch", "web"],
            stock: &["web", "web"],
        },
        Case {
            name: "one victim could move and the other not",
            nodes: vec![node("n1", "2"), node("n2", "1")],
            residents: vec![
                pod("movable", "1").on("n1").owned_by("ReplicaSet", "movable"),
                pod("daemon", "1").on("n1").pinned_to("n1").owned_by("DaemonSet", "daemon"),
            ],
            prepare: |_| {},
            preemptors: vec![pod("p", "1").priority(100).pinned_to("n1")],
            right: &["movable"],
            stock: &["daemon"],
        },
    ]
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn four_cases_that_the_stock_scheduler_gets_wrong() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    api.create_all(&[1, 5, 100].map(priority_class));
    for case in cases() {
        for (scheduler, expected) in [(OURS, case.right), (STOCK, case.stock)] {
            api.create_all(&case.nodes);
            for (age, resident) in case.residents.iter().enumerate() {
                let status = json!({"phase": "Running", "startTime": format!("2020-01-0{}T00:00:00Z", age + 1), "conditions": [{"type": "Ready", "status": "True"}]});
                api.create(&served_by(scheduler, resident.clone()).with("status", status));
            }
            (case.prepare)(api);
            let preemptors: Vec<Value> =
                case.preemptors.iter().map(|pod| api.create(&served_by(scheduler, pod.clone()))).collect();
            let process = if scheduler == OURS { holdfast(&plane) } else { plane.stock_scheduler() };
            // Nothing stops until every preemptor has its answer.
            wait_until("all are nominated", || {
                preemptors.iter().all(|pod| api.get(pod)["status"]["nominatedNodeName"].is_string())
            });
            linger(1);
            let kubelet = Kubelet::start(api);
            preemptors.iter().for_each(|pod| drop(bound_node(api, pod)));

            let mut victims = kubelet.terminated();
            victims.retain(|pod| !condition(pod, "DisruptionTarget").is_null());
            assert_eq!(apps(&victims), expected, "{}, with {scheduler}", case.name);
            drop((process, kubelet));
            [Kind::Pod, Kind::Node, Kind::PodDisruptionBudget].into_iter().for_each(|kind| api.clear(kind));
        }
    }
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn beside_the_stock_scheduler_victims_die_only_once_their_replacements_can_go_elsewhere() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    api.create_all(&[priority_class(100), node("n1", "4")]);
    let _processes = (plane.stock_controllers("replicaset"), plane.stock_scheduler(), holdfast(&plane));
    let kubelet = Kubelet::start(api);
    // The API rounds a pod's end down to the second, and the pretend kubelet goes by that.
    for (name, grace) in [("quick", 2), ("slow", 5)] {
        api.create(&workload("ReplicaSet", &pod(name, "2").grace(grace)));
    }
    wait_until("the node is full", || kubelet.started().len() == 2);

    let preemptor = api.create(&served_by(OURS, pod("preemptor", "4")).priority(100));
    told(api, &preemptor, "default-scheduler could give the victims' room to the replacement of");
    api.create(&node("n2", "2"));
    linger(3);
    assert_eq!(apps(&kubelet.terminated()), [""; 0]);

    api.create(&node("n3", "2"));
    assert_eq!(bound_node(api, &preemptor), "n1");
    wait_until("all three run", || kubelet.started().len() == 5);
    assert_eq!(apps(&kubelet.terminated()), ["quick", "slow"]);
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn beside_the_stock_scheduler_a_later_pod_does_not_get_the_victims_room() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    let n1 = node("n1", "4");
    api.create_all(&[priority_class(100), n1.clone()]);
    let _processes = (plane.stock_scheduler(), holdfast(&plane));
    let kubelet = Kubelet::start(api);
    for (name, grace) in [("quick", 2), ("slow", 8)] {
        api.create(&served_by(STOCK, pod(name, "2")).grace(grace));
    }
    wait_until("the node is full", || kubelet.started().len() == 2);

    let preemptor = api.create(&served_by(OURS, pod("preemptor", "4")).priority(100));
    wait_until("the first victim is gone", || !kubelet.terminated().is_empty());
    let late = api.create(&served_by(STOCK, pod("late", "2")));
    assert_eq!(bound_node(api, &preemptor), "n1");
    wait_until("the taint is lifted", || api.get(&n1)["spec"]["taints"].is_null());
    assert_eq!(api.get(&late)["spec"]["nodeName"], Value::Null);
    assert_eq!(apps(&kubelet.terminated()), ["quick", "slow"]);
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn beside_the_stock_scheduler_no_preemption_goes_on_for_ever() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    api.create_all(&[priority_class(100), node("n1", "1")]);
    let processes = (plane.stock_controllers("replicaset"), plane.stock_scheduler(), holdfast(&plane));

    // Stock preempts for its pod, and we keep the replacement out of the room.
    let kubelet = Kubelet::start(api);
    api.create(&workload("ReplicaSet", &served_by(OURS, pod("ours", "1"))));
    wait_until("our pod runs", || kubelet.started().len() == 1);
    let theirs = api.create(&served_by(STOCK, pod("theirs", "1")).priority(100));
    assert_eq!(bound_node(api, &theirs), "n1");
    assert_eq!(apps(&kubelet.terminated()), ["ours"]);
    drop(kubelet);
    [Kind::ReplicaSet, Kind::Pod].into_iter().for_each(|kind| api.clear(kind));

    // We preempt for ours. A pod that comes only afterwards cannot be foreseen, and the test binds one
    // every time, as the victim is still leaving.
    let kubelet = Kubelet::start(api);
    let intruder =
        |round: u32| api.create(&served_by(STOCK, pod(&format!("intruder-{round}"), "1")).on("n1").grace(30));
    let mut victim = intruder(0);
    let preemptor = api.create(&served_by(OURS, pod("preemptor", "1")).priority(100));
    for round in 1..=3 {
        wait_until("the victim is terminating", || {
            api.get(&victim)["metadata"]["deletionTimestamp"].is_string()
        });
        victim = intruder(round);
    }
    let preemptor =
        told(api, &preemptor, "3 times its victims' room went to pods of scheduler default-scheduler");
    assert_eq!(preemptor["metadata"]["annotations"]["holdfast.dev/lost-rooms"], "v1:3:default-scheduler");
    assert_eq!(preemptor["status"]["nominatedNodeName"], Value::Null);
    drop(processes);
    let _restarted = holdfast(&plane);
    linger(5);
    assert_eq!(apps(&kubelet.terminated()), ["intruder-0", "intruder-1", "intruder-2"]);
}
