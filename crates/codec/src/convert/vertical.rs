//! The VerticalPodAutoscaler.

use holdfast_model::vertical::{
    ContainerPolicy, EvictionRequirement, Recommendation, TargetRef, UpdateMode, VerticalAutoscaler,
    VerticalCondition, VerticalStatus,
};
use holdfast_model::{Meta, Resource};

use super::{last_transition, reason_and_message};
use crate::field::Field;

const MODES: [(&str, UpdateMode); 6] = [
    ("Off", UpdateMode::Off),
    ("Initial", UpdateMode::Initial),
    ("Recreate", UpdateMode::Recreate),
    ("Auto", UpdateMode::Recreate),
    ("InPlaceOrRecreate", UpdateMode::InPlaceOrRecreate),
    ("InPlace", UpdateMode::InPlace),
];

const POLICY_FIELDS: &str = "containerName mode minAllowed maxAllowed controlledResources controlledValues";
const POLICY_ALPHA_FIELDS: &str = "startupBoost oomBumpUpRatio oomMinBumpUp memoryAggregationIntervalSeconds memoryAggregationIntervalCount";

pub(super) fn vertical(meta: Meta, root: Field<'_>) -> VerticalAutoscaler {
    let spec = root.get("spec");
    check_fields(spec, "targetRef recommenders updatePolicy resourcePolicy", "startupBoost");
    let update = spec.get("updatePolicy");
    check_fields(update, "updateMode minReplicas evictionRequirements", "evictAfterOOMSeconds");
    let policies = spec.get("resourcePolicy").with_known_keys("containerPolicies").get("containerPolicies");
    VerticalAutoscaler {
        meta,
        generation: root.get("metadata").get("generation").int64().unwrap_or(0),
        target: target(spec.get("targetRef")),
        recommenders: spec.get("recommenders").list(|recommender| recommender.get("name").required_word()),
        mode: update.get("updateMode").choice(&MODES).unwrap_or_default(),
        min_replicas: update.get("minReplicas").count(),
        eviction_requirements: update.get("evictionRequirements").items().filter_map(requirement).collect(),
        policies: policies.items().map(policy).collect(),
        problem: None,
        status: status(root),
    }
}

/// Notes the `unimplemented` fields of a map, and those that are unknown. Both lists are separated by spaces.
fn check_fields<'a>(map: Field<'a>, fields: &str, unimplemented: &'a str) {
    for field in unimplemented.split(' ').filter_map(|key| map.get(key).present()) {
        field.note("this is not implemented, and is ignored");
    }
    map.with_known_keys(&format!("{fields} {unimplemented}"));
}

pub(super) fn target(reference: Field<'_>) -> Option<TargetRef> {
    reference.with_known_keys("apiVersion kind name");
    Some(TargetRef { kind: reference.get("kind").word()?, name: reference.get("name").word()? })
}

fn resource_names(list: Field<'_>) -> Vec<Resource> {
    list.words().iter().map(|name| Resource::named(name)).collect()
}

fn requirement(field: Field<'_>) -> Option<EvictionRequirement> {
    let change = field.with_known_keys("resources changeRequirement").get("changeRequirement");
    let is_growth = change
        .choice(&[("TargetHigherThanRequests", true), ("TargetLowerThanRequests", false)])
        .or_else(|| change.reject("expected TargetHigherThanRequests or TargetLowerThanRequests"))?;
    Some(EvictionRequirement { resources: resource_names(field.get("resources")), is_growth })
}

fn policy(field: Field<'_>) -> ContainerPolicy {
    check_fields(field, POLICY_FIELDS, POLICY_ALPHA_FIELDS);
    let values = [("RequestsAndLimits", true), ("RequestsOnly", false)];
    ContainerPolicy {
        container: field.get("containerName").required_word(),
        is_off: field.get("mode").choice(&[("Auto", false), ("Off", true)]).unwrap_or(false),
        min: field.get("minAllowed").resources(),
        max: field.get("maxAllowed").resources(),
        controlled: field.get("controlledResources").present().map(resource_names),
        scales_limits: field.get("controlledValues").choice(&values).unwrap_or(true),
    }
}

/// An unreadable status counts as empty. It does not invalidate the spec, and will be overwritten.
fn status(root: Field<'_>) -> VerticalStatus {
    let recommendation = |field: Field<'_>| Recommendation {
        container: field.get("containerName").word().unwrap_or_default(),
        lower: field.get("lowerBound").resources(),
        target: field.get("target").resources(),
        upper: field.get("upperBound").resources(),
        uncapped: field.get("uncappedTarget").resources(),
    };
    let condition = |field: Field<'_>| VerticalCondition {
        kind: field.get("type").required_word(),
        is_true: field.get("status").text().is_some_and(|status| status.eq_ignore_ascii_case("True")),
        detail: reason_and_message(field),
        since: last_transition(field),
    };
    let read = root.get("status").apart(|status| {
        let recommendations = status.get("recommendation").get("containerRecommendations");
        let observed_generation = status.get("observedGeneration").int64().unwrap_or(0);
        let recommendations = recommendations.list(recommendation);
        VerticalStatus {
            observed_generation,
            recommendations,
            conditions: status.get("conditions").list(condition),
        }
    });
    read.inspect_err(|why| root.note(format!("the status is ignored, because of {why}"))).unwrap_or_default()
}
