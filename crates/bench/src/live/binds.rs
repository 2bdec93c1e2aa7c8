//! A scheduler starts on a cluster full of pending pods, and binds them all.

use std::time::Instant;

use holdfast_model::Kind;
use holdfast_testkit::objects::{Edit, name_of, workload};
use serde_json::json;

use super::quality::Quality;
use super::stage::Stage;
use super::{STOCK, Scheduler, ceiling};
use crate::Bench;
use crate::cost::Cost;
use crate::table::{Goal, Unit};
use crate::workload::{node, template};

const REPLICAS: usize = 20;

#[derive(Clone, Copy)]
struct Size {
    nodes: usize,
    pods: usize,
}

struct Goals {
    cpu: f64,
    binds: f64,
    of_ceiling: Goal,
}

#[derive(Clone, Copy)]
struct Pace {
    /// From the first bind to the last.
    binds_per_second: f64,
    /// From the first bind to the last event.
    seconds: f64,
    events: usize,
}

#[derive(Clone, Copy)]
struct Run {
    pace: Pace,
    cost: Cost,
    quality: Quality,
}

pub(crate) fn small(bench: &mut Bench) {
    compare(bench, Size { nodes: 500, pods: 1000 }, Goals { cpu: 0.12, binds: 1.0, of_ceiling: Goal::None });
}

pub(crate) fn large(bench: &mut Bench) {
    let size = Size { nodes: 5000, pods: 10_000 };
    let stock = compare(bench, size, Goals { cpu: 1.0 / 20.0, binds: 2.0, of_ceiling: Goal::AtLeast(0.9) });
    bench.stock_pods_per_cpu_second = stock.map(|run| size.pods as f64 / run.cost.cpu_seconds);
}

/// Returns kube-scheduler's run.
fn compare(bench: &mut Bench, size: Size, goals: Goals) -> Option<Run> {
    let stock = (!bench.is_alone).then(|| schedule(bench, size, Scheduler::Stock));
    let ceiling = (!bench.is_alone).then(|| decide_nothing(bench, size));
    let ours = schedule(bench, size, Scheduler::Holdfast);
    let table = &mut bench.table;
    let mut beside_stock = |measure, unit, of: fn(Run) -> f64, goal| {
        table.ratio(measure, unit, of(ours), (STOCK, stock.map(of)), goal);
    };
    beside_stock("CPU time", Unit::Seconds, |run| run.cost.cpu_seconds, Goal::AtMost(goals.cpu));
    beside_stock("Peak memory", Unit::Mebibytes, |run| run.cost.peak_mebibytes, Goal::AtMost(1.0 / 3.0));
    beside_stock("Binds", Unit::PerSecond, |run| run.pace.binds_per_second, Goal::AtLeast(goals.binds));
    beside_stock("Until the last event", Unit::Seconds, |run| run.pace.seconds, Goal::None);
    beside_stock("Events written", Unit::Plain, |run| run.pace.events as f64, Goal::AtLeast(1.0));
    beside_stock("Pods beside a sibling", Unit::Plain, |run| run.quality.doubled as f64, Goal::None);
    beside_stock("Mean zone skew of plain apps", Unit::Plain, |run| run.quality.zone_skew, Goal::None);
    beside_stock("Deviation of nodes' CPU, in %", Unit::Plain, |run| run.quality.deviation, Goal::None);
    beside_stock("Fullest node's CPU, in %", Unit::Plain, |run| run.quality.fullest, Goal::None);
    let mut beside_ceiling = |measure, unit, of: fn(Pace) -> f64, goal| {
        table.ratio(measure, unit, of(ours.pace), ("ceiling", ceiling.map(of)), goal);
    };
    beside_ceiling("Binds", Unit::PerSecond, |pace| pace.binds_per_second, goals.of_ceiling);
    beside_ceiling("Until the last event", Unit::Seconds, |pace| pace.seconds, Goal::None);
    stock
}

/// The pods of all apps arrive mixed. Each app has a ReplicaSet, by which schedulers spread its pods.
fn fill(bench: &Bench, Size { nodes, pods }: Size) -> Stage {
    let (stage, apps) = (Stage::new(bench), pods / REPLICAS);
    stage.create(nodes, node);
    stage.create(apps, |app| workload("ReplicaSet", &template(app)).with("spec.replicas", REPLICAS));
    let sets = stage.plane.api.list(Kind::ReplicaSet);
    stage.create(pods, |number| {
        let (name, uid) = (name_of(&sets[number % apps]), &sets[number % apps]["metadata"]["uid"]);
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": uid, "controller": true});
        let pod = template(number % apps).with("metadata.ownerReferences.0", owner);
        pod.with("metadata.name", format!("{name}-{:02}", number / apps))
    });
    stage
}

fn schedule(bench: &Bench, size: Size, scheduler: Scheduler) -> Run {
    let stage = fill(bench, size);
    let binds = stage.follow_binds();
    let process = scheduler.start(bench, &stage.plane);
    let pace = pace(&stage, &binds.next(size.pods));
    Run {
        pace,
        cost: Cost::so_far(&process),
        quality: Quality::of(&stage.plane.api.list(Kind::Pod), size.nodes),
    }
}

fn decide_nothing(bench: &Bench, size: Size) -> Pace {
    let stage = fill(bench, size);
    let binds = stage.follow_binds();
    let client = ceiling::start(&stage, size.nodes);
    let pace = pace(&stage, &binds.next(size.pods));
    stage.wait(client);
    pace
}

fn pace(stage: &Stage, binds: &[Instant]) -> Pace {
    let (first, last) = (binds[0], binds[binds.len() - 1]);
    let (events, written) = stage.wait_for_events(binds.len());
    let binds_per_second = (binds.len() - 1) as f64 / (last - first).as_secs_f64();
    Pace { binds_per_second, seconds: (written - first).as_secs_f64(), events: events.min(binds.len()) }
}
