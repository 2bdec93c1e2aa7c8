//! The cluster autoscaler's status ConfigMap, which has the bounds of its groups.

use holdfast_model::Name;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) const DEFAULT_NAME: &str = "cluster-autoscaler-status";
pub(crate) const KEY: &str = "status";
/// How the status began up to version 1.29, when it was text for people. Since then it is YAML.
const OLD_HEADING: &str = "Cluster-autoscaler status";

/// A node group in the autoscaler's status, under its name in the cloud.
#[derive(Deserialize, Serialize)]
pub(crate) struct ListedGroup {
    pub(crate) name: Name,
    #[serde(rename = "health")]
    pub(crate) bounds: Bounds,
}

/// The minimum and maximum size of a node group.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Bounds {
    pub(crate) min_size: usize,
    pub(crate) max_size: usize,
}

/// The part of the YAML status that is read.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    node_groups: Option<Vec<ListedGroup>>,
}

/// `None` for any other ConfigMap. A status that cannot be read still shows that there is an autoscaler.
pub(crate) fn read(config_map: &Value) -> Option<Vec<ListedGroup>> {
    let text = config_map["data"][KEY].as_str()?;
    if text.trim_start().starts_with(OLD_HEADING) {
        return Some(read_old(text));
    }
    let is_status = config_map["metadata"]["name"] == DEFAULT_NAME || text.contains("autoscalerStatus");
    let groups = || serde_saphyr::from_str::<Status>(text).ok()?.node_groups;
    is_status.then(|| groups().unwrap_or_default())
}

fn read_old(text: &str) -> Vec<ListedGroup> {
    let group = |section: &str| {
        let number = |key| section.split_once(key)?.1.split([',', ')']).next()?.parse().ok();
        let bounds = Bounds { min_size: number("minSize=")?, max_size: number("maxSize=")? };
        Some(ListedGroup { name: section.split_whitespace().next()?.into(), bounds })
    };
    text.split(" Name:").skip(1).filter_map(group).collect()
}

/// A status with only what [`read`] takes from one.
pub(crate) fn write(groups: &[ListedGroup]) -> String {
    json!({"autoscalerStatus": null, "nodeGroups": groups}).to_string()
}
