//! Tells what one object in a file is, and converts it early where it can.

use holdfast_codec::Interner;
use holdfast_codec::convert::custom::Equivalent;
use holdfast_codec::field::{Field, Log};
use holdfast_model::autoscaler::{ConfigMap, Journal};
use holdfast_model::{Kind, Object};
use serde_json::Value;

use super::validation::convert_file_object;
use crate::components::{DESCHEDULER_POLICY_KIND, Hint, autoscaler_status, descheduler_policy_key};
use crate::snapshot;

const SCENARIO: &str = "Scenario";
const NODE_GROUP: &str = "NodeGroup";

/// Fields that identify an object that has no `kind`.
const DISTINCTIVE_FIELDS: [(&str, Kind); 4] = [
    ("/spec/containers", Kind::Pod),
    ("/status/nodeInfo", Kind::Node),
    ("/status/allocatable", Kind::Node),
    ("/status/capacity/cpu", Kind::Node),
];

/// One object of a file, converted as far as is possible without its context.
pub(crate) enum Entry {
    Converted(Object, Log, Vec<Hint>),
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
        let log = Log::default();
        let root = Field::root(&value, &log);
        let has_kind = value.get("kind").is_some() || listed_as.is_some();
        match has_kind.then(|| identify(root, listed_as)).flatten() {
            Some(Identity::Modelled(kind)) => {
                Self::Converted(convert_file_object(kind, root), log, Hint::all_in(kind, &value))
            }
            Some(Identity::Custom(equivalent)) => Self::of_custom(&equivalent),
            Some(Identity::Other(kind)) if !snapshot::is_head(&value) => Self::Skipped(kind),
            _ => Self::Unread(value),
        }
    }

    pub(crate) fn of_custom(equivalent: &Equivalent) -> Self {
        let (log, mut value) = (Log::default(), equivalent.value.clone());
        // It is checked under a name that the API would take.
        let name = value["metadata"]["name"].take();
        value["metadata"]["name"] = "custom".into();
        let mut object = convert_file_object(equivalent.kind, Field::root(&value, &log));
        object.meta_mut().key.name = name.as_str().unwrap_or_default().into();
        equivalent.finish(&mut object);
        Self::Converted(object, log, Vec::new())
    }

    pub(super) fn intern(&mut self, interner: &mut Interner) {
        if let Self::Converted(object, ..) = self {
            interner.share(object);
        }
    }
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
    let is_mistyped = !is_ours && group.starts_with("holdfast");
    Some(match (name.as_str(), Kind::named(&name)) {
        _ if is_mistyped => root.get("apiVersion").reject("expected holdfast.dev/v1alpha1")?,
        _ if !is_ours && let Some(equivalent) = Equivalent::of(&name, root) => {
            Identity::Custom(equivalent.into())
        }
        _ if !is_ours => Identity::Other(format!("{name}.{group}")),
        (_, Some(kind)) => modelled(kind, root),
        (SCENARIO, _) => Identity::Scenario,
        (DESCHEDULER_POLICY_KIND, _) => Identity::DeschedulerPolicy,
        (NODE_GROUP, _) => Identity::NodeGroup,
        (name, _) if let Some(listed) = name.strip_suffix("List") => Identity::List(Kind::named(listed)),
        (name, _) if let Some(meant) = misspelt_kind(name) => field.reject(format!("expected {meant}"))?,
        (name, _) => Identity::Other(name.to_owned()),
    })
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
    let of_files = [SCENARIO, NODE_GROUP, DESCHEDULER_POLICY_KIND];
    Kind::ALL.iter().map(|kind| kind.name()).chain(of_files).find(|kind| {
        let tolerance = if kind.len() > 5 { 2 } else { 1 };
        kind.len().abs_diff(name.len()) <= tolerance
            && strsim::damerau_levenshtein(&name.to_lowercase(), &kind.to_lowercase()) <= tolerance
    })
}
