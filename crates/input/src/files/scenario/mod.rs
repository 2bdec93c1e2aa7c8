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
use super::trace::Traces;
use super::{InputError, Located, Origin};

const VERBS: [&str; 10] =
    ["apply", "delete", "scale", "drain", "fail", "recover", "restart", "usage", "terminate", "degrade"];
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
pub(crate) type Applier<'r> = dyn FnMut(Field<'_>, Origin) -> Result<Batch, InputError> + 'r;

pub(crate) fn scenario(
    root: Field<'_>,
    origin: &Origin,
    apply: &mut Applier<'_>,
) -> Result<Scenario, InputError> {
    let spec = root.only("apiVersion kind metadata spec").get("spec").only("duration settings steps expect");
    let mut scenario = Scenario {
        name: root.get("metadata").get("name").text().unwrap_or_default(),
        duration: spec.get("duration").duration(),
        ..Scenario::default()
    };
    for (name, field) in spec.get("settings").entries() {
        let value = field.required("a value").scalar().unwrap_or_default();
        scenario.setting_origins.insert(name.into(), origin.join(field.path()));
        match Settings::default().set(name, &value) {
            Ok(_) => scenario.settings.push((name.into(), value)),
            Err(problem) => field.complain(problem),
        }
    }
    let (steps, expect) = (spec.get("steps"), spec.get("expect"));
    let mut traces = Traces::default();
    for (field, origin) in steps.items().zip(origin.of_items(steps)) {
        let at = field.get("at").required("a time such as 30s").duration().unwrap_or_default();
        if scenario.duration.is_some_and(|duration| at > duration) {
            field.get("at").reject::<()>("expected a time within the scenario's duration");
        }
        for verb in verbs(field, &origin, apply, &mut traces)? {
            scenario.steps.push(Located { value: Step { at, verb }, origin: origin.clone() });
        }
    }
    scenario.steps.sort_by_key(|step| step.value.at);
    for (field, origin) in expect.items().zip(origin.of_items(expect)) {
        scenario
            .expectations
            .extend(expectations(field).into_iter().map(|value| Located { value, origin: origin.clone() }));
    }
    Ok(scenario)
}

fn verbs(
    step: Field<'_>,
    origin: &Origin,
    apply: &mut Applier<'_>,
    traces: &mut Traces,
) -> Result<Vec<Verb>, InputError> {
    let verbs: Vec<&str> = VERBS.into_iter().filter(|verb| step.value.get(verb).is_some()).collect();
    let [name] = verbs[..] else {
        step.only(&format!(
            "at namespace replicas reason {USAGE_FIELDS} {DEGRADE_FIELDS} {}",
            VERBS.join(" ")
        ));
        step.complain(format!("expected exactly one of {}", VERBS.join(", ")));
        return Ok(Vec::new());
    };
    let field = step.get(name).required("something to act on");
    let verb = match name {
        "apply" => {
            let origin = origin.child(name);
            let mut batch = Batch::default();
            if field.value.is_array() {
                for (index, item) in field.items().enumerate() {
                    batch.append(apply(item, origin.item(index))?);
                }
            } else if field.is_set() {
                batch = apply(field, origin)?;
            }
            if field.value.as_array().is_some_and(Vec::is_empty) {
                field.complain("expected a file or an object to apply");
            }
            step.only("at apply");
            return Ok(batch.into_verbs());
        }
        "delete" => target(field, step, "any kind", |_| true).map(Verb::Delete),
        "scale" if group_name(field).is_some() => {
            let size = step.get("replicas").required("a number of instances").integer_in(0, MAX_GROUP);
            group_name(field).zip(size).map(|(group, size)| Verb::ScaleGroup(group, size))
        }
        "scale" => {
            let target = target(
                field,
                step,
                "a Deployment, ReplicaSet, StatefulSet, ReplicationController or NodeGroup",
                Kind::has_replicas,
            );
            target
                .zip(step.get("replicas").required("a number of pods").count())
                .map(|(target, count)| Verb::Scale(target, count))
        }
        "drain" => target(field, step, "a Node", |kind| kind == Kind::Node).map(Verb::Drain),
        "fail" => part(field).map(Verb::Fail),
        "recover" => part(field).map(Verb::Recover),
        "restart" => {
            let of = |control_loop| Verb::Restart(Some(control_loop));
            let choices = [
                ("scheduler", &of(Loop::Scheduler)),
                ("node-lifecycle", &of(Loop::NodeLifecycle)),
                ("vpa", &of(Loop::Vertical)),
                ("autoscaler", &of(Loop::Autoscaler)),
                ("node-guard", &Verb::RestartGuards),
                ("all", &Verb::Restart(None)),
            ];
            field.choice(&choices).cloned()
        }
        "degrade" => target(field, step, "a Node", |kind| kind == Kind::Node)
            .map(|node| Verb::Degrade(node, degradation(step))),
        "usage" => {
            step.only(&format!("at usage namespace {USAGE_FIELDS}"));
            let target =
                target(field, step, "a workload or a Pod", |kind| kind.is_workload() || kind == Kind::Pod);
            let usage = usage(step, origin, traces)?;
            return Ok(target
                .or_else(|| field.reject("expected something to act on"))
                .map(|target| Verb::Usage(target, usage))
                .into_iter()
                .collect());
        }
        _ => {
            let reason = step.get("reason").choice(&CLOUD_REASONS).unwrap_or(CloudReason::Spot);
            target(field, step, "a Node", |kind| kind == Kind::Node).map(|node| Verb::Terminate(node, reason))
        }
    };
    if verb.is_none() {
        field.reject::<()>("expected something to act on");
    }
    step.only(&match name {
        "scale" => "at scale replicas namespace".to_owned(),
        "degrade" => format!("at degrade namespace {DEGRADE_FIELDS}"),
        "delete" => "at delete namespace".to_owned(),
        "terminate" => "at terminate reason".to_owned(),
        _ => format!("at {name}"),
    });
    Ok(Vec::from_iter(verb))
}

fn target(
    field: Field<'_>,
    holder: Field<'_>,
    allowed: &str,
    is_allowed: impl Fn(Kind) -> bool,
) -> Option<Target> {
    let text = field.word()?;
    let Some((word, name)) = text.split_once('/').filter(|(_, name)| !name.is_empty()) else {
        return field.reject("expected kind/name, such as deployment/web");
    };
    match Kind::spelled(word) {
        Some(kind) if is_allowed(kind) => {
            Some(Target { kind, name: name.into(), namespace: holder.get("namespace").word() })
        }
        Some(_) => field.reject(format!("expected {allowed}")),
        None => {
            let kinds = Kind::ALL.iter().map(|kind| kind.name());
            field.complain(format!("the simulator has no kind {word:?}{}", suggestion(word, kinds)));
            None
        }
    }
}

/// `None` unless the field is `nodegroup/NAME`.
fn group_name(field: Field<'_>) -> Option<Name> {
    let (kind, name) = field.value.as_str()?.split_once('/')?;
    ["nodegroup", "nodegroups"]
        .iter()
        .any(|spelling| spelling.eq_ignore_ascii_case(kind))
        .then(|| name.into())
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
