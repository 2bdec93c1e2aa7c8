//! The two keys of ConfigMaps that the cluster autoscaler reads. No other content is looked at.

use std::collections::BTreeMap;

use holdfast_model::autoscaler::{ConfigMap, Journal};
use holdfast_model::{Labels, Meta, Name};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::{Options, UserMessageFormatter};

use crate::field::Field;

pub(super) fn config_map(meta: Meta, root: Field<'_>) -> ConfigMap {
    let entry = |key| root.get("data").get(key).present().map(|entry| text(entry.value));
    let written = entry("priorities");
    let priorities =
        written.and_then(|text| (meta.name() == ConfigMap::PRIORITIES).then(|| priorities(text?)));
    let journal = entry(Journal::KEY).map(|text| Journal::read(text?));
    ConfigMap { priorities, journal, descheduler: None, meta: Meta { labels: Labels::default(), ..meta } }
}

fn text(value: &Value) -> Result<&str, Name> {
    value.as_str().ok_or(Name::new_static("it is not text; in YAML, begin it with |"))
}

/// Parses the priority expander's configuration. The highest priority comes first.
fn priorities(text: &str) -> Result<Vec<(i64, Vec<Name>)>, Name> {
    let patterns: BTreeMap<i64, Option<Vec<Name>>> = from_yaml(text)
        .map_err(|cause| format!("expected whole numbers, each with a list of patterns: {cause}"))?;
    Ok(patterns.into_iter().rev().map(|(priority, list)| (priority, list.unwrap_or_default())).collect())
}

/// Reads the text of one entry.
pub fn from_yaml<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let mut options = Options::default();
    options.with_snippet = false;
    serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| error.render_with_formatter(&UserMessageFormatter))
}
