//! Parses a file into documents. The items of a list are converted as they are read, so that a large
//! dump is never one tree in memory.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{Budget, Options, UserMessageFormatter};

use super::entry::Entry;
use super::parallel::InParallel;
use super::source::{InputError, Place, Source};

/// For YAML; `serde_json` has its own limit of 128.
const MOST_DEPTH: usize = 64;
/// What aliases may add to a YAML file.
const MOST_REPEATED_NODES: usize = 1_000_000;
const MOST_REPEATED_BYTES: usize = 64 << 20;

pub(super) struct Document<Items = Vec<Entry>> {
    /// Everything but the items. Null if the document is a bare list.
    pub(super) head: Value,
    pub(super) items: Option<Items>,
}

struct Broken {
    line: usize,
    message: String,
}

pub(super) fn parse(source: &Source) -> Result<Vec<(Place, Document)>, InputError> {
    let start = source.text.trim_start_matches(|c: char| c.is_whitespace() || c == '[');
    let documents = if start.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"')) {
        // Only a second reading, in order, can tell the line of a fault.
        let json = parse_json::<InParallel>(source).or_else(|_| parse_json::<Vec<Entry>>(source));
        // As with kubectl, what begins like JSON may still be YAML. The parser that got further knows best.
        json.or_else(|json| {
            parse_yaml(source).map_err(|yaml| if yaml.line > json.line { yaml } else { json })
        })
    } else {
        parse_yaml(source)
    };
    documents.map_err(|Broken { line, message }| {
        InputError::in_file(format_args!("{}:{line}", source.name), message)
    })
}

fn parse_json<'de, Items>(source: &'de Source) -> Result<Vec<(Place, Document)>, Broken>
where
    Items: Deserialize<'de> + Default + Into<Vec<Entry>>,
{
    let mut stream = serde_json::Deserializer::from_str(&source.text).into_iter::<Document<Items>>();
    let next = || {
        let place = Place::Json { offset: stream.byte_offset() };
        Some(
            stream
                .next()?
                .map(|Document { head, items }| (place, Document { head, items: items.map(Into::into) })),
        )
    };
    let documents: Result<_, _> = std::iter::from_fn(next).collect();
    documents
        .map_err(|error| Broken { line: error.line(), message: format!("cannot be read as JSON: {error}") })
}

fn parse_yaml(source: &Source) -> Result<Vec<(Place, Document)>, Broken> {
    match serde_saphyr::from_multiple_with_options(&source.text, yaml_options(source.text.len())) {
        Ok(documents) => Ok((0..).map(|index| Place::Yaml { index }).zip(documents).collect()),
        Err(error) => Err(Broken {
            line: error.location().map_or(1, |location| location.line() as usize),
            message: format!(
                "cannot be read as YAML: {}",
                error.render_with_formatter(&UserMessageFormatter)
            ),
        }),
    }
}

/// The budget grows with the file, so that only aliases and nesting can exhaust it.
fn yaml_options(bytes: usize) -> Options {
    let mut budget = Budget::default();
    budget.max_depth = MOST_DEPTH;
    budget.max_nodes = bytes + MOST_REPEATED_NODES;
    budget.max_events = 2 * budget.max_nodes;
    budget.max_total_scalar_bytes = 2 * bytes + MOST_REPEATED_BYTES;
    (budget.max_documents, budget.max_anchors, budget.max_aliases, budget.max_merge_keys) =
        (bytes + 1, bytes, bytes, bytes);
    budget.enforce_alias_anchor_ratio = false;

    let mut options = Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = MOST_REPEATED_NODES;
    options.with_snippet = false;
    // A name such as `y`, `no` or `007` stays as it was typed.
    options.strict_booleans = true;
    options.leading_zero_numbers_as_strings = true;
    options.underscored_numbers_as_strings = true;
    options
}

impl<'de, Items: Deserialize<'de> + Default> Deserialize<'de> for Document<Items> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DocumentVisitor(PhantomData))
    }
}

struct DocumentVisitor<Items>(PhantomData<Items>);

impl<'de, Items: Deserialize<'de> + Default> Visitor<'de> for DocumentVisitor<Items> {
    type Value = Document<Items>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object, or a list of them")
    }

    /// Says nothing of the text itself, which can be a whole file of something else.
    fn visit_str<E: serde::de::Error>(self, _: &str) -> Result<Self::Value, E> {
        Err(E::custom(
            "expected a Kubernetes object, found plain text; a key needs a colon and an ordinary space",
        ))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        let items = Items::deserialize(SeqAccessDeserializer::new(list))?;
        Ok(Document { head: Value::Null, items: Some(items) })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut head, mut items) = (serde_json::Map::new(), None);
        while let Some(key) = map.next_key::<String>()? {
            if key == "items" {
                items = Some(map.next_value::<Option<_>>()?.unwrap_or_default());
            } else {
                head.insert(key, map.next_value()?);
            }
        }
        Ok(Document { head: head.into(), items })
    }
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer).map(Entry::early)
    }
}
