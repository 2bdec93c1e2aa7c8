//! What holdfast and its model of Karpenter pay and evict on given workloads, and how the cost of a plan grows.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use holdfast_control::{Control, EnabledLoops};
use holdfast_model::catalog::InstanceCatalog;
use holdfast_model::{Kind, Object, Resource, Time, Variant};
use holdfast_protocol::{Action, Input, Loops, Reply, Settings};
use holdfast_testkit::karpenter::*;
use holdfast_testkit::objects::*;
use holdfast_testkit::random::Dice;
use serde_json::{Value, json};

use crate::Bench;
use crate::table::{Goal, Unit};

const TYPES: u32 = 600;
const PODS_PER_NODE: usize = 30;
const REPLICAS: usize = 10;

/// Sums over the workloads.
#[derive(Default)]
struct Outcome {
    /// Each is a price with its lower bound.
    first: [f64; 2],
    last: [f64; 2],
    evictions: f64,
    at_zero: f64,
    /// The longest time from a scenario's last step until the last node has gone.
    minutes: f64,
}

/// The folder has `cluster.yaml`, and files `workload-*.yaml` whose scenarios change something once the first nodes are there.
pub(crate) fn workloads(bench: &mut Bench) {
    let Some(folder) = bench.workloads.clone() else {
        return eprintln!("the row `consolidation` needs --workloads");
    };
    let stock = outcome(bench, &folder, &["--policy=stock"]);
    let runs = [
        ("", outcome(bench, &folder, &[])),
        (", with kube-scheduler", outcome(bench, &folder, &["--set=keeps-kube-scheduler=true"])),
    ];
    for (index, (with, ours)) in runs.iter().enumerate() {
        let goal = |most| if index == 0 { Goal::AtMost(most) } else { Goal::None };
        let mut ratio = |what: &str, ours, other, goal| {
            bench.table.ratio(&format!("{what}{with}"), Unit::Plain, ours, other, goal)
        };
        ratio("Price of the first nodes", ours.first[0], ("the lower bound", Some(ours.first[1])), goal(1.1));
        ratio("Price at the end", ours.last[0], ("the lower bound", Some(ours.last[1])), goal(1.08));
        ratio("Price at the end", ours.last[0], ("the model of Karpenter", Some(stock.last[0])), goal(1.0));
        ratio("Pods evicted", ours.evictions, ("the model of Karpenter", Some(stock.evictions)), goal(0.5));
        bench.table.figure(&format!("Workloads at zero{with}"), Unit::Plain, ours.at_zero, Goal::AtMost(0.0));
        bench.table.figure(
            &format!("Minutes until the last saving{with}"),
            Unit::Plain,
            ours.minutes.round(),
            Goal::None,
        );
    }
    bench.table.figure("The model of Karpenter's first nodes", Unit::Plain, stock.first[0], Goal::None);
}

fn outcome(bench: &Bench, folder: &Path, flags: &[&str]) -> Outcome {
    let files = std::fs::read_dir(folder).expect("the folder").map(|entry| entry.expect("a file").path());
    let is_workload =
        |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("workload-"));
    let mut sum = Outcome::default();
    for paths in files.filter(is_workload).map(|workload| [folder.join("cluster.yaml"), workload]) {
        let input = holdfast_input::read(&paths).expect("the input");
        let catalog = input
            .objects
            .iter()
            .find_map(|object| InstanceCatalog::within(&object.value))
            .expect("a catalog");
        let steps = Vec::from_iter(
            input.scenario.iter().flat_map(|scenario| &scenario.steps).map(|step| step.value.at.as_secs()),
        );
        let (first_step, last_step) = steps.iter().min().zip(steps.iter().max()).expect("a step");
        let simulate = |more: &[String]| -> Value {
            let output = Command::new(&bench.holdfast)
                .args(["simulate", "-o", "json"])
                .args(&paths)
                .args(flags)
                .args(more)
                .output();
            let output = output.expect("a run");
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            serde_json::from_slice(&output.stdout).expect("a report")
        };
        let (first, last) = (simulate(&[format!("--for={}s", first_step - 1)]), simulate(&[]));
        for (sums, report) in [(&mut sum.first, &first), (&mut sum.last, &last)] {
            assert!(list(report, "pods").all(|pod| pod["phase"] == "Running"), "a pod has no node");
            (sums[0], sums[1]) = (
                sums[0] + number(&report["costs"][0]["pricePerHour"]),
                sums[1] + lower_bound(catalog, report),
            );
        }
        sum.evictions += number(&last["costs"][0]["evictions"]);
        sum.at_zero += number(&last["costs"][0]["workloadsAtZero"]);
        let times = list(&last, "disruptions").map(|death| (number(&death["at"]) - *last_step as f64) / 60.0);
        sum.minutes = times.fold(sum.minutes, f64::max);
    }
    sum
}

fn list<'a>(report: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> {
    report[key].as_array().expect("a list").iter()
}

fn number(value: &Value) -> f64 {
    value.as_f64().expect("a number")
}

/// The linear programme on CPU and memory. It has two constraints, so its best mix has two types at most.
fn lower_bound(catalog: &InstanceCatalog, report: &Value) -> f64 {
    let total = |are_daemons: bool| {
        let pods = || {
            list(report, "pods").filter(|pod| {
                pod["owner"].as_str().is_some_and(|owner| owner.starts_with("DaemonSet/")) == are_daemons
            })
        };
        ["cpuMillis", "memoryBytes"].map(|key| pods().map(|pod| number(&pod["requests"][key])).sum::<f64>())
    };
    let ([cpu, memory], daemons) =
        (total(false), total(true).map(|sum| sum / list(report, "nodes").count() as f64));
    let types = Vec::from_iter(catalog.types.values().map(|own| {
        let [cpu, memory] =
            [Resource::Cpu, Resource::Memory].map(|resource| own.allocatable.amount(&resource) as f64);
        (cpu - daemons[0], memory - daemons[1], own.price.expect("a price").per_hour())
    }));
    let alone = types.iter().map(|one| one.2 * (cpu / one.0).max(memory / one.1));
    let mixed = types.iter().flat_map(|one| types.iter().map(move |other| (one, other))).filter_map(
        |(one, other)| {
            let determinant = one.0 * other.1 - other.0 * one.1;
            let counts = [
                (cpu * other.1 - other.0 * memory) / determinant,
                (one.0 * memory - cpu * one.1) / determinant,
            ];
            counts.iter().all(|count| *count >= 0.0).then_some(counts[0] * one.2 + counts[1] * other.2)
        },
    );
    alone.chain(mixed).fold(f64::INFINITY, f64::min)
}

pub(crate) fn plans(bench: &mut Bench) {
    for (what, are_pending) in [("A round over 1,000 nodes", false), ("New nodes for 30,000 pods", true)] {
        let [tenth, whole] = [100, 1000].map(|nodes| plan(bench.seed, nodes, are_pending));
        bench.table.ratio(
            what,
            Unit::Seconds,
            whole,
            ("a tenth of the size", Some(tenth)),
            Goal::AtMost(15.0),
        );
    }
}

/// The time that the loop takes until it has had the first 59 seconds.
fn plan(seed: u64, nodes: usize, are_pending: bool) -> f64 {
    let enabled_loops = EnabledLoops { consolidation: true, ..EnabledLoops::default() };
    let mut settings = Settings::default();
    settings.set("consolidate-after", "1h").expect("a setting");
    let objects: Vec<Object> =
        cluster(&mut Dice::new(seed), nodes, are_pending).map(|object| converted(&object.stored())).collect();
    let (kinds, start) = (enabled_loops.watched(&settings), Time::from_millis(1_767_225_600_000));
    let mut control = Control::new(settings, enabled_loops, seed);
    for kind in kinds {
        control.handle(
            start,
            Input::Listed(kind, objects.iter().filter(|object| object.kind() == kind).cloned().collect()),
        );
    }
    let (began, mut now, mut launches) = (Instant::now(), start, 0);
    let end = start + Duration::from_secs(if are_pending { 10 } else { 59 });
    let wake_at = loop {
        let output = control.poll(now);
        launches +=
            output.requests.iter().filter(|request| matches!(request.action, Action::Launch { .. })).count();
        output.requests.iter().for_each(|request| control.handle(now, Input::Reply(request.id, Reply::Done)));
        match output.wake_at {
            _ if output.requests.iter().any(|request| request.target.kind == Kind::NodeClaim) => {}
            Some(at) if at <= end => now = at,
            later => break later,
        }
    };
    assert!(if are_pending { launches > 0 } else { wake_at.is_some() }, "it has planned nothing");
    began.elapsed().as_secs_f64()
}

/// The nodes are about half full.
fn cluster(dice: &mut Dice, nodes: usize, are_pending: bool) -> impl Iterator<Item = Value> {
    let types = Vec::from_iter((0..TYPES).map(|number| {
        let (cores, per_core) = (2 << (number % 6), 2 << (number / 6 % 3));
        let price = f64::from(cores * (30 + 4 * per_core) * dice.between(100, 140)) / 1e5;
        instance_type(&format!("t{number}"), cores, price)
            .with("allocatable.memory", format!("{}Gi", cores * per_core))
    }));
    let machine = types[10].clone();
    let mut objects = vec![catalog(types), opted_in(node_pool("default"))];
    for name in (0..nodes).filter(|_| !are_pending).map(|number| format!("n{number}")) {
        let node = pool_node(&name, &machine, dice.pick(&["a", "b"]))
            .with("spec.providerID", name.as_str())
            .ready("True");
        let status = json!({"providerID": name, "conditions": [{"type": "Initialized", "status": "True"}]});
        objects.extend([
            node,
            object("karpenter.sh/v1", "NodeClaim", &name).label(NODE_POOL, "default").with("status", status),
        ]);
    }
    for number in 0..nodes * PODS_PER_NODE / REPLICAS {
        let name = format!("app{number}");
        let mut template = pod(&name, dice.pick(&["100m", "250m", "500m", "1"]))
            .uses("memory", dice.pick(&["256Mi", "1Gi", "4Gi"]))
            .label("app", &name);
        if number % 5 == 0 {
            template = template.with("spec.topologySpreadConstraints.0", hard_spread(ZONE, app(&name)));
        }
        objects.push(
            workload("ReplicaSet", &template)
                .with("spec.replicas", REPLICAS)
                .with("metadata.uid", name.as_str()),
        );
        objects.extend((0..REPLICAS).map(|replica| {
            let pod = template
                .clone()
                .with("metadata.name", format!("{name}-{replica}"))
                .owned_by("ReplicaSet", &name);
            match are_pending {
                true => pod.with(
                    "status.conditions.0",
                    json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}),
                ),
                false => pod
                    .on(&format!("n{}", dice.between(0, nodes as u32 - 1)))
                    .with("status.phase", "Running")
                    .ready("True"),
            }
        }));
    }
    objects.into_iter()
}
