//! Consolidation on top of a stand-in for Karpenter, with the service account and the command line of the chart.

use holdfast_model::Kind;
use holdfast_model::karpenter::CONSOLIDATING;
use holdfast_testkit::karpenter::*;
use holdfast_testkit::objects::*;
use holdfast_testkit::{Client, ControlPlane, Kubelet, Process, linger, wait_until};
use serde_json::{Value, json};

use crate::chart::{self, LOOPS};
use crate::{HOLDFAST, await_log, death_of, once_up, running, start, verdict};

/// The fields are dropped in this order.
struct Cluster {
    _karpenter: Karpenter,
    kubelet: Kubelet,
    _stock: [Process; 2],
    api: Client,
    plane: ControlPlane,
}

fn types() -> [Value; 3] {
    [instance_type("small", 2, 0.1), instance_type("medium", 4, 0.19), instance_type("large", 8, 0.3)]
}

impl Cluster {
    /// Types from `in_stock` on can be had.
    fn start(pool: &Value, in_stock: usize) -> Self {
        Self::with_machines(pool, types()[in_stock..].to_vec())
    }

    fn with_machines(pool: &Value, machines: Vec<Value>) -> Self {
        let plane = ControlPlane::start();
        Karpenter::install(&plane);
        chart::install(&plane, json!({"loops": ["consolidation"]}));
        wait_until("catalogs are served", || plane.api.try_list(Kind::InstanceCatalog).is_ok());
        plane.api.create_all(&[catalog(types()), pool.clone()]);
        Self {
            _karpenter: Karpenter::start(&plane.api, machines),
            kubelet: Kubelet::start(&plane.api),
            _stock: [
                plane.stock_controllers("deployment,replicaset,disruption,nodelifecycle"),
                plane.stock_scheduler(),
            ],
            api: plane.api.clone(),
            plane,
        }
    }

    fn run(&self, flags: &str) -> Process {
        self.run_with("1s", flags)
    }

    fn run_with(&self, after: &str, flags: &str) -> Process {
        let arguments = chart::command(
            &self.plane,
            LOOPS,
            &format!("--leader-elect=false --consolidate-after={after} {flags}"),
        );
        once_up(self.plane.run(HOLDFAST, &arguments))
    }

    /// One large node, on which two small replicas and a lone one run.
    fn with_a_large_node(self) -> Self {
        let large = json!([{"key": INSTANCE_TYPE, "operator": "In", "values": ["large"]}]);
        self.api.create(
            &object("karpenter.sh/v1", "NodeClaim", "first")
                .label(NODE_POOL, "default")
                .with("spec.requirements", large),
        );
        self.api.create_all(&[
            deployment(2, &pod("web", "500m").grace(1)),
            deployment(1, &pod("lone", "500m").grace(1)),
        ]);
        self.await_pods();
        self
    }

    fn await_pods(&self) {
        wait_until("the pods run", || {
            running(&self.api, "web").len() == 2 && running(&self.api, "lone").len() == 1
        });
    }

    fn node_types(&self) -> Vec<Value> {
        self.api
            .list(Kind::Node)
            .iter()
            .map(|node| node["metadata"]["labels"][INSTANCE_TYPE].clone())
            .collect()
    }

    fn is_tainted(&self) -> bool {
        self.api
            .list(Kind::Node)
            .iter()
            .any(|node| node["spec"]["taints"].to_string().contains(CONSOLIDATING))
    }
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn it_launches_the_cheapest_node_for_pending_pods_as_karpenter_would_ask_for_it() {
    let taint = json!({"key": "team", "value": "a", "effect": "PreferNoSchedule"});
    let pool = opted_in(node_pool("default")).with("spec.template.spec.taints.0", taint.clone());
    let cluster = Cluster::start(&pool.with("spec.template.metadata.labels.tier", "web"), 0);
    let _holdfast = cluster.run("");
    cluster.api.create(&deployment(3, &pod("web", "1")));
    wait_until("the pods run", || running(&cluster.api, "web").len() == 3);
    assert_eq!(cluster.node_types(), ["medium"]);
    let claim = cluster.api.list(Kind::NodeClaim).remove(0);
    assert_eq!((&claim["spec"]["taints"][0], &claim["spec"]["expireAfter"]), (&taint, &json!("2592000s")));
    assert_eq!(
        [&claim["metadata"]["labels"]["tier"], &claim["metadata"]["ownerReferences"][0]["kind"]],
        ["web", "NodePool"]
    );
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn it_replaces_a_dear_node_and_the_ledger_has_what_that_saves() {
    let cluster = Cluster::start(&opted_in(node_pool("default")), 0).with_a_large_node();
    let _ledger = start(&cluster.plane, "watch --ledger holdfast.db");
    let _holdfast = cluster.run("");
    wait_until("the node is replaced", || cluster.node_types() == ["small"]);
    cluster.await_pods();
    let evicted = cluster.kubelet.terminated();
    assert_eq!(evicted.len(), 3);
    let saving = "replacing node-first with 1 new node (small) saves 0.200 an hour, for 3 evictions";
    let pod = death_of(&cluster.plane, &format!("pod/{}", name_of(&evicted[0])), saving);
    assert_eq!(verdict(&pod), ["scale-down", "decided", "holdfast/autoscaler"]);
    let node = death_of(&cluster.plane, "node/node-first", saving);
    assert_eq!(verdict(&node), ["scale-down", "decided", "holdfast/autoscaler"]);
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn a_kill_at_any_step_costs_no_more_evictions_and_no_more_nodes() {
    let cluster = Cluster::start(&opted_in(node_pool("default")), 0).with_a_large_node();
    let evictions = || cluster.kubelet.terminated().len();
    let steps: [&dyn Fn() -> bool; 4] = [
        &|| cluster.api.list(Kind::NodeClaim).len() == 2,
        &|| cluster.is_tainted(),
        &|| evictions() >= 1,
        &|| evictions() == 3,
    ];
    for has_come in steps {
        let holdfast = cluster.run("");
        wait_until("the step has come", || has_come() || cluster.node_types() == ["small"]);
        holdfast.signal("KILL");
    }
    let _holdfast = cluster.run("");
    wait_until("the node is replaced", || cluster.node_types() == ["small"]);
    cluster.await_pods();
    assert_eq!((evictions(), cluster.kubelet.started().len(), cluster.is_tainted()), (3, 6, false));
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn a_type_that_is_out_of_stock_is_given_up_before_any_eviction() {
    let cluster = Cluster::start(&opted_in(node_pool("default")), 2).with_a_large_node();
    let holdfast = cluster.run("");
    await_log(&holdfast, "is not asked for again for 1h");
    await_log(&holdfast, "no move that takes it away pays");
    wait_until("the taint is lifted", || !cluster.is_tainted());
    assert_eq!((cluster.node_types(), cluster.kubelet.terminated().len()), (vec![json!("large")], 0));
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn it_does_not_fight_karpenters_own_consolidation() {
    let pool = opted_in(node_pool("default")).with("spec.disruption.consolidateAfter", "0s");
    let cluster = Cluster::start(&pool, 0).with_a_large_node();
    let holdfast = cluster.run("");
    await_log(&holdfast, "because Karpenter consolidates it too");
    linger(3);
    assert_eq!((cluster.api.list(Kind::NodeClaim).len(), cluster.is_tainted()), (1, false));
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn a_dry_run_tells_its_moves_for_a_pool_that_has_not_opted_in_and_writes_nothing() {
    let cluster = Cluster::start(&node_pool("default"), 0).with_a_large_node();
    let holdfast = cluster.run("--dry-run");
    await_log(&holdfast, "replacing node-first with 1 new node (small) saves 0.200 an hour");
    linger(3);
    assert_eq!((cluster.api.list(Kind::NodeClaim).len(), cluster.is_tainted()), (1, false));
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn without_karpenters_definitions_the_loop_still_gets_the_cluster_in_view() {
    let plane = ControlPlane::start();
    chart::install(&plane, json!({"loops": ["consolidation"]}));
    let holdfast = plane.run(HOLDFAST, &chart::command(&plane, LOOPS, "--leader-elect=false"));
    await_log(&holdfast, "the cluster is in view");
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn a_catalog_that_overstates_a_type_costs_one_node_at_most() {
    let machines = types().map(|own| own.with("allocatable.memory", "1Gi")).to_vec();
    let cluster = Cluster::with_machines(&opted_in(node_pool("default")), machines);
    let holdfast = cluster.run_with("1h", "");
    cluster
        .api
        .create(&deployment(1, &pod("web", "1").with("spec.containers.0.resources.requests.memory", "2Gi")));
    await_log(&holdfast, "left to Karpenter");
    linger(3);
    assert_eq!(cluster.node_types(), ["small"]);
}
