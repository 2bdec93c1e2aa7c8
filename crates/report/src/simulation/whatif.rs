//! What `whatif` adds to the report of a run, as text and as JSON.

use holdfast_model::text::some_of;
use holdfast_model::{Time, format_duration};
use holdfast_sim::NodeDrain;
use holdfast_sim::whatif::{Judgement, Outage};
use serde::Serialize;
use serde_json::Number;

use crate::html::Headline;
use crate::json::seconds;
use crate::layout::{Entry, plain};

pub(crate) fn verdict(judgement: &Judgement) -> Headline {
    Headline::graded(judgement.grade, judgement.verdict.clone())
}

/// A line for each drained node. Empty for a single node, which the verdict covers.
pub(crate) fn drains(began: Time, Judgement { drains, .. }: &Judgement) -> impl Iterator<Item = Entry> {
    let since = move |time: Time| format_duration(time.since(began));
    let (done, undone): (Vec<_>, Vec<_>) = drains.iter().partition(|drain| drain.finished.is_some());
    let stuck = undone.iter().filter_map(|NodeDrain { node, began, left, .. }| {
        Some(format!("{node}: from {}, and still waits for {}", since((*began)?), some_of(left)))
    });
    let waiting: Vec<_> =
        undone.iter().filter(|drain| drain.began.is_none()).map(|drain| &drain.node).collect();
    let waiting = (!waiting.is_empty()).then(|| format!("{}: cordoned, and never drained", some_of(waiting)));
    let done = done.iter().filter_map(|drain| {
        Some(format!("{}: from {} to {}", drain.node, since(drain.began?), since(drain.finished?)))
    });
    let lines: Vec<String> =
        if drains.len() > 1 { stuck.chain(waiting).chain(done).collect() } else { Vec::new() };
    lines.into_iter().map(plain)
}

/// The fields that `whatif` adds to the JSON of a run.
#[derive(Serialize)]
pub(crate) struct Answer<'a> {
    verdict: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    drain: Option<Drain<'a>>,
    outages: Vec<Downtime<'a>>,
    before: &'a [String],
}

/// The result of draining all the nodes.
#[derive(Serialize)]
struct Drain<'a> {
    finishes: bool,
    seconds: Option<Number>,
    nodes: Vec<DrainedNode<'a>>,
}

/// The progress of one node's drain.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct DrainedNode<'a> {
    name: &'a str,
    began: Option<Number>,
    finished: Option<Number>,
    waits_for: Vec<String>,
    blocked_by: Vec<String>,
}

/// A period in which a workload had no ready pod.
#[derive(Serialize)]
struct Downtime<'a> {
    namespace: &'a str,
    owner: &'a str,
    at: Number,
    seconds: Option<Number>,
}

pub(crate) fn json<'a>(began: Time, judgement: &'a Judgement) -> Answer<'a> {
    let since = |time: Time| seconds(time.since(began));
    let node = |drain: &'a NodeDrain| DrainedNode {
        name: &drain.node,
        began: drain.began.map(since),
        finished: drain.finished.map(since),
        waits_for: drain.left.iter().map(ToString::to_string).collect(),
        blocked_by: drain.blockers.iter().map(|blocker| blocker.budget.to_string()).collect(),
    };
    let downtime = |outage: &'a Outage| Downtime {
        namespace: &outage.namespace,
        owner: &outage.object,
        at: since(outage.from),
        seconds: outage.length().map(seconds),
    };
    Answer {
        verdict: verdict(judgement).to_string(),
        drain: (!judgement.drains.is_empty()).then(|| Drain {
            finishes: judgement.drained_after.is_some(),
            seconds: judgement.drained_after.map(seconds),
            nodes: judgement.drains.iter().map(node).collect(),
        }),
        outages: judgement.outages.iter().map(downtime).collect(),
        before: &judgement.before,
    }
}
