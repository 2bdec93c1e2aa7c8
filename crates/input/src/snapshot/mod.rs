//! The snapshot: one JSON file with what the simulator needs of a cluster, and nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use holdfast_codec::allowlist::{self, Rule, table};
use holdfast_codec::convert::config_map::from_yaml;
use holdfast_codec::field::Field;
use holdfast_codec::rfc3339;
use holdfast_model::autoscaler::{ConfigMap, Journal};
use holdfast_model::custom::CustomKind;
use holdfast_model::{Kind, Name, Time};
use holdfast_protocol::{Assumption, Topic};
use serde_json::{Map, Value, json};

use crate::components::command_line::CommandLine;
use crate::components::{autoscaler_status, config_maps_of, descheduler_policy_key};

const KIND: &str = "Snapshot";
/// Goes up when an older holdfast would misread the file, as it would after any change to templates' digests.
const VERSION: i64 = 1;

/// The stripped objects of a cluster. It displays as the snapshot file, with one object on each line.
pub struct Snapshot {
    taken: Time,
    items: Vec<Stripped>,
    gaps: BTreeMap<Kind, Gap>,
}

/// Why a kind is not in a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    Forbidden,
    /// The cluster does not serve it.
    Absent,
}

/// An object with only the fields that a snapshot may hold, as JSON.
pub struct Stripped {
    json: String,
    config_maps: Vec<Name>,
}

impl Stripped {
    pub fn new(kind: Kind, original: &Value) -> Self {
        let mut object = stripped(kind.api_version(), kind.name(), table::of(kind), original);
        if kind == Kind::ConfigMap && original.is_object() {
            object["data"] = config_map_data(original);
        }
        Self { json: object.to_string(), config_maps: config_maps_of(original) }
    }

    pub fn of_custom(kind: &CustomKind, original: &Value) -> Self {
        let object = stripped(kind.api_version, kind.name, table::of_custom(&kind.shape), original);
        Self { json: object.to_string(), config_maps: Vec::new() }
    }
}

fn stripped(api_version: &str, kind: &str, rules: &[Rule], original: &Value) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind});
    for rules in [table::EVERY_KIND, rules] {
        if let (Some(object), Value::Object(kept)) = (object.as_object_mut(), keep(rules, original)) {
            object.extend(kept);
        }
    }
    object
}

impl fmt::Display for Stripped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.json)
    }
}

impl Snapshot {
    pub fn new(taken: Time) -> Self {
        Self { taken, items: Vec::new(), gaps: BTreeMap::new() }
    }

    pub fn add(&mut self, kind: Kind, listed: Result<Vec<Stripped>, Gap>) {
        match listed {
            Ok(items) => self.items.extend(items),
            Err(gap) => self.gaps.extend([(kind, gap)]),
        }
    }

    pub fn add_custom(&mut self, items: Vec<Stripped>) {
        self.items.extend(items);
    }

    /// The only ConfigMaps that matter, as far as the objects so far tell.
    pub fn config_map_names(&self) -> BTreeSet<Name> {
        let usual = [ConfigMap::PRIORITIES, autoscaler_status::DEFAULT_NAME].map(Name::new_static);
        // Anyone can write a flag, and the name goes into a field selector.
        let is_valid =
            |name: &&Name| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
        self.items.iter().flat_map(|item| &item.config_maps).filter(is_valid).cloned().chain(usual).collect()
    }

    pub fn lacks(&self, why: Gap) -> impl Iterator<Item = Kind> {
        self.gaps.iter().filter(move |(_, gap)| **gap == why).map(|(kind, _)| *kind)
    }
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds = |gap| self.lacks(gap).map(Kind::name).collect::<Value>();
        let taken = rfc3339(self.taken.whole_seconds());
        write!(f, r#"{{"apiVersion":"holdfast.dev/v1alpha1","kind":"{KIND}","#)?;
        writeln!(f, r#""version":{VERSION},"takenAt":"{taken}","#)?;
        write!(f, r#""forbidden":{},"absent":{},"items":["#, kinds(Gap::Forbidden), kinds(Gap::Absent))?;
        for (index, item) in self.items.iter().enumerate() {
            write!(f, "{}\n{item}", if index == 0 { "" } else { "," })?;
        }
        writeln!(f, "\n]}}")
    }
}

fn keep(rules: &[Rule], original: &Value) -> Value {
    allowlist::keep(rules, original, known_flags)
}

/// Rebuilds a container's command line from the known flags, so that no other argument is copied.
fn known_flags(container: &Value) -> Option<Value> {
    let CommandLine { program, flags, .. } = CommandLine::of(container)?;
    let flags = flags.iter().map(|flag| format!("--{}={}", flag.name, flag.value));
    Some([program.to_string()].into_iter().chain(flags).collect())
}

fn config_map_data(config_map: &Value) -> Value {
    let entry = |key: &str| Some((key.to_owned(), config_map["data"].get(key)?.clone()));
    let mut data = Map::new();
    if config_map["metadata"]["name"] == ConfigMap::PRIORITIES {
        data.extend(entry("priorities"));
    }
    if let Some(groups) = autoscaler_status::read(config_map) {
        data.insert(autoscaler_status::KEY.into(), autoscaler_status::write(&groups).into());
        data.extend(entry(Journal::KEY));
    }
    if let Some(key) = descheduler_policy_key(config_map) {
        let policy = config_map["data"][key].as_str().and_then(|text| from_yaml(text).ok());
        let kept = policy.map(|policy| keep(table::DESCHEDULER_POLICY, &policy).to_string());
        data.extend(kept.map(|text| (key.into(), text.into())));
    }
    data.into()
}

pub(crate) fn is_head(document: &Value) -> bool {
    document["kind"] == KIND
        && document["apiVersion"].as_str().is_some_and(|version| version.starts_with("holdfast.dev/"))
}

pub(crate) fn forbidden_kinds(head: &Value) -> impl Iterator<Item = Kind> {
    head["forbidden"].as_array().into_iter().flatten().filter_map(|kind| Kind::named(kind.as_str()?))
}

/// Reads a snapshot's header, and returns the assumptions that follow from it.
pub(crate) fn read_head(head: Field<'_>) -> Vec<Assumption> {
    let version = head.get("version").required("the version of the format");
    if let Some(later) = version.integer_in::<i64>(1, i64::MAX).filter(|version| *version > VERSION) {
        version.fail(format!(
            "this snapshot has format {later}, and this holdfast reads only format {VERSION}; upgrade holdfast, \
             or take the snapshot again with this one"
        ));
    }
    let taken = head.get("takenAt").required("a time").time();
    let listed = |key| Some(head.get(key).words().join(", ")).filter(|kinds| !kinds.is_empty());
    let assumptions = [
        taken.map(|time| format!("The cluster is as it was at {}, when its snapshot was taken", rfc3339(time))),
        listed("forbidden").map(|kinds| {
            format!("The snapshot's account may not list these, so there are taken to be none, which could change the outcome: {kinds}")
        }),
        listed("absent").map(|kinds| format!("The cluster does not serve these, so there are none: {kinds}")),
    ];
    let topics = [Topic::Input, Topic::MissingObject, Topic::Input];
    topics.into_iter().zip(assumptions).filter_map(|(topic, message)| Some(topic.assume(message?))).collect()
}
