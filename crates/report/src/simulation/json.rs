//! The report of a simulation, for outside scripts.

use std::io::{self, Write};

use holdfast_analysis::why::Epoch;
use holdfast_model::{Amount, Resource, Resources, Time};
use holdfast_protocol::{Assumption, Finding, Rule, Severity};
use holdfast_sim::{Checked, Ending, GroupState, NodeState, PodState, Report, Resized, RunStatistics};
use serde::Serialize;
use serde_json::Number;

use super::costs::Costs;
use super::{runs, whatif};
use crate::json::{self, Death, SCHEMA, seconds};

/// The output of `simulate` and `whatif` with `-o json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a> {
    schema: u32,
    policy: &'a str,
    seed: u64,
    seconds: Number,
    grade: &'static str,
    settled_at: Option<Number>,
    #[serde(flatten)]
    answer: Option<whatif::Answer<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    runs: Option<runs::Runs<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    costs: Vec<Costs>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    node_groups: Vec<Group<'a>>,
    nodes: Vec<Node<'a>>,
    pods: Vec<Pod<'a>>,
    disruptions: Vec<Death<'a>>,
    resizes: Vec<Resize<'a>>,
    scale_ups: Vec<ScaleUp<'a>>,
    expectations: Vec<Expectation<'a>>,
    findings: Vec<FindingEntry>,
    assumptions: &'a [Assumption],
}

/// A node group at the end of the run.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Group<'a> {
    name: &'a str,
    min_size: usize,
    max_size: usize,
    target: usize,
    instances: Vec<&'a str>,
}

/// One increase of a node group's target.
#[derive(Serialize)]
struct ScaleUp<'a> {
    at: Number,
    group: &'a str,
    added: usize,
}

/// A node at the end of the run.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Node<'a> {
    name: &'a str,
    ready: bool,
    zone: Option<&'a str>,
    group: Option<&'a str>,
    instance_type: Option<&'a str>,
    price_per_hour: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    why: Option<String>,
}

/// A pod at the end of the run.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Pod<'a> {
    namespace: &'a str,
    name: &'a str,
    owner: Option<&'a String>,
    node: Option<&'a str>,
    phase: &'a str,
    terminating: bool,
    why: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    no_scale_up: Option<&'a str>,
    requests: Amounts,
    limits: Amounts,
}

/// One change of a pod's requests.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Resize<'a> {
    at: Number,
    namespace: &'a str,
    name: &'a str,
    owner: Option<&'a String>,
    in_place: bool,
    requests: Amounts,
}

/// CPU and memory, as requests or as limits.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Amounts {
    cpu_millis: Amount,
    memory_bytes: Amount,
}

/// One of the scenario's expectations, with its result.
#[derive(Serialize)]
struct Expectation<'a> {
    object: &'a str,
    expected: &'a str,
    actual: usize,
    met: bool,
}

/// A finding, a broken promise or a failed expectation.
#[derive(Serialize)]
struct FindingEntry {
    rule: &'static str,
    severity: &'static str,
    object: String,
    message: String,
}

/// `other` is the same run under the other policy.
pub fn write(
    out: &mut impl Write,
    report: &Report,
    stats: &RunStatistics,
    other: Option<&Report>,
) -> io::Result<()> {
    let failed = report.failed_expectations().map(|checked| Finding {
        severity: Severity::Error,
        rule: Rule::ExpectationFailed,
        object: checked.object.clone(),
        message: checked.to_string(),
    });
    let epoch = Epoch::Simulated(report.began);
    let document = Document {
        schema: SCHEMA,
        policy: report.policy.name(),
        seed: report.seed,
        seconds: seconds(report.elapsed),
        grade: report.grade().word(),
        settled_at: if let Ending::Settled(at) = report.ending { Some(seconds(at)) } else { None },
        answer: report.judgement.as_ref().map(|judgement| whatif::json(report.began, judgement)),
        runs: runs::json(stats),
        costs: Costs::all(report, other),
        node_groups: report.groups.iter().map(group).collect(),
        nodes: report.nodes.iter().map(|state| node(report.began, state)).collect(),
        pods: report.pods.iter().map(pod).collect(),
        disruptions: report.disruptions.iter().map(|death| json::death(epoch, death)).collect(),
        resizes: report.resizes.iter().map(|resized| resize(report.began, resized)).collect(),
        scale_ups: report.scale_ups.iter().map(|step| scale_up(report.began, step)).collect(),
        expectations: report.expectations.iter().map(expectation).collect(),
        findings: failed.chain(report.breaches.iter().chain(&report.findings).cloned()).map(entry).collect(),
        assumptions: &report.assumptions,
    };
    json::write(out, &document)
}

fn group(group: &GroupState) -> Group<'_> {
    let instances = group.instances.iter().map(|name| name.as_str()).collect();
    Group { name: &group.name, min_size: group.min, max_size: group.max, target: group.target, instances }
}

fn scale_up(began: Time, step: &holdfast_sim::ScaleUp) -> ScaleUp<'_> {
    ScaleUp { at: seconds(step.at.since(began)), group: &step.group, added: step.added }
}

fn node(began: Time, node: &NodeState) -> Node<'_> {
    let (zone, group) = (node.zone.as_deref(), node.group.as_deref());
    let (instance_type, price_per_hour) =
        (node.instance_type.as_deref(), node.price.map(|price| price.per_hour()));
    Node {
        name: &node.name,
        ready: node.ready,
        zone,
        group,
        instance_type,
        price_per_hour,
        why: node.why(began),
    }
}

fn pod(pod: &PodState) -> Pod<'_> {
    Pod {
        namespace: &pod.key.namespace,
        name: &pod.key.name,
        owner: pod.owners.last(),
        node: pod.node.as_deref(),
        phase: pod.phase.name(),
        terminating: pod.terminating,
        why: pod.why.as_deref(),
        no_scale_up: pod.no_scale_up.as_deref(),
        requests: amounts(&pod.requests),
        limits: amounts(&pod.limits),
    }
}

fn resize(began: Time, resized: &Resized) -> Resize<'_> {
    Resize {
        at: seconds(resized.at.since(began)),
        namespace: &resized.pod.namespace,
        name: &resized.pod.name,
        owner: resized.owners.last(),
        in_place: resized.in_place,
        requests: amounts(&resized.requests),
    }
}

fn amounts(amounts: &Resources) -> Amounts {
    Amounts { cpu_millis: amounts.amount(&Resource::Cpu), memory_bytes: amounts.amount(&Resource::Memory) }
}

fn expectation(Checked { object, expected, actual, is_met, .. }: &Checked) -> Expectation<'_> {
    Expectation { object, expected, actual: *actual, met: *is_met }
}

fn entry(Finding { severity, rule, object, message }: Finding) -> FindingEntry {
    FindingEntry { rule: rule.name(), severity: severity.name(), object, message }
}
