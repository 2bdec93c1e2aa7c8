//! Parses an object without the bulky parts of a pod that nothing reads.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// What to leave out of a map, or of each map in a list.
#[derive(Clone, Copy)]
struct Omissions {
    keys: &'static [&'static str],
    within: &'static [(&'static str, Omissions)],
}

const fn without(keys: &'static [&'static str]) -> Omissions {
    Omissions { keys, within: &[] }
}

const CONTAINER: Omissions =
    without(&["env", "envFrom", "volumeMounts", "livenessProbe", "securityContext", "lifecycle"]);
const CONTAINER_STATUS: Omissions = without(&["volumeMounts", "user", "containerID", "imageID"]);

/// No path leads into a pod template, whose digest covers every field.
const OBJECT: Omissions = Omissions {
    keys: &[],
    within: &[
        ("metadata", without(&["managedFields"])),
        (
            "spec",
            Omissions {
                keys: &[],
                within: &[
                    ("containers", CONTAINER),
                    ("initContainers", CONTAINER),
                    ("volumes", without(&["projected"])),
                ],
            },
        ),
        (
            "status",
            Omissions {
                keys: &[],
                within: &[
                    ("containerStatuses", CONTAINER_STATUS),
                    ("initContainerStatuses", CONTAINER_STATUS),
                ],
            },
        ),
    ],
};

pub(super) fn parse(text: &str) -> serde_json::Result<Value> {
    // Where it has a scalar in place of a map, it is for the converters to say so.
    OBJECT.deserialize(&mut serde_json::Deserializer::from_str(text)).or_else(|_| serde_json::from_str(text))
}

impl<'de> DeserializeSeed<'de> for Omissions {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Omissions {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map or a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| list.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut kept = Map::new();
        while let Some(key) = map.next_key::<String>()? {
            if self.keys.contains(&key.as_str()) {
                map.next_value::<IgnoredAny>()?;
                continue;
            }
            let value = match self.within.iter().find(|(own, _)| *own == key) {
                Some((_, omissions)) => map.next_value_seed(*omissions)?,
                None => map.next_value()?,
            };
            kept.insert(key, value);
        }
        Ok(kept.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn only_a_pods_own_bulk_is_left_out() {
        let spec =
            json!({"nodeSelector": {"env": "prod"}, "containers": [{"name": "a", "env": [{"name": "X"}]}]});
        let lean = json!({"nodeSelector": {"env": "prod"}, "containers": [{"name": "a"}]});
        assert_eq!(super::parse(&json!({"spec": spec}).to_string()).unwrap(), json!({"spec": lean}));
        for whole in
            [json!({"spec": {"template": {"spec": spec}}}), json!({"spec": {"containers": 3}}), json!("text")]
        {
            assert_eq!(super::parse(&whole.to_string()).unwrap(), whole);
        }
    }
}
