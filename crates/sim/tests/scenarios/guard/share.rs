//! The guards' share of the cluster. The promise checker counts the taints each time that one goes on.

use super::*;

fn all_sick(count: u32) -> Play {
    (1..=count)
        .fold(Play::of(nodes(count)), |play, number| play.degrade("0s", &format!("n{number}"), strays(3000)))
}

#[test]
fn of_30_sick_nodes_three_are_tainted_and_the_rest_say_why_not() {
    all_sick(30).always(|report| {
        assert!(matches!(report.ending, Ending::Settled(_)));
        assert_eq!((report.taintings().len(), report.episodes.len()), (3, 30));
        assert_eq!(report.place_holders, report.tainted());
        for node in &report.nodes {
            let complaint = report.complaint(&node.name);
            assert_eq!(complaint.contains("Not tainted: guards may taint 3 of 30 nodes"), !node.is_tainted);
        }
    });
}

#[test]
fn guards_that_all_look_at_once_fill_the_places_in_a_few_rounds() {
    let report = all_sick(200)
        .set("node-guard-max-tainted", "50%")
        .at("1ms", "restart", "node-guard")
        .until("1m")
        .run();
    assert_eq!(report.tainted().len(), 100);
}

/// Of 30, n1 to n3 fall sick first.
fn with_a_queue() -> Play {
    (1..=30).fold(Play::of(nodes(30)), |play, number| {
        play.degrade(if number <= 3 { "0s" } else { "2m" }, &format!("n{number}"), strays(3000))
    })
}

#[test]
fn a_freed_place_is_taken() {
    for (verb, within) in [("recover", 330), ("delete", 150)] {
        let play = with_a_queue().set("node-guard-max-tainted", "3").at("1h", verb, "node/n1");
        play.always(|report| {
            assert!(report.tainted().len() == 3 && !report.tainted().contains(&"n1"));
            assert!(report.taintings().iter().all(|at| *at < 3600 + within), "{:?}", report.taintings());
            report.tainted().iter().for_each(|node| assert!(!report.complaint(node).contains("Not tainted")));
        });
    }
}

#[test]
fn a_cluster_that_shrinks_loses_a_taint() {
    let play =
        (21..=30).fold(with_a_queue(), |play, number| play.at("1h", "delete", format!("node/n{number}")));
    play.always(|report| assert_eq!((report.tainted().len(), report.place_holders.len()), (2, 2)));
}
