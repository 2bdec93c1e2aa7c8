//! The cluster autoscaler's requests. Its status has the format of cluster-autoscaler's `clusterstate/api`.

use holdfast_model::autoscaler::Journal;
use holdfast_model::{Kind, Reference, Time};
use holdfast_protocol::{AutoscalerHealth, AutoscalerStatus, GroupStatus, NodeCounts, Timestamped};
use serde_json::{Value, json};

use super::collection_path;
use crate::rfc3339;

const LAST_UPDATED: &str = "cluster-autoscaler.kubernetes.io/last-updated";
/// Holds the version that a write replaced, so that no write is a no-op and each fences off older ones.
const REPLACES: &str = "holdfast.dev/replaces-version";

/// A list that names no `resourceVersion` is a consistent read.
pub(super) fn unfinished_pods_path(node: &str) -> String {
    let selector = format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed");
    let selector: String = form_urlencoded::byte_serialize(selector.as_bytes()).collect();
    format!("{}?fieldSelector={selector}", collection_path(Kind::Pod, ""))
}

/// The status ConfigMap, to be created or merged into the version that `map` names.
pub(super) fn config_map(map: &Reference, journal: &Journal, status: &AutoscalerStatus, now: Time) -> Value {
    let Reference { key, version, .. } = map;
    let metadata = json!({
        "namespace": key.namespace.as_str(),
        "name": key.name.as_str(),
        "resourceVersion": version.as_str(),
        "annotations": {LAST_UPDATED: go_time(now), REPLACES: version.as_str()},
    });
    let data = json!({"status": status_yaml(status, now), Journal::KEY: journal.text()});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
}

/// As Go prints a time.
fn go_time(time: Time) -> String {
    rfc3339(time).replace('T', " ").replace('Z', " +0000 UTC")
}

fn status_yaml(AutoscalerStatus { message, cluster, groups }: &AutoscalerStatus, now: Time) -> String {
    let mut status = json!({"time": go_time(now), "autoscalerStatus": "Running", "clusterWide": health_status(cluster, now)});
    if let Some(message) = message {
        status["message"] = message.as_str().into();
    }
    if !groups.is_empty() {
        status["nodeGroups"] = groups.iter().map(|group| group_status(group, now)).collect();
    }
    // JSON is YAML too.
    serde_saphyr::to_string(&status).unwrap_or_else(|_| status.to_string())
}

fn group_status(status: &GroupStatus, now: Time) -> Value {
    let GroupStatus { name, min, max, target, backoff, vitals: health } = status;
    let mut group = health_status(health, now);
    group["name"] = name.as_str().into();
    for (key, size) in [("cloudProviderTarget", target), ("minSize", min), ("maxSize", max)] {
        group["health"][key] = (*size).into();
    }
    group["scaleUp"]["backoffInfo"] = json!({});
    if let Some(why) = backoff {
        group["scaleUp"]["backoffInfo"]["errorMessage"] = why.as_str().into();
        if !health.is_scaling_up.value {
            group["scaleUp"]["status"] = "Backoff".into();
        }
    }
    group
}

fn health_status(health: &AutoscalerHealth, now: Time) -> Value {
    let AutoscalerHealth { is_healthy, is_scaling_up, candidates, nodes } = health;
    let condition = |state: &Timestamped<bool>, if_so, if_not| {
        json!({
            "status": if state.value { if_so } else { if_not },
            "lastProbeTime": rfc3339(now.whole_seconds()),
            "lastTransitionTime": rfc3339(state.since.whole_seconds()),
        })
    };
    let has_candidates = Timestamped { value: candidates.value > 0, since: candidates.since };
    let mut status = json!({
        "health": condition(is_healthy, "Healthy", "Unhealthy"),
        "scaleUp": condition(is_scaling_up, "InProgress", "NoActivity"),
        "scaleDown": condition(&has_candidates, "CandidatesPresent", "NoCandidates"),
    });
    status["health"]["nodeCounts"] = node_counts(nodes);
    if has_candidates.value {
        status["scaleDown"]["candidates"] = candidates.value.into();
    }
    status
}

fn node_counts(nodes: &NodeCounts) -> Value {
    let mut registered = json!({
        "total": nodes.registered(),
        "ready": nodes.ready,
        "notStarted": nodes.not_started,
        "suspended": 0,
        "unready": {"total": nodes.unready, "resourceUnready": 0},
    });
    if nodes.being_deleted > 0 {
        registered["beingDeleted"] = nodes.being_deleted.into();
    }
    json!({"registered": registered, "unregistered": nodes.unregistered, "longUnregistered": nodes.long_unregistered})
}
