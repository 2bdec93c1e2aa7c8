//! The page: sections in order of urgency, each with a column for each outcome.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use askama::Template;
use holdfast_model::{Set, Time};
use holdfast_protocol::{Assumption, Policy};

use crate::html::axis::Axis;
use crate::html::charts;
use crate::html::deaths::{Anchors, Deaths};
use crate::html::figures::{self, Figure};
use crate::html::legend::Badge;
use crate::html::notes::Notes;
use crate::html::outcome::{Listing, Note, Outcome, Tone};
use crate::html::plot::{Plot, Scale};
use crate::html::text::Text;
use crate::html::timeline::{Timeline, TimelineBuilder};

/// How much of the axis a mark covers, on a page with one column.
const MARK_WIDTH: f64 = 5.5;
const LEAST_MARGIN: Duration = Duration::from_secs(5);

/// Writes the page. The first outcome is the one that was asked for, and any other is set beside it.
pub fn write(out: &mut impl io::Write, command: &str, outcomes: &[Outcome]) -> io::Result<()> {
    Page::new(command, outcomes).write_into(out)
}

/// The whole HTML document.
#[derive(Template)]
#[template(path = "page.html")]
struct Page {
    command: Text,
    columns: Vec<Column>,
    figures: Vec<Figure>,
    concerns: Vec<Section>,
    causes: BTreeSet<Badge>,
    /// What the axis leaves out, or how it is to be read.
    axis_note: Option<String>,
    /// Each has a cell for each outcome.
    charts: Vec<Vec<Option<Plot>>>,
    details: Vec<Section>,
}

/// What is drawn of one outcome, but for its listings and charts.
struct Column {
    policy: &'static str,
    tone: Tone,
    word: Text,
    sentence: Text,
    circumstances: Text,
    timeline: Vec<Timeline>,
    deaths: Vec<Deaths>,
}

/// A heading, with the notes that each outcome has for it.
#[derive(Template)]
#[template(path = "section.html")]
struct Section {
    heading: &'static str,
    /// With the name of its policy. There is one for all outcomes if they have the same to say.
    cells: Vec<(&'static str, Option<Notes>)>,
}

impl Page {
    fn new(command: &str, outcomes: &[Outcome]) -> Self {
        let (axes, axis_note) = axes(outcomes);
        let mark_width = MARK_WIDTH * outcomes.len() as f64;
        let column = |(index, (outcome, axis)): (usize, (&Outcome, &Axis))| {
            let mut anchors = Anchors::new(index);
            Column {
                policy: policy(outcome),
                tone: outcome.verdict.tone,
                word: Text::new(&outcome.verdict.word),
                sentence: Text::new(&outcome.verdict.sentence),
                circumstances: Text::new(&outcome.circumstances),
                timeline: TimelineBuilder { outcome, axis: *axis, mark_width }.timeline(&mut anchors),
                deaths: Deaths::all(outcome, axis, anchors),
            }
        };
        let mut details = sections(outcomes, |outcome| &outcome.details);
        details.extend(assumptions(outcomes));
        Self {
            command: Text::new(command),
            columns: outcomes.iter().zip(&axes).enumerate().map(column).collect(),
            figures: if outcomes.len() > 1 { figures::compared(outcomes) } else { Vec::new() },
            concerns: sections(outcomes, |outcome| &outcome.concerns),
            causes: figures::causes(outcomes),
            axis_note,
            charts: charts::ALL.iter().filter_map(|chart_fn| plots(*chart_fn, outcomes, &axes)).collect(),
            details,
        }
    }

    fn has_timeline(&self) -> bool {
        self.columns.iter().any(|column| !column.timeline.is_empty())
    }
}

impl Section {
    /// `None` if no outcome has a note for it.
    fn new(heading: &'static str, outcomes: &[Outcome], notes: &[&[Note]]) -> Option<Self> {
        let cells = match notes {
            [only] => vec![("", Notes::new(only))],
            [first, rest @ ..] if rest.iter().all(|next| next == first) => vec![("both", Notes::new(first))],
            _ => outcomes.iter().map(policy).zip(notes.iter().copied().map(Notes::new)).collect(),
        };
        cells.iter().any(|(_, notes)| notes.is_some()).then_some(Self { heading, cells })
    }

    fn anchor(&self) -> String {
        self.heading.to_lowercase().replace(' ', "-")
    }
}

fn policy(outcome: &Outcome) -> &'static str {
    outcome.policy.map_or("", Policy::name)
}

fn sections(outcomes: &[Outcome], listings: fn(&Outcome) -> &Vec<Listing>) -> Vec<Section> {
    let headings: Set<&'static str> = outcomes.iter().flat_map(listings).map(|list| list.heading).collect();
    let section = |heading| {
        let notes = |outcome| {
            listings(outcome).iter().find(|list| list.heading == heading).map_or(&[][..], |list| &list.notes)
        };
        Section::new(heading, outcomes, &outcomes.iter().map(notes).collect::<Vec<_>>())
    };
    headings.into_iter().filter_map(section).collect()
}

fn assumptions(outcomes: &[Outcome]) -> Option<Section> {
    let note = |assumption: &Assumption| Note { title: assumption.to_string(), ..Note::default() };
    let all: Vec<Vec<Note>> =
        outcomes.iter().map(|outcome| outcome.assumptions.iter().map(note).collect()).collect();
    Section::new("Assumptions", outcomes, &all.iter().map(Vec::as_slice).collect::<Vec<_>>())
}

fn plots(chart_fn: charts::ChartFn, outcomes: &[Outcome], axes: &[Axis]) -> Option<Vec<Option<Plot>>> {
    let charts: Vec<_> = outcomes.iter().zip(axes).map(|(outcome, axis)| chart_fn(outcome, axis)).collect();
    let scale = Scale::of(charts.iter().flatten().next()?.unit, charts.iter().flatten());
    Some(charts.into_iter().zip(axes).map(|(chart, axis)| Some(Plot::new(chart?, *axis, scale))).collect())
}

/// One for each outcome, all of the same length. The quiet end of a run is left off.
fn axes(outcomes: &[Outcome]) -> (Vec<Axis>, Option<String>) {
    let axes: Vec<Axis> = outcomes.iter().map(eventful).collect();
    let length = axes.iter().map(|axis| axis.to.since(axis.from)).max().unwrap_or_default();
    let axes: Vec<Axis> = axes.iter().map(|axis| Axis { to: axis.from + length, ..*axis }).collect();
    let note = outcomes.first().zip(axes.first()).and_then(|(outcome, axis)| match &outcome.history {
        Some(history) => (axis.to < history.end).then(|| {
            format!("The lanes stay as at the right edge until the end, at {}.", axis.text(history.end))
        }),
        None => outcome.origin.is_none().then(|| format!("In UTC, {}.", axis.span(axis.from, axis.to))),
    });
    (axes, note)
}

fn eventful(outcome: &Outcome) -> Axis {
    let margin = |from: Time, to: Time| (to.since(from) / 10).max(LEAST_MARGIN);
    let times = || outcome.deaths.iter().map(|record| record.disruption.at);
    let (first, last) = (times().min().unwrap_or_default(), times().max());
    let (from, to) = match &outcome.history {
        Some(history) => match history.last_change().max(last).filter(|last| history.began < *last) {
            Some(last) => (history.began, history.end.min(last + margin(history.began, last))),
            None => (history.began, history.end),
        },
        None => {
            let last = last.unwrap_or(first);
            let from =
                outcome.origin.filter(|origin| *origin <= first).unwrap_or(first - margin(first, last));
            (from, last + margin(from, last))
        }
    };
    Axis { origin: outcome.origin, from, to }
}
