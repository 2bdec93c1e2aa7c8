//! Random clusters under restarts, outages, lost calls and late watches. The promise checker judges each run.

use holdfast_model::Pod;
use holdfast_protocol::Cause;
use holdfast_sim::Ending;
use holdfast_testkit::random::{Dice, clusters, seeds};

use super::*;

const NAMES: [&str; 4] = ["web", "db", "cache", "agent"];
/// The last step is taken before this minute.
const CALM_FROM: u32 = 45;

fn random_group(dice: &mut Dice, name: &str) -> Value {
    let size = dice.between(0, 4) as usize;
    let zones = dice.pick(&[&["a"][..], &["b"], &["a", "b"], &["a", "b", "c"]]);
    let mut group = in_zones(node_group(name, dice.between(0, 1).min(size as u32) as usize, 24, size), zones)
        .with("spec.zoneRebalance", dice.chance(60))
        .with("spec.bootTime", dice.pick(&["20s", "60s", "4m"]));
    for (field, value) in [
        ("staleFor", json!(dice.pick(&["15s", "2m"]))),
        ("lingersFor", json!("2m")),
        ("terminationHook", json!({"heartbeatTimeout": "5m"})),
        ("neverRegister", json!([format!("{name}-{}", size + 1)])),
    ] {
        if dice.chance(25) {
            group = group.with(&format!("spec.{field}"), value);
        }
    }
    group
}

/// The pods of `agent` may not be evicted.
fn random_workload(dice: &mut Dice, name: &str) -> Value {
    let mut pod = pod(name, dice.pick(&["200m", "700m", "1500m", "3"])).grace(dice.pick(&[0, 30, 120]));
    if name == "agent" {
        pod = protected(pod);
    }
    if dice.chance(20) {
        let term = json!({"labelSelector": app(name), "topologyKey": HOSTNAME});
        pod =
            pod.with("spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution.0", term);
    } else if dice.chance(20) {
        let policy = dice.pick(&["Honor", "Ignore"]);
        pod = pod.with(
            "spec.topologySpreadConstraints.0",
            hard_spread(HOSTNAME, app(name)).with("nodeTaintsPolicy", policy),
        );
    }
    workload(if name == "db" { "StatefulSet" } else { "Deployment" }, &pod)
        .with("spec.replicas", dice.between(0, 4))
}

fn random_play(seed: u64) -> Play {
    let dice = &mut Dice::new(seed);
    let mut play =
        Play::of([random_group(dice, "x")]).set("scale-down-unneeded-time", dice.pick(&["2m", "10m"]));
    play.objects.extend(dice.chance(60).then(|| random_group(dice, "y")));
    // It cannot always get its machines, so it is never the only one.
    play.objects.extend(dice.chance(25).then(|| node_group("z", 0, 9, 0).with("spec.capacity", 1)));
    play.objects.extend(NAMES.map(|name| random_workload(dice, name)));
    for guard in [
        budget("web", "maxUnavailable", 1),
        limit(json!({"pods": 2, "per": "5m"})),
        workload("DaemonSet", &pod("logs", "100m")),
    ] {
        play.objects.extend(dice.chance(40).then_some(guard));
    }
    for (name, value) in [
        ("balance-similar-node-groups", "true"),
        ("max-drain-parallelism", "3"),
        ("scale-down-delay-after-add", "0s"),
    ] {
        play = if dice.chance(35) { play.set(name, value) } else { play };
    }
    // From dice of their own, so that each seed keeps the rest of its cluster.
    let more = &mut Dice::new(seed.rotate_left(32) + 1);
    play = if more.chance(70) { play.set("lifecycle-hook", "drain") } else { play };
    if more.chance(30) {
        play.objects.push(
            random_group(more, "theirs")
                .with("spec.otherCluster", true)
                .with("spec.clusterTag", more.chance(50)),
        );
    }
    let moment = |dice: &mut Dice| {
        // Often just when a timer of time 0 runs out.
        let minute = if dice.chance(50) { dice.pick(&[2, 10]) } else { dice.between(0, CALM_FROM - 6) };
        minute * 60_000 + if dice.chance(50) { dice.between(0, 12_000) } else { dice.between(0, 60_000) }
    };
    for _ in 0..dice.between(2, 6) {
        let target = dice.pick(&["deployment/web", "statefulset/db", "deployment/cache", "deployment/agent"]);
        play = play.scale(&format!("{}ms", moment(dice)), target, dice.between(0, 4));
    }
    for _ in 0..dice.between(1, 6) {
        let start = moment(dice);
        let [from, to] = [start, start + dice.pick(&[5_000, 200_000])].map(|millis| format!("{millis}ms"));
        play = match dice.pick(&["autoscaler", "autoscaler", "autoscaler", "api-server", "cloud"]) {
            "autoscaler" => play.at(&from, "restart", "autoscaler"),
            part => play.at(&from, "fail", part).at(&to, "recover", part),
        };
    }
    play.options.faults =
        Faults { lost_requests: 0.05, lost_replies: 0.15, late_watches: 0.02, ..Faults::default() };
    play
}

/// No promise is broken, and the cluster has come to rest with nothing left to do.
fn assert_in_order(report: &Report, context: &str) {
    assert_eq!(report.breaches, [], "{context}");
    assert!(
        matches!(report.ending, Ending::Settled(at) if at.as_secs() < 4 * 3600),
        "{:?}, {context}",
        report.ending
    );
    assert!(!report.died_of("scale-down").contains("agent"), "{context}");
    assert!(report.groups.iter().all(|group| group.target == group.instances.len()), "{context}");
    for pod in report.pods.iter().filter(|pod| pod.node.is_none() && pod.owners != ["DaemonSet/logs"]) {
        assert!(pod.no_scale_up.is_some(), "{} waits for no reason, {context}", pod.key);
    }
    for node in report.cluster.all::<Node>() {
        assert!(node.admits(&[]), "{} is left closed, {context}", node.meta.key);
        let is_idle = report
            .cluster
            .all::<Pod>()
            .all(|pod| pod.is_daemon() || pod.node.as_ref() != Some(node.meta.name()));
        let keeper = report.keeper(node.meta.name());
        assert!(
            !is_idle || keeper.contains("minimum") || keeper.contains("zones"),
            "{}: {keeper}, {context}",
            node.meta.key
        );
    }
}

/// Returns how many nodes were scaled down, and how many pods were evicted for that.
fn check(seed: u64) -> [usize; 2] {
    let play = random_play(seed);
    let report = play.simulation().unwrap().run(seed).unwrap();
    let context = format!("seed {seed}: {}", play.text());
    assert_in_order(&report, &context);

    let scaled_down = report.disruptions.iter().filter(|own| own.attribution.cause == Cause::ScaleDown);
    let (nodes, pods): (Vec<_>, Vec<_>) = scaled_down.partition(|own| own.subject.kind == Kind::Node);
    assert!(report.died_of("node-lost").split_whitespace().all(|name| name == "logs"), "{context}");
    assert_eq!(report.died_of("zone-rebalance") + &report.died_of("cloud"), "", "{context}");
    play.under_stock().until("1h").simulation().unwrap().run(seed).unwrap();
    [nodes.len(), pods.len()]
}

#[test]
fn no_node_goes_early_no_protected_pod_is_evicted_and_the_cluster_settles() {
    let runs = clusters(1000);
    let [nodes, pods] = (0..runs).map(check).fold([0, 0], |sum, own| [sum[0] + own[0], sum[1] + own[1]]);
    println!("{runs} runs removed {nodes} nodes and evicted {pods} pods");
    assert!(nodes as u64 > runs && pods as u64 > runs / 2);
}

#[test]
fn the_promises_hold_when_the_cloud_takes_nodes_and_operators_pause_too() {
    let taken = |seed: u64| {
        let (mut play, dice) = (random_play(seed), &mut Dice::new(!seed));
        let size =
            play.objects.iter().find(|own| name_of(own) == "x").unwrap()["spec"]["size"].as_u64().unwrap();
        for number in 1..=size {
            let (at, node) = (format!("{}s", dice.between(0, 900)), format!("node/x-{number}"));
            let reason = dice.pick(&["spot", "health-check", "instance-refresh"]);
            play.steps
                .extend(dice.chance(50).then(|| json!({"at": at, "terminate": node, "reason": reason})));
        }
        let from = dice.between(100, 700);
        for (second, paused) in [(from, true), (from + 90, false)] {
            play = play.at(&format!("{second}s"), "apply", [limit(json!({"paused": paused}))]);
        }
        let report = play.simulation().unwrap().run(seed).unwrap();
        assert_in_order(&report, &format!("seed {seed}: {}", play.text()));
        let lowered = report.disruptions.iter().find(|own| own.attribution.why.contains("lowered"));
        assert_eq!(lowered, None, "seed {seed}: {}", play.text());
        report.removed().matches("cloud").count()
    };
    // In these two the cloud takes the very instance that is about to be terminated, and its listing lags.
    let seeds = seeds(100).chain([100_149, 100_401]);
    assert!(seeds.clone().map(taken).sum::<usize>() >= seeds.count() / 2);
}
