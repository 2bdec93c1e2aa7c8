//! The use that a scenario's steps ask of each workload or pod.

use std::time::Duration;

use holdfast_input::Curve;
use holdfast_model::{Amount, Key, Kind, Map, Name, Pod, Resource, Set, Time, Uid};

/// What the scenario says that pods use.
#[derive(Default)]
pub(super) struct Demands {
    /// By workload or pod.
    pub(super) by_target: Map<(Kind, Key), Vec<Demand>>,
    /// By target with a total load, the ready pods that share it.
    pub(super) sharers: Map<(Kind, Key), Set<Uid>>,
    pub(super) steps_taken: usize,
    pub(super) last_change: Time,
    /// Whether any target is a pod.
    pub(super) names_pods: bool,
}

/// What one step says of one resource.
pub(super) struct Demand {
    /// Where several apply, the latest step counts.
    pub(super) step: usize,
    pub(super) from: Time,
    pub(super) container: Option<Name>,
    pub(super) resource: Resource,
    pub(super) curve: Curve,
    pub(super) scope: Scope,
}

/// Which pods a demand's amount applies to, and when.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    EachPod,
    AllReadyPods,
    /// The least that a pod uses for this long after its start.
    Startup(Duration),
}

impl Scope {
    pub(super) fn startup(self) -> Option<Duration> {
        if let Self::Startup(lasts) = self { Some(lasts) } else { None }
    }
}

impl Demand {
    pub(super) fn rows_until(&self, now: Time) -> usize {
        let elapsed = now.since(self.from);
        self.curve.partition_point(|(after, _)| *after <= elapsed)
    }

    pub(super) fn amount_at(&self, now: Time) -> Option<Amount> {
        self.curve[..self.rows_until(now)].last().map(|(_, amount)| *amount)
    }

    pub(super) fn last_row(&self, now: Time) -> Option<Time> {
        self.curve[..self.rows_until(now)].last().map(|(after, _)| self.from + *after)
    }

    pub(super) fn next_row(&self, now: Time) -> Option<Time> {
        self.curve.get(self.rows_until(now)).map(|(after, _)| self.from + *after)
    }
}

impl Demands {
    pub(super) fn is_empty(&self) -> bool {
        self.by_target.is_empty()
    }

    /// Each demand on a target, with what it comes to just now for each pod that it covers.
    pub(super) fn on<'a>(
        &'a self,
        target: &(Kind, Key),
        now: Time,
    ) -> impl Iterator<Item = (&'a Demand, Option<Amount>)> + use<'a> {
        let sharers = self.sharers.get(target).map_or(0, Set::len).max(1) as Amount;
        self.by_target.get(target).into_iter().flatten().map(move |demand| {
            let share = |amount| if demand.scope == Scope::AllReadyPods { amount / sharers } else { amount };
            (demand, demand.amount_at(now).map(share))
        })
    }
}

pub(super) fn takes_load(pod: &Pod) -> bool {
    pod.is_active() && pod.is_ready()
}
