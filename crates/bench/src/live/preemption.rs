//! Pods of a high priority come to a cluster whose nodes are all full.

use std::time::Instant;

use holdfast_model::Kind;
use holdfast_testkit::objects::{Edit, pod, priority_class};

use super::stage::Stage;
use super::{STOCK, Scheduler};
use crate::Bench;
use crate::cost::Cost;
use crate::table::{Goal, Unit};
use crate::workload::{node, node_name};

const NODES: usize = 500;
const PREEMPTORS: usize = 200;
/// They fill a node. Their priorities differ from node to node, so that the choice matters.
const RESIDENT_CORES: [usize; 8] = [1, 1, 1, 1, 2, 2, 4, 4];
const PRIORITIES: [i32; 3] = [10, 20, 30];
const PREEMPTOR_CORES: [usize; 4] = [2, 3, 4, 6];
const URGENT: i32 = 1000;

#[derive(Clone, Copy)]
struct Run {
    /// From the creation of the first preemptor until the last is bound.
    seconds: f64,
    cpu_seconds: f64,
    victims: usize,
}

pub(crate) fn run(bench: &mut Bench) {
    let stock = (!bench.is_alone).then(|| preempt(bench, Scheduler::Stock));
    let ours = preempt(bench, Scheduler::Holdfast);
    let mut beside_stock = |measure, unit, of: fn(Run) -> f64, goal| {
        bench.table.ratio(measure, unit, of(ours), (STOCK, stock.map(of)), goal);
    };
    beside_stock("Until all are bound", Unit::Seconds, |run| run.seconds, Goal::AtMost(1.0));
    beside_stock("CPU time", Unit::Seconds, |run| run.cpu_seconds, Goal::None);
    beside_stock("Victims", Unit::Plain, |run| run.victims as f64, Goal::None);
}

fn preempt(bench: &Bench, scheduler: Scheduler) -> Run {
    let (stage, residents) = (Stage::new(bench), NODES * RESIDENT_CORES.len());
    stage
        .plane
        .api
        .create_all(&PRIORITIES.into_iter().chain([URGENT]).map(priority_class).collect::<Vec<_>>());
    stage.create(NODES, node);
    // With no grace period a victim goes at once, so only the schedulers are timed.
    stage.create(residents, |number| {
        let (home, cores) = (number % NODES, RESIDENT_CORES[number / NODES]);
        let priority = PRIORITIES[holdfast_model::digest(&number.to_le_bytes()) as usize % PRIORITIES.len()];
        let resident = pod(&format!("resident-{number}"), &cores.to_string()).priority(priority).grace(0);
        resident.on(&node_name(home)).with("status.phase", "Running")
    });

    let process = scheduler.start_and_wait(bench, &stage, URGENT);
    let (binds, began, before) = (stage.follow_binds(), Instant::now(), Cost::so_far(&process));
    stage.create(PREEMPTORS, |number| {
        let cores = PREEMPTOR_CORES[number % PREEMPTOR_CORES.len()];
        pod(&format!("preemptor-{number}"), &cores.to_string()).priority(URGENT)
    });
    let seconds = (binds.next(PREEMPTORS)[PREEMPTORS - 1] - began).as_secs_f64();
    let cpu_seconds = Cost::so_far(&process).cpu_seconds - before.cpu_seconds;
    Run { seconds, cpu_seconds, victims: residents + 1 + PREEMPTORS - stage.plane.api.list(Kind::Pod).len() }
}
