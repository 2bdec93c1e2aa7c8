//! Sections of indented entries, in which text from the cluster cannot drive the terminal.

use std::fmt::Display;
use std::hash::Hash;
use std::io::{self, Write};

use holdfast_model::text::{printable, some_of};
use holdfast_model::{Key, Kind, Map, Name, well_known};
use holdfast_protocol::{Disruption, Subject};
use itertools::Itertools;

/// A section shows this many entries, and an entry this many lines. The JSON has them all.
const MAX_ENTRIES: usize = 25;
const MAX_LINES: usize = 10;

/// A first line, and the lines that are indented below it.
pub struct Entry(pub String, pub Vec<String>);

pub(crate) fn by_owner<'a>(
    pods: impl Iterator<Item = (&'a Key, Option<&'a String>)>,
) -> impl Iterator<Item = String> {
    let mut pods: Vec<_> = pods.collect();
    pods.sort();
    grouped(pods, |(key, owner)| (&key.namespace, *owner)).map(|group| {
        let (key, owner) = group[0];
        let place = place(key);
        let names = some_of(group.iter().map(|(key, _)| &key.name));
        owner.map_or(format!("{names}{place}"), |owner| format!("{} of {owner}{place}: {names}", group.len()))
    })
}

/// Such as `2 taint, 1 oom`, for disruptions that are grouped by their cause.
pub(crate) fn count_by_cause(groups: &[Vec<&Disruption>]) -> String {
    groups.iter().map(|group| format!("{} {}", group.len(), group[0].attribution.cause.name())).join(", ")
}

/// ` in NAMESPACE`, unless that goes without saying.
pub(crate) fn place(key: &Key) -> String {
    let is_implied = key.namespace.is_empty() || key.namespace == well_known::DEFAULT_NAMESPACE;
    if is_implied { String::new() } else { format!(" in {}", key.namespace) }
}

/// Groups that are never empty, in the order of their first members.
pub(crate) fn group_by<T, K: Hash + Eq>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Map<K, Vec<T>> {
    let mut groups: Map<K, Vec<T>> = Map::default();
    for item in items {
        groups.entry(key(&item)).or_default().push(item);
    }
    groups
}

/// `pod` or `node`.
pub(crate) fn noun(subject: &Subject) -> String {
    subject.kind.name().to_lowercase()
}

/// The node that a pod ran on. `None` for a node itself.
pub(crate) fn node_of_pod(subject: &Subject) -> Option<&Name> {
    if subject.kind == Kind::Pod { subject.node.as_ref() } else { None }
}

/// The groups of [`group_by`], without their keys.
pub(crate) fn grouped<T, K: Hash + Eq>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> impl Iterator<Item = Vec<T>> {
    group_by(items, key).into_values()
}

pub fn plain(line: impl Display) -> Entry {
    Entry(line.to_string(), Vec::new())
}

pub fn section(out: &mut impl Write, heading: &str, entries: impl Iterator<Item = Entry>) -> io::Result<()> {
    let mut entries = entries.peekable();
    if entries.peek().is_some() {
        writeln!(out, "\n{heading}")?;
    }
    for Entry(first, rest) in entries.by_ref().take(MAX_ENTRIES) {
        writeln!(out, "  {}", printable(first))?;
        rest.iter().take(MAX_LINES).try_for_each(|line| writeln!(out, "    {}", printable(line)))?;
        more(out, "    ", rest.len().saturating_sub(MAX_LINES))?;
    }
    more(out, "  ", entries.count())
}

fn more(out: &mut impl Write, indent: &str, count: usize) -> io::Result<()> {
    if count == 0 { Ok(()) } else { writeln!(out, "{indent}and {count} more; -o json lists them all") }
}
