//! What the cluster does without the action, which is not the action's doing.

use std::collections::BTreeSet;
use std::time::Duration;

use holdfast_model::{Kind, Map, Name, Set};
use holdfast_protocol::{Cause, Disruption, Finding, Rule};

use super::Situation;
use crate::actors::Resized;
use crate::cloud::ScaleUp;
use crate::report::Report;

/// A run in which nothing was done to the cluster.
#[derive(Clone)]
pub(crate) struct Baseline {
    /// At its end.
    pub(crate) situation: Situation,
    pub(crate) waited: Duration,
    pub(crate) disruptions: Vec<Disruption>,
    pub(crate) findings: BTreeSet<Finding>,
    pub(crate) scale_ups: Vec<ScaleUp>,
    pub(crate) resizes: Vec<Resized>,
    /// It began at the same moment as the run with the action. Otherwise that run went on from its end.
    pub(crate) is_parallel: bool,
    /// The autoscaler would have removed nodes, so it was kept from that in both runs.
    pub(crate) would_scale_down: bool,
}

/// A recurring kind of death: who ends whose pods, and why.
type Habit = (Kind, Name, Option<String>, Cause, Name);

fn habit(Disruption { subject, attribution, .. }: &Disruption) -> Habit {
    let bare_pod = || (subject.kind == Kind::Pod).then(|| subject.key.name.to_string());
    let holder = subject.owners.last().cloned().or_else(bare_pod);
    (subject.kind, subject.key.namespace.clone(), holder, attribution.cause, attribution.actor.clone())
}

impl Baseline {
    /// Takes out of the report what would have happened anyway.
    pub(super) fn subtract_from(&self, report: &mut Report) {
        let restless_since = self.situation.restless_since;
        let is_recent = |disruption: &&Disruption| restless_since.is_some_and(|since| since <= disruption.at);
        let habits: Set<_> = self.disruptions.iter().filter(is_recent).map(habit).collect();
        report.disruptions.retain(|disruption| !habits.contains(&habit(disruption)));
        let known: Set<_> = self.findings.iter().map(|finding| (finding.rule, &finding.object)).collect();
        if restless_since.is_some() || self.is_parallel {
            // The object has no namespace. These messages have one, and no times, so they are compared whole.
            let is_exact =
                |rule| matches!(rule, Rule::JobFailed | Rule::DrainBlocked | Rule::DrainUnfinished);
            report.findings.retain(|finding| {
                is_exact(finding.rule) || !known.contains(&(finding.rule, &finding.object))
            });
        }
        report.findings.retain(|finding| !self.findings.contains(finding));
        if self.is_parallel {
            self.subtract_one_for_one(report);
        }
    }

    /// New pods and nodes have other names in the two runs, so they are matched by their kind of fate.
    fn subtract_one_for_one(&self, report: &mut Report) {
        let mut deaths: Map<Habit, usize> = Map::default();
        self.disruptions.iter().for_each(|death| *deaths.entry(habit(death)).or_default() += 1);
        report.disruptions.retain(|death| take(deaths.get_mut(&habit(death)), 1) == 0);
        let mut added: Map<&Name, usize> = Map::default();
        self.scale_ups
            .iter()
            .for_each(|scale_up| *added.entry(&scale_up.group).or_default() += scale_up.added);
        report.scale_ups.retain_mut(|scale_up| {
            scale_up.added -= take(added.get_mut(&scale_up.group), scale_up.added);
            scale_up.added > 0
        });
        let resized: Set<_> =
            self.resizes.iter().filter(|resize| resize.in_place).map(|resize| &resize.pod).collect();
        report.resizes.retain(|resize| !(resize.in_place && resized.contains(&resize.pod)));
    }
}

/// Takes up to `wanted` from a count, and returns how much it got.
fn take(count: Option<&mut usize>, wanted: usize) -> usize {
    let Some(count) = count else { return 0 };
    let taken = wanted.min(*count);
    *count -= taken;
    taken
}
