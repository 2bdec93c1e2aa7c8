//! The HorizontalPodAutoscaler of `autoscaling/v1`, `v2beta1`, `v2beta2` and `v2`.

use std::time::Duration;

use holdfast_model::horizontal::{
    Behavior, HorizontalAutoscaler, MetricGoal, ResourceMetric, ScalingPolicy, ScalingRules, ScalingStep,
    SelectPolicy,
};
use holdfast_model::{Meta, Name, Resource};
use serde_json::Value;

use super::vertical::target;
use super::{annotation_text, api_version};
use crate::field::{Field, Log};

/// Where the older versions keep, as JSON, what they have no field for.
const OTHER_METRICS: &str = "autoscaling.alpha.kubernetes.io/metrics";
const BEHAVIOR: &str = "autoscaling.alpha.kubernetes.io/behavior";

const DEFAULT_CPU_PERCENT: u32 = 80;
const MAX_INT32: i64 = i32::MAX as i64;

pub(super) fn horizontal(meta: Meta, root: Field<'_>) -> HorizontalAutoscaler {
    let spec = root.get("spec");
    spec.with_known_keys(
        "scaleTargetRef minReplicas maxReplicas metrics behavior targetCPUUtilizationPercentage",
    );
    // The API server ignores an annotation that it cannot read.
    let ignored = Log::default();
    let annotated_metrics = annotated(root, OTHER_METRICS, &["autoscaling/v1"]);
    let annotated_behavior = annotated(root, BEHAVIOR, &["autoscaling/v1", "autoscaling/v2beta1"]);

    let written: Vec<_> =
        spec.get("metrics").items().chain(Field::root(&annotated_metrics, &ignored).items()).collect();
    let cpu_percent = (spec.get("targetCPUUtilizationPercentage").integer_in(1, MAX_INT32))
        .or(written.is_empty().then_some(DEFAULT_CPU_PERCENT));
    let cpu_goal = cpu_percent.map(MetricGoal::Utilisation);
    let cpu = cpu_goal.map(|goal| ResourceMetric { resource: Resource::Cpu, container: None, goal });
    let (mut metrics, mut other_metrics) = (Vec::from_iter(cpu), Vec::new());
    for metric in written {
        match metric.get("resource").present().or_else(|| metric.get("containerResource").present()) {
            Some(source) => metrics.extend(resource_metric(source)),
            None => other_metrics.push(metric.get("type").word().unwrap_or(Name::new_static("unknown"))),
        }
    }

    let min_replicas = spec.get("minReplicas").count().unwrap_or(1);
    let max_replicas = spec.get("maxReplicas").count().filter(|most| *most >= min_replicas.max(1));
    if max_replicas.is_none() {
        root.note("it scales nothing, because the API would refuse a maxReplicas that is missing or below minReplicas");
    }
    let old_behavior = Field::root(&annotated_behavior, &ignored).present();
    HorizontalAutoscaler {
        meta,
        target: target(spec.get("scaleTargetRef")),
        min_replicas,
        max_replicas: max_replicas.unwrap_or(0),
        metrics,
        other_metrics,
        behavior: spec.get("behavior").present().or(old_behavior).map(behavior),
    }
}

/// Null unless the object is of one of the `versions`.
fn annotated(root: Field<'_>, key: &str, versions: &[&str]) -> Value {
    let (text, applies) = (annotation_text(root, key), versions.contains(&api_version(root)));
    let parsed = if applies { text.and_then(|text| serde_json::from_str(text).ok()) } else { None };
    parsed.map_or(Value::Null, with_lower_initials)
}

/// The annotation for `behavior` spells its keys as Go does: `ScaleUp`.
fn with_lower_initials(value: Value) -> Value {
    let lowered = |(mut key, value): (String, Value)| {
        key.get_mut(..1).into_iter().for_each(str::make_ascii_lowercase);
        (key, with_lower_initials(value))
    };
    match value {
        Value::Array(items) => items.into_iter().map(with_lower_initials).collect(),
        Value::Object(entries) => entries.into_iter().map(lowered).collect(),
        scalar => scalar,
    }
}

fn resource_metric(source: Field<'_>) -> Option<ResourceMetric> {
    let resource = Resource::named(&source.get("name").required_word());
    let either = |new, old| source.get("target").get(new).present().or(source.get(old).present());
    let goal = if let Some(value) = either("averageValue", "targetAverageValue") {
        let amount = resource.amount_of(value.quantity()?);
        if amount > 0 { Some(MetricGoal::AverageValue(amount)) } else { value.reject("expected more than 0") }
    } else if let Some(percent) = either("averageUtilization", "targetAverageUtilization") {
        percent.integer_in(1, MAX_INT32).map(MetricGoal::Utilisation)
    } else {
        source.get("target").reject("expected averageUtilization or averageValue")
    }?;
    Some(ResourceMetric { resource, container: source.get("container").word(), goal })
}

fn behavior(field: Field<'_>) -> Behavior {
    let Behavior { up, down } = Behavior::default();
    field.with_known_keys("scaleUp scaleDown");
    Behavior { up: rules(field.get("scaleUp"), up), down: rules(field.get("scaleDown"), down) }
}

fn rules(field: Field<'_>, defaults: ScalingRules) -> ScalingRules {
    field.with_known_keys("stabilizationWindowSeconds selectPolicy policies tolerance");
    let choices =
        [("Max", SelectPolicy::Max), ("Min", SelectPolicy::Min), ("Disabled", SelectPolicy::Disabled)];
    let window = field.get("stabilizationWindowSeconds").integer_in(0, 3600).map(Duration::from_secs);
    let policies: Vec<_> = field.get("policies").items().filter_map(policy).collect();
    ScalingRules {
        stabilisation: window.or(defaults.stabilisation),
        select: field.get("selectPolicy").choice(&choices).unwrap_or(defaults.select),
        policies: if policies.is_empty() { defaults.policies } else { policies },
        tolerance_millis: field.get("tolerance").quantity().map(|tolerance| tolerance.millis()),
    }
}

fn policy(field: Field<'_>) -> Option<ScalingPolicy> {
    field.with_known_keys("type value periodSeconds");
    let value = field.get("value").required("a whole number").integer_in(1, MAX_INT32)?;
    let steps = [("Pods", ScalingStep::Pods(value)), ("Percent", ScalingStep::Percent(value))];
    let seconds = field.get("periodSeconds").required("a number of seconds").integer_in(1, 1800)?;
    let step = field.get("type").required("Pods or Percent").choice(&steps)?;
    Some(ScalingPolicy { step, period: Duration::from_secs(seconds) })
}
