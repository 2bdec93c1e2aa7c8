//! `holdfast whatif drain` on a live context, against `kubectl drain` on the stock components.

use std::collections::BTreeSet;

use holdfast_model::Kind;
use holdfast_testkit::objects::*;
use holdfast_testkit::{ControlPlane, Kubelet, wait_until};
use serde_json::{Value, json};

use super::{app_of, await_budgets, comes_to, is_dying, is_ready, node_of};
use crate::{HOLDFAST, condition, ready_node};

/// Two nodes that share nothing with the others. `NAME-1` has all the pods, and is drained.
struct Pool {
    name: &'static str,
    /// Of `NAME-2`, for pods of 1 CPU.
    spare_cpus: &'static str,
    kind: &'static str,
    budgets: &'static [(&'static str, u32)],
}

const REPLICAS: usize = 3;
const POOLS: [Pool; 7] = [
    Pool { name: "free", spare_cpus: "4", kind: "Deployment", budgets: &[] },
    Pool { name: "slowed", spare_cpus: "4", kind: "Deployment", budgets: &[("maxUnavailable", 1)] },
    Pool { name: "stateful", spare_cpus: "4", kind: "StatefulSet", budgets: &[("minAvailable", 2)] },
    Pool { name: "blocked", spare_cpus: "4", kind: "Deployment", budgets: &[("minAvailable", 3)] },
    Pool { name: "cramped", spare_cpus: "1", kind: "Deployment", budgets: &[] },
    Pool { name: "stalled", spare_cpus: "1", kind: "Deployment", budgets: &[("maxUnavailable", 1)] },
    Pool {
        name: "doubled",
        spare_cpus: "4",
        kind: "Deployment",
        budgets: &[("minAvailable", 1), ("maxUnavailable", 2)],
    },
];

/// Pods go by their app, since a budget lets any one of them go first.
#[derive(Debug, Default, PartialEq, Eq)]
struct Outcome {
    evicted: Vec<String>,
    /// The apps whose budgets block.
    blocked_by: BTreeSet<String>,
    left_pending: usize,
}

impl Pool {
    fn drained(&self) -> String {
        format!("{}-1", self.name)
    }

    fn objects(&self) -> [Value; 3] {
        let name = self.name;
        let member = pod(name, "1").grace(1).with("spec.nodeSelector.pool", name);
        [
            ready_node(&self.drained()).label("pool", name),
            workload(self.kind, &member).with("spec.replicas", REPLICAS),
            pod(&format!("{name}-bare"), "0").grace(1).on(&self.drained()),
        ]
    }

    fn budgets(&self) -> impl Iterator<Item = Value> {
        let name = self.name;
        (self.budgets.iter().enumerate()).map(move |(index, (rule, amount))| {
            budget(name, rule, *amount).with("metadata.name", format!("{name}-{index}"))
        })
    }

    fn predict(&self, plane: &ControlPlane) -> Outcome {
        let output = plane.output(HOLDFAST, &format!("whatif drain node/{} -o json", self.drained()));
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        let all = |key: &str| answer[key].as_array().unwrap().iter();
        let after_kind = |object: &str| object.rsplit('/').next().unwrap().to_owned();
        let app = |pod: &Value| after_kind(pod["owner"].as_str().or(pod["name"].as_str()).unwrap());
        let mut evicted: Vec<String> = all("disruptions").map(app).collect();
        evicted.sort();
        let blockers = all("findings").filter(|finding| finding["rule"] == "drain-blocked");
        let budgets = blockers.map(|finding| after_kind(finding["object"].as_str().unwrap()));
        let outcome = Outcome {
            evicted,
            blocked_by: budgets.map(|name| name.rsplit_once('-').unwrap().0.to_owned()).collect(),
            left_pending: all("pods").filter(|pod| pod["node"].is_null()).count(),
        };
        if !outcome.blocked_by.is_empty() || outcome.left_pending > 0 {
            assert_eq!(output.status.code(), Some(1), "{}", self.name);
        }
        outcome
    }

    /// What kubectl says if it does not finish. A drain that is blocked ends only by its timeout.
    fn drain(&self, plane: &ControlPlane, predicted: &Outcome) -> Option<String> {
        let timeout = if predicted.blocked_by.is_empty() { 180 } else { 25 };
        let flags = format!("--ignore-daemonsets --delete-emptydir-data --force --timeout={timeout}s");
        plane.try_kubectl(&format!("drain {} {flags}", self.drained())).err()
    }

    fn outcome(&self, pods: &[Value], terminated: &[Value], complaint: &str) -> Outcome {
        let is_own = |pod: &&Value| node_of(pod).starts_with(self.name);
        let mut evicted: Vec<String> =
            terminated.iter().filter(is_own).map(|pod| app_of(pod).to_owned()).collect();
        evicted.sort();
        let is_refused = |pod: &&Value| {
            let refusal = format!("error when evicting pods/\"{}\"", name_of(pod));
            !is_dying(pod)
                && complaint
                    .lines()
                    .any(|line| line.contains(&refusal) && line.to_lowercase().contains("budget"))
        };
        let is_stuck =
            |pod: &&Value| app_of(pod) == self.name && condition(pod, "PodScheduled")["status"] == "False";
        Outcome {
            evicted,
            blocked_by: pods.iter().filter(is_refused).map(|pod| app_of(pod).to_owned()).collect(),
            left_pending: pods.iter().filter(is_stuck).count(),
        }
    }
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn a_predicted_drain_matches_kubectl_drain_in_what_is_evicted_and_what_blocks() {
    let plane = &ControlPlane::start();
    let api = &plane.api;
    let controllers = "deployment,replicaset,statefulset,daemonset,disruption";
    let (_stock, kubelet) =
        ((plane.stock_controllers(controllers), plane.stock_scheduler()), Kubelet::start(api));
    let await_ready = |count: usize| {
        wait_until("the pods run", || api.list(Kind::Pod).iter().filter(|pod| is_ready(pod)).count() == count)
    };
    POOLS.iter().for_each(|pool| api.create_all(&pool.objects()));
    await_ready(POOLS.len() * (REPLICAS + 1));
    for pool in &POOLS {
        api.create(
            &node(&format!("{}-2", pool.name), pool.spare_cpus).ready("True").label("pool", pool.name),
        );
    }
    api.create(&workload(
        "DaemonSet",
        &pod("daemon", "0").with("spec.volumes.0", json!({"name": "logs", "emptyDir": {}})),
    ));
    await_ready(POOLS.len() * (REPLICAS + 3));
    // Only now: a change to a pod makes the controller look at just one of its budgets.
    POOLS.iter().flat_map(Pool::budgets).for_each(|budget| drop(api.create(&budget)));
    await_budgets(api);

    let predictions = POOLS.each_ref().map(|pool| (pool, pool.predict(plane)));
    let complaints = std::thread::scope(|scope| {
        let drains =
            predictions.each_ref().map(|(pool, predicted)| scope.spawn(move || pool.drain(plane, predicted)));
        drains.map(|drain| drain.join().unwrap())
    });
    for ((pool, predicted), complaint) in predictions.iter().zip(complaints) {
        assert_eq!(complaint.is_none(), predicted.blocked_by.is_empty(), "{}: {complaint:?}", pool.name);
        let complaint = complaint.unwrap_or_default();
        let real = || pool.outcome(&api.list(Kind::Pod), &kubelet.terminated(), &complaint);
        comes_to(&format!("{} ends as {predicted:?}", pool.name), real, |real| real == predicted);
        println!("{}: agreed on {predicted:?}", pool.name);
    }
}
