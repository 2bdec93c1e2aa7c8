//! The grade of `whatif drain` against `kubectl drain`, on random pools with what real clusters have.

#![expect(
    clippy::disallowed_methods,
    reason = "the operator polls, and a drain is timed to check the timeout"
)]

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use holdfast_model::Kind;
use holdfast_testkit::objects::*;
use holdfast_testkit::random::{Dice, clusters};
use holdfast_testkit::{Client, ControlPlane, Kubelet, eventually, wait_until};
use serde_json::{Value, json};

use super::{app_of, await_budgets, is_dying, is_ready};
use crate::{HOLDFAST, condition, ready_node};

const POOLS_AT_ONCE: u64 = 25;
/// A drain that can finish takes one retry of 5 s for each pod. One that is blocked ends only by this timeout.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(45);

/// Neither is known to holdfast. Only the first has the scale subresource.
const CUSTOM_KINDS: [&str; 2] = ["Flock", "Herd"];

/// Two nodes and one workload, which share nothing with other pools. `NAME-1` has all the pods, and is drained.
#[derive(Debug)]
struct Pool {
    name: String,
    owner: &'static str,
    replicas: u32,
    /// Of `NAME-2`. A pod takes one, and its sidecar another.
    spare_cpus: u32,
    has_sidecar: bool,
    has_finalizer: bool,
    unready: u32,
    budget: Option<Value>,
}

impl Pool {
    fn random(seed: u64) -> Self {
        let (mut dice, name) = (Dice::new(seed), format!("pool{seed}"));
        let replicas = dice.between(1, 3);
        let share = dice.pick(&[json!(0), json!(1), json!(1), json!(2), json!("34%"), json!("50%")]);
        let policy = dice.pick(&["IfHealthyBudget", "IfHealthyBudget", "AlwaysAllow"]);
        let rule = budget(&name, dice.pick(&["minAvailable", "maxUnavailable"]), share);
        Self {
            owner: dice.pick(&["Deployment", "Deployment", "StatefulSet", CUSTOM_KINDS[0], CUSTOM_KINDS[1]]),
            replicas,
            spare_cpus: dice.between(2, 7),
            has_sidecar: dice.chance(50),
            has_finalizer: dice.chance(4),
            unready: if dice.chance(30) { dice.between(1, replicas) } else { 0 },
            budget: dice.chance(75).then(|| rule.with("spec.unhealthyPodEvictionPolicy", policy)),
            name,
        }
    }

    fn node(&self, number: u32, cpus: u32) -> Value {
        ready_node(&format!("{}-{number}", self.name))
            .label("pool", &self.name)
            .with("status.allocatable.cpu", cpus.to_string())
    }

    /// Returns the pods that a custom owner's operator keeps.
    fn create_workload(&self, api: &Client) -> Vec<Value> {
        let mut member = pod(&self.name, "1").grace(1).with("spec.nodeSelector.pool", self.name.as_str());
        member = member.label("inject", &self.has_sidecar.to_string());
        if self.has_finalizer {
            member = member.with("metadata.finalizers.0", "example.test/keep");
        }
        if !CUSTOM_KINDS.contains(&self.owner) {
            api.create(&workload(self.owner, &member).with("spec.replicas", self.replicas));
            return Vec::new();
        }
        let resource = object("example.test/v1", self.owner, &self.name).with("spec.replicas", self.replicas);
        let path = format!("/apis/example.test/v1/namespaces/default/{}s", self.owner.to_lowercase());
        let uid =
            eventually("the custom kind is served", || api.post(&path, &resource).ok())["metadata"]["uid"]
                .take();
        let owner = json!({"apiVersion": "example.test/v1", "kind": self.owner, "name": self.name, "uid": uid, "controller": true});
        let member = member.label("app", &self.name).with("metadata.ownerReferences.0", owner);
        (0..self.replicas)
            .map(|index| member.clone().with("metadata.name", format!("{}-{index}", self.name)))
            .collect()
    }

    fn pods<'a>(&'a self, pods: &'a [Value]) -> impl Iterator<Item = &'a Value> {
        pods.iter().filter(|pod| app_of(pod) == self.name)
    }
}

fn define(api: &Client, kind: &str, has_scale: bool) {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let scale = has_scale
        .then(|| json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}));
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"scale": scale}});
    let spec = json!({"group": "example.test", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
    let definition =
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{plural}.example.test"));
    api.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition.with("spec", spec))
        .unwrap();
}

/// The API server adds a container of one CPU to each pod that is labelled for it, as a service mesh's webhook would.
fn inject_sidecars(api: &Client) {
    let (version, path) =
        ("admissionregistration.k8s.io/v1beta1", "/apis/admissionregistration.k8s.io/v1beta1");
    let patch = r#"Object{spec: Object.spec{containers: [Object.spec.containers{name: "proxy", image: "proxy:1",
        resources: Object.spec.containers.resources{requests: {"cpu": "1"}}}]}}"#;
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let policy = object(version, "MutatingAdmissionPolicy", "proxy").with("spec", json!({
        "matchConstraints": {"resourceRules": [rule], "objectSelector": {"matchLabels": {"inject": "true"}}},
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": patch}}],
    }));
    api.post(&format!("{path}/mutatingadmissionpolicies"), &policy).unwrap();
    let binding = object(version, "MutatingAdmissionPolicyBinding", "proxy").with("spec.policyName", "proxy");
    api.post(&format!("{path}/mutatingadmissionpolicybindings"), &binding).unwrap();
    wait_until("sidecars are injected", || {
        let probe = api
            .post("/api/v1/namespaces/default/pods?dryRun=All", &pod("probe", "0").label("inject", "true"));
        probe.is_ok_and(|pod| pod["spec"]["containers"][1].is_object())
    });
}

/// Stops the operator when the test ends, however it ends.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// For each pool, holdfast's grade and whether the real drain went wrong.
fn drain_all(pools: &[Pool]) -> Vec<(String, bool)> {
    let plane = &ControlPlane::start_with(
        "--feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true",
    );
    let api = &plane.api;
    CUSTOM_KINDS.iter().zip([true, false]).for_each(|(kind, has_scale)| define(api, kind, has_scale));
    inject_sidecars(api);
    pools.iter().for_each(|pool| drop(api.create(&pool.node(1, 8))));
    let operated: Vec<Value> = pools.iter().flat_map(|pool| pool.create_workload(api)).collect();
    let controllers =
        plane.stock_controllers("deployment,replicaset,statefulset,disruption --kube-api-qps=200");
    let (_stock, is_over) =
        ((controllers, plane.stock_scheduler(), Kubelet::start(api)), AtomicBool::new(false));

    std::thread::scope(|scope| {
        let _stop = Stop(&is_over);
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                let pods = api.list(Kind::Pod);
                let is_missing = |wanted: &&Value| pods.iter().all(|pod| name_of(pod) != name_of(wanted));
                operated.iter().filter(is_missing).for_each(|pod| drop(api.try_create(pod)));
                std::thread::sleep(Duration::from_millis(300));
            }
        });
        let total = pools.iter().map(|pool| pool.replicas as usize).sum::<usize>();
        wait_until("the pods run", || {
            api.list(Kind::Pod).iter().filter(|pod| is_ready(pod)).count() == total
        });
        let pods = api.list(Kind::Pod);
        for pool in pools {
            for pod in pool.pods(&pods).take(pool.unready as usize) {
                api.set_status(pod, &json!({"conditions": [{"type": "Ready", "status": "False"}]})).unwrap();
            }
            api.create_all([&pool.node(2, pool.spare_cpus)].into_iter().chain(&pool.budget));
        }
        await_budgets(api);

        std::fs::write(plane.path("snapshot.json"), plane.output(HOLDFAST, "snapshot").stdout).unwrap();
        let grade = |pool: &Pool| {
            let mut whatif = std::process::Command::new(HOLDFAST);
            whatif
                .args(["whatif", "drain", &format!("{}-1", pool.name), "-o", "json", "-f"])
                .arg(plane.path("snapshot.json"));
            let answer: Value = serde_json::from_slice(&whatif.output().unwrap().stdout).unwrap();
            answer["verdict"].as_str().unwrap().to_owned()
        };
        let grades: Vec<String> = pools.iter().map(grade).collect();

        let drain = |pool: &Pool| {
            let (flags, began) = (format!("--force --timeout={}s", DRAIN_TIMEOUT.as_secs()), Instant::now());
            let finished = plane.try_kubectl(&format!("drain {}-1 {flags}", pool.name)).is_ok();
            assert!(
                !finished || began.elapsed() < DRAIN_TIMEOUT * 9 / 10,
                "the timeout is too short to tell"
            );
            finished
        };
        let drains: Vec<_> = pools.iter().map(|pool| scope.spawn(move || drain(pool))).collect();
        let finished: Vec<bool> = drains.into_iter().map(|drain| drain.join().unwrap()).collect();
        let is_unplaced = |pod: &Value| condition(pod, "PodScheduled")["status"] == "False";
        let pods = eventually("each replacement runs or has no room", || {
            let pods = api.list(Kind::Pod);
            let is_at_rest = |(pool, finished): (&Pool, &bool)| {
                let ready = pool.pods(&pods).filter(|pod| is_ready(pod) && !is_dying(pod)).count();
                !finished || pool.pods(&pods).any(is_unplaced) || ready == pool.replicas as usize
            };
            pools.iter().zip(&finished).all(is_at_rest).then_some(pods)
        });
        let went_wrong =
            pools.iter().zip(finished).map(|(pool, finished)| !finished || pool.pods(&pods).any(is_unplaced));
        grades.into_iter().zip(went_wrong).collect()
    })
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn no_verdict_on_a_random_drain_is_wrong_and_few_are_unknown() {
    let pools: Vec<Pool> = (0..clusters(POOLS_AT_ONCE)).map(Pool::random).collect();
    let results: Vec<_> = pools.chunks(POOLS_AT_ONCE as usize).flat_map(drain_all).collect();
    let count = |grade: &str| results.iter().filter(|(verdict, _)| verdict.starts_with(grade)).count();
    let (failed, unknown) = (count("FAILED"), count("UNKNOWN"));
    println!("{} drains: {failed} FAILED, {unknown} UNKNOWN", pools.len());
    let is_wrong = |(_, (verdict, went_wrong)): &(&Pool, &(String, bool))| {
        !verdict.starts_with("UNKNOWN") && verdict.starts_with("FAILED") != *went_wrong
    };
    let wrong: Vec<_> = pools.iter().zip(&results).filter(is_wrong).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert!(unknown * 20 <= pools.len() && (1..pools.len() - unknown).contains(&failed));
}
