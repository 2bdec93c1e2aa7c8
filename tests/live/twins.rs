//! `run` beside stock components that do the same work.

use holdfast_model::Kind;
use holdfast_testkit::objects::*;
use holdfast_testkit::{ControlPlane, Kubelet, eventually, linger, wait_until};
use jiff::Timestamp;
use serde_json::json;

use crate::chart::{self, LOOPS};
use crate::{HOLDFAST, await_log, bound_node, metric, ready_node};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";

#[track_caller]
fn refusal(plane: &ControlPlane, flags: &str) -> String {
    let mut process = plane.run(HOLDFAST, &chart::command(plane, LOOPS, flags));
    assert_eq!(eventually("it refuses to start", || process.exit_code()), 2);
    process.log()
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn it_refuses_to_start_beside_a_twin_and_says_how_to_turn_that_off() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    chart::install(
        &plane,
        json!({"loops": ["scheduler", "node-lifecycle"], "schedulerName": "default-scheduler"}),
    );
    let _stock = [
        plane.stock("kube-scheduler", "--leader-elect=true"),
        plane.stock("kube-controller-manager", "--leader-elect=true --controllers=podgc"),
    ];
    let is_held = |name: &&str| api.read(&format!("{LEASES}/{name}")).is_ok();
    wait_until("both lead", || ["kube-scheduler", "kube-controller-manager"].iter().all(is_held));

    assert!(refusal(&plane, "").contains("--scheduler-name=holdfast"));
    let unseen = refusal(&plane, "--despite-stock=scheduler");
    assert!(
        unseen.contains("flags cannot be seen")
            && unseen.contains("--controllers=*,-node-lifecycle-controller,-taint")
    );
    assert!(!is_held(&"holdfast-node-lifecycle"));

    api.create(&ready_node("n1"));
    let kubelet = Kubelet::start(api);
    let mirror = |name, controllers| {
        let own = pod(name, "1m").on("n1").with("metadata.namespace", "kube-system");
        api.create(&own.with("spec.containers.0.command", json!(["kube-controller-manager", controllers])))
    };
    let half_off = mirror("half-off", "--controllers=*,-node-lifecycle-controller");
    mirror("off", "--controllers=*,-node-lifecycle-controller,-taint-eviction-controller");
    wait_until("they run", || kubelet.started().len() == 2);
    assert!(
        refusal(&plane, "--despite-stock=scheduler")
            .contains("half-off runs kube-controller-manager with its taint-eviction")
    );
    api.delete(&half_off, Some(0)).unwrap();
    await_log(&chart::start(&plane, LOOPS, "--despite-stock=scheduler"), "leading scheduler,node-lifecycle");
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn a_loop_rests_while_a_twin_is_back_and_the_others_go_on() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    chart::install(
        &plane,
        json!({"loops": ["scheduler", "node-lifecycle"], "schedulerName": "default-scheduler"}),
    );
    api.create(&ready_node("n1"));
    let holdfast = chart::start(&plane, LOOPS, "");
    let spec = json!({"holderIdentity": "twin", "leaseDurationSeconds": 3600, "renewTime": format!("{:.6}", Timestamp::now())});
    let lease =
        object("coordination.k8s.io/v1", "Lease", "kube-scheduler").with("metadata.namespace", "kube-system");
    api.create(&lease.clone().with("spec", spec));
    await_log(&holdfast, "scheduler rests");
    wait_until("only the other loop runs", || metric(&holdfast, "holdfast_leading") == Some(1.0));
    assert_eq!(metric(&holdfast, r#"holdfast_stock_twin{loop="scheduler"}"#), Some(1.0));

    let web = api.create(&pod("web", "1"));
    linger(2);
    assert_eq!(api.get(&web), web);
    api.delete(&lease, None).unwrap();
    assert_eq!(bound_node(api, &web), "n1");
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn an_updater_is_a_twin_in_any_namespace_and_without_a_lease() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    plane.install(
        HOLDFAST,
        "crds --vpa",
        &[Kind::VerticalPodAutoscaler, Kind::VerticalPodAutoscalerCheckpoint],
    );
    chart::install(&plane, json!({"loops": ["vpa"]}));
    api.create_all(&[object("v1", "Namespace", "sizing"), ready_node("n1")]);
    let kubelet = Kubelet::start(api);
    let updater = (pod("updater", "1m").on("n1").with("metadata.namespace", "sizing"))
        .with("spec.containers.0.image", "registry.k8s.io/autoscaling/vpa-updater:1.4.1");
    let first = api.create(&updater);
    wait_until("it runs", || kubelet.started().len() == 1);
    let detail = refusal(&plane, "");
    assert!(
        detail.contains("sizing/updater runs vpa-updater") && detail.contains("kubectl -n sizing scale"),
        "{detail}"
    );

    api.delete(&first, Some(0)).unwrap();
    let holdfast = chart::start(&plane, LOOPS, "");
    let leads =
        |count| wait_until("the loop follows suit", || metric(&holdfast, "holdfast_leading") == Some(count));
    leads(1.0);
    let second = api.create(&updater);
    await_log(&holdfast, "vpa rests");
    leads(0.0);
    api.delete(&second, Some(0)).unwrap();
    leads(1.0);
}
