//! The victims that the scheduler takes, against a search through every set of pods on every node.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Budget, Kind, Name, Pod};
use holdfast_placement::{Engine, NodeId, Trial};
use holdfast_protocol::{Action, Policy, Search, Settings};
use holdfast_testkit::objects::*;
use holdfast_testkit::random::{APPS, Dice, clusters};
use serde_json::{Value, json};

use crate::{Bench, START};

/// Budget violations, victims by falling priority, stranded victims, and running time lost.
type Cost = (usize, Vec<i32>, usize, Duration);

fn running(pod: Value, dice: &mut Dice) -> Value {
    let started = format!("2026-01-01T{:02}:{:02}:00Z", dice.between(0, 23), dice.between(0, 59));
    pod.with("status", json!({"phase": "Running", "startTime": started, "conditions": [{"type": "Ready", "status": "True"}]}))
}

fn random_cluster(seed: u64) -> Vec<Value> {
    let dice = &mut Dice::new(seed);
    let rules = dice.pick(&[0, 0, 8, 25]);
    let mut objects: Vec<Value> = Dice::namespaces().into();
    for node in (0..dice.between(1, 4)).map(|number| format!("n{number}")) {
        objects.push(dice.node(&node).with("status.allocatable.cpu", dice.pick(&["4", "5", "6"])));
        for number in 0..dice.between(4, 9) {
            let pod = dice
                .pod(&format!("{node}-{number}"), rules)
                .on(&node)
                .with("spec.priority", dice.pick(&[0, 0, 1, 1, 2, 3, 20]));
            let mut pod = match dice.pick(&["ReplicaSet", "ReplicaSet", "DaemonSet", ""]) {
                "" => running(pod, dice),
                kind => running(pod, dice).owned_by(kind, "owner"),
            };
            // Due in 30 s, which counts as leaving, or in 5 minutes, which does not.
            let can_leave = pod["metadata"]["ownerReferences"][0]["kind"] != "DaemonSet";
            dice.maybe(if can_leave { 8 } else { 0 }, &mut pod, "metadata.deletionTimestamp", |dice| {
                dice.pick(&["2026-01-02T00:00:30Z", "2026-01-02T00:05:00Z"])
            });
            objects.push(pod);
        }
    }
    for app in APPS {
        let is_healthy = |pod: &&Value| {
            let metadata = &pod["metadata"];
            metadata["labels"]["app"] == app
                && metadata["namespace"] == "red"
                && metadata["deletionTimestamp"].is_null()
        };
        let healthy = objects.iter().filter(is_healthy).count() as u32;
        let allowed = dice.between(0, 2).min(healthy);
        let status = json!({"disruptionsAllowed": allowed, "currentHealthy": healthy, "desiredHealthy": healthy - allowed});
        objects.extend(dice.chance(40).then(|| {
            budget(app, "minAvailable", healthy - allowed)
                .with("metadata.namespace", "red")
                .with("status", status)
        }));
    }
    let requests =
        json!({"cpu": dice.pick(&["1", "2", "3", "3500m"]), "memory": dice.pick(&["1Gi", "2Gi", "3Gi"])});
    objects.push(
        dice.pod("preemptor", rules)
            .with("spec.priority", 10)
            .with("spec.resources", Value::Null)
            .with("spec.containers.0.resources.requests", requests),
    );
    objects.into_iter().map(Edit::stored).collect()
}

struct Oracle {
    engine: Engine,
    preemptor: Arc<Pod>,
}

impl Oracle {
    /// The cluster without the pods that are due to be gone within a minute.
    fn new(objects: &[Value]) -> Self {
        let mut engine = Engine::default();
        for object in objects.iter().map(converted) {
            if object.meta().deletion.is_none_or(|deletion| deletion.due > START + Duration::from_secs(60)) {
                engine.put(object);
            }
        }
        let preemptor = engine.store().all::<Pod>().find(|pod| pod.node.is_none()).unwrap().clone();
        Self { engine, preemptor }
    }

    fn cheapest(&mut self) -> Option<Cost> {
        let mut costs = Vec::new();
        for node in self.engine.node_ids().to_vec() {
            let pods = self.engine.node_info(node).pods.iter().map(|pod_info| pod_info.pod.clone());
            let candidates: Vec<Arc<Pod>> =
                pods.filter(|pod| pod.priority() < 10 && !pod.is_terminating()).collect();
            for set in 0..1u32 << candidates.len() {
                let victims: Vec<_> = (0..candidates.len())
                    .filter(|bit| set >> bit & 1 == 1)
                    .map(|bit| candidates[bit].clone())
                    .collect();
                costs.extend(self.cost(node, &victims));
            }
        }
        costs.into_iter().min()
    }

    /// `None` if these victims do not make room.
    fn cost(&mut self, node: NodeId, victims: &[Arc<Pod>]) -> Option<Cost> {
        let (trial, preemptor) = (&mut self.engine.trial(), &self.preemptor);
        let prepared = trial.prepare(preemptor).unwrap();
        // As with kube-scheduler, a node is not won by killing the only pods that match an affinity.
        if trial.is_unresolvable(&prepared, node)
            || !trial.without(victims.iter().map(|pod| pod.uid()), |trial| trial.fits(&prepared, node))
        {
            return None;
        }
        let overdraft = |budget: &Arc<Budget>| {
            let covered = victims
                .iter()
                .filter(|pod| pod.meta.namespace() == "red" && budget.selector.matches(&pod.meta.labels));
            covered.count().saturating_sub(budget.status.allowed)
        };
        let violations = trial.store().all::<Budget>().map(overdraft).sum();
        let mut priorities: Vec<i32> = victims.iter().map(|pod| pod.priority()).collect();
        priorities.sort_by(|a, b| b.cmp(a));
        trial.place(preemptor, node);
        let stranded = victims.iter().filter(|victim| !can_move(trial, victim, node)).count();
        Some((
            violations,
            priorities,
            stranded,
            victims.iter().map(|pod| START.since(pod.status.started.unwrap())).sum(),
        ))
    }

    /// What the scheduler's own choice costs, and how it says that it searched.
    fn cost_of_choice(&mut self, objects: &[Value], settings: Settings) -> (Option<Cost>, Option<Search>) {
        let mut bench = Bench::new(objects, settings);
        let (mut victims, mut search) = (Vec::new(), None);
        for request in bench.settle() {
            if let Action::Delete(reason) = &request.action {
                let preemption = reason.as_preemption().unwrap();
                search = Some(preemption.search);
                victims.push(self.engine.store().get::<Pod>(&request.target.key).unwrap().clone());
            }
        }
        let preemptor = &bench.pods["preemptor"];
        let node: Option<&Name> = preemptor.node.as_ref().or(preemptor.scheduling.nominated_node.as_ref());
        (node.and_then(|name| self.engine.node_id(name)).and_then(|node| self.cost(node, &victims)), search)
    }
}

fn can_move(trial: &mut Trial<'_>, victim: &Arc<Pod>, from: NodeId) -> bool {
    victim.meta.is_owned_by(Kind::ReplicaSet)
        && trial.without([victim.uid()], |trial| {
            let prepared = trial.prepare(victim).unwrap();
            trial.node_ids().iter().any(|node| *node != from && trial.fits(&prepared, *node))
        })
}

#[test]
fn victims_equal_an_exhaustive_search() {
    let wanted = clusters(200) as usize;
    let (mut needing_victims, mut stock_was_cheapest, mut cut_short) = (0, 0, 0);
    for seed in 0.. {
        let objects = random_cluster(seed);
        let oracle = &mut Oracle::new(&objects);
        let cheapest = oracle.cheapest();
        let (ours, search) = oracle.cost_of_choice(&objects, Settings::default());
        // Removing the leaving pods can also take away the company that a pod has now.
        if ours.is_none() && search.is_none() && cheapest.as_ref().is_none_or(|cost| cost.1.is_empty()) {
            assert!(
                cheapest.is_none() || objects.last().unwrap()["spec"]["affinity"].is_object(),
                "seed {seed}"
            );
            continue;
        }
        assert_eq!(ours, cheapest, "seed {seed}");
        let Some(cheapest) = cheapest.filter(|cost| !cost.1.is_empty()) else { continue };
        assert_eq!(search, Some(Search::Exact), "seed {seed}");

        let (stock, _) = oracle.cost_of_choice(&objects, Settings::under(Policy::Stock));
        stock_was_cheapest +=
            usize::from(stock.as_ref().is_some_and(|stock| (stock.0, &stock.1) == (cheapest.0, &cheapest.1)));
        let (hurried, search) =
            oracle.cost_of_choice(&objects, Settings { preemption_search_steps: 8, ..Settings::default() });
        assert!(
            stock.is_none() || (hurried.is_some() && hurried <= stock),
            "seed {seed}: {hurried:?} against stock's {stock:?}"
        );
        assert!(search != Some(Search::Exact) || hurried == Some(cheapest), "seed {seed}");
        cut_short += usize::from(search == Some(Search::CutShort));
        needing_victims += 1;
        if needing_victims == wanted {
            break;
        }
    }
    println!(
        "cheapest in all {needing_victims} clusters that needed victims; stock's rules in {stock_was_cheapest}"
    );
    assert!(stock_was_cheapest < needing_victims && cut_short > needing_victims / 2);
}

#[test]
fn a_full_node_of_110_different_pods_is_solved_within_the_work_bound() {
    for seed in 0..10 {
        let dice = &mut Dice::new(seed);
        let sizes: Vec<u32> = (0..110).map(|_| dice.between(1, 20) * 50).collect();
        let mut objects = vec![
            node("n1", &format!("{}m", sizes.iter().sum::<u32>())),
            pod("preemptor", "8").with("spec.priority", 10),
        ];
        for (number, size) in sizes.iter().enumerate() {
            objects.push(
                running(pod(&format!("pod-{number}"), &format!("{size}m")), dice)
                    .on("n1")
                    .with("spec.priority", dice.between(0, 2)),
            );
        }
        let objects: Vec<Value> = objects.into_iter().map(Edit::stored).collect();
        let (cost, search) = Oracle::new(&objects).cost_of_choice(&objects, Settings::default());
        assert_eq!((cost.is_some(), search), (true, Some(Search::Exact)), "seed {seed}");
    }
}
