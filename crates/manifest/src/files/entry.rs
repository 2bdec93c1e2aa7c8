//! Tells what one object in a file is, and converts it if it is one that we model.

use std::sync::Arc;

use holdfast_model::{Kind, Object, Phase, Time, well_known};
use serde_json::Value;

use crate::convert;
use crate::field::{Field, Log};

const SCENARIO: &str = "Scenario";
const NODE_GROUP: &str = "NodeGroup";

/// Keys by which an object without `kind` gives itself away.
const TELLTALES: [(&str, Kind); 4] = [
    ("/spec/containers", Kind::Pod),
    ("/status/nodeInfo", Kind::Node),
    ("/status/allocatable", Kind::Node),
    ("/status/capacity/cpu", Kind::Node),
];

pub(super) enum Entry {
    Converted(Object, Log),
    Skipped(String),
    /// It needs its surroundings: the kind of its list, or the folder of its file.
    Unread(Value),
}

pub(super) enum Identity {
    Modelled(Kind),
    Scenario,
    NodeGroup,
    List(Option<Kind>),
    Other(String),
}

impl Entry {
    /// Does what can be done with the value alone.
    pub(super) fn early(value: Value) -> Self {
        let log = Log::default();
        let root = Field::root(&value, &log);
        match value.get("kind").and_then(|_| identify(root, None)) {
            Some(Identity::Modelled(kind)) => Self::Converted(convert_file_object(kind, root), log),
            Some(Identity::Other(kind)) => Self::Skipped(kind),
            _ => Self::Unread(value),
        }
    }
}

/// `None` if there is a problem, which is then logged.
pub(super) fn identify(root: Field<'_>, listed_as: Option<Kind>) -> Option<Identity> {
    let field = root.get("kind");
    let Some(name) = field.text() else {
        let guess =
            || TELLTALES.iter().find(|(path, _)| root.value.pointer(path).is_some()).map(|(_, kind)| *kind);
        return match listed_as
            .or_else(|| guess().inspect(|_| root.note("it has no kind, which is told from its fields")))
        {
            _ if root.get("items").is_set() => Some(Identity::List(None)),
            Some(kind) => Some(Identity::Modelled(kind)),
            None => field.reject("expected a Kubernetes object"),
        };
    };
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return field.reject("expected a kind such as Deployment");
    }
    // Other projects have kinds called Service, Job or StatefulSet too.
    let version = root.get("apiVersion").word().unwrap_or_default();
    let group = version.split_once('/').map_or("", |(group, _)| group);
    let is_ours = !group.contains('.') || group.ends_with(".k8s.io") || group == "holdfast.dev";
    Some(match (name.as_str(), Kind::named(&name)) {
        _ if !is_ours => Identity::Other(format!("{name}.{group}")),
        (_, Some(kind)) => Identity::Modelled(kind),
        (SCENARIO, _) => Identity::Scenario,
        (NODE_GROUP, _) => Identity::NodeGroup,
        (name, _) if name.ends_with("List") => {
            Identity::List(name.strip_suffix("List").and_then(Kind::named))
        }
        (name, _) => match slip_for(name) {
            Some(meant) => return field.reject(format!("expected {meant}")),
            None => Identity::Other(name.to_owned()),
        },
    })
}

/// A mistyped kind must not be skipped as one that plays no part.
fn slip_for(name: &str) -> Option<&'static str> {
    let mut known = Kind::ALL.iter().map(|kind| kind.name()).chain([SCENARIO, NODE_GROUP]);
    known.find(|kind| {
        let tolerance = if kind.len() > 5 { 2 } else { 1 };
        kind.len().abs_diff(name.len()) <= tolerance
            && strsim::damerau_levenshtein(&name.to_lowercase(), &kind.to_lowercase()) <= tolerance
    })
}

/// Converts an object, with the checks and defaults that apply to files but not to a live cluster.
pub(super) fn convert_file_object(kind: Kind, root: Field<'_>) -> Object {
    let mut object = convert::object(kind, root);
    let version = root.get("apiVersion");
    if version.word().is_some_and(|written| written != kind.api_version()) {
        version.note(format!(
            "Kubernetes 1.34 does not serve this version; it is read as {}",
            kind.api_version()
        ));
    }
    let is_valid = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b".-".contains(&byte);
    if object.meta().uid.is_empty() && !object.meta().name().bytes().all(is_valid) {
        root.get("metadata")
            .get("name")
            .note("it is accepted, though a real API server takes only a-z, 0-9, '-' and '.'");
    }
    if kind.is_workload() || kind == Kind::Pod {
        let template = if kind == Kind::Pod { root } else { root.get("spec").get("template") };
        root.knowing("apiVersion kind metadata spec status");
        let runs_for = |holder: Field<'_>| {
            holder.get("metadata").get("annotations").get(well_known::RUNS_FOR).duration()
        };
        if let (Some(time), Object::Workload(workload)) = (runs_for(template).or(runs_for(root)), &mut object)
        {
            Arc::make_mut(&mut Arc::make_mut(workload).template.spec).runs_for = Some(time);
        }
    }
    if let Object::Pod(pod) = &mut object
        && pod.node.is_some()
    {
        // A pod with a node is running there, unless its status says otherwise.
        let (written, status) = (root.get("status"), &mut Arc::make_mut(pod).status);
        if !written.get("phase").is_set() {
            status.phase = Phase::Running;
        }
        let tells_readiness =
            written.get("conditions").items().any(|condition| condition.get("type").value == "Ready");
        if status.phase == Phase::Running && !tells_readiness {
            status.ready_since = Some(status.started.unwrap_or(Time::default()));
        }
    }
    object
}
