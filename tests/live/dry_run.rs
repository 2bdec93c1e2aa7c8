//! A dry run under the chart's account, which can write nothing.

use holdfast_model::Kind;
use holdfast_testkit::aws::{Aws, Group};
use holdfast_testkit::objects::*;
use holdfast_testkit::{ControlPlane, Kubelet, Metrics, Process, linger, wait_until};
use serde_json::{Value, json};

use crate::chart::{self, DRY_RUN};
use crate::{HOLDFAST, await_log, bound_node, metric, once_up, ready_node};

/// What the log says with this comparison, sorted.
fn said_as(process: &Process, comparison: &str) -> Vec<String> {
    let log = process.log();
    let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let mut detail: Vec<String> = lines
        .filter(|line| line["comparison"] == comparison)
        .map(|line| line["message"].as_str().unwrap().to_owned())
        .collect();
    detail.sort();
    detail
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn it_decides_on_its_own_overlay_and_tells_where_stock_did_otherwise() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    chart::install(&plane, json!({"dryRun": ["scheduler"]}));
    api.create_all(&[node("n1", "4"), node("n2", "1")]);
    let shadow = chart::start(&plane, DRY_RUN, "");
    let pods = [("large", "4"), ("small", "1"), ("spare", "1")].map(|(name, cpu)| {
        let created = api.create(&pod(name, cpu));
        await_log(&shadow, &format!("default/{name}: holdfast would"));
        created
    });
    linger(2);
    let decisions = said_as(&shadow, "open");
    assert!(
        decisions[0].ends_with("bind it to n1") && decisions[1].ends_with("bind it to n2"),
        "{decisions:?}"
    );
    assert!(decisions[2].contains("leave it Pending (0/2 nodes are available") && decisions.len() == 3);
    assert_eq!(pods.each_ref().map(|pod| api.get(pod)), pods);

    // Stock knows nothing of the room that the dry run has given away.
    api.delete(&pods[1], None).unwrap();
    await_log(&shadow, "default/spare: holdfast would bind it to n2");
    plane.kubectl("cordon n2");
    api.create(&node("n3", "1"));
    let _stock = plane.stock_scheduler();
    assert_eq!([&pods[0], &pods[2]].map(|pod| bound_node(api, pod)), ["n1", "n3"]);
    await_log(&shadow, "default/spare: stock chose to bind it to n3, where holdfast would bind it to n2");
    await_log(&shadow, "default/large: stock too chose");
    assert_eq!(said_as(&shadow, "same"), ["dry run: Pod default/large: stock too chose to bind it to n1"]);
    assert_eq!(
        metric(&shadow, r#"holdfast_dry_run_decisions_total{loop="scheduler",comparison="different"}"#),
        Some(1.0)
    );
    assert_eq!(metric(&shadow, "scheduler_"), None);
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn every_loop_decides_and_none_tries_to_write_to_the_cluster_or_the_cloud() {
    let (plane, aws) = (ControlPlane::start(), Aws::start());
    let api = &plane.api;
    aws.create_group(Group::new("workers", 0));
    plane.install(
        HOLDFAST,
        "crds --vpa",
        &[Kind::VerticalPodAutoscaler, Kind::VerticalPodAutoscalerCheckpoint],
    );
    let settings = json!({
        "cloud-provider": "aws", "nodes": "0:3:workers", "scan-interval": "1s", "recommender-interval": "1s",
        "node-monitor-grace-period": "4s",
    });
    chart::install(
        &plane,
        json!({"dryRun": ["scheduler", "node-lifecycle", "vpa", "autoscaler"], "settings": settings}),
    );
    api.create_all(&[ready_node("n1"), ready_node("n2"), node("n3", "1").ready("True")]);
    let (metrics, kubelet, _stock) =
        (Metrics::start(&plane), Kubelet::start(api), plane.stock_controllers("deployment,replicaset"));
    api.create(&deployment(2, &pod("web", "100m").uses("memory", "300Mi").on("n1")));
    api.create_all(&[pod("full", "3").on("n1"), pod("fuller", "4").on("n2")]);
    api.create(&pod("doomed", "1").on("n3").tolerating(UNREACHABLE, Some(1)));
    wait_until("they run", || kubelet.started().len() == 5);
    metrics.set("web", "200m", "300Mi");
    api.create(&vpa("web", "web", "InPlaceOrRecreate"));

    let shadow = once_up(plane.run_with(&aws.env(), HOLDFAST, &chart::command(&plane, DRY_RUN, "")));
    api.create(&pod("large", "3"));
    kubelet.silence("n3");
    for decision in [
        "default/large: holdfast would leave it Pending",
        "NodeGroup workers: holdfast would raise its target to 1",
        "Node n3: holdfast would declare it unreachable",
        "default/doomed: holdfast would end it",
        "VerticalPodAutoscaler default/web: holdfast would recommend",
        "holdfast would resize it in place",
    ] {
        await_log(&shadow, decision);
    }
    assert!(!shadow.log().contains("forbidden"), "{}", shadow.log());
    assert!(aws.calls("*").iter().all(|call| call["Action"].starts_with("Describe")));
}
