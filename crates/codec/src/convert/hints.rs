//! The annotations by which owners steer the cluster autoscaler and Karpenter.
//!
//! Anyone can write an annotation, so a bad value is ignored. Only stock's exact spelling lets a pod or a
//! node go; whatever was clearly meant to keep one keeps it.

use holdfast_model::autoscaler::{PodHints, SafeToEvict};
use holdfast_model::karpenter::{DO_NOT_DISRUPT, DoNotDisrupt};
use holdfast_model::{Name, parse_duration};
use serde_json::Value;

use super::volume_source;
use crate::field::Field;

const PREFIX: &str = "cluster-autoscaler.kubernetes.io/";
const DELAY_DELETION: &str = "delay-deletion.cluster-autoscaler.kubernetes.io/";

/// Reads the hints of a pod, or of a pod template.
pub(super) fn pod_hints(holder: Field<'_>) -> PodHints {
    let text = |name| hint(holder, name).and_then(Value::as_str);
    let safe_to_evict = match text("safe-to-evict") {
        Some("true") => Some(SafeToEvict::Yes),
        Some("on-completion") => Some(SafeToEvict::OnCompletion),
        _ => (hint(holder, "safe-to-evict").and_then(lenient_bool) == Some(false)).then_some(SafeToEvict::No),
    };
    let safe_volumes = text("safe-to-evict-local-volumes").unwrap_or_default();
    let first_unsafe = |is_local: fn(Field<'_>) -> bool| {
        let volumes = holder.get("spec").get("volumes").items().filter(|volume| is_local(*volume));
        let mut names = volumes.map(|volume| volume.value["name"].as_str().unwrap_or_default());
        names.find(|name| !safe_volumes.split(',').any(|safe| safe == *name)).map(Name::from)
    };
    PodHints {
        safe_to_evict,
        local_volume: first_unsafe(|volume| is_host_path(volume) || is_empty_dir_on_disk(volume)),
        empty_dir: first_unsafe(is_empty_dir_on_disk),
        is_daemon: text("daemonset-pod") == Some("true"),
        evicts_as_daemon: hint(holder, "enable-ds-eviction").map(|value| value == "true"),
        scale_up_delay: text("pod-scale-up-delay").and_then(|delay| parse_duration(delay).ok()),
        do_not_disrupt: do_not_disrupt(holder),
    }
}

pub(super) fn do_not_disrupt(holder: Field<'_>) -> Option<DoNotDisrupt> {
    let (_, value) = annotations(holder).find(|(key, _)| *key == DO_NOT_DISRUPT)?;
    let lasts =
        || parse_duration(value.as_str()?).ok().map(|time| time.as_secs().try_into().unwrap_or(u32::MAX));
    match lenient_bool(value) {
        Some(is_set) => is_set.then_some(DoNotDisrupt::Always),
        None => lasts().map(DoNotDisrupt::ForSeconds),
    }
}

pub(super) fn is_scale_down_disabled(node: Field<'_>) -> bool {
    hint(node, "scale-down-disabled").and_then(lenient_bool) == Some(true)
}

pub(super) fn delays_deletion(node: Field<'_>) -> bool {
    annotations(node).any(|(key, _)| key.starts_with(DELAY_DELETION))
}

fn annotations(holder: Field<'_>) -> impl Iterator<Item = (&String, &Value)> {
    holder.value["metadata"]["annotations"].as_object().into_iter().flatten()
}

fn hint<'a>(holder: Field<'a>, name: &str) -> Option<&'a Value> {
    annotations(holder).find_map(|(key, value)| (key.strip_prefix(PREFIX) == Some(name)).then_some(value))
}

/// Reads a boolean in any common spelling.
fn lenient_bool(value: &Value) -> Option<bool> {
    let written = value.as_str().map_or_else(|| value.to_string(), str::to_ascii_lowercase);
    match written.trim_matches(|c: char| c.is_whitespace() || c == '"' || c == '\'') {
        "true" | "yes" | "y" | "on" | "1" => Some(true),
        "false" | "no" | "n" | "off" | "0" => Some(false),
        _ => None,
    }
}

fn is_host_path(volume: Field<'_>) -> bool {
    matches!(volume_source(volume), Some(("hostPath", _)))
}

fn is_empty_dir_on_disk(volume: Field<'_>) -> bool {
    volume_source(volume)
        .is_none_or(|(kind, source)| kind == "emptyDir" && source.value["medium"] != "Memory")
}
