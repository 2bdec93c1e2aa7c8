//! Holds a run against the same seed with the optimising loops off. It looks only at what became of the workloads.
//!
//! The two runs place their pods differently, so a failure or a preemption hits different pods in each. What follows
//! from one of those is not counted.

use std::collections::BTreeSet;
use std::ops::Add;
use std::time::Duration;

use holdfast_model::storage::Volume;
use holdfast_model::vertical::SIZED;
use holdfast_model::{Amount, Kind, Node, Resource, Time};
use holdfast_protocol::{Cause, Disruption};
use holdfast_sim::{Count, NodeStatus, Report, Resized, Track};

use super::Case;
use super::apps::App;

const MINUTE: Duration = Duration::from_secs(60);
/// A limit may throttle for this long: one reading to see it, and five minutes to move the pod if its node is full.
const LASTING_THROTTLING: usize = 15;
/// A replica may be missing for so many minutes: a grace period, a new node, and a slow start.
const LASTING_SHORTFALL: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Harm {
    Outage,
    LostWork,
    OomKill,
    NodePressure,
    Throttling,
    MissingReplica,
    Preemption,
    LostData,
}

/// One seed, with and without the optimising loops.
pub(super) struct Pair<'a> {
    pub(super) case: &'a Case,
    pub(super) with: &'a Report,
    pub(super) without: &'a Report,
}

fn deaths<'a>(report: &'a Report, object: &'a str) -> impl Iterator<Item = &'a Disruption> {
    report
        .disruptions
        .iter()
        .filter(move |death| death.subject.owners.last().is_some_and(|own| own == object))
}

fn is_optimisation(death: &Disruption) -> bool {
    matches!(death.attribution.cause, Cause::Resize | Cause::ScaleDown | Cause::Oom)
}

fn in_amounts([millicores, mib]: [u32; 2]) -> [Amount; 2] {
    [millicores.into(), Amount::from(mib) << 20]
}

fn count_at(track: &Track, at: Time) -> Count {
    let earlier = &track.steps[..track.steps.partition_point(|step| step.at <= at)];
    earlier.last().copied().unwrap_or(Count { at, ready: 0, wanted: 0 })
}

/// The start of the first run of so many minutes in each of which something holds.
fn lasting(minutes: impl Iterator<Item = Time>, length: usize, holds: impl Fn(Time) -> bool) -> Option<Time> {
    let mut run = 0;
    let mut minutes = minutes;
    let end = minutes.find(|at| {
        run = if holds(*at) { run + 1 } else { 0 };
        run > length
    });
    end.map(|end| end - MINUTE * length as u32)
}

impl Pair<'_> {
    pub(super) fn harms(&self) -> Vec<(Harm, String)> {
        let mut harms = Vec::new();
        let mut note = |harm, object: &str, at: Option<Time>| {
            harms.extend(at.map(|at| (harm, format!("{object} at {:?}", at.since(self.with.began)))));
        };
        for track in &self.with.timeline.workloads {
            let app =
                self.case.apps.iter().find(|app| app.object == track.object).cloned().unwrap_or_default();
            let object = &track.object;
            if track.is_batch {
                note(
                    Harm::LostWork,
                    object,
                    deaths(self.with, object).find(|own| is_optimisation(own)).map(|own| own.at),
                );
            } else if !object.starts_with("DaemonSet") {
                note(Harm::Outage, object, self.outage(track, &app));
            }
            // How many pods a DaemonSet has depends on the nodes, which differ between the runs.
            if !object.starts_with("DaemonSet") {
                note(Harm::MissingReplica, object, self.missing_replica(track));
            }
            note(Harm::OomKill, object, self.oom_kill(object, &app));
            note(Harm::NodePressure, object, self.pressure_eviction(object, &app));
            note(Harm::Throttling, object, self.throttling(&app));
            note(Harm::Preemption, object, self.preemption(&app));
        }
        note(Harm::LostData, "a local volume", self.lost_data());
        harms
    }

    fn minutes(&self, from: Time, until: Time) -> impl Iterator<Item = Time> {
        std::iter::successors(Some(from), |at| Some(*at + MINUTE)).take_while(move |at| *at < until)
    }

    /// When the first of the two runs ends. What a settled run ends with lasts for ever.
    fn horizon(&self) -> Time {
        let settled = || self.with.elapsed.max(self.without.elapsed) + MINUTE * 60;
        self.with.began + self.case.play.options.duration.unwrap_or_else(settled)
    }

    /// An optimisation took the last Ready pod.
    fn outage(&self, track: &Track, app: &App) -> Option<Time> {
        let has_budget =
            |name| self.with.cluster.objects(Kind::PodDisruptionBudget).any(|own| own.meta().name() == name);
        let allows_gap = app.allows_gap || track.object.split('/').next_back().is_some_and(has_budget);
        let is_outage = |death: &&Disruption| {
            let Count { ready, wanted, .. } = count_at(track, death.at);
            let was_up = count_at(track, death.at - Duration::from_millis(1)).ready > 0;
            let is_allowed =
                (wanted == 1 && allows_gap) || (app.may_be_killed_once && self.was_killed(track, death.at));
            was_up && ready == 0 && wanted > 0 && !is_allowed && !self.was_just_hit(track, death.at)
        };
        let mut deaths = deaths(self.with, &track.object).filter(|death| is_optimisation(death));
        deaths.find(is_outage).map(|death| death.at)
    }

    fn was_killed(&self, track: &Track, by: Time) -> bool {
        deaths(self.with, &track.object)
            .any(|death| death.attribution.cause == Cause::Oom && (by - MINUTE * 10..=by).contains(&death.at))
    }

    /// Whether something else took a pod of the workload too lately for the loops to know of it.
    fn was_just_hit(&self, track: &Track, at: Time) -> bool {
        let before = count_at(track, at - Duration::from_millis(1));
        // A successor on a silent node is still Ready to the loops.
        let was_surged = deaths(self.with, &track.object)
            .any(|death| death.at == at && death.attribution.why.contains("its successor was Ready first"));
        let is_silent = |steps: &Vec<(Time, NodeStatus)>| {
            steps
                .iter()
                .rfind(|(since, _)| *since <= at)
                .is_some_and(|(_, status)| *status == NodeStatus::Silent)
        };
        deaths(self.with, &track.object)
            .any(|death| !is_optimisation(death) && (at - MINUTE..=at).contains(&death.at))
            || ((before.ready < before.wanted || was_surged)
                && self.with.timeline.metrics.iter().any(|metrics| metrics.nodes.values().any(is_silent)))
    }

    /// It has fewer Ready pods than in the other run, for longer than any replacement takes.
    fn missing_replica(&self, track: &Track) -> Option<Time> {
        let other = self.without.timeline.track(&track.namespace, &track.object)?;
        let is_move =
            |death: &&Disruption| matches!(death.attribution.cause, Cause::Resize | Cause::ScaleDown);
        let moves: Vec<Time> =
            deaths(self.with, &track.object).filter(is_move).map(|death| death.at).collect();
        let lacks = |at| count_at(track, at).ready < count_at(track, at).wanted;
        // A Job's pods run at other times in the other run, where it is enough that they ran.
        let other_has_more = |at| match track.is_batch {
            true => other.steps.iter().any(|step| step.ready > 0),
            false => count_at(track, at).ready < count_at(other, at).ready,
        };
        // The next move begins only when the last replacement is Ready.
        // A StatefulSet's pods come one after another, so each has the time to itself.
        let has_gained = |at| {
            track.object.starts_with("StatefulSet")
                && count_at(track, at - MINUTE).ready < count_at(track, at).ready
        };
        let is_short = |at| {
            lacks(at)
                && other_has_more(at)
                && !has_gained(at)
                && !moves.iter().any(|moved| (at - MINUTE..=at).contains(moved))
        };
        let since = lasting(self.minutes(self.with.began, self.horizon()), LASTING_SHORTFALL, is_short)?;

        let is_mishap =
            |death: &Disruption| !is_optimisation(death) && death.attribution.cause != Cause::Owner;
        let is_own_fault = self.case.is_brittle(&track.object)
            && (moves.is_empty() || deaths(self.with, &track.object).any(is_mishap));
        let was_refused_nodes = self
            .with
            .findings
            .iter()
            .any(|own| own.rule.name() == "scale-up-failed" && own.message.contains("for 20m"));
        (!is_own_fault && !was_refused_nodes).then_some(since)
    }

    fn oom_kill(&self, object: &str, app: &App) -> Option<Time> {
        let kills = |report| deaths(report, object).filter(|death| death.attribution.cause == Cause::Oom);
        let mut killed = BTreeSet::new();
        let is_excess =
            |kill: &&Disruption| !(app.may_be_killed_once && killed.insert(kill.subject.uid.clone()));
        kills(self.with).find(is_excess).filter(|_| kills(self.without).next().is_none()).map(|kill| kill.at)
    }

    /// A kubelet evicted a pod that its template's memory request would have covered.
    fn pressure_eviction(&self, object: &str, app: &App) -> Option<Time> {
        let was_covered = !app.load.is_empty() && app.load.iter().all(|(_, used)| used[1] <= app.requests[1]);
        let eviction = deaths(self.with, object).find(|death| death.attribution.cause == Cause::NodePressure);
        eviction.filter(|_| was_covered).map(|death| death.at)
    }

    fn sizes<'a>(&'a self, app: &'a App) -> impl Iterator<Item = &'a Resized> {
        self.with.resizes.iter().filter(|size| size.owners.last() == Some(&app.object))
    }

    /// A pod stays under a CPU limit that serves less than its template's would.
    fn throttling(&self, app: &App) -> Option<Time> {
        let pods: BTreeSet<_> =
            self.sizes(app).map(|size| &size.pod).filter(|_| app.cpu_limit.is_some()).collect();
        pods.into_iter().find_map(|pod| {
            let sizes: Vec<&Resized> = self.sizes(app).filter(|size| size.pod == *pod).collect();
            let is_end = |death: &&Disruption| {
                death.subject.key == *pod
                    && death.attribution.cause != Cause::Oom
                    && !sizes.iter().any(|size| size.at == death.at)
            };
            let ends: Vec<Time> = self.with.disruptions.iter().filter(is_end).map(|death| death.at).collect();
            let is_throttled = |at: Time| {
                let size = sizes[sizes.partition_point(|size| size.at <= at) - 1];
                size.limits.amount(&Resource::Cpu)
                    < app.cpu_served(at.since(self.with.began).as_secs() as u32)
                    && !ends.iter().any(|end| (size.at..=at).contains(end))
            };
            lasting(self.minutes(sizes[0].at, self.horizon()), LASTING_THROTTLING, is_throttled)
        })
    }

    /// A pod that was given more than its template asks for preempted another.
    fn preemption(&self, app: &App) -> Option<Time> {
        let written = in_amounts(app.requests);
        let victims =
            self.with.disruptions.iter().filter(|death| death.attribution.cause == Cause::Preemption);
        let mut culpable = victims.filter(|death| {
            let why = &death.attribution.why;
            let is_preemptor = |size: &&Resized| {
                !size.in_place && death.at <= size.at && why.contains(&format!("for {} ", size.pod))
            };
            // A StatefulSet's pod may have died before it started, and this be the next of its name.
            let is_same_pod = |size: &&Resized| {
                !self
                    .with
                    .disruptions
                    .iter()
                    .any(|own| own.subject.key == size.pod && (death.at..size.at).contains(&own.at))
            };
            let needed_its_growth = |size: &Resized| {
                let mut resources = SIZED.iter().zip(written);
                resources.any(|(own, written)| {
                    size.requests.amount(own) > written && why.contains(&format!("more {own}"))
                })
            };
            self.sizes(app).find(is_preemptor).filter(is_same_pod).is_some_and(needed_its_growth)
        });
        culpable.next().map(|death| death.at)
    }

    /// A scale-down took the only node that a bound volume was on.
    fn lost_data(&self) -> Option<Time> {
        let store = &self.with.cluster;
        let is_lost = |volume: &Volume| {
            volume.claim.is_some() && !store.all::<Node>().any(|node| volume.is_reachable_from(node))
        };
        let mut removals =
            self.with.disruptions.iter().filter(|death| death.attribution.cause == Cause::ScaleDown);
        let removal = removals.find(|death| {
            death.subject.kind == Kind::Node && death.subject.key.name == super::apps::DISK_NODE
        })?;
        store.all::<Volume>().any(|volume| is_lost(volume)).then_some(removal.at)
    }
}

/// What the clusters cost, summed over time.
#[derive(Clone, Copy, Default)]
pub(super) struct Cost {
    pub(super) nodes_removed: usize,
    pub(super) node_hours: f64,
    /// In the order of `SIZED`.
    requested: [f64; 2],
    unused: [f64; 2],
}

impl Cost {
    fn of(report: &Report, apps: &[App], horizon: Time) -> Self {
        let metrics = report.timeline.metrics.as_ref().unwrap();
        let is_removal = |death: &&Disruption| {
            (death.subject.kind, death.attribution.cause) == (Kind::Node, Cause::ScaleDown)
        };
        let mut cost =
            Self { nodes_removed: report.disruptions.iter().filter(is_removal).count(), ..Self::default() };
        for (hours, status) in metrics.nodes.values().flat_map(|steps| spans(steps, horizon)) {
            cost.node_hours += if *status == NodeStatus::Gone { 0.0 } else { hours };
        }
        // One whose template is too small has no slack to save.
        for app in apps.iter().filter(|app| {
            app.load.iter().all(|(_, used)| used[0] <= app.requests[0] && used[1] <= app.requests[1])
        }) {
            let sizes: Vec<&Resized> =
                report.resizes.iter().filter(|size| size.owners.last() == Some(&app.object)).collect();
            let written = in_amounts(app.requests);
            for second in (0..horizon.since(report.began).as_secs() as u32).step_by(600) {
                let at = report.began + Duration::from_secs(second.into());
                let latest = sizes[..sizes.partition_point(|size| size.at <= at)].last();
                let requests =
                    latest.map_or(written, |size| SIZED.map(|resource| size.requests.amount(&resource)));
                for (index, used) in in_amounts(app.load_at(second)).into_iter().enumerate() {
                    cost.requested[index] += requests[index] as f64;
                    cost.unused[index] += (requests[index] - used).max(0) as f64;
                }
            }
        }
        cost
    }

    /// The share of the apps' requests that went unused, in percent. Each app counts with the size that it was last given.
    pub(super) fn slack(&self) -> [f64; 2] {
        [0, 1].map(|index| (1000.0 * self.unused[index] / self.requested[index]).round() / 10.0)
    }
}

impl Pair<'_> {
    /// With the optimising loops, and without.
    pub(super) fn costs(&self) -> [Cost; 2] {
        [self.with, self.without].map(|report| Cost::of(report, &self.case.apps, self.horizon()))
    }
}

/// Each value with the hours for which it held.
fn spans<T>(steps: &[(Time, T)], horizon: Time) -> impl Iterator<Item = (f64, &T)> {
    let ends = steps.iter().skip(1).map(|(at, _)| *at).chain([horizon]);
    steps.iter().zip(ends).map(|((from, value), until)| (until.since(*from).as_secs_f64() / 3600.0, value))
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            nodes_removed: self.nodes_removed + other.nodes_removed,
            node_hours: self.node_hours + other.node_hours,
            requested: [0, 1].map(|index| self.requested[index] + other.requested[index]),
            unused: [0, 1].map(|index| self.unused[index] + other.unused[index]),
        }
    }
}
