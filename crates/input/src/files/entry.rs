//! Tells what one object in a file is, and converts it early where it can.

use holdfast_codec::Interner;
use holdfast_codec::convert::custom::Equivalent;
use holdfast_codec::field::{Field, Log};
use holdfast_codec::logs::read_event;
use holdfast_model::autoscaler::{ConfigMap, Journal};
use holdfast_model::custom::as_written;
use holdfast_model::{Kind, Object};
use holdfast_protocol::evidence::ObservedEvent;
use serde_json::Value;

use super::kustomization;
use super::validation::{convert_file_object, is_dumped};
use crate::components::{DESCHEDULER_POLICY_KIND, Hint, autoscaler_status, descheduler_policy_key};
use crate::snapshot;

const SCENARIO: &str = "Scenario";
const NODE_GROUP: &str = "NodeGroup";

/// The kinds that only files have.
const KINDS_OF_FILES: [&str; 3] = [SCENARIO, NODE_GROUP, DESCHEDULER_POLICY_KIND];
/// The events of Helm's hooks that are part of no install or upgrade.
const IDLE_HOOKS: [&str; 7] =
    ["test", "test-success", "test-failure", "pre-delete", "post-delete", "pre-rollback", "post-rollback"];

/// Fields that identify an object that has no `kind`.
const DISTINCTIVE_FIELDS: [(&str, Kind); 10] = [
    ("/spec/containers", Kind::Pod),
    ("/status/nodeInfo", Kind::Node),
    ("/status/allocatable", Kind::Node),
    ("/status/capacity/cpu", Kind::Node),
    ("/status/disruptionsAllowed", Kind::PodDisruptionBudget),
    ("/spec/progressDeadlineSeconds", Kind::Deployment),
    ("/spec/podManagementPolicy", Kind::StatefulSet),
    ("/status/desiredNumberScheduled", Kind::DaemonSet),
    ("/spec/backoffLimit", Kind::Job),
    ("/spec/scaleTargetRef", Kind::HorizontalPodAutoscaler),
];

/// One object of a file, converted as far as is possible without its context.
pub(crate) enum Entry {
    Converted(Object, Log, Vec<Hint>),
    Event(Box<ObservedEvent>),
    Skipped(String),
    /// It cannot be converted without the kind of its list, or the folder of its file.
    Unread(Value),
}

/// What kind of thing a document or list item is.
pub(crate) enum Identity {
    Modelled(Kind),
    Custom(Box<Equivalent>),
    Scenario,
    NodeGroup,
    DeschedulerPolicy,
    List(Option<Kind>),
    Other(String),
}

impl Entry {
    /// Converts a value if that needs nothing but the kind of its list, where that is known yet.
    pub(super) fn early(value: Value, listed_as: Option<Kind>) -> Self {
        if let Some(event) = Self::of_event(&value) {
            return event;
        }
        let log = Log::default();
        let root = Field::root(&value, &log);
        let has_kind = value.get("kind").is_some() || listed_as.is_some();
        match (has_kind && is_meant_as_object(&value)).then(|| identify(root, listed_as)).flatten() {
            Some(Identity::Modelled(kind)) => {
                Self::Converted(convert_file_object(kind, root), log, Hint::all_in(kind, &value))
            }
            Some(Identity::Custom(equivalent)) => Self::of_custom(&equivalent),
            Some(Identity::Other(kind)) if !snapshot::is_head(&value) => Self::Skipped(kind),
            _ => Self::Unread(value),
        }
    }

    pub(crate) fn of_event(value: &Value) -> Option<Self> {
        read_event(value, None).map(|event| Self::Event(event.into()))
    }

    pub(crate) fn of_custom(equivalent: &Equivalent) -> Self {
        let (log, mut value) = (Log::default(), equivalent.value.clone());
        // It is checked under a name that the API would take.
        let name = equivalent.value["metadata"]["name"].as_str().unwrap_or_default();
        value["metadata"]["name"] = as_written(equivalent.kind, name).1.into();
        let mut object = convert_file_object(equivalent.kind, Field::root(&value, &log));
        object.meta_mut().set_name(name);
        equivalent.finish(&mut object);
        Self::Converted(object, log, Hint::all_in(equivalent.kind, &value))
    }

    /// Whether it is something else, such as a chart's values or a tool's settings.
    pub(crate) fn is_no_object(&self) -> bool {
        matches!(self, Self::Unread(value) if !is_meant_as_object(value))
    }

    pub(super) fn intern(&mut self, interner: &mut Interner) {
        if let Self::Converted(object, ..) = self {
            interner.share(object);
        }
    }
}

/// A damaged object counts too, so that it is refused. A `Chart.yaml` has an `apiVersion`, and values may have a `kind`.
fn is_meant_as_object(value: &Value) -> bool {
    let Some(fields) = value.as_object() else { return false };
    let has = |wanted: &str| fields.keys().any(|key| key.trim().eq_ignore_ascii_case(wanted));
    let parts = ["apiVersion", "kind", "metadata"].into_iter().filter(|key| has(key)).count();
    parts >= fields.len().clamp(1, 2)
        || has("spec")
        || has("items")
        || value["metadata"]["name"].is_string()
        || KINDS_OF_FILES.iter().any(|kind| value["kind"] == *kind)
}

/// `None` if there is a problem, which is then logged.
pub(crate) fn identify(root: Field<'_>, listed_as: Option<Kind>) -> Option<Identity> {
    let field = root.get("kind");
    let Some(name) = field.text() else {
        let guess = || {
            let (_, kind) = DISTINCTIVE_FIELDS.iter().find(|(path, _)| root.value.pointer(path).is_some())?;
            root.note("it has no kind, which is told from its fields");
            Some(*kind)
        };
        return match listed_as.or_else(guess) {
            _ if root.get("items").is_set() => Some(Identity::List(None)),
            Some(kind) => Some(modelled(kind, root)),
            None if is_dumped(root.value) => Some(Identity::Other("without a kind".to_owned())),
            None => field.reject("expected a Kubernetes object"),
        };
    };
    // A custom resource's kind may have a hyphen.
    let is_dumped = is_dumped(root.value);
    if name.is_empty()
        || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || (is_dumped && byte == b'-'))
    {
        return field.reject("expected a kind such as Deployment");
    }
    // Other projects have kinds called Service, Job or StatefulSet too.
    let version = root.get("apiVersion").word().unwrap_or_default();
    let group = version.split_once('/').map_or("", |(group, _)| group);
    let is_karpenters = Kind::named(&name).is_some_and(|kind| kind.api_version() == version);
    let is_ours =
        is_karpenters || !group.contains('.') || group.ends_with(".k8s.io") || group == "holdfast.dev";
    let is_mistyped = !is_dumped && !is_ours && group.starts_with("holdfast");
    // Kubernetes's newer groups have kinds whose names are close to ours, such as PodGroup.
    let is_of_other_group = |kind: &str| {
        let version = Kind::named(kind).map_or("holdfast.dev/", Kind::api_version);
        group.contains('.') && version.split('/').next() != Some(group)
    };
    Some(match (name.as_str(), Kind::named(&name)) {
        _ if is_mistyped => root.get("apiVersion").reject("expected holdfast.dev/v1alpha1")?,
        _ if !is_ours && let Some(equivalent) = Equivalent::of(&name, root) => {
            Identity::Custom(equivalent.into())
        }
        _ if !is_ours => Identity::Other(format!("{name}.{group}")),
        _ if group == kustomization::GROUP => {
            root.fail(format!("this is a kustomization; {}", kustomization::ADVICE));
            return None;
        }
        _ if is_dumped && is_of_other_group(&name) && Kind::named(&name).is_some() => {
            Identity::Other(format!("{name}.{group}"))
        }
        _ if !is_dumped && is_idle_hook(root.value) => {
            Identity::Other(format!("{name} (a Helm hook that no install runs)"))
        }
        (_, Some(kind)) => modelled(kind, root),
        (SCENARIO, _) => Identity::Scenario,
        (DESCHEDULER_POLICY_KIND, _) => Identity::DeschedulerPolicy,
        (NODE_GROUP, _) => Identity::NodeGroup,
        (name, _) if let Some(listed) = name.strip_suffix("List") => Identity::List(Kind::named(listed)),
        (name, _)
            if !is_dumped
                && let Some(meant) = misspelt_kind(name).filter(|meant| !is_of_other_group(meant)) =>
        {
            field.reject(format!("expected {meant}"))?
        }
        (name, _) => Identity::Other(name.to_owned()),
    })
}

fn is_idle_hook(object: &Value) -> bool {
    let events = object["metadata"]["annotations"]["helm.sh/hook"].as_str();
    events.is_some_and(|events| events.split(',').all(|event| IDLE_HOOKS.contains(&event.trim())))
}

/// Of ConfigMaps, only the cluster autoscaler's and the descheduler's play a part.
fn modelled(kind: Kind, root: Field<'_>) -> Identity {
    let (name, data) = (&root.value["metadata"]["name"], &root.value["data"]);
    let has_journal = data.get(autoscaler_status::KEY).and(data.get(Journal::KEY)).is_some();
    let is_status = || has_journal || autoscaler_status::read(root.value).is_some();
    let is_policy = || descheduler_policy_key(root.value).is_some();
    let plays_a_part = kind != Kind::ConfigMap || name == ConfigMap::PRIORITIES || is_status() || is_policy();
    if plays_a_part { Identity::Modelled(kind) } else { Identity::Other(kind.name().into()) }
}

/// The known kind that `name` is a typo of. Such an object must be refused, and not skipped.
fn misspelt_kind(name: &str) -> Option<&'static str> {
    Kind::ALL.iter().map(|kind| kind.name()).chain(KINDS_OF_FILES).find(|kind| {
        let tolerance = if kind.len() > 5 { 2 } else { 1 };
        kind.len().abs_diff(name.len()) <= tolerance
            && strsim::damerau_levenshtein(&name.to_lowercase(), &kind.to_lowercase()) <= tolerance
    })
}
