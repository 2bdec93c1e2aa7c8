//! Parses an API object without the bulky parts that nothing reads.

use std::borrow::{Borrow, Cow};
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::allowlist::Rule::{self, Bulky};
use crate::allowlist::table;

/// An API object without the fields that conversion ignores, so it converts as the whole object would. It can be parsed
/// out of a list page or a watch event in the same pass. Skipped fields may nest to any depth.
#[derive(Debug, Default)]
pub struct TrimmedJson(pub Value);

impl TrimmedJson {
    pub fn version(&self) -> Option<&str> {
        self.0["metadata"]["resourceVersion"].as_str().filter(|version| !version.is_empty())
    }
}

impl Borrow<Value> for TrimmedJson {
    fn borrow(&self) -> &Value {
        &self.0
    }
}

impl<'de> Deserialize<'de> for TrimmedJson {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        OBJECT.deserialize(deserializer).map(Self)
    }
}

/// What to leave out of a map, or of each map in a list.
#[derive(Clone, Copy)]
struct Omissions {
    /// Only the `Bulky` ones count.
    rules: &'static [Rule],
    within: &'static [(&'static str, Omissions)],
    has_managed_fields: bool,
}

const fn without(rules: &'static [Rule]) -> Omissions {
    Omissions { rules, ..within(&[]) }
}

const fn within(within: &'static [(&'static str, Omissions)]) -> Omissions {
    Omissions { rules: &[], within, has_managed_fields: false }
}

const CONTAINER: Omissions = without(table::CONTAINER);
const CONTAINER_STATUS: Omissions = without(table::CONTAINER_STATUS);
/// The source itself stays, because a volume without one is an `emptyDir`.
const VOLUME: Omissions = within(&[("projected", without(&[Bulky(&["sources", "defaultMode"])]))]);
const LAST_APPLIED: Omissions = without(&[Bulky(&["kubectl.kubernetes.io/last-applied-configuration"])]);
const METADATA: Omissions =
    Omissions { has_managed_fields: true, ..within(&[("annotations", LAST_APPLIED)]) };
const SPEC: Omissions =
    within(&[("containers", CONTAINER), ("initContainers", CONTAINER), ("volumes", VOLUME)]);
const STATUS: Omissions = Omissions {
    rules: table::POD_STATUS,
    ..within(&[("containerStatuses", CONTAINER_STATUS), ("initContainerStatuses", CONTAINER_STATUS)])
};
/// No path leads into a pod template, whose digest covers every field.
const OBJECT: Omissions = within(&[("metadata", METADATA), ("spec", SPEC), ("status", STATUS)]);

/// A string that borrows from the input where it can.
#[derive(Deserialize, Serialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// An entry of `managedFields`, as far as it tells who wrote a node's taints, and when.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct ManagedFieldsEntry<'a> {
    #[serde(borrow)]
    manager: Option<Text<'a>>,
    #[serde(borrow)]
    time: Option<Text<'a>>,
    #[serde(rename = "fieldsV1")]
    fields: Option<ManagedFields>,
}

#[derive(Default, Deserialize, Serialize)]
struct ManagedFields {
    #[serde(default, rename = "f:spec")]
    spec: ManagedSpec,
}

#[derive(Default, Deserialize, Serialize)]
struct ManagedSpec {
    #[serde(rename = "f:taints")]
    taints: Option<ManagedTaints>,
}

#[derive(Deserialize, Serialize)]
struct ManagedTaints {}

impl<'de> DeserializeSeed<'de> for Omissions {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

/// Keeps a scalar that stands where a map is expected, so that conversion can report it.
macro_rules! keep_scalars {
    ($($visit:ident: $type:ty),*) => {$(
        fn $visit<E>(self, scalar: $type) -> Result<Value, E> {
            Ok(scalar.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Omissions {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    keep_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| list.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut kept = Map::new();
        while let Some(Text(key)) = map.next_key()? {
            if self.rules.iter().any(|rule| matches!(rule, Bulky(keys) if keys.contains(&&*key))) {
                map.next_value::<IgnoredAny>()?;
            } else if self.has_managed_fields && key == "managedFields" {
                let mut entries: Vec<ManagedFieldsEntry> = map.next_value::<Option<_>>()?.unwrap_or_default();
                entries
                    .retain(|entry| entry.fields.as_ref().is_some_and(|fields| fields.spec.taints.is_some()));
                kept.extend((!entries.is_empty()).then(|| (key.into_owned(), serde_json::json!(entries))));
            } else if let Some((_, omissions)) = self.within.iter().find(|(name, _)| *name == key) {
                kept.insert(key.into_owned(), map.next_value_seed(*omissions)?);
            } else {
                kept.insert(key.into_owned(), map.next_value()?);
            }
        }
        Ok(kept.into())
    }
}

#[cfg(test)]
mod tests {
    use holdfast_model::Kind;
    use serde_json::{Value, json};

    use super::TrimmedJson;
    use crate::from_api;

    fn trimmed(text: impl ToString) -> Value {
        serde_json::from_str::<TrimmedJson>(&text.to_string()).unwrap().0
    }

    #[test]
    fn only_a_pods_own_bulk_is_left_out() {
        let spec =
            json!({"nodeSelector": {"env": "prod"}, "containers": [{"name": "a", "env": [{"name": "X"}]}]});
        let kept = json!({"nodeSelector": {"env": "prod"}, "containers": [{"name": "a"}]});
        assert_eq!(trimmed(json!({"spec": spec})), json!({"spec": kept}));
        for whole in [
            json!({"spec": {"template": {"spec": spec}}}),
            json!({"spec": {"containers": 3, "volumes": null}}),
            json!({"metadata": {"annotations": {"managedFields": "none"}}}),
            json!("text"),
        ] {
            assert_eq!(trimmed(&whole), whole);
        }
    }

    #[test]
    fn a_token_volume_is_not_taken_for_local_storage() {
        let token =
            json!({"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "t"}}]}});
        let pod =
            json!({"metadata": {"name": "a"}, "spec": {"containers": [{"name": "a"}], "volumes": [token]}});
        assert_eq!(from_api(Kind::Pod, &trimmed(&pod)), from_api(Kind::Pod, &pod));
    }

    #[test]
    fn of_managed_fields_only_the_writer_of_taints_is_kept() {
        let entry = |manager: &str, field: &str| json!({"manager": manager, "time": "2026-01-01T00:00:00Z", "fieldsV1": {"f:spec": {field: {}}}});
        let written = |entry: Value| {
            let node = trimmed(json!({"metadata": {"name": "a", "managedFields": [entry]}}));
            let holdfast_model::Object::Node(node) = from_api(Kind::Node, &node).0 else {
                panic!("not a node")
            };
            node.taints_written
        };
        assert_eq!(written(entry("kubectl-taint", "f:taints")), crate::parse_rfc3339("2026-01-01T00:00:00Z"));
        assert_eq!(written(entry("kubectl", "f:unschedulable")), None);
        assert_eq!(written(entry("holdfast-node-lifecycle", "f:taints")), None);
    }

    #[test]
    fn managed_fields_may_nest_to_any_depth() {
        let fields = format!("{}0{}", r#"{"f:a":"#.repeat(100_000), "}".repeat(100_000));
        let object = format!(r#"{{"metadata": {{"managedFields": [{fields}], "name": "a"}}}}"#);
        assert_eq!(trimmed(object), json!({"metadata": {"name": "a"}}));
    }
}
