//! The `DisruptionLimit`, whose schema is in `deploy/chart/crds`.

use holdfast_model::{DisruptionLimit, Key, LimitStatus, Meta, SpendingEntry};

use crate::field::Field;

pub(super) fn disruption_limit(meta: Meta, root: Field<'_>) -> DisruptionLimit {
    let (spec, default) = (root.get("spec").only("pods atLeast per paused"), DisruptionLimit::default());
    DisruptionLimit {
        meta,
        pods: spec.get("pods").share().unwrap_or(default.pods),
        at_least: spec.get("atLeast").count().unwrap_or(default.at_least),
        per: spec.get("per").duration().unwrap_or(default.per),
        paused: spec.get("paused").flag(),
        status: status(root.get("status")),
    }
}

fn status(status: Field<'_>) -> LimitStatus {
    if status.get("version").int64().is_some_and(|version| version > DisruptionLimit::STATUS_VERSION) {
        status.get("version").note("a later release of holdfast wrote this status, so it is left alone");
        return LimitStatus { is_from_the_future: true, ..LimitStatus::default() };
    }
    let spend = |field: Field<'_>| {
        let pod = field.get("pod").present().map(|pod| {
            let [namespace, name, uid] = ["namespace", "name", "uid"].map(|key| pod.get(key).required_word());
            (Key::of(namespace, name), uid.into())
        });
        let at = field.get("at").required("a time").time()?;
        Some(SpendingEntry { at, pods: field.get("pods").count()?, pod })
    };
    LimitStatus {
        spending: status.get("spending").items().filter_map(spend).collect(),
        allowed: status.get("allowed").count().unwrap_or(0),
        writer: status.get("writer").text().unwrap_or_default(),
        is_from_the_future: false,
    }
}
