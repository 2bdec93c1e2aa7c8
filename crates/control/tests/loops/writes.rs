//! Late, lost and refused writes, and watches that lag or break.

use holdfast_model::{Kind, Phase};
use holdfast_protocol::{Action, Event, EventKind, Input, Reply, Request, Settings};
use holdfast_testkit::objects::*;
use serde_json::Value;

use crate::Bench;

fn bench(objects: Vec<Value>) -> Bench {
    Bench::new(&objects.into_iter().map(Edit::stored).collect::<Vec<_>>(), Settings::default())
}

fn ranked(name: &str, cpu: &str, priority: i32) -> Value {
    pod(name, cpu).with("spec.priority", priority).stored()
}

/// Such as `bind web n1` or `delete old`.
fn told(requests: &[Request]) -> Vec<String> {
    let describe = |Request { target, action, .. }: &Request| {
        let name = &target.key.name;
        match action {
            Action::Bind { node } => format!("bind {name} {node}"),
            Action::SetScheduling { scheduling, .. } => match &scheduling.nominated_node {
                Some(node) => format!("nominate {name} {node}"),
                None => format!("refuse {name}"),
            },
            Action::Mark(mark) => format!("{} {name}", if mark.is_some() { "mark" } else { "unmark" }),
            Action::Delete(_) => format!("delete {name}"),
            Action::Verify => format!("verify {name}"),
            Action::SelectNode { node } => format!("select {name} {node}"),
            other => format!("{other:?}"),
        }
    };
    requests.iter().map(describe).collect()
}

const NOTHING: [&str; 0] = [];

#[test]
fn an_unanswered_binding_keeps_its_room_and_is_read_before_it_is_sent_again() {
    let bench = &mut bench(vec![node("n1", "1"), pod("first", "1")]);
    assert_eq!(told(&bench.poll()), ["bind first n1"]);
    bench.add(&pod("second", "1").stored());
    assert_eq!(told(&bench.settle()), ["refuse second"]);
    assert_eq!(told(&bench.after(14)), NOTHING);

    let check = bench.after(1);
    assert_eq!(told(&check), ["verify first"]);
    bench.tell(Input::Reply(check[0].id, Reply::Done));
    assert!(told(&bench.settle()).iter().all(|request| !request.starts_with("bind")));
    assert_eq!(told(&bench.after(1)), ["bind first n1"]);
}

#[test]
fn a_write_that_landed_unseen_is_never_sent_again() {
    let bench = &mut bench(vec![node("n1", "1"), pod("first", "1")]);
    bench.poll();
    let check = bench.after(15);
    bench.tell(Input::Reply(check[0].id, Reply::Outdated));
    assert_eq!(told(&bench.after(3600)), NOTHING);
}

#[test]
fn a_pod_first_seen_bound_when_it_has_finished_gives_its_room_back() {
    let bench = &mut bench(vec![node("n1", "1"), pod("quick", "1"), pod("waiting", "1")]);
    let requests = bench.poll();
    bench.grant(&requests[1]);
    bench.change("quick", |pod| (pod.node, pod.status.phase) = (Some("n1".into()), Phase::Succeeded));
    assert_eq!(told(&bench.poll()), ["bind waiting n1"]);
}

#[test]
fn a_claim_that_the_provisioner_hands_back_is_tried_elsewhere_after_a_pause() {
    let data = claim("data", "fast", "1Gi");
    let bench = &mut bench(vec![
        node("n1", "1"),
        late_storage_class("fast", "disk.test"),
        data.clone(),
        pod("db", "1").claiming("data"),
    ]);
    let requests = bench.poll();
    assert_eq!(told(&requests)[0], "select data n1");
    bench.grant(&requests[1]);
    bench.tell(Input::Changed(converted(&node("n2", "8").stored())));
    bench.tell(Input::Changed(converted(&data.stored().with("metadata.resourceVersion", "3"))));
    assert_eq!(told(&bench.poll()), NOTHING);
    assert_eq!(told(&bench.after(1))[0], "select data n2");
}

#[test]
fn no_more_than_64_requests_are_in_flight() {
    let pods = (0..100).map(|number| pod(&format!("pod-{number}"), "1m"));
    let bench = &mut bench(pods.chain([node("n1", "1")]).collect());
    let first = bench.poll();
    assert_eq!((first.len(), bench.poll().len()), (64, 0));
    first[..10].iter().for_each(|request| bench.tell(Input::Reply(request.id, Reply::Done)));
    assert_eq!(bench.poll().len(), 10);
}

#[test]
fn an_unchanged_cluster_needs_no_wake_up() {
    let bench = &mut bench(vec![node("n1", "1"), pod("big", "2")]);
    bench.settle();
    assert_eq!((told(&bench.after(300)).len(), bench.wake_at), (0, None));
}

/// Kubernetes issue 141694.
#[test]
fn one_decision_and_one_delete_however_late_the_removal_is_seen() {
    let bench =
        &mut bench(vec![node("n1", "2"), ranked("v", "2", 0).on("n1").grace(0), ranked("p", "2", 100)]);
    for expected in ["nominate p n1", "mark v"] {
        let requests = bench.poll();
        assert_eq!(told(&requests), [expected]);
        bench.grant(&requests[0]);
    }
    let delete = bench.poll();
    assert_eq!(told(&delete), ["delete v"]);
    bench.tell(Input::Reply(delete[0].id, Reply::Done));
    // Something wakes the preemptor while the view still has its victim.
    bench.tell(Input::Changed(converted(
        &node("n1", "2").label("new", "label").stored().with("metadata.resourceVersion", "2"),
    )));
    assert_eq!(told(&bench.settle()), NOTHING);

    let check = bench.after(20);
    bench.tell(Input::Reply(check[0].id, Reply::Outdated));
    assert_eq!(told(&bench.after(1000)), NOTHING);
    bench.remove("v");
    assert_eq!(told(&bench.poll()), ["bind p n1"]);
}

#[test]
fn a_marked_victim_is_spared_when_its_preemptor_goes_away() {
    let bench = &mut bench(vec![node("n1", "2"), ranked("v", "2", 0).on("n1"), ranked("p", "2", 100)]);
    let nomination = bench.poll();
    bench.grant(&nomination[0]);
    let mark = bench.poll();
    bench.remove("p");
    bench.grant(&mark[0]);
    assert_eq!(told(&bench.poll()), ["unmark v"]);
    // That write meets a conflict.
    bench.change("v", |_| {});
    assert_eq!(told(&bench.settle()), ["unmark v"]);
}

#[test]
fn nobody_dies_while_a_watch_is_down_nor_for_what_was_decided_before() {
    let bench = &mut bench(vec![node("n1", "2"), ranked("v", "2", 0).on("n1"), ranked("p", "2", 100)]);
    let nomination = bench.poll();
    bench.tell(Input::WatchDown(Kind::Node));
    bench.grant(&nomination[0]);
    assert_eq!(told(&bench.after(60)), NOTHING);
    bench.tell(Input::Listed(
        Kind::Node,
        [node("n1", "2"), node("n2", "2")].map(|node| converted(&node.stored())).into(),
    ));
    assert_eq!(told(&bench.settle()), ["bind p n2"]);
}

#[test]
fn a_victim_that_cannot_be_deleted_is_passed_over_after_five_tries() {
    let bench = &mut bench(vec![
        node("n1", "1"),
        node("n2", "1"),
        ranked("guarded", "1", 0).on("n1"),
        ranked("other", "1", 1).on("n2"),
        ranked("p", "1", 100),
    ]);
    let mut deletes = Vec::new();
    for _ in 0..120 {
        for request in bench.after(1) {
            if let Action::Delete(_) = request.action {
                deletes.push(request.target.key.name.clone());
            }
            match (&request.action, request.target.key.name.as_str()) {
                (Action::Delete(_), "guarded") => {
                    bench.tell(Input::Reply(request.id, Reply::Refused("denied by a webhook".into())))
                }
                _ => bench.grant(&request),
            }
        }
    }
    assert_eq!(deletes, ["guarded", "guarded", "guarded", "guarded", "guarded", "other"]);
}

#[test]
fn a_delete_with_no_reply_gets_an_event_only_if_the_pod_went_and_the_event_says_so() {
    for has_landed in [false, true] {
        let bench = &mut bench(vec![node("n1", "1"), ranked("v", "1", 0).on("n1"), ranked("p", "1", 100)]);
        let delete = loop {
            match bench.poll().remove(0) {
                delete @ Request { action: Action::Delete(_), .. } => break delete,
                request => bench.grant(&request),
            }
        };
        bench.tell(Input::Reply(delete.id, Reply::Unknown));
        if has_landed {
            bench.remove("v");
        }
        bench.after(60);
        let told = bench.events.iter().filter(|event| event.kind == EventKind::Preempted);
        let doubts: Vec<bool> = told.map(|event| event.note.ends_with(Event::REPLY_LOST)).collect();
        assert_eq!(doubts, vec![true; usize::from(has_landed)]);
    }
}

/// Kubernetes issue 130429, from the side whose pod is the victim.
#[test]
fn another_schedulers_nomination_holds_its_room() {
    let theirs =
        ranked("p", "1", 100).with("spec.schedulerName", "other").with("status.nominatedNodeName", "n1");
    let bench = &mut bench(vec![node("n1", "1"), theirs, ranked("replacement", "1", 0)]);
    assert_eq!(told(&bench.settle()), ["refuse replacement"]);
    assert!(
        bench.pods["replacement"]
            .scheduling
            .unscheduled
            .as_ref()
            .unwrap()
            .message
            .contains("room held for another pod")
    );
    bench.change("p", |pod| pod.scheduling.nominated_node = None);
    assert_eq!(told(&bench.settle()), ["bind replacement n1"]);
}

#[test]
fn a_victim_is_spared_if_another_schedulers_pod_comes_to_want_its_room_before_it_is_deleted() {
    let bench = &mut bench(vec![node("n1", "1"), ranked("v", "1", 0).on("n1"), ranked("p", "1", 100)]);
    let nomination = bench.poll();
    assert_eq!(told(&nomination), ["nominate p n1"]);
    bench.grant(&nomination[0]);
    bench.add(&ranked("theirs", "1", 0).with("spec.schedulerName", "other"));
    assert_eq!(told(&bench.settle()), NOTHING);
    assert_eq!(told(&bench.after(1)), ["refuse p"]);
}

/// The same issue, from the side of the preemptor.
#[test]
fn a_pod_whose_room_another_scheduler_keeps_taking_stops_preempting() {
    let theirs =
        |round: u32| ranked(&format!("l{round}"), "1", 0).with("spec.schedulerName", "other").on("n1");
    let bench = &mut bench(vec![node("n1", "1"), theirs(0), ranked("p", "1", 100)]);
    let mut deletes = 0;
    for round in 0..10 {
        deletes +=
            bench.settle().iter().filter(|request| matches!(request.action, Action::Delete(_))).count();
        bench.remove(&format!("l{round}"));
        bench.add(&theirs(round + 1));
    }
    let recorded = &bench.pods["p"].scheduling;
    assert_eq!((deletes, &recorded.nominated_node), (3, &None));
    assert_eq!(recorded.lost_rooms.as_ref().unwrap().to_string(), "v1:3:other");
}
