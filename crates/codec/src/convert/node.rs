//! Nodes, and the leases that are their heartbeats.

use holdfast_model::autoscaler::NodeNote;
use holdfast_model::karpenter::DoNotDisrupt;
use holdfast_model::{
    ConditionStatus, Effect, Lease, Meta, Name, Node, NodeCondition, NodeConditionType, OutageHistory,
    SlowStartCondition, Taint, Time, well_known,
};

use super::constraints::effect;
use super::{condition, hints, last_transition, observe_condition_times, reason_and_message};
use crate::field::Field;

pub(super) fn node(meta: Meta, root: Field<'_>) -> Node {
    let (spec, status) = (root.get("spec"), root.get("status"));
    spec.with_known_keys("taints unschedulable providerID podCIDR podCIDRs externalID configSource");
    observe_condition_times(status);
    let mut images: Vec<(Name, i64)> = Vec::new();
    for image in status.get("images").items() {
        let bytes = image.get("sizeBytes").int64().unwrap_or(0);
        images.extend(image.get("names").items().filter_map(Field::text).map(|name| (name, bytes)));
    }
    images.sort();
    images.dedup_by(|a, b| a.0 == b.0);
    images.shrink_to_fit();
    let stored = |key: &str| root.value["metadata"]["annotations"][key].as_str();
    let (note, outage) = (stored(NodeNote::ANNOTATION), stored(OutageHistory::ANNOTATION));
    let slow_starts =
        |field| SlowStartCondition { detail: reason_and_message(field), since: last_transition(field) };
    Node {
        meta,
        unschedulable: spec.get("unschedulable").present().map(Field::flag),
        is_malformed: false,
        taints: taints(spec.get("taints")),
        taints_written: taints_written(root),
        allocatable: status.get("allocatable").present().unwrap_or(status.get("capacity")).resources(),
        capacity: status.get("capacity").resources(),
        provider_id: spec.get("providerID").text().filter(|id| !id.is_empty()),
        conditions: NodeConditionType::ALL.into_iter().filter_map(|of| node_condition(status, of)).collect(),
        eviction_hold: condition(status, well_known::EVICTION_HELD, true).map(reason_and_message),
        slow_starts: condition(status, well_known::SLOW_STARTS, true).map(slow_starts),
        is_scale_down_disabled: hints::is_scale_down_disabled(root),
        do_not_disrupt: hints::do_not_disrupt(root) == Some(DoNotDisrupt::Always),
        delays_deletion: hints::delays_deletion(root),
        note: note.and_then(|text| NodeNote::read(text).ok()).map(Into::into),
        outage_history: outage.and_then(|text| OutageHistory::read(text).ok()).map(Into::into),
        images,
    }
}

/// The list of taints is one field, so whoever changed it last owns it. An entry's time is that of its manager's last
/// change.
fn taints_written(root: Field<'_>) -> Option<Time> {
    let entries = root.value["metadata"]["managedFields"].as_array()?.iter();
    let owners = entries.filter(|entry| entry["fieldsV1"]["f:spec"]["f:taints"].is_object());
    let others = owners.filter(|entry| entry["manager"] != well_known::LIFECYCLE_MANAGER);
    others.filter_map(|entry| crate::parse_rfc3339(entry["time"].as_str()?)).min()
}

fn node_condition(node_status: Field<'_>, condition_type: NodeConditionType) -> Option<NodeCondition> {
    let mut conditions = node_status.get("conditions").items();
    let field = conditions.find(|entry| entry.get("type").value == condition_type.name())?;
    let written = field.get("status").text().unwrap_or_default();
    let status = ConditionStatus::ALL.into_iter().find(|status| status.name().eq_ignore_ascii_case(&written));
    Some(NodeCondition {
        condition_type,
        status: status.unwrap_or(ConditionStatus::Unknown),
        detail: reason_and_message(field),
        since: last_transition(field),
        posted: field.get("lastHeartbeatTime").time(),
    })
}

pub fn taints(list: Field<'_>) -> Vec<Taint> {
    list.list(|taint| Taint {
        key: taint.with_known_keys("key value effect timeAdded").get("key").required_word(),
        value: taint.get("value").word().unwrap_or_default(),
        effect: effect(taint.get("effect").required("an effect such as NoSchedule"))
            .unwrap_or(Effect::NoSchedule),
        added: taint.get("timeAdded").time(),
    })
}

pub(super) fn lease(meta: Meta, root: Field<'_>) -> Lease {
    Lease { meta, renewed: root.get("spec").get("renewTime").deadline(), is_steady: false }
}
