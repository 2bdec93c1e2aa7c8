//! When each part of the cluster is searched for moves, and since when each node has been found worth removing.

use std::time::Duration;

use holdfast_model::karpenter::NODE_POOL;
use holdfast_model::{Map, Name, Node, Set, Store, Time, backoff, digest};

use super::Move;
use crate::context::LoopContext;

/// The most nodes that are planned together. That keeps the cost linear.
const NEIGHBOURHOOD: usize = 32;
/// The bounds on the time from one round over all nodes to the next, which is a fifth of `consolidate-after`.
const ROUND_EVERY: std::ops::RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(60);
/// The other loops get this much time between two neighbourhoods.
const STEP_EVERY: Duration = Duration::from_millis(200);
/// How many ways of mixing a large cluster's nodes are tried before it is left until its next change.
const MIXES: u64 = 3;
const FIRST_BACKOFF: Duration = Duration::from_secs(10 * 60);
const MAX_BACKOFF: Duration = Duration::from_secs(24 * 3600);
const MAX_WASTED: u32 = 2;

/// The state of the rounds.
#[derive(Default)]
pub(crate) struct Rounds {
    /// The neighbourhoods that this round has yet to look at.
    queue: Vec<Vec<Name>>,
    next_round: Time,
    next_step: Time,
    /// When time alone calls for another round.
    due_at: Option<Time>,
    mix: u64,
    mixes_left: u64,
    /// The nodes that the last plan for each has had go, and since when every plan has.
    unneeded_since: Map<Name, Time>,
    /// By node, how many of its moves were given up, and until when it is left alone.
    failures: Map<Name, (u32, Time)>,
    /// By node, how many of those had already evicted pods.
    wasted: Map<Name, u32>,
}

impl Rounds {
    pub(crate) fn note_change(&mut self) {
        self.mixes_left = MIXES;
    }

    pub(crate) fn look_again(&mut self, at: Option<Time>) {
        self.due_at = self.due_at.into_iter().chain(at).min();
    }

    pub(crate) fn next_time(&self, now: Time) -> Option<Time> {
        if !self.queue.is_empty() {
            return Some(self.next_step);
        }
        let wanted = (self.mixes_left > 0).then_some(now).or(self.due_at)?;
        Some(wanted.max(self.next_round))
    }

    /// The names of the next neighbourhood's nodes, if it is due.
    pub(crate) fn next(&mut self, context: &LoopContext) -> Option<Vec<Name>> {
        let now = context.now;
        self.next_time(now).filter(|at| *at <= now)?;
        if self.queue.is_empty() {
            self.begin(context.view.store());
            self.next_round = now
                + (context.settings.consolidate_after / 5).clamp(*ROUND_EVERY.start(), *ROUND_EVERY.end());
        }
        self.next_step = now + STEP_EVERY;
        self.queue.pop()
    }

    fn begin(&mut self, store: &Store) {
        self.unneeded_since.retain(|name, _| store.named::<Node>(name).is_some());
        self.failures.retain(|name, _| store.named::<Node>(name).is_some());
        self.wasted.retain(|name, _| store.named::<Node>(name).is_some());
        // A node's time runs only while it stays among the same neighbours.
        self.mix += u64::from(self.unneeded_since.is_empty());
        let mut nodes = Vec::from_iter(store.all::<Node>().map(|node| &node.meta));
        nodes.sort_by_cached_key(|meta| {
            (
                meta.labels.get(NODE_POOL),
                digest(format!("{} {}", self.mix, meta.name()).as_bytes()).swap_bytes(),
            )
        });
        let size = nodes.len().div_ceil(nodes.len().div_ceil(NEIGHBOURHOOD).max(1)).max(1);
        self.queue =
            nodes.chunks(size).map(|nodes| nodes.iter().map(|meta| meta.name().clone()).collect()).collect();
        self.mixes_left = if self.queue.len() > 1 { self.mixes_left.saturating_sub(1) } else { 0 };
        self.due_at = None;
    }

    /// Takes note of the plan for these nodes.
    pub(crate) fn record(&mut self, now: Time, names: &[Name], moves: &[Move]) {
        let chosen: Set<&Name> =
            moves.iter().flat_map(|planned| &planned.sources).map(|source| source.node.meta.name()).collect();
        names
            .iter()
            .filter(|name| !chosen.contains(name))
            .for_each(|name| _ = self.unneeded_since.swap_remove(name));
        chosen.into_iter().for_each(|name| _ = self.unneeded_since.entry(name.clone()).or_insert(now));
    }

    pub(crate) fn unneeded_since(&self, node: &Name) -> Option<Time> {
        self.unneeded_since.get(node).copied()
    }

    /// Leaves the node alone for a while, and for longer each time.
    pub(crate) fn back_off(&mut self, now: Time, node: &Name) {
        let (count, until) = self.failures.entry(node.clone()).or_default();
        *count += 1;
        *until = now + backoff(*count, FIRST_BACKOFF, MAX_BACKOFF);
    }

    /// Takes note that pods were evicted for a move that did not take the node away.
    pub(crate) fn note_waste(&mut self, node: &Name) {
        *self.wasted.entry(node.clone()).or_default() += 1;
    }

    /// Whether further evictions for its sake would probably be for nothing again.
    pub(super) fn is_ruled_out(&self, node: &Name) -> bool {
        self.wasted.get(node).is_some_and(|count| *count >= MAX_WASTED)
    }

    pub(crate) fn backed_off_until(&self, now: Time, node: &Name) -> Option<Time> {
        self.failures.get(node).map(|(_, until)| *until).filter(|until| now < *until)
    }
}
