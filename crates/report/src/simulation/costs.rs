//! What a run's nodes cost, beside the pods that it moved for that.

use std::time::Duration;

use holdfast_model::Kind;
use holdfast_model::catalog::Price;
use holdfast_model::text::counted;
use holdfast_protocol::{Cause, Disruption};
use holdfast_sim::Report;
use serde::Serialize;

use crate::layout::{Entry, grouped, plain};

/// One policy's bill and its evictions.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Costs {
    policy: &'static str,
    nodes: usize,
    /// At the end. Both are `None` without prices.
    price_per_hour: Option<f64>,
    /// The nodes that the price leaves out, as the catalog lacks their types.
    unpriced_nodes: usize,
    /// For the whole run, or for the longer of two.
    bill: Option<f64>,
    /// For scale-down and consolidation, without DaemonSets' pods.
    evictions: usize,
    /// The pods that ended for any reason.
    deaths: usize,
    /// Those that lost their last Ready pod, however briefly.
    workloads_at_zero: usize,
}

impl Costs {
    /// A run that has settled is billed at its last price for the rest of the `length`.
    fn of(report: &Report, length: Duration) -> Self {
        let end = report.began + length;
        let price_per_hour = report.bill.price_at(end).map(Price::per_hour);
        let pods = || report.disruptions.iter().filter(|death| death.subject.kind == Kind::Pod);
        let is_moved = |death: &&Disruption| {
            death.attribution.cause == Cause::ScaleDown
                && !death.subject.owners.iter().any(|owner| owner.starts_with("DaemonSet/"))
        };
        Self {
            policy: report.policy.name(),
            nodes: report.nodes.len(),
            price_per_hour,
            unpriced_nodes: report
                .nodes
                .iter()
                .filter(|node| price_per_hour.is_some() && node.price.is_none())
                .count(),
            bill: price_per_hour.map(|_| Price::new(report.bill.total(end)).per_hour()),
            evictions: pods().filter(is_moved).count(),
            deaths: pods().filter(|death| death.attribution.cause != Cause::Oom).count(),
            workloads_at_zero: report.timeline.workloads.iter().filter(|track| track.was_at_zero()).count(),
        }
    }

    /// The first is this run's. Alone and without prices, it has nothing to add.
    pub(crate) fn all(report: &Report, other: Option<&Report>) -> Vec<Self> {
        let length = report.elapsed.max(other.map_or(Duration::ZERO, |other| other.elapsed));
        let mut all = Vec::from_iter(std::iter::once(report).chain(other).map(|own| Self::of(own, length)));
        all.retain(|costs| other.is_some() || costs.bill.is_some());
        all
    }

    pub(crate) fn entry(&self) -> Entry {
        let price = self.price_per_hour.zip(self.bill).map(|(price, bill)| {
            let known = format!("at {} an hour, {bill:.2} for the whole run", Price::new(price));
            match self.unpriced_nodes {
                0 => format!(" {known}"),
                all if all == self.nodes => " of no known price".to_owned(),
                some => format!(", {some} of no known price and the others {known}"),
            }
        });
        let (nodes, evicted) = (counted(self.nodes, "node"), counted(self.evictions, "pod"));
        let at_zero = match self.workloads_at_zero {
            0 => String::new(),
            count => format!("; {} went to zero", counted(count, "workload")),
        };
        plain(format!(
            "{}: ends with {nodes}{}; {evicted} evicted to save nodes, of {} that died{at_zero}",
            self.policy,
            price.unwrap_or_default(),
            self.deaths
        ))
    }
}

/// Each NodePool's nodes by their types, and what keeps some of them.
pub(crate) fn node_pools(report: &Report) -> impl Iterator<Item = Entry> {
    let is_pool = |name: &str| report.cluster.named::<holdfast_model::karpenter::NodePool>(name).is_some();
    let members = report.nodes.iter().filter(move |node| node.group.as_deref().is_some_and(is_pool));
    grouped(members, |node| &node.group).map(|nodes| {
        let types = grouped(&nodes, |node| &node.instance_type);
        let types = types.map(|alike| {
            format!("{} {}", alike.len(), alike[0].instance_type.as_deref().unwrap_or("of no known type"))
        });
        let kept = grouped(nodes.iter().filter(|node| node.kept.is_some()), |node| &node.kept);
        let lines = kept.map(|alike| {
            format!(
                "{}: {}",
                holdfast_model::text::some_of(alike.iter().map(|node| &node.name)),
                alike[0].kept.as_deref().unwrap_or_default()
            )
        });
        Entry(
            format!(
                "{}: {}",
                nodes[0].group.as_deref().unwrap_or_default(),
                holdfast_model::text::many_of(types)
            ),
            lines.collect(),
        )
    })
}
