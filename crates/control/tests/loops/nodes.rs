//! Node lifecycle under slow, lost and crossing requests.

use std::sync::Arc;
use std::time::Duration;

use holdfast_control::EnabledLoops;
use holdfast_model::{Kind, Object, well_known};
use holdfast_protocol::{Action, Input, Reply, Request, Settings};
use holdfast_testkit::objects::*;
use serde_json::{Value, json};

use crate::{Bench, START};

fn lease(node: &str, second: u32) -> Value {
    let lease = object("coordination.k8s.io/v1", "Lease", node).with("metadata.namespace", "kube-node-lease");
    let lease = lease.with("spec.renewTime", format!("2001-01-01T00:00:{second:02}.000000Z"));
    lease.with("metadata.uid", format!("lease-{node}")).with("metadata.resourceVersion", second.to_string())
}

fn known(name: &str) -> Value {
    node(name, "4").label(well_known::BETA_OS, "linux").stored()
}

/// With a node n0 that is always heard from.
fn bench(objects: impl IntoIterator<Item = Value>) -> Bench {
    let objects: Vec<Value> = objects.into_iter().chain([known("n0").ready("True")]).collect();
    let mut bench = Bench::running(
        EnabledLoops { node_lifecycle: true, ..EnabledLoops::default() },
        &objects,
        Settings::default(),
        0,
    );
    let mut steady = converted(&lease("n0", 0));
    if let Object::Lease(lease) = &mut steady {
        Arc::make_mut(lease).is_steady = true;
    }
    bench.tell(Input::Changed(steady));
    bench.tell(Input::Unavailable(Kind::DisruptionLimit));
    bench
}

/// The node's clock is decades off, which must not matter.
fn listening() -> Bench {
    let mut bench = bench([known("n1").ready("True"), lease("n1", 0)]);
    assert!(bench.poll().is_empty() && bench.after(49).is_empty());
    bench
}

#[track_caller]
fn only(requests: Vec<Request>) -> Request {
    let [request] = <[Request; 1]>::try_from(requests).unwrap();
    request
}

#[track_caller]
fn read_after(bench: &mut Bench, seconds: u64) -> Request {
    let read = only(bench.after(seconds));
    assert_eq!((read.target.kind, &read.action), (Kind::Lease, &Action::Verify));
    read
}

fn answer(bench: &mut Bench, request: &Request, reply: Reply) -> Vec<Request> {
    bench.tell(Input::Reply(request.id, reply));
    bench.poll()
}

#[test]
fn a_stalled_watch_declares_no_node_silent() {
    let mut bench = listening();
    let read = read_after(&mut bench, 1);
    assert!(answer(&mut bench, &read, Reply::Outdated).is_empty() && bench.after(49).is_empty());
    let read = read_after(&mut bench, 1);
    assert!(matches!(only(answer(&mut bench, &read, Reply::Done)).action, Action::SetConditions(_)));
}

#[test]
fn a_frozen_api_server_earns_a_whole_grace_period_once_it_answers() {
    let mut bench = listening();
    read_after(&mut bench, 1);
    assert!(bench.after(15).is_empty());
    let read = read_after(&mut bench, 1);
    assert!(answer(&mut bench, &read, Reply::Done).is_empty() && bench.after(49).is_empty());
    read_after(&mut bench, 1);
}

#[test]
fn an_api_server_that_is_always_slow_delays_the_verdict_only_once() {
    let mut bench = listening();
    let read = read_after(&mut bench, 1);
    assert!(bench.after(2).is_empty() && answer(&mut bench, &read, Reply::Done).is_empty());
    let read = read_after(&mut bench, 50);
    assert!(bench.after(2).is_empty());
    assert!(matches!(only(answer(&mut bench, &read, Reply::Done)).action, Action::SetConditions(_)));
}

#[test]
fn a_node_that_never_posted_gets_the_startup_grace_period() {
    let mut bench = bench([known("n1")]);
    assert!(bench.poll().is_empty() && bench.after(59).is_empty());
    let read = only(bench.after(1));
    let Action::SetConditions(conditions) = only(answer(&mut bench, &read, Reply::Done)).action else {
        panic!()
    };
    assert!(
        conditions.len() == 4 && conditions.iter().all(|own| own.detail.reason == "NodeStatusNeverUpdated")
    );
}

fn unreachable_since(time: &str) -> Value {
    let taints = json!([{"key": UNREACHABLE, "effect": "NoSchedule"}, no_execute(UNREACHABLE).with("timeAdded", time)]);
    known("n1").ready("Unknown").with("spec.taints", taints)
}

fn app(name: &str) -> Value {
    pod(name, "1").on("n1").tolerating(UNREACHABLE, Some(10)).with("status.phase", "Running").stored()
}

/// Kubernetes #120256, #135205.
#[test]
fn pods_that_a_crash_left_ready_are_marked_but_not_once_the_node_is_heard_again() {
    let mut bench =
        bench([unreachable_since("2026-01-02T00:00:00Z"), lease("n1", 0), app("app").ready("True")]);
    let mark = only(bench.poll());
    assert_eq!((&mark.action, mark.target.version.as_str()), (&Action::MarkNotReady, "1"));

    // The kubelet is back and has written the pod, so our write can no longer land.
    bench.tell(Input::Changed(converted(&lease("n1", 1))));
    bench.change("app", |_| {});
    assert!(bench.poll().is_empty());
    assert!(bench.after(49).is_empty(), "nor is it evicted while the node's status is awaited");
    assert!(matches!(only(bench.after(1)).action, Action::Mark(Some(_))));
}

#[test]
fn a_pod_is_spared_and_unmarked_if_its_node_recovers_between_the_mark_and_the_delete() {
    let mut bench = bench([unreachable_since("2026-01-02T00:00:00Z"), app("app")]);
    assert!(bench.poll().is_empty());
    let mark = only(bench.after(10));
    bench.grant(&mark);
    bench.tell(Input::Changed(converted(
        &unreachable_since("2026-01-02T00:00:00Z").ready("True").with("metadata.resourceVersion", "2"),
    )));
    let actions: Vec<Action> = bench.poll().into_iter().map(|request| request.action).collect();
    assert!(
        matches!(&actions[..], [Action::ReconcileTaints { taints, .. }, Action::Mark(None)] if taints.is_empty()),
        "{actions:?}"
    );
}

/// Kubernetes #140639.
#[test]
fn a_refused_eviction_is_tried_again_for_ever_with_back_off() {
    let mut bench = bench([unreachable_since("2026-01-02T00:00:00Z"), app("app")]);
    let mut tries = Vec::new();
    for second in 0..300 {
        bench.now = START + Duration::from_secs(second);
        while let Some(request) = bench.poll().pop() {
            if matches!(request.action, Action::Delete(_)) {
                tries.push(second);
                bench.tell(Input::Reply(request.id, Reply::Refused("denied by a webhook".into())));
            } else {
                bench.grant(&request);
            }
        }
    }
    assert_eq!(tries, [10, 11, 13, 17, 25, 41, 73, 133, 193, 253]);
}

#[test]
fn a_process_that_stood_still_over_a_deadline_waits_a_grace_period() {
    let mut bench = bench([unreachable_since("2026-01-02T00:00:00Z"), app("app")]);
    assert!(bench.poll().is_empty() && bench.after(100).is_empty() && bench.after(49).is_empty());
    assert!(matches!(only(bench.after(1)).action, Action::Mark(Some(_))));
}

#[test]
fn what_is_not_understood_evicts_and_cordons_nothing() {
    let later_operator =
        app("app").with("spec.tolerations.0", no_execute("rank").with("operator", "Gt").with("value", "1"));
    let odd_node = known("n1").ready("True").with(
        "spec.taints.0",
        no_execute("rank").with("value", "5").with("timeAdded", "2026-01-02T00:00:00Z"),
    );
    let mut bench = bench([]);
    for value in [odd_node.with("status.allocatable.cpu", "plenty"), later_operator] {
        let (object, problem) = holdfast_codec::from_api(kind_of(&value), &value);
        assert!(problem.is_some());
        bench.tell(Input::Changed(object));
    }
    assert!(bench.poll().is_empty());
}
