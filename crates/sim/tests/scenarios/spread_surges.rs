//! Many replicas of a hard topology spread that need victims at once.

use holdfast_sim::Report;
use holdfast_testkit::objects::*;
use holdfast_testkit::random::{Dice, seeds};
use serde_json::{Value, json};

use crate::{Outcome, Play, zoned};

const ZONES: [&str; 3] = ["a", "b", "c"];

fn urgent(replicas: u32, keys: &[&str]) -> Value {
    let spread = |key| json!({"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": app("web")});
    let constraints = Value::from_iter(keys.iter().map(spread));
    deployment(replicas, &pod("web", "1").priority(100).with("spec.topologySpreadConstraints", constraints))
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
fn more_replicas_than_may_be_nominated_at_once_all_run() {
    let report = cluster(150, &ZONES).at("10s", "apply", urgent(150, &[ZONE])).until("90s").run();
    assert_eq!(running(&report), 150);
}

#[test]
fn in_uneven_zones_no_replica_stays_nominated_and_the_spread_holds() {
    for seed in seeds(150) {
        let (dice, mut objects, mut zones) = (&mut Dice::new(seed), Vec::new(), Vec::new());
        for number in 0..dice.between(3, 9) {
            let (name, zone, cpus) = (format!("n{number}"), dice.pick(&ZONES), dice.between(1, 4));
            objects.push(zoned(&name, &cpus.to_string(), zone));
            objects.extend((0..dice.between(0, cpus)).map(|own| {
                pod(&format!("low-{number}-{own}"), "1").on(&name).grace(dice.pick(&[0, 10, 30, 120]))
            }));
            zones.push((name, zone));
        }
        let web = urgent(dice.between(2, 20), dice.pick(&[&[ZONE][..], &[HOSTNAME], &[ZONE, HOSTNAME]]));
        let by_zone = web.to_string().contains(ZONE);
        let report = Play::of(objects).at("10s", "apply", web).run();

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
        assert!(counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1, "seed {seed}");
    }
}
