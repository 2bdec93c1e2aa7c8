//! Hands the objects of a YAML file to the workers, where the start of a line shows where each begins.
//!
//! If such a line is really within a quoted text, the part before it fails to parse.

use std::io::{BufRead, BufReader, Read};
use std::iter::Peekable;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::workers::Workers;
use super::{Document, Documents, Items, MAX_DEPTH, in_order, yaml_options};
use crate::files::entry::Entry;
use crate::files::locate::Place;

/// Each line with its index. `None` for one that this reader leaves to the parser of whole files.
type Line = (usize, Option<String>);

/// Reads documents that are one object, or one list in block style. A line of `---` always ends a document.
pub(super) fn stream_yaml_parts(text: &mut dyn Read) -> Option<Documents> {
    let is_plain = |line: &String| !line.starts_with(['%', '\u{feff}']) && !line.contains('\r');
    let lines = BufReader::new(text).lines().map(|line| line.ok().filter(is_plain));
    let mut lines = lines.chain([Some("---".to_owned())]).enumerate().peekable();
    let (mut documents, mut objects) = (Vec::new(), Workers::default());
    let (mut first, mut head, mut items) = (0, String::new(), None);
    while let Some((index, line)) = lines.next() {
        let line = line?;
        if line != "---" {
            head.extend([line.as_str(), "\n"]);
            if line == "items:" {
                items.replace(read_items(&mut lines)?).is_none().then_some(())?;
                head += "- null\n";
            }
            continue;
        }
        let (place, text) = (Place::Lines { first, end: index, is_item: false }, std::mem::take(&mut head));
        first = index + 1;
        if let Some(items) = items.take() {
            let mut head: Map<String, Value> = parse_part(&text)?;
            (head.remove("items")? == serde_json::json!([null])).then_some(())?;
            documents.push((place, Some(Document::List(head.into(), items))));
        } else if !text.lines().all(is_blank) {
            documents.push((place, None));
            objects.add(move || {
                let object: Map<String, Value> = parse_part(&text)?;
                (!object.is_empty() && !object.contains_key("items"))
                    .then(|| Entry::early(object.into(), None))
            });
        }
    }
    in_order(documents, objects)
}

/// Each item begins with a dash, in the column of the first.
fn read_items(lines: &mut Peekable<impl Iterator<Item = Line>>) -> Option<Items> {
    let indent = indent_of(lines.peek()?.1.as_ref()?);
    let is_start = |line: &str| indent_of(line) == indent && line[indent..].starts_with("- ");
    let is_within = |line: &str| indent_of(line) > indent || is_blank(line);
    let (mut workers, mut places) = (Workers::default(), Vec::new());
    while let Some((first, line)) = lines.next_if(|(_, line)| line.as_deref().is_some_and(is_start)) {
        let (mut item, mut end) = (line? + "\n", first + 1);
        while let Some((_, line)) = lines.next_if(|(_, line)| line.as_deref().is_some_and(is_within)) {
            item.extend([line?.as_str(), "\n"]);
            end += 1;
        }
        places.push(Place::Lines { first, end, is_item: true });
        workers.add(move || {
            parse_part(&item).map(|[object]: [Map<String, Value>; 1]| Entry::early(object.into(), None))
        });
    }
    let is_whole = !places.is_empty() && indent_of(lines.peek()?.1.as_ref()?) == 0;
    is_whole.then_some(Items { entries: workers.finish()?, places })
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

fn is_blank(line: &str) -> bool {
    matches!(line.trim_start_matches(' ').chars().next(), None | Some('#'))
}

/// A part is one level less deep than in its file, and cannot see the file's anchors.
fn parse_part<T: DeserializeOwned>(text: &str) -> Option<T> {
    let mut options = yaml_options(text.len());
    let budget = options.budget.as_mut()?;
    (budget.max_depth, budget.max_anchors) = (MAX_DEPTH - 1, 0);
    serde_saphyr::from_str_with_options(text, options).ok()
}
