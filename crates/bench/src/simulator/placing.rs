//! The simulator creates, places and starts every pod of a cluster that begins empty.

use holdfast_testkit::objects::deployment;
use serde_json::json;

use super::Input;
use crate::table::{Goal, Unit};
use crate::{Bench, workload};

const NODES: usize = 5000;
const REPLICAS: usize = 30;

/// With as many Deployments as nodes.
fn cluster(nodes: usize) -> Input {
    let deployments = (0..nodes).map(|app| deployment(REPLICAS as u32, &workload::template(app)));
    let scenario = json!({"expect": [{"running": nodes * REPLICAS, "pending": 0}]});
    Input::new((0..nodes).map(workload::node).chain(deployments), scenario)
}

pub(crate) fn large(bench: &mut Bench) {
    let tenth = cluster(NODES / 10).simulate(bench, &[]).cost;
    let whole = cluster(NODES).simulate(bench, &[]).cost;
    let stock = ("kube-scheduler, live", bench.stock_pods_per_cpu_second);
    let (table, pace) = (&mut bench.table, (NODES * REPLICAS) as f64 / whole.cpu_seconds);
    table.ratio("Pods per CPU second", Unit::Plain, pace, stock, Goal::AtLeast(150.0));
    table.figure("Peak memory", Unit::Mebibytes, whole.peak_mebibytes, Goal::AtMost(1024.0));
    let tenth = ("a tenth of the size", Some(tenth.cpu_seconds));
    table.ratio("CPU time", Unit::Seconds, whole.cpu_seconds, tenth, Goal::AtMost(15.0));
}

pub(crate) fn many_runs(bench: &mut Bench) {
    let run = cluster(NODES / 10).simulate(bench, &["--runs", "8"]);
    bench.table.figure("Cores in use", Unit::Plain, run.cost.cpu_seconds / run.seconds, Goal::AtLeast(1.5));
}
