//! What the guards have done, as the cluster saw it.

use std::collections::BTreeSet;
use std::time::Duration;

use holdfast_model::text::counted;
use holdfast_model::{ConditionDetail, Map, Name, Node, SlowStartCondition, Time, format_duration};
use holdfast_node::guard::{Repaired, summary_of};
use holdfast_protocol::{Finding, Rule};

use super::is_tainted;

/// A time for which a node had its guard's condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Episode {
    pub node: Name,
    pub from: Time,
    /// What the guard said at first.
    pub detail: ConditionDetail,
    /// When the taint went on, each time.
    pub taintings: Vec<Time>,
    pub until: Option<Time>,
}

/// The episodes and repairs of each node.
#[derive(Default)]
pub(super) struct Record {
    episodes: Map<Name, Vec<Episode>>,
    repaired: Map<Name, Vec<Repaired>>,
}

impl Record {
    pub(super) fn on_node(&mut self, now: Time, before: Option<&Node>, after: Option<&Node>) {
        let Some(name) = after.or(before).map(|node| node.meta.name()) else { return };
        let episodes = self.episodes.entry(name.clone()).or_default();
        let condition = after.and_then(|node| node.slow_starts.as_ref());
        if let Some(SlowStartCondition { detail, .. }) = condition
            && before.is_none_or(|node| node.slow_starts.is_none())
        {
            let (node, detail) = (name.clone(), detail.clone());
            episodes.push(Episode { node, from: now, detail, taintings: Vec::new(), until: None });
        }
        let Some(last) = episodes.last_mut() else { return };
        if after.is_some_and(is_tainted) && !before.is_some_and(is_tainted) {
            last.taintings.push(now);
        }
        if condition.is_none() {
            last.until.get_or_insert(now);
        }
    }

    pub(super) fn on_repaired(&mut self, node: &Name, repaired: &[Repaired]) {
        self.repaired.entry(node.clone()).or_default().extend_from_slice(repaired);
    }

    /// `began` is time 0.
    pub(super) fn finish(self, began: Time, findings: &mut BTreeSet<Finding>) -> Vec<Episode> {
        let mut tell = |rule, node: &Name, message| {
            findings.insert(Finding::warning(rule, format!("Node/{node}"), message));
        };
        for (node, episodes) in &self.episodes {
            if let Some(message) = describe_episodes(began, episodes) {
                tell(Rule::NodeSick, node, message);
            }
        }
        for (node, repaired) in &self.repaired {
            if let Some(summary) = summary_of(repaired) {
                tell(Rule::OrphansRemoved, node, format!("the guard on {node} made repairs. {summary}"));
            }
        }
        self.episodes.into_values().flatten().collect()
    }
}

fn describe_episodes(began: Time, episodes: &[Episode]) -> Option<String> {
    let (Episode { node, from, detail, .. }, last) = (episodes.first()?, episodes.last()?);
    let at = |time: Time| format_duration(Duration::from_secs(time.since(began).as_secs()));
    let taint = match episodes.iter().flat_map(|episode| &episode.taintings).next() {
        Some(first) => format!("tainted it at {}", at(*first)),
        None => "added no taint".to_owned(),
    };
    let relapses = match episodes.len() - 1 {
        0 => String::new(),
        more => format!(" It fell sick again {}.", counted(more, "time")),
    };
    let end = last.until.map_or("is still there".to_owned(), |until| format!("went at {}", at(until)));
    Some(format!(
        "the guard found {node} sick at {} and {taint}.{relapses} The condition {end}. {}: {}",
        at(*from),
        detail.reason,
        detail.message
    ))
}
