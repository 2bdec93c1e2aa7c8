//! A day in a cluster whose use rises and falls, with every loop at work.

use std::f64::consts::TAU;
use std::fmt::Write;

use holdfast_model::digest;
use holdfast_testkit::objects::{Edit, deployment, hpa, name_of, node_group, vpa};
use serde_json::{Value, json};

use super::Input;
use crate::Bench;
use crate::table::{Goal, Unit};
use crate::workload::{self, NODE_MILLICORES, ZONES};

const NODES: usize = 300;
const APPS: usize = 500;
const REPLICAS: usize = 20;
const NAMESPACES: usize = 10;
const DAY_SECONDS: usize = 24 * 3600;

/// The update mode of the app's vertical autoscaler. A quarter of the apps have a horizontal one instead.
fn mode_of(app: usize) -> Option<&'static str> {
    [None, Some("Recreate"), Some("InPlaceOrRecreate"), Some("Off")][app / 4 % 4]
}

fn namespace_of(app: usize) -> String {
    format!("team-{}", app * NAMESPACES / APPS)
}

fn objects_of(app: usize) -> [Value; 2] {
    let pod = workload::template(app);
    let name = name_of(&pod);
    let autoscaler = match mode_of(app) {
        Some(mode) => vpa(name, name, mode),
        None => hpa(name, name, "cpu").with("spec.maxReplicas", 2 * REPLICAS),
    };
    [deployment(REPLICAS as u32, &pod), autoscaler]
        .map(|own| own.with("metadata.namespace", namespace_of(app)))
}

/// The pods under a horizontal autoscaler share their load on the CPU, and each needs memory of its own.
fn usage_steps(app: usize) -> Vec<Value> {
    let target = format!("deployment/{}", name_of(&workload::template(app)));
    let step = json!({"at": "0s", "usage": target, "namespace": namespace_of(app)});
    let traced = step.clone().with("trace", "usage.csv").with("series", app.to_string());
    match mode_of(app) {
        Some(_) => vec![traced],
        None => vec![
            traced.with("total", true),
            step.with("memory", format!("{}Mi", workload::mebibytes_of(app) / 2)),
        ],
    }
}

/// A daily wave with noise, as a share of the requests. CPU swings from 40% to 120%, and memory stays below its limit.
fn trace(row_seconds: usize) -> String {
    let mut trace = "series,seconds,cpu_millicores,memory_bytes\n".to_owned();
    for app in 0..APPS {
        let pods = if mode_of(app).is_none() { REPLICAS } else { 1 };
        for second in (0..DAY_SECONDS).step_by(row_seconds) {
            let wave = (TAU * second as f64 / DAY_SECONDS as f64).sin();
            let noise = (digest(format!("{second} {app}").as_bytes()) % 101) as f64 / 1000.0 - 0.05;
            let cpu = (pods * workload::millicores_of(app)) as f64 * (0.8 + 0.4 * wave) * (1.0 + noise);
            let memory = (workload::mebibytes_of(app) << 20) as f64 * (0.6 + 0.1 * wave) * (1.0 + noise);
            writeln!(trace, "{app},{second},{cpu:.0},{memory:.0}").expect("room");
        }
    }
    trace
}

pub(crate) fn run(bench: &mut Bench) {
    let upkeep = [
        json!({"running": {"atLeast": APPS * REPLICAS * 9 / 10}}),
        json!({"cause": "taint", "disruptions": {"atLeast": 10}}),
    ];
    let tides = [
        json!({"cause": "resize", "disruptions": {"atLeast": 100}}),
        json!({"nodesAdded": {"atLeast": 10}}),
        json!({"cause": "scale-down", "nodesRemoved": {"atLeast": 5}}),
    ];
    measure(bench, "Steady use", DAY_SECONDS, &upkeep);
    measure(bench, "Each app's use changes every 5 minutes", 300, &[&upkeep[..], &tides].concat());
}

fn measure(bench: &mut Bench, title: &str, row_seconds: usize, expectations: &[Value]) {
    let zones: Vec<String> = (0..ZONES).map(|zone| format!("zone-{zone}")).collect();
    let group = node_group("workers", NODES / 2, NODES * 2, NODES)
        .with("spec.zones", zones)
        .with("spec.template.allocatable", json!({"cpu": format!("{NODE_MILLICORES}m"), "memory": "64Gi"}));
    let outage =
        [json!({"at": "2h", "fail": "node/workers-7"}), json!({"at": "135m", "recover": "node/workers-7"})];
    let scenario = json!({
        "duration": "24h",
        // Pods are spread evenly, so at the default of a half hardly a node would go at night.
        "settings": {"scale-down-utilization-threshold": "0.7"},
        "steps": (0..APPS).flat_map(usage_steps).chain(outage).collect::<Vec<_>>(),
        "expect": expectations,
    });
    let input = Input::new((0..APPS).flat_map(objects_of).chain([group]), scenario);
    input.add("usage.csv", &trace(row_seconds));
    let run = input.simulate(bench, &[]);
    bench.table.figure(title, Unit::Seconds, run.seconds, Goal::AtMost(10.0));
}
