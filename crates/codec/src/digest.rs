//! The digest that says whether two pod templates differ.

use holdfast_model::{Quantity, digest, well_known};
use serde_json::{Map, Value};

/// What the API server fills in, as JSON. A manifest and its dump differ in these, and are the same.
const DEFAULTS: [(&str, &str); 16] = [
    ("apiVersion", "\"v1\""),
    ("defaultMode", "420"),
    ("divisor", "\"0\""),
    ("dnsPolicy", "\"ClusterFirst\""),
    ("failureThreshold", "3"),
    ("hostNetwork", "false"),
    ("initialDelaySeconds", "0"),
    ("periodSeconds", "10"),
    ("protocol", "\"TCP\""),
    ("schedulerName", "\"default-scheduler\""),
    ("scheme", "\"HTTP\""),
    ("successThreshold", "1"),
    ("terminationGracePeriodSeconds", "30"),
    ("terminationMessagePath", "\"/dev/termination-log\""),
    ("terminationMessagePolicy", "\"File\""),
    ("timeoutSeconds", "1"),
];

/// The snapshot field that holds the XOR of a template's digests with and without the omitted fields. It is a
/// difference, and not the digest itself, so that an edit of the remaining fields still counts as a change.
pub(crate) const OMITTED: &str = "omittedDigest";

pub(crate) fn digest_of(template: &Value) -> u64 {
    let mut normalised = template.clone();
    normalised.as_object_mut().map(|fields| fields.remove(OMITTED));
    normalise(&mut normalised);
    digest(normalised.to_string().as_bytes())
}

/// Takes out defaults and empty values, and writes quantities one way.
fn normalise(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(normalise),
        Value::Object(map) => {
            drop_derived(map);
            for (key, child) in map.iter_mut() {
                let has_amounts = key == "requests" || key == "limits";
                match child.as_object_mut() {
                    Some(amounts) if has_amounts => amounts.values_mut().for_each(normalise_quantity),
                    _ => normalise(child),
                }
            }
            map.retain(|key, child| is_significant(key, child));
        }
        _ => {}
    }
}

/// Fields whose default depends on their neighbours, the label that a Deployment adds, and the mark of a restart.
fn drop_derived(map: &mut Map<String, Value>) {
    map.remove(well_known::TEMPLATE_HASH);
    map.remove(well_known::RESTARTED_AT);
    if let Some(account) = map.remove("serviceAccount") {
        map.entry("serviceAccountName").or_insert(account);
    }
    if map.contains_key("containers") && map.get("restartPolicy").is_some_and(|policy| policy == "Always") {
        map.remove("restartPolicy");
    }
    let is_latest = |image: &str| image.ends_with(":latest") || !has_tag(image);
    let image = map.get("image").and_then(Value::as_str);
    let default = image.map(|image| if is_latest(image) { "Always" } else { "IfNotPresent" });
    if map.get("imagePullPolicy").zip(default).is_some_and(|(policy, default)| policy == default) {
        map.remove("imagePullPolicy");
    }
}

fn normalise_quantity(value: &mut Value) {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    if let Ok(quantity) = text.parse::<Quantity>() {
        *value = format!("{}/{}", quantity.units(), quantity.millis()).into();
    }
}

fn is_significant(key: &str, value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) if text.is_empty() => false,
        Value::Array(items) => !items.is_empty(),
        // An empty label selector matches everything, and an absent one nothing.
        Value::Object(map) => !map.is_empty() || matches!(key, "labelSelector" | "namespaceSelector"),
        _ => !DEFAULTS.iter().any(|(name, default)| *name == key && *default == value.to_string().as_str()),
    }
}

/// A colon before the last slash is that of a registry's port.
pub(crate) fn has_tag(image: &str) -> bool {
    image.rfind(':') > image.rfind('/')
}
