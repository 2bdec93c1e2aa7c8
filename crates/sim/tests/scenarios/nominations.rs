//! Preemptors that meet each other, leaving pods, the gate and outages.

use holdfast_testkit::objects::*;
use serde_json::{Value, json};

use crate::{Outcome, Play, only_on, since, two_full_nodes, zoned};

fn beside(label: &str, pod: Value) -> Value {
    let term = json!({"labelSelector": app(label), "topologyKey": ZONE});
    pod.with("spec.affinity.podAffinity.requiredDuringSchedulingIgnoredDuringExecution.0", term)
}

#[test]
fn a_terminating_pod_is_waited_for_only_if_it_is_due_soon() {
    let play = |grace| {
        Play::of([
            node("n1", "4"),
            since(1, pod("old", "2").on("n1").grace(grace)),
            since(2, pod("new", "2").on("n1")),
        ])
        .at("5s", "delete", "pod/old")
        .at("10s", "apply", pod("p", "2").priority(100))
    };
    play(60)
        .always(|report| assert_eq!((report.victims(), report.running()), (String::new(), "new p".into())));
    play(90).always(|report| assert_eq!(report.victims(), "new"));
    play(90).set("preemption-wait", "2m").always(|report| assert_eq!(report.victims(), ""));
}

/// n1 is full of four pods that take this long to stop, and `a` begins to at 10 s.
pub(crate) fn one_is_leaving(its_grace: u32, others_grace: u32) -> Play {
    let others = [(2, "b"), (3, "c"), (4, "d")]
        .map(|(day, name)| since(day, pod(name, "1").on("n1").grace(others_grace)));
    let leaver = since(1, pod("a", "1").on("n1").grace(its_grace));
    Play::of(others.into_iter().chain([leaver, node("n1", "4")])).at("10s", "delete", "pod/a")
}

#[test]
fn a_slow_pod_is_waited_for_if_no_victim_would_be_gone_sooner() {
    let urgent = |play: Play| play.at("15s", "apply", pod("p", "1").priority(100));
    let play = urgent(one_is_leaving(120, 120));
    let tempted = play.clone().at("20s", "apply", pod("lesser", "1"));
    for play in [play.clone(), play.at("30s", "restart", "all"), tempted] {
        play.until("135s").always(|report| {
            assert_eq!((report.victims(), report.running()), (String::new(), "b c d p".into()))
        });
    }
    urgent(one_is_leaving(120, 100)).always(|report| assert_eq!(report.victims(), "d"));
}

#[test]
fn a_slow_pods_room_spares_one_of_two_victims() {
    let play = one_is_leaving(300, 300).at("15s", "apply", pod("p", "2").priority(100));
    for play in [play.clone(), play.at("30s", "restart", "all")] {
        play.always(|report| assert_eq!((report.victims(), report.running()), ("d".into(), "b c p".into())));
    }
}

#[test]
fn a_slow_pods_room_is_counted_once() {
    one_is_leaving(300, 300)
        .at("15s", "apply", pod("p1", "1").priority(100))
        .at("20s", "apply", pod("p2", "1").priority(100))
        .always(|report| assert_eq!((report.victims(), report.running()), ("d".into(), "b c p1 p2".into())));
}

#[test]
fn a_nominee_does_not_wait_for_a_slower_pod_when_it_loses_its_room() {
    one_is_leaving(3600, 30)
        .at("15s", "apply", pod("p", "1").priority(50))
        .at("20s", "apply", pod("greater", "1").priority(100))
        .until("2m")
        .always(|report| {
            assert_eq!((report.victims(), report.running()), ("c d".into(), "b greater p".into()))
        });
}

#[test]
fn a_second_preemptor_uses_what_the_first_has_freed() {
    Play::of([
        node("n1", "4"),
        node("n2", "4"),
        pod("v1", "4").on("n1"),
        pod("v2", "4").priority(1).on("n2"),
    ])
    .at("10s", "apply", ["p1", "p2"].map(|name| pod(name, "2").priority(100)).to_vec())
    .always(|report| assert_eq!((report.victims(), report.on("n1")), ("v1".into(), "p1 p2".into())));
}

#[test]
fn preemptors_that_arrive_together_do_not_chase_each_others_victims() {
    for delay in ["10s", "10.03s", "10.1s", "15s"] {
        let cluster = two_full_nodes("v1", "v2");
        let play = Play::of(cluster).at("10s", "apply", pod("low", "2").priority(50)).at(
            delay,
            "apply",
            pod("high", "2").priority(100),
        );
        for play in [play.clone(), play.under_stock()] {
            play.always(|report| {
                assert_eq!((report.victims(), report.running()), ("v1 v2".into(), "high low".into()))
            });
        }
    }
}

#[test]
fn victims_with_a_long_grace_period_are_waited_for_and_paid_for_once() {
    let small = (1..=4).map(|number| since(number, pod(&format!("s{number}"), "1").on("n1")));
    let play = Play::of(small.chain([node("n1", "8"), pod("slow", "4").on("n1").grace(600)])).at(
        "10s",
        "apply",
        pod("p1", "4").priority(100),
    );
    play.clone().at("100s", "restart", "all").always(|report| assert_eq!(report.victims(), "slow"));
    play.at("20s", "apply", pod("p2", "1").priority(100))
        .always(|report| assert_eq!(report.victims(), "s4 slow"));
}

#[test]
fn a_greater_pod_leaves_a_lesser_ones_room_alone_while_its_own_is_coming() {
    let cluster = [
        node("n1", "2"),
        node("n2", "4"),
        pod("v1", "2").on("n1"),
        pod("v2", "2").priority(1).on("n2").grace(10),
        pod("w", "2").priority(2).on("n2"),
    ];
    Play::of(cluster)
        .at("10s", "apply", pod("high", "2").priority(100))
        .at("11s", "apply", only_on("n2", pod("low", "2").priority(50)))
        .always(|report| assert_eq!((report.victims(), report.on("n1")), ("v1 v2".into(), "high".into())));
}

#[test]
fn nominees_do_not_come_to_wait_for_each_other() {
    let cluster = [
        zoned("n1", "2", "a"),
        zoned("n2", "2", "a"),
        pod("v", "2").on("n1"),
        pod("cache", "2").label("app", "x").priority(1).on("n2"),
    ];
    Play::of(cluster)
        .at("10s", "apply", beside("x", pod("a", "2").label("app", "a").priority(100)))
        .at("12s", "apply", beside("a", pod("b", "2").label("app", "x").priority(100)))
        .until("80s")
        .always(|report| assert_eq!((report.victims(), report.running()), ("cache v".into(), "a b".into())));
}

#[test]
fn a_pod_that_waited_for_a_nominee_goes_on_once_that_is_bound() {
    let spread = pod("p", "3")
        .label("app", "x")
        .priority(100)
        .with("spec.topologySpreadConstraints.0", hard_spread(ZONE, app("x")));
    Play::of([
        zoned("n1", "4", "a"),
        zoned("n2", "1", "b"),
        zoned("n3", "1", "a"),
        pod("filler", "1").priority(1000).on("n2"),
        pod("v", "4").on("n1"),
    ])
    .at("10s", "apply", spread)
    .at("15s", "apply", only_on("n3", pod("q", "1").label("app", "x").priority(50)))
    .until("45s")
    .always(|report| assert_eq!((report.victims(), report.running()), ("v".into(), "filler p q".into())));
}

#[test]
fn nobody_dies_for_room_that_a_daemons_successor_will_take() {
    let daemon = pod("d-1", "1").priority(1000).on("n1").pinned_to("n1").owned_by("DaemonSet", "d");
    Play::of([
        node("n1", "2"),
        node("n2", "2"),
        daemon,
        pod("a", "1").on("n1"),
        pod("b", "2").priority(1).on("n2"),
    ])
    .at("10s", "delete", "pod/d-1")
    .at("15s", "apply", pod("p", "2").priority(100))
    .until("80s")
    .always(|report| assert_eq!((report.victims(), report.running()), ("b".into(), "a d p".into())));
}

#[test]
fn no_lesser_pod_is_put_where_a_preemption_is_put_off() {
    let daemon = pod("d-1", "1").priority(1000).on("n1").pinned_to("n1").owned_by("DaemonSet", "d");
    let play = Play::of([node("n1", "4"), daemon, pod("a", "2").on("n1")])
        .at("10s", "delete", "pod/d-1")
        .at("15s", "apply", pod("p", "3500m").priority(100))
        .at("20s", "apply", pod("lesser", "1"))
        .at("25s", "delete", "daemonset/d")
        .until("3m");
    play.always(|report| assert_eq!((report.victims(), report.running()), ("a".into(), "p".into())));
    for added_at in ["16s", "21s"] {
        let play = play.clone().at(added_at, "apply", node("n2", "1")).until("24s");
        play.always(|report| assert_eq!(report.on("n2"), "lesser"));
    }
}

#[test]
fn time_in_an_outage_does_not_count_against_a_victim() {
    Play::of(two_full_nodes("l1", "l2"))
        .at("10s", "apply", pod("p", "2").priority(100))
        .at("20s", "fail", "api-server")
        .at("10m", "recover", "api-server")
        .always(|report| assert_eq!((report.victims(), report.on("n1")), ("l1".into(), "p".into())));
}

#[test]
fn nobody_dies_for_room_that_a_stuck_pod_will_not_give_up() {
    let cluster = [
        node("n1", "2"),
        node("n2", "2"),
        pod("stuck", "1").on("n1"),
        pod("a", "1").on("n1"),
        pod("b", "2").priority(1).on("n2"),
    ];
    let play = Play::of(cluster).at("0s", "fail", "runtime/n1").at("1s", "delete", "pod/stuck").at(
        "1h10s",
        "apply",
        pod("p", "2").priority(100),
    );
    let blip = play.clone().at("1h", "fail", "api-server").at("1h2s", "recover", "api-server");
    blip.always(|report| assert_eq!((report.victims(), report.times()), ("b".into(), vec![1, 3610])));
    play.at("1h", "restart", "all").always(|report| assert_eq!(report.victims(), "b"));
}

#[test]
fn a_node_that_stops_no_pods_loses_no_more_of_them() {
    let pods = ["a", "b", "c"].map(|name| pod(name, "1").on("n1"));
    let mut play = Play::of(pods.into_iter().chain([node("n1", "3")])).at("0s", "fail", "runtime/n1").at(
        "10s",
        "apply",
        pod("p", "1").priority(100),
    );
    play.always(|report| {
        assert!(report.victims() == "a" && report.why("p").contains("default/a, an earlier victim, is stuck"))
    });
    play.clone().at("5m", "restart", "all").always(|report| assert_eq!(report.victims(), "a"));
    play.clone().at("1h", "recover", "runtime/n1").always(|report| assert_eq!(report.running(), "b c p"));

    play.objects.extend([node("n2", "1"), pod("dear", "1").priority(5).on("n2")]);
    play.always(|report| assert_eq!((report.victims(), report.on("n2")), ("a dear".into(), "p".into())));
}

#[test]
fn a_pause_holds_preemption_until_it_is_lifted() {
    let paused = |paused| limit(json!({"paused": paused}));
    let play = Play::of([node("n1", "1"), pod("v", "1").on("n1"), paused(true), pod("p", "1").priority(100)]);
    play.always(|report| {
        assert!(report.victims().is_empty() && report.why("p").contains("DisruptionLimit default is paused"))
    });
    play.at("1m", "apply", paused(false))
        .always(|report| assert_eq!((report.times(), report.running()), (vec![60], "p".into())));
}

#[test]
fn static_pods_and_polite_preemptors_cause_no_death() {
    let polite = priority_class(7).with("preemptionPolicy", "Never");
    let report = Play::of([node("n1", "1"), polite, pod("v", "1").on("n1"), pod("p", "1").priority(7)]).run();
    assert!(
        report.victims().is_empty()
            && report.why("p").ends_with("not eligible due to preemptionPolicy=Never.")
    );
    let report = Play::of([
        node("n1", "1"),
        pod("static", "1").on("n1").owned_by("Node", "n1"),
        pod("p", "1").priority(100),
    ])
    .run();
    assert_eq!((report.victims(), report.pending()), (String::new(), "p".into()));
}

#[test]
fn a_restart_does_not_open_paid_room_to_a_pinned_pod() {
    Play::of(two_full_nodes("v1", "v2"))
        .at("10s", "apply", pod("p", "2").priority(100))
        .at("15s", "apply", pod("pinned", "2").priority(100).pinned_to("n1"))
        .at("20s", "restart", "all")
        .always(|report| assert_eq!((report.victims(), report.on("n1")), ("v1".into(), "p".into())));
}

#[test]
fn a_slow_victim_is_still_waited_for_after_its_nomination_is_gone() {
    let play = |second_grace| {
        let victims =
            [pod("v1", "2").on("n1").grace(300), pod("v2", "2").priority(1).on("n1").grace(second_grace)];
        Play::of(victims.into_iter().chain([node("n1", "4")])).at("10s", "apply", pod("p", "2").priority(50))
    };
    let cordon = |is_on: bool| node("n1", "4").with("spec.unschedulable", is_on);
    let blip = play(30).at("20s", "apply", cordon(true)).at("30s", "apply", cordon(false));
    let successor = play(300).at("20s", "delete", "pod/p").at("21s", "apply", pod("p", "2").priority(100));
    for play in [blip, successor] {
        play.always(|report| assert_eq!((report.victims(), report.running()), ("v1".into(), "p v2".into())));
    }
}

#[test]
fn a_preemption_that_a_budget_holds_goes_on_as_soon_as_a_replica_is_ready() {
    Play::of([node("n1", "1"), deployment(2, &pod("web", "1")), budget("web", "minAvailable", 1)])
        .set("preemption-breaks-budgets", "false")
        .at("10s", "apply", only_on("n1", pod("p", "1").priority(100)))
        .at("20s", "apply", node("n2", "1"))
        .until("25s")
        .always(|report| assert_eq!(report.victims(), "web"));
}

#[test]
fn under_stock_a_nominee_takes_the_room_that_a_lesser_nominee_has_made() {
    let residents = [pod("slow", "1").on("n1").grace(300), pod("quick", "1").priority(5).on("n2").grace(30)];
    let play = Play::of([node("n1", "1"), node("n2", "1")].into_iter().chain(residents))
        .at("10s", "apply", pod("high", "1").priority(100))
        .at("20s", "apply", pod("lesser", "1").priority(50));
    assert_eq!(play.under_stock().until("2m").run().on("n2"), "high");
}
