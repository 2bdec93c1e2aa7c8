//! holdfast as the second scheduler, beside a kube-scheduler that does not see its nominations.

use holdfast_model::{Node, well_known};
use holdfast_protocol::Certainty;
use holdfast_sim::Report;
use holdfast_testkit::objects::*;
use serde_json::Value;

use crate::{Outcome, Play, only_on};

pub(crate) fn ours(pod: Value) -> Value {
    pod.with("spec.schedulerName", "holdfast")
}

/// They are kube-scheduler's, and `quick` stops before `slow`.
pub(crate) fn replicas_fill_n1() -> Play {
    Play::of([
        node("n1", "4"),
        deployment(1, &pod("quick", "2").grace(1)),
        deployment(1, &pod("slow", "2").grace(4)),
    ])
}

fn urgent(cpu: &str) -> Value {
    only_on("n1", ours(pod("p", cpu).priority(100)))
}

#[test]
fn nobody_dies_for_room_that_a_victims_replacement_would_take() {
    for cpu in ["2", "4"] {
        replicas_fill_n1().at("10s", "apply", urgent(cpu)).always(|report| {
            assert_eq!((report.victims(), report.pending()), (String::new(), "p".into()));
            let detail = "default-scheduler could give the victims' room to the replacement of default/";
            assert!(report.why("p").contains(detail) && report.finds("preemption-contested", detail));
        });
    }
}

#[test]
fn victims_die_once_all_their_replacements_have_room_elsewhere() {
    let play = replicas_fill_n1().at("10s", "apply", urgent("4")).at("20s", "apply", node("n2", "2"));
    play.always(|report| assert_eq!(report.victims(), ""));
    play.at("30s", "apply", node("n3", "2")).always(|report| {
        assert_eq!((report.times(), report.running()), (vec![30, 30], "p quick slow".into()));
    });
}

#[test]
fn one_scheduler_that_serves_all_keeps_the_room() {
    replicas_fill_n1()
        .at("10s", "apply", pod("p", "4").priority(100))
        .always(|report| assert_eq!((report.victims(), report.running()), ("quick slow".into(), "p".into())));
}

#[test]
fn a_dearer_victim_is_taken_whose_room_is_safe() {
    let own = deployment(1, &ours(pod("dear", "2").priority(5)));
    for dear in [own, pod("dear", "2").priority(5).on("n1")] {
        Play::of([node("n1", "4"), deployment(1, &pod("cheap", "2")), dear])
            .at("10s", "apply", urgent("2"))
            .always(|report| {
                assert_eq!((report.victims(), report.running()), ("dear".into(), "cheap p".into()))
            });
    }
}

#[test]
fn a_pending_pod_of_the_other_scheduler_puts_preemption_off_only_if_it_could_take_the_room() {
    let beside = |waiting: Value| {
        Play::of([node("n1", "4"), pod("v", "4").on("n1"), waiting]).at("2m", "apply", urgent("3"))
    };
    let contested = beside(pod("waiting", "2"));
    contested.always(|report| {
        assert!(report.victims().is_empty() && report.why("p").contains("to default/waiting"))
    });
    contested
        .at("3m", "delete", "pod/waiting")
        .until("220s")
        .always(|report| assert_eq!(report.running(), "p"));
    beside(pod("waiting", "1")).always(|report| assert_eq!(report.running(), "p waiting"));
    let unserved = pod("waiting", "2").with("spec.schedulerName", "nobody");
    for harmless in [pod("waiting", "5"), only_on("n2", pod("waiting", "2")), unserved] {
        beside(harmless).always(|report| assert_eq!(report.running(), "p"));
    }
}

/// `p` preempts two pods, of which one stops long before the other.
fn slow_preemption() -> Play {
    let victims = [("quick", 1), ("slow", 60)].map(|(name, grace)| pod(name, "2").grace(grace).on("n1"));
    Play::of(victims.into_iter().chain([node("n1", "4")])).at("10s", "apply", urgent("4"))
}

fn is_tainted(report: &Report) -> bool {
    report.cluster.named::<Node>("n1").unwrap().has_taint(well_known::PREEMPTION_TAINT)
}

#[test]
fn a_pod_that_comes_after_the_victims_were_deleted_does_not_get_their_room() {
    let play = slow_preemption().at("20s", "apply", pod("late", "2"));
    play.clone().until("30s").always(|report| assert!(is_tainted(report)));
    for play in [play.clone(), play.at("30s", "restart", "all")] {
        play.always(|report| {
            assert_eq!(
                (report.victims(), report.running(), is_tainted(report)),
                ("quick slow".into(), "p".into(), false)
            );
        });
    }
}

#[test]
fn the_taint_goes_with_the_preemptor_and_gives_way_to_a_pod_that_outranks_it() {
    let deleted = slow_preemption().at("20s", "apply", pod("late", "2")).at("25s", "delete", "pod/p");
    let outranked = slow_preemption().at("20s", "apply", pod("late", "2").priority(1000));
    for play in [deleted, outranked] {
        play.until("40s").always(|report| assert!(report.running().contains("late") && !is_tainted(report)));
    }
}

#[test]
fn a_node_stays_open_while_its_victim_holds_all_that_the_preemptor_needs() {
    let full =
        [node("n1", "6"), node("n2", "1"), pod("v", "4").grace(60).on("n1"), pod("bystander", "1").on("n2")];
    let play =
        Play::of(full).at("10s", "apply", urgent("4")).at("20s", "apply", pod("late", "1").priority(50));
    // The second does not fit beside the preemptor, and waits for the victim's room.
    for play in [play.clone(), play.at("30s", "apply", pod("large", "3"))] {
        play.always(|report| {
            assert_eq!((report.victims(), report.running()), ("v".into(), "bystander late p".into()))
        });
    }
}

#[test]
fn a_pod_of_higher_priority_that_has_room_elsewhere_does_not_open_the_node() {
    slow_preemption()
        .at("15s", "apply", node("n2", "1"))
        .at("20s", "apply", pod("late", "2"))
        .at("30s", "apply", pod("high", "1").priority(1000))
        .always(|report| {
            assert_eq!(
                (report.victims(), report.running(), report.pending()),
                ("quick slow".into(), "high p".into(), "late".into())
            )
        });
}

#[test]
fn a_replacement_that_comes_only_once_the_room_is_free_could_take_it() {
    let gone_at_once = deployment(1, &pod("v", "4").grace(0));
    for owner in [workload("StatefulSet", &pod("v", "4")), gone_at_once] {
        Play::of([node("n1", "4"), owner])
            .at("5s", "apply", node("n2", "4"))
            .at("10s", "apply", urgent("4"))
            .always(|report| assert_eq!((report.victims(), report.pending()), (String::new(), "p".into())));
    }
}

#[test]
fn two_preemptors_do_not_count_on_one_place_for_two_replacements() {
    let preemptors =
        ["n1", "n2"].map(|name| only_on(name, ours(pod(&format!("for-{name}"), "2").priority(100))));
    Play::of([node("n1", "2"), node("n2", "2"), deployment(2, &pod("web", "2"))])
        .at("5s", "apply", node("n3", "2"))
        .at("10s", "apply", preemptors.to_vec())
        .always(|report| {
            assert_eq!((report.victims(), report.running()), ("web".into(), "for-n1 web web".into()))
        });
}

#[test]
fn kube_scheduler_preempts_in_its_own_way_and_name_whatever_befalls_holdfast() {
    let small = ["s1", "s2"].map(|name| ours(pod(name, "1")).on("n1"));
    let large = crate::since(1, pod("large", "2").on("n1"));
    Play::of(small.map(|pod| crate::since(2, pod)).into_iter().chain([large, node("n1", "4")]))
        .at("5s", "fail", "api-server")
        .at("8s", "recover", "api-server")
        .at("10s", "restart", "all")
        .at("10s", "apply", pod("p", "2").priority(100))
        .always(|report| {
            assert_eq!(
                (report.victims(), report.times(), report.running()),
                ("s1 s2".into(), vec![10, 10], "large p".into())
            );
            let attribution = &report.disruptions[0].attribution;
            assert_eq!(
                (attribution.certainty, attribution.actor.as_str()),
                (Certainty::Observed, "default-scheduler")
            );
        });
}
