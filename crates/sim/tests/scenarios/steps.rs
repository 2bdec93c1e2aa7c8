//! The steps of a scenario.

use holdfast_sim::Ending;
use holdfast_testkit::objects::*;
use serde_json::json;

use crate::{Outcome, Play};

fn web_on_n1() -> Play {
    Play::of([node("n1", "4"), deployment(3, &pod("web", "1")), workload("DaemonSet", &pod("agent", "1m"))])
        .at("5s", "apply", node("n2", "4"))
}

#[test]
fn a_drain_is_paced_by_the_budget_and_leaves_daemons() {
    web_on_n1().at("6s", "apply", budget("web", "maxUnavailable", 1)).at("10s", "drain", "node/n1").always(
        |report| {
            assert_eq!(
                (report.died_of("eviction"), report.times(), report.on("n1")),
                ("web web web".into(), vec![10, 15, 20], "agent".into())
            );
            assert_eq!(report.findings, []);
        },
    );
}

#[test]
fn a_blocked_drain_names_its_budget_and_the_cluster_still_settles() {
    let report = web_on_n1()
        .at("6s", "apply", budget("web", "minAvailable", "67%"))
        .at("10s", "drain", "node/n1")
        .run();
    assert!(report.disruptions.is_empty() && matches!(report.ending, Ending::Settled(_)));
    assert!(
        report.finds("drain-blocked", "default/web allows no disruption: it needs 3 healthy pods and has 3")
    );
    assert_eq!(report.findings[0].object, "PodDisruptionBudget/web");
    let midway = web_on_n1()
        .at("6s", "apply", budget("web", "maxUnavailable", 1))
        .at("10s", "drain", "node/n1")
        .until("14s")
        .run();
    assert!(midway.finds("drain-unfinished", "still waits") && midway.findings.len() == 1);
}

#[test]
fn each_deletion_has_its_cause() {
    let report = web_on_n1().at("10s", "delete", "deployment/web").run();
    assert_eq!((report.died_of("owner"), report.running()), ("web web web".into(), "agent agent".into()));
    let report = web_on_n1().at("10s", "delete", "node/n1").run();
    assert_eq!(
        (report.died_of("deleted"), report.died_of("node-lost")),
        ("n1".into(), "agent web web web".into())
    );
    assert_eq!(report.running(), "agent web web web");
}

#[test]
fn apply_takes_away_only_what_an_earlier_manifest_gave() {
    let unscaled = workload("Deployment", &pod("web", "1"));
    assert_eq!(web_on_n1().at("10s", "apply", unscaled.clone()).run().died_of("owner"), "web web");
    let never_given = Play::of([node("n1", "4"), unscaled.clone()])
        .scale("5s", "deploy/web", 3)
        .at("10s", "apply", unscaled);
    assert_eq!(never_given.run().running(), "web web web");

    let drained = Play::of([node("n1", "4"), deployment(1, &pod("web", "1"))]).at("5s", "drain", "node/n1");
    assert_eq!(drained.clone().at("1m", "apply", node("n1", "4").label("a", "b")).run().pending(), "web");
    assert_eq!(
        drained.at("1m", "apply", node("n1", "4").with("spec.unschedulable", false)).run().running(),
        "web"
    );
}

#[test]
fn an_update_that_the_api_server_would_refuse_changes_nothing() {
    let web = deployment(3, &pod("web", "1"));
    for (update, text) in [
        (
            web.clone().with("spec.template.spec.containers.0.resources.limits.cpu", "1m"),
            "more than its limit",
        ),
        (
            web.with("spec.selector", app("other")).with("spec.template.metadata.labels.app", "other"),
            "selector cannot be changed",
        ),
        (priority_class(1).with("value", 9), "cannot be changed"),
    ] {
        let report = web_on_n1().at("10s", "apply", update).run();
        assert!(
            report.disruptions.is_empty() && report.finds("admission-refused", text),
            "{:?}",
            report.findings
        );
    }
}

#[test]
fn nothing_moves_while_the_api_server_is_down() {
    let play = web_on_n1().at("8s", "fail", "api-server").scale("10s", "deployment/web", 1);
    assert!(play.run().finds("api-server-down", "1 step"));
    assert_eq!(play.at("2m", "recover", "api-server").run().times(), [120, 120]);
}

#[test]
fn a_generated_name_from_an_earlier_run_can_be_deleted() {
    let name = web_on_n1().run().pods.pop().unwrap().key.name.clone();
    assert_eq!(web_on_n1().at("1m", "delete", format!("pod/{name}")).run().died_of("deleted"), "web");
    let error = web_on_n1().at("1m", "delete", "pod/web-zzzzz").simulation().unwrap().run(0).unwrap_err();
    assert!(
        error.to_string().ends_with("pod/web-zzzzz does not exist at 1m, when this step acts on it (seed 0)")
    );
}

#[test]
fn a_step_must_name_something() {
    let error = |play: Play| play.simulation().err().unwrap().to_string();
    assert!(error(web_on_n1().scale("1s", "deployment/wbe", 1)).contains("there is no deployment/wbe; expected an object from the input or from an earlier step; did you mean \"web\"?"));
    assert!(error(web_on_n1().at("1s", "drain", "node/n2")).contains("there is no node/n2"));
    assert!(
        error(Play::of([workload("StatefulSet", &pod("db", "1"))]).at("1s", "delete", "pod/db-1"))
            .contains("there is no pod/db-1")
    );
    assert!(
        error(web_on_n1().scale("1s", "deployment/web", 2_000_000_000)).contains("expected at most 500000")
    );
    let twins = ["a", "b"].map(|namespace| pod("twin", "1").with("metadata.namespace", namespace));
    assert!(error(Play::of(twins.clone()).at("1s", "delete", "pod/twin")).contains("in namespaces a, b"));
    let mut play = Play::of(twins);
    play.steps.push(json!({"at": "1s", "delete": "pod/twin", "namespace": "b"}));
    assert_eq!(play.run().pods[0].key.to_string(), "a/twin");
}

#[test]
fn a_static_pod_is_neither_drained_nor_deleted() {
    let play = Play::of([node("n1", "1"), pod("etcd", "1").on("n1").owned_by("Node", "n1")]);
    let report = play.at("5s", "delete", "pod/etcd").at("10s", "drain", "node/n1").run();
    assert!(
        report.disruptions.is_empty()
            && report.findings.is_empty()
            && report.assumes("deleting it stops nothing")
    );
}

#[test]
fn a_budget_over_pods_with_no_scale_says_why_it_blocks() {
    let cluster = [node("n1", "1"), workload("Job", &pod("task", "1")), budget("task", "maxUnavailable", 1)];
    let report = Play::of(cluster).at("10s", "drain", "node/n1").until("1m").run();
    assert!(report.finds("drain-blocked", "its pods need an owner that has replicas"));
}
