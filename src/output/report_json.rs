//! The report of a simulation, for outside scripts.

use std::io::{self, Write};

use holdfast_model::{Amount, Finding, Resource, Resources, Severity, Time};
use holdfast_sim::{Checked, Ending, NodeState, PodState, Report, Resized};
use serde::Serialize;
use serde_json::Number;

use super::Epoch;
use super::json::{self, Death, SCHEMA, seconds};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a> {
    schema: u32,
    policy: &'a str,
    seed: u64,
    seconds: Number,
    settled_at: Option<Number>,
    nodes: Vec<Node<'a>>,
    pods: Vec<Pod<'a>>,
    disruptions: Vec<Death<'a>>,
    resizes: Vec<Resize<'a>>,
    /// Empty until there is a cluster autoscaler.
    scale_ups: [(); 0],
    expectations: Vec<Expectation<'a>>,
    findings: Vec<Remark>,
    assumptions: &'a [String],
}

#[derive(Serialize)]
struct Node<'a> {
    name: &'a str,
    ready: bool,
    zone: Option<&'a str>,
    group: Option<&'a str>,
}

#[derive(Serialize)]
struct Pod<'a> {
    namespace: &'a str,
    name: &'a str,
    owner: Option<&'a String>,
    node: Option<&'a str>,
    phase: &'a str,
    terminating: bool,
    why: Option<&'a str>,
    requests: Requests,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Resize<'a> {
    at: Number,
    namespace: &'a str,
    name: &'a str,
    owner: Option<&'a String>,
    in_place: bool,
    requests: Requests,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Requests {
    cpu_millis: Amount,
    memory_bytes: Amount,
}

#[derive(Serialize)]
struct Expectation<'a> {
    object: &'a str,
    expected: &'a str,
    actual: usize,
    met: bool,
}

#[derive(Serialize)]
struct Remark {
    rule: &'static str,
    severity: &'static str,
    object: String,
    message: String,
}

pub(super) fn write(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let failed = report.failed_expectations().map(|checked| Finding {
        severity: Severity::Error,
        rule: "expectation-failed",
        object: checked.object.clone(),
        message: checked.to_string(),
    });
    let document = Document {
        schema: SCHEMA,
        policy: report.policy.name(),
        seed: report.seed,
        seconds: seconds(report.elapsed),
        settled_at: if let Ending::Settled(at) = report.ending { Some(seconds(at)) } else { None },
        nodes: report.nodes.iter().map(node).collect(),
        pods: report.pods.iter().map(pod).collect(),
        disruptions: report
            .disruptions
            .iter()
            .map(|own| json::death(Epoch::Simulated(report.began), own))
            .collect(),
        resizes: report.resizes.iter().map(|own| resize(report.began, own)).collect(),
        scale_ups: [],
        expectations: report.expectations.iter().map(expectation).collect(),
        findings: failed.chain(report.breaches.iter().chain(&report.findings).cloned()).map(remark).collect(),
        assumptions: &report.assumptions,
    };
    json::write(out, &document)
}

fn node(node: &NodeState) -> Node<'_> {
    Node { name: &node.name, ready: node.ready, zone: node.zone.as_deref(), group: node.group.as_deref() }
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
        requests: requests(&pod.requests),
    }
}

fn resize(began: Time, resized: &Resized) -> Resize<'_> {
    Resize {
        at: seconds(resized.at.since(began)),
        namespace: &resized.pod.namespace,
        name: &resized.pod.name,
        owner: resized.owners.last(),
        in_place: resized.in_place,
        requests: requests(&resized.requests),
    }
}

fn requests(requests: &Resources) -> Requests {
    Requests { cpu_millis: requests.amount(&Resource::Cpu), memory_bytes: requests.amount(&Resource::Memory) }
}

fn expectation(checked: &Checked) -> Expectation<'_> {
    Expectation {
        object: &checked.object,
        expected: &checked.expected,
        actual: checked.actual,
        met: checked.is_met,
    }
}

fn remark(Finding { severity, rule, object, message }: Finding) -> Remark {
    Remark { rule, severity: severity.name(), object, message }
}
