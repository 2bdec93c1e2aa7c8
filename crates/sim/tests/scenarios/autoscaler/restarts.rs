//! Timers and removals across restarts, outages and lost calls.

use super::*;

#[test]
fn a_restart_at_any_moment_neither_hastens_a_removal_nor_starts_it_again() {
    let play = beside_a_busy_node(light());
    let (evicted_at, removed_at) = (play.run().times()[0], play.run().removed_at());
    let near = |second: u64| (second - 7) * 1000..(second + 2) * 1000;
    for millis in
        [300_000].into_iter().chain(near(evicted_at).step_by(97)).chain(near(removed_at).step_by(97))
    {
        let report = play.clone().at(&format!("{millis}ms"), "restart", "autoscaler").until("30m").run();
        assert_eq!(
            (report.died_of("scale-down").as_str(), report.targets()),
            ("light w-2", vec![1]),
            "{millis}"
        );
        assert_within(report.times()[0], evicted_at..=evicted_at + 12);
        // A successor that finds the call in the journal must wait to learn whether it was made.
        assert!(
            (removed_at..=removed_at + 15).contains(&report.removed_at())
                || (970..=1010).contains(&report.removed_at()),
            "{millis}"
        );
    }
    let stock = play.under_stock();
    assert_within(stock.clone().at("5m", "restart", "autoscaler").run().times()[0], 900..=915);
    assert_within(stock.clone().at("5m", "restart", "scheduler").run().times()[0], 600..=615);
    let outage = stock.at("4m", "fail", "api-server").at("5m", "recover", "api-server");
    assert_within(outage.run().times()[0], 900..=920);
}

#[test]
fn a_deadline_that_passes_unseen_is_put_off_by_as_long_up_to_a_period() {
    let outage = |end: &str| {
        beside_a_busy_node(light()).at("9m", "fail", "api-server").at(end, "recover", "api-server")
    };
    for (end, expected) in [("9m50s", 600), ("12m", 14 * 60), ("1h", 70 * 60)] {
        assert_within(outage(end).run().times()[0], expected..=expected + 12);
    }
}

#[test]
fn a_lost_termination_is_asked_for_again_and_a_lost_reply_is_not() {
    let mut play =
        Play::of([node_group("w", 0, 4, 4).with("spec.staleFor", "4m"), replica("busy", "3", "w-1")])
            .until("3h");
    play.options.faults = Faults { lost_requests: 0.3, lost_replies: 0.5, ..Faults::default() };
    play.always(|report| {
        assert_eq!(
            (report.groups[0].instances.clone(), report.disturbed().as_str()),
            (vec!["w-1".into()], "")
        )
    });
}

#[test]
fn a_cloud_that_goes_down_during_a_removal_gets_the_node_back_into_service() {
    let report = Play::of([node_group("w", 0, 1, 1)]).at("603s", "fail", "cloud").until("30m").run();
    assert!(report.times().is_empty() && report.finds("scale-down-failed", "the cloud cannot be read"));
    assert_open(&report, "w-1");
}

#[test]
fn an_instance_that_could_not_reach_the_api_server_is_not_taken_for_unregistered() {
    let play = Play::of([node_group("w", 0, 2, 0), deployment(1, &pod("web", "3"))]);
    play.at("30s", "fail", "api-server").at("20m", "recover", "api-server").always(|report| {
        assert_eq!(
            (report.times(), report.on("w-1").as_str(), report.finds("scale-up-failed", "")),
            (vec![], "web", false)
        );
    });
}

/// `w-2` as a predecessor left it in the middle of its drain, with these taints.
fn half_drained(taints: Value) -> Play {
    let note = r#"{"version":1,"group":"w","unneededSince":"2025-12-31T23:00:00Z",
        "removal":{"began":"2025-12-31T23:10:00Z","purpose":"drain","cordoned":false,"isPaid":true}}"#;
    let mut play = beside_a_busy_node(light());
    play.objects.push(
        node("w-2", "4")
            .with("metadata.annotations", json!({"holdfast.dev/scale-down": note}))
            .with("spec.taints", taints),
    );
    play
}

#[test]
fn a_removal_goes_on_only_if_its_taint_and_the_settings_still_call_for_it() {
    let tainted = half_drained(
        json!([{"key": "ToBeDeletedByClusterAutoscaler", "value": "1767222600", "effect": "NoSchedule"}]),
    );
    assert_within(tainted.run().times()[0], 5..=10);
    assert_eq!(tainted.set("scale-down-enabled", "false").run().disturbed(), "");
    assert_within(half_drained(json!([])).run().times()[0], 605..=610);
}

#[test]
fn a_listing_that_hides_someone_elses_removal_does_not_make_us_set_rebalancing_off() {
    let group = rebalancing(node_group("w", 0, 4, 4), &["a", "b"]).with("spec.staleFor", "4m");
    let agents = [("one", "w-2"), ("two", "w-4")].map(|(name, node)| protected(replica(name, "3", node)));
    let kept = hinted(node("w-1", "4"), "scale-down-disabled", "true").label(ZONE, "a");
    let play = Play::of([group, kept].into_iter().chain(agents)).scale("8m", "nodegroup/w", 3);
    play.always(|report| {
        assert_eq!((report.removed().as_str(), report.disturbed().as_str()), ("w-1 cloud", ""))
    });
}

#[test]
fn a_stale_target_after_a_scale_down_is_no_failed_launch() {
    let play =
        Play::of([node_group("w", 0, 2, 2).with("spec.staleFor", "4m")]).set("max-node-provision-time", "2m");
    assert!(!play.run().finds("scale-up-failed", ""));
}
