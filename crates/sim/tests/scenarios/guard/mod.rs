//! Nodes that degrade, and their guards.

mod faults;
mod neighbours;
mod reports;
mod share;

use holdfast_model::Node;
use holdfast_sim::Leaked;

use super::*;

trait Guarded {
    fn tainted(&self) -> Vec<&str>;
    /// The reason and the message of the node's condition at the end.
    fn complaint(&self, node: &str) -> String;
    fn leaked(&self, node: &str) -> Leaked;
    /// The seconds at which taints went on.
    fn taintings(&self) -> Vec<u64>;
    fn has_no_marks(&self) -> bool;
}

impl Guarded for Report {
    fn tainted(&self) -> Vec<&str> {
        self.nodes.iter().filter(|node| node.is_tainted).map(|node| node.name.as_str()).collect()
    }

    fn complaint(&self, node: &str) -> String {
        let complaint = self.cluster.named::<Node>(node).unwrap().slow_starts.as_ref();
        complaint.map(|own| format!("{}: {}", own.detail.reason, own.detail.message)).unwrap_or_default()
    }

    fn leaked(&self, node: &str) -> Leaked {
        self.nodes.iter().find(|own| own.name == node).unwrap().leaked
    }

    fn taintings(&self) -> Vec<u64> {
        self.episodes.iter().flat_map(|own| &own.taintings).map(|at| at.since(self.began).as_secs()).collect()
    }

    fn has_no_marks(&self) -> bool {
        let is_marked = |node: &Node| node.slow_starts.is_some() || !node.taints.is_empty();
        self.place_holders.is_empty() && !self.cluster.all::<Node>().any(|node| is_marked(node))
    }
}

#[track_caller]
fn assert_has(text: impl AsRef<str>, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.as_ref().contains(part), "{:?} lacks {part:?}", text.as_ref()));
}

fn strays(mounts: u32) -> Value {
    json!({"strayMounts": mounts})
}

#[test]
fn starts_slow_down_as_measured_and_at_last_never_finish() {
    let with = |leaks| {
        Play::of(nodes(1)).under_stock().degrade("0s", "n1", leaks).at("1m", "apply", pod("app", "1"))
    };
    let runs_after = |leaks: &Value, seconds: u32| {
        with(leaks.clone()).until(&format!("{}s", 60 + seconds)).run().running() == "app"
    };
    for (leaks, delay) in [(json!({"mounts": 2000}), 6), (strays(10_000), 46), (json!({"slices": 1000}), 17)]
    {
        assert!(!runs_after(&leaks, delay) && runs_after(&leaks, delay + 3), "{leaks}");
    }
    let choked = with(strays(10_001)).run();
    assert_has(choked.why("app"), &["waits for systemd"]);
    assert!(choked.nodes[0].ready && choked.has_no_marks() && choked.assumes("no start finishes"));
    let cured = with(strays(10_001)).at("11m", "recover", "node/n1").run();
    assert!(cured.running() == "app" && cured.finds("slow-starts", "the longest for 9m5"));
}

#[test]
fn a_steadily_sick_node_settles_and_its_guard_still_wakes() {
    let sick = Play::of(nodes(3)).degrade("0s", "n1", strays(3000));
    sick.always(|report| {
        assert!(matches!(report.ending, Ending::Settled(at) if at.as_secs() < 60), "{:?}", report.ending);
        assert_has(report.complaint("n1"), &["TooManyMounts", "3000 are under /mnt/stray"]);
    });
    sick.degrade("300d", "n1", strays(0)).always(|report| {
        let lasted = report.episodes[0].until.unwrap().since(report.began).as_secs() - 300 * 86_400;
        assert!(report.has_no_marks() && (120..=180).contains(&lasted), "{lasted}");
    });
}

#[test]
fn a_leak_that_grows_is_caught_soon_after_it_passes_its_limit() {
    let growing = Play::of(nodes(3)).degrade("0s", "n1", strays(6000).with("over", "1h"));
    growing.always(|report| assert!(matches!(report.taintings()[..], [1190..=1250])));
    let later = growing.set("node-guard-max-stray-mounts", "4000").run();
    assert!(matches!(later.taintings()[..], [2390..=2450]), "{:?}", later.taintings());
}

#[test]
fn a_count_that_hovers_about_its_limit_taints_once() {
    for period in [7, 20, 45, 200] {
        let hover = |play: Play, turn: u32| {
            play.degrade(&format!("{}s", turn * period), "n1", strays([2100, 1800][turn as usize % 2]))
        };
        (0..60).fold(Play::of(nodes(3)), hover).always(|report| {
            assert_eq!(
                (report.taintings().len(), report.episodes.len(), report.tainted()),
                (1, 1, vec!["n1"])
            );
            assert_has(report.complaint("n1"), &["well only below three quarters"]);
        });
    }
}

#[test]
fn one_spike_raises_nothing() {
    let spike = Play::of(nodes(3)).degrade("1m", "n1", strays(9000)).degrade("75s", "n1", strays(0));
    spike.always(|report| assert_eq!(report.episodes, []));
}

#[test]
fn each_relapse_lengthens_the_recovery() {
    let swing = |play: Play, turn: u32| {
        play.degrade(&format!("{}m", turn * 6), "n1", strays(3000)).degrade(
            &format!("{}m", turn * 6 + 1),
            "n1",
            strays(0),
        )
    };
    (0..10).fold(Play::of(nodes(3)), swing).always(|report| {
        assert!(report.taintings().len() <= 3 && report.has_no_marks(), "{:?}", report.taintings());
    });
}

#[test]
fn a_restart_neither_lifts_the_taint_nor_calls_a_sick_node_recovering() {
    let sick =
        Play::of(nodes(3)).degrade("0s", "n1", json!({"slices": 400})).at("5m", "restart", "node-guard");
    for end in (301..360).step_by(5) {
        let report = sick.clone().until(&format!("{end}s")).run();
        assert_eq!((report.taintings().len(), report.tainted()), (1, vec!["n1"]));
        assert_has(report.complaint("n1"), &["LeakedSlices"]);
    }
}

#[test]
fn nothing_is_repaired_while_the_api_or_the_runtime_is_out_of_sight() {
    for part in ["api-server", "runtime/n1"] {
        let blind = Play::of(nodes(3)).set("node-guard", "repair").at("0s", "fail", part);
        let blind = blind.degrade("1s", "n1", json!({"mounts": 3000, "slices": 400}));
        assert_eq!(blind.clone().until("1h").run().leaked("n1"), Leaked { mounts: 3000, slices: 400 });
        assert_eq!(blind.at("1h", "recover", part).run().leaked("n1"), Leaked::default());
    }
}

#[test]
fn a_pod_that_hangs_before_its_sandbox_is_no_orphan() {
    let play = Play::of(nodes(1)).set("node-guard", "repair").set("node-guard-max-tainted", "0");
    play.degrade("0s", "n1", strays(20_000)).at("1s", "apply", pod("app", "1")).always(|report| {
        assert!(report.pending() == "app" && !report.finds("orphans-removed", ""));
        assert_has(report.complaint("n1"), &["Not tainted: guards may taint 0 of 1 node"]);
    });
}

#[test]
fn a_step_that_makes_no_sense_is_refused() {
    let refusal = |node, fields| {
        let play = Play::of(nodes(2).chain([pod("app", "1").on("n2")])).degrade("0s", node, fields);
        play.simulation().and_then(|own| own.run(0)).unwrap_err().to_string()
    };
    assert_has(refusal("n1", json!({})), &["expected at least one of mounts"]);
    assert_has(refusal("n1", json!({"over": "1m"})), &["to go with over"]);
    assert_has(refusal("n1", json!({"mounts": 1_000_000})), &["100000"]);
    assert_has(refusal("n9", strays(1)), &["there is no node/n9"]);
    assert_has(refusal("n1", json!({"multiplier": "pod/app"})), &["pod/app does not run on n1"]);
}
