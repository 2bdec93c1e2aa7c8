//! Guards under restarts, outages and a lossy network. The promise checker watches the share and the repairs.

use holdfast_sim::Faults;
use holdfast_testkit::random::{Dice, clusters};

use super::*;

/// Every leak has ended, or can be repaired, within the hour.
fn random_play(seed: u64) -> Play {
    let dice = &mut Dice::new(seed);
    let count = dice.between(3, 8);
    let mut play = Play::of(nodes(count).chain([deployment(4, &pod("web", "100m").grace(5))]))
        .set("node-guard", "repair")
        .set("node-guard-max-tainted", dice.pick(&["1", "2", "25%"]))
        .set("node-guard-interval", dice.pick(&["1s", "3s", "10s"]))
        .set("node-guard-recovery-time", dice.pick(&["5s", "2m"]));
    let time = |second: u32| format!("{second}s");
    for node in (1..=count).map(|number| format!("n{number}")) {
        for _ in 0..dice.between(1, 4) {
            let at = dice.between(0, 600);
            let leaks = [strays(3000), strays(12_000), json!({"mounts": 3000}), json!({"slices": 310})];
            play = play.degrade(&time(at), &node, dice.pick(&leaks));
            play = play.degrade(&time(at + dice.between(5, 200)), &node, strays(0));
            // Just as the guard acts.
            play = play.at(&time(at + dice.between(3, 40)), "restart", "node-guard");
        }
        play = play.degrade(
            "0s",
            &node,
            json!({"eachPodLeaves": {"mounts": dice.between(0, 400), "slice": true}}),
        );
    }
    for _ in 0..6 {
        play = play.scale(&time(dice.between(0, 800)), "deployment/web", dice.between(1, 20));
        play = play.at(&time(dice.between(0, 1000)), "restart", dice.pick(&["node-guard", "all"]));
    }
    for part in ["api-server", "api-server", "runtime/n1"] {
        let at = dice.between(0, 800);
        play = play.at(&time(at), "fail", part).at(&time(at + dice.between(1, 200)), "recover", part);
    }
    let (lost_requests, lost_replies) = dice.pick(&[(0.0, 0.0), (0.05, 0.1)]);
    let late_writes = dice.pick(&[0.0, 0.3, 0.6]);
    play.options.faults = Faults { lost_requests, lost_replies, late_writes, ..Faults::default() };
    play
}

#[test]
fn the_promises_hold_and_every_mark_goes_in_the_end() {
    let (mut taintings, mut repairs) = (0, 0);
    for seed in 0..clusters(20) {
        let report = random_play(seed).simulation().unwrap().run(seed).unwrap();
        assert_eq!(report.breaches, [], "seed {seed}");
        assert!(matches!(report.ending, Ending::Settled(_)) && report.has_no_marks(), "seed {seed}");
        assert!(report.nodes.iter().all(|node| node.leaked == Leaked::default()), "seed {seed}");
        assert_eq!(report.pending(), "", "seed {seed}");
        taintings += report.taintings().len();
        repairs += usize::from(report.finds("orphans-removed", ""));
    }
    assert!(taintings > 20 && repairs > 10, "the campaign is too tame: {taintings} and {repairs}");
}

#[test]
fn a_write_that_outlives_its_guard_leaves_nothing_behind() {
    // The guard first writes at about 63 s.
    for second in 62..68 {
        let at = format!("{second}s");
        let start = Play::of(nodes(2)).set("node-guard-interval", "1s").degrade("0s", "n1", strays(0));
        let mut play = start.degrade("1m", "n1", strays(3000)).degrade(&at, "n1", strays(0)).at(
            &at,
            "restart",
            "node-guard",
        );
        play.options.faults = Faults { late_writes: 0.5, ..Faults::default() };
        play.always(|report| assert!(report.has_no_marks(), "{at}"));
    }
}

#[test]
fn a_guard_whose_claims_keep_failing_says_so() {
    let mut play = Play::of(nodes(2)).degrade("0s", "n1", strays(3000));
    play.options.faults = Faults { lost_requests: 0.6, ..Faults::default() };
    let simulation = play.until("10m").simulation().unwrap();
    let says_so = |seed| {
        let report = simulation.run(seed).unwrap();
        report.complaint("n1").contains("Not tainted: a call on the API keeps failing: the request timed out")
    };
    assert!((0..60).any(says_so));
}
