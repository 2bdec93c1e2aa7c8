//! The `Scenario` kind: what happens when, and what should be true at the end.

use std::fmt;
use std::time::Duration;

use holdfast_model::text::suggestion;
use holdfast_model::{Cause, CloudReason, Kind, Loop, Map, Name, Object, Resource, SIZED, Settings};

use super::node_group::{GroupSpec, LARGEST_GROUP};
use super::trace::{Curve, Series, Traces};
use super::{InputError, Located, Origin};
use crate::field::Field;

const VERBS: [&str; 9] =
    ["apply", "delete", "scale", "drain", "fail", "recover", "restart", "usage", "terminate"];
const CLOUD_REASONS: [(&str, CloudReason); 4] = [
    ("spot", CloudReason::Spot),
    ("health-check", CloudReason::HealthCheck),
    ("instance-refresh", CloudReason::InstanceRefresh),
    ("request", CloudReason::Request { shrinks: false }),
];
const USAGE_FIELDS: &str = "container cpu memory trace series total startup";

#[derive(Clone, Debug, Default)]
pub struct Scenario {
    pub name: Name,
    pub duration: Option<Duration>,
    /// Names and values that are known to be good.
    pub settings: Vec<(Name, Name)>,
    pub setting_origins: Map<Name, Origin>,
    /// In order of time, and then as written.
    pub steps: Vec<Located<Step>>,
    pub expectations: Vec<Located<Expectation>>,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub at: Duration,
    pub verb: Verb,
}

#[derive(Clone, Debug)]
pub enum Verb {
    Apply(Vec<Object>),
    Delete(Target),
    Scale(Target, u32),
    Drain(Target),
    Fail(Part),
    Recover(Part),
    /// `None` for all of them.
    Restart(Option<Loop>),
    Usage(Target, Usage),
    /// The groups of an `apply` are a step of their own, because they need no API server.
    ApplyGroups(Vec<GroupSpec>),
    ScaleGroup(Name, usize),
    /// The cloud takes this node's machine.
    Terminate(Target, CloudReason),
}

/// What an `apply` step names.
#[derive(Clone, Default)]
pub(super) struct Batch {
    pub(super) objects: Vec<Object>,
    pub(super) groups: Vec<GroupSpec>,
}

impl Batch {
    pub(super) fn len(&self) -> usize {
        self.objects.len() + self.groups.len()
    }

    pub(super) fn append(&mut self, other: Self) {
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

/// What each pod of a target uses, in times that count from the step.
#[derive(Clone, Debug)]
pub struct Usage {
    /// `None` for the pod as a whole.
    pub container: Option<Name>,
    pub curves: Vec<(Resource, Curve)>,
    /// The curves are a load that the ready pods share.
    pub is_total: bool,
    pub startup: Option<Startup>,
}

/// The least that a new pod uses at first.
#[derive(Clone, Debug)]
pub struct Startup {
    pub lasts: Duration,
    pub curves: Vec<(Resource, Curve)>,
}

#[derive(Clone, Debug)]
pub enum Part {
    ApiServer,
    /// The cloud's API.
    Cloud,
    Metrics,
    VpaWebhook,
    /// The node goes silent.
    Node(Target),
    /// Every node in this zone does.
    Zone(Name),
    /// The container runtime of this node.
    Runtime(Target),
}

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

/// One count that should lie within bounds.
#[derive(Clone, Debug)]
pub struct Expectation {
    pub of: Scope,
    pub measure: Measure,
    pub bounds: Bounds,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Cluster,
    Object(Target),
    /// A `NodeGroup`, with the pods on its nodes.
    Group(Name),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Running,
    Pending,
    Succeeded,
    Terminating,
    Disruptions(Option<Cause>),
    Nodes,
    /// Nodes that the autoscaler asked for.
    NodesAdded,
    NodesRemoved(Option<Cause>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub least: usize,
    pub most: Option<usize>,
}

/// Reads what an `apply` step names: a path, or an object written in place.
pub(super) type Applier<'r> = dyn FnMut(Field<'_>, Origin) -> Result<Batch, InputError> + 'r;

pub(super) fn scenario(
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
        step.only(&format!("at namespace replicas reason {USAGE_FIELDS} {}", VERBS.join(" ")));
        step.complain(format!("expected exactly one of {}", VERBS.join(", ")));
        return Ok(Vec::new());
    };
    let field = step.get(name).required("something to act on");
    let verb = match name {
        "apply" => {
            let origin = origin.child(name);
            let mut batch = Batch::default();
            match field.value.is_array() {
                true => (field.items().enumerate()).try_for_each(|(index, item)| {
                    apply(item, origin.item(index)).map(|more| batch.append(more))
                })?,
                false if field.is_set() => batch = apply(field, origin)?,
                false => {}
            }
            field
                .value
                .as_array()
                .filter(|items| items.is_empty())
                .inspect(|_| field.complain("expected a file or an object to apply"));
            step.only("at apply");
            return Ok(batch.into_verbs());
        }
        "delete" => target(field, step, "any kind", |_| true).map(Verb::Delete),
        "scale" if group_name(field).is_some() => {
            let size = step.get("replicas").required("a number of instances").integer_in(0, LARGEST_GROUP);
            group_name(field).zip(size).map(|(group, size)| Verb::ScaleGroup(group, size))
        }
        "scale" => {
            let scales = |kind: Kind| kind.is_workload() && kind != Kind::DaemonSet && kind != Kind::Job;
            let target = target(
                field,
                step,
                "a Deployment, ReplicaSet, StatefulSet, ReplicationController or NodeGroup",
                scales,
            );
            target
                .zip(step.get("replicas").required("a number of pods").count())
                .map(|(target, count)| Verb::Scale(target, count))
        }
        "drain" => target(field, step, "a Node", |kind| kind == Kind::Node).map(Verb::Drain),
        "fail" => part(field).map(Verb::Fail),
        "recover" => part(field).map(Verb::Recover),
        "restart" => field
            .choice(&[
                ("scheduler", Some(Loop::Scheduler)),
                ("node-lifecycle", Some(Loop::NodeLifecycle)),
                ("vpa", Some(Loop::Vertical)),
                ("autoscaler", Some(Loop::Autoscaler)),
                ("all", None),
            ])
            .map(Verb::Restart),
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
        "delete" => "at delete namespace".to_owned(),
        "terminate" => "at terminate reason".to_owned(),
        _ => format!("at {name}"),
    });
    Ok(Vec::from_iter(verb))
}

fn steady_curves(holder: Field<'_>) -> Vec<(Resource, Curve)> {
    let steady = |resource: Resource| {
        let amount = resource.amount_of(holder.get(resource.name()).quantity()?);
        Some((resource, Curve::from([(Duration::ZERO, amount)])))
    };
    SIZED.into_iter().filter_map(steady).collect()
}

fn startup(field: Field<'_>) -> Option<Startup> {
    let curves = steady_curves(field.present()?.only("cpu memory for"));
    if curves.is_empty() {
        field.complain("expected cpu or memory or both");
    }
    Some(Startup { lasts: field.get("for").required("a time such as 5m").duration()?, curves })
}

fn usage(step: Field<'_>, origin: &Origin, traces: &mut Traces) -> Result<Usage, InputError> {
    let mut curves = steady_curves(step);
    let (trace, series) = (step.get("trace"), step.get("series"));
    if curves.is_empty() != (trace.is_set() || series.is_set()) {
        step.complain("expected either cpu or memory or both, or else trace and series");
    } else if curves.is_empty()
        && let Some(file) = trace.required("the path of a CSV file").text()
        && let Some(name) = series.required("the name of a series in the trace").text()
    {
        let Series { cpu, memory } = traces.series(&file, &name, origin)?;
        curves = vec![(Resource::Cpu, cpu), (Resource::Memory, memory)];
    }
    Ok(Usage {
        container: step.get("container").word(),
        curves,
        is_total: step.get("total").flag(),
        startup: startup(step.get("startup")),
    })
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
    ["nodegroup", "nodegroups"].iter().any(|own| own.eq_ignore_ascii_case(kind)).then(|| name.into())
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

fn expectations(field: Field<'_>) -> Vec<Expectation> {
    field.only(
        "of namespace running pending succeeded terminating disruptions nodes nodesAdded nodesRemoved cause",
    );
    let has_pods =
        |kind: Kind| kind.is_workload() || matches!(kind, Kind::Pod | Kind::Node | Kind::Namespace);
    let object = || target(field.get("of"), field, "a workload, Pod, Node, NodeGroup or Namespace", has_pods);
    let of = (group_name(field.get("of")).map(Scope::Group))
        .or_else(|| object().map(Scope::Object))
        .unwrap_or(Scope::Cluster);
    let cause =
        field.get("cause").choice(&Cause::ALL.iter().map(|cause| (cause.name(), *cause)).collect::<Vec<_>>());
    if cause.is_some() && !field.get("nodesRemoved").is_set() {
        field.get("disruptions").required("a count to go with cause");
    }
    let of_pods = [
        ("running", Measure::Running),
        ("pending", Measure::Pending),
        ("succeeded", Measure::Succeeded),
        ("terminating", Measure::Terminating),
        ("disruptions", Measure::Disruptions(cause)),
    ];
    let of_nodes = [
        ("nodes", Measure::Nodes),
        ("nodesAdded", Measure::NodesAdded),
        ("nodesRemoved", Measure::NodesRemoved(cause)),
    ];
    if let Scope::Object(_) = of {
        let given = of_nodes.iter().filter_map(|(key, _)| field.get(key).present());
        given.for_each(|count| count.complain("expected this of a NodeGroup, or of the whole cluster"));
    }
    let expectations: Vec<_> = (of_pods.into_iter().chain(of_nodes))
        .filter_map(|(key, measure)| {
            Some(Expectation { of: of.clone(), measure, bounds: bounds(field.get(key))? })
        })
        .collect();
    if expectations.is_empty() {
        field.complain("expected at least one of running, pending, succeeded, terminating, disruptions, nodes, nodesAdded, nodesRemoved");
    }
    expectations
}

fn bounds(field: Field<'_>) -> Option<Bounds> {
    if !field.value.is_object() {
        return field.count().map(|count| Bounds { least: count, most: Some(count) });
    }
    field.only("atLeast atMost");
    match (field.get("atLeast").count(), field.get("atMost").count()) {
        (None, None) => field.reject("expected a count, or atLeast or atMost"),
        (least, most) => Some(Bounds { least: least.unwrap_or(0), most }),
    }
}
