//! Nodes.

use holdfast_model::{Effect, Meta, Name, Node, Readiness, Taint};

use super::constraints::EFFECTS;
use super::{condition, witness_conditions};
use crate::field::Field;

pub(super) fn node(meta: Meta, root: Field<'_>) -> Node {
    let spec =
        root.get("spec").knowing("taints unschedulable providerID podCIDR podCIDRs externalID configSource");
    let status = root.get("status");
    witness_conditions(status);
    let reports_readiness =
        status.get("conditions").items().any(|condition| condition.get("type").value == "Ready");
    let readiness = if !reports_readiness || condition(status, "Ready", true).is_some() {
        Readiness::Ready
    } else if condition(status, "Ready", false).is_some() {
        Readiness::NotReady
    } else {
        Readiness::Unknown
    };
    let mut images: Vec<(Name, i64)> = Vec::new();
    for image in status.get("images").items() {
        let bytes = image.get("sizeBytes").int64().unwrap_or(0);
        images.extend(image.get("names").items().filter_map(Field::text).map(|name| (name, bytes)));
    }
    images.sort();
    images.dedup_by(|a, b| a.0 == b.0);
    Node {
        meta,
        unschedulable: spec.get("unschedulable").present().map(Field::flag),
        taints: taints(spec.get("taints")),
        allocatable: status.get("allocatable").present().unwrap_or(status.get("capacity")).resources(),
        readiness,
        images,
    }
}

pub(crate) fn taints(list: Field<'_>) -> Vec<Taint> {
    let taint = |taint: Field<'_>| Taint {
        key: taint.get("key").required_word(),
        value: taint.get("value").word().unwrap_or_default(),
        effect: taint
            .get("effect")
            .required("an effect such as NoSchedule")
            .choice(&EFFECTS)
            .unwrap_or(Effect::NoSchedule),
    };
    list.items().map(taint).collect()
}
