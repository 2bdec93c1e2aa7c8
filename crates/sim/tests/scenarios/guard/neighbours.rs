//! What the other loops make of a sick node.

use holdfast_model::well_known::{SLOW_STARTS, SLOW_STARTS_TAINT};
use holdfast_sim::whatif::{Grade, Question};

use super::*;

fn dumped_sick(name: &str) -> Value {
    let condition =
        json!({"type": SLOW_STARTS, "status": "True", "reason": "LeakedSlices", "message": "many"});
    reporting(name, "True")
        .with("status.conditions.1", condition)
        .with("spec.taints", json!([{"key": SLOW_STARTS_TAINT, "effect": "NoSchedule"}]))
}

#[test]
fn a_node_that_comes_sick_stays_so_and_has_its_place() {
    let play = Play::of([dumped_sick("n1"), node("n2", "4")]).degrade("0s", "n2", strays(3000));
    let report = play.clone().at("5m", "restart", "all").run();
    assert_eq!((report.tainted(), report.complaint("n1").as_str()), (vec!["n1"], "LeakedSlices: many"));
    assert!(report.complaint("n2").contains("Not tainted") && report.assumes("marked it as sick"));
    let report = play.at("5m", "recover", "node/n1").run();
    assert_eq!((report.tainted(), report.complaint("n1").as_str()), (vec!["n2"], ""));
}

#[test]
fn pods_that_the_taint_keeps_out_get_a_new_node_like_the_sick_one() {
    let play = Play::of([node_group("w", 1, 5, 1), deployment(1, &pod("web", "1"))]);
    let play = play.degrade("0s", "w-1", strays(3000)).scale("2m", "deployment/web", 3);
    play.clone().until("5m").always(|report| {
        assert_eq!(
            (report.on("w-2").as_str(), report.nodes.len(), report.tainted()),
            ("web web", 2, vec!["w-1"])
        );
    });
    // It is Ready, and goes as any other node does: once its pods fit elsewhere for scale-down-unneeded-time.
    let report = play.run();
    assert_eq!((report.running().as_str(), report.on("w-2").as_str()), ("web web web", "web web web"));
    assert!(report.place_holders.is_empty() && report.times()[0] >= 720, "{:?}", report.times());
}

#[test]
fn whatif_sends_no_pod_to_a_sick_node_and_says_what_it_assumes() {
    let play = Play::of([dumped_sick("n1"), node("n2", "4"), deployment(2, &pod("web", "1"))]);
    let report = play.try_asking(&Question::Lose(vec!["n2".parse().unwrap()])).unwrap();
    assert_eq!((report.judgement.as_ref().unwrap().grade, report.tainted()), (Grade::Failed, vec!["n1"]));
    assert_has(report.why("web"), &["2 node(s) had untolerated taint"]);
    assert!(report.assumes("marked it as sick") && report.assumes("--status-taint"));
}
