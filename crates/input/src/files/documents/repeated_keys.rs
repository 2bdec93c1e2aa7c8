//! Lets a YAML map repeat a key with the same value, as the labels of Helm charts often do.
//!
//! Two different values are refused: most often a `---` is missing, and one object would hide another.

use std::cell::OnceCell;
use std::fmt;

use holdfast_model::text::clipped;
use serde::de::{Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::{DuplicateKeyPolicy, Options, Spanned};

use super::{SyntaxError, yaml_error};
use crate::files::bundle::is_redacted;

pub(super) fn check(text: &str, mut options: Options) -> Result<(), SyntaxError> {
    options.duplicate_keys = DuplicateKeyPolicy::PassThrough;
    let documents =
        serde_saphyr::from_multiple_with_options(text, options).map_err(|error| yaml_error(&error))?;
    let Some(key) = documents.into_iter().find_map(|Conflict(key)| key) else { return Ok(()) };
    let message = format!(
        "cannot be read as YAML: the key {:?} is repeated with another value",
        clipped(&key.value, 80)
    );
    Err((key.referenced.line() as usize, message))
}

/// The first key of a document that is repeated with another value.
struct Conflict(Option<Spanned<String>>);

/// Reads a value, and keeps the first such key.
#[derive(Clone, Copy)]
struct ConflictFinder<'a>(&'a OnceCell<Spanned<String>>);

impl<'de> Deserialize<'de> for Conflict {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let key = OnceCell::new();
        ConflictFinder(&key).deserialize(deserializer)?;
        Ok(Self(key.into_inner()))
    }
}

impl<'de> DeserializeSeed<'de> for ConflictFinder<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

/// A label is the same whether or not it is in quotes.
macro_rules! scalars_as_text {
    ($($visit:ident: $type:ty),*) => {$(
        fn $visit<E>(self, scalar: $type) -> Result<Value, E> {
            Ok(scalar.to_string().into())
        }
    )*};
}

impl<'de> Visitor<'de> for ConflictFinder<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any YAML value")
    }

    scalars_as_text!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| list.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut entries = Map::new();
        while let Some(key) = map.next_key::<Spanned<String>>()? {
            let value = map.next_value_seed(self)?;
            if entries.get(&key.value).is_some_and(|earlier| *earlier != value) && !is_redacted(&key.value) {
                self.0.get_or_init(|| key);
            } else {
                entries.insert(key.value, value);
            }
        }
        Ok(entries.into())
    }
}
