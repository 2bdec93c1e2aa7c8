//! The cluster autoscaler, with its ledger, is idle for a while and then adds half as many nodes again.

use std::path::Path;
use std::time::{Duration, Instant};

use holdfast_model::well_known::ZONE;
use holdfast_testkit::aws::{Aws, Group, Machine};
use holdfast_testkit::objects::{Edit, node, pod};
use holdfast_testkit::wait_until;

use super::stage::Stage;
use crate::Bench;
use crate::cost::Cost;
use crate::table::{Goal, Unit};

const GROUP: &str = "workers";
const NODES: usize = 200;
const PODS: usize = 2000;
const ADDED: usize = 100;
const IDLE_FOR: Duration = Duration::from_secs(30);
const RUNS_FOR: Duration = Duration::from_secs(70);

pub(crate) fn run(bench: &mut Bench) {
    let earlier = bench.release.as_ref().map(|release| grow(bench, release));
    let ours = grow(bench, &bench.holdfast);
    let mut beside_release = |measure, unit, of: fn(Cost) -> f64, goal| {
        bench.table.ratio(measure, unit, of(ours), ("the release", earlier.map(of)), goal);
    };
    beside_release("CPU time", Unit::Seconds, |cost| cost.cpu_seconds, Goal::AtMost(1.0 / 3.0));
    beside_release("Peak memory", Unit::Mebibytes, |cost| cost.peak_mebibytes, Goal::None);
}

fn grow(bench: &Bench, holdfast: &Path) -> Cost {
    let (stage, aws) = (Stage::new(bench), Aws::start());
    aws.create_group(Group { max: NODES + ADDED, ..Group::new(GROUP, NODES) });
    let register = |machines: &[Machine]| {
        stage.create(machines.len(), |number| {
            let machine = &machines[number];
            let node = node(&machine.id, "4").label(ZONE, &machine.zone).ready("True");
            node.with("spec.providerID", machine.provider_id())
        })
    };
    let first = aws.machines(GROUP);
    register(&first);
    stage.create(PODS, |number| pod(&format!("resident-{number}"), "300m").on(&first[number % NODES].id));

    let _scheduler = stage.plane.stock_scheduler();
    let arguments = format!(
        "run --controllers autoscaler --leader-elect=false --ledger ledger.db --cloud-provider=aws --nodes=0:{}:{GROUP}",
        NODES + ADDED
    );
    let (process, began) = (stage.plane.run_with(&aws.env(), holdfast, &arguments), Instant::now());
    std::thread::sleep(IDLE_FOR);
    let binds = stage.follow_binds();
    stage.create(ADDED, |number| pod(&format!("large-{number}"), "3"));
    wait_until("the group grows", || aws.desired(GROUP) == NODES + ADDED);
    let mut added = aws.machines(GROUP);
    added.retain(|machine| !first.contains(machine));
    register(&added);
    binds.next(ADDED);
    std::thread::sleep(RUNS_FOR.saturating_sub(began.elapsed()));
    Cost::so_far(&process)
}
