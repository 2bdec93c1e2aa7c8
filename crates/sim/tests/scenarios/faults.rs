//! Random clusters under restarts, outages and a lossy network: the promises hold, no node is
//! overfilled, and in the end nothing that could run is Pending.

use std::time::Duration;

use holdfast_control::Control;
use holdfast_model::well_known::PREEMPTION_BY_SCHEDULER;
use holdfast_model::{Node, Phase, Pod, Time};
use holdfast_protocol::{Action, Cause, Certainty, Input, Loops, Output, Request, Settings};
use holdfast_sim::{Ending, Faults, PodState, real_loops};
use holdfast_testkit::objects::*;
use holdfast_testkit::random::{Dice, clusters, seeds};
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::Play;

/// Far more than any of these clusters needs, unless a loop spins.
const MAX_POLLS: u32 = 20_000;
/// Longer than any timer but the sweep, which comes five minutes after a change.
const QUIET: Duration = Duration::from_secs(150);

/// Fails the test if the loops spin, or if it takes the sweep to place a pod.
struct Watched {
    loops: Box<dyn Loops>,
    polls: u32,
    /// Polls in a row that asked to be polled again at once.
    restless_polls: u32,
    last_input: Option<Time>,
}

impl Loops for Watched {
    fn handle(&mut self, now: Time, input: Input) {
        self.last_input = Some(now);
        self.loops.handle(now, input);
    }

    fn poll(&mut self, now: Time) -> Output {
        self.polls += 1;
        assert!(self.polls < MAX_POLLS, "the loops do not come to rest");
        let output = self.loops.poll(now);
        self.restless_polls = if output.wake_at == Some(now) { self.restless_polls + 1 } else { 0 };
        assert!(self.restless_polls < 4, "a pass does not come to an end");
        let is_progress = |request: &Request| match &request.action {
            Action::SetScheduling { scheduling, .. } => scheduling.nominated_node.is_some(),
            Action::Bind { .. } | Action::SelectNode { .. } | Action::ReserveVolume { .. } => true,
            Action::Mark(Some(mark)) => mark.reason == PREEMPTION_BY_SCHEDULER,
            _ => false,
        };
        let is_sweep = self.last_input.is_some_and(|last| last + QUIET < now);
        assert!(
            !is_sweep || !output.requests.iter().any(is_progress),
            "a wake-up was missed: {:?}",
            output.requests
        );
        output
    }
}

fn random_workload(dice: &mut Dice, name: &str, rules: u32, priorities: &[i32]) -> Value {
    let cpu = dice.pick(&["250m", "500m", "1", "1500m", "2"]);
    let pod = dice
        .pod(name, rules)
        .with("spec.resources", Value::Null)
        .with("spec.containers.0.resources.requests.cpu", cpu);
    let pod = pod.priority(dice.pick(priorities)).grace(dice.pick(&[0, 5, 30, 30, 120]));
    let (namespace, labels) =
        (pod["metadata"]["namespace"].clone(), pod.clone().label("set", name)["metadata"]["labels"].take());
    let kind = dice.pick(&["Deployment", "Deployment", "StatefulSet", "DaemonSet", "Pod"]);
    let mut set = workload(kind, &pod)
        .with("metadata.namespace", namespace)
        .with("spec.template.metadata.labels", labels.clone());
    set = set.with("spec.selector.matchLabels", labels);
    match kind {
        "Pod" => pod,
        "DaemonSet" => set,
        _ => set.with("spec.replicas", dice.between(1, 5)),
    }
}

fn random_play(seed: u64) -> Play {
    let dice = &mut Dice::new(seed);
    let (rules, nodes) = (dice.pick(&[0, 0, 10, 20]), dice.between(2, 4));
    let mut play =
        Play::of((0..nodes).map(|number| dice.node(&format!("n{number}"))).chain(Dice::namespaces()));
    play.objects.extend(
        dice.chance(40).then(|| budget("web", "maxUnavailable", 1).with("metadata.namespace", "red")),
    );
    let old: Vec<Value> = (0..dice.between(3, 6))
        .map(|number| random_workload(dice, &format!("old-{number}"), rules, &[1, 1, 2, 3]))
        .collect();
    play.objects.extend(old.iter().cloned());
    let time = |dice: &mut Dice| {
        format!("{}ms", dice.pick(&[10_000, 10_000, 12_000, 39_900, 70_000]) + dice.between(0, 200))
    };
    for number in 0..dice.between(1, 5) {
        play = play.at(
            &time(dice),
            "apply",
            random_workload(dice, &format!("new-{number}"), rules, &[2, 4, 5, 50]),
        );
    }
    let node = format!("n{}", dice.between(0, nodes - 1));
    for _ in 0..dice.between(0, 3) {
        let (at, later) = (time(dice), format!("{}s", dice.between(71, 200)));
        play = match dice.between(0, 4) {
            0 | 1 => play.at(&at, "restart", "all"),
            2 => play.at(&at, "fail", "api-server").at(&later, "recover", "api-server"),
            3 => play.at(&at, "fail", format!("runtime/{node}")).at(
                &later,
                "recover",
                format!("runtime/{node}"),
            ),
            _ => play.at(&at, "drain", format!("node/{node}")),
        };
    }
    if let Some(set) = old.iter().find(|own| own["kind"] != "Pod").filter(|_| dice.chance(40)) {
        play =
            play.at(&time(dice), "apply", set.clone().with("spec.template.spec.containers.0.image", "app:2"));
    }
    play.options.faults = dice
        .pick(&[Faults::default(), Faults { lost_requests: 0.05, lost_replies: 0.1, ..Faults::default() }]);
    play
}

/// Nodes fail, ail and are tainted, all for a while, under a limit that is paused for a while.
fn with_node_faults(mut play: Play, seed: u64) -> Play {
    let dice = &mut Dice::new(!seed);
    let span = |dice: &mut Dice| {
        let start = dice.pick(&[5_000, 10_000, 40_000, 70_000]) + dice.between(0, 200);
        let length =
            dice.pick(&[5_000, 19_900, 30_000, 50_500, 51_000, 120_000, 400_000]) + dice.between(0, 200);
        [start, start + length].map(|millis| format!("{millis}ms"))
    };
    play = play
        .set("node-monitor-grace-period", "20s")
        .set("default-not-ready-toleration-seconds", dice.pick(&["0", "30", "300"]))
        .set("default-unreachable-toleration-seconds", dice.pick(&["0", "30", "300"]))
        .set("eviction-webhook", dice.pick(&["record", "enforce"]));
    let paused = |paused: bool| limit(json!({"pods": 2, "per": "1m", "paused": paused}));
    play.objects.push(paused(false));
    let nodes: Vec<Value> = play.objects.iter().filter(|object| object["kind"] == "Node").cloned().collect();
    for _ in 0..dice.between(1, 4) {
        let ([from, to], node) = (span(dice), dice.pick(&nodes));
        let name = format!("node/{}", name_of(&node));
        play = match dice.between(0, 5) {
            0..=2 => play.at(&from, "fail", name.clone()).at(&to, "recover", name),
            3 => play.at(&from, "apply", node.ready("False")).at(&to, "recover", name),
            4 => play
                .at(&from, "apply", node.clone().with("spec.taints.0", no_execute("x")))
                .at(&to, "apply", node),
            _ => play.at(&from, "apply", paused(true)).at(&to, "apply", paused(false)),
        };
    }
    // A step that waited for the API server may have undone a recovery.
    nodes.iter().fold(play, |play, node| play.at("10m", "recover", format!("node/{}", name_of(node))))
}

/// Returns the number of pods that died of `cause`.
fn check(play: Play, seed: u64, cause: Cause) -> usize {
    let watched = |settings: &_, seed| -> Box<dyn Loops> {
        Box::new(Watched { loops: real_loops(settings, seed), polls: 0, restless_polls: 0, last_input: None })
    };
    let report = play.simulation().unwrap().run_with(seed, &watched).unwrap();
    assert_eq!(report.breaches, [], "seed {seed}");
    // A node can be tainted between a binding and the kubelet's look at the pod.
    let met_a_new_taint = |pod: &PodState| {
        cause == Cause::Taint && pod.why.as_ref().is_some_and(|why| why.starts_with("TaintToleration"))
    };
    assert!(matches!(report.ending, Ending::Settled(_)), "seed {seed}");
    assert!(
        report
            .pods
            .iter()
            .all(|pod| !pod.terminating && (pod.phase != Phase::Failed || met_a_new_taint(pod))),
        "seed {seed}: {:?}",
        report.findings
    );
    let is_stalled =
        |why: &str| ["nominated for", "put off", "not come to it"].iter().any(|text| why.contains(text));
    assert_eq!(
        report.pods.iter().filter_map(|pod| pod.why.as_deref()).find(|why| is_stalled(why)),
        None,
        "seed {seed}"
    );

    let nodes_are_well =
        report.cluster.all::<Node>().all(|node| node.is_ready() && node.eviction_hold.is_none());
    // Nothing writes to a pod that has finished, so it keeps the conditions that it had then.
    let is_well = |pod: &Pod| {
        pod.is_ready() == pod.is_running() && (pod.is_finished() || pod.status.eviction_hold.is_none())
    };
    assert!(nodes_are_well, "seed {seed}");
    assert_eq!(report.cluster.all::<Pod>().find(|pod| !is_well(pod)), None, "seed {seed}");

    play.under_stock().until("3m").simulation().unwrap().run_with(seed, &watched).unwrap();
    report.disruptions.iter().filter(|own| own.attribution.cause == cause).count()
}

#[test]
fn the_promises_hold_and_the_cluster_settles_under_faults() {
    let seeds = 0..clusters(300);
    assert!(
        seeds.clone().map(|seed| check(random_play(seed), seed, Cause::Preemption)).sum::<usize>()
            > seeds.count()
    );
}

#[test]
fn the_promises_hold_and_the_cluster_heals_when_nodes_fail_too() {
    let seeds = 0..clusters(300);
    let evicted = |seed| check(with_node_faults(random_play(seed), seed), seed, Cause::Taint);
    assert!(seeds.clone().map(evicted).sum::<usize>() > seeds.count());
}

#[test]
fn the_promises_hold_beside_kube_scheduler() {
    let victims = |seed| {
        let (mut play, dice) = (random_play(seed), &mut Dice::new(!seed));
        let mut hand_over = |object: &mut Value, percent| {
            let spec = match object["kind"].as_str() {
                Some("Pod") => "spec",
                Some("Deployment" | "StatefulSet") => "spec.template.spec",
                _ => return,
            };
            if dice.chance(percent) {
                *object = object.take().with(&format!("{spec}.schedulerName"), "holdfast");
            }
        };
        play.objects.iter_mut().for_each(|object| hand_over(object, 30));
        play.steps
            .iter_mut()
            .filter_map(|step| step.get_mut("apply"))
            .for_each(|object| hand_over(object, 80));
        let simulation = play.simulation().unwrap();
        let watched = |settings: &Settings, seed| -> Box<dyn Loops> {
            let loops = Box::new(Control::new(settings.clone(), simulation.enabled_loops(), seed));
            Box::new(Watched { loops, polls: 0, restless_polls: 0, last_input: None })
        };
        let report = simulation.run_with(seed, &watched).unwrap();
        assert_eq!(report.breaches, [], "seed {seed}");
        let attributions = report.disruptions.iter().map(|own| &own.attribution);
        attributions
            .filter(|own| own.cause == Cause::Preemption && own.certainty == Certainty::Decided)
            .count()
    };
    let seeds = seeds(300);
    assert!(seeds.clone().into_par_iter().map(victims).sum::<usize>() > seeds.count() / 4);
}
