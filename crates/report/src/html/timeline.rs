//! The timeline: a row for each workload and each node, with its states and its disruptions.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use askama::Template;
use holdfast_ledger::Record;
use holdfast_model::text::counted;
use holdfast_model::{Kind, Map, Time, format_duration};
use holdfast_protocol::{Cause, Disruption};
use itertools::Itertools;

use crate::html::axis::{Axis, Percent};
use crate::html::collapse::{Collapsible, Overflow};
use crate::html::deaths::Anchors;
use crate::html::legend::{Badge, State};
use crate::html::outcome::Outcome;
use crate::html::run::{History, PodCount, WorkloadHistory, workload_of};
use crate::html::text::Text;
use crate::layout::group_by;

/// This many rows are always shown, and more only if something happens in them.
const FEWEST_SHOWN: usize = 5;
const MAX_SHOWN: usize = 10;
const MAX_ROWS: usize = 60;
/// No more rows are drawn once those of one kind have this many bands and marks.
const MAX_SHAPES: usize = 800;
const PLAIN_BYTES: usize = 300_000;
/// Neighbouring bands that are both narrower than this are drawn as the worse of the two.
const NARROW: f64 = 0.7;

/// The states and the disruptions of one workload or node.
#[derive(Default)]
struct ObjectHistory {
    /// Each state holds until the next.
    states: Vec<(Time, State)>,
    /// When it had the smallest share of the pods that it wanted.
    fewest: Option<PodCount>,
    /// As indices into the outcome's deaths.
    deaths: Vec<usize>,
}

impl ObjectHistory {
    fn is_eventful(&self) -> bool {
        !self.deaths.is_empty() || self.states.iter().any(|(_, state)| *state > State::Starting)
    }
}

/// A span of time in one state.
struct Period {
    from: Time,
    to: Time,
    state: State,
}

/// The panel with the rows of all workloads, or of all nodes.
#[derive(Template)]
#[template(path = "timeline.html")]
pub(crate) struct Timeline {
    heading: &'static str,
    axis: Axis,
    rows: Collapsible<TimelineRow>,
    rest: Overflow,
    /// How many of the rows that are not shown at first are eventful.
    eventful: usize,
    key: BTreeSet<State>,
}

/// One workload or node, as it is drawn.
#[derive(Template)]
#[template(path = "timeline_row.html")]
struct TimelineRow {
    name: Text,
    summary: Text,
    bands: Vec<Band>,
    /// As many as it takes for no mark to hide another.
    layers: Vec<Vec<Mark>>,
}

/// A period, as it is drawn.
struct Band {
    left: Percent,
    width: Percent,
    state: State,
    title: String,
}

/// Disruptions of one cause that are too close to be drawn apart. It leads to the first.
struct Mark {
    left: Percent,
    badge: Badge,
    count: usize,
    title: Text,
    /// As an index into the outcome's deaths.
    first: usize,
    anchor: String,
}

/// Lays out the timelines of one outcome.
pub(crate) struct TimelineBuilder<'a> {
    pub(crate) outcome: &'a Outcome,
    pub(crate) axis: Axis,
    /// How much of the axis a mark covers.
    pub(crate) mark_width: f64,
}

impl TimelineBuilder<'_> {
    pub(crate) fn timeline(&self, anchors: &mut Anchors) -> Vec<Timeline> {
        if self.outcome.is_answer() && self.outcome.deaths.len() < 2 {
            return Vec::new();
        }
        let (mut workloads, mut nodes) = self.outcome.history.as_ref().map(histories).unwrap_or_default();
        for (index, Record { disruption, .. }) in self.outcome.deaths.iter().enumerate() {
            let subject = &disruption.subject;
            if subject.kind == Kind::Pod {
                workloads.entry(workload_of(&subject.key, &subject.owners)).or_default().deaths.push(index);
            }
            if let Some(node) = &subject.node {
                nodes.entry(node.to_string()).or_default().deaths.push(index);
            }
        }
        for objects in [&mut workloads, &mut nodes] {
            objects.sort_by_cached_key(|_, object| Reverse(self.interest(object)));
        }
        let all = [self.panel("Workloads", workloads), self.panel("Nodes", self.varied(nodes))];
        let mut all: Vec<Timeline> = all.into_iter().flatten().collect();

        // Marks in the rows that are not collapsed are the first to get entries of their own.
        let (shown, collapsed): (Vec<_>, Vec<_>) =
            all.iter_mut().map(|panel| (&mut panel.rows.shown, &mut panel.rows.collapsed)).unzip();
        for mark in shown.into_iter().chain(collapsed).flatten().flat_map(|row| &mut row.layers).flatten() {
            mark.anchor = anchors.lead_to(mark.first, mark.badge.0);
        }
        all
    }

    fn death(&self, index: &usize) -> &Disruption {
        &self.outcome.deaths[*index].disruption
    }

    /// Interleaves nodes by cause and state, so that fifty that were drained do not hide one that failed.
    fn varied(&self, objects: Map<String, ObjectHistory>) -> Map<String, ObjectHistory> {
        let kinds = group_by(objects, |(_, object)| {
            let causes = object.deaths.iter().map(|index| self.death(index).attribution.cause);
            (causes.collect::<BTreeSet<Cause>>(), self.worst(object).map(|(state, _)| state))
        });
        let mut turns: Vec<_> = kinds.into_values().flat_map(|alike| alike.into_iter().enumerate()).collect();
        let is_spared = |object: &ObjectHistory| {
            object.deaths.is_empty() && object.states.iter().all(|(_, state)| *state <= State::Unneeded)
        };
        turns.sort_by_key(|(turn, (_, object))| (is_spared(object), !object.is_eventful(), *turn));
        turns.into_iter().map(|(_, named)| named).collect()
    }

    fn panel(&self, heading: &'static str, objects: Map<String, ObjectHistory>) -> Option<Timeline> {
        let (mut rows, mut shapes) = (Vec::new(), 0);
        for (name, object) in objects.iter().take(MAX_ROWS) {
            if shapes >= MAX_SHAPES {
                break;
            }
            let row = self.row(name, object);
            shapes += row.bands.len() + row.layers.iter().map(Vec::len).sum::<usize>();
            rows.push(row);
        }
        let rest = objects.iter().skip(rows.len());
        let rest = rest.map(|(name, object)| [format!("{name}  {}", self.summary(object))]);
        let key = rows.iter().flat_map(|row| &row.bands).map(|band| band.state).collect();
        let eventful = objects.values().filter(|object| object.is_eventful()).count();
        let rows = Collapsible::after(eventful.clamp(FEWEST_SHOWN, MAX_SHOWN), rows);
        (!rows.shown.is_empty()).then(|| Timeline {
            heading,
            axis: self.axis,
            rest: Overflow::new("more, as text", rest, &mut PLAIN_BYTES.clone()),
            eventful: eventful.saturating_sub(rows.shown.len()),
            key,
            rows,
        })
    }

    /// The sort key of a row. Disruptions rank first, so that what was broken all along does not hide them.
    fn interest(&self, object: &ObjectHistory) -> impl Ord + use<> {
        let is_lost = |index: &usize| self.death(index).subject.kind == Kind::Node;
        let worst = self.worst(object);
        (
            object.is_eventful(),
            !object.deaths.is_empty(),
            object.states.iter().skip_while(|(_, state)| *state == State::Starting).count() > 1,
            object.deaths.iter().any(is_lost),
            worst.map(|(state, _)| state),
            object.states.last().map(|(_, state)| *state),
            object.deaths.len(),
            worst.map(|(_, length)| length),
        )
    }

    /// The worst state, and how long it lasted in all.
    fn worst(&self, object: &ObjectHistory) -> Option<(State, Duration)> {
        let periods = self.periods(object);
        let state = periods.iter().map(|period| period.state).max()?;
        let worst = periods.iter().filter(|period| period.state == state);
        Some((state, worst.map(|period| period.to.since(period.from)).sum()))
    }

    fn periods(&self, object: &ObjectHistory) -> Vec<Period> {
        let Some(History { end, .. }) = self.outcome.history else { return self.blind_spots() };
        let ends = object.states.iter().skip(1).map(|(at, _)| *at).chain([end]);
        let all = object.states.iter().zip(ends).map(|(&(from, state), to)| Period { from, to, state });
        all.filter(|period| period.from < period.to).collect()
    }

    fn blind_spots(&self) -> Vec<Period> {
        let Axis { from, to, .. } = self.axis;
        let spots = self.outcome.blind_spots.iter().filter(|spot| from < spot.to && spot.from < to);
        spots.map(|spot| Period { from: spot.from, to: spot.to, state: State::Unwatched }).collect()
    }

    fn summary(&self, object: &ObjectHistory) -> String {
        let subjects = object.deaths.iter().map(|index| self.death(index));
        let (removals, pods): (Vec<_>, Vec<_>) = subjects.partition(|death| death.subject.kind == Kind::Node);
        let removed = removals.last().map(|death| format!("removed at {}", self.axis.text(death.at)));
        let disrupted = (!pods.is_empty()).then(|| counted(pods.len(), "disruption"));
        let state = removed.or_else(|| self.worst_in_words(object));
        [state, disrupted].into_iter().flatten().join(", ")
    }

    fn worst_in_words(&self, object: &ObjectHistory) -> Option<String> {
        let (state, length) = self.worst(object)?;
        let lasting =
            object.states.last().filter(|(_, last)| *last == state).map(|(at, _)| self.axis.text(*at));
        Some(match (state, object.fewest, lasting) {
            (State::Absent | State::Ready | State::Unwatched, ..) => return None,
            (State::Starting, ..) => format!("started in {}", format_duration(length)),
            (State::Short, Some(PodCount { ready, wanted }), lasting) => {
                let still = if lasting.is_some() { " and short at the end" } else { "" };
                format!("down to {ready} of {wanted} ready{still}")
            }
            (_, _, Some(since)) => format!("{} from {since} on", state.name()),
            _ => format!("{} for {}", state.name(), format_duration(length)),
        })
    }

    fn row(&self, name: &str, object: &ObjectHistory) -> TimelineRow {
        let by_cause = group_by(object.deaths.iter().copied(), |index| self.death(index).attribution.cause);
        let marks = by_cause.iter().flat_map(|(cause, indices)| self.marks(*cause, indices)).collect();
        let (name, summary) = (Text::new(name), Text::new(self.summary(object)));
        TimelineRow { name, summary, bands: self.bands(object), layers: self.layers(marks) }
    }

    fn layers(&self, mut marks: Vec<Mark>) -> Vec<Vec<Mark>> {
        marks.sort_by_key(|mark| mark.first);
        let mut layers: Vec<Vec<Mark>> = Vec::new();
        for mark in marks {
            // A mark at the very start is pushed right, to stay in its row.
            let is_clear =
                |last: &Mark| last.left.0.max(self.mark_width / 2.0) + self.mark_width <= mark.left.0;
            match layers.iter_mut().find(|layer| layer.last().is_some_and(is_clear)) {
                Some(layer) => layer.push(mark),
                None => layers.push(vec![mark]),
            }
        }
        layers
    }

    fn bands(&self, object: &ObjectHistory) -> Vec<Band> {
        let width = |from: Time, to: Time| self.axis.place(to).0 - self.axis.place(from).0;
        let mut merged: Vec<(Period, &str)> = Vec::new();
        for next in self.periods(object) {
            let is_narrow = |period: &Period| width(period.from, period.to) < NARROW;
            match merged.last_mut() {
                Some((last, how)) if width(last.from, next.from) < NARROW && is_narrow(&next) => {
                    (last.to, last.state, *how) = (next.to, last.state.max(next.state), " at times")
                }
                _ => merged.push((next, "")),
            }
        }
        let band = |(Period { from, to, state }, how): (Period, &str)| Band {
            left: self.axis.place(from),
            width: Percent(width(from, to)),
            state,
            title: format!("{}{how} {}", state.name(), self.axis.span(from, to)),
        };
        merged.into_iter().filter(|(period, _)| period.state != State::Absent).map(band).collect()
    }

    fn marks(&self, cause: Cause, mut indices: &[usize]) -> Vec<Mark> {
        let death = |index: &usize| self.death(index);
        let mut marks = Vec::new();
        while let [index, ..] = indices {
            let (first, left) = (death(index), self.axis.place(death(index).at));
            let is_close = |other: &&usize| self.axis.place(death(other).at).0 < left.0 + self.mark_width;
            let (close, later) = indices.split_at(indices.iter().take_while(is_close).count());
            let others =
                if close.len() > 1 { format!(" and {} more", close.len() - 1) } else { String::new() };
            let when = self.axis.span(first.at, close.last().map_or(first, death).at);
            marks.push(Mark {
                left,
                badge: Badge(cause),
                count: close.len(),
                title: Text::new(format!("{}: {}{others} {when}", cause.name(), first.subject.key)),
                first: *index,
                anchor: String::new(),
            });
            indices = later;
        }
        marks
    }
}

/// The histories of the workloads, and those of the nodes.
fn histories(history: &History) -> (Map<String, ObjectHistory>, Map<String, ObjectHistory>) {
    let of_workload = |WorkloadHistory { states, fewest }: &WorkloadHistory| ObjectHistory {
        states: states.clone(),
        fewest: *fewest,
        deaths: Vec::new(),
    };
    let nodes = history.metrics.nodes.iter().map(|(name, statuses)| {
        let states = statuses.iter().map(|(at, status)| (*at, State::from(*status))).collect();
        (name.to_string(), ObjectHistory { states, ..ObjectHistory::default() })
    });
    let workloads = history.workloads.iter().map(|(name, workload)| (name.clone(), of_workload(workload)));
    (workloads.collect(), nodes.collect())
}
