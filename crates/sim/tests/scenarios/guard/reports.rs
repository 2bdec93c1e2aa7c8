//! Public reports about nodes that choke, each with the right outcome.

use super::*;

fn incident(mode: &str) -> impl Iterator<Item = Report> {
    let input = read_text("example.yaml", include_str!("../../../../../examples/slow-starts.yaml")).unwrap();
    let options = Options { settings: vec![("node-guard".into(), mode.into())], ..Options::default() };
    let simulation = Simulation::new(input, &options).unwrap();
    (0..5).map(move |seed| simulation.run(seed).unwrap())
}

#[test]
fn issue_120103_hangs_pods_on_a_ready_node_without_a_guard() {
    for report in incident("off") {
        assert!(report.nodes.iter().all(|node| node.ready) && report.has_no_marks());
        assert!(report.pending().split(' ').count() >= 10 && report.finds("slow-starts", "on workers-1"));
        assert_has(report.why("web"), &["bound to workers-1", "waits for systemd"]);
    }
}

#[test]
fn issue_120103_has_its_pods_steered_away_by_a_guard_that_warns() {
    for report in incident("warn") {
        assert_eq!((report.pending().as_str(), report.tainted()), ("", vec!["workers-1"]));
        assert!(report.slow_starts.is_empty() && report.on("workers-1").split(' ').count() <= 1);
        assert_has(report.complaint("workers-1"), &["TooManyMounts", "pods that are gone", "--repair"]);
    }
}

#[test]
fn issue_120103_ends_where_it_began_with_a_guard_that_repairs() {
    for report in incident("repair") {
        assert_eq!(report.failures(), 0, "{:?} {:?}", report.expectations, report.breaches);
        assert!(report.has_no_marks() && report.finds("node-sick", "tainted it at"));
        assert!(report.finds("orphans-removed", "Removed"));
    }
}

#[test]
fn issue_106962_names_the_pod_that_doubles_mounts_before_systemd_stalls() {
    let play = Play::of(nodes(1).chain([pod("crasher", "100m").on("n1"), pod("bystander", "100m").on("n1")]))
        .set("node-guard", "repair")
        .degrade("0s", "n1", json!({"multiplier": "pod/crasher"}));
    // The ninth restart is at 1510 s.
    play.clone().until("27m").always(|report| {
        assert_eq!((report.tainted(), report.leaked("n1").mounts), (vec!["n1"], 511));
        assert_has(
            report.complaint("n1"),
            &[
                "MountsMultiplying",
                "/run/shared is mounted 512 times",
                "pod default/crasher",
                "restarted 9 times",
            ],
        );
    });
    let unchecked = play.clone().run();
    assert!(matches!(unchecked.ending, Ending::Settled(_)) && !unchecked.finds("orphans-removed", ""));
    assert_eq!((unchecked.running().as_str(), unchecked.taintings().len()), ("bystander crasher", 1));

    let stopped = play.at("27m", "delete", "pod/crasher").run();
    assert_eq!((stopped.tainted(), stopped.leaked("n1").mounts), (vec!["n1"], 511));
    assert_has(stopped.complaint("n1"), &["until a reboot"]);
}

#[test]
fn issue_112151_returns_to_its_starting_count_of_slices() {
    let short_pod = |play: Play, minute: u32| {
        let name = format!("short-{minute}");
        play.at(&format!("{minute}m"), "apply", pod(&name, "100m").grace(1)).at(
            &format!("{minute}m20s"),
            "delete",
            format!("pod/{name}"),
        )
    };
    let start =
        Play::of(nodes(1).chain([pod("steady", "1").on("n1")])).set("node-guard-max-leaked-slices", "30");
    let play = (0..60).fold(start.degrade("0s", "n1", json!({"eachPodLeaves": {"slice": true}})), short_pod);
    assert_eq!(play.clone().under_stock().run().leaked("n1").slices, 60);

    let warned = play.clone().run();
    assert!((30..=31).contains(&warned.leaked("n1").slices), "{:?}", warned.leaked("n1"));
    assert_has(warned.complaint("n1"), &["LeakedSlices", "pod slices without a pod"]);

    play.set("node-guard", "repair").always(|report| {
        assert_eq!((report.leaked("n1").slices, report.episodes.len()), (0, 0));
        assert!(report.running() == "steady" && report.finds("orphans-removed", "60 slices"));
    });
}

#[test]
fn issue_112151_has_slices_that_hold_processes_reported_and_left() {
    let leaks = json!({"slices": 700, "busySlices": 300});
    let report = Play::of(nodes(1)).set("node-guard", "repair").degrade("0s", "n1", leaks).run();
    assert!(matches!(report.ending, Ending::Settled(_)));
    assert_eq!(report.leaked("n1").slices, 300);
    assert_has(report.complaint("n1"), &["300 of them with processes"]);
}
