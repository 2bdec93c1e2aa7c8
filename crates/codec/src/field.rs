//! Reads typed values out of a JSON tree, and logs what is wrong or doubtful with its place.
//!
//! A reader that meets a problem goes on with a default. A file is then refused for its first
//! problem, while a live object can still be used for what was readable.

use std::cell::{Cell, OnceCell, RefCell};
use std::fmt::{self, Display};
use std::time::Duration;

use holdfast_model::text::{clipped, suggestion};
use holdfast_model::{IntOrPercent, Labels, Name, Quantity, Resource, Resources, Time, parse_duration};
use serde_json::Value;

use crate::parse_rfc3339;

/// Finding a place costs a walk of the object, so only the first few notes are kept.
const MAX_NOTES: usize = 8;
/// In bytes, and above any limit of the API server's. A name may be copied for each pod.
const MAX_WORD: usize = 1024;
/// The advice for text that has `{{`.
pub const RENDER_TEMPLATE: &str =
    "this looks like a Go template; render it first with Helm (`helm template`)";

/// One step of a path into a JSON value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Segment {
    Key(String),
    Index(usize),
}

/// An error or a warning about one field of an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub path: Vec<Segment>,
    pub message: String,
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, segment) in self.path.iter().enumerate() {
            match segment {
                Segment::Key(key) if position == 0 => f.write_str(clipped(key, 80)),
                Segment::Key(key) => write!(f, ".{}", clipped(key, 80)),
                Segment::Index(index) => write!(f, "[{index}]"),
            }?;
        }
        write!(f, "{}{}", if self.path.is_empty() { "" } else { ": " }, self.message)
    }
}

/// The problems, notes and times that were found while one object was converted.
#[derive(Debug, Default)]
pub struct Log {
    /// Only the first is kept.
    pub problem: OnceCell<Problem>,
    /// What was guessed or ignored.
    pub notes: RefCell<Vec<Problem>>,
    pub newest_time: Cell<Option<Time>>,
    /// Whether the object has only the `generateName` prefix for a name.
    pub needs_name: Cell<bool>,
    pub lacks_namespace: Cell<bool>,
    /// Whether the object is from a dump, and so is read as nearly as can be in spite of a problem.
    pub is_dumped: Cell<bool>,
}

/// A value in a JSON object, with its place in the object and the log for its problems.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    /// Null if absent.
    pub value: &'a Value,
    /// The value itself or, if it is absent, its nearest ancestor.
    anchor: &'a Value,
    key: &'a str,
    root: &'a Value,
    pub log: &'a Log,
}

impl<'a> Field<'a> {
    pub fn root(value: &'a Value, log: &'a Log) -> Self {
        Self { value, anchor: value, key: "", root: value, log }
    }

    fn child(self, key: &'a str, value: Option<&'a Value>) -> Self {
        Self { value: value.unwrap_or(&Value::Null), anchor: value.unwrap_or(self.anchor), key, ..self }
    }

    pub fn path(self) -> Vec<Segment> {
        path_to(self.root, self.anchor).unwrap_or_default()
    }

    fn problem(self, message: impl Display) -> Problem {
        Problem { path: self.path(), message: message.to_string() }
    }

    pub fn fail(self, message: impl Display) {
        self.log.problem.get_or_init(|| self.problem(message));
    }

    pub fn note(self, message: impl Display) {
        let mut notes = self.log.notes.borrow_mut();
        if notes.len() < MAX_NOTES {
            notes.push(self.problem(message));
        }
    }

    /// Logs what was `expected` beside what was found.
    pub fn reject<T>(self, expected: impl Display) -> Option<T> {
        let is_absent = !std::ptr::eq(self.value, self.anchor);
        self.fail(match self.value {
            // Rancher's support bundles have this text for each null.
            Value::String(text) if text == "null" && self.log.is_dumped.get() => return None,
            Value::String(text) if text.contains("{{") && !self.log.is_dumped.get() => {
                format!("{expected}, found {:?}; {RENDER_TEMPLATE}", clipped(text, 80))
            }
            Value::Null if is_absent => format!("{} is missing; {expected}", self.key),
            Value::Null => format!("{expected}, found nothing"),
            Value::Array(_) => format!("{expected}, found a list"),
            Value::Object(_) => format!("{expected}, found a map"),
            Value::String(text) => format!("{expected}, found {:?}", clipped(text, 80)),
            scalar => format!("{expected}, found {scalar}"),
        });
        None
    }

    /// Reads with a separate log. The first problem is returned, and does not invalidate the whole object.
    pub fn apart<T>(self, read: impl FnOnce(Field<'_>) -> T) -> Result<T, Problem> {
        let log = Log { is_dumped: self.log.is_dumped.clone(), ..Log::default() };
        let value = read(Field { log: &log, ..self });
        log.problem.into_inner().map_or(Ok(()), Err)?;
        log.newest_time.get().into_iter().for_each(|time| self.witness(time));
        Ok(value)
    }

    pub fn is_set(self) -> bool {
        !self.value.is_null()
    }

    pub fn present(self) -> Option<Self> {
        self.is_set().then_some(self)
    }

    /// Fails if the field is absent.
    pub fn required(self, what: &str) -> Self {
        if !self.is_set() {
            self.reject::<()>(format!("expected {what}"));
        }
        self
    }

    fn map(self) -> Option<&'a serde_json::Map<String, Value>> {
        self.present()?.value.as_object().or_else(|| self.reject("expected a map"))
    }

    pub fn get(self, key: &'a str) -> Self {
        self.child(key, self.map().and_then(|map| map.get(key)))
    }

    pub fn entries(self) -> impl Iterator<Item = (&'a str, Self)> {
        self.map().into_iter().flatten().map(move |(key, value)| (key.as_str(), self.child(key, Some(value))))
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        let list = self.value.as_array().or_else(|| self.present()?.reject("expected a list"));
        list.into_iter().flatten().map(move |item| self.child(self.key, Some(item)))
    }

    /// Reads each item of a list.
    pub fn list<T>(self, read: impl FnMut(Self) -> T) -> Vec<T> {
        self.items().map(read).collect()
    }

    /// Notes each key that Kubernetes does not have here. `known` is separated by spaces.
    pub fn with_known_keys(self, known: &str) -> Self {
        self.each_unknown(known, Self::note, "this field is unknown, and is ignored")
    }

    /// Refuses each key that is not `known`.
    pub fn only(self, known: &str) -> Self {
        let message = format!("unknown field; expected one of {}", known.replace(' ', ", "));
        self.each_unknown(known, Self::fail, &message)
    }

    fn each_unknown(self, known: &str, report: fn(Self, String), message: &str) -> Self {
        let unknown = self.entries().filter(|(key, _)| !has_word(known, key));
        for (key, field) in unknown.take(MAX_NOTES) {
            report(field, format!("{message}{}", suggestion(clipped(key, 80), known.split(' '))));
        }
        self
    }

    /// YAML turns an unquoted `1.10` into 1.1, so a fraction is refused where other scalars will do.
    pub fn text(self) -> Option<Name> {
        match self.present()?.value {
            Value::String(text) => Some(text.into()),
            Value::Number(number) if number.is_f64() => self.reject("expected text (put it in quotes)"),
            scalar @ (Value::Number(_) | Value::Bool(_)) => Some(scalar.to_string().into()),
            _ => self.reject("expected text"),
        }
    }

    /// Text that is no longer than a name may be.
    pub fn short_text(self) -> Option<Name> {
        self.text().map(|text| if text.len() > MAX_WORD { self.bounded(&text).into() } else { text })
    }

    fn bounded(self, text: &str) -> &str {
        if text.len() > MAX_WORD {
            self.fail(format!("expected at most {MAX_WORD} characters, found {}", text.len()));
        }
        clipped(text, MAX_WORD)
    }

    /// Text, with the empty string taken as absent, as the API takes it.
    pub fn word(self) -> Option<Name> {
        let word = self.short_text().filter(|text| !text.is_empty())?;
        if word.contains(|c: char| c.is_whitespace() || c.is_control()) {
            self.reject::<()>("expected a name with no spaces or control characters");
            return self.log.is_dumped.get().then_some(word);
        }
        Some(word)
    }

    pub fn required_word(self) -> Name {
        self.word().or_else(|| self.reject("expected a name")).unwrap_or_default()
    }

    pub fn words(self) -> Vec<Name> {
        self.list(|item| item.word().unwrap_or_default())
    }

    pub fn labels(self) -> Labels {
        self.entries().map(|(key, value)| (value.bounded(key), value.word().unwrap_or_default())).collect()
    }

    pub fn flag(self) -> bool {
        let is_one_of = |text, words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
        match self.value {
            Value::Null => false,
            Value::Bool(value) => *value,
            // kubectl reads YAML 1.1, which has these spellings too.
            Value::String(text) if is_one_of(text, ["true", "yes", "y", "on"]) => true,
            Value::String(text) if is_one_of(text, ["false", "no", "n", "off"]) => false,
            _ => self.reject("expected true or false").unwrap_or(false),
        }
    }

    pub fn integer_in<T: TryFrom<i64>>(self, least: i64, most: i64) -> Option<T> {
        let value = self.present()?.value;
        // YAML 1.1 allows 1_000.
        let grouped = || value.as_str().filter(|text| text.contains('_'))?.replace('_', "").parse().ok();
        let real = || Some(value.as_f64().filter(|real| real.fract() == 0.0)? as i64);
        let whole = value.as_i64().or_else(real).or_else(grouped);
        (whole.filter(|whole| (least..=most).contains(whole)).and_then(|whole| whole.try_into().ok()))
            .or_else(|| self.reject(format!("expected a whole number from {least} to {most}")))
    }

    pub fn int32(self) -> Option<i32> {
        self.integer_in(i32::MIN.into(), i32::MAX.into())
    }

    pub fn int64(self) -> Option<i64> {
        self.integer_in(i64::MIN, i64::MAX)
    }

    pub fn count<T: TryFrom<i64>>(self) -> Option<T> {
        self.integer_in(0, i32::MAX.into())
    }

    /// The API takes a negative period as one second.
    pub fn seconds(self) -> Option<Duration> {
        self.int64().map(|seconds| Duration::from_secs(seconds.try_into().unwrap_or(1)))
    }

    pub fn choice<T: Copy>(self, options: &[(&str, T)]) -> Option<T> {
        let word = self.text().filter(|text| !text.is_empty())?;
        options.iter().find(|(name, _)| *name == word).map(|(_, option)| *option).or_else(|| {
            let names: Vec<&str> = options.iter().map(|(name, _)| *name).collect();
            self.reject(format!("expected one of {}", names.join(", ")))
        })
    }

    /// A scalar of any type as the text that it was written as.
    pub fn scalar(self) -> Option<Name> {
        self.value.as_number().map(|number| number.to_string().into()).or_else(|| self.text())
    }

    pub fn quantity(self) -> Option<Quantity> {
        self.scalar()?.parse().map_or_else(|expected| self.reject(expected), Some)
    }

    pub fn resources(self) -> Resources {
        let amount = |(name, field): (&str, Self)| {
            let resource = Resource::named(field.bounded(name));
            let amount = resource.amount_of(field.quantity()?);
            Some((resource, amount))
        };
        self.entries().filter_map(amount).collect()
    }

    pub fn duration(self) -> Option<Duration> {
        parse_duration(&self.scalar()?).map_or_else(|expected| self.reject(expected), Some)
    }

    pub fn share(self) -> Option<IntOrPercent> {
        let Some(text) = self.value.as_str() else { return self.count().map(IntOrPercent::Count) };
        let percent =
            text.strip_suffix('%').and_then(|number| number.parse().map(IntOrPercent::Percent).ok());
        percent.or_else(|| self.reject("expected a whole number, or a percentage such as 25%"))
    }

    pub fn deadline(self) -> Option<Time> {
        parse_rfc3339(&self.scalar()?).or_else(|| self.reject("expected a time such as 2026-01-31T12:00:00Z"))
    }

    /// Reads a past time, and records it as evidence of how recent the input is.
    pub fn time(self) -> Option<Time> {
        self.deadline().inspect(|time| self.witness(*time))
    }

    pub fn witness(self, time: Time) {
        self.log.newest_time.set(self.log.newest_time.get().max(Some(time)));
    }
}

/// This runs for most keys of a dump, and bytes split several times faster than text does.
fn has_word(words: &str, word: &str) -> bool {
    words.as_bytes().split(|byte| *byte == b' ').any(|known| known == word.as_bytes())
}

fn path_to(from: &Value, target: &Value) -> Option<Vec<Segment>> {
    let from_key = |(key, child): (&String, _)| Some((path_to(child, target)?, Segment::Key(key.clone())));
    let from_item = |(index, child)| Some((path_to(child, target)?, Segment::Index(index)));
    let (mut path, first) = match from {
        _ if std::ptr::eq(from, target) => return Some(Vec::new()),
        Value::Object(map) => map.iter().find_map(from_key)?,
        _ => from.as_array()?.iter().enumerate().find_map(from_item)?,
    };
    path.insert(0, first);
    Some(path)
}
