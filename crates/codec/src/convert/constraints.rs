//! Selectors, affinity, spread constraints and tolerations.

use holdfast_model::{
    Effect, Name, NodeSelector, NodeSelectorTerm, PodAffinity, PodAffinityTerm, Requirement, Selector,
    SelectorOperator, SpreadConstraint, Toleration, Weighted,
};

use crate::field::Field;

pub(super) const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub(super) const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
pub(super) const AFFINITY_FIELDS: &str =
    "requiredDuringSchedulingIgnoredDuringExecution preferredDuringSchedulingIgnoredDuringExecution";

pub(super) fn effect(field: Field<'_>) -> Option<Effect> {
    field.choice(&Effect::ALL.iter().map(|effect| (effect.name(), *effect)).collect::<Vec<_>>())
}

pub(super) fn test(expression: Field<'_>) -> SelectorOperator {
    type Make = fn(Vec<Name>) -> SelectorOperator;
    // A bound that is no number passes the API's validation, and then matches nothing.
    const NOTHING: SelectorOperator = SelectorOperator::In(Vec::new());
    const OPERATORS: [(&str, Make); 6] = [
        ("In", SelectorOperator::In),
        ("NotIn", SelectorOperator::NotIn),
        ("Exists", |_| SelectorOperator::Exists),
        ("DoesNotExist", |_| SelectorOperator::DoesNotExist),
        ("Gt", |values| values.concat().parse().map_or(NOTHING, SelectorOperator::GreaterThan)),
        ("Lt", |values| values.concat().parse().map_or(NOTHING, SelectorOperator::LessThan)),
    ];
    let make = expression.get("operator").required("an operator such as In").choice(&OPERATORS);
    make.map_or(NOTHING, |make| make(expression.get("values").words()))
}

fn requirements(expressions: Field<'_>) -> impl Iterator<Item = Requirement> {
    expressions.items().map(|expression| {
        expression.with_known_keys("key operator values");
        Requirement { key: expression.get("key").required_word(), test: test(expression) }
    })
}

pub(super) fn selector(field: Field<'_>) -> Option<Selector> {
    // Read as empty, a selector with a misplaced key would match every pod.
    let labels = field.present()?.only("matchLabels matchExpressions").get("matchLabels").labels();
    Some(Selector::of_labels(&labels).and(requirements(field.get("matchExpressions"))))
}

pub(super) fn selector_or_nothing(field: Field<'_>) -> Selector {
    selector(field).unwrap_or_else(Selector::nothing)
}

pub(super) fn node_term(term: Field<'_>) -> NodeSelectorTerm {
    term.with_known_keys("matchExpressions matchFields");
    let name_test = |expression: Field<'_>| {
        expression.get("key").choice(&[("metadata.name", ())]);
        test(expression)
    };
    let labels = requirements(term.get("matchExpressions")).collect();
    NodeSelectorTerm { labels, name: term.get("matchFields").list(name_test) }
}

pub(super) fn node_selector(field: Field<'_>) -> Option<NodeSelector> {
    let terms = field.present()?.get("nodeSelectorTerms").required("a list of terms");
    Some(NodeSelector(terms.items().map(node_term).collect()))
}

pub(super) fn weighted<T>(list: Field<'_>, key: &'static str, term: fn(Field<'_>) -> T) -> Vec<Weighted<T>> {
    list.list(|item| Weighted {
        weight: item.get("weight").required("a weight from 1 to 100").integer_in(1, 100).unwrap_or(0),
        term: term(item.get(key).required("a term")),
    })
}

pub(super) fn pod_rules(field: Field<'_>) -> PodAffinity {
    let required = field.with_known_keys(AFFINITY_FIELDS).get(REQUIRED).list(pod_term);
    PodAffinity { required, preferred: weighted(field.get(PREFERRED), "podAffinityTerm", pod_term) }
}

fn pod_term(term: Field<'_>) -> PodAffinityTerm {
    term.with_known_keys(
        "labelSelector topologyKey namespaces namespaceSelector matchLabelKeys mismatchLabelKeys",
    );
    PodAffinityTerm {
        selector: selector_or_nothing(term.get("labelSelector")),
        namespaces: term.get("namespaces").words(),
        namespace_selector: selector(term.get("namespaceSelector")),
        topology_key: term.get("topologyKey").required_word(),
        match_label_keys: term.get("matchLabelKeys").words(),
        mismatch_label_keys: term.get("mismatchLabelKeys").words(),
    }
}

pub(super) fn spread(field: Field<'_>) -> SpreadConstraint {
    field.with_known_keys(
        "maxSkew topologyKey whenUnsatisfiable labelSelector minDomains matchLabelKeys nodeAffinityPolicy nodeTaintsPolicy",
    );
    let honours = |key| field.get(key).choice(&[("Honor", true), ("Ignore", false)]);
    let action = field.get("whenUnsatisfiable").required("DoNotSchedule or ScheduleAnyway");
    SpreadConstraint {
        topology_key: field.get("topologyKey").required_word(),
        max_skew: field.get("maxSkew").required("1 or more").integer_in(1, i32::MAX.into()).unwrap_or(1),
        hard: action.choice(&[("DoNotSchedule", true), ("ScheduleAnyway", false)]).unwrap_or(true),
        selector: selector_or_nothing(field.get("labelSelector")),
        match_label_keys: field.get("matchLabelKeys").words(),
        min_domains: field.get("minDomains").count().unwrap_or(1),
        honours_node_rules: honours("nodeAffinityPolicy").unwrap_or(true),
        honours_taints: honours("nodeTaintsPolicy").unwrap_or(false),
    }
}

pub(super) fn toleration(field: Field<'_>) -> Toleration {
    let operator = field.with_known_keys("key operator value effect tolerationSeconds").get("operator");
    // An operator from a later Kubernetes is read in the pod's favour, so that it evicts nothing.
    let any_value =
        operator.choice(&[("Equal", false), ("Exists", true)]).unwrap_or(operator.word().is_some());
    Toleration {
        key: field.get("key").word().unwrap_or_default(),
        value: (!any_value).then(|| field.get("value").word().unwrap_or_default()),
        effect: effect(field.get("effect")),
        seconds: field.get("tolerationSeconds").int64(),
    }
}
