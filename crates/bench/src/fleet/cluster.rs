//! A seeded cluster that is as uneven as a real one: nodes of many sizes in tainted pools, a few large apps among many
//! small ones, each with its own requests, priority, rules, budget and autoscaler.

use holdfast_model::well_known::{HOSTNAME, ZONE};
use holdfast_model::{Uid, digest};
use holdfast_testkit::objects::*;
use holdfast_testkit::random::Dice;
use serde_json::{Value, json};

pub(crate) const ZONES: [&str; 3] = ["zone-a", "zone-b", "zone-c"];
pub(crate) const URGENT: i32 = 100_000;
const PODS_PER_NODE: u32 = 26;
const DAEMONS: [&str; 4] = ["proxy", "network", "disks", "exporter"];
const DAEMON_MILLICORES: u32 = 50;
const DAEMON_PRIORITY: i32 = 1_000_000;
const NAMESPACES: u32 = 20;
const SINCE: &str = "2026-01-01T00:00:00Z";

/// The general pool has no taint, and the data pool's apps have zonal volumes.
const POOLS: [(&str, u32); 3] = [("general", 70), ("data", 15), ("spot", 15)];

#[derive(Clone, Copy)]
pub(crate) struct Fleet {
    pub(crate) nodes: u32,
    pub(crate) seed: u64,
    /// How much of each pool's CPU is requested, in percent.
    pub(crate) fill: u32,
    /// Whether its node groups can grow and shrink.
    pub(crate) is_autoscaled: bool,
    /// Whether it has the pods, as a dump does, or only what people write.
    pub(crate) is_dump: bool,
}

struct Machine {
    name: String,
    zone: &'static str,
    /// What is left. Each pod asks for 2 MiB for each millicore, so CPU runs out first.
    millicores: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rule {
    None,
    PrefersOwnHost,
    NeedsOwnHost,
    PrefersSpread,
    NeedsSpread,
}

struct Builder<'a> {
    fleet: Fleet,
    dice: Dice,
    out: &'a mut dyn FnMut(Value),
    apps: u32,
}

impl Fleet {
    pub(crate) fn usual(nodes: u32, seed: u64) -> Self {
        Self { nodes, seed, fill: 65, is_autoscaled: false, is_dump: true }
    }

    pub(crate) fn each_object(self, out: &mut dyn FnMut(Value)) {
        let mut builder = Builder { fleet: self, dice: Dice::new(self.seed), out, apps: 0 };
        let priorities = [10, 100, 1000, URGENT, DAEMON_PRIORITY];
        priorities.into_iter().for_each(|value| builder.add(priority_class(value)));
        builder.add(late_storage_class("zonal", "disk.test"));
        DAEMONS.into_iter().for_each(|name| builder.add(workload("DaemonSet", &daemon(name))));
        if self.is_autoscaled {
            let groups =
                POOLS.iter().flat_map(|(pool, _)| [4, 8, 16, 32].map(|cores| format!("{pool}-{cores}")));
            let flags = groups.map(|group| format!("--nodes=0:{}:{group}", self.nodes));
            let command: Vec<String> = ["./cluster-autoscaler".to_owned()].into_iter().chain(flags).collect();
            let pod = pod("cluster-autoscaler", "100m").with("spec.containers.0.command", command);
            builder.add(deployment(1, &pod.with("spec.containers.0.image", "cluster-autoscaler:v1.34.0")));
        }
        POOLS.into_iter().for_each(|(pool, share)| builder.add_pool(pool, (self.nodes * share / 100).max(3)));
    }
}

/// A UUID, as an API server gives.
fn uid_of(kind: &str, name: &str) -> String {
    Uid::from(u128::from(digest(name.as_bytes())) << 64 | u128::from(digest(kind.as_bytes()))).to_string()
}

fn daemon(name: &str) -> Value {
    let pod = pod(name, &format!("{DAEMON_MILLICORES}m")).priority(DAEMON_PRIORITY);
    pod.with("spec.tolerations.0.operator", "Exists").label("app", name)
}

impl Builder<'_> {
    fn add(&mut self, object: Value) {
        let uid = uid_of(kind_of(&object).name(), name_of(&object));
        let object = object.with("metadata.creationTimestamp", SINCE);
        (self.out)(if self.fleet.is_dump { object.with("metadata.uid", uid) } else { object });
    }

    fn add_pod(&mut self, pod: Value, name: &str, (kind, owner): (&str, &str), priority: i32, node: &str) {
        let started =
            format!("2026-01-{:02}T{:02}:00:00Z", self.dice.between(2, 28), self.dice.between(0, 23));
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": started});
        let pod =
            pod.with("metadata.name", name).on(node).with("spec.priority", priority).owned_by(kind, owner);
        let mut pod = pod.with("metadata.ownerReferences.0.uid", uid_of(kind, owner));
        if kind != "DaemonSet" {
            pod = pod.tolerating(NOT_READY, Some(300)).tolerating(UNREACHABLE, Some(300));
        }
        self.add(
            pod.with("status", json!({"phase": "Running", "startTime": started, "conditions": [ready]})),
        );
    }

    fn add_pool(&mut self, pool: &str, size: u32) {
        let mut machines: Vec<Machine> = (0..size).map(|number| self.add_node(pool, number)).collect();
        let offered: u32 = machines.iter().map(|machine| machine.millicores).sum();
        let mut left = offered / 100 * self.fleet.fill;
        let usual = left / (size * PODS_PER_NODE);
        let mut misses = 0;
        while left > usual && misses < 200 {
            let millicores = (usual * self.dice.pick(&[2, 3, 4, 5, 6, 8, 10, 12, 16, 34]) / 10).max(10);
            let taken = self.add_app(pool, &mut machines, millicores, left / millicores);
            (left, misses) = (left - taken, misses + u32::from(taken == 0));
        }
    }

    fn add_node(&mut self, pool: &str, number: u32) -> Machine {
        let (name, zone) = (format!("{pool}-{number}"), ZONES[number as usize % ZONES.len()]);
        let cores: u32 = self.dice.pick(&[4, 8, 8, 8, 16, 16, 32]);
        let node =
            node(&name, &cores.to_string()).with("status.allocatable.memory", format!("{}Gi", cores * 3));
        let node = node
            .label(ZONE, zone)
            .label("pool", pool)
            .label("eks.amazonaws.com/nodegroup", &format!("{pool}-{cores}"));
        let taints = (pool == "spot").then(|| json!([{"key": "spot", "effect": "NoSchedule"}]));
        let node =
            node.with("spec.providerID", format!("aws:///{zone}/i-{name}")).with("spec.taints", taints);
        self.add(node.ready("True"));
        for set in DAEMONS.into_iter().filter(|_| self.fleet.is_dump).collect::<Vec<_>>() {
            let pod = daemon(set).pinned_to(&name);
            self.add_pod(pod, &format!("{set}-{name}"), ("DaemonSet", set), DAEMON_PRIORITY, &name);
        }
        Machine { name, zone, millicores: cores * 1000 - DAEMONS.len() as u32 * DAEMON_MILLICORES }
    }

    /// Returns the millicores that it takes.
    fn add_app(&mut self, pool: &str, machines: &mut [Machine], millicores: u32, most: u32) -> u32 {
        use Rule::*;
        // Each size is less than half as common as half that size.
        let doublings = (0..12).take_while(|_| self.dice.chance(42)).count();
        let wanted =
            if pool == "data" { self.dice.between(1, 5) } else { self.dice.between(1, 3) << doublings };
        let rule = self.dice.pick(&[
            None,
            None,
            None,
            PrefersOwnHost,
            PrefersOwnHost,
            NeedsOwnHost,
            PrefersSpread,
            NeedsSpread,
        ]);
        let homes = self.homes(machines, millicores, wanted.min(most).min(machines.len() as u32), rule);
        if homes.is_empty() {
            return 0;
        }
        self.apps += 1;
        let (name, replicas) = (format!("app-{}", self.apps), homes.len() as u32);
        let namespace = format!("team-{}", self.dice.between(1, NAMESPACES));
        let in_namespace = |object: Value| object.with("metadata.namespace", namespace.as_str());
        let priority = self.dice.pick(&[10, 10, 100, 100, 100, 100, 100, 1000, 1000, URGENT]);
        let template = self.template(&name, pool, millicores, rule).priority(priority);

        let kind = if pool == "data" { "StatefulSet" } else { "Deployment" };
        let mut owner = in_namespace(workload(kind, &template).with("spec.replicas", replicas));
        if pool == "data" {
            owner = owner.with("spec.volumeClaimTemplates.0", claim("data", "zonal", "10Gi"));
        }
        self.add(owner);
        if self.fleet.is_dump {
            self.add_pods(kind, &template, &namespace, priority, &homes);
        }
        if replicas > 1 && self.dice.chance(80) {
            let (rule, amount) = self.dice.pick(&[
                ("maxUnavailable", json!(1)),
                ("maxUnavailable", json!("25%")),
                ("minAvailable", json!("50%")),
            ]);
            self.add(in_namespace(budget(&name, rule, amount)));
        }
        if kind == "Deployment" && self.dice.chance(15) {
            let mode = self.dice.pick(&["Off", "Recreate", "InPlaceOrRecreate"]);
            self.add(in_namespace(vpa(&name, &name, mode)));
        }
        replicas * millicores
    }

    fn template(&mut self, name: &str, pool: &str, millicores: u32, rule: Rule) -> Value {
        let mut pod = pod(name, &format!("{millicores}m"))
            .label("app", name)
            .grace(self.dice.pick(&[10, 30, 30, 30, 120]));
        pod = pod.with("spec.containers.0.resources.requests.memory", format!("{}Mi", 2 * millicores));
        if pool != "general" || self.dice.chance(50) {
            pod = pod.with("spec.nodeSelector.pool", pool);
        }
        if pool == "spot" {
            pod = pod.with("spec.tolerations.0", json!({"key": "spot", "operator": "Exists"}));
        }
        let (term, spread) =
            (json!({"topologyKey": HOSTNAME, "labelSelector": app(name)}), hard_spread(ZONE, app(name)));
        let repels =
            |how| format!("spec.affinity.podAntiAffinity.{how}DuringSchedulingIgnoredDuringExecution.0");
        match rule {
            Rule::None => pod,
            Rule::PrefersOwnHost => {
                pod.with(&repels("preferred"), json!({"weight": 100, "podAffinityTerm": term}))
            }
            Rule::NeedsOwnHost => pod.with(&repels("required"), term),
            Rule::PrefersSpread => pod
                .with("spec.topologySpreadConstraints.0", spread.with("whenUnsatisfiable", "ScheduleAnyway")),
            Rule::NeedsSpread => pod.with("spec.topologySpreadConstraints.0", spread),
        }
    }

    /// The node and the zone of each replica, for as many as find room.
    fn homes(
        &mut self,
        machines: &mut [Machine],
        millicores: u32,
        replicas: u32,
        rule: Rule,
    ) -> Vec<(String, &'static str)> {
        let (mut homes, first_zone) = (Vec::<(String, _)>::new(), self.dice.between(0, 2));
        for replica in 0..replicas {
            let zone = ZONES[(first_zone + replica) as usize % ZONES.len()];
            let start = self.dice.between(0, machines.len() as u32 - 1) as usize;
            let suits = |at: &usize| {
                let machine = &machines[*at];
                (machine.zone == zone && machine.millicores >= millicores)
                    && (rule != Rule::NeedsOwnHost || homes.iter().all(|(name, _)| *name != machine.name))
            };
            let some = (start..machines.len()).chain(0..start).filter(suits).take(3);
            let Some(roomiest) = some.max_by_key(|at| machines[*at].millicores) else { break };
            machines[roomiest].millicores -= millicores;
            homes.push((machines[roomiest].name.clone(), zone));
        }
        homes
    }

    fn add_pods(
        &mut self,
        kind: &str,
        template: &Value,
        namespace: &str,
        priority: i32,
        homes: &[(String, &str)],
    ) {
        let (name, in_namespace) =
            (name_of(template), |object: Value| object.with("metadata.namespace", namespace));
        if kind == "Deployment" {
            let (set, pod) =
                (format!("{name}-7d9f8b6c5"), template.clone().label("pod-template-hash", "7d9f8b6c5"));
            let replica_set =
                workload("ReplicaSet", &pod).with("metadata.name", set.as_str()).owned_by(kind, name);
            let replica_set = replica_set.with("metadata.ownerReferences.0.uid", uid_of(kind, name));
            self.add(in_namespace(replica_set).with("spec.replicas", homes.len()));
            for (number, (node, _)) in homes.iter().enumerate() {
                self.add_pod(
                    in_namespace(pod.clone()),
                    &format!("{set}-{number:05}"),
                    ("ReplicaSet", &set),
                    priority,
                    node,
                );
            }
            return;
        }
        for (ordinal, (node, zone)) in homes.iter().enumerate() {
            let (pod, disk) = (format!("{name}-{ordinal}"), format!("data-{name}-{ordinal}"));
            let claim = in_namespace(claim(&disk, "zonal", "10Gi"));
            let claim = claim.with("metadata.annotations", json!({"pv.kubernetes.io/bind-completed": "yes"}));
            self.add(claim.with("spec.volumeName", disk.as_str()).with("status.phase", "Bound"));
            let volume =
                volume(&disk, "zonal", "10Gi").with("spec.nodeAffinity.required", nodes_with(ZONE, zone));
            self.add(
                volume
                    .with("spec.claimRef", json!({"name": disk, "namespace": namespace}))
                    .with("status.phase", "Bound"),
            );
            self.add_pod(in_namespace(template.clone().claiming(&disk)), &pod, (kind, name), priority, node);
        }
    }
}
