//! Incident E's load: a Deployment goes from 1 replica to 40 and back, one replica at a time.

use std::time::Duration;

use holdfast_model::Kind;
use holdfast_testkit::objects::{Edit, deployment};
use serde_json::{Value, json};

use super::{Agent, Stage, is_ready, median, replica};
use crate::Bench;
use crate::table::{Goal, Unit};

const TOP: usize = 40;
const ROUND: usize = 2 * (TOP - 1);
const CHANGES: usize = 500;
const PATIENCE: Duration = Duration::from_secs(10 * 60);

#[derive(Debug, Default)]
struct Outcome {
    /// In seconds, from the change of the Deployment until the pod is ready.
    starts: Vec<f64>,
    /// Until the pod is gone from the API.
    stops: Vec<f64>,
    cpu_seconds_per_change: f64,
    mebibytes: f64,
    /// Units, cgroups and mounts, with no pod on the node.
    before: [usize; 3],
    after: [usize; 3],
}

pub(crate) fn run(bench: &mut Bench) {
    let stock = (!bench.is_alone).then(|| Agent::Kubelet.play(bench, |stage| churn(bench, stage, ROUND)));
    let systemd = Agent::Ours("systemd").play(bench, |stage| churn(bench, stage, ROUND));
    let ours = Agent::Ours("delegated").play(bench, |stage| churn(bench, stage, CHANGES));

    let table = &mut bench.table;
    for (driver, outcome) in [("delegated", &ours), ("systemd", &systemd)] {
        let mut beside = |measure: &str, unit, goal, of: fn(&Outcome) -> f64| {
            let measure = format!("{measure}, `{driver}`");
            table.ratio(&measure, unit, of(outcome), ("kubelet", stock.as_ref().map(of)), goal);
        };
        beside("Median start", Unit::Seconds, Goal::AtMost(1.0), |own| median(&own.starts));
        beside("Median stop", Unit::Seconds, Goal::None, |own| median(&own.stops));
        beside("CPU time for a change", Unit::Seconds, Goal::None, |own| own.cpu_seconds_per_change);
        beside("Memory", Unit::Mebibytes, Goal::AtMost(1.0 / 3.0), |own| own.mebibytes);
        for (index, what) in ["Units", "Cgroups", "Mounts"].into_iter().enumerate() {
            let [before, after] = [outcome.before, outcome.after].map(|counts| counts[index] as f64);
            let measure = format!("{what} afterwards, `{driver}`");
            table.ratio(&measure, Unit::Plain, after, ("before", Some(before)), Goal::AtMost(1.0));
        }
    }
    let tenth = ours.starts.len() / 10;
    let [first, last] = [&ours.starts[..tenth], &ours.starts[ours.starts.len() - tenth..]].map(median);
    let measure = "Median start in the last tenth, `delegated`";
    table.ratio(measure, Unit::Seconds, last, ("first tenth", Some(first)), Goal::AtMost(1.1));
}

fn churn(bench: &Bench, stage: &Stage<'_>, changes: usize) -> Outcome {
    let Stage { plane, guest, pid } = *stage;
    let _controllers = plane.stock_controllers("deployment,replicaset");
    let _scheduler =
        plane.run(&bench.holdfast, "run --controllers scheduler --scheduler-name default-scheduler");
    let mut outcome = Outcome { before: guest.counts(), ..Outcome::default() };

    let web = plane.api.create(&deployment(0, &replica("web").with("spec.nodeName", Value::Null)));
    let scale_to = |replicas: usize| {
        plane.api.patch(&web, &json!({"spec": {"replicas": replicas}})).expect("a change of the Deployment");
        let time = stage.time_until(PATIENCE, |pods| pods.len() == replicas && pods.iter().all(is_ready));
        time.unwrap_or_else(|| panic!("no {replicas} replicas: {:#?}", plane.api.list(Kind::Pod)))
    };
    scale_to(1);
    let (cpu_before, mut replicas) = (guest.cpu_time(pid), 1);
    for (change, next) in (2..=TOP).chain((1..TOP).rev()).cycle().take(changes).enumerate() {
        let time = scale_to(next);
        if next > replicas { &mut outcome.starts } else { &mut outcome.stops }.push(time);
        eprintln!("change {} of {changes}: from {replicas} to {next} in {time:.2} s", change + 1);
        replicas = next;
    }
    outcome.cpu_seconds_per_change = (guest.cpu_time(pid) - cpu_before).as_secs_f64() / changes as f64;

    scale_to(0);
    stage.wait_until_cleared();
    // systemd drops the unit of a mount some time after the mount.
    holdfast_testkit::linger(10);
    (outcome.after, outcome.mebibytes) = (guest.counts(), guest.peak_memory(pid) as f64 / 1024.0);
    eprintln!("{outcome:.2?}");
    outcome
}
