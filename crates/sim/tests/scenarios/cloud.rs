//! The simulated cloud itself, with a puppet in the autoscaler's place.

use std::time::Duration;

use holdfast_model::autoscaler::ConfigMap;
use holdfast_model::{Kind, Node};
use holdfast_protocol::cloud::{CloudAction, CloudReply, InstanceState};
use holdfast_protocol::{Certainty, Reply};
use holdfast_sim::{Ending, Faults, Report};
use holdfast_testkit::objects::*;
use serde_json::{Value, json};

use crate::puppet::{Move, instance};
use crate::{Outcome, Play};

pub(crate) fn workers(size: usize) -> Value {
    node_group("workers", 0, 6, size)
}

pub(crate) fn over_two_zones(size: usize) -> Value {
    workers(size).with("spec.zones", json!(["a", "b"])).with("spec.zoneRebalance", true)
}

fn grow(to: usize) -> Move {
    Move::Call(CloudAction::Grow { to })
}

/// Each node as `NUMBER` or `NUMBER:ZONE`.
fn layout(report: &Report) -> String {
    let nodes = report.nodes.iter().map(|node| {
        let zone = node.zone.as_ref().map(|zone| format!(":{zone}")).unwrap_or_default();
        format!("{}{zone}", node.name.trim_start_matches("workers-"))
    });
    nodes.collect::<Vec<_>>().join(" ")
}

/// Each node that was removed, with its second and its cause.
fn losses(report: &Report) -> Vec<(u64, &str, &str)> {
    let nodes = report.disruptions.iter().filter(|own| own.subject.kind == Kind::Node);
    let brief =
        nodes.map(|own| (own.at.since(report.began).as_secs(), &own.subject.key.name, own.attribution.cause));
    brief.map(|(second, name, cause)| (second, name.as_str(), cause.name())).collect()
}

fn terminating(mut play: Play, time: &str, node: &str, reason: &str) -> Play {
    play.steps.push(json!({"at": time, "terminate": format!("node/{node}"), "reason": reason}));
    play
}

#[test]
fn an_instance_is_launched_in_a_zone_that_has_fewest_and_joins_at_its_boot_time() {
    let play = Play::of([workers(1).with("spec.zones", json!(["a", "b", "c"])).with("spec.bootTime", "90s")]);
    let moves = [("10s", grow(5)), ("20s", grow(3)), ("30s", grow(7))];
    assert_eq!(layout(&play.clone().until("100s").with_puppet(&moves).0), "1:a");

    let (report, heard) = play.until("101s").with_puppet(&moves);
    assert_eq!(layout(&report), "1:a 2:b 3:c 4:a 5:b");
    assert!(report.nodes.iter().all(|node| node.ready && node.group.as_deref() == Some("workers")));
    assert!(matches!(heard.cloud_replies[..], [CloudReply::Done, CloudReply::Done, CloudReply::Refused(_)]));
    assert_eq!(report.scale_ups.iter().map(|own| own.added).collect::<Vec<_>>(), [4]);
    let of_nodes = report.cluster.all::<Node>().map(|node| node.provider_id.clone().unwrap());
    assert!(of_nodes.eq(heard.group_at(101).instances.iter().map(|own| own.provider_id.clone())));
}

#[test]
fn a_machine_that_is_taken_loses_its_pods_and_is_replaced_under_a_new_name() {
    let play = Play::of([workers(1), deployment(1, &pod("web", "3"))])
        .at("1m", "terminate", "node/workers-1")
        .at("70s", "recover", "node/workers-1");
    let at = |time| play.clone().until(time).with_puppet(&[]).0;
    assert_eq!((layout(&at("89s")).as_str(), layout(&at("91s")).as_str()), ("1", ""));
    assert_eq!(at("92s").pending(), "web");

    let report = at("125s");
    assert_eq!((layout(&report).as_str(), report.running().as_str()), ("2", "web"));
    assert_eq!((losses(&report), report.times()), (vec![(60, "workers-1", "cloud")], vec![60, 60]));
    let lost = &report.disruptions[1].attribution;
    assert_eq!(lost.cause.name(), "node-lost");
    assert_eq!(
        lost.why,
        "its node workers-1 was lost: the cloud's group workers terminated its machine for a Spot interruption"
    );
    assert_eq!(report.scale_ups, []);
}

#[test]
fn a_node_in_no_group_is_not_replaced() {
    let play = Play::of([node("n1", "4"), pod("app", "1").on("n1")]);
    let report = terminating(play, "1m", "n1", "health-check").run();
    assert_eq!((losses(&report), report.died_of("node-lost")), (vec![(60, "n1", "cloud")], "app".into()));
    assert!(report.nodes.is_empty() && report.disruptions[0].attribution.why.ends_with("a health check"));
}

#[test]
fn the_cloud_goes_on_while_the_api_server_is_down() {
    let play =
        Play::of([workers(1)]).at("10s", "fail", "api-server").at("20s", "terminate", "node/workers-1");
    assert_eq!(layout(&play.clone().until("5m").with_puppet(&[]).0), "1");
    let (report, heard) = play.at("5m", "recover", "api-server").with_puppet(&[]);
    assert_eq!((layout(&report), losses(&report)), ("2".into(), vec![(20, "workers-1", "cloud")]));
    assert_eq!(heard.group_at(31).departures.len(), 1);
}

#[test]
fn a_lower_target_costs_the_oldest_of_the_fullest_zone() {
    let play = Play::of([workers(5).with("spec.zones", json!(["a", "b", "b"]))]);
    let (report, _) = play.scale("1m", "nodegroup/workers", 3).with_puppet(&[]);
    assert_eq!(losses(&report), [(60, "workers-2", "cloud"), (60, "workers-1", "cloud")]);
    assert!(report.disruptions[0].attribution.why.contains("lowered its desired capacity"));
}

#[test]
fn a_termination_lowers_the_target_once_and_is_refused_at_the_minimum() {
    let play = Play::of([node_group("workers", 1, 3, 2)]);
    let moves = [
        ("10m", Move::Taint("workers-2")),
        ("11m", Move::Terminate("workers-2")),
        ("11m10s", Move::Terminate("workers-2")),
        ("12m", Move::Terminate("workers-1")),
    ];
    let (report, heard) = play.with_puppet(&moves);
    assert!(matches!(
        heard.cloud_replies[..],
        [CloudReply::Done, CloudReply::AlreadyLeaving, CloudReply::Refused(_)]
    ));
    assert_eq!((report.groups[0].target, losses(&report)), (1, vec![(660, "workers-2", "scale-down")]));

    let signed = |report: Report| report.disruptions[0].attribution.clone();
    let (ours, stocks) = (signed(report), signed(play.under_stock().with_puppet(&moves).0));
    assert_eq!((ours.actor.as_str(), ours.certainty), ("holdfast/autoscaler", Certainty::Decided));
    assert_eq!((stocks.actor.as_str(), stocks.certainty), ("cluster-autoscaler", Certainty::Observed));
    assert_eq!(ours.why, "a test says so");
}

#[test]
fn an_instance_that_lingers_in_the_listing_can_lower_the_target_again() {
    let group = workers(3).with("spec.neverRegister", json!(["workers-3"])).with("spec.lingersFor", "2m");
    let moves = ["1m", "2m", "4m"].map(|at| (at, Move::Terminate("workers-3")));
    let (report, heard) = Play::of([group]).with_puppet(&moves);
    assert_eq!((report.groups[0].target, losses(&report)), (1, vec![(120, "workers-1", "cloud")]));
    let listed = heard.group_at(100);
    assert_eq!((listed.target, &listed.instances[2].state), (2, &InstanceState::Running));
    assert_eq!(listed.departures, []);
}

#[test]
fn a_stale_listing_shows_the_past() {
    let (_, heard) = Play::of([workers(1).with("spec.staleFor", "1m")]).with_puppet(&[("15s", grow(2))]);
    assert_eq!((heard.group_at(79).target, heard.group_at(80).target), (1, 2));
}

#[test]
fn uneven_zones_get_a_launch_and_then_a_termination() {
    let play = Play::of([over_two_zones(4)]);
    let removals = [("11m", Move::Terminate("workers-2")), ("12m", Move::Terminate("workers-4"))];
    let (report, heard) = play.with_puppet(&removals);
    assert_eq!(
        (layout(&report).as_str(), losses(&report)[2]),
        ("3:a 5:b", (810, "workers-1", "zone-rebalance"))
    );
    assert!(report.disruptions[2].attribution.why.ends_with("1m30s after the scale-down of workers-4"));
    let surplus = heard.group_at(800);
    assert_eq!((surplus.target, surplus.instances.iter().filter(|own| !own.is_leaving()).count()), (2, 3));

    let [first, second] = removals;
    let (report, heard) =
        play.with_puppet(&[("1s", Move::Call(CloudAction::SuspendRebalancing)), first, second]);
    assert_eq!((layout(&report).as_str(), heard.group_at(20).rebalances), ("1:a 3:a", false));
}

#[test]
fn rebalancing_may_exceed_the_maximum_and_goes_on_until_the_zones_are_even() {
    let group = node_group("workers", 0, 4, 4).with("spec.zoneRebalance", true);
    let (before, after) = (json!(["a"]), json!(["a", "b"]));
    let play = Play::of([group.clone().with("spec.zones", before)]).at(
        "1m",
        "apply",
        group.with("spec.zones", after),
    );
    let (report, _) = play.with_puppet(&[]);
    assert_eq!((layout(&report).as_str(), report.times()), ("3:a 4:a 5:b 6:b", vec![150, 240]));
    assert_eq!(report.breaches, []);
}

#[test]
fn a_launch_fails_without_capacity_and_is_tried_again() {
    let with_capacity = |capacity: u32| workers(1).with("spec.capacity", capacity);
    let play = Play::of([with_capacity(2)]);
    let (report, heard) = play.with_puppet(&[("10s", grow(3))]);
    assert_eq!((report.groups[0].target, layout(&report).as_str()), (3, "1 2"));
    assert!(matches!(report.ending, Ending::Settled(at) if at.as_secs() == 70));
    assert_eq!(heard.group_at(20).launch_failure.as_ref().unwrap().0.since(report.began).as_secs(), 10);

    let (report, heard) = play.at("5m", "apply", with_capacity(3)).with_puppet(&[("10s", grow(3))]);
    assert_eq!((heard.group_at(310).instances.len(), heard.group_at(320).instances.len()), (2, 3));
    assert_eq!(layout(&report), "1 2 3");
}

#[test]
fn an_instance_may_never_register() {
    let (report, _) = Play::of([workers(1).with("spec.neverRegister", true)]).with_puppet(&[("1s", grow(2))]);
    assert_eq!((layout(&report).as_str(), report.groups[0].instances.len()), ("1", 2));
}

#[test]
fn a_hook_holds_a_machine_until_it_is_completed_or_times_out() {
    let group =
        workers(1).with("spec.terminationHook", json!({"heartbeatTimeout": "5m", "totalTimeout": "8m"}));
    let times = |reason, moves: &[(&str, Move)]| {
        let play = Play::of([group.clone(), pod("app", "1").on("workers-1")]);
        terminating(play, "1m", "workers-1", reason).with_puppet(moves).0.times()
    };
    let (hook, instance) = ("drain", instance("workers-1"));
    let alive = Move::Call(CloudAction::KeepHookAlive { hook: hook.into(), instance: instance.clone() });
    let complete = Move::Call(CloudAction::CompleteHook { hook: hook.into(), instance });
    assert_eq!(times("instance-refresh", &[]), [60, 360]);
    assert_eq!(times("instance-refresh", &[("2m", alive.clone())]), [60, 420]);
    assert_eq!(times("instance-refresh", &[("5m", alive.clone())]), [60, 540]);
    assert_eq!(times("instance-refresh", &[("2m", complete)]), [60, 120]);
    assert_eq!(times("spot", &[("2m", alive)]), [60, 180]);
}

#[test]
fn surveys_come_at_a_start_after_a_change_and_on_request_only() {
    let play = Play::of([workers(1)])
        .at("63s", "fail", "cloud")
        .at("2m5s", "recover", "cloud")
        .at("1h", "restart", "autoscaler")
        .until("30d");
    let (report, heard) = play.with_puppet(&[("33s", Move::CloudSnapshot), ("90s", grow(2))]);
    let surveys: Vec<_> = heard.surveys.iter().map(|(at, snapshot)| (*at, snapshot.groups.is_ok())).collect();
    assert_eq!(surveys, [(0, true), (33, true), (70, false), (130, true), (3601, true)]);
    assert!(matches!(heard.cloud_replies[..], [CloudReply::Busy(_)]) && report.scale_ups.is_empty());
}

#[test]
fn a_lost_call_does_nothing_and_a_lost_reply_hides_what_was_done() {
    let target_under = |faults| {
        let mut play = Play::of([workers(1)]).until("5m");
        play.options.faults = faults;
        let (report, heard) = play.with_puppet(&[("1s", grow(2))]);
        assert_eq!(heard.cloud_replies, []);
        report.groups[0].target
    };
    assert_eq!(target_under(Faults { lost_requests: 1.0, ..Faults::default() }), 1);
    assert_eq!(target_under(Faults { lost_replies: 1.0, ..Faults::default() }), 2);
}

#[test]
fn a_fresh_read_shows_a_pod_that_a_late_watch_hides() {
    let mut play = Play::of([workers(1)]).at("1m", "apply", pod("app", "1").on("workers-1"));
    play.options.faults.pod_lag = Duration::from_secs(10);
    let moves = [
        ("59s", Move::Confirm("workers-1")),
        ("65s", Move::Confirm("workers-1")),
        ("69s", Move::Evict("app")),
    ];
    let (report, heard) = play.with_puppet(&moves);
    assert_eq!((heard.replies, report.running()), (vec![Reply::Done, Reply::Outdated], "app".into()));
}

#[test]
fn an_eviction_can_shorten_the_grace_period() {
    let play = Play::of([workers(1), pod("app", "1").grace(600).on("workers-1")]);
    let rescue = [("10s", Move::Rescue("app", Duration::from_secs(20)))];
    let pods_at = |time| play.clone().until(time).with_puppet(&rescue).0.pods.len();
    assert_eq!((pods_at("30s"), pods_at("31s")), (1, 0));
}

#[test]
fn a_step_can_create_a_group_and_resize_one_that_has_no_bounds() {
    let fixed = |size: u32| {
        workers(0).with("spec", json!({"size": size, "template": workers(0)["spec"]["template"]}))
    };
    let play = Play::of([node("workers-2", "1")]).at("1m", "apply", fixed(1)).at("5m", "apply", fixed(2));
    let report = play.run();
    assert_eq!(report.groups[0].instances, ["workers-1", "workers-3"]);
    assert_eq!(report.nodes.iter().map(|node| node.group.is_some()).collect::<Vec<_>>(), [true, false, true]);
    assert!(report.cluster.all::<Node>().all(|node| node.provider_id.is_some() && node.note.is_none()));
}

#[test]
fn of_config_maps_only_the_autoscalers_are_read() {
    let priorities = object("v1", "ConfigMap", ConfigMap::PRIORITIES).with("data.priorities", "10: ['.*']");
    let rightly_placed = priorities.clone().with("metadata.namespace", "kube-system");
    let report = |map| Play::of([workers(1), object("v1", "ConfigMap", "settings"), map]).with_puppet(&[]).0;
    let misplaced = "it is in namespace default, and the autoscaler reads only those in kube-system";
    assert!(report(priorities).assumes(misplaced));
    let report = report(rightly_placed);
    assert!(report.assumes("taken to play no part: 1 ConfigMap") && !report.assumes("reads only"));
}

#[test]
fn expectations_count_a_groups_nodes() {
    let expect = json!([
        {"of": "nodegroup/workers", "nodes": 2, "nodesRemoved": 1, "nodesAdded": 0, "running": 1},
        {"nodes": 3, "nodesRemoved": 1, "cause": "zone-rebalance"},
    ]);
    let steps = json!([{"at": "1m", "terminate": "node/workers-1"}]);
    let scenario = object("holdfast.dev/v1alpha1", "Scenario", "test")
        .with("spec", json!({"steps": steps, "expect": expect}));
    let pods = [pod("in", "1").on("workers-2"), pod("out", "1").on("n1")];
    let input = json!([node_group("workers", 2, 2, 2), node("n1", "1"), pods[0], pods[1], scenario]);
    let input = holdfast_input::read_text("test.json", &input.to_string()).unwrap();
    let report = holdfast_sim::Simulation::new(input, &Default::default()).unwrap().run(0).unwrap();
    let failed: Vec<String> = report.failed_expectations().map(ToString::to_string).collect();
    assert_eq!(report.expectations.len(), 6);
    assert_eq!(failed, ["Cluster: expected 1 nodes removed by zone-rebalance, found 0"]);
}

#[test]
fn mistakes_in_a_group_or_its_steps_are_named() {
    let play = || Play::of([workers(1)]);
    let with = |path, value: Value| Play::of([workers(1).with(path, value)]);
    for (play, message) in [
        (with("spec.neverRegister", json!(["n1"])), "expected an instance such as workers-1"),
        (with("spec.terminationHook.heartbeatTimeout", json!("0s")), "expected more than 0s"),
        (with("spec.capacity", json!(-1)), "spec.capacity"),
        (terminating(play(), "1m", "workers-1", "whim"), "instance-refresh"),
        (play().at("1m", "terminate", "node/worker-1"), "workers-1"),
        (play().at("1m", "terminate", "node/workers-9"), "node/workers-9 does not exist at 1m"),
        (play().scale("1m", "nodegroup/worker", 2), "there is no nodegroup/worker"),
        (play().scale("1m", "nodegroup/workers", 7), "expected from 0 to 6"),
    ] {
        let error = play.simulation().and_then(|simulation| simulation.run(0)).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}
