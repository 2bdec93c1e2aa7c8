//! Hands the objects of a large YAML file to the workers, where the first column shows where each begins.

use std::io::{self, BufRead, BufReader, Read};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::workers::Workers;
use super::{Document, Documents, Items, MAX_DEPTH, yaml_options};
use crate::files::entry::Entry;
use crate::files::locate::Place;

/// What a list has besides its items is short.
const MAX_HEAD_BYTES: usize = 64 << 10;

/// Reads one list as kubectl prints it, with its items parsed on all cores. Each begins at a dash in the first column.
/// If that dash is really within a quoted text, the item before it fails to parse.
pub(super) fn stream_yaml_list(text: &mut dyn Read) -> Option<Documents> {
    let (mut lines, mut workers) = (BufReader::new(text).lines().peekable(), Workers::default());
    let mut head = String::new();
    let add_to_head = |head: &mut String, line: io::Result<String>| {
        head.extend([line.ok()?.as_str(), "\n"]);
        (head.len() < MAX_HEAD_BYTES).then_some(())
    };
    while head.lines().next_back() != Some("items:") {
        add_to_head(&mut head, lines.next()?)?;
    }
    let starts_with =
        |line: &io::Result<String>, start| line.as_ref().is_ok_and(|line| line.starts_with(start));
    let is_within_item =
        |line: &io::Result<String>| starts_with(line, " ") || line.as_ref().is_ok_and(String::is_empty);
    while let Some(first) = lines.next_if(|line| starts_with(line, "- ")) {
        let mut item = first.ok()? + "\n";
        while let Some(line) = lines.next_if(is_within_item) {
            item.extend([line.ok()?.as_str(), "\n"]);
        }
        workers.add(move || parse_yaml_part(&item).map(|[value]: [Value; 1]| Entry::early(value, None)));
    }
    head += "- null\n";
    for line in lines {
        add_to_head(&mut head, line)?;
    }
    let mut head: serde_json::Map<String, Value> = parse_yaml_part(&head)?;
    let is_list = head.remove("items")? == serde_json::json!([null]);
    let items = Items { entries: workers.finish()?, places: Vec::new() };
    is_list.then(|| vec![(Place::Yaml(0), Document::List(head.into(), items))])
}

/// Reads documents that are one object each, on all cores. In YAML a line of `---` always ends a document.
pub(super) fn stream_yaml_objects(text: &mut dyn Read) -> Option<Documents> {
    let (mut workers, mut document) = (Workers::default(), String::new());
    for line in BufReader::new(text).lines().chain([Ok("---".to_owned())]) {
        let line =
            line.ok().filter(|line| !line.starts_with(['%', '\u{feff}']) && !line.starts_with("items:"))?;
        if line != "---" {
            document.extend([line.as_str(), "\n"]);
            continue;
        }
        let text = std::mem::take(&mut document);
        if text.lines().map(str::trim_start).any(|line| !line.is_empty() && !line.starts_with('#')) {
            workers.add(move || {
                let object: serde_json::Map<String, Value> = parse_yaml_part(&text)?;
                (!object.is_empty() && !object.contains_key("items"))
                    .then(|| Entry::early(object.into(), None))
            });
        }
    }
    Some((0..).map(Place::Yaml).zip(workers.finish()?.into_iter().map(Document::Object)).collect())
}

/// A part is one level less deep than in its file, and cannot see the file's anchors.
fn parse_yaml_part<T: DeserializeOwned>(text: &str) -> Option<T> {
    let mut options = yaml_options(text.len());
    let budget = options.budget.as_mut()?;
    (budget.max_depth, budget.max_anchors) = (MAX_DEPTH - 1, 0);
    serde_saphyr::from_str_with_options(text, options).ok()
}
