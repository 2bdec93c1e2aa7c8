//! The NodeClaims that holdfast creates.

use holdfast_model::karpenter::{ClaimSpec, NodeClaim};
use holdfast_model::{Kind, Name, Requirement, Resources, SelectorOperator};
use serde_json::{Value, json};

use super::parts::{labels, of_kind, taints};

/// `requests` are what the node is to hold.
pub(super) fn node_claim(
    NodeClaim { meta, annotations, spec, .. }: &NodeClaim,
    requests: &Resources,
) -> Value {
    let ClaimSpec { requirements, node_class, expire_after, termination_grace, .. } = &**spec;
    let owners = meta
        .owner
        .iter()
        .map(|pool| of_kind(Kind::NodePool, json!({"name": pool.name.as_str(), "uid": pool.uid})));
    let seconds = |duration: std::time::Duration| format!("{}s", duration.as_secs());
    let requests = requests.iter().map(|(resource, amount)| (resource.name(), resource.format(amount)));
    let mut spec = json!({
        "requirements": requirements.requirements().iter().map(requirement).collect::<Value>(),
        "resources": {"requests": requests.collect::<Value>()},
        "taints": taints(&spec.taints),
        "startupTaints": taints(&spec.startup_taints),
        "nodeClassRef": {"group": node_class.group, "kind": node_class.kind, "name": node_class.name},
        "expireAfter": expire_after.map_or("Never".to_owned(), seconds),
    });
    if let Some(grace) = termination_grace {
        spec["terminationGracePeriod"] = seconds(*grace).into();
    }
    let metadata = json!({
        "name": meta.name(),
        "labels": labels(&meta.labels),
        "annotations": labels(annotations),
        "ownerReferences": owners.collect::<Value>(),
    });
    of_kind(Kind::NodeClaim, json!({"metadata": metadata, "spec": spec}))
}

fn requirement(Requirement { key, test }: &Requirement) -> Value {
    let number = |bound: i64| vec![Name::from(bound.to_string())];
    let (operator, values) = match test {
        SelectorOperator::In(values) => ("In", values.clone()),
        SelectorOperator::NotIn(values) => ("NotIn", values.clone()),
        // Karpenter takes no negative bound.
        SelectorOperator::Exists | SelectorOperator::GreaterThan(..0) => ("Exists", Vec::new()),
        SelectorOperator::DoesNotExist => ("DoesNotExist", Vec::new()),
        SelectorOperator::GreaterThan(bound) => ("Gt", number(*bound)),
        SelectorOperator::LessThan(bound) => ("Lt", number(*bound)),
    };
    json!({"key": key, "operator": operator, "values": values})
}
