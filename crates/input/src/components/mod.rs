//! Recognises the stock Kubernetes components in API objects: their command lines, ConfigMaps and Leases.

pub(crate) mod autoscaler_status;
pub(crate) mod command_line;
pub(crate) mod conflicts;
pub(crate) mod program;

use holdfast_codec::field::Segment;
use holdfast_model::{Kind, Name};
use serde_json::Value;

use self::autoscaler_status::ListedGroup;
use self::command_line::CommandLine;
use self::program::Program;

pub(crate) const DESCHEDULER_POLICY_KIND: &str = "DeschedulerPolicy";

/// A fact about a stock component that an object reveals and the model does not keep.
pub(crate) enum Hint {
    /// A container runs a stock program. The path leads to that container.
    Runs(CommandLine, Vec<Segment>),
    AutoscalerStatus(Vec<ListedGroup>),
}

impl Hint {
    pub(crate) fn all_in(kind: Kind, object: &Value) -> Vec<Self> {
        let status = || autoscaler_status::read(object).map(Self::AutoscalerStatus);
        let keys: &[&str] = match kind {
            Kind::ConfigMap => return Vec::from_iter(status()),
            Kind::Pod => &["spec"],
            Kind::Deployment | Kind::StatefulSet | Kind::DaemonSet => &["spec", "template", "spec"],
            _ => return Vec::new(),
        };
        let keys = || keys.iter().chain(&["containers"]);
        let containers = keys().fold(object, |value, key| &value[key]).as_array().into_iter().flatten();
        let path = |index| keys().map(|&key| Segment::Key(key.into())).chain([Segment::Index(index)]);
        let hint = |(index, container)| Some(Self::Runs(CommandLine::of(container)?, path(index).collect()));
        containers.enumerate().filter_map(hint).collect()
    }
}

/// The ConfigMaps that hold the status or the policy of what a pod runs.
pub(crate) fn config_maps_of(pod: &Value) -> Vec<Name> {
    let list = |key| pod["spec"][key].as_array().into_iter().flatten();
    let mut names = Vec::new();
    for command_line in list("containers").filter_map(CommandLine::of) {
        names.extend(command_line.last("status-config-map-name").cloned());
        if command_line.program == Program::Descheduler && !command_line.is_dry_run() {
            let mounted = list("volumes").filter_map(|volume| volume["configMap"]["name"].as_str());
            names.extend(mounted.map(Name::from));
        }
    }
    names
}

/// The key of the entry in a ConfigMap's `data` that holds a policy.
pub(crate) fn descheduler_policy_key(config_map: &Value) -> Option<&str> {
    let declares = |line: &str| {
        line.contains("kind") && line.contains(DESCHEDULER_POLICY_KIND) && !line.trim().starts_with('#')
    };
    let is_policy = |text: &Value| text.as_str().is_some_and(|text| text.lines().any(declares));
    config_map["data"].as_object()?.iter().find(|(_, text)| is_policy(text)).map(|(key, _)| key.as_str())
}
