//! Whole scenarios in the simulator, with the real loops.

#![cfg(test)]

mod autoscaler;
mod batches;
mod campaign;
mod cloud;
mod cloud_promises;
mod confinement;
mod consolidation;
mod cycles;
mod descheduler;
mod dumps;
mod faults;
mod gate;
mod guard;
mod horizontal;
mod inferred;
mod karpenter;
mod kivi;
mod lifecycle;
mod node_reports;
mod nominations;
mod pressure;
mod promises;
mod puppet;
mod reports;
mod spread_surges;
mod steps;
mod stock;
mod storage;
mod symptoms;
mod two_schedulers;
mod usage;
mod vertical;
mod whatif;
mod workloads;

use holdfast_input::{InputError, read_text};
use holdfast_model::vertical::{SIZED, VerticalAutoscaler, VerticalStatus};
use holdfast_model::{Amount, DisruptionLimit, Phase, total_spent};
use holdfast_protocol::Policy;
use holdfast_sim::{Ending, Options, Report, Resized, Simulation};
use holdfast_testkit::objects::*;
use serde_json::{Value, json};

/// How many orders of events a scenario is tried in.
const SEEDS: u64 = 20;

/// A cluster and what happens to it. It has classes such as `p1`; a pod of any other priority is refused.
#[derive(Clone)]
struct Play {
    objects: Vec<Value>,
    steps: Vec<Value>,
    options: Options,
}

impl Play {
    fn of(objects: impl IntoIterator<Item = Value>) -> Self {
        let classes = [-20, -5, 1, 2, 3, 4, 5, 50, 100, 1000].map(priority_class);
        Self {
            objects: classes.into_iter().chain(objects).collect(),
            steps: Vec::new(),
            options: Options::default(),
        }
    }

    fn at(mut self, time: &str, verb: &str, argument: impl Into<Value>) -> Self {
        self.steps.push(json!({"at": time, verb: argument.into()}));
        self
    }

    fn scale(mut self, time: &str, target: &str, replicas: u32) -> Self {
        self.steps.push(json!({"at": time, "scale": target, "replicas": replicas}));
        self
    }

    /// `fields` are the rest of the step, such as `cpu` and `memory`.
    fn usage(mut self, time: &str, target: &str, fields: Value) -> Self {
        self.steps.push(fields.with("at", time).with("usage", target));
        self
    }

    /// `fields` are the rest of the step, such as `mounts`.
    fn degrade(mut self, time: &str, node: &str, fields: Value) -> Self {
        self.steps.push(fields.with("at", time).with("degrade", format!("node/{node}")));
        self
    }

    fn set(mut self, name: &str, value: &str) -> Self {
        self.options.settings.push((name.into(), value.into()));
        self
    }

    fn until(mut self, time: &str) -> Self {
        self.options.duration = Some(holdfast_model::parse_duration(time).unwrap());
        self
    }

    fn under_stock(mut self) -> Self {
        self.options.policy = Policy::Stock;
        self
    }

    fn text(&self) -> String {
        let scenario =
            object("holdfast.dev/v1alpha1", "Scenario", "test").with("spec.steps", self.steps.clone());
        Value::from_iter(self.objects.iter().cloned().chain([scenario])).to_string()
    }

    fn simulation(&self) -> Result<Simulation, InputError> {
        Simulation::new(read_text("test.json", &self.text())?, &self.options)
    }

    #[track_caller]
    fn run(&self) -> Report {
        let report = self.simulation().unwrap().run(0).unwrap();
        assert_eq!(report.failures(), 0, "{:?}", report.breaches);
        report
    }

    /// Checks the outcome in many orders of events, in all of which the promises must hold too.
    #[track_caller]
    fn always(&self, check: impl Fn(&Report)) {
        let simulation = self.simulation().unwrap();
        for report in (0..SEEDS).map(|seed| simulation.run(seed).unwrap()) {
            println!("seed {}", report.seed);
            assert_eq!(report.failures(), 0, "{:?}", report.breaches);
            check(&report);
        }
    }
}

/// A pod goes by the name of its topmost owner, or else by its own.
fn called<'a>(name: &'a str, owners: &'a [String]) -> &'a str {
    owners.last().and_then(|owner| owner.split('/').next_back()).unwrap_or(name)
}

/// Each of these gives names that are sorted and separated by spaces.
trait Outcome {
    fn died_of(&self, cause: &str) -> String;
    fn in_phase(&self, phase: Phase) -> String;
    fn on(&self, node: &str) -> String;
    fn why(&self, name: &str) -> &str;
    fn assumes(&self, text: &str) -> bool;
    fn finds(&self, rule: &str, text: &str) -> bool;
    /// The times of all disruptions, to the second below.
    fn times(&self) -> Vec<u64>;
    /// What the status of the limit has counted.
    fn spent(&self) -> usize;
    /// Each resize's second, whether it was in place, and its millicores and bytes.
    fn resized(&self) -> Vec<(u64, bool, Amount, Amount)>;
    /// Of the VerticalPodAutoscaler of this name, at the end.
    fn vertical_status(&self, name: &str) -> &VerticalStatus;

    fn victims(&self) -> String {
        self.died_of("preemption")
    }

    fn running(&self) -> String {
        self.in_phase(Phase::Running)
    }

    fn pending(&self) -> String {
        self.in_phase(Phase::Pending)
    }
}

fn sorted<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut names: Vec<&str> = names.collect();
    names.sort_unstable();
    names.join(" ")
}

impl Outcome for Report {
    fn died_of(&self, cause: &str) -> String {
        sorted(
            self.disruptions
                .iter()
                .filter(|own| own.attribution.cause.name() == cause)
                .map(|own| called(&own.subject.key.name, &own.subject.owners)),
        )
    }

    fn in_phase(&self, phase: Phase) -> String {
        sorted(
            self.pods
                .iter()
                .filter(|pod| pod.phase == phase && !pod.terminating)
                .map(|pod| called(&pod.key.name, &pod.owners)),
        )
    }

    fn on(&self, node: &str) -> String {
        sorted(
            self.pods
                .iter()
                .filter(|pod| pod.node.as_deref() == Some(node))
                .map(|pod| called(&pod.key.name, &pod.owners)),
        )
    }

    fn why(&self, name: &str) -> &str {
        let pods = self.pods.iter().filter(|pod| called(&pod.key.name, &pod.owners) == name);
        pods.filter_map(|pod| pod.why.as_deref()).next().unwrap_or_default()
    }

    fn assumes(&self, text: &str) -> bool {
        self.assumptions.iter().any(|assumption| assumption.message.contains(text))
    }

    fn finds(&self, rule: &str, text: &str) -> bool {
        self.findings.iter().any(|finding| finding.rule.name() == rule && finding.message.contains(text))
    }

    fn spent(&self) -> usize {
        DisruptionLimit::in_force(&self.cluster).map_or(0, |limit| total_spent(&limit.status.spending))
    }

    fn resized(&self) -> Vec<(u64, bool, Amount, Amount)> {
        let brief = |own: &Resized| {
            let [cpu, memory] = SIZED.map(|resource| own.requests.amount(&resource));
            (own.at.since(self.began).as_secs(), own.in_place, cpu, memory)
        };
        self.resizes.iter().map(brief).collect()
    }

    fn vertical_status(&self, name: &str) -> &VerticalStatus {
        &self.cluster.all::<VerticalAutoscaler>().find(|own| own.meta.name() == name).unwrap().status
    }

    fn times(&self) -> Vec<u64> {
        self.disruptions.iter().map(|own| own.at.since(self.began).as_secs()).collect()
    }
}

/// A pod that has been running since this day of January 2026. Time 0 is the latest such day.
fn since(day: u32, pod: Value) -> Value {
    pod.with("status.startTime", format!("2026-01-{day:02}T00:00:00Z"))
}

/// One pod fills each: `cheap` n1, and `dear`, of a higher priority, n2.
fn two_full_nodes(cheap: &str, dear: &str) -> [Value; 4] {
    [node("n1", "2"), node("n2", "2"), pod(cheap, "2").on("n1"), pod(dear, "2").priority(1).on("n2")]
}

/// n1, n2 and so on, with 4 CPUs each.
fn nodes(count: u32) -> impl Iterator<Item = Value> {
    (1..=count).map(|number| node(&format!("n{number}"), "4"))
}

/// One of `nodes`, whose kubelet gives this status for `Ready`.
fn reporting(name: &str, status: &str) -> Value {
    node(name, "4").ready(status)
}

fn zoned(name: &str, cpu: &str, zone: &str) -> Value {
    node(name, cpu).label(ZONE, zone)
}

fn only_on(node: &str, pod: Value) -> Value {
    pod.with("spec.nodeSelector", json!({HOSTNAME: node}))
}
