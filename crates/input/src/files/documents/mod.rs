//! Parses a file into documents. Objects are converted as they are read, so that a dump is never whole in memory.

mod parallel_yaml;
mod repeated_keys;
#[cfg(test)]
mod tests;
mod unparsed;
mod workers;

use std::fmt;
use std::io::Read;

use holdfast_codec::{Interner, TrimmedJson};
use holdfast_model::Kind;
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{Budget, DuplicateKeyPolicy, Options, UserMessageFormatter};

use self::parallel_yaml::stream_yaml_parts;
pub(crate) use self::unparsed::may_hold_objects;
use self::workers::Workers;
use super::entry::Entry;
use super::locate::Place;
use super::source::{InputError, MAX_BYTES, Origin, Source};
use super::window::Window;

/// For YAML; `serde_json` has its own limit of 128.
const MAX_DEPTH: usize = 64;
/// What aliases may add to a YAML file.
const MAX_REPEATED_NODES: usize = 1_000_000;
const MAX_REPEATED_BYTES: usize = 64 << 20;

/// One YAML or JSON document.
pub(crate) enum Document {
    Object(Entry),
    /// Everything but the items, which is null for a bare list, and the items.
    List(Value, Items),
}

impl Document {
    /// Whether it is something else, such as a chart's values or a list of errors.
    pub(crate) fn holds_no_object(&self) -> bool {
        match self {
            Self::Object(entry) => entry.is_no_object(),
            Self::List(head, Items { entries, .. }) => {
                let is_of_objects = head["apiVersion"].is_string()
                    || head["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
                !is_of_objects && !entries.is_empty() && entries.iter().all(Entry::is_no_object)
            }
        }
    }
}

/// The items of a list.
#[derive(Default)]
pub(crate) struct Items {
    pub(crate) entries: Vec<Entry>,
    /// Where each begins, if that is known. Its line can then be found without parsing those before it.
    places: Vec<Place>,
}

impl Items {
    pub(crate) fn located(self, list: &Origin) -> impl Iterator<Item = (Entry, Origin)> {
        let origin = move |index| match self.places.get(index) {
            Some(&document) => Origin { source: list.source.clone(), document, path: Vec::new() },
            None => list.item(index),
        };
        self.entries.into_iter().zip((0..).map(origin))
    }
}

type Documents = Vec<(Place, Document)>;
/// The line, and the parser's message.
type SyntaxError = (usize, String);

/// What cannot be read as a stream is parsed from its whole text, which also tells what is wrong with it.
pub(crate) fn parse(source: &mut Source) -> Result<Documents, InputError> {
    source.unwrap_release()?;
    if let Some(documents) = stream(source) {
        return Ok(documents);
    }
    if source.mend()?
        && let Some(documents) = stream(source)
    {
        return Ok(documents);
    }
    let text = source.load()?;
    let parsed = parse_text(text).map_err(|error| unparsed::explained(text, error));
    parsed.map_err(|(line, message)| InputError::at_line(&source.name, line, message))
}

fn stream(source: &Source) -> Option<Documents> {
    let streamed = source.stream(|text| {
        let mut window = Window::new(text);
        window.peek()?;
        looks_like_json(&String::from_utf8_lossy(window.ahead())).then(|| stream_json(&mut window))
    });
    let as_yaml = || {
        source.stream(stream_yaml_parts).or_else(|| source.is_large().then(|| source.stream(stream_yaml))?)
    };
    streamed.unwrap_or_else(as_yaml)
}

fn looks_like_json(text: &str) -> bool {
    let start = text.trim_start_matches(|c: char| c.is_whitespace() || c == '[');
    start.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'))
}

fn stream_json(text: &mut Window<'_>) -> Option<Documents> {
    let (mut lists, mut objects) = (Vec::new(), Workers::default());
    while let Some(first) = text.peek() {
        let place = Place::Json(text.offset);
        if first == b'[' {
            lists.push((place, Some(Document::List(Value::Null, json_items(text, None)?))));
            continue;
        }
        let (head, items) = json_map(text)?;
        if let Some(items) = items {
            lists.push((place, Some(Document::List(serde_json::from_str(&head).ok()?, items))));
        } else {
            lists.push((place, None));
            objects.add(move || json_entry(&head, None));
        }
    }
    text.is_at_end.then_some(())?;
    in_order(lists, objects)
}

/// Puts the objects in the places that have no list.
fn in_order(lists: Vec<(Place, Option<Document>)>, objects: Workers) -> Option<Documents> {
    let mut objects = objects.finish()?.into_iter().map(Document::Object);
    lists.into_iter().map(|(place, list)| Some((place, list.or_else(|| objects.next())?))).collect()
}

/// The text of a map without its `items`, and those.
fn json_map(text: &mut Window<'_>) -> Option<(String, Option<Items>)> {
    let (mut members, mut items, mut listed_as) = (Vec::new(), None, None);
    text.each(*b"{}", |text| {
        let key = text.value()?;
        text.skip(b':')?;
        let name: String = serde_json::from_str(&key).ok()?;
        if name == "items" {
            return json_items(text, listed_as).map(|read| items = Some(read));
        }
        let value = text.value()?;
        if name == "kind" {
            listed_as = value.trim_matches('"').strip_suffix("List").and_then(Kind::named);
        }
        members.push(format!("{key}:{value}"));
        Some(())
    })?;
    Some((format!("{{{}}}", members.join(",")), items))
}

fn json_items(text: &mut Window<'_>, listed_as: Option<Kind>) -> Option<Items> {
    let (mut workers, mut places) = (Workers::default(), Vec::new());
    text.each(*b"[]", |text| {
        text.peek()?;
        places.push(Place::Json(text.offset));
        text.value().map(|item| workers.add(move || json_entry(&item, listed_as)))
    })?;
    Some(Items { entries: workers.finish()?, places })
}

fn json_entry(text: &str, listed_as: Option<Kind>) -> Option<Entry> {
    serde_json::from_str(text).ok().map(|TrimmedJson(value)| Entry::early(value, listed_as))
}

/// Anchors are refused, because a stream's budget is renewed for each document.
fn stream_yaml(mut text: &mut dyn Read) -> Option<Documents> {
    let (mut options, mut interner) = (yaml_options(MAX_BYTES as usize), Interner::default());
    options.budget.as_mut()?.max_anchors = 0;
    let mut documents = Vec::new();
    for (index, document) in serde_saphyr::read_with_options(&mut text, options).enumerate() {
        let Parsed::<false>(mut document) = document.ok()?;
        if let Document::Object(entry) = &mut document {
            entry.intern(&mut interner);
        }
        documents.push((Place::Yaml(index), document));
    }
    Some(documents)
}

fn parse_text(text: &str) -> Result<Documents, SyntaxError> {
    if !looks_like_json(text) {
        return parse_yaml(text);
    }
    // As with kubectl, text that begins like JSON may be YAML. If both fail, the later error is reported.
    parse_json(text)
        .or_else(|json| parse_yaml(text).map_err(|yaml| if yaml.0 > json.0 { yaml } else { json }))
}

fn parse_json(text: &str) -> Result<Documents, SyntaxError> {
    let syntax_error = |error: serde_json::Error| {
        let cause = if error.is_eof() { ", since it is cut short" } else { "" };
        (error.line(), format!("cannot be read as JSON{cause}: {error}"))
    };
    let (mut stream, mut documents) = (serde_json::Deserializer::from_str(text).into_iter(), Vec::new());
    while let (offset, Some(document)) = (stream.byte_offset(), stream.next()) {
        let Parsed::<true>(document) = document.map_err(syntax_error)?;
        documents.push((Place::Json(offset), document));
    }
    Ok(documents)
}

fn parse_yaml(text: &str) -> Result<Documents, SyntaxError> {
    let mut options = yaml_options(text.len());
    let mut documents = serde_saphyr::from_multiple_with_options(text, options.clone());
    if matches!(documents, Err(serde_saphyr::Error::DuplicateMappingKey { .. })) {
        repeated_keys::check(text, options.clone())?;
        options.duplicate_keys = DuplicateKeyPolicy::FirstWins;
        documents = serde_saphyr::from_multiple_with_options(text, options);
    }
    let placed = |(index, Parsed::<false>(document))| (Place::Yaml(index), document);
    Ok(documents.map_err(|error| yaml_error(&error))?.into_iter().enumerate().map(placed).collect())
}

fn yaml_error(error: &serde_saphyr::Error) -> SyntaxError {
    let line = error.location().map_or(1, |location| location.line() as usize);
    (line, format!("cannot be read as YAML: {}", error.render_with_formatter(&UserMessageFormatter)))
}

/// The budget grows with the file, so that only aliases and nesting can exhaust it.
fn yaml_options(bytes: usize) -> Options {
    let mut budget = Budget::default();
    budget.max_depth = MAX_DEPTH;
    budget.max_nodes = bytes + MAX_REPEATED_NODES;
    budget.max_events = 2 * budget.max_nodes;
    budget.max_total_scalar_bytes = 2 * bytes + MAX_REPEATED_BYTES;
    (budget.max_documents, budget.max_anchors, budget.max_aliases, budget.max_merge_keys) =
        (bytes + 1, bytes, bytes, bytes);
    budget.max_reader_input_bytes = None;
    budget.enforce_alias_anchor_ratio = false;

    let mut options = Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = MAX_REPEATED_NODES;
    options.with_snippet = false;
    // A name such as `y`, `no` or `007` stays as it was typed.
    options.strict_booleans = true;
    options.leading_zero_numbers_as_strings = true;
    options.underscored_numbers_as_strings = true;
    options
}

/// A document from a parser. If it is JSON, the bulk of each item is skipped.
struct Parsed<const IS_JSON: bool>(Document);

/// Deserialises the items of a list, and converts them meanwhile.
#[derive(Default)]
struct ParsedItems<const IS_JSON: bool>(Items);

/// Deserialises a `Document`.
struct DocumentVisitor<const IS_JSON: bool>;

impl<'de, const IS_JSON: bool> Deserialize<'de> for ParsedItems<IS_JSON> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de, const IS_JSON: bool> Visitor<'de> for ParsedItems<IS_JSON> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a sequence")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self, A::Error> {
        let mut workers = Workers::default();
        while let Some(TrimmedJson(item)) =
            if IS_JSON { list.next_element()? } else { list.next_element()?.map(TrimmedJson) }
        {
            workers.add(|| Some(Entry::early(item, None)));
        }
        let entries = workers.finish().ok_or_else(|| Error::custom("an item was lost"))?;
        Ok(Self(Items { entries, places: Vec::new() }))
    }
}

impl<'de, const IS_JSON: bool> Deserialize<'de> for Parsed<IS_JSON> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DocumentVisitor::<IS_JSON>).map(Self)
    }
}

impl<'de, const IS_JSON: bool> Visitor<'de> for DocumentVisitor<IS_JSON> {
    type Value = Document;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object, or a list of them")
    }

    /// The error does not quote the text, which can be a whole unrelated file.
    fn visit_str<E: Error>(self, _: &str) -> Result<Document, E> {
        let hint = "a key needs a colon and an ordinary space";
        Err(E::custom(format_args!("expected a Kubernetes object, found plain text; {hint}")))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Document, A::Error> {
        Ok(Document::List(Value::Null, ParsedItems::<IS_JSON>::default().visit_seq(list)?.0))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Document, A::Error> {
        let (mut head, mut items) = (serde_json::Map::new(), None);
        while let Some(key) = map.next_key::<String>()? {
            if key == "items" {
                items = Some(map.next_value::<Option<_>>()?.unwrap_or_default());
            } else {
                // Files that were joined with `cat` each keep their byte-order mark.
                head.insert(key.trim_start_matches('\u{feff}').to_owned(), map.next_value()?);
            }
        }
        Ok(match items {
            Some(ParsedItems::<IS_JSON>(items)) => Document::List(head.into(), items),
            None => Document::Object(Entry::early(head.into(), None)),
        })
    }
}
