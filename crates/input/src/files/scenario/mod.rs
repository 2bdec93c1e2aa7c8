//! The `Scenario` kind: what happens when, and what should be true at the end.

mod degradation;
mod expectation;
mod usage;

use std::fmt;
use std::time::Duration;

use holdfast_codec::field::Field;
use holdfast_model::text::suggestion;
use holdfast_model::{Kind, Map, Name, Object};
use holdfast_protocol::cloud::CloudReason;
use holdfast_protocol::{Loop, Settings};

use self::degradation::{DEGRADE_FIELDS, degradation};
pub use self::degradation::{Degradation, Leak, Leaks, MAX_MOUNTS};
use self::expectation::expectations;
pub use self::expectation::{Bounds, Expectation, Measure, Scope};
pub use self::usage::{Startup, Usage};
use self::usage::{USAGE_FIELDS, usage};
use super::node_group::{GroupSpec, MAX_GROUP};
use super::source::Outcome;
use super::trace::Traces;
use super::{Located, Origin};

const VERBS: [&str; 10] =
    ["apply", "delete", "scale", "drain", "fail", "recover", "restart", "usage", "terminate", "degrade"];
const RESTARTS: [(&str, &Verb); 7] = [
    ("scheduler", &Verb::Restart(Some(Loop::Scheduler))),
    ("node-lifecycle", &Verb::Restart(Some(Loop::NodeLifecycle))),
    ("vpa", &Verb::Restart(Some(Loop::Vertical))),
    ("autoscaler", &Verb::Restart(Some(Loop::Autoscaler))),
    ("consolidation", &Verb::Restart(Some(Loop::Consolidation))),
    ("node-guard", &Verb::RestartGuards),
    ("all", &Verb::Restart(None)),
];
const CLOUD_REASONS: [(&str, CloudReason); 4] = [
    ("spot", CloudReason::Spot),
    ("health-check", CloudReason::HealthCheck),
    ("instance-refresh", CloudReason::InstanceRefresh),
    ("request", CloudReason::Request { shrinks: false }),
];

/// The timed steps of a simulation, with its settings and expected results.
#[derive(Clone, Debug, Default)]
pub struct Scenario {
    pub name: Name,
    /// Where a target that names no namespace is looked for first, if not in `default`.
    pub namespace: Option<Name>,
    pub duration: Option<Duration>,
    /// Names and values that `Settings::set` accepts.
    pub settings: Vec<(Name, Name)>,
    pub setting_origins: Map<Name, Origin>,
    /// In order of time, and then as written.
    pub steps: Vec<Located<Step>>,
    pub expectations: Vec<Located<Expectation>>,
}

/// One action of a scenario, and its time from the start.
#[derive(Clone, Debug)]
pub struct Step {
    pub at: Duration,
    pub verb: Verb,
}

/// What a step does.
#[derive(Clone, Debug)]
pub enum Verb {
    Apply(Vec<Object>),
    Delete(Target),
    Scale(Target, u32),
    Drain(Target),
    Fail(Part),
    Recover(Part),
    /// Restarts one loop or, with `None`, all of them.
    Restart(Option<Loop>),
    RestartGuards,
    Usage(Target, Usage),
    Degrade(Target, Degradation),
    /// The groups of an `apply` are a step of their own, because they need no API server.
    ApplyGroups(Vec<GroupSpec>),
    ScaleGroup(Name, usize),
    /// The cloud takes this node's machine.
    Terminate(Target, CloudReason),
}

/// What an `apply` step names.
#[derive(Clone, Default)]
pub(crate) struct Batch {
    pub(crate) objects: Vec<Object>,
    pub(crate) groups: Vec<GroupSpec>,
}

impl Batch {
    pub(crate) fn len(&self) -> usize {
        self.objects.len() + self.groups.len()
    }

    pub(crate) fn append(&mut self, other: Self) {
        self.objects.extend(other.objects);
        self.groups.extend(other.groups);
    }

    fn into_verbs(self) -> Vec<Verb> {
        match self {
            Self { objects, groups } if groups.is_empty() => vec![Verb::Apply(objects)],
            Self { objects, groups } if objects.is_empty() => vec![Verb::ApplyGroups(groups)],
            Self { objects, groups } => vec![Verb::ApplyGroups(groups), Verb::Apply(objects)],
        }
    }
}

/// A part of the cluster that a step can fail or recover.
#[derive(Clone, Debug)]
pub enum Part {
    ApiServer,
    /// The cloud's API.
    Cloud,
    Metrics,
    VpaWebhook,
    /// The node stops sending heartbeats.
    Node(Target),
    /// Every node in this zone stops sending heartbeats.
    Zone(Name),
    /// The container runtime of this node.
    Runtime(Target),
}

/// The object that a step or an expectation names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub kind: Kind,
    pub name: Name,
    /// `None` where it was not given.
    pub namespace: Option<Name>,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind.name().to_lowercase(), self.name)
    }
}

/// Reads what an `apply` step names: a path, or an object written in place.
pub(crate) type Applier<'r> = dyn FnMut(Field<'_>, Origin) -> Outcome<Batch> + 'r;

pub(crate) fn scenario(root: Field<'_>, origin: &Origin, apply: &mut Applier<'_>) -> Outcome<Scenario> {
    let spec = root.only("apiVersion kind metadata spec").get("spec").only("duration settings steps expect");
    let name = root.get("metadata").get("name").text().unwrap_or_default();
    let mut scenario = Scenario { name, duration: spec.get("duration").duration(), ..Scenario::default() };
    for (name, field) in spec.get("settings").entries() {
        let value = field.required("a value").scalar().unwrap_or_default();
        scenario.setting_origins.insert(name.into(), origin.join(field.path()));
        match Settings::default().set(name, &value) {
            Ok(_) => scenario.settings.push((name.into(), value)),
            Err(problem) => field.fail(problem),
        }
    }
    let mut traces = Traces::default();
    for (index, step) in spec.get("steps").items().enumerate() {
        let origin = origin.child("spec").child("steps").item(index);
        let at = step.get("at").required("a time such as 30s").duration().unwrap_or_default();
        if scenario.duration.is_some_and(|duration| at > duration) {
            step.get("at").reject::<()>("expected a time within the scenario's duration");
        }
        let verbs = match verb_name(step) {
            Some("apply") => applied(step, &origin.child("apply"), apply)?.into_verbs(),
            Some(name) => Vec::from_iter(verb(name, step, &origin, &mut traces)?),
            None => continue,
        };
        let located = |verb| Located { value: Step { at, verb }, origin: origin.clone() };
        scenario.steps.extend(verbs.into_iter().map(located));
    }
    scenario.steps.sort_by_key(|step| step.value.at);
    for (index, field) in spec.get("expect").items().enumerate() {
        let located = |value| Located { value, origin: origin.child("spec").child("expect").item(index) };
        scenario.expectations.extend(expectations(field).into_iter().map(located));
    }
    Ok(scenario)
}

fn verb_name(step: Field<'_>) -> Option<&'static str> {
    let names: Vec<&str> = VERBS.into_iter().filter(|verb| step.value.get(verb).is_some()).collect();
    let [name] = names[..] else {
        let verbs = VERBS.join(" ");
        step.only(&format!("at namespace replicas reason {USAGE_FIELDS} {DEGRADE_FIELDS} {verbs}"));
        step.fail(format!("expected exactly one of {}", VERBS.join(", ")));
        return None;
    };
    step.get(name).required("something to act on");
    Some(name)
}

fn applied(step: Field<'_>, origin: &Origin, apply: &mut Applier<'_>) -> Outcome<Batch> {
    let (field, mut batch) = (step.get("apply"), Batch::default());
    if field.value.as_array().is_some_and(Vec::is_empty) {
        field.fail("expected a file or an object to apply");
    } else if field.value.is_array() {
        for (index, item) in field.items().enumerate() {
            batch.append(apply(item, origin.item(index))?);
        }
    } else if field.is_set() {
        batch = apply(field, origin.clone())?;
    }
    step.only("at apply");
    Ok(batch)
}

fn verb(name: &str, step: Field<'_>, origin: &Origin, traces: &mut Traces) -> Outcome<Option<Verb>> {
    let field = step.get(name);
    let node = || target(field, step, "a Node", |kind| kind == Kind::Node);
    let known = match name {
        "scale" => "at scale replicas namespace",
        "degrade" => &format!("at degrade namespace {DEGRADE_FIELDS}"),
        "usage" => &format!("at usage namespace {USAGE_FIELDS}"),
        "delete" => "at delete namespace",
        "terminate" => "at terminate reason",
        _ => &format!("at {name}"),
    };
    let verb = match name {
        "delete" => target(field, step, "any kind", |_| true).map(Verb::Delete),
        "scale" if let Some(group) = group_name(field) => {
            let size = step.get("replicas").required("a number of instances").integer_in(0, MAX_GROUP);
            size.map(|size| Verb::ScaleGroup(group, size))
        }
        "scale" => {
            let allowed = "a Deployment, ReplicaSet, StatefulSet, ReplicationController or NodeGroup";
            let target = target(field, step, allowed, Kind::has_replicas);
            let count = step.get("replicas").required("a number of pods").count();
            target.zip(count).map(|(target, count)| Verb::Scale(target, count))
        }
        "drain" => node().map(Verb::Drain),
        "fail" => part(field).map(Verb::Fail),
        "recover" => part(field).map(Verb::Recover),
        "restart" => field.choice(&RESTARTS).cloned(),
        "degrade" => node().map(|node| Verb::Degrade(node, degradation(step))),
        "usage" => {
            let has_usage = |kind: Kind| kind.is_workload() || kind == Kind::Pod;
            let target = target(field, step.only(known), "a workload or a Pod", has_usage);
            let usage = usage(step, origin, traces)?;
            target.map(|target| Verb::Usage(target, usage))
        }
        _ => {
            let reason = step.get("reason").choice(&CLOUD_REASONS).unwrap_or(CloudReason::Spot);
            node().map(|node| Verb::Terminate(node, reason))
        }
    };
    let verb = verb.or_else(|| field.reject("expected something to act on"));
    step.only(known);
    Ok(verb)
}

fn target(field: Field<'_>, holder: Field<'_>, allowed: &str, allows: fn(Kind) -> bool) -> Option<Target> {
    let text = field.word()?;
    let Some((word, name)) = text.split_once('/').filter(|(_, name)| !name.is_empty()) else {
        return field.reject("expected kind/name, such as deployment/web");
    };
    let Some(kind) = Kind::spelled(word) else {
        let kinds = Kind::ALL.iter().map(|kind| kind.name());
        field.fail(format!("the simulator has no kind {word:?}{}", suggestion(word, kinds)));
        return None;
    };
    let target = || Target { kind, name: name.into(), namespace: holder.get("namespace").word() };
    if allows(kind) { Some(target()) } else { field.reject(format!("expected {allowed}")) }
}

/// `None` unless the field is `nodegroup/NAME`.
fn group_name(field: Field<'_>) -> Option<Name> {
    let (kind, name) = field.value.as_str()?.split_once('/')?;
    matches!(kind.to_ascii_lowercase().as_str(), "nodegroup" | "nodegroups").then(|| name.into())
}

fn part(field: Field<'_>) -> Option<Part> {
    let text = field.word()?;
    let node = |name: &str| Target { kind: Kind::Node, name: name.into(), namespace: None };
    match text.split_once('/') {
        Some(("runtime", name)) => Some(Part::Runtime(node(name))),
        Some(("zone", name)) => Some(Part::Zone(name.into())),
        Some((kind, name)) if Kind::spelled(kind) == Some(Kind::Node) => Some(Part::Node(node(name))),
        None if text == "api-server" => Some(Part::ApiServer),
        None if text == "cloud" => Some(Part::Cloud),
        None if text == "metrics" => Some(Part::Metrics),
        None if text == "vpa-webhook" => Some(Part::VpaWebhook),
        _ => field
            .reject("expected node/NAME, zone/NAME, runtime/NODE, api-server, cloud, metrics or vpa-webhook"),
    }
}
