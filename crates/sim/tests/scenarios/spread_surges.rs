//! Many replicas of a hard topology spread that need victims at once.

use holdfast_sim::Report;
use holdfast_testkit::objects::*;
use holdfast_testkit::random::{Dice, seeds};
use serde_json::{Value, json};

use crate::{Outcome, Play, only_on, zoned};

const ZONES: [&str; 3] = ["a", "b", "c"];

fn replica(name: &str, keys: &[&str]) -> Value {
    let spread = |key| json!({"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": app("web")});
    let constraints = Value::from_iter(keys.iter().map(spread));
    pod(name, "1").label("app", "web").priority(100).with("spec.topologySpreadConstraints", constraints)
}

fn urgent(replicas: u32, keys: &[&str]) -> Value {
    deployment(replicas, &replica("web", keys))
}

/// Nodes of one CPU, in the zones in turn. Those of the zones named have a resident.
fn cluster(nodes: usize, full: &[&str]) -> Play {
    Play::of((0..nodes).flat_map(|number| {
        let (name, zone) = (format!("n{number}"), ZONES[number % 3]);
        let resident = full.contains(&zone).then(|| pod(&format!("low-{number}"), "1").on(&name));
        resident.into_iter().chain([zoned(&name, "1", zone)])
    }))
}

fn running(report: &Report) -> usize {
    report.running().matches("web").count()
}

#[test]
fn they_all_run_after_one_grace_period() {
    for keys in [&[ZONE][..], &[ZONE, HOSTNAME]] {
        for full in [&ZONES[..], &["c"]] {
            cluster(18, full).at("10s", "apply", urgent(18, keys)).until("50s").always(|report| {
                assert_eq!((running(report), report.disruptions.len()), (18, 6 * full.len()));
            });
        }
    }
}

#[test]
fn no_replica_is_bound_on_the_strength_of_a_nominee() {
    let report = cluster(18, &["c"]).at("10s", "apply", urgent(18, &[ZONE])).until("30s").run();
    assert_eq!(running(&report), 2);
}

#[test]
fn no_victim_dies_for_a_replica_that_a_zone_without_room_holds_back() {
    let kept = (2..18)
        .step_by(3)
        .map(|number| pod(&format!("top-{number}"), "1").priority(1000).on(&format!("n{number}")));
    let mut play = cluster(18, &["a", "b"]).at("10s", "apply", urgent(18, &[ZONE]));
    play.objects.extend(kept);
    play.always(|report| assert_eq!((running(report), report.disruptions.len()), (2, 2)));
}

#[test]
fn a_zone_whose_victims_never_stop_costs_no_more_deaths_than_under_stock() {
    let failing = (2..9)
        .step_by(3)
        .fold(cluster(9, &ZONES), |play, number| play.at("0s", "fail", format!("runtime/n{number}")));
    let play = failing.at("10s", "apply", urgent(9, &[ZONE])).until("20m");
    let (ours, stocks) = (play.run(), play.under_stock().simulation().unwrap().run(0).unwrap());
    assert_eq!(running(&ours), 2);
    assert!(ours.disruptions.len() <= stocks.disruptions.len());
}

#[test]
fn a_replica_keeps_its_room_while_the_one_before_it_waits_for_a_host_port() {
    let with_port =
        |pod: Value| pod.with("spec.containers.0.ports.0", json!({"containerPort": 80, "hostPort": 80}));
    let nodes = [("a1", "a", "1"), ("a2", "a", "1"), ("b1", "b", "2")]
        .map(|(name, zone, cpu)| zoned(name, cpu, zone));
    let residents = [pod("quick", "1").on("a2").grace(0), with_port(pod("slow", "1")).on("b1").grace(300)];
    let web = deployment(3, &with_port(replica("web", &[ZONE, HOSTNAME])));
    let play = Play::of(nodes.into_iter().chain(residents)).at("10s", "apply", web);
    play.at("1m", "apply", pod("small", "1")).always(|report| {
        assert_eq!((report.victims(), running(report)), ("quick slow".into(), 3));
    });
}

#[test]
fn more_replicas_than_may_be_nominated_at_once_all_run() {
    let report = cluster(150, &ZONES).at("10s", "apply", urgent(150, &[ZONE])).until("90s").run();
    assert_eq!(running(&report), 150);
}

#[test]
fn replicas_that_each_need_the_other_to_go_first_keep_no_room() {
    let nodes =
        [("a1", "a"), ("a2", "a"), ("a3", "a"), ("b1", "b")].map(|(name, zone)| zoned(name, "2", zone));
    let on = |node: &str| replica(&format!("web-{node}"), &[ZONE, HOSTNAME]).on(node);
    let nominated = |node: &str| {
        replica(&format!("next-{node}"), &[ZONE, HOSTNAME]).with("status.nominatedNodeName", node)
    };
    let pods = [on("a1"), on("a2"), on("b1"), nominated("a3"), nominated("b1")];
    let small = only_on("b1", pod("small", "1"));
    Play::of(nodes.into_iter().chain(pods))
        .at("10s", "apply", small)
        .always(|report| assert_eq!(report.pending(), "next-a3 next-b1"));
}

#[test]
fn in_uneven_zones_no_replica_stays_nominated_and_the_spread_holds() {
    // In the last, lesser nominees could undo a pod's spread each time that it had preempted.
    for seed in seeds(150).chain([1856]) {
        let (dice, mut objects, mut zones) = (&mut Dice::new(seed), Vec::new(), Vec::new());
        for number in 0..dice.between(3, 9) {
            let (name, zone, cpus) = (format!("n{number}"), dice.pick(&ZONES), dice.between(1, 4));
            objects.push(zoned(&name, &cpus.to_string(), zone));
            objects.extend((0..dice.between(0, cpus)).map(|own| {
                pod(&format!("low-{number}-{own}"), "1").on(&name).grace(dice.pick(&[0, 10, 30, 120]))
            }));
            zones.push((name, zone));
        }
        let keys = [&[ZONE][..], &[HOSTNAME], &[ZONE, HOSTNAME]];
        let web = urgent(dice.between(2, 20), dice.pick(&keys));
        // Other pods that the spread counts, with rules or a priority of their own.
        let other = replica("other", dice.pick(&keys))
            .priority(dice.pick(&[50, 100, 1000]))
            .with("spec.topologySpreadConstraints.0.maxSkew", dice.between(1, 2));
        let other = if dice.chance(50) { other } else { other.with("spec.tolerations.0.operator", "Exists") };
        let others = (0..dice.pick(&[0, 0, 1, 4, 9]))
            .map(|own| other.clone().with("metadata.name", format!("other-{own}")));
        let others: Vec<Value> = others.collect();
        let by_zone = web.to_string().contains(ZONE);
        let mut play = Play::of(objects).at("10s", "apply", web);
        for (number, other) in others.iter().enumerate() {
            play = play.at(
                &format!("{}ms", 10_000 + number as u32 * dice.pick(&[0, 3, 4000])),
                "apply",
                other.clone(),
            );
        }
        let report = play.run();

        assert!(
            report.pods.iter().all(|pod| !pod.why.as_deref().unwrap_or_default().contains("nominated")),
            "seed {seed}"
        );
        let replicas_on = |node: &str| report.on(node).matches("web").count();
        let replicas_in =
            |zone| zones.iter().filter(|(_, own)| *own == zone).map(|(node, _)| replicas_on(node)).sum();
        let counts: Vec<usize> = zones
            .iter()
            .map(|(node, zone)| if by_zone { replicas_in(*zone) } else { replicas_on(node) })
            .collect();
        assert!(
            !others.is_empty() || counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1,
            "seed {seed}"
        );
    }
}
