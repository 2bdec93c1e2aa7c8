//! The bodies of the vertical autoscaler's requests.

use holdfast_model::vertical::{
    CheckpointStatus, HistogramCheckpoint, Recommendation, Sizing, VerticalCondition, VerticalStatus,
};
use holdfast_model::{Key, Name, ResourceRequirements, Resources, well_known};
use serde_json::{Value, json};

use super::parts::condition;
use crate::convert::CHECKPOINT_VERSION;
use crate::rfc3339;

fn amounts(resources: &Resources) -> Value {
    resources.iter().map(|(resource, amount)| (resource.name(), resource.format(amount))).collect()
}

/// For a strategic patch, which finds each container by its name.
pub(super) fn resized_spec(sizing: &Sizing) -> Value {
    let container = |(name, ResourceRequirements { requests, limits }): &(Name, ResourceRequirements)| json!({"name": name.as_str(), "resources": {"requests": amounts(requests), "limits": amounts(limits)}});
    json!({"containers": sizing.containers.iter().map(container).collect::<Value>()})
}

/// For a merge patch, which replaces each list whole.
pub(super) fn status(status: &VerticalStatus) -> Value {
    let recommendation = |Recommendation { container, lower, target, upper, uncapped }: &Recommendation| {
        json!({
            "containerName": container.as_str(),
            "lowerBound": amounts(lower),
            "target": amounts(target),
            "upperBound": amounts(upper),
            "uncappedTarget": amounts(uncapped),
        })
    };
    let detail = |VerticalCondition { kind, is_true, detail, since }: &VerticalCondition| {
        condition(kind, if *is_true { "True" } else { "False" }, Some(detail), *since)
    };
    let recommendations: Vec<Value> = status.recommendations.iter().map(recommendation).collect();
    json!({
        "observedGeneration": status.observed_generation,
        "recommendation": (!recommendations.is_empty()).then(|| json!({"containerRecommendations": recommendations})),
        "conditions": status.conditions.iter().map(detail).collect::<Value>(),
    })
}

/// It has no owner, so that an autoscaler that is deleted and made again keeps its history.
pub(super) fn checkpoint(key: &Key, autoscaler: &str, container: &str, saved: &CheckpointStatus) -> Value {
    let histogram = |HistogramCheckpoint { reference, total_weight, buckets }: &HistogramCheckpoint| {
        let weights: Value = buckets.iter().map(|(index, weight)| (index.to_string(), *weight)).collect();
        json!({"referenceTimestamp": reference.map(rfc3339), "totalWeight": total_weight, "bucketWeights": weights})
    };
    let annotations: Value = saved.exact.iter().map(|exact| (well_known::HISTORY, exact.as_str())).collect();
    json!({
        "apiVersion": "autoscaling.k8s.io/v1",
        "kind": "VerticalPodAutoscalerCheckpoint",
        "metadata": {"namespace": key.namespace.as_str(), "name": key.name.as_str(), "annotations": annotations},
        "spec": {"vpaObjectName": autoscaler, "containerName": container},
        "status": {
            "version": CHECKPOINT_VERSION,
            "lastUpdateTime": saved.updated.map(rfc3339),
            "firstSampleStart": saved.first_sample.map(rfc3339),
            "lastSampleStart": saved.last_sample.map(rfc3339),
            "totalSamplesCount": saved.samples,
            "cpuHistogram": histogram(&saved.cpu),
            "memoryHistogram": histogram(&saved.memory),
        },
    })
}

/// A JSON patch, since a merge would keep the buckets that have emptied, and a PUT would drop the labels.
pub(super) fn checkpoint_patch(mut checkpoint: Value, version: &str) -> Value {
    checkpoint["metadata"]["resourceVersion"] = version.into();
    let set = |path| json!({"op": "add", "path": path, "value": checkpoint.pointer(path)});
    ["/metadata/resourceVersion", "/metadata/annotations", "/spec", "/status"].map(set).into()
}

/// A pod that is never stored. It passes the restricted Pod Security level, and a quota that asks for limits.
pub(super) fn probe(key: &Key) -> Value {
    let size = json!({"cpu": "10m", "memory": "16Mi"});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": key.namespace.as_str(), "name": key.name.as_str(), "labels": {well_known::PROBE: "true"}},
        "spec": {
            "automountServiceAccountToken": false,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "probe",
                "image": "never-pulled",
                "resources": {"requests": size, "limits": size},
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    })
}
