//! Finds a `DeschedulerPolicy`: a document of its own, or text in a ConfigMap.
//!
//! Either way it becomes a ConfigMap, which steps can apply and delete like any other object.

use std::sync::Arc;

use holdfast_codec::convert::config_map::from_yaml;
use holdfast_codec::convert::descheduler::policy;
use holdfast_codec::field::{Field, Log};
use holdfast_model::autoscaler::ConfigMap;
use holdfast_model::descheduler::DeschedulerPolicy;
use holdfast_model::{Key, Meta, well_known};
use serde_json::Value;

use crate::components::descheduler_policy_key;

/// Wraps a policy in a ConfigMap, with the name that the descheduler's own manifests use.
pub(crate) fn wrapped(root: Field<'_>) -> ConfigMap {
    let meta = Meta::named(Key::new(well_known::SYSTEM_NAMESPACE, "descheduler-policy-configmap"));
    ConfigMap { meta, descheduler: policy(root).map(Arc::new), ..ConfigMap::default() }
}

/// A faulty policy in a dump is left out, as its descheduler would not start. In a manifest it is refused.
pub(super) fn embedded(root: Field<'_>, is_dumped: bool) -> Option<Arc<DeschedulerPolicy>> {
    let entry = root.get("data").get(descheduler_policy_key(root.value)?);
    let log = Log::default();
    let read = from_yaml::<Value>(entry.value.as_str()?).and_then(|value| {
        let policy = policy(Field::root(&value, &log));
        log.problem.get().map_or(Ok(policy), |problem| Err(problem.to_string()))
    });
    match &read {
        Ok(_) => log.notes.take().into_iter().for_each(|note| root.note(note)),
        Err(why) if is_dumped => entry.note(format!("this descheduler is left out, because of {why}")),
        Err(problem) => entry.fail(problem),
    }
    read.ok()?.map(Arc::new)
}
