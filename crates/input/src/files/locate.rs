//! Finds the lines of values, given their paths. JSON is YAML, so one parser serves both.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};

use holdfast_codec::field::Segment;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use super::window::Window;

/// The parser's events for values, each with its line.
type Nodes<'a> = dyn Iterator<Item = (Event<'static>, usize)> + 'a;
/// Sorted by document and path.
type Queries<'a, 'path> = [&'a mut LineQuery<'path>];

/// Where a document, or an item of a list, is in its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    /// The index, counting only the documents that are not empty.
    Yaml(usize),
    /// The offset in bytes.
    Json(usize),
    /// The indices of its lines of YAML.
    Lines { first: usize, end: usize, is_item: bool },
}

/// A request for the line of a value. `line` is that of the last step of the path that has been found.
pub(super) struct LineQuery<'a> {
    pub(super) document: Place,
    pub(super) path: &'a [Segment],
    pub(super) line: usize,
}

/// Sets each line, in one pass over the text. A path that leads through an alias ends before it.
pub(super) fn find_lines(text: &mut dyn Read, queries: &mut [&mut LineQuery<'_>]) -> Option<()> {
    queries.sort_by_key(|query| (query.document, query.path));
    let first = queries.first()?.document;
    let documents = queries.chunk_by_mut(|a, b| a.document == b.document);
    match first {
        Place::Json(_) => find_by_offsets(text, documents),
        Place::Lines { .. } => find_by_lines(text, documents),
        Place::Yaml(_) => find_by_indices(text, documents),
    }
}

fn find_by_offsets<'a, 'b: 'a, 'c: 'b>(
    text: &mut dyn Read,
    documents: impl Iterator<Item = &'a mut Queries<'b, 'c>>,
) -> Option<()> {
    let (mut window, mut lines_before) = (Window::new(text), 0);
    for queries in documents {
        let Place::Json(offset) = queries[0].document else { return None };
        lines_before += window.advance_to(offset)?;
        visit_document(&mut nodes_of(window.peek_value()?.chars()), queries);
        queries.iter_mut().for_each(|query| query.line += lines_before);
    }
    Some(())
}

fn find_by_lines<'a, 'b: 'a, 'c: 'b>(
    text: &mut dyn Read,
    documents: impl Iterator<Item = &'a mut Queries<'b, 'c>>,
) -> Option<()> {
    let mut lines = BufReader::new(text).lines().map_while(Result::ok).enumerate().peekable();
    // A list's lines include those of its items, so they are kept until the next part begins after them.
    let mut kept = VecDeque::new();
    for queries in documents {
        let Place::Lines { first, end, is_item } = queries[0].document else { return None };
        kept.drain(..kept.partition_point(|(index, _)| *index < first));
        kept.extend(
            std::iter::from_fn(|| lines.next_if(|(index, _)| *index < end))
                .filter(|(index, _)| *index >= first),
        );
        let part = kept.iter().take(end - first).flat_map(|(_, line)| line.chars().chain(['\n']));
        let mut nodes = nodes_of(part).skip(usize::from(is_item));
        visit_document(&mut nodes, queries);
        queries.iter_mut().for_each(|query| query.line += first);
    }
    Some(())
}

fn find_by_indices<'a, 'b: 'a, 'c: 'b>(
    text: &mut dyn Read,
    documents: impl Iterator<Item = &'a mut Queries<'b, 'c>>,
) -> Option<()> {
    let characters =
        |line: String| line.trim_start_matches('\u{feff}').chars().chain(['\n']).collect::<Vec<_>>();
    let mut nodes = nodes_of(BufReader::new(text).lines().map_while(Result::ok).flat_map(characters));
    let mut documents_read = 0;
    for queries in documents {
        let Place::Yaml(position) = queries[0].document else { return None };
        for _ in documents_read..position {
            visit_document(&mut nodes, &mut []);
        }
        visit_document(&mut nodes, queries);
        documents_read = position + 1;
    }
    Some(())
}

fn nodes_of(text: impl Iterator<Item = char>) -> impl Iterator<Item = (Event<'static>, usize)> {
    let events = Parser::new_from_iter(text).map_while(Result::ok);
    (events.map(|(event, span)| (event, span.start.line())))
        .filter(|(event, _)| event.is_node() || depth_change(event) != 0)
}

fn visit_document(mut nodes: &mut Nodes, queries: &mut Queries) -> Option<()> {
    let (root, line) = (&mut nodes).find(|(root, _)| {
        !matches!(root.scalar(), Some(("" | "~" | "null" | "Null" | "NULL", ScalarStyle::Plain)))
    })?;
    visit(nodes, &root, line, queries, 0)
}

/// Reads the value that begins with `first`. `queries` is sorted, and its first `depth` steps lead here.
fn visit(nodes: &mut Nodes, first: &Event, line: usize, queries: &mut Queries, depth: usize) -> Option<()> {
    queries.iter_mut().for_each(|query| query.line = line);
    if depth_change(first) == 0 || queries.last().is_none_or(|query| query.path.len() == depth) {
        return skip(nodes, first);
    }
    for index in 0.. {
        let (event, line) = nodes.next()?;
        let (step, value) = match first {
            _ if depth_change(&event) < 0 => break,
            Event::SequenceStart(..) => (Segment::Index(index), event),
            _ => {
                skip(nodes, &event)?;
                let key = event.scalar().map(|(key, _)| key.to_owned()).unwrap_or_default();
                (Segment::Key(key), nodes.next()?.0)
            }
        };
        let from = queries.partition_point(|query| query.path.get(depth) < Some(&step));
        let to = queries.partition_point(|query| query.path.get(depth) <= Some(&step));
        visit(nodes, &value, line, &mut queries[from..to], depth + 1)?;
    }
    Some(())
}

/// Reads to the end of the value that begins with `first`.
fn skip(nodes: &mut Nodes, first: &Event) -> Option<()> {
    let mut depth = depth_change(first);
    while depth > 0 {
        depth += depth_change(&nodes.next()?.0);
    }
    Some(())
}

fn depth_change(event: &Event<'_>) -> i32 {
    match event {
        Event::MappingStart(..) | Event::SequenceStart(..) => 1,
        Event::MappingEnd | Event::SequenceEnd => -1,
        _ => 0,
    }
}
