//! The descheduler's strategies, and what restrains them.

use holdfast_protocol::Topic;

use super::*;

fn policy(strategy: &str, args: Value, evictor: Value) -> Value {
    let configs = json!([{"name": strategy, "args": args}, {"name": "DefaultEvictor", "args": evictor}]);
    let profile =
        json!({"name": "main", "pluginConfig": configs, "plugins": {"balance": {"enabled": [strategy]}}});
    json!({"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": [profile]})
}

pub(super) fn duplicates(evictor: Value) -> Value {
    policy("RemoveDuplicates", json!({}), evictor)
}

/// Six pods start on n1, and n2 and n3 come a minute later.
fn lopsided(pod: Value, others: impl IntoIterator<Item = Value>) -> Play {
    let objects = [zoned("n1", "8", "a"), deployment(6, &pod)].into_iter().chain(others);
    Play::of(objects).at("1m", "apply", json!([zoned("n2", "8", "b"), zoned("n3", "8", "c")]))
}

fn web() -> Value {
    pod("web", "1")
}

fn evictions(play: &Play) -> usize {
    play.run().disruptions.len()
}

#[test]
fn duplicates_are_evened_out_and_then_it_rests() {
    lopsided(web(), [duplicates(json!({}))]).always(|report| {
        assert_eq!(["n1", "n2", "n3"].map(|node| report.on(node)), ["web web"; 3]);
        assert_eq!(report.died_of("eviction"), "web web web web");
        assert!(report.disruptions.iter().all(|own| own.attribution.actor == "descheduler"));
        assert!(report.findings.is_empty() && matches!(report.ending, Ending::Settled(_)));
    });
}

#[test]
fn budgets_and_limits_pace_it_and_that_is_no_loop() {
    let paced = |play: Play, gap: u64| {
        let report = play.run();
        let times = report.times();
        assert!(times.len() == 4 && times.windows(2).all(|pair| pair[1] - pair[0] >= gap), "{times:?}");
        assert_eq!(report.findings, []);
    };
    paced(lopsided(web(), [duplicates(json!({})), budget("web", "maxUnavailable", 1)]), 120);
    for key in ["maxNoOfPodsToEvictPerNode", "maxNoOfPodsToEvictPerNamespace", "maxNoOfPodsToEvictTotal"] {
        paced(lopsided(web(), [duplicates(json!({})).with(key, 1)]).set("descheduling-interval", "5m"), 300);
    }
    let limited = lopsided(web(), [duplicates(json!({})), limit(json!({"pods": 1, "per": "10m"}))]);
    paced(limited.set("eviction-webhook", "enforce"), 599);
}

#[test]
fn the_evictor_protects_what_it_is_told_to() {
    let scratch = web().with("spec.volumes", json!([{"name": "tmp", "emptyDir": {"medium": "Memory"}}]));
    let annotated = |pod: Value, name: &str| {
        pod.with("metadata.annotations", json!({format!("descheduler.alpha.kubernetes.io/{name}"): ""}))
    };
    for (pod, evictor, expected) in [
        (scratch.clone(), json!({}), 0),
        (scratch.clone(), json!({"evictLocalStoragePods": true}), 4),
        (scratch.clone(), json!({"podProtections": {"defaultDisabled": ["PodsWithLocalStorage"]}}), 4),
        (annotated(scratch, "evict"), json!({}), 4),
        (annotated(web(), "prefer-no-eviction"), json!({"noEvictionPolicy": "Mandatory"}), 0),
        (web().priority(50), json!({"priorityThreshold": {"name": "p50"}}), 0),
        (web().priority(50), json!({"priorityThreshold": {"value": 51}}), 4),
        (web(), json!({"ignorePodsWithoutPDB": true}), 0),
        (web(), json!({"minReplicas": 7}), 0),
        (web(), json!({"labelSelector": app("db")}), 0),
        (web(), json!({"nodeFit": true}), 4),
        (web(), json!({"nodeFit": true, "nodeSelector": "gpu"}), 0),
    ] {
        assert_eq!(evictions(&lopsided(pod, [duplicates(evictor.clone())])), expected, "{evictor}");
    }
    let times = lopsided(web(), [duplicates(json!({"minPodAge": "2h"}))]).run().times();
    assert!((7200..=7320).contains(&times[0]), "{times:?}");
}

#[test]
fn an_overused_node_sheds_pods_down_to_its_target() {
    let run = |args: Value| evictions(&lopsided(web(), [policy("LowNodeUtilization", args, json!({}))]));
    let args = json!({"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}});
    assert_eq!(run(args.clone()), 2);
    assert_eq!(run(args.clone().with("numberOfNodes", 2)), 0);
    assert_eq!(run(args.with("evictableNamespaces.exclude", json!(["default"]))), 0);
    // The mean is 25%, so the target is 37.5%.
    assert_eq!(
        run(
            json!({"useDeviationThresholds": true, "thresholds": {"cpu": 10}, "targetThresholds": {"cpu": 12.5}})
        ),
        3
    );
}

#[test]
fn soft_spread_is_enforced_only_on_request() {
    let run = |when: &str, args: Value| {
        let spread = hard_spread(ZONE, app("web")).with("whenUnsatisfiable", when);
        let pod = web().with("spec.topologySpreadConstraints", json!([spread]));
        let report =
            lopsided(pod, [policy("RemovePodsViolatingTopologySpreadConstraint", args, json!({}))]).run();
        report.on("n1").split(' ').count()
    };
    assert_eq!(run("DoNotSchedule", json!({})), 2);
    assert_eq!(run("ScheduleAnyway", json!({})), 6);
    assert_eq!(run("ScheduleAnyway", json!({"constraints": ["ScheduleAnyway"]})), 2);
}

#[test]
fn a_policy_is_found_in_its_config_map_and_goes_with_it() {
    let config_map = |policy: Value| {
        object("v1", "ConfigMap", "descheduler").with("data", json!({"policy.yaml": policy.to_string()}))
    };
    let wider = duplicates(json!({}))
        .with("profiles.0.plugins.deschedule.enabled", json!(["PodLifeTime"]))
        .with("profiles.0.pluginConfig.2.name", "PodLifeTime");
    let play = lopsided(web(), [config_map(wider)]);
    assert!(evictions(&play) == 4 && play.run().assumes("PodLifeTime is not simulated"));
    assert_eq!(evictions(&play.at("30s", "delete", "configmap/descheduler")), 0);

    let faulty = config_map(policy("LowNodeUtilization", json!({"thresholds": {"cpu": 20}}), json!({})));
    let error = lopsided(web(), [faulty.clone()]).simulation().err().unwrap();
    assert!(error.to_string().contains("expected thresholds and targetThresholds"), "{error}");
    assert!(
        lopsided(web(), [faulty.with("metadata.uid", "1")]).run().assumes("this descheduler is left out")
    );
}

const TAINTS: &str = "RemovePodsViolatingNodeTaints";
const NODE_AFFINITY: &str = "RemovePodsViolatingNodeAffinity";
const ANTI_AFFINITY: &str = "RemovePodsViolatingInterPodAntiAffinity";
const RESTARTS: &str = "RemovePodsHavingTooManyRestarts";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

fn descheduling(strategy: &str, args: Value) -> Value {
    policy(strategy, args, json!({}))
        .with("profiles.0.plugins", json!({"deschedule": {"enabled": [strategy]}}))
}

/// The one pod of a ReplicaSet of its name, running on this node.
fn replica(name: &str, node: &str) -> Value {
    pod(name, "500m").label("app", name).owned_by("ReplicaSet", name).on(node)
}

/// The pods that the first pass evicts.
fn first_pass(objects: impl IntoIterator<Item = Value>) -> String {
    Play::of(objects).under_stock().until("121s").run().died_of("eviction")
}

/// descheduler 0.36 evicted the pod on this cluster.
#[test]
fn a_pod_leaves_a_node_whose_taint_it_does_not_tolerate() {
    let tainted = node("n1", "4").with("spec.taints.0", json!({"key": "x", "effect": "NoSchedule"}));
    let objects =
        [tainted, node("n2", "4"), replica("web", "n1").grace(1), descheduling(TAINTS, Value::Null)];
    Play::of(objects).under_stock().always(|report| {
        assert_eq!((report.died_of("eviction").as_str(), report.on("n2").as_str()), ("web", "web"));
        assert!(report.disruptions[0].attribution.why.starts_with(TAINTS) && report.times()[0] <= 120);
    });
}

#[test]
fn the_arguments_say_which_taints_count() {
    for (effect, args, expected) in [
        ("PreferNoSchedule", json!({}), ""),
        ("PreferNoSchedule", json!({"includePreferNoSchedule": true}), "web"),
        ("NoSchedule", json!({"excludedTaints": ["team"]}), ""),
        ("NoSchedule", json!({"excludedTaints": ["team=db"]}), ""),
        ("NoSchedule", json!({"excludedTaints": ["team=ml"]}), "web"),
        ("NoSchedule", json!({"includedTaints": ["team=db"]}), "web"),
        ("NoSchedule", json!({"includedTaints": ["other"]}), ""),
        ("NoSchedule", json!({"namespaces": {"exclude": ["default"]}}), ""),
        ("NoSchedule", json!({"labelSelector": app("db")}), ""),
    ] {
        let tainted =
            node("n1", "4").with("spec.taints.0", json!({"key": "team", "value": "db", "effect": effect}));
        let db = replica("db", "n1").with("spec.tolerations.0", json!({"key": "team", "operator": "Exists"}));
        let objects =
            [tainted, node("n2", "4"), replica("web", "n1"), db, descheduling(TAINTS, args.clone())];
        assert_eq!(first_pass(objects), expected, "{effect} {args}");
    }
}

fn on_spot() -> Value {
    json!({"matchExpressions": [{"key": "market", "operator": "In", "values": ["spot"]}]})
}

#[test]
fn a_pod_leaves_a_node_that_its_affinity_rules_out_if_another_has_room() {
    let path = format!("spec.affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms.0");
    let run = |pod: Value, cpu: &str| {
        let policy = descheduling(NODE_AFFINITY, json!({"nodeAffinityType": [REQUIRED]}));
        first_pass([node("n1", "4"), node("n2", cpu).label("market", "spot"), pod, policy])
    };
    assert_eq!(run(replica("web", "n1").with(&path, on_spot()), "4"), "web");
    assert_eq!(run(replica("web", "n1").with(&path, on_spot()), "100m"), "");
    assert_eq!(run(replica("web", "n2").with(&path, on_spot()), "4"), "");
    assert_eq!(run(replica("web", "n1").with("spec.nodeSelector.market", "spot"), "4"), "");
}

/// kubernetes-sigs/descheduler #1707
#[test]
fn a_preference_that_a_spread_constraint_denies_is_a_loop() {
    let path = format!("spec.affinity.nodeAffinity.{PREFERRED}.0");
    let shop = pod("shop", "500m").with(&path, json!({"weight": 100, "preference": on_spot()}));
    let run = |pod: &Value| {
        let policy = descheduling(NODE_AFFINITY, json!({"nodeAffinityType": [PREFERRED]}));
        let objects = nodes(2).chain([node("spot", "4").label("market", "spot"), deployment(3, pod), policy]);
        Play::of(objects).under_stock().run()
    };
    assert_eq!(run(&shop).findings, []);
    let report = run(&shop.with("spec.topologySpreadConstraints.0", hard_spread(HOSTNAME, app("shop"))));
    assert!(report.finds("loop-evict-reschedule", "from n1, n2"), "{:?}", report.findings);
}

#[test]
fn of_two_pods_that_must_be_apart_the_lower_goes_and_the_other_stays() {
    let shy = |name: &str, node: &str, key: &str| {
        let term = json!({"topologyKey": key, "labelSelector": {"matchLabels": {"tier": "db"}}});
        replica(name, node)
            .label("tier", "db")
            .with(&format!("spec.affinity.podAntiAffinity.{REQUIRED}.0"), term)
    };
    let run = |pods: [Value; 2], args: Value| {
        let nodes = [zoned("n1", "4", "a"), zoned("n2", "4", "a"), zoned("n3", "4", "b")];
        first_pass(nodes.into_iter().chain(pods).chain([descheduling(ANTI_AFFINITY, args)]))
    };
    let together = [shy("high", "n1", HOSTNAME).priority(5), shy("low", "n1", HOSTNAME)];
    assert_eq!(run(together.clone(), json!({})), "low");
    // A pod that the filter leaves out is not even seen.
    assert_eq!(run(together, json!({"labelSelector": app("low")})), "");
    assert_eq!(run([shy("one", "n1", HOSTNAME), shy("two", "n2", HOSTNAME)], json!({})), "");
    assert_eq!(run([shy("one", "n1", ZONE), shy("two", "n2", ZONE)], json!({})), "one");
    assert_eq!(run([shy("one", "n1", ZONE), shy("two", "n3", ZONE)], json!({})), "");
}

#[test]
fn restarts_count_as_the_status_has_them() {
    let status =
        |name: &str, count: u32, state: Value| json!({"name": name, "restartCount": count, "state": state});
    let run = |state: &Value, args: Value| {
        let pod = replica("web", "n1")
            .with("spec.initContainers.0", json!({"name": "setup", "image": "app:1"}))
            .with("status.phase", "Running")
            .with("status.containerStatuses.0", status("main", 60, state.clone()))
            .with("status.initContainerStatuses.0", status("setup", 40, json!({})));
        first_pass(nodes(2).chain([pod, descheduling(RESTARTS, args)]))
    };
    let (running, waiting) = (json!({"running": {}}), json!({"waiting": {"reason": "CrashLoopBackOff"}}));
    for (state, args, expected) in [
        (&running, json!({"podRestartThreshold": 60}), "web"),
        (&running, json!({"podRestartThreshold": 61}), ""),
        (&running, json!({"podRestartThreshold": 100, "includingInitContainers": true}), "web"),
        (&running, json!({"podRestartThreshold": 1, "states": ["CrashLoopBackOff"]}), ""),
        (&waiting, json!({"podRestartThreshold": 1, "states": ["CrashLoopBackOff"]}), "web"),
    ] {
        assert_eq!(run(state, args.clone()), expected, "{args}");
    }
}

#[test]
fn a_pod_that_keeps_running_out_of_memory_is_evicted_at_the_threshold() {
    let web = web().with("spec.containers.0.resources.limits.memory", "100Mi");
    let policy = descheduling(RESTARTS, json!({"podRestartThreshold": 6}));
    let play = Play::of(nodes(2).chain([deployment(1, &web), policy]));
    let report =
        play.usage("0s", "deployment/web", json!({"memory": "1Gi"})).under_stock().until("30m").run();
    let kills = report.disruptions.iter().position(|own| own.attribution.actor == "descheduler");
    assert!(matches!(kills, Some(6 | 7)), "{kills:?}");
}

#[test]
fn every_profile_deschedules_before_any_balances() {
    let profiles =
        [duplicates(json!({})), descheduling(TAINTS, json!({}))].map(|own| own["profiles"][0].clone());
    let policy = duplicates(json!({})).with("profiles", json!(profiles)).with("maxNoOfPodsToEvictTotal", 1);
    let twins = ["a", "b"].map(|name| replica("web", "n1").with("metadata.name", name));
    let tainted = node("n3", "4").with("spec.taints.0", json!({"key": "x", "effect": "NoSchedule"}));
    assert_eq!(first_pass(nodes(2).chain(twins).chain([tainted, replica("db", "n3"), policy])), "db");
}

#[test]
fn a_strategy_that_is_not_simulated_is_an_assumption_and_only_a_typo_gets_a_suggestion() {
    let assumed = |policy: Value, name: &str| {
        let report = Play::of(nodes(2).chain([policy])).run();
        let found =
            report.assumptions.into_iter().find(|assumption| assumption.message.contains(name)).unwrap();
        (found.topic, found.message.contains("did you mean"))
    };
    for name in ["PodLifeTime", "RemoveFailedPods"] {
        assert_eq!(assumed(descheduling(name, json!({})), name), (Topic::NotModelled, false));
    }
    let name = "HighNodeUtilization";
    assert_eq!(assumed(policy(name, json!({}), json!({})), name), (Topic::NotModelled, false));
    assert!(assumed(descheduling("RemoveFailedPod", json!({})), "RemoveFailedPod").1);
}

#[test]
fn a_policy_that_the_descheduler_refuses_is_refused() {
    for (policy, expected) in [
        (policy(TAINTS, json!({}), json!({})), "under plugins.deschedule"),
        (descheduling(TAINTS, json!({"includedTaints": ["a"], "excludedTaints": ["b"]})), "not both"),
        (descheduling(NODE_AFFINITY, json!({})), "nodeAffinityType"),
        (descheduling(RESTARTS, json!({})), "podRestartThreshold"),
    ] {
        let error = Play::of([policy]).simulation().err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
