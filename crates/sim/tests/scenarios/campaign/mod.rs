//! All loops together, in replicas that elect their leader, under every fault that the simulator has.
//!
//! A seed picks the cluster, what happens to it, which faults are on, and each fault. The promise checker
//! judges every request. When the faults have stopped, the cluster must come to rest, whole. Every tenth seed has
//! nine days of load in place of the faults. Each is played again with the optimising loops off, and compared.

mod accounts;
mod apps;
mod cluster;
mod faults;
mod foreign;
mod mutants;
mod node_pools;
mod outcomes;
mod traces;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use holdfast_control::Replica;
use holdfast_model::{Node, Phase, Pod, Time};
use holdfast_protocol::election::Fence;
use holdfast_protocol::{Cause, Input, Loops, Output, Settings};
use holdfast_sim::{Ending, Report, RunStatistics, all_loops, replica_identity};
use holdfast_testkit::random::{Dice, seeds};
use rayon::prelude::*;
use serde_json::Value;

use self::apps::{App, DAY, HOUR, add_app, add_fragile};
use self::outcomes::{Cost, Pair};
use crate::Play;

/// In seconds. The last step is taken, and the last fault happens, before this.
const CALM_FROM: u32 = 20 * 60;

/// How many seeds an ordinary run of the tests tries.
const SLICE: u64 = 60;

fn narrate(play: &Play, report: &Report) {
    println!("{}\n{:?}", play.text(), play.options);
    for death in &report.disruptions {
        println!("{:?} {}: {}", death.at.since(report.began), death.subject.key, death.attribution.why);
    }
    for size in &report.resizes {
        println!(
            "{:?} {} has {:?} within {:?}",
            size.at.since(report.began),
            size.pod,
            size.requests,
            size.limits
        );
    }
    for finding in &report.findings {
        println!("{}: {}", finding.rule.name(), finding.message);
    }
    for track in &report.timeline.workloads {
        let counts =
            track.steps.iter().map(|step| (step.at.since(report.began).as_secs(), step.ready, step.wanted));
        println!("{} has, by second, Ready and wanted: {:?}", track.object, counts.collect::<Vec<_>>());
    }
    for pod in report.pods.iter().filter(|pod| pod.why.is_some()) {
        println!("{pod:?}");
    }
}

/// What one seed stands for.
struct Case {
    play: Play,
    apps: Vec<App>,
}

impl Case {
    fn of(seed: u64) -> Self {
        if seed % 10 == 9 { Self::calm(seed, 9) } else { Self::turbulent(seed) }
    }

    fn turbulent(seed: u64) -> Self {
        let dice = &mut Dice::new(seed);
        let play = cluster::random(dice);
        Self::with_apps(faults::add_to(play, dice), dice, 2, CALM_FROM - 400)
    }

    /// Nothing fails, though the loops restart. It lasts for two hours more than `days`.
    fn calm(seed: u64, days: u32) -> Self {
        let (dice, seconds) = (&mut Dice::new(seed), days * DAY + HOUR);
        let play = cluster::calm(dice).at(&format!("{}s", dice.between(1, seconds)), "restart", "all");
        Self::with_apps(play.until(&format!("{}s", seconds + HOUR)), dice, 5, seconds)
    }

    fn with_apps(mut play: Play, dice: &mut Dice, most: u32, seconds: u32) -> Self {
        let names = (1..=dice.between(1, most)).map(|number| format!("app{number}"));
        let apps = names.map(|name| add_app(&mut play, dice, &name, seconds)).collect();
        add_fragile(&mut play, dice, seconds.min(CALM_FROM));
        play.options.records_metrics = true;
        Self { play, apps }
    }

    fn run_without_optimising(&self, seed: u64) -> Report {
        let mut play = self.play.clone().set("scale-down-enabled", "false");
        play.objects.retain(|object| object["kind"] != "VerticalPodAutoscaler");
        play.simulation().unwrap().run(seed).unwrap()
    }

    /// Whether a pod of this workload may have no replacement: for its template, its quota or its volume.
    fn is_brittle(&self, object: &str) -> bool {
        let name = object.split('/').next_back().unwrap_or_default();
        let is_edited = |own: &Value| {
            own["metadata"]["name"] == name && own["spec"]["updateStrategy"]["type"] == "OnDelete"
        };
        ["tenant", "store"].contains(&name) || self.play.objects.iter().any(is_edited)
    }
}

fn play_of(seed: u64) -> Play {
    Case::turbulent(seed).play
}

/// What is wrong at the end, if anything is.
fn check(report: &Report) -> Result<(), String> {
    let ensure = |holds: bool, what: &dyn Fn() -> String| if holds { Ok(()) } else { Err(what()) };
    ensure(report.breaches.is_empty(), &|| format!("{:?}", report.breaches[0]))?;
    if report.ending == Ending::TimeUp {
        let long_ago = report.began + report.elapsed - Duration::from_secs(HOUR.into());
        for pod in report.cluster.all::<Pod>() {
            ensure(pod.release.as_ref().is_none_or(|own| long_ago < own.at), &|| {
                format!("{} is left released", pod.meta.key)
            })?;
        }
        return Ok(());
    }
    ensure(matches!(report.ending, Ending::Settled(_)), &|| "it does not settle".to_owned())?;
    for pod in &report.pods {
        let (key, why) = (&pod.key, pod.why.as_deref().unwrap_or_default());
        ensure(!why.starts_with("OutOf"), &|| format!("{key} overfilled its node: {why}"))?;
        ensure(!pod.terminating, &|| format!("{key} is still terminating"))?;
        let waits = pod.phase == Phase::Pending && pod.owners != ["DaemonSet/logs"];
        ensure(!waits || pod.no_scale_up.is_some(), &|| format!("{key} waits for no reason: {why}"))?;
    }
    for node in report.cluster.all::<Node>() {
        let is_open = node.is_ready() && node.admits(&[]) && node.eviction_hold.is_none();
        ensure(is_open || node.meta.name() == cluster::DRAINED, &|| {
            format!("{} is left closed", node.meta.key)
        })?;
    }
    for pod in report.cluster.all::<Pod>() {
        ensure(pod.status.eviction_hold.is_none(), &|| format!("{} is left held", pod.meta.key))?;
        ensure(pod.release.is_none(), &|| format!("{} is left released", pod.meta.key))?;
    }
    Ok(())
}

/// How much of each thing happened, so that a campaign that tries nothing fails.
type Tally = Vec<(&'static str, usize)>;

fn tally(report: &Report) -> Tally {
    let deaths = report.disruptions.iter().map(|own| (own.attribution.cause.name(), 1));
    let in_place = report.resizes.iter().filter(|own| own.in_place).count();
    deaths
        .chain([("terms", report.terms), ("scale-ups", report.scale_ups.len()), ("in-place", in_place)])
        .collect()
}

/// Plays a seed with and without the optimising loops, and says what went wrong in it.
fn judge(seed: u64) -> Result<(Tally, [Cost; 2]), String> {
    let case = Case::of(seed);
    let report = case.play.simulation().unwrap().run(seed).unwrap();
    if seeds(SLICE).count() == 1 {
        narrate(&case.play, &report);
    }
    if let Some(folder) = std::env::var_os("HOLDFAST_TEST_REPORTS") {
        let mut json = Vec::new();
        holdfast_report::simulation::json::write(&mut json, &report, &RunStatistics::of(&report), None)
            .unwrap();
        std::fs::write(Path::new(&folder).join(format!("{seed}.json")), json).unwrap();
    }
    let pair = Pair { case: &case, with: &report, without: &case.run_without_optimising(seed) };
    let harm = pair.harms().first().map_or(Ok(()), |(harm, what)| Err(format!("{harm:?} of {what}")));
    let outcome = check(&report).and(harm).map(|()| (tally(&report), pair.costs()));
    outcome.map_err(|problem| format!("seed {seed}: {problem}"))
}

#[test]
fn seeds_with_rare_races_pass() {
    for seed in [2021, 3093, 3522, 3611, 3826, 4108, 4140, 4614, 4694, 4929] {
        assert_eq!(judge(seed).err(), None);
    }
}

#[test]
fn the_promises_hold_throughout_and_the_cluster_settles() {
    let outcomes: Vec<_> = seeds(SLICE).into_par_iter().map(judge).collect();
    let failures: Vec<&str> = outcomes.iter().filter_map(|own| Some(own.as_ref().err()?.as_str())).collect();
    assert!(failures.is_empty(), "{} of {} failed:\n{}", failures.len(), outcomes.len(), failures.join("\n"));

    let mut totals: BTreeMap<&str, usize> = BTreeMap::new();
    outcomes
        .iter()
        .flatten()
        .flat_map(|(tally, _)| tally)
        .for_each(|(what, count)| *totals.entry(what).or_default() += count);
    println!("{} seeds: {totals:?}", outcomes.len());
    let [with, without] = [0, 1]
        .map(|side| outcomes.iter().flatten().fold(Cost::default(), |sum, (_, costs)| sum + costs[side]));
    for (name, cost) in [("with", with), ("without", without)] {
        let Cost { nodes_removed, node_hours, .. } = cost;
        println!(
            "{name} the optimising loops: {nodes_removed} nodes removed, {node_hours:.0} node hours, slack {:?}",
            cost.slack()
        );
    }
    let saves = with.node_hours < 0.9 * without.node_hours && with.slack()[1] < 0.95 * without.slack()[1];
    assert!(saves || outcomes.len() < SLICE as usize, "the autoscalers save too little");
    let causes =
        [Cause::Preemption, Cause::Taint, Cause::Resize, Cause::ScaleDown, Cause::Eviction, Cause::Cloud];
    for what in causes.map(Cause::name).into_iter().chain(["terms", "scale-ups", "in-place"]) {
        assert!(
            totals.get(what).is_some_and(|total| *total > outcomes.len() / 20)
                || outcomes.len() < SLICE as usize,
            "too few: {what}"
        );
    }
}

/// A replica that sends whatever it has decided, however long ago.
struct Unfenced(Replica);

impl Loops for Unfenced {
    fn handle(&mut self, now: Time, input: Input) {
        self.0.handle(now, input);
    }

    fn poll(&mut self, now: Time) -> Output {
        Output { fence: Fence::NONE, ..self.0.poll(now) }
    }
}

#[test]
fn it_catches_a_leader_that_does_not_check_its_lease_before_it_sends() {
    let unfenced = |settings: &Settings, seed| -> Box<dyn Loops> {
        Box::new(Unfenced(Replica::new(settings.clone(), all_loops(), Some(replica_identity(seed)), seed)))
    };
    let is_caught = |seed| {
        let report = play_of(seed).until("20m").simulation().unwrap().run_with(seed, &unfenced).unwrap();
        report.breaches.iter().any(|breach| breach.rule.name() == "promise-one-leader")
    };
    assert!((0..SLICE).any(is_caught));
}
