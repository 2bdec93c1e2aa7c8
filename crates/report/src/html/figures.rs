//! The few numbers by which runs are compared.

use std::collections::BTreeSet;

use holdfast_ledger::Record;
use holdfast_model::Kind;
use holdfast_protocol::Cause;

use crate::html::legend::Badge;
use crate::html::outcome::Outcome;
use crate::html::run::History;

/// One row of the table that compares runs.
pub(crate) struct Figure {
    pub(crate) name: &'static str,
    /// Where it counts the disruptions of one cause.
    pub(crate) badge: Option<Badge>,
    /// One for each outcome.
    pub(crate) values: Vec<usize>,
}

impl Figure {
    pub(crate) fn differs(&self) -> bool {
        self.values.windows(2).any(|pair| pair[0] != pair[1])
    }
}

pub(crate) fn causes(outcomes: &[Outcome]) -> BTreeSet<Badge> {
    let deaths = outcomes.iter().flat_map(|outcome| &outcome.deaths);
    deaths.map(|record| Badge(record.disruption.attribution.cause)).collect()
}

pub(crate) fn compared(outcomes: &[Outcome]) -> Vec<Figure> {
    let deaths = |name, kind: Kind, cause: Option<Cause>| {
        let counts = |Record { disruption: death, .. }: &&Record| {
            death.subject.kind == kind && cause.is_none_or(|cause| death.attribution.cause == cause)
        };
        let count = |outcome: &Outcome| outcome.deaths.iter().filter(counts).count();
        Figure { name, badge: cause.map(Badge), values: outcomes.iter().map(count).collect() }
    };
    let mut figures = Vec::new();
    for (name, kind) in [("Disruptions of pods", Kind::Pod), ("Nodes removed", Kind::Node)] {
        figures.push(deaths(name, kind, None));
        let by_cause =
            causes(outcomes).into_iter().map(|Badge(cause)| deaths(cause.name(), kind, Some(cause)));
        figures.extend(by_cause.filter(|figure| figure.values.iter().any(|count| *count > 0)));
    }
    let histories: Vec<&History> = outcomes.iter().filter_map(|outcome| outcome.history.as_ref()).collect();
    let of_history = |name, count: fn(&History) -> usize| Figure {
        name,
        badge: None,
        values: histories.iter().map(|history| count(history)).collect(),
    };
    figures.extend([
        of_history("Workloads left with no ready pod", |history| {
            history.workloads.values().filter(|workload| workload.was_at_zero()).count()
        }),
        of_history("Pending pods at the end", |history| history.pending),
        of_history("Nodes at the end", |history| history.nodes),
    ]);
    figures.retain(|figure| !figure.values.is_empty());
    figures
}
