//! Conditions, taints, tolerations, zones and garbage collection.

use holdfast_model::{ConditionStatus, Node, NodeConditionType, Phase};
use holdfast_sim::Report;
use holdfast_testkit::objects::*;
use serde_json::{Value, json};

use crate::{Outcome, Play, nodes, reporting, zoned};

fn one_pod(app: Value) -> Play {
    Play::of(nodes(3).chain([app.on("n1")]))
}

fn tainted(taint: Value) -> Value {
    node("n1", "4").with("spec.taints.0", taint)
}

fn taints_of(report: &Report, node: &str) -> String {
    let taints = &report.cluster.named::<Node>(node).unwrap().taints;
    taints
        .iter()
        .map(|taint| taint.to_string().replace("node.kubernetes.io/", ""))
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn each_condition_and_a_cordon_bring_their_taint_and_take_it_away() {
    let pressures = ["MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"];
    let state = |status: &str| {
        let conditions = pressures.map(|kind| json!({"type": kind, "status": status})).to_vec();
        node("n1", "4").with("status.conditions", conditions).with("spec.unschedulable", status == "True")
    };
    let play = Play::of(nodes(2)).at("10s", "apply", state("True")).at("20s", "apply", state("False"));
    assert_eq!(
        taints_of(&play.clone().until("15s").run(), "n1"),
        "memory-pressure:NoSchedule disk-pressure:NoSchedule pid-pressure:NoSchedule \
         network-unavailable:NoSchedule unschedulable:NoSchedule"
    );
    assert_eq!(taints_of(&play.run(), "n1"), "");
}

#[test]
fn a_silent_node_is_unknown_after_the_grace_period_and_no_sooner() {
    let play = one_pod(pod("app", "1")).at("10s", "fail", "node/n1").set("node-monitor-grace-period", "40s");
    assert!(play.clone().until("49999ms").run().nodes[0].ready);
    let report = play.until("51s").run();
    let node = report.cluster.named::<Node>("n1").unwrap();
    let unknown = node
        .conditions
        .iter()
        .filter(|own| own.status == ConditionStatus::Unknown)
        .map(|own| own.condition_type);
    assert_eq!(unknown.collect::<Vec<_>>(), NodeConditionType::ALL[..4]);
    assert_eq!(taints_of(&report, "n1"), "unreachable:NoSchedule unreachable:NoExecute");
}

#[test]
fn a_swap_between_not_ready_and_unreachable_starts_the_other_toleration() {
    let app = pod("app", "1").tolerating(NOT_READY, Some(300)).tolerating(UNREACHABLE, Some(400));
    let ailing = one_pod(app.clone()).at("0s", "apply", reporting("n1", "False"));
    ailing.always(|report| assert_eq!(report.times(), [306]));
    let then_silent = ailing.at("100s", "fail", "node/n1");
    then_silent.clone().at("200s", "restart", "all").always(|report| {
        assert_eq!(report.times(), [551]);
        assert_eq!(taints_of(report, "n1"), "unreachable:NoSchedule unreachable:NoExecute");
    });
    // Stock's timer runs on through the swap.
    then_silent.under_stock().always(|report| assert_eq!(report.times(), [305]));
    let back_but_ailing =
        one_pod(app).at("0s", "fail", "node/n1").at("100s", "apply", reporting("n1", "False"));
    back_but_ailing.always(|report| assert_eq!(report.times(), [401]));
}

#[test]
fn a_node_that_boots_after_a_long_silence_has_the_whole_not_ready_toleration() {
    let booting = one_pod(pod("app", "1").tolerating(UNREACHABLE, Some(6000)))
        .at("1m", "fail", "node/n1")
        .at("11m", "apply", reporting("n1", "False"));
    for play in [booting.clone(), booting.clone().at("11m20s", "restart", "all")] {
        play.always(|report| assert_eq!(report.times(), [961]));
        play.at("12m30s", "recover", "node/n1").always(|report| {
            assert_eq!((report.times(), report.running()), (vec![], "app".into()));
            assert_eq!(report.cluster.named::<Node>("n1").unwrap().outage_history, None);
        });
    }
}

/// n1 is unreachable from 50 s to 150 s, not ready until 250 s, unreachable until 350 s, and so on.
pub(crate) fn flapping(play: Play) -> Play {
    (0..10).map(|round| round * 200).fold(play, |play, start| {
        let silent = play.at(&format!("{start}s"), "fail", "node/n1");
        silent.at(&format!("{}s", start + 150), "apply", reporting("n1", "False"))
    })
}

#[test]
fn a_node_that_flaps_between_the_two_taints_uses_up_each_toleration_also_across_restarts() {
    let app = |name: &str, not_ready, unreachable| {
        pod(name, "1").on("n1").tolerating(NOT_READY, not_ready).tolerating(UNREACHABLE, unreachable)
    };
    let pods = [app("a", Some(250), Some(250)), app("b", Some(250), None), app("c", None, None)];
    let play = flapping(Play::of(nodes(3).chain(pods)));
    for play in [play.clone(), play.at("170s", "restart", "all").at("370s", "restart", "all")] {
        play.always(|report| {
            // Each of the three spells is rounded in the pod's favour.
            assert!(matches!(report.times()[..], [500..=503, 600..=603]), "{:?}", report.times());
            assert_eq!(report.died_of("taint"), "a b");
            assert!(report.disruptions[0].attribution.why.contains("had used 3m18s of that earlier"));
        });
    }
}

#[test]
fn a_pod_that_arrives_between_two_swaps_is_not_charged_for_the_time_before() {
    let late = pod("late", "1").on("n1").tolerating(NOT_READY, None).tolerating(UNREACHABLE, Some(150));
    flapping(Play::of(nodes(3))).at("160s", "apply", late).always(|report| {
        assert!(matches!(report.times()[..], [500..=515]), "{:?}", report.times());
    });
}

#[test]
fn a_dump_from_the_middle_of_an_outage_keeps_what_was_used_unless_the_history_is_not_its_own() {
    let evicted_at = |history: &str| {
        let taint = no_execute(UNREACHABLE).with("timeAdded", "2026-01-01T00:10:00Z");
        let silent = tainted(taint).ready("Unknown");
        let now = node("n2", "4").with("metadata.creationTimestamp", "2026-01-01T00:10:00Z");
        let silent = silent.with("metadata.annotations", json!({"holdfast.dev/outage": history}));
        let app = pod("app", "1").on("n1").with("metadata.creationTimestamp", "2025-01-01T00:00:00Z");
        Play::of([silent, now, app]).run().times()
    };
    let history = r#"{"version":1,"timeAdded":"2026-01-01T00:10:00Z","earlier":{
        "node.kubernetes.io/unreachable":{"firstAdded":"2026-01-01T00:00:00Z","seconds":200}}}"#;
    assert_eq!(evicted_at(history), [100]);
    for other in [&history.replace("00:10:00", "00:09:00"), &history.replace(":1,", ":2,"), "{"] {
        assert_eq!(evicted_at(other), [300], "{other}");
    }
}

#[test]
fn a_taint_that_is_older_than_its_condition_counts_from_the_condition() {
    let ready = json!({"type": "Ready", "status": "False", "lastTransitionTime": "2026-01-01T00:10:00Z"});
    let booting = tainted(no_execute(NOT_READY).with("timeAdded", "2026-01-01T00:00:00Z"));
    let app = pod("app", "1").on("n1").with("metadata.creationTimestamp", "2025-01-01T00:00:00Z");
    Play::of([booting.with("status.conditions.0", ready), node("n2", "4"), app])
        .always(|report| assert_eq!(report.times(), [300]));
}

pub(crate) fn stale_taint() -> Value {
    tainted(no_execute("x").with("timeAdded", "2020-01-01T00:00:00Z"))
}

#[test]
fn a_stamp_from_before_the_taint_was_seen_to_arrive_is_corrected_for_good() {
    let play = one_pod(pod("app", "1").tolerating("x", Some(3600))).at("2h", "apply", stale_taint());
    let applied_again = play.clone().at("2h20m", "apply", stale_taint()).at("2h30m", "restart", "all");
    for play in [play.clone(), play.clone().at("2h1s", "restart", "all"), applied_again] {
        play.always(|report| assert_eq!(report.times(), [3 * 3600 + 1]));
    }
    play.under_stock().always(|report| assert_eq!(report.times(), [3 * 3600]));
    one_pod(pod("app", "1")).at("2h", "apply", stale_taint()).always(|report| {
        assert_eq!(report.times(), [2 * 3600], "a pod that does not tolerate it waits for no stamp")
    });
}

#[test]
fn a_stale_stamp_that_arrives_while_the_watch_is_down_is_corrected_too() {
    one_pod(pod("app", "1").tolerating("x", Some(600)))
        .at("1h", "fail", "api-server")
        .at("1h10s", "apply", stale_taint())
        .at("1h20s", "recover", "api-server")
        .always(|report| assert_eq!(report.times(), [3600 + 20 + 601]));
}

#[test]
fn a_stale_stamp_that_arrives_while_holdfast_is_down_counts_from_its_write() {
    let play = one_pod(pod("app", "1").tolerating("x", Some(600)))
        .at("1h", "fail", "api-server")
        .at("1h1m", "restart", "all")
        .at("1h2m", "apply", stale_taint())
        .at("1h2m", "recover", "api-server");
    for play in [play.clone(), play.at("1h5m", "restart", "all").at("1h8m", "restart", "all")] {
        play.always(|report| assert_eq!(report.times(), [3600 + 120 + 601]));
    }
}

#[test]
fn nodes_that_report_one_fault_together_are_counted_together() {
    let play = Play::of(
        nodes(5).chain((1..=3).map(|number| pod(&format!("app-{number}"), "1").on(&format!("n{number}")))),
    );
    let play = (1..=3).fold(play, |play, number| {
        play.at(&format!("1{number}s"), "apply", reporting(&format!("n{number}"), "False"))
    });
    play.always(|report| {
        assert!(report.disruptions.is_empty() && report.why("app-1").contains("3 of the 5"))
    });
}

#[test]
fn a_restart_just_after_an_outage_does_not_forget_that_nodes_are_reconnecting() {
    let dark = (1..=3).fold(one_pod(pod("app", "1").tolerating(UNREACHABLE, Some(20))), |play, number| {
        play.at("10s", "fail", format!("node/n{number}"))
    });
    let dark =
        dark.at("600s", "recover", "node/n3").at("602s", "restart", "all").at("640s", "recover", "node/n1");
    assert!(dark.clone().until("610s").run().why("app").contains("the rest may be reconnecting"));
    let cut = one_pod(pod("app", "1")).at("10s", "fail", "node/n1").at("100s", "fail", "api-server").at(
        "359s",
        "recover",
        "api-server",
    );
    for play in [dark, cut.at("359100ms", "restart", "all").at("365s", "recover", "node/n1")] {
        play.always(|report| assert_eq!(report.running(), "app"));
    }
}

#[test]
fn a_zone_that_is_lost_whole_reports_no_hold_on_the_way() {
    let zone = (1..=10).map(|number| zoned(&format!("a{number}"), "4", "a"));
    let play = Play::of(zone.chain([zoned("b1", "4", "b")]));
    let play =
        (1..=10).fold(play, |play, number| play.at(&format!("{number}s"), "fail", format!("node/a{number}")));
    play.always(|report| assert_eq!(report.findings, []));
}

#[test]
fn nothing_adds_up_over_flaps() {
    let flap = |play: Play, start: u32| {
        play.at(&format!("{start}s"), "fail", "node/n1").at(
            &format!("{}s", start + 340),
            "recover",
            "node/n1",
        )
    };
    [0, 400, 800]
        .into_iter()
        .fold(one_pod(pod("app", "1")), flap)
        .always(|report| assert_eq!(report.running(), "app"));
}

#[test]
fn the_first_matching_toleration_of_the_shortest_taint_counts() {
    let both = node("n1", "4").with("spec.taints", json!([no_execute("a"), no_execute("b")]));
    let app = |name: &str| pod(name, "100m").on("n1");
    let cluster = [
        node("n1", "4"),
        app("intolerant").tolerating("a", None),
        app("negative").tolerating("a", Some(-5)).tolerating("b", None),
        app("shortest").tolerating("a", Some(90)).tolerating("b", Some(30)),
        app("first").tolerating("a", Some(60)).tolerating("a", None).tolerating("b", None),
        app("any").with("spec.tolerations.0.operator", "Exists"),
        app("static").with("metadata.annotations", json!({"kubernetes.io/config.mirror": "x"})),
        app("done").with("status.phase", "Succeeded"),
    ];
    Play::of(cluster).at("100s", "apply", both).always(|report| {
        assert_eq!(
            (report.times(), report.on("n1")),
            (vec![100, 100, 131, 161], "any done static".to_owned())
        );
        assert!(report.disruptions[3].attribution.why.contains("only the first matching toleration counts"));
    });
}

#[test]
fn a_stamp_in_the_input_counts_and_a_missing_one_is_added() {
    let app = pod("app", "1").on("n1").tolerating("x", Some(300));
    let now = node("n2", "4").with("metadata.creationTimestamp", "2026-01-01T00:04:00Z");
    let stamped = tainted(no_execute("x").with("timeAdded", "2026-01-01T00:00:00Z"));
    Play::of([stamped, now, app.clone()]).always(|report| assert_eq!(report.times(), [60]));
    let unstamped = Play::of([tainted(no_execute("x")), app]).at("100s", "restart", "all");
    unstamped.always(|report| assert_eq!(report.times(), [301]));
    // Applying the node again drops the stamp.
    unstamped
        .at("200s", "apply", tainted(no_execute("x")))
        .always(|report| assert_eq!(report.times(), [301]));
}

#[test]
fn a_pod_that_arrives_under_an_old_taint_gets_its_whole_toleration() {
    let late = pod("late", "1").tolerating("x", Some(120));
    Play::of([tainted(no_execute("x"))]).at("1h", "apply", late).always(|report| {
        assert_eq!(report.times(), [3721]);
        assert!(report.disruptions[0].attribution.chain[1].what.contains("the pod arrives on n1"));
    });
}

#[test]
fn a_deadline_that_passes_unseen_waits_one_more_grace_period() {
    let play = one_pod(pod("app", "1")).at("0s", "fail", "node/n1").at("300s", "fail", "api-server");
    play.clone().at("400s", "recover", "api-server").always(|report| {
        assert_eq!(report.times(), [450]);
        assert!(report.disruptions[0].attribution.why.contains("had not been seeing the cluster"));
    });
    // The node was back, and could not say so.
    let saved = play.at("320s", "recover", "node/n1").at("350s", "recover", "api-server");
    saved.always(|report| assert_eq!(report.running(), "app"));
}

#[test]
fn when_no_node_is_ready_the_taints_are_lifted_and_everyone_is_told() {
    let play = one_pod(pod("app", "1"))
        .at("0s", "fail", "node/n1")
        .at("100s", "fail", "node/n2")
        .at("100s", "fail", "node/n3");
    play.always(|report| {
        assert_eq!((report.times(), taints_of(report, "n1").as_str()), (vec![], "unreachable:NoSchedule"));
        assert!(report.why("app").contains("no node is Ready"));
    });
    // With one back, the others get a grace period, and then the countdown starts from nothing.
    play.at("1000s", "recover", "node/n3")
        .always(|report| assert!(matches!(report.times()[..], [1351 | 1361]), "n2 may come first"));
}

#[test]
fn excluded_nodes_do_not_count_but_are_tainted() {
    let excluded = |name: &str| node(name, "4").label("node.kubernetes.io/exclude-disruption", "");
    let cluster = [excluded("n1"), excluded("n2"), excluded("n3"), node("n4", "4"), pod("app", "1").on("n1")];
    let play = ["n1", "n2", "n3"]
        .iter()
        .fold(Play::of(cluster), |play, name| play.at("0s", "fail", format!("node/{name}")));
    play.always(|report| assert!(report.died_of("taint") == "app" && report.findings.is_empty()));
}

#[test]
fn a_large_zone_that_is_unhealthy_slows_to_the_secondary_rate_and_a_restart_does_not_hurry_it() {
    let pods = (1..=3).map(|number| {
        pod(&format!("app-{number}"), "1").on(&format!("n{number}")).tolerating(UNREACHABLE, Some(0))
    });
    let play = (1..=3).fold(Play::of(nodes(5).chain(pods)), |play, number| {
        play.at("0s", "fail", format!("node/n{number}"))
    });
    let large = play.set("large-cluster-size-threshold", "4");
    large.clone().at("100s", "restart", "all").always(|report| {
        assert_eq!(report.times(), [50, 151, 251]);
        assert!(report.finds("eviction-held", "secondary-node-eviction-rate takes one every 1m40s"));
    });
    large.set("secondary-node-eviction-rate", "0").always(|report| assert_eq!(report.times(), [0; 0]));
}

#[test]
fn zones_have_their_own_pace_and_a_rate_of_zero_is_a_brake() {
    let cluster = ["a", "b", "c"]
        .into_iter()
        .flat_map(|zone| [zoned(zone, "4", zone), pod(&format!("on-{zone}"), "1").on(zone)]);
    let play = Play::of(cluster).at("0s", "fail", "zone/a").at("0s", "fail", "zone/b");
    play.always(|report| assert_eq!(report.times(), [351, 351]));
    let report = play.set("node-eviction-rate", "0").run();
    assert!(report.disruptions.is_empty() && report.why("on-a").contains("node-eviction-rate is 0"));
}

#[test]
fn a_stateful_pod_on_a_dead_node_is_replaced_only_once_the_loss_is_confirmed() {
    let cluster = [
        node("n1", "4"),
        node("n2", "4").with("spec.unschedulable", true),
        workload("StatefulSet", &pod("db", "1")),
    ];
    let play = Play::of(cluster)
        .at("10s", "apply", node("n2", "4").with("spec.unschedulable", false))
        .at("20s", "fail", "node/n1");
    play.always(|report| assert_eq!((report.running().as_str(), report.on("n1").as_str()), ("", "db")));
    for (verb, argument) in [
        ("apply", tainted(no_execute(OUT_OF_SERVICE))),
        ("delete", json!("node/n1")),
        ("recover", json!("node/n1")),
    ] {
        let report = play.clone().at("1h", verb, argument).run();
        assert_eq!((report.running().as_str(), report.died_of("taint").as_str()), ("db", "db"), "{verb}");
    }
}

#[test]
fn finished_pods_beyond_the_threshold_are_collected_evicted_first_then_oldest() {
    let finished = |name: &str, day: u32, status: Value| {
        let created = format!("2026-01-0{day}T00:00:00Z");
        pod(name, "1").on("n1").with("metadata.creationTimestamp", created).with("status", status)
    };
    let done = json!({"phase": "Succeeded"});
    let cluster = [
        node("n1", "4"),
        finished("old", 1, done.clone()),
        finished("new", 2, done),
        finished("evicted", 3, json!({"phase": "Failed", "reason": "Evicted"})),
    ];
    let left = |threshold| Play::of(cluster.clone()).set("terminated-pod-gc-threshold", threshold).run();
    assert_eq!(
        ["0", "2", "1"].map(|threshold| left(threshold).on("n1")),
        ["evicted new old", "new old", "new"]
    );
    assert_eq!((left("1").disruptions.len(), left("1").in_phase(Phase::Succeeded).as_str()), (0, "new"));
}

#[test]
fn a_zone_that_no_node_is_in_is_an_error() {
    let error = Play::of([zoned("n1", "1", "a")]).at("1s", "fail", "zone/b").simulation().err().unwrap();
    assert!(error.to_string().contains("there is no zone/b; expected one of a"), "{error}");
}
