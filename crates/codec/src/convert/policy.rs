//! Priority classes, budgets, limit ranges, quotas and their like.

use holdfast_model::{
    Budget, BudgetRule, BudgetStatus, LimitRange, LimitRangeItem, Meta, Name, PriorityClass, Quota,
    QuotaScope, Resource, RuntimeClass, Selector, SelectorOperator,
};

use super::api_version;
use super::constraints::{selector_or_nothing, test, toleration};
use crate::field::Field;

pub(super) fn may_preempt(holder: Field<'_>) -> Option<bool> {
    holder.get("preemptionPolicy").choice(&[("PreemptLowerPriority", true), ("Never", false)])
}

pub(super) fn priority_class(meta: Meta, root: Field<'_>) -> PriorityClass {
    root.with_known_keys("apiVersion kind metadata value globalDefault description preemptionPolicy");
    let (value, is_default) = (root.get("value").int32().unwrap_or(0), root.get("globalDefault").flag());
    PriorityClass { meta, value, is_default, may_preempt: may_preempt(root).unwrap_or(true) }
}

pub(super) fn runtime_class(meta: Meta, root: Field<'_>) -> RuntimeClass {
    let (scheduling, overhead) = (root.get("scheduling"), root.get("overhead").get("podFixed").resources());
    let node_selector = scheduling.get("nodeSelector").labels();
    RuntimeClass {
        meta,
        overhead,
        node_selector,
        tolerations: scheduling.get("tolerations").list(toleration),
    }
}

pub(super) fn budget(meta: Meta, root: Field<'_>) -> Budget {
    let spec =
        root.get("spec").with_known_keys("selector minAvailable maxUnavailable unhealthyPodEvictionPolicy");
    let status = root.get("status");
    let (least, most) = (spec.get("minAvailable").share(), spec.get("maxUnavailable").share());
    if least.is_some() && most.is_some() {
        spec.get("maxUnavailable").fail("expected minAvailable or maxUnavailable, not both");
    }
    let rule = least.map(BudgetRule::MinAvailable).xor(most.map(BudgetRule::MaxUnavailable));
    let selector = selector_or_nothing(spec.get("selector"));
    let unhealthy =
        spec.get("unhealthyPodEvictionPolicy").choice(&[("IfHealthyBudget", false), ("AlwaysAllow", true)]);
    let count = |key| status.get(key).count().unwrap_or(0);
    // An empty selector has meant every pod only since policy/v1.
    let selects_none = selector.is_empty() && api_version(root) == "policy/v1beta1";
    Budget {
        meta,
        selector: if selects_none { Selector::nothing() } else { selector },
        rule,
        always_evicts_unready: unhealthy.unwrap_or(false),
        status: BudgetStatus {
            current: status.get("observedGeneration").int64()
                >= root.get("metadata").get("generation").int64(),
            allowed: count("disruptionsAllowed"),
            healthy: count("currentHealthy"),
            desired: count("desiredHealthy"),
            expected: count("expectedPods"),
            failure: (super::condition(status, "DisruptionAllowed", false).map(super::reason_and_message))
                .and_then(|detail| (detail.reason == "SyncFailed").then_some(detail.message)),
            disrupted: status.get("disruptedPods").entries().map(|(name, _)| name.into()).collect(),
        },
    }
}

pub(super) fn limit_range(meta: Meta, root: Field<'_>) -> LimitRange {
    let of_type = |wanted: &str| {
        let is_wanted = |item: &Field<'_>| item.get("type").required_word() == wanted;
        root.get("spec").get("limits").items().filter(is_wanted).map(limits).collect()
    };
    LimitRange { meta, containers: of_type("Container"), pods: of_type("Pod") }
}

fn limits(item: Field<'_>) -> LimitRangeItem {
    item.with_known_keys("type min max default defaultRequest maxLimitRequestRatio");
    let ratio = |(name, ratio): (&str, Field<'_>)| Some((Resource::named(name), ratio.quantity()?.millis()));
    let mut limits = LimitRangeItem {
        min: item.get("min").resources(),
        max: item.get("max").resources(),
        default_limits: item.get("default").resources(),
        default_requests: item.get("defaultRequest").resources(),
        max_ratio: item.get("maxLimitRequestRatio").entries().filter_map(ratio).collect(),
    };
    limits.default_limits.fill_from(&limits.max);
    limits.default_requests.fill_from(&limits.default_limits);
    limits.default_requests.fill_from(&limits.min);
    limits
}

pub(super) fn quota(meta: Meta, root: Field<'_>) -> Quota {
    let spec = root.get("spec").with_known_keys("hard scopes scopeSelector");
    let hard = |(name, field): (&str, Field<'_>)| {
        let resource = Resource::named(name.trim_start_matches("requests.").trim_start_matches("limits."));
        Some((Name::from(name), resource.amount_of(field.quantity()?)))
    };
    let plain = spec.get("scopes").items().filter_map(|name| scope(name, SelectorOperator::Exists));
    let selected = spec.get("scopeSelector").get("matchExpressions").items();
    let selected = selected.filter_map(|expression| scope(expression.get("scopeName"), test(expression)));
    let hard = spec.get("hard").entries().filter_map(hard).collect();
    Quota { meta, hard, scopes: plain.chain(selected).collect() }
}

fn scope(name: Field<'_>, test: SelectorOperator) -> Option<QuotaScope> {
    type Make = fn(SelectorOperator) -> QuotaScope;
    const SCOPES: [(&str, Make); 7] = [
        ("Terminating", |_| QuotaScope::Terminating(true)),
        ("NotTerminating", |_| QuotaScope::Terminating(false)),
        ("BestEffort", |_| QuotaScope::BestEffort(true)),
        ("NotBestEffort", |_| QuotaScope::BestEffort(false)),
        ("PriorityClass", QuotaScope::PriorityClass),
        ("CrossNamespacePodAffinity", |_| QuotaScope::CrossNamespaceAffinity),
        ("VolumeAttributesClass", |_| QuotaScope::NotPods),
    ];
    name.choice(&SCOPES).map(|make| make(test))
}
