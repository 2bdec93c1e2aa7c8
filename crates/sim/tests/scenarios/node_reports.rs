//! Public reports about node lifecycle, each reduced to a small cluster with the right outcome.

use holdfast_input::read_text;
use holdfast_model::{Key, Node, Pod};
use holdfast_sim::{Options, Simulation};
use holdfast_testkit::objects::*;
use serde_json::json;

use crate::{Outcome, Play, nodes, reporting, zoned};

#[test]
fn issue_105838_evicts_at_the_sum_of_grace_and_toleration_and_shows_each_term() {
    for (example, toleration) in [
        (include_str!("../../../../examples/silent-node.yaml"), 300),
        (include_str!("../../../../examples/silent-node-30s.yaml"), 30),
    ] {
        let simulation =
            Simulation::new(read_text("example.yaml", example).unwrap(), &Options::default()).unwrap();
        for report in (0..200).map(|seed| simulation.run(seed).unwrap()) {
            assert_eq!(
                (report.failures(), report.times()),
                (0, vec![60 + 41 + toleration]),
                "seed {}",
                report.seed
            );
            let chain = &report.disruptions[0].attribution.chain;
            let times: Vec<u64> =
                chain.iter().map(|link| link.at.unwrap().since(report.began).as_secs()).collect();
            assert_eq!(times, [60, 101, 101, 101 + toleration]);
            let terms = [
                "last heartbeat",
                "40s (node-monitor-grace-period)",
                "unreachable:NoExecute",
                "fills it in from default-unreachable-toleration-seconds",
            ];
            assert!(chain.iter().zip(terms).all(|(link, term)| link.what.contains(term)), "{chain:?}");
            assert!(report.assumes("pod-eviction-timeout has no effect"));
        }
    }
}

#[test]
fn issue_102993_follows_a_toleration_that_is_edited_either_way() {
    let patient = |seconds| pod("app", "1").on("n1").tolerating(NOT_READY, Some(seconds));
    let edited = |seconds| {
        Play::of(nodes(3).chain([patient(3600)]))
            .at("0s", "apply", reporting("n1", "False"))
            .at("600s", "apply", patient(seconds))
            .until("2d")
    };
    edited(86_400).always(|report| assert_eq!(report.times(), [86_406]));
    edited(900).always(|report| assert_eq!(report.times(), [906]));
    edited(60).always(|report| assert_eq!(report.times(), [600]));

    let stock = edited(86_400).under_stock().run();
    assert_eq!(stock.times(), [3605]);
    assert_eq!(stock.breaches[0].rule.name(), "promise-never-early");
}

#[test]
fn issue_90794_has_no_timer_outlive_its_taint() {
    let tainted = |keys: &[&str]| {
        node("n1", "4").with("spec.taints", keys.iter().map(|key| no_execute(key)).collect::<Vec<_>>())
    };
    let app = pod("app", "1").on("n1").tolerating("brief", Some(60)).tolerating("lasting", None);
    Play::of([tainted(&["brief", "lasting"]), app])
        .at("30s", "apply", tainted(&["lasting"]))
        .always(|report| assert_eq!(report.running(), "app"));
}

#[test]
fn issue_108268_keeps_the_deadline_across_restarts() {
    // The taint is stamped at 51 s.
    let play = Play::of(nodes(3).chain([pod("app", "1").on("n1")])).at("0s", "fail", "node/n1");
    let restarted = |times: &[u32]| {
        times
            .iter()
            .fold(play.clone(), |play, time| play.at(&format!("{time}s"), "restart", "node-lifecycle"))
    };
    for times in [&[][..], &[291], &[60, 120, 180, 240, 300, 345]] {
        restarted(times).always(|report| assert_eq!(report.times(), [351], "{times:?}"));
    }
    assert_eq!(restarted(&[291]).under_stock().run().times(), [591]);
}

#[test]
fn issue_101674_says_what_holds_evictions_and_goes_on_when_that_is_done() {
    // Nodes that lose power together had their last heartbeats up to 10 s apart.
    let drill = Play::of(
        nodes(5).chain([pod("app", "1").on("n1"), pod("daemon", "1").on("n1").tolerating(UNREACHABLE, None)]),
    )
    .at("10s", "fail", "node/n1")
    .at("15s", "fail", "node/n2")
    .at("20s", "fail", "node/n3");
    drill.always(|report| {
        let on_node = report.cluster.named::<Node>("n1").unwrap().eviction_hold.clone().unwrap();
        assert_eq!(
            (report.times(), report.why("app"), report.why("daemon")),
            (vec![], on_node.message.as_str(), "")
        );
        for detail in [
            "3 of the 5 nodes",
            "unhealthy-zone-threshold",
            "with 1 node more Ready",
            "taint node n1 node.kubernetes.io/out-of-service",
        ] {
            assert!(on_node.message.contains(detail), "{on_node}");
        }
        assert!(report.finds("eviction-held", "evictions from n1 are held"));
    });
    drill.clone().at("1h", "recover", "node/n3").always(|report| {
        assert!(matches!(report.times()[..], [3901 | 3911]), "n2 may come first");
        assert_eq!(report.why("app"), "");
        assert!(report.cluster.all::<Node>().all(|node| node.eviction_hold.is_none()));
    });
    let confirmed = node("n1", "4").with("spec.taints", json!([no_execute(OUT_OF_SERVICE)]));
    drill.at("1h", "apply", confirmed).always(|report| {
        assert_eq!((report.died_of("taint"), report.times()), ("app daemon".to_owned(), vec![3600, 3600]));
        assert_eq!(report.on("n1"), "", "the garbage collector does not wait for the kubelet");
    });
}

#[test]
fn issue_24200_holds_no_outage_of_the_control_plane_against_a_node() {
    let touchy =
        |number| pod(&format!("db-{number}"), "1").on(&format!("n{number}")).tolerating(UNREACHABLE, Some(0));
    let cluster = || {
        [zoned("n1", "4", "a"), zoned("n2", "4", "a"), zoned("n3", "4", "b")]
            .into_iter()
            .chain((1..=3).map(touchy))
    };
    let outage = Play::of(cluster()).at("10s", "fail", "api-server").at("610s", "recover", "api-server");
    let cut_off = Play::of(cluster())
        .at("10s", "fail", "zone/a")
        .at("10s", "fail", "zone/b")
        .at("610s", "recover", "node/n3");
    let slow_to_reconnect = |play: Play| {
        play.at("11s", "fail", "zone/a").at("635s", "recover", "node/n1").at("655s", "recover", "node/n2")
    };
    for play in [
        outage.clone(),
        slow_to_reconnect(outage.clone()),
        slow_to_reconnect(outage.at("300s", "restart", "all")),
        slow_to_reconnect(cut_off),
    ] {
        play.always(|report| {
            assert_eq!(report.times(), [0; 0]);
            assert!(report.cluster.all::<Pod>().all(|pod| pod.is_ready()));
            assert!(report.cluster.all::<Node>().all(|node| node.is_ready() && node.taints.is_empty()));
        });
    }
}

#[test]
fn issue_24200_paces_the_loss_of_a_real_zone_and_counts_it() {
    let lost = (1..=4).flat_map(|number| {
        let name = format!("a{number}");
        [zoned(&name, "4", "a"), pod(&format!("on-{name}"), "1").on(&name)]
    });
    Play::of(lost.chain([zoned("b1", "4", "b")])).at("0s", "fail", "zone/a").always(|report| {
        let times = report.times();
        assert!(times.len() == 4 && times[0] == 351, "{times:?}");
        assert!(times.windows(2).all(|pair| (10..=11).contains(&(pair[1] - pair[0]))), "{times:?}");
        assert_eq!(report.spent(), 4);
    });
}

#[test]
fn issue_120256_has_pods_ready_again_after_a_short_silence_and_reports_those_that_are_not() {
    let play = Play::of(nodes(2).chain([pod("app", "1").on("n1")])).at("0s", "fail", "node/n1");
    let is_ready = |report: &holdfast_sim::Report| {
        report.cluster.get::<Pod>(&Key::new("default", "app")).unwrap().is_ready()
    };
    assert!(!is_ready(&play.clone().until("52s").run()));
    for millis in (49_900..50_400).step_by(25).chain([80_000]) {
        let report = play.clone().at(&format!("{millis}ms"), "recover", "node/n1").run();
        assert!(is_ready(&report) && report.findings.is_empty() && report.disruptions.is_empty(), "{millis}");
    }

    let conditions = |gate: &str| {
        let all = [("Ready", "False"), ("ContainersReady", "True"), ("example.com/gate", gate)];
        all.map(|(kind, status)| json!({"type": kind, "status": status})).to_vec()
    };
    let stuck = |name: &str, gate| {
        let gated = pod(name, "1").on("n1").with("spec.readinessGates.0.conditionType", "example.com/gate");
        gated.with("status.conditions", conditions(gate))
    };
    let report = Play::of([node("n1", "4"), stuck("forgotten", "True"), stuck("gated", "False")]).run();
    assert!(
        report.findings.len() == 1
            && report.finds("readiness-not-restored", "default/forgotten is not Ready")
    );
}
