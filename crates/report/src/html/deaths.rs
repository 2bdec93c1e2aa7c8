//! Each disruption with its chain of reasons, by cause, and together with those that have the same reason.

use std::cmp::Reverse;
use std::iter;

use askama::Template;
use holdfast_ledger::Record;
use holdfast_model::text::counted;
use holdfast_model::{Kind, Set};
use holdfast_protocol::{Attribution, CausalStep, Cause};
use itertools::Itertools;

use crate::chain::{death_step, gaps, with_death};
use crate::html::axis::Axis;
use crate::html::collapse::{Collapsible, Overflow};
use crate::html::legend::Badge;
use crate::html::outcome::Outcome;
use crate::html::text::Text;
use crate::layout::{group_by, node_of_pod, noun};

/// This many get elements of their own, and the others are plain text.
const MAX_ENTRIES: usize = 300;
/// Where `why` has found no more than this, their chains are the answer.
const MAX_OPEN: usize = 3;
const MAX_STEPS: usize = 20;
const REASONS_SHOWN: usize = 4;
const ENTRIES_SHOWN: usize = 4;
const PLAIN_BYTES: usize = 3_000_000;

/// Which disruptions get an entry of their own, and how to link to them.
pub(crate) struct Anchors {
    /// Tells the outcomes of one page apart.
    prefix: String,
    chosen: Set<usize>,
}

impl Anchors {
    pub(crate) fn new(outcome: usize) -> Self {
        Self { prefix: format!("d{outcome}"), chosen: Set::default() }
    }

    /// The anchor of a disruption's entry or, once the entries are used up, of the plain text that has it.
    pub(crate) fn lead_to(&mut self, index: usize, cause: Cause) -> String {
        self.choose(index);
        if self.chosen.contains(&index) { self.of_entry(index) } else { self.of_text(cause) }
    }

    fn choose(&mut self, index: usize) {
        if self.chosen.len() < MAX_ENTRIES {
            self.chosen.insert(index);
        }
    }

    fn of_entry(&self, index: usize) -> String {
        format!("{}-{index}", self.prefix)
    }

    fn of_text(&self, cause: Cause) -> String {
        format!("{}-{}", self.prefix, cause.name())
    }
}

/// The panel with all disruptions of one cause.
#[derive(Template)]
#[template(path = "deaths.html")]
pub(crate) struct Deaths {
    badge: Badge,
    tally: String,
    reasons: Collapsible<Reason>,
    rest: Overflow,
}

/// The disruptions that share an actor and an explanation.
#[derive(Template)]
#[template(path = "reason.html")]
struct Reason {
    why: Text,
    byline: Text,
    entries: Collapsible<Entry>,
    /// How many more there are in the plain text.
    as_text: usize,
}

/// One disruption, which expands to its chain of causes.
#[derive(Template)]
#[template(path = "entry.html")]
struct Entry {
    anchor: String,
    is_open: bool,
    when: String,
    name: Text,
    place: Text,
    steps: Vec<Step>,
}

/// One line of a chain of causes.
struct Step {
    when: String,
    /// Since the step before.
    gap: String,
    what: Text,
    is_death: bool,
}

impl Deaths {
    /// The commonest cause first. A run's disruptions are oldest first, and an answer's newest first.
    pub(crate) fn all(outcome: &Outcome, axis: &Axis, mut anchors: Anchors) -> Vec<Self> {
        let records = &outcome.deaths;
        let mut causes =
            group_by(records.iter().enumerate(), |(_, record)| record.disruption.attribution.cause);
        causes.sort_by_key(|_, all| Reverse(all.len()));
        if outcome.is_answer() {
            causes.values_mut().for_each(|all| all.reverse());
        }
        let is_open = outcome.is_answer() && records.len() <= MAX_OPEN;
        // The causes take turns, so that a common one does not crowd out the others.
        for turn in 0..MAX_ENTRIES {
            causes.values().filter_map(|all| all.get(turn)).for_each(|(index, _)| anchors.choose(*index));
        }
        let of_cause = |(cause, all): (&Cause, &Vec<(usize, &Record)>)| {
            let alike = group_by(all.iter().copied(), |&(_, record)| {
                let Attribution { certainty, actor, why, .. } = &record.disruption.attribution;
                (certainty, actor, why)
            });
            let reasons = alike.values().filter_map(|alike| Reason::new(alike, axis, &anchors, is_open));
            let others = all.iter().filter(|(index, _)| !anchors.chosen.contains(index));
            let mut space = PLAIN_BYTES / records.len() * all.len();
            let mut rest =
                Overflow::new("more, as text", others.map(|(_, record)| as_text(record, axis)), &mut space);
            rest.anchor = Some(anchors.of_text(*cause));
            let reasons = Collapsible::after(REASONS_SHOWN, reasons.collect());
            Self { badge: Badge(*cause), tally: tally(all, axis), reasons, rest }
        };
        causes.iter().map(of_cause).collect()
    }
}

impl Reason {
    /// `None` if none of them gets an entry.
    fn new(alike: &[(usize, &Record)], axis: &Axis, anchors: &Anchors, is_open: bool) -> Option<Self> {
        let chosen = alike.iter().filter(|(index, _)| anchors.chosen.contains(index));
        let entry = |(index, record): &(usize, &Record)| Entry::new(record, axis, anchors.of_entry(*index));
        let entries: Vec<Entry> = chosen.map(|one| Entry { is_open, ..entry(one) }).collect();
        let Attribution { certainty, actor, why, .. } = &alike.first()?.1.disruption.attribution;
        (!entries.is_empty()).then(|| Self {
            why: Text::new(why),
            byline: Text::new(format!("{}, by {actor} ({})", tally(alike, axis), certainty.name())),
            as_text: alike.len() - entries.len(),
            entries: Collapsible::after(ENTRIES_SHOWN, entries),
        })
    }
}

impl Entry {
    fn new(record: &Record, axis: &Axis, anchor: String) -> Self {
        let subject = &record.disruption.subject;
        let owner = subject.owners.last().map(|owner| format!("of {owner}"));
        let node = node_of_pod(subject).map(|node| format!("on {node}"));
        let zone = subject.zone.as_ref().map(|zone| format!("in zone {zone}"));
        let when = match record.not_before {
            Some(earliest) => format!("{} to {}", axis.text(earliest), axis.text(record.disruption.at)),
            None => axis.text(record.disruption.at),
        };
        let name = Text::new(format!("{} {}", noun(subject), subject.key));
        let place = Text::new([owner, node, zone].into_iter().flatten().join(" "));
        Self { anchor, is_open: false, when, name, place, steps: steps(record, axis) }
    }
}

/// The chain, with the death itself in its place.
fn steps(record: &Record, axis: &Axis) -> Vec<Step> {
    let Attribution { why, chain, .. } = &record.disruption.attribution;
    let mut death = death_step(record);
    if chain.is_empty() {
        death.what += &format!(": {why}");
    }
    let (earlier, chain) = chain.split_at(chain.len().saturating_sub(MAX_STEPS));
    let mut chain = with_death(chain, record, death.clone());
    if !earlier.is_empty() {
        let skipped = counted(earlier.len(), "earlier step");
        chain.insert(0, CausalStep::new(None, format!("{skipped}, which -o json lists")));
    }
    let step = |(link, gap): (&CausalStep, String)| Step {
        when: link.at.map(|at| axis.text(at)).unwrap_or_default(),
        gap,
        what: Text::new(&link.what),
        is_death: *link == death,
    };
    chain.iter().zip(gaps(&chain)).map(step).collect()
}

fn as_text(record: &Record, axis: &Axis) -> impl Iterator<Item = String> {
    // Lazily, as there may be no room for it.
    iter::once(record).flat_map(|record| {
        let Entry { when, name, place, steps, .. } = Entry::new(record, axis, String::new());
        let Attribution { certainty, actor, why, chain, .. } = &record.disruption.attribution;
        let why = (!chain.is_empty()).then(|| format!("  why: {why}"));
        let steps = steps.into_iter().map(|Step { when, what, .. }| format!("  {when}  {what}"));
        let first = format!("{when}  {name} {place}, by {actor} ({})", certainty.name());
        iter::once(first).chain(why).chain(steps)
    })
}

/// Such as `1 node and 3 pods from 10m to 11m`.
fn tally(all: &[(usize, &Record)], axis: &Axis) -> String {
    let nouns = group_by(all, |(_, record)| {
        match (record.disruption.subject.kind, record.disruption.attribution.cause) {
            (Kind::Node, _) => "node",
            (_, Cause::Oom) => "kill",
            _ => "pod",
        }
    });
    let counts = nouns.iter().map(|(noun, same)| counted(same.len(), noun)).join(" and ");
    let times = all.iter().map(|(_, record)| record.disruption.at).minmax().into_option();
    format!("{counts} {}", times.map(|(first, last)| axis.span(first, last)).unwrap_or_default())
}
