//! A dump is judged as it is, with what its pods and statuses show.

use super::*;

/// A Ready pod of the app `app`, as a dump has it.
pub(super) fn dumped(name: &str, app: &str, node: &str, cpu: &str) -> Value {
    let pod =
        pod(name, cpu).label("app", app).on(node).stored().with("status.phase", "Running").ready("True");
    pod.with("metadata.creationTimestamp", "2026-01-01T00:00:00Z")
}

/// A dumped ReplicaSet, with a pod on each of these nodes.
pub(super) fn replicas(name: &str, cpu: &str, nodes: &[&str], edit: impl Fn(Value) -> Value) -> Vec<Value> {
    let set = workload("ReplicaSet", &pod(name, cpu)).with("spec.replicas", nodes.len()).stored();
    let member = |(index, node): (usize, &&str)| {
        edit(dumped(&format!("{name}-{index}"), name, node, cpu).owned_by("ReplicaSet", name))
    };
    nodes.iter().enumerate().map(member).chain([set]).collect()
}

pub(super) fn on_nodes(count: u32, objects: impl IntoIterator<Item = Value>) -> Play {
    Play::of(nodes(count).chain(objects))
}

#[test]
fn a_replacement_gets_the_sidecar_selector_and_tolerations_of_its_siblings() {
    let with_proxy = |pod: Value| {
        pod.with("spec.containers.1", json!({"name": "proxy", "resources": {"requests": {"cpu": "2"}}}))
    };
    let meshed = on_nodes(2, replicas("web", "500m", &["n1", "n2"], with_proxy));
    assert_eq!(meshed.ask(&drain("n1")).faults(), "pod-unplaced ReplicaSet/web");
    assert_eq!(on_nodes(2, replicas("web", "500m", &["n1", "n2"], |pod| pod)).ask(&drain("n1")).faults(), "");

    let steered = |pod: Value| {
        pod.with("spec.nodeSelector.team", "a")
            .with("spec.tolerations.0", json!({"key": "team", "operator": "Exists"}))
    };
    let of_team = |name| {
        node(name, "1")
            .label("team", "a")
            .with("spec.taints.0", json!({"key": "team", "effect": "NoSchedule"}))
    };
    let play =
        on_nodes(1, replicas("web", "1", &["a1"], steered).into_iter().chain([of_team("a1"), of_team("a2")]));
    assert_eq!(play.ask(&drain("a1")).on("a2"), "web");
}

#[test]
fn a_replacement_gets_the_requests_that_a_webhook_gave_its_siblings() {
    let raised = replicas("web", "100m", &["n1", "n2"], |pod| {
        pod.with("spec.containers.0.resources.requests.cpu", "3")
    });
    assert_eq!(on_nodes(2, raised).ask(&drain("n1")).faults(), "pod-unplaced ReplicaSet/web");
}

#[test]
fn a_replacement_gets_the_label_that_its_budget_selects() {
    let mut pods = replicas("db", "1", &["n2", "n1", "n1"], |pod| pod.label("role", "replica"));
    pods[0] = pods[0].take().label("role", "master");
    let over = |role, least| budget("db", "minAvailable", least).with("spec.selector.matchLabels.role", role);
    let drained = |node, budget| on_nodes(3, pods.iter().cloned().chain([budget])).ask(&drain(node));
    assert_eq!(drained("n1", over("replica", 1)).faults(), "");
    assert!(drained("n2", over("master", 1)).says("minAvailable 1 of 1 pod leaves none"));
}

#[test]
fn scaling_below_an_autoscalers_minimum_is_no_refusal() {
    let play =
        on_nodes(2, [deployment(3, &pod("web", "1")), hpa("web", "web", "cpu").with("spec.minReplicas", 3)]);
    assert_eq!(play.ask(&scale("deploy/web", 1)).grade(), Grade::Warning);
}

#[test]
fn a_pod_that_is_just_starting_or_stopping_does_not_block_a_drain() {
    let play = |created| {
        let mut pods = replicas("web", "1", &["n2", "n1"], |pod| pod);
        pods[0] = pods[0]
            .take()
            .ready("False")
            .with("status.phase", "Pending")
            .with("metadata.creationTimestamp", created);
        let leaving =
            dumped("old", "old", "n1", "0").with("metadata.deletionTimestamp", "2026-01-01T00:59:58Z");
        let clock = node("n3", "4").with("metadata.creationTimestamp", "2026-01-01T01:00:00Z");
        on_nodes(2, pods.into_iter().chain([leaving, clock, budget("web", "maxUnavailable", 1)]))
    };
    assert_eq!(play("2026-01-01T00:59:57Z").ask(&drain("n1")).faults(), "");
    assert!(play("2026-01-01T00:10:00Z").ask(&drain("n1")).faults().contains("drain-blocked"));
}

#[test]
fn a_scheduler_that_has_bound_pods_is_taken_to_work_and_any_other_is_in_doubt() {
    let with_name = |pod: Value| pod.with("spec.schedulerName", "packer");
    let play = on_nodes(2, replicas("web", "1", &["n1"], with_name));
    assert_eq!(play.ask(&drain("n1")).on("n2"), "web");
    let report = play.ask(&apply([deployment(1, &pod("batch", "1").with("spec.schedulerName", "volcano"))]));
    assert!(report.grade() == Grade::Unknown && report.says("scheduler volcano"));
}

#[test]
fn nodes_that_the_autoscaler_would_remove_anyway_are_no_part_of_the_answer() {
    let pods = replicas("web", "100m", &["w-1", "w-2", "w-3", "w-4"], |pod| pod);
    let play = Play::of(pods.into_iter().chain([node_group("w", 1, 6, 4)]));
    assert!(play.clone().under_stock().run().nodes.len() < 4);
    let report = play.ask(&drain("w-1"));
    assert_eq!((report.died_of("eviction").as_str(), report.died_of("scale-down").as_str()), ("web", "w-1"));
    let report = play.ask(&scale("replicaset/web", 5));
    assert!(
        report.disruptions.is_empty()
            && report.nodes.len() == 4
            && report.assumes("all scale-downs are left out")
    );
}

#[test]
fn what_a_dump_does_by_itself_is_not_the_actions_doing() {
    let surplus = replicas("old", "1", &["n2", "n2"], |pod| pod).into_iter();
    let surplus = surplus
        .map(|object| if object["kind"] == "ReplicaSet" { object.with("spec.replicas", 1) } else { object });
    let report = on_nodes(3, surplus.chain(replicas("web", "1", &["n1", "n3"], |pod| pod))).ask(&drain("n1"));
    assert_eq!((report.disruptions.len(), report.grade()), (1, Grade::Ok));
}

#[test]
fn a_budget_whose_status_says_sync_failed_blocks_until_it_is_changed() {
    let failure = json!({"type": "DisruptionAllowed", "status": "False", "reason": "SyncFailed", "message": "no scale"});
    let guests =
        ["n1", "n2"].map(|node| dumped(&format!("vm-{node}"), "vm", node, "1").owned_by("Machine", node));
    let broken = budget("vm", "maxUnavailable", 1).stored().with("status.conditions.0", failure);
    let play = on_nodes(3, guests.into_iter().chain([broken]));
    assert!(play.ask(&drain("n1")).says("SyncFailed"));
    for (mended, grade) in [
        (budget("vm", "minAvailable", 1), Grade::Warning),
        (budget("vm", "maxUnavailable", 2), Grade::Failed),
    ] {
        let mut play = play.clone();
        play.objects.push(mended);
        assert_eq!(play.ask(&drain("n1")).grade(), grade);
    }
}

#[test]
fn data_that_is_left_behind_and_a_pod_that_comes_back_are_told() {
    let with_cache = |pod: Value| pod.with("spec.volumes.0", json!({"name": "cache", "emptyDir": {}}));
    let report = on_nodes(2, replicas("web", "1", &["n1", "n2"], with_cache)).ask(&drain("n1"));
    assert!(report.finds("data-left-behind", "volume cache") && report.says("leaves local data behind"));

    let tolerant = pod("agent", "1").with("spec.tolerations.0.operator", "Exists");
    let report = on_nodes(1, [deployment(1, &tolerant)]).ask(&drain("n1"));
    assert!(report.finds("pod-returns", "back on n1") && report.says("comes back"));
}

#[test]
fn a_pod_that_a_zones_brake_keeps_on_a_lost_node_is_told_from_one_that_tolerates_the_loss() {
    let master = node("master", "4").with("spec.taints.0", json!({"key": "control", "effect": "NoSchedule"}));
    let workers = ["a", "b", "c"].map(|name| node(name, "4").label("role", "worker"));
    let play = Play::of(workers.into_iter().chain([master, deployment(3, &pod("web", "1"))]));
    let all_workers = Question::Lose(vec![holdfast_sim::whatif::Place::labelled("role=worker").unwrap()]);
    assert!(play.ask(&all_workers).finds("pod-stranded", "brake"));
    let play = on_nodes(2, replicas("web", "1", &["n1"], |pod| pod.tolerating(UNREACHABLE, None)));
    assert!(play.ask(&lose("n1")).finds("pod-stranded", "tolerates"));
}
