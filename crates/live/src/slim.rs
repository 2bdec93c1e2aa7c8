//! API objects without their `managedFields`, which are half of their bytes and can nest without limit.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

#[derive(Deserialize)]
pub(crate) struct Slim {
    #[serde(default)]
    metadata: Metadata,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Default, Deserialize)]
pub(crate) struct Metadata {
    #[serde(default, rename = "managedFields")]
    _managed_fields: IgnoredAny,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Slim {
    pub(crate) fn version(&self) -> Option<String> {
        self.metadata.text("resourceVersion")
    }

    pub(crate) fn into_value(mut self) -> Value {
        self.rest.insert("metadata".to_owned(), self.metadata.rest.into());
        self.rest.into()
    }
}

impl Metadata {
    pub(crate) fn text(&self, key: &str) -> Option<String> {
        self.rest.get(key)?.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
    }
}
