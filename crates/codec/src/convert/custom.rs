//! Reads other projects' resources as the built-in objects that behave most like them.

use std::sync::Arc;

use holdfast_model::custom::{CustomKind, Operated, ROLLOUT, Shape, deployment_name};
use holdfast_model::{Kind, Name, Object, Owner, Strategy, Uid, well_known};
use serde_json::{Map, Value, json};

use super::api_version;
use crate::digest::{OMITTED, digest_of};
use crate::field::Field;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
/// KEDA's `maxReplicaCount`.
const DEFAULT_MAX_REPLICAS: u32 = 100;

/// The built-in object that stands for a custom resource, in the API's own format.
pub struct Equivalent {
    pub kind: Kind,
    pub value: Value,
    owner: Owner,
    /// It waits with the old pods until all new ones are available.
    keeps_old_pods: bool,
    template_from: Option<Name>,
}

impl Equivalent {
    /// `None` for a resource that neither has pods nor scales them, as far as is known.
    pub fn of(kind: &str, root: Field<'_>) -> Option<Self> {
        let (group, resource) = (api_version(root).split('/').next()?, root.value);
        let (spec, name) = (&resource["spec"], resource["metadata"]["name"].as_str()?);
        let annotations = &resource["metadata"]["annotations"];
        let is_dormant = annotations["autoscaling.keda.sh/paused"] == "true"
            || annotations["autoscaling.keda.sh/paused-replicas"].is_string()
            || annotations["cnpg.io/hibernation"] == "on";
        let has_template = spec["template"]["spec"]["containers"].is_array();
        let template_from = Some(&spec["workloadRef"])
            .filter(|to| kind == ROLLOUT && to["kind"] == "Deployment" && !has_template);
        let (built_in, built_in_name, built_in_spec) = match CustomKind::of(group, kind)
            .map(|known| &known.shape)
        {
            _ if is_dormant => return None,
            Some(Shape::Operator(operated)) => (
                Kind::StatefulSet,
                operated.set_name.replace("{}", name),
                stateful_set(operated, resource, name),
            ),
            Some(Shape::ScaledObject) => {
                (Kind::HorizontalPodAutoscaler, format!("keda-hpa-{name}"), horizontal(spec))
            }
            Some(Shape::Template) if has_template || template_from.is_some() => templated(kind, name, spec),
            None if has_template && (spec["replicas"].is_u64() || kind.ends_with("DaemonSet")) => {
                templated(kind, name, spec)
            }
            _ => return None,
        };
        let mut metadata = resource["metadata"].clone();
        metadata["name"] = built_in_name.into();
        let canary = &spec["strategy"]["canary"];
        Some(Self {
            kind: built_in,
            value: json!({"apiVersion": built_in.api_version(), "metadata": metadata, "spec": built_in_spec}),
            owner: Owner { kind: kind.into(), name: name.into(), uid: Uid::default() },
            keeps_old_pods: spec["strategy"]["blueGreen"].is_object()
                || (canary["trafficRouting"].is_object() && canary["dynamicStableScale"] != true),
            template_from: template_from.and_then(|to| to["name"].as_str()).map(Name::new),
        })
    }

    /// Adds to the converted object what the API's format has no field for.
    pub fn finish(&self, object: &mut Object) {
        object.meta_mut().owner = Some(self.owner.clone());
        if let Object::Workload(workload) = object
            && let Strategy::Deployment(deployment) = &mut Arc::make_mut(workload).strategy
        {
            (deployment.keeps_old_pods, deployment.template_from) =
                (self.keeps_old_pods, self.template_from.clone());
        }
    }
}

fn templated(kind: &str, name: &str, spec: &Value) -> (Kind, String, Value) {
    let mut kept = pick(spec, &["replicas", "template", "minReadySeconds", "paused"]);
    // A DeploymentConfig's selector is a plain map, and then the template's labels select.
    if spec["selector"]["matchLabels"].is_object() || spec["selector"]["matchExpressions"].is_array() {
        kept["selector"] = spec["selector"].clone();
    }
    if kept["template"].is_null() {
        let labels = spec["selector"].get("matchLabels").cloned().unwrap_or_else(|| json!({"rollout": name}));
        kept["template"] =
            json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main"}]}});
        kept["selector"].take();
    }
    if kind.ends_with("StatefulSet") {
        ["podManagementPolicy", "volumeClaimTemplates"]
            .into_iter()
            .for_each(|key| kept[key] = spec[key].clone());
        return (Kind::StatefulSet, name.to_owned(), kept);
    }
    if kind.ends_with("DaemonSet") {
        return (Kind::DaemonSet, name.to_owned(), kept);
    }
    let strategy = &spec["strategy"];
    let is_required = |style: &&str| strategy[*style]["antiAffinity"][REQUIRED].is_object();
    if ["canary", "blueGreen"].iter().any(is_required) {
        keep_revisions_apart(&mut kept["template"]);
    }
    let paces = [
        &strategy["canary"],
        &strategy["rollingUpdate"],
        &strategy["rollingParams"],
        &spec["updateStrategy"],
    ];
    let pace = paces
        .into_iter()
        .find(|pace| pace.is_object())
        .map(|pace| pick(pace, &["maxSurge", "maxUnavailable"]));
    kept["strategy"] = if strategy["type"] == "Recreate" {
        json!({"type": "Recreate"})
    } else {
        json!({"rollingUpdate": pace})
    };
    (Kind::Deployment, deployment_name(kind, name).into(), kept)
}

/// A Rollout's `antiAffinity` keeps its new pods off the nodes of its stable ones.
fn keep_revisions_apart(template: &mut Value) {
    let selector = json!({"matchLabels": template["metadata"]["labels"]});
    let term = json!({"topologyKey": well_known::HOSTNAME, "labelSelector": selector, "mismatchLabelKeys": [well_known::TEMPLATE_HASH]});
    let mut place = template;
    for key in ["spec", "affinity", "podAntiAffinity", REQUIRED] {
        if !place.is_object() && !place.is_null() {
            return;
        }
        place = &mut place[key];
    }
    *place = place.as_array().into_iter().flatten().cloned().chain([term]).collect();
}

fn stateful_set(operated: &Operated, resource: &Value, name: &str) -> Value {
    let at = |pointer| resource.pointer(pointer).unwrap_or(&Value::Null);
    let label = |(key, value): &(&str, &str)| ((*key).to_owned(), Value::from(value.replace("{}", name)));
    let mut labels = resource["spec"]["podMetadata"]["labels"].as_object().cloned().unwrap_or_default();
    labels.extend(operated.labels.iter().map(label));
    let mut pod = pick(at(operated.scheduling), &["nodeSelector", "tolerations", "affinity"]);
    for key in ["topologySpreadConstraints", "priorityClassName", "schedulerName"] {
        pod[key] = resource["spec"][key].clone();
    }
    pod["containers"] = json!([{"name": "main", "resources": at(operated.resources)}]);
    // Any field of the spec may change the pods. A snapshot has the digest of all that it left out.
    let digest = resource["spec"].get(OMITTED).cloned().unwrap_or_else(|| spec_digest(&resource["spec"]));
    let template = json!({"metadata": {"labels": labels}, "spec": pod, OMITTED: digest});
    let replicas =
        at(operated.replicas).as_u64().unwrap_or(1).saturating_mul(at("/spec/shards").as_u64().unwrap_or(1));
    json!({"replicas": replicas, "podManagementPolicy": "Parallel", "template": template})
}

/// Of an operator's resource, without the fields that only scale it.
pub(crate) fn spec_digest(spec: &Value) -> Value {
    let mut spec = spec.clone();
    spec.as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|key, _| !["replicas", "instances"].contains(&key.as_str())));
    format!("{:016x}", digest_of(&spec)).into()
}

/// The autoscaler keeps one replica at least. KEDA itself scales to zero, on metrics that no input has.
fn horizontal(spec: &Value) -> Value {
    let metric = |trigger: &Value| {
        let value = &trigger["metadata"]["value"];
        let percent = value.as_str().and_then(|text| text.parse::<u32>().ok());
        let target = match trigger["type"].as_str() {
            Some("cpu" | "memory") if trigger["metricType"] == "AverageValue" => {
                json!({"averageValue": value})
            }
            Some("cpu" | "memory") if percent.is_some() => json!({"averageUtilization": percent}),
            _ => return json!({"type": "External"}),
        };
        json!({"type": "Resource", "resource": {"name": trigger["type"], "target": target}})
    };
    let target = &spec["scaleTargetRef"];
    json!({
        "scaleTargetRef": {"kind": target["kind"].as_str().unwrap_or("Deployment"), "name": target["name"]},
        "minReplicas": spec["minReplicaCount"].as_u64().unwrap_or(0).max(1),
        "maxReplicas": spec["maxReplicaCount"].as_u64().unwrap_or(DEFAULT_MAX_REPLICAS.into()),
        "metrics": spec["triggers"].as_array().into_iter().flatten().map(metric).collect::<Value>(),
        "behavior": spec["advanced"]["horizontalPodAutoscalerConfig"]["behavior"],
    })
}

fn pick(map: &Value, keys: &[&str]) -> Value {
    keys.iter()
        .filter_map(|key| Some(((*key).to_owned(), map.get(key)?.clone())))
        .collect::<Map<_, _>>()
        .into()
}
