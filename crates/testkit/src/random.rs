//! Seeded random nodes and pods that exercise every placement rule that needs no storage.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::objects::{Edit, HOSTNAME, ZONE, app, node, object, pod};

pub const APPS: [&str; 3] = ["web", "db", "cache"];
const NAMESPACES: [&str; 2] = ["red", "blue"];
const GPU: &str = "example.com/gpu";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub struct Dice(rand_pcg::Pcg64Mcg);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(SeedableRng::seed_from_u64(seed))
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        self.0.random_ratio(percent, 100)
    }

    pub fn between(&mut self, least: u32, most: u32) -> u32 {
        self.0.random_range(least..=most)
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options.choose(&mut self.0).expect("an option").clone()
    }

    /// Sets a path to what `make` gives, with the chance given in percent.
    pub fn maybe<V: Into<Value>>(
        &mut self,
        percent: u32,
        object: &mut Value,
        path: &str,
        make: impl FnOnce(&mut Self) -> V,
    ) {
        if self.chance(percent) {
            *object = object.take().with(path, make(self));
        }
    }

    pub fn namespaces() -> [Value; 2] {
        NAMESPACES.map(|name| object("v1", "Namespace", name).label("team", name))
    }

    pub fn node(&mut self, name: &str) -> Value {
        let mut node = node(name, self.pick(&["2", "3", "4", "6"]))
            .with("status.allocatable.memory", self.pick(&["4Gi", "8Gi"]));
        for (percent, key, values) in
            [(85, ZONE, ["a", "b", "c"]), (70, "disk", ["ssd", "ssd", "hdd"]), (60, "rank", ["1", "5", "9"])]
        {
            if self.chance(percent) {
                node = node.label(key, self.pick(&values));
            }
        }
        if self.chance(40) {
            node["status"]["allocatable"][GPU] = self.between(1, 2).to_string().into();
        }
        self.maybe(25, &mut node, "status.allocatable.pods", |dice| dice.between(2, 6).to_string());
        self.maybe(70, &mut node, "status.allocatable.ephemeral-storage", |_| "10Gi");
        self.maybe(40, &mut node, "status.images.0", |_| json!({"names": ["app:1"], "sizeBytes": 800 << 20}));
        self.maybe(8, &mut node, "spec.unschedulable", |_| true);
        self.maybe(30, &mut node, "spec.taints.0", |dice| {
            json!({"key": "team", "value": dice.pick(&NAMESPACES), "effect": dice.pick(&["NoSchedule", "PreferNoSchedule", "NoExecute"])})
        });
        node
    }

    /// A pod that has each kind of rule with about the chance given in percent.
    pub fn pod(&mut self, name: &str, percent: u32) -> Value {
        let mut pod = pod(name, "0")
            .with("metadata.namespace", self.pick(&["red", "red", "blue"]))
            .label("app", self.pick(&APPS));
        if self.chance(60) {
            pod = pod.label("version", self.pick(&["1", "2"]));
        }
        self.add_resources(&mut pod, percent);
        self.add_node_rules(&mut pod, percent);
        self.add_pod_rules(&mut pod, percent);
        pod
    }

    fn requests(&mut self) -> Value {
        let mut requests = json!({});
        self.maybe(85, &mut requests, "cpu", |dice| {
            dice.pick(&["100m", "250m", "0.5", "700m", "1", "1500m"])
        });
        self.maybe(70, &mut requests, "memory", |dice| dice.pick(&["128Mi", "500M", "1Gi", "1.5Gi"]));
        self.maybe(8, &mut requests, "ephemeral-storage", |dice| dice.pick(&["3Gi", "6Gi"]));
        json!({"requests": requests})
    }

    fn ports(&mut self) -> Value {
        let (port, protocol) = (self.pick(&[80, 80, 443]), self.pick(&["TCP", "TCP", "UDP"]));
        json!([{"containerPort": port, "hostPort": port, "protocol": protocol, "hostIP": self.pick(&["", "0.0.0.0", "127.0.0.2", "127.0.0.3"])}])
    }

    fn add_resources(&mut self, pod: &mut Value, percent: u32) {
        self.maybe(100, pod, "spec.containers.0.resources", Self::requests);
        self.maybe(percent, pod, "spec.containers.0.ports", Self::ports);
        let has_ports = !pod["spec"]["containers"][0]["ports"].is_null();
        for index in 0..if self.chance(percent) { self.between(1, 3) } else { 0 } {
            let mut init =
                json!({"name": format!("init-{index}"), "image": "init", "resources": self.requests()});
            self.maybe(50, &mut init, "restartPolicy", |_| "Always");
            self.maybe(if has_ports || index > 0 { 0 } else { 40 }, &mut init, "ports", Self::ports);
            *pod = pod.take().with(&format!("spec.initContainers.{index}"), init);
        }
        if pod["spec"]["initContainers"].is_null() {
            self.maybe(
                percent / 2,
                pod,
                "spec.resources.requests",
                |dice| json!({"cpu": dice.pick(&["1500m", "2"])}),
            );
        }
        if self.chance(percent / 2) {
            *pod = pod.take().uses(GPU, "1");
        }
    }

    fn node_term(&mut self) -> Value {
        let expression = self.pick(&[
            json!({"key": ZONE, "operator": "In", "values": ["a", "b"]}),
            json!({"key": ZONE, "operator": "NotIn", "values": ["a"]}),
            json!({"key": "disk", "operator": "Exists"}),
            json!({"key": "disk", "operator": "DoesNotExist"}),
            json!({"key": "rank", "operator": "Gt", "values": ["4"]}),
            json!({"key": "rank", "operator": "Lt", "values": ["5"]}),
        ]);
        json!({"matchExpressions": [expression]})
    }

    fn add_node_rules(&mut self, pod: &mut Value, percent: u32) {
        self.maybe(percent / 2, pod, "spec.nodeSelector.disk", |_| "ssd");
        self.maybe(
            percent,
            pod,
            &format!("spec.affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms"),
            |dice| (0..dice.between(1, 2)).map(|_| dice.node_term()).collect::<Value>(),
        );
        self.maybe(percent, pod, &format!("spec.affinity.nodeAffinity.{PREFERRED}"), |dice| {
            (0..2)
                .map(|_| json!({"weight": dice.between(1, 100), "preference": dice.node_term()}))
                .collect::<Value>()
        });
        self.maybe(2 * percent, pod, "spec.tolerations.0", |dice| {
            dice.pick(&[
                json!({"operator": "Exists"}),
                json!({"key": "team", "operator": "Exists", "effect": "NoSchedule"}),
                json!({"key": "team", "value": "red"}),
                json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}),
            ])
        });
    }

    fn selector(&mut self) -> Value {
        match self.between(0, 9) {
            0 => json!({}),
            1 => {
                json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": [self.pick(&APPS)]}]})
            }
            2 => json!({"matchExpressions": [{"key": "app", "operator": "In", "values": ["web", "db"]}]}),
            _ => app(self.pick(&APPS)),
        }
    }

    fn pod_term(&mut self) -> Value {
        let mut term =
            json!({"labelSelector": self.selector(), "topologyKey": self.pick(&[HOSTNAME, HOSTNAME, ZONE])});
        self.maybe(15, &mut term, "namespaces", |dice| vec![dice.pick(&NAMESPACES)]);
        self.maybe(20, &mut term, "namespaceSelector", |dice| {
            dice.pick(&[json!({}), json!({"matchLabels": {"team": "blue"}})])
        });
        let keys = self.pick(&["matchLabelKeys", "mismatchLabelKeys"]);
        self.maybe(15, &mut term, keys, |_| vec!["version"]);
        term
    }

    fn spread(&mut self, key: &str) -> Value {
        let is_hard = self.chance(70);
        let action = if is_hard { "DoNotSchedule" } else { "ScheduleAnyway" };
        let mut spread = json!({"topologyKey": key, "maxSkew": self.pick(&[1, 1, 2]), "whenUnsatisfiable": action, "labelSelector": self.selector()});
        self.maybe(if is_hard { 30 } else { 0 }, &mut spread, "minDomains", |dice| dice.between(2, 5));
        self.maybe(30, &mut spread, "nodeAffinityPolicy", |_| "Ignore");
        self.maybe(30, &mut spread, "nodeTaintsPolicy", |_| "Honor");
        self.maybe(15, &mut spread, "matchLabelKeys", |_| vec!["version"]);
        spread
    }

    fn add_pod_rules(&mut self, pod: &mut Value, percent: u32) {
        for (rule, share) in [("podAffinity", percent * 2 / 3), ("podAntiAffinity", percent)] {
            self.maybe(share, pod, &format!("spec.affinity.{rule}.{REQUIRED}"), |dice| {
                (0..dice.pick(&[1, 1, 2])).map(|_| dice.pod_term()).collect::<Value>()
            });
            self.maybe(
                percent,
                pod,
                &format!("spec.affinity.{rule}.{PREFERRED}.0"),
                |dice| json!({"weight": dice.between(1, 100), "podAffinityTerm": dice.pod_term()}),
            );
        }
        self.maybe(2 * percent, pod, "spec.topologySpreadConstraints", |dice| {
            let keys: &[&str] = dice.pick(&[&[ZONE][..], &[HOSTNAME], &[ZONE, HOSTNAME]]);
            keys.iter().map(|key| dice.spread(key)).collect::<Value>()
        });
    }
}

/// As many as `clusters`, from `HOLDFAST_TEST_FIRST_SEED` or else 0.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    let first = std::env::var("HOLDFAST_TEST_FIRST_SEED").map_or(0, |seed| seed.parse().expect("a seed"));
    first..first + clusters(usual)
}

/// How many random clusters to try: `HOLDFAST_TEST_CLUSTERS`, or else this many.
pub fn clusters(usual: u64) -> u64 {
    std::env::var("HOLDFAST_TEST_CLUSTERS")
        .map_or(usual, |count| count.parse().expect("a number of clusters"))
}
