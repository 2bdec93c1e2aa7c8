//! Usage traces: CSV files, gzipped or not, of what pods use over time.

use std::collections::BTreeMap;
use std::fs::File;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use csv::{ReaderBuilder, StringRecord, Trim};

use holdfast_model::text::{clipped, some_of, suggestion};
use holdfast_model::{Amount, Map, Name};

use super::packed::unpacked;
use super::source::{decode, unreadable};
use super::{InputError, Origin};

const COLUMNS: [&str; 4] = ["series", "seconds", "cpu_millicores", "memory_bytes"];

const MAX_ROWS: usize = 5_000_000;
/// 3650 days, as for any duration.
const MAX_SECONDS: f64 = 315_360_000.0;
const MAX_UNITS: f64 = 1e18;

/// Amounts in order of time, each of which holds until the next.
pub type Curve = Arc<[(Duration, Amount)]>;

/// The CPU and memory usage of one series in a trace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Series {
    pub cpu: Curve,
    pub memory: Curve,
}

/// The series of a trace file, by name.
pub type Trace = Map<Name, Series>;

/// The files that a scenario has named so far.
#[derive(Default)]
pub(super) struct Traces(Map<PathBuf, Trace>);

impl Traces {
    pub(super) fn series(&mut self, file: &str, name: &str, step: &Origin) -> Result<Series, InputError> {
        let path = step.source.folder.join(file);
        let identity = path.canonicalize().map_err(|error| {
            step.child("trace").error(format_args!("cannot read the trace {}: {error}", path.display()))
        })?;
        if !self.0.contains_key(&identity) {
            self.0.insert(identity.clone(), read_trace(&path)?);
        }
        let (trace, path) = (&self.0[&identity], path.display());
        trace.get(name).cloned().ok_or_else(|| {
            let (known, hint) = (some_of(trace.keys()), suggestion(name, trace.keys().map(Name::as_str)));
            let message = format!("{path} has no series {name:?}; expected one of {known}{hint}");
            step.child("series").error(message)
        })
    }
}

pub fn read_trace(path: &Path) -> Result<Trace, InputError> {
    let name = path.display().to_string();
    let text = File::open(path).and_then(|file| decode(unpacked(file)?.1));
    let text = text.map_err(|error| unreadable(&name, &error))?;
    parse(&text).map_err(|(offset, message)| InputError::at_line(&name, line_at(&text, offset), message))
}

/// A record's offset is where the one before it ended, which may be before some line ends.
fn line_at(text: &str, offset: usize) -> usize {
    let rest = text.get(offset..).unwrap_or_default().trim_start_matches(['\r', '\n']);
    let before = &text[..text.len() - rest.len()];
    1 + before.matches('\n').count().max(before.matches('\r').count())
}

/// The rows that are not blank, each with its offset.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = (usize, StringRecord)> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    // Text in memory, with rows of any length, leaves nothing to fail.
    let records = builder.from_reader(text.as_bytes()).into_records().map_while(Result::ok);
    let rows = records.filter(|record| record.iter().any(|cell| !cell.is_empty()));
    rows.map(|row| (row.position().map_or(0, |position| position.byte() as usize), row))
}

/// The layout of a trace's CSV columns.
struct Header {
    separator: u8,
    width: usize,
    /// Where each of `COLUMNS` is.
    places: [usize; 4],
}

impl Header {
    fn of(text: &str, separator: u8) -> Option<Self> {
        let (_, names) = rows(text, separator).next()?;
        let mut places = [0; 4];
        for (place, column) in places.iter_mut().zip(COLUMNS) {
            let mut matches = names.iter().enumerate().filter(|(_, name)| name.eq_ignore_ascii_case(column));
            let (Some((index, _)), None) = (matches.next(), matches.next()) else { return None };
            *place = index;
        }
        Some(Self { separator, width: names.len(), places })
    }

    fn read<'r>(&self, row: &'r StringRecord) -> Result<(&'r str, Duration, [Amount; 2]), String> {
        if row.iter().skip(self.width).any(|cell| !cell.is_empty()) {
            return Err(format!("expected {} values, as in the header, found {}", self.width, row.len()));
        }
        let cell = |column: usize| row.get(self.places[column]).unwrap_or_default();
        let number = |column: usize, most: f64| {
            // Where semicolons separate the values, a point may well separate thousands.
            let must_be_whole = self.separator == b';';
            let (text, name) = (cell(column), COLUMNS[column]);
            let is_ambiguous = must_be_whole && text.contains('.');
            let (whole, found) = (if must_be_whole { "whole " } else { "" }, clipped(text, 80));
            let expected =
                || format!("{name}: expected a plain {whole}number from 0 to {most}, found {found:?}");
            text.parse()
                .ok()
                .filter(|number| (0.0..=most).contains(number) && !is_ambiguous)
                .ok_or_else(expected)
        };
        if cell(0).is_empty() || cell(0).contains(char::is_control) {
            return Err(format!("series: expected a name, found {:?}", clipped(cell(0), 80)));
        }
        let after = Duration::from_millis((number(1, MAX_SECONDS)? * 1000.0).round() as u64);
        let amounts = [number(2, MAX_UNITS)?, number(3, MAX_UNITS)?];
        Ok((cell(0), after, amounts.map(|amount| amount.round() as Amount)))
    }
}

/// An error has the offset of its row.
fn parse(text: &str) -> Result<Trace, (usize, String)> {
    let header = b",;\t".iter().find_map(|separator| Header::of(text, *separator)).ok_or_else(|| {
        let found = clipped(text.trim_start().lines().next().unwrap_or_default(), 80);
        (0, format!("expected a header that has each of {} once, found {found:?}", COLUMNS.join(",")))
    })?;
    let mut all: Map<Name, BTreeMap<Duration, [Amount; 2]>> = Map::default();
    for (count, (offset, row)) in rows(text, header.separator).skip(1).enumerate() {
        if count == MAX_ROWS {
            return Err((offset, format!("the trace passes the limit of {MAX_ROWS} rows here")));
        }
        let (series, after, amounts) = header.read(&row).map_err(|message| (offset, message))?;
        if all.entry(series.into()).or_default().insert(after, amounts).is_some_and(|old| old != amounts) {
            let (series, seconds) = (clipped(series, 80), after.as_secs_f64());
            let message = format!("an earlier row has other values for {series:?} at second {seconds}");
            return Err((offset, message));
        }
    }
    if all.is_empty() {
        return Err((0, "expected rows below the header, found none".to_owned()));
    }
    let series = |rows: BTreeMap<Duration, [Amount; 2]>| {
        let curve = |index: usize| rows.iter().map(|(after, amounts)| (*after, amounts[index])).collect();
        Series { cpu: curve(0), memory: curve(1) }
    };
    Ok(all.into_iter().map(|(name, rows)| (name, series(rows))).collect())
}
