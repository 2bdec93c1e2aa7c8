//! Finds the line of a value, given its path. JSON is YAML, so one parser serves both.

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use super::source::Place;
use crate::field::Segment;

/// The line of the value or, if the path leads through an alias, of the last step before that.
pub(super) fn line_of(text: &str, document: Place, path: &[Segment]) -> usize {
    let (index, (before, text)) = match document {
        Place::Yaml { index } => (index, ("", text)),
        Place::Json { offset } => (0, text.split_at(offset)),
    };
    let events =
        Parser::new_from_str(text).map_while(Result::ok).map(|(event, span)| (event, span.start.line()));
    let mut nodes = events.filter(|(event, _)| event.is_node() || depth_change(event) != 0);
    let mut line = 1;
    descend(&mut nodes, index, path, &mut line);
    before.matches('\n').count() + line
}

fn descend<'a>(
    nodes: &mut impl Iterator<Item = (Event<'a>, usize)>,
    index: usize,
    path: &[Segment],
    line: &mut usize,
) -> Option<()> {
    let mut node = next_document(nodes)?;
    for _ in 0..index {
        skip(nodes, &node.0)?;
        node = next_document(nodes)?;
    }
    *line = node.1;
    for segment in path {
        if depth_change(&node.0) <= 0 {
            return None;
        }
        match segment {
            Segment::Index(index) => {
                node = nodes.next()?;
                for _ in 0..*index {
                    skip(nodes, &node.0)?;
                    node = nodes.next()?;
                }
                *line = node.1;
            }
            Segment::Key(wanted) => loop {
                let (key, key_line) = nodes.next().filter(|(key, _)| depth_change(key) == 0)?;
                node = nodes.next()?;
                if key.scalar().is_some_and(|(key, _)| key == wanted) {
                    *line = key_line;
                    break;
                }
                skip(nodes, &node.0)?;
            },
        }
    }
    Some(())
}

fn next_document<'a>(nodes: &mut impl Iterator<Item = (Event<'a>, usize)>) -> Option<(Event<'a>, usize)> {
    nodes.find(|(root, _)| {
        !matches!(root.scalar(), Some(("" | "~" | "null" | "Null" | "NULL", ScalarStyle::Plain)))
    })
}

/// Reads to the end of the value that begins with `first`.
fn skip<'a>(nodes: &mut impl Iterator<Item = (Event<'a>, usize)>, first: &Event<'_>) -> Option<()> {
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
